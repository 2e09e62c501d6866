//! Turns what only PostgreSQL's catalog has, such as its types, into what the planner knows.
//!
//! A `regclass` and its kin are numbers that print as names. One becomes its number where it is compared or cast to
//! one, and its name anywhere else, so any other use as a number is refused.

use std::ops::ControlFlow;

use marginalia_dialect::ast::FunctionArg::Unnamed;
use marginalia_dialect::ast::FunctionArgExpr::Expr as Argument;
use marginalia_dialect::ast::{
    self, AccessExpr, BinaryOperator, Expr, FunctionArguments, GroupByExpr, Join, JoinOperator, Select, SelectItem,
    Subscript, TableFactor, Value, VisitMut, VisitorMut,
};
use marginalia_dialect::normalize;
use marginalia_dialect::tree::{arguments, bare_name, called, column_path, default_name, fill, last_name, quoted};
use marginalia_dialect::walk::{contains, name_outputs};

use crate::EXECUTOR;
use crate::relations::is_always_empty;

const OBJECT_TYPES: [&str; 3] = ["regclass", "regtype", "regnamespace"];
/// Those of `pg_type` whose type is `regproc`.
const FUNCTION_COLUMNS: [&str; 6] = ["typinput", "typoutput", "typreceive", "typsend", "typmodin", "typmodout"];

pub fn rewrite(query: &ast::Query) -> ast::Query {
    let mut query = query.clone();
    name_outputs(&mut query);
    let _ = query.visit(&mut Rewriter);
    query
}

struct Rewriter;

impl VisitorMut for Rewriter {
    type Break = ();

