//! Models on which a careless sampler is wrong and looks sure.

use marginalia_tests::Client;

fn coins(count: u32, factors: &str) -> Client {
    let mut client = Client::in_memory();
    client.run("CREATE TABLE coin (id BIGINT PRIMARY KEY, heads BOOLEAN UNCERTAIN)");
    client.run(&format!("INSERT INTO coin (id) SELECT * FROM generate_series(1, {count}); {factors}"));
    client
}

const TWO_MODES: &str = "CREATE FACTOR agree AS SELECT 0.5 FROM coin a, coin b WHERE a.id < b.id AND a.heads = b.heads;
                         CREATE FACTOR bias AS SELECT 0.03 FROM coin WHERE heads";

#[test]
fn two_distant_modes_get_their_right_shares() {
    let reply = coins(60, TWO_MODES).run("SELECT probability, std_error FROM coin WHERE id = 1 AND heads");
    let [estimate, error] = [0, 1].map(|column| reply.rows[0][column].parse::<f64>().unwrap());
    assert_eq!(reply.converged, Some(true));
    assert!((estimate - 0.858).abs() < 4.0 * error, "{estimate} ± {error}");
}

#[test]
fn chains_that_are_stuck_in_their_modes_do_not_converge() {
    let mut client = coins(60, TWO_MODES);
    client.run("SET proposal = gibbs; SET time_budget = 0.5");
    assert_eq!(client.run("SELECT 1 FROM coin WHERE id = 1 AND heads").converged, Some(false));
    assert_eq!(
        client.row("SELECT kind, name, cells, converged FROM diagnostics()"),
        "component | coin.heads (id = 1) | 60 | false"
    );
}

#[test]
fn coins_that_are_alike_fall_apart() {
    let mut client = coins(1000, "SET worlds = 20000");
    let variance =
        "SELECT expected(count(*) * count(*)) - expected(count(*)) * expected(count(*)) FROM coin WHERE heads";
    let variance: f64 = client.row(variance).parse().unwrap();
    assert!((variance - 250.0).abs() < 10.0, "{variance}");
}

#[test]
fn a_rare_given_works_as_well_as_a_common_one() {
    let mut client = coins(2, "CREATE FACTOR rare AS SELECT -14.0 FROM coin WHERE id = 1 AND heads");
    client.run("CREATE FACTOR follow AS SELECT ln(3.0) FROM coin a, coin b WHERE a.id = 1 AND b.id = 2 AND a.heads AND b.heads");
    let (estimate, error) =
        client.probabilities("SELECT id FROM coin WHERE heads GIVEN (SELECT heads FROM coin WHERE id = 1)")["2"];
    assert!((estimate - 0.75).abs() < 4.0 * error, "{estimate} ± {error}");
}

#[test]
fn a_row_that_is_in_every_sampled_world_is_not_certain_but_evidence_is() {
    let mut client =
        coins(2, "CREATE FACTOR sure AS SELECT 30.0 FROM coin WHERE heads; UPDATE coin SET heads = true WHERE id = 2");
    let answer = client.probabilities("SELECT id FROM coin WHERE heads");
    assert!(answer["1"].0 == 1.0 && answer["1"].1 > 0.0);
    assert_eq!(answer["2"], (1.0, 0.0));
    let unless =
        client.probabilities("SELECT id FROM coin WHERE id = 2 AND NOT EXISTS (SELECT 1 FROM coin WHERE NOT heads)");
    assert!(unless["2"].0 == 1.0 && unless["2"].1 > 0.0);
}

const CHAIN: &str = "CREATE FACTOR first AS SELECT ln(3.0) FROM coin WHERE id = 1 AND heads;
    CREATE FACTOR follow AS SELECT ln(4.0) FROM coin a JOIN coin b ON b.id = a.id + 1 WHERE a.heads = b.heads;
    SET worlds = 4096";

