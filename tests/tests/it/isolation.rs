//! What one statement, view or factor may cost the others.

use std::time::{Duration, Instant};

use itertools::Itertools;
use marginalia_base::{Code, Control};
use marginalia_database::{Database, Limits, Options, Role};
use marginalia_tests::Client;

fn coins(name: &str, rows: u32) -> String {
    format!(
        "CREATE TABLE {name} (id BIGINT PRIMARY KEY, v BIGINT, x BOOLEAN UNCERTAIN);
         INSERT INTO {name} (id, v) SELECT n, n FROM generate_series(1, {rows}) s (n)"
    )
}

fn with_limits(limits: Limits) -> Client {
    Client::new(&Database::in_memory_with(Options { limits, ..Options::default() }), Role::Owner)
}

#[test]
fn a_timeout_stops_operators_that_give_no_row() {
    let mut client = Client::in_memory();
    client.run(&format!("{}; SET statement_timeout = 200", coins("t", 6000)));
    for sql in [
        "SELECT count(*) FROM t a, t b, t c WHERE a.id + b.id > c.id",
        "SELECT 1 FROM t a, t b, t c WHERE a.id + b.id < -c.id",
        "SELECT 1 FROM t a JOIN t b ON a.v / 9999 = b.v / 9999 JOIN t c ON c.v / 9999 = b.v / 9999 AND a.id + b.id < -c.id",
        "SELECT length(string_agg(repeat('a', 100), '') OVER (ORDER BY a.id, b.id)) FROM t a, t b WHERE b.id < 4",
    ] {
        let start = Instant::now();
        assert_eq!(client.error(sql).code, Code::QUERY_CANCELED);
        assert!(start.elapsed() < Duration::from_secs(10), "{sql} took {:?}", start.elapsed());
    }
}

#[test]
fn parsing_counts_towards_a_timeout() {
    let mut client = Client::in_memory();
    let long = format!("SELECT 1; SELECT 1 IN ({})", (0..100_000).format(","));
    let statements = client.session.parse(&long).unwrap();
    // The first statement has a timeout that it would meet, but for the time that its text took.
    client.session.set("statement_timeout", "20").unwrap();
    let mut run = || client.session.execute(&statements[0], &[], &Control::default()).err().map(|error| error.code);
    assert_eq!(run(), Some(Code::QUERY_CANCELED));
}

/// With no timeout, no statement is abandoned: it must stop by itself.
#[test]
fn a_cancel_stops_a_function_within_one_batch() {
    let mut client = Client::in_memory();
    client.run(&coins("t", 8000));
    for call in [
        "length(regexp_replace(repeat(id::text, 2000), '.', left((v > 0)::text, 1), 'g'))",
        "length(regexp_replace(repeat(id::text, 2000), '.', left(x::text, 1), 'g'))",
        "levenshtein(repeat('a', 500000), repeat(id::text, CASE id WHEN 1 THEN 500000 END))",
        "datafusion.levenshtein(repeat('a', 3000), repeat(id::text, 1000))",
        "(repeat('a', 3000) ILIKE id || repeat('_é%', 1000))::int",
    ] {
        let sql = format!("SELECT max({call}) FROM t");
        let (control, start) = (Control::default(), Instant::now());
        std::thread::scope(|scope| {
            let running = scope.spawn(|| client.session.execute_script(&sql, &[], &control).err());
            std::thread::sleep(Duration::from_secs(1));
            control.cancel();
            assert_eq!(running.join().unwrap().map(|error| error.code), Some(Code::QUERY_CANCELED));
        });
        assert!(start.elapsed() < Duration::from_secs(15), "{sql} took {:?}", start.elapsed());
    }
}

