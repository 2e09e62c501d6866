//! `TRAIN` never makes a model worse: on corrections, beside unlabelled rows, or with bad options.

use itertools::Itertools;
use marginalia_tests::Client;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus as Random;

use crate::pretrained::with_sentences;
use crate::relations::planted;

const CORRECT: &str = "TRAIN token SET label = observed(label)";

fn number(client: &mut Client, sql: &str) -> f64 {
    client.row(sql).parse().unwrap()
}

/// Documents of five sentences. A name is known by its spelling, of which few are common, or often by its verb.
fn field(documents: usize) -> Client {
    let (mut random, mut rows) = (Random::seed_from_u64(5), Vec::new());
    for sentence in 0..5 * documents {
        let kind = random.random_range(0..2);
        let rank = (60.0 * random.random::<f64>().powi(2)) as usize;
        let name = format!("N{}", (2 * rank + kind) * 7919 % 1009);
        let verb = *[["met", "saw", "liked"], ["reached", "saw", "liked"]][kind].choose(&mut random).unwrap();
        for (word, truth) in [("we", "O"), (verb, "O"), (&name, ["PER", "LOC"][kind]), (".", "O")] {
            rows.push(format!("({}, {}, {sentence}, '{word}', '{truth}')", rows.len(), sentence / 5));
        }
    }
    let mut client = Client::in_memory();
    client.run(&format!(
        "CREATE TABLE token (tok_id BIGINT PRIMARY KEY, doc_id BIGINT, sent_id BIGINT, string TEXT, truth TEXT);
         INSERT INTO token VALUES {};
         CREATE MODEL ner ON token (label) USING named_entities",
        rows.join(", ")
    ));
    client
}

fn f1(client: &mut Client) -> f64 {
    number(client, "SELECT f1 FROM evaluate('token', 'label', 'truth', 'doc_id >= 60') WHERE kind = 'all'")
}

#[test]
fn corrections_improve_a_trained_field_and_count_once() {
    let mut client = field(100);
    client.run("TRAIN token SET label = truth WHERE doc_id < 10");
    let before = f1(&mut client);
    client.run(
        "UPDATE token SET label = truth WHERE tok_id IN (
           SELECT tok_id FROM marginals('token', 'label') WHERE tok_id BETWEEN 200 AND 1199 ORDER BY entropy DESC, tok_id LIMIT 100)",
    );
    let notice = client.run(CORRECT).notices.remove(0);
    assert!(notice.starts_with("on 100 held-out true values") && notice.contains("before"), "{notice}");
    let after = f1(&mut client);
    assert!(before > 0.6 && after > before + 0.03, "{before} and then {after}");

    let squares = "SELECT sum(weight * weight) FROM weights.ner_word";
    let once = number(&mut client, squares);
    client.run(CORRECT);
    assert!((number(&mut client, squares) / once - 1.0).abs() < 1e-3);
}

#[test]
fn confirming_a_taggers_answers_keeps_its_others() {
    let (_folder, mut client) = with_sentences(&["Ada left Oslo", "Oslo left Byron left"].repeat(20));
    client.run("CREATE MODEL ner ON token (label) USING named_entities WITH (pretrained = 'tiny')");
    let likeliest = "SELECT tok_id, label FROM likeliest_world('token') ORDER BY tok_id";
    let before = client.rows(likeliest);
    client.run(&format!("UPDATE token SET label = 'B-PER' WHERE string = 'Ada' AND sent_id < 20; {CORRECT}"));
    assert_eq!(client.rows(likeliest), before);
}

/// The classifier is right in four rows of five, and says so.
#[test]
fn correcting_only_its_errors_does_not_turn_a_classifier_round() {
    let mut client = Client::in_memory();
    client.run(
        "CREATE TABLE item (id BIGINT PRIMARY KEY, truth BIGINT);
         INSERT INTO item SELECT n, CASE WHEN n % 5 = 0 THEN 1 - n % 2 ELSE n % 2 END FROM generate_series(1, 1000) s (n);
         CREATE TABLE guess AS SELECT id, id % 2 AS value, 0.8 AS probability FROM item;
         CREATE MODEL m ON item (class) USING scores WITH (source = 'guess');
         UPDATE item SET class = truth WHERE id % 5 = 0 AND id <= 500;
         TRAIN item SET class = observed(class)",
    );
    assert_eq!(
        client.row("SELECT correct FROM evaluate('item', 'class', 'truth', 'id > 500') WHERE kind = 'all'"),
        "400"
    );
}

