//! Calls of functions. An aggregate, a window function or a set-returning one becomes a column of a later step.

use std::cell::RefMut;
use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::functions_nested::sort::array_sort_udf;
use datafusion::logical_expr::expr::{AggregateFunction, NullTreatment};
use datafusion::logical_expr::{AggregateUDF, Expr, SortExpr};
use itertools::Itertools;
use marginalia_base::{Code, Result};
use marginalia_dialect::ast::{
    self, DuplicateTreatment, FunctionArg, FunctionArgExpr, FunctionArgumentClause, FunctionArguments,
};
use marginalia_dialect::normalize;
use marginalia_dialect::tree::last_name;
use marginalia_functions::comparison::{canonical, sort_key};
use marginalia_functions::{self as functions, Typed, aggregates, call, case, foreign, needs_guard};
use marginalia_values::keys::has_key;
use marginalia_values::{TEXT, item_type};

use super::expression::{Binder, Stage, row};
use super::relation::column;
use super::select::sort_keys;
use super::unsupported;
use super::windows::Window;
use crate::FreshNames;
use crate::functions::Builtin;
use crate::rewrite::conditions::guarded;

/// Those of one `SELECT`, each with the name of its column.
#[derive(Default)]
pub struct Calls {
    pub aggregates: Vec<(Expr, String)>,
    pub groupings: Vec<(Vec<Typed>, String)>,
    pub windows: Vec<(Expr, String)>,
    /// Each is an array of the rows' values.
    pub sets: Vec<(Expr, String)>,
    pub(super) named_windows: Vec<ast::NamedWindowDefinition>,
    input_order: Vec<SortExpr>,
}

impl Calls {
    pub fn new(named_windows: &[ast::NamedWindowDefinition], input_order: Vec<SortExpr>) -> Self {
        Calls { named_windows: named_windows.to_vec(), input_order, ..Calls::default() }
    }

    pub fn is_empty(&self) -> bool {
        self.aggregates.is_empty() && self.windows.is_empty() && self.sets.is_empty()
    }
}

/// The name of the call's column. Equal calls share one.
pub fn enlist<T: PartialEq>(calls: &mut Vec<(T, String)>, call: T, stem: &str, names: &FreshNames) -> String {
    let position = calls.iter().position(|(known, _)| *known == call).unwrap_or_else(|| {
        calls.push((call, names.next(stem)));
        calls.len() - 1
    });
    calls[position].1.clone()
}

/// `datafusion.name` is DataFusion's function even where PostgreSQL has one of that name.
pub fn is_foreign(name: &ast::ObjectName) -> bool {
    matches!(&name.0[..], [schema, _] if schema.as_ident().is_some_and(|schema| normalize(schema) == "datafusion"))
}

pub fn named_arguments(arguments: &[FunctionArg]) -> Result<Vec<(Option<String>, &ast::Expr)>> {
    let named = |argument| match argument {
        &FunctionArg::Unnamed(FunctionArgExpr::Expr(ref value)) => Ok((None, value)),
        FunctionArg::Named { name, arg: FunctionArgExpr::Expr(value), .. } => Ok((Some(normalize(name)), value)),
        other => Err(unsupported(format!("the argument {other}"))),
    };
    arguments.iter().map(named).collect()
}

