//! What is kept across writes and batches against computing it afresh, and what keeping it saves.

use itertools::Itertools;
use marginalia_database::Statistics;
use marginalia_tests::Client;
use rand::RngExt;

use crate::enumeration::{RandomSql, random_sql};

fn random_write(random: &mut RandomSql, next_key: &mut u32) -> String {
    let (key, document) = (random.0.random_range(0..*next_key), random.0.random_range(0..60));
    match random.0.random_range(0..10) {
        0 | 1 => format!("UPDATE token SET label = {} WHERE tok_id = {key}", random.label()),
        2 => format!("UPDATE token SET label = NULL WHERE doc_id = {document}"),
        3 => format!("UPDATE token SET string = {}, size = NULL WHERE tok_id = {key}", random.string()),
        4 => format!("UPDATE token SET doc_id = {document} WHERE tok_id = {key}"),
        5 => format!("DELETE FROM token WHERE tok_id = {key}"),
        6 => format!(
            "UPDATE doc SET spam = {}, topic = {} WHERE doc_id = {document}",
            random.pick(&["true", "NULL"]),
            random.string()
        ),
        7 => format!(
            "INSERT INTO score VALUES ({}, {}, 0.25); UPDATE token SET size = 2 WHERE tok_id = {key}",
            random.string(),
            random.label()
        ),
        _ => {
            *next_key += 1;
            format!("INSERT INTO token VALUES {}", random.token(*next_key - 1, document, "NULL"))
        }
    }
}

/// SQL leaves open which of two equal words comes first, but a view must take back just the rows that it gave.
const TIES: &str =
    "SELECT tok_id, row_number() OVER (PARTITION BY doc_id ORDER BY string) AS n FROM token WHERE label <> 'O'";

/// A component's worlds depend only on its content, so the answers must be equal, and not merely close.
#[test]
fn views_after_random_writes_equal_those_of_a_database_built_afresh() {
    for seed in 0..std::env::var("MARGINALIA_CASES").map_or(10, |cases| cases.parse().unwrap()) {
        let mut random = random_sql(seed);
        let mut next_key = 150;
        let tokens = (0..next_key).map(|key| random.token(key, key / 3, "NULL")).join(", ");
        let data = format!(
            "{}; INSERT INTO token VALUES {tokens}; INSERT INTO doc SELECT value, 'Ford', NULL, NULL FROM generate_series(0, 54)",
            RandomSql::SCHEMA
        );
        let sliced = "SELECT 0.3 * count(t.tok_id) * count(t.tok_id) FROM doc d
                      LEFT JOIN token t ON t.doc_id = d.doc_id AND t.label = 'ORG' GROUP BY d.doc_id";
        let factors = [
            random.table_factor(1.0),
            random.table_factor(1.0),
            random.pick(&[sliced, "SELECT 1 FROM doc WHERE spam"]).into(),
        ];
        let factors = factors
            .iter()
            .enumerate()
            .map(|(number, factor)| format!("CREATE FACTOR f{number} AS {factor}"))
            .join("; ");
        let queries: Vec<String> =
            (0..4).map(|_| random.relation(1)).filter(|query| !query.contains("lag(")).chain([TIES.into()]).collect();

        let (mut live, mut writes) = (Client::in_memory(), Vec::new());
        live.run(&format!("{data}; {factors}"));
        for (number, query) in queries.iter().enumerate() {
            live.run(&format!(
                "CREATE MATERIALIZED VIEW v{number} WITH (tolerance = 0.02) AS SELECT *, probability FROM ({query}) q"
            ));
        }
        for _ in 0..4 {
            for _ in 0..3 {
                writes.push(random_write(&mut random, &mut next_key));
                live.run(writes.last().unwrap());
                (0..queries.len()).for_each(|number| drop(live.run(&format!("SELECT count(*) FROM v{number}"))));
            }
            let mut fresh = Client::in_memory();
            fresh.run(&format!("{data}; {}; {factors}", writes.join("; ")));
            for (number, query) in queries.iter().enumerate() {
                let kept = live.rows(&format!("SELECT * FROM v{number}")).into_iter().sorted().collect_vec();
                let afresh =
                    fresh.rows(&format!("SELECT *, probability FROM ({query}) q")).into_iter().sorted().collect_vec();
                assert!(kept == afresh, "seed {seed}: {query}\nunder {factors}\nafter {writes:#?}");
            }
        }
    }
}

