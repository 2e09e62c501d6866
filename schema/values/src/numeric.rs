//! `numeric`: exact decimals.
//!
//! PostgreSQL gives each value a scale of its own, and Arrow each column. So a numeric has one of two forms. A *fixed*
//! one has up to 38 digits and a scale that its type states, which is the scale that PostgreSQL would give each value.
//! Where that would vary, as in a quotient, it is [`WIDE`], and is shown without trailing zeros.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Decimal128Array, Decimal256Array};
use arrow::datatypes::{DECIMAL128_MAX_PRECISION, DataType, Decimal128Type, Decimal256Type, DecimalType, i256};
use bigdecimal::num_bigint::BigInt;
pub use bigdecimal::{BigDecimal as Numeric, RoundingMode};
use bigdecimal::{Signed, ToPrimitive, Zero};
use marginalia_base::{Code, Error, Result};

pub const MOST_DIGITS: u8 = DECIMAL128_MAX_PRECISION;
pub const WIDE_SCALE: i8 = 32;
pub const WIDE: DataType = DataType::Decimal256(MOST_DIGITS + WIDE_SCALE as u8, WIDE_SCALE);
/// A column of `numeric` without a scale.
pub const PLAIN: DataType = DataType::Decimal128(MOST_DIGITS, 10);
/// A quotient has at least this many significant digits, as in PostgreSQL.
pub const LEAST_DIGITS: i64 = 16;

/// The digits before the point and after it, if they are the same for every value of this integer or numeric type.
pub fn fixed_digits(data_type: &DataType) -> Option<(u8, u8)> {
    match *data_type {
        DataType::Int16 => Some((5, 0)),
        DataType::Int32 => Some((10, 0)),
        DataType::Int64 => Some((19, 0)),
        DataType::Decimal128(precision, scale) => Some((precision - scale as u8, scale as u8)),
        _ => None,
    }
}

/// Whether the type's scale is only a bound, so that a value's trailing zeros mean nothing.
pub fn is_unscaled(data_type: &DataType) -> bool {
    *data_type == PLAIN || *data_type == WIDE
}

/// For a numeric type, one with no scale of its own that holds its values. Any other type stays.
pub fn unconstrained(data_type: &DataType) -> DataType {
    match fixed_digits(data_type).filter(|_| data_type.is_decimal()) {
        Some((..=28, ..=10)) => PLAIN,
        Some((_, scale)) if scale <= WIDE_SCALE as u8 => WIDE,
        _ => data_type.clone(),
    }
}

/// The type for values with so many digits before the point and after it. A fixed one may fall short before the point,
/// which is then an error for a value that needs more.
pub fn with_digits(whole: u8, scale: u8) -> DataType {
    const LEAST_WHOLE: u8 = 24;
    match MOST_DIGITS.checked_sub(scale) {
        Some(room) if room >= whole.min(LEAST_WHOLE) => {
            DataType::Decimal128((whole.min(room) + scale).max(1), scale as i8)
        }
        _ => WIDE,
    }
}

/// The type that holds the values of two integer or numeric types.
pub fn common_type(first: &DataType, second: &DataType) -> DataType {
    match (fixed_digits(first), fixed_digits(second)) {
        (Some(first), Some(second)) => with_digits(first.0.max(second.0), first.1.max(second.1)),
        _ => WIDE,
    }
}

/// The narrowest type that holds a number with all its digits, if any does.
pub fn type_of(number: &Numeric) -> Option<DataType> {
    let scale = number.fractional_digit_count();
    let (whole, scale) = ((number.digits() as i64).checked_sub(scale)?.max(0), scale.max(0));
    if whole + scale <= MOST_DIGITS.into() {
        return Some(DataType::Decimal128((whole + scale).max(1) as u8, scale as i8));
    }
    (whole <= MOST_DIGITS.into() && scale <= WIDE_SCALE.into()).then_some(WIDE)
}

