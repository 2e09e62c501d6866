//! Functions of arrays, which have one dimension and count from 1, and the series.

use itertools::Itertools;
use marginalia_base::Result;
use marginalia_values::calendar::add;
use marginalia_values::interval::Interval;
use marginalia_values::numeric::Numeric;

use crate::overload::{Kind, invalid, overloads, reserve};
use crate::value::Value;

overloads! {
    "unnest" (items: Items) -> Items = items;
    "array item" (items: Items, place: Integer) -> Item = items.into_iter().nth((place - 1) as usize);
    "array slice" (items: Items, first: Integer, last: Integer) -> Items =
        items.into_iter().take(last.max(0) as usize).skip((first - 1).max(0) as usize).collect_vec();
    "cardinality" (items: Items) -> Integer = items.len();
    "array_length" | "array_upper" (items: Items, dimension: Integer) -> Integer = length(&items, dimension);
    "array_length" (items: Items) -> Integer = items.len();
    "array_lower" (items: Items, dimension: Integer) -> Integer = length(&items, dimension).map(|_| 1);
    "array_ndims" (items: Items) -> Integer = length(&items, 1).map(|_| 1);
    "array_dims" (items: Items) -> Text = length(&items, 1).map(|length| format!("[1:{length}]"));
    "array_position" (items: Items, item: Item) -> Integer = positions(&items, &item).next();
    "array_position" (items: Items, item: Item, from: Integer) -> Integer =
        positions(&items, &item).find(|&at| at as i64 >= from);
    "array_positions" (items: Items, item: Item) -> Many(&Kind::Integer) =
        positions(&items, &item).map(Value::from).collect_vec();
    "array_remove" (items: Items, item: Item) -> Items =
        items.into_iter().filter(|own| !is_same(own, &item)).collect_vec();
    "array_replace" (items: Items, old: Item, new: Item) -> Items =
        items.into_iter().map(|own| if is_same(&own, &old) { new.clone() } else { own }).collect_vec();
    "@>" (items: Items, others: Items) -> Boolean = others.iter().all(|other| contains(&items, other));
    "<@" (others: Items, items: Items) -> Boolean = others.iter().all(|other| contains(&items, other));
    "&&" (items: Items, others: Items) -> Boolean = others.iter().any(|other| contains(&items, other));

    "generate_subscripts" (items: Items, dimension: Integer) -> Many(&Kind::Integer) =
        integers(1, length(&items, dimension).unwrap_or(0) as i64, 1)?;
    "generate_series" (first: Integer, last: Integer) -> Many(&Kind::Integer) = integers(first, last, 1)?;
    "generate_series" (first: Bigint, last: Bigint) -> Many(&Kind::Bigint) = integers(first, last, 1)?;
    "generate_series" (first: Integer, last: Integer, step: Integer) -> Many(&Kind::Integer) =
        integers(first, last, step)?;
    "generate_series" (first: Bigint, last: Bigint, step: Bigint) -> Many(&Kind::Bigint) = integers(first, last, step)?;
    "generate_series" (first: Numeric, last: Numeric) -> Many(&Kind::Numeric) = numerics(first, last, 1.into())?;
    "generate_series" (first: Numeric, last: Numeric, step: Numeric) -> Many(&Kind::Numeric) =
        numerics(first, last, step)?;
    "generate_series" (first: Moment, last: Moment, step: Interval) -> Many(&Kind::Moment) =
        moments(first, last, step)?;

    "ntile of" (buckets: Integer, place: Bigint, rows: Bigint) -> Integer = ntile(buckets, place - 1, rows)?;
    // The array of each of these is sorted.
    "percentile_disc of" (fraction: Float, items: Items) -> Item = nearest(fraction, &present(items))?;
    "percentile_cont of" (fraction: Float, items: Items) -> Item = interpolate(fraction, &present(items))?;
    "percentile_disc of" (fractions: Floats, items: Items) -> Items = at_each(fractions, present(items), nearest)?;
    "percentile_cont of" (fractions: Floats, items: Items) -> Items = at_each(fractions, present(items), interpolate)?;
    "distinct of" (items: Items) -> Items = items.into_iter().dedup_by(is_same).collect_vec();
    "mode of" (items: Items) -> Item =
        present(items).chunk_by(is_same).rev().max_by_key(|equal| equal.len()).map(|equal| equal[0].clone());
}

