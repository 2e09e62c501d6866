//! Where a network can be cut into tracts: at values of a column that is a slice key of all its factors.

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{Expr, ident, lit};
use itertools::Itertools;
use marginalia_base::{Result, in_parallel};
use marginalia_planner::tables::{RowSet, Stored, StoredColumn};
use marginalia_planner::{Leaf, Lowered};
use marginalia_schema::{Catalog, Column, SEGMENT_ROWS, Segment, Table};
use rayon::prelude::*;

use crate::factors::Factors;
use crate::region::{Part, Region};
use crate::slice_keys::{SliceKey, is_uncertain, slice_keys};
use crate::slices::tables_of;
use crate::tiling::Tiling;

/// A cut is of no use if the rows are so scattered that a segment lies in more tracts than this, on average.
const MOST_VISITS: usize = 3;
/// Every tract reads all of a table that lacks the key, so it must not be many times smaller than that table.
const MOST_UNCUT_SHARE: usize = 8;

pub struct Ranges<'a> {
    factors: &'a Factors<'a>,
    /// The one uncertain table, and its key.
    uncertain: (String, usize),
    certain: Vec<CertainScan<'a>>,
    /// Where each tract starts, but the first.
    cuts: Vec<ScalarValue>,
}

struct CertainScan<'a> {
    factor: &'a str,
    leaf: usize,
    table: String,
    /// The column that holds the key, if any does.
    column: Option<usize>,
}

/// The values of the key that one tract holds. The first has NULL too.
pub struct Range<'a> {
    ranges: &'a Ranges<'a>,
    number: usize,
}

impl<'a> Ranges<'a> {
    /// `None` if the network is small, has several uncertain tables or a cluster column, or has no such column.
    pub fn new(factors: &'a Factors<'a>) -> Result<Option<Self>> {
        let grounder = factors.grounder;
        let Ok(table) = grounder.catalog.tables.values().filter(|table| table.is_uncertain()).exactly_one() else {
            return Ok(None);
        };
        if table.row_count() <= grounder.tract_rows || table.columns.iter().any(Column::is_cluster) {
            return Ok(None);
        }
        let trained = factors.factors.iter().filter(|factor| !factor.untrained);
        let lowered = trained.map(|factor| grounder.lower(&factor.plan).map(|lowered| (&*factor.name, lowered)));
        let lowered: Vec<(&str, Lowered)> = lowered.try_collect()?;
        let is_ordered = |column: &Column| {
            !column.is_uncertain() && (column.data_type.is_integer() || column.data_type == DataType::Utf8View)
        };
        Ok(table.columns.iter().positions(is_ordered).find_map(|column| {
            let certain = lowered.iter().map(|(name, lowered)| certain_scans(name, lowered, (table, column)));
            let certain = certain.collect::<Option<Vec<_>>>()?.into_iter().flatten().collect();
            Ranges { factors, uncertain: (table.name.clone(), column), certain, cuts: Vec::new() }.cut()
        }))
    }

    /// Every so many segments, in the order of their least keys.
    fn cut(mut self) -> Option<Self> {
        let (grounder, (name, column)) = (self.factors.grounder, &self.uncertain);
        let table = |name: &String| &grounder.catalog.tables[name];
        let uncut = self.certain.iter().filter(|scan| scan.column.is_none()).map(|scan| table(&scan.table).row_count());
        let rows = grounder.tract_rows.max(uncut.max().unwrap_or(0) / MOST_UNCUT_SHARE);
        let bounded = table(name).segments().iter().filter_map(|segment| ends(segment, *column));
        let least = bounded.map(|[least, _]| least).sorted_by(|a, b| a.partial_cmp(b).expect("they have one type"));
        self.cuts = least.step_by(rows.div_ceil(SEGMENT_ROWS)).dedup().skip(1).collect();

        let tract_of = |value: &ScalarValue| self.cuts.partition_point(|cut| cut <= value);
        let is_clustered = |(name, column): (&String, usize)| {
            let visits = |segment: &Arc<Segment>| match ends(segment, column) {
                Some([least, greatest]) => 1 + tract_of(&greatest) - tract_of(&least),
                None => 1 + self.cuts.len(),
            };
            let segments = table(name).segments();
            segments.iter().filter(|segment| segment.live_rows() > 0).map(visits).sum::<usize>()
                <= MOST_VISITS * segments.len().max(table(&self.uncertain.0).segments().len())
        };
        (!self.cuts.is_empty() && self.keys().all(is_clustered)).then_some(self)
    }

