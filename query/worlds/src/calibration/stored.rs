//! A calibration as an ordinary table, with one row for each parameter.
//!
//! | `parameter` | `by_column` | `key` | `value` | `amount` |
//! |---|---|---|---|---|
//! | `sample` or `training` | The unit's | | | The number of units |
//! | `sharpness` | | | | |
//! | `bias` | | | Each | |
//! | `loading` | | The deviate's number | Each | |
//! | `spread` | The unit's, or each other | | | That of a group that is not listed |
//! | `share` | Each other | The group | | |
//! | `bias`, `spread` | Each other | The group | Each | |

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, Float64Array, StringViewArray};
use datafusion::arrow::datatypes::{DataType, Float64Type};
use foldhash::HashMap;
use itertools::Itertools;
use marginalia_base::{Code, Control, Result};
use marginalia_schema::{Catalog, Column, Table};
use marginalia_values::TEXT;

use super::groups::{self, each_as_text};
use super::{Basis, ColumnCalibration, GroupColumn, Scheme};
use marginalia_sampler::calibration::Group;

const TEXT_COLUMNS: [&str; 5] = ["parameter", Catalog::CALIBRATION_DOCUMENTS, "by_column", "key", "value"];
/// A row of a cluster column is the first of its cluster, or a copy.
const MEMBER_VALUES: [&str; 2] = ["copy", "first"];
/// Beyond this, sums of tilts lose their small parts.
const LARGEST_AMOUNT: f64 = 1e4;

#[derive(Clone, Default)]
struct Row {
    parameter: String,
    by: Option<GroupColumn>,
    key: Option<String>,
    value: Option<String>,
    amount: f64,
}

fn value_names(table: &Table, column: usize) -> Result<Vec<String>> {
    let Some(domain) = table.columns[column].domain() else { return Ok(MEMBER_VALUES.map(String::from).into()) };
    each_as_text(domain, |name| name.unwrap_or_default().to_owned())
}

/// `group_names` has, for each of the scheme's `by`, the text of each key.
pub(super) fn write(
    own: &ColumnCalibration,
    group_names: &[HashMap<u64, String>],
    table: &Table,
    column: usize,
    control: &Control,
) -> Result<Table> {
    let (calibration, names, mut rows) = (&own.calibration, value_names(table, column)?, Vec::new());
    let row = |parameter: &str, amount: f64, like: &Row| Row { parameter: parameter.into(), amount, ..like.clone() };
    let by_value = |parameter: &str, amounts: &[f64], like: &Row| {
        let one = |(name, &amount): (&String, &f64)| Row { value: Some(name.clone()), ..row(parameter, amount, like) };
        names.iter().zip(amounts).map(one).collect_vec()
    };
    let (plain, unit) = (Row::default(), own.scheme.unit.clone().map(|column| GroupColumn { table: None, column }));
    rows.push(Row { by: unit, ..row(own.basis.name(), calibration.degrees_of_freedom + 1.0, &plain) });
    rows.push(row("sharpness", calibration.sharpness, &plain));
    rows.extend(by_value("bias", &calibration.biases, &plain));
    let mut group_names = group_names.iter();
    for (by, grouping) in own.scheme.columns().zip(&calibration.groupings) {
        let of_column = Row { by: Some(by), ..Row::default() };
        rows.push(row("spread", grouping.spread, &of_column));
        let names = if grouping.is_unit { None } else { group_names.next() };
        for (key, group) in &grouping.groups {
            let of_group = Row { key: names.and_then(|names| names.get(key).cloned()), ..of_column.clone() };
            rows.push(row("share", group.share, &of_group));
            rows.extend(
                [by_value("bias", &group.biases, &of_group), by_value("spread", &group.spreads, &of_group)].concat(),
            );
        }
    }
    for (name, loadings) in names.iter().zip(&calibration.loadings) {
        let of_value = |number: u32| Row { key: Some(number.to_string()), value: Some(name.clone()), ..Row::default() };
        rows.extend(loadings.iter().map(|&(number, loading)| row("loading", loading, &of_value(number))));
    }

    let texts =
        |text: fn(&Row) -> Option<&str>| Arc::new(StringViewArray::from_iter(rows.iter().map(text))) as ArrayRef;
    let columns = vec![
        texts(|row| Some(&row.parameter)),
        texts(|row| row.by.as_ref()?.table.as_deref()),
        texts(|row| Some(&row.by.as_ref()?.column)),
        texts(|row| row.key.as_deref()),
        texts(|row| row.value.as_deref()),
        Arc::new(Float64Array::from_iter_values(rows.iter().map(|row| row.amount))),
    ];
    let amount = Column { nullable: false, ..Column::new("amount", DataType::Float64) };
    let declared = TEXT_COLUMNS.into_iter().map(|name| Column::new(name, TEXT)).chain([amount]).collect();
    let mut stored = Table::new(Catalog::calibration_table(&table.name, &table.columns[column].name), declared)?;
    stored.insert(vec![columns], control)?;
    Ok(stored)
}

