//! Workers as processes, which can be killed and stopped. Their answers are tested through SQL, in `tests`.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

use crate::harness::{Server, eventually, marginalia};

const TRACT_ROWS: [&str; 2] = ["--tract-rows", "8192"];
const TOKENS: &str = "
    CREATE TABLE t (id INT PRIMARY KEY, doc INT, x TEXT UNCERTAIN ('a', 'b', 'c'));
    INSERT INTO t (id, doc) SELECT n, n / 20 FROM generate_series(0, 39999) s (n);
    CREATE FACTOR lean AS SELECT sin(id) FROM t WHERE x = 'a';
    CREATE FACTOR chain AS SELECT 0.8 FROM t a JOIN t b ON b.id = a.id + 1 AND a.doc = b.doc WHERE a.x = b.x";

/// It is killed when dropped.
struct Worker {
    process: Child,
    address: String,
}

impl Worker {
    fn start(address: &str) -> Self {
        let mut command = marginalia();
        command.args(["worker", "--listen", address]).args(TRACT_ROWS);
        let mut process = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        let line = BufReader::new(process.stdout.as_mut().unwrap()).lines().next().unwrap().unwrap();
        Worker { process, address: line.rsplit(' ').next().unwrap().to_owned() }
    }

    fn signal(&self, name: &str) {
        let command = format!("kill -s {name} {}", self.process.id());
        assert!(Command::new("sh").args(["-c", &command]).status().unwrap().success());
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.process.kill().unwrap();
        self.process.wait().unwrap();
    }
}

#[test]
fn workers_that_are_killed_or_stalled_in_mid_query_change_no_answer() {
    let mut workers = [(); 3].map(|()| Worker::start("127.0.0.1:0"));
    let addresses = workers.each_ref().map(|worker| worker.address.as_str()).join(",");
    let alone = Server::with(&[&["serve"], &TRACT_ROWS[..]].concat());
    let helped = Server::with(&[&["serve", "--workers", &addresses], &TRACT_ROWS[..]].concat());
    for server in [&alone, &helped] {
        server.sql(TOKENS);
    }

    // Each seed needs new worlds, and each batch of them a job.
    let survives = |seed: u32, mishap: &dyn Fn()| {
        let sql = format!(
            "SET seed = {seed}; SET worlds = 8192; SET time_budget = 600; SELECT count(*) FROM t WHERE x = 'a'"
        );
        let (sent, failures) =
            (helped.metric("worker_sent_bytes_total"), || helped.log().matches("did not finish").count());
        let failures_before = failures();
        std::thread::scope(|scope| {
            let query = scope.spawn(|| helped.rows(&sql));
            eventually("the query reaches the workers", || helped.metric("worker_sent_bytes_total") > sent + 500.0);
            mishap();
            assert_eq!(query.join().unwrap(), alone.rows(&sql));
        });
        assert!(failures() > failures_before);
    };
    survives(1, &|| workers[0].signal("KILL"));
    survives(2, &|| workers[1].signal("STOP"));
    assert_eq!(helped.metric("workers_up"), 1.0);

    workers[0] = Worker::start(&workers[0].address);
    workers[1].signal("CONT");
    helped.sql("UPDATE t SET x = 'a' WHERE doc = 500");
    alone.sql("UPDATE t SET x = 'a' WHERE doc = 500");
    eventually("all are back", || helped.metric("workers_up") == 3.0);
    survives(3, &|| workers[2].signal("KILL"));
    assert_eq!(helped.metric("components_sampled_total"), 0.0);
    survives(4, &|| workers[..2].iter().for_each(|worker| worker.signal("STOP")));
}

#[test]
fn beyond_loopback_both_ends_need_a_secret_and_tls() {
    let folder = tempfile::tempdir().unwrap();
    let refusal = |arguments: &[&str], secret: &str| {
        let mut command = marginalia();
        command.args(arguments).env("MARGINALIA_WORKER_SECRET", secret).current_dir(folder.path());
        let output = command.output().unwrap();
        assert_eq!(output.status.code(), Some(1));
        String::from_utf8(output.stderr).unwrap()
    };
    for secret in ["", "secret"] {
        assert!(refusal(&["worker", "--listen", "0.0.0.0:0"], secret).contains("needs a secret and TLS"));
        assert!(refusal(&["serve", "--workers", "0.0.0.0:1"], secret).contains("needs a secret and TLS"));
    }
    assert!(refusal(&["serve", "--workers", "localhost"], "").contains("is no HOST:PORT"));
    assert!(refusal(&["serve", "--workers", "localhost:1,localhost:1"], "").contains("named twice"));
    assert_eq!(folder.path().read_dir().unwrap().count(), 0);
}
