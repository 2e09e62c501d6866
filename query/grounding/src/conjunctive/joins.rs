//! The joins of one region. The factors of a model mostly join the same tables in the same way, and differ only in
//! the columns that they then read, so each join is run once, for the numbers of its rows.

use datafusion::arrow::array::{ArrayRef, AsArray, RecordBatch};
use datafusion::arrow::datatypes::UInt32Type;
use datafusion::common::Column;
use datafusion::logical_expr::Expr;
use foldhash::HashSet;
use marginalia_base::Result;
use marginalia_planner::tables::{Stored, StoredColumn};

use super::query::substitute;
use super::split::Split;
use crate::grounder::Grounder;

/// A join is shared only if none of its tables has more rows than this many tracts, and is kept only if it has no more.
const MOST_TRACTS: usize = 4;
const MOST_KEPT: usize = 8;

#[derive(Default)]
pub struct Joins(Vec<Join>);

struct Join {
    leaves: Vec<Stored>,
    /// With the leaves named by their positions.
    conditions: HashSet<Expr>,
    /// With a column for each leaf.
    rows: Vec<RecordBatch>,
}

impl Joins {
    /// These columns of a skeleton's rows, in batches. `None` unless it joins stored tables, and they are plain columns.
    pub fn read(
        &mut self,
        split: &Split,
        outputs: &[Expr],
        grounder: &Grounder,
    ) -> Result<Option<impl Iterator<Item = Result<Vec<ArrayRef>>> + use<>>> {
        let most_rows = MOST_TRACTS * grounder.tract_rows;
        let stored = |&leaf: &usize| {
            split.query.leaves[leaf].stored.as_deref().filter(|stored| stored.row_estimate() <= most_rows).cloned()
        };
        let leaves: Option<Vec<Stored>> = split.leaves.iter().map(stored).collect();
        let Some(leaves) = leaves.filter(|leaves| leaves.len() > 1) else { return Ok(None) };
        let position = |column: &Column| split.leaves.range(..split.query.leaf_of(column)).count();
        let source = |output: &Expr| {
            let column = output.try_as_col()?;
            let (leaf, stored) = (position(column), &leaves[position(column)]);
            let own = (0..stored.columns.len()).find(|&own| *stored.field(own).name() == column.name)?;
            let is_plain = !stored.is_uncertain(own) && !matches!(stored.columns[own], StoredColumn::Observed(_));
            is_plain.then_some((leaf, stored.columns[own]))
        };
        let Some(sources) = outputs.iter().map(source).collect::<Option<Vec<_>>>() else { return Ok(None) };

        let renamed = |column: &Column| Some(Column::new(Some(position(column).to_string()), &column.name));
        let conditions = split.conditions.iter().map(|condition| substitute(condition, renamed)).collect();
        let is_same = |join: &Join| {
            let same_rows = |(a, b): (&Stored, &Stored)| a.table.id == b.table.id && a.rows == b.rows;
            join.conditions == conditions
                && join.leaves.len() == leaves.len()
                && join.leaves.iter().zip(&leaves).all(same_rows)
        };
        let join = match self.0.iter().position(is_same) {
            Some(known) => self.0.swap_remove(known),
            None => Join { rows: run(split, &leaves, grounder)?, leaves, conditions },
        };
        let (tables, rows) = (join.leaves.iter().map(|leaf| leaf.table.clone()).collect::<Vec<_>>(), join.rows.clone());
        if rows.iter().map(RecordBatch::num_rows).sum::<usize>() <= most_rows && self.0.len() < MOST_KEPT {
            self.0.push(join);
        }
        Ok(Some(rows.into_iter().map(move |batch| {
            let read = |&(leaf, column): &(usize, StoredColumn)| match column {
                StoredColumn::Declared(at) => {
                    tables[leaf].gather(at, batch.column(leaf).as_primitive::<UInt32Type>().values())
                }
                _ => Ok(batch.column(leaf).clone()),
            };
            sources.iter().map(read).collect()
        })))
    }
}

fn run(split: &Split, leaves: &[Stored], grounder: &Grounder) -> Result<Vec<RecordBatch>> {
    let number = |(&leaf, stored): (&usize, &Stored)| {
        let row = stored.position(StoredColumn::RowNumber).expect("every table has it");
        Column::new(Some(&split.query.leaves[leaf].name), stored.field(row).name()).into()
    };
    let numbers = split.leaves.iter().zip(leaves).map(number).collect();
    let mut rows = 0;
    let counted = |batch: Result<RecordBatch>| {
        let batch = batch?;
        rows += batch.num_rows();
        grounder.within_limit(rows).map(|()| batch)
    };
    grounder.run(split.skeleton(&split.leaves, &split.conditions, numbers)?)?.map(counted).collect()
}