    fn pre_visit_query(&mut self, query: &mut ast::Query) -> ControlFlow<()> {
        if has_no_rows(query) {
            query.order_by = None;
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<()> {
        if finds_nothing(select) {
            for item in &mut select.projection {
                let alias = match item {
                    SelectItem::UnnamedExpr(expr) => quoted(default_name(expr)),
                    SelectItem::ExprWithAlias { alias, .. } => alias.clone(),
                    _ => continue,
                };
                *item = SelectItem::ExprWithAlias { expr: Expr::value(Value::Null), alias };
            }
            (select.from, select.having, select.distinct) = (Vec::new(), None, None);
            select.group_by = GroupByExpr::Expressions(Vec::new(), Vec::new());
            select.selection = Some(Expr::value(Value::Boolean(false)));
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_table_factor(&mut self, table: &mut TableFactor) -> ControlFlow<()> {
        let TableFactor::Table { name, args, .. } = table else { return ControlFlow::Continue(()) };
        match (last_name(name).as_str(), args.as_mut().map(|call| &mut call.args[..])) {
            ("pg_get_keywords", _) => *args = None,
            ("generate_subscripts", Some([Unnamed(Argument(vector)), Unnamed(Argument(last))]))
                if is_vector(vector) =>
            {
                *name = vec![quoted("generate_series")].into();
                (*vector, *last) = (fill("0", []), fill("cardinality($1) - 1", [vector]));
            }
            _ => {}
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_expr(&mut self, expression: &mut Expr) -> ControlFlow<()> {
        if let Some(rewritten) = of_expression(expression) {
            *expression = rewritten;
        }
        let compared = match expression {
            Expr::BinaryOp { op: BinaryOperator::StringConcat, .. } => Vec::new(),
            Expr::BinaryOp { left, right, .. } | Expr::AnyOp { left, right, .. } => vec![&mut **left, right],
            Expr::InList { expr, list, .. } => list.iter_mut().chain([&mut **expr]).collect(),
            _ => Vec::new(),
        };
        let is_name = |operand: &&mut Expr| matches!(operand, Expr::Value(it) if it.clone().into_string().is_some());
        let kind = compared.iter().find_map(|operand| object(operand)).map(|(kind, _)| kind);
        for operand in compared {
            if let Some((kind, named)) =
                object(operand).or(kind.filter(|_| is_name(&operand)).map(|it| (it, &*operand)))
            {
                *operand = number(kind, named);
            }
        }
        ControlFlow::Continue(())
    }
}

fn of_expression(expression: &Expr) -> Option<Expr> {
    if let Some((kind, named)) = object(expression) {
        return Some(match kind {
            "regtype" => fill("format_type($1, -1)", [&number(kind, named)]),
            _ => fill(&format!("{kind}_name($1)"), [&number(kind, named)]),
        });
    }
    Some(match expression {
        Expr::Identifier(name) if name.quote_style.is_none() && normalize(name) == "current_schema" => {
            fill("current_schema()", [])
        }
        Expr::Function(call) => match (last_name(&call.name).as_str(), &call.args, &arguments(call)[..]) {
            ("array", FunctionArguments::Subquery(query), _) if has_no_rows(query) => fill("'{}'::text[]", []),
            ("current_schemas", _, [implicit]) => fill("string_to_array(schema_names($1), ',')", [implicit]),
            ("generate_subscripts", _, [vector, _]) if is_vector(vector) => {
                fill("generate_series(0, cardinality($1) - 1)", [vector])
            }
            ("array_lower" | "array_upper", _, [vector, _]) if is_vector(vector) => {
                fill(&format!("{}($1::smallint[], 1) - 1", last_name(&call.name)), [vector])
            }
            // A record of an item `x` and its place `n`, as text.
            ("_pg_expandarray", _, [array]) => {
                fill("format('(%s,%s)', unnest($1), generate_subscripts($1::smallint[], 1))", [array])
            }
            _ => return None,
        },
        Expr::CompoundFieldAccess { root, access_chain } => match (&**root, &access_chain[..]) {
            (Expr::Nested(record), [AccessExpr::Dot(field)]) => {
                let place = ["x", "n"].iter().position(|name| bare_name(field).as_deref() == Some(name))? + 1;
                fill(&format!("split_part(btrim($1, '()'), ',', {place})::integer"), [record])
            }
            (_, [before @ .., AccessExpr::Subscript(Subscript::Index { index })]) => {
                let column = Expr::CompoundFieldAccess { root: root.clone(), access_chain: before.to_vec() };
                match if let Some(AccessExpr::Dot(name)) = before.last() { name } else { root } {
                    vector if is_vector(vector) => fill("($1::smallint[])[$2 + 1]", [&column, index]),
                    // Every index ascends.
                    options if default_name(options).ends_with("indoption") => fill("0::smallint", []),
                    _ => return None,
                }
            }
            _ => return None,
        },
        Expr::Case { operand: None, conditions, else_result: Some(otherwise), .. }
            if conditions.iter().all(|when| is_absent_kind_of_type(&when.condition)) =>
        {
            Expr::Nested(otherwise.clone())
        }
        // A function is known by its name here, and the name of none is a dash.
        Expr::BinaryOp { left, op, right }
            if FUNCTION_COLUMNS.contains(&&*default_name(left)) && right.to_string() == "0" =>
        {
            Expr::BinaryOp { left: left.clone(), op: op.clone(), right: Box::new(fill("'-'", [])) }
        }
        Expr::Cast { expr: operand, data_type, .. } => match (object(operand), type_name(data_type).as_str()) {
            (Some((kind, named)), "oid" | "int" | "integer" | "int4") => number(kind, named),
            (Some((kind, named)), "bigint" | "int8") => fill("$1::bigint", [&number(kind, named)]),
            (_, "oid") => fill("$1::integer", [operand]),
            (_, "oid[]") => fill("$1::bigint[]", [operand]),
            (_, "\"char\"") => fill("left($1::text, 1)", [operand]),
            (_, "text" | "varchar") if is_vector(operand) => fill("array_to_string($1, ' ')", [operand]),
            (_, "regproc") if matches!(**operand, Expr::Value(_)) => fill("replace($1, 'pg_catalog.', '')", [operand]),
            _ => return None,
        },
        _ => return None,
    })
}

/// For a `regclass` or the like: its type, and the name or the number that it is made from.
fn object(expression: &Expr) -> Option<(&'static str, &Expr)> {
    let (kind, named) = match expression {
        Expr::Nested(inner) => return object(inner),
        Expr::Cast { expr, data_type, .. } => (type_name(data_type), &**expr),
        _ => {
            let (name, call) = called(expression)?;
            (name.strip_prefix("to_")?.to_owned(), *arguments(call).first()?)
        }
    };
    Some((OBJECT_TYPES.into_iter().find(|known| *known == kind)?, named))
}

fn number(kind: &str, named: &Expr) -> Expr {
    fill(&format!("{kind}_oid($1)"), [named])
}

/// An `int2vector`, which counts from 0 and prints with spaces.
fn is_vector(expression: &Expr) -> bool {
    let is_column = match expression {
        Expr::Nested(inner) => return is_vector(inner),
        other => column_path(other).is_some(),
    };
    is_column && default_name(expression) == "indkey"
}

/// Whether it asks if a type is a domain or a composite, which none is.
fn is_absent_kind_of_type(condition: &Expr) -> bool {
    matches!(condition, Expr::BinaryOp { left, op: BinaryOperator::Eq, right }
        if default_name(left) == "typtype" && ["'c'", "'d'"].contains(&&*right.to_string()))
}

fn has_no_rows(query: &ast::Query) -> bool {
    query.with.is_none() && query.body.as_select().is_some_and(finds_nothing)
}

/// Whether it asks about a kind of object that this database never has, and so may call functions that it lacks.
fn finds_nothing(select: &Select) -> bool {
    use JoinOperator::{FullOuter, Inner, Right, RightOuter};
    let joins = || select.from.iter().flat_map(|from| &from.joins);
    let is_inner = |join: &&Join| matches!(join.join_operator, JoinOperator::Join(_) | Inner(_));
    let mut required =
        select.from.iter().map(|from| &from.relation).chain(joins().filter(is_inner).map(|it| &it.relation));
    let keeps_unmatched = joins().any(|join| matches!(join.join_operator, Right(_) | RightOuter(_) | FullOuter(_)));
    let is_aggregate = |part: &Expr| called(part).is_some_and(|(name, _)| EXECUTOR.is_aggregate(&name));
    let is_ungrouped = matches!(&select.group_by, GroupByExpr::Expressions(keys, _) if keys.is_empty());
    let is_one_group = is_ungrouped && (select.having.is_some() || contains(&select.projection, is_aggregate));
    let is_explicit = |item: &SelectItem| matches!(item, SelectItem::UnnamedExpr(_) | SelectItem::ExprWithAlias { .. });
    required.any(|table| matches!(table, TableFactor::Table { name, args: None, .. } if is_always_empty(name)))
        && !keeps_unmatched
        && !is_one_group
        && select.projection.iter().all(is_explicit)
}

pub fn is_catalog_type(data_type: &ast::DataType) -> bool {
    OBJECT_TYPES.into_iter().chain(["oid"]).any(|known| known == type_name(data_type))
}

pub fn type_name(data_type: &ast::DataType) -> String {
    data_type.to_string().to_lowercase().trim_start_matches("pg_catalog.").to_owned()
}
