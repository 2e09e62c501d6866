use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Shutdown, TcpStream};

use arrow::ipc::reader::StreamReader;
use serde_json::{Value, json};

use crate::harness::{COINS, ENDLESS, Server, eventually, json, refusal, response};

fn text(request: ureq::Request, sql: &str) -> String {
    std::io::read_to_string(request.send_string(sql).unwrap().into_reader()).unwrap()
}

#[test]
fn an_answer_has_columns_rows_and_how_far_to_trust_it() {
    let server = Server::start();
    assert_eq!(server.sql(COINS)["command"], "CREATE MATERIALIZED VIEW");
    let settings = json!({"worlds": 4096, "seed": 1});
    let request =
        json!({"sql": "SELECT name FROM coin WHERE side = $1 AND id = $2", "params": ["H", 1], "settings": settings});
    let (_, answer) = json(server.post("/sql").send_json(request));
    assert_eq!(answer["columns"][1], json!({"name": "probability", "type": "double precision"}));
    assert_eq!(answer["rows"][0][0], "dime");
    assert!((answer["rows"][0][1].as_f64().unwrap() - 0.75).abs() < 0.03, "{answer}");
    assert!(answer["worlds"].as_u64() >= Some(4096) && answer["converged"] == true && answer["elapsed_ms"].is_number());
}

#[test]
fn every_type_has_a_json_form() {
    let row = Server::start().rows(
        r#"SELECT true, 2::smallint, 0.1::float8, 'NaN'::float8, '-inf'::real, 1.50::numeric(4, 2), 'a"\é', NULL,
           DATE '2024-02-29', TIMESTAMP '2024-02-29 12:00:00.5', INTERVAL '14 months 90 minutes', [1, NULL],
           named_struct('a', 'b')"#,
    );
    let expected = json!([[
        true, 2, 0.1, "NaN", "-Infinity", 1.5, "a\"\\é", null,
        "2024-02-29", "2024-02-29T12:00:00.500", "1 year 2 mons 01:30:00", [1, null], {"a": "b"}
    ]]);
    assert_eq!(row, expected);
}

#[test]
fn parameters_take_the_type_of_their_place() {
    let server = Server::start();
    server.sql("CREATE TABLE t (day DATE, n INT); INSERT INTO t VALUES ('2024-02-29', 1), ('2024-03-01', 2)");
    let rows = |sql: &str, params: Value| json(server.post("/sql").send_json(json!({"sql": sql, "params": params}))).1;
    assert_eq!(rows("SELECT n FROM t WHERE day = $1", json!(["2024-02-29"]))["rows"], json!([[1]]));
    assert_eq!(rows("SELECT n FROM t WHERE n > $1", json!([1.5]))["rows"], json!([[2]]));
    assert_eq!(rows("SELECT n FROM t WHERE n = ANY($1)", json!([[2, 3]]))["rows"], json!([[2]]));
    assert_eq!(rows("SELECT $1", json!(["'; DROP TABLE t; --"]))["rows"], json!([["'; DROP TABLE t; --"]]));
}

#[test]
fn csv_is_exact_for_programs_and_inert_for_spreadsheets() {
    let server = Server::start();
    let sql = r#"SELECT '=1+1' AS "@a", -2 AS b, '' AS c, NULL AS d, 'x,"y"' AS e"#;
    let exact = "@a,b,c,d,e\n=1+1,-2,\"\",,\"x,\"\"y\"\"\"\n";
    let inert = "\u{feff}\"'@a\",\"b\",\"c\",\"d\",\"e\"\n\"'=1+1\",-2,\"\",,\"x,\"\"y\"\"\"\n";
    assert_eq!(text(server.post("/sql").set("Accept", "text/csv"), sql), exact);
    assert_eq!(text(server.post("/sql?format=spreadsheet"), sql), inert);
    assert_eq!(text(server.post("/sql?format=csv").set("Sec-Fetch-Mode", "navigate"), sql), inert);
}

