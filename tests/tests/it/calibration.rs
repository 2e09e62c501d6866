//! Intervals against the truth, on data from a model that differs in known ways from the one that the database has.

use itertools::Itertools;
use marginalia_tests::Client;
use rand::seq::index;
use rand::{RngExt, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus as Random;

fn normal(random: &mut Random) -> f64 {
    (0..12).map(|_| random.random::<f64>()).sum::<f64>() - 6.0
}

fn softmax(scores: [f64; 3]) -> [f64; 3] {
    scores.map(|score| score.exp() / scores.iter().map(|score| score.exp()).sum::<f64>())
}

/// Rows of three classes in `item`, whose `gold` no model sees. The classifier is too sure, misses class 0, and errs
/// differently in each `outlet`. With `lean`, it does so in each document of ten rows too.
fn classified(rows: usize, lean: Option<f64>, random: &mut Random) -> Client {
    let (mut items, mut guesses, mut own) = (Vec::new(), Vec::new(), [0.0; 3]);
    for id in 0..rows {
        let (document, scores) = (id / 10, [(); 3].map(|()| 1.5 * normal(random)));
        own = if id % 10 == 0 { [(); 3].map(|()| lean.unwrap_or(0.0) * normal(random)) } else { own };
        let biases = [0.7, [-0.3, 0.0, 0.4][document % 3], 0.0];
        let (truth, chance) =
            (softmax([0, 1, 2].map(|at| 0.7 * scores[at] + biases[at] + own[at])), random.random::<f64>());
        let gold = usize::from(chance > truth[0]) + usize::from(chance > truth[0] + truth[1]);
        items.push(format!("({id}, {document}, {}, {gold})", document % 3));
        guesses
            .extend(softmax(scores).iter().enumerate().map(|(value, p)| format!("({id}, {value}, {p:.6e}::float8)")));
    }
    let (mut client, document) = (Client::in_memory(), if lean.is_some() { "doc_id" } else { "page" });
    client.run(&format!(
        "CREATE TABLE item (id INT PRIMARY KEY, {document} INT, outlet INT, gold INT, class INT UNCERTAIN (0, 1, 2));
         CREATE TABLE guess (id INT, value INT, p DOUBLE PRECISION);
         INSERT INTO item VALUES {}; INSERT INTO guess VALUES {};
         CREATE MODEL m ON item (class) USING scores WITH (source = 'guess')",
        items.join(", "),
        guesses.join(", ")
    ));
    client
}

/// For each group and class, whether the 90% interval holds the true count.
fn held(client: &mut Client, group: &str) -> Vec<bool> {
    let sql = format!(
        "SELECT coalesce(truth, 0) BETWEEN n_low AND n_high
         FROM (SELECT {group} AS g, class, estimate(count(*)) AS n FROM item GROUP BY 1, 2) answer
         LEFT JOIN (SELECT {group} AS g, gold AS class, count(*) AS truth FROM item GROUP BY 1, 2) gold USING (g, class)"
    );
    client.rows(&sql).iter().map(|row| row == "true").collect()
}

#[track_caller]
fn assert_share(held: &[bool], shares: std::ops::Range<f64>) {
    let share = held.iter().filter(|&&held| held).count() as f64 / held.len() as f64;
    assert!(shares.contains(&share), "{share} of {} held the truth", held.len());
}

fn calibrate(client: &mut Client, unit: &str, (units, sampled): (usize, usize), random: &mut Random) {
    let sample = index::sample(random, units, sampled).iter().join(", ");
    client.run(&format!("CALIBRATE item SET class = gold WHERE {unit} IN ({sample})"));
}

#[test]
fn intervals_from_a_sample_of_rows_hold_the_truth_as_often_as_they_say() {
    let random = &mut Random::seed_from_u64(1);
    let (mut totals, mut groups, mut uncalibrated) = (Vec::new(), Vec::new(), Vec::new());
    for _ in 0..4 {
        let mut client = classified(1500, None, random);
        for _ in 0..12 {
            calibrate(&mut client, "id", (1500, 120), random);
            totals.extend(held(&mut client, "id * 0"));
            groups.extend(held(&mut client, "outlet"));
        }
        client.run("SET model_error = off");
        uncalibrated.extend(held(&mut client, "id * 0"));
    }
    assert_share(&totals, 0.82..0.97);
    assert_share(&groups, 0.82..0.97);
    assert_share(&uncalibrated, 0.0..0.4);
}

#[test]
fn intervals_from_a_sample_of_documents_hold_for_totals_and_for_each_document() {
    let random = &mut Random::seed_from_u64(2);
    let (mut totals, mut documents) = (Vec::new(), Vec::new());
    for _ in 0..4 {
        let mut client = classified(1500, Some(1.0), random);
        for _ in 0..10 {
            calibrate(&mut client, "doc_id", (150, 25), random);
            totals.extend(held(&mut client, "id * 0"));
            documents.extend(held(&mut client, "doc_id"));
        }
    }
    assert_share(&totals, 0.82..0.97);
    // A closed interval of small counts holds more than its level.
    assert_share(&documents, 0.88..0.98);
}

#[test]
fn training_calibrates_by_itself() {
    let random = &mut Random::seed_from_u64(3);
    let mut totals = Vec::new();
    for _ in 0..4 {
        let mut client = classified(2000, Some(1.0), random);
        client.run(
            "DROP MODEL m; CREATE LEARNED FACTOR bias AS SELECT class FROM item;
             CREATE LEARNED FACTOR sharp TIMES x AS SELECT ln(p) AS x FROM item JOIN guess USING (id) WHERE class = value",
        );
        for _ in 0..15 {
            let sample = index::sample(random, 200, 25).iter().join(", ");
            client.run(&format!("TRAIN item SET class = gold WHERE doc_id IN ({sample}) WITH (force = true)"));
            totals.extend(held(&mut client, "id * 0"));
        }
        assert_eq!(client.run("SELECT class FROM item").calibration, Some("training"));
    }
    assert_share(&totals, 0.8..0.98);
}

#[test]
fn an_answer_says_what_it_rests_on_and_a_view_agrees_with_its_query() {
    let random = &mut Random::seed_from_u64(4);
    let (mut client, query) =
        (classified(600, None, random), "SELECT estimate(count(*)) AS n FROM item WHERE class = 0");
    let width = |client: &mut Client, from: &str| {
        client.row(&format!("SELECT n_high - n_low FROM {from} a")).parse::<f64>().unwrap()
    };
    client.run(&format!("CREATE MATERIALIZED VIEW total AS {query}"));
    let assumed = width(&mut client, "total");
    assert_eq!(client.run("SELECT * FROM total").calibration, Some("assumed"));

    calibrate(&mut client, "id", (600, 200), random);
    let given = format!("{query} GIVEN (SELECT class = 1 FROM item WHERE id = 3)");
    for sql in [query, &given, "SELECT * FROM total", "SELECT * FROM marginals('item', 'class')"] {
        assert_eq!(client.run(sql).calibration, Some("sample"), "{sql}");
    }
    let (of_view, of_query) = (width(&mut client, "total"), width(&mut client, &format!("({query})")));
    assert!(of_view < assumed / 2.0 && (of_view / of_query - 1.0).abs() < 0.15, "{assumed}, {of_view}, {of_query}");

    client.run("SET model_error = off");
    assert_eq!(client.run(query).calibration, None);
    assert!(width(&mut client, &format!("({query})")) < 0.75 * of_query);
}

#[test]
fn review_chooses_the_cells_that_the_answer_hangs_on() {
    let mut client = Client::in_memory();
    client.run(
        "CREATE TABLE deal (id INT PRIMARY KEY, amount INT, odds FLOAT, won BOOLEAN UNCERTAIN);
         INSERT INTO deal VALUES (1, 10, 1), (2, 1000, 0.1), (3, 300, 1), (4, 0, 1), (5, 5000, 1);
         UPDATE deal SET won = true WHERE id = 5;
         CREATE FACTOR chance AS SELECT ln(odds) FROM deal WHERE won",
    );
    let reply = client.run("SELECT key, gain FROM review($$SELECT sum(amount) FROM deal WHERE won$$) LIMIT 2");
    let by_key =
        |key: &str| format!("SELECT * FROM review($$SELECT {key}, count(*) FROM deal WHERE won GROUP BY id$$)");
    assert_eq!(client.rows(&by_key("id * 1000")), client.rows(&by_key("id")));
    let of_average =
        |statistic: &str| format!("SELECT * FROM review($$SELECT {statistic}(avg(amount)) FROM deal WHERE won$$)");
    assert_eq!(client.rows(&of_average("estimate")), client.rows(&of_average("expected")));
    // The variance of an amount that is there with the probability p is amount² p (1 - p).
    for (row, (key, variance)) in reply.rows.iter().zip_eq([("2", 1e6 * 10.0 / 121.0), ("3", 9e4 / 4.0)]) {
        assert!(row[0] == key && (row[1].parse::<f64>().unwrap() / variance - 1.0).abs() < 0.15, "{row:?}");
    }
}

#[test]
fn a_sample_that_shows_no_doubt_or_one_value_alone_still_calibrates() {
    for (weight, truth) in
        [("0", "'a'"), ("40", "'a'"), ("40", "'b'"), ("40", "CASE kind WHEN 0 THEN 'a' ELSE 'c' END")]
    {
        let mut client = Client::in_memory();
        client.run(&format!(
            "CREATE TABLE t (id INT PRIMARY KEY, doc_id INT, kind INT, v TEXT UNCERTAIN ('a', 'b', 'c', 'd'));
             INSERT INTO t SELECT n, n / 5, n % 3 FROM generate_series(0, 499) n;
             CREATE FACTOR f AS SELECT {weight}::float8 FROM t WHERE v = 'a';
             CALIBRATE t SET v = {truth} WHERE doc_id < 40"
        ));
        let near = format!(
            "SELECT abs(n - truth) < 40 FROM (SELECT expected(count(*)) AS n FROM t WHERE v = 'a') a,
             (SELECT count(*) AS truth FROM t WHERE {truth} = 'a') b"
        );
        assert_eq!(client.row(&near), "true", "{weight}, {truth}");
    }
}

#[test]
fn a_model_that_rules_out_the_truth_is_not_calibrated() {
    let mut client = Client::in_memory();
    client.run(
        "CREATE TABLE t (id INT PRIMARY KEY, v BOOLEAN UNCERTAIN); INSERT INTO t SELECT generate_series(1, 300);
         CREATE FACTOR f AS SELECT 1e9 FROM t WHERE v",
    );
    for truth in ["id % 4 > 0", "id > 1"] {
        assert!(client.error(&format!("CALIBRATE t SET v = {truth} WHERE id <= 100")).message.contains("rules out"));
    }
}

#[test]
fn a_value_that_the_sample_lacks_may_still_be_there() {
    let mut client = Client::in_memory();
    client.run(
        "CREATE TABLE t (id INT PRIMARY KEY, v BOOLEAN UNCERTAIN); INSERT INTO t SELECT generate_series(1, 2000);
         CREATE FACTOR f AS SELECT ln(1e-6) FROM t WHERE v; CALIBRATE t SET v = false WHERE id <= 200",
    );
    // Jeffreys' interval for none of 200 ends at 19 of 2,000.
    let high: f64 = client.row("SELECT n_high FROM (SELECT estimate(count(*)) AS n FROM t WHERE v) a").parse().unwrap();
    assert!((10.0..40.0).contains(&high), "{high}");
    assert!(client.run("DROP FACTOR f").notices[0].contains("is dropped"));
}

/// 600 pairs of rows, each of which may be one thing. The model's log odds are `sharpness` times the true ones, less `bias`.
fn paired(bias: f64, sharpness: f64, random: &mut Random) -> Client {
    let pair = |first: usize| {
        let odds = 2.0 * normal(random);
        let is_apart = random.random::<f64>() > softmax([odds, 0.0, f64::NEG_INFINITY])[0];
        format!(
            "({first}, {first}, {}), ({}, {}, 0)",
            sharpness * odds - bias,
            first + 1,
            first + usize::from(is_apart)
        )
    };
    let mut client = Client::in_memory();
    client.run(&format!(
        "CREATE TABLE r (id INT PRIMARY KEY, truth INT, odds FLOAT8, entity INT UNCERTAIN CLUSTER); INSERT INTO r VALUES {};
         ALTER TABLE r ALTER entity CLUSTER ALONG (SELECT id, id + 1 FROM r WHERE id % 2 = 0);
         CREATE FACTOR alike AS SELECT a.odds FROM r a JOIN r b ON b.id = a.id + 1 WHERE a.entity = b.entity",
        (0..1200).step_by(2).map(pair).join(", ")
    ));
    client
}

#[test]
fn intervals_of_the_number_of_clusters_hold_the_truth_as_often_as_they_say() {
    let (random, mut held) = (&mut Random::seed_from_u64(20), Vec::new());
    let answer = "SELECT things BETWEEN n_low AND n_high, n_high - n_low < 100
         FROM (SELECT estimate(count(DISTINCT entity)) AS n FROM r) a, (SELECT count(DISTINCT truth) AS things FROM r) b";
    for (bias, sharpness) in [(1.5, 1.0), (-1.5, 1.0), (2.0, 2.0)] {
        let mut client = paired(bias, sharpness, random);
        assert_eq!(client.row(answer), "false | true");
        for _ in 0..20 {
            client.run(&format!(
                "CALIBRATE r SET entity = truth WHERE id IN ({})",
                index::sample(random, 1200, 150).iter().join(", ")
            ));
            let reply = client.run(answer);
            assert_eq!((reply.calibration, &*reply.rows[0][1]), (Some("sample"), "true"));
            held.push(reply.rows[0][0] == "true");
        }
    }
    assert_share(&held, 0.8..0.99);
}

#[test]
fn a_standing_rule_counts_in_the_fit_and_verdicts_on_the_sample_do_not() {
    for judged in ["true", "id < 120"] {
        let mut client = Client::in_memory();
        client.run(&format!(
            "CREATE TABLE r (id INT PRIMARY KEY, truth INT, entity INT UNCERTAIN CLUSTER);
             INSERT INTO r SELECT i, i - (i % 4 = 3)::int FROM generate_series(0, 399) g (i);
             ALTER TABLE r ALTER entity CLUSTER ALONG (SELECT id, id + 1 FROM r WHERE id % 2 = 0);
             CREATE FACTOR alike AS SELECT 3 FROM r a JOIN r b ON b.id = a.id + 1 WHERE a.entity = b.entity;
             CREATE TABLE apart AS SELECT id FROM r WHERE id % 4 = 0 AND {judged};
             CREATE ASSERTION parted CHECK (NOT EXISTS (
               SELECT FROM apart p JOIN r a ON a.id = p.id JOIN r b ON b.id = p.id + 1 WHERE a.entity = b.entity));
             CALIBRATE r SET entity = truth WHERE id < 120"
        ));
        let count = client.run("SELECT estimate(count(DISTINCT entity)) FROM r");
        let mean: f64 = count.rows[0][0].parse().unwrap();
        // There are 300. Without a rule, each pair that no verdict parts is a copy as often as in the sample: half the time.
        let expected = if judged == "true" { 300.0 } else { 315.0 };
        assert!((mean - expected).abs() < 8.0, "{judged}: {:?}", count.rows);
    }
}

#[test]
fn a_sample_of_clusters_needs_the_true_values_of_its_likely_copies() {
    let mut client = paired(-20.0, 1.0, &mut Random::seed_from_u64(21));
    for (rest, fault) in [
        ("nullif(truth, 0) WHERE id < 50", "(id = 0) is selected, and has no true value"),
        ("CASE WHEN id <> 51 THEN truth END WHERE id < 51", "(id = 51) is likely one with a sampled row"),
        ("truth WHERE id < 50 WITH (by = 'odds')", "has no groups"),
        ("truth WHERE id < 3", "at least 5"),
        ("id WHERE id < 400", "rules out the number of clusters"),
    ] {
        let error = client.error(&format!(
            "CREATE FACTOR sure AS SELECT -200 FROM r GROUP BY entity; CALIBRATE r SET entity = {rest}"
        ));
        assert!(error.message.contains(fault), "{rest}: {error:?}");
    }
}

#[test]
fn other_weights_drop_the_calibration_of_clusters() {
    let mut client = paired(1.5, 1.0, &mut Random::seed_from_u64(22));
    client.run("CALIBRATE r SET entity = truth WHERE id IN (SELECT id FROM audit('r', 100))");
    let count = "SELECT estimate(count(DISTINCT entity)) FROM r";
    assert_eq!(client.run(&format!("INSERT INTO r VALUES (1200, 1200, 0); {count}")).calibration, Some("sample"));
    assert!(client.run("CREATE FACTOR fewer AS SELECT -1 FROM r GROUP BY entity").notices[0].contains("is dropped"));
    assert_eq!(client.run(count).calibration, None);
}
