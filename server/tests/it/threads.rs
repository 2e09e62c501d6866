//! Equal data, `seed` and `worlds` give equal answers on any number of threads.

use crate::harness::{Server, marginalia};

/// Many chains, and one group of pairs that needs Markov chains. It is large enough for every step to run in parallel.
const MODEL: &str = "
    CREATE TABLE site (id BIGINT PRIMARY KEY, line BIGINT, up BOOLEAN UNCERTAIN);
    INSERT INTO site (id, line) SELECT value, value / 20 FROM generate_series(0, 549999);
    CREATE FACTOR along AS SELECT 0.7 FROM site a JOIN site b ON b.id = a.id + 1 AND b.line = a.line WHERE a.up = b.up;
    CREATE FACTOR field AS SELECT -4.0 FROM site WHERE up AND line > 40;
    CREATE FACTOR pairs AS SELECT 0.03 FROM site a, site b
      WHERE a.id < b.id AND a.line < 4 AND b.line < 4 AND a.up = b.up";

#[test]
fn answers_do_not_depend_on_the_number_of_threads() {
    let [one, many] = ["1", "5"].map(|threads| {
        let mut command = marginalia();
        command.env("RAYON_NUM_THREADS", threads).env("TOKIO_WORKER_THREADS", threads);
        let server = Server::through(command);
        server.sql(MODEL);
        let ask = |seed: u32| {
            server.rows(&format!(
                "SET seed = {seed}; SET worlds = 1024; SELECT line % 50, count(*) FROM site WHERE up GROUP BY 1"
            ))
        };
        [ask(7), ask(8)]
    });
    assert!(one == many);
    assert!(one[0] != one[1]);
}
