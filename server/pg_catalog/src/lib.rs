//! `pg_catalog` and `information_schema`, by which tools learn what tables there are.
//!
//! A query that reads them runs apart from the engine, on a DataFusion context that is made for it. That context holds
//! a description of the database and none of its rows, is given only queries, and has no store of files.

mod booleans;
mod functions;
mod objects;
mod rewrite;
mod subqueries;
mod table_functions;
mod types;

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{DataType, Schema, SchemaRef};
use datafusion::catalog::{
    CatalogProvider, CatalogProviderList, MemTable, MemoryCatalogProvider, MemoryCatalogProviderList,
    MemorySchemaProvider, TableProvider,
};
use datafusion::common::{Result as Planned, TableReference};
use datafusion::execution::disk_manager::{DiskManagerBuilder, DiskManagerMode};
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::logical_expr::Volatility;
use datafusion::prelude::{DataFrame, SessionConfig, SessionContext};
use datafusion::scalar::ScalarValue;
use datafusion::sql::parser::Statement;
use datafusion_pg_catalog::pg_catalog::context::EmptyContextProvider;
use datafusion_pg_catalog::pg_catalog::{PgCatalogSchemaProvider, PgCatalogStaticTables, PgCatalogTable};
use futures::TryStreamExt;
use marginalia_base::{Code, Control, Result};
use marginalia_database::{Asker, SystemCatalog, SystemQuery};
use marginalia_dialect::tree::{called, column_path, last_name, parameter_number};
use marginalia_dialect::walk::{contains_anywhere, relations};
use marginalia_dialect::{self as dialect, Query, ast, normalize};
use marginalia_planner::from_datafusion;
use marginalia_schema::Catalog;

use self::objects::Objects;
use self::rewrite::{Rewriter, distinguish_columns, is_object_type, type_name};
pub use self::types::{PostgresType, wire_type};

pub const SYSTEM_CATALOG: SystemCatalog = SystemCatalog { recognize, is_constant_call };

const DATABASE: &str = "marginalia";
const MEMORY_BYTES: usize = 256 << 20;
const CANCEL_INTERVAL: Duration = Duration::from_millis(20);

/// The library's tables whose rows hold here too. The others describe objects that this database never has.
const TRUE_OF_US: [&str; 6] = ["pg_am", "pg_cast", "pg_opclass", "pg_operator", "pg_range", "pg_tablespace"];

static STATIC_TABLES: LazyLock<Arc<PgCatalogStaticTables>> =
    LazyLock::new(|| Arc::new(PgCatalogStaticTables::try_new().expect("they are compiled in")));

/// The queries of `relations.sql`, by schema and name.
static VIEWS: LazyLock<HashMap<Name, Query>> = LazyLock::new(|| {
    let views = include_str!("relations.sql").split("CREATE VIEW ").skip(1).map(|view| {
        let (name, query) = view.split_once(" AS\n")?;
        let (schema, name) = name.split_once('.')?;
        Some(((schema.to_owned(), name.to_owned()), dialect::parse_query(query).ok()?))
    });
    views.collect::<Option<_>>().expect("valid definitions")
});

/// The library's functions and type names.
static STATE: LazyLock<SessionState> = LazyLock::new(|| {
    let config = SessionConfig::new().with_default_catalog_and_schema(DATABASE, "pg_catalog").with_target_partitions(1);
    let environment = RuntimeEnvBuilder::new()
        .with_memory_limit(MEMORY_BYTES, 1.0)
        .with_disk_manager_builder(DiskManagerBuilder::default().with_mode(DiskManagerMode::Disabled));
    let context = SessionContext::new_with_config_rt(config, environment.build_arc().expect("it opens no file"));
    let files = datafusion::execution::object_store::ObjectStoreUrl::local_filesystem();
    context.runtime_env().deregister_object_store(files.as_ref()).expect("it is there by default");
    datafusion_pg_catalog::setup_pg_catalog(&context, DATABASE, EmptyContextProvider).expect("the catalog exists");
    let mut state = SessionStateBuilder::new_from_existing(context.state());
    state.expr_planners().get_or_insert_default().push(Arc::new(booleans::QuotedBooleans));
    state.build()
});

/// A schema and a relation.
type Name = (String, String);

/// A query of the catalog, with the relations of it that it names.
struct CatalogQuery<'a> {
    query: &'a Query,
    names: BTreeSet<Name>,
}

