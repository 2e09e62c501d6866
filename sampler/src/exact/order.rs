//! Chooses which variables to eliminate, and in what order.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};

use foldhash::HashSet;
use itertools::Itertools;

use crate::field::{MarkovField, Scope};
use crate::random::{Random, Stream};
use crate::request::{Failure, Stop, poll};

/// The most entries in the bucket of a variable that is eliminated merely because it lies on a path.
const PATH_BUCKET: usize = 1 << 18;
/// The most entries in all the tables that one elimination keeps: 1 GiB.
pub(crate) const KEPT_ENTRIES: usize = 1 << 27;
/// A variable with more neighbours than this is beyond any budget.
const WIDEST: usize = 30;

/// Which variables share a table, as eliminations join the neighbours of each.
#[derive(Clone)]
struct Neighbours {
    /// These may still list eliminated variables, so that a variable with many neighbours loses one in constant time.
    lists: Vec<Scope>,
    degrees: Vec<usize>,
    edges: HashSet<(u32, u32)>,
    eliminated: Vec<bool>,
}

impl Neighbours {
    fn new(mrf: &MarkovField) -> Neighbours {
        let count = mrf.len() as usize;
        let mut neighbours = Neighbours {
            lists: vec![Scope::new(); count],
            degrees: vec![0; count],
            edges: HashSet::with_capacity_and_hasher(mrf.potentials.len(), Default::default()),
            eliminated: vec![false; count],
        };
        mrf.potentials.iter().for_each(|potential| neighbours.join(&potential.scope));
        neighbours
    }

    fn join(&mut self, variables: &[u32]) {
        for (a, b) in pairs(variables) {
            if self.edges.insert((a, b)) {
                for (from, to) in [(a, b), (b, a)] {
                    self.lists[from as usize].push(to);
                    self.degrees[from as usize] += 1;
                }
            }
        }
    }

    /// The neighbours of a variable that remains and has at most `limit`.
    fn at_most(&mut self, limit: usize, variable: u32) -> Option<Scope> {
        (!self.eliminated[variable as usize] && self.degrees[variable as usize] <= limit).then(|| {
            self.lists[variable as usize].retain(|other| !self.eliminated[*other as usize]);
            Scope::from_slice(&self.lists[variable as usize])
        })
    }

    fn eliminate(&mut self, variable: u32, around: &[u32]) {
        self.eliminated[variable as usize] = true;
        around.iter().for_each(|&other| self.degrees[other as usize] -= 1);
        self.join(around);
    }

    /// Each variable's distance from a far corner of the graph.
    fn depths(&self) -> Vec<u32> {
        let (mut start, mut depths) = (0, Vec::new());
        for _ in 0..3 {
            depths = vec![u32::MAX; self.lists.len()];
            let mut queue = VecDeque::from([(start, 0)]);
            while let Some((variable, depth)) = queue.pop_front() {
                if depths[variable as usize] == u32::MAX {
                    (depths[variable as usize], start) = (depth, variable);
                    queue.extend(self.lists[variable as usize].iter().map(|&other| (other, depth + 1)));
                }
            }
        }
        depths
    }
}

/// Every pair of the variables, the smaller first.
fn pairs(variables: &[u32]) -> impl Iterator<Item = (u32, u32)> {
    (1..variables.len())
        .flat_map(move |at| variables[..at].iter().map(move |&x| (x.min(variables[at]), x.max(variables[at]))))
}

/// The variables of trees and paths, in linear time. Eliminating them leaves no table wider than a pair.
pub(crate) fn thin(mrf: &MarkovField) -> Vec<u32> {
    let (mut neighbours, pinned) = (Neighbours::new(mrf), mrf.pinned());
    let (mut order, mut stack) = (Vec::with_capacity(pinned.len()), Scope::new());
    for (limit, start) in (1..=2).cartesian_product(0..mrf.len()) {
        stack.push(start);
        while let Some(variable) = stack.pop() {
            if !pinned[variable as usize]
                && let Some(around) = neighbours.at_most(limit, variable)
                && (around.len() < 2 || mrf.volume(&around) * mrf.size(variable) <= PATH_BUCKET)
            {
                neighbours.eliminate(variable, &around);
                order.push(variable);
                stack.extend_from_slice(&around);
            }
        }
    }
    order
}

