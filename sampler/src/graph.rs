//! The factor graphs that callers describe.

use itertools::Itertools;

use crate::Residue;

/// Log weights for every combination of some variables' values.
#[derive(Clone, Debug, PartialEq)]
pub struct Table {
    shape: Vec<u32>,
    log_weights: Vec<f64>,
    forbids: bool,
}

impl Table {
    /// `log_weights` is row-major; minus infinity forbids a combination.
    pub fn new(shape: Vec<u32>, log_weights: Vec<f64>) -> Table {
        assert_eq!(log_weights.len(), shape.iter().map(|&size| size as usize).product::<usize>());
        Table { forbids: forbids(&log_weights), shape, log_weights }
    }

    /// Over one variable, which must have this value.
    pub(crate) fn only(size: u32, value: u32) -> Table {
        Table::new(vec![size], (0..size).map(|it| if it == value { 0.0 } else { f64::NEG_INFINITY }).collect())
    }

    pub fn shape(&self) -> &[u32] {
        &self.shape
    }

    pub fn log_weights(&self) -> &[f64] {
        &self.log_weights
    }

    /// The log weight of one value for each axis.
    pub fn entry(&self, values: impl IntoIterator<Item = u32>) -> f64 {
        let offset =
            self.shape.iter().zip(values).fold(0, |offset, (&size, value)| offset * size as usize + value as usize);
        self.log_weights[offset]
    }

    /// Whether some combination is impossible.
    pub fn forbids(&self) -> bool {
        self.forbids
    }
}

pub(crate) fn forbids(log_weights: &[f64]) -> bool {
    log_weights.contains(&f64::NEG_INFINITY)
}

/// One term of a world's log weight. Its variables are distinct.
#[derive(Clone, Copy, Debug)]
pub enum Factor<'a> {
    /// A table with one axis for each variable.
    Table { variables: &'a [u32], table: &'a Table },
    /// A symmetric square table, applied to every unordered pair of the variables.
    Tally { variables: &'a [u32], table: &'a Table },
    /// An integer circuit, from a factor with an aggregate or a subquery.
    Residue { variables: &'a [u32], residue: &'a Residue },
    /// The variables are *members*, divided into clusters. Each takes the position here of the first in its cluster,
    /// and its size is not read. Given `links`, which are pairs of positions, only clusters that they connect exist.
    Partition { variables: &'a [u32], links: Option<&'a [[u32; 2]]> },
    /// A table whose first axis is whether the first two variables, members of one partition, share a cluster.
    Pair { variables: &'a [u32], table: &'a Table },
    /// Each cluster weighs the table's entry for how many of these members of its partition it holds. Entry 0 is 0.
    Census { variables: &'a [u32], table: &'a Table },
}

impl<'a> Factor<'a> {
    pub fn variables(&self) -> &'a [u32] {
        match self {
            Factor::Table { variables, .. }
            | Factor::Tally { variables, .. }
            | Factor::Residue { variables, .. }
            | Factor::Partition { variables, .. }
            | Factor::Pair { variables, .. }
            | Factor::Census { variables, .. } => variables,
        }
    }

    /// What it adds to the log weight of a world, which has a value for each variable of the graph.
    pub fn log_weight(&self, world: &[u32]) -> f64 {
        let mut values = self.variables().iter().map(|&variable| world[variable as usize]);
        match self {
            Factor::Table { table, .. } => table.entry(values),
            Factor::Tally { table, .. } => values.array_combinations().map(|pair: [u32; 2]| table.entry(pair)).sum(),
            Factor::Residue { residue, .. } => residue.log_weight(&values.collect_vec()),
            Factor::Partition { .. } => 0.0,
            Factor::Pair { table, .. } => {
                let together = u32::from(values.next() == values.next());
                table.entry([together].into_iter().chain(values))
            }
            Factor::Census { table, .. } => {
                values.sorted_unstable().dedup_with_count().map(|(count, _)| table.log_weights()[count]).sum()
            }
        }
    }

    /// The part of its log weight that involves one of its variables.
    pub fn pull(&self, variable: u32, world: &[u32]) -> f64 {
        let Factor::Tally { variables, table } = self else { return self.log_weight(world) };
        let others = variables.iter().filter(|&&other| other != variable);
        others.map(|&other| table.entry([world[variable as usize], world[other as usize]])).sum()
    }

    /// Whether the factor may rule a world out.
    pub fn forbids(&self) -> bool {
        match self {
            Factor::Table { table, .. }
            | Factor::Tally { table, .. }
            | Factor::Pair { table, .. }
            | Factor::Census { table, .. } => table.forbids(),
            Factor::Partition { .. } => false,
            Factor::Residue { residue, .. } => residue.forbids(),
        }
    }
}

/// Variable `v` takes the values `0..sizes[v]`. A world's probability is proportional to the exponential of the sum
/// of the factors.
#[derive(Clone, Debug, Default)]
pub struct Graph<'a> {
    pub sizes: Vec<u32>,
    pub factors: Vec<Factor<'a>>,
}

impl Graph<'_> {
    pub fn log_weight(&self, world: &[u32]) -> f64 {
        self.factors.iter().map(|factor| factor.log_weight(world)).sum()
    }

    pub(crate) fn has_partitions(&self) -> bool {
        self.factors.iter().any(|factor| matches!(factor, Factor::Partition { .. }))
    }
}