#[test]
fn functions_that_can_be_stopped_give_postgresqls_values() {
    let mut client = Client::in_memory();
    let distances =
        "levenshtein('kitten', 'sitting'), levenshtein('', 'né'), levenshtein('née', 'nee'), levenshtein('ab', '')";
    assert_eq!(client.row(&format!("SELECT {distances}")), "3 | 2 | 1 | 2");
    let count = |test: &str| format!("count(*) FILTER (WHERE {test})");
    let tests = ["t LIKE p", "t NOT LIKE p", "t ILIKE p", "'a70' NOT ILIKE p"].map(count).join(", ");
    let rows =
        "SELECT 'a' || n AS t, CASE n % 4 WHEN 0 THEN '_' WHEN 1 THEN 'A' WHEN 2 THEN 'b' END || n / 10 || '%' AS p
                FROM generate_series(10, 209) s (n)";
    assert_eq!(client.row(&format!("SELECT {tests} FROM ({rows}) r")), "50 | 100 | 100 | 146");
}

#[test]
fn a_long_list_is_unnested_whole() {
    let mut client = Client::in_memory();
    client.run(&coins("t", 1));
    let counts =
        client.probabilities("SELECT count(DISTINCT n) FROM (SELECT generate_series(v, 40000) AS n FROM t WHERE x) s");
    assert_eq!(counts.keys().collect_vec(), ["0", "40000"]);
}

#[test]
fn a_hard_model_keeps_to_its_time_budget_and_holds_up_no_other_query() {
    let mut client = Client::in_memory();
    client.run(&format!("{}; {}", coins("hard", 20_000), coins("easy", 1)));
    client.run("SET proposal = gibbs; SET burn_in = 1000000000; SET time_budget = 0");
    let mut other = client.another();
    std::thread::scope(|scope| {
        let hard = scope.spawn(|| client.run("SELECT expected(count(*)) FROM hard WHERE x"));
        std::thread::sleep(Duration::from_secs(1));
        assert_eq!(other.rows("SELECT id, x FROM easy").len(), 2);
        assert!(!hard.is_finished());
        let draft = hard.join().unwrap();
        let mean: f64 = draft.rows[0][0].parse().unwrap();
        assert!(draft.converged == Some(false) && (mean - 10_000.0).abs() < 100.0, "{mean}");
    });
}

#[test]
fn a_component_too_large_for_memory_is_refused_at_once_and_only_to_its_readers() {
    let mut client = with_limits(Limits { query_memory_bytes: 1 << 30, ..Limits::default() });
    client.run(
        "CREATE TABLE t (id INT PRIMARY KEY, v INT UNCERTAIN (SELECT * FROM generate_series(1, 10000)));
         INSERT INTO t (id) SELECT generate_series(0, 8000);
         CREATE FACTOR few AS SELECT 0.1 * (count(*) % 2) FROM t WHERE id > 0 AND v = 1",
    );
    for sql in ["SELECT v FROM t WHERE id = 1", "SELECT v FROM likeliest_world('t') WHERE id = 1"] {
        let error = client.error(sql);
        assert!(error.code == Code::OUT_OF_MEMORY && error.message.contains("8000 connected cells"), "{error:?}");
    }
    assert_eq!(client.run("SELECT v > 0 FROM t WHERE id = 0").converged, Some(true));
}

#[test]
fn a_draft_is_not_kept() {
    let mut client = Client::in_memory();
    client.run(&format!("{}; SET proposal = gibbs; SET burn_in = 1000000000; SET time_budget = 0", coins("t", 3)));
    assert_eq!(client.run("SELECT id FROM t WHERE x").converged, Some(false));
    assert_eq!(client.database.engine().statistics().kept_worlds_bytes, 0);
}

#[test]
fn small_writes_cannot_take_a_factor_past_its_limit() {
    let weights = ["1 FROM t WHERE x", "0.01 * count(*) * count(*) FROM t WHERE x GROUP BY id"];
    for (weight, factor_rows) in weights.into_iter().zip([100, 10_000]) {
        let folder = tempfile::tempdir().unwrap();
        let options = || Options { limits: Limits { factor_rows, ..Limits::default() }, ..Options::default() };
        let open = || Client::new(&Database::open(folder.path(), options()).unwrap(), Role::Owner);
        let mut client = open();
        client.run(&format!("{}; CREATE FACTOR f AS SELECT {weight}", coins("t", 20)));
        for _ in 0..30 {
            client.run("UPDATE t SET x = true WHERE id <= 4; UPDATE t SET x = NULL WHERE id <= 4");
        }
        let insert = |at| format!("INSERT INTO t (id) SELECT 100 * {at} + n FROM generate_series(1, 10) s (n)");
        let refusal = (1..200).find_map(|at| client.try_run(&insert(at)).err());
        assert_eq!(refusal.map(|error| error.code), Some(Code::PROGRAM_LIMIT_EXCEEDED), "{weight}");
        drop(client);
        assert_eq!(open().rows("SELECT x FROM t WHERE id = 1").len(), 2);
    }
}

