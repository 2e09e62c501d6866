//! The graph that `TRAIN` fits: the learned factors that read its columns as features, and all others as they are.

mod family;
mod features;
mod leaks;
mod tables;

use std::collections::BTreeSet;
use std::sync::Arc;

use datafusion::arrow::array::ArrayRef;
use datafusion::common::ScalarValue;
use itertools::Itertools;
use marginalia_base::{Code, Error, Progress, Result};
use marginalia_dialect::Query;
use marginalia_planner::{Parameters, Planner};
use marginalia_sampler::Failure;
use marginalia_sampler::learn::Problem;
use marginalia_schema::{Catalog, Factor, FactorKind};

use self::family::Family;
use crate::blocks::refuse_unlinked;
use crate::cells::Cells;
use crate::column::{ColumnId, describe_cells};
use crate::conjunctive::connected;
use crate::factors::Factors;
use crate::grounder::Grounder;
use crate::planned::{PlannedFactor, blamed};
use crate::plans::factor_query;
use crate::region::Region;
use crate::shared::Shared;
use crate::terms::{self, describe_factors};

/// A column to train, and a query whose one column is its true value.
pub struct Target {
    pub column: ColumnId,
    pub query: Query,
}

pub struct Training<'a> {
    pub problem: Problem,
    catalog: &'a Catalog,
    /// They are the problem's variables.
    cells: Cells,
    families: Vec<Family>,
    /// Where the terms of each given factor end, and its name.
    given: Vec<(usize, String)>,
}

/// The names of the learned factors that read the targets' columns, of which there must be one.
pub fn trained_factors(grounder: Grounder, targets: &[Target]) -> Result<Vec<String>> {
    let factors = plan_queries(grounder)?;
    Ok(learned(grounder.catalog, &factors, targets)?.iter().map(|factor| factor.name.clone()).collect())
}

/// The own query of each factor that training sees, which for a learned one gives features.
fn plan_queries(Grounder { executor, catalog, control, .. }: Grounder) -> Result<Vec<PlannedFactor>> {
    let plan = |(name, factor): (&String, &Arc<Factor>)| {
        let plan = factor_query(&Planner::new(executor, catalog, Parameters::Values(&[])), factor);
        let plan = plan.and_then(|plan| executor.optimize(plan, control)).map_err(|error| blamed(name, error))?;
        Ok(PlannedFactor { name: name.clone(), plan, untrained: false })
    };
    catalog.factors.iter().filter(|(_, factor)| factor.kind != FactorKind::AfterTraining).map(plan).collect()
}

fn learned<'a>(catalog: &Catalog, factors: &'a [PlannedFactor], targets: &[Target]) -> Result<Vec<&'a PlannedFactor>> {
    let is_trained = |factor: &&PlannedFactor| {
        matches!(catalog.factors[&factor.name].kind, FactorKind::Learned { .. })
            && targets.iter().any(|target| factor.columns().contains(&target.column))
    };
    let learned = factors.iter().filter(is_trained).collect_vec();
    if learned.is_empty() {
        let error = Code::OBJECT_NOT_IN_PREREQUISITE_STATE
            .error("no learned factor reads the column, so there is nothing to train");
        return Err(error.with_hint("Declare one with CREATE LEARNED FACTOR or CREATE MODEL."));
    }
    Ok(learned)
}

