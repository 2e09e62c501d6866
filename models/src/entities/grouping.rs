//! From the possible spans and the verdicts to the tables of mentions, groups and pairs.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Float64Array, Int64Array, RecordBatch, StringViewArray};
use arrow::compute::partition;
use arrow::datatypes::DataType;
use foldhash::HashMap;
use itertools::Itertools;
use marginalia_base::{Code, Result};
use marginalia_coreference::{Grouping, Mention, Verdict, group};
use marginalia_database::Rows;
use marginalia_database::model::Context;
use marginalia_dialect::quote_identifier;
use marginalia_schema::Table;
use marginalia_values::assign;
use parking_lot::Mutex;

use super::{GROUPS, MENTIONS};
use crate::candidates::in_one_batch;
use crate::request::texts;

/// The statement's last grouping, and the tables that it was made of. Three tables come of each.
#[derive(Default)]
struct Last(Mutex<Option<(Sources, Arc<Grouping>)>>);

type Sources = [Arc<Table>; 2];

/// The rows of one of the three. `rows` are those of the table of `spans`, in reading order.
pub fn table(name: &str, spans: &str, verdicts: &str, rows: Rows, context: &Context) -> Result<Rows> {
    let (rows, catalog, last) = (in_one_batch(rows)?, context.catalog(), context.kept::<Last>());
    let sources = [catalog.table(spans)?.clone(), catalog.table(verdicts)?.clone()];
    let known =
        last.0.lock().clone().filter(|(own, _)| own.iter().map(Arc::as_ptr).eq(sources.iter().map(Arc::as_ptr)));
    let found = known.map_or_else(|| grouping(&rows, verdicts, context).map(Arc::new), |(_, found)| Ok(found))?;
    *last.0.lock() = Some((sources, found.clone()));

    let ids =
        |groups: &mut dyn Iterator<Item = u32>| Arc::new(Int64Array::from_iter_values(groups.map(i64::from))) as _;
    let Grouping { group_of, names, links } = &*found;
    let columns: Vec<(&str, ArrayRef)> = if name.ends_with(MENTIONS.0) {
        let span = ["doc_id", "first_tok", "last_tok", "kind"].map(|name| (name, rows[name].clone()));
        span.into_iter().chain([("group_id", ids(&mut group_of.iter().copied()))]).collect()
    } else if name.ends_with(GROUPS.0) {
        vec![("id", ids(&mut (0..names.len() as u32))), ("name", Arc::new(StringViewArray::from_iter_values(names)))]
    } else {
        vec![
            ("a", ids(&mut links.iter().map(|link| link.groups[0]))),
            ("b", ids(&mut links.iter().map(|link| link.groups[1]))),
            ("reason", Arc::new(StringViewArray::from_iter_values(links.iter().map(|link| link.reason)))),
            ("weight", Arc::new(Float64Array::from_iter(links.iter().map(|link| link.weight)))),
        ]
    };
    let batch = RecordBatch::try_from_iter_with_nullable(columns.into_iter().map(|(name, it)| (name, it, true)))?;
    Ok(Rows::new(batch.schema(), vec![batch]))
}

fn grouping(spans: &RecordBatch, verdicts: &str, context: &Context) -> Result<Grouping> {
    let columns: Vec<ArrayRef> =
        ["kind", "text", "before"].iter().map(|name| assign(&spans[name], &DataType::Utf8View)).try_collect()?;
    let [kinds, names, before] = [0, 1, 2].map(|at| columns[at].as_string_view());
    let documents = (0..).zip(partition(&spans.columns()[..1])?.ranges());
    let mention = |(document, row): (u32, usize)| Mention {
        document,
        kind: kinds.value(row),
        text: names.value(row),
        before: before.value(row),
        is_likely: spans["is_likely"].as_boolean().value(row),
    };
    let mentions =
        documents.flat_map(|(document, rows)| rows.map(move |row| (document, row))).map(mention).collect_vec();

    // A verdict names two tokens, and is about the likeliest name that begins at each.
    let firsts = texts(&spans["first_tok"])?;
    let likeliest: HashMap<&String, usize> = firsts.iter().enumerate().rev().map(|(row, key)| (key, row)).collect();
    let said = format!(
        "SELECT a, b, same FROM {} WHERE ((a = b) = same) IS NOT NULL ORDER BY a, b",
        quote_identifier(verdicts)
    );
    let said = in_one_batch(context.query(&said)?)?;
    let are_same = assign(&said["same"], &DataType::Boolean)?;
    let verdict = |(a, b, is_same): (String, String, bool)| {
        Some(Verdict { mentions: [*likeliest.get(&a)?, *likeliest.get(&b)?], is_same })
    };
    let said = itertools::izip!(texts(&said["a"])?, texts(&said["b"])?, are_same.as_boolean().values());
    group(&mentions, &said.filter_map(verdict).collect_vec()).map_err(|Verdict { mentions: [a, b], .. }| {
        let [a, b] = [a, b].map(|row| format!("\"{}\" at token {}", names.value(row), firsts[row]));
        let error = Code::CHECK_VIOLATION.error(format!("the verdicts say that {a} and {b} are both one and two"));
        error.with_hint(format!("Delete one of them from {}.", quote_identifier(verdicts)))
    })
}