#[test]
fn evaluate_samples_only_the_rows_that_it_judges() {
    let mut client = Client::in_memory();
    client.run(&format!("{}; ALTER TABLE t ADD truth BOOLEAN; UPDATE t SET truth = true", coins("t", 30_000)));
    client.run("SELECT * FROM evaluate('t', 'x', 'truth', 'v <= 500')");
    assert!(client.database.engine().statistics().components_sampled < 10_000);
}

#[test]
fn no_more_than_256_batches_are_kept() {
    let mut client = Client::in_memory();
    client.run(&format!("{}; SET worlds = {}", coins("t", 2), 300 * 1024));
    let mut sampled = || {
        let before = client.database.engine().statistics().components_sampled;
        client.run("SELECT count(*), random() < 2 FROM t WHERE x");
        client.database.engine().statistics().components_sampled - before
    };
    assert_eq!([sampled(), sampled()], [2 * 300, 2 * (300 - 256)]);
}

#[test]
fn a_view_that_cannot_converge_rests() {
    let mut client = Client::in_memory();
    client.run(&format!("{}; UPDATE t SET v = 1e15 WHERE id = 1", coins("t", 3)));
    client.run("CREATE FACTOR rare AS SELECT -40 FROM t WHERE id = 1 AND x");
    client.run("CREATE MATERIALIZED VIEW kept AS SELECT expected(max(v)) AS most FROM t WHERE x");
    assert_eq!(client.run("SELECT * FROM kept").converged, Some(false));
    let work = || {
        std::thread::sleep(Duration::from_millis(300));
        client.database.engine().statistics()
    };
    let (resting, _) = std::iter::repeat_with(work).take(200).tuple_windows().find(|(a, b)| a == b).unwrap();
    assert_eq!(client.run("SELECT * FROM kept").converged, Some(false));
    assert_eq!(client.database.engine().statistics(), resting);
}

#[test]
fn a_short_text_for_a_vast_plan_is_refused() {
    let mut client = Client::in_memory();
    client.run(&coins("t", 3));
    let doubling = (0..30).map(|at| format!(", c{} AS (SELECT a.id FROM c{at} a JOIN c{at} b ON a.id = b.id)", at + 1));
    let doubling = format!("WITH c0 AS (SELECT id FROM t){} SELECT count(*) FROM c30", doubling.format(""));
    let nested = "SELECT v FROM t WHERE x AND v NOT IN (".repeat(15) + "SELECT 1" + &")".repeat(15);
    for sql in [doubling, nested] {
        assert_eq!(client.error(&sql).code, Code::STATEMENT_TOO_COMPLEX);
    }
    assert_eq!(client.rows("SELECT DISTINCT v FROM t ORDER BY v LIMIT 9007199254740991"), ["1", "2", "3"]);
}

#[test]
fn a_chain_of_deep_views_does_not_overflow_the_stack() {
    let mut client = Client::in_memory();
    client.run(&format!("{}; CREATE VIEW v0 AS SELECT id, x FROM t", coins("t", 1)));
    let (open, close) = ("SELECT id, x FROM (".repeat(60), ") a".repeat(60));
    for at in 0..22 {
        client.run(&format!("CREATE VIEW v{} AS {open}SELECT id, x FROM v{at}{close}", at + 1));
    }
    assert_eq!(client.rows("SELECT x FROM v22").len(), 2);
}

