//! `relations`, on a generated corpus whose relations are known.

use std::fs;

use itertools::Itertools;
use marginalia_base::Code;
use marginalia_database::{Database, Role};
use marginalia_tests::{Client, options};

use crate::pretrained::with_sentences;

/// Three relations with three ways to say each. Only the entities that recur show which ways belong together.
const PLANT: &str = "
    CREATE TABLE pair AS
    SELECT n AS id, ARRAY['person', 'child', 'shop'][n % 3 + 1] || n / 9 % 7 AS head,
           ARRAY['firm', 'city', 'street'][n % 3 + 1] || n / 9 % 8 AS tail,
           CASE WHEN n % 5 < 2 THEN 'left' END AS prefix,
           ARRAY['works for', 'was born in', 'is based in', 'is paid by', 'comes from', 'trades at',
                 'hired', 'raised', 'hosts'][n % 9 + 1] AS infix,
           ARRAY['.', 'now'][n % 2 + 1] AS suffix, n % 9 < 6 AS head_first, n % 3 + 1 AS truth
    FROM generate_series(0, 299) AS s (n);
    ALTER TABLE pair ADD PRIMARY KEY (id)";
const CREATE: &str =
    "CREATE MODEL m ON pair (relation) USING relations WITH (encoder = 'pcnn', relations = 3, epochs = 50)";
const SCORES: &str = "SELECT id, value, probability FROM m_scores ORDER BY id, value";

pub fn planted() -> Client {
    let mut client = Client::in_memory();
    client.run(PLANT);
    client.run(CREATE);
    client
}

fn b_cubed(client: &mut Client) -> f64 {
    let sql = "SELECT 2 / (1 / avg(shared / found) + 1 / avg(shared / actual)) FROM (
                 SELECT 1e0 * count(*) OVER (PARTITION BY best, truth) AS shared,
                        count(*) OVER (PARTITION BY best) AS found, count(*) OVER (PARTITION BY truth) AS actual
                 FROM pair JOIN marginals('pair', 'relation') USING (id)) counts";
    client.row(sql).parse().unwrap()
}

#[test]
fn planted_relations_are_found_kept_and_applied_to_new_rows() {
    let folder = tempfile::tempdir().unwrap();
    let open = || Client::new(&Database::open(folder.path(), options()).unwrap(), Role::Owner);
    let mut client = open();
    client.run(PLANT);
    client.run(CREATE);
    assert_eq!(client.error("SELECT relation FROM pair").hint.unwrap(), "Run TRAIN MODEL m.");
    let trained = client.run("TRAIN MODEL m");
    assert_eq!((trained.tag.as_str(), trained.notices.len()), ("TRAIN 300", 10));
    assert!(
        ["epoch 50 of 50: entity prediction 0.", "skewness 0.", "distance 0."]
            .iter()
            .all(|it| trained.notices[9].contains(it))
    );
    assert!(b_cubed(&mut client) >= 0.9);

    let summary =
        client.rows("SELECT size, phrases, words, examples FROM relation_summary('m') WHERE phrases LIKE '%hired%'");
    let [size, phrases, words, examples] = summary[0].split(" | ").collect_array().unwrap();
    assert_eq!(size, "100");
    assert_eq!(phrases.split("; ").sorted().join("; "), "HEAD is paid by TAIL; HEAD works for TAIL; TAIL hired HEAD");
    assert!(words.contains("hired") && !words.contains("born"), "{words}");
    assert!(examples.split("; ").all(|pair| pair.starts_with("person") && pair.contains(" → firm")), "{examples}");

    // Only the entities' words differ, so no prediction does.
    let scores = client.rows(SCORES);
    drop(client);
    let mut client = open();
    client.run(
        "INSERT INTO pair SELECT id + 1000, 'Ada ' || id, 'hired', prefix, infix, suffix, head_first, truth, NULL FROM pair;
         DELETE FROM pair WHERE id < 1000",
    );
    assert_eq!(client.rows("SELECT id - 1000, value, probability FROM m_scores ORDER BY id, value"), scores);
    client.run(
        "UPDATE pair SET infix = 'was born in', suffix = 'on an unheard-of day', head_first = true WHERE id = 1000",
    );
    assert_eq!(
        client.row("SELECT count(DISTINCT best) FROM marginals('pair', 'relation') WHERE id IN (1000, 1001)"),
        "1"
    );

    assert_eq!(client.error("DELETE FROM m_parameters").hint.unwrap(), "Run TRAIN MODEL m.");
    let script = client.row("SHOW CREATE MODEL m");
    client.run(&format!("DROP MODEL m; {script}"));
    assert_eq!(client.row("SELECT count(*) FROM m_parameters"), "0");
}

