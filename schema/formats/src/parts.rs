//! Joins the separately parsed portions of a file into batches.

use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchOptions, new_null_array};
use arrow::datatypes::{Field, Schema};
use foldhash::HashMap;
use itertools::Itertools;
use marginalia_base::Result;
use marginalia_schema::Column;

use crate::names::check_width;
use crate::values::Readings;

/// One portion's rows. A column that other parts have and this one lacks is NULL here.
pub struct Part {
    pub rows: usize,
    pub columns: Vec<(Column, Readings)>,
}

/// One batch for each part.
pub fn assemble(parts: &[Part]) -> Result<Vec<RecordBatch>> {
    let columns = parts.iter().flat_map(|part| &part.columns).map(|(column, _)| column);
    let fields = columns
        .unique_by(|column| &column.name)
        .map(|column| Field::new(&column.name, column.data_type.clone(), true))
        .collect_vec();
    check_width(fields.len())?;
    let by_name: Vec<HashMap<&String, &Readings>> = (parts.iter())
        .map(|part| part.columns.iter().map(|(column, readings)| (&column.name, readings)).collect())
        .collect();
    let conventions: Vec<_> = (fields.iter())
        .map(|field| Readings::settle(by_name.iter().filter_map(|part| part.get(field.name()).copied())))
        .try_collect()?;

    let schema = Arc::new(Schema::new(fields));
    let batch = |(part, by_name): (&Part, &HashMap<&String, &Readings>)| {
        let arrays = schema.fields().iter().zip(&conventions).map(|(field, &convention)| {
            let missing = || Ok(new_null_array(field.data_type(), part.rows));
            by_name.get(field.name()).map_or_else(missing, |readings| readings.under(convention))
        });
        let options = RecordBatchOptions::new().with_row_count(Some(part.rows));
        Ok(RecordBatch::try_new_with_options(schema.clone(), arrays.try_collect()?, &options)?)
    };
    parts.iter().zip(&by_name).map(batch).collect()
}
