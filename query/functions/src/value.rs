//! One value of any type, as the functions that work row by row take and give it.

use std::borrow::Cow;
use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, BinaryArray, BooleanArray, Decimal128Array, Float64Array, Int64Array,
    IntervalMonthDayNanoArray, ListArray, StringViewArray, new_null_array,
};
use datafusion::arrow::buffer::OffsetBuffer;
use datafusion::arrow::compute;
use datafusion::arrow::datatypes::{self as types, DataType};
use marginalia_base::{Code, Error, Result};
use marginalia_values::interval::Interval;
use marginalia_values::numeric::{self, Numeric};
use marginalia_values::{cast, type_name};

#[derive(Clone, PartialEq)]
pub enum Value<'a> {
    Null,
    Boolean(bool),
    /// Also a date, a time or a timestamp.
    Integer(i64),
    Float(f64),
    Numeric(Numeric),
    /// A numeric of six places, which is quicker to make.
    Millionths(i128),
    Text(Cow<'a, str>),
    Bytes(Cow<'a, [u8]>),
    Interval(Interval),
    Array(Vec<Value<'a>>),
}

macro_rules! conversions {
    ($($from:ty => $variant:ident),*) => {$(
        impl<'a> From<$from> for Value<'a> {
            fn from(value: $from) -> Self {
                Value::$variant(value.into())
            }
        }
    )*};
}
conversions!(bool => Boolean, i32 => Integer, u32 => Integer, i64 => Integer, f64 => Float, Numeric => Numeric);
conversions!(&'a str => Text, String => Text, Cow<'a, str> => Text, Vec<u8> => Bytes, Interval => Interval);
conversions!(Vec<Value<'a>> => Array);

impl From<usize> for Value<'_> {
    fn from(count: usize) -> Self {
        Value::Integer(count as i64)
    }
}

impl<'a, T: Into<Value<'a>>> From<Option<T>> for Value<'a> {
    fn from(value: Option<T>) -> Self {
        value.map_or(Value::Null, Into::into)
    }
}

/// The `$variant` of each value, and `None` for any other.
macro_rules! each {
    ($values:expr, $variant:ident) => {
        $values.into_iter().map(|value| if let Value::$variant(inner) = value { Some(inner) } else { None })
    };
}

impl<'a> Value<'a> {
    /// From an array of a working type.
    pub fn read(array: &'a dyn Array, row: usize) -> Result<Self> {
        Ok(match array.data_type() {
            data_type if data_type.is_null() || array.is_null(row) => Value::Null,
            DataType::Utf8View => array.as_string_view().value(row).into(),
            DataType::Boolean => array.as_boolean().value(row).into(),
            DataType::Int16 => i32::from(array.as_primitive::<types::Int16Type>().value(row)).into(),
            DataType::Int32 => array.as_primitive::<types::Int32Type>().value(row).into(),
            DataType::Int64 => array.as_primitive::<types::Int64Type>().value(row).into(),
            DataType::Float32 => f64::from(array.as_primitive::<types::Float32Type>().value(row)).into(),
            DataType::Float64 => array.as_primitive::<types::Float64Type>().value(row).into(),
            DataType::Decimal128(..) | DataType::Decimal256(..) => numeric::get(array, row).into(),
            DataType::Binary => Value::Bytes(array.as_binary::<i32>().value(row).into()),
            DataType::Date32 => array.as_primitive::<types::Date32Type>().value(row).into(),
            DataType::Time64(_) => array.as_primitive::<types::Time64MicrosecondType>().value(row).into(),
            DataType::Timestamp(..) => array.as_primitive::<types::TimestampMicrosecondType>().value(row).into(),
            DataType::Interval(_) => {
                Interval::from(array.as_primitive::<types::IntervalMonthDayNanoType>().value(row)).into()
            }
            DataType::List(_) => {
                let list = array.as_list::<i32>();
                let items = list.value_offsets()[row] as usize..list.value_offsets()[row + 1] as usize;
                items.map(|item| Value::read(list.values(), item)).collect::<Result<Vec<_>>>()?.into()
            }
            other => return Err(unsupported(other)),
        })
    }

    pub fn text(&self) -> Option<&str> {
        if let Value::Text(text) = self { Some(text) } else { None }
    }

    /// Roughly the memory that it holds beside itself.
    pub fn bytes(&self) -> usize {
        match self {
            Value::Text(text) => text.len(),
            Value::Bytes(bytes) => bytes.len(),
            Value::Array(items) => items.iter().map(|item| size_of::<Value>() + item.bytes()).sum(),
            _ => 0,
        }
    }

    /// An array of a working type.
    pub fn collect(values: Vec<Value>, to: &DataType) -> Result<ArrayRef> {
        Ok(match *to {
            DataType::Null => new_null_array(to, values.len()),
            DataType::Boolean => Arc::new(each!(values, Boolean).collect::<BooleanArray>()),
            DataType::Utf8View => Arc::new(each!(values, Text).collect::<StringViewArray>()),
            DataType::Binary => Arc::new(each!(values, Bytes).collect::<BinaryArray>()),
            DataType::Decimal128(_, scale) if values.iter().any(|value| matches!(value, Value::Millionths(_))) => {
                let unit = 10i128.pow(6 - scale as u32);
                let digits: Decimal128Array =
                    each!(values, Millionths).map(|millionths| Some(millionths? / unit)).collect();
                Arc::new(digits.with_data_type(to.clone()))
            }
            DataType::Decimal128(..) | DataType::Decimal256(..) => {
                numeric::collect(each!(values, Numeric).map(Ok), to)?
            }
            DataType::Interval(_) => {
                let stored = each!(values, Interval).map(|interval| interval.map(Interval::stored).transpose());
                Arc::new(stored.collect::<Result<IntervalMonthDayNanoArray>>()?)
            }
            DataType::List(ref item) => {
                let arrays: Vec<_> = each!(values, Array).collect();
                let offsets = OffsetBuffer::from_lengths(arrays.iter().map(|items| items.as_ref().map_or(0, Vec::len)));
                let nulls = arrays.iter().map(Option::is_some).collect();
                let items = Value::collect(arrays.into_iter().flatten().flatten().collect(), item.data_type())?;
                Arc::new(ListArray::try_new(item.clone(), offsets, items, Some(nulls))?)
            }
            _ if to.is_floating() => cast(&(Arc::new(each!(values, Float).collect::<Float64Array>()) as ArrayRef), to)?,
            _ if to.is_integer() => cast(&(Arc::new(each!(values, Integer).collect::<Int64Array>()) as ArrayRef), to)?,
            _ if to.is_temporal() => compute::cast(&each!(values, Integer).collect::<Int64Array>(), to)?,
            _ => return Err(unsupported(to)),
        })
    }
}

fn unsupported(data_type: &DataType) -> Error {
    Code::FEATURE_NOT_SUPPORTED.error(format!("this function does not take a {}", type_name(data_type)))
}
