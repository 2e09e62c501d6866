//! The rows that a statement of the form of `TRAIN` selects, and their true values.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, new_null_array};
use datafusion::arrow::compute::{filter, is_not_null};
use datafusion::arrow::row::{RowConverter, SortField};
use foldhash::HashMap;
use itertools::Itertools;
use marginalia_base::{Code, Control, Result};
use marginalia_dialect::walk::contains_anywhere;
use marginalia_dialect::{TrainingTarget, quote_table};
use marginalia_grounding::{ColumnId, Target};
use marginalia_schema::{Catalog, Table};
use marginalia_worlds::calibration::units::default_unit;

use crate::execution::Execution;
use crate::select::{Select, observed_argument};
use crate::write;

pub struct Selection {
    pub tables: Vec<Selected>,
    pub targets: Vec<Target>,
    /// Whether true values are read from evidence.
    pub reads_evidence: bool,
}

/// What is selected of one table.
pub struct Selected {
    /// As the user has it.
    pub table: Arc<Table>,
    /// They ascend.
    pub rows: Vec<u32>,
    /// Each column's position, and its true value in each of the rows, which may be NULL.
    pub columns: Vec<(usize, ArrayRef)>,
    /// That of each of the rows, if the table has documents.
    pub documents: Option<Vec<Document>>,
}

#[derive(Clone, Copy)]
pub struct Document {
    /// Counted from 0, in the order of the table's rows.
    pub number: u32,
    /// Whether all its rows are selected, and have all their true values.
    pub is_whole: bool,
}

/// Two catalogs that number their rows alike: with the selected cells free, and with their true values as evidence.
pub struct Catalogs {
    pub free: Catalog,
    pub labelled: Catalog,
    /// For each table of the selection, the numbers that its selected rows have in them.
    pub rows: Vec<Vec<u32>>,
}

/// What becomes of the rows that are not selected.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Others {
    Deleted,
    Kept,
}

impl Selection {
    /// `verb` is the statement's first word.
    pub fn new(execution: &Execution, targets: &[TrainingTarget], verb: &str) -> Result<Selection> {
        if let Some(table) = targets.iter().map(|target| &target.table).duplicates().next() {
            let error = Code::SYNTAX_ERROR.error(format!("{verb} names table \"{table}\" twice"));
            return Err(error.with_hint("List its columns after one SET."));
        }
        let mut selection = Selection { tables: Vec::new(), targets: Vec::new(), reads_evidence: false };
        targets.iter().try_for_each(|target| selection.add(execution, target, verb))?;
        Ok(selection)
    }

