//! Reading and building small parts of syntax trees.

use std::sync::LazyLock;

use marginalia_base::Error;

use crate::ast::{
    AccessExpr, BinaryOperator, DataType, Expr, Function, FunctionArg, FunctionArgExpr, FunctionArguments, Ident,
    ObjectName, OrderBy, OrderByKind, Query, Select, SelectItem, SetExpr, Spanned, TableFactor, TrimWhereField, Value,
    ValueWithSpan, With,
};
use crate::walk::replace_anywhere;
use crate::{normalize, parse_expression, parse_query};

/// The name of a result column for which there is no better one.
pub const UNNAMED: &str = "?column?";

fn template(sql: &str) -> Query {
    *parse_query(sql).expect("a template parses").body
}

static OF_SUBQUERY: LazyLock<Query> = LazyLock::new(|| template("SELECT * FROM (SELECT 1) alias"));
static OF_TABLE: LazyLock<Query> = LazyLock::new(|| template("SELECT * FROM name"));

pub fn quoted(name: impl Into<String>) -> Ident {
    Ident::with_quote('"', name)
}

/// `SELECT * FROM table`.
pub fn select_from(table: &str) -> Select {
    let mut select = OF_TABLE.body.as_select().expect("a template").clone();
    if let TableFactor::Table { name, .. } = &mut select.from[0].relation {
        *name = ObjectName::from(vec![quoted(table)]);
    }
    select
}

fn query_of(body: SetExpr) -> Query {
    Query { body: Box::new(body), ..OF_TABLE.clone() }
}

/// The `SELECT` as a query of its own, which sees the tables of the enclosing `WITH`s.
pub fn standalone(select: Select, scopes: &[Option<With>]) -> Query {
    let visible = scopes.iter().rev().flatten().filter(|with| !with.cte_tables.is_empty());
    visible.fold(query_of(SetExpr::Select(Box::new(select))), |query, with| Query {
        with: Some(with.clone()),
        ..query_of(SetExpr::Query(Box::new(query)))
    })
}

/// The query's one `SELECT`. A set operation is first wrapped in `SELECT * FROM (...)`.
pub fn as_select(query: &mut Query, alias_name: impl FnOnce() -> String) -> (&mut Select, &mut Option<OrderBy>) {
    if query.body.as_select().is_none() {
        let mut select = OF_SUBQUERY.body.as_select().expect("a template").clone();
        if let TableFactor::Derived { subquery, alias: Some(alias), .. } = &mut select.from[0].relation {
            std::mem::swap(&mut subquery.body, &mut query.body);
            alias.name = quoted(alias_name());
        }
        *query.body = SetExpr::Select(Box::new(select));
    }
    let SetExpr::Select(select) = &mut *query.body else { unreachable!() };
    (select, &mut query.order_by)
}

pub fn sort_keys(order_by: &mut Option<OrderBy>) -> impl Iterator<Item = &mut Expr> {
    let keys = order_by.iter_mut().filter_map(|order_by| match &mut order_by.kind {
        OrderByKind::Expressions(keys) => Some(keys),
        OrderByKind::All(_) => None,
    });
    keys.flatten().map(|key| &mut key.expr)
}

pub fn conjuncts(condition: Expr) -> Vec<Expr> {
    match condition {
        Expr::BinaryOp { left, op: BinaryOperator::And, right } => [conjuncts(*left), conjuncts(*right)].concat(),
        Expr::Nested(inner) => conjuncts(*inner),
        other => vec![other],
    }
}

pub fn conjunction(conditions: Vec<Expr>) -> Option<Expr> {
    let and = |left, right| Expr::BinaryOp { left: Box::new(left), op: BinaryOperator::And, right: Box::new(right) };
    conditions.into_iter().reduce(and)
}

/// The name of an unqualified column.
pub fn bare_name(expression: &Expr) -> Option<String> {
    if let Expr::Identifier(name) = expression { Some(normalize(name)) } else { None }
}

/// The qualifiers and the name of a column.
pub fn column_path(expression: &Expr) -> Option<&[Ident]> {
    match expression {
        Expr::Identifier(name) => Some(std::slice::from_ref(name)),
        Expr::CompoundIdentifier(path) => Some(path),
        _ => None,
    }
}

pub fn called(expression: &Expr) -> Option<(String, &Function)> {
    let Expr::Function(call) = expression else { return None };
    Some((last_name(&call.name), call))
}

