//! The budget for memory, which is of the whole process and so needs a server of its own.

use std::io::{BufRead, BufReader};

use serde_json::json;

use crate::harness::{Server, eventually, refusal};

const TEXTS: &str = "
    CREATE TABLE d (id BIGINT PRIMARY KEY, body TEXT, b BOOLEAN UNCERTAIN);
    INSERT INTO d (id, body) SELECT n, repeat(md5(n::text), 128) FROM generate_series(1, 1000) s (n)";

/// Each would take eight gigabytes.
const GREEDY: [&str; 2] =
    ["SELECT a.body || b.body AS s FROM d a, d b WHERE a.b", "SELECT a.body, b.body FROM d a, d b WHERE a.b AND b.b"];

#[test]
#[cfg(target_os = "linux")]
fn a_statement_is_stopped_by_the_bytes_that_it_takes() {
    for limit in ["--query-memory-mib", "--memory-mib"] {
        let server = Server::with(&["serve", limit, "400"]);
        server.sql(TEXTS);
        for sql in GREEDY {
            assert!(refusal(server.post("/sql").send_string(sql)).ends_with("53200"), "{sql}");
            assert_eq!(server.rows("SELECT count(*) FROM d"), json!([[1000]]));
        }
        assert!(server.memory_mib("VmHWM") < 1000, "{limit}: {} MiB", server.memory_mib("VmHWM"));
    }
}

#[test]
#[cfg(target_os = "linux")]
fn a_view_that_outgrows_memory_is_marked_and_is_not_computed_on_opening() {
    let mut server = Server::with(&["serve", "--query-memory-mib", "400"]);
    server.sql(&format!("{TEXTS}; CREATE MATERIALIZED VIEW kept AS SELECT a.body || b.body AS s FROM d a, d b"));
    let error = "SELECT error LIKE '%memory%' FROM diagnostics() WHERE name = 'kept'";
    eventually("the view is marked", || server.rows(error) == json!([[true]]));
    server.restart();
    server.sql("CREATE TABLE other (id INT); CREATE MATERIALIZED VIEW small AS SELECT count(*) FROM d");
    assert_eq!(server.rows("SELECT * FROM small"), json!([[1000]]));
    assert!(server.memory_mib("VmHWM") < 300, "{} MiB", server.memory_mib("VmHWM"));
}

#[test]
#[cfg(target_os = "linux")]
fn terms_make_way_when_memory_is_short_and_come_back_the_same() {
    let server = Server::with(&["serve", "--memory-mib", "400"]);
    let count = "SELECT count(*) FROM old WHERE x AND random() < 2";
    server.sql("CREATE TABLE old (id INT PRIMARY KEY, x BOOLEAN UNCERTAIN); INSERT INTO old (id) VALUES (1), (2)");
    let (answer, grounded) = (server.rows(count), || server.metric("cells_grounded_total"));
    let before = grounded();
    assert_eq!((server.rows(count), grounded()), (answer.clone(), before));
    server.sql(TEXTS);
    assert!(refusal(server.post("/sql").send_string(GREEDY[0])).ends_with("53200"));
    let before = grounded();
    assert_eq!((server.rows(count), grounded()), (answer, before + 2.0));
}

#[test]
#[cfg(target_os = "linux")]
fn a_table_may_be_larger_than_memory() {
    let mut server = Server::with(&["serve", "--memory-mib", "400"]);
    server.sql("CREATE TABLE d (id BIGINT PRIMARY KEY, body TEXT, b BOOLEAN UNCERTAIN)");
    let body = "long text ".repeat(200);
    // Each file is stashed, and all are 490 MiB.
    for first in (0..8).map(|file| file * 32_000) {
        let csv: String = (first..first + 32_000).map(|id| format!("{id},{body}{id},true\n")).collect();
        server.post("/tables/d/rows?format=csv").send_string(&format!("id,body,b\n{csv}")).unwrap();
    }
    server.restart();
    assert_eq!(server.rows("SELECT count(*) FROM d WHERE b AND body LIKE '%77'")[0][0], json!(2560));
    assert_eq!(server.rows("SELECT count(*) FROM d WHERE body LIKE '%77'")[0][0], json!(2560));
    let export = server.post("/sql").set("Accept", "text/csv").send_string("SELECT * FROM current_world('d')").unwrap();
    assert_eq!(BufReader::new(export.into_reader()).split(b'\n').count(), 1 + 8 * 32_000);
    assert!(server.memory_mib("VmHWM") < 450, "{} MiB", server.memory_mib("VmHWM"));
}

