//! On a worker: the lots that it holds, and the jobs that fill, ground and sample them.
//!
//! A new lot is to the last one as a snapshot is to the one before a write, so it costs only what differs.

use std::collections::VecDeque;
use std::sync::Arc;

use borsh::{BorshDeserialize, BorshSerialize};
use marginalia_base::{Cache, Code, Control, Result};
use marginalia_schema::{Catalog, Chunks, Outline, Replica};
use marginalia_workers::{Job, Jobs, Reply};
use parking_lot::Mutex;

use crate::draws::{Drawn, Draws, List, Postings, Span};
use crate::request::{Reads, Wanted};
use crate::store::Store;
use crate::worlds::Worlds;

/// Enough for the snapshots that are read at one time. They share most of their memory.
const MOST_LOTS: usize = 8;
/// More chunks than one supply holds.
const MOST_ASKED: usize = 2048;

/// It has a reply if the lot still lacks something.
#[derive(BorshSerialize, BorshDeserialize)]
pub struct Supply {
    pub lot: u128,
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

pub struct Lots {
    /// Of an empty catalog.
    origin: Worlds,
    replica: Replica,
    /// By hash, the last to be used first.
    held: Mutex<VecDeque<(u128, Arc<Mutex<Lot>>)>>,
}

#[derive(Default)]
struct Lot {
    outline: Option<Arc<Outline>>,
    chunks: Chunks,
    /// Once it has all of them.
    worlds: Option<Arc<Worlds>>,
}

impl Lots {
    /// Adds the jobs that it serves.
    pub fn serve(store: Arc<Store>, jobs: &mut Jobs) -> Arc<Lots> {
        store.memory.folder.as_deref().inspect(|folder| store.archive.open_unnamed(folder));
        let origin = Worlds::first(store, Catalog::default());
        let lots = Arc::new(Lots { origin, replica: Replica::default(), held: Mutex::default() });
        let [to_supply, to_check, to_draw] = [(); 3].map(|()| lots.clone());
        jobs.add(move |job: Supply, control, reply| to_supply.supply(job, control)?.into_iter().try_for_each(reply));
        jobs.add(move |Check { lot }, control, reply| reply(to_check.worlds(lot, control)?.factor_rows(control)?));
        jobs.add(move |job: Draw, control, reply| to_draw.draw(job, control, reply));
        lots
    }

    /// Of a lot, which is grounded by then.
    pub fn worlds(&self, hash: u128, control: &Control) -> Result<Arc<Worlds>> {
        let worlds = control.lock(&self.lot(hash))?.worlds.clone();
        let worlds = worlds.ok_or_else(|| Code::CONNECTION_FAILURE.error("its lot has made way for others"))?;
        worlds.factor_rows(control)?;
        worlds.note_commit();
        Ok(worlds)
    }

    /// Of an outline that names no chunk.
    pub fn declarations(&self, outline: &Outline) -> Result<Catalog> {
        self.replica.catalog(outline, &Chunks::default())
    }

    fn lot(&self, hash: u128) -> Arc<Mutex<Lot>> {
        let mut held = self.held.lock();
        let known = held.iter().position(|(own, _)| *own == hash).and_then(|place| held.remove(place));
        let lot = known.map(|(_, lot)| lot).unwrap_or_default();
        held.push_front((hash, lot.clone()));
        held.truncate(MOST_LOTS);
        lot
    }

    fn supply(&self, supply: Supply, control: &Control) -> Result<Option<Lacks>> {
        let lot = self.lot(supply.lot);
        let Lot { outline, chunks, worlds } = &mut *control.lock(&lot)?;
        if worlds.is_some() {
            return Ok(None);
        }
        *outline = outline.take().or(supply.outline);
        let Some(outline) = outline else { return Ok(Some(Lacks::Outline)) };
        chunks.extend(self.replica.receive(&supply.chunks, &self.origin.store().memory)?);
        let mut lacking = self.replica.gather(outline, chunks);
        if !lacking.is_empty() {
            lacking.truncate(MOST_ASKED);
            return Ok(Some(Lacks::Chunks(lacking)));
        }
        *worlds = Some(self.origin.with_catalog(self.replica.catalog(outline, chunks)?).into());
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