fn random_write_to_clusters(random: &mut RandomSql) -> String {
    let (a, step, kind) = (random.0.random_range(0..70), random.0.random_range(1..5), random.0.random_range(0..3));
    let b = a + step;
    match random.0.random_range(0..13) {
        0 | 1 => format!("INSERT INTO link VALUES ({a}, {b}, 0.{step}, {})", kind > 0),
        2 => format!("DELETE FROM link WHERE a BETWEEN {a} AND {b}"),
        3 => format!("UPDATE link SET weight = -weight, is_open = {} WHERE b BETWEEN {a} AND {b}", kind > 0),
        4 => format!("INSERT INTO m VALUES ({a}, {kind}) ON CONFLICT (id) DO UPDATE SET kind = {kind}"),
        5 => format!("DELETE FROM m WHERE id = {a}"),
        6 => format!("UPDATE m SET id = 60 + {step} WHERE id = {a}"),
        7 => format!("UPDATE m SET entity = {b} WHERE id = {a}"),
        8 => format!("UPDATE m SET entity = NULL WHERE id BETWEEN {a} AND {a} + 20"),
        9 | 10 => format!("INSERT INTO verdict VALUES ({b}, {a}, {})", kind > 0),
        11 => format!("DELETE FROM verdict WHERE a BETWEEN {a} AND {a} + 20"),
        _ => format!("UPDATE tag SET is_hot = {} WHERE id = {a}", ["true", "false", "NULL"][kind]),
    }
}

/// A write is refused just where the fresh database, which gets its factors last, refuses those.
fn assert_writes_equal_a_fresh_database(
    (data, rules, others): (&str, &str, &[String]),
    random_write: fn(&mut RandomSql) -> String,
    queries: [&str; 2],
) {
    let answers = |client: &mut Client| queries.map(|query| client.rows(query));
    for seed in 0..std::env::var("MARGINALIA_CASES").map_or(others.len() as u64, |cases| cases.parse().unwrap()) {
        let (mut random, mut live, mut writes) = (random_sql(seed), Client::in_memory(), Vec::new());
        let factors = format!("{rules}; CREATE FACTOR other AS {}", others[seed as usize % others.len()]);
        live.run(&format!("{data}; {factors}"));
        for _ in 0..12 {
            let write = random_write(&mut random);
            let is_accepted = live.try_run(&write).is_ok();
            let mut fresh = Client::in_memory();
            let built = fresh.try_run(&format!("{data}; {}; {write}; {factors}", writes.join("; ")));
            assert_eq!(is_accepted, built.is_ok(), "seed {seed}: {write} after {writes:#?}");
            if is_accepted {
                writes.push(write);
                assert!(answers(&mut live) == answers(&mut fresh), "seed {seed}: after {writes:#?}");
            }
        }
    }
}

