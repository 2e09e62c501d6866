//! Reads the values that a client binds, in text or in binary.

use std::sync::Arc;

use arrow::array::{ArrayRef, ListArray, new_empty_array};
use arrow::buffer::OffsetBuffer;
use arrow::compute::concat;
use arrow::datatypes::{DataType, Field, IntervalMonthDayNano, IntervalUnit, TimeUnit};
use bytes::{Buf, TryGetError};
use marginalia_base::{Code, Error, Result};
use marginalia_database::ScalarValue;
use marginalia_pg_catalog::{PostgresType, wire_type};
use marginalia_values::{UTC, assign, numeric};
use pgwire::api::Type;

use crate::encode::binary::{EPOCH_DAYS, EPOCH_MICROSECONDS, NUMERIC_NEGATIVE};

/// A parameter's type, as the client knows it and as the query takes it.
#[derive(Clone)]
pub struct Parameter {
    pub oid: u32,
    pub data_type: DataType,
}

impl Parameter {
    /// `None` if the client left the type to us.
    pub fn declared(oid: u32) -> Option<Self> {
        let postgres_type = Type::from_oid(oid)?;
        // PostgreSQL names an array after its items.
        let data_type = match postgres_type.name().strip_prefix('_') {
            Some(item) => DataType::new_list(scalar_type(item)?, true),
            None => scalar_type(postgres_type.name())?,
        };
        Some(Parameter { oid, data_type })
    }

    pub fn inferred(data_type: DataType) -> Self {
        Parameter { oid: PostgresType::of(&data_type).oid, data_type: wire_type(&data_type) }
    }

    pub fn read(&self, bytes: Option<&[u8]>, is_binary: bool) -> Result<ScalarValue> {
        match bytes {
            None => ScalarValue::try_from(&self.data_type).map_err(invalid),
            Some(bytes) if is_binary => cast(binary(self.oid, bytes)?, &self.data_type),
            Some(bytes) => from_text(utf8(bytes)?, &self.data_type),
        }
    }
}

fn scalar_type(name: &str) -> Option<DataType> {
    Some(match name {
        "unknown" => return None,
        "bool" => DataType::Boolean,
        "bytea" => DataType::Binary,
        "int2" => DataType::Int16,
        "int4" => DataType::Int32,
        "int8" | "oid" => DataType::Int64,
        "float4" => DataType::Float32,
        "float8" => DataType::Float64,
        "numeric" => numeric::WIDE,
        "date" => DataType::Date32,
        "time" => DataType::Time64(TimeUnit::Microsecond),
        "timestamp" => DataType::Timestamp(TimeUnit::Microsecond, None),
        "timestamptz" => DataType::Timestamp(TimeUnit::Microsecond, Some(UTC.into())),
        "interval" => DataType::Interval(IntervalUnit::MonthDayNano),
        _ => DataType::Utf8View,
    })
}

pub fn from_text(text: &str, data_type: &DataType) -> Result<ScalarValue> {
    cast(text.into(), &wire_type(data_type))
}

fn binary(oid: u32, mut bytes: &[u8]) -> Result<ScalarValue> {
    let postgres_type = Type::from_oid(oid).unwrap_or(Type::UNKNOWN);
    let bytes = &mut bytes;
    let value = match postgres_type.name() {
        "text" | "varchar" | "bpchar" | "name" | "json" => utf8(std::mem::take(bytes))?.into(),
        "bytea" => ScalarValue::Binary(Some(std::mem::take(bytes).to_vec())),
        name if name.starts_with('_') => array(bytes)?,
        name => fixed(name, bytes).map_err(malformed)?.ok_or_else(|| {
            Code::FEATURE_NOT_SUPPORTED.error(format!("a parameter of type {name} must be sent as text"))
        })?,
    };
    if bytes.is_empty() { Ok(value) } else { Err(malformed("it is too long")) }
}

fn fixed(type_name: &str, bytes: &mut &[u8]) -> Result<Option<ScalarValue>, TryGetError> {
    Ok(Some(match type_name {
        "bool" => (bytes.try_get_u8()? != 0).into(),
        "int2" => bytes.try_get_i16()?.into(),
        "int4" => bytes.try_get_i32()?.into(),
        "int8" => bytes.try_get_i64()?.into(),
        "oid" => bytes.try_get_u32()?.into(),
        "float4" => bytes.try_get_f32()?.into(),
        "float8" => bytes.try_get_f64()?.into(),
        "numeric" => numeric(bytes)?.into(),
        "date" => ScalarValue::Date32(Some(bytes.try_get_i32()?.saturating_add(EPOCH_DAYS))),
        "time" => ScalarValue::Time64Microsecond(Some(bytes.try_get_i64()?)),
        "timestamp" | "timestamptz" => {
            ScalarValue::TimestampMicrosecond(Some(bytes.try_get_i64()?.saturating_add(EPOCH_MICROSECONDS)), None)
        }
        "interval" => {
            let (microseconds, days, months) = (bytes.try_get_i64()?, bytes.try_get_i32()?, bytes.try_get_i32()?);
            let nanoseconds = microseconds.saturating_mul(1000);
            ScalarValue::IntervalMonthDayNano(Some(IntervalMonthDayNano { months, days, nanoseconds }))
        }
        "uuid" => {
            let digits = format!("{:032x}", bytes.try_get_u128()?);
            [0..8, 8..12, 12..16, 16..20, 20..32].map(|group| &digits[group]).join("-").into()
        }
        _ => return Ok(None),
    }))
}