/// Without its schema.
pub fn last_name(name: &ObjectName) -> String {
    name.0.last().and_then(|part| part.as_ident()).map(normalize).unwrap_or_default()
}

pub fn arguments(call: &Function) -> Vec<&Expr> {
    let FunctionArguments::List(list) = &call.args else { return Vec::new() };
    let plain = |argument| {
        if let &FunctionArg::Unnamed(FunctionArgExpr::Expr(ref value)) = argument { Some(value) } else { None }
    };
    list.args.iter().filter_map(plain).collect()
}

/// The expression `template`, with the operands in place of `$1` and so on.
pub fn fill<const N: usize>(template: &str, operands: [&Expr; N]) -> Expr {
    let mut filled = parse_expression(template).expect("a template parses");
    replace_anywhere(&mut filled, |part| Some(operands[parameter_number(part)? - 1].clone()));
    filled
}

/// The `n` of `$n`. The protocol numbers parameters in sixteen bits.
pub fn parameter_number(expression: &Expr) -> Option<usize> {
    let Expr::Value(ValueWithSpan { value: Value::Placeholder(name), .. }) = expression else { return None };
    name.strip_prefix('$')?.parse::<u16>().ok().filter(|&number| number > 0).map(usize::from)
}

pub fn at(error: Error, expression: &Expr) -> Error {
    let start = expression.span().start;
    error.at(start.line, start.column)
}

/// The name that PostgreSQL gives a result column that has no alias.
pub fn default_name(expression: &Expr) -> String {
    match expression {
        Expr::Nested(inner) | Expr::Collate { expr: inner, .. } => default_name(inner),
        Expr::TypedString(typed) => type_word(&typed.data_type),
        Expr::Overlay { .. } => "overlay".into(),
        Expr::CompoundFieldAccess { root, access_chain } => {
            let mut fields =
                access_chain.iter().filter_map(|step| if let AccessExpr::Dot(it) = step { Some(it) } else { None });
            default_name(fields.next_back().unwrap_or(root))
        }
        Expr::Cast { expr, data_type, .. } => {
            let mut value = &**expr;
            while let Expr::Nested(inner) | Expr::Cast { expr: inner, .. } = value {
                value = inner;
            }
            let is_literal = matches!(value, Expr::TypedString(_) | Expr::Interval(_));
            Some(default_name(value))
                .filter(|name| name != UNNAMED && !is_literal)
                .unwrap_or_else(|| type_word(data_type))
        }
        Expr::Subquery(query) => match query.body.as_select().and_then(|select| select.projection.first()) {
            Some(SelectItem::UnnamedExpr(only)) => default_name(only),
            Some(SelectItem::ExprWithAlias { alias, .. }) => normalize(alias),
            _ => UNNAMED.into(),
        },
        Expr::Case { .. } => "case".into(),
        Expr::Exists { .. } => "exists".into(),
        Expr::Substring { shorthand, .. } => if *shorthand { "substr" } else { "substring" }.into(),
        Expr::Trim { trim_where: Some(TrimWhereField::Leading), .. } => "ltrim".into(),
        Expr::Trim { trim_where: Some(TrimWhereField::Trailing), .. } => "rtrim".into(),
        Expr::Trim { .. } => "btrim".into(),
        Expr::Extract { .. } => "extract".into(),
        Expr::Ceil { .. } => "ceil".into(),
        Expr::Floor { .. } => "floor".into(),
        Expr::Position { .. } => "position".into(),
        Expr::Array(_) => "array".into(),
        Expr::Interval(_) => "interval".into(),
        Expr::AtTimeZone { .. } => "timezone".into(),
        _ => {
            let column = column_path(expression).and_then(<[_]>::last).map(normalize);
            column.or(called(expression).map(|(name, _)| name)).unwrap_or(UNNAMED.into())
        }
    }
}

fn type_word(data_type: &DataType) -> String {
    let written = data_type.to_string().to_lowercase();
    let word = match written.split([' ', '(', '[']).next().unwrap_or_default() {
        "smallint" => "int2",
        "int" | "integer" => "int4",
        "bigint" => "int8",
        "real" => "float4",
        "float" | "double" => "float8",
        "decimal" => "numeric",
        "boolean" => "bool",
        "timestamp" if written.ends_with("with time zone") => "timestamptz",
        other => other,
    };
    word.to_owned()
}
