//! What a write makes it necessary to ground again.
//!
//! A factor has a *slice key* if all the rows that meet in it agree on some column, such as `doc_id`. A changed row can
//! then only change the terms of its own slice. Starting from the changed rows, the region grows by every factor's
//! slices until it is closed, and so holds whole components, both old and new.

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::logical_expr::ident;
use itertools::Itertools;
use marginalia_planner::tables::{RowSet, Stored, StoredColumn, one_of, stored_scans};
use marginalia_planner::{Leaf, Lowered, Scan};
use marginalia_schema::Catalog;
use marginalia_base::Result;
use marginalia_algebra::{Consolidated, JoinKind, Node, Operator};

use crate::model::Planned;
use crate::{ColumnId, Model};

/// Past either of these, it is quicker to ground everything.
const MOST_KEY_VALUES: usize = 50_000;
const MOST_ROUNDS: usize = 12;

/// The rows to ground.
#[derive(Default)]
pub struct Region(Option<Part>);

#[derive(Default)]
struct Part {
    /// By table. It holds deleted rows too, whose old components must go.
    rows: BTreeMap<String, Arc<RowSet>>,
    /// The factors that it touches, each with the rows that matter of its certain scans, by table and leaf.
    factors: BTreeMap<String, Vec<CertainRows>>,
}

/// A certain scan's table, its leaf, and its rows. `None` is all of them.
type CertainRows = (String, usize, Option<Arc<RowSet>>);

/// The rows that one factor's scans should give.
pub(crate) struct Restriction<'a>(&'a Region, &'a [CertainRows]);

impl Region {
    pub fn everything() -> Self {
        Region(None)
    }

    /// `None` is all of them.
    pub fn rows(&self, table: &str) -> Option<Arc<RowSet>> {
        self.0.as_ref().map(|part| part.rows.get(table).cloned().unwrap_or_default())
    }

    pub fn is_everything(&self) -> bool {
        self.0.is_none()
    }

    /// `None` if the factor has no term here.
    pub(crate) fn restriction(&self, factor: &str) -> Option<Restriction<'_>> {
        let certain = match &self.0 {
            Some(part) => part.factors.get(factor)?.as_slice(),
            None => &[],
        };
        Some(Restriction(self, certain))
    }
}

impl Restriction<'_> {
    /// For one leaf of the lowered plan, or else enough for any scan of the table.
    pub fn apply(&self, stored: &Stored, is_uncertain: bool, leaf: Option<usize>) -> Stored {
        if is_uncertain {
            return stored.within(self.0.rows(&stored.table.name));
        }
        let scans =
            self.1.iter().filter(|(table, own, _)| *table == stored.table.name && leaf.is_none_or(|leaf| leaf == *own));
        let united = scans.map(|(.., rows)| rows.clone()).reduce(|all, rows| {
            let mut all = all?;
            Arc::make_mut(&mut all).unite(&*rows?);
            Some(all)
        });
        stored.within(united.flatten())
    }
}

