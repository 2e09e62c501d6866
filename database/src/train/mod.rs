//! `TRAIN`: fits the learned factors in a throw-away catalog of the selected rows, and keeps only their weights.

mod options;

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, new_null_array};
use datafusion::arrow::compute::{filter, is_not_null};
use datafusion::arrow::row::{RowConverter, SortField};
use foldhash::HashMap;
use itertools::Itertools;
use marginalia_base::{Code, OptionList, Progress, Result};
use marginalia_dialect::{TrainingTarget, quote_table};
use marginalia_grounding::{ColumnId, Target, Training};
use marginalia_sampler::learn::{Monitor, fit};
use marginalia_schema::{Catalog, Table};

use crate::execution::Execution;
use crate::select::Select;
use crate::write;

/// Replaces the tables of weights in `catalog`, and returns the number of true values.
pub fn execute(
    execution: &Execution,
    catalog: &mut Catalog,
    tables: &[TrainingTarget],
    options: &OptionList,
) -> Result<usize> {
    let (options, control) = (options::parse(options, execution.settings.seed)?, execution.control);
    if let Some(table) = tables.iter().map(|target| &target.table).duplicates().next() {
        let error = Code::SYNTAX_ERROR.error(format!("TRAIN names table \"{table}\" twice"));
        return Err(error.with_hint("List its columns after one SET."));
    }
    let mut selection =
        Selection { free: catalog.clone(), labelled: catalog.clone(), targets: Vec::new(), true_values: 0 };
    tables.iter().try_for_each(|target| selection.add(execution, target))?;
    let Selection { free, labelled, targets, true_values } = selection;

    let snapshot = execution.snapshot.with_catalog(free);
    let training = Training::new(snapshot.grounder(control), &labelled, &targets, execution.parameters)?;
    let progress = |done: u32| {
        control.progress(Progress { task: "training", done: done.into(), total: options.most_steps.into() })
    };
    let fitted = fit(&training.problem, &options, Monitor { progress: &progress, stop: &|| control.check().is_err() });
    let fitted = control.check().and(fitted.map_err(|failure| training.explain(&failure)))?;
    if !fitted.weights.iter().all(|weight| weight.is_finite()) {
        return Err(Code::NUMERIC_VALUE_OUT_OF_RANGE
            .error("the weights overflowed")
            .with_hint("Train WITH a larger l2."));
    }
    if !fitted.mixed {
        control.warning("the chains that sampled the gradient disagreed, so the weights may be off");
    }
    if !fitted.converged {
        control.warning(format!(
            "the weights were still improving after {} iterations; train WITH (iterations = ...) for more",
            fitted.steps
        ));
    }
    for (factor, columns) in training.tables(&fitted.weights)? {
        let table = catalog.table_mut(&Catalog::weights_table(&factor))?;
        table.truncate();
        table.insert(vec![columns], control)?;
    }
    Ok(true_values)
}

/// Two catalogs of only the selected rows: with the trained columns free, and with the true values as their evidence.
struct Selection {
    free: Catalog,
    labelled: Catalog,
    targets: Vec<Target>,
    true_values: usize,
}

impl Selection {
    fn add(&mut self, execution: &Execution, target: &TrainingTarget) -> Result<()> {
        let table = Arc::clone(execution.catalog().table(&target.table)?);
        let positions = table.positions(target.assignments.iter().map(|(column, _)| column))?;
        if let Some(column) = positions.iter().map(|&at| &table.columns[at]).find(|column| !column.is_uncertain()) {
            let message = format!("column \"{}\" is not uncertain, so there is nothing to train", column.name);
            return Err(Code::WRONG_OBJECT_TYPE
                .error(message)
                .with_hint("Write TRAIN table SET uncertain_column = true_value."));
        }
        let expressions = target.assignments.iter().map(|(_, expression)| expression);
        let (mut rows, mut values) =
            write::for_rows(execution, &table, expressions.clone(), target.condition.as_ref())?;
        for at in positions.iter().positions(|&position| table.columns[position].is_cluster()) {
            // A row whose true cluster is unknown is left out.
            let known = is_not_null(&values[at])?;
            rows = std::iter::zip(rows, known.values()).filter_map(|(row, is_known)| is_known.then_some(row)).collect();
            values = values.iter().map(|values| filter(values, &known)).try_collect()?;
        }
        for at in positions.iter().positions(|&position| table.columns[position].is_cluster()) {
            values[at] = as_evidence(&table, &rows, &values[at])?;
        }
        let count: usize = values.iter().map(|values| values.len() - values.logical_null_count()).sum();
        if count == 0 {
            let cause = if rows.is_empty() { "no row is selected" } else { "every true value is NULL" };
            return Err(
                Code::DATA_EXCEPTION.error(format!("there is nothing to train on in \"{}\": {cause}", table.name))
            );
        }
        self.true_values += count;
        let others = table.live_rows().filter(|row| rows.binary_search(row).is_err()).collect_vec();
        let nulls = values.iter().map(|values| new_null_array(values.data_type(), rows.len())).collect_vec();
        for (catalog, values) in [(&mut self.labelled, values), (&mut self.free, nulls)] {
            let (table, changes): (_, Vec<(usize, ArrayRef)>) =
                (catalog.table_mut(&table.name)?, positions.iter().copied().zip(values).collect());
            table.update(&rows, &changes, execution.control)?;
            table.delete(&others)?;
        }
        for (&position, expression) in positions.iter().zip(expressions) {
            let query = Select::empty(&format!("FROM {}", quote_table(&table.name)))?.columns([expression]).query(None);
            self.targets.push(Target { column: ColumnId::new(&table, position), query });
        }
        Ok(())
    }
}

/// From any names of the rows' clusters, the key of the first row in each.
fn as_evidence(table: &Table, rows: &[u32], names: &ArrayRef) -> Result<ArrayRef> {
    let converter = RowConverter::new(vec![SortField::new(names.data_type().clone())])?;
    let (names, mut firsts) = (converter.convert_columns(std::slice::from_ref(names))?, HashMap::default());
    let rows = names.iter().zip(rows).map(|(name, &row)| *firsts.entry(name).or_insert(row)).collect_vec();
    table.gather(table.primary_key[0], &rows)
}
