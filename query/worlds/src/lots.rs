//! On a worker: the lots that it holds, and the jobs that fill, ground and sample them.
//!
//! A new lot is to the last one as a snapshot is to the one before a write, so it costs only what differs.

use std::cmp::Reverse;
use std::sync::Arc;
use std::time::{Duration, Instant};

use borsh::{BorshDeserialize, BorshSerialize};
use foldhash::{HashMap, HashSet};
use itertools::Itertools;
use marginalia_base::{Cache, Code, Control, Result};
use marginalia_schema::{Catalog, Outline, Receipt, Replica};
use marginalia_workers::{Job, Jobs, Reply};
use parking_lot::Mutex;

use crate::draws::{Drawn, Draws, List, Postings, Span};
use crate::request::{Reads, Source, Wanted};
use crate::store::Store;
use crate::worlds::{HardComponent, Worlds};

/// The last lots of this many tables stay. Any other goes once it has not been used for so long.
const MOST_TABLES: usize = 16;
const LINGER: Duration = Duration::from_secs(60);
/// More chunks than one supply holds.
const MOST_ASKED: usize = 2048;

/// It has a reply if the lot still lacks something.
#[derive(BorshSerialize, BorshDeserialize)]
pub struct Supply {
    pub lot: u128,
    /// The uncertain one.
    pub table: String,
    pub outline: Option<Arc<Outline>>,
    pub chunks: Vec<Vec<u8>>,
}

#[derive(Clone, BorshSerialize, BorshDeserialize)]
pub enum Lacks {
    Outline,
    /// The checksums of some.
    Chunks(Vec<u64>),
}

impl Job for Supply {
    const TASK: &str = "supplying workers";
    type Reply = Lacks;
}

#[derive(BorshSerialize, BorshDeserialize)]
pub struct Check {
    pub lot: u128,
}

impl Job for Check {
    const TASK: &str = "grounding";
    /// A bound on the rows of the largest factor, in any tract.
    type Reply = usize;
}

#[derive(BorshSerialize, BorshDeserialize)]
pub struct Draw {
    pub lot: u128,
    pub reads: Reads,
    pub wanted: Wanted,
}

/// One batch of one shard.
#[derive(BorshSerialize, BorshDeserialize)]
pub struct Sent {
    pub batch: u32,
    pub span: Span,
    pub drawn: Vec<Drawn>,
    pub varying: usize,
    pub lists: Vec<(List, Arc<Postings>)>,
}

impl Sent {
    pub fn into_draws(self, cache: &Cache) -> Draws {
        let own = |(list, postings)| (list, Arc::into_inner(postings).expect("it was just decoded"));
        Draws::held(self.drawn, self.varying, self.lists.into_iter().map(own).collect(), cache)
    }
}

impl Job for Draw {
    const TASK: &str = "sampling";
    type Reply = Sent;
}

#[derive(BorshSerialize, BorshDeserialize)]
pub struct Diagnose {
    pub lot: u128,
    pub source: Source,
}

impl Job for Diagnose {
    const TASK: &str = "diagnosing";
    type Reply = Vec<HardComponent>;
}

pub struct Lots {
    /// Of an empty catalog.
    origin: Worlds,
    replica: Replica,
    /// By hash.
    held: Mutex<HashMap<u128, Held>>,
}

struct Held {
    table: String,
    last_used: Instant,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
enum State {
    #[default]
    Unknown,
    Filling(Arc<Outline>, Receipt),
    Whole(Arc<Worlds>),
}

impl Lots {
    /// Adds the jobs that it serves.
    pub fn serve(store: Arc<Store>, jobs: &mut Jobs) -> Arc<Lots> {
        store.memory.folder.as_deref().inspect(|folder| store.archive.open_unnamed(folder));
        let origin = Worlds::first(store, Catalog::default());
        let lots = Arc::new(Lots { origin, replica: Replica::default(), held: Mutex::default() });
        let [to_supply, to_check, to_draw, to_diagnose] = [(); 4].map(|()| lots.clone());
        jobs.add(move |job: Supply, control, reply| to_supply.supply(job, control)?.into_iter().try_for_each(reply));
        jobs.add(move |Check { lot }, control, reply| {
            reply(to_check.whole(lot, control)?.changed(control)?.most_factor_rows)
        });
        jobs.add(move |job: Draw, control, reply| to_draw.draw(job, control, reply));
        jobs.add(move |Diagnose { lot, source }, control, reply| {
            reply(to_diagnose.worlds(lot, control)?.hard_components(source, control)?)
        });
        lots
    }

