//! The plan that the operators run. Columns are named by position.

use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::compute::SortOptions;
use arrow::datatypes::DataType;
use marginalia_base::Result;

use crate::Multiplicity;

/// A scalar expression: from columns and their number of rows, one column.
pub type Expression = Arc<dyn Fn(&[ArrayRef], usize) -> Result<ArrayRef> + Send + Sync>;

/// A query of ordinary tables: from the columns and number of rows of each input, those of the result.
pub type WorldQuery = Box<dyn Fn(Vec<(Vec<ArrayRef>, usize)>) -> Result<(Vec<ArrayRef>, usize)> + Send + Sync>;

pub struct Node {
    pub operator: Operator,
    pub inputs: Vec<Node>,
    pub types: Vec<DataType>,
    /// What `EXPLAIN` prints for it.
    pub label: String,
}

pub enum Operator {
    /// Rows that the caller supplies, under this number.
    Leaf(usize),
    Filter(Expression),
    Project(Vec<Output>),
    /// `UNION ALL`.
    Union,
    /// A row for each element of a column of lists.
    Unnest(usize),
    Join(Join),
    Aggregate(Aggregate),
    /// Runs of labelled tokens. It reads (document, sentence, kind, position, key, word, begins a run, start, stop), and
    /// gives (document, sentence, kind, first key, last key, text, start, stop).
    Spans,
    Window(Window),
    /// What has no operator here runs once for each distinct state of its inputs.
    EachWorld(WorldQuery),
}

pub enum Output {
    Column(usize),
    Computed(Expression),
}

pub struct Join {
    pub kind: JoinKind,
    /// Columns of the left and the right input that must be equal.
    pub keys: Vec<(usize, usize)>,
    pub null_equals_null: bool,
    /// A further condition, on the left columns followed by the right ones.
    pub condition: Option<Expression>,
    /// Index the left input and stream the right. Only for an inner join.
    pub index_left: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum JoinKind {
    Inner,
    Left,
    Semi,
    Anti,
    /// Each left row, and whether it has a match.
    Mark,
}

/// It gives its input's columns, and then one for each function.
pub struct Window {
    pub partition: Vec<usize>,
    pub order: Vec<(usize, SortOptions)>,
    /// It is given whole partitions, each in order and with its number in a last column. It gives the functions' columns.
    pub query: WorldQuery,
}

/// Groups by the first `keys` columns. With no measure it is `DISTINCT`.
pub struct Aggregate {
    pub keys: usize,
    pub measures: Vec<Measure>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Measure {
    pub function: Function,
    /// `None` counts rows.
    pub column: Option<usize>,
    pub distinct: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Function {
    Count,
    Sum,
    Min,
    Max,
}

impl Operator {
    /// Whether it works row by row, and so takes changes as it takes rows: `Q(R + Δ) = Q(R) + Q(Δ)`.
    pub fn is_linear(&self) -> bool {
        matches!(self, Operator::Filter(_) | Operator::Project(_) | Operator::Union | Operator::Unnest(_))
    }
}

impl Node {
    /// What it needs to know of an input's rows, given what is asked of its own.
    pub fn asks_of(&self, input: usize, asked: Multiplicity) -> Multiplicity {
        match &self.operator {
            Operator::Join(join) if input == 1 && !matches!(join.kind, JoinKind::Inner | JoinKind::Left) => {
                Multiplicity::Set
            }
            Operator::Aggregate(aggregate) => aggregate.multiplicity(),
            Operator::Spans | Operator::Window(_) | Operator::EachWorld(_) => Multiplicity::Bag,
            _ => asked,
        }
    }

    /// The numbers of those below it.
    pub fn leaves(&self) -> Vec<usize> {
        match self.operator {
            Operator::Leaf(leaf) => vec![leaf],
            _ => self.inputs.iter().flat_map(Node::leaves).collect(),
        }
    }

    /// The columns within whose groups the operator works, if it is neither row by row nor a join.
    pub fn group_columns(&self) -> Vec<usize> {
        match &self.operator {
            Operator::Aggregate(aggregate) => (0..aggregate.keys).collect(),
            Operator::Spans => vec![0, 1, 2],
            Operator::Window(window) => window.partition.clone(),
            _ => Vec::new(),
        }
    }

    /// The inputs and their columns whose values an output column repeats, or is joined on. The rows of this node with
    /// given values there depend only on input rows with those values.
    pub fn sources(&self, column: usize) -> Vec<(usize, usize)> {
        match &self.operator {
            Operator::Filter(_) | Operator::Union => (0..self.inputs.len()).map(|input| (input, column)).collect(),
            Operator::Unnest(list) => Vec::from_iter((column != *list).then_some((0, column))),
            Operator::Project(outputs) => match outputs[column] {
                Output::Column(source) => vec![(0, source)],
                Output::Computed(_) => Vec::new(),
            },
            Operator::Join(join) => {
                let keys = join.keys.iter();
                match column.checked_sub(self.inputs[0].types.len()) {
                    None => keys.filter(|key| key.0 == column).map(|key| (1, key.1)).chain([(0, column)]).collect(),
                    Some(right) if join.kind == JoinKind::Inner => {
                        keys.filter(|key| key.1 == right).map(|key| (0, key.0)).chain([(1, right)]).collect()
                    }
                    Some(_) => Vec::new(),
                }
            }
            _ if self.group_columns().contains(&column) => vec![(0, column)],
            _ => Vec::new(),
        }
    }

    /// One line for each node, indented under its reader.
    pub fn explain(&self, depth: usize, lines: &mut Vec<String>) {
        lines.push(format!("{}{}", "  ".repeat(depth), self.label));
        self.inputs.iter().for_each(|input| input.explain(depth + 1, lines));
    }
}
