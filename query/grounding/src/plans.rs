//! Every kind of factor as one kind of plan: a query of one column, whose rows are weights.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::Column;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::{BinaryExpr, Cast, Expr, LogicalPlan, LogicalPlanBuilder, Operator, Volatility, lit};
use marginalia_base::{Code, Error, Result};
use marginalia_dialect::{ast, parse_expression, parse_query, quote_identifier, quote_table};
use marginalia_functions::comparison::compare;
use marginalia_functions::{Typed, call, computes};
use marginalia_planner::tables::{Computation, Computed, scans};
use marginalia_planner::{FreshNames, Planner, from_datafusion, is_cluster, project};
use marginalia_schema::{Catalog, Factor, FactorKind, Table};

/// The factor's own query, checked. That of a learned factor gives features, that of an `ALONG` pairs of rows, and
/// the others give weights.
pub fn factor_query(planner: &Planner, factor: &Factor) -> Result<LogicalPlan> {
    let query = match &factor.kind {
        // As for any CHECK, only false breaks an assertion.
        FactorKind::Assertion => forbidding(parse_expression(&factor.sql)?, ast::Expr::IsFalse),
        FactorKind::Along { table, column } => return along(planner, table, column, &factor.sql),
        _ => match parse_query(&factor.sql)? {
            query if query.given.is_none() => *query.body,
            _ => return Err(Code::INVALID_OBJECT_DEFINITION.error("a factor cannot have a GIVEN")),
        },
    };
    let plan = checked(planner, query)?;
    refuse_cluster_names(&plan)?;
    let plan = planner.typed(plan)?;
    let fields = Planner::output_schema(&plan).fields().clone();
    let numeric = |column: usize| fields[column].data_type().is_numeric() || fields[column].data_type().is_null();
    match &factor.kind {
        FactorKind::Learned { times: Some(times) }
            if !fields.find(times).is_some_and(|(column, _)| numeric(column)) =>
        {
            Err(Code::INVALID_OBJECT_DEFINITION
                .error(format!("TIMES must name a numeric column of the query, and \"{times}\" is none")))
        }
        FactorKind::Given | FactorKind::AfterTraining if fields.len() != 1 || !numeric(0) => {
            let error = Code::INVALID_OBJECT_DEFINITION
                .error("a factor's query must have exactly one column, and that numeric");
            Err(error
                .with_hint("Select the weight. To learn a weight for each distinct row, write CREATE LEARNED FACTOR."))
        }
        _ => Ok(plan),
    }
}

pub fn weights_plan(planner: &Planner, name: &str, factor: &Factor) -> Result<LogicalPlan> {
    as_weight(features_plan(planner, name, factor)?)
}

/// A factor's weights and then, if it is learned, the features by which they are joined to its table of weights.
pub fn features_plan(planner: &Planner, name: &str, factor: &Factor) -> Result<LogicalPlan> {
    let query = factor_query(planner, factor)?;
    let FactorKind::Learned { times } = &factor.kind else { return Ok(query) };
    let weights =
        planner.factor(*parse_query(&format!("SELECT * FROM {}", quote_table(&Catalog::weights_table(name))))?.body)?;
    let is_scale =
        |value: &Typed| value.expr.try_as_col().map(|column| FreshNames::stem(&column.name)) == times.as_deref();
    let aliased = |plan, name| LogicalPlanBuilder::from(plan).alias(name).and_then(LogicalPlanBuilder::build);
    let query = aliased(query, "features").map_err(from_datafusion)?;
    let weights = aliased(weights, "weights").map_err(from_datafusion)?;
    let (scales, features): (Vec<Typed>, Vec<Typed>) = columns(&query).into_iter().partition(is_scale);
    let mut keys = columns(&weights);
    let weight = keys.remove(features.len());
    let weight = scales.into_iter().try_fold(weight, |weight, scale| call("*", vec![weight, scale]))?;
    let outputs: Vec<Expr> = [&weight].into_iter().chain(&keys).map(|output| output.expr.clone()).collect();
    let mut matches = lit(true);
    for (feature, key) in features.into_iter().zip(keys) {
        // Training stored each feature in the type of its column.
        let feature = feature.cast(&key.data_type)?;
        matches = matches.and(compare(feature, Operator::IsNotDistinctFrom, key)?.expr);
    }
    let joined = || project(LogicalPlanBuilder::from(query).cross_join(weights)?.filter(matches)?.build()?, outputs);
    joined().map_err(from_datafusion)
}

fn columns(plan: &LogicalPlan) -> Vec<Typed> {
    plan.schema().iter().map(|column| Typed::new(column, column.1.data_type().clone())).collect()
}

/// The plan that forbids the worlds in which a `GIVEN` is not true.
pub fn given_plan(planner: &Planner, condition: &ast::Expr) -> Result<LogicalPlan> {
    as_weight(planner.typed(checked(planner, forbidding(condition.clone(), ast::Expr::IsNotTrue))?)?)
}

fn as_weight(plan: LogicalPlan) -> Result<LogicalPlan> {
    let weight = columns(&plan).remove(0).cast(&DataType::Float64)?.expr.alias("weight");
    project(plan, [weight]).map_err(from_datafusion)
}

