//! `UPDATE` and `DELETE`: one query finds the rows, by their stored numbers, and computes their new values.

use datafusion::arrow::array::{ArrayRef, AsArray, UInt32Array};
use datafusion::arrow::compute::take;
use datafusion::arrow::datatypes::UInt32Type;
use itertools::Itertools;
use marginalia_base::{Code, Error, Result};
use marginalia_dialect::ast::{self, Expr};
use marginalia_dialect::tree::column_path;
use marginalia_dialect::walk::{contains_anywhere, replace};
use marginalia_dialect::{Action, Assignment, Filter, Query, Value, Write, normalize, quote_identifier, quote_table};
use marginalia_schema::{Column, Table};

use super::values;
use crate::execution::Execution;
use crate::select::{Select, observed_argument};

/// The query for [`Matches`] in `table`.
pub fn query(write: &Write, table: &Table, assignments: &[Assignment], filter: &Filter) -> Result<Query> {
    query_from(&aliased(write, table), write, table, &computed(table, assignments)?, filter)
}

fn aliased(write: &Write, table: &Table) -> String {
    format!("{} AS {}", quote_table(&table.name), quote_identifier(&write.alias))
}

/// Those of the assigned values that are expressions.
pub fn computed(table: &Table, assignments: &[Assignment]) -> Result<Vec<Expr>> {
    let columns = table.positions(assignments.iter().map(|it| &it.column))?.into_iter().map(|at| &table.columns[at]);
    Ok(columns
        .zip(assignments)
        .filter_map(|(column, it)| Some(values::assigned(it.value.expression()?, column)))
        .collect())
}

/// The query for [`Matches`], where `from` gives the write's alias to a table with the columns of `table`.
pub fn query_from(from: &str, write: &Write, table: &Table, computed: &[Expr], filter: &Filter) -> Result<Query> {
    let row = format!("stored_row({}.{})", quote_identifier(&write.alias), quote_identifier(&table.columns[0].name));
    let mut select = Select::parse(&format!("SELECT {row} AS \"#row\" FROM {from}"))?.columns(computed);
    select.clauses().from.extend(filter.from.iter().cloned());
    select.clauses().selection = filter.condition.clone();
    let clauses = select.clauses();
    check_reads_evidence_only(&mut clauses.projection[1..].to_vec(), write, table, filter)?;
    check_reads_evidence_only(&mut clauses.selection.clone(), write, table, filter)?;
    Ok(select.query(write.with.as_ref()))
}

/// Refuses the table's uncertain columns outside `observed`, and `probability`, unless they are in a subquery.
/// It erases what it has passed.
fn check_reads_evidence_only(
    tree: &mut impl ast::VisitMut,
    write: &Write,
    table: &Table,
    filter: &Filter,
) -> Result<()> {
    let (mut read, mut sums_out) = (None, false);
    replace(tree, |expression| {
        let name = match expression {
            Expr::Identifier(name) => normalize(name),
            Expr::CompoundIdentifier(parts) if parts.len() == 2 && normalize(&parts[0]) == write.alias => {
                normalize(&parts[1])
            }
            _ if observed_argument(expression).is_some() => return Ok(Some(Expr::value(ast::Value::Null))),
            _ => return Ok(None),
        };
        sums_out |=
            matches!(&*name, "probability" | "std_error") && filter.from.is_empty() && table.position(&name).is_err();
        read = read.or(table.columns.iter().find(|column| column.name == name && column.is_uncertain()));
        Ok(None)
    })?;
    let Some(column) = read else { return if sums_out { Err(reads_uncertain_value()) } else { Ok(()) } };
    let key = table.primary_key.iter().map(|&key| quote_identifier(&table.columns[key].name)).join(", ");
    let (name, table) = (quote_identifier(&column.name), quote_table(&table.name));
    Err(reads_uncertain(&format!("column \"{}\"", column.name)).with_hint(format!(
        "Write observed({name}) for its evidence, or choose rows by their probability: \
         WHERE ({key}) IN (SELECT {key} FROM {table} WHERE {name} = ... AND probability > 0.9)."
    )))
}

/// Refuses a query whose rows would differ from world to world.
pub fn check_certain(execution: &Execution, query: &Query) -> Result<()> {
    if execution.catalog().tables.values().any(|table| table.is_uncertain()) && execution.describe(query)?.uncertain {
        return Err(reads_uncertain_value());
    }
    Ok(())
}