#[test]
fn a_large_answer_is_streamed_whole_in_each_format() {
    let server = Server::start();
    let sql = "SELECT n, repeat('x', 100) || n AS padding FROM generate_series(1, 60000) AS t (n)";
    let streamed = server.post("/sql").send_string(sql).unwrap();
    assert_eq!(streamed.header("Transfer-Encoding"), Some("chunked"));
    assert_eq!(streamed.into_json::<Value>().unwrap()["rows"][59_999][0], 60_000);
    assert_eq!(text(server.post("/sql?format=csv"), sql).lines().count(), 60_001);
    let arrow = server.post("/sql").set("Accept", "application/vnd.apache.arrow.stream").send_string(sql).unwrap();
    let batches = StreamReader::try_new(arrow.into_reader(), None).unwrap();
    assert_eq!(batches.map(|batch| batch.unwrap().num_rows()).sum::<usize>(), 60_000);
}

#[test]
fn a_late_failure_never_looks_like_success() {
    let server = Server::start();
    let with = |last: &str| format!("SELECT repeat('x', 100) || n, {last} FROM generate_series(1, 60000) AS t (n)");
    assert_eq!(refusal(server.post("/sql?format=csv").send_string(&with("1 / (60000 - n)"))), "400 22012");
    // This value is computed without error, and only then proves too large for a bigint.
    let unsendable = with("arrow_cast(CASE WHEN n = 60000 THEN 18446744073709551615 END, 'UInt64')");
    let begun = server.post("/sql?format=csv").send_string(&unsendable).unwrap();
    assert!(begun.into_reader().read_to_end(&mut Vec::new()).is_err());
}

