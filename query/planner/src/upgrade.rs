//! Rewriting the definitions of formats 1 and 2, so that they keep their answers.
//!
//! Those were read by DataFusion, which converted between text and other types unasked, and by Arrow's casts. Each
//! such conversion is written out. Binding tells the types only up to the first that it refuses, so this takes rounds.

use std::cell::RefCell;
use std::collections::HashMap;

use datafusion::arrow::datatypes::DataType;
use marginalia_dialect::ast::{self, BinaryOperator, ExactNumberInfo, Expr, SelectItem, SetExpr, Spanned, Visit};
use marginalia_dialect::tree::{self, fill};
use marginalia_dialect::walk::{contains_anywhere, each_query, each_select, name_outputs, replace_anywhere};
use marginalia_dialect::{Span, arrow_type, parse_query};
use marginalia_functions::comparison;
use marginalia_schema::Catalog;
use marginalia_values::{TEXT, type_name};

use crate::{Executor, Parameters, Planner};

/// DataFusion's took a value of any type for their first argument.
const OF_TEXT: [&str; 5] = ["length", "char_length", "character_length", "reverse", "translate"];

pub fn upgrade(older: &Catalog, executor: &Executor) -> Catalog {
    let mut catalog = older.with_sql(&mut marginalia_dialect::upgrade);
    loop {
        let mut has_changed = false;
        catalog = catalog.with_sql(&mut |sql, gives_keys| {
            let mut planner = Planner::new(executor, &catalog, Parameters::Values(&[]));
            planner.types = Some(RefCell::default());
            let converted = with_conversions(sql, gives_keys, planner);
            has_changed |= converted.is_some();
            converted.unwrap_or_else(|| sql.to_owned())
        });
        if !has_changed {
            return catalog;
        }
    }
}

/// `None` if no more are needed.
fn with_conversions(sql: &str, gives_keys: bool, planner: Planner) -> Option<String> {
    // An assertion or a default is only an expression.
    let prefix = if parse_query(sql).is_ok() { "" } else { "SELECT " };
    let before = parse_query(&format!("{prefix}{sql}")).ok()?;
    if planner.answer(&before.body).is_err() {
        let _ = planner.factor(*before.body.clone());
    }
    if let Some(condition) = &before.given {
        let select = ast::Select { from: Vec::new(), selection: Some(condition.clone()), ..tree::select_from("") };
        let _ = planner.bind(&tree::standalone(select, &[]));
    }

    let Types { of_expressions: types, mixed_join } = planner.types?.into_inner();
    let mut conversions = Conversions { types, gives_keys, found: ByPlace::default() };
    conversions.find(&before.body);
    conversions.find(&before.given);
    if conversions.found.0.is_empty() && mixed_join.is_none() {
        return None;
    }
    let mut query = before.clone();
    if let Some((place, keys)) = mixed_join {
        let mut convert = |select: &mut ast::Select| select.from.iter_mut().for_each(|it| join_by(it, place, &keys));
        each_select(&mut query.body, &mut convert);
        each_select(&mut query.given, &mut convert);
    }
    name_outputs(&mut query.body);
    if let (false, SetExpr::Select(select)) = (prefix.is_empty(), &mut *query.body.body)
        && let [SelectItem::ExprWithAlias { expr, .. }] = &select.projection[..]
    {
        select.projection = vec![SelectItem::UnnamedExpr(expr.clone())];
    }
    replace_anywhere(&mut query.body, |part| conversions.found.get(part).cloned());
    replace_anywhere(&mut query.given, |part| conversions.found.get(part).cloned());
    let printed = query.to_string();
    let is_faithful = query != before && parse_query(&printed).is_ok_and(|again| again == query);
    is_faithful.then(|| printed[prefix.len()..].to_owned())
}