impl Model<'_> {
    /// The region in which this model's terms may differ from those of an older catalog with no more factors.
    pub fn changes_since(&self, older: &Catalog) -> Result<Region> {
        Ok(Region(self.changed_part(older)?))
    }

    fn changed_part(&self, older: &Catalog) -> Result<Option<Part>> {
        let (catalog, read) = (self.grounder.catalog, self.tables());
        let mut part = Part::default();
        let mut changed = BTreeMap::new();
        for name in catalog.tables.keys().chain(older.tables.keys()).unique() {
            let (new, old) = (catalog.tables.get(name), older.tables.get(name));
            let is_uncertain =
                new.into_iter().chain(old).any(|table| table.columns.iter().any(|column| column.is_uncertain()));
            match (new, old) {
                _ if !is_uncertain && !read.contains(name) => {}
                (Some(new), Some(old)) if Arc::ptr_eq(new, old) => {}
                (Some(new), Some(old)) if new.id == old.id => {
                    drop(changed.insert(name, Arc::new(new.changed_rows(old).into_iter().collect())))
                }
                (Some(new), None) if !read.contains(name) => {
                    drop(changed.insert(name, Arc::new(Stored::new(new.clone()).select(&[])?)))
                }
                _ => return Ok(None),
            }
            if let Some(rows) = changed.get(name).filter(|_| is_uncertain) {
                part.grow(name, rows);
            }
        }

        // Clusters have no slices. If anything that bears on one changed, all of them and their factors are grounded.
        let is_new = |factor: &Planned| !older.factors.contains_key(&factor.name);
        let is_written = |factor: &Planned| factor.tables().any(|table| changed.contains_key(&table));
        let clusters = ColumnId::all(catalog).filter(|(_, table, column)| table.columns[*column].cluster).collect_vec();
        let reads_clusters = |factor: &&Planned| clusters.iter().any(|(id, ..)| factor.columns().contains(id));
        let mut bearing = self.factors.iter().filter(reads_clusters).chain(&self.alongs);
        let reclusters = bearing.any(|factor| is_new(factor) || is_written(factor))
            || clusters.iter().any(|(_, table, _)| changed.contains_key(&table.name));
        for (_, table, _) in clusters.iter().filter(|_| reclusters) {
            part.grow(&table.name, &(0..table.row_slots()).collect());
        }

        let mut sliced = Vec::new();
        for factor in &self.factors {
            let (is_new, is_written) = (is_new(factor) || reclusters && reads_clusters(&factor), is_written(factor));
            if factor.untrained && is_written {
                return Ok(None);
            }
            let lowered = self.grounder.lower(&factor.plan)?;
            if is_new || is_written && !lowered.leaves.iter().any(is_uncertain) {
                for scan in lowered.leaves.iter().filter(|leaf| is_uncertain(leaf)).filter_map(as_scan) {
                    part.grow(&scan.stored.table.name, &scan.stored.select(&scan.conditions)?);
                }
                part.factors.insert(factor.name.clone(), Vec::new());
            } else if !factor.untrained {
                sliced.push((&factor.name, Slicing::new(lowered)));
            }
        }
        for (_, slicing) in &mut sliced {
            for leaf in 0..slicing.leaves.len() {
                for (table, rows) in
                    tables_of(&slicing.leaves[leaf]).iter().filter_map(|table| changed.get_key_value(table))
                {
                    for version in [older, catalog].into_iter().filter_map(|catalog| catalog.tables.get(*table)) {
                        if !slicing.touch(leaf, &Stored::new(version.clone()).within(Some(rows.clone())), &mut part)? {
                            return Ok(None);
                        }
                    }
                }
            }
        }
        for _ in 0..MOST_ROUNDS {
            let before = part.rows.clone();
            for (_, slicing) in &mut sliced {
                for leaf in 0..slicing.leaves.len() {
                    let Some(scan) = as_scan(&slicing.leaves[leaf]).filter(|scan| scan.uncertain.is_some()) else {
                        continue;
                    };
                    let Some(rows) = part.rows.get(&scan.stored.table.name) else { continue };
                    if !slicing.touch(leaf, &scan.stored.within(Some(rows.clone())), &mut part)? {
                        return Ok(None);
                    }
                }
            }
            if !reclusters && clusters.iter().any(|(_, table, _)| part.rows.contains_key(&table.name)) {
                return Ok(None);
            }
            if part.rows == before {
                for (name, mut slicing) in sliced.into_iter().filter(|(_, slicing)| slicing.is_touched) {
                    part.factors.insert(name.clone(), slicing.certain_rows()?);
                }
                return Ok(Some(part));
            }
        }
        Ok(None)
    }
}

impl Part {
    fn grow(&mut self, table: &str, rows: &RowSet) {
        if !rows.is_empty() {
            Arc::make_mut(self.rows.entry(table.to_string()).or_default()).unite(rows);
        }
    }
}

/// One factor's slice keys, and the values of them that the region holds so far.
struct Slicing {
    leaves: Vec<Leaf>,
    keys: Vec<(Key, Option<Consolidated<()>>)>,
    is_touched: bool,
}

/// Columns on which the rows that meet in a term agree. It covers every uncertain leaf below its node.
#[derive(Clone)]
struct Key {
    /// Leaves, and the column of each one's table.
    columns: Vec<(usize, usize)>,
    /// The node's columns that hold it.
    outputs: Vec<usize>,
}

impl Key {
    fn column(&self, leaf: usize) -> Option<usize> {
        self.columns.iter().find(|(own, _)| *own == leaf).map(|(_, column)| *column)
    }
}

