//! PostgreSQL's names of types, as Arrow types.

use arrow_schema::{DataType, IntervalUnit, TimeUnit};
use marginalia_base::Result;
use marginalia_schema::{Column, Identity};
use marginalia_values::UTC;
use marginalia_values::numeric::{PLAIN, WIDE};
use sqlparser::dialect::PostgreSqlDialect;

use crate::ast::{self, CharacterLength, ExactNumberInfo, TimezoneInfo};
use crate::parser::Parser;
use crate::tree::last_name;

const SERIALS: [(&str, DataType); 6] = [
    ("smallserial", DataType::Int16),
    ("serial2", DataType::Int16),
    ("serial", DataType::Int32),
    ("serial4", DataType::Int32),
    ("bigserial", DataType::Int64),
    ("serial8", DataType::Int64),
];

impl Parser<'_> {
    /// A column of the type whose name comes next.
    pub fn typed_column(&mut self, name: String) -> Result<Column> {
        if let Some((_, data_type)) = SERIALS.into_iter().find(|(serial, _)| self.eat(serial)) {
            let identity = Some(Identity { always: false, start: 1, step: 1, next: 1 });
            return Ok(Column { identity, nullable: false, ..Column::new(name, data_type) });
        }
        if self.at("UNCERTAIN") {
            return Err(self.expected("the column's type"));
        }
        let start = self.inner.index();
        let declared = self.delegate(|parser| parser.parse_data_type())?;
        let Some((data_type, max_characters)) = column_type(&declared) else {
            self.seek(start);
            return Err(self.unsupported(&format!("type {declared}")).with_hint(type_hint(&declared)));
        };
        Ok(Column { max_characters, ..Column::new(name, data_type) })
    }
}

/// A column of plain `numeric` has a fixed scale, which is many times as fast to sum, and one of `char(n)` is not padded.
fn column_type(declared: &ast::DataType) -> Option<(DataType, Option<u32>)> {
    match declared {
        ast::DataType::Char(length) | ast::DataType::Character(length) => {
            let one = CharacterLength::IntegerLength { length: 1, unit: None };
            arrow_type(&ast::DataType::Varchar(length.or(Some(one))))
        }
        _ => arrow_type(declared).map(|(own, length)| (if own == WIDE { PLAIN } else { own }, length)),
    }
}

/// What to write for a type that there is not.
pub fn type_hint(declared: &ast::DataType) -> &'static str {
    match declared {
        ast::DataType::Char(_) | ast::DataType::Character(_) => "Write varchar(n), which is not padded with spaces.",
        _ => {
            "The types are smallint, integer, bigint, real, double precision, numeric(p, s) up to 38 digits, text, \
             varchar(n), boolean, date, time, timestamp, timestamptz, interval and bytea."
        }
    }
}

/// The type, and the most characters that it allows.
pub fn arrow_type(declared: &ast::DataType) -> Option<(DataType, Option<u32>)> {
    use ast::DataType as Sql;
    let data_type = match declared {
        Sql::SmallInt(None) | Sql::Int2(None) => DataType::Int16,
        Sql::Int(None) | Sql::Integer(None) | Sql::Int4(None) => DataType::Int32,
        Sql::BigInt(None) | Sql::Int8(None) => DataType::Int64,
        Sql::Real | Sql::Float4 | Sql::Float(ExactNumberInfo::Precision(1..=24)) => DataType::Float32,
        Sql::DoublePrecision | Sql::Float8 | Sql::Double(ExactNumberInfo::None) => DataType::Float64,
        Sql::Float(ExactNumberInfo::None | ExactNumberInfo::Precision(25..=53)) => DataType::Float64,
        Sql::Numeric(digits) | Sql::Decimal(digits) | Sql::Dec(digits) => match *digits {
            ExactNumberInfo::None => WIDE,
            ExactNumberInfo::Precision(precision @ 1..=38) => DataType::Decimal128(precision as u8, 0),
            ExactNumberInfo::PrecisionAndScale(precision @ 1..=38, scale)
                if (0..=precision as i64).contains(&scale) =>
            {
                DataType::Decimal128(precision as u8, scale as i8)
            }
            _ => return None,
        },
        Sql::Text | Sql::Varchar(None) | Sql::CharacterVarying(None) => DataType::Utf8View,
        Sql::Varchar(Some(length)) | Sql::CharacterVarying(Some(length)) => {
            let CharacterLength::IntegerLength { length: length @ 1.., unit: None } = length else { return None };
            return Some((DataType::Utf8View, Some(u32::try_from(*length).ok()?)));
        }
        Sql::Bool | Sql::Boolean => DataType::Boolean,
        Sql::Date => DataType::Date32,
        Sql::Time(None | Some(6), TimezoneInfo::None | TimezoneInfo::WithoutTimeZone) => {
            DataType::Time64(TimeUnit::Microsecond)
        }
        Sql::Timestamp(None | Some(6), zone) => {
            let zoned = matches!(zone, TimezoneInfo::WithTimeZone | TimezoneInfo::Tz);
            DataType::Timestamp(TimeUnit::Microsecond, zoned.then(|| UTC.into()))
        }
        Sql::Interval { fields: None, precision: None } => DataType::Interval(IntervalUnit::MonthDayNano),
        Sql::Bytea => DataType::Binary,
        // As in `pg_catalog.int4`.
        Sql::Custom(name, modifiers) if name.0.len() == 2 && modifiers.is_empty() => {
            let mut parser =
                sqlparser::parser::Parser::new(&PostgreSqlDialect {}).try_with_sql(&last_name(name)).ok()?;
            return arrow_type(&parser.parse_data_type().ok()?);
        }
        _ => return None,
    };
    Some((data_type, None))
}
