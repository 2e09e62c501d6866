//! Sixteen chains from scattered starts, each of which gives 64 worlds to a batch.

use itertools::Itertools;
use marginalia_base::{BATCH_WORLDS, Mask};
use rayon::prelude::*;
use smallvec::SmallVec;

use super::adjacency::Adjacency;
use super::groups::{Groups, Sightings};
use super::jump::Jump;
use super::moves::{Chain, Moves};
use super::scouts;
use super::start::{Gathering, settle, start};
use super::{Drawn, Emit};
use crate::chains::{CHAIN_WORLDS, FALSE_ALARMS, Judge, Mixing, above_median, spreads_of_chains};
use crate::exact::Spread;
use crate::lanes::{LANES, Lanes, each};
use crate::random::{Random, Stream};
use crate::request::{DRAFT, Failure, Stop, poll};
use crate::{Diagnosis, Graph, Method, Proposal, Request};

/// Kept worlds' worth of sweeps in which a chain settles, and then as many in which it forgets how.
pub(super) const SETTLING_WORLDS: usize = 12;
/// The most runs for a batch, the autocorrelation time that needs no other, and the most visits that a sweep of one
/// may make for each member.
const RUNS: usize = 5;
const GOOD_TIME: f64 = 1.6;
const MEAN_VISITS: usize = 20;
/// One run multiplies a member's visits by at most this, and does so with this chance though it mixes well.
const MOST_SHORTFALL: f64 = 12.0;
const NEEDLESS_VISITS: f64 = 1e-3;
/// A slow member's neighbours get its visits too, if they are at most this many.
const MOST_ANCHORS: usize = 32;
/// Fewer variables than this are swept on one thread.
const FEW_VARIABLES: u32 = 256;
/// No more effort is asked for beyond this level.
const LAST_EFFORT: u32 = 5;
/// Chains that were in different phases leave this many of their heaviest worlds as starts. A jump knows only one.
const HEAVY_STARTS: usize = 3;
/// Groups are learned from this many worlds of each chain, as it settles or in a run that mixed poorly.
const SIGHTED_WORLDS: usize = 4;
const DRAFT_SWEEPS: usize = 2;
const ANNEALED_CHAINS: usize = 4;
/// The inverse temperatures of annealing, for as many sweeps each as it takes to settle.
const COOLING: [f64; 4] = [1.0, 2.0, 5.0, 100.0];

/// The values that a variable took in one chain, and the worlds in which it had each.
type Trace = SmallVec<[(u32, u64); 1]>;

/// Most members are never in doubt. So if a batch mixes poorly, all the batches are drawn again with more visits to the
/// slow members. If its chains were in different phases, some start there from then on, and jumps weigh them. To
/// redraw only that batch would favour those that missed a sticky mode.
pub(super) fn draw(graph: &Graph, adjacency: &Adjacency, request: &Request, emit: &mut Emit) -> Drawn {
    let Request { options, effort, stop, seed, batches } = *request;
    let usual = 4usize.pow(effort.min(LAST_EFFORT));
    let random = &mut Random::new(seed, Stream::Tuning(effort));
    let mut schedule = Schedule {
        findings: scouts::explore(graph, adjacency, effort, random, stop)?,
        phases: Vec::new(),
        moves: if options.proposal == Proposal::Auto { Moves::All } else { Moves::Single },
        thinning: options.thinning.map_or(usual, |sweeps| sweeps.max(1) as usize),
        burn_in: options.burn_in.map_or(2 * SETTLING_WORLDS * usual, |sweeps| sweeps as usize),
        visits: vec![1; adjacency.len() as usize],
        sightings: Sightings::default(),
        jump: None,
    };
    let mut randoms = batches.iter().map(|&batch| Random::new(seed, Stream::Batch(batch))).collect_vec();
    let (mut drawn, mut runs_left) = (Vec::new(), if options.thinning.is_some() { 0 } else { RUNS - 1 });
    while let Some(random) = randoms.get_mut(drawn.len()) {
        let Some(traces) = Traces::new(adjacency, &schedule, random, stop)? else { return Ok(None) };
        let Verdict { mixing, slow, has_phases } = traces.judge(adjacency);
        let mut is_changed = false;
        if runs_left > 0 && has_phases && schedule.moves == Moves::All && schedule.jump.is_none() {
            schedule.phases = traces.extremes();
            schedule.jump = Jump::new(adjacency, [&schedule.phases[0], &schedule.phases[1]], random, stop)?;
            is_changed = schedule.jump.is_some();
        }
        if is_changed || runs_left > 0 && !slow.is_empty() && add_visits(adjacency, slow, &mut schedule.visits) {
            schedule.sightings.add(adjacency, &traces.worlds());
            runs_left -= 1;
            drawn.clear();
        } else {
            drawn.push((traces, mixing));
        }
    }
    let diagnose = |(index, (traces, mixing)): (usize, (Traces, Mixing))| {
        (0..adjacency.len()).for_each(|variable| emit(index, variable, &traces.spread(variable)));
        Diagnosis {
            method: if schedule.moves == Moves::All { Method::SplitMerge } else { Method::SingleSite },
            chains: LANES as u32,
            thinning: schedule.thinning as u32,
            effective_worlds: (BATCH_WORLDS as f64 / mixing.time) as f32,
            agree: mixing.agree,
            improvable: options.thinning.is_none() && effort < LAST_EFFORT,
        }
    };
    Ok(Some(drawn.into_iter().enumerate().map(diagnose).collect()))
}

