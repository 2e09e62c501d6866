//! One learned factor in training: a weight for each distinct row that it can give.

use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, Float64Array, new_null_array};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Float64Type};
use foldhash::HashMap;
use itertools::{Itertools, izip};
use marginalia_algebra::{Consolidated, fingerprints, take_columns};
use marginalia_base::{Code, Result};
use marginalia_schema::Table;

/// A table of more weights than this leaves out those that change no log weight by as much as `NEGLIGIBLE`.
const ALL_KEPT: usize = 10_000;
const NEGLIGIBLE: f32 = 0.01;
/// The squares of scales are summed in single precision.
const LARGEST_SCALE: f64 = 1e12;

/// Distinct rows of some of a factor's columns.
pub struct Keys {
    /// Those columns' places among the factor's.
    pub columns: Vec<usize>,
    /// The column that scales the weight, if it goes with these.
    pub times: Option<usize>,
    /// For each, the largest scale that it has had.
    rows: Consolidated<f32>,
}

impl Keys {
    pub fn new(columns: Vec<usize>, times: Option<usize>, types: &[DataType]) -> Keys {
        let rows = Consolidated::new(&columns.iter().map(|&column| types[column].clone()).collect_vec());
        Keys { columns, times, rows }
    }

    pub fn len(&self) -> usize {
        self.rows.values.len()
    }

    /// The number and the scale of each of `count` rows, given their `columns` and then their `times`.
    pub fn number(&mut self, outputs: &[ArrayRef], count: usize) -> Result<impl Iterator<Item = (u32, f32)> + use<>> {
        let (keys, times) = outputs.split_at(self.columns.len());
        let mut scales = vec![1.0; count];
        if let [times] = times {
            for (scale, times) in scales.iter_mut().zip(cast(times, &DataType::Float64)?.as_primitive::<Float64Type>())
            {
                *scale = match times.unwrap_or(0.0) {
                    times if times.abs() <= LARGEST_SCALE => times as f32,
                    times => {
                        let message =
                            format!("its TIMES column gives {times:e}, and must lie within ±{LARGEST_SCALE:e}");
                        return Err(Code::NUMERIC_VALUE_OUT_OF_RANGE.error(message));
                    }
                };
            }
        }
        let sizes = scales.iter().map(|scale| scale.abs());
        let numbers = self.rows.merge(keys, sizes, |size| size, |largest, size| *largest = size.max(*largest))?;
        Ok(numbers.into_iter().zip(scales))
    }

    /// The number of each of these rows of a table of weights, which has all the factor's columns but `times`.
    fn find(&mut self, table: &Table, rows: &[u32], times: Option<usize>) -> Result<Vec<Option<usize>>> {
        let (mut own, mut stored) = (Vec::new(), Vec::new());
        for (&column, values) in self.columns.iter().zip(self.rows.columns()?) {
            let position = column - usize::from(times.is_some_and(|times| times < column));
            own.push(table.columns[position].encode(&values)?);
            stored.push(table.gather(position, rows)?);
        }
        let numbers: HashMap<_, usize> = fingerprints(&own, self.len())?.into_iter().zip(0..).collect();
        Ok(fingerprints(&stored, rows.len())?.iter().map(|row| numbers.get(row).copied()).collect())
    }
}

/// Its weights are a matrix: a row for each key, and a column for each of the values.
pub struct Family {
    pub name: String,
    pub types: Vec<DataType>,
    pub keys: Keys,
    /// What the factor gives of the cells' values, if that is the same for every key. Otherwise it is in the keys.
    pub values: Option<Keys>,
    pub weights: Range<usize>,
}

impl Family {
    pub fn width(&self) -> usize {
        self.values.as_ref().map_or(1, Keys::len)
    }

    /// Its weights as a table has them. Those that it lacks are 0.
    pub fn read(&mut self, table: &Table) -> Result<Vec<f32>> {
        let rows = table.live_rows().collect_vec();
        let (width, times) = (self.width(), self.times());
        let keys = self.keys.find(table, &rows, times)?;
        let values = match &mut self.values {
            Some(values) => values.find(table, &rows, times)?,
            None => vec![Some(0); rows.len()],
        };
        let (stored, mut weights) = (table.gather(table.columns.len() - 1, &rows)?, vec![0.0; self.weights.len()]);
        for (key, value, weight) in izip!(keys, values, stored.as_primitive::<Float64Type>().values()) {
            if let (Some(key), Some(value)) = (key, value) {
                weights[key * width + value] += *weight as f32;
            }
        }
        Ok(weights)
    }

    fn times(&self) -> Option<usize> {
        self.keys.times.or(self.values.as_ref().and_then(|values| values.times))
    }

    /// The columns of its table of weights. A table without rows would say that it is untrained, so it has one of NULLs.
    pub fn rows(&mut self, weights: &[f32]) -> Result<Vec<ArrayRef>> {
        let (weights, width) = (&weights[self.weights.clone()], self.width());
        let scale = |at: usize| {
            self.keys.rows.values[at / width]
                * self.values.as_ref().map_or(1.0, |values| values.rows.values[at % width])
        };
        let kept = (0..weights.len())
            .filter(|&at| weights.len() <= ALL_KEPT || weights[at].abs() * scale(at) >= NEGLIGIBLE)
            .collect_vec();
        let mut columns: Vec<(usize, ArrayRef)> = Vec::new();
        for (keys, is_values) in self.values.iter_mut().map(|values| (values, true)).chain([(&mut self.keys, false)]) {
            let rows = kept.iter().map(|&at| if is_values { at % width } else { at / width } as u32).collect_vec();
            columns.extend(keys.columns.iter().copied().zip(take_columns(&keys.rows.columns()?, rows)?));
        }
        columns.sort_by_key(|column| column.0);
        let filled = |(column, values): (usize, ArrayRef)| {
            if kept.is_empty() { new_null_array(&self.types[column], 1) } else { values }
        };
        let weights = kept.iter().map(|&at| f64::from(weights[at])).chain(kept.is_empty().then_some(0.0));
        Ok(columns
            .into_iter()
            .map(filled)
            .chain([Arc::new(Float64Array::from_iter_values(weights)) as ArrayRef])
            .collect())
    }
}
