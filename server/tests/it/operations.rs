//! Limits, metrics, stopping, and the dashboard that is deployed with the server.

use std::io::{BufRead, BufReader};
use std::process::Command;

use postgres::NoTls;
use postgres::error::SqlState;
use serde_json::{Value, json};

use crate::harness::{COINS, ENDLESS, Server, eventually, refusal, response};
use crate::http::raw;
use crate::protocol::code;

#[test]
fn connections_past_the_limit_are_refused_until_one_closes() {
    let server = Server::with(&["serve", "--max-connections", "1"]);
    let first = server.postgres();
    assert_eq!(code(postgres::Client::connect(&server.postgres_url, NoTls)), SqlState::TOO_MANY_CONNECTIONS);
    drop(first);
    eventually("there is room", || postgres::Client::connect(&server.postgres_url, NoTls).is_ok());

    let mut first = BufReader::new(raw(&server, "GET /health", "Accept: */*", ""));
    first.fill_buf().unwrap();
    assert_eq!(refusal(server.post("/sql").send_string("SELECT 1")), "503 53300");
    assert_eq!(server.get("/health").call().unwrap().status(), 200);
    drop(first);
    eventually("there is room", || response(server.post("/sql").send_string("SELECT 1")).status() == 200);
}

#[test]
fn an_upload_past_the_limit_is_refused() {
    let server = Server::with(&["serve", "--max-upload-mib", "1"]);
    server.sql("CREATE TABLE t (n INT)");
    let announced = raw(&server, "POST /tables/t/rows?format=csv", "Content-Length: 2000000", "");
    assert!(BufReader::new(announced).lines().next().unwrap().unwrap().contains("413"));

    let rows = "1\n".repeat(525_000);
    let chunked = server.post("/tables/t/rows?format=csv").send(format!("n\n{rows}").as_bytes());
    assert_eq!(refusal(chunked), "413 54000");
    let mut client = server.postgres();
    let mut copy = client.copy_in("COPY t FROM STDIN").unwrap();
    std::io::copy(&mut rows.as_bytes(), &mut copy).unwrap();
    assert_eq!(code(copy.finish()), SqlState::PROGRAM_LIMIT_EXCEEDED);
    assert_eq!(server.rows("SELECT count(*) FROM t"), json!([[0]]));
}

#[test]
fn metrics_count_answers_and_errors() {
    let server = Server::start();
    server.sql("SELECT 1");
    let mut client = server.postgres();
    client.batch_execute("SELEC 1").unwrap_err();
    let metrics = server.get("/metrics").call().unwrap().into_string().unwrap();
    for line in [
        r#"marginalia_answer_seconds_count{protocol="http"} 1"#,
        r#"marginalia_errors_total{protocol="postgres"} 1"#,
        r#"marginalia_connections{protocol="postgres"} 1"#,
    ] {
        assert!(metrics.lines().any(|reported| reported == line), "no {line} in {metrics}");
    }
}

#[test]
fn sigterm_cancels_what_runs_and_keeps_what_was_committed() {
    let mut server = Server::start();
    server.sql(COINS);
    let mut client = server.postgres();
    client.batch_execute("BEGIN; DELETE FROM coin").unwrap();
    let _events = server.get("/views/heads/events").call().unwrap();
    let request = server.post("/sql").set("X-Statement-Id", "x");
    let running = std::thread::spawn(|| refusal(request.send_string(ENDLESS)));
    eventually("it runs", || server.get("/statements/x").call().is_ok());
    assert!(Command::new("sh").arg("-c").arg(format!("kill {}", server.process.id())).status().unwrap().success());
    eventually("it has stopped", || server.process.try_wait().unwrap().is_some());
    assert_eq!(running.join().unwrap(), "503 57P01");
    assert!(server.process.wait().unwrap().success());
    assert!(client.batch_execute("COMMIT").is_err());
    server.restart();
    assert_eq!(server.rows("SELECT count(*) FROM coin"), json!([[2]]));
}

#[test]
fn the_grafana_dashboard_finds_rows_in_the_demo() {
    let dashboard: Value = serde_json::from_str(include_str!("../../../deploy/grafana/dashboards/demo.json")).unwrap();
    let server = Server::with(&["demo"]);
    let mut reader = server.postgres_url.parse::<postgres::Config>().unwrap().user("reader").connect(NoTls).unwrap();
    for panel in dashboard["panels"].as_array().unwrap() {
        let sql = panel["targets"][0]["rawSql"].as_str().unwrap();
        let rows = reader.query(sql, &[]).unwrap_or_else(|error| panic!("{sql}: {error:?}"));
        assert!((0.0..=1.0).contains(&rows[0].get::<_, f64>("probability")), "{sql}");
        if let Some(label) = panel["options"]["xField"].as_str() {
            assert!(!rows[0].get::<_, &str>(label).is_empty(), "{sql}");
        }
    }
}
