//! The data folder: its format, its lock, damage to it, and backups.

use std::fs;
use std::path::Path;

use marginalia_base::{Code, Control, Result};
use marginalia_database::{Database, Options, Role};
use marginalia_schema::DATA_FILE;
use marginalia_tests::Client;
use redb::{ReadableTable, TableDefinition};

/// `data/format-1.redb.gz` holds what this made under format version 1.
const SAMPLE: &str = include_str!("../../data/format-1.sql");

fn open(folder: &Path) -> Result<Client> {
    Ok(Client::new(&Database::open(folder, Options::default())?, Role::Owner))
}

fn check_sample(client: &mut Client) {
    let expected = "1 | 2 | 1.5 | 2.5 | 3.25 | a text longer than twelve bytes | 2024-02-29 | 2024-02-29T10:00:00 \
        | 2024-02-29T08:00:00Z | 10:11:12 | 3 days | 00ff | true";
    assert_eq!(client.row("SELECT * FROM every_type"), expected);
    assert_eq!(client.rows("SELECT * FROM settled ORDER BY id"), ["1 | Ann | PER", "3 | said | NULL"]);
    assert_eq!(client.row("SELECT * FROM weights.bias"), "PER | 0.5");
    // The factors add 1 + 0.5 for PER, and the assertion rules out ORG.
    let (probability, _) = client.probabilities("SELECT * FROM people")["3"];
    assert!((probability - 1.0 / (1.0 + (-1.5f64).exp())).abs() < 0.08, "{probability}");
    assert_eq!(client.error("INSERT INTO token (string) VALUES ('Ann')").code, Code::UNIQUE_VIOLATION);
    assert_eq!(client.row("INSERT INTO token DEFAULT VALUES RETURNING id, string"), "4 | ?");
}

fn unpacked(file: &[u8]) -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    let mut packed = flate2::read::GzDecoder::new(file);
    std::io::copy(&mut packed, &mut fs::File::create(folder.path().join(DATA_FILE)).unwrap()).unwrap();
    folder
}

#[test]
fn format_version_1_still_opens() {
    let folder = unpacked(include_bytes!("../../data/format-1.redb.gz"));
    drop(open(folder.path()).unwrap());
    check_sample(&mut open(folder.path()).unwrap());
}

/// `data/format-2.sql` made it.
#[test]
fn format_version_2_still_opens() {
    let folder = unpacked(include_bytes!("../../data/format-2.redb.gz"));
    let mut client = open(folder.path()).unwrap();
    assert_eq!(client.rows("SELECT entity FROM likeliest_world('mention') ORDER BY id"), ["1", "1", "3", "3"]);
    assert_eq!(client.row("SELECT id FROM mention WHERE observed(entity) = 1"), "2");
}

/// `data/format-2-definitions.sql` made it. The answers are those that the program of that version gave.
#[test]
fn definitions_of_version_2_keep_their_answers() {
    let folder = unpacked(include_bytes!("../../data/format-2-definitions.redb.gz"));
    for id in ["3", "4"] {
        let mut client = open(folder.path()).unwrap();
        assert_eq!(client.rows("SELECT * FROM monthly ORDER BY 1"), ["2024-01 | 0", "2024-02 | 1"]);
        assert_eq!(
            client.rows("SELECT micros, dimes::int FROM scaled ORDER BY 1"),
            ["25000000 | 3", "250000000000 | 25000"]
        );
        assert_eq!(client.rows("SELECT * FROM words ORDER BY 1"), ["a cow | a cat", "concat | concat"]);
        assert_eq!(client.row("SELECT total::text, rest::text FROM series"), "10 | {2,1}");
        assert_eq!(client.row("SELECT id FROM sale WHERE big AND probability > 0.01"), "1");
        assert_eq!(
            client.rows("SELECT decade, first, has_word, product, odds::int, half FROM idioms ORDER BY 2"),
            ["2020 | a | true | 62500750002 | 0 | 1", "2020 | concat | false | 702 | 0 | 1"]
        );
        // This one gave its template back.
        assert_eq!(client.rows("SELECT * FROM mended ORDER BY 1"), ["2024-01", "2024-02"]);
        assert_eq!(client.row(&format!("INSERT INTO sale (id) VALUES ({id}) RETURNING month")), "2024-05");
        client.run("DELETE FROM sale WHERE id > 2");
    }
}

