//! The budget for memory, which is of the whole process and so needs a server of its own.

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
