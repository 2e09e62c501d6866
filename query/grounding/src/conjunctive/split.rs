//! Dividing a conjunctive query's tables and conditions between its skeleton and its tail.

use std::collections::BTreeSet;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, RecordBatch, UInt32Array};
use datafusion::arrow::datatypes::Int64Type;
use datafusion::catalog::MemTable;
use datafusion::common::Column;
use datafusion::datasource::provider_as_source;
use datafusion::functions_aggregate::expr_fn::count;
use datafusion::logical_expr::{BinaryExpr, Expr, LogicalPlan, LogicalPlanBuilder, Operator, lit};
use itertools::Itertools;
use marginalia_base::Result;
use marginalia_planner::tables::{Stored, StoredColumn};
use marginalia_planner::{from_datafusion, project};
use marginalia_schema::Catalog;

use super::query::{Aspect, Conjunctive, Reading, substitute};
use crate::column::ColumnId;
use crate::grounder::Grounder;

/// An uncertain column of one leaf.
#[derive(Clone)]
pub struct Variable {
    pub id: ColumnId,
    pub leaf: usize,
    pub column: Column,
    pub stored: Arc<Stored>,
    pub reading: Option<Reading>,
    domain: ArrayRef,
}

impl Variable {
    /// Its own column, and that which it is compared with if it is a cluster column.
    pub fn columns(&self) -> impl Iterator<Item = &Column> {
        let partner =
            self.reading.iter().filter_map(|it| if let Aspect::With(other) = &it.aspect { Some(other) } else { None });
        [&self.column].into_iter().chain(partner)
    }

    /// The number of the row that one of its columns is read from.
    pub fn row(&self, column: &Column) -> Expr {
        let row = self.stored.position(StoredColumn::RowNumber).expect("every table has it");
        Column::new(column.relation.clone(), self.stored.field(row).name()).into()
    }
}

#[derive(Clone)]
pub struct Split<'a> {
    pub query: &'a Conjunctive,
    pub variables: Vec<Variable>,
    /// Of the skeleton.
    pub leaves: BTreeSet<usize>,
    pub conditions: Vec<Expr>,
    pub signature: Vec<Expr>,
    pub tail_conditions: Vec<Expr>,
}

impl<'a> Split<'a> {
    pub fn new(query: &'a Conjunctive) -> Self {
        let variable = |column: &Column| {
            let leaf = query.leaf_of(column);
            let stored = query.leaves[leaf].stored.clone()?;
            let at = stored.table.position(&column.name).ok()?;
            let reading = query.readings.iter().find(|reading| reading.column == *column).cloned();
            Some(Variable {
                id: ColumnId::new(&stored.table, at),
                leaf,
                column: column.clone(),
                domain: reading.as_ref().map(Reading::domain).or_else(|| stored.domain(at).cloned())?,
                reading,
                stored,
            })
        };
        let read = query.conditions.iter().chain(&query.outputs).flat_map(Expr::column_refs).sorted();
        let read = query.readings.iter().map(|reading| &reading.column).chain(read).unique();
        let variables: Vec<Variable> = read.filter_map(variable).collect();
        let is_variable = |column: &Column| variables.iter().any(|variable| variable.column == *column);
        let (guards, certain): (Vec<&Expr>, Vec<&Expr>) =
            query.conditions.iter().partition(|condition| condition.column_refs().into_iter().any(is_variable));

        // A table of weights is looked up by the cells' values. It belongs to the tail, unless it says which cells meet.
        let is_lookup = |leaf: usize| {
            let neighbours =
                certain.iter().map(|condition| query.leaves_of(condition)).filter(|leaves| leaves.contains(&leaf));
            let is_learned = |stored: &Arc<Stored>| stored.table.name.starts_with(&Catalog::weights_table(""));
            let is_guarded = guards.iter().any(|guard| query.leaves_of(guard).contains(&leaf));
            query.leaves[leaf].stored.as_ref().is_some_and(is_learned)
                || is_guarded && neighbours.flatten().unique().count() <= 2
        };
        let uncertain: BTreeSet<usize> =
            variables.iter().flat_map(Variable::columns).map(|column| query.leaf_of(column)).collect();
        let eligible: BTreeSet<usize> =
            (0..query.leaves.len()).filter(|&leaf| uncertain.contains(&leaf) || !is_lookup(leaf)).collect();
        let links =
            certain.iter().map(|condition| query.leaves_of(condition)).filter(|leaves| leaves.is_subset(&eligible));
        let leaves = connected(uncertain, &links.collect::<Vec<_>>());

        let (conditions, rest): (Vec<&Expr>, Vec<&Expr>) =
            certain.iter().partition(|condition| query.leaves_of(condition).is_subset(&leaves));
        let tail_conditions: Vec<Expr> = rest.into_iter().chain(guards).cloned().collect();
        let needed = tail_conditions.iter().chain(&query.outputs).flat_map(Expr::column_refs).sorted().dedup();
        let signature = needed.filter(|column| leaves.contains(&query.leaf_of(column)) && !is_variable(column));
        let signature = signature.cloned().map(Expr::from).collect();
        Split {
            query,
            variables,
            leaves,
            conditions: conditions.into_iter().cloned().collect(),
            signature,
            tail_conditions,
        }
    }

