//! The PostgreSQL protocol, through rust-postgres, which describes every statement and asks for binary rows.

use std::io::{Read, Write};
use std::time::{Duration, SystemTime};

use postgres::error::{ErrorPosition, SqlState};
use postgres::types::Type;
use postgres::{Client, NoTls, SimpleQueryMessage};

use crate::harness::{COINS, ENDLESS, Server, eventually};

/// The rows of a simple query, with `|` between values.
fn lines(client: &mut Client, sql: &str) -> Vec<String> {
    let rows = client.simple_query(sql).unwrap().into_iter().filter_map(|message| match message {
        SimpleQueryMessage::Row(row) => Some(row),
        _ => None,
    });
    rows.map(|row| (0..row.len()).map(|index| row.get(index).unwrap_or("NULL")).collect::<Vec<_>>().join("|")).collect()
}

pub fn code<T>(outcome: Result<T, postgres::Error>) -> SqlState {
    outcome.err().expect("an error").code().expect("from the server").clone()
}

#[test]
fn a_description_has_the_parameters_and_the_appended_columns() {
    let server = Server::start();
    let mut client = server.postgres();
    client.batch_execute(COINS).unwrap();
    let statement = client.prepare("SELECT name FROM coin WHERE side = $1 AND id = $2").unwrap();
    assert_eq!(statement.params(), [Type::TEXT, Type::INT8]);
    assert_eq!(
        statement.columns().iter().map(|it| it.name()).collect::<Vec<_>>(),
        ["name", "probability", "std_error"]
    );
    let probability: f64 = client.query_one(&statement, &[&"H", &1i64]).unwrap().get(1);
    assert!((probability - 0.75).abs() < 0.1, "{probability}");
}

