//! `pg_catalog` and `information_schema`, by which tools learn what tables there are.
//!
//! A query that reads them is planned as any other, but over a catalog that holds none of the database's tables. Its
//! relations and functions come from a description of the database.

mod functions;
mod objects;
mod relations;
mod rewrite;
mod types;

use std::sync::{Arc, LazyLock};

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::logical_expr::{LogicalPlan, ScalarUDF, Volatility};
use datafusion::scalar::ScalarValue;
use marginalia_base::{Code, Control, Error, Result};
use marginalia_database::{Asker, SystemCatalog, SystemQuery};
use marginalia_dialect::tree::{called, column_path, last_name, parameter_number};
use marginalia_dialect::walk::{contains_anywhere, relations};
use marginalia_dialect::{self as dialect, Query, ast, normalize};
use marginalia_inference::conform;
use marginalia_planner::tables::{Computed, scans};
use marginalia_planner::{Executor, Parameters, Planner, System};
use marginalia_schema::Catalog;

use self::objects::Objects;
use self::relations::{Relations, system_name};
use self::rewrite::{is_catalog_type, rewrite, type_name};
pub use self::types::{PostgresType, wire_type};

pub const SYSTEM_CATALOG: SystemCatalog = SystemCatalog { recognize, is_constant_call };

const DATABASE: &str = "marginalia";
const MEMORY_BYTES: usize = 256 << 20;

static EXECUTOR: LazyLock<Executor> = LazyLock::new(|| Executor::new(MEMORY_BYTES, &[]));

struct CatalogQuery<'a>(&'a Query);

/// `None` for a query that is the engine's.
fn recognize<'a>(query: &'a Query, catalog: &Catalog) -> Result<Option<Box<dyn SystemQuery + 'a>>> {
    let relations = relations(&query.body);
    let is_stored = |name: &&ast::ObjectName| {
        dialect::catalog_name(name)
            .is_ok_and(|name| catalog.tables.contains_key(&name) || catalog.views.contains_key(&name))
    };
    let (stored, others): (Vec<_>, Vec<_>) = relations.iter().partition(is_stored);
    let reads_catalog = others.into_iter().any(|name| system_name(name).is_some());
    if reads_catalog && !stored.is_empty() {
        let message = "a query cannot read both the system catalog and the database's own tables";
        return Err(Code::FEATURE_NOT_SUPPORTED.error(message));
    }
    let is_ours = reads_catalog || (relations.is_empty() && (is_only_calls(query) || needs_catalog(query)));
    Ok((is_ours && query.given.is_none()).then(|| Box::new(CatalogQuery(query)) as _))
}

impl SystemQuery for CatalogQuery<'_> {
    fn describe(&self, asker: Asker, declared: &[Option<DataType>]) -> Result<(SchemaRef, Vec<Option<DataType>>)> {
        let (plan, mut parameters) = self.plan(asker, Parameters::Types(declared))?;
        contains_anywhere(&self.0.body, |part| {
            if let ast::Expr::Cast { expr, data_type, .. } = part
                && let Some(parameter) = parameter_number(expr).and_then(|number| parameters.get_mut(number - 1))
                && type_name(data_type) == "oid[]"
            {
                *parameter = Some(types::oids());
            }
            false
        });
        Ok((columns(&plan), parameters))
    }

    fn run(
        &self,
        asker: Asker,
        parameters: &[ScalarValue],
        control: &Control,
    ) -> Result<(SchemaRef, Vec<RecordBatch>)> {
        let plan = self.plan(asker, Parameters::Values(parameters))?.0;
        let (schema, batches) = (columns(&plan), EXECUTOR.run(&EXECUTOR.optimize(plan, control)?, control)?);
        let (mut kept, mut bytes) = (Vec::new(), 0);
        for rows in batches {
            let rows = rows?;
            bytes += rows.get_array_memory_size();
            if bytes > MEMORY_BYTES {
                return Err(Error::out_of_memory());
            }
            kept.push(conform(rows.columns(), rows.num_rows(), &schema)?);
        }
        Ok((schema, kept))
    }
}

impl CatalogQuery<'_> {
    /// Also, the types of its parameters.
    fn plan(&self, asker: Asker, parameters: Parameters) -> Result<(LogicalPlan, Vec<Option<DataType>>)> {
        let (body, objects) = (&self.0.body, Arc::new(Objects::new(asker)));
        // Calls that change settings, and those that read them, must be made in order.
        let volatility =
            if contains_anywhere(body, changes_a_setting) { Volatility::Volatile } else { Volatility::Stable };
        // A tool that also reads `pg_attribute` does so to add the columns that PostgreSQL's standard schema leaves out.
        let has_materialized_columns = relations(body).iter().all(|name| last_name(name) != "pg_attribute");
        let described =
            Described { relations: Relations::new(objects.clone(), has_materialized_columns), objects, volatility };
        let nothing = Catalog::default();
        let planner = Planner::new(&EXECUTOR, &nothing, parameters).with_system(&described);
        let plan = planner.typed(planner.answer(&rewrite(body))?.0)?;
        if !scans::<Computed>(&plan).is_empty() {
            let message =
                "over the catalog there is no probability, and a subquery in FROM cannot call a volatile function";
            return Err(Code::FEATURE_NOT_SUPPORTED.error(message));
        }
        Ok((plan, planner.parameter_types()))
    }
}

fn columns(plan: &LogicalPlan) -> SchemaRef {
    let field = |field: &Arc<Field>| match field.name().ends_with("delim") && field.data_type().is_string() {
        true => Field::clone(field).with_data_type(types::one_byte()),
        false => Field::clone(field),
    };
    Arc::new(Schema::new(Planner::output_schema(plan).fields().iter().map(field).collect::<Vec<_>>()))
}

/// The database as one query sees it.
struct Described {
    objects: Arc<Objects>,
    relations: Relations,
    volatility: Volatility,
}

impl System for Described {
    fn relation(&self, name: &ast::ObjectName, planner: &Planner) -> Option<Result<LogicalPlan>> {
        self.relations.plan(name, planner)
    }

    fn function(&self, name: &str) -> Option<Arc<ScalarUDF>> {
        functions::named(name, &self.objects, self.volatility).map(Arc::new)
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

/// In any other query without tables, such a call is replaced by its value.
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
        ast::Expr::Cast { data_type, .. } => is_catalog_type(data_type),
        ast::Expr::Identifier(name) => normalize(name) == "current_schema",
        _ => false,
    })
}
