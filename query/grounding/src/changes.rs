//! What a write makes it necessary to ground again.
//!
//! A factor has a *slice key* if all the rows that meet in it agree on some column, such as `doc_id`. A changed row can
//! then only change the terms of its own slice. Starting from the changed rows, the region grows by every factor's
//! slices until it is closed, and so holds whole components, both old and new. Where there are no slices, it grows
//! along `links`.

use std::sync::Arc;

use itertools::Itertools;
use marginalia_base::Result;
use marginalia_planner::tables::Stored;
use marginalia_schema::Catalog;

use crate::column::ColumnId;
use crate::factors::Factors;
use crate::links::{Changed, Links};
use crate::planned::PlannedFactor;
use crate::region::{Part, Region};
use crate::slice_keys::is_uncertain;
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
        let mut changed = Changed::new();
        for name in catalog.tables.keys().chain(older.tables.keys()).unique() {
            let (new, old) = (catalog.tables.get(name), older.tables.get(name));
            let is_uncertain = new.into_iter().chain(old).any(|table| table.is_uncertain());
            match (new, old) {
                _ if !is_uncertain && !read.contains(name) => {}
                (Some(new), Some(old)) if Arc::ptr_eq(new, old) => {}
                (Some(new), Some(old)) if new.id == old.id => {
                    drop(changed.insert(name, Arc::new(new.changed_rows(old)?.into_iter().collect())))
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

        let is_new = |factor: &PlannedFactor| !older.factors.contains_key(&factor.name);
        let is_written = |factor: &PlannedFactor| factor.tables().any(|table| changed.contains_key(&table));
        // Clusters have blocks in place of slices. Where those cannot be followed, any change grounds everything.
        let (mut linked, mut whole, mut by_blocks) = (Vec::new(), Vec::new(), Vec::new());
        for (id, table, column) in ColumnId::all(catalog).filter(|(_, table, at)| table.columns[*at].is_cluster()) {
            let reads =
                |factor: &&PlannedFactor| !factor.untrained && !is_new(factor) && factor.columns().contains(&id);
            let factors = self.factors.iter().filter(reads).collect_vec();
            let along = Catalog::along_name(&table.name, &table.columns[column].name);
            let along = self.alongs.iter().find(|own| own.name == along);
            match Links::of_clusters(self, (table, column), &factors)? {
                _ if along.is_some_and(is_new) => return Ok(None),
                Some(links) => {
                    linked.push(links);
                    by_blocks.extend(factors.iter().map(|factor| &factor.name));
                }
                None if factors.into_iter().chain(along).any(is_written) => return Ok(None),
                None => whole.push(&table.name),
            }
        }

        let mut sliced = Vec::new();
        for factor in self.factors.iter().filter(|factor| !by_blocks.contains(&&factor.name)) {
            let (is_new, is_written) = (is_new(factor), is_written(factor));
            if factor.untrained && is_written {
                return Ok(None);
            }
            let lowered = self.grounder.lower(&factor.plan)?;
            if is_new || is_written && !lowered.leaves.iter().any(is_uncertain) {
                for scan in lowered.leaves.iter().filter(|leaf| is_uncertain(leaf)).filter_map(|leaf| leaf.scan()) {
                    part.grow(&scan.stored.table.name, &scan.stored.select(&scan.conditions)?);
                }
                part.factors.insert(factor.name.clone(), Vec::new());
            } else if !factor.untrained {
                let slicing = Slicing::new(lowered);
                match if slicing.covers(&changed) { None } else { Links::of_factor(self, factor)? } {
                    Some(links) => linked.push(links),
                    None => sliced.push((&factor.name, slicing)),
                }
            }
        }
        for links in &linked {
            if !links.touch(&changed, older, &mut part)? {
                return Ok(None);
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
                    let Some(scan) = slicing.leaves[leaf].scan().filter(|scan| scan.uncertain.is_some()) else {
                        continue;
                    };
                    let Some(rows) = part.rows.get(&scan.stored.table.name) else { continue };
                    if !slicing.touch(leaf, &scan.stored.within(Some(rows.clone())), &mut part)? {
                        return Ok(None);
                    }
                }
            }
            if whole.iter().any(|table| part.rows.contains_key(*table)) {
                return Ok(None);
            }
            for links in &mut linked {
                if !links.close(&mut part)? {
                    return Ok(None);
                }
            }
            if part.rows == before {
                linked.iter().try_for_each(|links| links.restrict(&mut part))?;
                for (name, mut slicing) in sliced.into_iter().filter(|(_, slicing)| slicing.is_touched) {
                    part.factors.insert(name.clone(), slicing.certain_rows()?);
                }
                return Ok(Some(part));
            }
        }
        Ok(None)
    }
}
