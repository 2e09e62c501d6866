//! `citations`: the fields of citation strings, and which strings cite one paper, as one model.
//!
//! Jointly, a phrase that another citation of the paper lacks is seldom the title, and a title that it lacks parts them.

pub mod pairs;
mod phrases;

use marginalia_base::Result;
use marginalia_database::Rows;
use marginalia_database::model::{Context, ModelKind, Step};
use marginalia_dialect::{CreateModel, quote_identifier, quote_literal};
use marginalia_schema::Model;

use self::pairs::{JOINT_SHARE, NEARNESSES, NUMBERS, SAME, VERY_ALIKE};
use crate::clusters::{Clusters, SHARE};
use crate::named_entities::{self, CONTEXT, features};
use crate::part::Part;
use crate::request::{Holds, Request};
use crate::tokens::{self, Tokens};

pub const COLUMNS: [Holds; 2] = [Holds::Clusters, Holds::Values];
const OPTIONS: [&str; 4] = ["joint", "doc_id", "string", "truth"];
pub const PAIR_OPTIONS: [&str; 2] = ["doc_id", "string"];

/// The table of the tokens' texts, cut at each punctuation mark.
const PIECES: Part = Part("pieces");
/// The table of each citation's phrases.
const PHRASE_TABLE: Part = Part("phrases");
/// The table of what each token's phrase is like.
const SURROUNDINGS: Part = Part("surroundings");
/// The factor that holds very many citations of one paper together.
const EXEMPLARS: Part = Part("exemplars");
/// The factor that labels the same words alike, and its weight for each token that is not.
const RUNS: Part = Part("runs");
const UNLIKE_RUN: f64 = -0.5;

/// How far fields and clusters inform each other.
#[derive(Clone, Copy, PartialEq)]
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
    let joint = words.options().choice("joint", &JOINTS)?.unwrap_or(Joint::Full);
    let compares_fields = joint == Joint::Full;
    let (labels, add_column) = tokens::labels(words, || named_entities::true_labels(words, &tokens))?;
    let [context, phrases, surroundings] =
        [CONTEXT, PHRASE_TABLE, SURROUNDINGS].map(|part| quote_identifier(&words.part(part)));
    let mut steps = Vec::from_iter(add_column);
    steps.extend(clusters.steps(&PAIR_OPTIONS)?);
    steps.push(Step::Derive(words.part(CONTEXT), tokens.by_sentence(features::context(&tokens))));
    steps.push(Step::Derive(words.part(PIECES), tokens.by_document(phrases::pieces(&tokens))));
    steps.push(Step::Derive(words.part(PHRASE_TABLE), phrases::compared(&words.part(PIECES))));
    steps.push(Step::Derive(words.part(SURROUNDINGS), phrases::surroundings(&tokens, &words.part(PIECES))));

    // Where titles are compared, they decide. Weighing venues would part a report from the paper that it became.
    let titles = labels.iter().filter(|label| compares_fields && tokens::kind(label).eq_ignore_ascii_case("title"));
    let titles: Vec<String> = titles.map(|label| quote_literal(label)).collect();
    let share = if compares_fields { JOINT_SHARE } else { SHARE };
    let numbers = NUMBERS.map(|number| (number.name.to_owned(), number.agreement()));
    steps.push(clusters.likeness(share, titles.is_empty().then_some(("text", "p.text_level / 7::float8")), &numbers));

    let mut factors = features::factors(&tokens, &context, None);
    factors.push(("phrase".into(), features::weighing(&tokens, &surroundings, &phrases::features())));
    factors.push(("boundary".into(), boundary(&tokens, &context)));
    factors.push(("found".into(), found(&clusters, &tokens, &phrases, share, compares_fields.then_some(&titles))));
    let learned = |(suffix, definition): (String, String)| {
        Step::Run(format!("CREATE LEARNED FACTOR {} {definition}", quote_identifier(&words.part(Part(&suffix)))))
    };
    steps.extend(factors.into_iter().map(learned));
    let given = |part: Part, query: String| {
        Step::Run(format!("CREATE FACTOR {} AFTER TRAINING AS\n{query}", quote_identifier(&words.part(part))))
    };
    steps.extend((!titles.is_empty()).then(|| given(EXEMPLARS, exemplars(&clusters, &tokens, &phrases, &titles))));
    steps.extend((joint == Joint::Semi).then(|| given(RUNS, runs(&clusters, &tokens, &context))));
    Ok(steps)
}

