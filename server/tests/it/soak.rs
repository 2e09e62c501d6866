//! Many clients at once, for `SOAK_SECONDS`: no error, no lost update, and no growth in memory.

use std::thread;
use std::time::{Duration, Instant};

use rand::{RngExt, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;
use serde_json::json;

use crate::harness::{Server, eventually, json, setting};

const CLIENTS: i64 = 64;
/// Threads and caches are still filling before this, so a short run says nothing about resident memory.
const WARM_UP: Duration = Duration::from_secs(30);
const SCHEMA: &str = "
    CREATE TABLE token (tok_id BIGINT PRIMARY KEY, doc_id BIGINT, string TEXT, label TEXT UNCERTAIN ('O', 'PER'));
    INSERT INTO token SELECT n, n / 20, 'word' || (n % 50) FROM generate_series(0, 1999) AS s (n);
    CREATE FACTOR agreement AS SELECT 0.5 FROM token a JOIN token b ON b.tok_id = a.tok_id + 1 AND b.doc_id = a.doc_id
      WHERE a.label = b.label;
    CREATE MATERIALIZED VIEW people AS SELECT string FROM token WHERE label = 'PER';
    CREATE TABLE tally AS SELECT 0::bigint AS up, 0::bigint AS down";

/// Returns how often it raised the tally.
fn client(server: &Server, number: i64, until: Instant) -> i64 {
    let (mut postgres, mut random) = (server.postgres(), Xoshiro256PlusPlus::seed_from_u64(number as u64));
    let (own_token, mut raised) = (10_000 + number, 0);
    while Instant::now() < until {
        let token: i64 = random.random_range(0..2000);
        match random.random_range(0..20) {
            0 => {
                let label = [None, None, Some("O"), Some("PER")][random.random_range(0..4)];
                let sql = "UPDATE token SET label = $1 WHERE tok_id = $2";
                assert_eq!(postgres.execute(sql, &[&label, &token]).unwrap(), 1);
            }
            1 => {
                let mut transaction = postgres.transaction().unwrap();
                transaction.execute("UPDATE tally SET up = up + 1", &[]).unwrap();
                transaction.execute("UPDATE tally SET down = down - 1", &[]).unwrap();
                transaction.commit().unwrap();
                raised += 1;
            }
            2 => {
                let csv = format!("tok_id,doc_id,string\n{own_token},{own_token},guest\n");
                assert_eq!(json(server.post("/tables/token/rows?format=csv").send_string(&csv)).0, 200);
                assert_eq!(postgres.execute("DELETE FROM token WHERE tok_id = $1", &[&own_token]).unwrap(), 1);
            }
            3 | 4 => {
                let sql = "SELECT count(*) FROM token WHERE label = 'PER' AND doc_id = $1";
                let rows = postgres.query(sql, &[&(token / 20)]).unwrap();
                let total: f64 = rows.iter().map(|row| row.get::<_, f64>("probability")).sum();
                assert!((total - 1.0).abs() < 1e-6, "a distribution sums to {total}");
            }
            5 | 6 => assert_eq!(server.rows("SELECT up + down FROM tally"), json!([[0]])),
            7..13 => assert_eq!(json(server.get("/views/people?limit=10").call()).0, 200),
            _ => assert_eq!(postgres.query("SELECT * FROM people LIMIT 10", &[]).unwrap().len(), 10),
        }
    }
    raised
}

#[test]
fn many_clients_poll_query_and_write() {
    const READINGS: usize = 12;
    let (server, length) = (Server::start(), Duration::from_secs(setting("SOAK_SECONDS", 6)));
    server.sql(SCHEMA);
    let kept_at_rest = || {
        let settings = json!({"tolerance": 0.01});
        let read = server.post("/sql").send_json(json!({"sql": "SELECT count(*) FROM people", "settings": settings}));
        assert_eq!(json(read).1["converged"], true);
        server.metric("kept_worlds_bytes")
    };
    let kept_before = kept_at_rest();
    let (server, until) = (&server, Instant::now() + length);
    let (raised, memory) = thread::scope(|scope| {
        let clients: Vec<_> = (0..CLIENTS).map(|number| scope.spawn(move || client(server, number, until))).collect();
        let reading = |_| {
            thread::sleep(length / READINGS as u32);
            server.memory_mib("VmRSS")
        };
        let memory: Vec<u64> = (0..READINGS).map(reading).collect();
        (clients.into_iter().map(|client| client.join().unwrap()).sum::<i64>(), memory)
    });
    println!("{raised} transactions on the tally; resident MiB: {memory:?}");
    assert_eq!(server.rows("SELECT up, (SELECT count(*) FROM token) FROM tally"), json!([[raised, 2000]]));
    // These bytes are counted, so a run of any length shows worlds or views' state that a write has left behind.
    eventually("what was replaced is given up", || kept_at_rest() < 1.5 * kept_before);
    if length < 2 * WARM_UP {
        return;
    }
    // Memory that leaks would keep even the lowest late reading above those of the first half.
    let (warm, late) = (memory[..READINGS / 2].iter().max().unwrap(), memory[READINGS * 3 / 4..].iter().min().unwrap());
    assert!(*late <= warm + warm / 10 + 32, "memory grew: {memory:?} MiB");
}
