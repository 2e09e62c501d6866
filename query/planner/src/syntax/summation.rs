//! Splitting a `SELECT` in two, at the point where worlds are summed out.
//!
//! ```text
//! SELECT string, probability FROM token WHERE label = 'PER' AND probability > 0.9 ORDER BY 2 LIMIT 5
//!
//! in each world:  SELECT string FROM token WHERE label = 'PER'
//! on the answer:  SELECT string, probability FROM answer WHERE probability > 0.9 ORDER BY 2 LIMIT 5
//! ```

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, Schema};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::LogicalPlan;
use marginalia_base::{Code, Error, Result};
use marginalia_dialect::ast::{
    BinaryOperator, Distinct, Expr, GroupByExpr, Ident, OrderBy, Select, SelectItem, Value, With,
};
use marginalia_dialect::normalize;
use marginalia_dialect::tree::{self, at, default_name, quoted};
use marginalia_dialect::walk::{contains, replace};
use marginalia_values::numeric::WIDE;

use crate::bind::{Attribute, constant};
use crate::rewrite::{is_cluster, origin};
use crate::tables::{Computation, Computed, Statistic, Summation};
use crate::{FreshNames, Planner};

const PSEUDO_COLUMNS: [&str; 2] = ["probability", "std_error"];
const ESTIMATE: &str = "estimate";
const DEFAULT_LEVEL: f64 = 0.9;
const STATISTICS: [&str; 4] = ["expected", "expected_error", "credible", ESTIMATE];

/// A quick test, which does not know whether `probability` is a real column here.
pub fn may_sum_out(select: &Select, order_by: &Option<OrderBy>) -> bool {
    contains(select, |part| names_answer(part, &[])) || orders_by_answer(order_by)
}

pub fn orders_by_answer(order_by: &Option<OrderBy>) -> bool {
    contains(order_by, |part| names_answer(part, &[]))
}

fn names_answer(expression: &Expr, real_columns: &[String]) -> bool {
    pseudo_column(expression, real_columns).is_some() || is_statistic(expression)
}

fn pseudo_column(expression: &Expr, real_columns: &[String]) -> Option<usize> {
    let bare = tree::bare_name(expression).filter(|name| !real_columns.contains(name));
    let name = bare.or(tree::called(expression).map(|(name, _)| name))?;
    PSEUDO_COLUMNS.iter().position(|&pseudo| pseudo == name)
}

fn is_statistic(expression: &Expr) -> bool {
    tree::called(expression).is_some_and(|(name, _)| STATISTICS.contains(&&*name))
}

fn is_additive(expression: &Expr) -> bool {
    tree::called(expression).is_some_and(|(name, _)| name == "count" || name == "sum")
}

pub struct SelectSplit<'a> {
    planner: &'a Planner<'a>,
    scopes: &'a [Option<With>],
    select: &'a mut Select,
    order_by: &'a mut Option<OrderBy>,
    /// The names of the columns of its `FROM`.
    inputs: Vec<String>,
    /// The answer's columns: what is computed in each world, the statistics of that, and the pseudo-columns.
    keys: Vec<(Expr, String)>,
    statistics: Vec<(Statistic, Expr, String)>,
    pseudo_columns: [String; 2],
}

impl<'a> SelectSplit<'a> {
    pub fn new(
        planner: &'a Planner,
        scopes: &'a [Option<With>],
        select: &'a mut Select,
        order_by: &'a mut Option<OrderBy>,
    ) -> Result<Self> {
        let pseudo_columns = PSEUDO_COLUMNS.map(|name| planner.names.next(name));
        let (inputs, keys, statistics) = Default::default();
        let mut split = SelectSplit { planner, scopes, select, order_by, inputs, keys, statistics, pseudo_columns };
        if !split.select.from.is_empty() {
            let columns = split.columns_of(tree::select_from("").projection)?;
            split.inputs = columns.iter().map(|column| FreshNames::stem(&column.name).to_owned()).collect();
        }
        Ok(split)
    }

