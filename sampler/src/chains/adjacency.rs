//! A field, indexed by variable so that a move finds the factors that it touches.

use foldhash::{HashMap, HashMapExt};
use itertools::Itertools;

use super::sums::SumTable;
use crate::field::{MarkovField, Potential, Scope};
use crate::lanes::{Indices, LANES, Lanes, each};
use crate::ragged::Ragged;
use smallvec::SmallVec;

/// Where a broken constraint must be finite, it costs this much more than the worst that its factor allows.
const SOFT_PENALTY: f64 = 30.0;
/// A tally's minus infinity, which may be multiplied by a count of 0.
const FORBIDDEN: f64 = -1e100;

pub struct Adjacency<'a> {
    pub mrf: &'a MarkovField<'a>,
    /// One for each potential.
    pub tables: Vec<Reader<'a>>,
    /// For each variable: its potentials, its tallies, and its residues with its position in each.
    pub edges: Ragged<Edge<'a>>,
    pub tallies: Ragged<u32>,
    pub residues: Ragged<(u32, u32)>,
    /// The log weight of each broken constraint of a residue.
    pub broken: f64,
    /// For each residue, unless it needs its circuit.
    pub sums: Vec<Option<SumTable>>,
    classes: Vec<Classes>,
    classes_of_tally: Vec<usize>,
}

/// Finds each chain's entry in a table.
#[derive(Clone)]
pub struct Reader<'a> {
    weights: &'a [f64],
    /// Lower weights are read as this.
    floor: f64,
    /// Variables, with their strides.
    axes: SmallVec<[(u32, u32); 2]>,
}

/// A potential as one of its variables sees it.
#[derive(Clone)]
pub struct Edge<'a> {
    pub potential: u32,
    stride: u32,
    /// Over the other variables.
    others: Reader<'a>,
}

impl Reader<'_> {
    #[inline(always)]
    fn offsets(&self, values: &[Indices]) -> Indices {
        let mut offsets = [0; LANES];
        for &(variable, stride) in &self.axes {
            let values = &values[variable as usize];
            offsets = each(|lane| offsets[lane] + values[lane] * stride);
        }
        offsets
    }

    #[inline(always)]
    pub fn read(&self, values: &[Indices]) -> Lanes {
        Lanes::gather(self.weights, &self.offsets(values)).max(Lanes::splat(self.floor))
    }
}

impl Edge<'_> {
    /// Adds the potential's entry for each of the variable's values.
    #[inline(always)]
    pub fn add_to(&self, scores: &mut [Lanes], values: &[Indices]) {
        let Reader { weights, floor, .. } = self.others;
        let (offsets, stride) = (self.others.offsets(values), self.stride as usize);
        // Chains often agree on the other variables, and then need only one entry for each value.
        if offsets.iter().fold(0, |differing, offset| differing | (offset ^ offsets[0])) == 0 {
            for (value, score) in scores.iter_mut().enumerate() {
                *score += Lanes::splat(weights[offsets[0] as usize + value * stride].max(floor));
            }
            return;
        }
        if self.others.axes.len() > 1 || weights.len() != 2 * scores.len() {
            return Lanes::add_rows(scores, weights, &offsets, stride, floor);
        }
        // The other variable is a boolean, and choosing between two entries is much quicker than gathering.
        let step = self.others.axes[0].1 as usize;
        for (value, score) in scores.iter_mut().enumerate() {
            let (no, yes) = (weights[value * stride].max(floor), weights[value * stride + step].max(floor));
            *score += Lanes(each(|lane| if offsets[lane] == 0 { no } else { yes }));
        }
    }
}

/// A tally's table, reduced to the classes of values that it tells apart.
pub struct Classes {
    pub of_value: Vec<u32>,
    /// For each class, the classes with which it makes a pair of unusual weight, and by how much.
    pub pairs: Ragged<(u32, f64)>,
    /// The same, dense and finite.
    pub soft: Ragged<f64>,
    /// Whether some class does not attract.
    pub repels: bool,
}

/// Some of the terms of a world's log weight.
#[derive(Default)]
pub struct Terms {
    pub priors: Scope,
    pub potentials: Scope,
    pub tallies: Scope,
    pub residues: Scope,
}

