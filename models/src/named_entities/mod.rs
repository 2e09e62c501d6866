//! `named_entities`: a skip-chain conditional random field over the labels of tokens, with or without a tagger.

pub mod features;
mod teaching;

use std::sync::Arc;

use marginalia_base::{Code, OptionList, Result};
use marginalia_database::Rows;
use marginalia_database::model::{Context, ModelKind, Step, statement};
use marginalia_dialect::{CreateModel, quote_identifier};
use marginalia_neural::Classifiers;
use marginalia_schema::Model;

use crate::part::Part;
use crate::request::{Request, certain, preset};
use crate::scores::{self, SCORES};
use crate::tagger::{self, PRETRAINED};
use crate::tokenizer;
use crate::tokens::{self, Tokens};

const OPTIONS: [&str; 8] = ["skip_edges", "passage", PRETRAINED, "sample", "doc_id", "sent_id", "string", "truth"];
/// A transition is a table of pairs of labels, for each token.
const MAX_LABELS: usize = 256;
const PASSAGE_SENTENCES: u32 = 128;

/// The table of what surrounds each token.
pub const CONTEXT: Part = Part("context");
/// That of the words that a passage repeats.
const REPEATS: Part = Part("repeats");
/// The assertion that `I-X` follows a label of its kind.
const BIO: Part = Part("bio");

pub struct NamedEntities(pub Arc<Classifiers>);

impl ModelKind for NamedEntities {
    fn name(&self) -> &'static str {
        "named_entities"
    }

    fn steps(&self, statement: &CreateModel, context: &Context) -> Result<Vec<Step>> {
        tokenizer::on_text(statement, context)
            .map_or_else(|| steps(&Request::new(statement, &OPTIONS, context)?, &self.0), Ok)
    }

    fn derive(&self, model: &Model, _: &str, rows: Rows, _: &Context) -> Result<Rows> {
        tokens::check(model, rows)
    }
}

fn steps(request: &Request, classifiers: &Classifiers) -> Result<Vec<Step>> {
    let (mut tokens, skip_edges) = (Tokens::new(request)?, request.options().flag("skip_edges")?.unwrap_or(true));
    tokens.passage = passage(request)?;
    let is_pretrained = request.options().text(PRETRAINED).is_some();
    let sample = teaching::sample_tokens(request)?;
    let found = || if is_pretrained { tagger::labels(request, classifiers) } else { true_labels(request, &tokens) };
    let (labels, add_column) = tokens::labels(request, found)?;
    if labels.len() > MAX_LABELS {
        let message = format!("there are more labels than the limit of {MAX_LABELS}");
        return Err(Code::PROGRAM_LIMIT_EXCEEDED.error(message));
    }
    let context = quote_identifier(&request.part(CONTEXT));
    let mut steps = Vec::from_iter(add_column);
    steps.push(Step::Derive(request.part(CONTEXT), tokens.by_sentence(features::context(&tokens))));
    if is_bio(&labels)? {
        steps.push(legal_sequences(&request.part(BIO), &tokens, &context));
    }
    let repeats = skip_edges.then(|| request.part(REPEATS));
    steps.extend(repeats.clone().map(|name| Step::Derive(name, tokens.by_document(features::repeats(&tokens)))));
    for (suffix, definition) in features::factors(&tokens, &context, repeats.map(|it| quote_identifier(&it)).as_deref())
    {
        let name = request.part(Part(&suffix));
        steps.push(Step::Run(format!("CREATE LEARNED FACTOR {} {definition}", quote_identifier(&name))));
        steps.extend(is_pretrained.then(|| preset(&name, 0)));
    }
    if is_pretrained {
        let pinned = tagger::pinned(request, classifiers)?;
        steps.extend(match sample {
            Some(size) => teaching::steps(request, &tokens, &labels, &pinned, size),
            None => weigh_tagger(request, &tokens, pinned),
        });
    }
    Ok(steps)
}

