//! A batch of worlds that is made to show what cells *can* do, however unlikely.
//!
//! The first world is a sampled one, and each differs from the one before in few cells. A cell keeps its sampled value
//! for a while, and then takes all its values in turn, in random order and again and again. So every value occurs, and
//! in many combinations with those of other cells.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use foldhash::HashMap;
use itertools::Itertools;
use marginalia_algebra::{Counts, Keys, Leaves, Stream};
use marginalia_base::{BATCH_WORLDS, Mask, Result};
use marginalia_grounding::ColumnId;
use marginalia_planner::tables::RowSet;
use marginalia_planner::{Input, Scan};
use marginalia_schema::SEGMENT_ROWS;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::evaluation;
use crate::incremental::Instance;

/// Cells set out during the first half of an excursion, so the second has room for this many values.
const MOST_VALUES: usize = BATCH_WORLDS / 2;
/// Shorter stays at a value make more combinations, but change more cells in each step. Few cells can afford them.
const CELLS_IN_STEP: usize = 256;
const LONGEST_STAY: usize = 8;
/// With this many groups each has few cells, which may as well change together. That makes fewer results.
const MANY_GROUPS: usize = 64;
const SCHEDULES: usize = 1024;
/// The members of a component move among at most so many clusters, so that any two meet.
const CLUSTERS: usize = 16;
/// More members would make clusters far larger than any that is likely, so they stay as they were sampled.
const MOST_MEMBERS: usize = 128;
const CHUNK_ROWS: usize = 1 << 14;

pub struct Excursion<'a> {
    start: &'a Instance,
    tours: BTreeMap<ColumnId, Tour>,
}

/// The values that a column's cells go through.
struct Tour {
    seed: u64,
    values: Vec<u32>,
    /// The worlds for which a cell keeps a value.
    stay: usize,
    /// Cells set out only at multiples of this.
    grain: usize,
    /// Cells share them, so that none needs masks of its own.
    schedules: Vec<OnceLock<Schedule>>,
}

/// A division of the worlds: those before a cell sets out, and those of each stop of its tour.
struct Schedule {
    waiting: Mask,
    stops: Vec<Mask>,
}

impl<'a> Excursion<'a> {
    /// One excursion, or more if a column has too many values for one.
    pub fn from(start: &'a Instance, groups: usize) -> impl Iterator<Item = Excursion<'a>> {
        let values = values_told_apart(&start.bound.inputs);
        let cells = evaluation::most_cells(&start.bound);
        let stay = cells.div_ceil(CELLS_IN_STEP).clamp(1, LONGEST_STAY);
        let excursions = values.values().map(|values| values.len().div_ceil(MOST_VALUES)).max().unwrap_or(0);
        (0..excursions).map(move |excursion| {
            let tour = |(seed, (&column, values)): (u64, (&ColumnId, &Vec<u32>))| {
                let values = values.chunks(MOST_VALUES).cycle().nth(excursion).expect("a column has values").to_vec();
                let stay = stay.min(MOST_VALUES / values.len());
                let grain = if groups < MANY_GROUPS { 1 } else { stay };
                let schedules = (0..SCHEDULES).map(|_| OnceLock::new()).collect();
                (column, Tour { seed, values, stay, grain, schedules })
            };
            Excursion { start, tours: (0..).zip(&values).map(tour).collect() }
        })
    }

    /// Each cell that the scan reads in one part of the batch, and its value in the first world.
    fn cells(&self, part: usize, column: ColumnId, rows: &RowSet) -> Result<Vec<(u32, u32)>> {
        let mut cells = Vec::new();
        self.start.batch.visit(part, column, |it| {
            cells.extend((it.worlds.get(0) > 0 && rows.contains(it.row)).then_some((it.row, it.value)))
        })?;
        cells.sort_unstable();
        Ok(cells)
    }

    /// For each member that moves, the rows that name the clusters among which it does.
    fn clusters(&self, part: usize, column: ColumnId) -> HashMap<u32, Vec<u32>> {
        let mut clusters = HashMap::default();
        for members in self.start.batch.components(part, column) {
            if (2..=MOST_MEMBERS).contains(&members.len()) {
                let names = &members[..(members.len() / 2).clamp(2, CLUSTERS)];
                clusters.extend(members.iter().map(|&member| (member, names.to_vec())));
            }
        }
        clusters
    }

    fn rows(&'a self, scan: &'a Scan, rows: Arc<RowSet>) -> Stream<'a, Counts<'a>> {
        let (position, wanted) = scan.uncertain.as_ref().expect("it has variables");
        let (column, is_cluster) = (ColumnId::new(&scan.stored.table, *position), scan.stored.is_cluster(*position));
        let tour = &self.tours[&column];
        Stream::new(self.start.batch.part_count(), move |part, sink| {
            let clusters = if is_cluster { self.clusters(part, column) } else { HashMap::default() };
            let segment = |&(row, _): &(u32, u32)| row as usize / SEGMENT_ROWS;
            let cells = self.cells(part, column, &rows)?;
            let stretches = cells.chunk_by(|a, b| segment(a) == segment(b));
            for cells in stretches.flat_map(|cells| cells.chunks(CHUNK_ROWS / tour.values.len())) {
                let (mut offsets, mut values, mut weights) = (Vec::new(), Vec::new(), Vec::new());
                for &(row, sampled) in cells {
                    let mut add = |value: u32, worlds: &'a Mask| {
                        if is_cluster || wanted[value as usize] {
                            offsets.push(row % SEGMENT_ROWS as u32);
                            values.push(value);
                            weights.push(Counts::Borrowed(worlds));
                        }
                    };
                    let Some(own) = (if is_cluster { clusters.get(&row) } else { Some(&tour.values) }) else {
                        add(sampled, &Mask::ALL);
                        continue;
                    };
                    let (waiting, stops) = tour.of(row);
                    add(sampled, waiting);
                    own.iter().cycle().zip(stops).for_each(|(&value, worlds)| add(value, worlds));
                }
                sink(scan.gather(segment(&cells[0]), offsets, values, weights)?)?;
            }
            Ok(())
        })
    }
}