#[test]
fn clusters_after_random_writes_equal_those_of_a_database_built_afresh() {
    let data = "CREATE TABLE m (id INT PRIMARY KEY, kind INT, entity INT UNCERTAIN CLUSTER);
        CREATE TABLE link (a INT, b INT, weight FLOAT8, is_open BOOLEAN); CREATE TABLE verdict (a INT, b INT, same BOOLEAN);
        CREATE TABLE tag (id INT PRIMARY KEY, is_hot BOOLEAN UNCERTAIN); INSERT INTO tag SELECT generate_series(0, 59);
        INSERT INTO m SELECT value, value % 3 FROM generate_series(0, 59);
        INSERT INTO link SELECT value, value + 1, sin(value), value % 3 > 0 FROM generate_series(0, 69)";
    let both = |pair: &str| format!("FROM {pair} p JOIN m a ON a.id = p.a JOIN m b ON b.id = p.b");
    let rules = format!(
        "ALTER TABLE m ALTER entity CLUSTER ALONG (SELECT a, b FROM link WHERE is_open
           UNION ALL SELECT a, b FROM verdict WHERE same UNION ALL SELECT id, observed(entity) FROM m);
         CREATE ASSERTION obeyed CHECK (NOT EXISTS (SELECT 1 {} WHERE p.same <> (a.entity = b.entity)));
         CREATE FACTOR alike AS SELECT p.weight + 0.1 * b.kind {} WHERE a.entity = b.entity",
        both("verdict"),
        both("link")
    );
    let others = [
        "SELECT -0.4 * ln(count(*) + 1) FROM m GROUP BY entity".to_owned(),
        "SELECT -0.5 FROM m a JOIN m b ON a.kind = b.kind AND a.id < b.id WHERE a.entity = b.entity".to_owned(),
        format!("SELECT p.weight {} WHERE a.entity <> b.entity", both("link")),
        "SELECT 0.2 * (a.kind - b.kind) FROM m a JOIN m b ON a.id < b.id WHERE a.entity = b.entity".to_owned(),
        format!("SELECT 1 {} JOIN tag t ON t.id = a.id WHERE a.entity = b.entity AND t.is_hot", both("link")),
        "SELECT 0.7 FROM m GROUP BY entity HAVING max(kind) = 2".to_owned(),
    ];
    let queries = [
        "SELECT id, entity, probability FROM m ORDER BY 1, 2",
        "SELECT id, probability FROM tag WHERE is_hot ORDER BY 1",
    ];
    assert_writes_equal_a_fresh_database((data, &rules, &others), random_write_to_clusters, queries);
}

/// Sixty people in threes, whom only a third table joins.
const FRIENDS: &str = "CREATE TABLE person (id INT PRIMARY KEY, age INT, club INT, smokes BOOLEAN UNCERTAIN);
    CREATE TABLE friend (a INT, b INT, weight FLOAT8); CREATE TABLE club (id INT PRIMARY KEY, is_strict BOOLEAN UNCERTAIN);
    INSERT INTO person SELECT value, value % 4, value / 2 FROM generate_series(0, 59);
    INSERT INTO club SELECT generate_series(0, 29, 3);
    INSERT INTO friend SELECT value, value + 1, sin(value) FROM generate_series(0, 69) WHERE value % 3 < 2";
const OF_FRIENDS: &str = "FROM friend f JOIN person a ON a.id = f.a JOIN person b ON b.id = f.b";

fn random_write_to_friends(random: &mut RandomSql) -> String {
    let (a, step, truth) =
        (random.0.random_range(0..64), random.0.random_range(0..7), random.pick(&["true", "false", "NULL"]));
    let b = a + step;
    match random.0.random_range(0..12) {
        0 | 1 => format!("INSERT INTO friend VALUES ({b}, {a}, 0.{step} * 2), (NULL, {a}, 1)"),
        2 => format!("DELETE FROM friend WHERE a = {a}"),
        3 => format!("UPDATE friend SET b = {b}, weight = -weight WHERE a = {a}"),
        4 => format!("INSERT INTO person VALUES ({a}, {step}, {step}) ON CONFLICT (id) DO UPDATE SET age = {step} % 3"),
        5 => format!("DELETE FROM person WHERE id = {a}"),
        6 => format!("UPDATE person SET id = 60 + {step}, club = {step} WHERE id = {a}"),
        7 => format!("UPDATE person SET smokes = id % 2 = 0 WHERE id BETWEEN {a} AND {b}"),
        8 | 9 => format!("UPDATE person SET smokes = {truth} WHERE id = {a}"),
        _ => format!("INSERT INTO club VALUES ({a} / 2, {truth}) ON CONFLICT (id) DO UPDATE SET is_strict = {truth}"),
    }
}

