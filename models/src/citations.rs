//! `citations`: the fields of citation strings, and which strings cite one paper, as one model.
//!
//! A citation's *phrases* are what lies between its punctuation marks. The joint factors say that a run of words which
//! two citations of a paper share is of one field in both, and that a phrase which one lacks is seldom the title.

use marginalia_base::Result;
use marginalia_database::Rows;
use marginalia_database::model::{Context, ModelKind, Step};
use marginalia_dialect::{CreateModel, quote_identifier, quote_literal};
use marginalia_linkage::{Level, MOST_PHRASES, Pair, SHORTEST_PHRASE};
use marginalia_schema::{Derivation, Model};

use crate::clusters::Clusters;
use crate::named_entities::{self, CONTEXT, features};
use crate::part::Part;
use crate::request::{Holds, Request};
use crate::tokens::{self, Tokens};

pub const COLUMNS: [Holds; 2] = [Holds::Clusters, Holds::Values];
const OPTIONS: [&str; 4] = ["joint", "doc_id", "string", "truth"];
pub const PAIR_OPTIONS: [&str; 2] = ["doc_id", "string"];
/// The column of phrases among the texts to compare.
pub const PHRASES: &str = "#phrases";

/// The table of each citation's phrases.
const PHRASE_TABLE: Part = Part("phrases");

/// How far fields and clusters inform each other.
#[derive(Clone, Copy)]
enum Joint {
    Full,
    Semi,
    None,
}

const JOINTS: [(&str, Joint); 3] = [("full", Joint::Full), ("semi", Joint::Semi), ("none", Joint::None)];

pub struct Citations;

impl ModelKind for Citations {
    fn name(&self) -> &'static str {
        "citations"
    }

    fn steps(&self, statement: &CreateModel, context: &Context) -> Result<Vec<Step>> {
        steps(&Request::each(statement, COLUMNS, &OPTIONS, context)?)
    }

    fn derive(&self, model: &Model, _: &str, rows: Rows, _: &Context) -> Result<Rows> {
        tokens::check(model, rows)
    }
}

fn steps([citations, words]: &[Request; 2]) -> Result<Vec<Step>> {
    let (clusters, tokens) = (Clusters::new(citations)?, Tokens::in_sentences(words, "doc_id")?);
    let (shares_runs, compares_fields) = match words.options().choice("joint", &JOINTS)?.unwrap_or(Joint::Full) {
        Joint::Full => (true, true),
        Joint::Semi => (true, false),
        Joint::None => (false, false),
    };
    let (labels, add_column) = tokens::labels(words, || named_entities::true_labels(words, &tokens))?;
    let [context, phrases] = [CONTEXT, PHRASE_TABLE].map(|part| quote_identifier(&words.part(part)));
    let mut steps = Vec::from_iter(add_column);
    steps.extend(clusters.steps(&PAIR_OPTIONS)?);
    steps.push(Step::Derive(words.part(CONTEXT), tokens.by_sentence(features::context(&tokens))));
    let long =
        format!("{}\nHAVING length({PHRASE}) >= {SHORTEST_PHRASE} AND number < {MOST_PHRASES}", phrases_of(&tokens));
    steps.push(Step::Derive(words.part(PHRASE_TABLE), tokens.by_sentence(long)));

    // Where titles are compared, they decide. Weighing venues would part a report from the paper that it became.
    let titles = labels.iter().filter(|label| compares_fields && tokens::kind(label).eq_ignore_ascii_case("title"));
    let titles: Vec<String> = titles.map(|label| quote_literal(label)).collect();
    let pages = ("pages".to_owned(), "CAST(p.pages_level >= 4 AS SMALLINT)".to_owned());
    steps.push(clusters.likeness(titles.is_empty().then_some(("text", "p.text_level / 7::float8")), &[pages]));

    let mut factors = features::factors(&tokens, &context, None);
    factors.push(("boundary".into(), boundary(&tokens, &context)));
    factors.push(("found".into(), found(&clusters, &tokens, &phrases, compares_fields.then_some(&titles))));
    factors.extend(shares_runs.then(|| ("runs".into(), runs(&clusters, &tokens, &context))));
    let learned = |(suffix, definition): (String, String)| {
        Step::Run(format!("CREATE LEARNED FACTOR {} {definition}", quote_identifier(&words.part(Part(&suffix)))))
    };
    steps.extend(factors.into_iter().map(learned));
    Ok(steps)
}

/// What `candidates` reads.
pub fn texts(words: &Request) -> Result<Derivation> {
    let tokens = Tokens::in_sentences(words, "doc_id")?;
    let (Tokens { table, key, doc_id, string, .. }, phrases) = (&tokens, phrases_of(&tokens));
    let sql = format!(
        r##"SELECT doc AS "#key", CAST(NULL AS TEXT) AS "#source", text AS text_level,
  regexp_match(text, '\y((?:19|20)\d\d)[a-z]?\y')[1] AS year_level,
  regexp_match(text, '(\d+\s*\p{{Pd}}+\s*\d+)')[1] AS pages_level, phrases AS "{PHRASES}"
FROM (SELECT {doc_id} AS doc, string_agg(CAST({string} AS TEXT), ' ' ORDER BY {key}) AS text FROM {table} GROUP BY 1) texts
JOIN (SELECT {doc_id} AS doc, string_agg(text, '|' ORDER BY number) AS phrases FROM ({phrases}) phrase GROUP BY 1) parts USING (doc)
ORDER BY 1"##
    );
    Ok(Derivation { partition: Vec::new(), ..tokens.by_sentence(sql) })
}

