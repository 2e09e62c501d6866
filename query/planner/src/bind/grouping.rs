//! `GROUP BY`, with its grouping sets.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::Column;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::functions_aggregate::expr_fn::{count, min};
use datafusion::logical_expr::{Aggregate, Expr, LogicalPlan, ident, lit};
use itertools::Itertools;
use marginalia_base::{Code, Result};
use marginalia_dialect::ast::{self, GroupByExpr};
use marginalia_dialect::tree::bare_name;
use marginalia_functions::Typed;
use marginalia_functions::comparison::key;

use super::calls::Calls;
use super::expression::{Binder, Stage};
use super::relation::{extend, project, renamed};
use super::select::reads;
use super::set_operations::union_all;
use super::{Attribute, unsupported};
use crate::{FreshNames, from_datafusion};

/// Each set reads the input again.
const MOST_SETS: usize = 256;

pub struct Grouping {
    keys: Vec<Typed>,
    /// Positions among the keys. There is none without a `GROUP BY`.
    sets: Vec<Vec<usize>>,
}

impl Grouping {
    pub fn bind(binder: &Binder, written: &GroupByExpr, outputs: &[Attribute]) -> Result<Self> {
        let mut grouping = Grouping { keys: Vec::new(), sets: Vec::new() };
        let items = match written {
            GroupByExpr::Expressions(items, modifiers) if modifiers.is_empty() => items,
            GroupByExpr::All(modifiers) if modifiers.is_empty() => {
                let calls = binder.calls(Stage::Groups, "aggregate")?;
                let is_key = |value: &Typed| {
                    value.expr.any_column_refs()
                        && !reads(&value.expr, &calls.aggregates)
                        && !reads(&value.expr, &calls.windows)
                };
                let keys = outputs.iter().map(|output| output.value.clone()).filter(is_key).collect_vec();
                return Ok(Grouping { sets: vec![(0..keys.len()).collect()], keys });
            }
            other => return Err(unsupported(other).with_hint("List the columns, or write GROUP BY ROLLUP (a, b).")),
        };
        for item in items {
            let mut lists = |lists: &[Vec<ast::Expr>]| -> Result<Vec<Vec<usize>>> {
                lists
                    .iter()
                    .map(|list| list.iter().map(|value| grouping.key(binder, value, outputs)).collect())
                    .collect()
            };
            let sets: Vec<Vec<usize>> = match item {
                ast::Expr::GroupingSets(written) => lists(written)?,
                ast::Expr::Rollup(written) => {
                    let levels = lists(written)?;
                    (0..=levels.len()).rev().map(|kept| levels[..kept].concat()).collect()
                }
                ast::Expr::Cube(written) => {
                    lists(written)?.into_iter().powerset().take(MOST_SETS + 1).map(|set| set.concat()).collect()
                }
                ast::Expr::Tuple(written) => lists(std::slice::from_ref(written))?,
                value => lists(&[vec![value.clone()]])?,
            };
            let earlier = if grouping.sets.is_empty() { vec![Vec::new()] } else { grouping.sets };
            if earlier.len() * sets.len() > MOST_SETS {
                return Err(Code::STATEMENT_TOO_COMPLEX
                    .error(format!("there are more than the limit of {MOST_SETS} grouping sets")));
            }
            grouping.sets =
                earlier.iter().cartesian_product(&sets).map(|(first, second)| [&first[..], second].concat()).collect();
        }
        if grouping.sets.len() > 1 && grouping.keys.iter().any(|key| key.literal().is_some()) {
            return Err(unsupported("a constant in grouping sets").with_hint("Select it in a subquery in FROM."));
        }
        Ok(grouping)
    }

    /// Here the name of an input comes before that of an output.
    fn key(&mut self, binder: &Binder, written: &ast::Expr, outputs: &[Attribute]) -> Result<usize> {
        let is_input = bare_name(written).is_some_and(|name| binder.scope.has(&name));
        let value = if is_input { binder.value(written)? } else { binder.output_or_value(written, outputs)? };
        Ok(self.keys.iter().position(|known| *known == value).unwrap_or_else(|| {
            self.keys.push(value);
            self.keys.len() - 1
        }))
    }

