//! "Every pair of a group" as one tally, so that a name repeated n times costs n and not n².
//!
//! The pattern is a table joined to itself on equal expressions, with the same filters on both sides, and its key
//! compared by `<`, `>` or `<>` to keep a row from pairing with itself. Certain tables may be joined on those
//! expressions, to say something of the whole group.
//!
//! Over a cluster column, such pairs depend only on how many of the group each cluster holds. That is a *census*, and
//! so is a count by cluster.

use std::collections::BTreeSet;

use datafusion::arrow::array::AsArray;
use datafusion::arrow::datatypes::UInt32Type;
use datafusion::common::Column;
use datafusion::logical_expr::{BinaryExpr, Expr, Operator};
use itertools::Itertools;
use marginalia_algebra::{RowIndex, fingerprints};
use marginalia_base::Result;

use super::query::{Aspect, Reading, substitute};
use super::skeleton::{Signatures, Skeleton};
use super::split::Split;
use crate::cells::Cells;
use crate::grounder::Grounder;
use crate::walk::Share;

/// The pattern, written over the first of its two leaves.
struct Pairs {
    /// That one, and those of the certain tables.
    leaves: BTreeSet<usize>,
    groups: Vec<Expr>,
    filters: Vec<Expr>,
    signature: Vec<Expr>,
    /// Each pair occurs in both orders.
    ordered: bool,
}

/// The rows of such a factor's groups.
pub struct Members {
    /// Those that can weigh anything, in the order of their cells.
    pub groups: Vec<Group>,
    pub signatures: Signatures,
    /// Each pair occurs in both orders.
    pub ordered: bool,
    /// If they are members of clusters.
    pub census: Option<Aspect>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Group {
    /// They ascend.
    pub cells: Vec<u32>,
    pub signature: u32,
}

impl Members {
    /// `None` if the factor is not of this kind.
    pub fn of(split: &Split, grounder: &Grounder, cells: &Cells) -> Result<Option<Members>> {
        let Some(mut pairs) = recognize(split) else { return Ok(None) };
        let variable = &split.variables[0];
        let row = variable.row(&variable.column);
        pairs.groups.extend(variable.reading.iter().map(|reading| reading.blocks.of(row.clone())));
        let outputs = [vec![row], pairs.groups.clone(), pairs.signature].concat();
        let plan = split.skeleton(&pairs.leaves, &pairs.filters, outputs)?;
        let census = variable.reading.as_ref().map(|reading| reading.aspect.clone());
        let skeleton = Skeleton::run(plan, 1 + pairs.groups.len(), grounder)?;
        let least_size = if matches!(census, Some(Aspect::Size(_))) { 1 } else { 2 };
        let mut groups = groups(&skeleton, least_size, cells.numbering(variable.id))?;
        let signatures = skeleton.signatures.renumbered(groups.iter_mut().map(|group| &mut group.signature))?;
        Ok(Some(Members { groups, signatures, ordered: pairs.ordered, census }))
    }