fn reads_uncertain_value() -> Error {
    let hint = "Read it as observed(column), or in a subquery with a condition such as probability > 0.9.";
    reads_uncertain("a value").with_hint(hint)
}

fn reads_uncertain(what: &str) -> Error {
    Code::FEATURE_NOT_SUPPORTED.error(format!("a write cannot read {what} that is uncertain: it would differ by world"))
}

/// An `UPDATE` that stores the client's own values, in a row that another transaction changed after the client last
/// read, would overwrite a change that the client never saw.
pub fn check_nothing_is_lost(table: &Table, seen: &Table, rows: &[u32], assignments: &[Assignment]) -> Result<()> {
    let reads_row = |expression: &Expr| contains_anywhere(expression, |part| column_path(part).is_some());
    if table.id != seen.id || assignments.iter().filter_map(|it| it.value.expression()).any(reads_row) {
        return Ok(());
    }
    if table.changed_rows(seen)?.iter().any(|row| seen.is_live(*row) && rows.binary_search(row).is_ok()) {
        let message = "could not serialize access: a row was changed after this transaction last read";
        return Err(Code::SERIALIZATION_FAILURE.error(message).with_hint("Run it again, or read with FOR UPDATE."));
    }
    Ok(())
}

/// Rows in ascending order, each once, with the values of the assignments that are expressions.
pub struct Matches {
    pub rows: Vec<u32>,
    computed: Vec<ArrayRef>,
}

impl Matches {
    pub fn find(execution: &Execution, query: &Query) -> Result<Self> {
        check_certain(execution, query)?;
        let result = execution.query_to_store(query)?;
        let numbers = result.column(0)?;
        let numbers = numbers.as_primitive::<UInt32Type>().values();
        // As in PostgreSQL, a row that a join matches several times is written once.
        let by_row = (0..numbers.len() as u32).sorted_by_key(|&at| numbers[at as usize]);
        let order = UInt32Array::from_iter_values(by_row.dedup_by(|&a, &b| numbers[a as usize] == numbers[b as usize]));
        let computed =
            (1..result.schema.fields().len()).map(|position| Ok(take(&result.column(position)?, &order, None)?));
        let rows = order.values().iter().map(|&at| numbers[at as usize]).collect();
        Ok(Matches { rows, computed: computed.collect::<Result<_>>()? })
    }

    /// Carries out the assignments, and returns the rows.
    pub fn assign(self, execution: &Execution, assignments: &[Assignment], table: &mut Table) -> Result<Vec<u32>> {
        let (mut computed, mut changes) = (self.computed.into_iter(), Vec::new());
        for (position, Assignment { value, .. }) in
            table.positions(assignments.iter().map(|it| &it.column))?.into_iter().zip(assignments)
        {
            let column = &mut table.columns[position];
            if !matches!(value, Value::Default) {
                values::check_not_generated(column)?;
            }
            changes.push(match value {
                Value::Expression(_) => (position, column.convert(&computed.next().expect("one for each expression"))?),
                constant => {
                    // A value outside the domain is a mistake even if no row matched.
                    if self.rows.is_empty() && matches!(constant, Value::Text(_) | Value::Number(_)) {
                        let value = values::repeat(execution, column, constant, 1)?;
                        column.encode(&value)?;
                    }
                    (position, values::repeat(execution, column, constant, self.rows.len())?)
                }
            });
        }
        table.update(&self.rows, &changes, execution.control)?;
        Ok(self.rows)
    }
}

/// What an expression would assign to a column in each live row of a table, in order.
pub fn for_each_row(execution: &Execution, table: &Table, expression: &Expr, column: &Column) -> Result<ArrayRef> {
    Ok(for_rows(execution, table, [&values::assigned(expression, column)], None)?.1.remove(0))
}

/// The rows that meet a condition, in order, and the values of some expressions in them.
pub fn for_rows<'a>(
    execution: &Execution,
    table: &Table,
    expressions: impl IntoIterator<Item = &'a Expr>,
    condition: Option<&Expr>,
) -> Result<(Vec<u32>, Vec<ArrayRef>)> {
    let (name, filter) = (&table.name, Filter { condition: condition.cloned(), ..Filter::default() });
    let action = Action::Delete { filter: filter.clone() };
    let write = Write { with: None, table: name.clone(), alias: name.clone(), action, returning: Vec::new() };
    let query =
        query_from(&aliased(&write, table), &write, table, &expressions.into_iter().cloned().collect_vec(), &filter)?;
    let Matches { rows, computed } = Matches::find(execution, &query)?;
    Ok((rows, computed))
}