/// `None` for a query that is the engine's.
fn recognize<'a>(query: &'a Query, catalog: &Catalog) -> Result<Option<Box<dyn SystemQuery + 'a>>> {
    let relations = relations(&query.body);
    let is_stored = |name: &&ast::ObjectName| {
        dialect::catalog_name(name)
            .is_ok_and(|name| catalog.tables.contains_key(&name) || catalog.views.contains_key(&name))
    };
    let (stored, others): (Vec<_>, Vec<_>) = relations.iter().partition(is_stored);
    let names: BTreeSet<Name> = others.into_iter().filter_map(system_name).collect();
    if !stored.is_empty() && !names.is_empty() {
        let message = "a query cannot read both the system catalog and the database's own tables";
        return Err(Code::FEATURE_NOT_SUPPORTED.error(message));
    }
    let is_ours = !names.is_empty() || (relations.is_empty() && (is_only_calls(query) || needs_catalog(query)));
    Ok((is_ours && query.given.is_none()).then(|| Box::new(CatalogQuery { query, names }) as _))
}

impl SystemQuery for CatalogQuery<'_> {
    fn parameter_types(&self) -> Vec<Option<DataType>> {
        let mut types = Vec::new();
        contains_anywhere(&self.query.body, |part| {
            let (operand, data_type) = match part {
                ast::Expr::Cast { expr, data_type, .. } => (&**expr, types::of_parameter(&type_name(data_type))),
                other => (other, None),
            };
            if let Some(number) = parameter_number(operand) {
                types.resize(types.len().max(number), None);
                types[number - 1] = types[number - 1].take().or(data_type);
            }
            false
        });
        types
    }

    fn describe(&self, asker: Asker) -> Result<SchemaRef> {
        block_on(async { Ok(self.plan(asker, &[]).await?.1) }, &Control::default())
    }

    fn run(
        &self,
        asker: Asker,
        parameters: &[ScalarValue],
        control: &Control,
    ) -> Result<(SchemaRef, Vec<RecordBatch>)> {
        let count = self.parameter_types().len();
        if parameters.len() < count {
            return Err(Code::UNDEFINED_PARAMETER.error(format!("there is no parameter ${count}")));
        }
        let rows = async {
            let (frame, schema) = self.plan(asker, parameters).await?;
            let (mut stream, mut batches, mut bytes) = (frame.execute_stream().await?, Vec::new(), 0);
            while let Some(batch) = stream.try_next().await? {
                bytes += batch.get_array_memory_size();
                if bytes > MEMORY_BYTES {
                    return datafusion::common::resources_err!("the result");
                }
                batches.push(RecordBatch::try_new(schema.clone(), batch.columns().to_vec())?);
            }
            Ok((schema, batches))
        };
        block_on(rows, control)
    }
}

impl CatalogQuery<'_> {
    /// The plan, and its columns under PostgreSQL's names.
    async fn plan(&self, asker: Asker, parameters: &[ScalarValue]) -> Planned<(DataFrame, SchemaRef)> {
        let objects = Arc::new(Objects::new(asker));
        // Calls that change settings, and those that read them, must be made in order.
        let volatility = if contains_anywhere(&self.query.body, changes_a_setting) {
            Volatility::Volatile
        } else {
            Volatility::Stable
        };
        let context = context(&objects, volatility)?;
        if !self.names.is_empty() {
            self.register_objects(&context, &objects)?;
        }
        for name in &self.names {
            let table = match (VIEWS.get(name), library_table(name)) {
                (Some(view), _) => {
                    let frame = frame(&context, ast::Statement::Query(view.body.clone())).await?;
                    in_memory(frame.schema().inner().clone(), frame.collect().await?)?
                }
                (None, Some(table)) if TRUE_OF_US.contains(&&*name.1) => table.try_into_table_provider()?,
                (None, Some(table)) => in_memory(table.schema(), Vec::new())?,
                (None, None) => continue,
            };
            context.register_table(TableReference::partial(&*name.0, &*name.1), table)?;
        }

        let mut body = self.query.body.clone();
        let names = distinguish_columns(&mut body);
        let is_empty = |name: Name| {
            !VIEWS.contains_key(&name) && !TRUE_OF_US.contains(&&*name.1) && library_table(&name).is_some()
        };
        let mut statement = Rewriter {
            parameters,
            is_empty: &|name| system_name(name).is_some_and(is_empty),
            is_aggregate: &|name| STATE.aggregate_functions().contains_key(name),
        }
        .rewrite(body);
        subqueries::answer_first(&context, &mut statement).await?;
        let frame = frame(&context, statement).await?;
        let fields = frame.schema().fields().iter().enumerate().map(|(index, field)| {
            let name = names.get(index).unwrap_or(field.name());
            datafusion::arrow::datatypes::Field::new(name, field.data_type().clone(), true)
        });
        let schema = Arc::new(Schema::new(fields.collect::<Vec<_>>()));
        Ok((frame, schema))
    }

    fn register_objects(&self, context: &SessionContext, objects: &Objects) -> Planned<()> {
        // A tool that also reads `pg_attribute` does so to add the columns that PostgreSQL's standard schema leaves out.
        let has_materialized_columns = !self.names.iter().any(|(_, name)| name == "pg_attribute");
        for (name, batch) in objects.tables(has_materialized_columns).map_err(marginalia_planner::to_datafusion)? {
            context
                .register_table(TableReference::partial("objects", name), in_memory(batch.schema(), vec![batch])?)?;
        }
        context.register_table("objects.types", types::table()?).map(drop)
    }
}

