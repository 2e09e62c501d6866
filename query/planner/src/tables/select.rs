//! Finding a table's rows by their certain columns, through the index of a key or by skipping segments.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, BooleanArray, UInt64Array, new_null_array};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::arrow::compute::{filter, interleave, is_not_null, prep_null_mask_filter, sort};
use datafusion::catalog::TableProvider;
use datafusion::common::pruning::PruningStatistics;
use datafusion::common::{Column, DFSchema, ScalarValue};
use datafusion::logical_expr::expr_rewriter::unnormalize_col;
use datafusion::logical_expr::utils::{conjunction, split_conjunction};
use datafusion::logical_expr::{BinaryExpr, Expr, Operator, ident, lit};
use datafusion::physical_optimizer::pruning::PruningPredicate;
use marginalia_base::Result;
use marginalia_functions::Typed;
use marginalia_functions::comparison::canonical;
use marginalia_schema::{Chunk, Key};
use marginalia_values::keys::key;
use rayon::prelude::*;

use super::{RowSet, Stored};
use crate::executor::physical_expression;
use crate::rewrite::conditions::guarded;
use crate::{compile, from_datafusion};

/// With fewer segments, reading them is quicker than deciding not to.
const SEGMENTS_WORTH_PRUNING: usize = 8;

impl Stored {
    /// The live rows for which all the conditions hold. They read certain columns only.
    pub fn select(&self, conditions: &[Expr]) -> Result<RowSet> {
        let candidates = self.candidates(conditions)?;
        let Some((condition, columns, schema)) = self.narrowed(conditions)? else { return Ok(candidates) };
        let condition = compile(&guarded(condition), &schema)?;
        let select = |(segment, rows): (usize, &BooleanBuffer)| {
            // A deleted row must not even be looked at: it could fail a cast or a division.
            let (values, count) = self.read(segment, rows, &columns)?;
            let holds = condition(&values, count)?;
            let holds = if holds.null_count() > 0 {
                prep_null_mask_filter(holds.as_boolean())
            } else {
                holds.as_boolean().clone()
            };
            if count == self.table.segments()[segment].len() {
                return Ok((segment, holds.values().clone()));
            }
            let mut holds = holds.values().iter();
            Ok((segment, rows.iter().map(|candidate| candidate && holds.next() == Some(true)).collect()))
        };
        let selected = candidates.segments().collect::<Vec<_>>().into_par_iter().with_min_len(16).map(select);
        Ok(selected.collect::<Result<Vec<_>>>()?.into_iter().collect())
    }

    /// Those that also have one of these values, other than NULL, in a column.
    pub fn having(&self, column: usize, values: &ArrayRef, conditions: &[Expr]) -> Result<RowSet> {
        let (field, values) = (self.field(column), filter(values, &is_not_null(values)?)?);
        let is_key = |key: &&Key| key.columns == [column] && field.data_type() == values.data_type();
        match self.table.searchable_keys().find(is_key) {
            _ if values.is_empty() => Ok(RowSet::default()),
            Some(key) => {
                let found: RowSet = self.table.find(key, &[values])?.into_iter().flatten().collect();
                let rows = self.rows.as_ref().map_or(found.clone(), |rows| found.intersection(rows));
                self.within(Some(rows.into())).select(conditions)
            }
            None => self.select(&[&[one_of(ident(field.name()), &values)?], conditions].concat()),
        }
    }

    /// The live rows that neither a key's index nor their segment's bounds rule out.
    pub(super) fn candidates(&self, conditions: &[Expr]) -> Result<RowSet> {
        let live = match self.by_key(conditions)? {
            Some(row) => row,
            None => self.by_bounds(conditions)?,
        };
        Ok(match &self.rows {
            Some(rows) => live.intersection(rows),
            None => live,
        })
    }

    /// At most one row, if the conditions fix every column of a unique key.
    fn by_key(&self, conditions: &[Expr]) -> Result<Option<RowSet>> {
        if self.table.segments().len() < SEGMENTS_WORTH_PRUNING {
            return Ok(None);
        }
        let fixed = |&column: &usize| {
            let declared = &self.table.columns[column];
            let mut equalities = conditions.iter().flat_map(split_conjunction).filter_map(equality);
            let (_, value) =
                equalities.find(|(own, value)| own.name == declared.name && value.data_type() == declared.data_type)?;
            value.to_array().ok()
        };
        for key in self.table.searchable_keys() {
            if let Some(value) = key.columns.iter().map(fixed).collect::<Option<Vec<_>>>() {
                return Ok(Some(self.table.find(key, &value)?.into_iter().flatten().collect()));
            }
        }
        Ok(None)
    }