#[test]
fn evidence_names_the_relations_of_a_declared_column() {
    let mut client = Client::in_memory();
    client.run(PLANT);
    client.run(
        "ALTER TABLE pair ADD COLUMN relation TEXT UNCERTAIN ('seat', 'job', 'home');
         UPDATE pair SET relation = ARRAY['job', 'home', 'seat'][truth] WHERE id < 3;
         CREATE MODEL m ON pair (relation) USING relations WITH (encoder = 'pcnn');
         TRAIN MODEL m WITH (epochs = 50)",
    );
    let found = "SELECT truth, best FROM pair JOIN marginals('pair', 'relation') USING (id) GROUP BY 1, 2 HAVING count(*) > 50 ORDER BY 1";
    assert_eq!(client.rows(found), ["1 | job", "2 | home", "3 | seat"]);
}

#[test]
fn relations_keep_their_numbers_and_names_through_training() {
    let mut client = planted();
    let numbers = "SELECT truth, best FROM pair JOIN marginals('pair', 'relation') USING (id) GROUP BY 1, 2 HAVING count(*) > 50 ORDER BY 1";
    client.run("TRAIN MODEL m");
    let first = client.rows(numbers);
    for seed in 1..3 {
        client.run(&format!("TRAIN MODEL m WITH (seed = {seed}, epochs = 150)"));
        assert_eq!(client.rows(numbers), first, "seed {seed}");
    }

    // A slip in the evidence does not carry the name off to another relation.
    client.run(
        "INSERT INTO m_names SELECT relation, 'job' FROM relation_summary('m') WHERE phrases LIKE '%hired%';
         UPDATE pair SET relation = (SELECT relation FROM m_names) WHERE id = 1",
    );
    let notices = client.run("TRAIN MODEL m WITH (seed = 3)").notices;
    assert!(notices.last().unwrap().starts_with("\"job\" keeps 100 of its 100 rows"), "{notices:?}");
    assert_eq!(client.rows("SELECT name FROM relation_summary('m') WHERE phrases LIKE '%hired%'"), ["job"]);

    // A new model knows nothing of what the name meant.
    client.run(&format!("DROP MODEL m; UPDATE pair SET relation = NULL; {CREATE}"));
    assert!(client.error("TRAIN MODEL m").hint.unwrap().ends_with("DELETE FROM m_names WHERE name = 'job'."));
}

#[test]
fn a_seed_repeats_and_users_factors_join_the_classifiers() {
    let mut client = planted();
    let mut scores = |seed: u8| {
        // Anew, since relations are numbered after the earlier ones.
        client.run(&format!("DROP MODEL m; {CREATE}; TRAIN MODEL m WITH (seed = {seed})"));
        client.rows(SCORES)
    };
    let first = scores(0);
    assert!(first != scores(1) && first == scores(0));

    client.run(
        "DELETE FROM pair WHERE id > 1; UPDATE pair SET head = 'a', tail = 'b'; UPDATE pair SET relation = 2 WHERE id = 0;
         CREATE FACTOR same_pair AS SELECT 3.0 FROM pair a JOIN pair b ON a.head = b.head AND a.tail = b.tail AND a.id < b.id
         WHERE a.relation = b.relation",
    );
    let alone: f64 = client.row("SELECT probability FROM m_scores WHERE id = 1 AND value = 2").parse().unwrap();
    let exact = alone * 3f64.exp() / (alone * 3f64.exp() + 1.0 - alone);
    let answer = client.probabilities("SET tolerance = 0.005; SELECT id FROM pair WHERE id = 1 AND relation = 2");
    assert!((answer.get("1").map_or(0.0, |it| it.0) - exact).abs() < 0.02, "{answer:?}, and exactly {exact}");
}

#[test]
fn each_collapse_is_named_and_nothing_is_kept() {
    let mut client = planted();
    let same = client.error("TRAIN MODEL m WITH (distance = 0, epochs = 15)");
    assert!(same.message.contains("all predictions are the same"), "{same:?}");
    // With nothing to predict, only skewness makes the classifier choose.
    let flat = client.error("TRAIN MODEL m WITH (negatives = 0, skewness = 0, epochs = 15)");
    assert!(flat.message.contains("all predictions are flat"), "{flat:?}");
    assert_eq!(client.row("SELECT count(*) FROM m_scores"), "0");
    client.run("TRAIN MODEL m WITH (negatives = 0, epochs = 15)");
}

