//! A `CREATE MODEL` statement, checked against the catalog.

use arrow::array::AsArray;
use itertools::Itertools;
use marginalia_base::{Code, OptionList, Result};
use marginalia_database::model::{Context, Step};
use marginalia_dialect::{CreateModel, quote_identifier, quote_table};
use marginalia_schema::{Column, Table};
use marginalia_values::assign;

use crate::part::Part;

pub struct Request<'a> {
    pub statement: &'a CreateModel,
    pub context: &'a Context<'a>,
    pub table: &'a Table,
    pub column: &'a str,
}

/// What a model's column holds.
#[derive(Clone, Copy, PartialEq)]
pub enum Holds {
    Values,
    Clusters,
}

impl Holds {
    fn name(self) -> &'static str {
        if self == Holds::Values { "one column of values" } else { "one CLUSTER column" }
    }
}

impl<'a> Request<'a> {
    /// For a model on one column of values.
    pub fn new(statement: &'a CreateModel, options: &[&str], context: &'a Context) -> Result<Self> {
        Request::each(statement, [Holds::Values], options, context).map(|[request]| request)
    }

    /// One for each of the model's columns.
    pub fn each<const N: usize>(
        statement: &'a CreateModel,
        columns: [Holds; N],
        options: &[&str],
        context: &'a Context,
    ) -> Result<[Self; N]> {
        let CreateModel { using, on, .. } = statement;
        if on.len() != N {
            let wanted = columns.map(Holds::name).join(", and then ");
            return Err(Code::INVALID_OBJECT_DEFINITION.error(format!("a model of {using} is on {wanted}")));
        }
        statement.options.refuse_unknown(using, options)?;
        let request = |((table, column), holds): (&'a (String, String), Holds)| {
            let request = Request { statement, context, table: context.catalog().table(table)?, column };
            let fault = match request.declared() {
                Some(declared) if !declared.is_uncertain() => "uncertain",
                Some(declared) if declared.is_cluster() != (holds == Holds::Clusters) => holds.name(),
                _ => return Ok(request),
            };
            let error = Code::WRONG_OBJECT_TYPE.error(format!("column \"{column}\" is not {fault}"));
            Err(error.with_hint("Name a new column, and the model will add it."))
        };
        let requests: Vec<Self> = on.iter().zip(columns).map(request).collect::<Result<_>>()?;
        Ok(requests.into_iter().collect_array().expect("they were counted"))
    }

    pub fn options(&self) -> &'a OptionList {
        &self.statement.options
    }

    /// The name of a factor or a table of this model.
    pub fn part(&self, part: Part) -> String {
        part.of(&self.statement.name)
    }

    /// The model's column, if the table has it yet.
    pub fn declared(&self) -> Option<&'a Column> {
        self.table.columns.iter().find(|column| column.name == self.column)
    }

    /// Adds the missing column. `values` is a list or a query.
    pub fn add_column(&self, type_name: &str, values: &str) -> Step {
        let (table, column) = (quote_table(&self.table.name), quote_identifier(self.column));
        Step::Run(format!("ALTER TABLE {table} ADD COLUMN IF NOT EXISTS {column} {type_name} UNCERTAIN ({values})"))
    }

    /// The values of a query's one column, as text, without NULLs.
    pub fn texts(&self, sql: &str) -> Result<Vec<String>> {
        let mut all = Vec::new();
        for batch in self.context.query(sql)? {
            all.extend(texts(batch?.column(0))?);
        }
        Ok(all)
    }
}

/// Without NULLs.
pub fn texts(values: &arrow::array::ArrayRef) -> Result<Vec<String>> {
    let values = assign(values, &arrow::datatypes::DataType::Utf8View)?;
    Ok(values.as_string_view().iter().flatten().map(str::to_owned).collect())
}

/// A column that a model reads as its input.
pub fn certain<'a>(table: &'a Table, name: &str) -> Result<&'a Column> {
    let column = &table.columns[table.position(name)?];
    let uncertain = || Code::WRONG_OBJECT_TYPE.error(format!("column \"{name}\" is an input, so it must be certain"));
    (!column.is_uncertain()).then_some(column).ok_or_else(uncertain)
}

/// The one column of a table's primary key.
pub fn sole_key(table: &Table) -> Result<&Column> {
    let &[key] = &table.primary_key[..] else {
        let message = format!("table \"{}\" needs a primary key of one column", table.name);
        let name = quote_table(&table.name);
        let hint = format!("Run ALTER TABLE {name} ADD PRIMARY KEY (id), or ADD COLUMN id BIGSERIAL PRIMARY KEY.");
        return Err(Code::INVALID_TABLE_DEFINITION.error(message).with_hint(hint));
    };
    Ok(&table.columns[key])
}

/// Gives a learned factor a weight, so that it answers before it is trained. Its other columns are NULL.
pub fn preset(factor: &str, weight: u8) -> Step {
    Step::Run(format!("INSERT INTO weights.{} (weight) VALUES ({weight})", quote_identifier(factor)))
}
