//! `tagger`: a table of the probability that a pretrained classifier gives each label of each token. It has no factor.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Float64Array, RecordBatch, UInt32Array};
use arrow::compute::{concat_batches, partition, take};
use itertools::Itertools;
use marginalia_base::{Code, OptionList, Result};
use marginalia_database::Rows;
use marginalia_database::model::{Context, ModelKind, Step};
use marginalia_dialect::CreateModel;
use marginalia_neural::{Classifier, Classifiers};
use marginalia_schema::Model;
use marginalia_workers::Jobs;

use crate::request::{Request, texts};
use crate::scores::LEAST_PROBABILITY;
use crate::tokens::{self, OUTSIDE, Tokens};
use crate::{memo, tagging};

pub const NAME: &str = "tagger";
pub const PRETRAINED: &str = "pretrained";
pub const OPTIONS: [&str; 4] = [PRETRAINED, "doc_id", "sent_id", "string"];

pub struct Tagger(pub Arc<Classifiers>);

impl ModelKind for Tagger {
    fn name(&self) -> &'static str {
        NAME
    }

    fn steps(&self, statement: &CreateModel, context: &Context) -> Result<Vec<Step>> {
        steps(&Request::new(statement, &OPTIONS, context)?, &self.0)
    }

    fn derive(&self, model: &Model, _: &str, rows: Rows, context: &Context) -> Result<Rows> {
        tag(model, rows, context, &self.0)
    }

    fn serve(&self, jobs: &mut Jobs) {
        tagging::serve(self.0.clone(), jobs);
    }
}

fn steps(request: &Request, classifiers: &Classifiers) -> Result<Vec<Step>> {
    let tokens = Tokens::new(request)?;
    let (labels, add_column) = tokens::labels(request, || labels(request, classifiers))?;
    let classifier = load(&request.statement.options, request.context, classifiers)?;
    let ignored = ignored_kinds(&tags(&classifier, &labels), &labels)?;
    if !ignored.is_empty() {
        let message = format!("the tagger's {} count as O, since the column has no such label", ignored.join(", "));
        request.context.control().notice(message);
    }
    let (Tokens { table, key, doc_id, sent_id, string, .. }, places) = (&tokens, tokens.places().join(", "));
    let sql = format!(
        "SELECT {places}, CAST({string} AS TEXT) AS \"#word\" FROM {table} ORDER BY {doc_id}, {sent_id}, {key}"
    );
    let table = Step::Compute(request.statement.name.clone(), tokens.by_sentence(sql));
    Ok(add_column.into_iter().chain([Step::Pin(PRETRAINED, pinned(request, classifiers)?), table]).collect())
}

/// The classifier's name with its revision, so that a table never holds the scores of two.
pub fn pinned(request: &Request, classifiers: &Classifiers) -> Result<String> {
    classifiers.pinned(name(request.options())?, request.context.control())
}

/// The classifier's kinds of name, in BIO.
pub fn labels(request: &Request, classifiers: &Classifiers) -> Result<Vec<String>> {
    let classifier = load(&request.statement.options, request.context, classifiers)?;
    Ok(tokens::bio(tags(&classifier, &[]).iter().map(|tag| tag.kind)))
}

fn name(options: &OptionList) -> Result<&str> {
    let missing = || Code::INVALID_PARAMETER_VALUE.error("a tagger needs the option pretrained = 'name'");
    options.text(PRETRAINED).ok_or_else(missing)
}

fn load(options: &OptionList, context: &Context, classifiers: &Classifiers) -> Result<Arc<Classifier>> {
    classifiers.classifier(name(options)?, context.control())
}

struct Tag<'a> {
    begins: bool,
    kind: &'a str,
}

impl<'a> Tag<'a> {
    /// `None` unless it has a position, of any scheme.
    fn split(tag: &'a str, separator: char) -> Option<Self> {
        match tag.split_once(separator)? {
            ("B" | "S" | "U", kind) => Some(Tag { begins: true, kind }),
            ("I" | "M" | "E" | "L", kind) => Some(Tag { begins: false, kind }),
            _ => None,
        }
    }
}

/// `B_PER` is `B-PER` if all names are tagged so, unless the column's `labels` take such tags for kinds.
fn tags<'a>(classifier: &'a Classifier, labels: &[String]) -> Vec<Tag<'a>> {
    let is_kind = |tag: &str| labels.iter().any(|label| tokens::kind(label) == tag);
    let mut of_names = classifier.labels().iter().filter(|tag| *tag != OUTSIDE);
    let separator = if of_names.all(|tag| Tag::split(tag, '_').is_some() && !is_kind(tag)) { '_' } else { '-' };
    let read = |tag: &'a String| Tag::split(tag, separator).unwrap_or(Tag { begins: false, kind: tag });
    classifier.labels().iter().map(read).collect()
}