/// Its decimal text. The format is described where it is written, in `encode::binary`.
fn numeric(bytes: &mut &[u8]) -> Result<String, TryGetError> {
    let (count, exponent) = (bytes.try_get_u16()?, i32::from(bytes.try_get_i16()?));
    let (sign, scale) = (bytes.try_get_u16()?, bytes.try_get_u16()?);
    let digits = (0..count).map(|_| bytes.try_get_u16()).collect::<Result<Vec<_>, _>>()?;
    let at = |power: i32| format!("{:04}", digits.get((exponent - power) as usize).unwrap_or(&0));
    let whole: String = (0..=exponent.max(0)).rev().map(at).collect();
    let fraction: String = (1..=i32::from(scale.div_ceil(4))).map(|power| at(-power)).collect();
    Ok(match sign {
        0 | NUMERIC_NEGATIVE => format!("{}{whole}.{}", if sign == 0 { "" } else { "-" }, &fraction[..scale.into()]),
        _ => "NaN".to_owned(),
    })
}

fn array(bytes: &mut &[u8]) -> Result<ScalarValue> {
    let word = |bytes: &mut &[u8]| bytes.try_get_i32().map_err(malformed);
    let (dimensions, _has_nulls, oid) = (word(bytes)?, word(bytes)?, word(bytes)?);
    let item = Parameter::declared(oid as u32).filter(|item| !item.data_type.is_nested());
    let item = item.ok_or_else(|| malformed("its items' type is not known"))?;
    let (count, _lower_bound) = match dimensions {
        0 => (0, 1),
        1 => (word(bytes)?, word(bytes)?),
        _ => return Err(Code::FEATURE_NOT_SUPPORTED.error("an array parameter can have only one dimension")),
    };
    let values = (0..count).map(|_| match usize::try_from(word(bytes)?) {
        Ok(length) => item.read(Some(bytes.split_off(..length).ok_or_else(|| malformed("it is too short"))?), true),
        Err(_) => item.read(None, true),
    });
    list(values.collect::<Result<_>>()?, &item.data_type)
}

pub fn list(values: Vec<ScalarValue>, item_type: &DataType) -> Result<ScalarValue> {
    let item = |value: &ScalarValue| value.cast_to(item_type).and_then(|value| value.to_array()).map_err(invalid);
    let mut arrays: Vec<ArrayRef> = values.iter().map(item).collect::<Result<_>>()?;
    arrays.push(new_empty_array(item_type));
    let items = concat(&arrays.iter().map(AsRef::as_ref).collect::<Vec<_>>())?;
    let field = Arc::new(Field::new_list_field(item_type.clone(), true));
    Ok(ScalarValue::List(Arc::new(ListArray::try_new(field, OffsetBuffer::from_lengths([items.len()]), items, None)?)))
}

fn cast(value: ScalarValue, data_type: &DataType) -> Result<ScalarValue> {
    // A numeric keeps the digits that it was sent with.
    let number =
        value.try_as_str().flatten().filter(|_| data_type.is_decimal()).and_then(|text| numeric::parse(text.trim()));
    let own = number.and_then(|number| numeric::type_of(&number));
    let converted = assign(&value.to_array().map_err(invalid)?, own.as_ref().unwrap_or(data_type))?;
    ScalarValue::try_from_array(&converted, 0).map_err(invalid)
}

fn utf8(bytes: &[u8]) -> Result<&str> {
    str::from_utf8(bytes).map_err(|_| not_utf8())
}

pub fn not_utf8() -> Error {
    Code::CHARACTER_NOT_IN_REPERTOIRE.error("invalid byte sequence for encoding \"UTF8\"")
}

fn invalid(cause: impl ToString) -> Error {
    Code::INVALID_TEXT_REPRESENTATION.error(cause.to_string())
}

fn malformed(cause: impl std::fmt::Display) -> Error {
    Code::INVALID_BINARY_REPRESENTATION.error(format!("a binary parameter is malformed: {cause}"))
}
