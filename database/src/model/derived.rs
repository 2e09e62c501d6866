//! The rows of a derived table: all at first, and then those of some partitions in place of their old ones.

use datafusion::arrow::array::{Array, RecordBatch, UInt32Array};
use datafusion::arrow::compute::{concat_batches, filter, filter_record_batch, is_not_null, not, take};
use itertools::Itertools;
use marginalia_base::{Code, Error, Result};
use marginalia_inference::Rows;
use marginalia_schema::{Catalog, Derivation, Model, Table};

use super::partitions::{Partitions, gather};
use super::{Amendment, Context};
use crate::define::{check_name_is_free, columns_of};
use crate::execution::Execution;
use crate::write::{NewRows, complete};

/// An empty table that can hold these rows.
pub fn declare(catalog: &Catalog, name: &str, rows: &Rows) -> Result<Table> {
    check_name_is_free(catalog, name)?;
    Table::new(name, columns_of(&rows.schema)?)
}

/// All the rows of a new model's table.
pub fn first_rows(execution: &Execution, model: &Model, name: &str) -> Result<Rows> {
    let (derivation, kind, context) = (&model.derived[name], execution.models.kind(&model.using)?, Context(execution));
    match kind.derive(model, name, context.query(&derivation.sql)?, &context) {
        Err(error) if reads_worlds(derivation, execution.catalog()) && lacks_worlds(&error) => {
            kind.derive(model, name, Rows::new(context.describe(&derivation.sql)?, Vec::new()), &context)
        }
        rows => rows,
    }
}

pub fn reads_worlds(derivation: &Derivation, catalog: &Catalog) -> bool {
    let mut columns = catalog.tables[&derivation.source].columns.iter();
    columns.any(|column| column.is_uncertain() && derivation.columns.contains(&column.name))
}

/// Whether there are no worlds until a later statement trains the factors or mends the evidence. A table that reads
/// worlds is empty meanwhile.
pub fn lacks_worlds(error: &Error) -> bool {
    [Code::OBJECT_NOT_IN_PREREQUISITE_STATE, Code::CHECK_VIOLATION].contains(&error.code)
}

/// Derives these partitions of a model's table anew.
pub fn refresh(
    execution: &Execution,
    catalog: &mut Catalog,
    (owner, name): (&str, &str),
    partitions: &Partitions,
) -> Result<()> {
    // Other snapshots keep the memo that goes with their own rows.
    let model = Model { memo: Default::default(), ..Model::clone(catalog.model(owner)?) };
    catalog.put_table(refreshed(execution, &model, name, partitions)?);
    if model.memo.lock().is_some() {
        catalog.models.insert(owner.to_owned(), model.into());
    }
    Ok(())
}

fn refreshed(execution: &Execution, model: &Model, name: &str, partitions: &Partitions) -> Result<Table> {
    let (catalog, derivation) = (execution.catalog(), &model.derived[name]);
    let (table, context) = (catalog.table(name)?, Context(execution));
    let derive = |partitions: &Partitions| {
        let read = partitions.rows(catalog.table(&derivation.source)?, &derivation.partition)?;
        execution.models.kind(&model.using)?.derive(model, name, context.query_rows(derivation, &read)?, &context)
    };
    let outdated = |partitions: &Partitions| {
        partitions.rows(table, derivation.partition_as.as_ref().unwrap_or(&derivation.partition))
    };
    if derivation.reserved.is_some() {
        let (rows, outdated) = (derive(partitions)?, outdated(partitions)?);
        if outdated.is_empty() {
            return amended(execution, name, Amendment { outdated, rows });
        }
        let [successors, others] = succession(execution, model, table, &outdated, rows)?;
        let mut table = amended(execution, name, Amendment { outdated, rows: successors })?;
        return append(execution, &mut table, others).map(|()| table);
    }
    // Run by run, the rows need not fit in memory, and come in the order that tracts are cut in.
    let (grounder, memory) = (execution.snapshot.grounder(execution.control), execution.memory());
    let (runs, mut table) = (partitions.runs(grounder.tract_rows), Table::clone(table));
    let pack = (runs.len() > 1).then(|| memory.scratch()).flatten();
    let outdated: Vec<u32> = runs.iter().map(outdated).flatten_ok().try_collect()?;
    table.delete(&outdated.into_iter().sorted_unstable().dedup().collect_vec())?;
    for run in &runs {
        append(execution, &mut table, derive(run)?)?;
        pack.iter().try_for_each(|pack| table.spill(pack, &memory.chunks))?;
    }
    Ok(table)
}

