use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Shutdown, TcpListener};
use std::process::Command;

use flate2::write::GzEncoder;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use serde_json::json;

use crate::harness::{COINS, Server, marginalia};

/// The exit status, the output and the messages.
fn run(mut command: Command) -> (i32, String, String) {
    let output = command.output().unwrap();
    (
        output.status.code().unwrap(),
        String::from_utf8(output.stdout).unwrap(),
        String::from_utf8(output.stderr).unwrap(),
    )
}

#[test]
fn sql_prints_csv_in_a_pipe_and_a_table_with_bars_on_request() {
    let server = Server::start();
    fs::write(server.path("coins.sql"), format!("\u{feff}{COINS}; UPDATE coin SET side = 'H'")).unwrap();
    assert_eq!(run(server.command(&["sql", "-f", "coins.sql", "--format", "table"])).1, "UPDATE 2\n");
    let query = ["sql", "SELECT name, id FROM coin WHERE id = $1", "--param", "2"];
    assert_eq!(run(server.command(&query)), (0, "name,id\nnickel,2\n".into(), String::new()));
    let table =
        run(server.command(&["sql", "--format", "table", "SELECT name, probability FROM heads ORDER BY name"])).1;
    let lines: Vec<_> = table.lines().collect();
    assert_eq!(
        lines[..3],
        [" name   │ probability", "────────┼─────────────────────", " dime   │ 1.0000 ████████████"]
    );
    assert!(lines[4].starts_with("(2 rows"), "{table}");
}

#[test]
fn data_cannot_send_commands_to_the_terminal() {
    let table = run(Server::start().command(&["sql", "--format", "table", "SELECT chr(27) || '[2J' AS text"])).1;
    assert!(table.contains(r"\u{1b}[2J"), "{table}");
}

#[test]
fn errors_point_into_the_query_and_set_the_exit_status() {
    let mut server = Server::start();
    let (status, output, messages) = run(server.command(&["sql", "SELECT 1;\n  SELEC 2"]));
    assert_eq!((status, output.as_str()), (1, ""));
    assert!(messages.contains("[42601]\n 2 |   SELEC 2\n   |   ^"), "{messages}");
    assert_eq!(run(server.command(&["sql", "--set", "tolerance", "SELECT 1"])).0, 2);
    server.kill();
    let (status, _, messages) = run(server.command(&["sql", "SELECT 1"]));
    assert!(status == 3 && messages.contains("marginalia serve"), "{messages}");
}

#[test]
fn a_folder_loads_whole_or_not_at_all() {
    let server = Server::start();
    fs::create_dir_all(server.path("cities/more")).unwrap();
    fs::write(server.path("cities/a.csv"), "name,people\nOslo,700000\n").unwrap();
    let mut zipped =
        GzEncoder::new(fs::File::create(server.path("cities/more/b.jsonl.gz")).unwrap(), Default::default());
    zipped.write_all(br#"{"name": "Bergen", "people": 290000}"#).unwrap();
    zipped.finish().unwrap();
    fs::write(server.path("cities/.hidden.csv"), "\0").unwrap();
    fs::write(server.path("cities/map.png"), "\0").unwrap();
    fs::write(server.path("cities/z.csv"), "name,people\nBodø,many\n").unwrap();

    let (status, _, messages) = run(server.command(&["load", "city", "cities"]));
    assert!(status == 1 && messages.contains("z.csv") && messages.contains("many"), "{messages}");
    assert_eq!(server.rows("SELECT table_name FROM information_schema.tables"), json!([]));

    fs::remove_file(server.path("cities/z.csv")).unwrap();
    let (status, output, messages) = run(server.command(&["load", "City", "cities"]));
    assert!(status == 0 && output.starts_with("Loaded 2 rows from 2 files"), "{output}{messages}");
    assert!(messages.contains("skipping cities/map.png"), "{messages}");
    assert_eq!(server.rows("SELECT * FROM city"), json!([["Oslo", 700_000], ["Bergen", 290_000]]));
}

#[test]
fn a_backup_can_be_served_and_never_overwrites() {
    let server = Server::start();
    server.sql(COINS);
    server.sql("UPDATE coin SET side = CASE id WHEN 1 THEN 'H' ELSE 'T' END");
    assert_eq!(run(server.command(&["backup", "copy"])).0, 0);
    server.sql("DELETE FROM coin");
    assert_eq!(run(server.command(&["backup", "copy"])).0, 1);
    let restored = Server::with(&["serve", "--data", server.path("copy").to_str().unwrap()]);
    assert_eq!(restored.rows("SELECT * FROM heads"), json!([["dime", 1.0, 0.0]]));
}

#[test]
fn a_backup_that_is_cut_short_leaves_nothing() {
    let (folder, listener) = (tempfile::tempdir().unwrap(), TcpListener::bind("127.0.0.1:0").unwrap());
    let mut command = marginalia();
    command.current_dir(&folder).args([
        "backup",
        "copy",
        "--url",
        &format!("http://{}", listener.local_addr().unwrap()),
    ]);
    let server = std::thread::spawn(move || {
        let (mut stream, _) = listener.accept().unwrap();
        BufReader::new(&stream).lines().find(|line| line.as_ref().unwrap().is_empty());
        stream.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 1000\r\n\r\nthe start").unwrap();
        stream.shutdown(Shutdown::Write).unwrap();
        let _ = stream.read_to_end(&mut Vec::new());
    });
    let (status, _, messages) = run(command);
    assert!(status == 1 && messages.contains("copy"), "{status}: {messages}");
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 0);
    server.join().unwrap();
}

