//! `tokens`: a table of the words of a text column, which follows its rows. It has no factor.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch, StringViewBuilder, UInt32Array};
use arrow::compute::{partition, take};
use arrow::datatypes::DataType;
use arrow::row::{RowConverter, SortField};
use foldhash::{HashMap, HashSet};
use itertools::Itertools;
use marginalia_base::{Code, Control, OptionList, Result};
use marginalia_database::Rows;
use marginalia_database::model::{Context, ModelKind, Step, statement};
use marginalia_dialect::{CreateModel, quote_identifier, quote_table};
use marginalia_formats::split_prose;
use marginalia_schema::{Derivation, Model};
use marginalia_values::{assign, type_name};

use crate::part::Part;
use crate::request::{certain, sole_key};

const NAME: &str = "tokens";
/// The model of this kind that another is put on, and its table.
const TOKENS: Part = Part("tokens");
const LABEL: &str = "label";
const COLUMNS: [&str; 6] = ["tok_id", "doc_id", "sent_id", "string", "start", "stop"];

pub struct Tokenizer;

impl ModelKind for Tokenizer {
    fn name(&self) -> &'static str {
        NAME
    }

    fn steps(&self, statement: &CreateModel, context: &Context) -> Result<Vec<Step>> {
        steps(statement, context)
    }

    fn derive(&self, _: &Model, _: &str, rows: Rows, context: &Context) -> Result<Rows> {
        let none = tokens(&RecordBatch::new_empty(rows.schema.clone()), context.control())?;
        Ok(Rows::new(none.schema(), rows.map(|texts| tokens(&texts?, context.control())).try_collect()?))
    }

    fn predecessors(&self, outdated: &RecordBatch, new: &RecordBatch) -> Result<UInt32Array> {
        same_sentences(outdated, new)
    }
}

/// For a model of tokens that is asked for on a column of text: the steps that put it on the tokens of that column.
/// Those outlast it, with their evidence, as any column that a model adds does.
pub fn on_text(request: &CreateModel, context: &Context) -> Option<Vec<Step>> {
    let ([text], catalog) = (&request.on[..], context.catalog()) else { return None };
    let table = catalog.table(&text.0).ok()?;
    let has_tokens = request.options.text("string").is_some() || table.positions(["sent_id", "string"]).is_ok();
    certain(table, &text.1).ok().filter(|column| column.data_type.is_string() && !has_tokens)?;
    let name = TOKENS.of(&request.name);
    let is_there = catalog.models.get(&name).is_some_and(|model| model.using == NAME && model.on == *text);
    let on = vec![(name.clone(), LABEL.to_owned())];
    let own = CreateModel { name, on: request.on.clone(), using: NAME.to_owned(), options: OptionList::default() };
    let make = (!is_there).then(|| Step::Run(statement(&own)));
    Some(make.into_iter().chain([Step::Instead(CreateModel { on, ..request.clone() })]).collect())
}

fn steps(request: &CreateModel, context: &Context) -> Result<Vec<Step>> {
    request.options.refuse_unknown(NAME, &[])?;
    let misplaced = || Code::WRONG_OBJECT_TYPE.error("a model of tokens is on one column of text");
    let (table, text) = request.on.iter().exactly_one().map_err(|_| misplaced())?;
    let table = context.catalog().table(table)?;
    certain(table, text)?.data_type.is_string().then_some(()).ok_or_else(misplaced)?;
    let key = sole_key(table)?;
    let declaration = format!(
        "CREATE TABLE {} (tok_id BIGSERIAL PRIMARY KEY, doc_id {} NOT NULL, sent_id BIGINT NOT NULL, string TEXT NOT NULL,
  start BIGINT NOT NULL, stop BIGINT NOT NULL)",
        quote_identifier(&request.name),
        type_name(&key.data_type)
    );
    let (source, [document, body]) = (quote_table(&table.name), [&key.name, text].map(|it| quote_identifier(it)));
    let derivation = Derivation {
        source: table.name.clone(),
        columns: [&key.name, text].into_iter().unique().cloned().collect(),
        partition: vec![key.name.clone()],
        partition_as: Some(vec!["doc_id".to_owned()]),
        sql: format!("SELECT {document} AS doc_id, {body} AS body FROM {source} ORDER BY 1"),
        reserved: Some(COLUMNS.map(String::from).into()),
        ..Derivation::default()
    };
    Ok(vec![Step::Run(declaration), Step::Compute(request.name.clone(), derivation)])
}