pub fn amended(execution: &Execution, name: &str, Amendment { outdated, rows }: Amendment) -> Result<Table> {
    let mut table = Table::clone(execution.catalog().table(name)?);
    table.delete(&outdated)?;
    append(execution, &mut table, rows)?;
    Ok(table)
}

/// Derives a model's tables afresh if writes have only amended them.
pub fn renew(execution: &Execution, catalog: &mut Catalog, name: &str) -> Result<()> {
    let model = execution.catalog().model(name)?;
    if execution.models.kind(&model.using)?.is_amended(model, &Context(execution)) {
        for table in model.derived.keys() {
            refresh(execution, catalog, (name, table), &Partitions::default())?;
        }
    }
    Ok(())
}

/// An execution whose only table is some rows of a derivation's source, with the certain columns that it reads.
pub fn with_only<'a>(execution: &Execution<'a>, derivation: &Derivation, rows: &[u32]) -> Result<Execution<'a>> {
    let source = execution.catalog().table(&derivation.source)?;
    let read =
        source.columns.iter().filter(|column| !column.is_uncertain() && derivation.columns.contains(&column.name));
    let (names, columns): (Vec<_>, Vec<_>) = read.map(|column| (column.name.clone(), column.clone())).unzip();
    let mut part = Table::new(&source.name, columns)?;
    part.insert(vec![gather(source, &names, rows)?], execution.control)?;
    let mut alone = Catalog::default();
    alone.put_table(part);
    Ok(execution.with_catalog(alone))
}

/// Columns that the rows lack get their defaults.
pub fn append(execution: &Execution, table: &mut Table, rows: Rows) -> Result<()> {
    let targets = table.positions(rows.schema.fields().iter().map(|field| field.name()))?;
    let batches = rows.map_ok(|batch| NewRows::from(&batch)).try_collect()?;
    let batches = complete(execution, table, &targets, batches)?;
    table.insert(batches, execution.control).map(drop)
}

/// The new rows that succeed outdated ones, with the keys and the annotations of those, and then the other new rows.
fn succession(execution: &Execution, model: &Model, table: &Table, outdated: &[u32], rows: Rows) -> Result<[Rows; 2]> {
    let (schema, reserved) = (rows.schema.clone(), model.derived[&table.name].reserved.iter().flatten().collect_vec());
    let new = concat_batches(&schema, &rows.collect::<Result<Vec<_>>>()?)?;
    let names = schema.fields().iter().map(|field| field.name().clone()).collect_vec();
    let old = RecordBatch::try_from_iter(std::iter::zip(&names, gather(table, &names, outdated)?))?;
    let predecessors: UInt32Array = execution.models.kind(&model.using)?.predecessors(&old, &new)?;
    let succeeds = is_not_null(&predecessors)?;
    let predecessors = filter(&predecessors, &succeeds)?;

    let mut columns = std::iter::zip(&names, filter_record_batch(&new, &succeeds)?.columns().to_vec()).collect_vec();
    for (position, column) in table.columns.iter().enumerate().filter(|(_, it)| !names.contains(&it.name)) {
        let before = column.decode(&table.gather(position, outdated)?)?;
        let after = take(&before, &predecessors, None)?;
        let lost = (before.len() - before.null_count()) - (after.len() - after.null_count());
        if lost > 0 && !reserved.contains(&&column.name) {
            let (column, table) = (&column.name, &table.name);
            execution
                .control
                .notice(format!("{lost} values of \"{column}\" in \"{table}\" went with the rows that changed"));
        }
        columns.push((&column.name, after));
    }
    let batches = [RecordBatch::try_from_iter(columns)?, filter_record_batch(&new, &not(&succeeds)?)?];
    Ok(batches.map(|batch| Rows::new(batch.schema(), vec![batch])))
}
