//! Everything that a database holds, at one moment.

use std::any::Any;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use arrow::array::AsArray;
use itertools::Itertools;
use marginalia_base::{Code, Error, OptionList, Result};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::Segment;
use crate::Table;

const TEMPORARY_SCHEMA: &str = "pg_temp";
const CALIBRATION_SCHEMA: &str = "calibration";

/// An immutable snapshot, cheap to clone. An object that did not change is the same `Arc` in the next snapshot.
#[derive(Clone, Debug, Default)]
pub struct Catalog {
    /// The weights of a learned factor `f` are the table named `weights.f`.
    pub tables: BTreeMap<String, Arc<Table>>,
    pub views: BTreeMap<String, Arc<View>>,
    /// Assertions too: they are factors that forbid worlds.
    pub factors: BTreeMap<String, Arc<Factor>>,
    pub models: BTreeMap<String, Arc<Model>>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct View {
    pub sql: String,
    /// The tolerance of a materialized view.
    pub materialized: Option<f64>,
    /// The tables and views that it names.
    pub reads: BTreeSet<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Factor {
    /// A query, or the condition of an assertion.
    pub sql: String,
    pub kind: FactorKind,
    /// The tables and views that it names.
    pub reads: BTreeSet<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum FactorKind {
    Given,
    /// Given too, but `TRAIN` fits the learned ones without it.
    AfterTraining,
    Learned {
        times: Option<String>,
    },
    Assertion,
    /// `CLUSTER ALONG`: its query gives the pairs of keys through which each cluster of a column must be connected.
    Along {
        table: String,
        column: String,
    },
}

/// A named set of ordinary factors, and of tables that are derived for them.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Model {
    /// Its kind, the table and column that it is on, and its options, as `CREATE MODEL` gave them.
    pub using: String,
    pub on: (String, String),
    pub options: OptionList,
    /// Statements that can be run in its place.
    pub sql: String,
    /// Its parts, which go when it does.
    pub factors: BTreeSet<String>,
    pub models: BTreeSet<String>,
    #[serde(default)]
    pub views: BTreeSet<String>,
    pub derived: BTreeMap<String, Derivation>,
    /// The table that `TRAIN MODEL` keeps its parameters in.
    #[serde(default)]
    pub parameters: Option<String>,
    /// A query that says what it has found.
    #[serde(default)]
    pub summary: Option<String>,
    /// What its kind keeps in memory to make writes quick, and can do without.
    #[serde(skip)]
    pub memo: Arc<Mutex<Option<Arc<dyn Any + Send + Sync>>>>,
}

impl Model {
    /// The tables whose rows only it may add and delete.
    pub fn tables(&self) -> impl Iterator<Item = &String> {
        self.derived.keys().chain(&self.parameters)
    }
}

/// How a derived table follows from the rows of another table.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Derivation {
    pub source: String,
    /// The columns of the source that it reads. Of an uncertain one it may read the worlds, and not only the evidence.
    pub columns: Vec<String>,
    /// Columns of the source. Rows that differ in them do not affect each other.
    pub partition: Vec<String>,
    /// Their names in the derived table, if those are others.
    pub partition_as: Option<Vec<String>>,
    /// A query of the source alone.
    pub sql: String,
    /// Other tables that its kind reads. Any change to one bears on all partitions.
    pub consults: Vec<String>,
    /// If users may add columns to the table and write to those: the columns that are the model's.
    pub reserved: Option<Vec<String>>,
}

impl Derivation {
    pub fn reads(&self) -> impl Iterator<Item = &String> {
        [&self.source].into_iter().chain(&self.consults)
    }
}

impl Catalog {
    /// The name of the table that holds a learned factor's weights.
    pub fn weights_table(factor: &str) -> String {
        format!("weights.{factor}")
    }

    /// The table of what the last corrections added to them.
    pub fn shifts_table(factor: &str) -> String {
        Catalog::weights_table(&format!("#{factor} shifts"))
    }

    /// The table of the true values that they were fitted to.
    pub fn history_table(factor: &str) -> String {
        Catalog::weights_table(&format!("#{factor} history"))
    }

    /// Drops what is known of how a factor came by its weights.
    pub fn forget_training(&mut self, factor: &str) {
        self.tables.remove(&Catalog::shifts_table(factor));
        self.tables.remove(&Catalog::history_table(factor));
    }

    /// The column of a calibration's table that names tables of documents.
    pub const CALIBRATION_DOCUMENTS: &str = "by_table";

    /// The name of the table that holds an uncertain column's calibration.
    pub fn calibration_table(table: &str, column: &str) -> String {
        format!("{CALIBRATION_SCHEMA}.{table}.{column}")
    }

    /// That of the true values that it was fitted to.
    pub fn sample_table(table: &str, column: &str) -> String {
        format!("{} sample", Catalog::calibration_table(table, column))
    }

    /// That of the units whose true values the column's weights were fitted to.
    pub fn trained_table(table: &str, column: &str) -> String {
        format!("{} trained", Catalog::calibration_table(table, column))
    }