impl Slicing {
    fn new(Lowered { root, leaves }: Lowered) -> Self {
        let keys = branches(&root, &leaves)
            .into_iter()
            .flat_map(|branch| keys(branch, &leaves))
            .map(|key| (key, None))
            .collect();
        Slicing { leaves, keys, is_touched: false }
    }

    /// Adds the slices of some rows of a leaf to the region. False if the leaf has no slices, or they are too many.
    fn touch(&mut self, leaf: usize, rows: &Stored, part: &mut Part) -> Result<bool> {
        self.is_touched = true;
        let covering: Vec<usize> =
            (0..self.keys.len()).filter(|&key| self.keys[key].0.column(leaf).is_some()).collect();
        // A certain leaf has fewer keys, so even known values may lead to new rows.
        let (live, mut grew) = (rows.select(&[])?, !is_uncertain(&self.leaves[leaf]));
        let own_row = |&key: &usize| self.is_own_row(&self.keys[key].0);
        let stays_in_its_row = is_uncertain(&self.leaves[leaf]) && covering.iter().any(own_row);
        for &key in &covering {
            let (key, values) = &mut self.keys[key];
            let column = key.column(leaf).expect("it covers the leaf");
            if stays_in_its_row && key.columns.iter().all(|(leaf, _)| is_uncertain(&self.leaves[*leaf])) {
                continue;
            }
            let values = values.get_or_insert_with(|| Consolidated::new(&[rows.field(column).data_type().clone()]));
            let known = values.values.len();
            for (segment, selected) in live.segments() {
                let (columns, count) = rows.read(segment, selected, &[column])?;
                values.merge(&columns, 0..count, drop, |(), _| ())?;
                if values.values.len() > MOST_KEY_VALUES {
                    return Ok(false);
                }
            }
            grew |= values.values.len() > known;
        }
        if let Some(&first) = covering.first().filter(|_| grew && !stays_in_its_row) {
            for (other, _) in self.keys[first].0.columns.clone() {
                if let Some(table) = as_scan(&self.leaves[other])
                    .filter(|scan| scan.uncertain.is_some())
                    .map(|scan| scan.stored.table.clone())
                {
                    part.grow(&table.name, &self.matching(other, &covering)?.expect("the keys have values"));
                }
            }
        }
        Ok(!covering.is_empty())
    }

    /// Whether the key holds each term to one row of one table.
    fn is_own_row(&self, key: &Key) -> bool {
        let scans = key.columns.iter().filter_map(|&(leaf, column)| Some((as_scan(&self.leaves[leaf])?, column)));
        let mut uncertain = scans.filter(|(scan, _)| scan.uncertain.is_some()).map(|(scan, column)| {
            let unique =
                scan.stored.columns[column] == StoredColumn::RowNumber || scan.stored.table.primary_key == [column];
            unique.then_some((scan.stored.table.id, column))
        });
        matches!(uncertain.all_equal_value(), Ok(Some(_)))
    }

    /// A leaf's rows that have one of the known values in each of the keys. `None` if no key says anything of it.
    fn matching(&mut self, leaf: usize, keys: &[usize]) -> Result<Option<Arc<RowSet>>> {
        let Some(Scan { stored, .. }) = as_scan(&self.leaves[leaf]) else { return Ok(None) };
        let mut conditions = Vec::new();
        for &key in keys {
            let (key, values) = &mut self.keys[key];
            let Some(column) = key.column(leaf) else { continue };
            let Some(values) = values else { return Ok(Some(Arc::default())) };
            conditions.push(one_of(ident(stored.field(column).name()), &values.columns()?.remove(0))?);
        }
        Ok(if conditions.is_empty() { None } else { Some(Arc::new(stored.select(&conditions)?)) })
    }

    fn certain_rows(&mut self) -> Result<Vec<CertainRows>> {
        let (all, mut scans) = ((0..self.keys.len()).collect::<Vec<_>>(), Vec::new());
        for leaf in 0..self.leaves.len() {
            if !is_uncertain(&self.leaves[leaf]) {
                let rows = self.matching(leaf, &all)?;
                scans.extend(tables_of(&self.leaves[leaf]).into_iter().map(|table| (table, leaf, rows.clone())));
            }
        }
        Ok(scans)
    }
}

fn as_scan(leaf: &Leaf) -> Option<&Scan> {
    if let Leaf::Scan(scan) = leaf { Some(scan) } else { None }
}

