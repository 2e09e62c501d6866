//! `CREATE TABLE`, `CREATE INDEX` and `TRUNCATE`.

use datafusion::arrow::datatypes::{DataType, Schema};
use marginalia_base::{Code, Result};
use marginalia_dialect::ast::{self, Expr};
use marginalia_dialect::tree::column_path;
use marginalia_dialect::walk::contains;
use marginalia_dialect::{ColumnDefinition, Domain, KeyDefinition, Like, Query, TableContents, Value, parse_value};
use marginalia_planner::{Parameters, Planner, is_declared};
use marginalia_schema::{Catalog, Column, Identity, KeyKind, Table};
use marginalia_values::numeric::unconstrained;
use marginalia_values::{storable_type, type_name};

use super::check_table_name;
use crate::execution::Execution;
use crate::write::values;

/// Returns the command's tag.
pub fn create(execution: &Execution, catalog: &mut Catalog, name: &str, contents: &TableContents) -> Result<String> {
    check_table_name(catalog, name)?;
    let (table, tag) = match contents {
        TableContents::Declared { columns, keys, like } => {
            let mut all = columns.iter().map(|definition| column(execution, definition)).collect::<Result<Vec<_>>>()?;
            let mut copied_keys = Vec::new();
            for like in like.iter().rev() {
                let (columns, keys) = copy_declaration(execution, like)?;
                all.splice(like.position..like.position, columns);
                copied_keys.extend(keys);
            }
            let mut table = Table::new(name, all)?;
            let keys = keys.iter().chain(&copied_keys);
            columns.iter().flat_map(|column| &column.keys).chain(keys).try_for_each(|key| add_key(&mut table, key))?;
            check_has_key(&table)?;
            (table, "CREATE TABLE".to_owned())
        }
        TableContents::Query { names, query, with_data } => {
            let table = from_query(execution, name, names, query, *with_data)?;
            let tag = format!("SELECT {}", table.row_count());
            (table, tag)
        }
    };
    catalog.put_table(table);
    Ok(tag)
}

/// An uncertain column stays one, as part of its type.
fn copy_declaration(execution: &Execution, like: &Like) -> Result<(Vec<Column>, Vec<KeyDefinition>)> {
    let table = execution.catalog().table(&like.table)?;
    let column = |column: &Column| Column {
        default: column.default.clone().filter(|_| like.defaults),
        identity: column.identity.filter(|_| like.identity).map(|it| Identity { next: it.start, ..it }),
        ..column.clone()
    };
    let keys = table.keys().iter().filter(|_| like.indexes).map(|key| KeyDefinition {
        name: None,
        kind: key.kind,
        columns: key.columns.iter().map(|&position| table.columns[position].name.clone()).collect(),
    });
    Ok((table.columns.iter().map(column).collect(), keys.collect()))
}

fn from_query(execution: &Execution, name: &str, names: &[String], query: &Query, with_data: bool) -> Result<Table> {
    let mut columns = columns_of(&execution.describe(query)?.schema)?;
    if columns.iter().any(|column| column.data_type.is_decimal()) {
        let planner = Planner::new(execution.executor, execution.catalog(), Parameters::Values(execution.parameters));
        let (plan, _) = planner.answer(&query.body)?;
        // The digits of a computed numeric, such as those of `0.5`, must not round what is stored later.
        for (_, column) in columns.iter_mut().enumerate().filter(|&(at, _)| !is_declared(&plan, at)) {
            column.data_type = unconstrained(&column.data_type);
        }
    }
    if names.len() > columns.len() {
        return Err(Code::SYNTAX_ERROR.error("CREATE TABLE AS names more columns than its query has"));
    }
    std::iter::zip(&mut columns, names).for_each(|(column, name)| column.name.clone_from(name));
    let mut table = Table::new(name, columns)?;
    if with_data {
        let batches =
            execution.query_to_store(query)?.batches.to_vec()?.into_iter().map(|batch| batch.columns().to_vec());
        table.insert(batches.collect(), execution.control)?;
    }
    Ok(table)
}

/// Columns that can store the rows of a query or a file.
pub fn columns_of(schema: &Schema) -> Result<Vec<Column>> {
    schema.fields().iter().map(|field| Ok(Column::new(field.name(), storable_type(field.data_type())?))).collect()
}

