//! Worlds trade what they differ in, each towards its own tilt.
//!
//! Two worlds differ in *patches*: sets of variables that factors connect. All around a patch they agree, so to swap
//! one leaves the sum of their log weights as it was (Houdayer, 2001). Only their tilts care, and the swap is made with
//! the probability `1 / (1 + exp(-gain))`, where the gain is what it adds to those.
//!
//! No value is made or lost. Each factor sees the same combinations as before, as often, so no world becomes
//! impossible. Without tilts, the distribution of a whole world is unchanged too.
//!
//! Worlds trade within a stretch of 32, whose counts the error bars rest on. Its lower half meets its upper half, and
//! the sixteen pairs are the lanes of a vector.

use std::array;
use std::rc::Rc;

use marginalia_base::{BATCH_WORLDS, Mask};

use super::Calibrated;
use super::tilts::{Tilt, Tilts, logistic};
use crate::lanes::{Indices, LANES, each, passing, staged, vectorized};
use crate::ragged::Ragged;
use crate::random::{Random, Stream};
use crate::request::{Stop, poll};
use crate::{Factor, Failure, Graph};

pub(super) const STRETCH_WORLDS: usize = 2 * LANES;
pub(super) const STRETCHES: usize = BATCH_WORLDS / STRETCH_WORLDS;
/// Of the upper half, in each round. After these, a value may have come from any world of the stretch (Knödel, 1975).
const ROTATIONS: [u32; 5] = [0, 1, 3, 7, 15];
/// All the doubtful pairs of a table may be one way, and a world must meet many others to gather them.
const PASSES_OF_PARTITIONS: usize = 3;
const NODES_BETWEEN_POLLS: usize = 1 << 10;

/// A bit for each lane of each stretch: a set of pairs of worlds, or of one half of the worlds.
type Pairs = [u16; STRETCHES];
type Gains = [[f32; LANES]; STRETCHES];

const SIGN: u32 = 1 << 31;
const NONE: Pairs = [0; STRETCHES];

/// The worlds in which a variable has one value.
#[derive(Clone)]
struct Posting {
    value: u32,
    lower: Pairs,
    upper: Pairs,
    tilt: Option<Rc<Tilt>>,
}

/// One batch of worlds, by variable.
pub(super) struct Postings(Vec<Vec<Posting>>);

impl Postings {
    pub fn new(variables: usize) -> Self {
        Postings(vec![Vec::new(); variables])
    }

    pub fn add(&mut self, variable: u32, value: u32, worlds: &Mask) {
        let half = |shift: usize| -> Pairs { array::from_fn(|at| (worlds.0[at / 2] >> (at % 2 * 32 + shift)) as u16) };
        let (lower, upper, postings) = (half(0), half(LANES), &mut self.0[variable as usize]);
        if let Some(known) = postings.iter_mut().find(|posting| posting.value == value) {
            (known.lower, known.upper) = (or(known.lower, lower), or(known.upper, upper));
        } else if !worlds.is_empty() {
            postings.push(Posting { value, lower, upper, tilt: None });
        }
    }

    /// Each variable, a value, and the worlds in which it has that.
    pub fn iter(&self) -> impl Iterator<Item = (u32, u32, Mask)> {
        (0..).zip(&self.0).flat_map(|(variable, postings)| {
            postings.iter().map(move |Posting { value, lower, upper, .. }| {
                let stretch = |at: usize| u64::from(lower[at]) | u64::from(upper[at]) << LANES;
                (variable, *value, Mask(array::from_fn(|word| stretch(2 * word) | stretch(2 * word + 1) << 32)))
            })
        })
    }

