//! Running a plan: each node becomes a stream over the streams of its inputs.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::time::Duration;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray};
use marginalia_base::{Code, Control, Result};
use marginalia_values::keys::has_key;

use crate::operators::{aggregate, each_world, join, spans, window};
use crate::stream::Sink;
use crate::{Chunk, Multiplicity, Node, Operator, Output, RowIndex, Stream, Weight, fingerprints, take_columns};

/// One list may have millions of elements, and each gets a copy of its row's weight.
const UNNESTED_ROWS: usize = 1 << 14;

/// What one statement's operators share.
pub struct Context {
    pub(crate) control: Control,
    most_rows: usize,
    rows_read: AtomicU64,
    most_pairs: usize,
    pairs: AtomicUsize,
    most_held: AtomicUsize,
    /// Whether rows are sorted wherever the order in which they come could show in a result.
    pub(crate) is_orderly: bool,
}

impl Context {
    /// No operator may hold more than `most_rows` rows.
    pub fn new(control: Control, most_rows: usize) -> Self {
        let (rows_read, pairs, most_held) = Default::default();
        Context { control, most_rows, rows_read, most_pairs: usize::MAX, pairs, most_held, is_orderly: false }
    }

    /// For weights that grow with each row that is added to them: joins may give no more rows than this in all.
    pub fn with_most_pairs(self, most_pairs: usize) -> Self {
        Context { most_pairs, ..self }
    }

    /// For rows that may come in another order each time.
    pub fn orderly(self) -> Self {
        Context { is_orderly: true, ..self }
    }

    pub fn with_timeout(self, timeout: Duration) -> Self {
        Context { control: self.control.with_timeout(Some(timeout)), ..self }
    }

    pub(crate) fn joined(&self, pairs: usize) -> Result<()> {
        if self.pairs.fetch_add(pairs, Ordering::Relaxed) + pairs > self.most_pairs {
            return Err(Code::PROGRAM_LIMIT_EXCEEDED
                .error(format!("its joins give more than the limit of {} rows", self.most_pairs)));
        }
        self.control.check()
    }

    /// The rows that leaves have given so far: the measure of a view's work.
    pub fn rows_read(&self) -> u64 {
        self.rows_read.load(Ordering::Relaxed)
    }

    /// The most rows that any operator has held, or that all joins have given.
    pub fn peak_rows(&self) -> usize {
        self.most_held.load(Ordering::Relaxed).max(self.pairs.load(Ordering::Relaxed))
    }

    /// Fails if the statement should stop, or may not hold this many rows.
    pub fn hold(&self, rows: usize) -> Result<()> {
        self.most_held.fetch_max(rows, Ordering::Relaxed);
        if rows > self.most_rows {
            let message = format!("the query needs more than {} distinct rows in memory at once", self.most_rows);
            let hint = "Select fewer rows or columns, check that each join has a condition, or raise the limit.";
            return Err(Code::OUT_OF_MEMORY.error(message).with_hint(hint));
        }
        self.control.check()
    }

    pub(crate) fn counted<'a, W: Weight + 'a>(&'a self, rows: Stream<'a, W>) -> Stream<'a, W> {
        rows.map(|chunk| {
            self.rows_read.fetch_add(chunk.len() as u64, Ordering::Relaxed);
            self.control.check().map(|()| chunk)
        })
    }
}

/// Only the rows with one of these values in a column are wanted.
#[derive(Clone)]
pub struct Keys {
    pub column: usize,
    /// Distinct. NULL may be among them.
    pub values: ArrayRef,
    index: Arc<RowIndex>,
}

impl Keys {
    pub(crate) fn new(column: usize, values: &ArrayRef) -> Result<Self> {
        let mut index = RowIndex::default();
        let prints = fingerprints([values], values.len())?;
        let firsts = (0..).zip(prints).filter(|&(_, print)| index.insert(print).1).map(|(row, _)| row).collect();
        let values = take_columns(std::slice::from_ref(values), firsts)?.remove(0);
        Ok(Keys { column, values, index: Arc::new(index) })
    }

    pub(crate) fn matches(&self, columns: &[ArrayRef]) -> Result<BooleanArray> {
        let column = &columns[self.column];
        Ok(fingerprints([column], column.len())?.iter().map(|print| self.index.get(print).is_some()).collect())
    }
}

/// Where a plan's leaves get their rows.
pub trait Leaves<'a, W> {
    /// At least the rows that match all of `keys`.
    fn scan(&self, leaf: usize, keys: &[Keys]) -> Result<Stream<'a, W>>;

    /// Those rows of a node's input, if they are kept and need no computing.
    fn kept(&self, _reader: &Node, _keys: &[Keys]) -> Result<Option<Stream<'a, W>>> {
        Ok(None)
    }

    /// All the rows of a node, if they were computed elsewhere.
    fn given(&self, _node: &Node) -> Option<Stream<'a, W>> {
        None
    }
}

/// The distinct rows of the plan, and their weights.
pub fn evaluate<'a, W: Weight + 'a>(
    root: &'a Node,
    leaves: &dyn Leaves<'a, W>,
    multiplicity: Multiplicity,
    context: &'a Context,
) -> Result<Chunk<W>> {
    stream(root, leaves, multiplicity, &[], context)?.consolidate(&root.types, multiplicity, context)
}

