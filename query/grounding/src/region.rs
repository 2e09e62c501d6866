//! The rows to ground: all of them, or those whose terms a write may have changed.

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult};
use datafusion::datasource::provider_as_source;
use datafusion::logical_expr::LogicalPlan;
use marginalia_base::Result;
use marginalia_planner::from_datafusion;
use marginalia_planner::tables::{RowSet, Stored, provider};
use marginalia_schema::Catalog;

#[derive(Default)]
pub struct Region(pub(crate) Option<Part>);

#[derive(Default)]
pub(crate) struct Part {
    /// By table. It holds deleted rows too, whose old components must go.
    pub rows: BTreeMap<String, Arc<RowSet>>,
    /// The factors that it touches, each with the rows that matter of its certain scans, by table and leaf.
    pub factors: BTreeMap<String, Vec<CertainRows>>,
}

/// A certain scan's table, its leaf, and its rows. `None` is all of them.
pub(crate) type CertainRows = (String, usize, Option<Arc<RowSet>>);

/// The rows that one factor's scans should give.
pub(crate) struct Restriction<'a>(&'a Region, &'a [CertainRows]);

impl Region {
    pub fn everything() -> Self {
        Region(None)
    }

    pub(crate) fn nothing() -> Self {
        Region(Some(Part::default()))
    }

    /// `None` is all of them.
    pub fn rows(&self, table: &str) -> Option<Arc<RowSet>> {
        self.0.as_ref().map(|part| part.rows.get(table).cloned().unwrap_or_default())
    }

    pub fn is_everything(&self) -> bool {
        self.0.is_none()
    }

    /// Lets the chunks that hold its part of any certain table leave memory.
    pub(crate) fn release_certain_rows(&self, catalog: &Catalog) {
        let scans = self.0.iter().flat_map(|part| part.factors.values()).flatten();
        for (table, rows) in scans.filter_map(|(table, _, rows)| Some((catalog.tables.get(table)?, rows.as_ref()?))) {
            let segments = rows.segments().filter(|_| !table.is_uncertain());
            segments.flat_map(|(number, _)| table.segments()[number].chunks()).for_each(|chunk| chunk.release());
        }
    }

    /// `None` if the factor has no term here.
    pub(crate) fn restriction(&self, factor: &str) -> Option<Restriction<'_>> {
        let certain = match &self.0 {
            Some(part) => part.factors.get(factor)?.as_slice(),
            None => &[],
        };
        Some(Restriction(self, certain))
    }
}

impl Restriction<'_> {
    pub fn none() -> Self {
        static EVERYTHING: Region = Region(None);
        Restriction(&EVERYTHING, &[])
    }

    /// For one leaf of the lowered plan, or else enough for any scan of the table.
    pub fn apply(&self, stored: &Stored, is_uncertain: bool, leaf: Option<usize>) -> Stored {
        if is_uncertain {
            return stored.within(self.0.rows(&stored.table.name));
        }
        let scans =
            self.1.iter().filter(|(table, own, _)| *table == stored.table.name && leaf.is_none_or(|leaf| leaf == *own));
        let united = scans.map(|(.., rows)| rows.clone()).reduce(|all, rows| {
            let mut all = all?;
            Arc::make_mut(&mut all).unite(&*rows?);
            Some(all)
        });
        stored.within(united.flatten())
    }

    /// The same for all the scans of a plan that reads no uncertain column.
    pub fn narrow(&self, plan: LogicalPlan) -> Result<LogicalPlan> {
        let narrow = |mut node: LogicalPlan| {
            if let LogicalPlan::TableScan(scan) = &mut node
                && let Some(stored) = provider::<Stored>(scan)
            {
                scan.source = provider_as_source(Arc::new(self.apply(&stored, false, None)));
            }
            Ok(Transformed::yes(node))
        };
        plan.transform_up_with_subqueries(narrow).data().map_err(from_datafusion)
    }
}

impl Part {
    pub fn grow(&mut self, table: &str, rows: &RowSet) {
        if !rows.is_empty() {
            Arc::make_mut(self.rows.entry(table.to_string()).or_default()).unite(rows);
        }
    }
}
