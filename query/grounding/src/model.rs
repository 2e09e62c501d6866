//! All the factors of a catalog, planned, and the grounding of any region of its rows.

use std::collections::BTreeSet;
use std::sync::Arc;

use datafusion::common::ScalarValue;
use datafusion::logical_expr::LogicalPlan;
use marginalia_dialect::ast;
use marginalia_planner::tables::stored_scans;
use marginalia_planner::{Evaluation, Executor, Lowered, Parameters, Planner, lower};
use marginalia_schema::{Catalog, FactorKind};
use marginalia_base::{Code, Control, Error, Progress, Result};

use crate::cells::{Cells, ColumnId};
use crate::factor::{factor_query, given_plan, weights_plan};
use crate::terms::Terms;
use crate::{Component, Region, conjunctive, residual};

/// The name of the factor that a `GIVEN` adds. No identifier can be empty.
pub const GIVEN: &str = "";

/// What grounding needs of its statement.
#[derive(Clone, Copy)]
pub struct Grounder<'a> {
    pub executor: &'a Arc<Executor>,
    pub catalog: &'a Catalog,
    pub control: &'a Control,
    /// The most rows, or entries of tables, that one factor may ground to.
    pub most_rows: usize,
}

impl Grounder<'_> {
    pub(crate) fn lower(&self, plan: &LogicalPlan) -> Result<Lowered> {
        lower(plan, Evaluation::Incremental, self.executor, self.control)
    }

    pub(crate) fn within_limit(&self, rows: usize) -> Result<()> {
        if rows > self.most_rows {
            let error = Code::PROGRAM_LIMIT_EXCEEDED
                .error(format!("it grounds to more than the limit of {} rows", self.most_rows));
            return Err(error.with_hint("Check that each table of its FROM is joined to the others by an equality."));
        }
        self.control.check()
    }
}

pub(crate) struct Planned {
    pub name: String,
    /// Optimised. Its one column is the weight.
    pub plan: LogicalPlan,
    /// A learned factor without weights, which is not grounded.
    pub untrained: bool,
}

impl Planned {
    pub fn columns(&self) -> BTreeSet<ColumnId> {
        let mut columns = BTreeSet::new();
        for (scan, stored) in stored_scans(&self.plan) {
            let uncertain = stored.projection(&scan).into_iter().filter(|&column| stored.is_uncertain(column));
            columns.extend(uncertain.map(|column| ColumnId::new(&stored.table, column)));
        }
        columns
    }

    pub fn tables(&self) -> impl Iterator<Item = String> + use<> {
        stored_scans(&self.plan).into_iter().map(|(_, stored)| stored.table.name.clone())
    }

    /// Places in a factor's text would be taken for places in the statement that is running.
    pub fn blamed(name: &str, error: Error) -> Error {
        let is_named =
            [Code::CHECK_VIOLATION, Code::QUERY_CANCELED].contains(&error.code) || error.message.starts_with("factor ");
        if is_named || name == GIVEN {
            return error;
        }
        Error { message: format!("factor \"{name}\": {}", error.message), position: None, ..error }
    }
}

pub struct Model<'a> {
    pub(crate) grounder: Grounder<'a>,
    pub(crate) factors: Vec<Planned>,
    /// The pairs of each `ALONG`.
    pub(crate) alongs: Vec<Planned>,
}

impl<'a> Model<'a> {
    pub fn new(grounder: Grounder<'a>, given: Option<(&ast::Expr, &[ScalarValue])>) -> Result<Self> {
        let Grounder { executor, catalog, .. } = grounder;
        let (mut factors, mut alongs) = (Vec::new(), Vec::new());
        for (name, factor) in &catalog.factors {
            if let FactorKind::Along { .. } = factor.kind {
                let plan = factor_query(&Planner::new(executor, catalog, Parameters::Values(&[])), factor)?;
                alongs.push(Planned { name: name.clone(), plan, untrained: false });
                continue;
            }
            let plan = weights_plan(&Planner::new(executor, catalog, Parameters::Values(&[])), name, factor);
            let plan = plan.and_then(|plan| executor.optimize(plan)).map_err(|error| Planned::blamed(name, error))?;
            let untrained = matches!(factor.kind, FactorKind::Learned { .. })
                && catalog.table(&Catalog::weights_table(name))?.row_count() == 0;
            factors.push(Planned { name: name.clone(), plan, untrained });
        }
        if let Some((condition, parameters)) = given {
            let plan = given_plan(&Planner::new(executor, catalog, Parameters::Values(parameters)), condition)?;
            factors.push(Planned { name: GIVEN.into(), plan: executor.optimize(plan)?, untrained: false });
        }
        Ok(Model { grounder, factors, alongs })
    }

    /// The tables that the factors read, through views too.
    pub fn tables(&self) -> BTreeSet<String> {
        self.factors.iter().chain(&self.alongs).flat_map(Planned::tables).collect()
    }

    /// Each learned factor without weights, and the columns that depend on it, directly or through other factors.
    pub fn untrained(&self) -> Vec<(String, BTreeSet<ColumnId>)> {
        let links: Vec<BTreeSet<ColumnId>> = self.factors.iter().map(Planned::columns).collect();
        let dependants = |factor: &Planned| {
            let mut columns = factor.columns();
            while let Some(link) = links.iter().find(|link| !link.is_disjoint(&columns) && !link.is_subset(&columns)) {
                columns.extend(link);
            }
            (factor.name.clone(), columns)
        };
        self.factors.iter().filter(|factor| factor.untrained).map(dependants).collect()
    }

    pub fn ground(&self, region: &Region) -> Result<Vec<Arc<Component>>> {
        let cells = Cells::new(&self.grounder, region)?;
        Ok(Component::assemble(self.terms(region, &cells)?))
    }

    pub(crate) fn terms<'b>(&'b self, region: &Region, cells: &'b Cells) -> Result<Terms<'b>> {
        let mut terms = Terms::new(cells, self.grounder.catalog);
        cells.clusters.iter().try_for_each(|(column, blocks)| terms.add_partitions(*column, blocks))?;
        for (done, factor) in self.factors.iter().enumerate().filter(|(_, factor)| !factor.untrained) {
            let Some(restriction) = region.restriction(&factor.name) else { continue };
            self.grounder.control.progress(Progress {
                task: "grounding",
                done: done as u64,
                total: self.factors.len() as u64,
            });
            terms.begin_factor(&factor.name);
            let grounded = match conjunctive::flatten(&factor.plan, &restriction, cells)? {
                Some(queries) => {
                    queries.iter().try_for_each(|query| conjunctive::ground(query, &self.grounder, &mut terms))
                }
                None => residual::ground(&factor.plan, &restriction, &self.grounder, &mut terms),
            };
            grounded.map_err(|error| Planned::blamed(&factor.name, error))?;
        }
        Ok(terms)
    }
}
