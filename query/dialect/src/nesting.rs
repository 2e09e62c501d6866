//! Bounds on the depth of a syntax tree, since whatever walks one uses the stack.
//!
//! The parser's own limit counts parentheses, but `1 + 1 + ...` and `... UNION ...` grow as deep as they are long.
//! Tokens are checked first, because even dropping a very deep tree overflows the stack. The walk that checks the
//! tree also refuses the clauses that `sqlparser` reads and the planner would ignore.

use std::ops::ControlFlow;

use marginalia_base::{Code, Error, Result};
use sqlparser::keywords::Keyword;
use sqlparser::tokenizer::{Token, TokenWithSpan};

use crate::ast::{self, BinaryOperator, Expr, SetExpr};
use crate::parser::located;

/// Parentheses, function calls and subqueries within each other.
pub const MAX_NESTING: usize = 128;
/// Tokens in a row with no comma between them.
pub const MAX_CHAIN_TOKENS: usize = 40_000;
/// Operators, set operations and joins applied to each other's results. `AND` and `OR` count by their logarithm.
pub const MAX_DEPTH: usize = 500;
/// The tokens that the parser may have to read again when it backtracks: a few seconds' worth.
const MAX_REREADINGS: u64 = 20_000_000;
/// Shorter chains of `AND` or `OR` keep the shape in which they were written.
const LONG_CHAIN: usize = 16;

pub fn too_nested() -> Error {
    Code::STATEMENT_TOO_COMPLEX.error(format!("the statement is nested deeper than the limit of {MAX_NESTING} levels"))
}

/// What is known of the tokens inside one pair of brackets.
#[derive(Default)]
struct Level {
    /// Tokens since the last comma, and the longest chain in the brackets among them.
    run: usize,
    inner: usize,
    longest: usize,
    /// A comma does not end a chain of these.
    set_operations: usize,
    /// How many times, beyond the first, the parser may come back to these tokens.
    rereadings: u64,
}

impl Level {
    fn chain(&self) -> usize {
        self.longest.max(self.run + self.inner) + self.set_operations
    }
}

pub fn check_tokens(tokens: &[TokenWithSpan]) -> Result<()> {
    let (mut level, mut outer) = (Level::default(), Vec::new());
    let mut rereadings = 0u64;
    for (position, token) in tokens.iter().enumerate() {
        rereadings = rereadings.saturating_add(level.rereadings);
        if rereadings > MAX_REREADINGS + 4 * tokens.len() as u64 {
            let message = "the statement nests too many casts, negations or doubly parenthesized subqueries";
            return Err(located(Code::STATEMENT_TOO_COMPLEX.error(message), token.span.start));
        }
        match &token.token {
            Token::LParen | Token::LBracket if outer.len() == MAX_NESTING => {
                return Err(located(too_nested(), token.span.start));
            }
            Token::LParen | Token::LBracket => {
                let readings = (level.rereadings + 1).saturating_mul(readings(tokens, position));
                outer.push(std::mem::replace(&mut level, Level { rereadings: readings - 1, ..Level::default() }));
            }
            Token::RParen | Token::RBracket => {
                let inner = std::mem::replace(&mut level, outer.pop().unwrap_or_default()).chain();
                (level.run, level.inner) = (level.run + 1, level.inner.max(inner));
            }
            Token::Comma => {
                (level.longest, level.run, level.inner) = (level.longest.max(level.run + level.inner), 0, 0)
            }
            Token::Word(word)
                if matches!(word.keyword, Keyword::UNION | Keyword::EXCEPT | Keyword::INTERSECT | Keyword::MINUS) =>
            {
                level.set_operations += 4;
            }
            _ => level.run += 1,
        }
        if level.chain() > MAX_CHAIN_TOKENS {
            let message = format!("an expression is longer than the limit of {MAX_CHAIN_TOKENS} tokens");
            let error = Code::STATEMENT_TOO_COMPLEX.error(message).with_hint("Use IN (...), or join with a table.");
            return Err(located(error, token.span.start));
        }
    }
    Ok(())
}

/// In how many ways the parser tries what a bracket holds before it gives up. Nested, they multiply.
fn readings(tokens: &[TokenWithSpan], bracket: usize) -> u64 {
    use Keyword::*;
    let keyword = |token: Option<&TokenWithSpan>| match token.map(|token| &token.token) {
        Some(Token::Word(word)) => word.keyword,
        _ => NoKeyword,
    };
    match (keyword(tokens[..bracket].last()), keyword(tokens.get(bracket + 1))) {
        // As special syntax, and then as a function's name.
        (ARRAY | CASE | CAST | CEIL | CONVERT | EXTRACT | FLOOR | INTERVAL | NOT | OVERLAY | POSITION, _)
        | (CURRENT_DATE | CURRENT_TIME | CURRENT_TIMESTAMP | LOCALTIME | LOCALTIMESTAMP, _)
        | (SAFE_CAST | SUBSTR | SUBSTRING | TRY_CAST, _) => 2,
        // Each of several parentheses as the subquery's own.
        (_, SELECT | VALUES | WITH) => {
            1 + tokens[..bracket].iter().rev().take_while(|token| token.token == Token::LParen).count() as u64
        }
        _ => 1,
    }
}

