//! Seeded statements with extreme sizes and constants. Each may be refused, but none may end the server, fail
//! internally, outlast its timeout or take far more than its memory.
//!
//! `EXTREMES_SECONDS` makes the run longer, and `EXTREMES_SEED` another. `EXTREMES_BINARY` names an optimised build,
//! which has one second past a timeout.

use std::process::Command;
use std::time::{Duration, Instant};

use rand::{RngExt, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;
use serde_json::{Value, json};
use ureq::OrAnyStatus;

use crate::harness::{Server, setting};

const QUERY_MEMORY_MIB: u64 = 512;
/// It leaves room for kept worlds, and for one step of an operator after the limit is passed.
const MOST_RESIDENT_MIB: u64 = 3072;
/// Of address space, most of which is stacks that are never touched.
const ADDRESS_SPACE_KIB: u64 = 16 << 20;

const SCHEMA: &str = "
    CREATE TABLE t (id BIGINT PRIMARY KEY, w TEXT, v BIGINT, f DOUBLE PRECISION, b BOOLEAN UNCERTAIN);
    INSERT INTO t (id, w, v, f) SELECT n, 'word' || (n % 50), n % 1000, n / 7.0 FROM generate_series(1, 3000) s (n);
    CREATE TABLE few (id BIGINT PRIMARY KEY, w TEXT, v BIGINT, f DOUBLE PRECISION, b BOOLEAN UNCERTAIN);
    INSERT INTO few (id, w, v, f) VALUES (1, '', 9223372036854775807, 1e308), (2, 'a', -9223372036854775807, -1e-308),
      (3, NULL, NULL, NULL), (4, 'é', 0, 0.1);
    CREATE TABLE wide (id BIGINT PRIMARY KEY, w TEXT, v BIGINT, f DOUBLE PRECISION, b BOOLEAN UNCERTAIN);
    INSERT INTO wide (id, w, v, f) SELECT n, repeat(md5(n::text), 300), n, n FROM generate_series(1, 500) s (n)";

/// Each `<name>` stands for one of that name's alternatives, drawn anew.
const GRAMMAR: &[(&str, &[&str])] = &[
    (
        "statement",
        &[
            "<query>",
            "<query>",
            "<query>",
            "<query>",
            "SET <setting>; <query>",
            "EXPLAIN ANALYZE <query>",
            "SELECT id FROM <table> a WHERE b GIVEN (SELECT <aggregate> FROM <table> a WHERE <condition>) > <number>",
            "CREATE TABLE made AS <query>; DROP TABLE made",
            "DROP MATERIALIZED VIEW IF EXISTS kept; CREATE MATERIALIZED VIEW kept AS <query>",
            "CREATE FACTOR made AS <factor>; SELECT count(*) FROM <table> a WHERE b; DROP FACTOR made",
            "BEGIN; UPDATE <table> a SET v = <number>, w = <text> WHERE <certain>; <query>; ROLLBACK",
        ],
    ),
    (
        "query",
        &[
            "SELECT <value> AS x FROM <from> WHERE <condition> <limit>",
            "SELECT DISTINCT <value> AS x FROM <from> ORDER BY 1 <limit>",
            "SELECT <aggregate> AS x FROM <from> WHERE <condition>",
            "SELECT <value> AS x, <aggregate> AS y FROM <from> WHERE <condition> GROUP BY 1 ORDER BY 2 <limit>",
            "SELECT expected(<aggregate>) AS x FROM <from> WHERE a.b",
            "SELECT <window> OVER (ORDER BY a.id <frame>) AS x FROM <from> WHERE <condition> <limit>",
            "SELECT count(*) AS x FROM (SELECT * FROM <table> a WHERE <condition> ORDER BY v <limit>) a",
            "SELECT count(*) AS x FROM generate_series(<integer>, <integer>, <integer>) s (n)",
            "SELECT generate_series(<integer>, <integer>) AS x",
            "SELECT <value> AS x FROM <from> <set operation> SELECT NULL FROM <from>",
            "WITH RECURSIVE r (n, s) AS (SELECT 1::bigint, 'a'::text <set operation> SELECT n + 1, s || s FROM r \
             WHERE n < <integer>) SELECT count(*) AS x FROM r",
            "WITH RECURSIVE r (n) AS (SELECT id FROM <table> a WHERE <condition> UNION ALL SELECT n + 1 FROM r) \
             SELECT max(n) AS x FROM r",
            "<repeated>",
        ],
    ),
    (
        "factor",
        &[
            "SELECT <number> FROM <from> WHERE a.b AND <condition>",
            "SELECT <float> * <aggregate> FROM <from> WHERE a.b",
            "SELECT <float> * count(*) * count(*) FROM <table> a WHERE a.b GROUP BY <value>",
        ],
    ),
    (
        "from",
        &[
            "<table> a",
            "<table> a",
            "<table> a, <table> b",
            "<table> a, <table> b, <table> c",
            "<table> a <join> <table> b ON a.w = b.w",
            "<table> a <join> <table> b ON a.b = b.b <join> <table> c ON c.w || b.w = a.w",
            "<table> a <join> <table> b ON a.id + b.id < <number>",
            "<table> a, generate_series(1, <integer>) s (n)",
        ],
    ),
    ("table", &["t", "few", "few", "wide"]),
    ("join", &["JOIN", "LEFT JOIN", "FULL JOIN"]),
    ("set operation", &["UNION ALL", "UNION", "EXCEPT ALL"]),
    ("limit", &["", "LIMIT <count>", "LIMIT <count> OFFSET <count>", "OFFSET <count>"]),
    (
        "frame",
        &[
            "",
            "ROWS BETWEEN <count> PRECEDING AND <count> FOLLOWING",
            "RANGE BETWEEN CURRENT ROW AND <count> FOLLOWING",
        ],
    ),
    (
        "window",
        &[
            "<aggregate>",
            "lag(a.v, <integer>)",
            "lead(a.w, <integer>)",
            "ntile(<integer>)",
            "nth_value(a.v, <integer>)",
        ],
    ),
    (
        "aggregate",
        &[
            "count(*)",
            "count(DISTINCT <value>)",
            "sum(<number>)",
            "avg(<number>)",
            "max(<number>)",
            "stddev(<number>)",
            "approx_percentile_cont(0.5, <integer>) WITHIN GROUP (ORDER BY <number>)",
            "length(string_agg(<text>, <text>))",
            "cardinality(array_agg(<value>))",
        ],
    ),
    (
        "condition",
        &[
            "a.b",
            "a.b AND <certain>",
            "<certain>",
            "<certain>",
            "a.v NOT IN (SELECT v FROM <table> a WHERE <condition>)",
        ],
    ),
    ("certain", &["true", "true", "<number> < <number>", "<text> LIKE <text>", "<text> ~ '(a*)*b{<count>}'"]),
    ("value", &["<number>", "<text>", "a.b"]),
    (
        "number",
        &[
            "a.id",
            "a.v",
            "a.f",
            "<integer>",
            "<float>",
            "(<number> <operator> <number>)",
            "<function>(<number>)",
            "power(<number>, <number>)",
            "round(<number>::numeric, <integer>)",
            "<number>::<type>",
            "length(<text>)",
            "cardinality(array_repeat(a.id, <integer>))",
            "extract(year FROM DATE '2000-01-01' + <integer> * INTERVAL '1 day')",
        ],
    ),
    ("operator", &["+", "-", "*", "/", "%"]),
    ("function", &["abs", "exp", "ln", "sqrt", "floor", "-", "factorial"]),
    ("type", &["int", "bigint", "real", "numeric", "numeric(38, 30)"]),
    (
        "text",
        &[
            "a.w",
            "a.w",
            "'%a%'",
            "(<text> || <text>)",
            "<number>::text",
            "repeat(<text>, <integer>)",
            "lpad(<text>, <integer>, <text>)",
            "substr(<text>, <integer>, <integer>)",
            "left(<text>, <integer>)",
            "split_part(<text>, 'a', <integer>)",
            "replace(<text>, 'a', <text>)",
            "regexp_replace(<text>, '', <text>, 'g')",
        ],
    ),
    ("integer", &["<count>", "<count>", "(-<count>)"]),
    (
        "count",
        &["0", "1", "2", "1000", "1000000", "2147483647", "4294967296", "9007199254740991", "9223372036854775807"],
    ),
    ("float", &["0.5", "1e-300::float8", "1e20::float8", "1e308::float8", "'-Infinity'::float8", "'NaN'::float8"]),
    (
        "setting",
        &[
            "worlds = 1000000000",
            "tolerance = 0.0001",
            "time_budget = 0",
            "chains = 1024",
            "evaluation = naive",
            "thinning = 1000000000",
        ],
    ),
];

struct Generator(Xoshiro256PlusPlus);

impl Generator {
    fn expand(&mut self, text: &str, depth: usize) -> String {
        let symbol = |(start, _): (usize, &str)| {
            let (name, rest) = text[start + 1..].split_once('>')?;
            (name == "repeated" || GRAMMAR.iter().any(|(own, _)| *own == name)).then_some((&text[..start], name, rest))
        };
        let Some((before, name, rest)) = text.match_indices('<').find_map(symbol) else { return text.to_owned() };
        let chosen = match GRAMMAR.iter().find(|(own, _)| *own == name) {
            // The first alternative of each name leads to an end.
            Some((_, alternatives)) if depth > 7 => alternatives[0].to_owned(),
            Some((_, alternatives)) => alternatives[self.0.random_range(0..alternatives.len())].to_owned(),
            None => self.repeated(),
        };
        format!("{before}{}{}", self.expand(&chosen, depth + 1), self.expand(rest, depth))
    }

    /// A query that has one construct many times, side by side or within itself.
    fn repeated(&mut self) -> String {
        let times = [5, 12, 30, 100, 450, 5000][self.0.random_range(0..6)];
        let each = |part: &dyn Fn(usize) -> String| (0..times).map(part).collect::<String>();
        let nested = |open: &str, inner: &str, close: &str| open.repeat(times) + inner + &close.repeat(times);
        let chained = |step: &str| {
            let steps = each(&|at| format!(", c{} AS ({})", at + 1, step.replace('#', &format!("c{at}"))));
            format!("WITH c0 AS (SELECT id, b FROM few){steps} SELECT count(*) AS x FROM c{times} WHERE b")
        };
        match self.0.random_range(0..11) {
            0 => chained("SELECT a.id, b.b FROM # a JOIN # b ON a.id = b.id"),
            1 => chained("SELECT * FROM # UNION ALL SELECT * FROM #"),
            2 => chained("SELECT id + id AS id, b FROM # WHERE id > 0"),
            3 => chained("SELECT id, b FROM # a WHERE id = (SELECT max(id) FROM few c WHERE c.v = a.id)"),
            4 => nested("SELECT v FROM few WHERE b AND v NOT IN (", "SELECT 1", ")"),
            5 => format!("SELECT {} AS x FROM few", nested("coalesce(nullif(", "v", ", 1), 2)")),
            6 => format!("SELECT 1 AS x FROM few WHERE {}", nested("(", "b", " BETWEEN b AND true)")),
            7 => format!("SELECT count(*) AS x FROM few a{} WHERE a.b", each(&|at| format!(", few a{at}"))),
            8 => format!("SELECT 1 AS x FROM few a{}", each(&|at| format!(" FULL JOIN few a{at} ON a{at}.b = a.b"))),
            9 => format!("SELECT id FROM t WHERE b{}", each(&|at| format!(" OR (v = {at} AND w <> '{at}')"))),
            _ => format!(
                "SELECT count(*) AS x FROM few WHERE b GROUP BY CUBE (id{})",
                each(&|at| format!(", v % {}", at + 1))
            ),
        }
    }
}

fn start() -> Server {
    let binary = std::env::var("EXTREMES_BINARY").unwrap_or(env!("CARGO_BIN_EXE_marginalia").to_owned());
    let limits = format!("--query-memory-mib {QUERY_MEMORY_MIB} --kept-worlds-mib 128 --max-result-mib 16");
    let mut command = Command::new("sh");
    command.arg("-c").arg(format!("ulimit -v {ADDRESS_SPACE_KIB}; exec \"$0\" \"$@\" {limits}")).arg(binary);
    command.env("RAYON_NUM_THREADS", "2").env("TOKIO_WORKER_THREADS", "2");
    let server = Server::through(command);
    server.sql(SCHEMA);
    server
}

/// Whether a statement is still running, as one may that was abandoned at its timeout.
fn is_working(server: &Server) -> bool {
    let threads = std::fs::read_dir(format!("/proc/{}/task", server.process.id())).into_iter().flatten().flatten();
    let mut states = threads.filter_map(|thread| std::fs::read_to_string(thread.path().join("stat")).ok());
    states.any(|state| state.contains("(statement) R"))
}

/// Whether the statement was answered, or else what is wrong with the way that it ended.
fn try_statement(server: &Server, sql: &str, timeout: Duration, grace: Duration) -> Result<bool, String> {
    let body = json!({"sql": sql, "settings": {"statement_timeout": timeout.as_millis().to_string()}});
    // Each statement of a request has its own timeout, and so has the commit.
    let allowed = timeout * (sql.matches(';').count() as u32 + 1) + grace;
    let sent = server.post("/sql").timeout(allowed).send_json(body).or_any_status();
    let reply: Value = match sent.map_err(|_| "no answer in time")? {
        reply if reply.status() == 200 => Value::Null,
        refusal => refusal.into_json().map_err(|error| error.to_string())?,
    };
    let answered = Instant::now();
    while is_working(server) {
        if answered.elapsed() > 10 * grace {
            return Err("kept working".to_owned());
        }
        std::thread::sleep(Duration::from_millis(20));
    }
    match (&reply["error"], server.memory_mib("VmHWM")) {
        (error, _) if error["code"] == "XX000" => Err(format!("internal error: {}", error["message"])),
        (_, peak) if peak > MOST_RESIDENT_MIB => Err(format!("took {peak} MiB")),
        (error, _) => Ok(error.is_null()),
    }
}

#[test]
fn no_statement_ends_the_server_or_outlasts_its_limits() {
    let is_optimised = std::env::var_os("EXTREMES_BINARY").is_some();
    let (timeout, grace) = (Duration::from_millis(300), Duration::from_secs(if is_optimised { 1 } else { 30 }));
    let until = Instant::now() + Duration::from_secs(setting("EXTREMES_SECONDS", 0));
    let mut generator = Generator(Xoshiro256PlusPlus::seed_from_u64(setting("EXTREMES_SEED", 1)));
    let (mut server, mut faults, mut tried, mut answered) = (start(), 0, 0, 0);
    while tried < 100 || Instant::now() < until {
        let sql = generator.expand("<statement>", 0);
        tried += 1;
        match try_statement(&server, &sql, timeout, grace) {
            Ok(is_answered) => answered += usize::from(is_answered),
            Err(fault) => {
                let log = server.log();
                let causes = ["panicked", "memory allocation", "overflowed its stack"];
                let cause = log.lines().find(|line| causes.iter().any(|cause| line.contains(cause)));
                println!("{fault:.300} {:.200}\n  {sql:.1000} ({} bytes)", cause.unwrap_or_default(), sql.len());
                (server, faults) = (start(), faults + 1);
            }
        }
    }
    println!("{tried} statements, {answered} answered, {faults} faults");
    assert_eq!(faults, 0);
    assert!(answered > tried / 10, "the grammar gives little but refusals");
}