#[test]
fn factors_with_no_slice_key_after_random_writes_equal_those_of_a_database_built_afresh() {
    let rules = format!(
        "CREATE FACTOR alike AS SELECT f.weight + 0.1 * b.age {OF_FRIENDS} WHERE a.smokes = b.smokes;
         CREATE ASSERTION close CHECK (NOT EXISTS (SELECT 1 {OF_FRIENDS} WHERE f.weight > 0.9 AND a.smokes <> b.smokes))"
    );
    let others = [
        format!("SELECT 0.8 {OF_FRIENDS} JOIN club c ON c.id = b.club WHERE a.smokes AND c.is_strict AND b.age > 0"),
        format!("SELECT 0.2 * b.age {OF_FRIENDS} WHERE a.smokes"),
        format!("SELECT 0.7 {OF_FRIENDS} WHERE a.club = b.club AND a.smokes AND b.smokes"),
        format!(
            "SELECT 0.5 {OF_FRIENDS} WHERE a.age = 1 AND a.smokes AND b.smokes
             UNION ALL SELECT -1 FROM person p JOIN club c ON c.id = p.club WHERE p.smokes = c.is_strict"
        ),
        "SELECT 0.4 FROM person a JOIN person b ON a.club = b.club AND a.id < b.id WHERE a.smokes <> b.smokes"
            .to_owned(),
        format!(
            "SELECT n * 0.3 {OF_FRIENDS} JOIN (SELECT a, count(*) AS n FROM friend GROUP BY a) d ON d.a = b.id WHERE a.smokes OR b.smokes"
        ),
        "SELECT 0.6 FROM person a JOIN person b ON b.id = a.id + 30 WHERE a.smokes = b.smokes".to_owned(),
        format!("SELECT 0.3 * count(*) * count(*) {OF_FRIENDS} WHERE a.smokes AND b.smokes GROUP BY f.a"),
    ];
    let queries = [
        "SELECT id, probability FROM person WHERE smokes ORDER BY 1",
        "SELECT count(*), probability FROM person p JOIN club c ON c.id = p.club WHERE smokes = is_strict ORDER BY 1",
    ];
    assert_writes_equal_a_fresh_database((FRIENDS, &rules, &others), random_write_to_friends, queries);
}

#[test]
fn a_write_under_a_factor_with_no_slice_key_grounds_only_what_its_joins_connect() {
    // The second gives the people a key, which the friends lack.
    for also in ["", "AND a.age = b.age"] {
        let mut client = Client::in_memory();
        client.run(&format!("{FRIENDS}; UPDATE person SET age = id / 3 % 4"));
        client.run(&format!("CREATE FACTOR alike AS SELECT f.weight {OF_FRIENDS} WHERE a.smokes = b.smokes {also}"));
        let writes = ["INSERT INTO friend VALUES (4, 40, 1)", "DELETE FROM friend WHERE a = 4 AND b = 40"];
        assert_eq!(writes.map(|write| work(&mut client, &[write]).cells_grounded), [6, 6]);
        let correction = work(&mut client, &["UPDATE person SET smokes = true WHERE id = 0"]);
        assert_eq!(correction.cells_grounded, if also.is_empty() { 2 } else { 14 });
    }
}

#[test]
fn a_write_that_leads_through_very_many_certain_rows_grounds_everything() {
    let mut client = Client::in_memory();
    client.run(&format!("{FRIENDS}; INSERT INTO friend SELECT 0, 1, 0.00001 FROM generate_series(1, 30000)"));
    client.run(&format!("CREATE FACTOR alike AS SELECT f.weight {OF_FRIENDS} WHERE a.smokes = b.smokes"));
    assert_eq!(work(&mut client, &["UPDATE person SET smokes = true WHERE id = 0"]).cells_grounded, 59);
}

/// Documents of ten tokens, each a chain. Those past `unlabelled` hold evidence throughout.
fn corpus(documents: u32, unlabelled: u32) -> Client {
    let mut client = Client::in_memory();
    client.run(&format!(
        "{}; INSERT INTO token SELECT value, value / 10, 'w' || value % 7, 1, CASE WHEN value / 10 >= {unlabelled} THEN 'PER' END
             FROM generate_series(0, {documents} * 10 - 1);
         CREATE FACTOR chain AS SELECT 1.0 FROM token a JOIN token b ON b.tok_id = a.tok_id + 1 AND b.doc_id = a.doc_id WHERE a.label = b.label",
        RandomSql::SCHEMA
    ));
    client
}