#[test]
fn a_load_says_what_it_decided_and_may_be_dry_keyed_or_replacing() {
    let server = Server::start();
    fs::write(server.path("a.csv"), "id,grams\n1,950\n2,NA\n").unwrap();
    fs::write(server.path("b.csv"), "id,grams\n3,80\n").unwrap();
    let load = |arguments: &[&str]| run(server.command(&[&["load", "parcel"], arguments].concat()));
    let total = || run(server.command(&["sql", "SELECT count(*) AS n, sum(grams) AS g FROM parcel"]));
    let (_, output, messages) = load(&["a.csv", "--dry-run"]);
    assert!(output.starts_with("Would load 2 rows"), "{output}{messages}");
    assert!(messages.contains("\"NA\" (1)") && messages.contains("columns: id bigint, grams bigint"), "{messages}");
    assert!(total().2.contains("does not exist"));
    assert_eq!(load(&["a.csv", "--key", "id"]).0, 0);
    assert!(load(&["a.csv"]).2.contains("duplicate key"));
    assert_eq!(load(&["a.csv", "b.csv", "--replace"]).0, 0);
    assert_eq!(load(&["b.csv", "--replace", "--dry-run"]).0, 0);
    fs::write(server.path("none.jsonl"), "").unwrap();
    assert!(load(&["none.jsonl", "--replace"]).2.contains("no row to replace"));
    assert_eq!(total().1, "n,g\n3,1030\n");
}

#[test]
fn what_is_exported_loads_back_the_same() {
    let texts =
        ["''", "'NA'", "' x '", "'a,b'", "'\"'", "'a\nb'", "'a\r\nb'", "'\\N'", "'007'", "'é\t;'", "'NaN'", "'#'"];
    let columns: [(&str, &[&'static str]); 11] = [
        ("text", &texts),
        ("bigint", &["0", "-1", "9223372036854775807"]),
        ("float8", &["1.234", "1e-300", "0.30000000000000004", "'Infinity'", "'NaN'"]),
        ("numeric(12, 3)", &["1.234", "-999999999.999"]),
        ("boolean", &["true", "false"]),
        ("date", &["'2024-01-02'", "'9999-12-31'"]),
        ("timestamptz", &["'2024-01-02 03:04:05.678901+02'"]),
        ("time", &["'00:00'", "'23:59:59.999999'"]),
        ("interval", &["'1 month 2 days'", "'-3 hours 0.000001 seconds'"]),
        ("bytea", &["'\\x00ff'", "'\\x'"]),
        ("timestamp", &["'2024-01-02 03:04:05.678901'", "'1969-12-31 23:59:59'"]),
    ];
    let server = Server::start();
    let sql = |text: &str, format: &str| {
        let (status, output, messages) = run(server.command(&["sql", text, "--format", format]));
        assert_eq!(status, 0, "{messages}");
        output
    };
    let declared =
        columns.iter().enumerate().map(|(index, (kind, _))| format!(", c{index} {kind}")).collect::<String>();
    let mut random = StdRng::seed_from_u64(1);
    let mut cell =
        |values: &[&'static str]| values.get(random.random_range(0..=values.len())).copied().unwrap_or("NULL");
    let rows: Vec<_> =
        (0..200).map(|id| format!("({id}, {})", columns.map(|(_, values)| cell(values)).join(", "))).collect();
    sql(&format!("CREATE TABLE source (id int{declared}); INSERT INTO source VALUES {}", rows.join(", ")), "csv");
    for format in ["csv", "json", "arrow", "parquet"] {
        let (file, table) = (format!("rows.{format}"), format!("from_{format}"));
        let exported = server.command(&["sql", "SELECT * FROM source", "--format", format]).output().unwrap();
        fs::write(server.path(&file), exported.stdout).unwrap();
        sql(&format!("CREATE TABLE {table} (id int{declared})"), "csv");
        let (status, _, messages) = run(server.command(&["load", &table, &file]));
        assert_eq!(status, 0, "{messages}");
        let same = format!("SELECT count(*) AS n FROM (SELECT * FROM source INTERSECT SELECT * FROM {table}) AS t");
        assert_eq!(sql(&same, "csv"), "n\n200\n", "{format}");
    }
}
