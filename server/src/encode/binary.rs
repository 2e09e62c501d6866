//! Values in PostgreSQL's binary format.

use arrow::array::{Array, ArrowPrimitiveType, AsArray};
use arrow::datatypes::{
    DataType, Date32Type, Float32Type, Float64Type, Int16Type, Int32Type, Int64Type, IntervalMonthDayNanoType,
    Time64MicrosecondType, TimestampMicrosecondType,
};
use bytes::BufMut;
use marginalia_base::Result;
use marginalia_pg_catalog::PostgresType;

use super::{Column, Writer, items, text};

/// PostgreSQL counts from 2000, and Arrow from 1970.
pub const EPOCH_DAYS: i32 = 10_957;
pub const EPOCH_MICROSECONDS: i64 = EPOCH_DAYS as i64 * 86_400_000_000;

pub const NUMERIC_NEGATIVE: u16 = 0x4000;

pub fn postgres(array: &dyn Array) -> Result<Writer<'_>> {
    Ok(match array.data_type() {
        DataType::Boolean => {
            let array = array.as_boolean();
            Box::new(|row, out| out.push(array.value(row).into()))
        }
        DataType::Int16 => each::<Int16Type>(array, Vec::put_i16),
        DataType::Int32 => each::<Int32Type>(array, Vec::put_i32),
        DataType::Int64 => each::<Int64Type>(array, Vec::put_i64),
        DataType::Float32 => each::<Float32Type>(array, Vec::put_f32),
        DataType::Float64 => each::<Float64Type>(array, Vec::put_f64),
        DataType::Date32 => each::<Date32Type>(array, |out, days| out.put_i32(days.saturating_sub(EPOCH_DAYS))),
        DataType::Time64(_) => each::<Time64MicrosecondType>(array, Vec::put_i64),
        DataType::Timestamp(..) => {
            each::<TimestampMicrosecondType>(array, |out, time| out.put_i64(time.saturating_sub(EPOCH_MICROSECONDS)))
        }
        DataType::Interval(_) => each::<IntervalMonthDayNanoType>(array, |out, interval| {
            out.put_i64(interval.nanoseconds / 1000);
            out.put_i32(interval.days);
            out.put_i32(interval.months);
        }),
        DataType::Binary => {
            let array = array.as_binary::<i32>();
            Box::new(|row, out| out.extend_from_slice(array.value(row)))
        }
        decimal if decimal.is_decimal() => {
            let plain = text::plain(array)?;
            Box::new(move |row, out| {
                let mut text = Vec::new();
                plain(row, &mut text);
                numeric(&String::from_utf8_lossy(&text), out);
            })
        }
        DataType::List(item) if !item.data_type().is_nested() => {
            let list = array.as_list::<i32>();
            let values = Column::new(list.values(), postgres)?;
            let item_oid = PostgresType::of(item.data_type()).oid;
            Box::new(move |row, out| {
                let items = items(list.value_offsets(), row);
                let dimensions = !items.is_empty();
                out.put_i32(dimensions.into());
                out.put_i32(items.clone().any(|item| values.is_null(item)).into());
                out.put_u32(item_oid);
                if dimensions {
                    out.put_i32(items.len() as i32);
                    out.put_i32(1);
                }
                items.for_each(|item| values.write_framed(item, out));
            })
        }
        // All else is described to the client as text, whose two formats are the same.
        _ => text::postgres(array)?,
    })
}

fn each<T: ArrowPrimitiveType>(array: &dyn Array, put: impl Fn(&mut Vec<u8>, T::Native) + 'static) -> Writer<'_> {
    let array = array.as_primitive::<T>();
    Box::new(move |row, out| put(out, array.value(row)))
}

/// A count of digits in base 10,000, the exponent of the first, the sign, the decimal scale, and the digits.
fn numeric(text: &str, out: &mut Vec<u8>) {
    let magnitude = text.trim_start_matches('-');
    let (whole, fraction) = magnitude.split_once('.').unwrap_or((magnitude, ""));
    let (left, right) = (whole.len().next_multiple_of(4), fraction.len().next_multiple_of(4));
    let padded = format!("{whole:0>left$}{fraction:0<right$}");
    let digit = |decimals: &[u8]| decimals.iter().fold(0, |value, decimal| value * 10 + i16::from(decimal - b'0'));
    let digits: Vec<i16> = padded.as_bytes().chunks(4).map(digit).skip_while(|&digit| digit == 0).collect();
    out.put_i16(digits.len() as i16);
    out.put_i16(if digits.is_empty() { 0 } else { digits.len() as i16 - (right / 4) as i16 - 1 });
    out.put_u16(if text.starts_with('-') { NUMERIC_NEGATIVE } else { 0 });
    out.put_i16(fraction.len() as i16);
    digits.into_iter().for_each(|digit| out.put_i16(digit));
}