#[test]
fn a_factor_past_its_limit_fails_only_its_own_tables() {
    let folder = tempfile::tempdir().unwrap();
    let open = |factor_rows| {
        let options = Options { limits: Limits { factor_rows, ..Limits::default() }, ..Options::default() };
        Client::new(&Database::open(folder.path(), options).unwrap(), Role::Owner)
    };
    let factors = ["large", "small"].map(|name| format!("CREATE FACTOR on_{name} AS SELECT 50 FROM {name} WHERE x"));
    open(1000).run(&format!("{}; {}; {}", coins("large", 500), coins("small", 1), factors.join(";")));

    let mut client = open(100);
    assert_eq!(client.error("SELECT id FROM large WHERE x").code, Code::PROGRAM_LIMIT_EXCEEDED);
    client.run("INSERT INTO small (id) VALUES (2)");
    assert_eq!(client.row("SELECT count(*), probability FROM small WHERE x"), "2 | 1.0");
    client.run("DELETE FROM large WHERE id > 50");
    assert_eq!(client.row("SELECT count(*), probability FROM large WHERE x"), "50 | 1.0");
}

#[test]
fn a_write_does_no_work_for_what_it_does_not_touch() {
    let mut client = Client::in_memory();
    client.run(&format!("{}; {}", coins("t", 100), coins("other", 100)));
    client
        .run("CREATE FACTOR f AS SELECT 0.1 * count(*) FROM t WHERE x; CREATE FACTOR g AS SELECT 1 FROM other WHERE x");
    client.run("CREATE MATERIALIZED VIEW kept AS SELECT random() AS r FROM t LIMIT 1");
    let (answer, before) = (client.row("SELECT * FROM kept"), client.database.engine().statistics());
    client.run("DROP FACTOR g; CREATE FACTOR h AS SELECT 2 FROM other WHERE x");
    assert_eq!(client.database.engine().statistics().cells_grounded - before.cells_grounded, 100);
    assert!(client.session.ready_view("kept").is_some());
    assert_eq!(client.row("SELECT * FROM kept"), answer);
}

#[test]
fn a_view_follows_a_factor_that_reaches_it_through_other_tables() {
    let mut client = Client::in_memory();
    client.run(&format!("{}; {}; CREATE TABLE weight AS SELECT 50 AS w", coins("a", 1), coins("b", 1)));
    client.run("CREATE VIEW weights AS SELECT w FROM weight; CREATE FACTOR pull AS SELECT w FROM b, weights WHERE x");
    client.run("CREATE MATERIALIZED VIEW kept AS SELECT x FROM a");
    assert_eq!(client.rows("SELECT x FROM kept").len(), 2);
    client.run("CREATE FACTOR tie AS SELECT 100 FROM a JOIN b USING (id) WHERE a.x = b.x");
    assert_eq!(client.row("SELECT x FROM kept"), "true");
    client.run("UPDATE weight SET w = -50");
    assert_eq!(client.row("SELECT x FROM kept"), "false");
    client.run("DROP FACTOR tie");
    assert_eq!(client.rows("SELECT x FROM kept").len(), 2);
}

#[test]
fn a_factor_with_max_has_the_same_worlds_however_it_was_grounded() {
    let factor = "CREATE FACTOR f AS SELECT 0.2 * max(v) FROM t WHERE x GROUP BY g";
    let table = "CREATE TABLE t (id INT PRIMARY KEY, g INT, v INT, x BOOLEAN UNCERTAIN)";
    let rows = |g: u32| {
        format!("INSERT INTO t (id, g, v) SELECT 3 * {g} + n, {g}, {g} + 2 * n FROM generate_series(0, 2) s (n)")
    };
    let [stepwise, at_once] = [[table, factor, &rows(1), &rows(0)], [table, &rows(1), &rows(0), factor]].map(|steps| {
        let mut client = Client::in_memory();
        steps.iter().for_each(|sql| drop(client.run(sql)));
        client.probabilities("SELECT id FROM t WHERE x")
    });
    assert_eq!(stepwise, at_once);
}

