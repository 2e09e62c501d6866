//! What a session may see of the database, as the few flat tables from which `relations.sql` derives the catalog.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, OnceLock};

use datafusion::arrow::array::{
    Array, ArrayRef, BooleanArray, Float64Array, Int32Array, ListBuilder, RecordBatch, StringArray, StringBuilder,
};
use datafusion::arrow::util::display::array_value_to_string;
use itertools::Itertools;
use marginalia_base::Result;
use marginalia_database::{Asker, Role, Snapshot};
use marginalia_dialect::{parse_query, quote_identifier};
use marginalia_schema::{Catalog, Column, Key, KeyKind, Model, Table, View};
use marginalia_values::show_value;
use xxhash_rust::xxh3::xxh3_64;

use crate::PostgresType;

/// With PostgreSQL's own numbers, where it has them.
pub const NAMESPACES: [(i32, &str); 6] = [
    (11, "pg_catalog"),
    (2200, "public"),
    (13000, "information_schema"),
    (13001, "weights"),
    (TEMPORARY_NAMESPACE, "pg_temp"),
    (13003, "calibration"),
];
pub const TEMPORARY_NAMESPACE: i32 = 13002;
const FIRST_USER_OID: u64 = 16384;
pub const VARCHAR_OID: i32 = 1043;
/// How many of an uncertain column's values its description lists.
const DESCRIBED_VALUES: usize = 20;

/// A table, a view or a key.
#[derive(Default)]
pub struct Relation {
    pub oid: i32,
    pub schema: &'static str,
    pub name: String,
    /// As `pg_class.relkind`.
    pub kind: &'static str,
    pub columns: Vec<Column>,
    pub definition: Option<String>,
    /// For a key: itself, and its table's place among the relations.
    pub key: Option<(Key, usize)>,
    /// Columns, and the models that are on them. A model comes before its parts.
    models: Vec<(String, String)>,
    /// The tables and views that a view names.
    reads: BTreeSet<String>,
    has_keys: bool,
    rows: Option<usize>,
}

pub struct Objects {
    pub asker: Asker,
    /// Listing them plans every view, which a query of the session alone can do without.
    relations: OnceLock<Vec<Relation>>,
}

impl Objects {
    pub fn new(asker: Asker) -> Self {
        Objects { asker, relations: OnceLock::new() }
    }

    pub fn relations(&self) -> &[Relation] {
        self.relations.get_or_init(|| Self::list(&self.asker.snapshot, self.asker.role))
    }

    pub fn has_temporary_tables(&self) -> bool {
        self.asker.snapshot.catalog().tables.keys().any(|name| Catalog::is_temporary(name))
    }

    fn list(snapshot: &Snapshot, role: Role) -> Vec<Relation> {
        let (catalog, mut relations) = (snapshot.catalog(), Vec::new());
        for table in catalog.tables.values().filter(|_| role == Role::Owner) {
            let models = catalog.models.iter().filter(|(_, model)| model.on.0 == table.name && !only_reads(model));
            let models = models.map(|(name, model)| (model.on.1.clone(), name.clone())).collect();
            let (place, relation) = (relations.len(), Relation { models, ..table_relation(table) });
            let keys = table.keys().iter().map(|key| Relation {
                schema: relation.schema,
                name: key.name.clone(),
                kind: "i",
                key: Some((key.clone(), place)),
                ..Relation::default()
            });
            let keys: Vec<_> = keys.collect();
            relations.extend([relation].into_iter().chain(keys));
        }
        let views = catalog.views.iter().filter(|(_, view)| role == Role::Owner || view.materialized.is_some());
        relations.extend(views.map(|(name, view)| view_relation(snapshot, name, view, role)));

        // An OID comes from the name, so it is the same in every session and after a restart.
        let mut taken = BTreeSet::new();
        for relation in &mut relations {
            let hash = xxh3_64(format!("{}.{}", relation.schema, relation.name).as_bytes());
            let mut free = (FIRST_USER_OID + hash % (1 << 30)) as i32..;
            relation.oid = free.find(|&oid| taken.insert(oid)).expect("there are more numbers than relations");
        }
        relations
    }