#[test]
#[cfg(target_os = "linux")]
fn the_worlds_that_a_query_reads_may_pass_their_part_of_memory() {
    // They are 51 MiB, and an eighth of the budget may be held at once.
    let [small, large] = ["300", "8000"].map(|mib| {
        let server = Server::with(&["serve", "--memory-mib", mib, "--tract-rows", "16384"]);
        server.sql(
            "CREATE TABLE t (id INT PRIMARY KEY, x INT UNCERTAIN (0, 1, 2, 3, 4, 5, 6, 7));
             INSERT INTO t (id) SELECT * FROM generate_series(1, 50000)",
        );
        server.rows("SELECT x, count(*) FROM t GROUP BY x")
    });
    assert_eq!(small, large);
}

#[test]
fn worlds_that_scattered_writes_have_mixed_leave_memory_too() {
    let [(small, kept_mib), (large, all_mib)] = ["16", "1000"].map(|mib| {
        let server = Server::with(&["serve", "--kept-worlds-mib", mib]);
        server.sql(
            "CREATE TABLE t (id INT PRIMARY KEY, x INT UNCERTAIN (0, 1, 2, 3, 4, 5, 6, 7));
             INSERT INTO t (id) SELECT * FROM generate_series(1, 65000)",
        );
        server.sql("SELECT count(*) FROM t WHERE x = 1");
        let archive = || std::fs::read_dir(server.path("marginalia-data/worlds")).unwrap();
        let archive_bytes = || archive().map(|pack| pack.unwrap().metadata().unwrap().len()).sum::<u64>();
        let before = archive_bytes();
        server.sql("UPDATE t SET x = 1 WHERE id % 8000 = 0");
        let rows = server.rows("SELECT count(*) FROM t WHERE x = 1");
        assert!(archive_bytes().abs_diff(before) < before / 100, "the next start needs what the archive had");
        (rows, server.metric("kept_worlds_bytes") / f64::from(1 << 20))
    });
    assert_eq!(small, large);
    assert!(kept_mib < 30.0 && all_mib > 60.0, "{kept_mib} and {all_mib} MiB");
}

#[test]
#[cfg(target_os = "linux")]
fn the_small_files_of_one_load_may_be_larger_than_memory() {
    let server = Server::with(&["serve", "--memory-mib", "400"]);
    server.sql("CREATE TABLE d (id BIGINT PRIMARY KEY, body TEXT)");
    let (body, folder) = ("long text ".repeat(200), server.path("files"));
    std::fs::create_dir(&folder).unwrap();
    for first in (0..32).map(|file| file * 8_000) {
        let csv: String = (first..first + 8_000).map(|id| format!("{id},{body}\n")).collect();
        std::fs::write(folder.join(format!("{first:06}.csv")), format!("id,body\n{csv}")).unwrap();
    }
    assert!(server.command(&["load", "d", "files"]).output().unwrap().status.success());
    assert_eq!(server.rows("SELECT count(*) FROM d")[0][0], json!(256_000));
    assert!(server.memory_mib("VmHWM") < 450, "{} MiB", server.memory_mib("VmHWM"));
}

#[test]
#[cfg(target_os = "linux")]
fn small_writes_that_bear_on_every_tract_keep_no_files_open() {
    let server = Server::start();
    server.sql(
        "CREATE TABLE t (id INT PRIMARY KEY, doc INT, word TEXT, x BOOLEAN UNCERTAIN); CREATE TABLE names (word TEXT);
         INSERT INTO t SELECT n, n / 50, 'W' || n % 20000, CASE WHEN n % 1000 >= 100 THEN true END FROM generate_series(0, 279999) s (n);
         CREATE FACTOR named AS SELECT 2 FROM t JOIN names ON names.word = lower(t.word) WHERE x;
         CREATE FACTOR chain AS SELECT 1 FROM t a JOIN t b ON b.id = a.id + 1 AND a.doc = b.doc WHERE a.x = b.x",
    );
    let unnamed_files = || {
        let files = std::fs::read_dir(format!("/proc/{}/fd", server.process.id())).unwrap();
        let targets = files.filter_map(|file| std::fs::read_link(file.unwrap().path()).ok());
        targets.filter(|target| target.to_string_lossy().ends_with("(deleted)")).count()
    };
    assert_eq!(unnamed_files(), 1);
    for word in ["w0", "w1000"] {
        server.sql(&format!("INSERT INTO names VALUES ('{word}')"));
    }
    assert_eq!(unnamed_files(), 1);
}
