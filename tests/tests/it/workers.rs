//! A database with workers gives the answers of one without, to the last digit and in the same order.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use marginalia_base::Code;
use marginalia_database::model::Library;
use marginalia_database::{Database, Limits, Options, Role, ScalarValue, Statistics, worker_jobs};
use marginalia_schema::SEGMENT_ROWS;
use marginalia_tests::{Client, options};
use marginalia_workers::{Worker, Workers};

use crate::scale::DOCUMENTS;

fn limits() -> Limits {
    Limits { tract_rows: SEGMENT_ROWS, ..Limits::default() }
}

fn worker_at(address: SocketAddr, secret: Option<&str>, models: &Library) -> Worker {
    Worker::start(address, secret, None, worker_jobs(limits(), models, &std::env::temp_dir())).unwrap()
}

pub fn worker(models: &Library) -> Worker {
    worker_at(([127, 0, 0, 1], 0).into(), None, models)
}

pub fn team(workers: &[Worker], secret: Option<&str>) -> Arc<Workers> {
    let addresses: Vec<String> = workers.iter().map(|worker| worker.address.to_string()).collect();
    Workers::new(&addresses.iter().map(String::as_str).collect::<Vec<_>>(), secret, None).unwrap().into()
}

fn served_by(workers: Arc<Workers>) -> Client {
    Client::new(&Database::in_memory_with(Options { limits: limits(), workers, ..options() }), Role::Owner)
}

/// A database alone, and one with these workers.
struct Pair(Client, Client);

impl Pair {
    fn new(workers: &[Worker], sql: &str) -> Pair {
        let mut pair = Pair(served_by(Arc::default()), served_by(team(workers, None)));
        pair.agree(sql);
        pair
    }

    #[track_caller]
    fn agree(&mut self, sql: &str) -> usize {
        let (alone, helped) = (self.0.run(sql), self.1.run(sql));
        assert_eq!((alone.converged, alone.calibration), (helped.converged, helped.calibration), "{sql}");
        assert_eq!(alone.rows.iter().zip(&helped.rows).find(|(alone, helped)| alone != helped), None, "{sql}");
        assert_eq!(alone.rows.len(), helped.rows.len(), "{sql}");
        alone.rows.len()
    }

    fn server(&self) -> Statistics {
        self.1.database.engine().statistics()
    }

    fn sent_bytes(&self) -> u64 {
        self.1.database.engine().workers().traffic.sent.load(Ordering::Relaxed)
    }

    fn await_workers(&self, count: usize) {
        let deadline = Instant::now() + Duration::from_secs(30);
        while self.1.database.engine().workers().up() != count {
            assert!(Instant::now() < deadline);
            std::thread::sleep(Duration::from_millis(20));
        }
    }
}

fn two_workers() -> Vec<Worker> {
    vec![worker(&options().models), worker(&options().models)]
}

const COUNT: &str = "SELECT count(*) FROM t WHERE x = 'a' AND id % 20 = 0";

