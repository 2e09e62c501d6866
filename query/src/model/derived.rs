//! Derived tables. A write derives again only the partitions in which a column that they read has changed.

use std::sync::Arc;

use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::compute::concat;
use datafusion::arrow::row::{Row, RowConverter, SortField};
use datafusion::logical_expr::{Expr, ident};
use foldhash::HashSet;
use itertools::Itertools;
use marginalia_answer::Rows;
use marginalia_plan::tables::{Stored, one_of};
use marginalia_schema::{Catalog, Code, Column, Derivation, Error, Model, Result, Table};

use super::{Context, library};
use crate::define::{check_name_is_free, columns_of};
use crate::execution::Execution;

pub fn create(execution: &Execution, model: &Model, name: &str) -> Result<Catalog> {
    check_name_is_free(execution.catalog(), name)?;
    let rows = derive(execution, model, &model.derived[name], execution)?;
    let mut table = Table::new(name, columns_of(&rows.schema)?)?;
    append(execution, &mut table, rows)?;
    let mut catalog = execution.catalog().clone();
    catalog.put_table(table);
    Ok(catalog)
}

/// Completes the catalog that a statement made of the execution's own.
pub fn maintain(execution: &Execution, catalog: &mut Catalog) -> Result<()> {
    let before = execution.catalog();
    for (model_name, model) in before.models.iter().filter(|(name, _)| catalog.models.contains_key(*name)).collect_vec()
    {
        let refuse = |what: String| {
            let error = Code::DEPENDENT_OBJECTS_STILL_EXIST.error(format!("model \"{model_name}\" {what}"));
            error.with_hint("Drop the model first.")
        };
        let kept = |table: &str, column: &String| {
            let declared = |catalog: &Catalog| {
                let table = catalog.tables.get(table)?;
                let Column { data_type, domain, .. } = &table.columns[table.position(column).ok()?];
                Some((data_type.clone(), domain.clone()))
            };
            let changed = || refuse(format!("depends on column \"{column}\" of table \"{table}\""));
            (declared(before) == declared(catalog)).then_some(()).ok_or_else(changed)
        };
        kept(&model.on.0, &model.on.1)?;
        for (name, Derivation { source, columns, .. }) in &model.derived {
            if !catalog.tables.get(name).is_some_and(|table| Arc::ptr_eq(table, &before.tables[name])) {
                let error = refuse(format!("derives table \"{name}\", which nothing else may change"));
                return Err(error.with_hint(format!("Change table \"{source}\", and it will follow.")));
            }
            columns.iter().try_for_each(|column| kept(source, column))?;
        }
        for (name, derivation) in &model.derived {
            let (old, new) = (before.table(&derivation.source)?, catalog.table(&derivation.source)?);
            if let Some(conditions) = changed_partitions(derivation, old, new)? {
                let blamed = |error: Error| Error { position: None, ..error };
                let table =
                    refresh(&execution.with_catalog(catalog.clone()), model, name, &conditions).map_err(blamed)?;
                catalog.put_table(table);
            }
        }
    }
    Ok(())
}

/// The derived table, with the partitions that meet the conditions derived anew.
fn refresh(execution: &Execution, model: &Model, name: &str, conditions: &[Expr]) -> Result<Table> {
    let (catalog, derivation) = (execution.catalog(), &model.derived[name]);
    let select =
        |table: &Arc<Table>| Ok::<_, Error>(Stored::new(table.clone()).select(conditions)?.rows().collect_vec());
    let source = catalog.table(&derivation.source)?;
    let read = source.positions(&derivation.columns)?;
    let mut part = Table::new(&source.name, read.iter().map(|&column| source.columns[column].clone()).collect())?;
    part.insert(vec![gather(source, &derivation.columns, &select(source)?)?], execution.control)?;
    let mut alone = Catalog::default();
    alone.put_table(part);
    let rows = derive(execution, model, derivation, &execution.with_catalog(alone))?;

    let mut table = Table::clone(catalog.table(name)?);
    table.delete(&select(catalog.table(name)?)?)?;
    append(execution, &mut table, rows)?;
    Ok(table)
}

fn derive(execution: &Execution, model: &Model, derivation: &Derivation, source: &Execution) -> Result<Rows> {
    library(execution)?.derive(model, Context(source).query(&derivation.sql)?, &Context(execution))
}

fn append(execution: &Execution, table: &mut Table, rows: Rows) -> Result<()> {
    let batches = rows.map_ok(|batch| batch.columns().to_vec()).try_collect()?;
    table.insert(batches, execution.control).map(drop)
}

fn gather(table: &Table, columns: &[String], rows: &[u32]) -> Result<Vec<ArrayRef>> {
    columns.iter().map(|column| table.gather(table.position(column)?, rows)).collect()
}

/// Conditions that every changed partition meets, and perhaps some others. `None` if none has changed.
fn changed_partitions(derivation: &Derivation, old: &Arc<Table>, new: &Arc<Table>) -> Result<Option<Vec<Expr>>> {
    if Arc::ptr_eq(old, new) {
        return Ok(None);
    }
    // Under a new id the rows have new numbers, and only their values can tell what stayed.
    let written = (old.id == new.id).then(|| new.changed_rows(old));
    let versions = [old, new].map(|table| match &written {
        Some(rows) => (table, rows.iter().copied().filter(|&row| table.is_live(row)).collect_vec()),
        None => (table, table.live_rows().collect()),
    });
    let field = |column: usize| SortField::new(new.columns[column].data_type.clone());
    let converter = RowConverter::new(new.positions(&derivation.columns)?.into_iter().map(field).collect())?;
    let encode = |(table, rows): &(&Arc<Table>, Vec<u32>)| {
        Ok::<_, Error>(converter.convert_columns(&gather(table, &derivation.columns, rows)?)?)
    };
    let encoded = [encode(&versions[0])?, encode(&versions[1])?];
    let lone = [0, 1].map(|side| {
        let mut others = encoded[1 - side].iter().counts();
        let mut has_twin = |values| others.get_mut(&values).filter(|left| **left > 0).map(|left| *left -= 1).is_some();
        let rows = std::iter::zip(&versions[side].1, &encoded[side]).filter(|(_, values)| !has_twin(*values));
        rows.map(|(&row, _)| row).collect_vec()
    });
    if lone.iter().all(Vec::is_empty) {
        return Ok(None);
    }
    let condition = |column: &String| {
        let values = [old.gather(old.position(column)?, &lone[0])?, new.gather(new.position(column)?, &lone[1])?];
        one_of(ident(column), &distinct(concat(&[&values[0], &values[1]])?)?)
    };
    derivation.partition.iter().map(condition).collect::<Result<_>>().map(Some)
}

fn distinct(values: ArrayRef) -> Result<ArrayRef> {
    let converter = RowConverter::new(vec![SortField::new(values.data_type().clone())])?;
    let rows = converter.convert_columns(&[values])?;
    Ok(converter.convert_rows(rows.iter().collect::<HashSet<Row>>())?.remove(0))
}