    pub fn sum_out_if_named(self) -> Result<()> {
        // In ORDER BY, the name of an output comes first.
        let alias = |item: &SelectItem| {
            if let SelectItem::ExprWithAlias { alias, .. } = item { Some(normalize(alias)) } else { None }
        };
        let outputs: Vec<String> = self.select.projection.iter().filter_map(alias).chain(self.inputs.clone()).collect();
        if self.is_summed(&*self.select) || contains(self.order_by, |part| names_answer(part, &outputs)) {
            return self.sum_out(false);
        }
        // A correlated `SELECT` cannot be planned alone. Its own mistakes are reported with the whole query.
        self.planner
            .plan(tree::standalone(self.select.clone(), self.scopes))
            .map_or(Ok(()), |plan| self.refuse_ambiguity(&plan))
    }

    pub fn sum_out(mut self, append: bool) -> Result<()> {
        let mut inner = self.select.clone();
        let mut outputs = self.outputs()?;
        self.resolve_outputs(&mut inner, &outputs)?;
        let groups =
            if let GroupByExpr::Expressions(groups, _) = &inner.group_by { groups.clone() } else { Vec::new() };
        let of_groups = contains(&inner, is_statistic) || contains(self.order_by, is_statistic);
        let aggregates =
            of_groups || !groups.is_empty() || inner.having.is_some() || self.has_aggregate(&inner.projection);
        self.refuse_misplaced(&inner, aggregates)?;

        if of_groups {
            for group in &groups {
                match group {
                    Expr::Rollup(sets) | Expr::Cube(sets) | Expr::GroupingSets(sets) => {
                        sets.iter().flatten().for_each(|key| drop(self.key(key)))
                    }
                    key => drop(self.key(key)),
                }
            }
        }
        for (output, _) in &mut outputs {
            self.lift(output)?;
        }
        if let Some((bare, _)) = self.keys.iter().find(|(key, _)| of_groups && self.has_aggregate(key)) {
            let error = Code::GROUPING_ERROR
                .error(format!("{bare} differs from world to world, so it cannot stand beside expected"));
            return Err(at(
                error.with_hint(format!("Write expected({bare}), or ask for its distribution in a query of its own.")),
                bare,
            ));
        }
        if append {
            outputs
                .extend(self.pseudo_columns.clone().map(|name| (column(&name), FreshNames::stem(&name).to_string())));
        }
        let mut conditions = Vec::new();
        for clause in [&mut inner.selection, &mut inner.having] {
            let (outer, own): (Vec<_>, Vec<_>) =
                clause.take().into_iter().flat_map(tree::conjuncts).partition(|part| self.is_summed(part));
            *clause = tree::conjunction(own);
            conditions.extend(outer);
        }
        let written = conditions.clone();
        conditions.iter_mut().try_for_each(|condition| self.refer(condition, &outputs))?;
        let mut order_by = self.order_by.take();
        for key in tree::sort_keys(&mut order_by) {
            match outputs.iter().find(|(_, name)| tree::bare_name(key).as_ref() == Some(name)) {
                Some((output, _)) => *key = output.clone(),
                None => self.refer(key, &outputs)?,
            }
        }

        let summation = self.summation(inner)?;
        self.refuse_ambiguity(&summation.plan)?;
        self.refuse_mixed(&summation.plan, &written)?;
        if of_groups {
            self.refuse_cluster_keys(&summation.plan)?;
        }
        let item = |(expr, name): (Expr, String)| SelectItem::ExprWithAlias { expr, alias: quoted(name) };
        let projection = outputs.into_iter().map(item).collect();
        let answer = self.planner.add_answer(self.answer(summation)?)?;
        *self.select = Select { projection, selection: tree::conjunction(conditions), ..tree::select_from(&answer) };
        *self.order_by = order_by;
        Ok(())
    }

    fn is_summed(&self, tree: &impl marginalia_dialect::ast::Visit) -> bool {
        contains(tree, |part| names_answer(part, &self.inputs))
    }

    fn is_aggregate(&self, expression: &Expr) -> bool {
        tree::called(expression).is_some_and(|(name, call)| call.over.is_none() && self.planner.is_aggregate(&name))
    }