pub fn parse(text: &str) -> Option<Numeric> {
    // No type holds a larger exponent, and working with one would take long.
    const LARGEST_SCALE: i64 = 2000;
    let is_plain = text.len() as i64 <= LARGEST_SCALE && text.bytes().all(|byte| b"0123456789.eE+-".contains(&byte));
    let has_inner_sign = text.as_bytes().windows(2).any(|pair| b"+-".contains(&pair[1]) && !b"eE".contains(&pair[0]));
    let number: Numeric = text.parse().ok().filter(|_| is_plain && !has_inner_sign)?;
    (-LARGEST_SCALE..=LARGEST_SCALE).contains(&number.fractional_digit_count()).then_some(number)
}

/// A value of an array of numerics, with the scale that it is shown with.
pub fn get(array: &dyn Array, row: usize) -> Numeric {
    let number = match *array.data_type() {
        DataType::Decimal128(_, scale) => {
            Numeric::new(array.as_primitive::<Decimal128Type>().value(row).into(), scale.into())
        }
        _ => {
            let array = array.as_primitive::<Decimal256Type>();
            wide(array.value(row), array.scale())
        }
    };
    if !is_unscaled(array.data_type()) {
        return number;
    }
    let trimmed = number.normalized();
    trimmed.with_scale(trimmed.fractional_digit_count().max(0))
}

fn wide(digits: i256, scale: i8) -> Numeric {
    Numeric::new(BigInt::from_signed_bytes_le(&digits.to_le_bytes()), scale.into())
}

/// An array of a numeric type. Each value is rounded to its scale, and must then fit.
pub fn collect(numbers: impl Iterator<Item = Result<Option<Numeric>>>, to: &DataType) -> Result<ArrayRef> {
    let (&DataType::Decimal128(precision, scale) | &DataType::Decimal256(precision, scale)) = to else {
        unreachable!("it is a numeric type")
    };
    let digits = |number: &Numeric| round(number, scale.into()).into_bigint_and_exponent().0;
    if let DataType::Decimal128(..) = to {
        let fit = |number: Numeric| {
            let fitting =
                digits(&number).to_i128().filter(|&it| Decimal128Type::is_valid_decimal_precision(it, precision));
            fitting.ok_or_else(|| out_of_range(&number, to))
        };
        let array: Decimal128Array = numbers.map(|number| number?.map(fit).transpose()).collect::<Result<_>>()?;
        return Ok(Arc::new(array.with_data_type(to.clone())));
    }
    let fit = |number: Numeric| {
        let digits = digits(&number);
        let mut bytes = digits.to_signed_bytes_le();
        bytes.resize(bytes.len().max(32), if digits.is_negative() { 0xff } else { 0 });
        let wide = bytes.try_into().ok().map(i256::from_le_bytes);
        wide.filter(|&it| Decimal256Type::is_valid_decimal_precision(it, precision))
            .ok_or_else(|| out_of_range(&number, to))
    };
    let array: Decimal256Array = numbers.map(|number| number?.map(fit).transpose()).collect::<Result<_>>()?;
    Ok(Arc::new(array.with_data_type(to.clone())))
}

fn out_of_range(number: &Numeric, to: &DataType) -> Error {
    let message = format!(
        "{} is out of range for type {}",
        number.with_prec(MOST_DIGITS.into()).normalized(),
        crate::type_name(to)
    );
    Code::NUMERIC_VALUE_OUT_OF_RANGE
        .error(message)
        .with_hint("Cast to double precision, or to a numeric with more digits.")
}

/// Halves go away from zero.
pub fn round(number: &Numeric, scale: i64) -> Numeric {
    number.with_scale_round(scale, RoundingMode::HalfUp)
}

pub fn unknown_scale() -> Error {
    Code::FEATURE_NOT_SUPPORTED
        .error("this numeric cannot become text, as it is not known how many trailing zeros it has")
        .with_hint("Give it places, as in round(x, 2), or write trim_scale(x)::text for none.")
}

