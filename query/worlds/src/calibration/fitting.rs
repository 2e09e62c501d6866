//! From labelled rows to a stored calibration.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use itertools::Itertools;
use marginalia_base::{Code, Control, Result};
use marginalia_grounding::ColumnId;
use marginalia_planner::tables::RowSet;
use marginalia_sampler::calibration::{self, Design, Label, Labelled, Misfit};
use marginalia_schema::{Catalog, Dependencies, Table};
use marginalia_values::show_value;

use super::groups::{self, each_as_text};
use super::settled::Thinning;
use super::{Basis, Calibrations, ColumnCalibration, Entry, GroupColumn, Scheme, group_shares, stored};
use crate::graph::Graph;
use crate::request::is_read;
use crate::worlds::Worlds;

/// Whole units of one column, and a catalog in which neither its evidence nor its weights know their true values.
pub struct LabelledRows {
    pub catalog: Catalog,
    /// A row, and its true value's place in the column's domain, or the size of its true cluster.
    pub labels: Vec<(u32, u32)>,
    /// Rows of one true cluster err together, so they are one unit. It gives one of them for each.
    pub firsts: HashMap<u32, u32>,
}

/// The table that holds the calibration of a column of `table`.
pub fn fit(
    worlds: &Worlds,
    (table, column): (&Table, usize),
    (basis, scheme): (Basis, Scheme),
    samples: &[LabelledRows],
    control: &Control,
) -> Result<Table> {
    let (id, catalog) = (ColumnId::new(table, column), worlds.catalog());
    let neutral = Arc::new(scheme.neutral(table, column));
    let start = || ColumnCalibration { basis, scheme: scheme.clone(), calibration: neutral.clone() };
    // The folds of training have other weights, so nothing that is grounded serves them.
    let earlier = if basis == Basis::Sample { worlds.graph_of([id], None, control)? } else { Arc::default() };
    let (mut components, mut units, mut thinning) = (Vec::new(), HashMap::default(), Thinning::default());
    for LabelledRows { catalog, labels, firsts } in samples {
        let network = Dependencies::new(catalog).of([table.name.as_str()]);
        let graph = Graph::new(worlds.store(), &network, &earlier, None, control)?;
        let reads = vec![(id, Arc::new(labels.iter().map(|&(row, _)| row).collect::<RowSet>()))];
        graph.must_draw(&reads)?;
        let all = graph.shards_of(&reads).into_iter().flat_map(|shard| &shard.components);
        let ground = all.filter(|component| is_read(&component.ranges, &reads)).map(|it| it.ground.clone()).collect();
        let entry = Entry::new(catalog, catalog.table(&table.name)?, column, start())?;
        let truths: HashMap<u32, u32> = labels.iter().copied().collect();
        if table.columns[column].is_cluster() {
            let all = graph.shards.iter().flat_map(|shard| &shard.components).map(|it| &*it.ground);
            thinning = Thinning::new(all, &truths.keys().copied().collect(), table.row_count())?;
        }
        let of_rows = units.len() as u64;
        for component in Calibrations(vec![(id, entry.into())]).apply(catalog, ground)? {
            let (cells, mut labels) = (component.cells().collect_vec(), vec![None; component.len()]);
            for (own, variable) in
                component.calibrated.iter().flat_map(|it| it.variables.clone().map(move |at| (it, at)))
            {
                let (_, row) = cells[variable as usize];
                let Some(&value) = truths.get(&row) else { continue };
                let first = firsts.get(&row).copied().unwrap_or(row);
                let key = if scheme.unit.is_some() { own.groups[0] } else { of_rows << 32 | u64::from(first) };
                let next = units.len() as u32;
                labels[variable as usize] = Some(Label { unit: *units.entry(key).or_insert(next), value });
            }
            components.push((component, labels));
        }
    }

    let shares: Vec<_> = scheme.columns().map(|by| group_shares(catalog, table, &by)).try_collect()?;
    let (sampled, all) = match scheme.unit {
        Some(_) => (units.len(), shares[0].len()),
        None => (samples.iter().map(|sample| sample.labels.len()).sum(), table.row_count()),
    };
    // Answers after training are mostly about text that comes later.
    let sampled_share = if basis == Basis::Sample { sampled as f64 / all as f64 } else { 0.0 };
    let design = Design { units: units.len(), sampled_share, shares, seed: neutral.stream };
    let mut credit = 0.0;
    let subgraphs: Vec<_> = components.iter().map(|(component, _)| component.subgraph()).try_collect()?;
    let labelled = components.iter().zip(&subgraphs).map(|((component, labels), subgraph)| Labelled {
        graph: thinning.graph(subgraph, &mut credit),
        calibrated: component.calibrated.to_vec(),
        labels: Vec::clone(labels),
    });
    let fitted = calibration::fit((*neutral).clone(), &labelled.collect_vec(), &design, &|| control.check().is_err());
    let explain = |misfit| match misfit {
        Misfit::Failure(number, failure) => subgraphs[number].explain(&failure, &samples[0].catalog),
        Misfit::OutOfReach(_) if table.columns[column].is_cluster() => Code::DATA_EXCEPTION
            .error("the model rules out the number of clusters that the sample shows")
            .with_hint("Compare other columns, or train on true clusters."),
        Misfit::OutOfReach(value) => {
            let value = table.columns[column].domain().map(|domain| show_value(domain, value as usize));
            let message = format!("the model rules out what the sample shows of {}", value.unwrap_or_default());
            Code::DATA_EXCEPTION
                .error(message)
                .with_hint("Give true values a chance: soften the weights that forbid them.")
        }
    };
    let calibration = control.check().and(fitted.map_err(explain))?;

    let known = calibration.groupings.iter().filter(|grouping| !grouping.is_unit);
    let names =
        scheme.by.iter().zip(known).map(|(by, it)| names(catalog, table, by, it.groups.keys().copied().collect()));
    let names: Vec<_> = names.try_collect()?;
    stored::write(&ColumnCalibration { calibration: calibration.into(), ..start() }, &names, table, column, control)
}

/// The text of some groups' keys.
fn names(catalog: &Catalog, table: &Table, by: &GroupColumn, mut keys: HashSet<u64>) -> Result<HashMap<u64, String>> {
    let owner = by.table.as_ref().map_or(Ok(table), |name| catalog.table(name).map(Arc::as_ref))?;
    let (position, mut names) = (groups::certain(owner, &by.column)?, HashMap::default());
    for segment in owner.segments() {
        each_as_text(&segment.column(position)?, |text| {
            let key = groups::key(text);
            names.extend(text.filter(|_| keys.remove(&key)).map(|text| (key, text.to_owned())));
        })?;
        if keys.is_empty() {
            break;
        }
    }
    Ok(names)
}