#[test]
fn values_go_in_as_binary_and_come_out_in_both_formats() {
    let server = Server::start();
    let mut client = server.postgres();
    client
        .batch_execute("CREATE TABLE t (a BOOLEAN, b SMALLINT, c REAL, d FLOAT8, e TEXT, f BYTEA, g TIMESTAMPTZ)")
        .unwrap();
    let (bytes, time) = (vec![0u8, 255], SystemTime::UNIX_EPOCH + Duration::from_millis(1500));
    let insert = "INSERT INTO t VALUES ($1, $2, $3, $4, $5, $6, $7) RETURNING *";
    let row = client.query_one(insert, &[&true, &-2i16, &0.5f32, &3.0f64, &None::<&str>, &bytes, &time]).unwrap();
    assert_eq!(
        (row.get(0), row.get(1), row.get(2), row.get(3), row.get(4), row.get(5), row.get(6)),
        (true, -2i16, 0.5f32, 3.0f64, None::<&str>, bytes, time)
    );
    assert_eq!(lines(&mut client, "SELECT * FROM t"), [r"t|-2|0.5|3|NULL|\x00ff|1970-01-01 00:00:01.5+00"]);
    assert_eq!(lines(&mut client, "SELECT ['a b', NULL, ''], INTERVAL '-1 day'"), [r#"{"a b",NULL,""}|-1 days"#]);
}

#[test]
fn statements_sent_together_stand_or_fall_together() {
    let server = Server::start();
    let mut client = server.postgres();
    client.batch_execute("-- ping").unwrap();
    client.batch_execute("CREATE TABLE t (n INT PRIMARY KEY)").unwrap();
    assert_eq!(
        code(client.batch_execute("INSERT INTO t VALUES (1); INSERT INTO t VALUES (1)")),
        SqlState::UNIQUE_VIOLATION
    );
    assert_eq!(code(client.execute("SELECT 1; SELECT 2", &[])), SqlState::SYNTAX_ERROR);
    assert_eq!(code(client.batch_execute("BEGIN; SELECT 1 / 0")), SqlState::DIVISION_BY_ZERO);
    assert_eq!(code(client.batch_execute("SELECT 1")), SqlState::IN_FAILED_SQL_TRANSACTION);
    assert_eq!(lines(&mut client, "ROLLBACK; SELECT count(*) FROM t"), ["0"]);

    let error = client.batch_execute("SELECT 'é';\nSELEC 2").unwrap_err();
    assert_eq!(error.as_db_error().unwrap().position(), Some(&ErrorPosition::Original(13)));
}

#[test]
fn a_portal_gives_its_rows_in_parts() {
    let server = Server::start();
    let mut client = server.postgres();
    let mut transaction = client.transaction().unwrap();
    let portal = transaction.bind("SELECT n FROM generate_series(1, 5000::bigint) AS t (n)", &[]).unwrap();
    let mut part =
        |rows| transaction.query_portal(&portal, rows).unwrap().iter().map(|row| row.get(0)).collect::<Vec<i64>>();
    assert_eq!(part(2), [1, 2]);
    assert_eq!(part(4000), (3..=4002).collect::<Vec<_>>());
    assert_eq!(part(0).len(), 998);
    assert!(part(1).is_empty());
}

#[test]
fn a_prepared_statement_is_refused_once_it_is_gone_or_its_types_have_changed() {
    let server = Server::start();
    let mut client = server.postgres();
    client.batch_execute("CREATE TABLE t AS SELECT 1 AS n").unwrap();
    let statement = client.prepare("SELECT * FROM t").unwrap();
    client.batch_execute("DROP TABLE t; CREATE TABLE t AS SELECT 'one' AS n").unwrap();
    assert_eq!(code(client.query(&statement, &[])), SqlState::FEATURE_NOT_SUPPORTED);
    client.batch_execute("DEALLOCATE ALL").unwrap();
    assert_eq!(code(client.query(&statement, &[])), SqlState::INVALID_SQL_STATEMENT_NAME);
}

#[test]
fn a_polled_view_is_never_stale() {
    let server = Server::start();
    server.sql(COINS);
    let mut client = server.postgres();
    let poll = "SELECT name, probability FROM heads";
    for (id, name) in [(1, "dime"), (2, "nickel"), (1, "dime")] {
        server.sql(&format!("UPDATE coin SET side = CASE id WHEN {id} THEN 'H' ELSE 'T' END"));
        for _ in 0..3 {
            assert_eq!(lines(&mut client, poll), [format!("{name}|1")]);
            let row = client.query_one(poll, &[]).unwrap();
            assert_eq!((row.get(0), row.get(1)), (name, 1.0));
        }
    }
}

#[test]
fn copy_loads_all_or_nothing() {
    let server = Server::start();
    let mut client = server.postgres();
    client.batch_execute("CREATE TABLE t (n INT, note TEXT)").unwrap();
    let mut copy = |data: &str, finish: bool| {
        let mut writer = client.copy_in("COPY t FROM STDIN").unwrap();
        writer.write_all(data.as_bytes()).and_then(|()| writer.flush()).unwrap();
        finish.then(|| writer.finish())
    };
    assert_eq!(copy("1\ta\\tb\n2\t\\N\n", true).unwrap().unwrap(), 2);
    assert_eq!(code(copy("3\tc\nfour\td\n", true).unwrap()), SqlState::INVALID_TEXT_REPRESENTATION);
    let mut abandoned = server.postgres();
    let mut writer = abandoned.copy_in("COPY t FROM STDIN").unwrap();
    writer.write_all(b"5\te\n").and_then(|()| writer.flush()).unwrap();
    drop(writer);
    drop(abandoned);

    let mut copied = String::new();
    client.copy_out("COPY t TO STDOUT").unwrap().read_to_string(&mut copied).unwrap();
    assert_eq!(copied, "1\ta\\tb\n2\t\\N\n");
}

#[test]
fn a_cancel_request_stops_a_statement_or_a_subscription_and_no_later_one() {
    let server = Server::start();
    server.sql(COINS);
    let mut client = server.postgres();
    let token = client.cancel_token();
    for sql in [ENDLESS, "SUBSCRIBE heads"] {
        let running = std::thread::spawn(move || (code(client.query(sql, &[])), client));
        eventually("it stops", || {
            token.cancel_query(NoTls).unwrap();
            std::thread::sleep(Duration::from_millis(100));
            running.is_finished()
        });
        let stopped;
        (stopped, client) = running.join().unwrap();
        assert_eq!(stopped, SqlState::QUERY_CANCELED);
    }
    assert_eq!(lines(&mut client, "SELECT count(*) FROM coin"), ["2"]);
}

#[test]
fn a_client_that_leaves_gives_up_its_transaction() {
    let server = Server::start();
    server.postgres().batch_execute("BEGIN; CREATE TABLE t (n INT)").unwrap();
    assert_eq!(server.sql("SET statement_timeout = '20s'; CREATE TABLE t (n INT)")["command"], "CREATE TABLE");
}

#[test]
fn the_catalog_describes_the_database_with_lasting_oids() {
    let mut server = Server::start();
    server.sql(COINS);
    let mut client = server.postgres();
    assert!(lines(&mut client, "SELECT version()")[0].starts_with("PostgreSQL 16"));
    let columns = "SELECT table_name, column_name, data_type, uncertain_values FROM information_schema.columns
                   WHERE ordinal_position = 3 ORDER BY 1";
    assert_eq!(lines(&mut client, columns), ["coin|side|text|{H,T}", "heads|std_error|double precision|NULL"]);
    server.sql("CREATE TABLE note (id INT PRIMARY KEY, body TEXT); CREATE MODEL words ON note (body) USING tokens");
    assert_eq!(lines(&mut client, "SELECT * FROM information_schema.models"), ["words|tokens|note|body|NULL|{words}"]);
    let mixed = client.batch_execute("SELECT * FROM coin JOIN pg_class ON relname = name");
    assert_eq!(code(mixed), SqlState::FEATURE_NOT_SUPPORTED);

    let oid = lines(&mut client, "SELECT oid FROM pg_class WHERE relname = 'coin'");
    server.sql("CREATE TABLE another (n INT)");
    server.restart();
    assert_eq!(lines(&mut server.postgres(), "SELECT oid FROM pg_class WHERE oid = 'public.coin'::regclass"), oid);
}