/// A query with a weight of minus infinity wherever the condition is `broken`.
///
/// Each row of a `NOT EXISTS` forbids on its own, which keeps apart the cells of different rows.
fn forbidding(condition: ast::Expr, broken: fn(Box<ast::Expr>) -> ast::Expr) -> ast::Query {
    let template = |sql| *parse_query(sql).expect("a template parses").body;
    match condition {
        ast::Expr::Nested(inner) => forbidding(*inner, broken),
        ast::Expr::BinaryOp { left, op: ast::BinaryOperator::And, right } => {
            let mut union = template("SELECT 1 UNION ALL SELECT 1");
            if let ast::SetExpr::SetOperation { left: first, right: second, .. } = &mut *union.body {
                (*first, *second) = (forbidding(*left, broken).body, forbidding(*right, broken).body);
            }
            union
        }
        condition => {
            let mut query = template("SELECT ln(0.0) FROM (SELECT 1) broken");
            let ast::SetExpr::Select(select) = &mut *query.body else { unreachable!() };
            match (condition, &mut select.from[0].relation) {
                (ast::Expr::Exists { subquery: rows, negated: true }, ast::TableFactor::Derived { subquery, .. }) => {
                    *subquery = rows
                }
                (condition, _) => select.selection = Some(broken(Box::new(condition))),
            }
            query
        }
    }
}

/// A factor must give the same weights whenever it is grounded, and cannot depend on the worlds that it defines.
fn checked(planner: &Planner, query: ast::Query) -> Result<LogicalPlan> {
    let plan = planner.factor(query)?;
    let computed = scans::<Computed>(&plan);
    if computed.iter().any(|(_, table)| matches!(table.computation, Computation::Once(_))) {
        return Err(Code::INVALID_OBJECT_DEFINITION
            .error("a factor cannot call a function such as random(), whose value changes"));
    }
    if !computed.is_empty() {
        let error =
            Code::INVALID_OBJECT_DEFINITION.error("a factor or a condition on worlds cannot read probabilities");
        return Err(error.with_hint("Copy the answer to a table with CREATE TABLE AS, and read that."));
    }
    let mut unsteady = None;
    let mut note = |part: &Expr| {
        if let Expr::ScalarFunction(call) = part {
            let volatility = call.func.signature().volatility;
            if volatility == Volatility::Volatile || (volatility == Volatility::Stable && call.args.is_empty()) {
                unsteady = Some(call.func.name().to_string());
            }
        }
        Ok(TreeNodeRecursion::Continue)
    };
    plan.apply_with_subqueries(|plan| plan.apply_expressions(|expression| expression.apply(&mut note)))
        .map_err(from_datafusion)?;
    match unsteady {
        Some(function) => {
            Err(Code::INVALID_OBJECT_DEFINITION
                .error(format!("a factor cannot call {function}(), whose value changes")))
        }
        None => Ok(plan),
    }
}

fn along(planner: &Planner, table: &str, column: &str, sql: &str) -> Result<LogicalPlan> {
    let table = planner.stored(table)?.table;
    if !table.columns[table.position(column)?].is_cluster() {
        return Err(Code::WRONG_OBJECT_TYPE.error(format!("column \"{column}\" is not UNCERTAIN CLUSTER")));
    }
    let pairs = checked(planner, *parse_query(sql)?.body)?;
    if pairs.schema().fields().len() != 2 || planner.is_uncertain(&pairs)? {
        return Err(Code::INVALID_OBJECT_DEFINITION.error("ALONG needs a certain query of two columns, both keys"));
    }
    let rows = planner.factor(*parse_query(&pairs_of_rows(&table, sql))?.body).and_then(|plan| planner.typed(plan));
    rows.map_err(Error::unplaced)
}

/// Which key names a cluster is an accident, on which no weight should hang.
fn refuse_cluster_names(plan: &LogicalPlan) -> Result<()> {
    let mut named = plan.schema().columns().into_iter().find(|column| is_cluster(plan, column));
    let mut visit = |node: &LogicalPlan, part: &Expr| {
        let operands: Vec<&Expr> = match part {
            Expr::BinaryExpr(BinaryExpr { left, right, .. }) if left.as_literal().or(right.as_literal()).is_some() => {
                vec![left, right]
            }
            Expr::Cast(Cast { expr, .. }) => vec![expr],
            Expr::InList(list) if list.list.iter().any(|it| it.as_literal().is_some()) => vec![&list.expr],
            _ => computes(part).unwrap_or_default().iter().collect(),
        };
        let is_name = |column: &&Column| node.inputs().iter().any(|input| is_cluster(input, column));
        named = named.take().or(operands.into_iter().filter_map(Expr::try_as_col).find(is_name).cloned());
        Ok(TreeNodeRecursion::Continue)
    };
    plan.apply(|node| node.apply_expressions(|it| it.apply(|part| visit(node, part)))).map_err(from_datafusion)?;
    let Some(column) = named else { return Ok(()) };
    let name = FreshNames::stem(&column.name);
    let message = format!("a factor may only compare the cluster column \"{name}\" with itself, or group by it");
    Err(Code::INVALID_OBJECT_DEFINITION.error(message).with_hint("Write a.entity = b.entity, or GROUP BY entity."))
}

/// A query of the rows whose keys are the two columns of another. Keys that no row has are left out.
fn pairs_of_rows(table: &Table, query: &str) -> String {
    let (name, key) = (quote_table(&table.name), quote_identifier(&table.columns[table.primary_key[0]].name));
    format!(
        "SELECT stored_row(x.{key}) AS a, stored_row(y.{key}) AS b
         FROM ({query}\n) pair (a, b) JOIN {name} x ON x.{key} = pair.a JOIN {name} y ON y.{key} = pair.b"
    )
}
