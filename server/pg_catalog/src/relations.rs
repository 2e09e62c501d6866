//! The catalog's relations: the views of `relations.sql`, the tables that those read, and the library's for the rest.

use std::cell::OnceCell;
use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::compute::concat_batches;
use datafusion::arrow::datatypes::{DataType, Field, Schema};
use datafusion::catalog::{CatalogProviderList, MemTable, MemoryCatalogProviderList};
use datafusion::datasource::provider_as_source;
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder};
use datafusion_pg_catalog::pg_catalog::context::EmptyContextProvider;
use datafusion_pg_catalog::pg_catalog::{PgCatalogSchemaProvider, PgCatalogStaticTables, PgCatalogTable};
use marginalia_base::Result;
use marginalia_dialect::{Query, ast, normalize, parse_query};
use marginalia_inference::conform;
use marginalia_planner::{Planner, from_datafusion};
use marginalia_values::{TEXT, working_type};

use crate::objects::Objects;

/// The library's tables whose rows hold here too. The others describe objects that this database never has.
const TRUE_OF_US: [&str; 7] =
    ["pg_am", "pg_cast", "pg_opclass", "pg_operator", "pg_range", "pg_tablespace", "pg_get_keywords"];

pub static STATIC_TABLES: LazyLock<Arc<PgCatalogStaticTables>> =
    LazyLock::new(|| Arc::new(PgCatalogStaticTables::try_new().expect("they are compiled in")));

/// The queries of `relations.sql`, by schema and name.
static VIEWS: LazyLock<HashMap<Name, Query>> = LazyLock::new(|| {
    let views = include_str!("relations.sql").split("CREATE VIEW ").skip(1).map(|view| {
        let (name, query) = view.split_once(" AS\n")?;
        let (schema, name) = name.split_once('.')?;
        Some(((schema.to_owned(), name.to_owned()), parse_query(query).ok()?))
    });
    views.collect::<Option<_>>().expect("valid definitions")
});

/// A schema and a relation.
type Name = (String, String);

pub struct Relations {
    objects: Arc<Objects>,
    has_materialized_columns: bool,
    /// Those of the schema `objects`.
    tables: OnceCell<Result<Vec<(&'static str, RecordBatch)>>>,
}

impl Relations {
    pub fn new(objects: Arc<Objects>, has_materialized_columns: bool) -> Self {
        Relations { objects, has_materialized_columns, tables: OnceCell::new() }
    }

    pub fn plan(&self, written: &ast::ObjectName, planner: &Planner) -> Option<Result<LogicalPlan>> {
        let rows = match &parts(written)[..] {
            [schema, name] if schema == "objects" && name == "types" => {
                concat_batches(&STATIC_TABLES.pg_type.data()[0].schema(), STATIC_TABLES.pg_type.data())
                    .map_err(Into::into)
            }
            [schema, name] if schema == "objects" => {
                match self.tables.get_or_init(|| Ok(self.objects.tables(self.has_materialized_columns)?.into())) {
                    Ok(tables) => Ok(tables.iter().find(|table| table.0 == name)?.1.clone()),
                    Err(error) => Err(error.clone()),
                }
            }
            _ => {
                let name = system_name(written)?;
                if let Some(view) = VIEWS.get(&name) {
                    return Some(planner.in_each_world(&view.body));
                }
                match library_table(&name)? {
                    PgCatalogTable::Static(table) if TRUE_OF_US.contains(&&*name.1) => {
                        concat_batches(&table.schema(), table.data()).map_err(Into::into)
                    }
                    table => Ok(RecordBatch::new_empty(table.schema())),
                }
            }
        };
        Some(rows.and_then(scan))
    }
}

fn scan(rows: RecordBatch) -> Result<LogicalPlan> {
    // The library has text for some lists, which hold nothing here.
    let is_list = |name: &str| name.ends_with("acl") || name.ends_with("options");
    let data_type =
        |own: &Field| if is_list(own.name()) { DataType::new_list(TEXT, true) } else { working_type(own.data_type()) };
    let fields = rows.schema_ref().fields().iter().map(|it| Field::new(it.name(), data_type(it), true));
    let schema = Arc::new(Schema::new(fields.collect::<Vec<_>>()));
    let table = MemTable::try_new(schema.clone(), vec![vec![conform(rows.columns(), rows.num_rows(), &schema)?]]);
    let plan =
        table.and_then(|table| LogicalPlanBuilder::scan("rows", provider_as_source(Arc::new(table)), None)?.build());
    plan.map_err(from_datafusion)
}

fn parts(name: &ast::ObjectName) -> Vec<String> {
    name.0.iter().filter_map(ast::ObjectNamePart::as_ident).map(normalize).collect()
}

pub fn system_name(name: &ast::ObjectName) -> Option<Name> {
    match &parts(name)[..] {
        [.., schema, name] if schema == "pg_catalog" || schema == "information_schema" => {
            Some((schema.clone(), name.clone()))
        }
        [name] if name.starts_with("pg_") => Some(("pg_catalog".to_owned(), name.clone()))
            .filter(|name| VIEWS.contains_key(name) || library_table(name).is_some()),
        _ => None,
    }
}

/// Whether it lists a kind of object that this database never has.
pub fn is_always_empty(name: &ast::ObjectName) -> bool {
    system_name(name).is_some_and(|name| {
        !VIEWS.contains_key(&name) && !TRUE_OF_US.contains(&&*name.1) && library_table(&name).is_some()
    })
}

fn library_table((schema, name): &Name) -> Option<PgCatalogTable> {
    if name == "pg_get_keywords" {
        return Some(PgCatalogTable::Static(STATIC_TABLES.pg_get_keywords.clone()));
    }
    let nothing: Arc<dyn CatalogProviderList> = Arc::new(MemoryCatalogProviderList::new());
    let library = PgCatalogSchemaProvider::try_new(nothing, STATIC_TABLES.clone(), EmptyContextProvider).ok()?;
    library.build_table_by_name(name).ok()?.filter(|_| schema == "pg_catalog")
}
