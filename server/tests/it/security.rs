//! What the server refuses by default. TLS is tested with real clients, in `tests/clients`.

use base64::prelude::{BASE64_STANDARD, Engine};
use postgres::error::SqlState;
use postgres::{Client, Config, NoTls};

use crate::harness::{COINS, Server, marginalia, refusal, response};
use crate::protocol::code;

const OWNER: &str = "owner's secret";
const READER: &str = "reader's secret";

fn guarded() -> Server {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("owner"), format!("{OWNER}\r\n")).unwrap();
    std::fs::write(folder.path().join("reader"), READER).unwrap();
    let server = Server::in_folder(folder, &["serve", "--password-file", "owner", "--reader-password-file", "reader"]);
    login(&server, "anyone", OWNER).unwrap().batch_execute(COINS).unwrap();
    server
}

fn login(server: &Server, user: &str, password: &str) -> Result<Client, postgres::Error> {
    server.postgres_url.parse::<Config>().unwrap().user(user).password(password).connect(NoTls)
}

fn basic(user: &str, password: &str) -> String {
    format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{password}")))
}

#[test]
fn unsafe_options_stop_the_server_before_it_touches_anything() {
    let folder = tempfile::tempdir().unwrap();
    let refused = |addresses: [&str; 2], passwords: &[(&str, &str)]| {
        let mut command = marginalia();
        command.args(["serve", "--http", addresses[0], "--pg", addresses[1]]).envs(passwords.iter().copied());
        let output = command.current_dir(folder.path()).output().unwrap();
        assert_eq!(output.status.code(), Some(1));
        String::from_utf8(output.stderr).unwrap()
    };
    let (open, local) = ("0.0.0.0:0", "127.0.0.1:0");
    assert!(refused([open, local], &[]).contains("needs a password"));
    assert!(refused([local, open], &[("MARGINALIA_PASSWORD", "")]).contains("needs a password"));
    assert!(refused([local, local], &[("MARGINALIA_READER_PASSWORD", "a")]).contains("unless the owner has one"));
    let same = [("MARGINALIA_PASSWORD", "a"), ("MARGINALIA_READER_PASSWORD", "a")];
    assert!(refused([local, local], &same).contains("must not have the owner's"));
    assert_eq!(folder.path().read_dir().unwrap().count(), 0);
}

#[test]
fn both_ports_need_the_password_and_none_reaches_the_log() {
    let server = guarded();
    let status = |authorization: &str| {
        response(server.post("/sql").set("Authorization", authorization).send_string("SELECT 1")).status()
    };
    assert_eq!([status(&basic("anyone", OWNER)), status(&format!("Bearer {OWNER}"))], [200, 200]);
    for wrong in
        ["", "Bearer ", "Bearer bad secret", &basic("anyone", READER), &basic("reader", OWNER), &basic(OWNER, "")]
    {
        assert_eq!(status(wrong), 401, "{wrong}");
    }
    for path in ["/", "/metrics", "/views/heads", "/views/heads/events", "/events", "/openapi.json"] {
        assert_eq!(refusal(server.get(path).call()), "401 28P01", "{path}");
    }
    assert_eq!(server.get("/health").call().unwrap().status(), 200);
    for (user, password) in [("anyone", "bad secret"), ("anyone", READER), ("reader", OWNER), (OWNER, "x")] {
        assert_eq!(code(login(&server, user, password)), SqlState::INVALID_PASSWORD);
    }
    let log = server.log();
    assert!(log.contains("login") && !log.contains("secret"), "{log}");
}

#[test]
fn the_reader_sees_materialized_views_and_nothing_else() {
    let server = guarded();
    let mut reader = login(&server, "reader", READER).unwrap();
    assert_eq!(reader.query("SELECT name FROM heads", &[]).unwrap().len(), 2);
    for sql in ["SELECT name FROM coin", "DELETE FROM coin", "COPY coin TO STDOUT", "DROP MATERIALIZED VIEW heads"] {
        assert_eq!(code(reader.batch_execute(sql)), SqlState::INSUFFICIENT_PRIVILEGE, "{sql}");
    }
    let listed = reader.query_one("SELECT relname, pg_get_viewdef(oid) FROM pg_class", &[]).unwrap();
    assert_eq!((listed.get(0), listed.get(1)), ("heads", None::<&str>));

    for authorization in [basic("reader", READER), format!("Bearer {READER}")] {
        assert_eq!(server.get("/views/heads").set("Authorization", &authorization).call().unwrap().status(), 200);
        for (path, body) in
            [("/sql", "SELECT name FROM coin"), ("/tables/coin/rows?format=csv", "id\n9\n"), ("/backup", "")]
        {
            assert_eq!(refusal(server.post(path).set("Authorization", &authorization).send_string(body)), "403 42501");
        }
    }
}

#[test]
fn a_page_from_elsewhere_cannot_use_the_server() {
    let server = Server::start();
    let create = |name, value| server.post("/sql").set(name, value).send_string("CREATE TABLE t (n INT)");
    for origin in ["https://elsewhere.example", "http://127.0.0.1:1", "null"] {
        assert_eq!(refusal(create("Origin", origin)), "403 42501", "{origin}");
    }
    for host in ["elsewhere.example:7433", "localhost.elsewhere.example", "127.0.0.1.elsewhere.example"] {
        assert_eq!(refusal(create("Host", host)), "403 42501", "{host}");
    }
    assert_eq!(create("Origin", &server.url).unwrap().status(), 200);
}

#[test]
fn no_sql_reads_or_writes_the_servers_files() {
    let server = Server::start();
    std::fs::write(server.path("private.csv"), "word\nhidden\n").unwrap();
    let (private, written) = (server.path("private.csv"), server.path("written.csv"));
    for sql in [
        format!("SELECT * FROM '{}'", private.display()),
        format!("SELECT word FROM pg_namespace, '{}'", private.display()),
        format!("CREATE EXTERNAL TABLE t STORED AS CSV LOCATION '{}'", private.display()),
        format!("COPY (SELECT * FROM pg_namespace) TO '{}'", written.display()),
    ] {
        assert!(refusal(server.post("/sql").send_string(&sql)).starts_with('4'), "{sql}");
    }
    assert!(!written.exists());
}
