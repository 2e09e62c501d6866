//! "Every pair of a group" as one tally, so that a name repeated n times costs n and not n².
//!
//! The pattern is a table joined to itself on equal expressions, with the same filters on both sides, and its key
//! compared by `<`, `>` or `<>` to keep a row from pairing with itself.

use datafusion::arrow::array::AsArray;
use datafusion::arrow::datatypes::UInt32Type;
use datafusion::common::Column;
use datafusion::logical_expr::{BinaryExpr, Expr, Operator};
use marginalia_schema::Result;
use marginalia_views::{RowIndex, fingerprints};

use super::flatten::substitute;
use super::split::Split;
use super::{Skeleton, for_each_table};
use crate::Grounder;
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
}

impl Members {
    /// `None` if the factor is not of this kind.
    pub fn of(split: &Split, grounder: &Grounder) -> Result<Option<Members>> {
        let Some(pairs) = recognize(split) else { return Ok(None) };
        let variable = &split.variables[0];
        let outputs = [vec![variable.row()], pairs.groups.clone(), pairs.signature].concat();
        let plan = split.skeleton(&[variable.leaf].into(), &pairs.filters, outputs)?;
        Ok(Some(Members { skeleton: Skeleton::run(plan, 1 + pairs.groups.len(), grounder)?, ordered: pairs.ordered }))
    }

    /// Each group of two or more: its cells in order, and its signature.
    pub fn groups(&self, number: impl Fn(u32) -> u32) -> Result<Vec<(Vec<u32>, u32)>> {
        let (mut groups, mut cells) = (RowIndex::default(), Vec::new());
        for (columns, signatures) in &self.skeleton.blocks {
            let keys = fingerprints(&columns[1..], signatures.len())?;
            let rows = keys.into_iter().zip(columns[0].as_primitive::<UInt32Type>().values()).zip(signatures);
            cells.extend(rows.map(|((key, &row), &signature)| (groups.insert(key).0 as u32, number(row), signature)));
        }
        cells.sort_unstable();
        let groups = cells.chunk_by(|a, b| a.0 == b.0).filter(|group| group.len() > 1);
        Ok(groups.map(|group| (group.iter().map(|member| member.1).collect(), group[0].2)).collect())
    }
}

/// False, with nothing added, if the factor is not of this kind.
pub fn try_ground(split: &Split, grounder: &Grounder, terms: &mut Terms) -> Result<bool> {
    let Some(members) = Members::of(split, grounder)? else { return Ok(false) };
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
            terms.add_tally(size, &tables[signature as usize], &cells)?;
        }
    }
    Ok(symmetric)
}

fn recognize(split: &Split) -> Option<Pairs> {
    let [first, second] = &split.variables[..] else { return None };
    if first.id != second.id || first.leaf == second.leaf || split.leaves.len() != 2 {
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
            let on_both =
                [&first.column, &second.column].iter().all(|side| split.conditions.contains(&on(side, condition)));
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
