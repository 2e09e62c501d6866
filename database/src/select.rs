//! Composes the queries on which other statements run. A user's expressions go in as trees, never as text.

use std::ops::ControlFlow;
use std::time::{SystemTime, UNIX_EPOCH};

use marginalia_dialect::ast::{self, Expr, Ident, SelectItem, SetExpr};
use marginalia_dialect::{Query, normalize, parse_expression, parse_query};
use marginalia_base::Result;

/// A query of one block.
pub struct Select(Query);

impl Select {
    /// Starts from SQL that we wrote, with every name in it quoted.
    pub fn parse(sql: &str) -> Result<Self> {
        parse_query(sql).map(Select)
    }

    /// One with no result columns yet, and these clauses.
    pub fn empty(clauses: &str) -> Result<Self> {
        let mut select = Self::parse(&format!("SELECT 1 {clauses}"))?;
        select.block().projection.clear();
        Ok(select)
    }

    pub fn block(&mut self) -> &mut ast::Select {
        let SetExpr::Select(block) = &mut *self.0.body.body else { unreachable!("made from one SELECT") };
        block
    }

    /// Adds result columns, under names that cannot clash.
    pub fn columns<'a>(mut self, expressions: impl IntoIterator<Item = &'a Expr>) -> Self {
        let projection = &mut self.block().projection;
        for expression in expressions {
            let alias = Ident::with_quote('"', format!("#{}", projection.len()));
            projection.push(SelectItem::ExprWithAlias { expr: expression.clone(), alias });
        }
        self
    }

    pub fn query(mut self, with: Option<&ast::With>) -> Query {
        self.0.body.with = with.cloned();
        self.0
    }
}

/// The query with `now()` fixed, since one write may take several queries and should store one time.
pub fn with_time(query: &Query, now: SystemTime) -> Result<Query> {
    let microseconds = now.duration_since(UNIX_EPOCH).unwrap_or_default().as_micros();
    let (mut query, time) = (query.clone(), parse_expression(&format!("to_timestamp_micros({microseconds})"))?);
    let _ = ast::visit_expressions_mut(&mut query.body, |expression| {
        if let Expr::Function(call) = expression
            && matches!(&*call.name.to_string().to_lowercase(), "now" | "current_timestamp")
        {
            *expression = time.clone();
        }
        ControlFlow::<()>::Continue(())
    });
    Ok(query)
}

/// The argument of `observed(...)`, if this is such a call.
pub fn observed_argument(expression: &Expr) -> Option<&Expr> {
    let Expr::Function(ast::Function { name, args: ast::FunctionArguments::List(list), .. }) = expression else {
        return None;
    };
    let [ast::FunctionArg::Unnamed(ast::FunctionArgExpr::Expr(argument))] = &list.args[..] else { return None };
    (name.0.last()?.as_ident().map(normalize)? == "observed").then_some(argument)
}