    pub fn trade(
        &mut self,
        graph: &Graph,
        calibrated: &[Calibrated],
        tilts: &mut Tilts,
        seed: u64,
        stop: Stop,
    ) -> Result<(), Failure> {
        let mut positions = vec![None; self.0.len()];
        for members in graph.factors.iter().filter(|it| matches!(it, Factor::Partition { .. })).map(Factor::variables) {
            (0..).zip(members).for_each(|(position, &member)| positions[member as usize] = Some(position));
        }
        for cells in calibrated {
            let variables = cells.variables.start as usize..cells.variables.end as usize;
            for (postings, position) in self.0[variables.clone()].iter_mut().zip(&positions[variables]) {
                let is_varying = postings.len() > 1;
                for posting in postings.iter_mut().filter(|_| is_varying) {
                    let value = position.map_or(posting.value, |position| u32::from(posting.value == position));
                    posting.tilt = Some(tilts.of(cells, value));
                }
            }
        }
        let (neighbours, mut random) = (self.later_neighbours(graph), Random::new(seed ^ tilts.seed, Stream::Search));
        let mut patches = Patches::new(neighbours.len() as usize);
        let passes = if graph.has_partitions() { PASSES_OF_PARTITIONS } else { 1 };
        vectorized(
            #[inline(always)]
            || {
                for rotation in ROTATIONS.repeat(passes) {
                    patches.decide(&self.0, &neighbours, rotation, &mut random, stop)?;
                    for (postings, swapped) in self.0.iter_mut().zip(&patches.swapped).filter(|it| !is_empty(it.1)) {
                        for posting in postings {
                            posting.swap(swapped, rotation);
                        }
                    }
                }
                Ok(())
            },
        )
    }

    /// Among the variables that vary. A factor of more than two is a node of its own, after all the variables.
    fn later_neighbours(&self, graph: &Graph) -> Ragged<u32> {
        let (mut edges, mut nodes, mut varying) = (Vec::new(), self.0.len() as u32, Vec::new());
        for factor in graph.factors.iter().filter(|factor| factor.variables().len() > 1) {
            varying.clear();
            varying.extend(factor.variables().iter().filter(|&&variable| self.0[variable as usize].len() > 1));
            match varying[..] {
                [] | [_] => {}
                [a, b] => edges.push((u32::min(a, b), u32::max(a, b))),
                _ => {
                    edges.extend(varying.iter().map(|&variable| (variable, nodes)));
                    nodes += 1;
                }
            }
        }
        edges.sort_unstable();
        edges.dedup();
        Ragged::grouped(nodes as usize, edges)
    }
}

impl Posting {
    /// The pairs in which just one world has the value.
    #[inline(always)]
    fn split(&self, rotation: u32) -> Pairs {
        combine(self.lower, self.upper, |lower, upper| lower ^ upper.rotate_right(rotation))
    }

    #[inline(always)]
    fn add_gains(&self, gains: &mut Gains, rotation: u32) {
        let (Some(tilt), split) = (&self.tilt, self.split(rotation)) else { return };
        for stretch in occupied(&split) {
            let (lower, upper) = (&tilt[stretch][..LANES], &tilt[stretch][LANES + rotation as usize..][..LANES]);
            let (moving, rising, sums) = (spread(split[stretch]), spread(self.lower[stretch]), &mut gains[stretch]);
            let signed = |lane: usize| (lower[lane] - upper[lane]).to_bits() ^ (rising[lane] & SIGN);
            *sums = each(|lane| sums[lane] + f32::from_bits(signed(lane) & moving[lane]));
        }
    }

    #[inline(always)]
    fn swap(&mut self, pairs: &Pairs, rotation: u32) {
        let moved = and(self.split(rotation), *pairs);
        self.lower = combine(self.lower, moved, |lower, moved| lower ^ moved);
        self.upper = combine(self.upper, moved, |upper, moved| upper ^ moved.rotate_left(rotation));
    }
}

/// Finds the patches of all pairs at once. In each pair a node hands its gain, and its other links, to its first later
/// neighbour in the patch. The last node of a patch decides, and the others follow it.
struct Patches {
    differing: Vec<Pairs>,
    gains: Vec<Option<Box<Gains>>>,
    /// Links to later nodes that earlier ones have handed over.
    inherited: Vec<Vec<(u32, Pairs)>>,
    /// A node, the one that it follows, and in which pairs.
    followers: Vec<(usize, usize, Pairs)>,
    swapped: Vec<Pairs>,
}

impl Patches {
    fn new(nodes: usize) -> Self {
        Patches {
            differing: vec![[u16::MAX; STRETCHES]; nodes],
            gains: vec![None; nodes],
            inherited: vec![Vec::new(); nodes],
            followers: Vec::new(),
            swapped: vec![NONE; nodes],
        }
    }

