//! Turns PostgreSQL's idioms in a catalog query into what DataFusion plans. No rule here changes a query's answer.

use std::collections::HashSet;
use std::ops::ControlFlow;

use datafusion::common::ScalarValue;
use datafusion::sql::sqlparser::ast::{
    self, Expr, FunctionArguments, GroupByExpr, Ident, Join, JoinConstraint, JoinOperator, ObjectName, Select,
    SelectItem, SetExpr, TableAlias, TableFactor, Value, VisitMut, VisitorMut,
};
use datafusion_pg_catalog::sql::rules::{
    AliasDuplicatedProjectionRewrite, CurrentUserVariableToSessionUserFunctionCall, FixArrayLiteral,
    ResolveUnqualifiedIdentifier, RewriteArrayAnyAllOperation, RewritePgCatalogOperator, SqlStatementRewriteRule,
    StripCallableQualifier, StripCollate,
};
use marginalia_dialect::normalize;
use marginalia_dialect::tree::{UNNAMED, arguments, default_name, fill, last_name, parameter_number};
use marginalia_dialect::walk::{contains, replace};

use crate::table_functions::function_as_table;

/// Those of `pg_type` whose type is `regproc`.
const FUNCTION_COLUMNS: [&str; 6] = ["typinput", "typoutput", "typreceive", "typsend", "typmodin", "typmodout"];

pub struct Rewriter<'a> {
    /// A parameter that has no value here is NULL.
    pub parameters: &'a [ScalarValue],
    pub is_empty: &'a dyn Fn(&ObjectName) -> bool,
    pub is_aggregate: &'a dyn Fn(&str) -> bool,
}

impl Rewriter<'_> {
    /// The library's rule that answers a subquery with NULL is left out.
    pub fn rewrite(&mut self, mut query: Box<ast::Query>) -> ast::Statement {
        let _ = query.visit(self);
        let rules: [&dyn SqlStatementRewriteRule; 8] = [
            &AliasDuplicatedProjectionRewrite,
            &ResolveUnqualifiedIdentifier,
            &RewriteArrayAnyAllOperation,
            &StripCallableQualifier,
            &FixArrayLiteral,
            &CurrentUserVariableToSessionUserFunctionCall,
            &StripCollate,
            &RewritePgCatalogOperator,
        ];
        rules.iter().fold(ast::Statement::Query(query), |statement, rule| rule.rewrite(statement))
    }

    /// Whether it asks about a kind of object that this database never has. Those are the hardest queries to plan.
    fn finds_nothing(&self, select: &Select) -> bool {
        let mut required = select.from.iter().flat_map(|from| {
            let is_inner = |join: &&Join| matches!(join.join_operator, JoinOperator::Join(_) | JoinOperator::Inner(_));
            std::iter::once(&from.relation).chain(from.joins.iter().filter(is_inner).map(|join| &join.relation))
        });
        let keeps_unmatched = select.from.iter().flat_map(|from| &from.joins).any(|join| {
            matches!(
                join.join_operator,
                JoinOperator::Right(_) | JoinOperator::RightOuter(_) | JoinOperator::FullOuter(_)
            )
        });
        required.any(|table| self.is_always_empty(table)) && !keeps_unmatched && !self.is_one_group(select)
    }

    fn is_always_empty(&self, table: &TableFactor) -> bool {
        match table {
            TableFactor::Table { name, args: None, .. } => (self.is_empty)(name),
            // No relation has storage options.
            TableFactor::Table { name, args: Some(call), .. } if last_name(name) == "unnest" => {
                matches!(&call.args[..], [array] if array.to_string().ends_with(".reloptions"))
            }
            _ => false,
        }
    }

    fn is_one_group(&self, select: &Select) -> bool {
        let aggregates = |expression: &Expr| matches!(expression, Expr::Function(call) if (self.is_aggregate)(&last_name(&call.name)));
        contains(&select.projection, aggregates) && is_ungrouped(select)
    }

    fn has_no_rows(&self, query: &ast::Query) -> bool {
        only_select(query).is_some_and(|select| self.finds_nothing(select))
    }

    /// A subquery that looks one row up becomes a join, where DataFusion can plan it.
    fn join_lookups(&self, select: &mut Select) {
        let [from] = &mut select.from[..] else { return };
        let mut join = |expression: &Expr| {
            if let Expr::Subquery(query) = expression
                && let Some(lookup) = only_select(query)
                && lookup.selection.is_some()
                && query.limit_clause.is_none()
                && !self.is_one_group(lookup)
            {
                let name = Ident::new(format!("lookup_{}", from.joins.len()));
                let mut subquery = query.clone();
                name_columns(&mut subquery.body, |_, _| Some("value".to_owned()));
                let alias = Some(TableAlias { explicit: true, name: name.clone(), columns: Vec::new(), at: None });
                from.joins.push(Join {
                    relation: TableFactor::Derived { lateral: true, subquery, alias, sample: None },
                    global: false,
                    join_operator: JoinOperator::Left(JoinConstraint::On(Expr::value(Value::Boolean(true)))),
                });
                return Ok(Some(Expr::CompoundIdentifier(vec![name, Ident::new("value")])));
            }
            Ok(None)
        };
        let replaced = replace(&mut select.projection, &mut join).and(replace(&mut select.selection, &mut join));
        replaced.expect("the replacement does not fail");
    }
}