fn system_name(name: &ast::ObjectName) -> Option<Name> {
    let parts: Vec<_> = name.0.iter().filter_map(ast::ObjectNamePart::as_ident).map(normalize).collect();
    match &parts[..] {
        [.., schema, name] if schema == "pg_catalog" || schema == "information_schema" => {
            Some((schema.clone(), name.clone()))
        }
        [name] if name.starts_with("pg_") => Some(("pg_catalog".to_owned(), name.clone()))
            .filter(|name| VIEWS.contains_key(name) || library_table(name).is_some()),
        _ => None,
    }
}

fn is_constant_call(expression: &ast::Expr) -> bool {
    use ast::Expr::{Exists, InSubquery, Subquery};
    let varies = |part: &ast::Expr| {
        let is_subquery = matches!(part, Subquery(_) | Exists { .. } | InSubquery { .. });
        is_subquery || column_path(part).is_some() || parameter_number(part).is_some() || changes_a_setting(part)
    };
    called(expression).is_some_and(|(name, _)| functions::is_function(&name)) && !contains_anywhere(expression, varies)
}

fn changes_a_setting(expression: &ast::Expr) -> bool {
    called(expression).is_some_and(|(name, _)| name == "set_config")
}

/// Whatever is computed from a call's value is better left to the engine, which follows PostgreSQL's rules.
fn is_only_calls(query: &Query) -> bool {
    use ast::SelectItem::{ExprWithAlias, UnnamedExpr};
    let is_call = |item: &ast::SelectItem| matches!(item, UnnamedExpr(expr) | ExprWithAlias { expr, .. } if is_constant_call(expr));
    query.body.body.as_select().is_some_and(|select| {
        !select.projection.is_empty() && select.projection.iter().all(is_call) && select.selection.is_none()
    })
}

fn needs_catalog(query: &Query) -> bool {
    contains_anywhere(&query.body, |part| match part {
        ast::Expr::Function(call) => functions::is_function(&last_name(&call.name)) && !is_constant_call(part),
        ast::Expr::Cast { data_type, .. } => is_object_type(data_type),
        ast::Expr::Identifier(name) => normalize(name) == "current_schema",
        _ => false,
    })
}

fn library_table((schema, name): &Name) -> Option<PgCatalogTable> {
    let nothing: Arc<dyn CatalogProviderList> = Arc::new(MemoryCatalogProviderList::new());
    let library = PgCatalogSchemaProvider::try_new(nothing, STATIC_TABLES.clone(), EmptyContextProvider).ok()?;
    library.build_table_by_name(name).ok()?.filter(|_| schema == "pg_catalog")
}

fn context(objects: &Arc<Objects>, volatility: Volatility) -> Planned<SessionContext> {
    let state = SessionStateBuilder::new_from_existing(STATE.clone());
    let context =
        SessionContext::new_with_state(state.with_catalog_list(Arc::new(MemoryCatalogProviderList::new())).build());
    let catalog = Arc::new(MemoryCatalogProvider::new());
    for schema in ["pg_catalog", "information_schema", "objects"] {
        catalog.register_schema(schema, Arc::new(MemorySchemaProvider::new()))?;
    }
    context.register_catalog(DATABASE, catalog);
    functions::all(objects, volatility).for_each(|function| context.register_udf(function));
    Ok(context)
}

async fn frame(context: &SessionContext, statement: ast::Statement) -> Planned<DataFrame> {
    let state = context.state();
    let plan = state.statement_to_plan(Statement::Statement(Box::new(statement))).await?;
    // `SELECT INTO` and `WITH ... INSERT` are queries to the parser.
    datafusion::prelude::SQLOptions::new().with_allow_ddl(false).with_allow_dml(false).verify_plan(&plan)?;
    // Only now does the plan have the types that its rows will have.
    let plan = state.analyzer().execute_and_check(plan, state.config_options(), |_, _| {})?;
    Ok(DataFrame::new(state, plan))
}

fn in_memory(schema: SchemaRef, batches: Vec<RecordBatch>) -> Planned<Arc<dyn TableProvider>> {
    Ok(Arc::new(MemTable::try_new(schema, vec![batches])?))
}

fn block_on<T>(work: impl Future<Output = Planned<T>>, control: &Control) -> Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build();
    runtime.map_err(|error| Code::IO_ERROR.error(error.to_string()))?.block_on(async {
        let mut work = std::pin::pin!(work);
        loop {
            control.check()?;
            if let Ok(result) = tokio::time::timeout(CANCEL_INTERVAL, &mut work).await {
                return result.map_err(from_datafusion);
            }
        }
    })
}
