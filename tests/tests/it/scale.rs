//! Tables and worlds that need not be in memory, and networks that are grounded a tract at a time.

use std::fs;
use std::path::{Path, PathBuf};

use itertools::Itertools;
use marginalia_base::Code;
use marginalia_database::{Database, Limits, Options, Role};
use marginalia_schema::{DATA_FILE, SEGMENT_ROWS};
use marginalia_tests::{Client, options};
use redb::{ReadableDatabase, ReadableTableMetadata, TableDefinition};

/// With a tract for each segment.
fn open(folder: &Path) -> Client {
    let limits = Limits { tract_rows: SEGMENT_ROWS, ..Limits::default() };
    Client::new(&Database::open(folder, Options { limits, ..options() }).unwrap(), Role::Owner)
}

/// Documents of 30 rows, some of which are in none, and factors of every form whose slices are those documents.
pub const DOCUMENTS: &str = "
    CREATE TABLE t (id INT PRIMARY KEY, doc INT, word TEXT, x TEXT UNCERTAIN ('a', 'b', 'c'));
    INSERT INTO t SELECT n, CASE WHEN n % 997 > 0 THEN n / 30 END, 'w' || n * n % 211 FROM generate_series(0, 25999) s (n);
    CREATE TABLE doc AS SELECT n::int AS doc, n % 3 AS mood FROM generate_series(-5, 900) s (n);
    CREATE TABLE weight AS SELECT 'w' || n AS word, v AS x, sin(n + ascii(v)) AS w
        FROM generate_series(0, 210) s (n), (VALUES ('a'), ('b')) v (v);
    CREATE FACTOR lexicon AS SELECT w FROM t JOIN weight USING (word, x);
    CREATE FACTOR chain AS SELECT 0.8 FROM t a JOIN t b ON b.id = a.id + 1 AND a.doc = b.doc WHERE a.x = b.x;
    CREATE FACTOR by_mood AS SELECT mood FROM t JOIN doc USING (doc) WHERE x = 'c'
        UNION ALL SELECT -mood / 2.0 FROM t JOIN doc USING (doc) WHERE x = 'b';
    CREATE FACTOR pairs AS SELECT 0.3 FROM t a JOIN t b ON a.doc = b.doc AND a.id < b.id
        WHERE a.id % 1000 < 3 AND b.id % 1000 < 3 AND a.x = b.x;
    CREATE ASSERTION each_has_one CHECK (NOT EXISTS (
        SELECT 1 FROM doc d WHERE doc % 100 = 0 AND doc BETWEEN 0 AND 800
            AND NOT EXISTS (SELECT 1 FROM t WHERE t.doc = d.doc AND id % 30 < 3 AND x = 'b')))";

/// Equal components have equal worlds.
const WORLDS: &str = "SELECT md5(string_agg(id || x::text, '' ORDER BY id)) FROM current_world('t')";
const COUNTS: &str = "SELECT id / 4000, expected(count(*)) FROM t WHERE x = 'a' GROUP BY 1 ORDER BY 1";

fn grounded(client: &Client) -> u64 {
    client.database.engine().statistics().cells_grounded
}

fn sampled(client: &Client) -> u64 {
    client.database.engine().statistics().components_sampled
}

#[test]
fn tracts_change_no_world_through_writes_and_restarts() {
    let folder = tempfile::tempdir().unwrap();
    let (mut whole, mut cut) = (Client::in_memory(), open(folder.path()));
    let writes = [
        DOCUMENTS,
        "UPDATE t SET x = 'c' WHERE id % 5000 = 17",
        "UPDATE t SET doc = 700 - doc WHERE id IN (40, 41, 8190, 8195)",
        "DELETE FROM t WHERE id BETWEEN 16000 AND 16500 AND doc % 100 > 0",
        "UPDATE doc SET mood = 2 WHERE doc % 250 = 1",
        "UPDATE weight SET w = 3 WHERE word = 'w4'",
        "DROP FACTOR pairs",
    ];
    for (number, write) in writes.into_iter().enumerate() {
        whole.run(write);
        cut.run(write);
        if number % 2 == 0 {
            drop(cut);
            cut = open(folder.path());
            let one = "SELECT id, x FROM current_world('t') WHERE doc = 273 ORDER BY id";
            assert_eq!(cut.rows(one), whole.rows(one), "{write}");
            assert!(grounded(&cut) < 9000, "{write}: {}", grounded(&cut));
        }
        // The next write then finds most of the rows not grounded.
        if number % 4 != 0 {
            assert_eq!(cut.row(WORLDS), whole.row(WORLDS), "{write}");
        }
    }
    assert_eq!(cut.rows(COUNTS), whole.rows(COUNTS));
    let violation = "UPDATE t SET x = 'a' WHERE doc = 600";
    assert_eq!([cut.error(violation).code, whole.error(violation).code], [Code::CHECK_VIOLATION; 2]);
}

