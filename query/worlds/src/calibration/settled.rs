//! The pairs of a cluster column that must be together or apart, in a sample.
//!
//! A standing rule settles pairs everywhere, and the fit must see it or would correct for it twice. But pairs that were
//! judged for this very sample would make the model look better than it is. So where a factor touches more of the sampled
//! rows than chance allows, the fit keeps only as large a share of its pairs as the other rows have.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use marginalia_base::Result;
use marginalia_grounding::{Component, Potential, Subgraph};
use marginalia_sampler::{Factor, Graph};

/// In standard deviations of a binomial count.
const MOST_EXCESS: f64 = 3.0;

/// For each factor whose pairs are thinned, the share that is kept.
#[derive(Default)]
pub struct Thinning(HashMap<Arc<str>, f64>);

impl Thinning {
    /// `components` are all those of a table of `rows`.
    pub fn new<'a>(
        components: impl Iterator<Item = &'a Component>,
        sampled: &HashSet<u32>,
        rows: usize,
    ) -> Result<Self> {
        let mut touched: HashMap<Arc<str>, HashSet<u32>> = HashMap::default();
        for component in components {
            let rows: Vec<u32> = component.cells().map(|(_, row)| row).collect();
            for (potential, members) in
                component.subgraph()?.terms().filter(|&(potential, members)| settles(potential, members))
            {
                touched
                    .entry(potential.factor.clone())
                    .or_default()
                    .extend(members.iter().map(|&it| rows[it as usize]));
            }
        }
        let (size, rows) = (sampled.len() as f64, rows as f64);
        let kept_share = |(factor, touched): (Arc<str>, HashSet<u32>)| {
            let (within, all) = (touched.intersection(sampled).count() as f64, touched.len() as f64);
            let (expected, variance) =
                (size * all / rows, size * all / rows * (1.0 - all / rows) * (1.0 - size / rows));
            let is_favoured = within > expected + MOST_EXCESS * variance.sqrt() && size < rows;
            is_favoured.then(|| (factor, (all - within) / (rows - size) / (within / size)))
        };
        Ok(Thinning(touched.into_iter().filter_map(kept_share).collect()))
    }

    /// `credit` carries the fractions of pairs from one component to the next.
    pub fn graph<'a>(&self, subgraph: &'a Subgraph, credit: &mut f64) -> Graph<'a> {
        let mut is_kept = |&(potential, members): &(&Potential, &[u32])| {
            let Some(share) = self.0.get(&potential.factor).filter(|_| settles(potential, members)) else {
                return true;
            };
            let is_due = *credit + share >= 1.0;
            *credit = (*credit + share).fract();
            is_due
        };
        let kept = subgraph.terms().filter(|term| is_kept(term));
        Graph { factors: kept.map(|(potential, members)| potential.applied(members)).collect(), ..subgraph.graph() }
    }
}

fn settles(potential: &Potential, members: &[u32]) -> bool {
    let factor = potential.applied(members);
    matches!(factor, Factor::Pair { .. }) && factor.forbids()
}
