//! One learned factor in training: a weight for each distinct row that it can give, and the terms that use them.

use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, Float64Array, new_null_array};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Float64Type, UInt32Type};
use foldhash::HashMap;
use itertools::Itertools;
use marginalia_planner::FreshNames;
use marginalia_sampler::Circuit;
use marginalia_sampler::learn::{Features, Problem};
use marginalia_base::{Code, Result};
use marginalia_schema::FactorKind;
use marginalia_algebra::{Consolidated, take_columns};
use rayon::slice::ParallelSliceMut;

use super::tables::{self, Tables};
use crate::cells::Cells;
use crate::conjunctive::pairs::Members;
use crate::conjunctive::{Skeleton, Split, flatten};
use crate::model::Planned;
use crate::residual::{self, Compiler};
use crate::terms::{condition, tie_axes};
use crate::{Grounder, Region};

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
    pub fn ground(factor: &Planned, grounder: &Grounder, cells: &Cells, problem: &mut Problem) -> Result<Family> {
        let FactorKind::Learned { times } = &grounder.catalog.factors[&factor.name].kind else {
            unreachable!("it is learned")
        };
        let fields = factor.plan.schema().fields();
        let times = fields.iter().position(|field| Some(FreshNames::stem(field.name())) == times.as_deref());
        let types = fields.iter().map(|field| field.data_type().clone()).collect_vec();
        let keys = Keys::new((0..types.len()).filter(|&column| Some(column) != times).collect(), times, &types);
        let first = problem.weight_count();
        let mut family = Family { name: factor.name.clone(), types, keys, values: None, weights: first..first };

        let region = Region::everything();
        let restriction = region.restriction(&factor.name).expect("it holds everything");
        match flatten(&factor.plan, &restriction, cells)? {
            Some(queries) => {
                for query in &queries {
                    let (split, alone) = (Split::new(query), queries.len() == 1);
                    if !family.add_tallies(&split, grounder, cells, problem)? {
                        family.add_tables(&split, alone, grounder, cells, problem)?;
                    }
                }
            }
            None => {
                let (rows, _) = residual::rows(&factor.plan, &restriction, grounder, cells)?;
                let mut read = 0;
                let outputs = family.keys.columns.iter().chain(&times).map(|&column| rows.columns[column].clone());
                for ((key, scale), count) in
                    family.keys.number(&outputs.collect_vec(), rows.weights.len())?.zip(&rows.weights)
                {
                    grounder.within_limit(read)?;
                    let mut compiler = Compiler::new(Circuit::default());
                    let gates =
                        compiler.terms(count).into_iter().map(|(times, gate)| (gate, f64::from(scale) * times as f64));
                    let gates = gates.collect_vec();
                    for (scope, residue) in compiler.circuit.into_residues(&gates).1 {
                        read += scope.len() * residual::ROW_COST;
                        problem.add_residue(residue, Some(first as u32 + key), &scope);
                    }
                }
            }
        }
        family.weights.end += family.keys.len() * family.width();
        grounder.within_limit(family.weights.end)?;
        problem.end_family(family.weights.len());
        Ok(family)
    }

    pub fn width(&self) -> usize {
        self.values.as_ref().map_or(1, Keys::len)
    }

    fn add_tables(
        &mut self,
        split: &Split,
        alone: bool,
        grounder: &Grounder,
        cells: &Cells,
        problem: &mut Problem,
    ) -> Result<()> {
        let (skeleton, shape) = (Skeleton::of(split, grounder)?, split.shape());
        let numberings = split.cells().map(|(column, _)| cells.numbering(column)).collect_vec();
        let mut words = Vec::new();
        for (columns, signatures) in &skeleton.blocks {
            let rows = columns.iter().map(|rows| rows.as_primitive::<UInt32Type>().values()).collect_vec();
            for (term, &signature) in signatures.iter().enumerate() {
                words.extend(numberings.iter().zip(&rows).map(|(number, rows)| number(rows[term])).chain([signature]));
            }
        }
        let arity = numberings.len();
        let mut terms = words.chunks(arity + 1).map(|term| (&term[..arity], term[arity])).collect_vec();
        terms.par_sort_unstable();
        let mut tables = Tables::new(split, &skeleton, terms.iter().map(|term| term.1), alone, self, grounder)?;
        let (mut numbers, mut conditioned) = (vec![None; skeleton.signature_count], HashMap::default());
        for (scope, signature) in terms {
            let table = *numbers[signature as usize]
                .get_or_insert_with(|| problem.table(&shape, tables.features(signature).iter().copied()));
            if problem.features(table).is_empty() {
                continue;
            }
            if cells.are_free_and_distinct(scope) {
                problem.add_table(table, scope);
                continue;
            }
            let (axes, free) = tie_axes(cells, scope);
            if !free.is_empty() {
                let table = *conditioned.entry((table, axes)).or_insert_with_key(|(_, axes)| {
                    let (shape, entries) = condition(&shape, axes);
                    let features = tables::select(problem.features(table), &entries);
                    problem.table(&shape, features)
                });
                problem.add_table(table, &free);
            }
        }
        Ok(())
    }

    /// False, with no term added, unless the factor is a symmetric one over all the pairs of groups of free cells.
    fn add_tallies(
        &mut self,
        split: &Split,
        grounder: &Grounder,
        cells: &Cells,
        problem: &mut Problem,
    ) -> Result<bool> {
        let Some(members) = Members::of(split, grounder)? else { return Ok(false) };
        let mut groups = members.groups(cells.numbering(split.variables[0].id))?;
        if groups.iter().flat_map(|group| &group.0).any(|&cell| !cells.is_free(cell)) {
            return Ok(false);
        }
        groups.sort_unstable();
        let (shape, size) = (split.shape(), split.shape()[0] as usize);
        let mut tables =
            Tables::new(split, &members.skeleton, groups.iter().map(|group| group.1), false, self, grounder)?;
        if members.census.is_some() {
            let mut numbers = HashMap::default();
            for (cells, signature) in &groups {
                let table = *numbers.entry((*signature, cells.len())).or_insert_with(|| {
                    let features = tables::by_count(tables.features(*signature), cells.len(), |it| members.entries(it));
                    problem.table(&[cells.len() as u32 + 1], features)
                });
                problem.add_census(table, cells);
            }
            return Ok(true);
        }
        let (same, mirror) = (
            (0..size * size).collect_vec(),
            (0..size * size).map(|entry| entry % size * size + entry / size).collect_vec(),
        );
        let mut symmetric: Vec<(u32, Vec<Features>)> = Vec::new();
        for signature in groups.iter().map(|group| group.1).unique() {
            let features = tables.features(signature);
            let (own, mirrored) = (tables::select(features, &same), tables::select(features, &mirror));
            if !members.ordered && own != mirrored {
                return Ok(false);
            }
            symmetric.push((signature, if members.ordered { [own, mirrored].concat() } else { own }));
        }
        let numbers: HashMap<u32, u32> =
            symmetric.into_iter().map(|(signature, features)| (signature, problem.table(&shape, features))).collect();
        groups.iter().for_each(|(cells, signature)| problem.add_tally(numbers[signature], cells));
        Ok(true)
    }

    /// The columns of its table of weights. A table without rows would say that it is untrained, so it has one of NULLs.
    pub fn rows(mut self, weights: &[f32]) -> Result<Vec<ArrayRef>> {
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
