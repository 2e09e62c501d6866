//! Kills the server in the middle of writes, training and an upgrade, harms its archive of worlds, and fills its disk.
//! `CRASH_ROUNDS` and `CRASH_SEED` set how often and when.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{fs, thread};

use arrow::array::{ArrayRef, Int64Array, RecordBatch};
use arrow::ipc::writer::StreamWriter;
use rand::{RngExt, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;
use redb::{ReadableTable, TableDefinition};
use serde_json::{Value, json};

use crate::harness::{Server, marginalia, refusal, setting};

const SCHEMA: &str = "
    CREATE TABLE item (id BIGINT PRIMARY KEY, amount BIGINT, flag BOOLEAN UNCERTAIN);
    CREATE TABLE version AS SELECT 0::bigint AS number;
    CREATE FACTOR bias AS SELECT 1.0 FROM item WHERE flag;
    CREATE TABLE toss (id BIGINT PRIMARY KEY, heads BOOLEAN UNCERTAIN);
    INSERT INTO toss (id) SELECT * FROM generate_series(1, 20);
    CREATE LEARNED FACTOR coin AS SELECT heads FROM toss;
    TRAIN toss SET heads = true;
    CREATE MATERIALIZED VIEW flagged AS SELECT id FROM item WHERE flag AND id % 100 = 0";

/// What the database should hold.
#[derive(Clone, Default)]
struct Model {
    items: BTreeMap<i64, (i64, Option<bool>)>,
    version: i64,
}

impl Model {
    /// Makes one random transaction, and returns its request's path and body.
    fn write(&mut self, random: &mut Xoshiro256PlusPlus) -> (&'static str, String) {
        let next = self.items.last_key_value().map_or(0, |(id, _)| id + 1);
        let (low, amount) = (random.random_range(0..=next), random.random_range(1..1000));
        let high = low + [0, 50, 10_000][random.random_range(0..3)];
        let range = format!("id BETWEEN {low} AND {high}");
        let sql = match if self.items.len() > 40_000 { 4 } else { random.random_range(0..4) } {
            0 => {
                let mut csv = "id,amount\n".to_owned();
                for id in next..=next + high - low {
                    self.items.insert(id, (amount, None));
                    writeln!(csv, "{id},{amount}").unwrap();
                }
                return ("/tables/item/rows?format=csv", csv);
            }
            1 => {
                self.items.range_mut(low..=high).for_each(|(_, item)| item.0 += amount);
                format!("UPDATE item SET amount = amount + {amount} WHERE {range}")
            }
            2 => {
                self.items.range_mut(low..=high).for_each(|(_, item)| item.1 = Some(amount % 2 == 0));
                format!("UPDATE item SET flag = {} WHERE {range}", amount % 2 == 0)
            }
            3 => {
                self.items.retain(|id, _| !(low..=high).contains(id));
                format!("DELETE FROM item WHERE {range}")
            }
            _ => {
                self.items.retain(|id, _| *id < 1000);
                "DELETE FROM item WHERE id >= 1000".to_owned()
            }
        };
        self.version += 1;
        let version = format!("DROP TABLE version; CREATE TABLE version AS SELECT {}::bigint AS number", self.version);
        ("/sql", format!("{sql}; TRAIN toss SET heads = {}; {version}", self.version % 2 == 0))
    }

    fn rows(&self) -> Value {
        let items: Vec<Value> = self.items.iter().map(|(id, (amount, flag))| json!([id, amount, flag])).collect();
        json!([items, [[self.version]], [[self.version % 2 == 0]]])
    }
}

/// Flips a bit of a file, cuts it short, deletes it, or leaves it.
fn harm_archive(folder: &Path, random: &mut Xoshiro256PlusPlus) {
    for path in fs::read_dir(folder).into_iter().flatten().map(|file| file.unwrap().path()) {
        let mut bytes = fs::read(&path).unwrap();
        let at = random.random_range(0..=bytes.len());
        match random.random_range(0..6) {
            0 => bytes.iter_mut().skip(at).take(1).for_each(|byte| *byte ^= 4),
            1 => bytes.truncate(at),
            2 => bytes.clear(),
            _ => continue,
        }
        if bytes.is_empty() { fs::remove_file(path) } else { fs::write(path, bytes) }.unwrap();
    }
}

#[test]
fn kill_9_loses_nothing_acknowledged_and_leaves_nothing_half_done() {
    let seed = setting("CRASH_SEED", 1);
    let mut random = Xoshiro256PlusPlus::seed_from_u64(seed);
    let (mut server, mut acknowledged) = (Server::start(), Model::default());
    server.sql(SCHEMA);
    for round in 0..setting("CRASH_ROUNDS", 5) {
        let (url, lifetime) = (server.url.clone(), Duration::from_micros(random.random_range(0..600_000)));
        let mut random = Xoshiro256PlusPlus::seed_from_u64(random.random());
        let in_flight = thread::scope(|scope| {
            let writer = scope.spawn(|| {
                loop {
                    let mut next = acknowledged.clone();
                    let (path, body) = next.write(&mut random);
                    match ureq::post(&format!("{url}{path}")).send_string(&body) {
                        Ok(_) => acknowledged = next,
                        Err(ureq::Error::Transport(_)) => return next,
                        Err(ureq::Error::Status(_, reply)) => panic!("{body:.200}: {:?}", reply.into_string()),
                    }
                }
            });
            thread::sleep(lifetime);
            server.kill();
            writer.join().unwrap()
        });
        harm_archive(&server.path("marginalia-data/worlds"), &mut random);
        server.restart();
        let items = server.rows("SELECT id, amount, observed(flag) FROM item ORDER BY id");
        let trained = server.rows("SELECT heads FROM weights.coin ORDER BY weight DESC LIMIT 1");
        let found = json!([items, server.rows("SELECT * FROM version"), trained]);
        if found != acknowledged.rows() {
            assert!(found == in_flight.rows(), "seed {seed}, round {round}: the rows are those of no commit");
            acknowledged = in_flight;
        }
        // The factor and the view came through too: an open flag is true with probability e / (1 + e).
        let answer: Vec<(i64, f64)> =
            serde_json::from_value(server.rows("SELECT id, probability FROM flagged")).unwrap();
        let answer = BTreeMap::from_iter(answer);
        for (id, (_, flag)) in acknowledged.items.iter().filter(|(id, _)| *id % 100 == 0) {
            let (got, wanted) = (answer.get(id).unwrap_or(&0.0), flag.map_or(0.731, f64::from));
            assert!((got - wanted).abs() < 0.12, "seed {seed}, round {round}: item {id} has {got}, not {wanted}");
        }
        assert!(answer.keys().all(|id| acknowledged.items.contains_key(id)), "seed {seed}, round {round}");
    }
}

/// Makes a closed folder one of format 2, in which its one table has the numbers from 0 in this many segments.
fn fill_in_format_2(file: &Path, segments: u32) {
    let file = redb::Database::open(file).unwrap();
    let transaction = file.begin_write().unwrap();
    transaction.open_table(TableDefinition::<&str, u64>::new("header")).unwrap().insert("format", 2).unwrap();
    let tables = transaction.open_table(TableDefinition::<&str, &str>::new("tables")).unwrap();
    let id = serde_json::from_str::<Value>(tables.first().unwrap().unwrap().1.value()).unwrap()["id"].as_u64().unwrap();
    let mut records = transaction.open_table(TableDefinition::<(u64, u32), &[u8]>::new("segments")).unwrap();
    for segment in 0..segments {
        let numbers = Int64Array::from_iter_values((0..8192).map(|offset| i64::from(segment) * 8192 + offset));
        let batch = RecordBatch::try_from_iter([("", Arc::new(numbers) as ArrayRef)]).unwrap();
        let mut writer = StreamWriter::try_new(Vec::new(), batch.schema_ref()).unwrap();
        writer.write(&batch).unwrap();
        records.insert((id, segment), &*writer.into_inner().unwrap()).unwrap();
    }
    drop((tables, records));
    transaction.commit().unwrap();
}

#[test]
fn an_upgrade_that_is_killed_is_made_again() {
    let mut server = Server::start();
    server.sql("CREATE TABLE t (n BIGINT)");
    server.kill();
    let (file, rows) = (server.path("marginalia-data/marginalia.redb"), 40 * 8192i64);
    fill_in_format_2(&file, 40);
    let (old, lock) = (fs::read(&file).unwrap(), fs::read(server.path("marginalia-data/lock")).unwrap());
    let started = Instant::now();
    server.restart();
    let whole_time = started.elapsed();
    for tenths in 1..10 {
        server.kill();
        fs::write(&file, &old).and(fs::write(server.path("marginalia-data/lock"), &lock)).unwrap();
        let mut command = marginalia();
        command.args(["serve", "--http", "127.0.0.1:0", "--pg", "127.0.0.1:0"]).current_dir(server.folder.path());
        server.process = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        thread::sleep(whole_time * tenths / 10);
        server.restart();
        assert_eq!(server.rows("SELECT count(*), sum(n)::bigint FROM t"), json!([[rows, rows * (rows - 1) / 2]]));
    }
}

/// A limit on the size of the server's files fails its writes as a full disk does.
#[test]
fn a_full_disk_fails_one_commit_and_loses_nothing() {
    let mut server = Server::start();
    server.sql("CREATE TABLE t AS SELECT 1.0::float8 AS r; CREATE TABLE unread AS SELECT 7 AS a, 8 AS b");
    let mut limited = Command::new("sh");
    limited.args(["-c", "trap '' XFSZ; ulimit -f 16384; exec \"$0\" \"$@\"", env!("CARGO_BIN_EXE_marginalia")]);
    server.restart_through(limited);
    for (column, value) in [("a", 7), ("b", 8)] {
        let too_much =
            server.post("/sql").send_string("INSERT INTO t SELECT random() FROM generate_series(1, 3000000)");
        assert!(refusal(too_much).ends_with("53100"));
        assert_eq!(server.rows(&format!("SELECT {column} FROM unread")), json!([[value]]));
        server.sql("INSERT INTO t VALUES (1)");
    }
    assert_eq!(server.rows("SELECT count(*) FROM t"), json!([[3]]));
    server.restart();
    assert_eq!(server.rows("SELECT count(*) FROM t"), json!([[3]]));
}
