//! Loads as a session sees them: counts, missing tables, defaults, numbering and atomicity.

use std::io::{self, Read};

use marginalia_base::{Code, Control, Format};
use marginalia_database::{Load, Loaded, Output, Role};
use marginalia_tests::Client;

#[test]
fn a_load_counts_evidence_fills_defaults_and_is_all_or_nothing() {
    let mut client = Client::in_memory();
    client.run(
        "CREATE TABLE t (id SERIAL PRIMARY KEY, word TEXT UNIQUE, source TEXT DEFAULT 'file', flag BOOL UNCERTAIN)",
    );
    let load = Load::new("t", Format::Csv);
    let loaded = client.load(&load, "flag,word\ntrue,a\n,b\nfalse,c\n").unwrap();
    assert_eq!(loaded, Loaded { rows: 3, evidence: 2, created: false });
    assert_eq!(client.load(&load, "word\nd\na\n").unwrap_err().code, Code::UNIQUE_VIOLATION);
    assert_eq!(client.load(&load, "word\n").unwrap().rows, 0);
    let rows = client.rows("SELECT id, word, source, observed(flag) FROM t ORDER BY id");
    assert_eq!(rows, ["1 | a | file | true", "2 | b | file | NULL", "3 | c | file | false"]);

    let mut reader = Client::new(&client.database, Role::Reader);
    assert_eq!(reader.load(&load, "word\nz\n").unwrap_err().code, Code::INSUFFICIENT_PRIVILEGE);
}

#[test]
fn a_missing_table_is_created_only_on_request() {
    let mut client = Client::in_memory();
    let load = Load::new("city", Format::Csv);
    assert_eq!(client.load(&load, "name,people\nOslo,7\n").unwrap_err().code, Code::UNDEFINED_TABLE);
    let load = Load { create: true, ..load };
    assert!(client.load(&load, "name,people\nOslo,7\n").unwrap().created);
    assert!(!client.load(&load, "people,name\n3,Bergen\n").unwrap().created);
    assert_eq!(client.row("SELECT sum(people) FROM city"), "10");
}

#[test]
fn copy_fills_the_listed_columns() {
    let mut client = Client::in_memory();
    client.run("CREATE TABLE t (a INT, b TEXT, c INT DEFAULT 9)");
    let sql = "COPY t (b, a) FROM STDIN WITH (FORMAT csv, HEADER true, DELIMITER ';', NULL 'none', QUOTE '|')";
    let Ok(Output::CopyIn { load, columns: 2 }) = client.session.execute_script(sql, &[], &Control::default()) else {
        panic!("COPY should ask for two columns")
    };
    client.load(&load, "x;y\n|wo;rd|;1\nnone;2\n").unwrap();
    assert_eq!(client.rows("SELECT * FROM t ORDER BY a"), ["1 | wo;rd | 9", "2 | NULL | 9"]);
}

#[test]
fn copy_reads_a_point_as_postgres_does() {
    let mut client = Client::in_memory();
    client.run("CREATE TABLE t (a TEXT, b FLOAT)");
    let sql = "COPY t FROM STDIN WITH (FORMAT csv, DELIMITER ';')";
    let Ok(Output::CopyIn { load, .. }) = client.session.execute_script(sql, &[], &Control::default()) else {
        panic!("COPY should ask for rows")
    };
    client.load(&load, "x;1.234\n").unwrap();
    assert_eq!(client.row("SELECT b FROM t"), "1.234");
}

/// Runs something at the moment when its bytes run out.
struct Slow<'a, F>(&'a [u8], Option<F>);

impl<F: FnOnce()> Read for Slow<'_, F> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if let Some(meanwhile) = self.1.take_if(|_| self.0.is_empty()) {
            meanwhile();
        }
        self.0.read(buffer)
    }
}

#[test]
fn an_upload_keeps_nobody_waiting_and_numbers_on_from_what_they_wrote() {
    let mut client = Client::in_memory();
    let mut other = client.another();
    other.run("SET statement_timeout = '10s'");
    let load = Load { create: true, ..Load::new("token", Format::Text) };
    let source = Slow(b"Second", Some(|| _ = other.load(&load, "First comes").unwrap()));
    client.session.load(&load, source, &Control::default()).unwrap();
    let rows = client.rows("SELECT tok_id, doc_id, string FROM token ORDER BY tok_id");
    assert_eq!(rows, ["0 | 0 | First", "1 | 0 | comes", "2 | 1 | Second"]);
}
