//! Looks for modes with *scouts*: short chains from `lures`, whose worlds are thrown away.
//!
//! Each scout settles, and is then watched for a few sweeps, which give a likeness of where it is. It has found a new
//! mode if no known likeness explains its last world nearly as well as its own. Later scouts start from *grafts*, one
//! mode with a region of another, and from other worlds, until they find nothing new. A glass has more modes than can be
//! listed, and so has a graph whose parts each have their own: there the search is given up.

use itertools::Itertools;

use super::adjacency::Adjacency;
use super::growth::Growth;
use super::lures::{self, COLD, FREE_SWEEPS, Lure, SETTLING_SWEEPS, Settling, WATCHED_SWEEPS};
use super::moves::jump::{Jump, Likeness, log_chance};
use super::moves::local;
use super::state::State;
use super::ties::Ties;
use crate::lanes::{LANES, Lanes, each, vectorized};
use crate::ragged::Ragged;
use crate::random::Random;
use crate::request::{Failure, Stop, poll};
use crate::search::Search;

/// A known likeness explains a world unless the scout's own does better by this many nats.
const NOVEL: f64 = 4.0;
/// A mode has no weight if it seems lighter than another by this many nats.
const NEGLIGIBLE: f64 = 12.0;
/// All modes are taken to be known once two rounds for each, or this many, find none in a row. They are
/// not, once the most rounds have found some.
const QUIET_ROUNDS: usize = 16;
const MOST_FRUITFUL_ROUNDS: usize = 6;
/// The most modes that are kept, and the most chances in all their likenesses.
const MOST_MODES: usize = 256;
const MOST_CHANCES: usize = 1 << 23;
/// So many chains start in known modes, and of those at least so many in the heaviest. The rest start where the last
/// scouts ended, known or not.
const MODE_STARTS: usize = 12;
const HEAVIEST_STARTS: usize = 4;

struct Mode {
    world: Vec<u32>,
    /// For each value of each variable, the sum of its conditional probabilities in all the watched sweeps.
    sums: Ragged<f64>,
    likeness: Likeness,
    /// The logarithm of its total weight, roughly: that of its world, over the chance of that world within it.
    mass: f64,
}

pub(super) struct Findings {
    /// Where chains should start.
    pub worlds: Vec<Vec<u32>>,
    pub jumps: Vec<Jump>,
}

/// `work` bounds the search for each scout's possible world. Failing that, it starts from one of `known`.
pub(super) fn explore(
    adjacency: &Adjacency,
    (search, work): (&mut Search, usize),
    known: &[Vec<u32>],
    effort: u32,
    random: &mut Random,
    stop: Stop,
) -> Result<Findings, Failure> {
    let ties = Ties::new(adjacency);
    let hubs = ties.hubs();
    let most = (MOST_CHANCES / adjacency.mrf.priors.items.len()).clamp(LANES, MOST_MODES);
    let mut scouts = Scouts { adjacency, search, work, known, most, modes: Vec::new(), last: Vec::new(), stop };
    for lures in lures::all(adjacency.mrf, &hubs, random, stop)?.chunks(LANES) {
        scouts.send(lures, random)?;
    }
    let is_complete = scouts.exhaust(&ties, random)?;
    if is_complete {
        scouts.modes.truncate(scouts.heavy().max(LANES));
    } else {
        spread_out(&mut scouts.modes);
    }

    let Scouts { modes, last, .. } = scouts;
    let worlds = modes.iter().take(MODE_STARTS).map(|mode| mode.world.clone()).chain(last).take(LANES).collect();
    let mut jumps = Vec::new();
    if modes.len() > 1 && (!is_complete || effort > 0) {
        jumps.extend(hubs.iter().map(|&hub| Jump::of_hub(adjacency, hub)));
    }
    // Jumps among only some of the modes would gather the chains there, where they would agree.
    if modes.len() > 1 && is_complete {
        // Masses are rough, so a mode that seems light is proposed more often than it seems to deserve.
        let (heaviest, floor) = (modes[0].mass, 0.25 / modes.len() as f64);
        let share = |mode: Mode| ((((mode.mass - heaviest) / 2.0).exp() + floor).ln(), mode.likeness);
        jumps.push(Jump::among(adjacency, modes.into_iter().map(share).collect()));
    }
    Ok(Findings { worlds, jumps })
}

