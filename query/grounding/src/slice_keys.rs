//! Finding a factor's slice keys in its plan.

use itertools::Itertools;
use marginalia_algebra::{JoinKind, Node, Operator};
use marginalia_planner::tables::StoredColumn;
use marginalia_planner::{Leaf, Scan};

/// Columns on which the rows that meet in a term agree. It covers every uncertain leaf below its node.
#[derive(Clone)]
pub struct SliceKey {
    /// Leaves, and the column of each one's table.
    pub columns: Vec<(usize, usize)>,
    /// The node's columns that hold it.
    outputs: Vec<usize>,
}

impl SliceKey {
    pub fn column(&self, leaf: usize) -> Option<usize> {
        self.columns.iter().find(|(own, _)| *own == leaf).map(|(_, column)| *column)
    }
}

/// For each leaf of a plan, its scan if it is one.
pub type Scans<'a> = [Option<&'a Scan>];

pub fn slice_keys(root: &Node, leaves: &[Leaf]) -> Vec<SliceKey> {
    let scans = leaves.iter().map(Leaf::scan).collect_vec();
    branches(root, &scans).into_iter().flat_map(|branch| keys(branch, &scans)).collect()
}

pub fn is_uncertain(leaf: &Leaf) -> bool {
    leaf.scan().is_some_and(|scan| scan.uncertain.is_some())
}

fn varies(node: &Node, scans: &Scans) -> bool {
    node.leaves().into_iter().filter_map(|leaf| scans[leaf]).any(|scan| scan.uncertain.is_some())
}

/// The branches of a union at the top of a factor add their weights apart, so each may have keys of its own.
fn branches<'a>(node: &'a Node, scans: &Scans) -> Vec<&'a Node> {
    let varying: Vec<&Node> = node.inputs.iter().filter(|input| varies(input, scans)).collect();
    let below = match &node.operator {
        Operator::Union => return node.inputs.iter().flat_map(|input| branches(input, scans)).collect(),
        Operator::Filter(_) | Operator::Project(_) | Operator::Unnest(_) => branches(&node.inputs[0], scans),
        Operator::Join(join) if join.kind == JoinKind::Inner && varying.len() == 1 => branches(varying[0], scans),
        _ => Vec::new(),
    };
    if below.len() > 1 { below } else { vec![node] }
}

/// Those of one node.
pub fn keys(node: &Node, scans: &Scans) -> Vec<SliceKey> {
    let of_input = |input: usize| keys(&node.inputs[input], scans);
    let both = |a: &SliceKey, b: &SliceKey, outputs| SliceKey {
        columns: [a.columns.clone(), b.columns.clone()].concat(),
        outputs,
    };
    // The node's columns that repeat a key of one of its inputs.
    let passed = |input: usize, key: &SliceKey| -> Vec<usize> {
        let repeats = |column: &usize| {
            node.sources(*column).iter().any(|source| source.0 == input && key.outputs.contains(&source.1))
        };
        (0..node.types.len()).filter(repeats).collect()
    };
    let alone =
        |input: usize| of_input(input).into_iter().map(move |key| SliceKey { outputs: passed(input, &key), ..key });
    match &node.operator {
        Operator::Leaf(leaf) => scans[*leaf].map_or(Vec::new(), |Scan { stored, columns, .. }| {
            let certain = columns.iter().copied().filter(|&column| !stored.is_uncertain(column));
            let key = |column| SliceKey {
                columns: vec![(*leaf, column)],
                outputs: columns.iter().positions(|&own| own == column).collect(),
            };
            certain.chain(stored.position(StoredColumn::RowNumber)).unique().map(key).collect()
        }),
        Operator::Filter(_) | Operator::Project(_) | Operator::Unnest(_) => alone(0).collect(),
        Operator::Union => {
            let common = |(a, b): (SliceKey, SliceKey)| {
                both(&a, &b, a.outputs.iter().copied().filter(|column| b.outputs.contains(column)).collect())
            };
            let unite = |all: Vec<SliceKey>, next: Vec<SliceKey>| {
                all.into_iter().cartesian_product(next).map(common).filter(|key| !key.outputs.is_empty()).collect()
            };
            (0..node.inputs.len()).map(of_input).reduce(unite).unwrap_or_default()
        }
        Operator::Join(join) => {
            let meet = |(a, b): &(SliceKey, SliceKey)| {
                join.keys.iter().any(|(left, right)| a.outputs.contains(left) && b.outputs.contains(right))
            };
            let shared = of_input(0).into_iter().cartesian_product(of_input(1)).filter(meet);
            let mut keys: Vec<SliceKey> =
                shared.map(|(a, b)| both(&a, &b, [passed(0, &a), passed(1, &b)].concat())).collect();
            keys.extend((!varies(&node.inputs[1], scans)).then(|| alone(0)).into_iter().flatten());
            keys.extend(
                (!varies(&node.inputs[0], scans) && join.kind == JoinKind::Inner)
                    .then(|| alone(1))
                    .into_iter()
                    .flatten(),
            );
            keys.truncate(64);
            keys
        }
        Operator::Aggregate(_) | Operator::Spans | Operator::Window(_) => {
            alone(0).filter(|key| !key.outputs.is_empty()).collect()
        }
        Operator::EachWorld(_) => Vec::new(),
    }
}
