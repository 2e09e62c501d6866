//! From an optimised logical plan to operators over many worlds.
//!
//! An uncertain column is scanned as one row for each value that it takes, weighted by the worlds where it does. From
//! there on it is a column like any other, and DataFusion's expressions apply to it unchanged.

mod aggregate;
mod bound;
mod each_world;
mod fragment;
mod join;
mod scan;
mod window;

use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::TreeNode;
use datafusion::common::{DFSchema, NullHandling};
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, Unnest};
use itertools::Itertools;
use marginalia_algebra::{Node, Operator, Output};
use marginalia_base::{Control, Result};

pub use self::bound::{Bound, Input};
pub use self::scan::Scan;
use crate::rewrite::conditions::guarded;
use crate::tables::{self, Spans, Stored};
use crate::{Executor, FreshNames, compile, from_datafusion, size};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Evaluation {
    #[default]
    Incremental,
    /// The whole query again on each world.
    Naive,
}

pub struct Lowered {
    pub root: Node,
    pub leaves: Vec<Leaf>,
    /// Whether it may give other rows for the same input, so that no change can be taken back.
    pub is_volatile: bool,
}

pub enum Leaf {
    Scan(Scan),
    /// The same in every world, and DataFusion's to run.
    Certain(LogicalPlan),
}

impl Leaf {
    pub fn scan(&self) -> Option<&Scan> {
        if let Leaf::Scan(scan) = self { Some(scan) } else { None }
    }
}

pub fn lower(
    plan: &LogicalPlan,
    evaluation: Evaluation,
    executor: &Arc<Executor>,
    control: &Control,
) -> Result<Lowered> {
    let mut lowering = Lowering { executor, control, leaves: Vec::new() };
    let root = match evaluation {
        Evaluation::Incremental => lowering.lower(plan)?,
        Evaluation::Naive => lowering.each_world(plan, true)?,
    };
    let is_volatile = plan.exists(|plan| Ok(plan.expressions().iter().any(Expr::is_volatile)));
    Ok(Lowered { root, leaves: lowering.leaves, is_volatile: is_volatile.map_err(from_datafusion)? })
}

struct Lowering<'a> {
    executor: &'a Arc<Executor>,
    control: &'a Control,
    leaves: Vec<Leaf>,
}

impl Lowering<'_> {
    fn lower(&mut self, plan: &LogicalPlan) -> Result<Node> {
        // A full join lowers each of its sides twice.
        self.control.check().and_then(|()| size::check_operators(self.leaves.len()))?;
        if let Some(scan) = self.try_scan(plan)? {
            return Ok(scan);
        }
        if !tables::is_uncertain(plan) && !only_scans(plan) {
            let label = format!("Certain: {}", shown(plan.display()));
            return Ok(self.leaf(Leaf::Certain(plan.clone()), types(plan.schema()), label));
        }
        let lowered = match plan {
            LogicalPlan::SubqueryAlias(alias) => Some(self.lower(&alias.input)?),
            LogicalPlan::Sort(sort) if sort.fetch.is_none() => Some(self.lower(&sort.input)?),
            LogicalPlan::Filter(filter) => Some(filtered(
                self.lower(&filter.input)?,
                filter.input.schema(),
                &split_conjunction(&filter.predicate),
            )?),
            LogicalPlan::Projection(projection) => Some(self.project(&projection.input, &projection.expr)?),
            LogicalPlan::Union(union) => {
                let inputs = union.inputs.iter().map(|input| self.lower(input)).collect::<Result<_>>()?;
                Some(Node { operator: Operator::Union, inputs, types: types(plan.schema()), label: "Union".into() })
            }
            LogicalPlan::Unnest(unnest) if let Some(list) = only_list(unnest) => {
                let inputs = vec![self.lower(&unnest.input)?];
                Some(Node {
                    operator: Operator::Unnest(list),
                    inputs,
                    types: types(plan.schema()),
                    label: "Unnest".into(),
                })
            }
            LogicalPlan::Join(join) => Some(self.join(join)?),
            LogicalPlan::Aggregate(aggregate) => self.try_aggregate(aggregate)?,
            LogicalPlan::Window(window) => self.try_window(window)?,
            LogicalPlan::Extension(extension) if extension.node.as_any().is::<Spans>() => {
                let inputs = vec![self.lower(plan.inputs()[0])?];
                Some(Node { operator: Operator::Spans, inputs, types: types(plan.schema()), label: "Spans".into() })
            }
            _ => None,
        };
        lowered.map_or_else(|| self.each_world(plan, matches!(plan, LogicalPlan::RecursiveQuery(_))), Ok)
    }

    fn leaf(&mut self, leaf: Leaf, types: Vec<DataType>, label: String) -> Node {
        self.leaves.push(leaf);
        Node { operator: Operator::Leaf(self.leaves.len() - 1), inputs: Vec::new(), types, label }
    }

    fn project(&mut self, input: &LogicalPlan, expressions: &[Expr]) -> Result<Node> {
        let (node, schema) = match self.try_narrow_scan(input, expressions)? {
            Some(narrow) => narrow,
            None => (self.lower(input)?, input.schema().as_ref().clone()),
        };
        projected(node, &schema, expressions)
    }
}