/// One world from each chain, soon after its start.
pub(super) fn draft(adjacency: &Adjacency, request: &Request, emit: &mut Emit) -> Drawn {
    for (index, &batch) in request.batches.iter().enumerate() {
        let (mut random, mut worlds) = (Random::new(request.seed, Stream::Batch(batch)), Vec::new());
        for gathering in Gathering::SCATTERED.into_iter().cycle().take(LANES) {
            match start(adjacency, gathering, random.word(), DRAFT_SWEEPS, request.stop)? {
                Some(chain) => worlds.push(chain.state.world()),
                None if worlds.is_empty() => return Ok(None),
                None => break,
            }
        }
        let values = (0..worlds[0].len()).map(|at| each(|lane| worlds[lane % worlds.len()][at])).collect_vec();
        (0..).zip(spreads_of_chains(&values)).for_each(|(variable, spread)| emit(index, variable, &spread));
    }
    Ok(Some(vec![DRAFT; request.batches.len()]))
}

/// Multiplies the visits to slow members, and to their neighbours, which anchor their moves. Does nothing if they would be too many.
fn add_visits(adjacency: &Adjacency, slow: Vec<(u32, f64)>, before: &mut Vec<usize>) -> bool {
    let mut visits = before.clone();
    for (member, shortfall) in slow {
        let wanted = (before[member as usize] as f64 * shortfall.clamp(3.0, MOST_SHORTFALL)) as usize;
        let anchors = adjacency.links(member).filter(|_| adjacency.links[member].len() <= MOST_ANCHORS);
        anchors.chain([member]).for_each(|it| visits[it as usize] = wanted.max(visits[it as usize]));
    }
    let is_affordable = adjacency.members().map(|member| visits[member as usize]).sum::<usize>()
        <= MEAN_VISITS * adjacency.members().count().max(FEW_VARIABLES as usize);
    if is_affordable {
        *before = visits;
    }
    is_affordable
}

struct Schedule {
    moves: Moves,
    thinning: usize,
    burn_in: usize,
    /// For each variable, in a sweep.
    visits: Vec<usize>,
    /// Where scouts ended.
    findings: Vec<Vec<u32>>,
    /// If chains did not move between them, a light world and then heavy ones.
    phases: Vec<Vec<u32>>,
    /// In the runs that mixed poorly.
    sightings: Sightings,
    jump: Option<Jump>,
}

impl Schedule {
    /// Where each chain starts. There is always one of each scattered kind.
    fn gatherings(&self) -> Vec<Gathering<'_>> {
        let phases = self.phases.iter().map(|world| Gathering::World(world));
        let findings = self.findings.iter().map(|world| Gathering::World(world));
        let halves = self.jump.iter().flat_map(|_| [Gathering::Half(&self.phases[1]); LANES]);
        let known = phases.chain(findings.interleave(halves)).take(LANES - Gathering::SCATTERED.len());
        known.chain(Gathering::SCATTERED.into_iter().cycle()).take(LANES).collect()
    }
}

struct Verdict {
    /// Of the worst statistic.
    mixing: Mixing,
    /// The members that mix poorly, or whose paths do, each with the times more sweeps that it needs.
    slow: Vec<(u32, f64)>,
    /// Whether chains kept apart in their very log weights.
    has_phases: bool,
}

