//! Derived tables. A write derives again only the partitions in which a column that they read has changed.

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::compute::concat;
use datafusion::arrow::row::{RowConverter, SortField};
use datafusion::logical_expr::{Expr, ident, lit};
use datafusion::scalar::ScalarValue;
use itertools::Itertools;
use marginalia_base::{Code, Error, Result};
use marginalia_dialect::quote_identifier;
use marginalia_inference::Rows;
use marginalia_planner::from_datafusion;
use marginalia_planner::tables::{Stored, one_of};
use marginalia_schema::{Catalog, Column, Derivation, Model, Table};

use super::Context;
use crate::define::{check_name_is_free, columns_of};
use crate::execution::Execution;

/// Past this many, all partitions between the least and the greatest are derived again.
const MAX_LISTED_PARTITIONS: usize = 10_000;

pub fn create(execution: &Execution, name: &str, rows: Rows) -> Result<Catalog> {
    check_name_is_free(execution.catalog(), name)?;
    let mut table = Table::new(name, columns_of(&rows.schema)?)?;
    append(execution, &mut table, rows)?;
    let mut catalog = execution.catalog().clone();
    catalog.put_table(table);
    Ok(catalog)
}

/// Completes the catalog that a statement made of the execution's own.
pub fn maintain(execution: &Execution, catalog: &mut Catalog) -> Result<()> {
    let (before, mut derived) = (execution.catalog(), BTreeMap::new());
    for (name, model) in before.models.iter().filter(|(name, _)| catalog.models.contains_key(*name)) {
        if Arc::ptr_eq(model, &catalog.models[name]) {
            check_intact(name, model, before, catalog)?;
        }
        derived.extend(model.derived.iter().map(|(name, derivation)| (name, (model, derivation))));
    }
    // One model may read what another derives.
    let depth = |name: &&String| std::iter::successors(Some(*name), |name| Some(&derived.get(name)?.1.source)).count();
    for name in derived.keys().copied().sorted_by_key(depth) {
        let (model, derivation) = derived[name];
        let (old, new) = (before.table(&derivation.source)?, catalog.table(&derivation.source)?);
        if let Some(conditions) = changed_partitions(derivation, old, new)? {
            let table = refresh(&execution.with_catalog(catalog.clone()), model, name, &conditions);
            catalog.put_table(table.map_err(Error::unplaced)?);
        }
    }
    Ok(())
}

/// Refuses a change to a model's derived tables, or to the declaration of a column that it depends on.
fn check_intact(name: &str, model: &Model, before: &Catalog, after: &Catalog) -> Result<()> {
    let refuse = |what: String| Code::DEPENDENT_OBJECTS_STILL_EXIST.error(format!("model \"{name}\" {what}"));
    let kept = |table: &str, column: &String| {
        let declared = |catalog: &Catalog| {
            let table = catalog.tables.get(table)?;
            let Column { data_type, kind, .. } = &table.columns[table.position(column).ok()?];
            Some((data_type.clone(), kind.clone()))
        };
        let changed = || refuse(format!("depends on column \"{column}\" of table \"{table}\""));
        (declared(before) == declared(after)).then_some(()).ok_or_else(|| changed().with_hint("Drop the model first."))
    };
    let is_changed = |name: &&String| !after.tables.get(*name).is_some_and(|it| Arc::ptr_eq(it, &before.tables[*name]));
    if let Some(table) = model.tables().find(is_changed) {
        let hint = match model.derived.get(table) {
            Some(Derivation { source, .. }) => format!("Change table \"{source}\", and it will follow."),
            None => format!("Run TRAIN MODEL {}.", quote_identifier(name)),
        };
        return Err(refuse(format!("derives table \"{table}\", which nothing else may change")).with_hint(hint));
    }
    for Derivation { source, columns, .. } in model.derived.values() {
        columns.iter().try_for_each(|column| kept(source, column))?;
    }
    kept(&model.on.0, &model.on.1)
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
    let rows = derive(execution, model, name, &execution.with_catalog(alone))?;

    let mut table = Table::clone(catalog.table(name)?);
    table.delete(&select(catalog.table(name)?)?)?;
    append(execution, &mut table, rows)?;
    Ok(table)
}

pub fn derive(execution: &Execution, model: &Model, name: &str, source: &Execution) -> Result<Rows> {
    execution.models.kind(&model.using)?.derive(
        model,
        name,
        Context(source).query(&model.derived[name].sql)?,
        &Context(execution),
    )
}

pub fn append(execution: &Execution, table: &mut Table, rows: Rows) -> Result<()> {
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
        covering(ident(column), concat(&[&values[0], &values[1]])?)
    };
    derivation.partition.iter().map(condition).collect::<Result<_>>().map(Some)
}

/// A condition that these values meet.
fn covering(column: Expr, values: ArrayRef) -> Result<Expr> {
    let converter = RowConverter::new(vec![SortField::new(values.data_type().clone())])?;
    let (rows, has_null) = (converter.convert_columns(std::slice::from_ref(&values))?, values.null_count() > 0);
    let values = converter.convert_rows(rows.iter().sorted_unstable().dedup())?.remove(0);
    if values.len() <= MAX_LISTED_PARTITIONS {
        return one_of(column, &values);
    }
    let bound = |row| ScalarValue::try_from_array(&values, row).map(lit).map_err(from_datafusion);
    let within = column.clone().gt_eq(bound(values.null_count())?).and(column.clone().lt_eq(bound(values.len() - 1)?));
    Ok(if has_null { within.or(column.is_null()) } else { within })
}
