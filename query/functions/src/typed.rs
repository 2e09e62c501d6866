//! An expression with its type, and the conversions that PostgreSQL makes unasked.

use std::cell::OnceCell;
use std::rc::Rc;

use datafusion::arrow::datatypes::DataType::{self, *};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{self as logical, Expr, lit};
use marginalia_base::{Code, Result};
use marginalia_values::numeric::{self, WIDE};
use marginalia_values::{TEXT, can_cast, cast, type_name, working_type};

use crate::{from_datafusion, kernel, scales};

/// Set by the first use of a parameter that needs a type.
pub type ParameterType = Rc<OnceCell<DataType>>;

#[derive(Clone, Debug, PartialEq)]
pub struct Typed {
    pub expr: Expr,
    /// `Null` is PostgreSQL's *unknown*: NULL, a quoted literal or a parameter, which takes the type of its use.
    pub data_type: DataType,
    parameter: Option<ParameterType>,
}

impl Typed {
    pub fn new(expr: impl Into<Expr>, data_type: DataType) -> Self {
        Typed { expr: expr.into(), data_type, parameter: None }
    }

    pub fn boolean(expr: Expr) -> Self {
        Typed::new(expr, Boolean)
    }

    pub fn constant(value: impl Into<ScalarValue>) -> Self {
        let value = value.into();
        let data_type = value.data_type();
        Typed::new(lit(value), data_type)
    }

    pub fn null() -> Self {
        Typed::constant(ScalarValue::Null)
    }

    pub fn quoted(text: &str) -> Self {
        Typed::new(lit(ScalarValue::Utf8View(Some(text.into()))), Null)
    }

    /// A parameter of a statement that is only being described.
    pub fn parameter(data_type: ParameterType) -> Result<Self> {
        match data_type.get() {
            Some(known) if *known != TEXT => Typed::null().cast(known),
            _ => Ok(Typed { parameter: Some(data_type), ..Typed::null() }),
        }
    }

    /// The narrower of `integer` and `bigint` that holds it, or else `numeric`, or else a float.
    pub fn number(digits: &str) -> Result<Self> {
        match (digits.parse::<i32>(), digits.parse::<i64>()) {
            (Ok(integer), _) => Ok(Typed::constant(integer)),
            (_, Ok(integer)) => Ok(Typed::constant(integer)),
            _ => {
                let exact = numeric::parse(digits).and_then(|number| numeric::type_of(&number));
                Typed::quoted(digits).cast(&exact.unwrap_or(Float64))
            }
        }
    }

    pub fn literal(&self) -> Option<&ScalarValue> {
        self.expr.as_literal()
    }

    pub fn text(&self) -> Option<&str> {
        self.literal()?.try_as_str()?
    }

    pub fn integer(&self) -> Option<i64> {
        let wide = self.literal().filter(|_| self.data_type.is_integer())?.cast_to(&Int64);
        wide.and_then(i64::try_from).ok()
    }

    pub fn is_unknown(&self) -> bool {
        self.data_type == Null
    }

    pub fn working_type(&self) -> DataType {
        working_type(&self.data_type)
    }

    /// For where nothing asks for a type. Only a bare NULL stays unknown.
    pub fn settled(self) -> Result<Self> {
        let is_text = self.is_unknown() && (self.parameter.is_some() || self.text().is_some());
        if is_text { self.cast(&TEXT) } else { Ok(self) }
    }

    /// `CAST`, to a working type.
    pub fn cast(self, to: &DataType) -> Result<Self> {
        let from = self.working_type();
        if self.data_type == *to {
            return Ok(self);
        }
        if !can_cast(&from, to) {
            return Err(Code::CANNOT_COERCE.error(format!(
                "cannot cast type {} to {}",
                type_name(&from),
                type_name(to)
            )));
        }
        if let Some(parameter) = &self.parameter {
            parameter.get_or_init(|| to.clone());
        }
        if self.is_unknown() {
            let written = self.literal().unwrap_or(&ScalarValue::Null).to_array().map_err(from_datafusion)?;
            return ScalarValue::try_from_array(&cast(&written, to)?, 0).map(Typed::constant).map_err(from_datafusion);
        }
        if self.literal().is_none() && is_widening(&self.data_type, to) {
            return Ok(Typed::new(logical::cast(self.expr, to.clone()), to.clone()));
        }
        Ok(scales::unsettled(&self, to).unwrap_or_else(|| self.printed(to)))
    }

