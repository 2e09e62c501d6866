//! All the factors of a catalog, planned, and their terms in any region of its rows.

use std::collections::BTreeSet;

use datafusion::common::ScalarValue;
use marginalia_base::{Progress, Result};
use marginalia_dialect::ast;
use marginalia_planner::{Parameters, Planner};
use marginalia_schema::{Catalog, FactorKind};

use crate::cells::Cells;
use crate::column::ColumnId;
use crate::conjunctive::{Joins, connected};
use crate::grounder::Grounder;
use crate::planned::{GIVEN, PlannedFactor, blamed};
use crate::plans::{factor_query, given_plan, weights_plan};
use crate::region::Region;
use crate::shared::Shared;
use crate::terms::Terms;
use crate::walk::Walk;

pub struct Factors<'a> {
    pub(crate) grounder: Grounder<'a>,
    pub(crate) factors: Vec<PlannedFactor>,
    /// The pairs of each `ALONG`.
    pub(crate) alongs: Vec<PlannedFactor>,
}

impl<'a> Factors<'a> {
    pub fn new(grounder: Grounder<'a>, given: Option<(&ast::Expr, &[ScalarValue])>) -> Result<Self> {
        let Grounder { executor, catalog, control, .. } = grounder;
        let (mut factors, mut alongs) = (Vec::new(), Vec::new());
        for (name, factor) in &catalog.factors {
            if let FactorKind::Along { .. } = factor.kind {
                let plan = factor_query(&Planner::new(executor, catalog, Parameters::Values(&[])), factor)?;
                alongs.push(PlannedFactor { name: name.clone(), plan, untrained: false });
                continue;
            }
            let plan = weights_plan(&Planner::new(executor, catalog, Parameters::Values(&[])), name, factor);
            let plan = plan.and_then(|plan| executor.optimize(plan, control)).map_err(|error| blamed(name, error))?;
            let untrained = matches!(factor.kind, FactorKind::Learned { .. })
                && catalog.table(&Catalog::weights_table(name))?.row_count() == 0;
            factors.push(PlannedFactor { name: name.clone(), plan, untrained });
        }
        if let Some((condition, parameters)) = given {
            let plan = given_plan(&Planner::new(executor, catalog, Parameters::Values(parameters)), condition)?;
            factors.push(PlannedFactor {
                name: GIVEN.into(),
                plan: executor.optimize(plan, control)?,
                untrained: false,
            });
        }
        Ok(Factors { grounder, factors, alongs })
    }

    /// The tables that the factors read, through views too.
    pub(crate) fn tables(&self) -> BTreeSet<String> {
        self.factors.iter().chain(&self.alongs).flat_map(PlannedFactor::tables).collect()
    }

    /// Each learned factor without weights, and the columns that depend on it, directly or through other factors.
    pub fn untrained(&self) -> Vec<(String, BTreeSet<ColumnId>)> {
        let links: Vec<BTreeSet<ColumnId>> = self.factors.iter().map(PlannedFactor::columns).collect();
        let dependants = |factor: &PlannedFactor| (factor.name.clone(), connected(factor.columns(), &links));
        self.factors.iter().filter(|factor| factor.untrained).map(dependants).collect()
    }

    pub(crate) fn terms<'b>(&'b self, region: &Region, cells: &'b Cells, shared: &'b Shared) -> Result<Terms<'b>> {
        let (mut terms, mut joins) = (Terms::new(cells, self.grounder.catalog, shared), Joins::default());
        cells.clusters.iter().try_for_each(|(column, blocks)| terms.add_partitions(*column, blocks, &self.grounder))?;
        for (done, factor) in self.factors.iter().enumerate().filter(|(_, factor)| !factor.untrained) {
            let Some(restriction) = region.restriction(&factor.name) else { continue };
            if !self.grounder.is_one_of_many {
                let (done, total) = (done as u64, self.factors.len() as u64);
                self.grounder.control.progress(Progress { task: "grounding", done, total });
            }
            terms.begin_factor(&factor.name);
            let grounded = Walk::new(&self.grounder, cells, &mut terms).ground(&factor.plan, &restriction, &mut joins);
            grounded.map_err(|error| blamed(&factor.name, error))?;
        }
        Ok(terms)
    }
}
