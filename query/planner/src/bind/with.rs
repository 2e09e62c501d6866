//! The tables of a `WITH`.

use std::cell::Cell;
use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, Schema};
use datafusion::catalog::cte_worktable::CteWorkTable;
use datafusion::common::tree_node::TreeNode;
use datafusion::datasource::provider_as_source;
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder, SortExpr};
use itertools::Itertools;
use marginalia_base::{Code, Result};
use marginalia_dialect::ast::{self, SetExpr, SetOperator, SetQuantifier};
use marginalia_dialect::normalize;
use marginalia_dialect::tree::last_name;
use marginalia_dialect::walk::relations;
use marginalia_functions::{Typed, unify};
use marginalia_values::keys::has_key;
use marginalia_values::numeric::WIDE;

use super::query::{body, query};
use super::{Attribute, Relation, Scope, set_operations, unsupported};
use crate::tables::{Computation, Computed};
use crate::{FreshNames, Planner, from_datafusion, size};

pub struct Table {
    pub name: String,
    /// It ends with a column for each key of `order`.
    plan: LogicalPlan,
    order: Vec<SortExpr>,
    uses: Cell<usize>,
}

impl Table {
    pub fn read(&self, names: &FreshNames) -> Result<Relation> {
        self.uses.set(self.uses.get() + 1);
        let mut relation = Relation::of(self.plan.clone(), &self.name, names)?;
        let keys = relation.attributes.split_off(relation.attributes.len() - self.order.len());
        relation.order = self.order.iter().zip(keys).map(|(order, key)| order.with_expr(key.value.expr)).collect();
        Ok(relation)
    }
}

pub fn tables(planner: &Planner, with: &ast::With, outer: &Scope) -> Result<Vec<Table>> {
    let mut tables: Vec<Table> = Vec::new();
    for table in &with.cte_tables {
        let name = normalize(&table.alias.name);
        if tables.iter().any(|earlier| earlier.name == name) {
            return Err(Code::DUPLICATE_ALIAS.error(format!("WITH query name \"{name}\" specified more than once")));
        }
        let scope = Scope { attributes: &[], tables: &tables, outer: Some(outer) };
        let read = if with.recursive { relations(&table.query) } else { Vec::new() };
        let reads = |name: &str| read.iter().any(|read| read.0.len() == 1 && last_name(read) == name);
        if let Some(later) =
            with.cte_tables[tables.len() + 1..].iter().find(|later| reads(&normalize(&later.alias.name)))
        {
            return Err(
                unsupported(format!("reading {} before it is defined", later.alias.name)).with_hint("Put it first.")
            );
        }
        let relation =
            if reads(&name) { recursive(planner, table, &scope)? } else { query(planner, &table.query, &scope)? };
        let mut relation = evaluated_once(planner, relation)?.named(None, Some(&table.alias))?;
        let order = relation.order.clone();
        // `into_plan` needs no more of a key than its expression.
        relation.attributes.extend(order.iter().map(|key| Attribute::new("key", Typed::boolean(key.expr.clone()))));
        tables.push(Table { name, plan: relation.into_plan(&planner.names)?, order, uses: Cell::new(0) });
    }
    Ok(tables)
}

/// Plans are copied wherever they are read, and conditions moved through them. With `random()`, each copy would have
/// other rows, so such a relation is computed beforehand.
pub fn evaluated_once(planner: &Planner, relation: Relation) -> Result<Relation> {
    size::check(&relation.plan)?;
    let is_volatile = |plan: &LogicalPlan| Ok(plan.expressions().iter().any(|expression| expression.is_volatile()));
    let is_volatile = relation.values().iter().any(|value| value.expr.is_volatile())
        || relation.plan.exists(is_volatile).unwrap_or(false);
    if !is_volatile {
        return Ok(relation);
    }
    let plan = relation.clone().into_plan(&planner.names)?;
    if !plan.all_out_ref_exprs().is_empty() {
        return Ok(relation);
    }
    let plan = planner.without_subqueries(plan)?;
    if planner.is_uncertain(&plan)? {
        return Ok(relation);
    }
    let computed = Computed { schema: crate::nullable(plan.schema().as_arrow()), computation: Computation::Once(plan) };
    Relation::of(computed.scan("once")?, "once", &planner.names)
}

fn recursive(planner: &Planner, table: &ast::Cte, scope: &Scope) -> Result<Relation> {
    let (name, names) = (normalize(&table.alias.name), &planner.names);
    let malformed = |rule: &str| Code::INVALID_RECURSION.error(format!("recursive query \"{name}\" {rule}"));
    let ast::Query { with: None, order_by: None, limit_clause: None, fetch: None, body: whole, .. } = &*table.query
    else {
        return Err(malformed("cannot have a WITH, an ORDER BY or a LIMIT of its own"));
    };
    let SetExpr::SetOperation { left, op: SetOperator::Union, set_quantifier, right } = &**whole else {
        return Err(malformed("does not have the form non-recursive-term UNION [ALL] recursive-term"));
    };
    let first = body(planner, left, &[], scope)?.named(None, Some(&table.alias))?;
    // A numeric's digits may grow with every round.
    let widened = |value: Typed| if value.data_type.is_decimal() { WIDE } else { value.working_type() };
    let mut types: Vec<DataType> =
        first.values().into_iter().map(|value| value.settled().map(widened)).try_collect()?;
    let (work, columns) =
        (names.next(&name), first.attributes.iter().map(|attribute| names.next(&attribute.name)).collect_vec());
    loop {
        let fields = columns.iter().zip(&types).map(|(name, data_type)| Field::new(name, data_type.clone(), true));
        let source =
            provider_as_source(Arc::new(CteWorkTable::new(&work, Arc::new(Schema::new(fields.collect_vec())))));
        let scan = LogicalPlanBuilder::scan(datafusion::common::TableReference::bare(&*work), source, None);
        let own = [Table {
            name: name.clone(),
            plan: scan.and_then(LogicalPlanBuilder::build).map_err(from_datafusion)?,
            order: Vec::new(),
            uses: Cell::new(0),
        }];
        let next = body(planner, right, &[], &Scope { attributes: &[], tables: &own, outer: Some(scope) })?;
        set_operations::check_widths(&first, &next, SetOperator::Union)?;
        if own[0].uses.get() != 1 {
            return Err(malformed("must read itself exactly once"));
        }
        let common = |(known, value): (&DataType, Typed)| {
            Ok(widened(unify(vec![Typed::null().cast(known)?, value], "UNION")?.remove(0)))
        };
        let needed: Vec<DataType> = types.iter().zip(next.values()).map(common).collect::<Result<_>>()?;
        if needed != types {
            types = needed;
            continue;
        }
        let is_distinct = *set_quantifier != SetQuantifier::All;
        if is_distinct && types.iter().any(|data_type| has_key(data_type) && !data_type.is_floating()) {
            let error = unsupported("a recursive UNION of intervals, or of arrays of floats,");
            return Err(error.with_hint("Write UNION ALL."));
        }
        let arm = |arm: Relation| {
            let values = arm.values().into_iter().zip(&types).map(|(value, to)| value.cast(to)).try_collect()?;
            set_operations::union_all([(arm.plan, values)], &columns)
        };
        let (first, next) = (arm(first)?, arm(next)?);
        let plan = LogicalPlanBuilder::from(first).to_recursive_query(work, next, is_distinct);
        return Relation::of(plan.and_then(LogicalPlanBuilder::build).map_err(from_datafusion)?, &name, names);
    }
}
