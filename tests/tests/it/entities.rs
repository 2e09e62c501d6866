//! The model `entities`. A name is written in brackets after its kind, and its labels are evidence.

use itertools::Itertools;
use marginalia_base::Code;
use marginalia_tests::Client;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;

const TABLE: &str = "CREATE TABLE token (tok_id BIGINT PRIMARY KEY, doc_id BIGINT, sent_id BIGINT, string TEXT,
    label TEXT UNCERTAIN ('O', 'B-PER', 'I-PER', 'B-ORG', 'I-ORG'))";
const MODEL: &str = "CREATE MODEL who ON token (label) USING entities";

/// The keys of document n count from 100 n.
fn insert(document: usize, text: &str) -> String {
    let mut open = None;
    let row = |(at, word): (usize, &str)| {
        let (label, rest) = match (word.split_once('['), open) {
            (Some((kind, rest)), _) => (format!("B-{}", open.insert(if kind == "P" { "PER" } else { "ORG" })), rest),
            (None, Some(kind)) => (format!("I-{kind}"), word),
            (None, None) => ("O".to_owned(), word),
        };
        open = open.filter(|_| !rest.ends_with(']'));
        format!("({}, {document}, 0, '{}', '{label}')", 100 * document + at, rest.trim_end_matches(']'))
    };
    format!("INSERT INTO token VALUES {}", text.split(' ').enumerate().map(row).join(", "))
}

fn with_documents(documents: &[&str]) -> Client {
    let mut client = Client::in_memory();
    let inserts = documents.iter().enumerate().map(|(number, text)| insert(number, text)).join(";");
    client.run(&format!("{TABLE}; {inserts}; {MODEL}"));
    client
}

fn names(client: &mut Client) -> Vec<String> {
    client.rows("SELECT name FROM (SELECT first_tok, name FROM who WHERE probability > 0.5) likely ORDER BY first_tok")
}

#[test]
fn short_forms_go_to_the_full_name() {
    let mut client = with_documents(&[
        "P[Barack Obama] spoke and P[Mr. Obama] left and P[Obama] slept",
        "P[President Barack Obama] met the O[World Health Organization] as the O[WHO] said",
        "P[B. Obama] and P[Barack Obama] and O[Acme Inc.] and O[Acme]",
    ]);
    let (person, body) = ("Barack Obama", "World Health Organization");
    let found = names(&mut client);
    assert_eq!(found[..8], [person, person, person, person, body, body, person, person]);
    assert_eq!(found[8], found[9]);
}

#[test]
fn two_people_with_one_surname_stay_apart_and_a_bare_one_is_in_doubt() {
    let mut client = with_documents(&[
        "P[Bill Clinton] spoke and P[Clinton] left",
        "P[Hillary Clinton] spoke and P[Clinton] left",
        "P[Bill Clinton] and P[Hillary Clinton] and P[Clinton]",
    ]);
    assert_eq!(names(&mut client)[..4], ["Bill Clinton", "Bill Clinton", "Hillary Clinton", "Hillary Clinton"]);
    let together = "SELECT 1 FROM who a JOIN who b ON a.entity = b.entity WHERE a.first_tok = 0 AND b.first_tok = 100";
    assert_eq!(client.rows(together), [""; 0]);
    let bare = client.probabilities("SELECT name FROM who WHERE first_tok = 206");
    assert!(["Bill Clinton", "Hillary Clinton"].iter().all(|name| (0.1..0.9).contains(&bare[*name].0)), "{bare:?}");

    client.run("INSERT INTO who_verdicts VALUES (206, 0, true)");
    assert_eq!(client.row("SELECT name, probability FROM who WHERE first_tok = 206"), "Bill Clinton | 1.0");
    let contradiction = client.error("INSERT INTO who_verdicts VALUES (0, 206, false)");
    assert!(contradiction.code == Code::CHECK_VIOLATION && contradiction.message.contains("Bill Clinton"));
}

#[test]
fn namesakes_that_a_verdict_parts_get_distinct_names() {
    let mut client = with_documents(&["P[John Smith] ran", "P[John Smith] sat"]);
    assert_eq!(names(&mut client), ["John Smith"; 2]);
    client.run("INSERT INTO who_verdicts VALUES (0, 100, false)");
    assert_eq!(names(&mut client).into_iter().sorted().collect_vec(), ["John Smith", "John Smith (2)"]);
    client.run(&format!("DROP MODEL who; {MODEL} WITH (keep_verdicts = true)"));
    assert_eq!(names(&mut client).into_iter().unique().count(), 2);
    client.run("DELETE FROM who_verdicts");
    assert_eq!(names(&mut client), ["John Smith"; 2]);
}

#[test]
fn a_count_has_the_doubt_of_the_labels_and_follows_their_factors() {
    let mut client = with_documents(&["P[Ada Lovelace] wrote and Lovelace left"]);
    client.run(
        "CREATE TABLE odds (weight FLOAT); INSERT INTO odds VALUES (-50);
         UPDATE token SET label = NULL WHERE tok_id = 4;
         CREATE FACTOR prior AS SELECT CASE label WHEN 'O' THEN 0 WHEN 'B-PER' THEN weight ELSE -50 END FROM token, odds
         WHERE tok_id = 4",
    );
    let count = "SELECT count(*) FROM who WHERE name = 'Ada Lovelace'";
    assert_eq!(client.probabilities(count).keys().collect_vec(), ["1"]);
    client.run("UPDATE odds SET weight = ln(3)");
    let (twice, error) = client.probabilities(count)["2"];
    assert!((twice - 0.75).abs() < 0.02 + 4.0 * error, "{twice}");
}