#[test]
fn mistakes_get_a_status_a_code_and_a_place() {
    let server = Server::start();
    server.sql("CREATE TABLE t (n INT)");
    let (status, body) = json(server.post("/sql").send_string("SELECT 1;\nSELEC 2"));
    assert_eq!((status, &body["error"]["code"], &body["error"]["line"]), (400, &json!("42601"), &json!(2)));
    for (sql, expected) in [
        ("INSERT INTO t VALUES (1); SELECT * FROM missing", "400 42P01"),
        ("BEGIN; INSERT INTO t VALUES (1)", "400 25001"),
        ("INSERT INTO t VALUES (1); COPY t FROM STDIN", "400 0A000"),
        (r#"{"query": "SELECT 1"}"#, "400 22023"),
        (r#"{"sql": "SELECT 1", "settings": {"tolerence": 0.1}}"#, "400 42704"),
    ] {
        assert_eq!(refusal(server.post("/sql").send_string(sql)), expected, "{sql}");
    }
    assert_eq!(refusal(server.post("/sql").send_bytes(b"SELECT 'caf\xe9'")), "400 22021");
    assert_eq!(refusal(server.get("/sql").call()), "405 0A000");
    assert_eq!(refusal(server.get("/nowhere").call()), "404 42704");
    assert_eq!(refusal(server.get("/views/missing").call()), "404 42P01");
    assert_eq!(refusal(server.get("/views/missing?limit=some").call()), "400 22023");
    assert_eq!(server.rows("SELECT count(*) FROM t"), json!([[0]]));
}

#[test]
fn an_upload_is_all_or_nothing() {
    let server = Server::start();
    server.sql(COINS);
    let upload = |body: &str| server.post("/tables/coin/rows?format=csv").send_string(body);
    let (_, loaded) = json(upload("id,side\n3,H\n4,\n"));
    assert_eq!((&loaded["rows"], &loaded["evidence"]), (&json!(2), &json!(1)));
    // The client is still sending when the loader meets the mistake.
    assert_eq!(refusal(upload(&format!("id\n5\nfive\n{}", "6\n".repeat(4_000_000)))), "400 22P02");
    assert_eq!(refusal(server.post("/tables/missing/rows?format=csv").send_string("id\n1\n")), "404 42P01");
    assert_eq!(refusal(server.post("/tables/coin/rows").send_string("id\n7\n")), "400 22023");

    let mut broken_off = raw(&server, "POST /tables/coin/rows?format=csv", "Content-Length: 100", "id\n8\n");
    broken_off.shutdown(Shutdown::Write).unwrap();
    broken_off.read_to_end(&mut Vec::new()).unwrap();
    assert_eq!(server.rows("SELECT max(id) FROM coin"), json!([[4]]));
}

#[test]
fn a_view_is_polled_with_its_tag() {
    let server = Server::start();
    server.sql(COINS);
    server.sql("UPDATE coin SET side = 'H' WHERE id = 2");
    for (query, expected) in
        [("", &["nickel", "dime"][..]), ("limit=1", &["nickel"]), ("min_probability=0.9", &["nickel"])]
    {
        let (_, answer) = json(server.get(&format!("/views/heads?{query}")).call());
        assert_eq!(answer["rows"].as_array().unwrap().iter().map(|row| &row[0]).collect::<Vec<_>>(), expected);
    }

    let mut tag = String::new();
    eventually("the view rests", || {
        let polled = response(server.get("/views/heads").set("If-None-Match", &tag).call());
        tag = polled.header("ETag").unwrap().to_owned();
        polled.status() == 304
    });
    assert_eq!(response(server.get("/views/heads?_=123").set("If-None-Match", "*").call()).status(), 304);
    for (accept, kind) in [("application/json;q=0.5, text/csv", "text/csv"), ("text/csv; q=0", "application/json")] {
        assert_eq!(response(server.get("/views/heads").set("Accept", accept).call()).content_type(), kind);
    }
    server.sql("UPDATE coin SET side = 'T'");
    assert_eq!(json(server.get("/views/heads").set("If-None-Match", &tag).call()).1["rows"], json!([]));
}

#[test]
fn events_follow_a_view_until_it_is_dropped() {
    let server = Server::start();
    server.sql(COINS);
    let events = server.get("/views/heads/events").call().unwrap();
    assert_eq!(events.content_type(), "text/event-stream");
    let lines = BufReader::new(events.into_reader()).lines().map(Result::unwrap);
    let mut data = lines.filter_map(|line| serde_json::from_str::<Value>(line.strip_prefix("data: ")?).ok());
    assert_eq!(data.next().unwrap()["columns"][0]["name"], "name");
    server.sql("UPDATE coin SET side = CASE id WHEN 1 THEN 'H' ELSE 'T' END");
    assert!(data.any(|answer| answer["rows"] == json!([["dime", 1.0, 0.0]])));
    server.sql("DROP MATERIALIZED VIEW heads");
    assert_eq!(data.last().unwrap()["error"]["code"], "42P01");
}

#[test]
fn one_stream_follows_all_views_as_they_come_fail_and_go() {
    let server = Server::start();
    server.sql(COINS);
    let events = server.get("/events?limit=1&distribution_limit=9").call().unwrap();
    let lines = BufReader::new(events.into_reader()).lines().map(Result::unwrap);
    let mut data = lines.filter_map(|line| serde_json::from_str::<Value>(line.strip_prefix("data: ")?).ok());
    assert_eq!(data.next().unwrap()[0]["view"], "heads");
    assert_eq!(data.next().unwrap()["rows"].as_array().unwrap().len(), 1);
    let mut next_of_n = || data.find(|event| event["view"] == "n" || event[1]["view"] == "n").unwrap();

    server.sql("CREATE MATERIALIZED VIEW n AS SELECT 2 / id FROM coin ORDER BY 1");
    assert_eq!(next_of_n()[1]["definition"], "SELECT 2 / id FROM coin ORDER BY 1");
    assert_eq!(next_of_n()["rows"], json!([[1], [2]]));
    server.sql("UPDATE coin SET id = 0 WHERE id = 1");
    assert_eq!(next_of_n()["error"]["code"], "22012");
    server.sql("DELETE FROM coin WHERE id = 0");
    assert_eq!(std::iter::repeat_with(&mut next_of_n).find(|it| it["error"].is_null()).unwrap()["rows"], json!([[1]]));

    server.sql("DROP MATERIALIZED VIEW n; CREATE MATERIALIZED VIEW n AS SELECT 7");
    assert_eq!(next_of_n()[1]["definition"], "SELECT 7");
    assert_eq!(next_of_n()["rows"], json!([[7]]));
    server.sql("DROP MATERIALIZED VIEW heads, n");
    assert!(data.any(|event| event == json!([])));
}

#[test]
fn a_statement_reports_progress_and_ends_with_its_connection() {
    let server = Server::start();
    let sql = format!("CREATE TABLE t AS {ENDLESS}");
    let client = raw(&server, "POST /sql", &format!("X-Statement-Id: mine\r\nContent-Length: {}", sql.len()), &sql);
    eventually("it runs", || json(server.get("/statements/mine").call()).1["task"].is_string());
    assert_eq!(server.get("/health").call().unwrap().status(), 200);
    drop(client);
    eventually("it is forgotten", || response(server.get("/statements/mine").call()).status() == 404);
    assert_eq!(server.get("/statements/mine?if_running=true").call().unwrap().status(), 204);
    // It was the writer, so this would wait for as long as it ran.
    server.sql("SET statement_timeout = '20s'; CREATE TABLE t (n INT)");
}

#[test]
fn a_request_that_is_sent_again_writes_once_and_reads_again() {
    let server = Server::start();
    let send = |path: &str, id: &str, body: &str| server.post(path).set("X-Statement-Id", id).send_string(body);
    let writes = [
        ("/sql", "CREATE TABLE t (n INT)"),
        ("/sql", "INSERT INTO t VALUES (1) RETURNING n"),
        ("/sql", "BEGIN; INSERT INTO t VALUES (2); COMMIT; SELECT 1"),
        ("/tables/t/rows?format=csv", "n\n3\n"),
    ];
    for (id, (path, body)) in writes.into_iter().enumerate() {
        send(path, &id.to_string(), body).unwrap();
        assert_eq!(refusal(send(path, &id.to_string(), body)), "400 40003");
    }
    let stored = std::thread::scope(|scope| {
        let racing = [(); 8].map(|()| scope.spawn(|| send("/sql", "race", "INSERT INTO t VALUES (4)").is_ok()));
        racing.map(|thread| thread.join().unwrap())
    });
    assert_eq!(stored.iter().filter(|is_stored| **is_stored).count(), 1);
    for _ in 0..2 {
        send("/tables/t/rows?format=csv&dry_run=true", "trial", "n\n5\n").unwrap();
        assert_eq!(json(send("/sql", "read", "SELECT n FROM t ORDER BY n")).1["rows"], json!([[1], [2], [3], [4]]));
    }
}

#[test]
fn the_description_lists_the_requests_and_defines_what_it_names() {
    let (_, interface) = json(Server::start().get("/openapi.json").call());
    assert!(interface["paths"]["/sql"]["post"].is_object() && interface["paths"]["/views/{name}"]["get"].is_object());
    for reference in interface.to_string().split("\"$ref\":\"#").skip(1) {
        assert!(interface.pointer(reference.split('"').next().unwrap()).is_some(), "{reference:.40}");
    }
}

/// Sends a request by hand, and leaves the connection to the caller.
pub fn raw(server: &Server, request: &str, headers: &str, body: &str) -> TcpStream {
    let mut stream = TcpStream::connect(server.url.trim_start_matches("http://")).unwrap();
    write!(stream, "{request} HTTP/1.1\r\nHost: localhost\r\n{headers}\r\n\r\n{body}").unwrap();
    stream
}
