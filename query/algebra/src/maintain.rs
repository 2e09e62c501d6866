//! Keeping an answer up to date: `Q(w') = Q(w) - Q(w | keys) + Q(w' | keys)`.
//!
//! The same rule serves when the sampler has moved the worlds and when a user has written to a table: either way some
//! rows of the leaves have other weights. Filters, projections and unions pass those changes on. A join or an aggregate
//! is computed again, before and after, for just the keys that the changes hold. The view keeps counts, because a union
//! of sets cannot be undone, and keeps them only for its result and for the input of each aggregate.

use arrow::array::{Array, ArrayRef};
use arrow::compute::concat;
use marginalia_base::Result;

use crate::evaluate::{evaluate, linear, stream};
use crate::{
    Chunk, Consolidated, Context, Counts, Keys, Leaves, Multiplicity, Node, Operator, Stream, Weight, take_columns,
};

/// A fingerprint and a number, in a hash table that is two thirds full.
const INDEX_BYTES_PER_ROW: usize = 36;

type Rows<'a> = Stream<'a, Counts<'a>>;

/// The leaves of one plan at two moments.
pub trait Changes<'a> {
    fn before(&self) -> &dyn Leaves<'a, Counts<'a>>;

    fn after(&self) -> &dyn Leaves<'a, Counts<'a>>;

    /// The rows of a leaf that may differ, as they were and as they are.
    fn changed(&self, leaf: usize) -> Result<[Rows<'a>; 2]>;
}

/// A plan's result in one batch of worlds.
pub struct MaintainedView {
    /// The input of each aggregate, inner ones first, and last the result.
    kept: Vec<Kept>,
}

impl MaintainedView {
    pub fn new<'a>(root: &'a Node, leaves: &dyn Leaves<'a, Counts<'a>>, context: &'a Context) -> Result<Self> {
        let aggregates = aggregates(root);
        let mut kept = Vec::new();
        for node in aggregates.iter().map(|aggregate| &aggregate.inputs[0]).chain([root]) {
            let leaves = WithKept { leaves, aggregates: &aggregates, kept: &kept, pending: &[], context };
            let rows = evaluate(node, &leaves, Multiplicity::Bag, context)?;
            kept.push(Kept::new(&rows)?);
        }
        Ok(MaintainedView { kept })
    }

    /// Moves the view to `changes.after()`. The plan has the shape of the one that the view was made with.
    pub fn update<'a>(&mut self, root: &'a Node, changes: &dyn Changes<'a>, context: &'a Context) -> Result<()> {
        let mut update = Update { changes, aggregates: aggregates(root), kept: &self.kept, pending: vec![], context };
        let result = update.change(root)?;
        let pending = update.pending;
        self.kept.iter_mut().zip(pending.iter().chain([&result])).try_for_each(|(kept, change)| kept.add(change))
    }

    pub fn bytes(&self) -> usize {
        self.kept.iter().map(|kept| kept.bytes).sum()
    }

    /// Among them may be rows that have since left every world.
    pub fn rows(&self) -> (&[ArrayRef], &[Counts<'static>]) {
        let result = self.kept.last().expect("the result is kept");
        (&result.columns, &result.rows.values)
    }
}

struct Kept {
    rows: Consolidated<Counts<'static>>,
    columns: Vec<ArrayRef>,
    /// As of the last sweep.
    bytes: usize,
    changes_since_sweep: usize,
}

impl Kept {
    fn new(rows: &Chunk<Counts>) -> Result<Self> {
        let types: Vec<_> = rows.columns.iter().map(|column| column.data_type().clone()).collect();
        let mut kept =
            Kept { rows: Consolidated::verbatim(&types), columns: Vec::new(), bytes: 0, changes_since_sweep: 0 };
        kept.merge(rows)?;
        kept.bytes = kept.columns.iter().map(|column| column.get_array_memory_size()).sum::<usize>()
            + kept.rows.values.iter().map(|counts| INDEX_BYTES_PER_ROW + counts.bytes()).sum::<usize>();
        Ok(kept)
    }

    /// Rows that have left every world are swept out once they could be half of all, at a constant cost for each change.
    fn add(&mut self, change: &Chunk<Counts>) -> Result<()> {
        self.merge(change)?;
        self.changes_since_sweep += change.len();
        if 2 * self.changes_since_sweep > self.rows.values.len() {
            let rows = Chunk { columns: self.columns.clone(), weights: std::mem::take(&mut self.rows.values) };
            *self = Kept::new(&rows.without_zeros()?)?;
        }
        Ok(())
    }