#[test]
fn two_corrections_leave_discovered_relations_as_they_were() {
    let mut client = planted();
    client.run("TRAIN MODEL m");
    let others = "SELECT best FROM marginals('pair', 'relation') WHERE id > 1 ORDER BY id";
    let confidence = "SELECT avg(probability) FROM marginals('pair', 'relation') WHERE id > 1";
    let (before, sure) = (client.rows(others), number(&mut client, confidence));
    client.run(
        "UPDATE pair SET relation = m.best % 3 + 1 FROM marginals('pair', 'relation') m WHERE m.id = pair.id AND m.id < 2;
         TRAIN pair SET relation = observed(relation)",
    );
    assert_eq!(client.rows(others), before);
    assert!(number(&mut client, confidence) > sure - 0.05);
}

#[test]
fn unlabelled_sentences_do_not_change_what_is_learned() {
    let chances = |statement: &str| {
        let mut client = field(70);
        client.run(&format!("UPDATE token SET truth = NULL WHERE sent_id % 10 > 0; {statement}"));
        let answer = client
            .probabilities("SET tolerance = 0.005; SELECT tok_id FROM token WHERE label = 'PER' AND doc_id >= 60");
        (1200..1400).map(|key| answer.get(&key.to_string()).map_or(0.0, |it| it.0)).collect_vec()
    };
    let (with, without) =
        (chances("TRAIN token SET label = truth"), chances("TRAIN token SET label = truth WHERE truth IS NOT NULL"));
    let gap = with.iter().zip(&without).map(|(a, b)| (a - b).abs()).fold(0.0, f64::max);
    assert!(gap < 0.05, "{gap}");
}

#[test]
fn worse_weights_are_reported_and_not_stored_unless_forced() {
    let mut client = field(20);
    client.run("TRAIN token SET label = truth");
    let weights = "SELECT * FROM weights.ner_transition ORDER BY 1, 2";
    let before = client.rows(weights);
    assert_eq!(client.run("TRAIN token SET label = truth").notices.len(), 1);
    let notices = client.run("TRAIN token SET label = truth WITH (l2 = 10000)").notices;
    assert!(notices[0].contains("before") && notices[1].contains("the old ones are kept"), "{notices:?}");
    assert_eq!(client.rows(weights), before);
    client.run("TRAIN token SET label = truth WITH (l2 = 10000, force = true)");
    assert_ne!(client.rows(weights), before);
}

/// Only the last coin of a group is free, and the others are heads. It agrees with both in three groups of four, so
/// two pairs weigh ln 3.
#[test]
fn evidence_in_a_learned_tally_pulls_on_its_free_cells() {
    let mut client = Client::in_memory();
    client.run(
        "CREATE TABLE coin (id INT PRIMARY KEY, g INT, heads BOOLEAN UNCERTAIN);
         INSERT INTO coin SELECT n, n / 3, CASE WHEN n % 3 < 2 THEN true END FROM generate_series(0, 119) s (n);
         CREATE LEARNED FACTOR agree AS SELECT 0 AS k FROM coin a JOIN coin b ON a.g = b.g AND a.id < b.id WHERE a.heads = b.heads;
         INSERT INTO weights.agree VALUES (0, ln(3) / 2);
         ALTER TABLE coin ADD truth BOOLEAN; UPDATE coin SET truth = g % 4 > 0;
         TRAIN coin SET heads = coalesce(observed(heads), truth) WHERE id % 3 = 2",
    );
    assert!((number(&mut client, "SELECT weight FROM weights.agree") - 3f64.ln() / 2.0).abs() < 0.01);
}