    /// Each table that is cut, with its column.
    fn keys(&self) -> impl Iterator<Item = (&String, usize)> {
        let certain = self.certain.iter().filter_map(|scan| Some((&scan.table, scan.column?)));
        certain.chain([(&self.uncertain.0, self.uncertain.1)]).unique()
    }

    /// Whether nothing reads a table that is cut but by its one key.
    pub fn can_stand_alone(&self) -> bool {
        let catalog = self.factors.grounder.catalog;
        let uncertain = &catalog.tables[&self.uncertain.0];
        let calibrations = (0..uncertain.columns.len()).flat_map(|column| catalog.calibration_reads(uncertain, column));
        let uncut = self.certain.iter().filter(|scan| scan.column.is_none()).map(|scan| &scan.table);
        let whole = uncut.chain(calibrations.map(|table| &table.name)).unique();
        self.keys().map(|(table, _)| table).chain(whole).all_unique()
    }

    pub fn tiling(&self) -> Result<Tiling> {
        let tract = |number| {
            let rows = Range { ranges: self, number }.rows()?;
            Ok(rows.into_iter().map(|((table, _), rows)| (table.clone(), rows)).collect())
        };
        let tracts = in_parallel(|| (0..=self.cuts.len()).into_par_iter().map(tract).collect::<Result<_>>())?;
        Ok(Tiling { table: self.uncertain.0.clone(), column: self.uncertain.1, tracts })
    }

    pub fn regions(&self, is_wanted: impl Fn(&Range) -> Result<bool> + Sync) -> Result<Vec<Region>> {
        let region = |number| {
            let range = Range { ranges: self, number };
            is_wanted(&range)?.then(|| range.region()).transpose()
        };
        in_parallel(|| (0..=self.cuts.len()).into_par_iter().map(region).filter_map(Result::transpose).collect())
    }

    /// By table, the rows that differ from an older catalog's. `None` if a change may bear on every tract.
    pub fn changed_rows(&self, older: &Catalog) -> Result<Option<BTreeMap<String, Arc<RowSet>>>> {
        let (catalog, mut changed) = (self.factors.grounder.catalog, BTreeMap::new());
        let has_new_factors = self.factors.factors.iter().any(|factor| !older.factors.contains_key(&factor.name));
        if has_new_factors || older.tables.keys().any(|name| !catalog.tables.contains_key(name)) {
            return Ok(None);
        }
        for name in self.factors.tables().iter().chain([&self.uncertain.0]).unique() {
            let is_cut = self.keys().any(|(table, _)| table == name)
                && self.certain.iter().all(|scan| scan.table != *name || scan.column.is_some());
            match (&catalog.tables[name], older.tables.get(name)) {
                (new, Some(old)) if Arc::ptr_eq(new, old) => {}
                (new, Some(old)) if new.id == old.id && is_cut => {
                    changed.insert(name.clone(), Arc::new(new.changed_rows(old)?.into_iter().collect()));
                }
                _ => return Ok(None),
            }
        }
        Ok(Some(changed))
    }
}

