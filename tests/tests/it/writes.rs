//! Writes that span segments: against a plain model, and for what they leave untouched.

use std::collections::BTreeMap;
use std::sync::Arc;

use itertools::Itertools;
use marginalia_base::Code;
use marginalia_database::{Database, Options, Role};
use marginalia_schema::{SEGMENT_ROWS, Table};
use marginalia_tests::Client;
use rand::{RngExt, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;

fn table(client: &Client) -> Arc<Table> {
    client.database.snapshot().catalog().tables["t"].clone()
}

#[test]
fn random_writes_agree_with_a_map() {
    const KEYS: i64 = 40_000;
    // Text keys in scattered order defeat the segments' bounds; ascending integers are pruned by them.
    for (seed, key_type) in [(1, "BIGINT"), (2, "TEXT")] {
        let mut random = Xoshiro256PlusPlus::seed_from_u64(seed);
        let folder = tempfile::tempdir().unwrap();
        let open = || Client::new(&Database::open(folder.path(), Options::default()).unwrap(), Role::Owner);
        let mut client = open();
        client.run(&format!("CREATE TABLE t (k {key_type} PRIMARY KEY, n BIGINT, v BIGINT)"));
        let mut model: BTreeMap<i64, i64> = BTreeMap::new();
        for step in 0..120 {
            let low = random.random_range(0..KEYS);
            let high = low + [0, 3, 300, 12_000][random.random_range(0..4)];
            let insert = format!("INSERT INTO t SELECT n AS k, n, {step} FROM generate_series({low}, {high}) AS s(n)");
            let (mut next, range) = (model.clone(), format!("n BETWEEN {low} AND {high}"));
            let (sql, clashes) = match random.random_range(0..6) {
                0 => (insert, (low..=high).filter(|&key| next.insert(key, step).is_some()).count() > 0),
                1 => {
                    (low..=high).for_each(|key| _ = next.entry(key).or_insert(step));
                    (format!("{insert} ON CONFLICT DO NOTHING"), false)
                }
                2 => {
                    (low..=high).for_each(|key| *next.entry(key).or_default() += step);
                    (format!("{insert} ON CONFLICT (k) DO UPDATE SET v = t.v + excluded.v"), false)
                }
                3 => {
                    let moved = next.extract_if(low..=high, |_, _| true).collect_vec();
                    let clashes =
                        moved.iter().filter(|(key, value)| next.insert(key + 7, *value).is_some()).count() > 0;
                    (format!("UPDATE t SET k = n + 7, n = n + 7 WHERE {range}"), clashes)
                }
                _ => {
                    next.retain(|key, _| !(low..=high).contains(key));
                    (format!("DELETE FROM t WHERE {range}"), false)
                }
            };
            let ending = ["COMMIT", "COMMIT", "COMMIT", "ROLLBACK"][random.random_range(0..4)];
            match client.try_run(&format!("BEGIN; {sql}; {ending}")) {
                Ok(_) if !clashes => model = if ending == "COMMIT" { next } else { model },
                Err(error) if clashes && error.code == Code::UNIQUE_VIOLATION => _ = client.run("ROLLBACK"),
                outcome => panic!("seed {seed}, step {step}: {sql} gave {outcome:?}"),
            }
            if step % 30 == 29 {
                drop(client);
                client = open();
                let expected = model.iter().map(|(key, value)| format!("{key} | {value}")).collect_vec();
                assert!(client.rows("SELECT k, v FROM t ORDER BY n") == expected, "seed {seed}, step {step}");
            }
        }
    }
}

#[test]
fn a_write_replaces_only_the_segments_that_it_touches() {
    let mut client = Client::in_memory();
    let rows = 3 * SEGMENT_ROWS as u32 + 10;
    client.run(&format!(
        "CREATE TABLE t (id BIGINT PRIMARY KEY, word TEXT, flag BOOLEAN UNCERTAIN);
         INSERT INTO t SELECT n, 'a word of some length ' || n FROM generate_series(0, {}) AS s(n) ORDER BY n",
        rows - 1
    ));
    for (sql, changed, replaced) in [
        ("UPDATE t SET flag = true WHERE id = 9000", vec![9000], vec![1]),
        ("UPDATE t SET flag = true WHERE id IN (9000, 9001)", vec![9001], vec![1]),
        ("DELETE FROM t WHERE id IN (5, 20000)", vec![5, 20000], vec![0, 2]),
        ("INSERT INTO t VALUES (5, 'back')", vec![rows], vec![3]),
    ] {
        let before = table(&client);
        client.run(sql);
        let after = table(&client);
        assert_eq!(after.changed_rows(&before).unwrap(), changed, "{sql}");
        let differing = after.segments().iter().zip(before.segments()).positions(|(a, b)| !Arc::ptr_eq(a, b));
        assert_eq!(differing.collect_vec(), replaced, "{sql}");
    }
}

#[test]
fn deleting_most_rows_frees_their_slots() {
    let mut client = Client::in_memory();
    client.run("CREATE TABLE t (id BIGINT PRIMARY KEY); INSERT INTO t SELECT * FROM generate_series(1, 30000)");
    client.run("DELETE FROM t WHERE id % 10 <> 0");
    assert_eq!(table(&client).row_slots(), 3000);
    assert_eq!(client.error("INSERT INTO t VALUES (20)").code, Code::UNIQUE_VIOLATION);
}

#[test]
fn a_key_that_repeats_a_million_times_is_refused_without_delay() {
    let mut client = Client::in_memory();
    client.run("CREATE TABLE t (id BIGINT PRIMARY KEY); SET statement_timeout = '20s'");
    assert_eq!(client.error("INSERT INTO t SELECT 1 FROM generate_series(1, 1000000)").code, Code::UNIQUE_VIOLATION);
}

#[test]
fn a_long_list_of_values_is_stored_whole() {
    let mut client = Client::in_memory();
    let value =
        |id: i64| if id % 100 == 0 { format!("({id}, {id} * -1, DEFAULT)") } else { format!("({id}, -{id}, 'x')") };
    client.run("CREATE TABLE t (id INT PRIMARY KEY, negated BIGINT, word TEXT DEFAULT 'none')");
    client.run(&format!("INSERT INTO t VALUES {}", (0..50_000).map(value).join(", ")));
    let sql = "SELECT count(*), count(*) FILTER (WHERE word = 'none' AND id % 100 = 0) FROM t WHERE negated = -id";
    assert_eq!(client.row(sql), "50000 | 500");
}
