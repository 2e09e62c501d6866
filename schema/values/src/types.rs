//! The Arrow type that stands for each of PostgreSQL's.

use arrow::datatypes::{DataType, IntervalUnit, TimeUnit};
use marginalia_base::{Code, Result};

use crate::numeric::WIDE;

/// The zone of every `timestamptz`.
pub const UTC: &str = "+00:00";
pub const TEXT: DataType = DataType::Utf8View;
pub const TIME: DataType = DataType::Time64(TimeUnit::Microsecond);
pub const TIMESTAMP: DataType = DataType::Timestamp(TimeUnit::Microsecond, None);
pub static TIMESTAMPTZ: std::sync::LazyLock<DataType> =
    std::sync::LazyLock::new(|| DataType::Timestamp(TimeUnit::Microsecond, Some(UTC.into())));
pub const INTERVAL: DataType = DataType::Interval(IntervalUnit::MonthDayNano);

/// The type in which a table stores values of this type.
pub fn storable_type(data_type: &DataType) -> Result<DataType> {
    use DataType::*;
    Ok(match data_type {
        Boolean | Int16 | Int32 | Int64 | Float32 | Float64 | Decimal128(_, 0..) => data_type.clone(),
        Int8 | UInt8 => Int16,
        UInt16 => Int32,
        UInt32 | UInt64 => Int64,
        Float16 => Float32,
        Decimal32(precision, scale @ 0..) | Decimal64(precision, scale @ 0..) => Decimal128(*precision, *scale),
        Decimal32(..) | Decimal64(..) | Decimal128(..) | Decimal256(..) => WIDE,
        Null | Utf8 | LargeUtf8 | Utf8View => TEXT,
        Binary | LargeBinary | BinaryView | FixedSizeBinary(_) => Binary,
        Date32 | Date64 => Date32,
        Time32(_) | Time64(_) => TIME,
        Timestamp(_, None) => TIMESTAMP,
        Timestamp(_, Some(_)) => TIMESTAMPTZ.clone(),
        Interval(_) | Duration(_) => INTERVAL,
        Dictionary(_, values) => storable_type(values)?,
        _ => {
            let error = Code::FEATURE_NOT_SUPPORTED.error(format!("a table cannot store a {}", type_name(data_type)));
            return Err(error.with_hint("Cast it to text."));
        }
    })
}

/// The one type in which queries hold all the values that a user sees as of this type. That of a bare NULL stays.
pub fn working_type(data_type: &DataType) -> DataType {
    match (data_type, item_type(data_type)) {
        (DataType::Null, _) => DataType::Null,
        (_, Some(item)) => DataType::new_list(working_type(item), true),
        _ => storable_type(data_type).unwrap_or_else(|_| data_type.clone()),
    }
}

/// `None` unless it is an array.
pub fn item_type(data_type: &DataType) -> Option<&DataType> {
    use DataType::*;
    match data_type {
        List(item) | LargeList(item) | FixedSizeList(item, _) | ListView(item) | LargeListView(item) => {
            Some(item.data_type())
        }
        _ => None,
    }
}

/// As PostgreSQL spells it.
pub fn type_name(data_type: &DataType) -> String {
    if let Some(item) = item_type(data_type) {
        return type_name(item) + "[]";
    }
    if data_type.is_nested() {
        return "record".to_owned();
    }
    let name = match storable_type(data_type) {
        Ok(DataType::Boolean) => "boolean",
        Ok(DataType::Int16) => "smallint",
        Ok(DataType::Int32) => "integer",
        Ok(DataType::Int64) => "bigint",
        Ok(DataType::Float32) => "real",
        Ok(DataType::Float64) => "double precision",
        Ok(DataType::Decimal128(precision, scale)) => return format!("numeric({precision},{scale})"),
        Ok(DataType::Decimal256(..)) => "numeric",
        Ok(DataType::Binary) => "bytea",
        Ok(DataType::Date32) => "date",
        Ok(DataType::Time64(_)) => "time without time zone",
        Ok(DataType::Timestamp(_, None)) => "timestamp without time zone",
        Ok(DataType::Timestamp(..)) => "timestamp with time zone",
        Ok(DataType::Interval(_)) => "interval",
        _ => "text",
    };
    name.to_owned()
}