    pub fn is_absent(&self) -> bool {
        self.sets.is_empty()
    }

    /// The set-returning calls that the keys read, which must come before the grouping.
    pub fn take_sets(&self, calls: &mut Calls) -> Result<Vec<(Expr, String)>> {
        if self.keys.iter().any(|key| reads(&key.expr, &calls.aggregates) || reads(&key.expr, &calls.windows)) {
            return Err(Code::GROUPING_ERROR.error("aggregate and window functions are not allowed in GROUP BY"));
        }
        let is_read =
            |set: &mut (Expr, String)| self.keys.iter().any(|key| reads(&key.expr, std::slice::from_ref(set)));
        Ok(calls.sets.extract_if(.., is_read).collect())
    }

    /// Groups the plan, and rewrites the expressions of `later` clauses over the groups.
    pub fn apply<'a>(
        &mut self,
        plan: LogicalPlan,
        inputs: &[Attribute],
        aggregates: Vec<(Expr, String)>,
        groupings: &[(Vec<Typed>, String)],
        later: impl Iterator<Item = &'a mut Expr>,
        names: &FreshNames,
    ) -> Result<LogicalPlan> {
        let mut columns: Vec<Typed> = self
            .keys
            .iter()
            .map(|key| if key.is_unknown() { self::key(key.clone()) } else { Ok(key.clone()) })
            .try_collect()?;
        let plan = extend(plan, columns.iter_mut().map(|column| ("key", column)), names)?;
        if self.sets.is_empty() {
            self.sets.push(Vec::new());
        }
        for expression in later {
            for loose in self.rewrite(expression, &columns)? {
                let input =
                    inputs.iter().find(|input| input.value.expr.try_as_col() == Some(&loose) && input.table.is_some());
                let Some(input) = input.or(inputs.iter().find(|input| input.value.expr.try_as_col() == Some(&loose)))
                else {
                    continue;
                };
                if columns.iter().all(|column| column.expr != input.value.expr) {
                    self.check_dependence(input, inputs).map_err(|error| super::scope::at_column(error, &loose))?;
                    self.sets.iter_mut().for_each(|set| set.push(columns.len()));
                    columns.push(input.value.clone());
                }
            }
        }
        self.group(plan, &columns, &aggregates, groupings, names)
    }

    /// Several sets are a union of as many groupings.
    fn group(
        &self,
        plan: LogicalPlan,
        columns: &[Typed],
        aggregates: &[(Expr, String)],
        groupings: &[(Vec<Typed>, String)],
        names: &FreshNames,
    ) -> Result<LogicalPlan> {
        let calls = aggregates.iter().map(|(call, name)| call.clone().alias(name)).collect_vec();
        if self.sets.len() == 1 && groupings.is_empty() {
            return aggregate(plan, columns, calls, names);
        }

        let arm = |set: &Vec<usize>| {
            let groups = aggregate(
                plan.clone(),
                &set.iter().map(|&at| columns[at].clone()).collect_vec(),
                calls.clone(),
                names,
            )?;
            let key = |(at, column): (usize, &Typed)| {
                if set.contains(&at) { Ok(column.clone()) } else { Typed::null().cast(&column.data_type) }
            };
            let results = aggregates.iter().map(|(_, name)| Ok(Typed::new(ident(name), DataType::Null)));
            let bits = groupings.iter().map(|(arguments, _)| self.absent_bits(arguments, set));
            Ok((groups, columns.iter().enumerate().map(key).chain(results).chain(bits).collect::<Result<_>>()?))
        };
        let others = aggregates
            .iter()
            .map(|(_, name)| name)
            .chain(groupings.iter().map(|(_, name)| name))
            .map(Column::new_unqualified);
        let outputs = columns.iter().filter_map(|column| column.expr.try_as_col().cloned()).chain(others).collect_vec();
        let carried = outputs.iter().map(|output| names.next(&output.name)).collect_vec();
        let union = union_all(self.sets.iter().map(arm).collect::<Result<Vec<_>>>()?, &carried)?;
        project(
            union,
            carried
                .iter()
                .zip(&outputs)
                .unique_by(|(_, output)| *output)
                .map(|(name, output)| renamed(ident(name), output))
                .collect(),
        )
    }

    /// Puts each key's column in its place, and gives the other columns that are read, by subqueries too.
    fn rewrite(&self, expression: &mut Expr, columns: &[Typed]) -> Result<Vec<Column>> {
        let mut loose = Vec::new();
        let rewritten = std::mem::take(expression).transform_down(|part| {
            if let Some(at) = self.keys.iter().position(|key| key.expr == part && key.literal().is_none()) {
                return Ok(Transformed::new(columns[at].expr.clone(), true, TreeNodeRecursion::Jump));
            }
            let outer = super::subqueries::within(&part).map_or(&[][..], |subquery| &subquery.outer_ref_columns);
            for read in outer.iter().chain([&part]) {
                match read {
                    Expr::Column(column) | Expr::OuterReferenceColumn(_, column) => loose.push(column.clone()),
                    _ => {}
                }
            }
            Ok(Transformed::no(part))
        });
        *expression = rewritten.map_err(from_datafusion)?.data;
        Ok(loose)
    }

    /// A column needs no grouping if the primary key of its table has it.
    fn check_dependence(&self, input: &Attribute, inputs: &[Attribute]) -> Result<()> {
        let mut key = inputs.iter().filter(|other| other.is_key && other.table == input.table).peekable();
        let is_grouped =
            |part: &Attribute| self.sets.iter().all(|set| set.iter().any(|&at| self.keys.get(at) == Some(&part.value)));
        if key.peek().is_some() && key.all(is_grouped) {
            return Ok(());
        }
        let name = input.table.iter().map(|table| &table[..]).chain([&input.name[..]]).map(FreshNames::stem).join(".");
        let error = Code::GROUPING_ERROR
            .error(format!("column \"{name}\" must appear in the GROUP BY clause or be used in an aggregate function"));
        Err(error.with_hint(format!("Add it to GROUP BY, or write min({name}).")))
    }

    /// `GROUPING(arguments)` in one set.
    fn absent_bits(&self, arguments: &[Typed], set: &[usize]) -> Result<Typed> {
        let bits = arguments.iter().try_fold(0i32, |bits, argument| {
            let at = self.keys.iter().position(|key| key == argument)?;
            bits.checked_mul(2).map(|bits| bits + i32::from(!set.contains(&at)))
        });
        bits.map(Typed::constant)
            .ok_or_else(|| Code::GROUPING_ERROR.error("arguments to GROUPING must be up to 31 grouping expressions"))
    }
}