#[test]
fn the_least_recently_used_worlds_make_way() {
    let mut client = with_limits(Limits { kept_worlds_bytes: 1 << 20, ..Limits::default() });
    client.run(&["greedy", "a", "b"].map(|name| coins(name, 1000)).join(";"));
    client.run("SET worlds = 20000; SELECT count(*) FROM greedy WHERE x; RESET worlds");
    let mut sampled = || {
        let before = client.database.engine().statistics().components_sampled;
        client.run("SELECT count(*) FROM a WHERE x; SELECT count(*) FROM b WHERE x");
        client.database.engine().statistics().components_sampled - before
    };
    assert_eq!([sampled(), sampled()], [2000, 0]);
}

#[test]
fn a_view_does_not_grow_with_the_writes_that_it_has_seen() {
    let mut client = Client::in_memory();
    client.run(&coins("t", 30));
    client.run("CREATE MATERIALIZED VIEW kept WITH (tolerance = 0.5) AS SELECT sum(v) AS s FROM t WHERE x");
    let mut bytes_after = |writes: u32| {
        for _ in 0..writes {
            client.run("UPDATE t SET v = v + 1000 WHERE id = 1");
            client.run("SELECT count(*) FROM kept");
        }
        client.database.engine().statistics().kept_worlds_bytes
    };
    let (early, late) = (bytes_after(3), bytes_after(40));
    assert!(late < 3 * early, "{early} bytes became {late}");
}

#[test]
fn a_read_does_not_repeat_an_effort_that_fell_short() {
    let mut client = Client::in_memory();
    client.run(&coins("t", 2000));
    client.run("CREATE MATERIALIZED VIEW kept WITH (tolerance = 0.5) AS SELECT count(*) FROM t WHERE x");
    client.run("SELECT * FROM kept");
    let mut rows_evaluated = |time_budget: f64| {
        let before = client.database.engine().statistics().rows_evaluated;
        let reply = client.run(&format!("SET tolerance = 0.0001; SET time_budget = {time_budget}; SELECT * FROM kept"));
        assert_eq!(reply.converged, Some(false));
        client.database.engine().statistics().rows_evaluated - before
    };
    assert_eq!([0.1, 0.1, 0.2].map(|time_budget| rows_evaluated(time_budget) > 0), [true, false, true]);
}

#[test]
fn the_reader_learns_nothing_from_errors() {
    let mut owner = Client::in_memory();
    owner.run("CREATE TABLE salaries AS SELECT 'hidden' AS amount");
    owner.run("CREATE MATERIALIZED VIEW broken AS SELECT amount::int FROM salaries");
    let mut reader = Client::new(&owner.database, Role::Reader);
    assert!(owner.error("SELECT * FROM broken").message.contains("hidden"));
    assert!(owner.row("SELECT error FROM diagnostics()").contains("hidden"));
    assert!(!format!("{:?}", reader.error("SELECT * FROM broken")).contains("hidden"));
    for sql in [
        "SELECT * FROM #",
        "SUBSCRIBE #",
        "SELECT * FROM (WITH # AS (SELECT 1) SELECT 1) a, #",
        "WITH # AS (SELECT * FROM #) SELECT * FROM #",
        "WITH a AS (SELECT * FROM #), # AS (SELECT 1) SELECT * FROM a",
        "WITH # AS (SELECT 1) SELECT * FROM public.#",
        "WITH RECURSIVE # AS (SELECT * FROM # UNION SELECT * FROM #) SELECT * FROM #",
    ] {
        let [real, imagined] = ["salaries", "salariez"].map(|name| reader.error(&sql.replace('#', name)));
        assert_eq!((real.code, format!("{real:?}")), (Code::INSUFFICIENT_PRIVILEGE, format!("{imagined:?}")), "{sql}");
    }
    let own = "WITH RECURSIVE salaries (n) AS (SELECT 1 UNION SELECT n + 1 FROM salaries WHERE n < 3)";
    assert_eq!(reader.row(&format!("{own} SELECT max(n) FROM salaries")), "3");
    assert_eq!(reader.row("WITH salaries AS (SELECT 7 AS n) SELECT (SELECT n FROM salaries)"), "7");
}
