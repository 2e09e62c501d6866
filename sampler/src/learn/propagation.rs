//! A shard's share of the gradient, by belief propagation. On a chain this is the forward-backward algorithm.
//!
//! Messages go up each tree and down again, which gives its exact marginals. If loops are left over, each of their
//! members then hears once from all the others, and the trees are passed again.
//!
//! A distribution is a row of `width` vectors, padded with zeros. All of it is inlined into [`vectorized`].

use super::problem::Problem;
use super::shard::{Forest, Link, Loop, Node, Shard};
use super::vectors::add_scaled;
use crate::lanes::{LANES, Lanes, each, vectorized};

/// A possible value is never taken to be less likely than this, in logarithms, so that no sum is 0.
const FLOOR: f64 = -70.0;
/// In a larger tally, the pairs of each member with this many of the next stand for all.
const PARTNERS: usize = 3;

/// Expected counts less those under the targets, for the entries of tables of two variables.
pub(super) type PairExcess = Vec<(usize, f32)>;

/// Writes the like for each value of each node in turn to `excess`. Unless it `compares` with the targets, that is the
/// value's probability.
pub(super) fn propagate(
    problem: &Problem,
    shard: &Shard,
    scores: &[f32],
    compares: bool,
    excess: &mut [f32],
) -> PairExcess {
    let width = shard.nodes.iter().map(|node| (node.size as usize).div_ceil(LANES)).max().unwrap_or(1);
    let mut links: Vec<Matrix> = shard.links.iter().map(|link| Matrix::new(problem, link, scores, width)).collect();
    vectorized(
        #[inline(always)]
        || match width {
            // The usual case is compiled without the loops over a row.
            1 => Pass::new(1, &mut links).run(shard, scores, compares, excess),
            _ => Pass::new(width, &mut links).run(shard, scores, compares, excess),
        },
    );
    let mut pairs = PairExcess::new();
    for (link, matrix) in shard.links.iter().zip(&links) {
        for &(table, turned) in link.iter().filter(|(table, _)| !problem.features[*table].is_empty()) {
            let count = |row: usize, column: usize| {
                let (at, lane) = (row * width + column / LANES, column % LANES);
                (matrix.shares[at].0[lane] * matrix.rows[at].0[lane]) as f32
            };
            let start = problem.entries(table).start;
            pairs.extend(matrix.places(turned).map(|(row, column, entry)| (start + entry, count(row, column))));
        }
    }
    pairs
}

/// The product of a link's tables.
struct Matrix {
    shape: [usize; 2],
    rows: Vec<Lanes>,
    columns: Vec<Lanes>,
    /// The excess of each entry, divided by the entry.
    shares: Vec<Lanes>,
}

impl Matrix {
    fn new(problem: &Problem, link: &Link, scores: &[f32], width: usize) -> Matrix {
        let (axes, turned) = (&problem.tables[link[0].0 as usize].shape, usize::from(link[0].1));
        let shape = [axes[turned] as usize, axes[1 - turned] as usize];
        let zeros = |axis: usize| vec![Lanes::ZERO; shape[axis] * width];
        let mut matrix = Matrix { shape, rows: zeros(0), columns: zeros(1), shares: zeros(0) };
        let mut sums = vec![0.0; shape[0] * shape[1]];
        for &(table, turned) in link {
            let scores = &scores[problem.entries(table)];
            matrix
                .places(turned)
                .for_each(|(row, column, entry)| sums[row * shape[1] + column] += f64::from(scores[entry]));
        }
        let largest = sums.iter().fold(f64::MIN, |largest, &sum| largest.max(sum));
        for (row, column, entry) in matrix.places(false).filter(|place| sums[place.2].is_finite()) {
            let weight = (sums[entry] - largest).max(FLOOR).exp();
            matrix.rows[row * width + column / LANES].0[column % LANES] = weight;
            matrix.columns[column * width + row / LANES].0[row % LANES] = weight;
        }
        matrix
    }

    /// Each row and column, and their entry in a table.
    fn places(&self, turned: bool) -> impl Iterator<Item = (usize, usize, usize)> + use<> {
        let [rows, columns] = self.shape;
        let entry = move |row: usize, column: usize| if turned { column * rows + row } else { row * columns + column };
        (0..rows).flat_map(move |row| (0..columns).map(move |column| (row, column, entry(row, column))))
    }

    /// Adds to the shares the outer product of a row's and a column's distributions.
    #[inline(always)]
    fn count(&mut self, times: f64, rows: &[Lanes], columns: &[Lanes]) {
        for (row, shares) in self.shares.chunks_exact_mut(columns.len()).enumerate() {
            let times = times * at(rows, row);
            for (share, &column) in shares.iter_mut().zip(columns) {
                *share = column * times + *share;
            }
        }
    }

    #[inline(always)]
    fn count_targets(&mut self, times: f64, ends: [&Node; 2], width: usize) {
        if let [Some(row), Some(column)] = ends.map(|node| node.target.map(|target| target as usize)) {
            let (at, lane) = (row * width + column / LANES, column % LANES);
            self.shares[at].0[lane] -= times / self.rows[at].0[lane];
        }
    }
}