/// After the heaviest few, puts first the modes that bring new values to the variables on which those before them are
/// most alike. The heaviest alone may all be alike in some region, where chains would then agree for no reason.
fn spread_out(modes: &mut [Mode]) {
    let distances = |a: &Mode, b: &Mode| a.likeness.distances(&b.likeness).collect_vec();
    // For each mode and variable, the distance from the nearest start; and for each variable, the sum of the starts' own.
    let mut gaps = modes.iter().map(|mode| distances(mode, &modes[0])).collect_vec();
    let mut variety = vec![0.0; gaps[0].len()];
    for next in 1..MODE_STARTS.min(modes.len()) {
        let novelty = |gaps: &Vec<f64>| -> f64 {
            gaps.iter().zip(&variety).map(|(gap, variety): (&f64, &f64)| (gap / (1.0 + variety)).powi(4)).sum()
        };
        if next >= HEAVIEST_STARTS {
            // Of those that are about as new as any, the heaviest.
            let novelties = gaps[next..].iter().map(novelty).collect_vec();
            let enough = novelties.iter().copied().fold(0.0, f64::max) / 2.0;
            let chosen = next + novelties.iter().position(|&novelty| novelty >= enough).unwrap_or(0);
            modes[next..=chosen].rotate_right(1);
            gaps[next..=chosen].rotate_right(1);
        }
        variety.iter_mut().zip(&gaps[next]).for_each(|(variety, gap)| *variety += gap);
        for (mode, gaps) in modes.iter().zip(&mut gaps).skip(next + 1) {
            gaps.iter_mut().zip(distances(mode, &modes[next])).for_each(|(gap, own)| *gap = gap.min(own));
        }
    }
}

struct Scouts<'a, 's> {
    adjacency: &'a Adjacency<'a>,
    search: &'a mut Search<'s>,
    work: usize,
    known: &'a [Vec<u32>],
    most: usize,
    /// The heaviest come first.
    modes: Vec<Mode>,
    /// Where the latest scouts ended.
    last: Vec<Vec<u32>>,
    stop: Stop<'a>,
}

impl Scouts<'_, '_> {
    /// How many of the modes have weight.
    fn heavy(&self) -> usize {
        self.modes.partition_point(|mode| mode.mass >= self.modes[0].mass - NEGLIGIBLE)
    }

    /// Sends scouts from near the heavy modes, and from anywhere. Returns whether they ceased to find new modes.
    fn exhaust(&mut self, ties: &Ties, random: &mut Random) -> Result<bool, Failure> {
        let (mrf, mut quiet, mut fruitful) = (self.adjacency.mrf, 0, 0);
        let growth = Growth::new(mrf);
        while quiet < (2 * self.modes.len() - 1).min(QUIET_ROUNDS) {
            let lure = |lane: usize| {
                Ok(match lane {
                    0..3 => Lure { wanted: Vec::new(), settling: Settling::Cold },
                    3 => lures::grown(&growth, random),
                    4..7 if let Some(lure) = lures::aimed(mrf, random, self.stop)? => lure,
                    4..8 => self.mutant(random),
                    _ => self.graft(ties, random),
                })
            };
            let lures: Vec<Lure> = (0..LANES).map(lure).collect::<Result<_, Failure>>()?;
            let new = self.send(&lures, random)?;
            // A scout that was caught on its way between modes is no sign of more.
            if new.len() > 1 || new.iter().any(|&mass| mass >= self.modes[0].mass - NEGLIGIBLE) {
                (quiet, fruitful) = (0, fruitful + 1);
            } else {
                quiet += 1;
            }
            if fruitful == MOST_FRUITFUL_ROUNDS {
                return Ok(false);
            }
        }
        Ok(self.heavy() < self.most)
    }

    /// A heavy mode, but for some variables.
    fn mutant(&self, random: &mut Random) -> Lure {
        let (host, kept) = (&self.modes[random.below(self.heavy().max(1))], random.uniform().sqrt());
        let wanted = (0..).zip(host.world.iter().copied()).filter(|_| random.uniform() < kept).collect();
        Lure { wanted, settling: Settling::Free }
    }

    /// A heavy mode, but for a region where another differs. That may be light as a whole, and still best there.
    fn graft(&self, ties: &Ties, random: &mut Random) -> Lure {
        let host = random.below(self.heavy().max(1));
        let donor = (host + 1 + random.below(self.modes.len() - 1)) % self.modes.len();
        let (host, donor) = (&self.modes[host], &self.modes[donor]);
        let first = random.choose(&mut host.likeness.distances(&donor.likeness).map(f64::ln).collect_vec());
        let mut wanted = (0..).zip(host.world.iter().copied()).collect_vec();
        for variable in ties.region(first as u32, random) {
            wanted[variable as usize].1 = donor.likeness.draw(variable, random.uniform());
        }
        Lure { wanted, settling: Settling::Free }
    }

    /// Sends a scout in each lane, and returns the masses of the new modes that they found.
    fn send(&mut self, lures: &[Lure], random: &mut Random) -> Result<Vec<f64>, Failure> {
        let (adjacency, priors) = (self.adjacency, &self.adjacency.mrf.priors);
        let lures = lures.iter().cycle().take(LANES).collect_vec();
        let worlds: Vec<_> = lures.iter().map(|lure| self.world(lure, random)).try_collect()?;
        let mut state = State::of_worlds(adjacency, &worlds);
        let mut held = vec![[false; LANES]; state.values.len()];
        for (lane, lure) in lures.iter().enumerate().filter(|(_, lure)| lure.settling == Settling::Held) {
            lure.wanted.iter().for_each(|&(variable, _)| held[variable as usize][lane] = true);
        }
        let coldness = Lanes(each(|lane| if lures[lane].settling == Settling::Cold { COLD } else { 1.0 }));
        let mut sums = priors.like(Lanes::ZERO);
        for sweep in 0..SETTLING_SWEEPS + FREE_SWEEPS + WATCHED_SWEEPS + 1 {
            poll(self.stop)?;
            match sweep.checked_sub(SETTLING_SWEEPS).map(|free| free.checked_sub(FREE_SWEEPS)) {
                None => settle(&mut state, adjacency, &held, coldness, random),
                Some(Some(0..WATCHED_SWEEPS)) => watch(&mut state, adjacency, &mut sums, random),
                Some(_) => local::sweep(&mut state, adjacency, 1.0, random),
            }
        }
        self.last = (0..LANES).map(|lane| state.values.iter().map(|values| values[lane]).collect()).collect();
        let local_chances = local_chances(&mut state, adjacency);
        Ok(self.record(&state, &sums, local_chances))
    }

