//! Scans, with the filter above them folded in: conditions on certain columns choose rows, and conditions on one
//! uncertain column choose the values whose worlds are read.

use datafusion::arrow::array::{Array, AsArray};
use datafusion::common::{Column, DFSchema};
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{Expr, LogicalPlan};
use itertools::Itertools;
use marginalia_algebra::{Join, JoinKind, Node, Operator};
use marginalia_base::Result;

use super::{Leaf, Lowering, boolean, filtered, projected, reordered, shown};
use crate::tables::{self, Stored, StoredColumn};
use crate::{compile, from_datafusion};

pub struct Scan {
    pub stored: Stored,
    /// On certain columns.
    pub conditions: Vec<Expr>,
    /// The one uncertain column that is read, and for each of its values whether it is wanted. Those of a cluster
    /// column count as one.
    pub uncertain: Option<(usize, Vec<bool>)>,
    pub columns: Vec<usize>,
}

impl Lowering<'_> {
    pub(super) fn try_scan(&mut self, plan: &LogicalPlan) -> Result<Option<Node>> {
        let all: Vec<Expr> = plan.schema().columns().into_iter().map(Expr::from).collect();
        self.try_narrow_scan(plan, &all)?.map(|(node, schema)| projected(node, &schema, &all)).transpose()
    }

    /// If the plan is a filtered scan: its rows with just the columns that `readers` need, and their schema.
    pub(super) fn try_narrow_scan(&mut self, plan: &LogicalPlan, readers: &[Expr]) -> Result<Option<(Node, DFSchema)>> {
        let (conditions, input) = match plan {
            LogicalPlan::Filter(filter) => (split_conjunction(&filter.predicate), filter.input.as_ref()),
            LogicalPlan::SubqueryAlias(alias) => {
                let below = alias.input.schema();
                let read = |(at, column): (usize, Column)| {
                    readers
                        .iter()
                        .any(|reader| reader.column_refs().contains(&column))
                        .then(|| Expr::from(below.qualified_field(at)))
                };
                let readers: Vec<Expr> = plan.schema().columns().into_iter().enumerate().filter_map(read).collect();
                let renamed = |(node, schema): (Node, DFSchema)| (node, schema.replace_qualifier(alias.alias.clone()));
                return Ok(self.try_narrow_scan(&alias.input, &readers)?.map(renamed));
            }
            scan => (Vec::new(), scan),
        };
        let LogicalPlan::TableScan(scan) = input else { return Ok(None) };
        let Some(stored) = tables::provider::<Stored>(scan) else { return Ok(None) };
        let projection = stored.projection(scan);
        let read_by = |expression: &Expr| -> Vec<usize> {
            let columns =
                expression.column_refs().into_iter().filter_map(|column| input.schema().maybe_index_of_column(column));
            columns.map(|at| projection[at]).sorted().collect()
        };
        let schema_of = |columns: &[usize]| {
            let fields = columns.iter().map(|&at| (Some(scan.table_name.clone()), stored.field(at).clone().into()));
            DFSchema::new_with_metadata(fields.collect(), Default::default()).map_err(from_datafusion)
        };

        let is_certain = |condition: &&Expr| {
            !condition.is_volatile() && !read_by(condition).iter().any(|&at| stored.is_uncertain(at))
        };
        let (certain, mut rest): (Vec<&Expr>, Vec<&Expr>) = conditions.into_iter().partition(is_certain);
        let mut uncertain = Vec::new();
        for column in projection.iter().copied().filter(|&at| stored.is_uncertain(at)) {
            let Some(domain) = stored.domain(column) else {
                uncertain.push((column, vec![true]));
                continue;
            };
            let is_own = |condition: &&Expr| read_by(condition) == [column] && !condition.is_volatile();
            let own = rest.iter().copied().filter(is_own).cloned().reduce(Expr::and);
            let schema = schema_of(&[column])?;
            // A condition that fails on some value waits for a world that holds that value.
            let holds = own.and_then(|own| {
                compile(&boolean(own, &schema).ok()?, &schema).ok()?(std::slice::from_ref(domain), domain.len()).ok()
            });
            let mut wanted = vec![true; domain.len()];
            if let Some(holds) = holds {
                wanted = holds.as_boolean().iter().map(|holds| holds == Some(true)).collect();
                rest.retain(|condition| !is_own(condition));
            }
            uncertain.push((column, wanted));
        }
        let mut columns: Vec<usize> =
            readers.iter().chain(rest.iter().copied()).flat_map(read_by).sorted().dedup().collect();
        let conditions = certain
            .into_iter()
            .map(|condition| boolean(condition.clone(), input.schema()))
            .collect::<Result<Vec<_>>>()?;
        let mut leaf = |uncertain, columns| {
            self.scan(Scan { stored: (*stored).clone(), conditions: conditions.clone(), uncertain, columns })
        };

        let node = if uncertain.len() <= 1 {
            leaf(uncertain.pop(), columns.clone())
        } else {
            // Several uncertain columns of a row are scanned apart, and joined on the row's number.
            let row = stored.position(StoredColumn::RowNumber).expect("every table has it");
            let needed = std::mem::replace(&mut columns, vec![row]);
            columns.extend(needed.iter().filter(|&&at| at != row && !stored.is_uncertain(at)));
            let own = |column: usize| needed.contains(&column).then_some(column);
            let first = uncertain.remove(0);
            columns.extend(own(first.0));
            let mut node = leaf(Some(first), columns.clone());
            for next in uncertain {
                let added = own(next.0);
                let (width, right) = (columns.len(), leaf(Some(next), [row].into_iter().chain(added).collect()));
                columns.extend(added);
                let join = Join {
                    kind: JoinKind::Inner,
                    keys: vec![(0, 0)],
                    null_equals_null: false,
                    condition: None,
                    index_left: false,
                };
                let types = [node.types.clone(), right.types.clone()].concat();
                let joined = Node {
                    operator: Operator::Join(join),
                    inputs: vec![node, right],
                    types,
                    label: "Join: the same row".into(),
                };
                node = reordered(joined, (0..width).chain(added.map(|_| width + 1)));
            }
            node
        };
        let schema = schema_of(&columns)?;
        Ok(Some((filtered(node, &schema, &rest)?, schema)))
    }

    fn scan(&mut self, scan: Scan) -> Node {
        let Scan { stored, conditions, uncertain, columns } = &scan;
        let names = columns.iter().map(|&at| stored.field(at).name()).join(", ");
        let values = uncertain.iter().filter(|(column, _)| !stored.is_cluster(*column)).map(|(column, wanted)| {
            let count = wanted.iter().filter(|&&wanted| wanted).count();
            format!("{count} of the {} values of {}", wanted.len(), stored.field(*column).name())
        });
        let conditions = conditions.iter().map(shown).chain(values).map(|condition| format!("; {condition}")).join("");
        let label = format!("Scan {}: {names}{conditions}", stored.table.name);
        let types = columns.iter().map(|&at| stored.field(at).data_type().clone()).collect();
        self.leaf(Leaf::Scan(scan), types, label)
    }
}