    #[inline(always)]
    fn decide(
        &mut self,
        variables: &[Vec<Posting>],
        neighbours: &Ragged<u32>,
        rotation: u32,
        random: &mut Random,
        stop: Stop,
    ) -> Result<(), Failure> {
        for (differing, postings) in self.differing.iter_mut().zip(variables) {
            *differing = NONE;
            for posting in postings {
                *differing = or(*differing, posting.split(rotation));
            }
        }
        self.swapped.fill(NONE);
        let mut links = Vec::new();
        for node in 0..self.differing.len() {
            if (node + 1) % NODES_BETWEEN_POLLS == 0 {
                poll(stop)?;
            }
            let mut undecided = self.differing[node];
            if is_empty(&undecided) {
                continue;
            }
            let mut gains = self.gains[node].take().map_or([[0.0; LANES]; STRETCHES], |gains| *gains);
            for posting in variables.get(node).map_or(&[][..], Vec::as_slice) {
                posting.add_gains(&mut gains, rotation);
            }
            self.links(node, &neighbours[node as u32], &mut links);
            for (at, &(next, linked)) in links.iter().enumerate() {
                let handed = and(linked, undecided);
                if !is_empty(&handed) {
                    self.hand_over(&gains, &links[at + 1..], next as usize, handed);
                    self.followers.push((node, next as usize, handed));
                    undecided = combine(undecided, handed, |undecided, handed| undecided & !handed);
                }
            }
            let thresholds = logistic(random.word());
            for stretch in occupied(&undecided) {
                let (gains, thresholds) = (&gains[stretch], &thresholds[stretch * LANES..][..LANES]);
                self.swapped[node][stretch] = passing(|lane| gains[lane] > thresholds[lane]) & undecided[stretch];
            }
        }
        for (node, leader, pairs) in self.followers.drain(..).rev() {
            self.swapped[node] = or(self.swapped[node], and(self.swapped[leader], pairs));
        }
        Ok(())
    }

    /// To each later node, in order, the pairs in which both are in one patch.
    #[inline(always)]
    fn links(&mut self, node: usize, neighbours: &[u32], links: &mut Vec<(u32, Pairs)>) {
        links.clear();
        let own = neighbours.iter().map(|&next| (next, and(self.differing[node], self.differing[next as usize])));
        links.extend(own.filter(|(_, pairs)| !is_empty(pairs)));
        links.append(&mut self.inherited[node]);
        links.sort_unstable_by_key(|&(next, _)| next);
        links.dedup_by(|later, earlier| {
            let is_same = later.0 == earlier.0;
            earlier.1 = if is_same { or(earlier.1, later.1) } else { earlier.1 };
            is_same
        });
    }

    #[inline(always)]
    fn hand_over(&mut self, gains: &Gains, links: &[(u32, Pairs)], heir: usize, pairs: Pairs) {
        let sums = self.gains[heir].get_or_insert_with(Box::default);
        for stretch in occupied(&pairs) {
            let (handed, gains, sums) = (spread(pairs[stretch]), &gains[stretch], &mut sums[stretch]);
            *sums = each(|lane| sums[lane] + f32::from_bits(gains[lane].to_bits() & handed[lane]));
        }
        let links = links.iter().map(|&(next, linked)| (next, and(linked, pairs)));
        self.inherited[heir].extend(links.filter(|(_, pairs)| !is_empty(pairs)));
    }
}

#[inline(always)]
fn combine(mut a: Pairs, b: Pairs, operation: impl Fn(u16, u16) -> u16) -> Pairs {
    for stretch in 0..STRETCHES {
        a[stretch] = operation(a[stretch], b[stretch]);
    }
    a
}

#[inline(always)]
fn and(a: Pairs, b: Pairs) -> Pairs {
    combine(a, b, |a, b| a & b)
}

#[inline(always)]
fn or(a: Pairs, b: Pairs) -> Pairs {
    combine(a, b, |a, b| a | b)
}

#[inline(always)]
fn is_empty(pairs: &Pairs) -> bool {
    pairs.iter().fold(0, |any, lanes| any | lanes) == 0
}

/// All ones in each of these lanes. To mask floats with it leaves the compiler no branch to prefer.
#[inline(always)]
fn spread(lanes: u16) -> Indices {
    staged(|lane| if u32::from(lanes) & 1 << lane != 0 { u32::MAX } else { 0 })
}

/// The stretches that hold any of the pairs.
#[inline(always)]
fn occupied(pairs: &Pairs) -> impl Iterator<Item = usize> + use<> {
    let mut stretches = (0..STRETCHES).fold(0u32, |all, stretch| all | u32::from(pairs[stretch] != 0) << stretch);
    std::iter::from_fn(
        #[inline(always)]
        move || {
            let first = (stretches != 0).then_some(stretches.trailing_zeros() as usize % STRETCHES);
            stretches &= stretches.wrapping_sub(1);
            first
        },
    )
}
