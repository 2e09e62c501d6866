//! Grounding a factor made of joins, filters and projections, without trying each value of each cell in each row.
//!
//! ```text
//! SELECT w.weight FROM token t JOIN word_weight w ON w.string = t.string AND w.label = t.label
//!
//! skeleton:  SELECT cell(t.label), t.string FROM token t                       one row for each term
//! tail:      SELECT s.number, v.number, w.weight                               one table for each distinct string
//!            FROM signatures s, values v, word_weight w WHERE w.string = s.string AND w.label = v.value
//! ```
//!
//! The *skeleton* says which cells meet, from certain columns alone. The *signature* is what else the weight needs of a
//! skeleton row. The *tail* gives the weight for each distinct signature and each value of the cells. Both are
//! ordinary queries, and DataFusion runs them.

mod clusters;
mod flatten;
pub mod pairs;
mod split;

use datafusion::arrow::array::{ArrayRef, AsArray, RecordBatch};
use datafusion::arrow::datatypes::{Float64Type, UInt32Type};
use datafusion::logical_expr::{Expr, LogicalPlan};
use marginalia_base::Result;
use marginalia_algebra::Consolidated;
use rayon::slice::ParallelSliceMut;

pub use self::flatten::{Conjunctive, flatten};
pub use self::split::{Split, connected};
use crate::Grounder;
use crate::terms::{Kind, Tabulated, Terms};

pub fn ground(query: &Conjunctive, grounder: &Grounder, terms: &mut Terms) -> Result<()> {
    let split = Split::new(query);
    if pairs::try_ground(&split, grounder, terms)? {
        return Ok(());
    }
    let skeleton = Skeleton::of(&split, grounder)?;
    let (shape, mut tables) = (split.shape(), Vec::new());
    let kind = if query.readings.is_empty() { Kind::Table } else { Kind::Pair };
    for_each_table(&split, &skeleton, grounder, |weights| tables.push(terms.tabulate(kind, &shape, weights)))?;

    let cells = terms.cells;
    let numberings: Vec<_> = split.cells().map(|(column, _)| cells.numbering(column)).collect();
    let mut scope = vec![0; numberings.len()];
    for (columns, signatures) in skeleton.blocks {
        grounder.control.check()?;
        let rows: Vec<&[u32]> = columns.iter().map(|rows| &**rows.as_primitive::<UInt32Type>().values()).collect();
        for (term, signature) in signatures.into_iter().enumerate() {
            if let table @ Tabulated::Potential(_) = tables[signature as usize] {
                scope
                    .iter_mut()
                    .zip(&numberings)
                    .zip(&rows)
                    .for_each(|((cell, number), rows)| *cell = number(rows[term]));
                terms.add_table(table, &scope)?;
            }
        }
    }
    Ok(())
}

pub struct Skeleton {
    /// The leading columns of the rows, and the number of each row's signature.
    pub blocks: Vec<(Vec<ArrayRef>, Vec<u32>)>,
    pub signatures: Vec<ArrayRef>,
    pub signature_count: usize,
}

impl Skeleton {
    /// Its leading columns are the rows of the cells.
    pub fn of(split: &Split, grounder: &Grounder) -> Result<Self> {
        let split = split.within_blocks();
        split.refuse_cross_join(grounder)?;
        let rows: Vec<Expr> = split.cells().map(|(_, row)| row).collect();
        let plan = split.skeleton(&split.leaves, &split.conditions, [rows, split.signature.clone()].concat())?;
        Skeleton::run(plan, split.cells().count(), grounder)
    }

    /// The plan's columns after the `leading` ones are the signature.
    fn run(plan: LogicalPlan, leading: usize, grounder: &Grounder) -> Result<Self> {
        let plan = grounder.executor.optimize(plan)?;
        let types: Vec<_> = plan.schema().fields()[leading..].iter().map(|field| field.data_type().clone()).collect();
        let (mut signatures, mut blocks, mut rows) = (Consolidated::new(&types), Vec::new(), 0);
        for batch in grounder.executor.run(&plan, grounder.control)? {
            let batch = batch?;
            rows += batch.num_rows();
            grounder.within_limit(rows)?;
            let (leading, signature) = batch.columns().split_at(leading);
            blocks.push((leading.to_vec(), signatures.merge(signature, 0..batch.num_rows(), drop, |(), _| ())?));
        }
        Ok(Skeleton { blocks, signatures: signatures.columns()?, signature_count: signatures.values.len() })
    }
}

/// Visits the weights of each signature in turn, row-major in the cells' values.
fn for_each_table(
    split: &Split,
    skeleton: &Skeleton,
    grounder: &Grounder,
    mut visit: impl FnMut(&[f64]),
) -> Result<()> {
    let shape = split.shape();
    let size: usize = shape.iter().map(|&size| size as usize).product();
    grounder.within_limit(skeleton.signature_count.saturating_mul(size))?;
    let plan = grounder.executor.optimize(split.tail(&skeleton.signatures, skeleton.signature_count)?)?;
    let mut entries: Vec<(usize, f64)> = Vec::new();
    for batch in grounder.executor.run(&plan, grounder.control)? {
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
    for signature in 0..skeleton.signature_count {
        weights.fill(0.0);
        while let Some((place, weight)) = entries.next_if(|(place, _)| place / size == signature) {
            weights[place % size] += weight;
        }
        visit(&weights);
    }
    Ok(())
}