/// The classifier's kinds that the column lacks. If the column has kinds of its own too, they may be other names for them.
fn ignored_kinds<'a>(tags: &[Tag<'a>], labels: &[String]) -> Result<Vec<&'a str>> {
    let theirs = tags.iter().map(|tag| tag.kind).unique().collect_vec();
    let ours = labels.iter().map(|label| tokens::kind(label)).unique().collect_vec();
    let ignored = theirs.iter().copied().filter(|kind| !ours.contains(kind)).collect_vec();
    if !ignored.is_empty() && (!ours.contains(&OUTSIDE) || ours.iter().any(|kind| !theirs.contains(kind))) {
        let message = format!("the tagger gives {}, but the column holds {}", theirs.join(", "), ours.join(", "));
        let hint = "Name a new column, and the model will add it with the tagger's labels.";
        return Err(Code::DATATYPE_MISMATCH.error(message).with_hint(hint));
    }
    Ok(ignored)
}

/// For each token of these sentences and each label: the token's places, `value`, `probability` and `score`.
fn tag(model: &Model, rows: Rows, context: &Context, classifiers: &Classifiers) -> Result<Rows> {
    let table = context.catalog().table(&model.on.0)?;
    let domain = table.columns[table.position(&model.on.1)?].domain().expect("the column is uncertain");
    let (labels, schema) = (texts(domain)?, rows.schema.clone());
    let tokens = concat_batches(&schema, &tokens::check(model, rows)?.collect::<Result<Vec<_>>>()?)?;
    let (words, places) = tokens.columns().split_last().expect("there is a column of words");
    let words = marginalia_values::assign(words, &arrow::datatypes::DataType::Utf8View)?;
    let words = words.as_string_view().iter().map(Option::unwrap_or_default).collect_vec();
    let sentence = model.derived.values().flat_map(|derivation| &derivation.partition);
    let sentences: Vec<Range<usize>> = partition(&sentence.map(|name| tokens[name].clone()).collect_vec())?.ranges();

    let mut probabilities = vec![0.0; words.len() * labels.len()];
    if !words.is_empty() {
        let classifier = load(&model.options, context, classifiers)?;
        let tags = tags(&classifier, &labels);
        ignored_kinds(&tags, &labels)?;
        let targets = tags.iter().map(|tag| label_of(tag, &labels)).collect_vec();
        let sentences = sentences.iter().map(|sentence| &words[sentence.clone()]).collect_vec();
        let name = name(&model.options)?;
        let classify = |sentences: &[&[&str]]| {
            let mut all = tagging::classify(name, &classifier, sentences, context)?.into_iter();
            Ok(sentences.iter().map(|words| all.by_ref().take(words.len() * targets.len()).collect_vec()).collect())
        };
        let given = memo::outputs(name, &sentences, context, classify)?.concat();
        for (own, given) in probabilities.chunks_mut(labels.len()).zip(given.chunks(targets.len())) {
            std::iter::zip(&targets, given).for_each(|(&label, &probability)| own[label] += f64::from(probability));
        }
    }
    let mut legal = probabilities.clone();
    for Range { start, end } in sentences {
        begin_names(&mut legal[start * labels.len()..end * labels.len()], &labels);
    }
    let scores = legal.into_iter().map(|probability| probability.max(LEAST_PROBABILITY).ln());

    let (token_count, label_count) = (words.len() as u32, labels.len() as u32);
    let (token, label): (Vec<u32>, Vec<u32>) = (0..token_count).cartesian_product(0..label_count).unzip();
    let (token, label) = (UInt32Array::from(token), UInt32Array::from(label));
    let mut columns: Vec<(&str, ArrayRef)> = Vec::new();
    for (field, place) in schema.fields().iter().zip(places) {
        columns.push((field.name(), take(place, &token, None)?));
    }
    columns.push(("value", take(domain, &label, None)?));
    columns.push(("probability", Arc::new(Float64Array::from(probabilities))));
    columns.push(("score", Arc::new(Float64Array::from_iter_values(scores))));
    let batch = RecordBatch::try_from_iter(columns)?;
    Ok(Rows::new(batch.schema(), vec![batch]))
}

/// The position among the column's labels of the one that a classifier's tag stands for.
fn label_of(&Tag { begins, kind }: &Tag, labels: &[String]) -> usize {
    let prefixes = if begins { ["B-", "", "I-"] } else { ["I-", "", "B-"] };
    let mut names = prefixes.map(|prefix| format!("{prefix}{kind}")).into_iter().chain([OUTSIDE.to_owned()]);
    names.find_map(|name| labels.iter().position(|label| *label == name)).expect("the kinds were checked")
}

/// In BIO, a token is `I-X` no more often than the one before it is of kind `X`. This moves any excess to `B-X`, so
/// that a classifier that begins its names with `I-` does not lose them all to the rule.
fn begin_names(sentence: &mut [f64], labels: &[String]) {
    for (inside, label) in labels.iter().enumerate() {
        let begin =
            label.strip_prefix("I-").and_then(|kind| labels.iter().position(|it| it.strip_prefix("B-") == Some(kind)));
        let Some(begin) = begin else { continue };
        let mut open = 0.0;
        for token in sentence.chunks_mut(labels.len()) {
            let excess = (token[inside] - open).max(0.0);
            (token[inside], token[begin]) = (token[inside] - excess, token[begin] + excess);
            open = token[inside] + token[begin];
        }
    }
}
