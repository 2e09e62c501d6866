//! Aggregate functions as integer arithmetic on weights.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Decimal128Array, Float64Array, Int32Array, UInt32Array};
use arrow::compute::{CastOptions, SortOptions, cast, cast_with_options, sort_to_indices, take};
use arrow::datatypes::{DataType, Decimal128Type, Float64Type};
use marginalia_base::{Code, Result};

use crate::{Chunk, Function, Measure, RowIndex, Weight, fingerprints};

/// Floats are summed exactly, in fixed point. Those whose digits lie within this many places of each other form a
/// *band*, which has a sum of its own, so that a large value which is absent costs a small one no precision.
const BAND_BITS: i32 = 72;
/// Of the 127 that a signed sum has.
const MOST_SUM_BITS: i32 = 125;
const WHOLE: DataType = DataType::Decimal128(38, 0);

/// A measure's column, prepared for folding.
pub struct Argument {
    measure: Measure,
    /// For each row that is not NULL, a number that equal values share. For `min` and `max`, the best value's is 0.
    codes: Vec<Option<u32>>,
    values: Values,
}

enum Values {
    Ones,
    Integers(Decimal128Array),
    Floats(Float64Array),
    /// The value of each code.
    Ranked(ArrayRef),
}

pub struct Folded<W> {
    /// The result, or for floats the sum of each band, and last whether the result is not NULL.
    pub numbers: Vec<W>,
    /// For each band, the power of two that its sum counts in. For each rank within the group, its code.
    pub legend: Vec<i32>,
}

pub enum Results {
    Integers(Vec<Option<i128>>),
    Floats(Vec<Option<f64>>),
    Codes(Vec<Option<i32>>),
}

impl Results {
    /// From the values that a group's [`Folded`] numbers take in some world.
    pub fn push(&mut self, values: &[i128], legend: &[i32]) {
        let is_present = values.last() != Some(&0);
        match self {
            Results::Integers(results) => results.push(is_present.then_some(values[0])),
            Results::Codes(results) => results.push((values[0] as usize).checked_sub(1).map(|rank| legend[rank])),
            Results::Floats(results) => {
                // In two steps, since the least float's power of two has no reciprocal.
                let scaled =
                    |(&sum, &power): (&i128, &i32)| sum as f64 * 2f64.powi(power / 2) * 2f64.powi(power - power / 2);
                results.push(is_present.then(|| values.iter().zip(legend).rev().map(scaled).fold(0.0, |a, b| a + b)));
            }
        }
    }
}

impl Argument {
    pub fn new<W: Weight>(measure: Measure, input: &Chunk<W>) -> Result<Self> {
        let Some(column) = measure.column.map(|column| &input.columns[column]) else {
            return Ok(Argument { measure, codes: vec![Some(0); input.len()], values: Values::Ones });
        };
        let (prints, nulls) = (fingerprints([column], column.len())?, column.logical_nulls());
        let (mut index, mut codes, mut examples) = (RowIndex::default(), vec![None; column.len()], Vec::new());
        for row in (0..column.len()).filter(|&row| nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row))) {
            let (code, new) = index.insert(prints[row]);
            codes[row] = Some(code as u32);
            examples.extend(new.then_some(row as u32));
        }
        let values = match (measure.function, column.data_type()) {
            (Function::Count, _) => Values::Ones,
            (Function::Min | Function::Max, _) => {
                let distinct = take(column, &UInt32Array::from(examples), None)?;
                let best_first = SortOptions { descending: measure.function == Function::Max, nulls_first: false };
                let order = sort_to_indices(&distinct, Some(best_first), None)?;
                let mut ranks = vec![0; order.len()];
                order.values().iter().zip(0..).for_each(|(&code, rank)| ranks[code as usize] = rank);
                codes.iter_mut().flatten().for_each(|code| *code = ranks[*code as usize]);
                Values::Ranked(take(&distinct, &order, None)?)
            }
            (Function::Sum, DataType::Float64) => {
                let floats = column.as_primitive::<Float64Type>();
                if let Some(odd) = floats.iter().flatten().find(|value| !value.is_finite()) {
                    return Err(Code::NUMERIC_VALUE_OUT_OF_RANGE.error(format!("cannot sum {odd} over uncertain rows")));
                }
                Values::Floats(floats.clone())
            }
            (Function::Sum, DataType::Decimal128(..)) => Values::Integers(column.as_primitive().clone()),
            (Function::Sum, _) => Values::Integers(cast(column, &WHOLE)?.as_primitive::<Decimal128Type>().clone()),
        };
        Ok(Argument { measure, codes, values })
    }

    pub fn results(&self) -> Results {
        match self.values {
            Values::Ones | Values::Integers(_) => Results::Integers(Vec::new()),
            Values::Floats(_) => Results::Floats(Vec::new()),
            Values::Ranked(_) => Results::Codes(Vec::new()),
        }
    }

    pub fn fold<W: Weight>(&self, rows: &[u32], weights: &[W]) -> Result<Folded<W>> {
        let rows = rows.iter().filter_map(|&row| Some((self.codes[row as usize]?, row as usize)));
        let is_merged = self.measure.distinct || matches!(self.values, Values::Ranked(_));
        let mut by_value: Vec<(u32, usize)> = if is_merged { rows.clone().collect() } else { Vec::new() };
        by_value.sort_by_key(|&(code, _)| code);
        let equals = by_value.chunk_by(|a, b| a.0 == b.0);
        let merged = equals.clone().map(|rows| (rows[0].1, any_of(rows.iter().map(|&(_, row)| &weights[row]))));
        if let Values::Ranked(_) = self.values {
            // Only the first few values can be the best, and the others are never merged.
            let numbers = vec![best(merged.map(|(_, present)| present))?, W::constant(1)];
            return Ok(Folded { numbers, legend: equals.map(|rows| rows[0].0 as i32).collect() });
        }
        let merged: Vec<(usize, W)> = merged.collect();
        let terms: Vec<(usize, &W)> = match is_merged {
            true => merged.iter().map(|(row, weight)| (*row, weight)).collect(),
            false => rows.map(|(_, row)| (row, &weights[row])).collect(),
        };
        let present = || any_of(terms.iter().map(|&(_, weight)| weight));
        let mut legend = Vec::new();
        let numbers = match &self.values {
            Values::Ones => vec![sum(terms.iter().map(|&(_, weight)| (1, weight)))?, W::constant(1)],
            Values::Integers(values) => {
                vec![sum(terms.iter().map(|&(row, weight)| (values.value(row), weight)))?, present()]
            }
            Values::Floats(values) => {
                let nonzero = terms.iter().filter(|&&(row, _)| values.value(row) != 0.0);
                let mut rest: Vec<_> = nonzero.map(|&(row, weight)| (Dyadic::of(values.value(row)), weight)).collect();
                let mut sums = Vec::new();
                while let Some(lowest) = rest.iter().map(|(value, _)| value.exponent).min() {
                    let band = rest.extract_if(.., |(value, _)| value.top() <= lowest + BAND_BITS);
                    sums.push(sum(band.map(|(value, weight)| (value.odd << (value.exponent - lowest), weight)))?);
                    legend.push(lowest);
                }
                sums.push(present());
                sums
            }
            Values::Ranked(_) => unreachable!("it is folded above"),
        };
        Ok(Folded { numbers, legend })
    }

    pub fn decode(&self, results: Results, data_type: &DataType) -> Result<ArrayRef> {
        Ok(match (results, &self.values) {
            (Results::Codes(codes), Values::Ranked(values)) => take(values, &Int32Array::from(codes), None)?,
            (Results::Codes(_), _) => unreachable!("only ranked values have codes"),
            // Fifteen digits make 0.1 + 0.2 and 0.3 one row of the answer.
            (Results::Floats(sums), _) => {
                Arc::new(Float64Array::from_iter(sums.into_iter().map(|sum| format!("{:.14e}", sum?).parse().ok())))
            }
            (Results::Integers(numbers), _) if matches!(data_type, DataType::Decimal128(..)) => {
                Arc::new(Decimal128Array::from_iter(numbers).with_data_type(data_type.clone()))
            }
            (Results::Integers(numbers), _) => {
                let whole = Decimal128Array::from_iter(numbers).with_data_type(WHOLE);
                cast_with_options(&whole, data_type, &CastOptions { safe: false, ..CastOptions::default() })?
            }
        })
    }
}