    fn has_aggregate(&self, tree: &impl marginalia_dialect::ast::Visit) -> bool {
        contains(tree, |part| self.is_aggregate(part))
    }

    fn columns_of(&self, projection: Vec<SelectItem>) -> Result<Vec<Attribute>> {
        let select = Select { projection, from: self.select.from.clone(), ..tree::select_from("") };
        Ok(self.planner.bind(&tree::standalone(select, self.scopes))?.attributes)
    }

    /// One entry of the select list. An `estimate` is three: a mean, and the ends of the central interval.
    fn written_out(&self, expression: &Expr, name: String) -> Result<Vec<(Expr, String)>> {
        let Some((_, call)) = tree::called(expression).filter(|(called, _)| called == ESTIMATE) else {
            return Ok(vec![(expression.clone(), name)]);
        };
        let (argument, level) = match tree::arguments(call)[..] {
            _ if call.over.is_some() || call.filter.is_some() => return Err(misused_estimate(expression)),
            [argument] => (argument, DEFAULT_LEVEL),
            [argument, level] => (argument, self.level(level, ESTIMATE)?),
            _ => return Err(misused_estimate(expression)),
        };
        // Rounded, since 1 - 0.9 is a little under 0.1.
        let end = |quantile: f64| tree::fill(&format!("credible($1, {quantile:.12})"), [argument]);
        Ok(vec![
            (tree::fill("expected($1)", [argument]), name.clone()),
            (end((1.0 - level) / 2.0), format!("{name}_low")),
            (end((1.0 + level) / 2.0), format!("{name}_high")),
        ])
    }

    fn level(&self, level: &Expr, function: &'static str) -> Result<f64> {
        match constant(self.planner, level, function, Some(&DataType::Float64))?.literal() {
            Some(&ScalarValue::Float64(None)) if self.planner.is_describing() => Ok(0.5),
            Some(&ScalarValue::Float64(Some(level))) if (0.0..=1.0).contains(&level) => Ok(level),
            _ => {
                let message = format!("the second argument of {function} is a constant from 0 to 1");
                Err(at(Code::INVALID_PARAMETER_VALUE.error(message), level))
            }
        }
    }

    /// The select list with its wildcards written out, and each column's name.
    fn outputs(&self) -> Result<Vec<(Expr, String)>> {
        let mut outputs = Vec::new();
        for item in &self.select.projection {
            match item {
                SelectItem::UnnamedExpr(expr) => outputs.extend(self.written_out(expr, default_name(expr))?),
                SelectItem::ExprWithAlias { expr, alias } => outputs.extend(self.written_out(expr, normalize(alias))?),
                wildcard => outputs.extend(self.columns_of(vec![wildcard.clone()])?.into_iter().map(|found| {
                    let qualified = |table: &str| Expr::CompoundIdentifier(vec![quoted(table), quoted(&found.name)]);
                    (found.table.as_deref().map_or(column(&found.name), qualified), found.name.clone())
                })),
            }
        }
        Ok(outputs)
    }

    /// The select list is about to change, so `GROUP BY` and `HAVING` may no longer name its entries.
    fn resolve_outputs(&self, select: &mut Select, outputs: &[(Expr, String)]) -> Result<()> {
        let named = |part: &Expr| {
            let name = tree::bare_name(part).filter(|name| !self.inputs.contains(name));
            Ok(outputs.iter().find(|output| Some(&output.1) == name.as_ref()).map(|output| output.0.clone()))
        };
        if let GroupByExpr::Expressions(groups, _) = &mut select.group_by {
            replace(groups, named)?;
            for group in groups {
                let position =
                    if let Expr::Value(value) = group { value.to_string().parse::<usize>().ok() } else { None };
                if let Some((output, _)) = position.and_then(|position| outputs.get(position.checked_sub(1)?)) {
                    *group = output.clone();
                }
            }
        }
        replace(&mut select.having, named)
    }