fn is_uncertain(leaf: &Leaf) -> bool {
    as_scan(leaf).is_some_and(|scan| scan.uncertain.is_some())
}

fn tables_of(leaf: &Leaf) -> Vec<String> {
    match leaf {
        Leaf::Scan(scan) => vec![scan.stored.table.name.clone()],
        Leaf::Certain(plan) => stored_scans(plan).into_iter().map(|(_, stored)| stored.table.name.clone()).collect(),
    }
}

fn varies(node: &Node, leaves: &[Leaf]) -> bool {
    match node.operator {
        Operator::Leaf(leaf) => is_uncertain(&leaves[leaf]),
        _ => node.inputs.iter().any(|input| varies(input, leaves)),
    }
}

/// The branches of a union at the top of a factor add their weights apart, so each may have keys of its own.
fn branches<'a>(node: &'a Node, leaves: &[Leaf]) -> Vec<&'a Node> {
    let varying: Vec<&Node> = node.inputs.iter().filter(|input| varies(input, leaves)).collect();
    let below = match &node.operator {
        Operator::Union => return node.inputs.iter().flat_map(|input| branches(input, leaves)).collect(),
        Operator::Filter(_) | Operator::Project(_) | Operator::Unnest(_) => branches(&node.inputs[0], leaves),
        Operator::Join(join) if join.kind == JoinKind::Inner && varying.len() == 1 => branches(varying[0], leaves),
        _ => Vec::new(),
    };
    if below.len() > 1 { below } else { vec![node] }
}

fn keys(node: &Node, leaves: &[Leaf]) -> Vec<Key> {
    let of_input = |input: usize| keys(&node.inputs[input], leaves);
    let both = |a: &Key, b: &Key, outputs| Key { columns: [a.columns.clone(), b.columns.clone()].concat(), outputs };
    // The node's columns that repeat a key of one of its inputs.
    let passed = |input: usize, key: &Key| -> Vec<usize> {
        let repeats = |column: &usize| {
            node.sources(*column).iter().any(|source| source.0 == input && key.outputs.contains(&source.1))
        };
        (0..node.types.len()).filter(repeats).collect()
    };
    let alone = |input: usize| of_input(input).into_iter().map(move |key| Key { outputs: passed(input, &key), ..key });
    match &node.operator {
        Operator::Leaf(leaf) => as_scan(&leaves[*leaf]).map_or(Vec::new(), |Scan { stored, columns, .. }| {
            let certain = columns.iter().copied().filter(|&column| !stored.is_uncertain(column));
            let key = |column| Key {
                columns: vec![(*leaf, column)],
                outputs: columns.iter().positions(|&own| own == column).collect(),
            };
            certain.chain(stored.position(StoredColumn::RowNumber)).unique().map(key).collect()
        }),
        Operator::Filter(_) | Operator::Project(_) | Operator::Unnest(_) => alone(0).collect(),
        Operator::Union => {
            let common = |(a, b): (Key, Key)| {
                both(&a, &b, a.outputs.iter().copied().filter(|column| b.outputs.contains(column)).collect())
            };
            let unite = |all: Vec<Key>, next: Vec<Key>| {
                all.into_iter().cartesian_product(next).map(common).filter(|key| !key.outputs.is_empty()).collect()
            };
            (0..node.inputs.len()).map(of_input).reduce(unite).unwrap_or_default()
        }
        Operator::Join(join) => {
            let meet = |(a, b): &(Key, Key)| {
                join.keys.iter().any(|(left, right)| a.outputs.contains(left) && b.outputs.contains(right))
            };
            let shared = of_input(0).into_iter().cartesian_product(of_input(1)).filter(meet);
            let mut keys: Vec<Key> =
                shared.map(|(a, b)| both(&a, &b, [passed(0, &a), passed(1, &b)].concat())).collect();
            keys.extend((!varies(&node.inputs[1], leaves)).then(|| alone(0)).into_iter().flatten());
            keys.extend(
                (!varies(&node.inputs[0], leaves) && join.kind == JoinKind::Inner)
                    .then(|| alone(1))
                    .into_iter()
                    .flatten(),
            );
            keys.truncate(64);
            keys
        }
        Operator::Aggregate(_) | Operator::Spans => alone(0).filter(|key| !key.outputs.is_empty()).collect(),
        Operator::EachWorld(_) => Vec::new(),
    }
}
