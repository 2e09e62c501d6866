//! Literals, parameters and casts.

use datafusion::arrow::datatypes::DataType;
use datafusion::logical_expr::try_cast;
use marginalia_base::Result;
use marginalia_dialect::ast::{self, ArrayElemTypeDef, CastKind, Value};
use marginalia_dialect::tree::last_name;
use marginalia_dialect::{arrow_type, type_hint};
use marginalia_functions::{Typed, call, scales};
use marginalia_values::numeric::WIDE;
use marginalia_values::{INTERVAL, TEXT};

use super::expression::Binder;
use super::unsupported;

impl Binder<'_> {
    pub(super) fn literal(&self, value: &Value) -> Result<Typed> {
        match value {
            Value::Null => Ok(Typed::null()),
            Value::Boolean(truth) => Ok(Typed::constant(*truth)),
            Value::Number(digits, _) => Typed::number(digits),
            Value::Placeholder(name) => self.planner.parameter(name),
            Value::DollarQuotedString(ast::DollarQuotedString { value: text, .. })
            | Value::SingleQuotedString(text)
            | Value::EscapedStringLiteral(text)
            | Value::UnicodeStringLiteral(text) => Ok(Typed::quoted(text)),
            // It is a `char(n)`, whose trailing spaces only some operators see.
            Value::NationalStringLiteral(_) => {
                Err(unsupported(format!("the literal {value}")).with_hint("Leave out the N."))
            }
            other => Err(unsupported(format!("the literal {other}")).with_hint("Write bytes as '\\x00ff'::bytea.")),
        }
    }

    pub(super) fn interval(&self, interval: &ast::Interval) -> Result<Typed> {
        let (value, written) = (self.value(&interval.value)?, &interval.value);
        match (&interval.leading_field, &interval.last_field, interval.leading_precision) {
            (None, ..) => value.cast(&INTERVAL),
            (Some(unit), None, None)
                if let Ok(count) = value.text().unwrap_or(&written.to_string()).trim().parse::<i64>() =>
            {
                Typed::quoted(&format!("{count} {unit}")).cast(&INTERVAL)
            }
            _ => Err(unsupported(interval).with_hint("Put the units in the quotes, as in interval '1 day 2 hours'.")),
        }
    }

    pub(super) fn written_cast(&self, kind: &CastKind, value: &ast::Expr, to: &ast::DataType) -> Result<Typed> {
        let value = self.value(value)?;
        if matches!(kind, CastKind::Cast | CastKind::DoubleColon) {
            return self.cast(value, to);
        }
        let to = cast_type(to)?.0;
        if to == TEXT {
            return Ok(value.settled()?.printed(&TEXT));
        }
        Ok(Typed::new(try_cast(value.settled()?.expr, to.clone()), to))
    }

    pub(super) fn cast(&self, value: Typed, to: &ast::DataType) -> Result<Typed> {
        if let ast::DataType::Timestamp(Some(places @ 0..6), zone) = to {
            let exact = self.cast(value, &ast::DataType::Timestamp(None, *zone))?;
            return call("rounded moment", vec![exact, Typed::constant(*places as i32)]);
        }
        // Tools compare the catalog's codes with `'f'::char`.
        if self.planner.system.is_some() && matches!(to, ast::DataType::Char(None) | ast::DataType::Character(None)) {
            return call("left", vec![value.cast(&TEXT)?, Typed::constant(1)]);
        }
        match cast_type(to)? {
            (WIDE, _) => scales::undeclared(value),
            (to, _) if to.is_decimal() => scales::declared(value, &to),
            // Under an ordinary cast, a quotient would be computed in floats.
            (DataType::Float64, _) if value.data_type == WIDE => call("nearest float", vec![value]),
            (to, None) => value.cast(&to),
            (text, Some(length)) => {
                call("left", vec![value.cast(&text)?, Typed::constant(length.min(i32::MAX as u32) as i32)])
            }
        }
    }
}

/// The type, and the most characters that it allows.
fn cast_type(written: &ast::DataType) -> Result<(DataType, Option<u32>)> {
    use ast::DataType::*;
    let known = match written {
        Array(ArrayElemTypeDef::SquareBracket(item, _)) => {
            let (item, length) = cast_type(item)?;
            (length.is_none() && !item.is_nested()).then(|| (DataType::new_list(item, true), None))
        }
        String(None) => Some((TEXT, None)),
        Custom(name, _) if last_name(name) == "name" => Some((TEXT, None)),
        _ => arrow_type(written),
    };
    known.ok_or_else(|| unsupported(format!("type {written}")).with_hint(type_hint(written)))
}