/// Each of its lists holds a row for each node of one component.
struct Pass<'a> {
    width: usize,
    links: &'a mut [Matrix],
    /// Logarithms, from the node's own tables and from its loops.
    priors: Vec<Lanes>,
    /// Given its subtree, and after the way down given everything.
    beliefs: Vec<Lanes>,
    /// To its parent.
    messages: Vec<Lanes>,
    /// A row for each member of each loop: its message to the others.
    heard: Vec<Lanes>,
    scratch: Vec<Lanes>,
}

impl<'a> Pass<'a> {
    #[inline(always)]
    fn new(width: usize, links: &'a mut [Matrix]) -> Self {
        let (priors, beliefs, messages, heard) = Default::default();
        Pass { width, links, priors, beliefs, messages, heard, scratch: vec![Lanes::ZERO; 3 * width] }
    }

    #[inline(always)]
    fn run(&mut self, shard: &Shard, scores: &[f32], compares: bool, mut excess: &mut [f32]) {
        let width = self.width;
        for forest in &shard.forests {
            let nodes = &shard.nodes[forest.nodes.clone()];
            let excess =
                excess.split_off_mut(..nodes.iter().map(|node| node.size as usize).sum()).expect("it has room");
            excess.fill(0.0);
            for (clamped, sign) in
                [(false, 1.0), (true, -1.0)].into_iter().take(1 + usize::from(compares && forest.is_partial))
            {
                self.gather(shard, forest, scores, clamped);
                for round in usize::from(forest.loops.is_empty())..2 {
                    self.pass_trees(nodes, (round == 1).then_some(sign));
                    if round == 0 {
                        self.hear_loops(&forest.loops);
                    }
                }
                self.count_loops(forest, nodes, sign);
                let mut start = 0;
                for (node, belief) in nodes.iter().zip(self.beliefs.chunks_exact(width)) {
                    for (part, belief) in belief.iter().enumerate().take((node.size as usize).div_ceil(LANES)) {
                        let length = (node.size as usize - part * LANES).min(LANES) as u32;
                        add_scaled(
                            &mut excess[start + part * LANES..],
                            &each(|lane| belief.0[lane] as f32),
                            length,
                            sign as f32,
                        );
                    }
                    start += node.size as usize;
                }
            }
            let mut start = 0;
            for node in nodes.iter().filter(|_| compares && !forest.is_partial) {
                excess[start + node.target.unwrap_or(0) as usize] -= 1.0;
                start += node.size as usize;
                if let Some((parent, link)) = node.parent {
                    self.links[link as usize].count_targets(1.0, [node, &nodes[parent as usize]], width);
                }
            }
        }
    }

    #[inline(always)]
    fn gather(&mut self, shard: &Shard, forest: &Forest, scores: &[f32], clamped: bool) {
        self.priors.clear();
        for number in forest.nodes.clone() {
            let node = &shard.nodes[number];
            let allowed = node.target.filter(|_| clamped).map_or(0..node.size, |target| target..target + 1);
            for first in (0..self.width * LANES).step_by(LANES) {
                let mut sum = [0.0; LANES];
                for &start in shard.priors[number as u32].iter().filter(|_| first < node.size as usize) {
                    let row: &[f32; LANES] = scores[start + first..].first_chunk().expect("scores are padded");
                    sum = each(|lane| sum[lane] + row[lane]);
                }
                let (from, length) = (allowed.start.wrapping_sub(first as u32), allowed.end - allowed.start);
                let sum =
                    each(|lane| if (lane as u32).wrapping_sub(from) < length { sum[lane] } else { f32::NEG_INFINITY });
                self.priors.push(Lanes(each(|lane| sum[lane].into())));
            }
        }
    }

    /// Sets the beliefs from the priors. With a `sign`, it counts the pairs of the trees too.
    #[inline(always)]
    fn pass_trees(&mut self, nodes: &[Node], sign: Option<f64>) {
        let width = self.width;
        self.beliefs.clear();
        for prior in self.priors.chunks_exact(width) {
            let largest = fold(Lanes::largest(prior), |a, b| if a > b { a } else { b });
            for &score in prior {
                let weight = (score - largest).max(Lanes::splat(FLOOR)).exp();
                self.beliefs
                    .push(Lanes(each(|lane| if score.0[lane] == f64::NEG_INFINITY { 0.0 } else { weight.0[lane] })));
            }
        }
        self.messages.resize(self.beliefs.len(), Lanes::ZERO);
        for (number, node) in nodes.iter().enumerate().rev() {
            let (earlier, own) = self.beliefs.split_at_mut(number * width);
            let Some((parent, link)) = node.parent else {
                normalize(&mut own[..width]);
                continue;
            };
            let (message, parent) =
                (&mut self.messages[number * width..][..width], &mut earlier[parent as usize * width..][..width]);
            multiply(&own[..width], &self.links[link as usize].rows, message);
            for (belief, &message) in parent.iter_mut().zip(&*message) {
                *belief = *belief * message;
            }
            normalize(parent);
        }
        let (cavity, rest) = self.scratch.split_at_mut(width);
        for (number, node) in nodes.iter().enumerate() {
            let Some((parent, link)) = node.parent else { continue };
            let (link, back) = (&mut self.links[link as usize], &mut rest[..width]);
            divide(
                &self.beliefs[parent as usize * width..][..width],
                &self.messages[number * width..][..width],
                cavity,
            );
            multiply(cavity, &link.columns, back);
            let own = &mut self.beliefs[number * width..][..width];
            if let Some(sign) = sign {
                link.count(sign, own, cavity);
            }
            for (belief, &back) in own.iter_mut().zip(&*back) {
                *belief = *belief * back;
            }
        }
    }

