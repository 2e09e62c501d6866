//! A citation's *phrases*: what lies between its punctuation marks. They are the same whether a mark is a token of its
//! own, ends one, or lies within one.

use marginalia_dialect::quote_table;
use marginalia_linkage::{MOST_PHRASES, SHORTEST_PHRASE};
use marginalia_schema::Derivation;

use crate::named_entities::features::{self, Feature, feature};
use crate::tokens::Tokens;

const MARKS: &str = r#".,;?!()"“”。，；？！（）،؛।"#;
/// A phrase *like a title* has at least this many letters, and three words.
const TITLE_LETTERS: usize = 15;
const MOST_COUNTED_WORDS: usize = 6;
const MOST_COUNTED_TITLES: usize = 3;
/// Those of a phrase, from its pieces.
const LETTERS: &str = "string_agg(letters, '' ORDER BY token, place)";

/// A row for each *piece*, which is a token's text up to a mark, with the `number` of its phrase. One with no letter or
/// digit goes with the phrase before it.
pub fn pieces(Tokens { table, key, doc_id, string, .. }: &Tokens) -> String {
    format!(
        r##"WITH "#cut" AS (
  SELECT {key} AS token, {doc_id} AS doc_id,
    string_to_array(regexp_replace(replace(coalesce(CAST({string} AS TEXT), ''), '|', ' ') || ' ', '([{MARKS}])', '\1|', 'g'), '|') AS texts
  FROM {table}
), "#part" AS (
  SELECT token, doc_id, place, texts[place] AS text, regexp_replace(lower(texts[place]), '[\W_]', '', 'g') AS letters,
    CAST(texts[place] ~ '[{MARKS}]' AS INT) AS marks
  FROM (SELECT *, generate_subscripts(texts, 1) AS place FROM "#cut") places
)
SELECT token, doc_id, place, text, letters, dense_rank() OVER (PARTITION BY doc_id ORDER BY run) - 1 AS number
FROM (SELECT *, max(CASE letters WHEN '' THEN 0 ELSE marks_before END) OVER (PARTITION BY doc_id ORDER BY token, place) AS run
      FROM (SELECT *, sum(marks) OVER (PARTITION BY doc_id ORDER BY token, place) - marks AS marks_before FROM "#part") counted) runs"##
    )
}

/// For each citation, the letters of all its `phrases`, with a bar between them. The pairs may be a model of their own, so
/// this reads no table of pieces.
pub fn listed(tokens: &Tokens) -> String {
    format!(
        "SELECT doc_id, string_agg(letters, '|' ORDER BY number) AS phrases
FROM (SELECT doc_id, number, {LETTERS} AS letters FROM ({}) pieces GROUP BY doc_id, number) whole GROUP BY doc_id",
        pieces(tokens)
    )
}

/// A query of the table of `pieces`, one citation at a time.
fn of_pieces(pieces: &str, sql: String) -> Derivation {
    let columns = ["token", "doc_id", "place", "text", "letters", "number"].map(String::from).into();
    Derivation { source: pieces.into(), columns, partition: vec!["doc_id".into()], sql, ..Derivation::default() }
}

/// Those that are looked for in other citations: each one's `middle` token, citation, `number` there, and letters.
pub fn compared(pieces: &str) -> Derivation {
    let sql = format!(
        "SELECT min(token) FILTER (WHERE 2 * reached >= length) AS middle, doc_id, number, {LETTERS} AS text
FROM (SELECT *, sum(length(letters)) OVER (PARTITION BY doc_id, number ORDER BY token, place) AS reached,
        sum(length(letters)) OVER (PARTITION BY doc_id, number) AS length FROM {}) pieces
WHERE length >= {SHORTEST_PHRASE} AND number < {MOST_PHRASES} GROUP BY doc_id, number",
        quote_table(pieces)
    );
    of_pieces(pieces, sql)
}

/// A row for each token, with what its phrase is like. One that has several goes with the last.
pub fn surroundings(tokens: &Tokens, pieces: &str) -> Derivation {
    let (Tokens { key, doc_id, .. }, table, places) = (tokens, quote_table(pieces), features::places(tokens));
    let shape = features::shape("words", "+");
    let sql = format!(
        r##"WITH "#phrase" AS (
  SELECT doc_id, number, {LETTERS} AS letters, string_agg(text, '' ORDER BY token, place) AS text
  FROM {table} GROUP BY doc_id, number
), "#worded" AS (
  SELECT doc_id, number, letters, trim(regexp_replace(text, '[\W_]+', ' ', 'g')) AS words,
    regexp_replace(text, '[^{MARKS}]', '', 'g') AS marks
  FROM "#phrase"
), "#counted" AS (
  SELECT *, regexp_count(words, '\S+') AS count, CAST(length(letters) >= {TITLE_LETTERS} AND words ~ ' .* ' AS INT) AS titles
  FROM "#worded"
), "#described" AS (
  SELECT doc_id, number, lower(split_part(words, ' ', 1)) AS phrase_first, lower(split_part(words, ' ', -1)) AS phrase_last,
    {shape} AS phrase_shape, CAST(least(count, {MOST_COUNTED_WORDS}) AS TEXT) AS phrase_words,
    coalesce(right(lag(marks) OVER citation, 2), '') AS phrase_opening, left(marks, 2) AS phrase_closing,
    least(sum(titles) OVER citation - titles, {MOST_COUNTED_TITLES}) || ' ' || titles AS phrase_titles
  FROM "#counted" WINDOW citation AS (PARTITION BY doc_id ORDER BY number)
)
SELECT {places}, d.phrase_first, d.phrase_last, d.phrase_shape, d.phrase_words, d.phrase_opening, d.phrase_closing, d.phrase_titles
FROM (SELECT p.token AS {key}, p.doc_id AS {doc_id}, max(p.number) AS "#number" FROM {table} p GROUP BY 1, 2) t
  JOIN "#described" d ON d.doc_id = t.{doc_id} AND d.number = t."#number""##
    );
    let Derivation { partition, sql, .. } = tokens.by_sentence(sql);
    Derivation { partition_as: Some(partition), ..of_pieces(pieces, sql) }
}

/// Of those surroundings. `titles` counts the phrases like a title before this one, and says whether it is one.
pub fn features() -> Vec<Feature> {
    let open = ["first", "last", "shape"].map(|name| (name, 0.5));
    let closed = ["words", "opening", "closing", "titles"].map(|name| (name, 1.0));
    open.into_iter().chain(closed).map(|(name, scale)| feature(name, &format!("c.phrase_{name}"), scale)).collect()
}