/// The column, with its domain evaluated and its default checked.
pub fn column(execution: &Execution, definition: &ColumnDefinition) -> Result<Column> {
    let mut column = definition.column.clone();
    let domain = match &definition.domain {
        None => None,
        Some(Domain::Values(listed)) => {
            let rows: Vec<Vec<Value>> = listed.iter().map(|value| vec![value.clone()]).collect();
            values::evaluate(execution, &mut [column.clone()], &rows, None)?.pop()
        }
        Some(Domain::Query(query)) => {
            if execution.describe(query)?.schema.fields().len() != 1 {
                let message = format!("the values of column \"{}\" need a certain query of one column", column.name);
                return Err(Code::INVALID_TABLE_DEFINITION.error(message));
            }
            let values = column.convert(&execution.query_to_store(query)?.column(0)?)?;
            // Without ORDER BY a query's order may vary, and a seed's answer would vary with it.
            Some(if query.body.order_by.is_some() { values } else { datafusion::arrow::compute::sort(&values, None)? })
        }
    };
    if let Some(domain) = domain {
        column = column.with_domain(&domain)?;
    }
    check_default(execution, &column)?;
    Ok(column)
}

/// A default must stand on its own, and give a value that the column can hold.
pub fn check_default(execution: &Execution, column: &Column) -> Result<()> {
    let Some(default) = &column.default else { return Ok(()) };
    let value = parse_value(default)?;
    let looks_elsewhere = |part: &Expr| {
        let is_subquery = matches!(part, Expr::Subquery(_) | Expr::Exists { .. } | Expr::InSubquery { .. });
        let is_parameter = matches!(part, Expr::Value(ast::ValueWithSpan { value: ast::Value::Placeholder(_), .. }));
        is_subquery || is_parameter || column_path(part).is_some()
    };
    let depends = value.expression().is_some_and(|expression| contains(expression, looks_elsewhere));
    if depends || matches!(value, Value::Default | Value::Parameter(_)) {
        let message = format!("the default of column \"{}\" cannot use columns, subqueries or parameters", column.name);
        return Err(Code::FEATURE_NOT_SUPPORTED.error(message));
    }
    let mut lenient = Column { nullable: true, ..column.clone() };
    let example = values::repeat(execution, &mut lenient, &value, 1)?;
    lenient.encode(&example).map(drop)
}

pub fn add_key(table: &mut Table, key: &KeyDefinition) -> Result<()> {
    table.add_key(key.name.clone(), key.kind, table.positions(&key.columns)?)
}

/// A variable is known by its row's key, and a cluster by the smallest key in it.
pub fn check_has_key(table: &Table) -> Result<()> {
    if table.is_uncertain() && table.primary_key.is_empty() {
        let message = format!("table \"{}\" has an uncertain column, so it needs a primary key", table.name);
        return Err(Code::INVALID_TABLE_DEFINITION.error(message));
    }
    for Column { name, data_type, .. } in table.columns.iter().filter(|column| column.is_cluster()) {
        let refuse =
            |need: String| Code::INVALID_TABLE_DEFINITION.error(format!("cluster column \"{name}\" needs {need}"));
        let &[key] = &table.primary_key[..] else { return Err(refuse("a primary key of one column".into())) };
        let key = &table.columns[key].data_type;
        if key != data_type && !(key.is_integer() && *data_type == DataType::Int64) {
            return Err(refuse(format!("the type of the table's key, {}", type_name(key))));
        }
    }
    Ok(())
}

/// The table that has a key or an index of this name.
pub fn owner_of_key(catalog: &Catalog, name: &str) -> Option<String> {
    catalog.tables.values().find(|table| table.keys().iter().any(|key| key.name == name)).map(|it| it.name.clone())
}

pub fn create_index(
    execution: &Execution,
    catalog: &mut Catalog,
    table: &str,
    key: &KeyDefinition,
    if_not_exists: bool,
) -> Result<()> {
    if let Some(name) = key.name.as_ref().filter(|name| owner_of_key(catalog, name).is_some()) {
        if !if_not_exists {
            return Err(Code::DUPLICATE_TABLE.error(format!("index \"{name}\" already exists")));
        }
        execution.control.notice(format!("index \"{name}\" already exists, skipping"));
        return Ok(());
    }
    add_key(catalog.table_mut(table)?, key)?;
    if key.kind == KeyKind::Index {
        execution.control.notice("the index is recorded but not built: scans skip segments by their bounds instead");
    }
    Ok(())
}

pub fn truncate(catalog: &mut Catalog, name: &str, restart_identity: bool) -> Result<()> {
    let table = catalog.table_mut(name)?;
    table.truncate();
    for identity in table.columns.iter_mut().filter_map(|column| column.identity.as_mut()).filter(|_| restart_identity)
    {
        identity.next = identity.start;
    }
    Ok(())
}