    pub fn is_calibration(name: &str) -> bool {
        Catalog::split_name(name).0 == CALIBRATION_SCHEMA
    }

    /// The table of a column's calibration and the tables of documents that it names, or else that of its trained units.
    pub fn calibration_reads(&self, table: &Table, column: usize) -> impl Iterator<Item = &Arc<Table>> + use<'_> {
        let (table, column) = (&table.name, &table.columns[column].name);
        let stored = self.tables.get(&Catalog::calibration_table(table, column));
        let trained = || self.tables.get(&Catalog::trained_table(table, column));
        let documents = stored.and_then(|stored| {
            let position = stored.position(Catalog::CALIBRATION_DOCUMENTS).ok()?;
            let column = |segment: &Arc<Segment>| segment.column(position).expect("calibrations stay in memory");
            let columns = stored.segments().iter().map(column).collect_vec();
            let names = columns.iter().filter_map(|names| names.as_string_view_opt()).flatten().flatten().dedup();
            Some(names.filter_map(|name| self.tables.get(name)).collect_vec())
        });
        stored.or_else(trained).into_iter().chain(documents.into_iter().flatten())
    }

    /// The name of a session's temporary table. Only a catalog that is made for one of its statements holds one.
    pub fn temporary_table(name: &str) -> String {
        format!("{TEMPORARY_SCHEMA}.{name}")
    }

    /// The schema of a table or view, and its name there.
    pub fn split_name(name: &str) -> (&str, &str) {
        name.split_once('.')
            .filter(|(schema, _)| ["weights", CALIBRATION_SCHEMA, TEMPORARY_SCHEMA].contains(schema))
            .unwrap_or(("public", name))
    }

    pub fn is_temporary(name: &str) -> bool {
        Catalog::split_name(name).0 == TEMPORARY_SCHEMA
    }

    /// The name of the assertion that holds a cluster column's `ALONG`.
    pub fn along_name(table: &str, column: &str) -> String {
        format!("{table}_{column}_along")
    }

    pub fn along(&self, table: &str, column: &str) -> Option<&Factor> {
        let kind = FactorKind::Along { table: table.into(), column: column.into() };
        self.factors.get(&Catalog::along_name(table, column)).map(Arc::as_ref).filter(|factor| factor.kind == kind)
    }

    pub fn table(&self, name: &str) -> Result<&Arc<Table>> {
        self.tables.get(name).ok_or_else(|| self.not_a_table(name))
    }

    pub fn model(&self, name: &str) -> Result<&Arc<Model>> {
        self.models.get(name).ok_or_else(|| {
            Code::UNDEFINED_OBJECT.error(format!("model \"{name}\" does not exist")).suggest(name, self.models.keys())
        })
    }

    /// The table, unshared from other snapshots. Its segments stay shared.
    pub fn table_mut(&mut self, name: &str) -> Result<&mut Table> {
        self.table(name)?;
        Ok(Arc::make_mut(self.tables.get_mut(name).expect("just found")))
    }

    /// Adds the table, or replaces the one of its name.
    pub fn put_table(&mut self, table: Table) {
        self.tables.insert(table.name.clone(), Arc::new(table));
    }

    /// With each stored query and expression rewritten. `rewrite` is told which give the keys of learned weights.
    pub fn with_sql(&self, rewrite: &mut dyn FnMut(&str, bool) -> String) -> Catalog {
        let is_learned = |factor: &Factor| matches!(factor.kind, FactorKind::Learned { .. });
        let learned = self.factors.values().filter(|factor| is_learned(factor));
        let (mut unseen, mut read): (Vec<_>, _) = (learned.flat_map(|factor| &factor.reads).collect(), BTreeSet::new());
        while let Some(name) = unseen.pop() {
            unseen.extend(self.views.get(name).filter(|_| read.insert(name)).into_iter().flat_map(|view| &view.reads));
        }

        let mut catalog = self.clone();
        let columns = catalog.tables.values_mut().flat_map(|table| &mut Arc::make_mut(table).columns);
        let models = catalog.models.values_mut().map(Arc::make_mut).flat_map(|model| {
            model.derived.values_mut().map(|derivation| &mut derivation.sql).chain(&mut model.summary)
        });
        for sql in columns.filter_map(|column| column.default.as_mut()).chain(models) {
            *sql = rewrite(sql, false);
        }
        for (name, view) in &mut catalog.views {
            Arc::make_mut(view).sql = rewrite(&view.sql, read.contains(name));
        }
        for factor in catalog.factors.values_mut().map(Arc::make_mut) {
            factor.sql = rewrite(&factor.sql, is_learned(factor));
        }
        catalog
    }

    fn not_a_table(&self, name: &str) -> Error {
        if self.views.contains_key(name) {
            return Code::WRONG_OBJECT_TYPE.error(format!("\"{name}\" is a view, not a table"));
        }
        Code::UNDEFINED_TABLE.error(format!("table \"{name}\" does not exist")).suggest(name, self.tables.keys())
    }
}