    /// Adds to each member's prior the messages of the other members.
    #[inline(always)]
    fn hear_loops(&mut self, loops: &[Loop]) {
        let width = self.width;
        self.heard.resize(loops.iter().map(|group| group.members.len() * width).sum(), Lanes::ZERO);
        let mut heard = &mut self.heard[..];
        for Loop { members, link } in loops {
            let (link, heard) =
                (&self.links[*link as usize], heard.split_off_mut(..members.len() * width).expect("it has room"));
            for (place, (&member, message)) in members.iter().zip(heard.chunks_exact_mut(width)).enumerate() {
                let matrix = if place == 0 { &link.rows } else { &link.columns };
                multiply(&self.beliefs[member as usize * width..][..width], matrix, message);
            }
            for part in 0..width {
                let mut total = Lanes::ZERO;
                for place in 0..members.len() {
                    total = heard[place * width + part].ln() + total;
                }
                for (place, &member) in members.iter().enumerate() {
                    self.priors[member as usize * width + part] += total - heard[place * width + part].ln();
                }
            }
        }
    }

    /// Counts a pair by what each of the two believes apart from the other.
    #[inline(always)]
    fn count_loops(&mut self, forest: &Forest, nodes: &[Node], sign: f64) {
        let (width, mut first) = (self.width, 0);
        let (rows, rest) = self.scratch.split_at_mut(width);
        let (columns, joint) = rest.split_at_mut(width);
        for Loop { members, link } in &forest.loops {
            let (link, count) = (&mut self.links[*link as usize], members.len());
            let (starts, partners) = if count == 2 { (1, 1) } else { (count, PARTNERS.min(count - 1)) };
            let times = (count * (count - 1) / 2) as f64 / (starts * partners) as f64;
            for pair in 0..starts * partners {
                let (a, b) = (pair / partners, (pair / partners + 1 + pair % partners) % count);
                for (own, other, cavity) in [(a, b, &mut *rows), (b, a, &mut *columns)] {
                    divide(
                        &self.beliefs[members[own] as usize * width..][..width],
                        &self.heard[(first + other) * width..][..width],
                        cavity,
                    );
                }
                multiply(rows, &link.rows, joint);
                for (joint, &column) in joint.iter_mut().zip(&*columns) {
                    *joint = *joint * column;
                }
                link.count(sign * times / sum(joint), rows, columns);
                if !forest.is_partial {
                    link.count_targets(times, [&nodes[members[a] as usize], &nodes[members[b] as usize]], width);
                }
            }
            first += count;
        }
    }
}

#[inline(always)]
fn at(row: &[Lanes], value: usize) -> f64 {
    row[value / LANES].0[value % LANES]
}

/// A row times a matrix.
#[inline(always)]
fn multiply(row: &[Lanes], matrix: &[Lanes], product: &mut [Lanes]) {
    for (part, product) in product.iter_mut().enumerate() {
        let mut sum = Lanes::ZERO;
        for (value, entries) in matrix.chunks_exact(row.len()).enumerate() {
            sum = entries[part] * at(row, value) + sum;
        }
        *product = sum;
    }
}

/// A belief without one message. Where the message is 0, so is the belief.
#[inline(always)]
fn divide(belief: &[Lanes], message: &[Lanes], cavity: &mut [Lanes]) {
    for ((cavity, &belief), message) in cavity.iter_mut().zip(belief).zip(message) {
        *cavity = belief / message.max(Lanes::splat(f64::MIN_POSITIVE));
    }
}

#[inline(always)]
fn normalize(row: &mut [Lanes]) {
    let inverse = 1.0 / sum(row);
    for part in row {
        *part = *part * inverse;
    }
}

#[inline(always)]
fn sum(row: &[Lanes]) -> f64 {
    let mut total = row[0];
    for &part in &row[1..] {
        total = part + total;
    }
    fold(total, |a, b| a + b)
}

/// Combines the lanes by halves.
#[inline(always)]
fn fold(Lanes(mut lanes): Lanes, combine: impl Fn(f64, f64) -> f64) -> f64 {
    for half in [8, 4, 2, 1] {
        for lane in 0..half {
            lanes[lane] = combine(lanes[lane], lanes[lane + half]);
        }
    }
    lanes[0]
}
