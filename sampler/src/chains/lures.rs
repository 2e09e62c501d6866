//! Starts that lead to modes which a random world would never reach, and how long a scout takes from each. Graphs with
//! partitions and without share them.

use std::cmp::Reverse;

use itertools::Itertools;
use marginalia_base::BATCH_WORLDS;

use super::ascent;
use super::growth::Growth;
use crate::exact::{Combine, Elimination, expand, order};
use crate::field::{MarkovField, Potential};
use crate::lanes::LANES;
use crate::path::log_sum;
use crate::ragged::Ragged;
use crate::random::Random;
use crate::request::{Failure, Stop};

/// From this many neighbours on, a variable can be held in a mode by ties that are each too weak to notice.
pub const CROWD: usize = 8;
pub const SETTLING_SWEEPS: usize = 4;
pub const FREE_SWEEPS: usize = 3;
pub const WATCHED_SWEEPS: usize = 6;
/// The power of the distribution while a scout settles cold.
pub const COLD: f64 = 8.0;
/// So many lures aim at the peaks of residues.
pub const AIMS: usize = 8;
/// The nats by which a switch's prior likes one value more than another.
const SWITCH_LEAD: f64 = 12.0;
/// The most lures of one kind.
const MOST: usize = 128;
/// How many there are of a kind that is drawn at random.
const REPEATS: usize = 4;
/// The bucket entries that the search for the peaks of factors may cost.
const PEAK_ENTRIES: usize = 1 << 22;
/// A table of so many variables can hide a peak from random starts.
const WIDE: usize = 6;

/// Values for some variables.
type Wishes = Vec<(u32, u32)>;

#[derive(Clone, Default)]
pub(crate) struct Lure {
    /// The other variables start at random.
    pub wanted: Wishes,
    pub settling: Settling,
}

/// How a scout takes its first sweeps.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum Settling {
    #[default]
    Free,
    /// The wanted values stay, so that the other variables come round to them.
    Held,
    /// Nearly always to the likeliest value, which leads to heavy worlds however few they are.
    Cold,
}

pub(crate) fn all(mrf: &MarkovField, hubs: &[u32], random: &mut Random, stop: Stop) -> Result<Vec<Lure>, Failure> {
    let lure = |settling, wanted| Lure { wanted, settling };
    let mut lures = vec![Lure::default(); REPEATS];
    lures.extend(vec![lure(Settling::Cold, Vec::new()); 2 * REPEATS]);

    let favourite = |prior: &[f64]| prior.iter().position_max_by(|a, b| a.total_cmp(b)).unwrap_or(0) as u32;
    lures.push(lure(Settling::Cold, (0..).zip(mrf.priors.rows().map(favourite)).collect()));
    let everyone = (0..mrf.len()).collect_vec();
    lures.extend(agreements(mrf, &everyone).map(|wanted| lure(Settling::Cold, wanted)));

    let growth = Growth::new(mrf);
    lures.extend((0..LANES).map(|_| grown(&growth, random)));
    lures.extend(of_hubs(mrf, hubs, random, stop)?.into_iter().map(|wanted| lure(Settling::Held, wanted)));
    lures.extend(switches(mrf).into_iter().map(|wanted| lure(Settling::Held, wanted)));
    for _ in 0..AIMS {
        lures.extend(aimed(mrf, random, stop)?);
    }

    // A scout may leave a narrow mode before it is watched, so two go to each.
    let peaks = peaks_of_wide_factors(mrf, random, stop)?;
    let alone = peaks.iter().take(2 * REPEATS).map(|peaks| peaks[0].clone());
    let together = (0..if peaks.is_empty() { 0 } else { 2 * REPEATS })
        .map(|rank| peaks.iter().flat_map(|peaks| peaks[rank % peaks.len()].iter().copied()).collect());
    lures.extend(alone.chain(together).flat_map(|wanted| vec![lure(Settling::Held, wanted); 2]));
    Ok(lures)
}

pub(super) fn grown(growth: &Growth, random: &mut Random) -> Lure {
    Lure { wanted: (0..).zip(growth.world(random)).collect(), settling: Settling::Free }
}

/// At a peak of every residue, if there are any.
pub(super) fn aimed(mrf: &MarkovField, random: &mut Random, stop: Stop) -> Result<Option<Lure>, Failure> {
    let wanted = ascent::climb(mrf, random, stop)?;
    Ok((!wanted.is_empty()).then_some(Lure { wanted, settling: Settling::Held }))
}

/// A value that its prior likes very much may be a switch, which a residue makes up for while others do not follow it.
fn switches(mrf: &MarkovField) -> Vec<Wishes> {
    let read = mrf.residues.iter().flat_map(|residue| &residue.0).copied().unique();
    let leads = read.flat_map(|variable| {
        let prior = &mrf.priors[variable];
        let least = prior.iter().copied().filter(|weight| weight.is_finite()).fold(f64::MAX, f64::min);
        (0..).zip(prior).map(move |(value, weight)| ((variable, value), weight - least))
    });
    let strongest = leads.filter(|lead| lead.1 > SWITCH_LEAD).sorted_by(|a, b| b.1.total_cmp(&a.1)).take(LANES);
    strongest.map(|(wish, _)| vec![wish]).collect()
}

