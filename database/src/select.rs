//! Composes the queries on which other statements run. A user's expressions go in as trees, never as text.

use std::time::{SystemTime, UNIX_EPOCH};

use marginalia_base::Result;
use marginalia_dialect::ast::{self, Expr, Ident, SelectItem, SetExpr};
use marginalia_dialect::walk::replace_anywhere;
use marginalia_dialect::{Query, parse_expression, parse_query, tree};

/// A query of one `SELECT`.
pub struct Select(Query);

impl Select {
    /// Starts from SQL that we wrote, with every name in it quoted.
    pub fn parse(sql: &str) -> Result<Self> {
        parse_query(sql).map(Select)
    }

    /// One with no result columns yet, and these clauses.
    pub fn empty(clauses: &str) -> Result<Self> {
        let mut select = Self::parse(&format!("SELECT 1 {clauses}"))?;
        select.clauses().projection.clear();
        Ok(select)
    }

    pub fn clauses(&mut self) -> &mut ast::Select {
        let SetExpr::Select(select) = &mut *self.0.body.body else { unreachable!("made from one SELECT") };
        select
    }

    /// Adds result columns, under names that cannot clash.
    pub fn columns<'a>(mut self, expressions: impl IntoIterator<Item = &'a Expr>) -> Self {
        let projection = &mut self.clauses().projection;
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
    let (mut query, time) =
        (query.clone(), parse_expression(&format!("(to_timestamp(0) + interval '{microseconds} us')"))?);
    replace_anywhere(&mut query.body, |part| {
        tree::called(part).filter(|(name, _)| name == "now" || name == "current_timestamp").map(|_| time.clone())
    });
    Ok(query)
}

/// The argument of `observed(...)`, if this is such a call.
pub fn observed_argument(expression: &Expr) -> Option<&Expr> {
    let (name, call) = tree::called(expression)?;
    let &[argument] = &tree::arguments(call)[..] else { return None };
    (name == "observed").then_some(argument)
}
