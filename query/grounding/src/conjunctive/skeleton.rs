//! Running a split query's skeleton and its tail.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, RecordBatch, UInt32Array};
use datafusion::arrow::datatypes::{Float64Type, UInt32Type};
use datafusion::logical_expr::{Expr, LogicalPlan};
use itertools::Itertools;
use marginalia_algebra::{Consolidated, take_columns};
use marginalia_base::Result;
use rayon::slice::ParallelSliceMut;

use super::joins::Joins;
use super::split::Split;
use crate::grounder::Grounder;

pub struct Skeleton {
    /// The leading columns of the rows, and the number of each row's signature.
    pub parts: Vec<(Vec<ArrayRef>, Vec<u32>)>,
    pub signatures: Signatures,
}

/// Distinct rows, which may have no columns.
pub struct Signatures {
    pub columns: Vec<ArrayRef>,
    pub count: usize,
}

impl Signatures {
    /// Only those that are used, in the order of their first use. The uses get their new numbers.
    pub fn renumbered<'a>(&self, uses: impl Iterator<Item = &'a mut u32>) -> Result<Signatures> {
        let (mut numbers, mut order) = (vec![None; self.count], Vec::new());
        for signature in uses {
            *signature = *numbers[*signature as usize].get_or_insert_with(|| {
                order.push(*signature);
                order.len() as u32 - 1
            });
        }
        Ok(Signatures { count: order.len(), columns: take_columns(&self.columns, order)? })
    }
}

impl Skeleton {
    /// Its leading columns are the rows of the cells.
    pub fn of(split: &Split, joins: &mut Joins, grounder: &Grounder) -> Result<Self> {
        let split = split.within_blocks();
        split.refuse_cross_join(grounder)?;
        let outputs: Vec<Expr> = split.cells().map(|(_, row)| row).chain(split.signature.clone()).collect();
        let (plan, leading) =
            (split.skeleton(&split.leaves, &split.conditions, outputs.clone())?, split.cells().count());
        match joins.read(&split, &outputs, grounder)? {
            Some(batches) => Skeleton::collect(&plan, leading, batches, grounder),
            None => Skeleton::run(plan, leading, grounder),
        }
    }

    /// The plan's columns after the `leading` ones are the signature.
    pub fn run(plan: LogicalPlan, leading: usize, grounder: &Grounder) -> Result<Self> {
        let plan = grounder.executor.optimize(plan, grounder.control)?;
        Skeleton::collect(&plan, leading, grounder.start(&plan)?.map_ok(|batch| batch.columns().to_vec()), grounder)
    }

    /// From the columns of a plan's rows, of which at least one leads.
    fn collect(
        plan: &LogicalPlan,
        leading: usize,
        batches: impl Iterator<Item = Result<Vec<ArrayRef>>>,
        grounder: &Grounder,
    ) -> Result<Self> {
        let types: Vec<_> = plan.schema().fields()[leading..].iter().map(|field| field.data_type().clone()).collect();
        let (mut signatures, mut parts, mut rows) = (Consolidated::verbatim(&types), Vec::new(), 0);
        for columns in batches {
            let columns = columns?;
            let ((leading, signature), count) = (columns.split_at(leading), columns[0].len());
            rows += count;
            grounder.within_limit(rows)?;
            parts.push((leading.to_vec(), signatures.merge(signature, 0..count, drop, |(), _| ())?));
        }
        Ok(Skeleton {
            parts,
            signatures: Signatures { columns: signatures.columns()?, count: signatures.values.len() },
        })
    }

    /// One [`Skeleton::of`] a query, with its terms in the order of their cells.
    pub fn sorted(self) -> Result<Self> {
        let (arity, mut words) = (self.parts.first().map_or(0, |(columns, _)| columns.len()), Vec::new());
        for (columns, signatures) in self.parts {
            let rows = columns.iter().map(|rows| rows.as_primitive::<UInt32Type>().values()).collect_vec();
            for (term, signature) in signatures.into_iter().enumerate() {
                words.extend(rows.iter().map(|rows| rows[term]).chain([signature]));
            }
        }
        let mut terms = words.chunks(arity + 1).collect_vec();
        terms.par_sort_unstable();
        let column = |at: usize| terms.iter().map(|term| term[at]).collect_vec();
        let columns = (0..arity).map(|at| Arc::new(UInt32Array::from(column(at))) as ArrayRef).collect();
        let mut numbers = column(arity);
        let signatures = self.signatures.renumbered(numbers.iter_mut())?;
        Ok(Skeleton { parts: vec![(columns, numbers)], signatures })
    }
}

/// Visits the weights of each signature in turn, row-major in the cells' values.
pub fn for_each_table(
    split: &Split,
    signatures: &Signatures,
    grounder: &Grounder,
    mut visit: impl FnMut(&[f64]),
) -> Result<()> {
    let shape = split.shape();
    let size = shape.iter().fold(1, |entries: usize, &size| entries.saturating_mul(size as usize));
    grounder.within_limit(signatures.count.max(1).saturating_mul(size))?;
    let mut entries: Vec<(usize, f64)> = Vec::new();
    for batch in grounder.run(split.tail(&signatures.columns, signatures.count)?)? {
        let batch: RecordBatch = batch?;
        let numbers = |column: usize| batch.column(column).as_primitive::<UInt32Type>().values();
        let mut places: Vec<usize> = numbers(0).iter().map(|&signature| signature as usize).collect();
        for (axis, &size) in shape.iter().enumerate() {
            places
                .iter_mut()
                .zip(numbers(axis + 1))
                .for_each(|(place, &value)| *place = *place * size as usize + value as usize);
        }
        let weights = batch.column(shape.len() + 1).as_primitive::<Float64Type>();
        entries.extend(places.into_iter().zip(weights).filter_map(|(place, weight)| Some((place, weight?))));
        grounder.within_limit(entries.len())?;
    }
    // Summing in a fixed order gives the same bits, and so the same seeds, on any number of threads.
    entries.par_sort_unstable_by_key(|(place, weight)| (*place, weight.to_bits()));
    let (mut entries, mut weights) = (entries.into_iter().peekable(), vec![0.0; size]);
    for signature in 0..signatures.count {
        grounder.control.check()?;
        weights.fill(0.0);
        while let Some((place, weight)) = entries.next_if(|(place, _)| place / size == signature) {
            weights[place % size] += weight;
        }
        visit(&weights);
    }
    Ok(())
}
