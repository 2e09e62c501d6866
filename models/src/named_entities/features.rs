//! What the field knows of a token, and the learned factors that weigh it.

use itertools::Itertools;

use crate::tokens::Tokens;

/// A row for each token, with the key of the one before it in its sentence, and its features.
pub fn context(tokens: &Tokens) -> String {
    let Tokens { table, key, doc_id, sent_id, string, .. } = tokens;
    let (places, word) = (tokens.places().join(", "), format!("lower({string})"));
    format!(
        r"SELECT {places}, lag({key}) OVER sentence AS previous,
  {word} AS word, lag({word}) OVER sentence AS word_before, lead({word}) OVER sentence AS word_after,
  right({word}, 3) AS suffix,
  regexp_replace(regexp_replace(regexp_replace({string}, '\p{{Lu}}+', 'A', 'g'), '\p{{Ll}}+', 'a', 'g'), '\p{{N}}+', '0', 'g') AS shape
FROM {table} WINDOW sentence AS (PARTITION BY {doc_id}, {sent_id} ORDER BY {key})"
    )
}

/// A token `t` and its context `c`. Joining on the sentence too lets a write ground only its own.
pub fn each_token(tokens: &Tokens, context: &str) -> String {
    let same = tokens.places().map(|column| format!("c.{column} = t.{column}")).join(" AND ");
    format!("{} t JOIN {context} c ON {same}", tokens.table)
}

/// The same, and the token `p` before it.
pub fn neighbours(tokens: &Tokens, context: &str) -> String {
    let (Tokens { table, key, doc_id, sent_id, .. }, each) = (tokens, each_token(tokens, context));
    format!(
        "{each}\n  JOIN {table} p ON p.{key} = c.previous AND p.{doc_id} = c.{doc_id} AND p.{sent_id} = c.{sent_id}"
    )
}

/// The suffix of each learned factor's name, and its query.
pub fn factors(tokens: &Tokens, context: &str, skip_edges: bool) -> Vec<(&'static str, String)> {
    let Tokens { table, key, doc_id, string, label, .. } = tokens;
    let (each, pairs) = (each_token(tokens, context), neighbours(tokens, context));
    let mut factors = vec![("transition", format!("SELECT p.{label} AS before, t.{label} FROM {pairs}"))];
    for feature in ["word", "word_before", "word_after", "suffix", "shape"] {
        factors.push((feature, format!("SELECT c.{feature}, t.{label} FROM {each}")));
    }
    if skip_edges {
        let query = format!(
            r"SELECT 1 AS same FROM {table} a JOIN {table} b ON a.{doc_id} = b.{doc_id} AND a.{string} = b.{string} AND a.{key} < b.{key}
WHERE a.{string} ~ '^\p{{Lu}}' AND b.{string} ~ '^\p{{Lu}}' AND a.{label} = b.{label}"
        );
        factors.push(("skip", query));
    }
    factors
}
