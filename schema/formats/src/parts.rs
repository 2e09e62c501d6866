//! Joins the separately parsed portions of a file into batches.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, RecordBatch, RecordBatchOptions, new_null_array};
use arrow::compute::cast;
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
    let columns = columns.unique_by(|column| &column.name).collect_vec();
    check_width(columns.len())?;
    let by_name: Vec<HashMap<&String, &Readings>> = (parts.iter())
        .map(|part| part.columns.iter().map(|(column, readings)| (&column.name, readings)).collect())
        .collect();
    let (mut fields, mut arrays) = (Vec::new(), vec![Vec::new(); parts.len()]);
    for column in columns {
        let readings = by_name.iter().map(|part| part.get(&column.name).copied());
        let convention = Readings::settle(readings.clone().flatten())?;
        let read: Vec<Option<ArrayRef>> =
            readings.map(|it| it.map(|it| it.under(convention)).transpose()).try_collect()?;
        // A column of text has another type if every part read plain values of it. If not, those are printed again.
        let mut types = read.iter().flatten().filter(|it| it.null_count() < it.len()).map(|it| it.data_type());
        let data_type = types.all_equal_value().unwrap_or(&column.data_type);
        for ((arrays, array), part) in arrays.iter_mut().zip(&read).zip(parts) {
            arrays.push(
                array.as_ref().map_or_else(|| Ok(new_null_array(data_type, part.rows)), |it| cast(it, data_type))?,
            );
        }
        fields.push(Field::new(&column.name, data_type.clone(), true));
    }
    let schema = Arc::new(Schema::new(fields));
    let batch = |(part, arrays): (&Part, Vec<ArrayRef>)| {
        let options = RecordBatchOptions::new().with_row_count(Some(part.rows));
        Ok(RecordBatch::try_new_with_options(schema.clone(), arrays, &options)?)
    };
    parts.iter().zip(arrays).map(batch).collect()
}
