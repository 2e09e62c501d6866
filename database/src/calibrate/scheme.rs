//! What a sample's units are, and by which columns its errors may differ.

use foldhash::HashSet;
use itertools::Itertools;
use marginalia_base::{Code, Result};
use marginalia_dialect::walk::contains_anywhere;
use marginalia_dialect::{TrainingTarget, ast, normalize};
use marginalia_schema::{Catalog, Table};
use marginalia_worlds::calibration::units::default_unit;
use marginalia_worlds::calibration::{GroupColumn, certain, group_keys, group_shares};

use super::sample::Sample;
use crate::execution::Execution;

/// Of a column that groups rows unasked.
const MOST_GROUPS: usize = 32;
const MOST_COLUMNS: usize = 8;
/// A column with a group that a random sample would miss only this rarely tells which rows were labelled.
const UNLIKELY: f64 = 1e-3;

pub fn unit(table: &Table, named: Option<&str>) -> Result<Option<String>> {
    let Some(name) = named else { return Ok(default_unit(table)) };
    Ok((table.primary_key != [certain(table, name)?]).then(|| name.to_owned()))
}

/// Those that are `named`, between commas, and then those with few values.
pub fn groups(
    execution: &Execution,
    sample: &Sample,
    target: &TrainingTarget,
    named: &str,
) -> Result<Vec<GroupColumn>> {
    let candidates = candidates(execution.catalog(), sample);
    let mut chosen = Vec::new();
    for name in named.split(',').map(str::trim).filter(|name| !name.is_empty()) {
        let by = find(execution.catalog(), sample.table, &candidates, name)?;
        if target.assignments.iter().any(|(_, truth)| mentions(truth, &by.column))
            || Some(name) == sample.unit.as_deref()
        {
            let message = format!("column \"{name}\" holds the true values or the units, so it cannot group rows");
            return Err(Code::INVALID_PARAMETER_VALUE.error(message));
        }
        chosen.push(by);
    }
    let (expressions, most) =
        (target.assignments.iter().map(|(_, it)| it).chain(&target.condition), chosen.len() + MOST_COLUMNS);
    for by in candidates {
        execution.control.check()?;
        let is_mentioned = expressions.clone().any(|expression| mentions(expression, &by.column));
        if chosen.len() < most && !is_mentioned && divides(execution.catalog(), sample, &by)? {
            chosen.push(by);
        }
    }
    Ok(chosen.into_iter().unique_by(GroupColumn::to_string).collect())
}

/// The certain columns of the table, and of each table whose primary key is its unit or whose rows its units come of.
fn candidates(catalog: &Catalog, sample: &Sample) -> Vec<GroupColumn> {
    let derivation = catalog.models.values().find_map(|model| model.derived.get(&sample.table.name));
    let source =
        derivation.filter(|it| it.partition_as.as_deref() == Some(sample.unit.as_slice())).map(|it| &it.source);
    let is_of_documents = |table: &&Table| {
        let is_users = Catalog::split_name(&table.name).0 == "public"
            && !catalog.models.values().any(|model| model.tables().contains(&table.name));
        let is_keyed = matches!(table.primary_key[..], [key] if Some(&table.columns[key].name) == sample.unit.as_ref());
        is_users && is_keyed || source == Some(&table.name)
    };
    let mut candidates = Vec::new();
    for table in [sample.table].into_iter().chain(catalog.tables.values().map(|it| &**it).filter(is_of_documents)) {
        let owner = (table.name != sample.table.name).then(|| table.name.clone());
        let columns = table.columns.iter().filter(|it| !it.is_uncertain() && Some(&it.name) != sample.unit.as_ref());
        candidates.extend(columns.map(|column| GroupColumn { table: owner.clone(), column: column.name.clone() }));
    }
    candidates
}

fn find(catalog: &Catalog, table: &Table, candidates: &[GroupColumn], name: &str) -> Result<GroupColumn> {
    if let Some(known) = candidates.iter().find(|by| by.column == name) {
        return Ok(known.clone());
    }
    let qualified = name.split_once('.').filter(|(owner, _)| catalog.tables.contains_key(*owner));
    let (owner, column) = qualified.unwrap_or((&table.name, name));
    certain(catalog.table(owner)?, column)?;
    Ok(GroupColumn { table: (owner != table.name).then(|| owner.to_owned()), column: column.to_owned() })
}

fn mentions(expression: &ast::Expr, column: &str) -> bool {
    contains_anywhere(expression, |part| match part {
        ast::Expr::Identifier(name) => normalize(name) == column,
        ast::Expr::CompoundIdentifier(names) => names.last().is_some_and(|name| normalize(name) == column),
        _ => false,
    })
}

/// Whether a column has few groups, which the sample shows as a random one would, and is no copy of the true values.
fn divides(catalog: &Catalog, sample: &Sample, by: &GroupColumn) -> Result<bool> {
    let (mut keys, mut distinct) = (Vec::new(), HashSet::default());
    for (segment, own) in sample.table.segments().iter().zip(group_keys(catalog, sample.table, by)?) {
        let own = own?;
        distinct.extend(own.iter().enumerate().filter(|(at, _)| segment.is_live(*at)).map(|(_, &key)| key).dedup());
        if distinct.len() > MOST_GROUPS {
            return Ok(false);
        }
        keys.extend(own);
    }
    let pairs: HashSet<(u64, u32)> = sample.labels.iter().map(|&(row, value)| (keys[row as usize], value)).collect();
    let (seen, units) = (pairs.iter().map(|&(key, _)| key).collect::<HashSet<u64>>(), sample.units() as f64);
    let is_truth = pairs.len() == seen.len() && pairs.iter().map(|&(_, value)| value).all_unique();
    let is_missed = |(key, share): (&u64, &f64)| !seen.contains(key) && (1.0 - share).powf(units) < UNLIKELY;
    Ok(seen.len() > 1 && !is_truth && !group_shares(catalog, sample.table, by)?.iter().any(is_missed))
}
