//! Lookups by key, which skip the planner, against the same queries when they are planned.

use arrow::util::pretty::pretty_format_batches;
use marginalia_base::Control;
use marginalia_database::{Output, ScalarValue, Statement};
use marginalia_tests::Client;

/// Enough segments for a planned query to use the index too.
const TABLE: &str = "
    CREATE TABLE t (id INT PRIMARY KEY, name TEXT UNIQUE, a INT, b INT, side BOOLEAN UNCERTAIN, UNIQUE (a, b));
    INSERT INTO t (id, name, a, b) SELECT n, 'n' || (n * 7 % 70001), n / 10, n % 10 FROM generate_series(1, 70000) s (n)";

fn shown(output: Output) -> String {
    let Output::Rows { tag, rows } = output else { panic!("no rows") };
    let batches: Vec<_> = rows.map(Result::unwrap).filter(|batch| batch.num_rows() > 0).collect();
    format!("{tag}\n{}", pretty_format_batches(&batches).unwrap())
}

fn execute(client: &mut Client, statement: &Statement, parameters: &[ScalarValue]) -> String {
    let output = client.session.execute(statement, parameters, &Control::default()).unwrap();
    client.session.finish(&Control::default()).unwrap();
    shown(output)
}

fn parse(client: &mut Client, sql: &str) -> Statement {
    client.session.parse(sql).unwrap().remove(0)
}

#[test]
fn a_kept_lookup_answers_as_a_scan_does_after_every_change() {
    let mut client = Client::in_memory();
    client.run(TABLE);
    let ids = [5i64, 6, 69_000, 80_000, 1 << 40].map(|id| vec![ScalarValue::from(id)]);
    let names = [Some("n35"), Some("n42"), Some("new"), None].map(|name| vec![ScalarValue::from(name)]);
    let pairs = [(0, 5), (5, 0), (7, 77)].map(|(a, b)| vec![ScalarValue::from(a), b.into()]);
    let cases = [
        ("SELECT name, x.a AS own FROM t x WHERE x.id = $1", &ids[..]),
        ("SELECT id FROM t WHERE $1 = name LIMIT 1", &names[..]),
        ("SELECT id FROM t WHERE b = $2 AND a = $1", &pairs[..]),
    ];
    let kept = cases.map(|(sql, _)| parse(&mut client, sql));
    let changes = [
        "SELECT 1",
        "UPDATE t SET name = 'new', id = 80000, b = 77, a = 7 WHERE id = 5",
        "BEGIN; DELETE FROM t WHERE id = 6",
        "ROLLBACK",
        "CREATE TEMP TABLE t AS SELECT 5 AS id, 'n35' AS name, 5 AS a, 0 AS b",
        "DROP TABLE t; ALTER TABLE t RENAME a TO c; ALTER TABLE t RENAME b TO a; ALTER TABLE t RENAME c TO b",
        "ALTER TABLE t DROP CONSTRAINT t_name_key; UPDATE t SET name = 'n42' WHERE id = 7",
    ];
    for change in changes {
        client.run(change);
        for ((sql, values), statement) in cases.iter().zip(&kept) {
            // No index can answer a disjunction.
            let (head, limit) = sql.split_at(sql.find(" LIMIT").unwrap_or(sql.len()));
            let scan = parse(&mut client, &format!("{head} OR id < 0{limit}"));
            for parameters in *values {
                let (expected, planned) = (execute(&mut client, &scan, parameters), parse(&mut client, sql));
                assert_eq!(execute(&mut client, &planned, parameters), expected, "{change}: {sql}");
                assert_eq!(execute(&mut client, statement, parameters), expected, "{change}: {sql}");
                let at_once = client.session.look_up(statement, parameters).map(shown);
                assert!(at_once.is_some() || change != changes[0], "{sql} {parameters:?}");
                assert!(at_once.is_none_or(|rows| rows == expected), "{change}: {sql}");
            }
        }
    }
}

#[test]
fn any_other_query_is_left_to_the_planner() {
    let mut client = Client::in_memory();
    client.run("CREATE TABLE t (id INT PRIMARY KEY, a INT, side BOOLEAN UNCERTAIN); INSERT INTO t VALUES (1, 2)");
    for sql in [
        "SELECT * FROM t WHERE id = $1",
        "SELECT a, probability FROM t WHERE id = $1",
        "SELECT a FROM t WHERE a = $1",
        "SELECT a FROM t WHERE id = $1 AND a = $1",
        "SELECT a FROM t WHERE id = $1 LIMIT 0",
        "SELECT a FROM t WHERE id = $1 OFFSET 1",
        "SELECT a FROM t WHERE id = $1 FOR UPDATE",
        "SELECT a FROM t WHERE id = $1 GROUP BY a HAVING a > 5",
        "SELECT a FROM t AS x (a, id, side) WHERE id = $1",
        "WITH t AS (SELECT 1 AS id, 7 AS a) SELECT a FROM t WHERE id = $1",
    ] {
        let statement = parse(&mut client, sql);
        execute(&mut client, &statement, &[1.into()]);
        assert!(client.session.look_up(&statement, &[1.into()]).is_none(), "{sql}");
    }
}