/// Scans stay visible to a maintained view, which can then read just the rows that changed.
fn only_scans(plan: &LogicalPlan) -> bool {
    match plan {
        LogicalPlan::TableScan(scan) => tables::provider::<Stored>(scan).is_some(),
        LogicalPlan::Filter(_) | LogicalPlan::Projection(_) | LogicalPlan::SubqueryAlias(_) => {
            only_scans(plan.inputs()[0])
        }
        LogicalPlan::Aggregate(distinct) => distinct.aggr_expr.is_empty() && only_scans(&distinct.input),
        _ => false,
    }
}

/// The column, if all that the node does is to give a row for each element of one list.
fn only_list(unnest: &Unnest) -> Option<usize> {
    let [(column, list)] = &unnest.list_type_columns[..] else { return None };
    let is_plain =
        list.depth == 1 && unnest.struct_type_columns.is_empty() && unnest.options.null_handling == NullHandling::Drop;
    (is_plain && matches!(unnest.input.schema().field(*column).data_type(), DataType::List(_))).then_some(*column)
}

fn types(schema: &DFSchema) -> Vec<DataType> {
    schema.fields().iter().map(|field| field.data_type().clone()).collect()
}

/// Text for `EXPLAIN`, without the endings of fresh names.
fn shown(text: impl ToString) -> String {
    FreshNames::hide_endings(&text.to_string())
}

fn filtered(input: Node, schema: &DFSchema, conditions: &[&Expr]) -> Result<Node> {
    let Some(condition) = conditions.iter().map(|&condition| condition.clone()).reduce(Expr::and) else {
        return Ok(input);
    };
    let operator = Operator::Filter(compile(&guarded(boolean(condition.clone(), schema)?), schema)?);
    Ok(Node {
        operator,
        types: input.types.clone(),
        inputs: vec![input],
        label: format!("Filter: {}", shown(condition)),
    })
}

/// A bare NULL is a condition too.
fn boolean(condition: Expr, schema: &DFSchema) -> Result<Expr> {
    condition.cast_to(&DataType::Boolean, schema).map_err(from_datafusion)
}

fn projected(input: Node, schema: &DFSchema, expressions: &[Expr]) -> Result<Node> {
    let output = |expression: &Expr| match expression.clone().unalias_nested().data {
        Expr::Column(column) => Ok(Output::Column(schema.index_of_column(&column).map_err(from_datafusion)?)),
        computed => compile(&computed, schema).map(Output::Computed),
    };
    let outputs = expressions.iter().map(output).collect::<Result<Vec<_>>>()?;
    let types =
        expressions.iter().map(|expression| expression.get_type(schema)).try_collect().map_err(from_datafusion)?;
    let label = expressions.iter().map(|expression| expression.clone().unalias_nested().data).join(", ");
    Ok(with_outputs(input, outputs, types, shown(label)))
}

fn reordered(input: Node, columns: impl IntoIterator<Item = usize>) -> Node {
    let columns: Vec<usize> = columns.into_iter().collect();
    let types = columns.iter().map(|&column| input.types[column].clone()).collect();
    let label = columns.iter().map(|column| format!("#{}", column + 1)).join(", ");
    with_outputs(input, columns.into_iter().map(Output::Column).collect(), types, label)
}

fn with_outputs(input: Node, outputs: Vec<Output>, types: Vec<DataType>, label: String) -> Node {
    let in_place = |(at, output): (usize, &Output)| matches!(output, Output::Column(column) if *column == at);
    if outputs.len() == input.types.len() && outputs.iter().enumerate().all(in_place) {
        return input;
    }
    Node { operator: Operator::Project(outputs), inputs: vec![input], types, label: format!("Project: {label}") }
}
