//! Window functions over uncertain rows. The operator finds the states of each partition, and DataFusion computes on those.

use std::sync::{Arc, Mutex};

use datafusion::arrow::compute::SortOptions;
use datafusion::arrow::datatypes::{DataType, Field};
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{DFSchema, Result as Outcome};
use datafusion::logical_expr::expr::WindowFunction;
use datafusion::logical_expr::{self as logical, Expr, LogicalPlan, SortExpr, ident};
use itertools::Itertools;
use marginalia_algebra::{Node, Operator, Window};
use marginalia_base::{Control, Result};

use super::fragment::{Fragment, Slot};
use super::{Lowering, reordered, shown, types};
use crate::{Executor, from_datafusion, project};

impl Lowering<'_> {
    /// `None` unless all its functions have the same partitions and order.
    pub(super) fn try_window(&mut self, window: &logical::Window) -> Result<Option<Node>> {
        let call = |call: &Expr| match call.clone().unalias_nested().data {
            Expr::WindowFunction(call) => Some(*call),
            _ => None,
        };
        let Some(calls) = window.window_expr.iter().map(call).collect::<Option<Vec<_>>>() else { return Ok(None) };
        let Ok((partition, order)) =
            calls.iter().map(|it| (&it.params.partition_by, &it.params.order_by)).all_equal_value()
        else {
            return Ok(None);
        };
        let keys = partition.iter().chain(order.iter().map(|key| &key.expr)).cloned().collect();
        let (schema, (input, mut partition)) = (window.input.schema(), self.keyed(&window.input, keys)?);
        let options = |key: &SortExpr| SortOptions { descending: !key.asc, nulls_first: key.nulls_first };
        let ordered = partition.split_off(partition.len() - order.len());
        let order = ordered.into_iter().zip(order.iter().map(options)).collect_vec();

        let (executor, control, idle) = (self.executor.clone(), self.control.clone(), Mutex::new(Vec::new()));
        let functions =
            Functions { calls, schema: DFSchema::clone(schema), types: input.types.clone(), order: order.clone() };
        // Each thread needs a fragment of its own.
        let query = move |tables| {
            let idle = || idle.lock().expect("never held across a panic");
            let spare: Option<Fragment> = idle().pop();
            let mut fragment = spare.map_or_else(|| functions.fragment(&executor, &control), Ok)?;
            fragment.run(tables).inspect(|_| idle().push(fragment))
        };
        let (width, results) = (schema.fields().len(), input.types.len()..input.types.len() + window.window_expr.len());
        let node = Node {
            operator: Operator::Window(Window { partition, order, query: Box::new(query) }),
            types: [&input.types[..], &types(&window.schema)[width..]].concat(),
            inputs: vec![input],
            label: shown(format!("Window: {}", window.window_expr.iter().join(", "))),
        };
        Ok(Some(reordered(node, (0..width).chain(results))))
    }
}

struct Functions {
    calls: Vec<WindowFunction>,
    /// Of the columns that they read.
    schema: DFSchema,
    /// Of those, and of the further keys.
    types: Vec<DataType>,
    order: Vec<(usize, SortOptions)>,
}

impl Functions {
    fn fragment(&self, executor: &Arc<Executor>, control: &Control) -> Result<Fragment> {
        let types = self.types.iter().chain([&DataType::UInt32]);
        let slot = Slot::new(types.map(|data_type| Field::new("", data_type.clone(), true)));
        Fragment::new(self.plan(&slot).map_err(from_datafusion)?, vec![slot], executor, control)
    }

    /// The slot's rows are in order already, so DataFusion neither sorts them nor breaks their ties.
    fn plan(&self, slot: &Arc<Slot>) -> Outcome<LogicalPlan> {
        let state = Slot::column(self.types.len());
        let key = |&(column, options): &(usize, SortOptions)| {
            Slot::column(column).sort(!options.descending, options.nulls_first)
        };
        let order = self.order.iter().map(key).collect_vec();
        let from_slot = |part: Expr| match &part {
            Expr::Column(column) => Ok(Transformed::yes(Slot::column(self.schema.index_of_column(column)?))),
            _ => Ok(Transformed::no(part)),
        };
        let (mut calls, mut names) = (Vec::new(), Vec::new());
        for (number, call) in self.calls.iter().enumerate() {
            let Expr::WindowFunction(mut call) = Expr::from(call.clone()).transform_up(from_slot).data()? else {
                unreachable!("only columns were replaced")
            };
            (call.params.partition_by, call.params.order_by) = (vec![state.clone()], order.clone());
            calls.push(Expr::WindowFunction(call).alias(names.push_mut(format!("#{number}")).as_str()));
        }
        let sorted = slot.scan([vec![state.sort(true, false)], order].concat())?;
        project(LogicalPlan::Window(logical::Window::try_new(calls, sorted.into())?), names.iter().map(ident))
    }
}