    fn merge(&mut self, change: &Chunk<Counts>) -> Result<()> {
        let add = |sum: &mut Counts<'static>, more: &Counts| {
            let mut total: Counts = std::mem::replace(sum, Counts::constant(0));
            total.add(more, 1);
            *sum = total.into_owned();
        };
        self.rows.merge(&change.columns, change.weights.iter(), |first| first.clone().into_owned(), add)?;
        self.columns = self.rows.columns()?;
        Ok(())
    }
}

fn aggregates(node: &Node) -> Vec<&Node> {
    let own = matches!(node.operator, Operator::Aggregate(_)).then_some(node);
    node.inputs.iter().flat_map(aggregates).chain(own).collect()
}

struct Update<'u, 'a> {
    changes: &'u dyn Changes<'a>,
    aggregates: Vec<&'a Node>,
    kept: &'u [Kept],
    /// The change to each aggregate's input. They are applied together, so a cancelled update changes nothing.
    pending: Vec<Chunk<Counts<'a>>>,
    context: &'a Context,
}

impl<'a> Update<'_, 'a> {
    fn change(&mut self, node: &'a Node) -> Result<Chunk<Counts<'a>>> {
        let inputs = node.inputs.iter().map(|input| self.change(input)).collect::<Result<Vec<_>>>()?;
        if let Operator::Aggregate(_) = node.operator {
            self.pending.push(inputs[0].clone());
        }
        let change = match &node.operator {
            Operator::Leaf(leaf) => {
                let [before, after] = self.changes.changed(*leaf)?;
                self.context.counted(Stream::concat(vec![before.negated(), after]))
            }
            _ if inputs.iter().all(Chunk::is_empty) => Stream::concat(Vec::new()),
            operator if operator.is_linear() => linear(node, inputs.into_iter().map(Stream::of).collect()),
            Operator::Join(join) => {
                let keys = join.keys.iter().map(|&(left, right)| {
                    let sides: [&dyn Array; 2] = [&inputs[0].columns[left], &inputs[1].columns[right]];
                    Keys::new(left, &concat(&sides)?)
                });
                self.recompute(node, &keys.collect::<Result<Vec<_>>>()?)?
            }
            _ => {
                let keys = node.group_columns().into_iter().map(|column| Keys::new(column, &inputs[0].columns[column]));
                self.recompute(node, &keys.collect::<Result<Vec<_>>>()?)?
            }
        };
        change.consolidate(&node.types, Multiplicity::Bag, self.context)
    }

    fn recompute(&self, node: &'a Node, keys: &[Keys]) -> Result<Rows<'a>> {
        let at = |leaves, pending| {
            let Update { aggregates, kept, context, .. } = self;
            stream(node, &WithKept { leaves, aggregates, kept, pending, context }, Multiplicity::Bag, keys, context)
        };
        Ok(Stream::concat(vec![at(self.changes.before(), &[])?.negated(), at(self.changes.after(), &self.pending)?]))
    }
}

/// Leaves, and the inputs of aggregates as they are kept, with any changes that are pending.
struct WithKept<'u, 'a> {
    leaves: &'u dyn Leaves<'a, Counts<'a>>,
    aggregates: &'u [&'a Node],
    kept: &'u [Kept],
    pending: &'u [Chunk<Counts<'a>>],
    context: &'a Context,
}

impl<'a> Leaves<'a, Counts<'a>> for WithKept<'_, 'a> {
    fn scan(&self, leaf: usize, keys: &[Keys]) -> Result<Rows<'a>> {
        self.leaves.scan(leaf, keys)
    }

    fn kept(&self, reader: &Node, keys: &[Keys]) -> Result<Option<Rows<'a>>> {
        let Some(number) = self.aggregates.iter().position(|&aggregate| std::ptr::eq(aggregate, reader)) else {
            return Ok(None);
        };
        let kept = &self.kept[number];
        let mut parts = vec![matching(&kept.columns, &kept.rows.values, keys)?];
        if let Some(change) = self.pending.get(number) {
            parts.push(matching(&change.columns, &change.weights, keys)?);
        }
        let rows = Stream::concat(parts).consolidate(&reader.inputs[0].types, Multiplicity::Bag, self.context)?;
        Ok(Some(Stream::of(rows)))
    }
}

fn matching<'a>(columns: &[ArrayRef], weights: &[Counts<'a>], keys: &[Keys]) -> Result<Rows<'a>> {
    let mut rows: Vec<u32> = (0..weights.len() as u32).collect();
    for keys in keys {
        let matches = keys.matches(columns)?;
        rows.retain(|&row| matches.value(row as usize));
    }
    let weights = rows.iter().map(|&row| weights[row as usize].clone()).collect();
    Ok(Stream::of(Chunk { columns: take_columns(columns, rows)?, weights }))
}
