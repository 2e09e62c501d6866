//! Which calibration each column has, and where in it each cell stands.
//!
//! The sampler's [`Calibration`] knows values and groups by number. Here they get their names (`stored`), rows are
//! put in their groups (`groups`), and labelled rows become a sample (`fitting`).

mod fitting;
mod groups;
mod settled;
mod stored;
pub mod units;

use std::ops::Range;
use std::sync::Arc;

use foldhash::HashMap;
use itertools::Itertools;
use marginalia_base::{Result, in_parallel};
use marginalia_grounding::{self as grounding, ColumnId};
use marginalia_sampler::calibration::{Calibrated, Calibration, Grouping};
use marginalia_schema::{Catalog, SEGMENT_ROWS, Table};
use rayon::prelude::*;
use xxhash_rust::xxh3::{Xxh3, xxh3_64};

pub use self::fitting::{LabelledRows, fit};
use self::groups::Grouper;
pub use self::groups::{GroupColumn, Scheme, certain, group_keys, group_shares};
use self::units::default_unit;
use crate::component::Component;

/// Of the tilts of a ready-made model that has seen no label: the one that all rows share, and a document's own.
const ASSUMED_SPREAD: f64 = 2.0;
const ASSUMED_UNIT_SPREAD: f64 = 1.0;
/// Of the log weight of one more cluster, under a ready-made model.
const ASSUMED_CLUSTER_SPREAD: f64 = 6.0;

/// What a calibration rests on, the weakest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Basis {
    Assumed,
    Training,
    Sample,
}

impl Basis {
    pub fn name(self) -> &'static str {
        match self {
            Basis::Assumed => "assumed",
            Basis::Training => "training",
            Basis::Sample => "sample",
        }
    }
}

pub struct ColumnCalibration {
    pub basis: Basis,
    pub scheme: Scheme,
    calibration: Arc<Calibration>,
}

impl ColumnCalibration {
    /// The stored one. Without that, the assumed one if the column has a ready-made model or was trained.
    pub fn of(catalog: &Catalog, table: &Table, column: usize) -> Result<Option<Self>> {
        let name = &table.columns[column].name;
        let mut models = catalog.models.values().filter(|model| (&model.on.0, &model.on.1) == (&table.name, name));
        let reads_table = |name| catalog.factors.get(name).is_some_and(|factor| factor.reads.contains(&table.name));
        let has_model = models.any(|model| model.factors.iter().any(reads_table));
        let assumed = |scheme, calibration| ColumnCalibration { basis: Basis::Assumed, scheme, calibration };
        if let Some(stored) = catalog.tables.get(&Catalog::calibration_table(&table.name, name)) {
            return stored::read(stored, table, column).map(Some);
        }
        let Some(values) = table.columns[column].domain().map(|domain| domain.len()) else {
            let calibration = Calibration::of_members(stream(table, column), ASSUMED_CLUSTER_SPREAD);
            return Ok(has_model.then(|| assumed(Scheme::default(), calibration.into())));
        };
        if !has_model && !catalog.tables.contains_key(&Catalog::trained_table(&table.name, name)) {
            return Ok(None);
        }
        let scheme = Scheme { unit: default_unit(table), by: Vec::new() };
        let mut calibration = scheme.neutral(table, column);
        calibration.loadings = (0..values as u32).map(|value| vec![(value, ASSUMED_SPREAD)]).collect();
        calibration.groupings.iter_mut().for_each(|unit| unit.spread = ASSUMED_UNIT_SPREAD);
        Ok(Some(assumed(scheme, calibration.into())))
    }
}

impl Scheme {
    fn neutral(&self, table: &Table, column: usize) -> Calibration {
        let neutral = match table.columns[column].domain() {
            Some(domain) => Calibration::neutral(stream(table, column), domain.len()),
            None => Calibration::of_members(stream(table, column), 0.0),
        };
        let unit = self.unit.iter().map(|_| Grouping { is_unit: true, ..Grouping::default() });
        let groupings = unit.chain(self.by.iter().map(|_| Grouping::default())).collect();
        Calibration { groupings, ..neutral }
    }
}

fn stream(table: &Table, column: usize) -> u64 {
    xxh3_64(Catalog::calibration_table(&table.name, &table.columns[column].name).as_bytes())
}

/// One column's calibration, ready to be given to its cells.
struct Entry {
    basis: Basis,
    calibration: Arc<Calibration>,
    /// Of the calibration.
    hash: u64,
    groupers: Vec<Grouper>,
    /// What it was made from, besides the column's declaration: the table's id, and the tables that it read.
    sources: (u64, Vec<Arc<Table>>),
}

impl Entry {
    fn new(catalog: &Catalog, table: &Table, column: usize, own: ColumnCalibration) -> Result<Entry> {
        let groupers = own.scheme.columns().map(|by| Grouper::new(catalog, table, &by)).try_collect()?;
        let hash = xxh3_64(format!("{:?}", own.calibration).as_bytes());
        let sources = sources(catalog, table, column);
        Ok(Entry { basis: own.basis, calibration: own.calibration, hash, groupers, sources })
    }
}

