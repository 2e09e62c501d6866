//! Grounding a factor of any shape. Its plan runs on the operators that answer queries, with every value of every cell
//! present under a formula; the result is each weight, and a formula for how often it counts.

mod arithmetic;
mod compiler;
mod enumeration;
mod lineage;
mod reachable;

use std::sync::Arc;

use datafusion::arrow::array::AsArray;
use datafusion::arrow::datatypes::Float64Type;
use datafusion::logical_expr::LogicalPlan;
use marginalia_algebra::{Chunk, Context, Keys, Leaves, Multiplicity, Stream, evaluate};
use marginalia_base::Result;
use marginalia_planner::tables::RowSet;
use marginalia_planner::{Bound, Input, Leaf, Scan};
use marginalia_sampler::Circuit;
use marginalia_schema::SEGMENT_ROWS;

pub use self::compiler::Compiler;
pub use self::lineage::Lineage;
use crate::cells::Cells;
use crate::column::ColumnId;
use crate::grounder::Grounder;
use crate::region::Restriction;
use crate::terms::{Terms, as_meant, is_invalid};

/// A row under a formula takes about ten times the memory of a term.
pub const ROW_COST: usize = 10;

/// Each row that the plan can give, with a formula for how often it does, and what it read.
pub fn rows(
    plan: &LogicalPlan,
    restriction: &Restriction,
    grounder: &Grounder,
    cells: &Cells,
) -> Result<(Chunk<Lineage>, Bound)> {
    let mut lowered = grounder.lower(plan)?;
    for (number, leaf) in lowered.leaves.iter_mut().enumerate() {
        if let Leaf::Scan(scan) = leaf {
            scan.stored = restriction.apply(&scan.stored, scan.uncertain.is_some(), Some(number));
        }
    }
    let bound = lowered.bind(grounder.executor, grounder.control)?;
    for input in &bound.inputs {
        if let Input::Scan(Scan { stored, uncertain: Some((column, _)), .. }, rows) = input
            && let Some(blocks) = cells.blocks(ColumnId::new(&stored.table, *column))
        {
            let names: usize = rows.rows().map(|row| blocks.names(row).len()).sum();
            let hint = "Compare two rows' clusters, or count a cluster's rows. Else make the blocks of ALONG smaller.";
            grounder.within_limit(names.saturating_mul(ROW_COST)).map_err(|error| error.with_hint(hint))?;
        }
    }
    let context = Context::new(grounder.control.clone(), grounder.most_rows / ROW_COST)
        .with_most_pairs(grounder.most_rows / ROW_COST);
    let rows = evaluate(&bound.root, &AllValues { inputs: &bound.inputs, cells }, Multiplicity::Bag, &context);
    grounder.within_limit(context.peak_rows() * ROW_COST)?;
    Ok((rows?, bound))
}

/// Adds rows whose one column is their weight.
pub fn add_weighted(rows: Chunk<Lineage>, bound: Bound, grounder: &Grounder, terms: &mut Terms) -> Result<()> {
    let (mut compiler, mut outputs) = (Compiler::new(Circuit::default()), Vec::new());
    for (weight, count) in rows.columns[0].as_primitive::<Float64Type>().iter().zip(&rows.weights) {
        grounder.control.check()?;
        match weight.map(as_meant) {
            Some(weight) if is_invalid(weight) => terms.refuse(weight, &count.some_cells())?,
            Some(weight) if weight != 0.0 => {
                outputs.extend(compiler.terms(count).into_iter().map(|(times, gate)| (gate, weight * times as f64)))
            }
            _ => {}
        }
    }
    let (constant, residues) = compiler.circuit.into_residues(&outputs);
    if !constant.is_finite() {
        // The fault lies in no one cell, so the message names those that the factor reads.
        let read = bound.inputs.iter().filter_map(|input| match input {
            Input::Scan(scan, rows) => Some(
                rows.rows().map(terms.cells.numbering(ColumnId::new(&scan.stored.table, scan.uncertain.as_ref()?.0))),
            ),
            Input::Certain(_) => None,
        });
        terms.add_constant(constant, &read.flatten().collect::<Vec<_>>())?;
    }
    residues.into_iter().try_for_each(|(cells, residue)| terms.add_residue(residue, &cells))
}

struct AllValues<'a> {
    inputs: &'a [Input],
    cells: &'a Cells,
}

impl<'a> Leaves<'a, Lineage> for AllValues<'a> {
    fn scan(&self, leaf: usize, keys: &[Keys]) -> Result<Stream<'a, Lineage>> {
        self.inputs[leaf].stream(keys, None, |scan, rows| all_values(scan, rows, self.cells))
    }
}

fn all_values<'a>(scan: &'a Scan, rows: Arc<RowSet>, cells: &'a Cells) -> Stream<'a, Lineage> {
    let (column, wanted) = scan.uncertain.as_ref().expect("it has variables");
    let segments: Vec<usize> = rows.segments().map(|(segment, _)| segment).collect();
    Stream::new(segments.len(), move |piece, sink| {
        let (segment, number) = (segments[piece], cells.numbering(ColumnId::new(&scan.stored.table, *column)));
        let cell = |offset: u32| number((segment * SEGMENT_ROWS) as u32 + offset);
        let offsets: Vec<u32> = rows
            .segment(segment)
            .expect("listed")
            .set_indices_u32()
            .filter(|&offset| cells.is_free(cell(offset)))
            .collect();
        if let Some(blocks) = cells.blocks(ColumnId::new(&scan.stored.table, *column)) {
            let (mut members, mut values, mut weights) = (Vec::new(), Vec::new(), Vec::new());
            for offset in offsets {
                let names = blocks.names((segment * SEGMENT_ROWS) as u32 + offset);
                values.extend(names);
                members.resize(values.len(), offset);
                weights
                    .extend((0..names.len() as u32).map(|value| Lineage::is(cell(offset), names.len() as u32, value)));
            }
            return sink(scan.gather(segment, members, values, weights)?);
        }
        for value in (0..wanted.len() as u32).filter(|&value| wanted[value as usize]) {
            let weights = offsets.iter().map(|&offset| Lineage::is(cell(offset), wanted.len() as u32, value)).collect();
            sink(scan.gather(segment, offsets.clone(), vec![value; offsets.len()], weights)?)?;
        }
        Ok(())
    })
}
