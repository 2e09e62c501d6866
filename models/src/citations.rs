//! `citations`: the fields of citation strings, and which strings cite one paper, as one model (Singh, Schultz and
//! McCallum, 2009).

use itertools::Itertools;
use marginalia_query::dialect::quote_identifier;
use marginalia_query::model::Step;
use marginalia_schema::{Code, Derivation, Result};

use crate::clusters::Clusters;
use crate::named_entities::{self, features};
use crate::request::{Holds, Request};
use crate::tokens::{self, Tokens};

pub const COLUMNS: [Holds; 2] = [Holds::Clusters, Holds::Values];
pub const OPTIONS: [&str; 4] = ["joint", "doc_id", "string", "truth"];
pub const PAIR_OPTIONS: [&str; 2] = ["doc_id", "string"];

/// What is compared of two whole citations, and the tokens that it is made of.
const TEXTS: [(&str, &str); 3] =
    [("text_level", "."), ("year_level", r"(^|\D)(19|20)\d\d(\D|$)"), ("pages_level", r"\d\s*\p{Pd}+\s*\d")];

pub fn steps([citations, words]: &[Request; 2]) -> Result<Vec<Step>> {
    let (clusters, tokens) = (Clusters::new(citations)?, Tokens::in_sentences(words, "doc_id")?);
    let joint = words.option("joint").unwrap_or("full").to_lowercase();
    if !["full", "semi", "none"].contains(&joint.as_str()) {
        return Err(Code::INVALID_PARAMETER_VALUE.error("option \"joint\" must be 'full', 'semi' or 'none'"));
    }
    let (_, add_column) = tokens::labels(words, || named_entities::true_labels(words, &tokens))?;
    let context = quote_identifier(&words.part("context"));
    let mut steps = Vec::from_iter(add_column);
    steps.extend(clusters.steps(&PAIR_OPTIONS, &TEXTS.map(|(level, _)| level.to_owned()))?);
    steps.push(Step::Derive(words.part("context"), tokens.by_sentence(features::context(&tokens))));
    let factors = features::factors(&tokens, &context, false);
    let learned = |(suffix, definition): (String, String)| {
        Step::Run(format!("CREATE LEARNED FACTOR {} {definition}", quote_identifier(&words.part(&suffix))))
    };
    steps.extend(factors.into_iter().map(learned));
    Ok(steps)
}

/// What `candidates` reads.
pub fn texts(words: &Request) -> Result<Derivation> {
    let tokens = Tokens::in_sentences(words, "doc_id")?;
    let Tokens { table, key, doc_id, string, .. } = &tokens;
    let text = format!("CAST({string} AS TEXT)");
    let texts = TEXTS.iter().format_with(", ", |(level, pattern), write| {
        write(&format_args!(
            "string_agg(CASE WHEN {text} ~ '{pattern}' THEN {text} END, ' ' ORDER BY {key}) AS {level}"
        ))
    });
    let sql = format!(
        "SELECT {doc_id} AS \"#key\", CAST(NULL AS TEXT) AS \"#source\", {texts} FROM {table} GROUP BY 1 ORDER BY 1"
    );
    Ok(Derivation { partition: Vec::new(), ..tokens.by_sentence(sql) })
}