    pub fn tables(&self, has_materialized_columns: bool) -> Result<[(&'static str, RecordBatch); 7]> {
        let mut schemas = NAMESPACES.to_vec();
        schemas.retain(|(oid, _)| *oid != TEMPORARY_NAMESPACE || self.has_temporary_tables());
        let namespaces = [("oid", integers(&schemas, |it| it.0)), ("name", texts(&schemas, |it| Some(it.1)))];
        let settings = &self.asker.variables.all();
        let settings = [("name", texts(settings, |it| Some(it.0))), ("setting", texts(settings, |it| Some(&it.1)))];
        Ok([
            ("namespaces", batch(namespaces)?),
            ("settings", batch(settings)?),
            ("relations", self.relation_rows(has_materialized_columns)?),
            ("dependencies", self.dependencies()?),
            ("attributes", self.attributes()?),
            ("keys", self.keys()?),
            ("models", self.models()?),
        ])
    }

    fn relation_rows(&self, has_materialized_columns: bool) -> Result<RecordBatch> {
        let all = self.relations();
        let namespace = |schema| NAMESPACES.iter().find(|(_, name)| *name == schema).map_or(0, |(oid, _)| *oid);
        let row_counts = Float64Array::from_iter_values(all.iter().map(|it| it.rows.map_or(-1.0, |rows| rows as f64)));
        batch([
            ("oid", integers(all, |it| it.oid)),
            ("namespace", integers(all, |it| namespace(it.schema))),
            ("schema_name", texts(all, |it| Some(it.schema))),
            ("name", texts(all, |it| Some(&it.name))),
            ("kind", texts(all, |it| Some(it.kind))),
            ("definition", texts(all, |it| it.definition.as_ref())),
            ("width", integers(all, |it| it.columns.len() as i32)),
            ("has_keys", booleans(all, |it| it.has_keys)),
            ("has_standard_columns", booleans(all, |it| has_materialized_columns || it.kind != "m")),
            ("row_count", Arc::new(row_counts)),
        ])
    }

    /// A row for each view and each relation that it names.
    fn dependencies(&self) -> Result<RecordBatch> {
        let named = self.relations().iter().filter(|relation| relation.key.is_none());
        let oids: HashMap<_, _> = named.map(|it| ((it.schema, &*it.name), it.oid)).collect();
        let reads = self.relations().iter().flat_map(|view| view.reads.iter().map(|name| (view.oid, name)));
        let all = &reads.filter_map(|(view, name)| Some((view, *oids.get(&Catalog::split_name(name))?))).collect_vec();
        batch([("reader", integers(all, |it| it.0)), ("source", integers(all, |it| it.1))])
    }

    fn attributes(&self) -> Result<RecordBatch> {
        struct Attribute<'a>(i32, i32, &'a Column, PostgresType, Option<&'a String>);
        let numbered = self.relations().iter().flat_map(|relation| {
            let columns = relation.columns.iter().zip(1..);
            columns.map(|(column, number)| {
                let model = relation.models.iter().find(|model| model.0 == column.name).map(|model| &model.1);
                Attribute(relation.oid, number, column, PostgresType::of(&column.data_type), model)
            })
        });
        let all = &numbered.collect::<Vec<_>>();
        let mut values = ListBuilder::new(StringBuilder::new());
        values.extend(all.iter().map(|it| {
            let values =
                it.2.domain().into_iter().flat_map(|all| (0..all.len()).map(|at| array_value_to_string(all, at).ok()));
            it.2.is_uncertain().then_some(values)
        }));
        let identity = |column: &Column| column.identity.map_or("", |identity| if identity.always { "a" } else { "d" });
        batch([
            ("relation", integers(all, |it| it.0)),
            ("number", integers(all, |it| it.1)),
            ("name", texts(all, |it| Some(&it.2.name))),
            ("type_oid", integers(all, |it| it.2.max_characters.map_or(it.3.oid as i32, |_| VARCHAR_OID))),
            ("modifier", integers(all, |it| it.2.max_characters.map_or(it.3.modifier, |length| length as i32 + 4))),
            ("size", integers(all, |it| it.3.size.into())),
            ("is_array", booleans(all, |it| it.3.is_array)),
            ("nullable", booleans(all, |it| it.2.nullable)),
            ("default_value", texts(all, |it| it.2.default.as_ref())),
            ("identity", texts(all, |it| Some(identity(it.2)))),
            ("description", texts(all, |it| description(it.2))),
            ("uncertain_values", Arc::new(values.finish())),
            ("model_name", texts(all, |it| it.4)),
        ])
    }

    /// A row for each column of each key.
    fn keys(&self) -> Result<RecordBatch> {
        let keys = self.relations().iter().filter_map(|relation| Some((relation.oid, relation.key.as_ref()?)));
        let parts =
            keys.flat_map(|(oid, (key, table))| (0..key.columns.len()).map(move |place| (oid, key, *table, place)));
        let all = &parts.collect::<Vec<_>>();
        let kind = |key: &Key| match key.kind {
            KeyKind::Primary => "p",
            KeyKind::Unique => "u",
            KeyKind::Index => "i",
        };
        batch([
            ("oid", integers(all, |&(oid, ..)| oid)),
            ("name", texts(all, |(_, key, ..)| Some(&key.name))),
            ("kind", texts(all, |(_, key, ..)| Some(kind(key)))),
            ("relation", integers(all, |&(_, _, table, _)| self.relations()[table].oid)),
            ("place", integers(all, |&(.., place)| place as i32 + 1)),
            ("number", integers(all, |&(_, key, _, place)| key.columns[place] as i32 + 1)),
        ])
    }

    fn models(&self) -> Result<RecordBatch> {
        let models = &self.asker.snapshot.catalog().models;
        let all = &models.iter().filter(|_| self.asker.role == Role::Owner).collect_vec();
        let whole_of = |part| models.iter().find(|(_, whole)| whole.models.contains(part)).map(|(name, _)| name);
        let mut tables = ListBuilder::new(StringBuilder::new());
        tables.extend(all.iter().map(|(_, model)| Some(model.tables().map(Some))));
        batch([
            ("name", texts(all, |(name, _)| Some(name))),
            ("kind", texts(all, |(_, model)| Some(&model.using))),
            ("table_name", texts(all, |(_, model)| Some(&model.on.0))),
            ("column_name", texts(all, |(_, model)| Some(&model.on.1))),
            ("part_of", texts(all, |(name, _)| whole_of(*name))),
            ("tables", Arc::new(tables.finish())),
        ])
    }
}

/// Whether a model derives tables from its column, where others give theirs its probabilities.
fn only_reads(Model { on: (table, column), derived, .. }: &Model) -> bool {
    derived.values().any(|derivation| derivation.source == *table && derivation.columns.contains(column))
}

fn table_relation(table: &Table) -> Relation {
    let (schema, name) = Catalog::split_name(&table.name);
    let (_, schema) = NAMESPACES.into_iter().find(|(_, own)| *own == schema).expect("every schema is listed");
    let (columns, has_keys, rows) = (table.columns.clone(), !table.keys().is_empty(), Some(table.row_count()));
    Relation { schema, name: name.to_owned(), kind: "r", columns, has_keys, rows, ..Relation::default() }
}

fn view_relation(snapshot: &Snapshot, name: &str, view: &View, role: Role) -> Relation {
    let everything = parse_query(&format!("SELECT * FROM {}", quote_identifier(name)));
    // A view that cannot be planned just now is listed without columns, rather than hiding all the others.
    let columns = everything.and_then(|query| snapshot.describe(&query, &[])).map_or(Vec::new(), |described| {
        // An uncertain view gains its two columns only when it is asked.
        let own = described.schema.fields().iter().dropping_back(if described.uncertain { 2 } else { 0 });
        own.map(|field| Column::new(field.name(), field.data_type().clone())).collect()
    });
    let kind = if view.materialized.is_some() { "m" } else { "v" };
    let definition = (role == Role::Owner).then(|| view.sql.clone());
    let reads = if role == Role::Owner { view.reads.clone() } else { BTreeSet::new() };
    Relation { schema: "public", name: name.to_owned(), kind, columns, definition, reads, ..Relation::default() }
}

/// What tools show as the column's comment.
pub fn description(column: &Column) -> Option<String> {
    let Some(domain) = column.domain() else { return column.is_cluster().then(|| "UNCERTAIN CLUSTER".into()) };
    let values = (0..domain.len().min(DESCRIBED_VALUES)).map(|index| show_value(domain, index)).join(", ");
    Some(format!("UNCERTAIN ({values}{})", if domain.len() > DESCRIBED_VALUES { ", ..." } else { "" }))
}

fn batch<const N: usize>(columns: [(&str, ArrayRef); N]) -> Result<RecordBatch> {
    Ok(RecordBatch::try_from_iter_with_nullable(columns.map(|(name, values)| (name, values, true)))?)
}

fn integers<T>(rows: &[T], value: impl Fn(&T) -> i32) -> ArrayRef {
    Arc::new(Int32Array::from_iter_values(rows.iter().map(value)))
}

fn booleans<T>(rows: &[T], value: impl Fn(&T) -> bool) -> ArrayRef {
    Arc::new(BooleanArray::from(rows.iter().map(value).collect::<Vec<_>>()))
}

fn texts<'a, T, S: AsRef<str>>(rows: &'a [T], value: impl Fn(&'a T) -> Option<S>) -> ArrayRef {
    Arc::new(rows.iter().map(value).collect::<StringArray>())
}
