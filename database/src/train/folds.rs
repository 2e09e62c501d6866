//! Cross-fitting: the true values are dealt to a few folds, and each fold is foretold by weights fitted without it.
//!
//! What is dealt is a *group*, whose true values would give each other away. That is a document, where several are
//! labelled. Otherwise it is a true cluster, or the cells that factors connect, cut into runs if they would fill a fold.

use std::collections::BTreeMap;

use foldhash::HashMap;
use itertools::Itertools;
use marginalia_schema::Catalog;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::labels::Label;
use super::selection::{Selected, Selection};

/// Cells that are cut apart give each fold this many runs.
const RUNS_PER_FOLD: usize = 4;

pub struct Fold {
    /// The user's, with weights that were fitted without the true values of this fold.
    pub catalog: Catalog,
    /// By table, the fold's rows in ascending order: those that have a true value, and are in no partly labelled
    /// document.
    pub held_out: BTreeMap<String, Vec<u32>>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Group {
    Document { table: usize, number: u32 },
    Tied { first: u32, run: usize },
}

/// At most `most` folds, as places among the labels; none if there is only one group. `ties` has, for each label, the
/// first variable of those that it is tied to.
pub fn deal(selection: &Selection, labels: &[Label], ties: &[u32], most: usize, seed: u64) -> Vec<Vec<usize>> {
    if most < 2 {
        return Vec::new();
    }
    let (mut numbers, mut groups) = (HashMap::default(), Vec::<Vec<usize>>::new());
    for (at, group) in groups_of(selection, labels, ties, most).into_iter().enumerate() {
        let number = *numbers.entry(group).or_insert(groups.len());
        groups.resize(numbers.len(), Vec::new());
        groups[number].push(at);
    }
    if groups.len() < 2 {
        return Vec::new();
    }
    let mut folds = vec![Vec::new(); most.min(groups.len())];
    let shuffled =
        groups.into_iter().sorted_by_cached_key(|group| xxh3_64_with_seed(&(group[0] as u64).to_le_bytes(), seed));
    for group in shuffled {
        folds.iter_mut().min_by_key(|fold| fold.len()).expect("there are folds").extend(group);
    }
    folds
}

/// The true values of one row are in one group.
fn groups_of(selection: &Selection, labels: &[Label], ties: &[u32], folds: usize) -> Vec<Group> {
    let has_several = |selected: &Selected| {
        selected.documents.as_ref().is_some_and(|all| !selected.cells().map(|(_, row)| all[row].number).all_equal())
    };
    let documents = selection.tables.iter().map(|it| it.documents.as_ref().filter(|_| has_several(it))).collect_vec();
    let (sizes, mut counts, mut by_row) = (ties.iter().counts(), HashMap::default(), HashMap::default());
    let run_length = labels.len().div_ceil(folds * RUNS_PER_FOLD);
    let group = |(&Label { table, row, .. }, &first): (&Label, &u32)| match documents[table] {
        Some(documents) => Group::Document { table, number: documents[row].number },
        None => *by_row.entry((table, row)).or_insert_with(|| {
            let earlier: &mut usize = counts.entry(first).or_default();
            let run = if sizes[&first] * folds > labels.len() { *earlier / run_length } else { 0 };
            *earlier += 1;
            Group::Tied { first, run }
        }),
    };
    labels.iter().zip(ties).map(group).collect()
}

impl Fold {
    pub fn new<'a>(catalog: Catalog, selection: &Selection, labels: impl Iterator<Item = &'a Label>) -> Fold {
        let mut rows = vec![Vec::new(); selection.tables.len()];
        for label in labels.filter(|label| selection.tables[label.table].is_whole(label.row)) {
            rows[label.table].push(selection.tables[label.table].rows[label.row]);
        }
        let names = selection.tables.iter().map(|selected| selected.table.name.clone());
        let rows = rows.into_iter().map(|rows| rows.into_iter().sorted_unstable().dedup().collect());
        Fold { catalog, held_out: names.zip(rows).collect() }
    }
}
