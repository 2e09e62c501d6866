//! What scripts cannot reach: threads, parameters, cancellation, limits and the cache of results.

use std::io::{self, Read};
use std::thread;
use std::time::Duration;

use arrow::datatypes::DataType::{Float64, Int32, Int64, Utf8View};
use marginalia_base::{Code, Control, Format};
use marginalia_database::{Database, Load, Options, Role, ScalarValue, Status};
use marginalia_tests::Client;

fn with_options(options: Options) -> Client {
    Client::new(&Database::in_memory_with(options), Role::Owner)
}

#[test]
fn concurrent_transfers_lose_nothing_and_readers_see_whole_commits() {
    let mut client = Client::in_memory();
    client.run("CREATE TABLE account (id INT PRIMARY KEY, balance INT); INSERT INTO account VALUES (1, 0), (2, 0)");
    thread::scope(|scope| {
        for mut client in std::iter::repeat_with(|| client.another()).take(6) {
            scope.spawn(move || {
                for _ in 0..10 {
                    client.run("BEGIN; UPDATE account SET balance = balance - 1 WHERE id = 1");
                    client.run("UPDATE account SET balance = balance + 1 WHERE id = 2; COMMIT");
                    assert_eq!(client.row("SELECT sum(balance) FROM account"), "0");
                }
            });
        }
    });
    assert_eq!(client.rows("SELECT balance FROM account ORDER BY id"), ["-60", "60"]);
}

#[test]
fn an_idle_or_vanished_writer_gives_way() {
    let mut idler = with_options(Options { idle_writer_timeout: Duration::from_millis(20), ..Options::default() });
    let mut other = idler.another();
    idler.run("CREATE TABLE t (a INT)");
    // With nobody waiting it may take its time.
    idler.run("BEGIN; INSERT INTO t VALUES (1)");
    thread::sleep(Duration::from_millis(40));
    idler.run("COMMIT");
    for next in ["COMMIT", "SELECT 1", "ROLLBACK TO s"] {
        idler.run("BEGIN; INSERT INTO t VALUES (100); SAVEPOINT s");
        other.run("INSERT INTO t VALUES (1)");
        assert_eq!(idler.error(next).code, Code::IDLE_IN_TRANSACTION_SESSION_TIMEOUT, "{next}");
        idler.run("ROLLBACK");
    }
    idler.run("BEGIN; INSERT INTO t VALUES (100)");
    drop(idler);
    assert_eq!(other.row("INSERT INTO t VALUES (1); SELECT sum(a) FROM t"), "5");
}

#[test]
fn a_long_statement_obeys_cancel_and_timeout() {
    const LONG: &str = "CREATE TABLE t AS SELECT max(n % 7) AS m FROM generate_series(1, 100000000000) AS s(n)";
    let (mut client, control) = (Client::in_memory(), Control::default());
    let outcome = thread::scope(|scope| {
        scope.spawn(|| {
            thread::sleep(Duration::from_millis(50));
            control.cancel();
        });
        client.session.execute_script(LONG, &[], &control)
    });
    assert_eq!(outcome.err().unwrap().code, Code::QUERY_CANCELED);
    assert!(client.error(&format!("SET statement_timeout = 50; {LONG}")).message.contains("timeout"));
    client.run("CREATE TABLE t (a INT)");
}

#[test]
fn a_panic_fails_one_statement() {
    struct Broken;
    impl Read for Broken {
        fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
            panic!("a bug")
        }
    }
    let mut client = Client::in_memory();
    client.run("BEGIN; CREATE TABLE t (a INT); SAVEPOINT s");
    let error = client.session.load(&Load::new("t", Format::Csv), Broken, &Control::default()).unwrap_err();
    assert_eq!((error.code, client.session.status()), (Code::INTERNAL_ERROR, Status::Failed));
    client.run("ROLLBACK TO s; INSERT INTO t VALUES (1); COMMIT");
    assert_eq!(client.another().row("SELECT * FROM t"), "1");
}