    /// The answer's column for something that is computed in each world.
    fn key(&mut self, expression: &Expr) -> Expr {
        self.known_key(expression).unwrap_or_else(|| {
            self.keys.push((expression.clone(), self.planner.names.next(&default_name(expression))));
            column(&self.keys[self.keys.len() - 1].1)
        })
    }

    fn known_key(&self, expression: &Expr) -> Option<Expr> {
        let agree =
            |a: &[Ident], b: &[Ident]| a.iter().rev().zip(b.iter().rev()).all(|(a, b)| normalize(a) == normalize(b));
        let same = |key: &Expr| match (tree::column_path(key), tree::column_path(expression)) {
            (Some(key), Some(path)) => agree(key, path),
            _ => key == expression,
        };
        self.keys.iter().find(|(key, _)| same(key)).map(|(_, name)| column(name))
    }

    /// The answer's column for a pseudo-column or a statistic.
    fn summed(&mut self, expression: &Expr) -> Result<Option<Expr>> {
        if let Some(pseudo) = pseudo_column(expression, &self.inputs) {
            return Ok(Some(column(&self.pseudo_columns[pseudo])));
        }
        if self.is_aggregate(expression) && self.is_summed(expression) {
            let error =
                Code::GROUPING_ERROR.error("an aggregate runs inside each world, where there is no probability yet");
            let hint =
                "Aggregate the answer instead: SELECT sum(probability) FROM (SELECT ..., probability FROM ...) answer.";
            return Err(at(error.with_hint(hint), expression));
        }
        let Some((name, call)) = tree::called(expression).filter(|_| is_statistic(expression)) else { return Ok(None) };
        let (statistic, argument) = match (&*name, &tree::arguments(call)[..]) {
            ("expected", &[argument]) => (Statistic::Expected { is_additive: is_additive(argument) }, argument),
            ("expected_error", &[argument]) => {
                (Statistic::ExpectedError { is_additive: is_additive(argument) }, argument)
            }
            ("credible", &[argument, quantile]) => (Statistic::Credible(self.level(quantile, "credible")?), argument),
            (ESTIMATE, _) => return Err(misused_estimate(expression)),
            _ => {
                return Err(at(
                    Code::UNDEFINED_FUNCTION.error("write expected(aggregate) or credible(aggregate, 0.95)"),
                    expression,
                ));
            }
        };
        if !self.has_aggregate(argument) || self.is_summed(argument) || call.over.is_some() || call.filter.is_some() {
            let error = Code::GROUPING_ERROR.error(format!("{name} takes one aggregate, computed in each world"));
            return Err(at(
                error.with_hint("Write, for example: SELECT id, expected(avg(stars)) FROM review GROUP BY id."),
                expression,
            ));
        }
        let name = self.planner.names.next(&name);
        self.statistics.push((statistic, argument.clone(), name.clone()));
        Ok(Some(column(&name)))
    }

    /// Rewrites an entry of the select list over the answer's columns, adding those that it needs.
    fn lift(&mut self, output: &mut Expr) -> Result<()> {
        if !self.is_summed(output) {
            *output = self.key(output);
            return Ok(());
        }
        let varies = |part: &Expr| {
            tree::column_path(part).is_some()
                || matches!(part, Expr::Function(_) | Expr::Subquery(_) | Expr::Exists { .. })
        };
        replace(output, |part| match self.is_summed(part) {
            true => self.summed(part),
            false => Ok(contains(part, varies).then(|| self.key(part))),
        })
    }

    /// Rewrites a condition or a sort key over the answer's columns. It may not tell apart rows that the answer merges.
    fn refer(&mut self, expression: &mut Expr, outputs: &[(Expr, String)]) -> Result<()> {
        replace(expression, |part| {
            let output = outputs.iter().find(|(_, name)| tree::bare_name(part).as_ref() == Some(name));
            let found = self.summed(part)?.or(self.known_key(part)).or(output.map(|(output, _)| output.clone()));
            if found.is_none() && (tree::column_path(part).is_some() || self.is_aggregate(part)) {
                let error = Code::INVALID_COLUMN_REFERENCE
                    .error(format!("{part} must be in the select list to be used on the answer"));
                let hint = "ORDER BY, and a condition that names probability, apply after worlds are summed out. \
                            Select it, or join a condition on it to the others with AND.";
                return Err(at(error.with_hint(hint), part));
            }
            Ok(found)
        })
    }