fn work(client: &mut Client, sql: &[&str]) -> Statistics {
    let before = client.database.engine().statistics();
    sql.iter().for_each(|sql| drop(client.run(sql)));
    let after = client.database.engine().statistics();
    Statistics {
        cells_grounded: after.cells_grounded - before.cells_grounded,
        components_sampled: after.components_sampled - before.components_sampled,
        rows_evaluated: after.rows_evaluated - before.rows_evaluated,
        ..after
    }
}

const PEOPLE: &str = "SELECT string FROM token WHERE label = 'PER'";
const BALANCED: &str = "SELECT t.doc_id FROM token t
    WHERE (SELECT count(*) FROM token a WHERE a.label = 'PER' AND a.doc_id = t.doc_id)
        = (SELECT count(*) FROM token b WHERE b.label = 'ORG' AND b.doc_id = t.doc_id)";

#[test]
fn a_new_row_grounds_and_samples_only_its_own_document() {
    let mut client = corpus(2000, 2000);
    assert_eq!(work(&mut client, &[PEOPLE]).components_sampled, 2000);
    assert_eq!(work(&mut client, &[BALANCED]).components_sampled, 0);
    let work = work(&mut client, &["INSERT INTO token VALUES (20000, 1999, 'new', 1, NULL)", PEOPLE]);
    assert_eq!((work.cells_grounded, work.components_sampled), (11, 1));
}

#[test]
fn a_changed_weight_resamples_only_the_components_that_use_it() {
    let mut client = corpus(100, 100);
    client.run("UPDATE token SET string = 'rare' WHERE tok_id = 55");
    client.run("CREATE FACTOR emission AS SELECT weight FROM token JOIN score USING (string, label)");
    client.run(PEOPLE);
    assert_eq!(work(&mut client, &["INSERT INTO score VALUES ('rare', 'PER', 2)", PEOPLE]).components_sampled, 1);
}

#[test]
fn a_query_samples_only_near_the_cells_that_it_reads() {
    let sampled = work(&mut corpus(5000, 5000), &["SELECT max(label) FROM token WHERE tok_id = 7"]).components_sampled;
    assert!((1..1000).contains(&sampled), "{sampled}");
}

#[test]
fn a_views_work_after_a_write_does_not_grow_with_the_table() {
    for query in [PEOPLE, BALANCED, "SELECT count(*) FROM token WHERE label = 'PER'"] {
        let [small, large] = [100, 3000].map(|documents| {
            let mut client = corpus(documents, documents);
            client.run(&format!("CREATE MATERIALIZED VIEW v WITH (tolerance = 0.02) AS {query}"));
            client.run("SELECT * FROM v");
            work(&mut client, &["UPDATE token SET label = 'ORG' WHERE tok_id = 42", "SELECT * FROM v"]).rows_evaluated
        });
        assert!(small == large && (1..200).contains(&large), "{query}: {small} and {large}");
    }
}

#[test]
fn work_for_further_worlds_follows_the_cells_that_the_sampler_changes() {
    let [small, large] = [100, 3000].map(|documents| {
        let mut client = corpus(documents, 3);
        let mut rows = |worlds: u32| work(&mut client, &[&format!("SET worlds = {worlds}"), PEOPLE]).rows_evaluated;
        rows(10_240) - rows(2048)
    });
    assert_eq!((small, large), (8 * 60, 8 * 60));
}

#[test]
fn worlds_that_are_not_kept_are_drawn_again_the_same() {
    let limits = marginalia_database::Limits { kept_worlds_bytes: 0, ..Default::default() };
    let database =
        marginalia_database::Database::in_memory_with(marginalia_database::Options { limits, ..Default::default() });
    let [forgetful, usual] =
        [Client::new(&database, marginalia_database::Role::Owner), Client::in_memory()].map(|mut client| {
            client.run(&format!("{}; {}; SET worlds = 20000", RandomSql::SCHEMA, random_sql(1).data()));
            [(); 2].map(|()| client.rows("SELECT tok_id, label FROM token"))
        });
    assert_eq!(forgetful, usual);
    assert_eq!(usual[0], usual[1]);
}
