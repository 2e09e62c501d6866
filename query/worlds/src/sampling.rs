//! Drawing the worlds that are asked for and are not kept.
//!
//! Every component is first drawn with little effort, so that some answer exists early. Then, while time remains, those
//! that are read and whose diagnosis is poor are drawn again with more. If time runs out before there is a first batch,
//! what it lacks is drafted.
//!
//! Effort belongs to the component, not to the batch. To redraw only the batches that look poor would keep those that
//! missed a sticky mode. So one poor batch makes a pilot of all that are at hand, and later ones start at the new effort.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use foldhash::{HashMap, HashSet};
use itertools::Itertools;
use marginalia_base::{Control, Progress, Result, in_parallel};
use marginalia_grounding::ColumnId;
use marginalia_planner::tables::RowSet;
use marginalia_sampler::calibration::Tilts;
use marginalia_sampler::{Failure, Request};
use rayon::prelude::*;

use crate::allotment::Allotment;
use crate::batch::Batch;
use crate::component::Component;
use crate::draws::{Builder, Drawn, Draws, span};
use crate::graph::Graph;
use crate::request::{Budget, Reads, Source, is_read};
use crate::shard::{Shard, origin};
use crate::store::Store;

/// Enough for one batch to meet the default tolerance.
const ENOUGH_EFFECTIVE_WORLDS: f32 = 640.0;
/// Enough for a tolerance of 0.001. Later batches are seldom asked for twice.
const MOST_KEPT_BATCHES: u32 = 256;
/// Before it is drafted, the first batch may take this long whatever the time budget, and as much again for each of these many cells.
const FIRST_BATCH_TIME: Duration = Duration::from_secs(1);
const FIRST_BATCH_CELLS: f64 = 25_000.0;
const SHARDS_PER_THREAD: usize = 32;
/// After this much effort, a search for a first possible world is given up.
const MOST_SEARCH_EFFORT: u32 = 2;

pub struct Sampler<'a> {
    store: &'a Store,
    graph: &'a Graph,
    control: &'a Control,
    deadline: Instant,
    source: Source,
    reads: Reads,
    shards: Vec<&'a Arc<Shard>>,
}

/// A shard's draws for each of the batches at hand, as far as they exist.
type Held = Vec<Option<Arc<Draws>>>;

impl<'a> Sampler<'a> {
    pub fn new(store: &'a Store, graph: &'a Graph, reads: &Reads, source: Source, budget: Budget<'a>) -> Result<Self> {
        let (reads, Budget { control, deadline }) = (graph.must_draw(reads)?, budget);
        Ok(Sampler { store, graph, control, deadline, source, shards: graph.shards_of(&reads), reads })
    }

    pub fn draw(&self, numbers: Range<u32>, allotment: Option<&Allotment>) -> Result<Vec<Batch>> {
        let now = Instant::now();
        let fetched = allotment.map(|allotment| self.fetch(allotment, numbers.clone())).transpose()?;
        let round = Round {
            fetched: fetched.unwrap_or_default(),
            sampler: self,
            asked_at: now,
            keep: numbers.start < MOST_KEPT_BATCHES && self.make_room(now),
            deadline: if numbers.start == 0 { self.first_deadline() } else { self.deadline },
            numbers: numbers.collect(),
        };
        let mut held: Vec<Held> = vec![vec![None; round.numbers.len()]; self.shards.len()];
        round.pass(&mut held, 0)?;
        let mut is_whole = held.iter().flatten().all(Option::is_some);
        for (shard, held) in self.shards.iter().zip(&mut held) {
            is_whole = is_whole && round.find_missing(shard, held)?;
        }
        if !is_whole {
            if round.numbers[0] > 0 {
                return Ok(Vec::new());
            }
            // A draft is never kept, so whoever has more time draws the worlds that the seed stands for.
            let draft = |(shard, held): (&&Arc<Shard>, &Held)| Ok(((*shard).clone(), round.draft(shard, held)?));
            let parts = in_parallel(|| self.shards.par_iter().zip(&held).map(draft).collect::<Result<_>>())?;
            let mut draft = Batch::new(0, parts, &self.reads, false, now, &self.store.memory);
            draft.is_draft = true;
            return Ok(vec![draft]);
        }
        let mut effort = 1;
        while Instant::now() < self.deadline
            && self.shards.iter().zip(&held).any(|(shard, held)| round.needs(shard, held, u32::MAX))
        {
            round.pass(&mut held, effort)?;
            effort += 1;
        }
        let batch = |(index, &number): (usize, &u32)| {
            let parts =
                self.shards.iter().zip(&held).filter_map(|(&shard, held)| Some((shard.clone(), held[index].clone()?)));
            let is_kept = round.keep || self.shards.iter().all(|shard| shard.complete(self.source, number).is_some());
            Batch::new(number, parts.collect(), &self.reads, is_kept, now, &self.store.memory)
        };
        Ok(round.numbers.iter().enumerate().map(batch).collect())
    }