pub(super) fn read(stored: &Table, table: &Table, column: usize) -> Result<ColumnCalibration> {
    let damaged = |cause: String| {
        let error = Code::DATA_EXCEPTION.error(format!("\"{}\" is no calibration: {cause}", stored.name));
        error.with_hint("Run CALIBRATE again, or drop that table.")
    };
    let rows = rows(stored)?.ok_or_else(|| damaged("it has other columns".into()))?;
    let first = rows.iter().find_map(|row| {
        Some(([Basis::Sample, Basis::Training].into_iter().find(|basis| basis.name() == row.parameter)?, row))
    });
    let (basis, first) = first.ok_or_else(|| damaged("no row says what it rests on".into()))?;
    let by = rows.iter().filter_map(|row| row.by.clone()).filter(|by| Some(by) != first.by.as_ref());
    let by = by.unique_by(GroupColumn::to_string).collect();
    let scheme = Scheme { unit: first.by.clone().map(|unit| unit.column), by };

    let (mut calibration, groupings) = (scheme.neutral(table, column), scheme.columns().collect_vec());
    let values: HashMap<String, usize> = value_names(table, column)?.into_iter().zip(0..).collect();
    for Row { parameter, by, key, value, amount } in &rows {
        let unknown = |value: &String| damaged(format!("'{value}' is no value of the column"));
        let value = value.as_ref().map(|name| values.get(name).copied().ok_or_else(|| unknown(name))).transpose()?;
        let grouping = groupings.iter().position(|own| Some(own) == by.as_ref());
        let misplaced = || damaged(format!("a row of '{parameter}' and {amount} has no meaning"));
        match (&**parameter, grouping.map(|at| &mut calibration.groupings[at]), value) {
            ("sample" | "training", _, None) if *amount >= 2.0 => calibration.degrees_of_freedom = amount - 1.0,
            _ if amount.is_nan() || amount.abs() > LARGEST_AMOUNT => return Err(misplaced()),
            ("sharpness", None, None) if *amount > 0.0 => calibration.sharpness = *amount,
            ("bias", None, Some(value)) => calibration.biases[value] = *amount,
            ("loading", None, Some(value)) => {
                let number = key.as_ref().and_then(|key| key.parse().ok()).ok_or_else(misplaced)?;
                calibration.loadings[value].push((number, *amount));
            }
            ("spread", Some(grouping), None) => grouping.spread = *amount,
            (_, Some(grouping), _) => {
                let zeros = || vec![0.0; values.len()];
                let group = grouping.groups.entry(groups::key(key.as_deref()));
                let group = group.or_insert_with(|| Group { share: 0.0, biases: zeros(), spreads: zeros() });
                *match (&**parameter, value) {
                    ("share", None) => &mut group.share,
                    ("bias", Some(value)) => &mut group.biases[value],
                    ("spread", Some(value)) => &mut group.spreads[value],
                    _ => return Err(misplaced()),
                } = *amount;
            }
            _ => return Err(misplaced()),
        }
    }
    Ok(ColumnCalibration { basis, scheme, calibration: calibration.into() })
}

/// `None` if the table has other columns.
fn rows(stored: &Table) -> Result<Option<Vec<Row>>> {
    let columns = stored.read(&stored.live_rows().collect_vec())?;
    let [texts @ .., amounts] = &columns[..] else { return Ok(None) };
    let texts: Vec<_> = texts.iter().map(|texts| each_as_text(texts, |text| text.map(String::from))).try_collect()?;
    let ([parameters, tables, by, keys, values], Some(amounts)) =
        (&texts[..], amounts.as_primitive_opt::<Float64Type>())
    else {
        return Ok(None);
    };
    let row = |at: usize| Row {
        parameter: parameters[at].clone().unwrap_or_default(),
        by: by[at].clone().map(|column| GroupColumn { table: tables[at].clone(), column }),
        key: keys[at].clone(),
        value: values[at].clone(),
        amount: amounts.value(at),
    };
    Ok(Some((0..amounts.len()).map(row).collect()))
}
