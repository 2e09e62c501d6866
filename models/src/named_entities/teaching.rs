//! `sample`: for a corpus too large to tag, the tagger labels some sentences, and the field learns from those.
//!
//! The first round takes random sentences, and the second those in which the field then has most doubt. They are copied
//! to a table of their own, where a second field is trained and lends its weights. Training the corpus itself would
//! count the tagger's labels as true: it would calibrate to them, and leave no document to audit.

use itertools::Itertools;
use marginalia_base::{Code, Result};
use marginalia_database::model::Step;
use marginalia_dialect::{quote_identifier, quote_literal};

use super::features;
use crate::part::Part;
use crate::request::Request;
use crate::tagger::PRETRAINED;
use crate::tokens::Tokens;

/// These three are dropped at the end.
const SAMPLE: Part = Part("sample");
const TEACHER: Part = Part("teacher");
const PUPIL: Part = Part("pupil");
/// In bits. Nearly all tokens have less, and are not ranked.
const LEAST_DOUBT: f64 = 0.1;

/// How many tokens to tag, if not all.
pub fn sample_tokens(request: &Request) -> Result<Option<u32>> {
    let Some(size) = request.options().number("sample", 2..=u32::MAX)? else { return Ok(None) };
    if request.options().text(PRETRAINED).is_none() {
        return Err(Code::INVALID_PARAMETER_VALUE.error("sample needs a tagger, named as pretrained"));
    }
    if request.table.row_count() == 0 {
        let message = format!("table \"{}\" has no tokens to sample", request.table.name);
        return Err(Code::OBJECT_NOT_IN_PREREQUISITE_STATE.error(message).with_hint("Load the text first."));
    }
    Ok(Some(size))
}

/// Scattered sentences say little of how a document repeats its names, so skip edges keep the weight 0.
pub fn steps(request: &Request, tokens: &Tokens, labels: &[String], tagger: &str, size: u32) -> Vec<Step> {
    let [sample, teacher, pupil] = [SAMPLE, TEACHER, PUPIL].map(|part| quote_identifier(&request.part(part)));
    let labels = labels.iter().map(|label| quote_literal(label)).join(", ");
    let prepare = [
        format!("CREATE TABLE {sample} AS\n{}", first_sentences(tokens, &at_random(tokens), size / 2)),
        format!(
            "ALTER TABLE {sample} ADD PRIMARY KEY (tok_id), ADD COLUMN truth TEXT,
  ADD COLUMN tagged TEXT UNCERTAIN ({labels}), ADD COLUMN label TEXT UNCERTAIN ({labels})"
        ),
    ];
    // A model that a step has made does not follow later steps, so each lesson makes its own. No sentence is tagged twice.
    let mut lesson = vec![
        format!(
            "CREATE MODEL {teacher} ON {sample} (tagged) USING named_entities WITH (pretrained = {}, skip_edges = false)",
            quote_literal(tagger)
        ),
        format!(
            "UPDATE {sample} SET truth = best.tagged FROM likeliest_world({}) best WHERE best.tok_id = {sample}.tok_id",
            quote_literal(&request.part(SAMPLE))
        ),
        format!("DROP MODEL {teacher}"),
        format!("CREATE MODEL {pupil} ON {sample} (label) USING named_entities WITH (skip_edges = false)"),
        format!("TRAIN {sample} SET label = truth WITH (folds = 0)"),
    ];
    for (suffix, _) in features::factors(tokens, "", None) {
        let [own, lent] = [&request.statement.name, &request.part(PUPIL)]
            .map(|model| format!("weights.{}", quote_identifier(&Part(&suffix).of(model))));
        lesson.extend([format!("DELETE FROM {own}"), format!("INSERT INTO {own} SELECT * FROM {lent}")]);
    }
    lesson.push(format!("DROP MODEL {pupil}"));
    let doubtful = first_sentences(tokens, &by_doubt(request, tokens, &sample), size - size / 2);
    let add_doubtful = format!("INSERT INTO {sample} (tok_id, doc_id, sent_id, string)\n{doubtful}");
    let clean_up = [format!("DROP TABLE {sample}")];
    [&prepare[..], &lesson, &[add_doubtful], &lesson, &clean_up].concat().into_iter().map(Step::Run).collect()
}

/// The tokens of the sentences that come first by `rank`, until there are `size`.
fn first_sentences(Tokens { table, key, doc_id, sent_id, string, .. }: &Tokens, ranked: &str, size: u32) -> String {
    format!(
        "SELECT t.{key} AS tok_id, t.{doc_id} AS doc_id, t.{sent_id} AS sent_id, t.{string} AS string
FROM {table} t JOIN (
  SELECT doc_id, sent_id, sum(length) OVER (ORDER BY rank, doc_id, sent_id) - length AS before
  FROM ({ranked}) ranked
) s ON s.doc_id = t.{doc_id} AND s.sent_id = t.{sent_id}
WHERE s.before < {size}"
    )
}

/// Each sentence's `doc_id`, `sent_id`, `length` and `rank`.
fn at_random(Tokens { table, key, doc_id, sent_id, .. }: &Tokens) -> String {
    format!(
        "SELECT {doc_id} AS doc_id, {sent_id} AS sent_id, count(*) AS length, md5(min({key})::text) AS rank
    FROM {table} GROUP BY 1, 2"
    )
}

/// The same for doubtful sentences outside the sample. One mention teaches a word, so the entropy of all its mentions
/// goes to the sentence of the most doubtful. Sentences are ranked by what they gather for each token that they cost.
fn by_doubt(request: &Request, tokens: &Tokens, sample: &str) -> String {
    let Tokens { table, key, doc_id, sent_id, string, .. } = tokens;
    let column = [&request.table.name, request.column].map(quote_literal).join(", ");
    format!(
        "SELECT doc_id, sent_id, s.length, -sum(w.entropy) / s.length AS rank
    FROM (
      SELECT t.{doc_id} AS doc_id, t.{sent_id} AS sent_id, sum(m.entropy) OVER (PARTITION BY t.{string}) AS entropy,
        row_number() OVER (PARTITION BY t.{string} ORDER BY m.entropy DESC, t.{key}) AS place
      FROM marginals({column}) m JOIN {table} t ON t.{key} = m.{key}
      WHERE m.entropy > {LEAST_DOUBT} AND t.{key} NOT IN (SELECT tok_id FROM {sample})
    ) w JOIN ({}) s USING (doc_id, sent_id)
    WHERE w.place = 1 GROUP BY doc_id, sent_id, s.length",
        at_random(tokens)
    )
}