    fn by_bounds(&self, conditions: &[Expr]) -> Result<RowSet> {
        let segments = self.table.segments();
        let mut numbers: Vec<usize> = match &self.rows {
            Some(rows) => rows.segments().map(|(segment, _)| segment).filter(|&at| at < segments.len()).collect(),
            None => (0..segments.len()).collect(),
        };
        if numbers.len() >= SEGMENTS_WORTH_PRUNING
            && let Some((condition, _, schema)) = self.narrowed(conditions)?
        {
            #[expect(deprecated, reason = "its successor is in a crate that DataFusion does not export")]
            let predicate =
                PruningPredicate::try_new(physical_expression(&condition, &schema)?, schema.inner().clone());
            let possible = predicate.and_then(|predicate| predicate.prune(&Bounds(self, &numbers)));
            let mut possible = possible.map_err(from_datafusion)?.into_iter();
            numbers.retain(|_| possible.next() == Some(true));
        }
        let live = |number: usize| {
            let segment = &segments[number];
            (number, segment.live().cloned().unwrap_or_else(|| BooleanBuffer::new_set(segment.len())))
        };
        Ok(numbers.into_iter().map(live).collect())
    }

    /// The conditions as one, the columns that it reads, and their schema.
    fn narrowed(&self, conditions: &[Expr]) -> Result<Option<(Expr, Vec<usize>, DFSchema)>> {
        let Some(condition) = conjunction(conditions.iter().cloned()).map(unnormalize_col) else { return Ok(None) };
        let schema = self.schema();
        let columns = condition.column_refs().into_iter().map(|column| schema.index_of(&column.name));
        let columns = columns.collect::<Result<Vec<_>, _>>()?;
        let schema = DFSchema::try_from(schema.project(&columns)?).map_err(from_datafusion)?;
        Ok(Some((condition, columns, schema)))
    }
}

/// The sides of `column = constant`, written either way round.
fn equality(condition: &Expr) -> Option<(&Column, &ScalarValue)> {
    let Expr::BinaryExpr(BinaryExpr { left, op: Operator::Eq, right }) = condition else { return None };
    [(left, right), (right, left)].into_iter().find_map(|(column, value)| column.try_as_col().zip(value.as_literal()))
}

/// `column IS NOT DISTINCT FROM ANY (values)`, in a form that prunes segments.
pub fn one_of(column: Expr, values: &ArrayRef) -> Result<Expr> {
    let column = canonical(Typed::new(column, values.data_type().clone()))?.expr;
    let sorted = sort(&key(values)?, None)?;
    let value = |row| ScalarValue::try_from_array(&sorted, row).map(lit).map_err(from_datafusion);
    let list = (sorted.null_count()..sorted.len()).map(value).collect::<Result<Vec<_>>>()?;
    let listed = match (list.first().cloned(), list.last().cloned()) {
        (Some(least), Some(greatest)) => {
            column.clone().gt_eq(least).and(column.clone().lt_eq(greatest)).and(column.clone().in_list(list, false))
        }
        _ => lit(false),
    };
    Ok(if sorted.null_count() > 0 { listed.or(column.is_null()) } else { listed })
}

struct Bounds<'a>(&'a Stored, &'a [usize]);

impl Bounds<'_> {
    /// A certain column's position, and its chunk in each of the segments.
    fn chunks(&self, column: &Column) -> Option<(usize, impl Iterator<Item = &Chunk>)> {
        let Bounds(stored, segments) = self;
        let at = stored.table.position(&column.name).ok().filter(|&at| !stored.is_uncertain(at))?;
        Some((at, segments.iter().map(move |&segment| &*stored.table.segments()[segment].chunks()[at])))
    }

    fn ends(&self, column: &Column, end: usize) -> Option<ArrayRef> {
        let (at, chunks) = self.chunks(column)?;
        let unknown = new_null_array(self.0.field(at).data_type(), 2);
        let bounds = chunks.map(|chunk| chunk.bounds().unwrap_or(&unknown));
        let bounds: Vec<&dyn Array> = bounds.map(AsRef::as_ref).collect();
        interleave(&bounds, &(0..bounds.len()).map(|segment| (segment, end)).collect::<Vec<_>>()).ok()
    }
}

impl PruningStatistics for Bounds<'_> {
    fn min_values(&self, column: &Column) -> Option<ArrayRef> {
        self.ends(column, 0)
    }

    fn max_values(&self, column: &Column) -> Option<ArrayRef> {
        self.ends(column, 1)
    }

    fn num_containers(&self) -> usize {
        self.1.len()
    }

    fn null_counts(&self, column: &Column) -> Option<ArrayRef> {
        Some(Arc::new(UInt64Array::from_iter_values(self.chunks(column)?.1.map(|chunk| chunk.null_count() as u64))))
    }

    fn row_counts(&self) -> Option<ArrayRef> {
        None
    }

    fn contained(&self, _: &Column, _: &HashSet<ScalarValue>) -> Option<BooleanArray> {
        None
    }
}
