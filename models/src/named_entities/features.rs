//! What the field knows of a token, and the learned factors that weigh it. Nothing here knows a language.
//!
//! A factor is grounded once for each distinct value of the certain columns that it reads. So each word of the window
//! has one factor, which lists all its features.
//!
//! A feature's scale is its prior: the smaller it is, the more evidence the same effect needs.

use itertools::Itertools;

use crate::tokens::{OUTSIDE, Tokens};

const WORD: f64 = 0.7;
const AFFIX: f64 = 0.5;
const FAR_WORD: f64 = 0.55;
const COMBINATION: f64 = 0.4;
const SKIP: f64 = 1.0;

/// The window around a token: a suffix of column names, the function that looks there, and how far.
const WINDOW: [(&str, &str, u8); 4] =
    [("2_before", "lag", 2), ("before", "lag", 1), ("after", "lead", 1), ("2_after", "lead", 2)];

/// A name, an expression of type text, and a scale.
pub type Feature = (String, String, f64);

/// A row for each token, with the key of the one before it in its sentence, and the words and shapes around it.
pub fn context(tokens: &Tokens) -> String {
    let Tokens { table, key, doc_id, sent_id, string, .. } = tokens;
    let (places, shape) = (places(tokens), shape("string", "+"));
    // A window's cost is mostly for each partition, so those are documents and not sentences.
    let near = |look: &str, value: &str, far: u8| {
        let same_sentence = format!("{look}(t.{sent_id}, {far}) OVER document = t.{sent_id}");
        format!("CASE WHEN {same_sentence} THEN {look}({value}, {far}) OVER document END")
    };
    let around = WINDOW.iter().cartesian_product(["word", "shape"]);
    let around =
        around.map(|((place, look, far), it)| format!("  {} AS {it}_{place}", near(look, &format!("w.{it}"), *far)));
    let (around, previous) = (around.format(",\n"), near("lag", &format!("t.{key}"), 1));
    let [before, after] = ["lag", "lead"].map(|look| near(look, "w.capital", 1));
    format!(
        "SELECT {places}, {previous} AS previous, w.shape,
{around},
  coalesce({before}, false) AS capital_before,
  coalesce({after}, false) AS capital_after
FROM {table} t LEFT JOIN (
  SELECT string, lower(string) AS word, shape, starts_with(shape, 'A') AS capital
  FROM (
    SELECT string, {shape} AS shape
    FROM (SELECT DISTINCT {string} AS string FROM {table}) strings
  ) shapes
) w ON w.string = t.{string}
WINDOW document AS (PARTITION BY t.{doc_id} ORDER BY t.{sent_id}, t.{key})"
    )
}

/// The first columns of a table that describes each token `t`.
pub fn places(tokens: &Tokens) -> String {
    tokens.places().map(|column| format!("t.{column} AS {}", in_context(tokens, column))).join(", ")
}

/// The context's name for one of the tokens' columns. A key with the name of one of its own gets another.
fn in_context<'a>(tokens: &Tokens, column: &'a str) -> &'a str {
    let around = WINDOW.iter().flat_map(|(place, ..)| [format!("word_{place}"), format!("shape_{place}")]);
    let mut own = around.chain(["previous", "shape", "capital_before", "capital_after"].map(String::from));
    if column == tokens.key && own.any(|name| name == column.trim_matches('"')) { "token_key" } else { column }
}