impl<'a> Training<'a> {
    /// The grounder's catalog holds only the rows to train on, without evidence in the targets' columns. `labelled` is
    /// the same with the true values as evidence. With `sample`, only the slices of the true values are grounded, and
    /// those of that many first rows.
    pub fn new(
        grounder: Grounder<'a>,
        labelled: &Catalog,
        targets: &[Target],
        sample: Option<usize>,
        parameters: &[ScalarValue],
    ) -> Result<Self> {
        let Grounder { executor, catalog, control, .. } = grounder;
        let columns: BTreeSet<ColumnId> = targets.iter().map(|target| target.column).collect();
        let factors = plan_queries(grounder)?;
        let direct = factors.iter().filter(|factor| !factor.columns().is_disjoint(&columns)).collect_vec();
        let learned = learned(catalog, &factors, targets)?;
        for target in targets {
            let planner = Planner::new(executor, catalog, Parameters::Values(parameters));
            leaks::refuse(&planner.answer(&target.query.body)?.0, &direct)?;
        }

        let linked = connected(columns.clone(), &factors.iter().map(PlannedFactor::columns).collect_vec());
        for (id, table, column) in ColumnId::all(catalog).filter(|(id, ..)| linked.contains(id)) {
            refuse_unlinked(catalog, table, column)?;
            if table.columns[column].is_cluster() && !columns.contains(&id) {
                let (table, column) = (&table.name, &table.columns[column].name);
                let message =
                    format!("factors tie the columns to {table}.{column}, whose true clusters are needed too");
                let hint = "Train them together: TRAIN a SET entity = truth, b SET label = truth.";
                return Err(Code::OBJECT_NOT_IN_PREREQUISITE_STATE.error(message).with_hint(hint));
            }
        }

        let is_trained = |name: &String| learned.iter().any(|own| own.name == *name);
        let is_given = |factor: &&PlannedFactor| !factor.columns().is_disjoint(&linked) && !is_trained(&factor.name);
        let given =
            factors.iter().filter(is_given).map(|factor| (factor.name.clone(), catalog.factors[&factor.name].clone()));
        let given = Catalog { factors: given.collect(), ..catalog.clone() };
        let mut factors = Factors::new(Grounder { catalog: &given, ..grounder }, None)?;
        let given_count = factors.factors.len();
        factors.factors.extend(learned.into_iter().cloned());
        let region = match sample {
            Some(rows) => factors.changes_since(&without_first_rows(labelled, &columns, rows)?)?,
            None => Region::everything(),
        };
        let learned = factors.factors.split_off(given_count);

        let cells = Cells::new(&grounder, &region)?;
        let truth = Cells::new(&Grounder { catalog: labelled, ..grounder }, &region)?;
        let (mut sizes, mut values) = (vec![1; cells.len()], vec![None; cells.len()]);
        for (cell, range) in cells.free() {
            (sizes[cell as usize], values[cell as usize]) = (range.kind.size().max(1), truth.evidence(cell));
        }
        for (column, blocks) in &truth.clusters {
            let alone = blocks.rows.iter().flatten().map(|&row| [row, row]);
            let cell = cells.numbering(*column);
            alone
                .chain(blocks.evidence.iter().copied())
                .for_each(|[row, first]| values[cell(row) as usize] = Some(first));
        }
        let mut training =
            Training { problem: Problem::new(sizes, values), catalog, cells, families: Vec::new(), given: Vec::new() };
        training.cells.clusters.retain(|(column, _)| linked.contains(column));
        training.add_given(&factors, &region)?;
        for (done, factor) in learned.iter().enumerate() {
            control.progress(Progress { task: "finding features", done: done as u64, total: learned.len() as u64 });
            let family = Family::ground(factor, &region, &grounder, &training.cells, &mut training.problem);
            training.families.push(family.map_err(|error| blamed(&factor.name, error))?);
        }
        Ok(training)
    }

    fn add_given(&mut self, factors: &Factors, region: &Region) -> Result<()> {
        let shared = Shared::default();
        let grounded = factors.terms(region, &self.cells, &shared)?;
        let all = grounded.pages.iter().flat_map(|page| terms::read(page));
        let all = all.map(|(number, cells)| (&grounded.potentials[number as usize], cells));
        for (name, terms) in &all.chunk_by(|(potential, _)| &potential.factor) {
            self.problem.add_given(terms.map(|(potential, cells)| potential.applied(cells)));
            self.given.push((self.problem.term_count(), name.to_string()));
        }
        Ok(())
    }

    /// From the row of a true value to its variable.
    pub fn variables(&self, column: ColumnId) -> impl Fn(u32) -> u32 {
        self.cells.numbering(column)
    }

    /// The weights as a catalog has them.
    pub fn read(&mut self, catalog: &Catalog) -> Result<Vec<f32>> {
        let read = |family: &mut Family| family.read(catalog.table(&Catalog::weights_table(&family.name))?);
        self.families.iter_mut().map(read).flatten_ok().collect()
    }

    /// For each factor that is trained, its name and the columns of a table of these weights.
    pub fn tables(&mut self, weights: &[f32]) -> Result<Vec<(String, Vec<ArrayRef>)>> {
        self.families.iter_mut().map(|family| Ok((family.name.clone(), family.rows(weights)?))).collect()
    }

    /// The sampler's failure, in the user's terms.
    pub fn explain(&self, failure: &Failure) -> Error {
        let (Failure::Impossible { variables, factors } | Failure::NotFound { variables, factors }) = failure else {
            return Code::QUERY_CANCELED.error("training was stopped");
        };
        let name = |&term: &usize| Some(self.given.iter().find(|(end, _)| term < *end)?.1.as_str());
        let names = factors.iter().filter_map(name).sorted().dedup().collect_vec();
        let cells = describe_cells(self.catalog, variables.iter().map(|&cell| self.cells.name(cell)));
        let verdict =
            if matches!(failure, Failure::Impossible { .. }) { "there is no world" } else { "no world was found" };
        let message = format!("{verdict} in which the true values satisfy {} at {cells}", describe_factors(&names));
        Code::CHECK_VIOLATION
            .error(message)
            .with_hint("Correct those rows, give them a NULL target, or leave them out with WHERE.")
    }
}

/// A catalog that differs from this one in the first rows of the columns' tables.
fn without_first_rows(catalog: &Catalog, columns: &BTreeSet<ColumnId>, count: usize) -> Result<Catalog> {
    let mut other = catalog.clone();
    for (_, table, _) in ColumnId::all(catalog).filter(|(id, ..)| columns.contains(id)) {
        other.table_mut(&table.name)?.delete(&table.live_rows().take(count).collect_vec())?;
    }
    Ok(other)
}