fn length(items: &[Value], dimension: i64) -> Option<usize> {
    (dimension == 1 && !items.is_empty()).then_some(items.len())
}

/// `IS NOT DISTINCT FROM`.
fn is_same(first: &Value, second: &Value) -> bool {
    match (first, second) {
        (Value::Float(first), Value::Float(second)) if first.is_nan() => second.is_nan(),
        (Value::Interval(first), Value::Interval(second)) => first.span() == second.span(),
        _ => first == second,
    }
}

fn positions<'a>(items: &'a [Value], item: &'a Value) -> impl Iterator<Item = usize> + 'a {
    items.iter().positions(|own| is_same(own, item)).map(|at| at + 1)
}

fn contains(items: &[Value], item: &Value) -> bool {
    *item != Value::Null && positions(items, item).next().is_some()
}

fn present(mut items: Vec<Value>) -> Vec<Value> {
    items.retain(|item| *item != Value::Null);
    items
}

fn checked_fraction(fraction: f64) -> Result<f64> {
    Some(fraction)
        .filter(|it| (0.0..=1.0).contains(it))
        .ok_or_else(|| invalid(format!("percentile value {fraction} is not between 0 and 1")))
}

fn at_each<'a>(
    fractions: Vec<Value>,
    items: Vec<Value<'a>>,
    percentile: fn(f64, &[Value<'a>]) -> Result<Value<'a>>,
) -> Result<Option<Vec<Value<'a>>>> {
    let at =
        |fraction| if let Value::Float(fraction) = fraction { percentile(fraction, &items) } else { Ok(Value::Null) };
    (!items.is_empty()).then(|| fractions.into_iter().map(at).collect()).transpose()
}

fn nearest<'a>(fraction: f64, items: &[Value<'a>]) -> Result<Value<'a>> {
    let place = (checked_fraction(fraction)? * items.len() as f64).ceil().max(1.0);
    Ok(items.get(place as usize - 1).cloned().into())
}

fn interpolate<'a>(fraction: f64, items: &[Value<'a>]) -> Result<Value<'a>> {
    let place = checked_fraction(fraction)? * (items.len().max(1) - 1) as f64;
    Ok(match (items.get(place as usize), items.get(place.ceil() as usize)) {
        (Some(only), _) if place.fract() == 0.0 => only.clone(),
        (Some(Value::Float(low)), Some(Value::Float(high))) => (low + place.fract() * (high - low)).into(),
        (Some(Value::Interval(low)), Some(Value::Interval(high))) => {
            high.add(*low, -1)?.scale(|part| part * place.fract())?.add(*low, 1)?.into()
        }
        (None, _) => Value::Null,
        _ => return Err(invalid("percentile_cont takes numbers or intervals").with_hint("Use percentile_disc.")),
    })
}

/// `direction` is the step's order against zero.
fn series<T: Ord + Clone + Into<Value<'static>>>(
    (first, last): (T, T),
    direction: std::cmp::Ordering,
    next: impl Fn(&T) -> Option<T>,
) -> Result<Vec<Value<'static>>> {
    if direction.is_eq() {
        return Err(invalid("step size cannot equal zero"));
    }
    let mut values = Vec::new();
    for value in std::iter::successors(Some(first), next).take_while(|value| value.cmp(&last) != direction) {
        reserve(values.len(), size_of::<Value>())
            .map_err(|error| error.with_hint("Put a series of integer constants in FROM."))?;
        values.push(value.into());
    }
    Ok(values)
}

fn integers(first: i64, last: i64, step: i64) -> Result<Vec<Value<'static>>> {
    series((first, last), step.cmp(&0), |value| value.checked_add(step))
}

fn numerics(first: Numeric, last: Numeric, step: Numeric) -> Result<Vec<Value<'static>>> {
    series((first, last), step.cmp(&0.into()), |value| Some(value + &step))
}

fn moments(first: i64, last: i64, step: Interval) -> Result<Vec<Value<'static>>> {
    series((first, last), step.span().cmp(&0), |&moment| add(moment, step).ok())
}

/// The first buckets take the rows that are left over.
fn ntile(buckets: i64, before: i64, rows: i64) -> Result<i64> {
    if buckets < 1 {
        return Err(invalid("argument of ntile must be greater than zero"));
    }
    let (size, larger) = (rows / buckets, rows % buckets);
    Ok(1 + if before < larger * (size + 1) { before / (size + 1) } else { (before - larger) / size })
}
