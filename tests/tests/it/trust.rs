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
    assert_eq!((estimate, error), (0.75, 0.0));
}

#[test]
fn a_row_that_is_in_every_sampled_world_is_not_certain_but_evidence_is() {
    let mut client =
        coins(2, "CREATE FACTOR sure AS SELECT 30.0 FROM coin WHERE heads; UPDATE coin SET heads = true WHERE id = 2");
    let answer = client.probabilities("SELECT DISTINCT id FROM coin WHERE heads UNION SELECT 3");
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
fn rows_of_several_cells_are_sampled_and_a_small_loop_is_computed() {
    let mut client = coins(3, CHAIN);
    let (any, error) = client.probabilities("SELECT heads FROM coin WHERE heads").into_values().next().unwrap();
    assert!(error > 0.0 && (any - 0.84).abs() < 4.0 * error, "{any} ± {error}");
    client
        .run("CREATE FACTOR ring AS SELECT 1.0 FROM coin a, coin b WHERE a.id = 1 AND b.id = 3 AND a.heads = b.heads");
    let (first, error) = client.probabilities("SELECT id FROM coin WHERE heads")["1"];
    assert!((first, error) == (0.75, 0.0), "{first} ± {error}");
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
    assert!(explain("EXPLAIN SELECT array_agg(heads) FROM coin").contains("World by world: Aggregate"));
    let analyzed = explain("EXPLAIN ANALYZE SELECT count(*) FROM coin WHERE heads");
    assert!(analyzed.contains("Worlds: 1024, converged") && analyzed.contains("Time in sampling"), "{analyzed}");
}

fn numbers<const N: usize>(client: &mut Client, query: &str) -> [f64; N] {
    let row = client.row(query);
    row.split(" | ").map(|number| number.parse().unwrap()).collect::<Vec<_>>().try_into().unwrap()
}

const CLAIMS: &str =
    "CREATE TABLE claim (id BIGINT PRIMARY KEY, amount DOUBLE PRECISION, p DOUBLE PRECISION, is_due BOOLEAN UNCERTAIN);
    INSERT INTO claim (id, amount, p) SELECT n, 100, 0.1 FROM generate_series(1, 100) s (n);
    CREATE FACTOR odds AS SELECT ln(p / (1 - p)) FROM claim WHERE is_due";

#[test]
fn the_mean_of_a_sum_misses_no_rare_amount() {
    let mut client = Client::in_memory();
    client.run(CLAIMS);
    client.run("INSERT INTO claim VALUES (0, 1e9, 1e-5, NULL), (101, 7, 0.5, true), (102, NULL, 0.5, NULL)");
    client.run("CREATE TABLE share (id BIGINT); INSERT INTO share VALUES (0), (0), (1), (101)");
    let mut assert_computed = |aggregate: &str, rest: &str, truth: f64| {
        let query = format!("SELECT expected({aggregate}), expected_error({aggregate}) FROM claim {rest}");
        let [mean, error] = numbers(&mut client, &query);
        assert!((mean / truth - 1.0).abs() < 1e-5 && error == 0.0, "{query}: {mean} ± {error}");
    };
    assert_computed("sum(amount)", "WHERE is_due", 11_007.0);
    assert_computed("sum(amount) FILTER (WHERE is_due)", "", 11_007.0);
    assert_computed("sum(CAST(amount AS NUMERIC))", "WHERE is_due", 11_007.0);
    assert_computed("sum(CAST(amount AS BIGINT))", "WHERE is_due", 11_007.0);
    assert_computed("count(*)", "WHERE is_due", 11.50001);
    assert_computed("count(amount)", "WHERE is_due", 11.00001);
    assert_computed("sum(amount)", "JOIN share ON share.id = claim.id WHERE is_due", 20_017.0);
    let by_group = "SELECT id, expected(sum(amount)) AS mean FROM claim WHERE is_due GROUP BY id";
    let [id, mean] = numbers(&mut client, &format!("{by_group} ORDER BY mean DESC LIMIT 1"));
    assert!(id == 0.0 && (mean - 1e4).abs() < 0.1, "{id}: {mean}");
}

#[test]
fn a_sampled_mean_owns_up_to_amounts_that_no_world_held() {
    let mut client = Client::in_memory();
    client.run(CLAIMS);
    client.run(
        "INSERT INTO claim VALUES (0, 1e12, 1e-8, NULL), (101, 1e15, 0.5, false);
         CREATE TABLE policy (id BIGINT PRIMARY KEY, is_void BOOLEAN UNCERTAIN);
         INSERT INTO policy (id) SELECT id FROM claim; SET worlds = 2048",
    );
    let joined = "JOIN policy USING (id) WHERE is_due AND NOT is_void";
    let unless = "WHERE is_due AND NOT EXISTS (SELECT 1 FROM policy WHERE policy.id = claim.id AND is_void)";
    for (aggregate, rest, truth) in [
        ("sum(amount)", joined, 5500.0),
        ("sum(amount)", unless, 5500.0),
        ("sum(CAST(amount AS BIGINT))", joined, 5500.0),
        ("sum(CAST(amount AS NUMERIC)) / 100", joined, 55.0),
        ("sum(DISTINCT amount)", "WHERE is_due", 10_100.0),
        ("sum(amount)", "WHERE is_due HAVING count(*) > 0", 11_000.0),
        ("sum(amount) FILTER (WHERE id = 0)", joined, 5000.0),
        ("avg(amount)", "WHERE is_due", 1090.0),
        ("avg(CAST(amount AS BIGINT))", "WHERE is_due", 1090.0),
        ("max(amount)", "WHERE is_due", 10_100.0),
        ("min(-amount)", "WHERE is_due", -10_100.0),
    ] {
        let query = format!("SELECT expected({aggregate}), expected_error({aggregate}) FROM claim {rest}");
        let [mean, error] = numbers(&mut client, &query);
        assert!((mean - truth).abs() < error && error < 1e9, "{query}: {mean} ± {error}");
        assert_eq!(client.run(&query).converged, Some(false), "{query}");
    }
    // An amount counts only where it could go.
    for aggregate in ["min(amount)", "sum(amount) FILTER (WHERE id > 0)", "sum(1 / amount) / nullif(count(*), 0)"] {
        assert_eq!(client.run(&format!("SELECT expected({aggregate}) FROM claim {joined}")).converged, Some(true));
    }
    let by_half = format!("SELECT id % 2, expected_error(sum(amount)) FROM claim {joined} GROUP BY 1 ORDER BY 1");
    let errors: Vec<f64> = client.run(&by_half).rows.iter().map(|row| row[1].parse().unwrap()).collect();
    assert!(errors[0] > 1e8 && errors[1] < 10.0, "{errors:?}");

    // One row among many moves an average little.
    client.run("CREATE TABLE many (id BIGINT PRIMARY KEY, x BOOLEAN UNCERTAIN)");
    client.run("INSERT INTO many (id) SELECT generate_series(1, 2000)");
    assert_eq!(client.run("SELECT expected(avg(1.0::float8 / id)) FROM many WHERE x").converged, Some(true));

    // Left to itself, sampling goes on until the amount shows.
    client.run("UPDATE claim SET p = 2e-4 WHERE id = 0; RESET worlds");
    let query = format!("SELECT expected(sum(amount)), expected_error(sum(amount)) FROM claim {joined}");
    let [mean, error] = numbers(&mut client, &query);
    assert!(mean > 1e6 && (mean - 1e8).abs() < 4.0 * error, "{mean} ± {error}");
}

/// The truth must lie within the error of an answer that says it has not converged.
#[track_caller]
fn assert_owns_up(client: &mut Client, aggregate: &str, rest: &str, truth: f64) {
    let query = format!("SELECT expected({aggregate}), expected_error({aggregate}) FROM {rest}");
    let reply = client.run(&query);
    let [mean, error] = [0, 1].map(|column| reply.rows[0][column].parse::<f64>().unwrap());
    assert!(reply.converged == Some(false) && (mean - truth).abs() < error, "{query}: {reply:?}");
}

#[test]
fn a_rare_amount_counts_whatever_the_plan_does_with_it() {
    let mut client = Client::in_memory();
    client.run(CLAIMS);
    client.run("INSERT INTO claim VALUES (0, 1e12, 1e-8, NULL); SET worlds = 1024");
    let due = "claim WHERE is_due";
    let by_ten = "(SELECT sum(amount) AS s FROM claim WHERE is_due GROUP BY id / 10) tens";
    let ranked = "(SELECT amount, rank() OVER (ORDER BY amount DESC, id) AS place FROM claim WHERE is_due) r";
    // With the amount there are about eleven rows, and their deviation is 1e12 / √11.
    for (aggregate, rest, truth) in [
        ("max(amount) - min(amount)", due, 1e4),
        ("stddev(amount)", due, 3e3),
        ("sum(amount) * count(*)", due, 1.2e5),
        ("sum(s)", by_ten, 11_000.0),
        ("max(s)", by_ten, 10_260.0),
        ("sum(amount)", &format!("{ranked} WHERE place = 1"), 10_100.0),
        ("max((SELECT sum(amount) FROM claim WHERE is_due))", "claim WHERE id = 1", 11_000.0),
    ] {
        assert_owns_up(&mut client, aggregate, rest, truth);
    }
    // A few worlds that hold it tell little more than none.
    client.run("UPDATE claim SET p = 2e-3 WHERE id = 0; SET worlds = 4096");
    let spread = "SELECT expected(max(amount) - min(amount)) FROM claim WHERE is_due";
    let seldom = client.run(spread);
    assert!(seldom.rows[0][0] != "0.0" && seldom.converged == Some(false), "{seldom:?}");
    client.run("RESET worlds");
    let [mean] = numbers(&mut client, spread);
    assert!((mean / 2e9 - 1.0).abs() < 0.4 && client.run(spread).converged == Some(true), "{mean}");

    client.run("DELETE FROM claim WHERE id = 0; UPDATE claim SET amount = id; SET worlds = 1024");
    for (aggregate, rest) in [("max(amount) - min(amount)", due), ("stddev(amount)", due), ("max(s)", by_ten)] {
        assert_eq!(client.run(&format!("SELECT expected({aggregate}) FROM {rest}")).converged, Some(true));
    }
}

#[test]
fn a_rare_cell_counts_with_all_the_rows_that_it_brings() {
    let mut client = coins(
        20,
        "CREATE FACTOR rare AS SELECT ln(2e-5) FROM coin WHERE id = 1 AND heads; SET worlds = 1024;
         CREATE TABLE bet AS SELECT CASE WHEN n <= 20 THEN n ELSE 1 END AS coin, n % 3 AS stake FROM generate_series(1, 50019) s (n)",
    );
    let won = "bet JOIN coin a ON a.id = bet.coin JOIN coin b ON b.id = 20 WHERE a.heads AND b.heads";
    let all_or_none = "bet WHERE coin > 1 OR (SELECT heads FROM coin WHERE id = 1)";
    assert_owns_up(&mut client, "count(*)", won, 5.5);
    assert_owns_up(&mut client, "sum(stake)", won, 6.0);
    assert_owns_up(&mut client, "count(*)", all_or_none, 20.0);
    client.run("DROP FACTOR rare");
    assert_eq!(client.run(&format!("SELECT expected(count(*)) FROM {won}")).converged, Some(true));
}

#[test]
fn a_rare_amount_counts_among_many_cells_values_or_members() {
    let mut client = coins(
        20_000,
        "CREATE FACTOR rare AS SELECT CASE WHEN id % 10 = 0 THEN -25 ELSE -3 END FROM coin WHERE heads;
         CREATE TABLE die (id BIGINT PRIMARY KEY, face BIGINT UNCERTAIN (SELECT * FROM generate_series(1, 1500)));
         INSERT INTO die VALUES (1, NULL); CREATE FACTOR worn AS SELECT -10 FROM die WHERE face = 1400;
         CREATE TABLE m (id BIGINT PRIMARY KEY, revenue BIGINT, entity BIGINT UNCERTAIN CLUSTER);
         INSERT INTO m (id, revenue) VALUES (1, 1), (2, 1), (3, 1e9);
         CREATE FACTOR apart AS SELECT -15 FROM m a, m b WHERE a.id = 1 AND b.id = 3 AND a.entity = b.entity;
         SET worlds = 1024",
    );
    assert_owns_up(&mut client, "max(CASE id % 10 WHEN 0 THEN 1e12 ELSE 1 END)", "coin WHERE heads", 27_777.0);
    assert_owns_up(&mut client, "max(CASE face WHEN 1400 THEN 1e12 ELSE 1 END)", "die", 30_288.0);
    assert_owns_up(&mut client, "sum(b.revenue)", "m a JOIN m b USING (entity) WHERE a.id = 1", 205.0);

    let by_group =
        "SELECT id / 100, expected_error(max(CASE id WHEN 5000 THEN 1e12 ELSE 1 END)) AS e FROM coin WHERE heads
                    GROUP BY 1 ORDER BY e DESC LIMIT 2";
    let worst = client.run(by_group).rows;
    let errors = [0, 1].map(|row| worst[row][1].parse::<f64>().unwrap());
    assert!(worst[0][0] == "50" && errors[0] > 1e8 && errors[1] < 0.01, "{worst:?}");

    // Many small amounts that are each unlikely are no outlier.
    let [error] = numbers(&mut client, "SELECT expected_error(sum(2) + 0) FROM coin WHERE heads");
    let truth = 2.0 * (18_000.0 * 0.0474 * 0.9526 / 1024f64).sqrt();
    assert!((error / truth - 1.0).abs() < 0.1, "{error} for {truth}");
}

#[test]
fn a_mean_that_fails_in_an_unlikely_world_has_not_converged() {
    let mut client = coins(1, "CREATE FACTOR sure AS SELECT 30 FROM coin WHERE heads");
    let reply = client.run("SELECT expected(max(1 / heads::int)) FROM coin");
    assert_eq!((&*reply.rows[0][0], reply.converged), ("1.0", Some(false)));
}

#[test]
fn a_mean_over_few_worlds_has_not_converged() {
    let mut client = Client::in_memory();
    client.run(
        "CREATE TABLE t (id BIGINT PRIMARY KEY, x BOOLEAN UNCERTAIN); INSERT INTO t (id) SELECT * FROM generate_series(0, 39);
         CREATE FACTOR rare AS SELECT -6.0 FROM t WHERE x",
    );
    let mean = "avg(CAST(id % 2 * 100 AS DOUBLE PRECISION))";
    let query = format!("SELECT expected({mean}), expected_error({mean}) FROM t WHERE x GROUP BY id / 2");
    let reply = client.run(&query);
    assert_eq!((reply.rows.len(), reply.converged), (20, Some(true)));
    for row in reply.rows {
        let [mean, error] = [0, 1].map(|column| row[column].parse::<f64>().unwrap());
        assert!(error <= 2.0 && (mean - 50.0).abs() < 4.0 * error, "{mean} ± {error}");
    }
    client.run("SET worlds = 1024");
    assert_eq!(client.run(&query).converged, Some(false));
}

#[test]
fn tiny_probabilities_are_computed_to_six_digits() {
    let mut client = coins(1000, "CREATE FACTOR rare AS SELECT ln(4e-7) FROM coin WHERE heads; SET tolerance = 0.01");
    let [total] = numbers(&mut client, "SELECT sum(probability) FROM (SELECT id, probability FROM coin WHERE heads) a");
    assert!((total / 4e-4 - 1.0).abs() < 1e-5, "{total}");
}

#[test]
fn a_huge_negative_weight_means_never_and_a_huge_positive_one_is_refused() {
    let factor =
        "CREATE FACTOR n AS SELECT CASE count(*) WHEN 1 THEN -1e20 WHEN 2 THEN 1.0 ELSE 0.0 END FROM coin WHERE heads";
    let mut client = coins(4, factor);
    let answer = client.probabilities("SELECT count(*) FROM coin WHERE heads");
    let ((two, error), weight) = (answer["2"], 6.0 * 1f64.exp());
    assert!(!answer.contains_key("1") && (two - weight / (weight + 6.0)).abs() < 4.0 * error, "{answer:?}");
    for factor in ["1e308 FROM coin WHERE heads", "1e20 FROM coin WHERE heads HAVING count(*) = 2"] {
        assert!(client.error(&format!("CREATE FACTOR huge AS SELECT {factor}")).message.contains("gives the weight"));
    }
    client.run(
        "CREATE TABLE m (id BIGINT PRIMARY KEY, entity BIGINT UNCERTAIN CLUSTER); INSERT INTO m (id) VALUES (1), (2), (3);
         CREATE FACTOR pairs AS SELECT CASE b.id WHEN 2 THEN -1e20 ELSE 1.0 END FROM m a, m b
           WHERE a.id = 1 AND b.id > 1 AND a.entity = b.entity",
    );
    let (together, error) =
        client.probabilities("SELECT b.id FROM m a, m b WHERE a.id = 1 AND a.entity = b.entity")["3"];
    assert!((together - 1f64.exp() / (1f64.exp() + 2.0)).abs() < 4.0 * error, "{together} ± {error}");
}

#[test]
fn a_component_with_no_known_world_fails_only_those_who_read_it() {
    let mut client = coins(
        1,
        "CREATE TABLE guest (id BIGINT PRIMARY KEY, seat BIGINT UNCERTAIN (SELECT * FROM generate_series(1, 14)));
         CREATE FACTOR apart AS SELECT ln(0) FROM guest a, guest b WHERE a.id < b.id AND a.seat = b.seat;
         INSERT INTO guest (id) SELECT * FROM generate_series(1, 15); SET time_budget = 0",
    );
    for _ in 0..2 {
        assert_eq!(client.run("SELECT count(*) FROM coin WHERE heads").converged, Some(true));
        assert!(client.error("SELECT count(*) FROM guest WHERE seat = 1").message.contains("no world was found"));
    }
}

#[test]
fn a_search_that_is_tried_again_leaves_no_worlds_behind() {
    let mut client = Client::in_memory();
    client.run(
        "CREATE TABLE m (id BIGINT PRIMARY KEY, entity BIGINT UNCERTAIN CLUSTER);
         INSERT INTO m (id) SELECT * FROM generate_series(1, 84);
         ALTER TABLE m ALTER entity CLUSTER ALONG (SELECT id, id + 1 FROM m WHERE id < 84);
         CREATE ASSERTION twos CHECK (NOT EXISTS (SELECT 1 FROM m GROUP BY entity HAVING count(*) <> 2));
         SET worlds = 4096; SET time_budget = 2; SET seed = 1",
    );
    match client.try_run("SELECT count(*) FROM m a JOIN m b ON a.entity = b.entity AND a.id = b.id") {
        Ok(reply) => assert_eq!(reply.rows.iter().map(|row| &row[0]).collect::<Vec<_>>(), ["84"]),
        Err(error) => assert!(error.message.contains("no world was found"), "{error:?}"),
    }
}

#[test]
fn a_computed_mean_counts_each_row_of_evidence() {
    let mut client = coins(100, "UPDATE coin SET heads = true WHERE id > 50");
    assert_eq!(client.row("SELECT round(n) FROM (SELECT expected(count(*)) AS n FROM coin WHERE heads) a"), "75.0");
    assert_eq!(client.row("SELECT round(n) FROM (SELECT expected(sum(2)) AS n FROM coin WHERE heads) a"), "150.0");
}

#[test]
fn a_rare_amount_is_not_missed_within_an_expression_of_an_extreme() {
    let mut client =
        coins(60, "CREATE FACTOR rare AS SELECT -14.0 FROM coin WHERE id = 1 AND heads; SET worlds = 1024");
    let largest = "max(CASE id WHEN 1 THEN 1e9::float8 ELSE 1 END)";
    for statistic in [format!("coalesce({largest}, 0)"), format!("{largest} / 100"), format!("count(*) - {largest}")] {
        let sql = format!("SELECT e > 1000 FROM (SELECT expected_error({statistic}) AS e FROM coin WHERE heads) a");
        assert_eq!(client.row(&sql), "true", "{statistic}");
    }
}