/// An order of all the variables of a field of tables, if one is found whose buckets hold at most `budget` entries.
///
/// The first attempt is plain min-fill. The second sweeps from a corner, which suits lattices. The rest are min-fill
/// with noise, for as long as searching costs much less than eliminating.
pub(crate) fn complete(
    mrf: &MarkovField,
    budget: usize,
    attempts: usize,
    stop: Stop,
) -> Result<Option<Vec<u32>>, Failure> {
    let neighbours = Neighbours::new(mrf);
    let mut greedy = Greedy { mrf, random: Random::new(0, Stream::Search), widest: budget, budget, spent: 0, stop };
    let mut best = None;
    for attempt in 0..attempts {
        let depths = if attempt == 1 { neighbours.depths() } else { vec![0; mrf.len() as usize] };
        let noise = if attempt < 2 { 0.0 } else { greedy.random.uniform() };
        let (order, cost) = greedy.attempt(neighbours.clone(), &depths, noise)?;
        if order.len() == depths.len() {
            (best, greedy.budget, greedy.widest) = (Some(order), cost, cost);
        }
        if attempt > 0 && greedy.spent > greedy.budget.min(4 * KEPT_ENTRIES) / 8 {
            break;
        }
    }
    Ok(best)
}

/// The variables that can be eliminated in buckets of at most `widest` entries.
pub(crate) fn partial(mrf: &MarkovField, widest: usize, stop: Stop) -> Result<Vec<u32>, Failure> {
    let mut greedy =
        Greedy { mrf, random: Random::new(0, Stream::Search), widest, budget: KEPT_ENTRIES, spent: 0, stop };
    Ok(greedy.attempt(Neighbours::new(mrf), &vec![0; mrf.len() as usize], 0.0)?.0)
}

struct Greedy<'a> {
    mrf: &'a MarkovField<'a>,
    random: Random,
    /// The most entries in one bucket, and in all.
    widest: usize,
    budget: usize,
    /// Pairs of variables examined.
    spent: usize,
    stop: Stop<'a>,
}

impl Greedy<'_> {
    /// Repeatedly eliminates, of the shallowest variables, the one that joins the fewest strangers, for as long as the
    /// budget lasts. Returns the order and its cost.
    fn attempt(
        &mut self,
        mut neighbours: Neighbours,
        depths: &[u32],
        noise: f64,
    ) -> Result<(Vec<u32>, usize), Failure> {
        let (mrf, pinned) = (self.mrf, self.mrf.pinned());
        let (mut order, mut cost, mut kept) = (Vec::new(), 0usize, 0usize);
        let (mut queue, mut versions) = (BinaryHeap::new(), vec![0u32; depths.len()]);
        let mut stale = (0..mrf.len()).collect_vec();
        while order.len() < depths.len() {
            for variable in stale.drain(..).sorted_unstable().dedup() {
                versions[variable as usize] += 1;
                if let Some(around) = neighbours
                    .at_most(WIDEST, variable)
                    .filter(|x| !pinned[variable as usize] && mrf.volume(x) <= self.widest / mrf.size(variable))
                {
                    let strangers = pairs(&around).filter(|pair| !neighbours.edges.contains(pair));
                    let fill = strangers.map(|(a, b)| mrf.size(a) * mrf.size(b)).sum::<usize>() as f64;
                    let rank = (fill + 1e-3 * around.len() as f64) * (1.0 + noise * self.random.uniform());
                    queue.push(Reverse((
                        depths[variable as usize],
                        rank.to_bits(),
                        variable,
                        versions[variable as usize],
                    )));
                    self.spent += 16 + around.len() * around.len() / 2;
                }
            }
            let Some(Reverse((_, _, variable, version))) = queue.pop() else { break };
            let Some(around) = neighbours.at_most(WIDEST, variable).filter(|_| version == versions[variable as usize])
            else {
                continue;
            };
            kept = kept.saturating_add(mrf.volume(&around));
            cost = cost.saturating_add(mrf.volume(&around).saturating_mul(mrf.size(variable)));
            if cost > self.budget || kept > KEPT_ENTRIES {
                break;
            }
            // A new edge lowers the fill of every variable that is next to both of its ends.
            for (a, b) in pairs(&around).filter(|pair| !neighbours.edges.contains(pair)) {
                let [a, b] =
                    if neighbours.degrees[a as usize] < neighbours.degrees[b as usize] { [a, b] } else { [b, a] };
                let list = neighbours.lists[a as usize].iter().take(4 * WIDEST);
                stale.extend(list.filter(|&&x| neighbours.edges.contains(&(x.min(b), x.max(b)))));
                self.spent += neighbours.degrees[a as usize];
            }
            neighbours.eliminate(variable, &around);
            stale.extend(around);
            if order.len() % 1024 == 0 {
                poll(self.stop)?;
            }
            order.push(variable);
        }
        Ok((order, cost))
    }
}