/// What each chain kept: each variable's trace, and each world's log weight.
struct Traces(Vec<(Vec<Trace>, Vec<f64>)>);

impl Traces {
    fn new(
        adjacency: &Adjacency,
        schedule: &Schedule,
        random: &mut Random,
        stop: Stop,
    ) -> Result<Option<Traces>, Failure> {
        let Schedule { moves, thinning, burn_in, ref visits, ref jump, .. } = *schedule;
        let together = if adjacency.len() < FEW_VARIABLES { LANES } else { 1 };
        let settle = |(gathering, seed): (Gathering, u64)| {
            let sighted = SIGHTED_WORLDS.min(burn_in / 2);
            let Some(mut chain) = start(adjacency, gathering, seed, burn_in / 2 - sighted, stop)? else {
                return Ok(None);
            };
            let mut worlds = vec![chain.state.world()];
            for _ in 0..sighted {
                advance(&mut chain, moves, 1, stop)?;
                worlds.push(chain.state.world());
            }
            Ok(Some(worlds))
        };
        let starts = schedule.gatherings().into_iter().map(|gathering| (gathering, random.word())).collect_vec();
        let settled = starts.into_par_iter().with_min_len(together).map(settle);
        let Some(settled) = settled.collect::<Result<Option<Vec<_>>, Failure>>()? else { return Ok(None) };

        let mut sightings = schedule.sightings.clone();
        let by_time = (0..settled[0].len()).flat_map(|time| settled.iter().map(move |worlds| worlds[time].clone()));
        sightings.add(adjacency, &by_time.collect_vec());
        let groups = if moves == Moves::All { Groups::new(adjacency, &sightings) } else { Groups::default() };
        let most_visits = visits.iter().copied().max().unwrap_or(1);
        let focus = (1..most_visits).flat_map(|pass| visits.iter().positions(move |&it| it > pass));
        let focus = focus.map(|member| member as u32).collect_vec();
        let due = |pass| groups.iter().filter(move |group| group.members.iter().all(|&it| visits[it as usize] > pass));
        let (slow_groups, groups) = ((1..most_visits).flat_map(due).collect_vec(), groups.iter().collect_vec());
        let run = |(worlds, seed): (Vec<Vec<u32>>, u64)| {
            let mut chain = Chain::in_world(adjacency, &worlds[worlds.len() - 1], Random::new(seed, Stream::Search));
            (chain.focus, chain.groups, chain.jump) = (&focus, &groups, jump.as_ref());
            // Any group may be stuck where its chain began.
            (chain.slow_groups, chain.carried_groups) = (&slow_groups, &groups);
            advance(&mut chain, moves, burn_in / 2, stop)?;
            chain.carried_groups = &slow_groups;
            let (mut traces, mut weights) = (vec![Trace::new(); adjacency.len() as usize], Vec::new());
            for time in 0..CHAIN_WORLDS {
                advance(&mut chain, moves, thinning, stop)?;
                weights.push(chain.state.log_weight());
                for (trace, value) in traces.iter_mut().zip(chain.state.world()) {
                    match trace.iter_mut().find(|taken| taken.0 == value) {
                        Some(taken) => taken.1 |= 1 << time,
                        None => trace.push((value, 1 << time)),
                    }
                }
            }
            Ok((traces, weights))
        };
        let starts = settled.into_iter().map(|worlds| (worlds, random.word())).collect_vec();
        let chains = starts.into_par_iter().with_min_len(together).map(run);
        Ok(Some(Traces(chains.collect::<Result<_, Failure>>()?)))
    }

    fn world(&self, lane: usize, time: usize) -> Vec<u32> {
        let taken = self.0[lane].0.iter().flatten().filter(|(_, worlds)| worlds >> time & 1 == 1);
        taken.map(|(value, _)| *value).collect()
    }

    /// Some of each chain.
    fn worlds(&self) -> Vec<Vec<u32>> {
        let times = (0..CHAIN_WORLDS).step_by(SIGHTED_WORLDS);
        times.cartesian_product(0..LANES).map(|(time, lane)| self.world(lane, time)).collect()
    }