    /// What the factor's table adds to a census, for a cluster that holds `count` of a group. A pair that is together
    /// is one less that is apart.
    pub fn shares(&self, count: usize) -> Vec<Share> {
        let pairs = (count * count.saturating_sub(1) / if self.ordered { 1 } else { 2 }) as f64;
        let share = |from, times| Share { to: count, from, times };
        match self.census {
            Some(Aspect::Size(_)) if count > 0 => vec![share(count - 1, 1.0)],
            _ if count > 1 => vec![share(1, pairs), share(0, -pairs)],
            _ => Vec::new(),
        }
    }
}

/// The skeleton's leading columns are the row, and then the group's key.
fn groups(skeleton: &Skeleton, least_size: usize, number: impl Fn(u32) -> u32) -> Result<Vec<Group>> {
    let (mut groups, mut cells) = (RowIndex::default(), Vec::new());
    for (columns, signatures) in &skeleton.parts {
        let keys = fingerprints(&columns[1..], signatures.len())?;
        let rows = keys.into_iter().zip(columns[0].as_primitive::<UInt32Type>().values()).zip(signatures);
        cells.extend(rows.map(|((key, &row), &signature)| (groups.insert(key).0 as u32, number(row), signature)));
    }
    cells.sort_unstable();
    let groups = cells.chunk_by(|a, b| a.0 == b.0).flat_map(|group| {
        // A certain table may match a group several times, and each match weighs its pairs.
        let cells = group.iter().map(|member| member.1).dedup().collect_vec();
        let matches = if cells.len() >= least_size { group.len() / cells.len() } else { 0 };
        std::iter::repeat_n(Group { cells, signature: group[0].2 }, matches)
    });
    Ok(groups.sorted_unstable().collect())
}

fn recognize(split: &Split) -> Option<Pairs> {
    let first = &split.variables[0];
    let second = match (&split.variables[1..], &first.reading) {
        ([second], None) if first.id == second.id && first.leaf != second.leaf => &second.column,
        ([], Some(Reading { aspect: Aspect::With(second), .. })) => second,
        ([], Some(Reading { aspect: Aspect::Size(groups), .. })) => {
            let (filters, signature) = (split.conditions.clone(), split.signature.clone());
            return Some(Pairs {
                leaves: [first.leaf].into(),
                groups: groups.clone(),
                filters,
                signature,
                ordered: false,
            });
        }
        _ => return None,
    };
    let sides = BTreeSet::from([first.leaf, split.query.leaf_of(second)]);
    let on = |side: &Column, expression: &Expr| {
        let is_of_a_side = |column: &Column| sides.contains(&split.query.leaf_of(column));
        substitute(expression, |column| is_of_a_side(column).then(|| Column::new(side.relation.clone(), &column.name)))
    };
    let is_certain = |expression: &Expr| split.query.leaves_of(expression).is_disjoint(&sides);
    let (own, joins): (Vec<&Expr>, Vec<&Expr>) =
        split.conditions.iter().partition(|condition| split.query.leaves_of(condition).is_subset(&sides));
    let on_first = |expression: &Expr| on(&first.column, expression);
    let table = &first.stored.table;
    let is_key = |column: &Column| matches!(table.primary_key[..], [key] if table.columns[key].name == column.name);

    let (mut groups, mut filters, mut ordered) = (Vec::new(), Vec::new(), None);
    for condition in own {
        if split.query.leaves_of(condition).len() < 2 {
            let on_both = [&first.column, second].iter().all(|side| split.conditions.contains(&on(side, condition)));
            filters.push(on_both.then(|| on_first(condition))?);
            continue;
        }
        let Expr::BinaryExpr(BinaryExpr { left, op, right }) = condition else { return None };
        let compared = Some(on_first(left)).filter(|compared| *compared == on_first(right))?;
        match op {
            _ if [left, right].iter().any(|side| split.query.leaves_of(side).len() != 1) => return None,
            Operator::Eq | Operator::IsNotDistinctFrom => {
                filters.extend((*op == Operator::Eq).then(|| compared.clone().is_not_null()));
                groups.push(compared);
            }
            Operator::Lt | Operator::Gt | Operator::NotEq
                if ordered.is_none() && compared.try_as_col().is_some_and(is_key) =>
            {
                ordered = Some(*op == Operator::NotEq);
            }
            _ => return None,
        }
    }
    for join in joins.into_iter().map(on_first) {
        let is_of_group = |part: &Expr| is_certain(part) || groups.contains(part);
        match &join {
            Expr::BinaryExpr(BinaryExpr { left, right, .. }) if is_of_group(left) && is_of_group(right) => {}
            other if is_certain(other) => {}
            _ => return None,
        }
        filters.push(join);
    }
    let signature: Vec<Expr> = split.signature.iter().map(on_first).collect();
    groups.extend(signature.iter().filter(|column| is_certain(column)).cloned());
    let leaves = split.leaves.difference(&sides).copied().chain([first.leaf]).collect();
    let is_of_group = sides.len() == 2 && signature.iter().all(|column| groups.contains(column));
    is_of_group.then_some(Pairs { leaves, ordered: ordered?, groups, filters, signature })
}