impl Binder<'_> {
    pub(super) fn calls(&self, stage: Stage, kind: &str) -> Result<RefMut<'_, Calls>> {
        let misplaced = || Code::GROUPING_ERROR.error(format!("{kind} functions are not allowed in {}", self.clause));
        self.calls.filter(|_| self.stage >= stage).map(|calls| calls.borrow_mut()).ok_or_else(misplaced)
    }

    pub(super) fn function(&self, function: &ast::Function) -> Result<Typed> {
        let (name, names) = (last_name(&function.name), &self.planner.names);
        let list = match &function.args {
            FunctionArguments::Subquery(query) if name == "array" => return self.array_subquery(query),
            FunctionArguments::Subquery(_) => {
                return Err(Code::SYNTAX_ERROR.error("a subquery that is an argument needs its own brackets"));
            }
            FunctionArguments::List(list) => Some(list),
            FunctionArguments::None => None,
        };
        let arguments = list.map_or(&[][..], |list| &list.args);
        if function.over.is_some() || self.planner.is_aggregate(&name) && name != "grouping" {
            return self.aggregate(&name, function, list);
        }
        let has_clauses = list.is_some_and(|list| list.duplicate_treatment.is_some() || !list.clauses.is_empty());
        if has_clauses || function.filter.is_some() || !function.within_group.is_empty() {
            return Err(Code::WRONG_OBJECT_TYPE.error(format!("{name} is not an aggregate function")));
        }
        if functions::returns_set(&name) && !is_foreign(&function.name) {
            let inner = Binder { stage: Stage::Windows, clause: "the arguments of another", ..*self };
            let array = call(&name, inner.arguments(&name, arguments)?)?;
            let own = enlist(&mut self.calls(Stage::Sets, "set-returning")?.sets, array.expr, &name, names);
            return Ok(column(&own, item_type(&array.data_type).expect("it is an array")));
        }
        let values = self.arguments(&name, arguments)?;
        if name == "grouping" {
            return Ok(column(
                &enlist(&mut self.calls(Stage::Groups, "grouping")?.groupings, values, &name, names),
                &DataType::Int32,
            ));
        }
        self.scalar(&function.name, values)
    }

    pub(super) fn scalar(&self, written: &ast::ObjectName, values: Vec<Typed>) -> Result<Typed> {
        let (name, library) = (last_name(written), self.planner.state().scalar_functions());
        if let Some(builtin) = Builtin::named(&name).or_else(|| self.planner.system?.function(&name)) {
            return foreign::call(&builtin, values);
        }
        if functions::is_defined(&name) && !is_foreign(written) {
            return call(&name, values);
        }
        if let Some(function) = library.get(&name).filter(|_| name != "row") {
            return foreign::scalar(function, values);
        }
        if self.planner.state().window_functions().contains_key(&name) {
            return Err(Code::WRONG_OBJECT_TYPE.error(format!("window function {name} requires an OVER clause")));
        }
        let known = functions::names()
            .map(String::from)
            .chain(library.keys().cloned())
            .filter(|known| !known.contains(' ') && *known != name);
        Err(Code::UNDEFINED_FUNCTION.error(format!("function {name} does not exist")).suggest(&name, known))
    }

    fn arguments(&self, name: &str, arguments: &[FunctionArg]) -> Result<Vec<Typed>> {
        const OF_INTERVAL: [&str; 7] = ["years", "months", "weeks", "days", "hours", "mins", "secs"];
        let optional = if name == "make_interval" { &OF_INTERVAL[..] } else { &[] };
        let mut values = vec![Typed::constant(0); optional.len().max(arguments.len())];
        for (position, (given, value)) in named_arguments(arguments)?.into_iter().enumerate() {
            let position = given.map_or(Ok(position), |given| {
                let missing = || Code::UNDEFINED_FUNCTION.error(format!("{name} has no argument \"{given}\""));
                optional.iter().position(|known| *known == given).ok_or_else(missing)
            })?;
            values[position] = self.value(value)?;
        }
        Ok(values)
    }

    /// Also a window function.
    fn aggregate(
        &self,
        name: &str,
        function: &ast::Function,
        list: Option<&ast::FunctionArgumentList>,
    ) -> Result<Typed> {
        let (stage, kind, inner) = if function.over.is_some() {
            (Stage::Windows, "window", Stage::Groups)
        } else {
            (Stage::Groups, "aggregate", Stage::Rows)
        };
        let input_order = self.calls(stage, kind)?.input_order.clone();
        let inner = Binder { stage: inner, clause: "the arguments of another", aliases: &[], ..*self };
        let (mut written_order, mut nulls) = (&function.within_group, function.null_treatment);
        for clause in list.iter().flat_map(|list| &list.clauses) {
            match clause {
                FunctionArgumentClause::OrderBy(keys) if written_order.is_empty() && function.over.is_none() => {
                    written_order = keys
                }
                FunctionArgumentClause::IgnoreOrRespectNulls(treatment) => nulls = Some(*treatment),
                other => return Err(unsupported(format!("{other} here"))),
            }
        }
        let is_distinct = list.is_some_and(|list| list.duplicate_treatment == Some(DuplicateTreatment::Distinct));
        let mut values = inner.aggregated(name, list.map_or(&[][..], |list| &list.args))?;
        let mut keys = inner.all(written_order.iter().map(|key| &key.expr))?;
        let is_ours = aggregates::is_defined(name)
            && !is_foreign(&function.name)
            && !(name == "percentile_cont" && values.len() == 2);
        if !function.within_group.is_empty() {
            values = if is_ours { [values, keys.clone()] } else { [keys.clone(), values] }.concat();
        } else if is_ours && (name.starts_with("percentile") || name == "mode") {
            return Err(
                Code::WRONG_OBJECT_TYPE.error(format!("WITHIN GROUP is required for ordered-set aggregate {name}"))
            );
        }
        if !values.is_empty()
            && values.iter().all(|value| !value.expr.any_column_refs())
            && values.iter().any(|value| value.expr.contains_outer())
            && function.over.is_none()
        {
            return Err(unsupported("an aggregate of the outer query's columns alone")
                .with_hint("Compute it in the outer query's FROM."));
        }
        if is_distinct && keys.iter().any(|key| Some(key) != values.first()) {
            let message = "in an aggregate with DISTINCT, ORDER BY expressions must appear in argument list";
            return Err(Code::INVALID_COLUMN_REFERENCE.error(message));
        }
        let filter = function.filter.as_ref().map(|filter| inner.condition(filter).map(guarded)).transpose()?;
        // DataFusion computes an argument for all rows, before it filters them.
        for value in values.iter_mut().chain(&mut keys).filter(|value| needs_guard(&value.expr)) {
            if let Some(filter) = filter.clone().filter(|filter| !filter.is_volatile() && value.expr.any_column_refs())
            {
                *value = case(vec![(filter, value.clone())], Typed::null())?;
            }
        }
        let order = match (keys.is_empty(), is_distinct, &values[..]) {
            (true, true, [value, ..]) => vec![sort_key(value.clone().settled()?)?.expr.sort(true, false)],
            (true, ..) => input_order,
            _ => sort_keys(keys, written_order)?,
        };
        let mut rows = Rows {
            binder: self,
            is_distinct,
            filter,
            order,
            is_ordered_set: !is_ours && !function.within_group.is_empty(),
            nulls: nulls.map(Into::into),
            window: function.over.as_ref().map(|over| inner.window(over)).transpose()?,
        };
        let state = self.planner.state();
        match (&rows.window, state.window_functions().get(name), state.aggregate_functions().get(name)) {
            _ if is_ours => aggregates::aggregate(name, values, &mut rows),
            (Some(window), Some(function), _) if rows.filter.is_none() && !is_distinct => {
                window.function(self, function, values, rows.nulls)
            }
            (_, _, Some(function)) => aggregates::Rows::apply(
                &mut rows,
                function.clone(),
                values.into_iter().map(foreign::literal).try_collect()?,
            ),
            _ => {
                Err(Code::WRONG_OBJECT_TYPE.error(format!("{name} is not a window function nor an aggregate function")))
            }
        }
    }

    /// Only `count` takes a row.
    fn aggregated(&self, name: &str, arguments: &[FunctionArg]) -> Result<Vec<Typed>> {
        let Some(([FunctionArg::Unnamed(counted)], "count")) = Some((arguments, name)) else {
            return self.arguments(name, arguments);
        };
        match counted {
            FunctionArgExpr::Wildcard => Ok(Vec::new()),
            FunctionArgExpr::QualifiedWildcard(table) => {
                let required =
                    self.scope.columns(&last_name(table))?.into_iter().find(|attribute| attribute.is_required);
                let error = || {
                    unsupported(format!("count({table}.*) of a table without a NOT NULL column"))
                        .with_hint("Count a column, or write count(*).")
                };
                Ok(vec![required.ok_or_else(error)?.value])
            }
            FunctionArgExpr::Expr(value) if let Some(fields) = row(value) => {
                // A text that differs wherever the rows do, and is never NULL.
                let text = |field: Typed| canonical(field).map(|key| key.printed(&TEXT));
                Ok(vec![functions::array(self.all(fields)?.into_iter().map(text).try_collect()?)?.cast(&TEXT)?])
            }
            _ => self.arguments(name, arguments),
        }
    }
}

