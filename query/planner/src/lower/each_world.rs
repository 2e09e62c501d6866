//! A part of a plan that DataFusion runs once for each world.

use std::sync::Mutex;

use datafusion::catalog::cte_worktable::CteWorkTable;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::LogicalPlan;
use marginalia_algebra::{Node, Operator};
use marginalia_base::Result;

use super::fragment::{Fragment, Slot};
use super::{Lowering, shown, types};
use crate::{from_datafusion, project, tables, to_datafusion};

impl Lowering<'_> {
    /// Takes in the whole plan down to its scans if `whole`, and else just its top node.
    pub(super) fn each_world(&mut self, plan: &LogicalPlan, whole: bool) -> Result<Node> {
        let (mut inputs, mut slots) = (Vec::new(), Vec::new());
        let mut cut = |input: &LogicalPlan| {
            inputs.push(self.lower(input).map_err(to_datafusion)?);
            let slot = Slot::new(input.schema().fields().iter().map(|field| field.as_ref().clone()));
            let columns = input.schema().columns().into_iter().enumerate();
            let named = columns.map(|(at, column)| Slot::column(at).alias_qualified(column.relation, column.name));
            project(slots.push_mut(slot).scan(Vec::new())?, named)
        };
        let fragment = fragment(plan.clone(), whole, true, &mut cut).map_err(from_datafusion)?;
        let fragment = Mutex::new(Fragment::new(fragment, slots, self.executor, self.control)?);
        let run = move |tables| fragment.lock().expect("a panic ends the statement").run(tables);
        let label = shown(format!("World by world: {}", plan.display()));
        Ok(Node { operator: Operator::EachWorld(Box::new(run)), inputs, types: types(plan.schema()), label })
    }
}

fn fragment(
    plan: LogicalPlan,
    whole: bool,
    is_top: bool,
    cut: &mut dyn FnMut(&LogicalPlan) -> datafusion::common::Result<LogicalPlan>,
) -> datafusion::common::Result<LogicalPlan> {
    let is_input = match &plan {
        LogicalPlan::TableScan(scan) => tables::provider::<CteWorkTable>(scan).is_none(),
        LogicalPlan::Extension(_) => true,
        _ => !whole && !is_top && !is_sorted(&plan),
    };
    if is_input {
        return cut(&plan);
    }
    Ok(plan.map_children(|input| fragment(input, whole, false, cut).map(Transformed::yes))?.data)
}

/// Weighted rows have no order, so a sort stays with the limit or the aggregate that reads it.
fn is_sorted(plan: &LogicalPlan) -> bool {
    match plan {
        LogicalPlan::Projection(_) | LogicalPlan::SubqueryAlias(_) | LogicalPlan::Limit(_) => {
            is_sorted(plan.inputs()[0])
        }
        other => matches!(other, LogicalPlan::Sort(_)),
    }
}