    fn add(&mut self, execution: &Execution, target: &TrainingTarget, verb: &str) -> Result<()> {
        let table = Arc::clone(execution.catalog().table(&target.table)?);
        let action = verb.to_lowercase();
        let positions = table.positions(target.assignments.iter().map(|(column, _)| column))?;
        if let Some(column) = positions.iter().map(|&at| &table.columns[at]).find(|column| !column.is_uncertain()) {
            let message = format!("column \"{}\" is not uncertain, so there is nothing to {action}", column.name);
            return Err(Code::WRONG_OBJECT_TYPE
                .error(message)
                .with_hint(format!("Write {verb} table SET uncertain_column = true_value.")));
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
                Code::DATA_EXCEPTION.error(format!("there is nothing to {action} on in \"{}\": {cause}", table.name))
            );
        }
        for (&position, expression) in positions.iter().zip(expressions) {
            let query = Select::empty(&format!("FROM {}", quote_table(&table.name)))?.columns([expression]).query(None);
            self.targets.push(Target { column: ColumnId::new(&table, position), query });
            self.reads_evidence |= contains_anywhere(expression, |part| observed_argument(part).is_some());
        }
        let mut selected =
            Selected { table, rows, columns: positions.into_iter().zip(values).collect(), documents: None };
        selected.documents = selected.find_documents()?;
        self.tables.push(selected);
        Ok(())
    }

    pub fn true_values(&self) -> usize {
        self.tables.iter().map(|selected| selected.cells().count()).sum()
    }

    /// Whether the true values were chosen with the model in view: they are its evidence, or most are in documents that
    /// are only partly labelled.
    pub fn is_corrections(&self) -> bool {
        let scattered = |selected: &Selected| selected.cells().filter(|&(_, at)| !selected.is_whole(at)).count();
        self.reads_evidence || 2 * self.tables.iter().map(scattered).sum::<usize>() > self.true_values()
    }

    /// A table with a cluster column to set loses its other rows in any case, since their clusters are unknown.
    pub fn catalogs(&self, catalog: &Catalog, others: Others, control: &Control) -> Result<Catalogs> {
        let mut catalogs = Catalogs { free: catalog.clone(), labelled: catalog.clone(), rows: Vec::new() };
        for Selected { table, rows, columns, .. } in &self.tables {
            let (mut free, mut rows) = (Table::clone(table), rows.clone());
            if others == Others::Deleted || columns.iter().any(|(position, _)| table.columns[*position].is_cluster()) {
                free.delete(&table.live_rows().filter(|row| rows.binary_search(row).is_err()).collect_vec())?;
                rows = free.live_rows().collect();
            }
            let nulls =
                columns.iter().map(|(position, values)| (*position, new_null_array(values.data_type(), rows.len())));
            let mut labelled = free.clone();
            labelled.update(&rows, columns, control)?;
            free.update(&rows, &nulls.collect_vec(), control)?;
            catalogs.free.put_table(free);
            catalogs.labelled.put_table(labelled);
            catalogs.rows.push(rows);
        }
        Ok(catalogs)
    }
}

impl Selected {
    /// Each cell that has a true value, by its places among `columns` and `rows`.
    pub fn cells(&self) -> impl Iterator<Item = (usize, usize)> {
        self.columns.iter().enumerate().flat_map(|(column, (_, values))| {
            let nulls = values.logical_nulls();
            (0..values.len())
                .filter(move |&at| nulls.as_ref().is_none_or(|it| it.is_valid(at)))
                .map(move |at| (column, at))
        })
    }

    /// Whether the unit of one of `rows` is labelled in full, given that this row has a true value.
    pub fn is_whole(&self, at: usize) -> bool {
        self.documents.as_ref().is_none_or(|documents| documents[at].is_whole)
    }

    fn find_documents(&self) -> Result<Option<Vec<Document>>> {
        let table = &self.table;
        let Some(position) = default_unit(table).map(|unit| table.position(&unit)).transpose()? else {
            return Ok(None);
        };
        let live = table.live_rows().collect_vec();
        let keys = table.gather(position, &live)?;
        let keys = RowConverter::new(vec![SortField::new(keys.data_type().clone())])?.convert_columns(&[keys])?;
        let (mut numbers, mut by_row) = (HashMap::default(), vec![0; table.row_slots() as usize]);
        let mut unlabelled = Vec::new();
        for (key, &row) in keys.iter().zip(&live) {
            let number = *numbers.entry(key).or_insert(unlabelled.len());
            unlabelled.resize(numbers.len(), 0);
            unlabelled[number] += self.columns.len();
            by_row[row as usize] = number;
        }
        self.cells().for_each(|(_, at)| unlabelled[by_row[self.rows[at] as usize]] -= 1);
        let document = |number: usize| Document { number: number as u32, is_whole: unlabelled[number] == 0 };
        Ok(Some(self.rows.iter().map(|&row| document(by_row[row as usize])).collect()))
    }
}

/// From any names of the rows' clusters, the key of the first row in each.
fn as_evidence(table: &Table, rows: &[u32], names: &ArrayRef) -> Result<ArrayRef> {
    let converter = RowConverter::new(vec![SortField::new(names.data_type().clone())])?;
    let (names, mut firsts) = (converter.convert_columns(std::slice::from_ref(names))?, HashMap::default());
    let rows = names.iter().zip(rows).map(|(name, &row)| *firsts.entry(name).or_insert(row)).collect_vec();
    table.gather(table.primary_key[0], &rows)
}
