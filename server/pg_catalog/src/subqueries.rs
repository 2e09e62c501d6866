//! DataFusion plans `IN` and `EXISTS` only among the conditions of a `WHERE`, and `ARRAY(...)` nowhere. A subquery that
//! reads nothing of the query around it has one answer, which can stand in its place.

use datafusion::common::{Result, ScalarValue};
use datafusion::prelude::SessionContext;
use marginalia_dialect::ast::{self, Expr, FunctionArguments, Value};
use marginalia_dialect::tree::{fill, last_name};
use marginalia_dialect::walk::{contains_anywhere, replace_anywhere};

use crate::frame;
use crate::rewrite::literal;

/// With more rows, a subquery is left to be joined.
const MAX_ROWS: usize = 10_000;

pub async fn answer_first(context: &SessionContext, statement: &mut ast::Statement) -> Result<()> {
    let mut subqueries = Vec::new();
    contains_anywhere(statement, |part| {
        subqueries.extend(subquery(part).filter(|query| !subqueries.contains(*query)).cloned());
        false
    });
    let mut answers = Vec::new();
    for query in subqueries {
        // One that is correlated cannot be planned alone.
        let Ok(rows) = frame(context, ast::Statement::Query(Box::new(query.clone()))).await else { continue };
        let Ok(batches) = rows.limit(0, Some(MAX_ROWS))?.collect().await else { continue };
        let columns = batches.iter().filter_map(|batch| batch.columns().first());
        let values = columns.flat_map(|column| (0..column.len()).map(|row| ScalarValue::try_from_array(column, row)));
        let values: Vec<Expr> = values.map(|value| Ok(literal(&value?))).collect::<Result<_>>()?;
        if values.len() < MAX_ROWS {
            answers.push((query, values));
        }
    }
    replace_anywhere(statement, |part| {
        let (_, values) = answers.iter().find(|(query, _)| Some(query) == subquery(part))?;
        Some(match part {
            Expr::InSubquery { expr, negated, .. } if !values.is_empty() => {
                Expr::InList { expr: expr.clone(), list: values.clone(), negated: *negated }
            }
            Expr::InSubquery { negated, .. } | Expr::Exists { negated, .. } => {
                Expr::value(Value::Boolean(values.is_empty() == *negated))
            }
            _ if values.is_empty() => fill("CAST(ARRAY[] AS text[])", []),
            _ => Expr::Array(ast::Array { elem: values.clone(), named: true }),
        })
    });
    Ok(())
}

fn subquery(expression: &Expr) -> Option<&ast::Query> {
    match expression {
        Expr::InSubquery { expr, .. } if matches!(**expr, Expr::Tuple(_)) => None,
        Expr::InSubquery { subquery, .. } | Expr::Exists { subquery, .. } => Some(subquery),
        Expr::Function(ast::Function { name, args: FunctionArguments::Subquery(query), .. })
            if last_name(name) == "array" =>
        {
            Some(query)
        }
        _ => None,
    }
}
