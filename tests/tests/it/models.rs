//! Ready-made models: what `SHOW CREATE MODEL` prints, training, and derived tables under writes.

use itertools::Itertools;
use marginalia_tests::Client;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;

const TOKENS: &str =
    "CREATE TABLE token (tok_id BIGINT PRIMARY KEY, doc_id BIGINT, sent_id BIGINT, string TEXT, truth TEXT)";

/// Sentences about people and places, five to a document.
fn corpus(sentences: usize) -> Client {
    let mut random = Xoshiro256PlusPlus::seed_from_u64(1);
    let mut rows = Vec::new();
    for sentence in 0..sentences {
        let mut pick = |words: &[&'static str]| *words.choose(&mut random).unwrap();
        let words = [
            (pick(&["Ada", "Omar", "Lena"]), "B-PER"),
            (pick(&["Berg", "Silva", "Okafor"]), "I-PER"),
            (pick(&["left", "visited"]), "O"),
            (pick(&["Oslo", "Lima", "Berg"]), "B-LOC"),
        ];
        for (word, truth) in words {
            rows.push(format!("({}, {}, {sentence}, '{word}', '{truth}')", 3 * rows.len(), sentence / 5));
        }
    }
    let mut client = Client::in_memory();
    client.run(&format!("{TOKENS}; INSERT INTO token VALUES {}", rows.join(", ")));
    client
}

/// One row's value has the probability 0.99 by its classifier, and is right in four rows of five.
fn overconfident() -> Client {
    let mut client = Client::in_memory();
    client.run(
        "CREATE TABLE item (id BIGINT PRIMARY KEY, truth BIGINT);
         INSERT INTO item SELECT n, CASE WHEN n % 5 = 0 THEN 1 - n % 2 ELSE n % 2 END FROM generate_series(1, 1000) s (n);
         CREATE TABLE guess AS SELECT id, id % 2 AS value, 0.99 AS probability FROM item",
    );
    client
}

#[test]
fn a_key_may_have_the_name_of_a_derived_column() {
    let mut client = Client::in_memory();
    client.run(
        "CREATE TABLE post (rest INT PRIMARY KEY, topic TEXT UNCERTAIN ('a', 'b')); INSERT INTO post (rest) VALUES (1);
         CREATE TABLE guess (rest INT, value TEXT, probability DOUBLE PRECISION); INSERT INTO guess VALUES (1, 'b', 0.9);
         CREATE MODEL guessed ON post (topic) USING scores WITH (source = 'guess');
         CREATE TABLE token (previous INT PRIMARY KEY, doc_id INT, sent_id INT, string TEXT, truth TEXT);
         INSERT INTO token VALUES (1, 1, 1, 'Ada', 'B-PER'), (2, 1, 1, 'wrote', 'O');
         CREATE MODEL ner ON token (label) USING named_entities; TRAIN token SET label = truth",
    );
    assert_eq!(client.row("SELECT topic FROM likeliest_world('post')"), "b");
    assert_eq!(client.rows("SELECT label FROM likeliest_world('token') ORDER BY previous"), ["B-PER", "O"]);
}

#[test]
fn skip_edges_stay_within_a_passage() {
    let mut client = Client::in_memory();
    client.run(&format!(
        "{TOKENS}; INSERT INTO token SELECT n, 0, n, 'Ada', 'PER' FROM generate_series(0, 2) s (n);
         ALTER TABLE token ADD COLUMN label TEXT UNCERTAIN ('O', 'PER');
         CREATE MODEL ner ON token (label) USING named_entities WITH (passage = 2);
         TRAIN token SET label = truth WITH (l2 = 1000000); UPDATE weights.ner_skip SET weight = 20;
         UPDATE token SET label = 'PER' WHERE tok_id = 0"
    ));
    let named = client.probabilities("SELECT tok_id FROM token WHERE label = 'PER'");
    assert!(named["1"].0 > 0.99 && (named["2"].0 - 0.5).abs() < 0.1, "{named:?}");
}

#[test]
fn many_repeats_pull_no_harder_than_one_and_never_out_of_a_name() {
    for (repeats, label, expected) in [(1, "PER", 0.8), (200, "PER", 0.8), (200, "O", 0.5)] {
        let mut client = Client::in_memory();
        client.run(&format!(
            "{TOKENS}; INSERT INTO token SELECT n, 0, n, 'Ada', 'PER' FROM generate_series(0, {repeats}) s (n);
             ALTER TABLE token ADD COLUMN label TEXT UNCERTAIN ('O', 'PER');
             CREATE MODEL ner ON token (label) USING named_entities;
             TRAIN token SET label = truth WITH (l2 = 1000000); UPDATE weights.ner_skip SET weight = ln(4);
             UPDATE token SET label = '{label}' WHERE tok_id > 0; SET model_error = off"
        ));
        let (named, error) = client.probabilities("SELECT label FROM token WHERE tok_id = 0")["PER"];
        assert!((named - expected).abs() < 0.005 + 4.0 * error, "{repeats} of {label}: {named}");
    }
}

#[test]
fn named_entities_learn_from_true_labels() {
    let mut client = corpus(60);
    client
        .run("CREATE MODEL ner ON token (label) USING named_entities; TRAIN token SET label = truth WHERE doc_id < 8");
    let held_out =
        "SELECT actual, predicted, correct FROM evaluate('token', 'label', 'truth', 'doc_id >= 8') WHERE kind = 'all'";
    assert_eq!(client.row(held_out), "40 | 40 | 40");

    client.run(
        "INSERT INTO token VALUES (-4, 99, 0, 'Omar'), (-3, 99, 0, 'Berg'), (-2, 99, 0, 'left'), (-1, 99, 0, 'Lima')",
    );
    let names = "SELECT text, kind FROM spans('token', 'label') WHERE doc_id = 99 AND probability > 0.5 ORDER BY text";
    assert_eq!(client.rows(names), ["Lima | LOC", "Omar Berg | PER"]);
}

#[test]
fn training_calibrates_scores() {
    let mut client = overconfident();
    client.run("CREATE MODEL m ON item (class) USING scores WITH (source = 'guess'); SET tolerance = 0.005");
    let mut believed = |before: &str| {
        let sql = format!("{before}; SELECT probability FROM item WHERE id = 1 AND class = 1");
        client.row(&sql).parse::<f64>().unwrap()
    };
    assert!((believed("") - 0.99).abs() < 0.01);
    assert!((believed("TRAIN item SET class = truth") - 0.8).abs() < 0.025);
}

#[test]
fn what_is_shown_answers_as_the_model_does() {
    let cases: [(fn() -> Client, _, _); 2] = [
        (|| corpus(10), "token (label) USING named_entities", "token"),
        (overconfident, "item (label) USING scores WITH (source = 'guess')", "item"),
    ];
    for (data, model, table) in cases {
        let answer = |client: &mut Client| {
            client.run(&format!("TRAIN {table} SET label = truth; SET tolerance = 0.005"));
            let rows = client.run(&format!(
                "SELECT best, probability FROM marginals('{table}', 'label') m ORDER BY m.{}",
                if table == "item" { "id" } else { "tok_id" }
            ));
            rows.rows.into_iter().map(|row| (row[0].clone(), row[1].parse::<f64>().unwrap())).collect_vec()
        };
        let (mut original, mut fresh) = (data(), data());
        let script = original.row(&format!("CREATE MODEL m ON {model}; SHOW CREATE MODEL m"));
        let expected = answer(&mut original);
        original.run("DROP MODEL m");
        for client in [&mut original, &mut fresh] {
            client.run(&script);
            for (got, wanted) in answer(client).iter().zip_eq(&expected) {
                assert!(got.0 == wanted.0 && (got.1 - wanted.1).abs() < 0.035, "{got:?} for {wanted:?} from\n{script}");
            }
        }
    }
}

#[test]
fn a_derived_table_equals_its_query_after_any_write() {
    let mut client = corpus(20);
    let script = client.row("CREATE MODEL ner ON token (label) USING named_entities; SHOW CREATE MODEL ner");
    let view = script.split(";\n").find(|statement| statement.contains("CREATE VIEW")).unwrap();
    client.run(&view.replace("ner_context", "recomputed"));
    let mut random = Xoshiro256PlusPlus::seed_from_u64(2);
    for step in 0..24 {
        let (key, sentence) = (3 * random.random_range(0..80), random.random_range(0..20));
        let document = sentence / 5;
        let write = match step % 6 {
            0 => format!("INSERT INTO token VALUES ({key} + 1, {document}, {sentence}, 'New') ON CONFLICT DO NOTHING"),
            1 => format!("DELETE FROM token WHERE tok_id BETWEEN {key} AND {key} + 7"),
            2 => format!("UPDATE token SET string = upper(string) WHERE tok_id = {key}"),
            3 => format!("UPDATE token SET doc_id = {document}, sent_id = {sentence} WHERE tok_id = {key}"),
            4 => format!("UPDATE token SET tok_id = -1 - tok_id WHERE tok_id = {key}"),
            _ => format!("ALTER TABLE token ADD COLUMN extra_{step} INT"),
        };
        client.run(&write);
        let [stored, recomputed] =
            ["ner_context", "recomputed"].map(|it| client.rows(&format!("SELECT * FROM {it} ORDER BY 1")));
        assert_eq!(stored, recomputed, "after {write}");
    }
}