#[test]
fn the_cells_of_a_chain_are_computed_when_one_batch_is_not_enough() {
    let mut client = coins(4, CHAIN);
    // Each link keeps 3/5 of the first coin's lead.
    for (id, (probability, error)) in (0..).zip(client.probabilities("SELECT id FROM coin WHERE heads").into_values()) {
        assert!((probability - 0.5 - 0.25 * 0.6f64.powi(id)).abs() < 2e-6 && error == 0.0, "{probability} ± {error}");
    }
    assert_eq!(client.probabilities("SELECT id FROM coin WHERE heads OR id = 3")["3"], (1.0, 0.0));
    client.run("UPDATE coin SET heads = false WHERE id = 2");
    let answer = client.probabilities("SELECT id FROM coin WHERE NOT heads");
    assert_eq!(answer["2"], (1.0, 0.0));
    assert!((answer["1"].0 - 4.0 / 7.0).abs() < 2e-6 && (answer["4"].0 - 0.68).abs() < 2e-6, "{answer:?}");
}

#[test]
fn rows_of_several_cells_and_cells_in_a_loop_are_sampled() {
    let mut client = coins(3, CHAIN);
    let (any, error) = client.probabilities("SELECT heads FROM coin WHERE heads").into_values().next().unwrap();
    assert!(error > 0.0 && (any - 0.84).abs() < 4.0 * error, "{any} ± {error}");
    client
        .run("CREATE FACTOR ring AS SELECT 1.0 FROM coin a, coin b WHERE a.id = 1 AND b.id = 3 AND a.heads = b.heads");
    let (first, error) = client.probabilities("SELECT id FROM coin WHERE heads")["1"];
    assert!(error > 0.0 && (first - 0.75).abs() < 4.0 * error, "{first} ± {error}");
}

#[test]
fn a_column_may_have_a_thousand_values() {
    let mut client = Client::in_memory();
    client.run(
        "CREATE TABLE guess (id BIGINT PRIMARY KEY, number BIGINT UNCERTAIN (SELECT * FROM generate_series(1, 1000)));
         INSERT INTO guess VALUES (1, NULL), (2, NULL);
         CREATE FACTOR large AS SELECT ln(number) FROM guess WHERE id = 1;
         CREATE FACTOR next AS SELECT ln(0) FROM guess a, guess b WHERE a.id = 1 AND b.id = 2 AND b.number <> 1001 - a.number;
         SET tolerance = 0.005",
    );
    // The first is k with a chance proportional to k, so its mean is 667 and the second's is 334.
    let means: Vec<f64> = client
        .rows("SELECT expected(sum(number)) FROM guess GROUP BY id ORDER BY 1")
        .iter()
        .map(|mean| mean.parse().unwrap())
        .collect();
    assert!((means[0] - 334.0).abs() < 10.0 && (means[1] - 667.0).abs() < 10.0, "{means:?}");
}

#[test]
fn an_answer_that_runs_out_of_time_is_marked() {
    let reply = coins(3, "SET tolerance = 0.0001; SET time_budget = 0").run("SELECT id FROM coin WHERE heads");
    assert_eq!((reply.rows.len(), reply.converged), (3, Some(false)));
}

#[test]
fn explain_tells_what_runs_world_by_world_and_where_the_time_went() {
    let mut client = coins(3, "");
    let mut explain = |query: &str| client.rows(query).join("\n");
    assert!(explain("EXPLAIN SELECT id FROM coin WHERE heads EXCEPT ALL SELECT 1").contains("(incremental)"));
    assert!(explain("EXPLAIN SELECT rank() OVER (ORDER BY heads) FROM coin").contains("World by world: Window"));
    let analyzed = explain("EXPLAIN ANALYZE SELECT count(*) FROM coin WHERE heads");
    assert!(analyzed.contains("Worlds: 1024, converged") && analyzed.contains("Time in sampling"), "{analyzed}");
}