#[test]
fn a_factor_across_documents_is_not_cut() {
    let folder = tempfile::tempdir().unwrap();
    open(folder.path()).run(
        "CREATE TABLE t (id INT PRIMARY KEY, x BOOLEAN UNCERTAIN); INSERT INTO t (id) SELECT * FROM generate_series(0, 19999);
         CREATE ASSERTION mirror CHECK (NOT EXISTS (SELECT 1 FROM t a JOIN t b ON a.id + b.id = 19999 AND a.id < 3 WHERE a.x <> b.x));
         UPDATE t SET x = true WHERE id = 19999",
    );
    assert_eq!(open(folder.path()).row("SELECT x, probability FROM t WHERE id = 0"), "true | 1.0");
}

#[test]
fn a_large_write_grounds_only_its_tracts() {
    let folder = tempfile::tempdir().unwrap();
    let (mut whole, mut cut) = (Client::in_memory(), open(folder.path()));
    for client in [&mut whole, &mut cut] {
        client.run(
            "CREATE TABLE t (id INT PRIMARY KEY, x BOOLEAN UNCERTAIN);
             INSERT INTO t SELECT n, CASE WHEN n % 50 > 0 THEN true END FROM generate_series(1, 100000) s (n);
             CREATE TABLE score AS SELECT id, sin(id) AS w FROM t;
             CREATE FACTOR f AS SELECT w FROM t JOIN score USING (id) WHERE x",
        );
    }
    let before = grounded(&cut);
    for client in [&mut whole, &mut cut] {
        client.run("BEGIN; UPDATE score SET w = -w WHERE id > 45000; DELETE FROM t WHERE id > 98000; COMMIT");
    }
    assert!(grounded(&cut) - before < 1300, "{}", grounded(&cut) - before);
    assert_eq!(cut.row(WORLDS), whole.row(WORLDS));
}

#[test]
fn a_model_derives_the_same_rows_run_by_run() {
    let folder = tempfile::tempdir().unwrap();
    let clients = [Client::in_memory(), open(folder.path())];
    let [whole, cut] = clients.map(|mut client| {
        client.run(
            "CREATE TABLE token (tok_id INT PRIMARY KEY, doc_id INT, sent_id INT, string TEXT, truth TEXT);
             INSERT INTO token VALUES (-2, -1, 0, 'Ada', 'B-PER'), (-1, -1, 0, 'wrote', 'O');
             CREATE MODEL ner ON token (label) USING named_entities;
             INSERT INTO token SELECT n, n / 300, n / 7 % 11, chr((65 + n % 45)::int) || n % 13 FROM generate_series(0, 19999) s (n)",
        );
        ["SELECT * FROM ner_context ORDER BY tok_id", "SELECT * FROM ner_repeats ORDER BY 1, 2, 3"].map(|sql| client.rows(sql))
    });
    assert_eq!(cut, whole);
    // Token 77 follows token 6, since its document comes back to their sentence.
    assert!(cut[0][2 + 77].starts_with("77 | 0 | 0 | 6 | "), "{}", cut[0][2 + 77]);
    assert!(cut[0][2 + 7].starts_with("7 | 0 | 1 | NULL | "), "{}", cut[0][2 + 7]);
}

fn archive(folder: &Path) -> Vec<PathBuf> {
    fs::read_dir(folder.join("worlds")).unwrap().map(|file| file.unwrap().path()).sorted().collect()
}

fn flip(path: &Path, at: usize) {
    let mut bytes = fs::read(path).unwrap();
    bytes[at] ^= 0x11;
    fs::write(path, bytes).unwrap();
}

const CHAINS: &str = "
    CREATE TABLE t (id INT PRIMARY KEY, x TEXT UNCERTAIN ('a', 'b')); INSERT INTO t (id) SELECT * FROM generate_series(1, 90);
    CREATE FACTOR chain AS SELECT 1 FROM t a JOIN t b ON b.id = a.id + 1 AND a.id % 9 > 0 WHERE a.x = b.x";
const CELLS: &str = "SELECT a.id, a.x, b.x FROM t a JOIN t b ON b.id = a.id + 1 ORDER BY 1, 2, 3";

#[test]
fn worlds_outlast_a_restart_and_damage_to_them_costs_only_time() {
    let folder = tempfile::tempdir().unwrap();
    let mut client = open(folder.path());
    client.run(&format!("{CHAINS}; {CELLS}; UPDATE t SET x = 'a' WHERE id = 9"));
    let expected = client.rows(CELLS);
    drop(client);
    let reopened = || {
        let mut client = open(folder.path());
        assert_eq!(client.rows(CELLS), expected);
        sampled(&client)
    };
    assert_eq!(reopened(), 0);

    let path = &archive(folder.path())[0];
    let whole = fs::read(path).unwrap();
    for at in (0..120).step_by(7).chain((120..whole.len()).step_by(whole.len() / 12)) {
        fs::write(path, &whole).unwrap();
        flip(path, at);
        assert!(reopened() > 0, "damage at {at}");
        fs::write(path, &whole[..at]).unwrap();
        assert!(reopened() > 0, "cut at {at}");
        assert_eq!(reopened(), 0, "cut at {at}");
    }
    fs::remove_dir_all(folder.path().join("worlds")).unwrap();
    assert_eq!([reopened(), reopened()], [10, 0]);
}

