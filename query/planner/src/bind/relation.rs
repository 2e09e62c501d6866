//! A plan with the columns that a query sees of it.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::{Column, TableReference};
use datafusion::logical_expr::{
    Expr, Filter, LogicalPlan, LogicalPlanBuilder, Projection, SortExpr, SubqueryAlias, ident,
};
use itertools::Itertools;
use marginalia_base::{Code, Result};
use marginalia_dialect::{ast, normalize};
use marginalia_functions::Typed;

use crate::{FreshNames, from_datafusion, size};

#[derive(Clone)]
pub struct Attribute {
    pub table: Option<String>,
    pub name: String,
    /// An expression over the plan. In a `FROM` it is one of the plan's columns.
    pub value: Typed,
    /// `USING` has merged it, so that only its qualified name is left.
    pub is_merged: bool,
    /// It is in its table's primary key.
    pub is_key: bool,
    /// It is NULL only where an outer join found no row of its table.
    pub is_required: bool,
    /// It is the column of `generate_series`, which is also called `value` if no other is.
    pub is_series: bool,
}

impl Attribute {
    pub fn new(name: impl Into<String>, value: Typed) -> Self {
        Attribute {
            table: None,
            name: name.into(),
            value,
            is_merged: false,
            is_key: false,
            is_required: false,
            is_series: false,
        }
    }
}

#[derive(Clone)]
pub struct Relation {
    pub plan: LogicalPlan,
    pub attributes: Vec<Attribute>,
    /// The columns by which an `ORDER BY` has sorted it.
    pub order: Vec<SortExpr>,
}

impl Relation {
    pub fn new(plan: LogicalPlan, attributes: Vec<Attribute>) -> Self {
        Relation { plan, attributes, order: Vec::new() }
    }

    /// One row of no columns.
    pub fn unit() -> Self {
        Relation::new(LogicalPlanBuilder::empty(true).plan().clone(), Vec::new())
    }

    /// One use of a plan that was made elsewhere, with its columns under their own names.
    pub fn of(plan: LogicalPlan, table: &str, names: &FreshNames) -> Result<Self> {
        size::check(&plan)?;
        let shown: Vec<String> = plan.schema().fields().iter().map(|field| field.name().clone()).collect();
        let alias =
            SubqueryAlias::try_new(plan.into(), TableReference::bare(names.next(table))).map_err(from_datafusion)?;
        let attribute = |((qualifier, field), name): ((_, &Arc<datafusion::arrow::datatypes::Field>), _)| Attribute {
            is_required: !field.is_nullable(),
            ..Attribute::new(name, Typed::new(Column::from((qualifier, field)), field.data_type().clone()))
        };
        let attributes = alias.schema.iter().zip(shown).map(attribute).collect();
        Ok(Relation::new(LogicalPlan::SubqueryAlias(alias), attributes))
    }

    pub fn values(&self) -> Vec<Typed> {
        self.attributes.iter().map(|attribute| attribute.value.clone()).collect()
    }

    /// Makes each attribute a column of the plan.
    pub fn computed(mut self, names: &FreshNames) -> Result<Self> {
        for attribute in &mut self.attributes {
            attribute.value = attribute.value.clone().settled()?;
        }
        let named = self.attributes.iter_mut().map(|attribute| (&*attribute.name, &mut attribute.value));
        self.plan = extend(self.plan, named, names)?;
        Ok(self)
    }

    /// Under the name, and any names of columns, that a `FROM` or a `WITH` gives it.
    pub fn named(mut self, table: Option<&str>, alias: Option<&ast::TableAlias>) -> Result<Self> {
        let table = alias.map(|alias| normalize(&alias.name)).or(table.map(String::from));
        let columns = alias.map_or(&[][..], |alias| &alias.columns);
        self.attributes.retain(|attribute| !attribute.is_merged);
        if columns.len() > self.attributes.len() {
            let (table, available) = (table.unwrap_or_default(), self.attributes.len());
            let message =
                format!("table \"{table}\" has {available} columns available but {} columns specified", columns.len());
            return Err(Code::INVALID_COLUMN_REFERENCE.error(message));
        }
        let mut taken = HashSet::new();
        for (position, attribute) in self.attributes.iter_mut().enumerate() {
            attribute.table = table.clone();
            attribute.name = columns.get(position).map_or(attribute.name.clone(), |column| normalize(&column.name));
        }
        let repeated: Vec<String> =
            self.attributes.iter().map(|it| it.name.clone()).filter(|name| !taken.insert(name.clone())).collect();
        for (position, attribute) in
            self.attributes.iter_mut().enumerate().filter(|(_, it)| repeated.contains(&it.name))
        {
            attribute.name = FreshNames::numbered(&attribute.name, position);
        }
        Ok(self)
    }

    /// A plan of the attributes alone. A name that is repeated gets an ending that is never shown.
    pub fn into_plan(self, names: &FreshNames) -> Result<LogicalPlan> {
        let mut taken = HashSet::new();
        let output = |Attribute { name, value, .. }| {
            let name = FreshNames::stem(&name);
            Ok(value.settled()?.expr.alias(if taken.insert(name.to_owned()) {
                name.to_owned()
            } else {
                names.next(name)
            }))
        };
        project(self.plan, self.attributes.into_iter().map(output).collect::<Result<_>>()?)
    }
}

pub fn project(plan: LogicalPlan, outputs: Vec<Expr>) -> Result<LogicalPlan> {
    Projection::try_new(outputs, plan.into()).map(LogicalPlan::Projection).map_err(from_datafusion)
}

pub fn filter(plan: LogicalPlan, condition: Option<Expr>) -> Result<LogicalPlan> {
    let Some(condition) = condition else { return Ok(plan) };
    Filter::try_new(condition, plan.into()).map(LogicalPlan::Filter).map_err(from_datafusion)
}

/// Adds a column for each value that is not one yet, and makes the value that column. Equal values share one, unless
/// they are volatile.
pub fn extend<'a>(
    plan: LogicalPlan,
    values: impl Iterator<Item = (&'a str, &'a mut Typed)>,
    names: &FreshNames,
) -> Result<LogicalPlan> {
    let mut added: Vec<(Expr, String)> = Vec::new();
    for (stem, value) in values.filter(|(_, value)| value.expr.try_as_col().is_none()) {
        let known =
            added.iter().find(|(expr, _)| *expr == value.expr && !expr.is_volatile()).map(|(_, name)| name.clone());
        let name = known.unwrap_or_else(|| {
            added.push((value.expr.clone(), names.next(stem)));
            added[added.len() - 1].1.clone()
        });
        *value = column(&name, &value.data_type);
    }
    if added.is_empty() {
        return Ok(plan);
    }
    let outputs = plan
        .schema()
        .columns()
        .into_iter()
        .map(Expr::from)
        .chain(added.into_iter().map(|(expr, name)| expr.alias(name)));
    let outputs = outputs.collect_vec();
    project(plan, outputs)
}

pub fn column(name: &str, data_type: &DataType) -> Typed {
    Typed::new(ident(name), data_type.clone())
}

/// The value, under the name of a column.
pub fn renamed(value: Expr, column: &Column) -> Expr {
    if value.try_as_col() == Some(column) {
        value
    } else {
        value.alias_qualified(column.relation.clone(), &column.name)
    }
}