#[test]
fn a_result_past_the_limit_is_refused() {
    let mut client = with_options(Options { result_bytes: 1 << 20, ..Options::default() });
    assert_eq!(client.error("SELECT * FROM generate_series(1, 100000000000)").code, Code::PROGRAM_LIMIT_EXCEEDED);
    assert_eq!(client.run("SELECT * FROM generate_series(1, 100000)").tag, "SELECT 100000");
}

#[test]
fn statements_describe_their_parameters_and_rows() {
    let mut client = Client::in_memory();
    client.run("CREATE TABLE t (id INT PRIMARY KEY, word TEXT, score FLOAT)");
    let (one, word, half) = (ScalarValue::from(1), ScalarValue::from("it's"), ScalarValue::from(0.5));
    for (sql, types, values) in [
        ("INSERT INTO t VALUES ($2, $1) RETURNING word", vec![Utf8View, Int32], vec![word.clone(), one.clone()]),
        ("UPDATE t SET score = $1 WHERE id = $2 RETURNING *", vec![Float64, Int32], vec![half.clone(), one.clone()]),
        (
            "INSERT INTO t VALUES ($1) ON CONFLICT (id) DO UPDATE SET score = t.score + $2 RETURNING score",
            vec![Int32, Float64],
            vec![one.clone(), half],
        ),
        ("SELECT word FROM t WHERE id + 0::bigint = $1", vec![Int64], vec![ScalarValue::from(1i64)]),
        ("EXPLAIN SELECT word FROM t", vec![], vec![]),
        ("SHOW tolerance", vec![], vec![]),
        ("DELETE FROM t WHERE word <> $1", vec![Utf8View], vec![word]),
    ] {
        let statement = client.session.parse(sql).unwrap().remove(0);
        let described = client.session.describe(&statement, &[]).unwrap();
        assert_eq!(described.parameters, types.into_iter().map(Some).collect::<Vec<_>>(), "{sql}");
        let fields = described.schema.iter().flat_map(|schema| schema.fields().iter());
        let names: Vec<String> = fields.map(|field| field.name().clone()).collect();
        assert_eq!(client.try_run_with(sql, &values).unwrap().columns, names, "{sql}");
    }
    assert_eq!(client.row("SELECT * FROM t"), "1 | it's | 1.0");
    assert_eq!(client.error("INSERT INTO t VALUES ($1)").code, Code::UNDEFINED_PARAMETER);
}

#[test]
fn a_poll_of_a_view_is_answered_from_the_cache_until_the_view_changes() {
    const POLL: &str = "SELECT count(*) FROM v WHERE a > $1";
    let mut client = Client::in_memory();
    client.run("CREATE TABLE t (a INT); INSERT INTO t VALUES (1), (2); CREATE MATERIALIZED VIEW v AS SELECT a FROM t");
    client.session.view("v", &Control::default()).unwrap();
    let (zero, other) = ([ScalarValue::from(0)], client.database.session(Role::Reader));
    assert!(other.ready(POLL, &zero).is_none());
    client.try_run_with(POLL, &zero).unwrap();
    let cached = other.ready(POLL, &zero).expect("a cached result");
    assert_eq!(ScalarValue::try_from_array(cached.rows.column(0), 0).unwrap(), ScalarValue::from(2i64));
    assert!(other.ready(POLL, &[ScalarValue::from(1)]).is_none());

    for changeable in ["SELECT random() FROM v", "SELECT now()", "SELECT current_date", "SELECT * FROM t"] {
        client.run(changeable);
        assert!(client.session.ready(changeable, &[]).is_none(), "{changeable}");
    }
    client.run("BEGIN; INSERT INTO t VALUES (3)");
    assert!(client.session.ready(POLL, &zero).is_none());
    assert!(other.ready(POLL, &zero).is_some());
    client.run("COMMIT");
    assert!(other.ready(POLL, &zero).is_none());
}