/// The start of a word, with `A` for capitals, `a` for other letters and `0` for digits. A `repeat` of + merges runs.
pub fn shape(word: &str, repeat: &str) -> String {
    let classes = [(r"[\p{Lu}\p{Lt}]", 'A'), (r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]", 'a'), (r"\p{N}", '0')];
    let replace = |text, (class, mark)| format!("regexp_replace({text}, '{class}{repeat}', '{mark}', 'g')");
    format!("left({}, 8)", classes.into_iter().fold(word.to_owned(), replace))
}

/// A token `t` and its context `c`. Joining on the sentence too lets a write ground only its own.
pub fn each_token(tokens: &Tokens, context: &str) -> String {
    let same = tokens.places().map(|column| format!("c.{} = t.{column}", in_context(tokens, column))).join(" AND ");
    format!("{} t JOIN {context} c ON {same}", tokens.table)
}

/// The same, and the token `p` before it.
pub fn neighbours(tokens: &Tokens, context: &str) -> String {
    let (Tokens { table, key, doc_id, sent_id, .. }, each) = (tokens, each_token(tokens, context));
    format!(
        "{each}\n  JOIN {table} p ON p.{key} = c.previous AND p.{doc_id} = c.{doc_id} AND p.{sent_id} = c.{sent_id}"
    )
}

/// The suffix of each learned factor's name, and the rest of its definition. Skip edges need the table of `repeats`.
pub fn factors(tokens: &Tokens, context: &str, repeats: Option<&str>) -> Vec<(String, String)> {
    let Tokens { string, label, .. } = tokens;
    let weigh = |name: &str, features: Vec<Feature>| (name.to_owned(), weighing(tokens, context, &features));
    let transition = format!("AS\nSELECT p.{label} AS before, t.{label} FROM {}", neighbours(tokens, context));
    let mut factors = vec![("transition".to_owned(), transition)];
    factors.extend([weigh("word", of_word(&format!("t.{string}"))), weigh("shape", of_shapes())]);
    for (place, _, far) in WINDOW {
        let word = format!("c.word_{place}");
        let features = match far {
            1 => vec![feature("word", &word, WORD), feature("suffix 3", &format!("right({word}, 3)"), WORD / 2.0)],
            _ => vec![feature("word", &word, FAR_WORD)],
        };
        factors.push(weigh(&format!("word_{place}"), features));
    }
    factors.extend(repeats.map(|repeats| ("skip".to_owned(), skip(tokens, repeats))));
    factors
}

/// The definition of a factor that weighs each token's label with these.
pub fn weighing(tokens: &Tokens, context: &str, features: &[Feature]) -> String {
    let cases = features.iter().map(|(name, value, _)| format!("    WHEN '{name}' THEN {value}\n")).join("");
    let scales = features.iter().map(|(name, _, scale)| format!("('{name}', {scale:?})")).join(", ");
    format!(
        "TIMES scale AS\nSELECT f.feature, CASE f.feature\n{cases}  END AS value, t.{} AS label, f.scale
FROM {}\n  CROSS JOIN (VALUES {scales}) f (feature, scale)",
        tokens.label,
        each_token(tokens, context)
    )
}

pub fn feature(name: &str, value: &str, scale: f64) -> Feature {
    (name.to_owned(), value.to_owned(), scale)
}

fn of_word(string: &str) -> Vec<Feature> {
    let word = format!("lower({string})");
    let mut features =
        vec![feature("string", string, WORD), feature("word", &word, WORD), feature("shape", &shape(string, ""), 1.0)];
    for side in ["before", "after"] {
        let value = format!("concat_ws(' ', {word}, c.capital_{side})");
        features.push(feature(&format!("word, capital {side}"), &value, COMBINATION));
    }
    for (name, end, longest) in [("prefix", "left", 6), ("suffix", "right", 4)] {
        for length in 1..=longest {
            let value = format!("CASE WHEN length({string}) > {length} THEN {end}({word}, {length}) END");
            features.push(feature(&format!("{name} {length}"), &value, AFFIX));
        }
    }
    features
}

/// Each run of up to three shapes that holds the token's own, and each other shape alone.
fn of_shapes() -> Vec<Feature> {
    let shapes = ["shape_2_before", "shape_before", "shape", "shape_after", "shape_2_after"];
    let runs = (0..5).flat_map(|first| (first..5).map(move |last| (first, last)));
    let runs = runs.filter(|&(first, last)| first == last || (last - first < 3 && (first..=last).contains(&2)));
    let runs = runs.map(|(first, last)| {
        let value = shapes[first..=last].iter().map(|shape| format!("coalesce(c.{shape}, '')")).join(" || ' ' || ");
        let name = (first..=last).map(|at| at as i8 - 2).join(", ");
        feature(&format!("at {name}"), &value, if first == last && first.abs_diff(2) < 2 { 1.0 } else { COMBINATION })
    });
    runs.chain([feature("bias", "''", 1.0)]).collect()
}

/// A row for each capitalised word that a passage repeats, with the scale of each of its pairs.
///
/// The pairs of n mentions are no independent witnesses. At 1 / (n - 1) each, all the others together pull on a mention
/// as hard as one other would.
pub fn repeats(tokens: &Tokens) -> String {
    let (Tokens { table, doc_id, string, .. }, passage) = (tokens, passage(tokens, "t").unwrap_or("0".to_owned()));
    format!(
        r"SELECT doc_id, passage, word, {SKIP:?}::float8 / (count(*) - 1) AS scale
FROM (SELECT t.{doc_id} AS doc_id, {passage} AS passage, t.{string} AS word FROM {table} t WHERE t.{string} ~ '^\p{{Lu}}') words
GROUP BY doc_id, passage, word HAVING count(*) > 1"
    )
}

fn passage(Tokens { sent_id, passage, .. }: &Tokens, token: &str) -> Option<String> {
    passage.map(|length| format!("{token}.{sent_id} / {length}"))
}

/// The repeats of a word tend to be names of one kind. Two that are both outside any name say nothing, or else a name
/// that the field does not know would be pulled to `O`. It is symmetric, and so grounds to a tally.
fn skip(tokens: &Tokens, repeats: &str) -> String {
    let Tokens { table, key, doc_id, string, label, .. } = tokens;
    let [a, b] = ["a", "b"].map(|side| format!("regexp_replace(CAST({side}.{label} AS TEXT), '^[BI]-', '')"));
    let near = passage(tokens, "a").zip(passage(tokens, "b"));
    let near = near.map_or(String::new(), |(a, b)| format!("\n  AND {a} = {b} AND r.passage = {a}"));
    format!(
        "TIMES scale AS
SELECT r.scale
FROM {table} a JOIN {table} b ON a.{doc_id} = b.{doc_id} AND a.{string} = b.{string} AND a.{key} < b.{key}
  JOIN {repeats} r ON r.doc_id = a.{doc_id} AND r.word = a.{string}{near}
WHERE {a} = {b} AND {a} <> '{OUTSIDE}'"
    )
}