/// Gives a closed folder a format's number, and its views and factors other texts.
fn relabel(folder: &Path, format: u64, texts: &[(&str, &str)]) {
    let file = redb::Database::open(folder.join(DATA_FILE)).unwrap();
    let transaction = file.begin_write().unwrap();
    transaction.open_table(TableDefinition::<&str, u64>::new("header")).unwrap().insert("format", format).unwrap();
    for kind in ["views", "factors"] {
        let mut records = transaction.open_table(TableDefinition::<&str, &str>::new(kind)).unwrap();
        for &(name, sql) in texts {
            let Some(json) = records.get(name).unwrap().map(|json| json.value().to_owned()) else { continue };
            let mut record: serde_json::Value = serde_json::from_str(&json).unwrap();
            record["sql"] = sql.into();
            records.insert(name, &*record.to_string()).unwrap();
        }
    }
    transaction.commit().unwrap();
}

/// Version 2 read text as the number beside it, cut a float short to make an integer, and printed values as Arrow does.
#[test]
fn conversions_of_version_2_are_written_out() {
    let folder = tempfile::tempdir().unwrap();
    open(folder.path()).unwrap().run(
        "CREATE TABLE shop (id INT PRIMARY KEY, zip TEXT, since TEXT, f FLOAT8, at TIMESTAMP, rent NUMERIC(38, 10), big BOOLEAN UNCERTAIN);
         INSERT INTO shop VALUES (1, '010', '2024-03-01', 2.7, '2024-01-31 10:00', 1.5, NULL), (2, '9', '2020-01-01', 1, NULL, 2, NULL);
         CREATE VIEW compared AS SELECT 1; CREATE VIEW merged AS SELECT 1; CREATE VIEW above AS SELECT 1;
         CREATE VIEW joined AS SELECT 1; CREATE VIEW spelt AS SELECT 1;
         CREATE VIEW sizes AS SELECT id, 0 AS f FROM shop;
         CREATE FACTOR far AS SELECT 0 FROM shop WHERE big;
         CREATE ASSERTION coded CHECK (NOT EXISTS (SELECT FROM shop WHERE big AND id < 0));
         CREATE LEARNED FACTOR size AS SELECT s.f FROM shop JOIN sizes s USING (id) WHERE big;
         CREATE LEARNED FACTOR opened AS SELECT '' AS at, '' AS f FROM shop WHERE big;
         INSERT INTO weights.size VALUES (2, 1), (3, 50);
         INSERT INTO weights.opened VALUES ('2024-01-31T10:00:00', 'f2.7', 0.5), (NULL, 'f1.0', -1)",
    );
    let texts = [
        ("above", "SELECT id FROM compared WHERE zip = 10"),
        (
            "compared",
            "SELECT id, zip, zip BETWEEN 9.5 AND 11, since > DATE '2022-01-01', zip IN (SELECT id + 8 FROM shop),
                    CASE zip WHEN 9 THEN length(id * 100) END FROM shop WHERE zip IN (9, 10)",
        ),
        (
            "merged",
            "SELECT CASE WHEN id = 1 THEN id ELSE 'many' END AS n, rent::text FROM shop UNION ALL SELECT 7, zip FROM shop WHERE id = 2",
        ),
        (
            "joined",
            "SELECT zip, n, m FROM (shop JOIN (VALUES (10, 'ten')) a (zip, n) USING (zip))
                                   NATURAL LEFT JOIN (VALUES ('01', 'one')) b (id, m)",
        ),
        ("spelt", "SELECT upper('ß'), CAST(zip AS CHAR), zip::character varying FROM shop WHERE id = 1"),
        ("sizes", "SELECT id, f::int FROM shop"),
        ("far", "SELECT 0.25 FROM shop WHERE big AND zip > 9"),
        ("coded", "NOT EXISTS (SELECT 1 FROM shop WHERE big AND zip < 0)"),
        ("opened", "SELECT at::text, 'f' || f AS f FROM shop WHERE big"),
    ];
    relabel(folder.path(), 2, &texts);
    for _ in 0..2 {
        let mut client = open(folder.path()).unwrap();
        let compared = ["1 | 010 | true | true | true | NULL", "2 | 9 | false | false | true | 3"];
        assert_eq!(client.rows("SELECT * FROM compared ORDER BY id"), compared);
        assert_eq!(client.row("SELECT * FROM above"), "1");
        assert_eq!(client.row("SELECT * FROM joined"), "010 | ten | one");
        assert_eq!(client.row("SELECT * FROM spelt"), "SS | 010 | 010");
        let merged = ["1 | 1.5000000000", "7 | 9", "many | 2.0000000000"];
        assert_eq!(client.rows("SELECT n, rent FROM merged ORDER BY n"), merged);
        let big = client.probabilities("SELECT id FROM shop WHERE big");
        for (id, weight) in [("1", 0.25 + 1.0 + 0.5f64), ("2", -1.0)] {
            assert!((big[id].0 - 1.0 / (1.0 + (-weight).exp())).abs() < 1e-4, "{big:?}");
        }
    }
}