    pub fn shape(&self) -> Vec<u32> {
        self.variables.iter().map(|variable| variable.domain.len() as u32).collect()
    }

    /// The column of each cell of a term, and the number of its row.
    pub fn cells(&self) -> impl Iterator<Item = (ColumnId, Expr)> {
        self.variables.iter().flat_map(|variable| variable.columns().map(|column| (variable.id, variable.row(column))))
    }

    /// If only rows of one cluster count, and no third table pairs them, then only rows of one block need meet.
    pub fn within_blocks(&self) -> Split<'a> {
        let (mut split, first) = (self.clone(), &self.variables[0]);
        if let Some(Reading { column, blocks, aspect: Aspect::With(other) }) = &first.reading
            && blocks.links.is_some()
            && self.tail_conditions.contains(&column.clone().into())
            && (self.leaves.len() == 2 || self.joined_groups().len() > 1)
        {
            split.conditions.push(blocks.of(first.row(column)).eq(blocks.of(first.row(other))));
        }
        split
    }

    /// The join of some leaves, under those of the conditions that read no others.
    pub fn skeleton(&self, leaves: &BTreeSet<usize>, conditions: &[Expr], outputs: Vec<Expr>) -> Result<LogicalPlan> {
        let own = conditions.iter().filter(|condition| self.query.leaves_of(condition).is_subset(leaves));
        join(leaves.iter().map(|&leaf| self.query.leaves[leaf].plan.clone()), own.cloned(), outputs)
    }

    /// Its rows are a signature's number, the number of each cell's value, and the query's outputs.
    pub fn tail(&self, signatures: &[ArrayRef], signature_count: usize) -> Result<LogicalPlan> {
        let values = |variable: usize| format!("v{variable}");
        // DataFusion crosses tables one left row at a time, and cannot tell the size of a join. So a table that no
        // condition reads, such as a lone weight, comes first.
        let is_read = |leaf: &usize| self.tail_conditions.iter().any(|it| self.query.leaves_of(it).contains(leaf));
        let lookups = (0..self.query.leaves.len()).filter(|leaf| !self.leaves.contains(leaf));
        let (read, unread): (Vec<usize>, Vec<usize>) = lookups.partition(is_read);
        let plan = |leaf: usize| self.query.leaves[leaf].plan.clone();
        let mut tables: Vec<LogicalPlan> = unread.into_iter().map(plan).collect();
        tables.push(numbered("signatures", signatures, signature_count)?);
        tables.extend(read.into_iter().map(plan));
        for (number, Variable { domain, .. }) in self.variables.iter().enumerate() {
            tables.push(numbered(&values(number), std::slice::from_ref(domain), domain.len())?);
        }
        let renamed = |expression: &Expr| {
            substitute(expression, |column| {
                let variable = self.variables.iter().position(|variable| variable.column == *column);
                let signature = self.signature.iter().position(|own| own.try_as_col() == Some(column));
                let signature = signature.map(|at| Column::new(Some("signatures"), format!("c{at}")));
                variable.map(|variable| Column::new(Some(values(variable)), "c0")).or(signature)
            })
        };
        let numbered = ["signatures".into()].into_iter().chain((0..self.variables.len()).map(values));
        let numbers = numbered.map(|table: String| Column::new(Some(table), "number").into());
        join(
            tables,
            self.tail_conditions.iter().map(renamed),
            numbers.chain(self.query.outputs.iter().map(renamed)).collect(),
        )
    }

    /// The sets of leaves that equalities join.
    fn joined_groups(&self) -> BTreeSet<BTreeSet<usize>> {
        let is_equality = |condition: &&Expr| {
            matches!(condition, Expr::BinaryExpr(BinaryExpr { op: Operator::Eq | Operator::IsNotDistinctFrom, .. }))
        };
        let links: Vec<_> =
            self.conditions.iter().filter(is_equality).map(|condition| self.query.leaves_of(condition)).collect();
        self.leaves.iter().map(|&leaf| connected([leaf].into(), &links)).collect()
    }

    /// Leaves that no equality joins are paired each with each. Counting them first makes a refusal quick.
    pub fn refuse_cross_join(&self, grounder: &Grounder) -> Result<()> {
        let (groups, mut pairs) = (self.joined_groups(), 1usize);
        for group in groups.iter().filter(|_| groups.len() > 1) {
            let rows = LogicalPlanBuilder::from(self.skeleton(group, &self.conditions, vec![lit(1)])?);
            let counted = rows
                .aggregate(Vec::<Expr>::new(), [count(lit(1))])
                .and_then(LogicalPlanBuilder::build)
                .map_err(from_datafusion)?;
            for batch in grounder.run(counted)? {
                pairs = pairs.saturating_mul(batch?.column(0).as_primitive::<Int64Type>().value(0) as usize);
            }
        }
        grounder.within_limit(pairs)
    }
}

