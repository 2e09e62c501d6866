//! Functions that stand in a `FROM`. Whoever makes an [`Executor`](crate::Executor) says which there are.

use std::any::Any;
use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, Schema};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::LogicalPlan;
use itertools::Itertools;
use marginalia_base::{Code, Error, Result};
use marginalia_dialect::{parse_expression, parse_query};
use marginalia_schema::{Catalog, Model, Table};

use crate::Planner;
use crate::tables::{Computation, Computed, Stored, scans};

#[derive(Clone, Copy)]
pub struct TableFunction {
    pub name: &'static str,
    /// How to call it, for a hint.
    pub usage: &'static str,
    /// The arguments that may be given as `name => value`, each with a position that it may have.
    pub named: &'static [(&'static str, usize)],
    pub plan: fn(&Call) -> Result<Relation>,
}

/// What a call stands for: a [`Call::query`], or a [`Call::computed`] table.
pub struct Relation(pub(crate) LogicalPlan);

/// A call that is being planned. What it looks up counts as read by the statement.
pub struct Call<'a> {
    /// They are constants.
    pub arguments: &'a [ScalarValue],
    pub(crate) function: &'a TableFunction,
    pub(crate) planner: &'a Planner<'a>,
}

impl Call<'_> {
    pub fn misused(&self) -> Error {
        let TableFunction { name, usage, .. } = self.function;
        Code::UNDEFINED_FUNCTION.error(format!("wrong arguments for {name}")).with_hint(format!("Write {usage}."))
    }

    /// Fails unless the number of arguments is one of these.
    pub fn expect_count(&self, counts: &[usize]) -> Result<()> {
        if counts.contains(&self.arguments.len()) { Ok(()) } else { Err(self.misused()) }
    }

    pub fn text(&self, argument: usize) -> Result<&str> {
        self.arguments.get(argument).and_then(|value| value.try_as_str()?).ok_or_else(|| self.misused())
    }

    /// An argument that is one expression, as SQL that can stand within another.
    pub fn condition(&self, argument: usize) -> Result<String> {
        let text = self.text(argument)?;
        parse_expression(text).map_err(Error::unplaced)?;
        Ok(format!("({text}\n)"))
    }

    /// An integer that is not negative.
    pub fn count(&self, argument: usize) -> Result<usize> {
        let count = self.arguments.get(argument).filter(|value| value.data_type().is_integer());
        match count.map(|count| count.cast_to(&DataType::UInt64)) {
            Some(Ok(ScalarValue::UInt64(Some(count)))) => Ok(count as usize),
            _ if self.planner.is_describing() => Ok(0),
            _ => Err(self.misused()),
        }
    }

    /// The one answer of the query that an argument holds, and the uncertain tables that it reads.
    pub fn summation(&self, argument: usize) -> Result<(Arc<Computed>, Vec<Arc<Table>>)> {
        let query = parse_query(self.text(argument)?).map_err(Error::unplaced)?;
        let (plan, _) = self.planner.answer(&query.body).map_err(Error::unplaced)?;
        let answers = scans::<Computed>(&plan).into_iter().filter_map(|(_, computed)| {
            let Computation::Answer(summation) = &computed.computation else { return None };
            let tables = scans::<Stored>(&summation.plan).into_iter().map(|(_, stored)| stored.table.clone());
            Some((computed.clone(), tables.filter(|table| table.is_uncertain()).collect()))
        });
        answers.exactly_one().ok().filter(|_| query.given.is_none()).ok_or_else(|| {
            let message =
                format!("{} takes a query that sums out worlds in one place, without GIVEN", self.function.name);
            Code::FEATURE_NOT_SUPPORTED.error(message).with_hint("Give it one SELECT over uncertain rows.")
        })
    }

    /// The table that an argument names.
    pub fn table(&self, argument: usize) -> Result<Stored> {
        self.planner.stored(self.text(argument)?)
    }

    /// The position in a table of the column that an argument names.
    pub fn uncertain_column(&self, stored: &Stored, argument: usize) -> Result<usize> {
        let column = stored.table.position(self.text(argument)?)?;
        if !stored.is_uncertain(column) {
            let name = stored.field(column).name();
            return Err(Code::WRONG_OBJECT_TYPE.error(format!("column \"{name}\" is not uncertain")));
        }
        Ok(column)
    }

    /// The model that an argument names.
    pub fn model(&self, argument: usize) -> Result<&Model> {
        self.planner.model(self.text(argument)?)
    }

    /// The views of the models of one kind that are on a column.
    pub fn views_on(&self, table: &str, column: &str, kind: &str) -> impl Iterator<Item = &String> {
        let Catalog { models, views, .. } = self.planner.catalog;
        let models = models.values().filter(move |it| (&*it.on.0, &*it.on.1, &*it.using) == (table, column, kind));
        models.flat_map(|model| &model.views).filter(|view| views.contains_key(*view))
    }

    /// Says that the function reads the whole database, and not only what its arguments name.
    pub fn read_everything(&self) {
        self.planner.note_read(&format!("{}()", self.function.name));
    }

    pub fn query(&self, sql: &str) -> Result<Relation> {
        self.planner.plan_sql(sql).map(Relation).map_err(Error::unplaced)
    }

    /// A table of these columns, which whoever runs the plan must fill, by the `recipe` that it finds there.
    pub fn computed(&self, fields: Vec<Field>, recipe: impl Any + Send + Sync) -> Result<Relation> {
        let computed =
            Computed { schema: Arc::new(Schema::new(fields)), computation: Computation::Call(Box::new(recipe)) };
        computed.scan(self.function.name).map(Relation)
    }
}