#[test]
fn pairs_are_of_entities_and_kinds() {
    let mut client = with_documents(&["P[Ada Lovelace] wrote", "P[Ada Lovelace] and P[Lovelace] left O[Acme]"]);
    let pairs = "SELECT head, head_kind, tail, tail_kind FROM entity_pairs('token') WHERE head_tok = 103";
    assert_eq!(client.row(pairs), "Ada Lovelace | PER | Acme | ORG");
    client.run("DROP MODEL who");
    assert_eq!(client.row(pairs), "lovelace | PER | acme | ORG");
    client.run(&format!("CREATE MATERIALIZED VIEW pair AS {pairs}; {MODEL}"));
    assert_eq!(client.row("SELECT * FROM pair"), "Ada Lovelace | PER | Acme | ORG");
}

#[test]
fn its_view_goes_only_with_the_model() {
    let mut client = with_documents(&["P[Ada]"]);
    for change in
        ["DROP VIEW who", "ALTER VIEW who RENAME TO other", "DROP TABLE who_verdicts", "DELETE FROM who_groups"]
    {
        assert_eq!(client.error(change).code, Code::DEPENDENT_OBJECTS_STILL_EXIST, "{change}");
    }
    client.run("DROP MODEL who");
    assert_eq!(client.error("SELECT * FROM who").code, Code::UNDEFINED_TABLE);
}

#[test]
fn after_any_writes_it_equals_a_new_model() {
    const NAMES: [&str; 7] =
        ["P[Ann Lee]", "P[Bob Lee]", "P[Lee]", "P[Mrs. Lee]", "O[Big Blue Cars]", "O[BBC]", "P[Ann]"];
    let mut random = Xoshiro256PlusPlus::seed_from_u64(5);
    let mut client = with_documents(&["P[Ann Lee]"]);
    for document in 1..9 {
        client.run(&insert(document, &(0..4).map(|_| NAMES.choose(&mut random).unwrap()).join(" and ")));
        let other = random.random_range(0..document);
        client.run(&match document % 3 {
            0 => format!("DELETE FROM token WHERE doc_id = {other}"),
            1 => format!("UPDATE token SET label = NULL WHERE tok_id = {}", 100 * other),
            _ => format!("UPDATE token SET string = 'Leigh' WHERE doc_id = {other} AND string = 'Lee'"),
        });
        let parts =
            ["who_mentions ORDER BY 2, 3, 4", "who_pairs ORDER BY a, b"].map(|it| format!("SELECT * FROM {it}"));
        let kept = parts.each_ref().map(|query| client.rows(query));
        client.run(&format!("BEGIN; DROP MODEL who; {MODEL}"));
        assert_eq!(kept, parts.each_ref().map(|query| client.rows(query)));
        client.run("ROLLBACK");
    }
}

#[test]
fn verdicts_outlast_an_edit_but_not_their_tokens() {
    let mut client = Client::in_memory();
    let corpus = |text: &str| {
        format!(
            "CREATE TABLE article (id BIGINT PRIMARY KEY, body TEXT); INSERT INTO article VALUES (1, '{text}');
             CREATE MODEL token ON article (body) USING tokens;
             ALTER TABLE token ADD COLUMN label TEXT UNCERTAIN ('O', 'B-PER');
             UPDATE token SET label = CASE WHEN tok_id IN (1, 3) THEN 'B-PER' ELSE 'O' END"
        )
    };
    client.run(&format!("{}; {MODEL}; INSERT INTO who_verdicts VALUES (1, 3, true)", corpus("Bill met William.")));
    client.run("UPDATE article SET body = 'Well. ' || body; UPDATE token SET label = 'O' WHERE sent_id = 0");
    assert_eq!(names(&mut client).iter().dedup_with_count().map(|(count, _)| count).collect_vec(), [2]);

    client.run(&format!("DROP TABLE article CASCADE; {}", corpus("Ada met Charles.")));
    assert!(client.try_run(MODEL).unwrap_err().message.contains("may be about other tokens"));
    client.run(&format!("TRUNCATE who_verdicts; {MODEL}"));
    assert_eq!(names(&mut client), ["Ada", "Charles"]);
}

#[test]
fn it_follows_evidence_that_was_impossible_for_a_time_and_all_that_a_users_factor_reads() {
    let mut client = with_documents(&["P[Ada Lovelace] wrote P[Lovelace]", "it rained", "P[Mary Shelley] or Shelley"]);
    client.run("CREATE ASSERTION dry CHECK (NOT EXISTS (SELECT FROM token WHERE string = 'rained' AND label <> 'O'))");
    client.run(
        "BEGIN; UPDATE token SET label = 'B-PER' WHERE tok_id IN (2, 101);
         UPDATE token SET label = 'O' WHERE tok_id = 101; COMMIT",
    );
    assert_eq!(names(&mut client), ["Ada Lovelace", "wrote", "Ada Lovelace", "Mary Shelley"]);

    client.run(
        "ALTER TABLE token ADD COLUMN hint TEXT DEFAULT 'O'; UPDATE token SET label = NULL WHERE tok_id = 203;
         CREATE FACTOR hinted AS SELECT 20.0 FROM token WHERE label = hint",
    );
    client.run("UPDATE token SET hint = 'B-PER' WHERE tok_id = 203");
    assert_eq!(names(&mut client)[3..], ["Mary Shelley", "Mary Shelley"]);
}
