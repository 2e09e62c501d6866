//! "Every pair of a group" as one tally, so that a name repeated n times costs n and not n².
//!
//! The pattern is a table joined to itself on equal expressions, with the same filters on both sides, and its key
//! compared by `<`, `>` or `<>` to keep a row from pairing with itself.
//!
//! Over a cluster column, such pairs depend only on how many of the group each cluster holds. That is a *census*, and
//! so is a count by cluster.

use datafusion::arrow::array::AsArray;
use datafusion::arrow::datatypes::UInt32Type;
use datafusion::common::Column;
use datafusion::logical_expr::{BinaryExpr, Expr, Operator};
use marginalia_algebra::{RowIndex, fingerprints};
use marginalia_base::Result;

use super::query::{Aspect, Reading, substitute};
use super::skeleton::{Skeleton, for_each_table};
use super::split::Split;
use crate::grounder::Grounder;
use crate::terms::Terms;

/// The pattern, written over the first of its two leaves.
struct Pairs {
    groups: Vec<Expr>,
    filters: Vec<Expr>,
    signature: Vec<Expr>,
    /// Each pair occurs in both orders.
    ordered: bool,
}

/// The rows of such a factor's groups.
pub struct Members {
    /// Its leading columns are the row, and then the group's key.
    pub skeleton: Skeleton,
    /// Each pair occurs in both orders.
    pub ordered: bool,
    /// If they are members of clusters.
    pub census: Option<Aspect>,
}

impl Members {
    /// `None` if the factor is not of this kind.
    pub fn of(split: &Split, grounder: &Grounder) -> Result<Option<Members>> {
        let Some(mut pairs) = recognize(split) else { return Ok(None) };
        let variable = &split.variables[0];
        let row = variable.row(&variable.column);
        pairs.groups.extend(variable.reading.iter().map(|reading| reading.blocks.of(row.clone())));
        let outputs = [vec![row], pairs.groups.clone(), pairs.signature].concat();
        let plan = split.skeleton(&[variable.leaf].into(), &pairs.filters, outputs)?;
        let census = variable.reading.as_ref().map(|reading| reading.aspect.clone());
        Ok(Some(Members {
            skeleton: Skeleton::run(plan, 1 + pairs.groups.len(), grounder)?,
            ordered: pairs.ordered,
            census,
        }))
    }

    /// For a cluster that holds `count` of a group: entries of the factor's table, and how often each counts. A pair
    /// that is together is one less that is apart.
    pub fn entries(&self, count: usize) -> Vec<(usize, f64)> {
        let pairs = (count * count.saturating_sub(1) / if self.ordered { 1 } else { 2 }) as f64;
        match self.census {
            Some(Aspect::Size(_)) if count > 0 => vec![(count - 1, 1.0)],
            _ if count > 1 => vec![(1, pairs), (0, -pairs)],
            _ => Vec::new(),
        }
    }

    /// Each group that can weigh anything: its cells in order, and its signature.
    pub fn groups(&self, number: impl Fn(u32) -> u32) -> Result<Vec<(Vec<u32>, u32)>> {
        let (mut groups, mut cells) = (RowIndex::default(), Vec::new());
        for (columns, signatures) in &self.skeleton.parts {
            let keys = fingerprints(&columns[1..], signatures.len())?;
            let rows = keys.into_iter().zip(columns[0].as_primitive::<UInt32Type>().values()).zip(signatures);
            cells.extend(rows.map(|((key, &row), &signature)| (groups.insert(key).0 as u32, number(row), signature)));
        }
        cells.sort_unstable();
        let groups = cells.chunk_by(|a, b| a.0 == b.0).filter(|group| group.len() > 1 || !self.entries(1).is_empty());
        Ok(groups.map(|group| (group.iter().map(|member| member.1).collect(), group[0].2)).collect())
    }
}

/// False, with nothing added, if the factor is not of this kind.
pub fn try_ground(split: &Split, grounder: &Grounder, terms: &mut Terms) -> Result<bool> {
    let Some(members) = Members::of(split, grounder)? else { return Ok(false) };
    if members.census.is_some() {
        return try_census(split, &members, grounder, terms);
    }
    let (size, mut tables, mut symmetric) = (split.shape()[0] as usize, Vec::new(), true);
    for_each_table(split, &members.skeleton, grounder, |weights| {
        let mirrored = |entry: usize| weights[entry % size * size + entry / size];
        let table: Vec<f64> = (0..weights.len())
            .map(|entry| weights[entry] + if members.ordered { mirrored(entry) } else { 0.0 })
            .collect();
        symmetric &= members.ordered || (0..weights.len()).all(|entry| weights[entry] == mirrored(entry));
        tables.push(table);
    })?;
    if symmetric {
        for (cells, signature) in members.groups(terms.cells.numbering(split.variables[0].id))? {
            grounder.control.check()?;
            terms.add_tally(size, &tables[signature as usize], &cells)?;
        }
    }
    Ok(symmetric)
}

fn try_census(split: &Split, members: &Members, grounder: &Grounder, terms: &mut Terms) -> Result<bool> {
    let mut tables = Vec::new();
    for_each_table(split, &members.skeleton, grounder, |weights| tables.push(weights.to_vec()))?;
    // An infinite weight for being apart cannot be taken away again, and reaches across blocks.
    if matches!(members.census, Some(Aspect::With(_))) && tables.iter().any(|table| !table[0].is_finite()) {
        return Ok(false);
    }
    for (cells, signature) in members.groups(terms.cells.numbering(split.variables[0].id))? {
        let table = &tables[signature as usize];
        let weight =
            |count| members.entries(count).into_iter().fold(0.0, |sum, (entry, times)| sum + times * table[entry]);
        terms.add_census(&(0..=cells.len()).map(weight).collect::<Vec<_>>(), &cells)?;
    }
    Ok(true)
}

fn recognize(split: &Split) -> Option<Pairs> {
    let first = &split.variables[0];
    let second = match (&split.variables[1..], &first.reading) {
        ([second], None) if first.id == second.id && first.leaf != second.leaf => &second.column,
        ([], Some(Reading { aspect: Aspect::With(second), .. })) => second,
        ([], Some(Reading { aspect: Aspect::Size(groups), .. })) => {
            let (filters, signature) = (split.conditions.clone(), split.signature.clone());
            return Some(Pairs { groups: groups.clone(), filters, signature, ordered: false });
        }
        _ => return None,
    };
    if split.leaves.len() != 2 {
        return None;
    }
    let on = |side: &Column, expression: &Expr| {
        substitute(expression, |column| Some(Column::new(side.relation.clone(), &column.name)))
    };
    let on_first = |expression: &Expr| on(&first.column, expression);
    let table = &first.stored.table;
    let is_key = |column: &Column| matches!(table.primary_key[..], [key] if table.columns[key].name == column.name);

    let (mut groups, mut filters, mut ordered) = (Vec::new(), Vec::new(), None);
    for condition in &split.conditions {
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
    let signature: Vec<Expr> = split.signature.iter().map(on_first).collect();
    signature.iter().all(|column| groups.contains(column)).then_some(Pairs {
        ordered: ordered?,
        groups,
        filters,
        signature,
    })
}