/// The rows of the plan, for a sink that asks only where each is present. A row may come more than once.
pub fn evaluate_into<'a, W: Weight + 'a>(
    root: &'a Node,
    leaves: &dyn Leaves<'a, W>,
    context: &'a Context,
    sink: &mut Sink<W>,
) -> Result<()> {
    if context.is_orderly && root.types.iter().any(has_key) {
        return sink(evaluate(root, leaves, Multiplicity::Set, context)?);
    }
    stream(root, leaves, Multiplicity::Set, &[], context)?.drain(&root.types, Multiplicity::Set, context, sink)
}

/// Exactly the rows of `node` that match all of `keys`.
pub(crate) fn stream<'a, W: Weight + 'a>(
    node: &'a Node,
    leaves: &dyn Leaves<'a, W>,
    multiplicity: Multiplicity,
    keys: &[Keys],
    context: &'a Context,
) -> Result<Stream<'a, W>> {
    let input = |input: usize| {
        let sources = keys.iter().flat_map(|keys| node.sources(keys.column).into_iter().map(move |to| (keys, to)));
        let passed = sources.filter(|(_, to)| to.0 == input).map(|(keys, to)| Keys { column: to.1, ..keys.clone() });
        let passed: Vec<Keys> = passed.collect();
        match leaves.kept(node, &passed)? {
            Some(kept) => Ok(kept),
            None => stream(&node.inputs[input], leaves, node.asks_of(input, multiplicity), &passed, context),
        }
    };
    let held =
        |index: usize| input(index)?.consolidate(&node.inputs[index].types, node.asks_of(index, multiplicity), context);
    let rows = match &node.operator {
        _ if let Some(given) = leaves.given(node) => given,
        Operator::Leaf(leaf) => context.counted(leaves.scan(*leaf, keys)?),
        Operator::Filter(_) | Operator::Project(_) | Operator::Union | Operator::Unnest(_) => {
            linear(node, (0..node.inputs.len()).map(input).collect::<Result<_>>()?)
        }
        Operator::Join(on) => {
            let (indexed, probing) = if on.index_left { (0, 1) } else { (1, 0) };
            let index = join::Index::new(on, held(indexed)?)?;
            // Where each row meets several, merging equal rows first costs less than joining them.
            let probe = if index.multiplies() { Stream::of(held(probing)?) } else { input(probing)? };
            probe.flat_map(move |chunk, sink| index.probe(chunk, context, sink))
        }
        Operator::Aggregate(groups) => aggregate::stream(groups, held(0)?, &node.types, context)?,
        Operator::Spans => spans::stream(held(0)?, context)?,
        Operator::Window(functions) => window::stream(functions, held(0)?, context)?,
        Operator::EachWorld(query) => {
            let in_order =
                |index| held(index).and_then(|rows| if context.is_orderly { rows.sorted() } else { Ok(rows) });
            let inputs = (0..node.inputs.len()).map(in_order).collect::<Result<_>>()?;
            each_world::stream(query, inputs, context)
        }
    };
    Ok(keys.iter().cloned().fold(rows, |rows, keys| {
        rows.map(move |chunk| {
            let keep = keys.matches(&chunk.columns)?;
            chunk.filter(&keep)
        })
    }))
}

pub(crate) fn linear<'a, W: Weight + 'a>(node: &'a Node, inputs: Vec<Stream<'a, W>>) -> Stream<'a, W> {
    let rows = Stream::concat(inputs);
    match &node.operator {
        Operator::Filter(condition) => rows.map(|chunk| {
            let keep = condition(&chunk.columns, chunk.len())?;
            chunk.filter(keep.as_boolean())
        }),
        Operator::Project(outputs) => rows.map(|chunk| {
            let column = |output: &Output| match output {
                Output::Column(column) => Ok(chunk.columns[*column].clone()),
                Output::Computed(expression) => expression(&chunk.columns, chunk.len()),
            };
            Ok(Chunk { columns: outputs.iter().map(column).collect::<Result<_>>()?, weights: chunk.weights })
        }),
        Operator::Unnest(list) => rows.flat_map(move |chunk, sink| {
            let lists = chunk.columns[*list].as_list::<i32>();
            let elements = |row: usize| {
                (lists.value_offsets()[row]..lists.value_offsets()[row + 1])
                    .map(move |element| (row as u32, element as u32))
            };
            let others = [&chunk.columns[..*list], &chunk.columns[list + 1..]].concat();
            let mut all = (0..chunk.len()).filter(|&row| lists.is_valid(row)).flat_map(elements).peekable();
            while all.peek().is_some() {
                Control::check_current()?;
                let (rows, elements): (Vec<u32>, Vec<u32>) = all.by_ref().take(UNNESTED_ROWS).unzip();
                let weights = rows.iter().map(|&row| chunk.weights[row as usize].clone()).collect();
                let mut columns = take_columns(&others, rows)?;
                columns.insert(*list, take_columns(std::slice::from_ref(lists.values()), elements)?.remove(0));
                sink(Chunk { columns, weights })?;
            }
            Ok(())
        }),
        _ => rows,
    }
}