impl<'a> Leaves<'a, Counts<'a>> for &'a Excursion<'a> {
    fn scan(&self, leaf: usize, keys: &[Keys]) -> Result<Stream<'a, Counts<'a>>> {
        self.start.bound.inputs[leaf].stream(keys, None, |scan, rows| self.rows(scan, rows))
    }
}

/// For each column, the values that some scan wants, and one that stands for all the rest.
fn values_told_apart(inputs: &[Input]) -> BTreeMap<ColumnId, Vec<u32>> {
    let mut columns: BTreeMap<ColumnId, Vec<bool>> = BTreeMap::new();
    for input in inputs {
        if let Input::Scan(Scan { stored, uncertain: Some((position, wanted)), .. }, _) = input {
            let wanted = if stored.is_cluster(*position) { &[true; CLUSTERS][..] } else { wanted };
            let by_any = columns.entry(ColumnId::new(&stored.table, *position)).or_insert(vec![false; wanted.len()]);
            by_any.iter_mut().zip(wanted).for_each(|(by_any, by_this)| *by_any |= by_this);
        }
    }
    let values = |wanted: Vec<bool>| {
        let unwanted = wanted.iter().position(|wanted| !wanted);
        wanted.iter().positions(|&wanted| wanted).chain(unwanted).map(|value| value as u32).collect()
    };
    columns.into_iter().map(|(column, wanted)| (column, values(wanted))).collect()
}

impl Tour {
    /// The worlds before a cell sets out, and those of each stop. Cells that share a schedule begin at random stops,
    /// or their changes would add up to a long step.
    fn of(&self, row: u32) -> (&Mask, impl Iterator<Item = &Mask>) {
        let random = hash(row as usize, self.seed);
        let (number, first) = (random % SCHEDULES, random / SCHEDULES % self.values.len());
        let schedule = self.schedules[number].get_or_init(|| self.schedule(number));
        (&schedule.waiting, schedule.stops[first..].iter().chain(&schedule.stops[..first]))
    }

    fn schedule(&self, number: usize) -> Schedule {
        let (stops, stay) = (self.values.len(), self.stay);
        let departure = self.grain * (1 + number % (MOST_VALUES / self.grain));
        let mut schedule = Schedule { waiting: Mask::NONE, stops: vec![Mask::NONE; stops] };
        (0..departure).for_each(|world| schedule.waiting.insert(world));
        let mut order = Vec::from_iter(0..stops);
        for (turn, first) in (departure..BATCH_WORLDS).step_by(stay).enumerate() {
            // One step of a shuffle (Fisher and Yates), so that each round has each stop once.
            let at = turn % stops;
            order.swap(at, at + hash(turn, number as u64) % (stops - at));
            (first..BATCH_WORLDS.min(first + stay)).for_each(|world| schedule.stops[order[at]].insert(world));
        }
        schedule
    }
}

fn hash(number: usize, seed: u64) -> usize {
    xxh3_64_with_seed(&(number as u64).to_le_bytes(), seed) as usize
}