struct Rows<'a> {
    binder: &'a Binder<'a>,
    is_distinct: bool,
    filter: Option<Expr>,
    order: Vec<SortExpr>,
    /// It is one of DataFusion's, called `WITHIN GROUP`.
    is_ordered_set: bool,
    nulls: Option<NullTreatment>,
    window: Option<Window>,
}

impl aggregates::Rows for Rows<'_> {
    fn is_distinct(&self) -> bool {
        self.is_distinct
    }

    fn apply(&mut self, function: Arc<AggregateUDF>, arguments: Vec<Typed>) -> Result<Typed> {
        if let Some(window) = &self.window {
            if self.is_distinct {
                return Err(unsupported("DISTINCT in a window function"));
            }
            return window.aggregate(self.binder, function, arguments, self.filter.clone());
        }
        if self.is_distinct && function.name() == "array_agg" && has_key(&arguments[0].data_type) {
            // DataFusion would tell equal items apart by their bits.
            self.is_distinct = false;
            let items = self.apply(function, arguments);
            self.is_distinct = true;
            return call("distinct of", vec![items?]);
        }
        if self.is_distinct
            && function.name() == "array_agg"
            && let Some(key) = self.order.first().cloned()
        {
            // DataFusion reverses such an array if another aggregate sorts the other way, so it is sorted afterwards.
            let order = std::mem::take(&mut self.order);
            let items = self.apply(function, arguments)?;
            self.order = order;
            let options =
                [if key.asc { "ASC" } else { "DESC" }, if key.nulls_first { "NULLS FIRST" } else { "NULLS LAST" }];
            return foreign::call(&array_sort_udf(), [items].into_iter().chain(options.map(Typed::constant)).collect());
        }
        let heeds_order = ["array_agg", "string_agg", "first_value", "last_value", "nth_value"]
            .contains(&function.name())
            || self.is_ordered_set;
        let (filter, order) =
            (self.filter.clone().map(Box::new), if heeds_order { self.order.clone() } else { Vec::new() });
        let make = |arguments| {
            Expr::AggregateFunction(AggregateFunction::new_udf(
                function.clone(),
                arguments,
                self.is_distinct,
                filter.clone(),
                order.clone(),
                self.nulls,
            ))
        };
        let plain = foreign::typed(function.name(), arguments, &|arguments| function.call(arguments))?;
        let Expr::AggregateFunction(call) = plain.expr else { unreachable!("it was made so") };
        let (calls, names) =
            (&mut self.binder.calls(Stage::Groups, "aggregate")?.aggregates, &self.binder.planner.names);
        let call = make(call.params.args);
        // Each call of a volatile function draws its own values.
        let mut own = Vec::new();
        let name = enlist(if call.is_volatile() { &mut own } else { calls }, call, function.name(), names);
        calls.extend(own);
        Ok(column(&name, &plain.data_type))
    }
}