/// A citation's pairs with those that are like it count as one in all. If they counted for more, a large cluster could
/// outweigh all that a phrase's own words say of its field.
pub fn share_equally(pairs: &mut [Pair], citations: usize) {
    const ALIKE: Level = 3;
    let mut alike = vec![1.0f64; citations];
    let records = pairs.iter().filter(|pair| pair.pattern.levels[0] >= Some(ALIKE)).flat_map(|pair| pair.records);
    records.for_each(|record| alike[record as usize] += 1.0);
    for pair in pairs {
        pair.share = 0.5f64.powf((pair.records.map(|it| alike[it as usize].log2()).iter().sum::<f64>() / 2.0).round());
    }
}

/// The letters and digits of a phrase.
const PHRASE: &str = "string_agg(letters, '' ORDER BY token)";

/// Each phrase's citation, its `number` there, the key of its `middle` token, and its `text`.
fn phrases_of(Tokens { table, key, doc_id, string, .. }: &Tokens) -> String {
    format!(
        r#"SELECT array_element(array_agg(token ORDER BY token), count(*) / 2 + 1) AS middle, {doc_id}, number, {PHRASE} AS text
FROM (SELECT *, sum(starts) OVER (PARTITION BY {doc_id} ORDER BY token) AS number
      FROM (SELECT {key} AS token, {doc_id}, regexp_replace(lower(coalesce({string}, '')), '[\W_]', '', 'g') AS letters,
                   CASE WHEN lag({string}) OVER (PARTITION BY {doc_id} ORDER BY {key}) ~ '[.,;?)"”'']$' THEN 1 ELSE 0 END AS starts
            FROM {table}) marked) numbered
GROUP BY {doc_id}, number"#
    )
}

/// How whole fields end and begin.
fn boundary(tokens: &Tokens, context: &str) -> String {
    let (label, neighbours) = (&tokens.label, features::neighbours(tokens, context));
    format!(
        "AS
SELECT f.feature, CASE f.feature WHEN 'end' THEN right(c.shape_before, 2) ELSE left(c.shape, 2) END AS value,
  p.{label} AS before, t.{label} AS label
FROM {neighbours}
  CROSS JOIN (VALUES ('end'), ('start')) f (feature)"
    )
}

/// Affinity and repulsion: whether each phrase of a citation is found in the others of its cluster. Given the labels of
/// `titles`, only theirs count; given none, each field has its own weights.
fn found(clusters: &Clusters, tokens: &Tokens, phrases: &str, titles: Option<&Vec<String>>) -> String {
    let (Clusters { cluster, pairs, .. }, Tokens { table, key, doc_id, label, .. }) = (clusters, tokens);
    let (field, join) = match titles {
        Some(_) => (format!("t.{label} AS label, "), format!(" JOIN {table} t ON t.{key} = h.middle")),
        None => Default::default(),
    };
    let only =
        titles.filter(|it| !it.is_empty()).map_or(String::new(), |it| format!(" AND t.{label} IN ({})", it.join(", ")));
    let [a, b] = ["a", "b"].map(|side| {
        format!(
            "SELECT {field}((p.{side}_found >> h.number) & 1) = 1 AS found, p.share AS scale
FROM {pairs} p {}
  JOIN {phrases} h ON h.{doc_id} = p.{side}{join}
WHERE a.{cluster} = b.{cluster}{only}",
            clusters.both_rows("p")
        )
    });
    format!("TIMES scale AS\n{a}\nUNION ALL\n{b}")
}

/// Each token is tied to the same three words in the nearest earlier citation that is very like its own.
fn runs(clusters: &Clusters, Tokens { table, key, doc_id, string, label, .. }: &Tokens, context: &str) -> String {
    let Clusters { cluster, pairs, .. } = clusters;
    format!(
        "AS
WITH run AS (
  SELECT t.{key} AS token, t.{doc_id} AS doc,
    regexp_replace(c.word_before || lower(t.{string}) || c.word_after, '[\\W_]', '', 'g') AS words
  FROM {table} t JOIN {context} c ON c.{key} = t.{key}
), nearest AS (
  SELECT max(a) AS a, b FROM {pairs} WHERE text_level >= 5 GROUP BY b
), shared AS (
  SELECT n.a, n.b, min(x.token) AS x, y.token AS y
  FROM nearest n JOIN run y ON y.doc = n.b JOIN run x ON x.doc = n.a AND x.words = y.words GROUP BY n.a, n.b, y.token
)
SELECT 1 FROM shared s {}
  JOIN {table} x ON x.{key} = s.x JOIN {table} y ON y.{key} = s.y
WHERE a.{cluster} = b.{cluster} AND x.{label} <> y.{label}",
        clusters.both_rows("s")
    )
}