    fn summation(&self, mut inner: Select) -> Result<Summation> {
        let mut columns: Vec<Expr> = self.keys.iter().map(|(key, _)| key.clone()).collect();
        for (_, argument, _) in &self.statistics {
            let (mut present, mut absent) = (argument.clone(), argument.clone());
            replace(&mut present, |part| Ok(is_additive(part).then(|| tree::fill("coalesce($1, 0)", [part]))))?;
            replace(&mut absent, |part| {
                Ok(self.is_aggregate(part).then(|| {
                    tree::fill(if is_additive(part) { "coalesce($1 - $1, 0)" } else { "nullif($1, $1)" }, [part])
                }))
            })?;
            columns.extend([present, without_division_by_zero(absent)?]);
        }
        if columns.is_empty() {
            columns.push(Expr::value(Value::Boolean(true)));
        }
        inner.projection = columns.into_iter().map(SelectItem::UnnamedExpr).collect();
        inner.distinct = None;
        let mut relation = self.planner.bind(&tree::standalone(inner, self.scopes)).map_err(|error| {
            if ![Code::UNDEFINED_COLUMN, Code::UNDEFINED_TABLE].contains(&error.code) || self.scopes.len() == 1 {
                return error;
            }
            let advice =
                "A SELECT that names probability or expected cannot read the query around it: group it, and join.";
            let hint = error.hint.as_ref().map_or(advice.to_string(), |hint| format!("{hint} {advice}"));
            error.with_hint(hint)
        })?;
        // A mean is a float, so it need not wait for a division of exact numbers in each world.
        for ((statistic, ..), columns) in
            self.statistics.iter().zip(relation.attributes[self.keys.len()..].chunks_mut(2))
        {
            for column in columns.iter_mut().filter(|column| statistic.is_mean() && column.value.data_type == WIDE) {
                column.value = column.value.clone().cast(&DataType::Float64)?;
            }
        }
        let plan = self.planner.without_subqueries(relation.into_plan(&self.planner.names)?)?;
        let statistics = self.statistics.iter().map(|(statistic, ..)| *statistic).collect();
        Ok(Summation { plan: self.planner.typed(plan)?, keys: self.keys.len(), statistics })
    }

    fn answer(&self, summation: Summation) -> Result<Computed> {
        let computed = |column: usize| summation.plan.schema().field(column).data_type().clone();
        let mut fields: Vec<Field> =
            self.keys.iter().enumerate().map(|(at, (_, name))| Field::new(name, computed(at), true)).collect();
        for (index, (statistic, argument, name)) in self.statistics.iter().enumerate() {
            let data_type = computed(summation.keys + 2 * index);
            let is_mean = statistic.is_mean();
            if is_mean && !data_type.is_numeric() {
                return Err(at(
                    Code::DATATYPE_MISMATCH.error(format!("{argument} is not a number, so it has no mean")),
                    argument,
                ));
            }
            fields.push(Field::new(name, if is_mean { DataType::Float64 } else { data_type }, true));
        }
        fields.extend(self.pseudo_columns.iter().map(|name| Field::new(name, DataType::Float64, true)));
        Ok(Computed { schema: Arc::new(Schema::new(fields)), computation: Computation::Answer(summation) })
    }

    fn refuse_misplaced(&self, select: &Select, aggregates: bool) -> Result<()> {
        let refusal = |message: &str, hint: &str| Err(Code::GROUPING_ERROR.error(message).with_hint(hint));
        if aggregates && self.is_summed(&select.selection) {
            let hint = "Put the condition in HAVING, or aggregate the answer: SELECT count(*) FROM (SELECT ... WHERE probability > 0.5) answer.";
            return refusal(
                "WHERE runs inside each world before the aggregate, where there is no probability yet",
                hint,
            );
        }
        if self.is_summed(&select.group_by) || self.is_summed(&select.from) {
            let hint = "Ask in a subquery first: SELECT ... FROM (SELECT ..., probability FROM ...) answer.";
            return refusal("joins and GROUP BY run inside each world, where there is no probability yet", hint);
        }
        if let Some(Distinct::On(_)) = select.distinct {
            let hint = "Put it in a subquery to choose in each world, or around one that names probability to choose in the answer.";
            return refusal("DISTINCT ON has no single meaning where worlds are summed out", hint);
        }
        Ok(())
    }

