//! Keeps models whole and current. A statement derives again only the partitions in which something that they read has
//! changed.

use std::collections::BTreeMap;
use std::sync::Arc;

use itertools::Itertools;
use marginalia_base::{Code, Error, Result};
use marginalia_dialect::quote_identifier;
use marginalia_schema::{Catalog, Column, Dependencies, Derivation, Model, Table};

use super::derived::{lacks_worlds, reads_worlds};
use super::partitions::{Partitions, unmatched_rows};
use super::{Context, derived};
use crate::calibrate;
use crate::execution::Execution;

/// Each derived table's model, and its name.
type Owners<'a> = BTreeMap<&'a String, (&'a Model, &'a String)>;

/// Completes the catalog that a statement made of the execution's own.
pub fn maintain(execution: &Execution, catalog: &mut Catalog) -> Result<()> {
    let (before, mut owners) = (execution.catalog(), Owners::new());
    for (name, model) in before.models.iter().filter(|(name, _)| catalog.models.contains_key(*name)) {
        if Arc::ptr_eq(model, &catalog.models[name]) {
            check_intact(name, model, before, catalog)?;
        }
        owners.extend(model.derived.keys().map(|table| (table, (&**model, name))));
    }
    // One model may read what another derives. Worlds are known only once the calibrations are.
    let in_order = owners.keys().copied().sorted_by_key(|name| lineage(&owners, name).count());
    let follows_worlds = |name: &&String| {
        lineage(&owners, name).any(|name| owners.get(name).is_some_and(|it| reads_worlds(&it.0.derived[name], before)))
    };
    let (late, early): (Vec<&String>, Vec<&String>) = in_order.partition(follows_worlds);
    early.into_iter().try_for_each(|name| follow(execution, catalog, &owners, name))?;
    calibrate::maintain(execution, catalog)?;
    late.into_iter().try_for_each(|name| follow(execution, catalog, &owners, name))
}

/// Has models that were made of the execution's tables follow the rows that `catalog` has gained and lost since.
pub fn catch_up(execution: &Execution, catalog: &mut Catalog, is_new: impl Fn(&String) -> bool) -> Result<()> {
    let models = execution.catalog().models.iter().filter(|(name, _)| is_new(name));
    let owners: Owners =
        models.flat_map(|(name, it)| it.derived.keys().map(move |table| (table, (&**it, name)))).collect();
    let mut in_order = owners.keys().copied().sorted_by_key(|name| lineage(&owners, name).count());
    in_order.try_for_each(|name| follow(execution, catalog, &owners, name))
}

/// A table, its source, the source of that, and so on.
fn lineage<'a>(owners: &'a Owners, table: &'a String) -> impl Iterator<Item = &'a String> {
    std::iter::successors(Some(table), |name| Some(&owners.get(name)?.0.derived[*name].source))
}

/// Brings one derived table up to date.
fn follow(execution: &Execution, catalog: &mut Catalog, owners: &Owners, name: &String) -> Result<()> {
    let (before, (model, owner)) = (execution.catalog(), owners[name]);
    let derivation = &model.derived[name];
    let (old, new) = (before.table(&derivation.source)?, catalog.table(&derivation.source)?);
    let reads_worlds = reads_worlds(derivation, before);
    let is_all_outdated = derivation.consults.iter().any(|table| !is_kept(table, before, catalog))
        || reads_worlds && !has_same_factors(&derivation.source, owners, before, catalog);
    let changed =
        if is_all_outdated { Some(Partitions::default()) } else { Partitions::changed(derivation, old, new)? };
    let Some(partitions) = changed else { return Ok(()) };
    let may_have_lacked_worlds = reads_worlds && before.table(name)?.row_count() == 0;
    let partitions = if may_have_lacked_worlds { Partitions::default() } else { partitions };
    let execution = &execution.with_catalog(catalog.clone());
    let followed = match execution.models.kind(&model.using)?.amend(model, name, old, &Context(execution))? {
        Some(amendment) => derived::amended(execution, name, amendment).map(|table| catalog.put_table(table)),
        None => derived::refresh(execution, catalog, (owner, name), &partitions),
    };
    match followed {
        Err(error) if reads_worlds && lacks_worlds(&error) => catalog.table_mut(name).map(Table::truncate),
        followed => followed.map_err(Error::unplaced),
    }
}

