//! Equal values that are written differently: zero and minus zero, the NaNs, `1 day` and `24 hours`, and arrays of them.
//!
//! Arrow sorts and hashes values by their bits. So what compares such values takes their [`key`], and what must carry
//! one through a comparison unchanged takes its [`ordinal`].

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BinaryArray, IntervalMonthDayNanoArray, ListArray};
use arrow::compute::cast as convert;
use arrow::datatypes::DataType::{self, *};
use arrow::datatypes::{Decimal128Type, Field, Float64Type, Int64Type, IntervalMonthDayNanoType};
use marginalia_base::Result;

use crate::INTERVAL;
use crate::interval::Interval as Span;
use crate::numeric::MOST_DIGITS;

/// Whether the type has such values. Those of any other are their own keys and ordinals.
pub fn has_key(data_type: &DataType) -> bool {
    match data_type {
        List(item) => has_key(item.data_type()),
        _ => matches!(data_type, Float32 | Float64 | &INTERVAL),
    }
}

/// Equal values get the same bits, in PostgreSQL's order.
pub fn key(values: &ArrayRef) -> Result<ArrayRef> {
    of_items(values, &|values| match values.as_primitive_opt::<IntervalMonthDayNanoType>() {
        Some(intervals) => {
            let spans = intervals.unary::<_, Decimal128Type>(|interval| Span::from(interval).span());
            Ok(Arc::new(spans.with_data_type(Decimal128(MOST_DIGITS, 0))))
        }
        // Adding zero takes the sign from minus zero.
        None => floats(values, |float| one_nan(float) + 0.0),
    })
}

/// In the same order, but values that print differently stay apart, and [`from_ordinal`] gives them back.
pub fn ordinal(values: &ArrayRef) -> Result<ArrayRef> {
    of_items(values, &|values| match values.as_primitive_opt::<IntervalMonthDayNanoType>() {
        Some(intervals) => Ok(Arc::new(intervals.iter().map(|it| Some(to_bytes(it?.into()))).collect::<BinaryArray>())),
        None => {
            let floats = floats(values, one_nan)?;
            Ok(Arc::new(floats.as_primitive::<Float64Type>().unary::<_, Int64Type>(|it| flip(it.to_bits() as i64))))
        }
    })
}

pub fn from_ordinal(ordinals: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    Ok(match to {
        _ if !has_key(to) => ordinals.clone(),
        List(item) => with_items(ordinals, from_ordinal(ordinals.as_list::<i32>().values(), item.data_type())?)?,
        Interval(_) => {
            let intervals =
                ordinals.as_binary::<i32>().iter().map(|it| it.map(|it| from_bytes(it)?.stored()).transpose());
            Arc::new(intervals.collect::<Result<IntervalMonthDayNanoArray>>()?)
        }
        _ => {
            let float = |ordinal| f64::from_bits(flip(ordinal) as u64);
            convert(&ordinals.as_primitive::<Int64Type>().unary::<_, Float64Type>(float), to)?
        }
    })
}

/// A processor may give NaN a sign, by which Arrow would sort it first.
pub fn one_nan(float: f64) -> f64 {
    if float.is_nan() { f64::NAN } else { float }
}

/// As `double precision`.
pub(crate) fn floats(values: &ArrayRef, change: impl Fn(f64) -> f64) -> Result<ArrayRef> {
    Ok(Arc::new(convert(values, &Float64)?.as_primitive::<Float64Type>().unary::<_, Float64Type>(change)))
}

fn of_items(values: &ArrayRef, change: &dyn Fn(&ArrayRef) -> Result<ArrayRef>) -> Result<ArrayRef> {
    match values.as_list_opt::<i32>() {
        _ if !has_key(values.data_type()) => Ok(values.clone()),
        Some(lists) => with_items(values, of_items(lists.values(), change)?),
        None => change(values),
    }
}

fn with_items(lists: &ArrayRef, items: ArrayRef) -> Result<ArrayRef> {
    let (_, offsets, _, nulls) = lists.as_list::<i32>().clone().into_parts();
    Ok(Arc::new(ListArray::try_new(
        Field::new_list_field(items.data_type().clone(), true).into(),
        offsets,
        items,
        nulls,
    )?))
}

/// The other bits of a negative float grow as it falls.
fn flip(bits: i64) -> i64 {
    if bits < 0 { bits ^ i64::MAX } else { bits }
}

/// The span, without a sign, and then the months and the days.
fn to_bytes(interval: Span) -> Vec<u8> {
    [&(interval.span() ^ i128::MIN).to_be_bytes()[..], &interval.months.to_be_bytes(), &interval.days.to_be_bytes()]
        .concat()
}

fn from_bytes(bytes: &[u8]) -> Result<Span> {
    let part = |at: usize| i32::from_be_bytes(bytes[at..at + 4].try_into().expect("it has them"));
    let span = i128::from_be_bytes(bytes[..16].try_into().expect("it has them")) ^ i128::MIN;
    let whole_days = Span { months: part(16), days: part(20), micros: 0 };
    Span::new(part(16).into(), part(20).into(), span - whole_days.span())
}
