//! Aggregate functions as integer arithmetic on weights.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Decimal128Array, Float64Array, UInt32Array};
use arrow::compute::{CastOptions, cast, cast_with_options, sort_to_indices, take};
use arrow::datatypes::{DataType, Decimal128Type, Float64Type};
use marginalia_base::{Code, Result};

use crate::{Chunk, Function, Measure, RowIndex, Weight, fingerprints};

/// Floats are summed exactly, in fixed point with this many bits below a group's largest value.
const FRACTION_BITS: i32 = 80;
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
    /// The column, and a row for each code.
    Ranked(ArrayRef, Vec<u32>),
}

pub struct Folded<W> {
    /// The result, and whether it is not NULL.
    pub numbers: [W; 2],
    /// A float result is the number times two to this power.
    pub exponent: i32,
}

impl Argument {
    pub fn new<W: Weight>(measure: Measure, input: &Chunk<W>) -> Result<Self> {
        let Some(column) = measure.column.map(|column| &input.columns[column]) else {
            return Ok(Argument { measure, codes: vec![Some(0); input.len()], values: Values::Ones });
        };
        let descending =
            arrow::compute::SortOptions { descending: measure.function == Function::Max, nulls_first: false };
        let order = match measure.function {
            Function::Min | Function::Max => sort_to_indices(column, Some(descending), None)?.values().to_vec(),
            _ => (0..column.len() as u32).collect(),
        };
        let (prints, nulls) = (fingerprints([column], column.len())?, column.logical_nulls());
        let (mut index, mut codes, mut examples) = (RowIndex::default(), vec![None; column.len()], Vec::new());
        for row in order.into_iter().filter(|&row| nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row as usize))) {
            let (code, new) = index.insert(prints[row as usize]);
            codes[row as usize] = Some(code as u32);
            examples.extend(new.then_some(row));
        }
        let values = match (measure.function, column.data_type()) {
            (Function::Count, _) => Values::Ones,
            (Function::Min | Function::Max, _) => Values::Ranked(column.clone(), examples),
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

    pub fn fold<W: Weight>(&self, rows: &[u32], weights: &[W]) -> Folded<W> {
        let rows = rows.iter().filter_map(|&row| Some((self.codes[row as usize]?, row as usize)));
        let ranked = matches!(self.values, Values::Ranked(..));
        let mut merged: BTreeMap<u32, (usize, W)> = BTreeMap::new();
        let terms: Vec<(usize, &W)> = if self.measure.distinct || ranked {
            rows.for_each(|(code, row)| merged.entry(code).or_insert((row, W::constant(0))).1.unite(&weights[row]));
            merged.values_mut().for_each(|(_, weight)| *weight = weight.any());
            merged.values().map(|(row, weight)| (*row, weight)).collect()
        } else {
            rows.map(|(_, row)| (row, &weights[row])).collect()
        };
        let sum = |scale: &dyn Fn(usize) -> i128| {
            let mut sum = W::constant(0);
            terms.iter().for_each(|&(row, weight)| sum.add(weight, scale(row)));
            sum
        };
        let present = || {
            let mut present = W::constant(0);
            terms.iter().for_each(|(_, weight)| present.unite(weight));
            present.any()
        };
        let mut exponent = 0;
        let numbers = match &self.values {
            Values::Ones => [sum(&|_| 1), W::constant(1)],
            Values::Integers(values) => [sum(&|row| values.value(row)), present()],
            Values::Floats(values) => {
                let largest = terms.iter().map(|&(row, _)| values.value(row).abs()).fold(1e-280, f64::max);
                exponent = largest.log2().ceil() as i32 - FRACTION_BITS;
                [sum(&|row| (values.value(row) * 2f64.powi(-exponent)) as i128), present()]
            }
            Values::Ranked(..) => [best(&merged), W::constant(1)],
        };
        Folded { numbers, exponent }
    }

    pub fn decode(&self, results: &[Option<(i128, i32)>], data_type: &DataType) -> Result<ArrayRef> {
        let numbers = results.iter().map(|result| result.map(|(number, _)| number));
        Ok(match (&self.values, data_type) {
            (Values::Ranked(column, examples), _) => {
                let rows = numbers.map(|rank| Some(examples[(rank? as usize).checked_sub(1)?]));
                take(column, &UInt32Array::from_iter(rows), None)?
            }
            (Values::Floats(_), _) => {
                let sums = results.iter().map(|sum| sum.map(|(number, exponent)| number as f64 * 2f64.powi(exponent)));
                // Fifteen digits make 0.1 + 0.2 and 0.3 one row of the answer.
                Arc::new(Float64Array::from_iter(sums.map(|sum| format!("{:.14e}", sum?).parse().ok())))
            }
            (_, DataType::Decimal128(..)) => {
                Arc::new(Decimal128Array::from_iter(numbers).with_data_type(data_type.clone()))
            }
            _ => {
                let whole = Decimal128Array::from_iter(numbers).with_data_type(WHOLE);
                cast_with_options(&whole, data_type, &CastOptions { safe: false, ..CastOptions::default() })?
            }
        })
    }
}

/// One more than the lowest code that is present, or zero if none is.
fn best<W: Weight>(by_code: &BTreeMap<u32, (usize, W)>) -> W {
    let (mut undecided, mut alternatives) = (W::constant(1), Vec::new());
    for (&code, (_, present)) in by_code {
        alternatives.push((i128::from(code) + 1, present.times(&undecided)));
        undecided = undecided.times(&present.none());
        if undecided.is_zero() {
            break;
        }
    }
    alternatives.retain(|(_, weight)| !weight.is_zero());
    W::choice(&alternatives)
}
