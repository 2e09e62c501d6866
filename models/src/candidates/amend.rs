//! The pairs that a small write adds and removes. Its rows are compared with those near them, and with the other *recent*
//! ones: all that have been written since the whole table was searched.

use arrow::array::{ArrayRef, AsArray, UInt32Array};
use arrow::compute::take;
use foldhash::HashMap;
use itertools::{Itertools, izip};
use marginalia_base::Result;
use marginalia_database::model::{Amendment, Context};
use marginalia_planner::tables::Stored;
use marginalia_schema::{Model, Table};
use marginalia_values::assign;

use super::{Linked, as_rows, in_one_batch, keys, with_texts};

/// At most one row in this many is recent, which keeps the frequencies of values true.
const ROWS_PER_RECENT: usize = 20;
/// And at most this many times the root of the rows, which keeps a write quick.
const RECENT_PER_ROOT: usize = 10;

/// `None` if the whole table should be searched again. `old` is the source before the write.
pub fn pairs(
    linked: &Linked,
    (model, name): (&Model, &str),
    old: &Table,
    context: &Context,
) -> Result<Option<Amendment>> {
    let (derivation, control, searched) = (&model.derived[name], context.control(), linked.keys.len());
    let new = context.catalog().table(&derivation.source)?;
    if linked.source.id != new.id || old.id != new.id {
        return Ok(None);
    }
    let (recent, changed) = (new.changed_rows(&linked.source)?, new.changed_rows(old)?);
    if recent.len().max(changed.len()) > (searched / ROWS_PER_RECENT).min(RECENT_PER_ROOT * searched.isqrt()) {
        return Ok(None);
    }
    let (recent, written) = (live(new, &recent), live(new, &changed));
    let read = |rows: &[u32]| in_one_batch(context.query_rows(derivation, rows)?);
    let near = with_texts(&read(&written)?, |texts| linked.linkage.near(&texts))?;
    let near = rows_with(new, &take(&linked.keys, &UInt32Array::from(near), None)?)?.into_iter().flatten();
    let records = read(&near.chain(recent.clone()).chain(written.clone()).sorted_unstable().dedup().collect_vec())?;
    let rows = rows_with(new, records.column(0))?;
    let among = |some: &[u32]| {
        let is_among = |row: &Option<u32>| row.is_some_and(|row| some.binary_search(&row).is_ok());
        rows.iter().positions(is_among).map(|record| record as u32).collect_vec()
    };
    let (written, recent, stop) = (among(&written), among(&recent), || control.check().is_err());
    let pairs = with_texts(&records, |texts| linked.linkage.pairs_of(&texts, &written, &recent, &stop))?;
    control.check()?;
    let mut pairs = pairs.expect("it was not stopped");

    // The former pairs of the changed rows go, and so do those that were found again.
    let stored = Stored::new(context.catalog().table(name)?.clone());
    let former = old.gather(old.primary_key[0], &live(old, &changed))?;
    let (mut outdated, mut again) = (stored.having(0, &former, &[])?, Vec::new());
    outdated.unite(&stored.having(1, &former, &[])?);
    let known = known_pairs(&stored, &keys(&records, &pairs, 0)?, new)?;
    for pair in &mut pairs {
        let known = known.get(&pair.records.map(|record| rows[record as usize]));
        again.extend(known.map(|&(row, _)| row));
        // A new link between two other rows would lack the pairs that weigh against joining their clusters.
        if !pair.records.iter().any(|record| written.binary_search(record).is_ok()) {
            pair.is_candidate = known.is_some_and(|&(_, is_candidate)| is_candidate);
        }
    }
    outdated.unite(&again.into_iter().sorted_unstable().collect());
    Ok(Some(Amendment { outdated: outdated.rows().collect(), rows: as_rows(&records, &pairs, Vec::new())? }))
}

/// From two rows of the source to the row of their pair, and whether that is a candidate.
type Known = HashMap<[Option<u32>; 2], (u32, bool)>;

/// The stored pairs with one of these first keys.
fn known_pairs(pairs: &Stored, firsts: &ArrayRef, source: &Table) -> Result<Known> {
    let rows = pairs.having(0, firsts, &[])?.rows().collect_vec();
    let [a, b, candidates] = [0, 1, 2].map(|column| pairs.table.gather(column, &rows));
    let (a, b, candidates) = (rows_with(source, &a?)?, rows_with(source, &b?)?, candidates?);
    Ok(izip!(a, b, rows, candidates.as_boolean().values()).map(|(a, b, row, is)| ([a, b], (row, is))).collect())
}

fn live(table: &Table, rows: &[u32]) -> Vec<u32> {
    rows.iter().copied().filter(|&row| table.is_live(row)).collect()
}

fn rows_with(table: &Table, keys: &ArrayRef) -> Result<Vec<Option<u32>>> {
    table.rows_with(&assign(keys, &table.columns[table.primary_key[0]].data_type)?)
}
