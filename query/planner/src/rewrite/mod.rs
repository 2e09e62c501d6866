//! Rewrites of a logical plan, each named for what it removes or mends. They apply to certain SQL too.

pub mod conditions;
mod correlation;
mod domain_literals;
pub mod float_aggregates;
mod hidden_columns;
pub mod null_safe_joins;
mod numeric_text;
mod origin;
pub mod repeated_matches;
pub mod simplify;
pub mod subqueries;

use std::cell::Cell;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{Column, Result};
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder};

pub use origin::{is_cluster, is_declared, origin};

use crate::{size, to_datafusion};

/// Turns a bound plan into one without subqueries.
pub fn normalize(plan: LogicalPlan, names: &FreshNames) -> Result<LogicalPlan> {
    let within_limits = |plan: &LogicalPlan| size::check(plan).map_err(to_datafusion);
    within_limits(&plan)?;
    let plan = plan.transform_up_with_subqueries(|plan| {
        domain_literals::check(&plan)?;
        hidden_columns::expose(plan, names)
    });
    let unnest = |plan| {
        let unnested = subqueries::unnest(plan, names)?;
        if unnested.transformed {
            within_limits(&unnested.data)?;
        }
        Ok(unnested)
    };
    plan?.data.transform_up_with_subqueries(unnest)?.data.transform_up(numeric_text::settle).data()
}

/// Names that clash with no other.
#[derive(Default)]
pub struct FreshNames(Cell<usize>);

impl FreshNames {
    /// Marks where the part of a name that is never shown begins.
    const MARK: char = '\u{2063}';

    pub fn next(&self, stem: &str) -> String {
        self.0.set(self.0.get() + 1);
        Self::numbered(stem, self.0.get())
    }

    pub(crate) fn numbered(stem: &str, number: usize) -> String {
        format!("{}{}{number}", Self::stem(stem), Self::MARK)
    }

    pub fn hide_endings(text: &str) -> String {
        let mut parts = text.split(Self::MARK);
        let first = parts.next().unwrap_or_default();
        parts.fold(first.to_string(), |shown, part| shown + part.trim_start_matches(|next: char| next.is_ascii_digit()))
    }

    pub fn stem(name: &str) -> &str {
        name.split(Self::MARK).next().unwrap_or(name)
    }
}

pub fn project<E: Into<Expr>>(plan: LogicalPlan, outputs: impl IntoIterator<Item = E>) -> Result<LogicalPlan> {
    LogicalPlanBuilder::from(plan).project(outputs.into_iter().map(Into::<Expr>::into))?.build()
}

/// Replaces expressions of one node by others of the same type. Its columns keep their names.
fn replace_in_place(
    plan: LogicalPlan,
    mut replace: impl FnMut(&Expr) -> Option<Expr>,
) -> Result<Transformed<LogicalPlan>> {
    try_replace_in_place(plan, |expression| Ok(replace(expression)))
}

fn try_replace_in_place(
    plan: LogicalPlan,
    mut replace: impl FnMut(&Expr) -> Result<Option<Expr>>,
) -> Result<Transformed<LogicalPlan>> {
    let names = NamePreserver::new(&plan);
    plan.map_expressions(|expression| {
        let name = names.save(&expression);
        let replaced =
            expression.transform_up(|part| Ok(replace(&part)?.map_or(Transformed::no(part), Transformed::yes)));
        Ok(replaced?.update_data(|expression| name.restore(expression)))
    })
}

/// Replaces expressions of one node. `replace` may add columns to the node's inputs; the node's own stay as they were.
fn replace_expressions(
    plan: LogicalPlan,
    mut replace: impl FnMut(&Expr, &mut [LogicalPlan]) -> Result<Option<Expr>>,
) -> Result<Transformed<LogicalPlan>> {
    let outputs: Vec<Column> = plan.schema().columns();
    let mut inputs: Vec<LogicalPlan> = plan.inputs().into_iter().cloned().collect();
    let replaced = try_replace_in_place(plan, |expression| replace(expression, &mut inputs))?;
    if !replaced.transformed {
        return Ok(replaced);
    }
    let plan = with_inputs(replaced.data, inputs)?;
    Ok(Transformed::yes(if plan.schema().columns() == outputs { plan } else { project(plan, outputs)? }))
}

pub fn with_inputs(plan: LogicalPlan, inputs: Vec<LogicalPlan>) -> Result<LogicalPlan> {
    let mut inputs = inputs.into_iter();
    plan.map_children(|old| Ok(Transformed::yes(inputs.next().unwrap_or(old))))?.data.recompute_schema()
}