impl VisitorMut for Rewriter<'_> {
    type Break = ();

    fn pre_visit_query(&mut self, query: &mut ast::Query) -> ControlFlow<()> {
        if only_select(query).is_some_and(|select| self.finds_nothing(select) && is_explicit(select)) {
            query.order_by = None;
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<()> {
        if self.finds_nothing(select) && is_explicit(select) {
            for (index, item) in select.projection.iter_mut().enumerate() {
                let name = column_name(item).filter(|name| name != UNNAMED).unwrap_or(format!("column {index}"));
                *item = SelectItem::ExprWithAlias { expr: fill("NULL::text", []), alias: Ident::with_quote('"', name) };
            }
            (select.from, select.having, select.distinct) = (Vec::new(), None, None);
            select.group_by = GroupByExpr::Expressions(Vec::new(), Vec::new());
            select.selection = Some(Expr::value(Value::Boolean(false)));
        }
        ControlFlow::Continue(())
    }

    fn post_visit_select(&mut self, select: &mut Select) -> ControlFlow<()> {
        if is_ungrouped(select) && !self.is_one_group(select) && is_explicit(select) {
            self.join_lookups(select);
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_table_factor(&mut self, table: &mut TableFactor) -> ControlFlow<()> {
        if let Some(rewritten) = function_as_table(table) {
            *table = rewritten;
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_expr(&mut self, expression: &mut Expr) -> ControlFlow<()> {
        *expression = match &*expression {
            Expr::Subquery(query) if self.has_no_rows(query) => Expr::value(Value::Null),
            Expr::Exists { subquery, negated } if self.has_no_rows(subquery) => Expr::value(Value::Boolean(*negated)),
            Expr::Function(call) => match (last_name(&call.name).as_str(), &call.args, arguments(call).as_slice()) {
                ("array", FunctionArguments::Subquery(query), _) if self.has_no_rows(query) => {
                    fill("CAST(ARRAY[] AS text[])", [])
                }
                ("current_schemas", _, [implicit]) => fill("string_to_array(schema_names($1), ',')", [implicit]),
                ("user", FunctionArguments::None, _) => fill("session_user", []),
                ("generate_subscripts", _, [array, _]) => {
                    fill("unnest(generate_series(1, cardinality($1)::bigint))", [array])
                }
                ("_pg_expandarray", _, [array]) => {
                    fill("named_struct('x', unnest($1), 'n', generate_subscripts($1, 1))", [array])
                }
                _ => return ControlFlow::Continue(()),
            },
            Expr::CompoundFieldAccess { root, access_chain } => match (&**root, &access_chain[..]) {
                (Expr::Nested(record), [ast::AccessExpr::Dot(Expr::Identifier(field))]) => {
                    fill("get_field($1, $2)", [record, &Expr::value(Value::SingleQuotedString(normalize(field)))])
                }
                // Every index ascends.
                _ if is_index_option(root, access_chain) => fill("0::smallint", []),
                _ => return ControlFlow::Continue(()),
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
            // DataFusion escapes only with a backslash.
            Expr::Like { negated, any: false, expr, pattern, escape_char: Some(escape) } => {
                let escape = escape.clone().into_string().and_then(|escape| escape.chars().next());
                let Some(escape) = escape.filter(|&escape| escape != '\\') else { return ControlFlow::Continue(()) };
                let (not, escape) = (if *negated { "NOT" } else { "" }, escape.escape_unicode());
                let backslashed = format!(r"regexp_replace(replace($2, '\', '\\'), '{escape}(.)', '\${{1}}', 'g')");
                fill(&format!("$1 {not} LIKE {backslashed}"), [expr, pattern])
            }
            Expr::Cast { expr: operand, data_type, .. } => match (&**operand, type_name(data_type).as_str()) {
                (Expr::Cast { expr: inner, data_type, .. }, "text") if is_object_type(data_type) => {
                    fill(&format!("{0}_name(to_{0}($1))", type_name(data_type)), [inner])
                }
                (_, name) if is_object_type(data_type) => fill(&format!("to_{name}($1)"), [operand]),
                (_, "text" | "varchar") if default_name(operand) == "indkey" => {
                    fill("array_to_string($1, ' ')", [operand])
                }
                (Expr::Value(_), "regproc") => fill("replace($1, 'pg_catalog.', '')", [operand]),
                (_, "name" | "\"char\"") => fill("CAST($1 AS text)", [operand]),
                _ => return ControlFlow::Continue(()),
            },
            Expr::Value(_) => match parameter_number(expression) {
                Some(number) => self.parameters.get(number - 1).map_or(Expr::value(Value::Null), literal),
                None => return ControlFlow::Continue(()),
            },
            _ => return ControlFlow::Continue(()),
        };
        ControlFlow::Continue(())
    }
}

/// `indoption[n]`, under any prefix.
fn is_index_option(root: &Expr, access_chain: &[ast::AccessExpr]) -> bool {
    let column = match access_chain {
        [.., ast::AccessExpr::Dot(column), ast::AccessExpr::Subscript(_)] => column,
        [ast::AccessExpr::Subscript(_)] => root,
        _ => return false,
    };
    default_name(column).ends_with("indoption")
}

/// Whether it asks if a type is a domain or a composite, which none is.
fn is_absent_kind_of_type(condition: &Expr) -> bool {
    matches!(condition, Expr::BinaryOp { left, op: ast::BinaryOperator::Eq, right }
        if default_name(left) == "typtype" && ["'c'", "'d'"].contains(&&*right.to_string()))
}

/// Gives the result's columns distinct names, as DataFusion requires, and returns PostgreSQL's names for them.
/// It returns none if there is a `*`.
pub fn distinguish_columns(query: &mut ast::Query) -> Vec<String> {
    let (mut names, mut seen) = (Vec::new(), HashSet::new());
    name_columns(&mut query.body, |index, name| {
        names.push(name.to_owned());
        (name == UNNAMED || !seen.insert(name.to_owned())).then(|| format!("column {index}"))
    });
    names
}

/// Names the columns of the first `SELECT`, after `rename` or else as PostgreSQL would.
fn name_columns(body: &mut SetExpr, mut rename: impl FnMut(usize, &str) -> Option<String>) {
    match body {
        SetExpr::SetOperation { left, .. } => name_columns(left, rename),
        SetExpr::Select(select) if is_explicit(select) => {
            for (index, item) in select.projection.iter_mut().enumerate() {
                let name = column_name(item).unwrap_or_default();
                let alias = Ident::with_quote('"', rename(index, &name).unwrap_or(name));
                if let SelectItem::UnnamedExpr(expr) | SelectItem::ExprWithAlias { expr, .. } = item {
                    *item = SelectItem::ExprWithAlias { expr: expr.clone(), alias };
                }
            }
        }
        _ => {}
    }
}

fn column_name(item: &SelectItem) -> Option<String> {
    match item {
        SelectItem::UnnamedExpr(expression) => Some(default_name(expression)),
        SelectItem::ExprWithAlias { alias, .. } => Some(normalize(alias)),
        _ => None,
    }
}

fn only_select(query: &ast::Query) -> Option<&Select> {
    query.body.as_select().filter(|_| query.with.is_none())
}

fn is_explicit(select: &Select) -> bool {
    select.projection.iter().all(|item| column_name(item).is_some())
}

fn is_ungrouped(select: &Select) -> bool {
    matches!(&select.group_by, GroupByExpr::Expressions(keys, _) if keys.is_empty())
}

pub fn is_object_type(data_type: &ast::DataType) -> bool {
    ["regclass", "regtype", "regnamespace"].contains(&&*type_name(data_type))
}

pub fn type_name(data_type: &ast::DataType) -> String {
    data_type.to_string().to_lowercase().trim_start_matches("pg_catalog.").to_owned()
}

pub fn literal(value: &ScalarValue) -> Expr {
    Expr::value(match value {
        null if null.is_null() => Value::Null,
        ScalarValue::Boolean(Some(truth)) => Value::Boolean(*truth),
        ScalarValue::List(list) => {
            let items = list.as_ref().values();
            let items = (0..items.len()).filter_map(|index| ScalarValue::try_from_array(items, index).ok());
            return Expr::Array(ast::Array { elem: items.map(|item| literal(&item)).collect(), named: true });
        }
        number if number.data_type().is_integer() => Value::Number(number.to_string(), false),
        other => Value::SingleQuotedString(other.to_string()),
    })
}