/// The tagger's scores of every token, as one more factor.
fn weigh_tagger(request: &Request, Tokens { key, .. }: &Tokens, pinned: String) -> Vec<Step> {
    let options = OptionList(vec![(PRETRAINED.to_owned(), pinned)]).or(&request.options().only(&tagger::OPTIONS));
    let (name, using, on) = (request.part(SCORES), tagger::NAME.to_owned(), request.statement.on.clone());
    let table = Step::Run(statement(&CreateModel { name, using, options, on }));
    [table].into_iter().chain(scores::factor(request, &[(key.clone(), format!("s.{key}"))])).collect()
}

/// How many sentences skip edges reach over. Only sentences that are numbered can be counted.
fn passage(request: &Request) -> Result<Option<u32>> {
    let is_numbered =
        certain(request.table, request.options().text("sent_id").unwrap_or("sent_id"))?.data_type.is_integer();
    match request.options().number("passage", 1..=u32::MAX)? {
        Some(_) if !is_numbered => {
            Err(Code::INVALID_PARAMETER_VALUE.error("passage needs sentences that integers number"))
        }
        given => Ok(given.or(is_numbered.then_some(PASSAGE_SENTENCES))),
    }
}

/// The labels of the column of true labels, in its own scheme.
pub fn true_labels(request: &Request, Tokens { table, .. }: &Tokens) -> Result<Vec<String>> {
    let name = request.options().text("truth").unwrap_or("truth");
    let mut labels = Vec::new();
    if request.options().text("truth").is_some() || request.table.position(name).is_ok() {
        let truth = quote_identifier(&certain(request.table, name)?.name);
        labels = request.texts(&format!("SELECT DISTINCT {truth} FROM {table} ORDER BY 1 LIMIT {}", MAX_LABELS + 2))?;
    }
    if labels.iter().all(|label| label == tokens::OUTSIDE) {
        let message = format!("the labels of \"{}\" are unknown, since \"{name}\" marks no name", request.column);
        let hint = "Load labelled files, declare the column, or add WITH (pretrained = 'dslim/distilbert-NER').";
        return Err(Code::OBJECT_NOT_IN_PREREQUISITE_STATE.error(message).with_hint(hint));
    }
    if labels.iter().any(|label| label.starts_with("B-")) {
        if let Some(odd) = labels.iter().find(|label| *label != tokens::OUTSIDE && tokens::kind(label) == *label) {
            let message = format!("\"{name}\" mixes labels in BIO with others, such as '{odd}'");
            return Err(Code::DATA_EXCEPTION.error(message).with_hint("Rewrite them as B-, I- and O with UPDATE."));
        }
        return Ok(tokens::bio(labels.iter().map(|label| tokens::kind(label))));
    }
    labels.sort_by_key(|label| label != tokens::OUTSIDE);
    Ok(labels)
}

fn is_bio(labels: &[String]) -> Result<bool> {
    let is_bio = labels.iter().any(|label| label.starts_with("B-"));
    let cannot_begin = |kind: &&str| is_bio && !labels.contains(&format!("B-{kind}"));
    match labels.iter().filter_map(|label| label.strip_prefix("I-")).find(cannot_begin) {
        Some(kind) => Err(Code::INVALID_TABLE_DEFINITION.error(format!("the labels have I-{kind} but no B-{kind}"))),
        None => Ok(is_bio),
    }
}

/// `I-X` comes only after `B-X` or `I-X`.
fn legal_sequences(name: &str, tokens: &Tokens, context: &str) -> Step {
    let (label, name) = (&tokens.label, quote_identifier(name));
    let (each, pairs) = (features::each_token(tokens, context), features::neighbours(tokens, context));
    Step::Run(format!(
        "CREATE ASSERTION {name} CHECK (NOT EXISTS (
  SELECT 1 FROM {each}
  WHERE c.previous IS NULL AND t.{label} LIKE 'I-%'
) AND NOT EXISTS (
  SELECT 1 FROM {pairs}
  WHERE t.{label} LIKE 'I-%' AND p.{label} <> t.{label} AND p.{label} <> 'B' || substr(t.{label}, 2)
))"
    ))
}
