//! Error bars are neither too narrow nor too wide, for each kind of chain.

use marginalia_tests::Client;

const BATCHES: usize = 100;

/// Each of the `seeds` gives its share of the batches. Each row of a query starts with an estimate and its error.
#[track_caller]
fn assert_covers(model: &str, method: &str, seeds: usize, queries: &[(&str, f64)]) {
    let mut client = Client::in_memory();
    client
        .run(&format!("{model}; SET worlds = {}; SET tolerance = 0.05; SET time_budget = 600", 1024 * BATCHES / seeds));
    let (mut deviations, mut by_method) = (vec![Vec::new(); queries.len()], 0);
    for seed in 0..seeds {
        client.run(&format!("SET seed = {seed}"));
        for ((query, truth), deviations) in queries.iter().zip(&mut deviations) {
            let reply = client.run(query);
            assert_eq!(reply.converged, Some(true), "{query}, seed {seed}");
            for row in reply.rows {
                let [estimate, error] = [0, 1].map(|column| row[column].parse::<f64>().unwrap());
                deviations.push((estimate - truth) / error);
            }
        }
        by_method += usize::from(client.row("SELECT method FROM diagnostics() WHERE kind = 'component'") == method);
    }
    assert!(by_method >= seeds * 8 / 10, "only {by_method} of {seeds} seeds came to {method}");
    for ((query, _), deviations) in queries.iter().zip(deviations) {
        let count = deviations.len() as f64;
        let mean = deviations.iter().sum::<f64>() / count;
        let [one, two] = [1.0, 2.0].map(|width| deviations.iter().filter(|z| z.abs() < width).count() as f64 / count);
        println!("{method}: {one:.2} within one error, {two:.2} within two, mean {mean:.2}: {query}");
        // Of a hundred normal deviates 68 ± 5 lie within one, and 95 ± 2 within two.
        assert!((0.54..0.84).contains(&one) && two >= 0.88 && mean.abs() < 0.4, "{query}: {deviations:.1?}");
    }
}

fn choose(n: u32, k: u32) -> f64 {
    (0..k).map(|taken| f64::from(n - taken) / f64::from(taken + 1)).product()
}

/// The mean of a function, under weights that are in proportion to probabilities.
fn mean(outcomes: std::ops::Range<u32>, weight: impl Fn(u32) -> f64, value: impl Fn(u32) -> f64) -> f64 {
    outcomes.clone().map(|it| weight(it) * value(it)).sum::<f64>() / outcomes.map(weight).sum::<f64>()
}

const FIRST_COIN: &str = "SELECT probability, std_error FROM coin WHERE id = 0 AND heads";

fn assert_covers_agreeing_coins(reward: f64, proposal: &str, method: &str) {
    let model = format!(
        "CREATE TABLE coin (id BIGINT PRIMARY KEY, heads BOOLEAN UNCERTAIN);
         INSERT INTO coin (id) SELECT * FROM generate_series(0, 39);
         CREATE FACTOR agree AS SELECT {reward} FROM coin a, coin b WHERE a.id < b.id AND a.heads = b.heads;
         CREATE FACTOR bias AS SELECT 0.02 FROM coin WHERE heads; SET proposal = {proposal}"
    );
    let weight = |heads| choose(40, heads) * (f64::from(heads) * (0.02 - reward * f64::from(40 - heads))).exp();
    let heads = mean(0..41, weight, f64::from);
    let count = "SELECT expected(count(*)), expected_error(count(*)) FROM coin WHERE heads";
    assert_covers(&model, method, BATCHES, &[(FIRST_COIN, heads / 40.0), (count, heads)]);
}

#[test]
fn of_joint_moves() {
    assert_covers_agreeing_coins(0.1, "auto", "blocks");
}

#[test]
fn of_single_sites() {
    assert_covers_agreeing_coins(0.03, "gibbs", "single site");
}

#[test]
fn of_tempering() {
    // Four groups each agree on any of four values: too many modes to list. The glue only bars elimination.
    let model = "CREATE TABLE t (id BIGINT PRIMARY KEY, v BIGINT UNCERTAIN (SELECT * FROM generate_series(1, 4)));
        INSERT INTO t (id) SELECT * FROM generate_series(0, 35);
        CREATE TABLE tie AS SELECT a.id AS a, b.id AS b FROM t a, t b WHERE a.id < b.id AND a.id / 9 = b.id / 9;
        CREATE FACTOR agree AS SELECT 0.65 FROM tie JOIN t a ON a.id = tie.a JOIN t b ON b.id = tie.b WHERE a.v = b.v;
        CREATE FACTOR glue AS SELECT 1e-9 FROM t a, t b WHERE a.id < b.id AND a.v = b.v";
    assert_covers(model, "tempering", 10, &[("SELECT probability, std_error, id, v FROM t WHERE id % 9 = 0", 0.25)]);
}

#[test]
fn of_splits_and_merges() {
    const ROWS: u32 = 14;
    let model = format!(
        "CREATE TABLE m (id BIGINT PRIMARY KEY, entity BIGINT UNCERTAIN CLUSTER);
         INSERT INTO m (id) SELECT * FROM generate_series(1, {ROWS});
         CREATE FACTOR together AS SELECT 0.22 FROM m a JOIN m b ON a.id < b.id WHERE a.entity = b.entity"
    );
    // The weight of all the partitions of some rows is a sum over the others in the first row's cluster.
    let weight = |totals: &[f64], rows: u32, others: u32| {
        choose(rows - 1, others)
            * (0.11 * f64::from(others * (others + 1))).exp()
            * totals[(rows - 1 - others) as usize]
    };
    let mut totals = vec![1.0];
    (1..ROWS).for_each(|rows| totals.push((0..rows).map(|others| weight(&totals, rows, others)).sum()));
    let others = mean(0..ROWS, |others| weight(&totals, ROWS, others), f64::from);
    let pair = "SELECT probability, std_error FROM m a, m b WHERE a.id = 1 AND b.id = 2 AND a.entity = b.entity";
    let size =
        "SELECT expected(count(*)), expected_error(count(*)) FROM m a JOIN m b ON a.entity = b.entity WHERE a.id = 1";
    assert_covers(&model, "split and merge", BATCHES, &[(pair, others / f64::from(ROWS - 1)), (size, others + 1.0)]);
}