/// Of documents with their texts. Sentences and characters count from 0 in each.
fn tokens(documents: &RecordBatch, control: &Control) -> Result<RecordBatch> {
    let texts = assign(documents.column(1), &DataType::Utf8View)?;
    let (mut rows, mut sentences, mut starts, mut stops) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
    let mut strings = StringViewBuilder::new().with_deduplicate_strings();
    for (row, text) in (0u32..).zip(texts.as_string_view().iter().map(Option::unwrap_or_default)) {
        let (mut sentence, mut end, mut stop) = (-1, 0, 0);
        split_prose(text, |word, begins_sentence| {
            let start = stop + text[end..word.start].chars().count() as i64;
            (end, stop) = (word.end, start + text[word.clone()].chars().count() as i64);
            sentence += i64::from(begins_sentence);
            rows.push(row);
            sentences.push(sentence);
            strings.append_value(&text[word]);
            starts.push(start);
            stops.push(stop);
            if begins_sentence { control.check() } else { Ok(()) }
        })?;
    }
    let numbers = |numbers: Vec<i64>| Arc::new(Int64Array::from(numbers)) as ArrayRef;
    let documents = take(documents.column(0), &UInt32Array::from(rows), None)?;
    let columns = [documents, numbers(sentences), Arc::new(strings.finish()), numbers(starts), numbers(stops)];
    Ok(RecordBatch::try_from_iter(std::iter::zip(&COLUMNS[1..], columns))?)
}

/// For each new token, itself among the old ones, if its document had the same sentence before it was edited, or had
/// the same words under a key that is gone.
fn same_sentences(old: &RecordBatch, new: &RecordBatch) -> Result<UInt32Array> {
    let (old, new) = (sentences(old)?, sentences(new)?);
    let mut gone = documents_only_in(&old, &new).rev().map(|(key, words)| (words, key)).into_group_map();
    let former_keys: HashMap<&[u8], &[u8]> =
        documents_only_in(&new, &old).filter_map(|(key, words)| Some((key, gone.get_mut(&words)?.pop()?))).collect();
    let mut unclaimed: HashMap<(&[u8], &str), VecDeque<usize>> = HashMap::default();
    for Sentence { document, words, rows } in &old {
        unclaimed.entry((document, words)).or_default().push_back(rows.start);
    }
    let predecessors = new.iter().flat_map(|Sentence { document, words, rows }| {
        let document = former_keys.get(&document[..]).copied().unwrap_or(document);
        let first = unclaimed.get_mut(&(document, words)).and_then(VecDeque::pop_front);
        (0..rows.len()).map(move |offset| first.map(|first| (first + offset) as u32))
    });
    Ok(predecessors.collect())
}

struct Sentence {
    /// Its document's key.
    document: Vec<u8>,
    words: String,
    rows: Range<usize>,
}

fn sentences(tokens: &RecordBatch) -> Result<Vec<Sentence>> {
    let converter = RowConverter::new(vec![SortField::new(tokens["doc_id"].data_type().clone())])?;
    let (documents, words) = (converter.convert_columns(&tokens.columns()[..1])?, tokens["string"].as_string_view());
    let sentence = |rows: Range<usize>| Sentence {
        document: documents.row(rows.start).data().to_vec(),
        words: rows.clone().map(|row| words.value(row)).join(" "),
        rows,
    };
    Ok(partition(&tokens.columns()[..2])?.ranges().into_iter().map(sentence).collect())
}

/// The key of each, and its sentences in any order.
fn documents_only_in<'a>(
    these: &'a [Sentence],
    others: &[Sentence],
) -> impl DoubleEndedIterator<Item = (&'a [u8], String)> + use<'a> {
    let others: HashSet<&Vec<u8>> = others.iter().map(|sentence| &sentence.document).collect();
    let own = these.iter().filter(|sentence| !others.contains(&sentence.document));
    let documents = own.map(|sentence| (&sentence.document[..], &sentence.words)).into_group_map();
    documents.into_iter().sorted().map(|(key, sentences)| (key, sentences.iter().sorted().join("\n")))
}