impl<'a> Adjacency<'a> {
    pub fn new(mrf: &'a MarkovField<'a>) -> Adjacency<'a> {
        Adjacency::with_floors(mrf, |_| f64::NEG_INFINITY, f64::NEG_INFINITY)
    }

    fn with_floors(mrf: &'a MarkovField<'a>, floor: fn(&[f64]) -> f64, broken: f64) -> Adjacency<'a> {
        let count = mrf.len() as usize;
        let tables = mrf.potentials.iter().map(|Potential { scope, weights }| {
            let axes = scope.iter().map(|&variable| (variable, mrf.stride(scope, variable) as u32)).collect();
            Reader { weights, floor: floor(weights), axes }
        });
        let tables = tables.collect_vec();
        let edges = (0..).zip(&tables).flat_map(|(potential, table)| {
            table.axes.iter().map(move |&(variable, stride)| {
                let axes = table.axes.iter().copied().filter(|axis| axis.0 != variable).collect();
                (variable, Edge { potential, stride, others: Reader { axes, ..*table } })
            })
        });
        let tallies = (0..).zip(&mrf.tallies).flat_map(|(index, x)| x.members.iter().map(move |&v| (v, index)));
        let residues =
            (0..).zip(&mrf.residues).flat_map(|(index, x)| x.0.iter().zip(0..).map(move |(&v, at)| (v, (index, at))));
        let (mut classes, mut known) = (Vec::new(), HashMap::new());
        let classes_of_tally = mrf.tallies.iter().map(|tally| {
            *known.entry(tally.weights.as_ptr()).or_insert_with(|| {
                classes.push(Classes::new(tally.weights));
                classes.len() - 1
            })
        });
        Adjacency {
            edges: Ragged::grouped(count, edges),
            tables,
            tallies: Ragged::grouped(count, tallies),
            residues: Ragged::grouped(count, residues),
            broken,
            sums: mrf.residues.iter().map(|(scope, it)| SumTable::new(it, &mrf.sizes(scope), broken)).collect(),
            classes_of_tally: classes_of_tally.collect(),
            classes,
            mrf,
        }
    }

    /// The same weights on possible worlds, and finite ones on those that break a constraint of several variables.
    pub fn softened(&self) -> Adjacency<'a> {
        let mut adjacency = Adjacency::with_floors(self.mrf, soft_floor, -SOFT_PENALTY);
        for classes in &mut adjacency.classes {
            classes.pairs = sparse(&classes.soft);
        }
        adjacency
    }

    #[inline(always)]
    pub fn classes(&self, tally: u32) -> &Classes {
        &self.classes[self.classes_of_tally[tally as usize]]
    }

    /// The terms that read any of these variables.
    pub fn terms(&self, variables: impl IntoIterator<Item = u32>) -> Terms {
        let mut terms = Terms { priors: variables.into_iter().collect(), ..Terms::default() };
        for &variable in &terms.priors {
            terms.potentials.extend(self.edges[variable].iter().map(|edge| edge.potential));
            terms.tallies.extend_from_slice(&self.tallies[variable]);
            terms.residues.extend(self.residues[variable].iter().map(|link| link.0));
        }
        for list in [&mut terms.potentials, &mut terms.tallies, &mut terms.residues] {
            list.sort_unstable();
            list.dedup();
        }
        terms
    }

    /// Roughly the nanoseconds that it takes to update every variable once, in all lanes.
    pub fn sweep_cost(&self) -> f64 {
        (0..self.mrf.len()).map(|variable| self.update_cost(variable)).sum()
    }

    pub fn update_cost(&self, variable: u32) -> f64 {
        let factors = self.edges[variable].len() + self.tallies[variable].len();
        let of_residue = |&(residue, _): &(u32, u32)| if self.sums[residue as usize].is_some() { 200 } else { 2000 };
        (self.mrf.size(variable) * (8 + 4 * factors) + self.residues[variable].iter().map(of_residue).sum::<usize>())
            as f64
    }
}

impl Classes {
    fn new(weights: &[f64]) -> Classes {
        let rows = weights.chunks(weights.len().isqrt()).collect_vec();
        let (mut leaders, mut known) = (Vec::new(), HashMap::new());
        let class_of = |value: usize| {
            *known.entry(rows[value].iter().map(|weight| weight.to_bits()).collect_vec()).or_insert_with(|| {
                leaders.push(value);
                leaders.len() as u32 - 1
            })
        };
        let of_value = (0..rows.len()).map(class_of).collect();
        let mut dense = Ragged::from_rows(leaders.iter().map(|&a| leaders.iter().map(|&b| rows[a][b]).collect_vec()));
        // Adding a constant to every pair changes nothing, so the median weight may as well be 0.
        let finite =
            dense.items.iter().copied().filter(|weight| weight.is_finite()).sorted_by(f64::total_cmp).collect_vec();
        let median = finite.get(finite.len() / 2).copied().unwrap_or(0.0);
        dense.items.iter_mut().for_each(|weight| *weight -= median);
        let pairs = sparse(&dense);
        let floor = soft_floor(&dense.items);
        dense.items.iter_mut().for_each(|weight| *weight = weight.max(floor));
        let classes = Classes { of_value, pairs, soft: dense, repels: false };
        Classes { repels: !(0..classes.len()).all(|class| classes.attracts(class)), ..classes }
    }

    #[inline(always)]
    pub fn len(&self) -> usize {
        self.pairs.len() as usize
    }

    /// The tally's log weight, given how many members are in each class.
    #[inline(always)]
    pub fn score(&self, counts: &[Lanes]) -> Lanes {
        let mut total = Lanes::ZERO;
        for (class, &count) in (0..).zip(counts) {
            for &(other, weight) in &self.pairs[class] {
                let (others, itself) = (&counts[other as usize].0, f64::from(other == class));
                total = Lanes(each(|lane| total.0[lane] + count.0[lane] * (others[lane] - itself) * (weight / 2.0)));
            }
        }
        total
    }

    /// Whether a member in this class likes no company better than its own.
    pub fn attracts(&self, class: usize) -> bool {
        let row = &self.soft[class as u32];
        row.iter().all(|&weight| weight <= row[class])
    }
}

fn sparse(dense: &Ragged<f64>) -> Ragged<(u32, f64)> {
    Ragged::from_rows(dense.rows().map(|row| (0..).zip(row).filter(|x| *x.1 != 0.0).map(|x| (x.0, x.1.max(FORBIDDEN)))))
}

fn soft_floor(weights: &[f64]) -> f64 {
    weights.iter().copied().filter(|weight| weight.is_finite()).reduce(f64::min).unwrap_or(0.0) - SOFT_PENALTY
}
