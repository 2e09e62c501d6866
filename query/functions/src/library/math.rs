//! Functions of numbers. Logarithms and exponentials are floats whatever their argument.

use bigdecimal::{Signed, ToPrimitive};
use marginalia_base::{Code, Result};
use marginalia_values::numeric::{self, Numeric, RoundingMode};

use super::number_templates;
use crate::arithmetic::{overflow, whole_quotient};
use crate::overload::{invalid, overloads};

overloads! {
    "abs" | "@" (x: Smallint) -> Same = x.abs();
    "abs" | "@" (x: Integer) -> Same = x.abs();
    "abs" | "@" (x: Bigint) -> Same = x.checked_abs().ok_or_else(overflow)?;
    "abs" | "@" (x: Numeric) -> Same = x.abs();
    "abs" | "@" (x: Real) -> Same = x.abs();
    "abs" | "@" (x: Float) -> Same = x.abs();
    "sign" (x: Numeric) -> Rounded = x.signum();
    "sign" (x: Float) -> Float = f64::from(i8::from(x > 0.0) - i8::from(x < 0.0));
    "ceil" | "ceiling" (x: Numeric) -> Rounded = x.with_scale_round(0, RoundingMode::Ceiling);
    "ceil" | "ceiling" (x: Float) -> Float = x.ceil();
    "floor" (x: Numeric) -> Rounded = x.with_scale_round(0, RoundingMode::Floor);
    "floor" (x: Float) -> Float = x.floor();
    "round" (x: Numeric) -> Rounded = numeric::round(&x, 0);
    "round" (x: Float) -> Float = x.round_ties_even();
    "round" (x: Numeric, places: Integer) -> Rounded = numeric::round(&x, bounded(places));
    "round" (x: Inexact, places: Integer) -> Float = at_places(x, places, f64::round);
    "trunc" (x: Numeric) -> Rounded = x.with_scale(0);
    "trunc" (x: Float) -> Float = x.trunc();
    "trunc" (x: Numeric, places: Integer) -> Rounded = x.with_scale(bounded(places));
    "trunc" (x: Inexact, places: Integer) -> Float = at_places(x, places, f64::trunc);
    "nearest float" (x: Numeric) -> Float = numeric::to_float(&x);
    "min_scale" (x: Numeric) -> Integer = x.normalized().fractional_digit_count().max(0);
    "text at scale" (x: Numeric, scale: Integer) -> Text = {
        let is_whole = scale <= numeric::WIDE_SCALE.into();
        is_whole.then(|| x.with_scale(scale).to_plain_string()).ok_or_else(numeric::unknown_scale)?
    };
    "div" (x: Numeric, y: Numeric) -> Numeric = whole_quotient(&x, &y)?;
    "gcd" (x: Integer, y: Integer) -> Integer = gcd(x, y)?;
    "gcd" (x: Bigint, y: Bigint) -> Bigint = gcd(x, y)?;
    "lcm" (x: Integer, y: Integer) -> Integer = lcm(x, y)?;
    "lcm" (x: Bigint, y: Bigint) -> Bigint = lcm(x, y)?;
    "factorial" (n: Bigint) -> Numeric = factorial(n)?;
    "width_bucket" (x: Numeric, low: Numeric, high: Numeric, count: Integer) -> Integer =
        bucket([x, low, high], count)?;
    "width_bucket" (x: Float, low: Float, high: Float, count: Integer) -> Integer = float_bucket(x, low, high, count)?;
    "to_char" (x: Numeric, template: Text) -> Text = number_templates::format(&x, template)?;
    "to_char" (x: Integer, template: Text) -> Text = number_templates::format(&x.into(), template)?;
    "to_char" (x: Bigint, template: Text) -> Text = number_templates::format(&x.into(), template)?;
    "to_char" (x: Real, template: Text) -> Text = number_templates::format_float(x, f32::DIGITS, template)?;
    "to_char" (x: Float, template: Text) -> Text = number_templates::format_float(x, f64::DIGITS, template)?;

    "power" | "pow" | "^" (x: Float, y: Float) -> Float = power(x, y)?;
    "sqrt" | "|/" (x: Float) -> Float = not_negative(x, "square root")?.sqrt();
    "cbrt" | "||/" (x: Float) -> Float = x.cbrt();
    "exp" (x: Float) -> Float = finite(x.exp(), x)?;
    // Unlike PostgreSQL's, that of zero is minus infinity: the weight that forbids a world.
    "ln" (x: Float) -> Float = not_negative(x, "logarithm")?.ln();
    "log" | "log10" (x: Float) -> Float = not_negative(x, "logarithm")?.log10();
    "log" (base: Float, x: Float) -> Float = logarithm(base, x)?;

    "pi" () -> Float = std::f64::consts::PI;
    "degrees" (x: Float) -> Float = finite(x / (std::f64::consts::PI / 180.0), x)?;
    "radians" (x: Float) -> Float = x.to_radians();
    "sin" (x: Float) -> Float = defined(x.sin(), x)?;
    "cos" (x: Float) -> Float = defined(x.cos(), x)?;
    "tan" (x: Float) -> Float = defined(x.tan(), x)?;
    "cot" (x: Float) -> Float = defined(1.0 / x.tan(), x)?;
    "asin" (x: Float) -> Float = defined(x.asin(), x)?;
    "acos" (x: Float) -> Float = defined(x.acos(), x)?;
    "atan" (x: Float) -> Float = x.atan();
    "atan2" (y: Float, x: Float) -> Float = y.atan2(x);
    "sinh" (x: Float) -> Float = x.sinh();
    "cosh" (x: Float) -> Float = x.cosh();
    "tanh" (x: Float) -> Float = x.tanh();
    "asinh" (x: Float) -> Float = x.asinh();
    "acosh" (x: Float) -> Float = defined(x.acosh(), x)?;
    "atanh" (x: Float) -> Float = defined(x.atanh(), x)?;

    "&" (x: Smallint, y: Smallint) -> Same = x & y;
    "&" (x: Integer, y: Integer) -> Same = x & y;
    "&" (x: Bigint, y: Bigint) -> Same = x & y;
    "|" (x: Smallint, y: Smallint) -> Same = x | y;
    "|" (x: Integer, y: Integer) -> Same = x | y;
    "|" (x: Bigint, y: Bigint) -> Same = x | y;
    "#" (x: Smallint, y: Smallint) -> Same = x ^ y;
    "#" (x: Integer, y: Integer) -> Same = x ^ y;
    "#" (x: Bigint, y: Bigint) -> Same = x ^ y;
    "~" (x: Smallint) -> Same = !x;
    "~" (x: Integer) -> Same = !x;
    "~" (x: Bigint) -> Same = !x;
    "<<" (x: Smallint, by: Integer) -> Same = i32::from((x as i32).wrapping_shl(by as u32) as i16);
    "<<" (x: Integer, by: Integer) -> Same = (x as i32).wrapping_shl(by as u32);
    "<<" (x: Bigint, by: Integer) -> Same = x.wrapping_shl(by as u32);
    ">>" (x: Smallint, by: Integer) -> Same = (x as i32).wrapping_shr(by as u32);
    ">>" (x: Integer, by: Integer) -> Same = (x as i32).wrapping_shr(by as u32);
    ">>" (x: Bigint, by: Integer) -> Same = x.wrapping_shr(by as u32);
}

