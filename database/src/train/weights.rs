//! Writing the tables of weights. What the last corrections added to them is kept too, so that it can be taken back.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, BooleanArray, Float64Array};
use datafusion::arrow::compute::filter;
use datafusion::arrow::datatypes::Float64Type;
use datafusion::arrow::row::{RowConverter, SortField};
use foldhash::HashMap;
use itertools::Itertools;
use marginalia_base::{Control, Result};
use marginalia_schema::{Catalog, Table};

pub fn is_trained(catalog: &Catalog, factor: &str) -> bool {
    catalog.tables.get(&Catalog::weights_table(factor)).is_some_and(|table| table.row_count() > 0)
}

pub fn replace(catalog: &mut Catalog, factor: &str, weights: Vec<ArrayRef>, control: &Control) -> Result<()> {
    catalog.tables.remove(&Catalog::shifts_table(factor));
    let table = catalog.table_mut(&Catalog::weights_table(factor))?;
    table.truncate();
    table.insert(vec![weights], control).map(drop)
}

pub fn shift(catalog: &mut Catalog, factor: &str, shifts: Vec<ArrayRef>, control: &Control) -> Result<()> {
    let weights = catalog.table_mut(&Catalog::weights_table(factor))?;
    let mut table = Table::new(Catalog::shifts_table(factor), weights.columns.clone())?;
    table.insert(vec![shifts], control)?;
    add(weights, &table, 1.0, control)?;
    catalog.put_table(table);
    Ok(())
}

pub fn take_back(catalog: &mut Catalog, factor: &str, control: &Control) -> Result<()> {
    match catalog.tables.remove(&Catalog::shifts_table(factor)) {
        Some(shifts) if is_trained(catalog, factor) => {
            add(catalog.table_mut(&Catalog::weights_table(factor))?, &shifts, -1.0, control)
        }
        _ => Ok(()),
    }
}

/// Adds `times` each weight of `shifts` to the row of its key, which is inserted if there is none.
fn add(weights: &mut Table, shifts: &Table, times: f64, control: &Control) -> Result<()> {
    let (rows, last) = (weights.live_rows().collect_vec(), weights.columns.len() - 1);
    let (own, mut added) = (weights.read(&rows)?, shifts.read(&shifts.live_rows().collect_vec())?);
    let amounts: Float64Array = added[last].as_primitive::<Float64Type>().unary(|shift| times * shift);
    let mut sums = own[last].as_primitive::<Float64Type>().values().to_vec();
    let places = places(&own[..last], &added[..last], amounts.len(), !rows.is_empty())?;
    for (place, amount) in places.iter().zip(amounts.values()) {
        place.iter().for_each(|&place| sums[place] += amount);
    }
    weights.update(&rows, &[(last, Arc::new(Float64Array::from(sums)))], control)?;
    let is_new = BooleanArray::from_iter(places.iter().map(|place| Some(place.is_none())));
    added[last] = Arc::new(amounts);
    weights.insert(vec![added.iter().map(|column| filter(column, &is_new)).try_collect()?], control).map(drop)
}

/// For each of `count` wanted keys, its place among the known. Keys of no columns are all alike.
fn places(known: &[ArrayRef], wanted: &[ArrayRef], count: usize, knows_any: bool) -> Result<Vec<Option<usize>>> {
    if known.is_empty() {
        return Ok(vec![knows_any.then_some(0); count]);
    }
    let converter = RowConverter::new(known.iter().map(|it| SortField::new(it.data_type().clone())).collect())?;
    let (known, wanted) = (converter.convert_columns(known)?, converter.convert_columns(wanted)?);
    let places: HashMap<_, usize> = known.iter().zip(0..).collect();
    Ok(wanted.iter().map(|key| places.get(&key).copied()).collect())
}