/// The one that PostgreSQL chooses, from an estimate of the quotient's size in digits of base 10,000.
pub fn quotient_scale(dividend: &Numeric, divisor: &Numeric) -> i64 {
    let ((top_weight, top_first), (bottom_weight, bottom_first)) = (leading_group(dividend), leading_group(divisor));
    let weight = top_weight - bottom_weight - i64::from(top_first <= bottom_first);
    let scales = dividend.fractional_digit_count().max(divisor.fractional_digit_count());
    (LEAST_DIGITS - 4 * weight).max(scales).max(0)
}

pub fn divide(dividend: &Numeric, divisor: &Numeric) -> Result<Numeric> {
    if divisor.is_zero() {
        return Err(Code::DIVISION_BY_ZERO.error("division by zero"));
    }
    let scale = quotient_scale(dividend, divisor).min(WIDE_SCALE.into());
    Ok(round(&truncated_quotient(dividend, divisor, scale + 1), scale))
}

/// The divisor is not zero.
pub fn truncated_quotient(dividend: &Numeric, divisor: &Numeric, scale: i64) -> Numeric {
    let (bottom, bottom_scale) = divisor.as_bigint_and_exponent();
    let top = dividend.with_scale(scale + bottom_scale).into_bigint_and_exponent().0;
    Numeric::new(top / bottom, scale)
}

/// The one that PostgreSQL chooses for a square root.
pub fn root_scale(number: &Numeric) -> i64 {
    (LEAST_DIGITS - 1 - 2 * leading_group(number).0).max(number.fractional_digit_count()).max(0)
}

/// The number is not negative.
pub fn square_root(number: &Numeric, scale: i64) -> Numeric {
    let digits = number.with_scale(2 * (scale + 1)).into_bigint_and_exponent().0;
    round(&Numeric::new(digits.sqrt(), scale + 1), scale)
}

/// In base 10,000: the exponent of the first digit, and that digit.
fn leading_group(number: &Numeric) -> (i64, u32) {
    if number.is_zero() {
        return (0, 0);
    }
    let weight = (number.digits() as i64 - number.fractional_digit_count() - 1).div_euclid(4);
    (weight, number.abs().with_scale(-4 * weight).into_bigint_and_exponent().0.to_u32().unwrap_or(0))
}

/// The nearest float.
pub fn to_float(number: &Numeric) -> f64 {
    let (digits, scale) = number.as_bigint_and_exponent();
    format!("{digits}e{}", -scale).parse().expect("it is a number")
}

/// The same for all the values of an array.
pub fn to_floats(array: &dyn Array) -> arrow::array::Float64Array {
    match *array.data_type() {
        // Both sides of this division are exact floats, so its one rounding is to the nearest.
        DataType::Decimal128(_, scale @ 0..=22) => {
            let unit = 10f64.powi(scale.into());
            array.as_primitive::<Decimal128Type>().unary(|digits| {
                match digits.unsigned_abs() < 1 << f64::MANTISSA_DIGITS {
                    true => digits as i64 as f64 / unit,
                    false => to_float(&Numeric::new(digits.into(), scale.into())),
                }
            })
        }
        DataType::Decimal256(_, WIDE_SCALE) => {
            // So is this one, for the usual value of a few places.
            const PLACES: i8 = 6;
            let unit = i256::from_i128(10i128.pow((WIDE_SCALE - PLACES) as u32));
            array.as_primitive::<Decimal256Type>().unary(|digits| {
                let short = digits / unit;
                match short.to_i128().filter(|it| it.unsigned_abs() < 1 << f64::MANTISSA_DIGITS) {
                    Some(exact) if short * unit == digits => exact as i64 as f64 / 10f64.powi(PLACES.into()),
                    _ => to_float(&wide(digits, WIDE_SCALE)),
                }
            })
        }
        _ => (0..array.len()).map(|row| array.is_valid(row).then(|| to_float(&get(array, row)))).collect(),
    }
}

/// A float has `digits` good digits, and no more of it are kept. `None` unless it is finite.
pub fn from_float(float: f64, digits: usize) -> Option<Numeric> {
    Some(parse(&format!("{float:.*e}", digits - 1))?.normalized())
}