    fn refuse_ambiguity(&self, plan: &LogicalPlan) -> Result<()> {
        let named = |name: &&str| {
            let is_it = |part: &Expr| tree::bare_name(part).as_deref() == Some(name);
            self.inputs.iter().any(|input| input == name)
                && (contains(&*self.select, is_it) || contains(self.order_by, is_it))
        };
        match PSEUDO_COLUMNS.into_iter().find(named) {
            Some(name) if self.planner.is_uncertain(plan)? => Err(Code::AMBIGUOUS_COLUMN
                .error(format!("\"{name}\" is a column here, and also the answer's own"))
                .with_hint(format!("Write {name}() for the answer's, and qualify the column with its table."))),
            _ => Ok(()),
        }
    }

    fn refuse_cluster_keys(&self, plan: &LogicalPlan) -> Result<()> {
        let mut keys = self.keys.iter().zip(plan.schema().columns());
        let Some(((key, _), _)) = keys.find(|(_, column)| is_cluster(plan, column)) else { return Ok(()) };
        let message = format!("{key} names another set of rows in each world, so a mean or a quantile by it misleads");
        let hint =
            "Anchor on a row: SELECT a.id, expected(count(*)) FROM t a JOIN t b ON a.entity = b.entity GROUP BY a.id.";
        Err(at(Code::GROUPING_ERROR.error(message).with_hint(hint), key))
    }

    fn refuse_mixed(&self, plan: &LogicalPlan, conditions: &[Expr]) -> Result<()> {
        let uncertain = self
            .keys
            .iter()
            .zip(plan.schema().columns())
            .filter(|(_, column)| origin(plan, column).is_some_and(|(stored, at)| stored.is_uncertain(at)));
        let uncertain: Vec<Option<Expr>> = uncertain.map(|((_, name), _)| Some(column(name))).collect();
        let is_mixed = |part: &Expr| {
            matches!(part, Expr::BinaryOp { op: BinaryOperator::Or, .. })
                && self.is_summed(part)
                && contains(part, |operand| uncertain.contains(&self.known_key(operand)))
        };
        conditions.iter().find(|condition| contains(*condition, is_mixed)).map_or(Ok(()), |condition| {
            let error: Error = Code::GROUPING_ERROR
                .error("a condition on probability cannot be OR-ed with one on an uncertain column");
            Err(at(
                error.with_hint(
                    "Filter the answer: SELECT * FROM (SELECT ..., probability FROM ...) answer WHERE ... OR ....",
                ),
                condition,
            ))
        })
    }
}

fn misused_estimate(expression: &Expr) -> Error {
    let error = Code::GROUPING_ERROR.error("estimate gives three columns, so it stands alone in a select list");
    at(
        error
            .with_hint("Write estimate(count(*)) AS n, or estimate(count(*), 0.99) AS n, and use n, n_low and n_high."),
        expression,
    )
}

fn column(name: &str) -> Expr {
    Expr::Identifier(quoted(name))
}

/// A ratio of sums has no value in a world without the group.
fn without_division_by_zero(mut expression: Expr) -> Result<Expr> {
    replace(&mut expression, |part| {
        let Expr::BinaryOp { left, op: op @ (BinaryOperator::Divide | BinaryOperator::Modulo), right } = part else {
            return Ok(None);
        };
        let right = tree::fill("nullif($1, 0)", [&without_division_by_zero(*right.clone())?]);
        Ok(Some(Expr::BinaryOp {
            left: Box::new(without_division_by_zero(*left.clone())?),
            op: op.clone(),
            right: Box::new(right),
        }))
    })?;
    Ok(expression)
}
