//! What a write makes it necessary to ground again.
//!
//! A factor has a *slice key* if all the rows that meet in it agree on some column, such as `doc_id`. A changed row can
//! then only change the terms of its own slice. Starting from the changed rows, the region grows by every factor's
//! slices until it is closed, and so holds whole components, both old and new.

use std::collections::BTreeMap;
use std::sync::Arc;

use itertools::Itertools;
use marginalia_base::Result;
use marginalia_planner::tables::Stored;
use marginalia_schema::Catalog;

use crate::column::ColumnId;
use crate::factors::Factors;
use crate::planned::PlannedFactor;
use crate::region::{Part, Region};
use crate::slice_keys::{as_scan, is_uncertain};
use crate::slices::{Slicing, tables_of};

/// Past this many rounds of growth, it is quicker to ground everything.
const MOST_ROUNDS: usize = 12;

impl Factors<'_> {
    /// The region in which these factors' terms may differ from those of an older catalog with no more factors.
    pub fn changes_since(&self, older: &Catalog) -> Result<Region> {
        Ok(Region(self.changed_part(older)?))
    }

    fn changed_part(&self, older: &Catalog) -> Result<Option<Part>> {
        let (catalog, read) = (self.grounder.catalog, self.tables());
        let mut part = Part::default();
        let mut changed = BTreeMap::new();
        for name in catalog.tables.keys().chain(older.tables.keys()).unique() {
            let (new, old) = (catalog.tables.get(name), older.tables.get(name));
            let is_uncertain = new.into_iter().chain(old).any(|table| table.is_uncertain());
            match (new, old) {
                _ if !is_uncertain && !read.contains(name) => {}
                (Some(new), Some(old)) if Arc::ptr_eq(new, old) => {}
                (Some(new), Some(old)) if new.id == old.id => {
                    drop(changed.insert(name, Arc::new(new.changed_rows(old).into_iter().collect())))
                }
                // Only a new factor can read it.
                (Some(_), None) if !is_uncertain => {}
                (Some(new), None) if !read.contains(name) => {
                    drop(changed.insert(name, Arc::new(Stored::new(new.clone()).select(&[])?)))
                }
                _ => return Ok(None),
            }
            if let Some(rows) = changed.get(name).filter(|_| is_uncertain) {
                part.grow(name, rows);
            }
        }

        // Clusters have no slices. If anything that bears on one changed, all of them and their factors are grounded.
        let is_new = |factor: &PlannedFactor| !older.factors.contains_key(&factor.name);
        let is_written = |factor: &PlannedFactor| factor.tables().any(|table| changed.contains_key(&table));
        let clusters =
            ColumnId::all(catalog).filter(|(_, table, column)| table.columns[*column].is_cluster()).collect_vec();
        let reads_clusters = |factor: &&PlannedFactor| clusters.iter().any(|(id, ..)| factor.columns().contains(id));
        let mut bearing = self.factors.iter().filter(reads_clusters).chain(&self.alongs);
        let reclusters = bearing.any(|factor| is_new(factor) || is_written(factor))
            || clusters.iter().any(|(_, table, _)| changed.contains_key(&table.name));
        for (_, table, _) in clusters.iter().filter(|_| reclusters) {
            part.grow(&table.name, &(0..table.row_slots()).collect());
        }

        let mut sliced = Vec::new();
        for factor in &self.factors {
            let (is_new, is_written) = (is_new(factor) || reclusters && reads_clusters(&factor), is_written(factor));
            if factor.untrained && is_written {
                return Ok(None);
            }
            let lowered = self.grounder.lower(&factor.plan)?;
            if is_new || is_written && !lowered.leaves.iter().any(is_uncertain) {
                for scan in lowered.leaves.iter().filter(|leaf| is_uncertain(leaf)).filter_map(as_scan) {
                    part.grow(&scan.stored.table.name, &scan.stored.select(&scan.conditions)?);
                }
                part.factors.insert(factor.name.clone(), Vec::new());
            } else if !factor.untrained {
                sliced.push((&factor.name, Slicing::new(lowered)));
            }
        }
        for (_, slicing) in &mut sliced {
            for leaf in 0..slicing.leaves.len() {
                for (table, rows) in
                    tables_of(&slicing.leaves[leaf]).iter().filter_map(|table| changed.get_key_value(table))
                {
                    for version in [older, catalog].into_iter().filter_map(|catalog| catalog.tables.get(*table)) {
                        if !slicing.touch(leaf, &Stored::new(version.clone()).within(Some(rows.clone())), &mut part)? {
                            return Ok(None);
                        }
                    }
                }
            }
        }
        for _ in 0..MOST_ROUNDS {
            let before = part.rows.clone();
            for (_, slicing) in &mut sliced {
                for leaf in 0..slicing.leaves.len() {
                    let Some(scan) = as_scan(&slicing.leaves[leaf]).filter(|scan| scan.uncertain.is_some()) else {
                        continue;
                    };
                    let Some(rows) = part.rows.get(&scan.stored.table.name) else { continue };
                    if !slicing.touch(leaf, &scan.stored.within(Some(rows.clone())), &mut part)? {
                        return Ok(None);
                    }
                }
            }
            if !reclusters && clusters.iter().any(|(_, table, _)| part.rows.contains_key(&table.name)) {
                return Ok(None);
            }
            if part.rows == before {
                for (name, mut slicing) in sliced.into_iter().filter(|(_, slicing)| slicing.is_touched) {
                    part.factors.insert(name.clone(), slicing.certain_rows()?);
                }
                return Ok(Some(part));
            }
        }
        Ok(None)
    }
}
