//! The slices of one factor that a region holds.

use std::sync::Arc;

use datafusion::logical_expr::ident;
use itertools::Itertools;
use marginalia_algebra::Consolidated;
use marginalia_base::Result;
use marginalia_planner::tables::{RowSet, Stored, StoredColumn, one_of, stored_scans};
use marginalia_planner::{Leaf, Lowered, Scan};

use crate::links::Changed;
use crate::region::{CertainRows, Part};
use crate::slice_keys::{SliceKey, is_uncertain, slice_keys};

/// Past this many values of a key, it is quicker to ground everything.
const MOST_KEY_VALUES: usize = 50_000;

/// One factor's slice keys, and the values of them that the region holds so far.
pub struct Slicing {
    pub leaves: Vec<Leaf>,
    pub is_touched: bool,
    keys: Vec<SliceKey>,
    /// For each key, once it has any.
    values: Vec<Option<Consolidated<()>>>,
}

impl Slicing {
    pub fn new(Lowered { root, leaves, .. }: Lowered) -> Self {
        let keys = slice_keys(&root, &leaves);
        Slicing { leaves, is_touched: false, values: vec![None; keys.len()], keys }
    }

    /// Whether the rows of each uncertain leaf, and of each that reads a changed table, are in slices.
    pub fn covers(&self, changed: &Changed) -> bool {
        let matters = |leaf: &Leaf| is_uncertain(leaf) || tables_of(leaf).iter().any(|name| changed.contains_key(name));
        self.leaves.iter().positions(matters).all(|leaf| self.keys.iter().any(|key| key.column(leaf).is_some()))
    }

    /// Adds the slices of some rows of a leaf to the region. False if the leaf has no slices, or they are too many.
    ///
    /// The rows of a term agree on every key. So with `K` the keys that cover the leaf, and `V(k)` the values of each,
    ///
    /// ```text
    /// V(k)   ← V(k) ∪ { k(r) : r ∈ rows }                                for each k ∈ K
    /// region ← region ∪ { uncertain rows r : k(r) ∈ V(k) for all k ∈ K }
    /// ```
    pub fn touch(&mut self, leaf: usize, rows: &Stored, part: &mut Part) -> Result<bool> {
        self.is_touched = true;
        let covering = self.keys.iter().positions(|key| key.column(leaf).is_some()).collect_vec();
        if covering.is_empty() {
            return Ok(false);
        }
        let is_certain = !is_uncertain(&self.leaves[leaf]);
        // If each term reads one uncertain row, a slice leads to no other, and values serve only to find certain rows.
        let stays_in_its_row = !is_certain && covering.iter().any(|&key| self.is_own_row(&self.keys[key]));
        let (live, mut has_new_values) = (rows.select(&[])?, false);
        for &key in &covering {
            let finds_certain_rows = self.keys[key].columns.iter().any(|&(own, _)| !is_uncertain(&self.leaves[own]));
            if stays_in_its_row && !finds_certain_rows {
                continue;
            }
            let column = self.keys[key].column(leaf).expect("it covers the leaf");
            let data_type = rows.field(column).data_type().clone();
            let seen = self.values[key].get_or_insert_with(|| Consolidated::new(&[data_type]));
            let count_before = seen.values.len();
            for (segment, selected) in live.segments() {
                let (columns, count) = rows.read(segment, selected, &[column])?;
                seen.merge(&columns, 0..count, drop, |(), _| ())?;
                if seen.values.len() > MOST_KEY_VALUES {
                    return Ok(false);
                }
            }
            has_new_values |= seen.values.len() > count_before;
        }
        // Fewer keys cover a certain leaf, so even values that were known may lead to new rows.
        if !stays_in_its_row && (has_new_values || is_certain) {
            self.grow(&covering, part)?;
        }
        Ok(true)
    }

    /// Adds to the region the uncertain rows that have one of the known values in each of these keys.
    fn grow(&mut self, keys: &[usize], part: &mut Part) -> Result<()> {
        for (leaf, _) in self.keys[keys[0]].columns.clone() {
            let Some(scan) = self.leaves[leaf].scan().filter(|scan| scan.uncertain.is_some()) else { continue };
            let table = scan.stored.table.clone();
            part.grow(&table.name, &self.matching(leaf, keys)?.expect("the keys have values"));
        }
        Ok(())
    }

    /// Whether the key holds each term to one row of one table.
    fn is_own_row(&self, key: &SliceKey) -> bool {
        let scans = key.columns.iter().filter_map(|&(leaf, column)| Some((self.leaves[leaf].scan()?, column)));
        let mut uncertain = scans.filter(|(scan, _)| scan.uncertain.is_some()).map(|(scan, column)| {
            let unique =
                scan.stored.columns[column] == StoredColumn::RowNumber || scan.stored.table.primary_key == [column];
            unique.then_some((scan.stored.table.id, column))
        });
        matches!(uncertain.all_equal_value(), Ok(Some(_)))
    }

    /// A leaf's rows that have one of the known values in each of the keys. `None` if no key says anything of it.
    fn matching(&mut self, leaf: usize, keys: &[usize]) -> Result<Option<Arc<RowSet>>> {
        let Some(Scan { stored, .. }) = self.leaves[leaf].scan() else { return Ok(None) };
        let mut conditions = Vec::new();
        for &key in keys {
            let (key, values) = (&self.keys[key], &mut self.values[key]);
            let Some(column) = key.column(leaf) else { continue };
            let Some(values) = values else { return Ok(Some(Arc::default())) };
            conditions.push(one_of(ident(stored.field(column).name()), &values.columns()?.remove(0))?);
        }
        Ok(if conditions.is_empty() { None } else { Some(Arc::new(stored.select(&conditions)?)) })
    }

    pub fn certain_rows(&mut self) -> Result<Vec<CertainRows>> {
        let (all, mut scans) = ((0..self.keys.len()).collect::<Vec<_>>(), Vec::new());
        for leaf in 0..self.leaves.len() {
            if !is_uncertain(&self.leaves[leaf]) {
                let rows = self.matching(leaf, &all)?;
                scans.extend(tables_of(&self.leaves[leaf]).into_iter().map(|table| (table, leaf, rows.clone())));
            }
        }
        Ok(scans)
    }
}

pub fn tables_of(leaf: &Leaf) -> Vec<String> {
    match leaf {
        Leaf::Scan(scan) => vec![scan.stored.table.name.clone()],
        Leaf::Certain(plan) => stored_scans(plan).into_iter().map(|(_, stored)| stored.table.name.clone()).collect(),
    }
}
