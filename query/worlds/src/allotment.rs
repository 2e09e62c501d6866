//! A large network, dealt out to a server's workers. Each gets a *lot*: a catalog that holds only the rows of its tracts.
//!
//! No term crosses a tract, so a lot has just those components that the whole has there, and so the same worlds.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::buffer::BooleanBuffer;
use itertools::Itertools;
use marginalia_base::{Code, Control, Result};
use marginalia_grounding::{Factors, Tiling};
use marginalia_planner::tables::RowSet;
use marginalia_schema::{Catalog, Chunks, Outline, SEGMENT_ROWS, Table};
use marginalia_workers::Team;
use parking_lot::Mutex;

use crate::lots::{Check, Diagnose, Draw, Lacks, Sent, Supply};
use crate::request::{Budget, Reads, Source, Wanted};
use crate::store::Store;
use crate::worlds::HardComponent;

/// About how many bytes of chunks go to a worker at a time.
const SUPPLY_BYTES: usize = 8 << 20;

pub struct Allotment {
    pub catalog: Catalog,
    pub tiling: Tiling,
    /// The last team's members, and their lots.
    dealt: Mutex<(Vec<usize>, Arc<[Lot]>)>,
}

pub struct Lot {
    /// It names the lot to its worker.
    pub hash: u128,
    outline: Arc<Outline>,
    chunks: Chunks,
    /// Of the uncertain table.
    rows: RowSet,
}

impl Allotment {
    /// `None` unless there are workers, and the network has tracts that can stand alone.
    pub(crate) fn new(store: &Store, catalog: &Catalog, control: &Control) -> Result<Option<Self>> {
        if store.workers.is_empty() {
            return Ok(None);
        }
        let tiling = Factors::new(store.grounder(catalog, control), None)?.tiling()?;
        Ok(tiling.map(|tiling| Allotment { catalog: catalog.clone(), tiling, dealt: Mutex::default() }))
    }

    /// Has `work` done by a team, each of which holds its lot by then. `None` leaves the work to the caller.
    pub fn attempt<T>(
        &self,
        store: &Store,
        control: &Control,
        mut work: impl FnMut(&Team, &[Lot]) -> Result<T>,
    ) -> Result<Option<T>> {
        store.workers.attempt(control, |team| {
            let lots = self.lots(team, control)?;
            self.supply(team, &lots)?;
            work(team, &lots)
        })
    }

    /// Whether the workers have grounded all of it, and found no fault.
    pub(crate) fn is_sound(&self, store: &Store, control: &Control) -> Result<bool> {
        let check = |team: &Team, lots: &[Lot]| {
            let mut factor_rows = 0;
            let note = |_, rows: usize| {
                factor_rows = factor_rows.max(rows);
                Ok(())
            };
            team.run(|place| Ok(Some(Check { lot: lots[place].hash })), note)?;
            Ok(factor_rows <= store.most_factor_rows)
        };
        Ok(self.attempt(store, control, check)?.unwrap_or(false))
    }

    /// Gives `receive` what the workers draw of these cells. That may be less than all, and some of it may come twice.
    pub(crate) fn draw(
        &self,
        store: &Store,
        (reads, source, batches): (&Reads, Source, Range<u32>),
        budget: Budget,
        mut receive: impl FnMut(Sent),
    ) -> Result<()> {
        let draw = |team: &Team, lots: &[Lot]| {
            let job = |place: usize| {
                let own = reads.iter().map(|(column, rows)| (*column, Arc::new(rows.intersection(&lots[place].rows))));
                let reads = own.filter(|(_, rows)| !rows.is_empty()).collect_vec();
                let (lot, wanted) = (lots[place].hash, Wanted::new(source, batches.clone(), budget));
                Ok((!reads.is_empty()).then_some(Draw { lot, reads, wanted }))
            };
            team.run(job, |_, sent| {
                receive(sent);
                Ok(())
            })
        };
        self.attempt(store, budget.control, draw).map(drop)
    }

    pub(crate) fn hard_components(
        &self,
        store: &Store,
        source: Source,
        control: &Control,
    ) -> Result<Vec<HardComponent>> {
        let diagnose = |team: &Team, lots: &[Lot]| {
            let mut hard = Vec::new();
            team.run(
                |place| Ok(Some(Diagnose { lot: lots[place].hash, source })),
                |_, some| {
                    hard.extend(some);
                    Ok(())
                },
            )?;
            Ok(hard)
        };
        Ok(self.attempt(store, control, diagnose)?.unwrap_or_default())
    }

    fn lots(&self, team: &Team, control: &Control) -> Result<Arc<[Lot]>> {
        let (members, lots) = &mut *control.lock(&self.dealt)?;
        if members != team.members() {
            *lots =
                (0..team.members().len()).map(|place| self.lot(|tract| team.owner(tract) == place)).try_collect()?;
            *members = team.members().to_vec();
        }
        Ok(lots.clone())
    }

    fn lot(&self, is_own: impl Fn(usize) -> bool) -> Result<Lot> {
        let mut rows: BTreeMap<&str, RowSet> = BTreeMap::new();
        for (number, tract) in self.tiling.tracts.iter().enumerate() {
            for (table, tiled) in tract {
                let own = rows.entry(table).or_default();
                is_own(number).then(|| own.unite(tiled));
            }
        }
        let wanted = |table: &Table, segment: usize| match rows.get(&*table.name) {
            Some(rows) => rows.segment(segment).cloned(),
            None => Some(BooleanBuffer::new_set(SEGMENT_ROWS)),
        };
        let (outline, chunks) = Outline::new(&self.catalog, wanted)?;
        let rows = rows.remove(&*self.tiling.table).unwrap_or_default();
        Ok(Lot { hash: outline.hash(), outline: outline.into(), chunks, rows })
    }

    /// Sends each worker what it says that it lacks, until none lacks anything.
    fn supply(&self, team: &Team, lots: &[Lot]) -> Result<()> {
        let (mut lacks, mut has_outline) = (vec![Some(Lacks::Chunks(Vec::new())); lots.len()], vec![false; lots.len()]);
        while lacks.iter().any(Option::is_some) {
            let mut told = std::mem::replace(&mut lacks, vec![None; lots.len()]);
            let job = |place: usize| {
                let (lot, table) = (&lots[place], self.tiling.table.clone());
                let (outline, chunks) = match told[place].take() {
                    None => return Ok(None),
                    Some(Lacks::Chunks(checksums)) => (None, lot.encode_some(&checksums)?),
                    Some(Lacks::Outline) if std::mem::replace(&mut has_outline[place], true) => {
                        return Err(Code::CONNECTION_FAILURE.error("a worker has lost the lot that it was being sent"));
                    }
                    Some(Lacks::Outline) => (Some(lot.outline.clone()), Vec::new()),
                };
                Ok(Some(Supply { lot: lot.hash, table, outline, chunks }))
            };
            team.run(job, |place, still| {
                lacks[place] = Some(still);
                Ok(())
            })?;
        }
        Ok(())
    }
}

impl Lot {
    /// The first few of these chunks.
    fn encode_some(&self, checksums: &[u64]) -> Result<Vec<Vec<u8>>> {
        let (mut encoded, mut bytes) = (Vec::new(), 0);
        for checksum in checksums {
            bytes += encoded.push_mut(self.chunks[checksum].encoded()?).len();
            if bytes >= SUPPLY_BYTES {
                break;
            }
        }
        Ok(encoded)
    }
}