/// All that the links lead to from the leaves.
pub fn connected<T: Ord + Copy>(mut leaves: BTreeSet<T>, links: &[BTreeSet<T>]) -> BTreeSet<T> {
    while let Some(link) = links.iter().find(|link| !link.is_disjoint(&leaves) && !link.is_subset(&leaves)) {
        leaves.extend(link);
    }
    leaves
}

/// The optimiser turns this into joins, taking next the first table that an equality ties to those before it.
fn join(
    tables: impl IntoIterator<Item = LogicalPlan>,
    conditions: impl Iterator<Item = Expr>,
    outputs: Vec<Expr>,
) -> Result<LogicalPlan> {
    let mut tables = tables.into_iter();
    let first = LogicalPlanBuilder::from(tables.next().expect("there is a variable"));
    let outputs = outputs.into_iter().enumerate().map(|(at, output)| output.alias(format!("o{at}")));
    let joined = tables
        .try_fold(first, LogicalPlanBuilder::cross_join)
        .and_then(|all| all.filter(conditions.fold(lit(true), Expr::and)));
    joined.and_then(|joined| project(joined.build()?, outputs)).map_err(from_datafusion)
}

/// A table of `number`, counting from 0, and the columns as `c0`, `c1` and so on.
fn numbered(name: &str, columns: &[ArrayRef], rows: usize) -> Result<LogicalPlan> {
    let numbers: ArrayRef = Arc::new(UInt32Array::from_iter_values(0..rows as u32));
    let columns = columns.iter().enumerate().map(|(at, column)| (format!("c{at}"), column.clone()));
    let batch = RecordBatch::try_from_iter([("number".to_string(), numbers)].into_iter().chain(columns))?;
    let table = MemTable::try_new(batch.schema(), vec![vec![batch]]).map_err(from_datafusion)?;
    LogicalPlanBuilder::scan(name, provider_as_source(Arc::new(table)), None)
        .and_then(LogicalPlanBuilder::build)
        .map_err(from_datafusion)
}