    /// Has the workers draw the shards of which nothing is at hand, if those are many.
    fn fetch(&self, allotment: &Allotment, numbers: Range<u32>) -> Result<Fetched> {
        let (Store { archive, memory, .. }, mut fetched) = (self.store, Fetched::default());
        let lacks = |shard: &Shard, number: u32| {
            let components = shard.components.iter().map(Arc::as_ref).collect_vec();
            shard.kept(self.source, number).is_empty()
                && (!self.is_archived(number) || archive.recall(&components, &memory.cache).is_empty())
        };
        let lacking = self.shards.iter().filter(|shard| numbers.clone().any(|number| lacks(shard, number)));
        let ranges = lacking.flat_map(|shard| &shard.ranges).collect_vec();
        let narrowed = |(column, rows): &(ColumnId, Arc<RowSet>)| {
            let own = ranges.iter().filter(|range| range.column == *column).flat_map(|range| range.rows.clone());
            (*column, Arc::new(own.collect::<RowSet>().intersection(rows)))
        };
        let reads: Reads = self.reads.iter().map(narrowed).collect();
        if self.store.extent_if_large(&reads).is_some() {
            let budget = Budget { control: self.control, deadline: self.deadline };
            allotment.draw(self.store, (&reads, self.source, numbers), budget, |sent| {
                let (number, span, mut draws) = (sent.batch, sent.span, sent.into_draws(&memory.cache));
                self.is_archived(number).then(|| archive.keep(&mut draws, span, &memory.cache));
                fetched.entry((number, origin(span[0]))).or_default().push(draws.into());
            })?;
        }
        Ok(fetched)
    }

    fn is_archived(&self, batch: u32) -> bool {
        batch == 0 && self.source == Source::default()
    }

    fn first_deadline(&self) -> Instant {
        let cells: usize = self.shards.iter().map(|shard| shard.cells).sum();
        self.deadline.max(Instant::now() + FIRST_BATCH_TIME.mul_f64(1.0 + cells as f64 / FIRST_BATCH_CELLS))
    }

    /// A query that outgrows the cache keeps its first batches, where evicting its own would leave it none to reuse.
    fn make_room(&self, now: Instant) -> bool {
        let cache = &self.store.memory.cache;
        self.shards.iter().for_each(|shard| shard.note_use(now));
        cache.make_room(now) || {
            self.shards.iter().for_each(|shard| shard.keep_only(Some(self.source)));
            cache.make_room(now)
        }
    }
}

/// What workers have drawn, by batch and [`origin`].
type Fetched = HashMap<(u32, (ColumnId, usize)), Vec<Arc<Draws>>>;

struct Round<'a> {
    fetched: Fetched,
    sampler: &'a Sampler<'a>,
    asked_at: Instant,
    numbers: Vec<u32>,
    keep: bool,
    /// For having any draws at all.
    deadline: Instant,
}