    /// Typical worlds of the lightest chain and then of the heaviest: each one's median by weight.
    fn extremes(&self) -> Vec<Vec<u32>> {
        let median = |(lane, (_, weights)): (usize, &(Vec<Trace>, Vec<f64>))| {
            let times = (0..CHAIN_WORLDS).sorted_by(|&a, &b| weights[a].total_cmp(&weights[b])).collect_vec();
            let time = times[CHAIN_WORLDS / 2];
            (weights[time], self.world(lane, time))
        };
        let mut worlds = self.0.iter().enumerate().map(median).sorted_by(|a, b| a.0.total_cmp(&b.0)).map(|it| it.1);
        worlds.next().into_iter().chain(worlds.rev().take(HEAVY_STARTS)).collect()
    }

    fn spread(&self, variable: u32) -> Spread {
        let traces = self.0.iter().map(|chain| &chain.0[variable as usize]).enumerate();
        let taken = traces.flat_map(|(lane, trace)| trace.iter().map(move |&(value, worlds)| (value, lane, worlds)));
        let mut spread = Spread::new();
        for (value, lane, worlds) in taken.sorted_unstable() {
            spread.extend(spread.last().is_none_or(|last| last.0 != value).then_some((value, Mask::NONE)));
            spread.last_mut().expect("just pushed").1.0[lane] = worlds;
        }
        spread
    }

    fn judge(&self, adjacency: &Adjacency) -> Verdict {
        let watched = |variable| self.spread(variable).into_iter().map(move |(_, worlds)| (variable, worlds));
        let (owners, mut statistics): (Vec<u32>, Vec<Mask>) =
            (0..adjacency.len()).flat_map(watched).filter(|it| Judge::watches(&it.1)).unzip();
        statistics
            .push(above_median(&(0..CHAIN_WORLDS).map(|time| Lanes(each(|lane| self.0[lane].1[time]))).collect_vec()));
        let (judge, keener) = (Judge::new(&statistics, FALSE_ALARMS), Judge::new(&[], NEEDLESS_VISITS));
        let (mixing, has_phases) = (judge.all(&statistics), !judge.all(&statistics[owners.len()..]).agree);
        let mut shortfalls = vec![1.0f64; adjacency.len() as usize];
        for (variable, statistic) in owners.into_iter().zip(statistics.chunks(1)) {
            shortfalls[variable as usize] = keener.all(statistic).shortfall().max(shortfalls[variable as usize]);
        }
        let slow = adjacency.members().map(|member| {
            let steps = adjacency.paths_of[member].iter().flat_map(|&path| &adjacency.paths[path as usize]);
            let variables = steps.map(|step| step.variable).chain([member]);
            (member, variables.map(|variable| shortfalls[variable as usize]).fold(1.0, f64::max))
        });
        let is_poor = !mixing.agree || mixing.time > GOOD_TIME;
        Verdict { mixing, slow: slow.filter(|it| is_poor && it.1 > 1.0).collect(), has_phases }
    }
}

/// The best world of a few chains that are cooled until they stop.
pub(super) fn anneal(adjacency: &Adjacency, seed: u64, stop: Stop) -> Result<Option<Vec<u32>>, Failure> {
    let cool = |(number, gathering): (usize, Gathering)| {
        let Some(mut chain) = start(adjacency, gathering, seed ^ number as u64, SETTLING_WORLDS, stop)? else {
            return Ok(None);
        };
        COOLING.into_iter().try_for_each(|beta| settle(&mut chain, beta, Moves::Eager, SETTLING_WORLDS, stop))?;
        Ok(Some((chain.state.log_weight(), chain.state.world())))
    };
    let worlds = Gathering::SCATTERED
        .into_par_iter()
        .take(ANNEALED_CHAINS)
        .enumerate()
        .map(cool)
        .collect::<Result<Vec<_>, Failure>>()?;
    Ok(worlds.into_iter().flatten().max_by(|a, b| a.0.total_cmp(&b.0)).map(|best| best.1))
}

/// Whether a quick search finds a possible world.
pub(super) fn find(adjacency: &Adjacency, stop: Stop) -> Result<Option<()>, Failure> {
    Ok(start(adjacency, Gathering::Nothing, 0, 0, stop)?.map(drop))
}

pub(super) fn advance(chain: &mut Chain, moves: Moves, sweeps: usize, stop: Stop) -> Result<(), Failure> {
    for _ in 0..sweeps {
        poll(stop)?;
        chain.sweep(moves);
    }
    Ok(())
}