    /// Of a lot, which is grounded by then.
    pub fn worlds(&self, hash: u128, control: &Control) -> Result<Arc<Worlds>> {
        let worlds = self.whole(hash, control)?;
        worlds.changed(control).map(|_| worlds)
    }

    /// Of an outline that names no chunk.
    pub fn declarations(&self, outline: &Outline) -> Result<Catalog> {
        self.replica.catalog(outline, &Receipt::default())
    }

    fn whole(&self, hash: u128, control: &Control) -> Result<Arc<Worlds>> {
        let state = self.held.lock().get(&hash).map(|held| held.state.clone()).unwrap_or_default();
        match &*control.lock(&state)? {
            State::Whole(worlds) => Ok(worlds.clone()),
            _ => Err(Code::CONNECTION_FAILURE.error("it no longer holds its lot")),
        }
    }

    /// Notes that a lot is in use, and lets go of those that are not.
    fn hold(&self, hash: u128, table: String) -> Arc<Mutex<State>> {
        let mut held = self.held.lock();
        let state = held.get(&hash).map(|held| held.state.clone()).unwrap_or_default();
        held.insert(hash, Held { table, last_used: Instant::now(), state: state.clone() });
        let by_use = held.iter().sorted_by_key(|(_, held)| Reverse(held.last_used));
        let last: HashSet<u128> = by_use.unique_by(|(_, held)| &held.table).take(MOST_TABLES).map(|it| *it.0).collect();
        held.retain(|hash, held| last.contains(hash) || held.last_used.elapsed() < LINGER);
        self.origin.store().latest.lock().retain(|table| held.values().any(|held| held.table == table));
        state
    }

    fn supply(&self, supply: Supply, control: &Control) -> Result<Option<Lacks>> {
        let (state, store) = (self.hold(supply.lot, supply.table), self.origin.store());
        let state = &mut *control.lock(&state)?;
        if let (State::Unknown, Some(outline)) = (&*state, supply.outline) {
            *state = State::Filling(outline, Receipt::default());
        }
        let (outline, receipt) = match state {
            State::Unknown => return Ok(Some(Lacks::Outline)),
            State::Filling(outline, receipt) => (outline, receipt),
            State::Whole(_) => return Ok(None),
        };
        self.replica.receive(&supply.chunks, receipt, &store.memory)?;
        let mut lacking = self.replica.gather(outline, receipt);
        if !lacking.is_empty() {
            lacking.truncate(MOST_ASKED);
            return Ok(Some(Lacks::Chunks(lacking)));
        }
        *state = State::Whole(self.origin.with_catalog(self.replica.catalog(outline, receipt)?).into());
        Ok(None)
    }

    fn draw(&self, Draw { lot, reads, wanted }: Draw, control: &Control, reply: &mut Reply<Draw>) -> Result<()> {
        let budget = wanted.budget(control);
        for batch in self.worlds(lot, control)?.draws(&reads, wanted.source, wanted.batches, budget)? {
            for (span, draws) in batch.draws().filter(|_| !batch.is_draft) {
                let list = |(at, (list, _)): (usize, &(List, _))| Ok((*list, draws.postings(at)?));
                let lists = draws.lists.iter().enumerate().map(list).collect::<Result<_>>()?;
                reply(Sent { batch: batch.number, span, drawn: draws.drawn.clone(), varying: draws.varying, lists })?;
            }
        }
        Ok(())
    }
}
