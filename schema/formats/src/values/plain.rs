//! Numbers and booleans that are written just as they print.
//!
//! A new table's columns are kept as text until the whole file has had its say on their types. Text takes twice the memory
//! of a number, and a second pass. A plain value can be read at once, since printing gives its text again.

use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, NullBufferBuilder, PrimitiveArray};
use arrow::datatypes::{ArrowPrimitiveType, Float64Type, Int64Type};

use super::Cell;
use crate::Decimal;

/// A double tells apart all decimals of this many digits, and holds them exactly without their point.
const MAX_DIGITS: usize = 15;

/// The cells as booleans, whole numbers or fractions, if all are plain ones of one kind.
pub fn values(cells: &[Cell], decimal: Decimal) -> Option<ArrayRef> {
    match &**cells.iter().flatten().next()? {
        "true" | "false" => booleans(cells),
        first if !first.contains('.') => each::<Int64Type>(cells, whole),
        _ if matches!(decimal, Decimal::Unknown | Decimal::Point) => each::<Float64Type>(cells, fraction),
        _ => None,
    }
}

fn booleans(cells: &[Cell]) -> Option<ArrayRef> {
    let truths = cells.iter().map(|cell| cell.as_deref().map(str::parse::<bool>).transpose());
    Some(Arc::new(truths.collect::<Result<BooleanArray, _>>().ok()?))
}

fn each<T: ArrowPrimitiveType>(cells: &[Cell], read: impl Fn(&[u8]) -> Option<T::Native>) -> Option<ArrayRef> {
    let (mut values, mut nulls) = (Vec::with_capacity(cells.len()), NullBufferBuilder::new(cells.len()));
    for cell in cells {
        values.push(cell.as_ref().map_or(Some(Default::default()), |text| read(text.as_bytes()))?);
        nulls.append(cell.is_some());
    }
    Some(Arc::new(PrimitiveArray::<T>::new(values.into(), nulls.finish())))
}

fn whole(text: &[u8]) -> Option<i64> {
    let (sign, figures) = signed(text)?;
    (figures.len() <= MAX_DIGITS && text != b"-0").then(|| digits(0, figures))?.map(|value| sign * value)
}

fn fraction(text: &[u8]) -> Option<f64> {
    let (sign, figures) = signed(text)?;
    let (before, after) = figures.split_at(figures.iter().position(|&byte| byte == b'.')?);
    let places = &after[1..];
    // Very small numbers print with an exponent.
    let is_plain = matches!(places, [b'0'] | [.., b'1'..=b'9']) && !figures.starts_with(b"0.000");
    if !is_plain || before.len() + places.len() > MAX_DIGITS {
        return None;
    }
    // Both sides of the quotient are exact, so it is the nearest double.
    Some(sign as f64 * digits(digits(0, before)?, places)? as f64 / 10_i64.pow(places.len() as u32) as f64)
}

/// The sign, and what follows it, if that starts with a digit that is no padding.
fn signed(text: &[u8]) -> Option<(i64, &[u8])> {
    let (sign, figures) = text.strip_prefix(b"-").map_or((1, text), |figures| (-1, figures));
    matches!(figures, [b'0'] | [b'0', b'.', ..] | [b'1'..=b'9', ..]).then_some((sign, figures))
}

/// `value` with these digits written after it.
fn digits(value: i64, text: &[u8]) -> Option<i64> {
    text.iter().try_fold(value, |value, byte| byte.is_ascii_digit().then(|| 10 * value + i64::from(byte - b'0')))
}
