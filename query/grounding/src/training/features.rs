//! Grounding a learned factor to features, in place of weights.

use datafusion::arrow::array::AsArray;
use datafusion::arrow::datatypes::UInt32Type;
use foldhash::HashMap;
use itertools::Itertools;
use marginalia_base::Result;
use marginalia_planner::FreshNames;
use marginalia_sampler::Circuit;
use marginalia_sampler::learn::{Features, Problem};
use marginalia_schema::FactorKind;
use rayon::slice::ParallelSliceMut;

use super::family::{Family, Keys};
use super::tables::{self, Tables};
use crate::cells::Cells;
use crate::conjunctive::pairs::Members;
use crate::conjunctive::{Skeleton, Split, flatten};
use crate::grounder::Grounder;
use crate::planned::PlannedFactor;
use crate::region::Region;
use crate::residual::{self, Compiler};
use crate::terms::{condition, tie_axes};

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

        let Some(restriction) = region.restriction(&factor.name) else {
            problem.end_family(0);
            return Ok(family);
        };
        match flatten(&factor.plan, &restriction, cells)? {
            Some(queries) => {
                for query in &queries {
                    let (split, alone) = (Split::new(query), queries.len() == 1);
                    if !family.add_tallies(&split, grounder, cells, problem)? {
                        family.add_tables(&split, alone, grounder, cells, problem)?;
                    }
                }
            }
            None => {
                let (rows, _) = residual::rows(&factor.plan, &restriction, grounder, cells)?;
                let mut read = 0;
                let outputs = family.keys.columns.iter().chain(&times).map(|&column| rows.columns[column].clone());
                for ((key, scale), count) in
                    family.keys.number(&outputs.collect_vec(), rows.weights.len())?.zip(&rows.weights)
                {
                    grounder.within_limit(read)?;
                    let mut compiler = Compiler::new(Circuit::default());
                    let gates =
                        compiler.terms(count).into_iter().map(|(times, gate)| (gate, f64::from(scale) * times as f64));
                    let gates = gates.collect_vec();
                    for (scope, residue) in compiler.circuit.into_residues(&gates).1 {
                        read += scope.len() * residual::ROW_COST;
                        problem.add_residue(residue, Some(first as u32 + key), &scope);
                    }
                }
            }
        }
        family.weights.end += family.keys.len() * family.width();
        grounder.within_limit(family.weights.end)?;
        problem.end_family(family.weights.len());
        Ok(family)
    }

    fn add_tables(
        &mut self,
        split: &Split,
        alone: bool,
        grounder: &Grounder,
        cells: &Cells,
        problem: &mut Problem,
    ) -> Result<()> {
        let (skeleton, shape) = (Skeleton::of(split, grounder)?, split.shape());
        let numberings = split.cells().map(|(column, _)| cells.numbering(column)).collect_vec();
        let mut words = Vec::new();
        for (columns, signatures) in &skeleton.parts {
            let rows = columns.iter().map(|rows| rows.as_primitive::<UInt32Type>().values()).collect_vec();
            for (term, &signature) in signatures.iter().enumerate() {
                words.extend(numberings.iter().zip(&rows).map(|(number, rows)| number(rows[term])).chain([signature]));
            }
        }
        let arity = numberings.len();
        let mut terms = words.chunks(arity + 1).map(|term| (&term[..arity], term[arity])).collect_vec();
        terms.par_sort_unstable();
        let mut tables = Tables::new(split, &skeleton, terms.iter().map(|term| term.1), alone, self, grounder)?;
        let (mut numbers, mut conditioned) = (vec![None; skeleton.signature_count], HashMap::default());
        for (scope, signature) in terms {
            let table = *numbers[signature as usize]
                .get_or_insert_with(|| problem.table(&shape, tables.features(signature).iter().copied()));
            if problem.features(table).is_empty() {
                continue;
            }
            if cells.are_free_and_distinct(scope) {
                problem.add_table(table, scope);
                continue;
            }
            let (axes, free) = tie_axes(cells, scope);
            if !free.is_empty() {
                let table = *conditioned.entry((table, axes)).or_insert_with_key(|(_, axes)| {
                    let (shape, entries) = condition(&shape, axes);
                    let features = tables::select(problem.features(table), &entries);
                    problem.table(&shape, features)
                });
                problem.add_table(table, &free);
            }
        }
        Ok(())
    }

    /// False, with no term added, unless the factor is a symmetric one over all the pairs of groups of free cells.
    fn add_tallies(
        &mut self,
        split: &Split,
        grounder: &Grounder,
        cells: &Cells,
        problem: &mut Problem,
    ) -> Result<bool> {
        let Some(members) = Members::of(split, grounder)? else { return Ok(false) };
        let mut groups = members.groups(cells.numbering(split.variables[0].id))?;
        if groups.iter().flat_map(|group| &group.0).any(|&cell| !cells.is_free(cell)) {
            return Ok(false);
        }
        groups.sort_unstable();
        let (shape, size) = (split.shape(), split.shape()[0] as usize);
        let mut tables =
            Tables::new(split, &members.skeleton, groups.iter().map(|group| group.1), false, self, grounder)?;
        if members.census.is_some() {
            let mut numbers = HashMap::default();
            for (cells, signature) in &groups {
                let table = *numbers.entry((*signature, cells.len())).or_insert_with(|| {
                    let features = tables::by_count(tables.features(*signature), cells.len(), |it| members.entries(it));
                    problem.table(&[cells.len() as u32 + 1], features)
                });
                problem.add_census(table, cells);
            }
            return Ok(true);
        }
        let (same, mirror) = (
            (0..size * size).collect_vec(),
            (0..size * size).map(|entry| entry % size * size + entry / size).collect_vec(),
        );
        let mut symmetric: Vec<(u32, Vec<Features>)> = Vec::new();
        for signature in groups.iter().map(|group| group.1).unique() {
            let features = tables.features(signature);
            let (own, mirrored) = (tables::select(features, &same), tables::select(features, &mirror));
            if !members.ordered && own != mirrored {
                return Ok(false);
            }
            symmetric.push((signature, if members.ordered { [own, mirrored].concat() } else { own }));
        }
        let numbers: HashMap<u32, u32> =
            symmetric.into_iter().map(|(signature, features)| (signature, problem.table(&shape, features))).collect();
        groups.iter().for_each(|(cells, signature)| problem.add_tally(numbers[signature], cells));
        Ok(true)
    }
}