#[test]
fn worlds_of_other_weights_are_not_recalled() {
    let folder = tempfile::tempdir().unwrap();
    open(folder.path()).run(&format!("{CHAINS}; {CELLS}; CREATE FACTOR pull AS SELECT 50 FROM t WHERE x = 'b'"));
    assert_eq!(open(folder.path()).row("SELECT count(*), probability FROM t WHERE x = 'b'"), "90 | 1.0");
}

#[test]
fn worlds_that_are_damaged_while_in_use_fail_one_statement() {
    let folder = tempfile::tempdir().unwrap();
    let expected = open(folder.path()).rows(&format!("{CHAINS}; {CELLS}"));
    let mut client = open(folder.path());
    client.run("SELECT count(*) FROM t WHERE x = 'a'");
    let path = &archive(folder.path())[0];
    flip(path, fs::metadata(path).unwrap().len() as usize - 1);
    assert_eq!(client.error(CELLS).code, Code::IO_ERROR);
    assert_eq!(client.rows(CELLS), expected);
}

const NUMBERS: &str =
    "CREATE TABLE t AS SELECT n, md5(n::text) AS word, 0 AS mark FROM generate_series(1, 20000) s (n)";
const SUMS: &str = "SELECT count(*), sum(n), max(word), sum(mark) FROM t";

#[test]
fn a_write_to_one_cell_stores_one_chunk() {
    let folder = tempfile::tempdir().unwrap();
    let chunks_after = |sql: &str| {
        open(folder.path()).run(sql);
        let file = redb::Database::open(folder.path().join(DATA_FILE)).unwrap();
        file.begin_read().unwrap().open_table(TableDefinition::<u64, &[u8]>::new("chunks")).unwrap().len().unwrap()
    };
    assert_eq!(chunks_after(NUMBERS), 9);
    // The chunk that it replaces goes with the next commit.
    assert_eq!(chunks_after("UPDATE t SET mark = 1 WHERE n = 9000"), 10);
    assert_eq!(chunks_after("DELETE FROM t WHERE n = 5"), 9);
    assert_eq!(chunks_after("ALTER TABLE t RENAME TO other"), 9);
}

#[test]
fn a_snapshot_reads_its_chunks_after_later_commits_replaced_them() {
    let folder = tempfile::tempdir().unwrap();
    let expected = open(folder.path()).row(&format!("{NUMBERS}; {SUMS}"));
    let mut reader = open(folder.path());
    reader.run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT count(*) FROM t");
    let mut writer = reader.another();
    for _ in 0..3 {
        writer.run("DROP TABLE t");
        writer.run("CREATE TABLE t AS SELECT random() AS r FROM generate_series(1, 100000)");
    }
    assert_eq!(reader.row(SUMS), expected);
}

#[test]
fn a_chunk_that_is_damaged_after_the_start_is_an_error() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join(DATA_FILE);
    let expected = open(folder.path()).row(&format!("{NUMBERS}; {SUMS}"));
    // More than redb's own cache holds, which would hide the damage.
    open(folder.path()).run("CREATE TABLE filler AS SELECT random() AS r FROM generate_series(1, 5000000)");
    let mut client = open(folder.path());
    client.run("SELECT max(r) FROM filler");
    let word = client.row("SELECT md5('12345')");
    let at = fs::read(&path).unwrap().windows(12).position(|bytes| bytes == &word.as_bytes()[10..22]).unwrap();
    flip(&path, at);
    assert_eq!(client.error(SUMS).code, Code::DATA_CORRUPTED);
    assert_eq!(client.row("SELECT sum(n) FROM t"), "200010000");
    flip(&path, at);
    drop(client);
    assert_eq!(open(folder.path()).row(SUMS), expected);
}

#[test]
fn the_limit_on_a_factor_holds_for_each_tract() {
    let folder = tempfile::tempdir().unwrap();
    let limits = Limits { tract_rows: SEGMENT_ROWS, factor_rows: 10_000, ..Limits::default() };
    let open = || Client::new(&Database::open(folder.path(), Options { limits, ..options() }).unwrap(), Role::Owner);
    let rows = |from, to| format!("INSERT INTO t SELECT n, n / 50, true FROM generate_series({from}, {to}) s (n)");
    open().run(&format!(
        "CREATE TABLE t (id INT PRIMARY KEY, doc INT, x BOOLEAN UNCERTAIN); {};
         CREATE FACTOR f AS SELECT 50 FROM t WHERE x; CREATE FACTOR g AS SELECT 1 FROM t WHERE NOT x",
        rows(1, 20_000)
    ));
    let mut client = open();
    client.run(&format!("{}; DROP FACTOR g; UPDATE t SET x = NULL WHERE id % 1000 = 0", rows(20_001, 25_000)));
    assert_eq!(client.row("SELECT count(*), probability FROM t WHERE x"), "25000 | 1.0");
    let triples = "CREATE FACTOR h AS SELECT 1 FROM t a JOIN t b ON a.doc = b.doc AND b.id % 50 < 3 WHERE a.x = b.x";
    assert_eq!(client.error(triples).code, Code::PROGRAM_LIMIT_EXCEEDED);
}