/// Has the table at a place joined `USING` these keys.
fn join_by(tables: &mut ast::TableWithJoins, place: Span, keys: &[ast::ObjectName]) {
    use ast::JoinOperator::*;
    for join in tables.joins.iter_mut().filter(|join| join.relation.span() == place) {
        if let Join(by) | Inner(by) | Left(by) | LeftOuter(by) | Right(by) | RightOuter(by) | FullOuter(by) | Semi(by)
        | LeftSemi(by) | Anti(by) | LeftAnti(by) = &mut join.join_operator
        {
            *by = ast::JoinConstraint::Using(keys.to_vec());
        }
    }
    for table in tables.joins.iter_mut().map(|join| &mut join.relation).chain([&mut tables.relation]) {
        if let ast::TableFactor::NestedJoin { table_with_joins, .. } = table {
            join_by(table_with_joins, place, keys);
        }
    }
}

/// Something about each of a statement's expressions. Two that read alike differ in where they stand.
pub struct ByPlace<T>(HashMap<((u64, u64), Expr), T>);

/// What binding a statement has told.
#[derive(Default)]
pub struct Types {
    pub of_expressions: ByPlace<DataType>,
    /// Where a table stands that is joined by text and a number, and what its `USING` is to list.
    pub mixed_join: Option<(Span, Vec<ast::ObjectName>)>,
}

impl<T> Default for ByPlace<T> {
    fn default() -> Self {
        ByPlace(HashMap::new())
    }
}

impl<T> ByPlace<T> {
    fn key(expression: &Expr) -> ((u64, u64), Expr) {
        let start = expression.span().start;
        ((start.line, start.column), expression.clone())
    }

    pub fn insert(&mut self, expression: &Expr, value: T) {
        self.0.insert(Self::key(expression), value);
    }

    fn get(&self, expression: &Expr) -> Option<&T> {
        self.0.get(&Self::key(expression))
    }
}

struct Conversions {
    types: ByPlace<DataType>,
    /// The rows are the keys of learned weights, which must stay as they were even where PostgreSQL's would differ.
    gives_keys: bool,
    /// What is to take each expression's place.
    found: ByPlace<Expr>,
}

impl Conversions {
    fn find(&mut self, tree: &impl Visit) {
        contains_anywhere(tree, |part| {
            self.within(part);
            false
        });
        each_query(tree, |query| {
            let arms = rows(&query.body);
            for column in 0..arms.first().map_or(0, Vec::len) {
                self.merged(arms.iter().filter_map(|arm| *arm.get(column)?).collect());
            }
        });
    }

    fn within(&mut self, expression: &Expr) {
        match expression {
            Expr::BinaryOp { left, op: BinaryOperator::StringConcat, right } => {
                self.shown(left);
                self.shown(right);
            }
            Expr::BinaryOp { left, op, right } if comparison::operator(&op.to_string()).is_some() => {
                self.compared(vec![left, right])
            }
            Expr::IsDistinctFrom(left, right) | Expr::IsNotDistinctFrom(left, right) => {
                self.compared(vec![left, right])
            }
            Expr::Between { expr, low, high, .. } => self.compared(vec![expr, low, high]),
            Expr::InList { expr, list, .. } => self.compared(list.iter().chain([&**expr]).collect()),
            Expr::InSubquery { expr, subquery, .. } => {
                self.compared(rows(&subquery.body).into_iter().flatten().flatten().chain([&**expr]).collect())
            }
            Expr::Case { operand, conditions, else_result, .. } => {
                if let Some(operand) = operand {
                    self.compared(conditions.iter().map(|branch| &branch.condition).chain([&**operand]).collect());
                }
                self.merged(conditions.iter().map(|branch| &branch.result).chain(else_result.as_deref()).collect());
            }
            Expr::Cast { expr, data_type, .. } => self.cast(expression, expr, data_type),
            _ => match tree::called(expression).map(|(name, call)| (name, tree::arguments(call))) {
                Some((name, values)) if ["coalesce", "nullif", "greatest", "least"].contains(&&*name) => {
                    self.compared(values)
                }
                Some((name, values)) if OF_TEXT.contains(&&*name) => {
                    values.iter().take(1).for_each(|it| self.as_text(it))
                }
                _ => {}
            },
        }
    }