impl<'a> Range<'a> {
    /// Whether it holds any of these rows of a catalog's tables.
    pub fn holds_any(&self, catalog: &Catalog, rows: &BTreeMap<String, Arc<RowSet>>) -> Result<bool> {
        for (name, column) in self.ranges.keys().filter(|(name, _)| rows.contains_key(*name)) {
            if !self
                .select(Stored::new(catalog.table(name)?.clone()).within(rows.get(name).cloned()), column)?
                .is_empty()
            {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn select(&self, stored: Stored, column: usize) -> Result<RowSet> {
        let (key, cuts) = (ident(stored.field(column).name()), &self.ranges.cuts);
        let below = cuts.get(self.number).map(|end| key.clone().lt(lit(end.clone())));
        let conditions: Vec<Expr> = match self.number.checked_sub(1) {
            Some(cut) => below.into_iter().chain([key.gt_eq(lit(cuts[cut].clone()))]).collect(),
            None => below.into_iter().map(|below| below.or(key.clone().is_null())).collect(),
        };
        stored.select(&conditions)
    }

    /// By table and key.
    fn rows(&self) -> Result<BTreeMap<(&'a String, usize), Arc<RowSet>>> {
        let of_key = |(name, column): (&'a String, usize)| {
            let stored = Stored::new(self.ranges.factors.grounder.catalog.table(name)?.clone());
            Ok(((name, column), Arc::new(self.select(stored, column)?)))
        };
        self.ranges.keys().map(of_key).collect()
    }

    fn region(&self) -> Result<Region> {
        let (Ranges { factors, uncertain, certain, .. }, rows) = (self.ranges, self.rows()?);
        let mut part = Part::default();
        part.grow(&uncertain.0, &rows[&(&uncertain.0, uncertain.1)]);
        for factor in &factors.factors {
            let own = |scan: &CertainScan| {
                (scan.table.clone(), scan.leaf, scan.column.map(|column| rows[&(&scan.table, column)].clone()))
            };
            part.factors
                .insert(factor.name.clone(), certain.iter().filter(|it| it.factor == factor.name).map(own).collect());
        }
        Ok(Region(Some(part)))
    }
}

/// The least and the greatest value.
fn ends(segment: &Segment, column: usize) -> Option<[ScalarValue; 2]> {
    let bounds = segment.chunks()[column].bounds()?;
    Some([ScalarValue::try_from_array(bounds, 0).ok()?, ScalarValue::try_from_array(bounds, 1).ok()?])
}

/// A factor's scans of certain columns. `None` if a term may read rows that differ in this column of the uncertain table.
fn certain_scans<'a>(
    factor: &'a str,
    lowered: &Lowered,
    (table, column): (&Table, usize),
) -> Option<Vec<CertainScan<'a>>> {
    let (leaves, keys) = (&lowered.leaves, slice_keys(&lowered.root, &lowered.leaves));
    let stored = |leaf: usize| &leaves[leaf].scan().expect("only scans have keys").stored;
    let is_on_column = |key: &&SliceKey| {
        key.columns.iter().all(|&(leaf, own)| match is_uncertain(&leaves[leaf]) {
            true => own == column,
            false => {
                own < stored(leaf).table.columns.len()
                    && *stored(leaf).field(own).data_type() == table.columns[column].data_type
            }
        })
    };
    // A term that reads one row is in one tract wherever the cuts are.
    let is_own_row = |key: &&SliceKey| {
        let is_row = |&(leaf, own): &(usize, usize)| {
            is_uncertain(&leaves[leaf]) && stored(leaf).columns[own] == StoredColumn::RowNumber
        };
        key.columns.iter().all(is_row)
    };
    let mut chosen: Vec<&SliceKey> = Vec::new();
    for leaf in leaves.iter().positions(is_uncertain) {
        let covering = || keys.iter().filter(|key| key.column(leaf).is_some());
        if chosen.iter().all(|key| key.column(leaf).is_none()) {
            let widest = covering().filter(is_on_column).max_by_key(|key| key.columns.len());
            chosen.push(widest.or_else(|| covering().find(is_own_row))?);
        }
    }
    let scans = |(leaf, own): (usize, &Leaf)| {
        let column = chosen.iter().find_map(|key| key.column(leaf));
        tables_of(own).into_iter().map(move |table| CertainScan { factor, leaf, table, column })
    };
    Some(leaves.iter().enumerate().filter(|(_, leaf)| !is_uncertain(leaf)).flat_map(scans).collect())
}