#[test]
fn workers_evaluate_what_keeps_to_a_slice_and_the_server_the_rest() {
    let workers = two_workers();
    let mut pair = Pair::new(&workers, &format!("{DOCUMENTS}; UPDATE t SET x = 'a' WHERE id % 1500 = 77"));
    let before = pair.server();
    for sql in [
        COUNT,
        "SELECT word FROM t WHERE x = 'b' AND id % 300 = 7",
        "SELECT id FROM t WHERE x = 'a' AND id % 50 = 27",
        "SELECT id % 1500, x FROM t WHERE id % 50 = 27",
        "SELECT doc, count(*), min(word) FROM t WHERE x = 'c' AND id % 700 < 2 GROUP BY doc",
        "SELECT word, sum(id * 0.1::float8) FROM t WHERE x = 'c' AND word < 'w101' AND id % 40 = 0 GROUP BY word",
        "SELECT b.word FROM t a JOIN t b USING (doc) WHERE a.id % 2000 = 5 AND a.x = 'a' AND b.x = 'b'",
        "SELECT a.id, b.id FROM t a JOIN t b USING (word, x) WHERE a.id < 3 AND b.id % 9 = 0",
        "SELECT d.doc FROM t d WHERE id % 900 = 0 AND (SELECT count(*) FROM t a WHERE a.x = 'a' AND a.doc = d.doc AND a.id % 9 = 0)
             = (SELECT count(*) FROM t b WHERE b.x = 'b' AND b.doc = d.doc AND b.id % 9 = 0)",
        "SELECT doc FROM doc d WHERE NOT EXISTS (SELECT 1 FROM t WHERE t.doc = d.doc AND x = 'c' AND id % 15 = 0)",
        "SELECT mood, count(DISTINCT word) FROM t JOIN doc USING (doc) WHERE x = 'a' AND id % 400 = 0 GROUP BY mood",
        "SELECT id, row_number() OVER (PARTITION BY doc ORDER BY x) FROM t WHERE x <> 'a' AND id % 900 < 3",
        "SELECT x FROM t WHERE id % 3000 = 0 EXCEPT SELECT x FROM t WHERE id % 9000 = 1",
        "SELECT id FROM (SELECT id FROM t WHERE x = 'b' AND id % 4000 = 0 ORDER BY id DESC LIMIT 2) last",
        "SELECT credible(count(*), 0.9) FROM t WHERE x = 'b' AND id % 50 = 0",
        "SELECT count(*) FROM (SELECT word FROM t WHERE x = 'b' AND id % 100 = 3 AND probability > 0.5) likely",
        "SET seed = 5; SET worlds = 2048; SELECT id % 1500, x FROM t WHERE id % 50 = 27",
    ] {
        assert!(pair.agree(sql) > 0, "{sql}");
        assert_eq!(pair.server().components_sampled, before.components_sampled, "{sql}");
        assert_eq!(pair.server().cells_grounded, before.cells_grounded, "{sql}");
    }
    let (sql, parameters) =
        ("SELECT count(*) FROM t WHERE x = $1 AND id % $2 = 0", ["c".into(), ScalarValue::Int32(Some(90))]);
    assert_eq!(
        pair.0.try_run_with(sql, &parameters).unwrap().rows,
        pair.1.try_run_with(sql, &parameters).unwrap().rows
    );
    assert_eq!(pair.server().components_sampled, before.components_sampled);
}

#[test]
fn workers_draw_the_worlds_of_means_and_views_and_follow_writes() {
    let workers = two_workers();
    let mut pair = Pair::new(&workers, DOCUMENTS);
    assert_eq!(pair.server().cells_grounded, 0);
    pair.agree("SELECT id / 9000, expected(count(*)), expected_error(count(*)) FROM t WHERE x = 'a' GROUP BY 1");
    pair.agree(&format!("CREATE MATERIALIZED VIEW v WITH (tolerance = 0.02) AS {COUNT}; SELECT * FROM v"));
    pair.agree("SELECT md5(string_agg(x::text, '' ORDER BY id)) FROM current_world('t')");
    assert_eq!(pair.server().components_sampled, 0);

    let whole = pair.sent_bytes();
    pair.agree(&format!("UPDATE t SET x = 'a' WHERE id = 9000; {COUNT}"));
    assert!(pair.sent_bytes() - whole < whole / 10, "{} after {whole}", pair.sent_bytes());
    for write in [
        "UPDATE t SET doc = 700 - doc WHERE id IN (40, 8200)",
        "BEGIN; DELETE FROM t WHERE id BETWEEN 6000 AND 19000 AND doc % 100 > 0",
        "ROLLBACK",
        "UPDATE weight SET w = 3 WHERE word = 'w4'",
    ] {
        pair.agree(&format!("{write}; {COUNT}"));
        pair.agree("SELECT * FROM v");
    }
    pair.agree(&format!("{COUNT} GIVEN (SELECT x FROM t WHERE id = 20) = 'a'"));
}

#[test]
fn a_write_that_workers_find_impossible_fails_as_it_does_alone() {
    let workers = two_workers();
    let mut pair = Pair::new(&workers, DOCUMENTS);
    let write = "CREATE ASSERTION none CHECK (NOT EXISTS (SELECT 1 FROM t WHERE doc = 600 AND x = 'b'))";
    let (alone, helped) = (pair.0.error(write), pair.1.error(write));
    assert_eq!((helped.code, helped.message), (Code::CHECK_VIOLATION, alone.message));
    pair.agree(COUNT);
}

const COINS: &str = "
    CREATE TABLE t (id INT PRIMARY KEY, x TEXT UNCERTAIN ('a', 'b'));
    INSERT INTO t SELECT n, CASE WHEN n % 20 > 0 THEN 'b' END FROM generate_series(0, 39999) s (n);
    CREATE FACTOR f AS SELECT sin(id) FROM t WHERE x = 'a'";