/// Each pair `p` of the rows `a` and `b`, with each phrase `h` of the citation on one `side`, and the token `t` at its middle.
fn each_phrase(clusters: &Clusters, tokens: &Tokens, phrases: &str, side: &str) -> String {
    let (pairs, rows, Tokens { table, key, .. }) = (&clusters.pairs, clusters.both_rows("p"), tokens);
    format!("{pairs} p {rows}\n  JOIN {phrases} h ON h.doc_id = p.{side} JOIN {table} t ON t.{key} = h.middle")
}

/// 1 if the other citation has that phrase as nearly as this, and else 0.
fn is_found(side: &str, (nearness, _): (&str, usize)) -> String {
    format!("((p.{side}_{nearness} >> h.number) & 1)")
}

/// The pull of an exemplar, of which each side loses half for a phrase of its title that the other lacks. The few strays
/// that people's labels leave beside each large cluster would teach training to cancel it.
fn exemplars(clusters: &Clusters, tokens: &Tokens, phrases: &str, titles: &[String]) -> String {
    let (Clusters { cluster, pairs, .. }, label, titles) = (clusters, &tokens.label, titles.join(", "));
    let follows = format!("a.{cluster} = b.{cluster} AND p.followers > 1");
    let [a, b] = ["a", "b"].map(|side| {
        let (each, is_same) = (each_phrase(clusters, tokens, phrases, side), is_found(side, SAME));
        format!(
            "SELECT -ln(p.followers::float8) / 2 FROM {each}\nWHERE {follows} AND {is_same} = 0 AND t.{label} IN ({titles})"
        )
    });
    let rows = clusters.both_rows("p");
    format!("SELECT ln(p.followers::float8) FROM {pairs} p {rows}\nWHERE {follows}\nUNION ALL\n{a}\nUNION ALL\n{b}")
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

/// Affinity and repulsion: how nearly each phrase of a citation is found in the others of its cluster. Given the labels of
/// `titles`, only theirs count; given none, each field has its own weights.
///
/// Each nearness has a weight, and all share a slope. So titles that agree teach that one which differs parts a pair.
fn found(clusters: &Clusters, tokens: &Tokens, phrases: &str, share: &str, titles: Option<&Vec<String>>) -> String {
    let (cluster, label) = (&clusters.cluster, &tokens.label);
    let field = titles.map_or(String::new(), |_| format!("t.{label} AS label, "));
    let only =
        titles.filter(|it| !it.is_empty()).map_or(String::new(), |it| format!(" AND t.{label} IN ({})", it.join(", ")));
    let [a, b] = ["a", "b"].map(|side| {
        let nearness = NEARNESSES.map(|nearness| is_found(side, nearness)).join(" + ");
        format!(
            "SELECT {field}CASE WHEN NOT f.is_slope THEN {nearness} END AS nearness,
  p.{share} * CASE WHEN f.is_slope THEN ({nearness}) / 1.5::float8 - 1 ELSE 1 END AS scale
FROM {}
  CROSS JOIN (VALUES (false), (true)) f (is_slope)
WHERE a.{cluster} = b.{cluster}{only}",
            each_phrase(clusters, tokens, phrases, side)
        )
    });
    format!("TIMES scale AS\n{a}\nUNION ALL\n{b}")
}

/// Each token is tied to the same three words in the nearest earlier citation that is very like its own. Training
/// would give it the wrong sign: the words alone fit all the true labels, but for those that differ between copies.
fn runs(clusters: &Clusters, Tokens { table, key, doc_id, string, label, .. }: &Tokens, context: &str) -> String {
    let Clusters { cluster, pairs, .. } = clusters;
    format!(
        "WITH \"#run\" AS (
  SELECT t.{key} AS token, t.{doc_id} AS doc,
    regexp_replace(c.word_before || lower(t.{string}) || c.word_after, '[\\W_]', '', 'g') AS words
  FROM {table} t JOIN {context} c ON c.{key} = t.{key}
), \"#nearest\" AS (
  SELECT max(a) AS a, b FROM {pairs} WHERE text_level >= {VERY_ALIKE} GROUP BY b
), \"#shared\" AS (
  SELECT n.a, n.b, min(x.token) AS x, y.token AS y
  FROM \"#nearest\" n JOIN \"#run\" y ON y.doc = n.b JOIN \"#run\" x ON x.doc = n.a AND x.words = y.words GROUP BY n.a, n.b, y.token
)
SELECT {UNLIKE_RUN}::float8 FROM \"#shared\" s {}
  JOIN {table} x ON x.{key} = s.x JOIN {table} y ON y.{key} = s.y
WHERE a.{cluster} = b.{cluster} AND x.{label} <> y.{label}",
        clusters.both_rows("s")
    )
}