    fn world(&mut self, lure: &Lure, random: &mut Random) -> Result<Vec<u32>, Failure> {
        let mut wanted = vec![None; self.adjacency.mrf.len() as usize];
        lure.wanted.iter().for_each(|&(variable, value)| wanted[variable as usize] = Some(value as usize));
        let first = lure.wanted.iter().map(|wish| wish.0).filter(|_| lure.settling == Settling::Held).collect_vec();
        match self.search.world_from(&first, |variable| wanted[variable as usize], self.work, random, self.stop) {
            Err(Failure::NotFound { .. }) => Ok(self.known[random.below(self.known.len())].clone()),
            world => world,
        }
    }

    fn record(&mut self, state: &State, sums: &Ragged<Lanes>, local_chances: Lanes) -> Vec<f64> {
        let weights = state.score(self.adjacency, &self.adjacency.terms(0..self.adjacency.mrf.len()));
        // A scout that changed modes while it was watched has a likeness of both, under which its world seems rare.
        let mass = |lane: usize, chance: &Lanes| weights.0[lane] - chance.0[lane].max(local_chances.0[lane]);
        let mut chances = self.modes.iter().map(|mode| mode.likeness.score(&state.values)).collect_vec();
        let old = self.modes.len();
        for lane in 0..LANES {
            let mut own = sums.like(0.0);
            own.items.iter_mut().zip(&sums.items).for_each(|(own, sums)| *own = sums.0[lane]);
            let likeness = Likeness::new(own.clone());
            let chance = likeness.score(&state.values);
            let nearest = chances.iter().position_max_by(|a, b| a.0[lane].total_cmp(&b.0[lane]));
            if let Some(nearest) = nearest.filter(|&mode| chances[mode].0[lane] > chance.0[lane] - NOVEL) {
                let mode = &mut self.modes[nearest];
                mode.sums.items.iter_mut().zip(own.items).for_each(|(sum, own)| *sum += own);
                mode.likeness = Likeness::new(mode.sums.clone());
                // Its first scout may have been on the way out.
                (mode.world, mode.mass) = (self.last[lane].clone(), mass(lane, &chances[nearest]));
            } else {
                let (world, mass) = (self.last[lane].clone(), mass(lane, &chance));
                self.modes.push(Mode { world, sums: own, likeness, mass });
                chances.push(chance);
            }
        }
        let new = self.modes[old..].iter().map(|mode| mode.mass).collect();
        self.modes.sort_by(|a, b| b.mass.total_cmp(&a.mass));
        self.modes.truncate(self.most);
        new
    }
}

fn settle(state: &mut State, adjacency: &Adjacency, held: &[[bool; LANES]], coldness: Lanes, random: &mut Random) {
    let mut scores = Vec::new();
    vectorized(
        #[inline(always)]
        || {
            for (variable, held) in (0..).zip(held) {
                state.conditional(adjacency, variable, &mut scores);
                let (old, new) = (state.values[variable as usize], local::choose(&mut scores, coldness, random));
                state.set(adjacency, variable, each(|lane| if held[lane] { old[lane] } else { new[lane] }));
            }
        },
    )
}

/// The sum over variables of the log chance of each one's value, given all the others.
fn local_chances(state: &mut State, adjacency: &Adjacency) -> Lanes {
    let (mut scores, mut total) = (Vec::new(), Lanes::ZERO);
    vectorized(
        #[inline(always)]
        || {
            for variable in 0..adjacency.mrf.len() {
                state.conditional(adjacency, variable, &mut scores);
                total += log_chance(&scores, state.values[variable as usize]);
            }
        },
    );
    total
}

/// A Gibbs sweep that adds up each value's conditional probability.
fn watch(state: &mut State, adjacency: &Adjacency, sums: &mut Ragged<Lanes>, random: &mut Random) {
    let mut scores = Vec::new();
    vectorized(
        #[inline(always)]
        || {
            for variable in 0..adjacency.mrf.len() {
                state.conditional(adjacency, variable, &mut scores);
                let total = Lanes::log_sum(&scores);
                for (sum, &score) in sums[variable].iter_mut().zip(&scores) {
                    *sum += (score - total).exp();
                }
                state.set(adjacency, variable, local::choose(&mut scores, Lanes::splat(1.0), random));
            }
        },
    )
}
