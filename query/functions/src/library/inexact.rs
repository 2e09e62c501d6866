//! Quotients, roots and powers of numerics, which PostgreSQL rounds to 16 digits, or to its operands' scale if that
//! gives more. A name that ends in `at` is told that scale, where the operands' types do not show it.

use bigdecimal::num_bigint::BigInt;
use bigdecimal::{FromPrimitive, One, Signed, ToPrimitive, Zero};
use marginalia_base::{Code, Result};
use marginalia_values::numeric::{self, LEAST_DIGITS, MOST_DIGITS, Numeric, WIDE_SCALE};

use super::math::{self, not_negative};
use crate::arithmetic::overflow;
use crate::overload::{invalid, overloads};

overloads! {
    "divide at" (x: Numeric, y: Numeric, scale: Integer) -> Numeric = numeric::divide(&at(&x, scale), &y)?;
    "quotient scale" (x: Numeric, y: Numeric, scale: Integer) -> Integer = numeric::quotient_scale(&at(&x, scale), &y);
    "sqrt" | "|/" (x: Numeric) -> Numeric = root(&x)?;
    "sqrt at" (x: Numeric, scale: Integer) -> Numeric = root(&at(&x, scale))?;
    "root scale" (x: Numeric, scale: Integer) -> Integer = numeric::root_scale(&at(&x, scale));
    "root of quotient" (x: Numeric, y: Numeric) -> Numeric = root_of_quotient(&x, &y)?;
    "root of quotient at" (x: Numeric, y: Numeric, scale: Integer) -> Numeric = root_of_quotient(&at(&x, scale), &y)?;
    "power" | "pow" | "^" (x: Numeric, y: Numeric) -> Numeric = power(&x, &y)?;
    "power at" (x: Numeric, y: Numeric, scale: Integer) -> Numeric = power(&at(&x, scale), &y)?;
}

/// With the trailing zeros of a scale, as far as a type can hold them.
fn at(number: &Numeric, scale: i64) -> Numeric {
    number.with_scale(scale.min(WIDE_SCALE.into()))
}

fn root(x: &Numeric) -> Result<Numeric> {
    not_negative(if x.is_negative() { -1.0 } else { 0.0 }, "square root")?;
    Ok(numeric::square_root(x, numeric::root_scale(x)))
}

/// A standard deviation has the scale of its variance.
fn root_of_quotient(x: &Numeric, y: &Numeric) -> Result<Numeric> {
    let variance = numeric::divide(x, y)?;
    Ok(numeric::square_root(&variance.clone().max(Numeric::zero()), variance.fractional_digit_count()))
}

/// By the rule of PostgreSQL 16. Earlier versions give a whole power 16 places, however small it is.
fn power(x: &Numeric, y: &Numeric) -> Result<Numeric> {
    /// The exact power has this many times the digits of its base.
    const LARGEST_EXACT: u32 = 100;
    if x.is_zero() || y.is_zero() {
        return Ok((math::power(numeric::to_float(x), numeric::to_float(y))? as i32).into());
    }
    if x.is_negative() && !y.is_integer() {
        return Err(invalid("a negative number raised to a non-integer power yields a complex result"));
    }
    let (size, near_one) = (numeric::to_float(&x.abs()), numeric::to_float(&(x.abs() - 1)));
    let ln_size = if near_one.abs() < 0.5 { near_one.ln_1p() } else { size.ln() };
    let weight = numeric::to_float(y) * ln_size / std::f64::consts::LN_10;
    if weight > MOST_DIGITS.into() {
        return Err(overflow().with_hint("Cast the base to double precision."));
    }
    let too_small = || {
        let message = format!("this power has digits past the {WIDE_SCALE} places that a numeric holds");
        Code::NUMERIC_VALUE_OUT_OF_RANGE.error(message).with_hint("Cast the base to double precision.")
    };
    if weight < f64::from(-WIDE_SCALE - 1) {
        return Err(too_small());
    }
    let scale = (LEAST_DIGITS - weight as i64).max(x.fractional_digit_count()).max(y.fractional_digit_count()).max(0);
    let unrounded = match y.abs().to_u32().filter(|&times| y.is_integer() && times <= LARGEST_EXACT) {
        Some(times) => {
            let (digits, own_scale) = x.as_bigint_and_exponent();
            let product = Numeric::new(digits.pow(times), own_scale * i64::from(times));
            if y.is_negative() { numeric::truncated_quotient(&1.into(), &product, scale + 1) } else { product }
        }
        None => {
            let magnitude = by_logarithm(&x.abs(), y, ln_size, scale, weight);
            if x.is_negative() && !y.half().is_integer() { -magnitude } else { magnitude }
        }
    };
    let rounded = numeric::round(&unrounded, scale);
    Some(numeric::round(&rounded, WIDE_SCALE.into())).filter(|held| *held == rounded).ok_or_else(too_small)
}

/// `exp(y ln x)` of a positive `x`, in fixed point, to more places than `scale`. It has about `weight` whole digits.
fn by_logarithm(x: &Numeric, y: &Numeric, rough_ln: f64, scale: i64, weight: f64) -> Numeric {
    const GUARD_DIGITS: i64 = 10;
    // Each of these multiplies an error.
    let lost = weight.abs() + rough_ln.abs() / std::f64::consts::LN_10 + numeric::to_float(y).abs().log10().max(0.0);
    let bits = (((scale + 2 * GUARD_DIGITS) as f64 + lost) * std::f64::consts::LOG2_10) as u64;
    let one = BigInt::one() << bits;
    let times =
        |fixed: &BigInt, by: &Numeric| (by * Numeric::from(fixed.clone())).with_scale(0).into_bigint_and_exponent().0;
    // ln x = rough + ln(1 + rest), where rest = x exp(-rough) - 1 is so small that its series soon ends.
    let mut ln = BigInt::from_f64(rough_ln * 2f64.powi(bits as i32)).unwrap_or_default();
    let rest = times(&exp(&-&ln, bits), x) - &one;
    let (mut term, mut order) = (rest.clone(), 1u32);
    while term.bits() > 1 {
        ln += &term / order;
        (term, order) = (-(term * &rest) >> bits, order + 1);
    }
    let power = Numeric::from(exp(&times(&ln, y), bits));
    // The guard digits are rounded first, so that an exact half is seen as one.
    let places = scale + GUARD_DIGITS;
    numeric::round(&numeric::truncated_quotient(&power, &one.into(), places + 1), places)
}

/// In fixed point with so many bits after it: Taylor's series at `x / 2ᵏ`, which is below 1/16, squared `k` times.
fn exp(x: &BigInt, bits: u64) -> BigInt {
    let halvings = (x.bits() + 4).saturating_sub(bits);
    let (mut sum, mut term, mut order) = (BigInt::zero(), BigInt::one() << bits, 1u32);
    while !term.is_zero() {
        sum += &term;
        (term, order) = (((term * x) >> (bits + halvings)) / order, order + 1);
    }
    (0..halvings).fold(sum, |root, _| (&root * &root) >> bits)
}
