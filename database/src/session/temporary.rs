//! Temporary tables. They belong to the session as its settings do, and are never part of a commit. A statement that
//! names one gets a snapshot of its own, to whose catalog they are added.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use marginalia_base::{Code, Error, Result};
use marginalia_dialect::{Definition, ObjectKind, TableChange};
use marginalia_inference::Snapshot;
use marginalia_schema::{Catalog, Table};

/// Cheap to clone, which is how a rollback restores it.
#[derive(Clone, Default)]
pub struct Temporary {
    /// By their names in a catalog.
    tables: BTreeMap<String, Arc<Table>>,
    until_commit: BTreeSet<String>,
}

impl Temporary {
    pub fn is_empty(&self) -> bool {
        self.tables.is_empty()
    }

    /// The one that a name without a schema stands for.
    pub fn find(&self, name: &str) -> Option<&String> {
        self.tables.keys().find(|own| Catalog::split_name(own).1 == name)
    }

    pub fn hides_a_view(&self, catalog: &Catalog) -> bool {
        self.tables.keys().any(|name| catalog.views.contains_key(Catalog::split_name(name).1))
    }

    pub fn added_to(&self, snapshot: Arc<Snapshot>) -> Arc<Snapshot> {
        if self.is_empty() {
            return snapshot;
        }
        let mut catalog = snapshot.catalog().clone();
        catalog.tables.extend(self.tables.clone());
        snapshot.with_catalog(catalog)
    }

    /// Takes them back out of the catalog that a statement made.
    pub fn take_from(&mut self, catalog: &mut Catalog) -> Result<()> {
        let of_views = catalog.views.values().flat_map(|view| &view.reads);
        let of_factors = catalog.factors.values().flat_map(|factor| &factor.reads);
        let of_models = catalog.models.values().map(|model| &model.on.0);
        if let Some(name) = of_views.chain(of_factors).chain(of_models).find(|name| Catalog::is_temporary(name)) {
            return Err(outlived(name));
        }
        self.tables = catalog.tables.extract_if(.., |name, _| Catalog::is_temporary(name)).collect();
        self.until_commit.retain(|name| self.tables.contains_key(name));
        if self.tables.values().any(|table| table.is_uncertain()) {
            let error = Code::FEATURE_NOT_SUPPORTED.error("a temporary table cannot have an uncertain column");
            return Err(error.with_hint("No factor could read it. Use an ordinary table, and ROLLBACK."));
        }
        Ok(())
    }

    /// Keeps track of `ON COMMIT DROP`, before the definition is carried out.
    pub fn note(&mut self, definition: &Definition) {
        match definition {
            Definition::CreateTable { name, until_commit: true, .. } if !self.tables.contains_key(name) => {
                self.until_commit.insert(name.clone());
            }
            Definition::AlterTable { name, changes, .. } if self.until_commit.contains(name) => {
                self.until_commit.extend(changes.iter().filter_map(|change| match change {
                    TableChange::Rename { to } => Some(Catalog::temporary_table(to)),
                    _ => None,
                }));
            }
            _ => {}
        }
    }

    pub fn after_commit(mut self) -> Self {
        let dropped = std::mem::take(&mut self.until_commit);
        self.tables.retain(|name, _| !dropped.contains(name));
        self
    }
}

/// Whether it changes nothing that other sessions see.
pub fn is_private(definition: &Definition) -> bool {
    match definition {
        Definition::CreateTable { name, .. }
        | Definition::AlterTable { name, .. }
        | Definition::CreateIndex { table: name, .. } => Catalog::is_temporary(name),
        Definition::Truncate { tables, .. } | Definition::Drop { kind: ObjectKind::Table, names: tables, .. } => {
            tables.iter().all(|name| Catalog::is_temporary(name))
        }
        _ => false,
    }
}

pub fn outlived(table: &str) -> Error {
    let message = format!("no view, factor or model can read the temporary table \"{}\"", Catalog::split_name(table).1);
    Code::FEATURE_NOT_SUPPORTED.error(message).with_hint("It would outlive the table. Use an ordinary table.")
}
