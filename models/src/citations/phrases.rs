//! A citation's *phrases*: what lies between its punctuation marks. They are the same whether a mark is a token of its
//! own, ends one, or lies within one.

use marginalia_linkage::{MOST_PHRASES, SHORTEST_PHRASE};

use crate::named_entities::features::{self, Feature, feature};
use crate::tokens::Tokens;

const MARKS: &str = r#".,;?!()"“”。，；？！（）،؛।"#;
/// A phrase *like a title* has at least this many letters, and three words.
const TITLE_LETTERS: usize = 15;
const MOST_COUNTED_WORDS: usize = 6;
const MOST_COUNTED_TITLES: usize = 3;

/// The tables `piece` and `phrase`, by `doc` and `number`. A piece is a token's text up to a mark. One with no letter
/// or digit goes with the phrase before it.
fn tables(Tokens { table, key, doc_id, string, .. }: &Tokens) -> String {
    format!(
        r##"WITH "#cut" AS (
  SELECT {key} AS token, {doc_id} AS doc,
    string_to_array(regexp_replace(replace(coalesce(CAST({string} AS TEXT), ''), '|', ' ') || ' ', '([{MARKS}])', '\1|', 'g'), '|') AS texts
  FROM {table}
), "#part" AS (
  SELECT token, doc, place, texts[place] AS text, regexp_replace(lower(texts[place]), '[\W_]', '', 'g') AS letters,
    CAST(texts[place] ~ '[{MARKS}]' AS INT) AS marks
  FROM (SELECT *, generate_subscripts(texts, 1) AS place FROM "#cut") places
), "#piece" AS (
  SELECT *, dense_rank() OVER (PARTITION BY doc ORDER BY run) - 1 AS number,
    sum(length(letters)) OVER (PARTITION BY doc, run ORDER BY token, place) AS reached,
    sum(length(letters)) OVER (PARTITION BY doc, run) AS length
  FROM (SELECT *, max(CASE letters WHEN '' THEN 0 ELSE marks_before END) OVER (PARTITION BY doc ORDER BY token, place) AS run
        FROM (SELECT *, sum(marks) OVER (PARTITION BY doc ORDER BY token, place) - marks AS marks_before FROM "#part") counted) runs
), "#phrase" AS (
  SELECT doc, number, min(token) FILTER (WHERE 2 * reached >= length) AS middle,
    string_agg(letters, '' ORDER BY token, place) AS letters, string_agg(text, '' ORDER BY token, place) AS text
  FROM "#piece" GROUP BY doc, number
)"##
    )
}

/// For each citation `doc`, the letters of all its `phrases`, with a bar between them.
pub fn listed(tokens: &Tokens) -> String {
    format!(
        "{}\nSELECT doc, string_agg(letters, '|' ORDER BY number) AS phrases FROM \"#phrase\" GROUP BY doc",
        tables(tokens)
    )
}

/// Those that are looked for in other citations: each one's `middle` token, citation, `number` there, and letters.
pub fn compared(tokens: &Tokens) -> String {
    format!(
        "{}\nSELECT middle, doc AS {}, number, letters AS text
FROM \"#phrase\" WHERE length(letters) >= {SHORTEST_PHRASE} AND number < {MOST_PHRASES}",
        tables(tokens),
        tokens.doc_id
    )
}

/// A row for each token, with what its phrase is like. One that has several goes with the last.
pub fn surroundings(tokens: &Tokens) -> String {
    let (Tokens { table, key, .. }, places) = (tokens, features::places(tokens));
    let shape = features::shape("words", "+");
    format!(
        r##"{}, "#worded" AS (
  SELECT doc, number, letters, trim(regexp_replace(text, '[\W_]+', ' ', 'g')) AS words,
    regexp_replace(text, '[^{MARKS}]', '', 'g') AS marks
  FROM "#phrase"
), "#counted" AS (
  SELECT *, regexp_count(words, '\S+') AS count, CAST(length(letters) >= {TITLE_LETTERS} AND words ~ ' .* ' AS INT) AS titles
  FROM "#worded"
), "#described" AS (
  SELECT doc, number, lower(split_part(words, ' ', 1)) AS phrase_first, lower(split_part(words, ' ', -1)) AS phrase_last,
    {shape} AS phrase_shape, CAST(least(count, {MOST_COUNTED_WORDS}) AS TEXT) AS phrase_words,
    coalesce(right(lag(marks) OVER citation, 2), '') AS phrase_opening, left(marks, 2) AS phrase_closing,
    least(sum(titles) OVER citation - titles, {MOST_COUNTED_TITLES}) || ' ' || titles AS phrase_titles
  FROM "#counted" WINDOW citation AS (PARTITION BY doc ORDER BY number)
)
SELECT {places}, d.phrase_first, d.phrase_last, d.phrase_shape, d.phrase_words, d.phrase_opening, d.phrase_closing, d.phrase_titles
FROM {table} t JOIN (SELECT token, doc, max(number) AS number FROM "#piece" GROUP BY token, doc) own ON own.token = t.{key}
  JOIN "#described" d ON d.doc = own.doc AND d.number = own.number"##,
        tables(tokens)
    )
}

/// Of those surroundings. `titles` counts the phrases like a title before this one, and says whether it is one.
pub fn features() -> Vec<Feature> {
    let open = ["first", "last", "shape"].map(|name| (name, 0.5));
    let closed = ["words", "opening", "closing", "titles"].map(|name| (name, 1.0));
    open.into_iter().chain(closed).map(|(name, scale)| feature(name, &format!("c.phrase_{name}"), scale)).collect()
}