pub fn check_tree(tree: &mut impl ast::VisitMut) -> Result<()> {
    tree.visit(&mut Checker::default()).break_value().map_or(Ok(()), Err)
}

#[derive(Default)]
struct Checker {
    /// The depth at each node from the root to here.
    depths: Vec<usize>,
}

impl Checker {
    fn descend(&mut self, levels: usize) -> ControlFlow<Error> {
        let depth = self.depths.last().unwrap_or(&0) + levels;
        self.depths.push(depth);
        if depth <= MAX_DEPTH {
            return ControlFlow::Continue(());
        }
        let message = format!("the statement chains more operators or joins than the limit of {MAX_DEPTH}");
        ControlFlow::Break(Code::STATEMENT_TOO_COMPLEX.error(message))
    }

    fn ascend(&mut self) -> ControlFlow<Error> {
        self.depths.pop();
        ControlFlow::Continue(())
    }
}

fn refuse(what: &str) -> Error {
    Code::FEATURE_NOT_SUPPORTED.error(format!("{what} is not supported"))
}

impl ast::VisitorMut for Checker {
    type Break = Error;

    fn pre_visit_expr(&mut self, expression: &mut Expr) -> ControlFlow<Error> {
        balance(expression);
        self.descend(1)
    }

    fn post_visit_expr(&mut self, _: &mut Expr) -> ControlFlow<Error> {
        self.ascend()
    }

    fn pre_visit_query(&mut self, query: &mut ast::Query) -> ControlFlow<Error> {
        let waits = |lock: &ast::LockClause| lock.nonblock.is_none();
        if !query.locks.is_empty() && (!self.depths.is_empty() || !query.locks.iter().all(waits)) {
            return ControlFlow::Break(refuse("FOR UPDATE in a subquery, or with NOWAIT or SKIP LOCKED,"));
        }
        let (mut pending, mut set_operations) = (vec![&*query.body], 0);
        while let Some(body) = pending.pop() {
            if let SetExpr::SetOperation { left, right, .. } = body {
                pending.extend([&**left, &**right]);
                set_operations += 1;
            }
        }
        self.descend(set_operations + query.with.as_ref().map_or(0, |with| with.cte_tables.len()))
    }

    fn post_visit_query(&mut self, _: &mut ast::Query) -> ControlFlow<Error> {
        self.ascend()
    }

    fn pre_visit_select(&mut self, select: &mut ast::Select) -> ControlFlow<Error> {
        if select.into.is_some() {
            return ControlFlow::Break(refuse("SELECT INTO").with_hint("Write CREATE TABLE name AS SELECT ..."));
        }
        self.descend(select.from.iter().map(|from| 1 + from.joins.len()).sum())
    }

    fn post_visit_select(&mut self, _: &mut ast::Select) -> ControlFlow<Error> {
        self.ascend()
    }

    fn pre_visit_table_factor(&mut self, table: &mut ast::TableFactor) -> ControlFlow<Error> {
        use ast::TableFactor::{Derived, NestedJoin, Table};
        match table {
            Table { sample: Some(_), .. } | Derived { sample: Some(_), .. } => {
                ControlFlow::Break(refuse("TABLESAMPLE"))
            }
            Table { with_hints, .. } if !with_hints.is_empty() => {
                ControlFlow::Break(refuse("WITH (...) after a table").with_hint("A view's options go before AS."))
            }
            NestedJoin { table_with_joins, .. } => self.descend(table_with_joins.joins.len()),
            _ => self.descend(0),
        }
    }

    fn post_visit_table_factor(&mut self, _: &mut ast::TableFactor) -> ControlFlow<Error> {
        self.ascend()
    }

    fn pre_visit_statement(&mut self, _: &mut ast::Statement) -> ControlFlow<Error> {
        ControlFlow::Break(refuse("a write inside a query"))
    }
}

/// Regroups a long chain of `AND`, or of `OR`, as a tree of logarithmic depth, keeping the order of its terms.
fn balance(expression: &mut Expr) {
    let Expr::BinaryOp { op: operator @ (BinaryOperator::And | BinaryOperator::Or), .. } = expression else { return };
    let operator = operator.clone();
    let spine = std::iter::successors(Some(&*expression), |link| match link {
        Expr::BinaryOp { left, op, .. } if *op == operator => Some(&**left),
        _ => None,
    });
    if spine.take(LONG_CHAIN + 1).count() <= LONG_CHAIN {
        return;
    }
    let (mut terms, mut rest) = (Vec::new(), std::mem::replace(expression, Expr::value(ast::Value::Null)));
    loop {
        match rest {
            Expr::BinaryOp { left, op, right } if op == operator => {
                terms.push(*right);
                rest = *left;
            }
            first => break terms.push(first),
        }
    }
    terms.reverse();
    *expression = join_halves(terms, &operator);
}

fn join_halves(mut terms: Vec<Expr>, operator: &BinaryOperator) -> Expr {
    if terms.len() == 1 {
        return terms.remove(0);
    }
    let right = Box::new(join_halves(terms.split_off(terms.len() / 2), operator));
    Expr::BinaryOp { left: Box::new(join_halves(terms, operator)), op: operator.clone(), right }
}