/// The keys are columns, and keep their names. Each call has an alias.
pub fn aggregate(plan: LogicalPlan, keys: &[Typed], mut calls: Vec<Expr>, names: &FreshNames) -> Result<LogicalPlan> {
    let (mut groups, mut outputs, mut is_restored) = (Vec::new(), Vec::new(), false);
    outputs.extend(calls.iter().map(|call| ident(call.schema_name().to_string())));
    for value in keys.iter().unique_by(|value| &value.expr) {
        let Expr::Column(column) = &value.expr else { unreachable!("it was computed") };
        if value.is_unknown() || key(value.clone())? == *value {
            groups.push(value.expr.clone());
            outputs.push(value.expr.clone());
            continue;
        }
        // Any one of the values that are equal stands for them all.
        let any = names.next(&column.name);
        groups.push(key(value.clone())?.expr.alias(names.next("key")));
        calls.push(min(value.expr.clone()).alias(&any));
        outputs.push(renamed(ident(any), column));
        is_restored = true;
    }
    if groups.is_empty() && calls.is_empty() {
        calls.push(count(lit(1i64)).alias(names.next("count")));
    }
    let grouped = LogicalPlan::Aggregate(Aggregate::try_new(plan.into(), groups, calls).map_err(from_datafusion)?);
    if is_restored { project(grouped, outputs) } else { Ok(grouped) }
}