fn is_kept(table: &str, before: &Catalog, after: &Catalog) -> bool {
    before.tables.get(table).zip(after.tables.get(table)).is_some_and(|(old, new)| Arc::ptr_eq(old, new))
}

/// Whether all that bears on a table's worlds has stayed, but for its own rows and those that go with them.
fn has_same_factors(table: &String, owners: &Owners, before: &Catalog, after: &Catalog) -> bool {
    let root = lineage(owners, table).last();
    let [old, new] = [before, after].map(|catalog| {
        let mut network = Dependencies::new(catalog).of([table.as_str()]);
        // A model's factors keep to its partitions, but a user's may read anything.
        let is_models = |factor: &String| catalog.models.values().any(|model| model.factors.contains(factor));
        if network.factors.keys().all(is_models) {
            network.tables.retain(|name, _| lineage(owners, name).last() != root);
        }
        network
    });
    old.is_same(&new)
}

/// Refuses a change to a model's own tables and views, or to the declaration of a column that it depends on.
fn check_intact(name: &str, model: &Model, before: &Catalog, after: &Catalog) -> Result<()> {
    let refuse = |what: String| Code::DEPENDENT_OBJECTS_STILL_EXIST.error(format!("model \"{name}\" {what}"));
    let needs = |what: String| refuse(format!("depends on {what}")).with_hint("Drop the model first.");
    let kept = |table: &str, column: &String| {
        let declared = |catalog: &Catalog| {
            let table = catalog.tables.get(table)?;
            let Column { data_type, kind, .. } = &table.columns[table.position(column).ok()?];
            Some((data_type.clone(), kind.clone()))
        };
        let is_same = declared(before) == declared(after);
        is_same.then_some(()).ok_or_else(|| needs(format!("column \"{column}\" of table \"{table}\"")))
    };
    for table in model.tables().filter(|table| !is_kept(table, before, after)) {
        let (what, hint) = match model.derived.get(table) {
            None => ("", format!("Run TRAIN MODEL {}.", quote_identifier(name))),
            Some(Derivation { source, reserved, .. }) => {
                if let Some(reserved) = reserved {
                    reserved.iter().try_for_each(|column| kept(table, column))?;
                    if is_only_annotated(reserved, &before.tables[table], &after.tables[table])? {
                        continue;
                    }
                }
                let what = if reserved.is_some() { "the rows of " } else { "" };
                (what, format!("Change table \"{source}\", and it will follow."))
            }
        };
        return Err(refuse(format!("derives {what}table \"{table}\", which nothing else may change")).with_hint(hint));
    }
    if let Some(view) = model.views.iter().find(|view| after.views.get(*view) != before.views.get(*view)) {
        return Err(needs(format!("view \"{view}\"")));
    }
    for Derivation { source, columns, consults, partition_as, .. } in model.derived.values() {
        columns.iter().try_for_each(|column| kept(source, column))?;
        let key = |catalog: &Catalog| {
            let table = &catalog.tables[source];
            table.primary_key.iter().map(|&at| table.columns[at].name.clone()).collect_vec()
        };
        if partition_as.is_some() && key(before) != key(after) {
            return Err(needs(format!("the primary key of table \"{source}\"")));
        }
        consults
            .iter()
            .try_for_each(|table| before.tables[table].columns.iter().try_for_each(|it| kept(table, &it.name)))?;
    }
    kept(&model.on.0, &model.on.1)
}

/// Whether the model's columns hold what they held, and any row that it adds will be accepted.
fn is_only_annotated(reserved: &[String], old: &Arc<Table>, new: &Arc<Table>) -> Result<bool> {
    let is_free = |column: &Column| column.nullable && column.default.is_none() && column.identity.is_none();
    let is_as_declared = |column: &Column| match old.position(&column.name) {
        Ok(at) if reserved.contains(&column.name) => old.columns[at].identity == column.identity,
        _ => is_free(column),
    };
    let is_declared_alike = old.primary_key == new.primary_key && new.columns.iter().all(is_as_declared);
    Ok(is_declared_alike && unmatched_rows(reserved, old, new)?.iter().all(Vec::is_empty))
}
