//! Grounding a learned factor to features, in place of weights.

use itertools::Itertools;
use marginalia_algebra::Chunk;
use marginalia_base::Result;
use marginalia_planner::{Bound, FreshNames};
use marginalia_sampler::Circuit;
use marginalia_sampler::learn::{Features, Problem};
use marginalia_schema::FactorKind;

use super::family::{Family, Keys};
use super::tables::{self, Tables};
use crate::cells::Cells;
use crate::conjunctive::{Joins, Signatures, Split};
use crate::grounder::Grounder;
use crate::planned::PlannedFactor;
use crate::region::Region;
use crate::residual::{self, Compiler, Lineage};
use crate::terms::Kind;
use crate::walk::{Share, Sink, Walk};

impl Family {
    pub fn ground(
        factor: &PlannedFactor,
        region: &Region,
        grounder: &Grounder,
        cells: &Cells,
        problem: &mut Problem,
    ) -> Result<Family> {
        let FactorKind::Learned { times } = &grounder.catalog.factors[&factor.name].kind else {
            unreachable!("it is learned")
        };
        let fields = factor.plan.schema().fields();
        let times = fields.iter().position(|field| Some(FreshNames::stem(field.name())) == times.as_deref());
        let types = fields.iter().map(|field| field.data_type().clone()).collect_vec();
        let keys = Keys::new((0..types.len()).filter(|&column| Some(column) != times).collect(), times, &types);
        let first = problem.weight_count();
        let mut family = Family { name: factor.name.clone(), types, keys, values: None, weights: first..first };

        if let Some(restriction) = region.restriction(&factor.name) {
            let mut terms = LearnedTerms { family: &mut family, problem };
            Walk::new(grounder, cells, &mut terms).ground(&factor.plan, &restriction, &mut Joins::default())?;
        }
        family.weights.end += family.keys.len() * family.width();
        grounder.within_limit(family.weights.end)?;
        problem.end_family(family.weights.len());
        Ok(family)
    }
}

struct LearnedTerms<'a> {
    family: &'a mut Family,
    problem: &'a mut Problem,
}

impl Sink for LearnedTerms<'_> {
    type Item = Features;
    /// The order of sums decides the last bits of the weights.
    const IS_ORDERED: bool = true;

    fn for_each_table(
        &mut self,
        split: &Split,
        signatures: &Signatures,
        alone: bool,
        grounder: &Grounder,
        mut visit: impl FnMut(&mut Self, &[Features]),
    ) -> Result<()> {
        let mut tables = Tables::new(split, signatures, alone, self.family, grounder)?;
        (0..signatures.count).for_each(|signature| visit(self, tables.features(signature)));
        Ok(())
    }

    fn combine(table: &[Features], _: usize, shares: impl Iterator<Item = Share>) -> Vec<Features> {
        tables::combine(table, shares)
    }

    fn is_finite(_: &[Features], _: usize) -> bool {
        true
    }

    fn keep(&mut self, _: Kind, shape: &[u32], features: &[Features]) -> Option<u32> {
        (!features.is_empty() && !shape.is_empty()).then(|| self.problem.table(shape, features.iter().copied()))
    }

    fn kept(&self, number: u32) -> &[Features] {
        self.problem.features(number)
    }

    fn push(&mut self, kind: Kind, number: u32, free: &[u32], _: &[u32]) -> Result<()> {
        match kind {
            Kind::Table | Kind::Pair => self.problem.add_table(number, free),
            Kind::Tally => self.problem.add_tally(number, free),
            Kind::Census => self.problem.add_census(number, free),
        }
        Ok(())
    }

    /// Each row is a circuit of its own, which its weight multiplies.
    fn add_residues(&mut self, rows: Chunk<Lineage>, _: Bound, grounder: &Grounder) -> Result<()> {
        let (keys, first) = (&mut self.family.keys, self.family.weights.start as u32);
        let outputs = keys.columns.iter().chain(&keys.times).map(|&column| rows.columns[column].clone()).collect_vec();
        let mut read = 0;
        for ((key, scale), count) in keys.number(&outputs, rows.weights.len())?.zip(&rows.weights) {
            grounder.within_limit(read)?;
            let mut compiler = Compiler::new(Circuit::default());
            let gates = compiler.terms(count).into_iter().map(|(times, gate)| (gate, f64::from(scale) * times as f64));
            let gates = gates.collect_vec();
            for (scope, residue) in compiler.circuit.into_residues(&gates).1 {
                read += scope.len() * residual::ROW_COST;
                self.problem.add_residue(residue, Some(first + key), &scope);
            }
        }
        Ok(())
    }
}