/// One where any of the weights is not zero.
pub(super) fn any_of<'w, W: Weight + 'w>(weights: impl Iterator<Item = &'w W>) -> W {
    let mut present = W::constant(0);
    weights.for_each(|weight| present.unite(weight));
    present.any()
}

/// `Σ scale · weight`, unless that could overflow.
fn sum<'w, W: Weight + 'w>(terms: impl Iterator<Item = (i128, &'w W)>) -> Result<W> {
    let (mut sum, mut room) = (W::constant(0), 1_u128 << MOST_SUM_BITS);
    for (scale, weight) in terms {
        let bound = 1_u128.checked_shl(weight.bits()).and_then(|limit| scale.unsigned_abs().checked_mul(limit - 1));
        room = bound.and_then(|bound| room.checked_sub(bound)).ok_or_else(|| {
            Code::NUMERIC_VALUE_OUT_OF_RANGE.error("a sum over uncertain rows needs more than the limit of 37 digits")
        })?;
        sum.add(weight, scale);
    }
    Ok(sum)
}

/// A float that is finite and not zero, as `odd · 2^exponent`.
struct Dyadic {
    odd: i128,
    exponent: i32,
}

impl Dyadic {
    fn of(value: f64) -> Self {
        let (biased, fraction) = ((value.to_bits() >> 52 & 0x7ff) as i32, value.to_bits() & ((1 << 52) - 1));
        let digits = if biased == 0 { fraction << 1 } else { fraction | 1 << 52 };
        let odd = i128::from(digits >> digits.trailing_zeros());
        Dyadic { odd: if value < 0.0 { -odd } else { odd }, exponent: biased - 1075 + digits.trailing_zeros() as i32 }
    }

    /// The place above its first digit.
    fn top(&self) -> i32 {
        self.exponent + self.odd.unsigned_abs().ilog2() as i32 + 1
    }
}

/// The rank, from one, of the first value that is present, or zero if none is. Ranks are the group's own, so that what
/// it grounds to does not depend on which other groups are grounded with it.
fn best<W: Weight>(values: impl Iterator<Item = W>) -> Result<W> {
    let (mut undecided, mut alternatives) = (W::constant(1), Vec::new());
    for (rank, present) in (1..).zip(values) {
        if alternatives.len() == W::MOST_ALTERNATIVES {
            let message =
                format!("a min or max in it has more than the limit of {} possible results", alternatives.len());
            return Err(Code::PROGRAM_LIMIT_EXCEEDED.error(message).with_hint("Make the groups smaller, or round."));
        }
        alternatives.push((rank, present.times(&undecided)));
        undecided = undecided.times(&present.none());
        if undecided.is_zero() {
            break;
        }
    }
    alternatives.retain(|(_, weight)| !weight.is_zero());
    Ok(W::choice(&alternatives))
}