/// Every combination of the hubs' values, or if those are too many, the promising ones and some at random.
fn of_hubs(mrf: &MarkovField, hubs: &[u32], random: &mut Random, stop: Stop) -> Result<Vec<Wishes>, Failure> {
    let values = |&hub: &u32| (0..mrf.size(hub) as u32).map(move |value| (hub, value));
    if mrf.volume(hubs) <= MOST {
        return Ok(hubs.iter().map(values).multi_cartesian_product().filter(|wanted| !wanted.is_empty()).collect());
    }
    let mut all = agreements(mrf, hubs).collect_vec();
    let any = |_| hubs.iter().map(|&hub| (hub, random.below(mrf.size(hub)) as u32)).collect();
    all.extend((0..LANES).map(any));

    let alone = hubs_alone(mrf, hubs);
    let worlds = peaks(&alone, PEAK_ENTRIES, random, stop)?.into_iter().flatten();
    all.extend(worlds.map(|world| hubs.iter().copied().zip(world).collect()));
    // A constraint, such as "exactly one", may allow none of those.
    let odds = alone.priors.rows().flat_map(|weights| weights.iter().map(|weight| weight - weights[0]));
    let singles = hubs.iter().flat_map(values).zip(odds).filter(|((_, value), _)| *value > 0);
    all.extend(singles.sorted_by(|a, b| b.1.total_cmp(&a.1)).take(LANES).map(|(wish, _)| vec![wish]));
    Ok(all)
}

/// A field of the hubs, which ascend. Each table is summed over its other variables as if only their priors bore on
/// them, which for a class and its features is exact.
fn hubs_alone<'a>(mrf: &MarkovField, hubs: &[u32]) -> MarkovField<'a> {
    let mut alone = MarkovField::with_priors(Ragged::from_rows(hubs.iter().map(|&hub| mrf.priors[hub].to_vec())));
    for Potential { scope, weights } in &mrf.potentials {
        let own = scope.iter().filter_map(|variable| Some(hubs.binary_search(variable).ok()? as u32)).collect_vec();
        let mut terms = vec![Vec::new(); alone.volume(&own)];
        for (entry, &weight) in weights.iter().enumerate().filter(|_| !own.is_empty()) {
            let (mut own_entry, mut weight) = (0, weight);
            for &variable in scope {
                let value = entry / mrf.stride(scope, variable) % mrf.size(variable);
                match hubs.binary_search(&variable) {
                    Ok(_) => own_entry = own_entry * mrf.size(variable) + value,
                    Err(_) => weight += mrf.priors[variable][value],
                }
            }
            terms[own_entry].push(weight);
        }
        alone.add(&own, terms.into_iter().map(|terms| log_sum(terms.iter().copied())).collect());
    }
    alone
}

/// For each value, from the one that priors favour most: all of the variables that can, at that value.
fn agreements(mrf: &MarkovField, variables: &[u32]) -> impl Iterator<Item = Wishes> {
    let mut favour = vec![0.0; variables.iter().map(|&variable| mrf.size(variable)).max().unwrap_or(0)];
    for &variable in variables {
        favour.iter_mut().zip(&mrf.priors[variable]).for_each(|(sum, weight)| *sum += weight);
    }
    let values = (0..favour.len()).sorted_by(|&a, &b| favour[b].total_cmp(&favour[a])).take(MOST);
    values.map(move |value| variables.iter().filter(|&&x| value < mrf.size(x)).map(|&x| (x, value as u32)).collect())
}

/// For each residue and wide table, the largest first, some values that it likes. No slope need lead there.
fn peaks_of_wide_factors(mrf: &MarkovField, random: &mut Random, stop: Stop) -> Result<Vec<Vec<Wishes>>, Failure> {
    let tables = mrf.potentials.iter().filter(|potential| potential.scope.len() >= WIDE).collect_vec();
    let budget = (PEAK_ENTRIES / (tables.len() + mrf.residues.len()).max(1)).max(PEAK_ENTRIES >> 6);
    let alone = |variables: &[u32]| MarkovField::with_priors(Ragged::filled(mrf.sizes(variables), 0.0));
    let tables = tables.into_iter().map(|potential| {
        let mut alone = alone(&potential.scope);
        alone.add(&(0..alone.len()).collect_vec(), (&potential.weights[..]).into());
        (&potential.scope[..], alone)
    });
    let residues = mrf.residues.iter().map(|(variables, residue)| {
        let mut alone = alone(variables);
        alone.residues.push(((0..alone.len()).collect(), residue));
        (&variables[..], alone)
    });
    let mut all = Vec::new();
    for (variables, alone) in tables.chain(residues).sorted_by_key(|factor| Reverse(factor.0.len())).take(MOST) {
        let wishes = |world: Vec<u32>| variables.iter().copied().zip(world).collect();
        all.extend(peaks(&alone, budget, random, stop)?.map(|worlds| worlds.into_iter().map(wishes).collect()));
    }
    Ok(all)
}

/// If elimination can afford them: the best world of a small field, and then of a batch of its worlds the most frequent
/// and a few others.
fn peaks(mrf: &MarkovField, budget: usize, random: &mut Random, stop: Stop) -> Result<Option<Vec<Vec<u32>>>, Failure> {
    let Some(tables) = expand(mrf, budget) else { return Ok(None) };
    let Some(order) = order::complete(&tables, budget, 1, stop)? else { return Ok(None) };
    let best = Elimination::new(tables.clone(), &order, Combine::Max, stop)?.0.maximize(&[]);
    let mut worlds = vec![vec![0; mrf.len() as usize]; BATCH_WORLDS];
    Elimination::new(tables, &order, Combine::Sum, stop)?.0.draw(Vec::new(), random, &mut |variable, spread| {
        for (value, mask) in spread.iter().filter(|_| variable < mrf.len()) {
            mask.for_each(|world| worlds[world][variable as usize] = *value);
        }
    });
    let frequent = worlds.iter().sorted().dedup_with_count().sorted_by_key(|world| Reverse(world.0));
    let drawn = frequent.map(|world| world.1).take(REPEATS).chain(&worlds[..REPEATS - 1]);
    Ok(Some([best].into_iter().chain(drawn.cloned()).collect()))
}
