//! The PostgreSQL type that a client sees for each Arrow type.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field};
use marginalia_values::{storable_type, type_name};

/// Stands for `"char"`, the type of a delimiter. A driver that asks the catalog about types must already know those of the question.
pub(crate) fn one_byte() -> DataType {
    DataType::Dictionary(Box::new(DataType::UInt8), Box::new(DataType::Utf8))
}

/// Stands for `oid[]`, likewise.
pub(crate) fn oids() -> DataType {
    DataType::List(Arc::new(Field::new("oid", DataType::UInt32, true)))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PostgresType {
    pub oid: u32,
    pub is_array: bool,
    /// In bytes, or -1 if it varies.
    pub size: i16,
    /// A numeric's precision and scale, packed as in `atttypmod`, or -1.
    pub modifier: i32,
}

impl PostgresType {
    /// What PostgreSQL has no match for is text.
    pub fn of(data_type: &DataType) -> Self {
        let (scalar, is_array) = match wire_type(data_type) {
            DataType::List(item) if !item.data_type().is_nested() => (item.data_type().clone(), true),
            scalar => (scalar, false),
        };
        let (oid, array_oid, size) = match scalar {
            _ if matches!(data_type, DataType::Dictionary(..)) && *data_type == one_byte() => (18, 1002, 1),
            _ if is_array && *data_type == oids() => (26, 1028, 4),
            DataType::Boolean => (16, 1000, 1),
            DataType::Binary => (17, 1001, -1),
            DataType::Int16 => (21, 1005, 2),
            DataType::Int32 => (23, 1007, 4),
            DataType::Int64 => (20, 1016, 8),
            DataType::Float32 => (700, 1021, 4),
            DataType::Float64 => (701, 1022, 8),
            DataType::Date32 => (1082, 1182, 4),
            DataType::Time64(_) => (1083, 1183, 8),
            DataType::Timestamp(_, None) => (1114, 1115, 8),
            DataType::Timestamp(_, Some(_)) => (1184, 1185, 8),
            DataType::Interval(_) => (1186, 1187, 16),
            _ if scalar.is_decimal() => (1700, 1231, -1),
            _ => (25, 1009, -1),
        };
        let modifier = match scalar {
            DataType::Decimal128(precision, scale @ 0..) => (i32::from(precision) << 16 | i32::from(scale)) + 4,
            _ => -1,
        };
        let (oid, size) = if is_array { (array_oid, -1) } else { (oid, size) };
        PostgresType { oid, is_array, size, modifier }
    }

    pub fn name(data_type: &DataType) -> String {
        match wire_type(data_type) {
            DataType::List(item) => Self::name(item.data_type()) + "[]",
            DataType::Struct(_) => "record".to_owned(),
            scalar => type_name(&scalar),
        }
    }
}

/// The one Arrow type that stands for all those that a client sees as the same type.
pub fn wire_type(data_type: &DataType) -> DataType {
    use DataType::*;
    match data_type {
        Dictionary(_, values) => wire_type(values),
        List(item) | LargeList(item) | FixedSizeList(item, _) | ListView(item) | LargeListView(item) => {
            DataType::new_list(wire_type(item.data_type()), true)
        }
        Struct(fields) => {
            let member =
                |field: &Arc<Field>| Arc::new(Field::clone(field).with_data_type(wire_type(field.data_type())));
            Struct(fields.iter().map(member).collect())
        }
        other => storable_type(other).unwrap_or_else(|_| other.clone()),
    }
}