/// No numeric has digits further from the point.
fn bounded(places: i64) -> i64 {
    places.clamp(-100, 100)
}

fn at_places(x: f64, places: i64, whole: fn(f64) -> f64) -> f64 {
    let unit = 10f64.powi(places.clamp(-300, 300) as i32);
    if (x * unit).is_finite() { whole(x * unit) / unit } else { x }
}

fn exact(x: f64) -> Result<Numeric> {
    numeric::from_float(x, f64::DIGITS as usize).ok_or_else(overflow)
}

fn gcd(x: i64, y: i64) -> Result<i64> {
    if y == 0 { x.checked_abs().ok_or_else(overflow) } else { gcd(y, x.wrapping_rem(y)) }
}

fn lcm(x: i64, y: i64) -> Result<i64> {
    if x == 0 || y == 0 {
        return Ok(0);
    }
    (x / gcd(x, y)?).checked_mul(y).and_then(i64::checked_abs).ok_or_else(overflow)
}

fn factorial(n: i64) -> Result<Numeric> {
    not_negative(n as f64, "factorial")?;
    (1..=n).try_fold(1i128, |product, next| product.checked_mul(next.into())).map(Numeric::from).ok_or_else(overflow)
}

fn check_buckets(has_width: bool, count: i64) -> Result<()> {
    if has_width && count > 0 {
        Ok(())
    } else {
        Err(invalid("width_bucket needs two different, finite bounds and a count above zero"))
    }
}

fn bucket([x, low, high]: [Numeric; 3], count: i64) -> Result<i64> {
    check_buckets(low != high, count)?;
    let (offset, width) = if low < high { (x - &low, high - low) } else { (&low - x, low - high) };
    let before = whole_quotient(&(&offset * Numeric::from(count)), &width)?.to_i64().unwrap_or(count);
    Ok(if offset.is_negative() { 0 } else { before.min(count) + 1 })
}

fn float_bucket(x: f64, low: f64, high: f64, count: i64) -> Result<i64> {
    check_buckets(low != high && (high - low).is_finite() && !x.is_nan(), count)?;
    let before = count as f64 * (x - low) / (high - low);
    Ok(if before < 0.0 { 0 } else { (before as i64).min(count) + 1 })
}

pub fn power(x: f64, y: f64) -> Result<f64> {
    if x == 0.0 && y < 0.0 {
        return Err(invalid("zero raised to a negative power is undefined"));
    }
    if x < 0.0 && y.floor() != y && !y.is_nan() {
        return Err(invalid("a negative number raised to a non-integer power yields a complex result"));
    }
    finite(x.powf(y), x + y)
}

/// Rounded to a float's good digits, so that that of 1000 to base 10 is 3.
fn logarithm(base: f64, x: f64) -> Result<f64> {
    if base <= 0.0 || base == 1.0 {
        return Err(invalid("the base of a logarithm must be above zero, and not one"));
    }
    let quotient = not_negative(x, "logarithm")?.log(base);
    Ok(exact(quotient).map_or(quotient, |rounded| numeric::to_float(&rounded)))
}

pub fn not_negative(x: f64, function: &str) -> Result<f64> {
    if x < 0.0 { Err(invalid(format!("cannot take {function} of a negative number"))) } else { Ok(x) }
}

fn finite(result: f64, argument: f64) -> Result<f64> {
    if result.is_infinite() && argument.is_finite() { Err(overflow()) } else { Ok(result) }
}

fn defined(result: f64, argument: f64) -> Result<f64> {
    if result.is_nan() && !argument.is_nan() {
        Err(Code::NUMERIC_VALUE_OUT_OF_RANGE.error("input is out of range"))
    } else {
        Ok(result)
    }
}