    fn has(&self, expression: &Expr, test: impl Fn(&DataType) -> bool) -> bool {
        self.types.get(expression).is_some_and(test)
    }

    fn convert(&mut self, operand: &Expr, template: &str) {
        let is_whole = tree::column_path(operand).is_some() || matches!(operand, Expr::Nested(_) | Expr::Function(_));
        let bracketed = if is_whole { operand.clone() } else { Expr::Nested(operand.clone().into()) };
        self.found.insert(operand, fill(template, [&bracketed]));
    }

    /// Text was read as the number or the date beside it.
    fn compared(&mut self, values: Vec<&Expr>) {
        let mut types = values.iter().filter_map(|value| Some((value, self.types.get(value)?)));
        let name = match types.find(|(_, data_type)| data_type.is_numeric() || data_type.is_temporal()) {
            None => return,
            Some((_, whole)) if whole.is_integer() => "bigint".to_owned(),
            Some((Expr::Value(_) | Expr::UnaryOp { .. }, _)) => "float8".to_owned(),
            Some((_, other)) => type_name(other),
        };
        for text in values {
            if self.has(text, |own| *own == TEXT) {
                self.convert(text, &format!("$1::{name}"));
            }
        }
    }

    /// As the results of a `CASE` or a `UNION`, numbers became text beside text.
    fn merged(&mut self, values: Vec<&Expr>) {
        let is_quoted = |value: &Expr| matches!(value, Expr::Value(it) if it.clone().into_string().is_some());
        if values.iter().any(|value| is_quoted(value) || self.has(value, |own| *own == TEXT)) {
            for value in values {
                if self.has(value, DataType::is_numeric) {
                    self.as_text(value);
                }
            }
        }
    }

    fn as_text(&mut self, value: &Expr) {
        if self.has(value, |own| *own != TEXT && !own.is_null() && *own != DataType::Binary) {
            self.convert(value, "$1::text");
        }
    }

    /// For a value that becomes text. That of a numeric might now be refused.
    fn shown(&mut self, value: &Expr) {
        let is_spelt_otherwise = |own: &DataType| own.is_floating() || (own.is_temporal() && *own != DataType::Date32);
        if self.has(value, |own| own.is_decimal() || (self.gives_keys && is_spelt_otherwise(own))) {
            self.convert(value, "arrow_cast($1, 'Utf8View')");
        }
    }

    fn cast(&mut self, whole: &Expr, value: &Expr, to: &ast::DataType) {
        let is_truncated = tree::called(value).is_some_and(|(name, _)| name == "trunc");
        let has_fraction = !is_truncated && self.has(value, |own| own.is_floating() || own.is_decimal());
        match (arrow_type(to), to) {
            (Some((TEXT, _)), _) | (_, ast::DataType::String(_)) => self.shown(value),
            _ if !self.gives_keys => {}
            (Some((whole, _)), _) if whole.is_integer() && has_fraction => self.convert(value, "trunc($1)"),
            (_, ast::DataType::Float(ExactNumberInfo::None)) => {
                self.found.insert(whole, fill("CAST($1 AS real)", [value]))
            }
            _ => {}
        }
    }
}

/// The select lists of a query's arms. A wildcard is `None`.
fn rows(body: &SetExpr) -> Vec<Vec<Option<&Expr>>> {
    let value = |item| match item {
        &SelectItem::UnnamedExpr(ref expr) | &SelectItem::ExprWithAlias { ref expr, .. } => Some(expr),
        _ => None,
    };
    match body {
        SetExpr::Select(select) => vec![select.projection.iter().map(value).collect()],
        SetExpr::SetOperation { left, right, .. } => [rows(left), rows(right)].concat(),
        SetExpr::Query(query) => rows(&query.body),
        SetExpr::Values(values) => values.rows.iter().map(|row| row.iter().map(Some).collect()).collect(),
        _ => Vec::new(),
    }
}