    /// A cast that exists, in which a numeric becomes the text that a client is sent, whatever PostgreSQL's would be.
    pub fn printed(self, to: &DataType) -> Self {
        let target = to.clone();
        kernel::call(type_name(to), vec![self], to.clone(), move |values, _| cast(&values[0], &target))
    }

    /// As [`Typed::cast`], but any numeric type stands for plain `numeric`, so that no digit is lost.
    pub fn coerce(self, to: &DataType) -> Result<Self> {
        if !to.is_decimal() {
            return self.cast(to);
        }
        let from = self.working_type();
        let own = match numeric::fixed_digits(&from) {
            Some((whole, scale)) => Some(Decimal128(whole + scale, scale as i8)),
            None => self.text().and_then(|text| numeric::type_of(&numeric::parse(text.trim())?)),
        };
        self.cast(&own.unwrap_or(WIDE))
    }

    /// For a clause that takes one type, as `WHERE` takes `boolean`.
    pub fn expect(self, wanted: &DataType, clause: &str) -> Result<Self> {
        if common_type(&self.working_type(), wanted).as_ref() != Some(wanted) {
            let (wanted, found) = (type_name(wanted), type_name(&self.data_type));
            return Err(
                Code::DATATYPE_MISMATCH.error(format!("argument of {clause} must be type {wanted}, not type {found}"))
            );
        }
        self.cast(wanted)
    }
}

/// Whether Arrow's cast is PostgreSQL's and cannot fail. DataFusion can see through those.
fn is_widening(from: &DataType, to: &DataType) -> bool {
    match (numeric::fixed_digits(from), numeric::fixed_digits(to)) {
        (Some(narrow), Some(wide)) => {
            (from.is_integer() || to.is_decimal()) && narrow.0 <= wide.0 && narrow.1 <= wide.1
        }
        _ => (*to == Float64 && (from.is_integer() || from.is_floating())) || (from.is_string() && to.is_string()),
    }
}

/// The one of two working types to which the other converts unasked.
pub fn common_type(first: &DataType, second: &DataType) -> Option<DataType> {
    let family_and_rank = |data_type: &DataType| match data_type {
        Int16 => Some((0, 0)),
        Int32 => Some((0, 1)),
        Int64 => Some((0, 2)),
        Decimal128(..) | Decimal256(..) => Some((0, 3)),
        Float32 => Some((0, 4)),
        Float64 => Some((0, 5)),
        Date32 => Some((1, 0)),
        Timestamp(_, zone) => Some((1, 1 + u8::from(zone.is_some()))),
        Time64(_) => Some((2, 0)),
        Interval(_) => Some((2, 1)),
        _ => None,
    };
    match (first, second) {
        _ if first == second => Some(first.clone()),
        (Null, known) | (known, Null) => Some(known.clone()),
        (List(first), List(second)) => {
            Some(DataType::new_list(common_type(first.data_type(), second.data_type())?, true))
        }
        _ => {
            let (one, other) = (family_and_rank(first)?, family_and_rank(second)?);
            let higher = if one > other { first } else { second };
            (one.0 == other.0)
                .then(|| if higher.is_decimal() { numeric::common_type(first, second) } else { higher.clone() })
        }
    }
}

/// The values with the unknown ones read as the others' type, and the type that holds them all.
pub(crate) fn resolve(values: Vec<Typed>, construct: &str) -> Result<(Vec<Typed>, DataType)> {
    let common = |values: &[Typed]| {
        values.iter().map(Typed::working_type).try_fold(Null, |common, next| {
            common_type(&common, &next).ok_or_else(|| {
                let message =
                    format!("{construct} types {} and {} cannot be matched", type_name(&common), type_name(&next));
                Code::DATATYPE_MISMATCH.error(message).with_hint("Cast one of them.")
            })
        })
    };
    let known = common(&values)?;
    let read = |value: Typed| match (value.is_unknown(), &known) {
        (true, Null) => value.settled(),
        (true, _)
            if *value.literal().unwrap_or(&ScalarValue::Null) != ScalarValue::Null || value.parameter.is_some() =>
        {
            value.coerce(&known)
        }
        _ => Ok(value),
    };
    let values = values.into_iter().map(read).collect::<Result<Vec<_>>>()?;
    let data_type = common(&values)?;
    Ok((values, data_type))
}

/// The values in one type, as the branches of a `CASE` or the arms of a `UNION` need.
pub fn unify(values: Vec<Typed>, construct: &str) -> Result<Vec<Typed>> {
    let (values, data_type) = resolve(values, construct)?;
    values.into_iter().map(|value| scales::to_common(value, &data_type)).collect()
}