impl Round<'_> {
    /// Gives every shard its draws if `effort` is 0, and else draws poor components again with that effort.
    fn pass(&self, held: &mut [Held], effort: u32) -> Result<()> {
        let Sampler { control, shards, .. } = self.sampler;
        let deadline = if effort > 0 { self.sampler.deadline } else { self.deadline };
        let mut waiting: Vec<(&Shard, &mut Held)> = shards.iter().map(|shard| &***shard).zip(held).collect();
        waiting.retain_mut(|(shard, held)| self.refresh(shard, held, effort));
        let (task, total) = (if effort == 0 { "sampling" } else { "sampling hard components" }, waiting.len() as u64);
        while !waiting.is_empty() && Instant::now() < deadline {
            control.progress(Progress { task, done: total - waiting.len() as u64, total });
            let mut claims = Vec::new();
            let most = SHARDS_PER_THREAD * rayon::current_num_threads();
            let wave = waiting.extract_if(.., |&mut (shard, _)| {
                claims.len() < most && shard.claim.try_lock().map(|claim| claims.push(claim)).is_some()
            });
            let wave: Vec<(&Shard, &mut Held)> = wave.collect();
            if wave.is_empty() {
                control.lock_until(&waiting[0].0.claim, Some(deadline))?;
                waiting.retain_mut(|(shard, held)| self.refresh(shard, held, effort));
            }
            let work = |(shard, held): (&Shard, &mut Held)| match effort {
                _ if !self.refresh(shard, held, effort) => Ok(()),
                0 => self.fill(shard, held),
                _ => self.improve(shard, held, effort),
            };
            in_parallel(|| wave.into_par_iter().with_max_len(1).try_for_each(work))?;
            control.check()?;
        }
        Ok(())
    }

    /// Takes up what is kept, which another caller may have drawn meanwhile. Tells whether there is work left.
    fn refresh(&self, shard: &Shard, held: &mut Held, effort: u32) -> bool {
        for (held, &number) in held.iter_mut().zip(&self.numbers).filter(|(held, _)| self.keep || held.is_none()) {
            *held = shard.complete(self.sampler.source, number).or(held.take());
        }
        self.needs(shard, held, effort)
    }

    fn needs(&self, shard: &Shard, held: &Held, effort: u32) -> bool {
        held.iter().any(|draws| draws.as_ref().is_none_or(|draws| self.poor(shard, draws, effort).next().is_some()))
    }

    /// The components that should be drawn again, and have had less effort than this.
    fn poor(&self, shard: &Shard, draws: &Draws, effort: u32) -> impl Iterator<Item = usize> {
        draws.weak.iter().copied().filter(move |&weak| {
            let Drawn { effort: spent, diagnosis, .. } = draws.drawn[weak];
            let is_poor = !diagnosis.agree || diagnosis.effective_worlds < ENOUGH_EFFECTIVE_WORLDS;
            is_poor && diagnosis.improvable && spent < effort && self.is_read(&shard.components[weak])
        })
    }

    /// Draws that may hold some of its components.
    fn at_hand(&self, shard: &Shard, number: u32) -> Vec<Arc<Draws>> {
        let fetched = self.fetched.get(&(number, origin(shard.components[0].first_cell())));
        fetched.into_iter().flatten().cloned().chain(shard.kept(self.sampler.source, number)).collect()
    }

    fn fill(&self, shard: &Shard, held: &mut Held) -> Result<()> {
        let mut sources = self.numbers.iter().map(|&number| self.at_hand(shard, number)).collect_vec();
        if self.sampler.is_archived(self.numbers[0]) && held[0].is_none() {
            let known: HashSet<u128> = sources[0].iter().flat_map(|draws| &draws.drawn).map(|it| it.hash).collect();
            let lacking = shard.components.iter().filter(|it| !known.contains(&it.hash)).map(Arc::as_ref).collect_vec();
            let store = self.sampler.store;
            sources[0].splice(..0, store.archive.recall(&lacking, &store.memory.cache));
        }
        let inherited =
            |sources: &Vec<Arc<Draws>>| sources.iter().flat_map(|draws| &draws.drawn).map(|drawn| drawn.hash).collect();
        let inherited: Vec<HashSet<u128>> = sources.iter().map(inherited).collect();
        let mut jobs: BTreeMap<Vec<usize>, Vec<&Component>> = BTreeMap::new();
        for component in &shard.components {
            let lacking =
                (0..held.len()).filter(|&batch| held[batch].is_none() && !inherited[batch].contains(&component.hash));
            jobs.entry(lacking.collect()).or_default().push(component);
        }
        let earlier = self.numbers[0].checked_sub(1).and_then(|number| shard.complete(self.sampler.source, number));
        let raised = earlier.iter().flat_map(|draws| &draws.drawn).filter(|drawn| drawn.effort > 0);
        let efforts: HashMap<u128, u32> = raised.map(|drawn| (drawn.hash, drawn.effort)).collect();
        let effort = |component: &Component| {
            efforts.get(&component.hash).copied().filter(|_| self.is_read(component)).unwrap_or(0)
        };
        for (batches, components) in jobs.into_iter().filter(|(batches, _)| !batches.is_empty()) {
            let Some(drawn) = self.draw(&components, &batches, &effort, Some(self.deadline))? else { return Ok(()) };
            batches.into_iter().zip(drawn).for_each(|(batch, draws)| sources[batch].push(draws));
        }
        for (batch, sources) in sources.iter().enumerate() {
            if held[batch].is_none() {
                self.store(shard, held, batch, sources)?;
            }
        }
        Ok(())
    }

    fn improve(&self, shard: &Shard, held: &mut Held, effort: u32) -> Result<()> {
        let poor = held.iter().flatten().flat_map(|draws| self.poor(shard, draws, effort));
        let lacking = |component: usize| {
            (component, held.iter().flatten().positions(|draws| draws.drawn[component].effort < effort).collect())
        };
        let jobs = poor.map(lacking).collect();
        self.redraw(shard, held, jobs, effort, self.sampler.deadline).map(drop)
    }

    /// Draws the components that are read here, but that an earlier query could do without. False if time ran out.
    fn find_missing(&self, shard: &Shard, held: &mut Held) -> Result<bool> {
        let mut jobs: BTreeMap<usize, Vec<usize>> = BTreeMap::new();
        for (batch, draws) in held.iter().flatten().enumerate() {
            let missing =
                draws.weak.iter().filter(|&&at| draws.drawn[at].is_missing && self.is_read(&shard.components[at]));
            missing.for_each(|&component| jobs.entry(component).or_default().push(batch));
        }
        Ok(jobs.is_empty() || self.redraw(shard, held, jobs, 0, self.deadline)?)
    }

    /// The first batch of a shard, with drafts of the components that have no worlds yet.
    fn draft(&self, shard: &Shard, held: &Held) -> Result<Arc<Draws>> {
        let mut sources = held[0].clone().map_or_else(|| self.at_hand(shard, 0), |draws| vec![draws]);
        let drawn = sources.iter().flat_map(|draws| &draws.drawn);
        let is_missing: HashMap<u128, bool> = drawn.map(|drawn| (drawn.hash, drawn.is_missing)).collect();
        let lacking = shard.components.iter().filter(|component| is_missing.get(&component.hash) != Some(&false));
        let lacking = lacking.map(Arc::as_ref).collect_vec();
        if !lacking.is_empty() {
            sources.extend(self.draw(&lacking, &[0], &|_| 0, None)?.into_iter().flatten());
        }
        Draws::merge(&shard.components, &sources, &self.sampler.store.memory.cache)
    }

    /// Some batches of each of some components. False if the deadline came first for any.
    fn redraw(
        &self,
        shard: &Shard,
        held: &mut Held,
        jobs: BTreeMap<usize, Vec<usize>>,
        effort: u32,
        deadline: Instant,
    ) -> Result<bool> {
        let redraw = |(&component, batches): (&usize, &Vec<usize>)| {
            self.draw(&[&shard.components[component]], batches, &|_| effort, Some(deadline))
        };
        let redrawn = jobs.par_iter().map(redraw).collect::<Result<Vec<_>>>()?;
        let is_whole = redrawn.iter().all(Option::is_some);
        let mut sources: Vec<Vec<Arc<Draws>>> = held.iter().map(|draws| Vec::from_iter(draws.clone())).collect();
        for (batches, drawn) in jobs.into_values().zip(redrawn) {
            batches.into_iter().zip(drawn.into_iter().flatten()).for_each(|(batch, draws)| sources[batch].push(draws));
        }
        sources.iter().enumerate().try_for_each(|(batch, sources)| self.store(shard, held, batch, sources))?;
        Ok(is_whole)
    }

    fn is_read(&self, component: &Component) -> bool {
        is_read(&component.ranges, &self.sampler.reads)
    }

    fn store(&self, shard: &Shard, held: &mut Held, batch: usize, sources: &[Arc<Draws>]) -> Result<()> {
        let Store { overflow, memory, .. } = self.sampler.store;
        let mut draws = Draws::merge(&shard.components, sources, &memory.cache)?;
        if let Some((merged, span)) = Arc::get_mut(&mut draws).zip(span(&shard.components))
            && self.sampler.is_archived(self.numbers[batch])
            && !memory.cache.make_room(self.asked_at)
        {
            overflow.keep(merged, span, &memory.cache);
        }
        if self.keep || draws.is_archived() || !shard.kept(self.sampler.source, self.numbers[batch]).is_empty() {
            shard.keep(self.sampler.source, self.numbers[batch], draws.clone());
        }
        held[batch] = Some(draws);
        Ok(())
    }

    /// Some of the batches at hand, for some components. `None` if the deadline came first. With no deadline, as it
    /// has passed, they are drafts.
    fn draw(
        &self,
        components: &[&Component],
        batches: &[usize],
        effort: &dyn Fn(&Component) -> u32,
        deadline: Option<Instant>,
    ) -> Result<Option<Vec<Arc<Draws>>>> {
        let Sampler { store, control, source, graph, .. } = self.sampler;
        let numbers: Vec<u32> = batches.iter().map(|&batch| self.numbers[batch]).collect();
        let stop = || control.check().is_err() || deadline.is_some_and(|deadline| Instant::now() >= deadline);
        // No seed that a user can name gives the worlds that are drawn without one.
        let seed = source.seed.map_or(0, |seed| seed.wrapping_mul(0x9e37_79b9_7f4a_7c15) ^ 0x5851_f42d_4c95_7f2d);
        let mut builders: Vec<Builder> = numbers.iter().map(|_| Builder::default()).collect();
        let draw = if deadline.is_some() { marginalia_sampler::draw } else { marginalia_sampler::draft };
        let mut tilts = numbers.iter().map(|&batch| Tilts::new(source.model_error, seed, batch)).collect_vec();
        for component in components {
            let fits = component.check_fits(store.executor.memory_bytes());
            if (deadline.is_none() || fits.is_err()) && !self.is_read(component) {
                builders.iter_mut().for_each(|builder| builder.add_missing(component));
                continue;
            }
            fits?;
            let (effort, subgraph) = (effort(component), component.subgraph()?);
            let mut request = Request { options: source.options, seed, effort, batches: &numbers, stop: &stop };
            while let Err(failure) = Builder::draw(&mut builders, (component, &subgraph), draw, &request, &mut tilts) {
                match failure {
                    Failure::Stopped => return control.check().map(|()| None),
                    _ if !self.is_read(component) => {
                        builders.iter_mut().for_each(|builder| builder.add_missing(component));
                        break;
                    }
                    Failure::NotFound { .. }
                        if request.effort < effort + MOST_SEARCH_EFFORT && Instant::now() < self.sampler.deadline =>
                    {
                        request.effort += 1
                    }
                    failure => return Err(subgraph.explain(&failure, &graph.catalog)),
                }
            }
        }
        store.components_sampled.fetch_add((components.len() * numbers.len()) as u64, Ordering::Relaxed);
        let cells = components.iter().map(|component| component.len()).sum();
        let finish = |(builder, number): (Builder, u32)| {
            let mut draws = builder.finish(cells, &store.memory.cache);
            if let Some(span) = span(components).filter(|_| self.sampler.is_archived(number) && deadline.is_some()) {
                store.archive.keep(&mut draws, span, &store.memory.cache);
            }
            Arc::new(draws)
        };
        Ok(Some(builders.into_iter().zip(numbers).map(finish).collect()))
    }
}