#[test]
fn a_pretrained_encoder_reads_each_sentence_once() {
    let (folder, mut client) = with_sentences(&[]);
    let config = folder.path().join("models/tiny/config.json");
    fs::write(&config, fs::read_to_string(&config).unwrap().replace("TokenClassification", "MaskedLM")).unwrap();
    client.run(PLANT);
    client.run(
        "UPDATE pair SET infix = ARRAY['Ada', 'Oslo', 'left'][truth], prefix = '', suffix = '', head_first = true;
         CREATE MODEL m ON pair (relation) USING relations WITH (encoder = 'tiny', relations = 3, epochs = 3);
         TRAIN MODEL m",
    );
    assert_eq!(b_cubed(&mut client), 1.0);
    // The second is far longer than the network can read.
    client.run("INSERT INTO pair (id, infix, suffix) VALUES (300, 'Ada', ''), (301, 'Oslo', repeat('[MASK] ', 500))");
    assert_eq!(client.row("SELECT count(DISTINCT vector) FROM m_vectors WHERE id IN (0, 300)"), "1");
    assert_eq!(client.row("SELECT count(DISTINCT best) FROM marginals('pair', 'relation') WHERE id IN (0, 300)"), "1");
    assert_eq!(client.row("SELECT count(*) FROM m_scores WHERE id = 301"), "3");
    assert_eq!(client.error("TRAIN MODEL m").message, "row 300 has no \"head\"");
    client.run("DELETE FROM pair; DROP TABLE pair CASCADE");
    assert_eq!(client.error("SELECT * FROM m_vectors").code, Code::UNDEFINED_TABLE);
}

#[test]
fn words_start_from_a_file_or_a_model() {
    let (folder, mut client) = with_sentences(&[]);
    client.run(PLANT);
    client.run(CREATE);
    let write = |name: &str, text: &str| fs::write(folder.path().join(name), text).unwrap();
    write("models/good.txt", "3 2\nHired 3 -3\n\n. . . 1 2\nhired 0 1\n");
    write("models/short.txt", "a 1 2\nb 1\n");
    write("models/foreign.txt", "zzz 1 2\n");
    write("outside.txt", "hired 1 2\n");
    std::os::unix::fs::symlink(folder.path().join("outside.txt"), folder.path().join("models/link.txt")).unwrap();
    let train = |name: &str| format!("TRAIN MODEL m WITH (word_vectors = '{name}', negatives = 0, epochs = 30)");
    let width = "SELECT length(encode(bytes, 'hex')) / 8 / row_count FROM m_parameters WHERE name = 'words'";
    client.run(&train("good.txt"));
    assert_eq!(client.row(width), "2");
    client.run(&train("tiny"));
    assert_eq!(client.row(width), "8");
    let refusals = [
        ("short.txt", "line 2 should be a word and 2 numbers"),
        ("foreign.txt", "none of the sentences' words"),
        ("link.txt", "leads outside"),
        ("../outside.txt", "neither"),
    ];
    for (name, refusal) in refusals {
        assert!(client.error(&train(name)).message.contains(refusal), "{name}");
    }
}

#[test]
fn the_example_goes_from_tokens_to_related_names() {
    let sentences = ["Ada left Oslo", "Oslo left left left Byrons"];
    let (_folder, mut client) = with_sentences(&sentences.repeat(4));
    // The tiny model stands in for both, and its places for organisations.
    let example = include_str!("../../../examples/relations.sql")
        .replace("dslim/distilbert-NER", "tiny")
        .replace("relations = 10", "relations = 2, encoder = 'tiny', epochs = 5")
        .replace("'ORG'", "'LOC'");
    let found = client.run(&example).rows;
    assert!(matches!(&found[..], [row] if row[2] == "Oslo" && row[3].parse::<f64>().unwrap() > 0.9), "{found:?}");
    let people = "SELECT count(DISTINCT relation), min(person), max(person) FROM (SELECT * FROM affiliation WHERE probability > 0.9) a";
    assert_eq!(client.row(people), "2 | Ada | Byrons");
}