#[test]
fn spans_keep_the_columns_that_they_had_in_version_2() {
    let folder = tempfile::tempdir().unwrap();
    open(folder.path()).unwrap().run(
        "CREATE TABLE token (tok_id INT PRIMARY KEY, doc_id INT, sent_id INT, string TEXT, truth TEXT, start INT, stop INT);
         INSERT INTO token VALUES (1, 0, 0, 'Ada', 'B-PER', 0, 3), (2, 0, 0, 'Byron', 'I-PER', 4, 9);
         CREATE VIEW plain AS SELECT 1; CREATE VIEW placed AS SELECT 1",
    );
    let texts = [
        ("plain", "SELECT spans.* FROM spans('token', lower('TRUTH')) WHERE kind = 'PER'"),
        ("placed", "SELECT s.text, start FROM spans('token', 'truth') s JOIN token ON tok_id = last_tok"),
    ];
    relabel(folder.path(), 2, &texts);
    let mut client = open(folder.path()).unwrap();
    assert_eq!(client.row("SELECT * FROM plain"), "0 | 0 | 1 | 2 | PER | Ada Byron");
    assert_eq!(client.row("SELECT * FROM placed"), "Ada Byron | 4");
}

#[test]
fn a_newer_format_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    drop(open(folder.path()).unwrap());
    relabel(folder.path(), 5, &[]);
    assert!(open(folder.path()).err().unwrap().message.contains("format version 5"));
}

#[test]
fn a_backup_holds_the_last_commit_and_opens_as_a_data_folder() {
    let folder = tempfile::tempdir().unwrap();
    let (data, backup) = (folder.path().join("data"), folder.path().join("backups/today"));
    let mut client = open(&data).unwrap();
    client.run(SAMPLE);
    client.run("BEGIN; DROP TABLE every_type");
    client.database.backup(&backup, &Control::default()).unwrap();
    client.run("COMMIT");
    assert_eq!(client.database.backup(&backup, &Control::default()).unwrap_err().code, Code::DUPLICATE_OBJECT);
    check_sample(&mut open(&backup).unwrap());
}

