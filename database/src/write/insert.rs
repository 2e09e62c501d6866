//! `INSERT`.

use datafusion::arrow::array::ArrayRef;
use itertools::Itertools;
use marginalia_base::{Code, Result};
use marginalia_dialect::{Insert, InsertSource, Query, Value, Write, ast, tree};
use marginalia_inference::Description;
use marginalia_schema::{Column, Table};

use super::{conflict, values};
use crate::execution::Execution;
use crate::select::Select;

/// Some rows, as one array for each of some columns.
pub struct NewRows {
    pub rows: usize,
    pub arrays: Vec<ArrayRef>,
}

impl From<&datafusion::arrow::array::RecordBatch> for NewRows {
    fn from(batch: &datafusion::arrow::array::RecordBatch) -> Self {
        NewRows { rows: batch.num_rows(), arrays: batch.columns().to_vec() }
    }
}

/// Returns the numbers of the rows that were inserted or updated, in the order in which they were given.
pub fn execute(execution: &Execution, write: &Write, insert: &Insert, table: &mut Table) -> Result<Vec<u32>> {
    let allow =
        |column: &Column| if insert.overriding_system_value { Ok(()) } else { values::check_not_generated(column) };
    let (targets, batches) = match &insert.source {
        InsertSource::Values(rows) => {
            let targets = targets(table, insert, rows[0].len())?;
            let mut columns: Vec<Column> = targets.iter().map(|&target| table.columns[target].clone()).collect();
            let is_given = |position: usize| rows.iter().any(|row| !matches!(row[position], Value::Default));
            (0..columns.len()).filter(|&position| is_given(position)).try_for_each(|it| allow(&columns[it]))?;
            let arrays = values::evaluate(execution, &mut columns, rows, write.with.as_ref())?;
            std::iter::zip(&targets, columns).for_each(|(&target, column)| table.columns[target] = column);
            (targets, vec![NewRows { rows: rows.len(), arrays }])
        }
        InsertSource::Query(query) => {
            let query = source_query(write, query);
            let described = execution.describe(&query)?;
            let targets = targets(table, insert, described.schema.fields().len()).map_err(|error| {
                const APPENDED: &str = "The query is uncertain, so it ends with probability and std_error. \
                    To copy evidence, select observed(column).";
                if described.uncertain { error.with_hint(APPENDED) } else { error }
            })?;
            targets.iter().try_for_each(|&target| allow(&table.columns[target]))?;
            let query = with_texts(query, &described, targets.iter().map(|&target| &table.columns[target]))?;
            (targets, execution.query_to_store(&query)?.batches.to_vec()?.iter().map(NewRows::from).collect())
        }
    };
    let batches = complete(execution, table, &targets, batches)?;
    match &insert.on_conflict {
        Some(on_conflict) => conflict::execute(execution, write, on_conflict, table, &batches),
        None => Ok(table.insert(batches, execution.control)?.collect()),
    }
}

/// The query, with each numeric or `bytea` that goes to a text column [`values::assigned`] to it.
fn with_texts<'a>(
    mut query: Query,
    described: &Description,
    columns: impl Iterator<Item = &'a Column>,
) -> Result<Query> {
    let sources =
        described.schema.fields().iter().map(|field| field.data_type().is_decimal() || field.data_type().is_binary());
    let targets = sources.zip(columns).map(|(needs_cast, column)| needs_cast.then_some(column)).collect_vec();
    if !targets.iter().flatten().any(|column| column.data_type.is_string()) {
        return Ok(query);
    }
    if described.uncertain {
        // Worlds are still summed out at the user's own outermost `SELECT`.
        let appended = Select::parse("SELECT probability(), std_error()")?.clauses().projection.clone();
        tree::as_select(&mut query.body, || "#rows".to_owned()).0.projection.extend(appended);
    }
    let names = (0..targets.len()).map(|at| tree::quoted(at.to_string())).collect_vec();
    let value = |(name, target): (&ast::Ident, &Option<&Column>)| {
        let value = ast::Expr::Identifier(name.clone());
        target.map_or(value.clone(), |column| values::assigned(&value, column))
    };
    let mut outer = Select::empty(&format!("FROM (SELECT 1) AS source ({})", names.iter().join(", ")))?;
    if let ast::TableFactor::Derived { subquery, .. } = &mut outer.clauses().from[0].relation {
        *subquery = query.body;
    }
    Ok(Query { given: query.given, ..outer.columns(&names.iter().zip(&targets).map(value).collect_vec()).query(None) })
}

/// The columns that take a row of `width` values.
pub fn targets(table: &Table, insert: &Insert, width: usize) -> Result<Vec<usize>> {
    let targets = match &insert.columns {
        Some(names) => table.positions(names)?,
        None => (0..table.columns.len().min(width)).collect(),
    };
    if targets.len() != width {
        return Err(Code::SYNTAX_ERROR.error(format!("INSERT gives {width} values for {} columns", targets.len())));
    }
    Ok(targets)
}

/// The query, under the statement's own `WITH`.
pub fn source_query(write: &Write, query: &Query) -> Query {
    let mut query = query.clone();
    if let Some(outer) = write.with.clone() {
        let (recursive, own) =
            query.body.with.take().map_or((false, Vec::new()), |own| (own.recursive, own.cte_tables));
        let cte_tables = [outer.cte_tables, own].concat();
        query.body.with = Some(ast::With { recursive: recursive || outer.recursive, cte_tables, ..outer });
    }
    query
}

/// Widens batches of the `targets` to all the table's columns, with defaults for the others.
pub fn complete(
    execution: &Execution,
    table: &mut Table,
    targets: &[usize],
    batches: Vec<NewRows>,
) -> Result<Vec<Vec<ArrayRef>>> {
    let count = batches.iter().map(|batch| batch.rows).sum();
    let mut completed = vec![Vec::new(); batches.len()];
    for (position, column) in table.columns.iter_mut().enumerate() {
        if let Some(given) = targets.iter().position(|&target| target == position) {
            std::iter::zip(&mut completed, &batches)
                .for_each(|(arrays, batch)| arrays.push(batch.arrays[given].clone()));
            continue;
        }
        let (defaults, mut offset) = (values::defaults(execution, column, count)?, 0);
        for (arrays, batch) in std::iter::zip(&mut completed, &batches) {
            arrays.push(defaults.slice(offset, batch.rows));
            offset += batch.rows;
        }
    }
    Ok(completed)
}