fn sources(catalog: &Catalog, table: &Table, column: usize) -> (u64, Vec<Arc<Table>>) {
    (table.id, catalog.calibration_reads(table, column).cloned().collect())
}

/// Those of a network's columns.
#[derive(Clone, Default)]
pub struct Calibrations(Vec<(ColumnId, Arc<Entry>)>);

impl Calibrations {
    /// It shares with `earlier` what has not changed.
    pub fn new(catalog: &Catalog, earlier: &Calibrations) -> Result<Self> {
        let mut entries = Vec::new();
        for (id, table, column) in ColumnId::all(catalog) {
            let (table_id, tables) = sources(catalog, table, column);
            let is_current = |entry: &&Arc<Entry>| {
                entry.sources.0 == table_id
                    && entry.sources.1.iter().map(Arc::as_ptr).eq(tables.iter().map(Arc::as_ptr))
            };
            let entry = match earlier.get(id).filter(is_current) {
                Some(entry) if entry.basis != Basis::Assumed => entry.clone(),
                known => match (ColumnCalibration::of(catalog, table, column)?, known) {
                    (Some(_), Some(entry)) => entry.clone(),
                    (Some(own), None) => Arc::new(Entry::new(catalog, table, column, own)?),
                    (None, _) => continue,
                },
            };
            entries.push((id, entry));
        }
        Ok(Calibrations(entries))
    }

    fn get(&self, column: ColumnId) -> Option<&Arc<Entry>> {
        self.0.iter().find(|(own, _)| *own == column).map(|(_, entry)| entry)
    }

    pub fn basis(&self, column: ColumnId) -> Option<Basis> {
        self.get(column).map(|entry| entry.basis)
    }

    pub fn extend(&mut self, others: &Calibrations) {
        self.0.extend_from_slice(&others.0);
    }

    pub fn is_same(&self, other: &Calibrations) -> bool {
        let is_kept = |(id, entry): &(ColumnId, Arc<Entry>)| other.get(*id).is_some_and(|it| Arc::ptr_eq(it, entry));
        self.0.len() == other.0.len() && self.0.iter().all(is_kept)
    }

    /// The components, with their cells in their groups.
    pub fn apply(&self, catalog: &Catalog, ground: Vec<Arc<grounding::Component>>) -> Result<Vec<Arc<Component>>> {
        let ranges = ground.iter().flat_map(|component| &component.ranges).filter(|it| self.get(it.column).is_some());
        let segments = ranges.flat_map(|range| segments_of(&range.rows).map(|segment| (range.column, segment)));
        let keys_of = |(column, segment): (ColumnId, usize)| {
            let (_, table, _) = ColumnId::all(catalog).find(|(id, ..)| *id == column).expect("it was grounded here");
            let groupers = self.get(column).iter().flat_map(|entry| &entry.groupers).collect_vec();
            let keys: Vec<Vec<u64>> = groupers.iter().map(|grouper| grouper.keys(table, segment)).try_collect()?;
            Ok(((column, segment), keys))
        };
        let segments = segments.dedup().unique().collect_vec();
        in_parallel(|| {
            let keys: HashMap<_, _> = segments.into_par_iter().map(keys_of).collect::<Result<_>>()?;
            Ok(ground.into_par_iter().map(|ground| Arc::new(self.component(ground, &keys))).collect())
        })
    }

    fn component(
        &self,
        ground: Arc<grounding::Component>,
        keys: &HashMap<(ColumnId, usize), Vec<Vec<u64>>>,
    ) -> Component {
        let (mut calibrated, mut first) = (Vec::<Calibrated>::new(), 0);
        let mut hasher = None::<Xxh3>;
        for range in &ground.ranges {
            let mut variables = first..first + range.rows.len() as u32;
            first = variables.end;
            let Some(entry) = self.get(range.column) else { continue };
            for segment in segments_of(&range.rows) {
                let (keys, start) = (&keys[&(range.column, segment)], segment * SEGMENT_ROWS);
                let rows = start.max(range.rows.start as usize)..(start + SEGMENT_ROWS).min(range.rows.end as usize);
                for (row, variable) in rows.zip(&mut variables) {
                    let groups = keys.iter().map(|keys| keys[row - start]);
                    let continues = |last: &&mut Calibrated| {
                        last.variables.end == variable
                            && Arc::ptr_eq(&last.calibration, &entry.calibration)
                            && groups.clone().eq(last.groups.iter().copied())
                    };
                    if let Some(last) = calibrated.last_mut().filter(continues) {
                        last.variables.end += 1;
                        continue;
                    }
                    let hasher = hasher.get_or_insert_default();
                    groups.clone().chain([entry.hash, variable.into()]).for_each(|it| hasher.update(&it.to_le_bytes()));
                    let calibration = entry.calibration.clone();
                    calibrated.push(Calibrated {
                        variables: variable..variable + 1,
                        calibration,
                        groups: groups.collect(),
                    });
                }
            }
        }
        Component::new(ground, calibrated, hasher.map_or(0, |hasher| hasher.digest128()))
    }
}

fn segments_of(rows: &Range<u32>) -> Range<usize> {
    rows.start as usize / SEGMENT_ROWS..(rows.end as usize).div_ceil(SEGMENT_ROWS)
}