#[test]
fn a_backup_that_fails_leaves_no_folder() {
    let (folder, cancelled) = (tempfile::tempdir().unwrap(), Control::default());
    let (mut client, backup) = (Client::in_memory(), folder.path().join("backup"));
    client.run("CREATE TABLE t AS SELECT 1 AS a");
    cancelled.cancel();
    assert_eq!(client.database.backup(&backup, &cancelled).unwrap_err().code, Code::QUERY_CANCELED);
    assert!(!backup.exists());
}

#[test]
fn a_folder_serves_one_database_at_a_time() {
    let folder = tempfile::tempdir().unwrap();
    let mut first = open(folder.path()).unwrap();
    assert_eq!(open(folder.path()).err().unwrap().code, Code::OBJECT_IN_USE);
    first.database.stop();
    assert_eq!(first.error("CREATE TABLE late (a INT)").code, Code::ADMIN_SHUTDOWN);
    assert_eq!(open(folder.path()).unwrap().error("SELECT * FROM late").code, Code::UNDEFINED_TABLE);
}

#[test]
fn damage_is_an_error_and_never_wrong_rows() {
    const CONTENTS: &str = "SELECT count(*), sum(n), max(word) FROM t";
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join(DATA_FILE);
    let mut client = open(folder.path()).unwrap();
    client.run("CREATE TABLE t AS SELECT n, 'word ' || n AS word FROM generate_series(1, 3000) AS s(n)");
    client.run("UPDATE t SET n = -n WHERE n < 100");
    // A copy of the open file is what a crash leaves, with the commit before the last still in it.
    let (expected, crashed) = (client.row(CONTENTS), fs::read(&path).unwrap());
    drop(client);
    for whole in [crashed, fs::read(&path).unwrap()] {
        let used = |&at: &usize| whole[at] != 0 || at < 320;
        let places = (0..320).step_by(3).chain((320..whole.len()).step_by(1021)).filter(used);
        let flipped = places.map(|at| (at, [&whole[..at], &[whole[at] ^ 0x11], &whole[at + 1..]].concat()));
        let cut = [0, 100, 4096, whole.len() / 2].map(|length| (length, whole[..length].to_vec()));
        let mut refusals = 0;
        for (at, bytes) in flipped.chain(cut) {
            fs::write(&path, bytes).unwrap();
            match open(folder.path()) {
                Ok(mut client) => assert_eq!(client.row(CONTENTS), expected, "damage at {at}"),
                Err(error) => {
                    assert_eq!(error.code, Code::DATA_CORRUPTED, "damage at {at}: {error}");
                    refusals += 1;
                }
            }
        }
        assert!(refusals > 20, "only {refusals} were noticed");
    }
}

#[test]
fn rewritten_and_dropped_rows_give_their_space_back() {
    let folder = tempfile::tempdir().unwrap();
    let mut client = open(folder.path()).unwrap();
    let mut sizes = Vec::new();
    for _ in 0..12 {
        client.run("CREATE TABLE t AS SELECT random() AS r FROM generate_series(1, 100000)");
        client.run("UPDATE t SET r = random()");
        client.run("DROP TABLE t");
        sizes.push(fs::metadata(folder.path().join(DATA_FILE)).unwrap().len());
    }
    assert!(sizes[11] <= 2 * sizes[..3].iter().max().unwrap(), "{sizes:?}");
}

#[test]
fn a_missing_file_is_not_taken_for_a_new_database() {
    let (folder, backup) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let mut client = open(folder.path()).unwrap();
    client.run("CREATE TABLE t AS SELECT 1 AS a");
    let copy = client.database.backup(backup.path(), &Control::default()).unwrap();
    client.run("UPDATE t SET a = 2");
    drop(client);
    fs::remove_file(folder.path().join(DATA_FILE)).unwrap();
    assert_eq!(open(folder.path()).err().unwrap().code, Code::DATA_CORRUPTED);
    fs::copy(copy, folder.path().join(DATA_FILE)).unwrap();
    assert_eq!(open(folder.path()).unwrap().row("SELECT a FROM t"), "1");
}