#[test]
fn the_order_in_which_workers_reply_does_not_show() {
    let workers = two_workers();
    let mut pair = Pair::new(&workers, &COINS.replace("n % 20 > 0", "n % 5000 > 0"));
    for output in [
        "stddev(sin(id))",
        "array_agg(id)",
        "CASE WHEN id BETWEEN 9000 AND 16000 THEN interval '1 day' ELSE interval '24 hours' END",
        "min(CASE WHEN id BETWEEN 9000 AND 16000 THEN 0 ELSE '-0'::float8 END)",
    ] {
        (0..3).for_each(|_| assert!(pair.agree(&format!("SELECT {output} FROM t WHERE x = 'a'")) > 0));
    }
    pair.agree("SELECT id FROM (SELECT id FROM t WHERE x = 'a' LIMIT 1) one");
    assert_eq!(pair.server().components_sampled, 0);
}

#[test]
fn diagnostics_list_the_chains_of_workers() {
    let workers = two_workers();
    let mut pair = Pair::new(
        &workers,
        "CREATE TABLE t (id INT PRIMARY KEY, doc INT, x TEXT UNCERTAIN ('a', 'b'), y BOOLEAN UNCERTAIN);
         INSERT INTO t SELECT n, n / 4000, CASE WHEN n % 4000 > 2 THEN 'b' END, CASE WHEN n % 4000 > 2 THEN true END
             FROM generate_series(0, 19999) s (n);
         CREATE FACTOR of_one_row AS SELECT 1 FROM t WHERE y AND x = 'a';
         SET proposal = 'gibbs'",
    );
    pair.agree("SELECT count(*) FROM t WHERE x = 'a'");
    assert_eq!(pair.agree("SELECT * FROM diagnostics()"), 15);
    assert_eq!(pair.server().components_sampled, 0);
}

#[test]
fn a_worker_is_sent_many_lots_at_once() {
    let workers = [worker(&options().models)];
    let team = team(&workers, None);
    let ask = &|number: usize| {
        let mut client = served_by(team.clone());
        let sql = format!("{}; {COUNT}", COINS.replace("39999", "16500").replace("% 20 >", "% 200 >"));
        client.run(&sql.replace(" t ", &format!(" t{number} ")));
        assert_eq!(client.database.engine().statistics().components_sampled, 0);
    };
    std::thread::scope(|scope| (0..20).for_each(|number| drop(scope.spawn(move || ask(number)))));
}

#[test]
fn workers_may_go_and_return() {
    let mut workers = two_workers();
    let (mut pair, address) = (Pair::new(&workers, COINS), workers[1].address);
    pair.agree(COUNT);
    workers.pop();
    pair.agree(COUNT);
    workers.push(worker_at(address, None, &options().models));
    pair.await_workers(2);
    pair.agree(COUNT);
    assert_eq!(pair.server().components_sampled, 0);
    workers.clear();
    pair.agree(COUNT);
    assert_eq!(pair.server().components_sampled, 2000);
}

#[test]
fn one_worker_serves_two_databases_whose_tables_have_one_name() {
    let workers = [worker(&options().models)];
    let mut pairs =
        [COINS, &COINS.replace("'b')", "'b', 'c')").replace("sin", "cos")].map(|sql| Pair::new(&workers, sql));
    for pair in [0, 1, 0] {
        pairs[pair].agree(&format!("UPDATE t SET x = NULL WHERE id = 21; {COUNT}"));
        assert_eq!(pairs[pair].server().components_sampled, 0);
    }
}

/// In a lot, the rows of the other tracts would seem to be missing.
#[test]
fn a_network_whose_tracts_read_each_other_stays_on_the_server() {
    let workers = two_workers();
    let reads_all = "CREATE FACTOR g AS SELECT n / 20000.0 FROM t, (SELECT count(*) AS n FROM t) whole WHERE x = 'a'";
    let mut pair = Pair::new(&workers, &format!("{COINS}; {reads_all}"));
    pair.agree(COUNT);
    assert_eq!(pair.server().components_sampled, 2000);
}

#[test]
fn a_worker_with_a_secret_serves_only_those_who_have_it() {
    let workers = [worker_at(([127, 0, 0, 1], 0).into(), Some("sésame"), &options().models)];
    for (secret, is_served) in [(None, false), (Some("sesame"), false), (Some("sésame"), true)] {
        let mut client = served_by(team(&workers, secret));
        client.run(&format!("{COINS}; {COUNT}"));
        let engine = client.database.engine();
        assert_eq!(engine.statistics().components_sampled == 0, is_served);
        assert_eq!(engine.workers().traffic.sent.load(Ordering::Relaxed) > 0, is_served);
    }
}
