//! `CREATE FACTOR` and `CREATE ASSERTION`.

use std::collections::BTreeSet;
use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Schema};
use marginalia_base::{Code, Result};
use marginalia_schema::{Catalog, Column, Factor, FactorKind, Table};

use super::dependents::{Object, factor_kind};
use super::{columns_of, drop};
use crate::execution::Execution;

pub fn create(
    execution: &Execution,
    catalog: &mut Catalog,
    name: &str,
    sql: &str,
    kind: &FactorKind,
    or_replace: bool,
) -> Result<()> {
    if let Some(existing) = catalog.factors.get(name).map(|factor| factor_kind(&factor.kind)) {
        let is_other_along =
            matches!(kind, FactorKind::Along { table, column } if catalog.along(table, column).is_none());
        if !or_replace || existing != factor_kind(kind) || is_other_along {
            return Err(Code::DUPLICATE_OBJECT.error(format!("{existing} \"{name}\" already exists")));
        }
        drop::objects(execution, catalog, vec![Object { kind: existing, name: name.to_owned() }], false)?;
    }
    let mut factor = Factor { sql: sql.to_owned(), kind: kind.clone(), reads: BTreeSet::new() };
    let described = execution.with_catalog(catalog.clone()).snapshot.describe_factor(&factor)?;
    factor.reads = described.reads;
    if let FactorKind::Learned { times } = kind {
        if name.starts_with('#') {
            let error = Code::RESERVED_NAME.error(format!("the name \"{name}\" is reserved"));
            return Err(error.with_hint("The name of a learned factor cannot start with #."));
        }
        catalog.put_table(weights(name, &described.schema, times.as_deref())?);
    }
    catalog.factors.insert(name.to_owned(), Arc::new(factor));
    Ok(())
}

/// The factor's columns, but for the one that scales it, and then `weight`. A name that repeats gets a number.
fn weights(factor: &str, schema: &Schema, times: Option<&str>) -> Result<Table> {
    let mut columns = columns_of(schema)?;
    columns.retain(|column| Some(column.name.as_str()) != times);
    let weight = Column { nullable: false, ..Column::new("weight", DataType::Float64) };
    let mut taken = BTreeSet::from([weight.name.clone()]);
    for column in &mut columns {
        let mut names =
            std::iter::once(column.name.clone()).chain((2..).map(|number| format!("{}_{number}", column.name)));
        column.name = names.find(|name| taken.insert(name.clone())).expect("names never end");
    }
    columns.push(weight);
    Table::new(Catalog::weights_table(factor), columns)
}
