//! The demo, and the files of the console.

use serde_json::json;

use crate::harness::{Server, json, response};

#[test]
fn the_demo_is_sure_of_plain_names_and_doubts_ambiguous_ones() {
    let demo = Server::with(&["demo"]);
    let chance = |string: &str, label: &str| {
        let sql =
            format!("SELECT probability FROM token WHERE doc_id = 0 AND string = '{string}' AND label = '{label}'");
        demo.rows(&sql)[0][0].as_f64().unwrap_or_default()
    };
    assert!(chance("Chase", "PER") > 0.9);
    assert!(chance("Victoria", "LOC") > 0.9);
    assert!(chance("money", "PER") < 0.05);
    assert!(chance("Washington", "PER") > 0.1 && chance("Washington", "ORG") > 0.1);

    for view in ["people", "people_count", "balanced_documents", "near_washington"] {
        let (status, answer) = json(demo.get(&format!("/views/{view}")).call());
        assert_eq!((status, &answer["converged"]), (200, &json!(true)), "{view}");
        assert!(answer["rows"].as_array().unwrap().len() > 1, "{view}");
    }
    assert!(!demo.path("marginalia-data").exists());
}

#[test]
fn a_sample_narrows_the_demos_interval_round_a_truth_that_the_best_guess_misses() {
    let demo = Server::with(&["demo"]);
    let first =
        |sql: &str| demo.rows(sql)[0].as_array().unwrap().iter().map(|it| it.as_f64().unwrap()).collect::<Vec<_>>();
    let truth = first("SELECT count(*) FROM tweet WHERE truth = 'angry'")[0];
    let guess = first("SELECT count(*) FROM likeliest_world('tweet') WHERE mood = 'angry'")[0];
    let estimate = "SELECT estimate(count(*)) FROM tweet WHERE mood = 'angry'";
    let before = first(estimate);
    demo.rows("CALIBRATE tweet SET mood = truth WHERE id IN (SELECT id FROM audit('tweet', 300))");
    let after = first(estimate);
    assert!([&before, &after].iter().all(|it| (it[1]..=it[2]).contains(&truth)), "{truth}, {before:?}, {after:?}");
    assert!(guess < after[1] && after[2] - after[1] < (before[2] - before[1]) / 2.0, "{guess}, {before:?}, {after:?}");
    assert_eq!(json(demo.post("/sql").send_string(estimate)).1["calibration"], "sample");
}

#[test]
fn every_file_of_the_console_is_served_under_its_policy() {
    let server = Server::start();
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/console");
    for file in walkdir::WalkDir::new(folder).into_iter().map(|file| file.unwrap().into_path()) {
        let path = match file.extension().and_then(|extension| extension.to_str()) {
            Some("html") => "/".to_owned(),
            Some("js" | "css" | "svg") => format!("/console/{}", file.strip_prefix(folder).unwrap().display()),
            _ => continue,
        };
        let served = response(server.get(&path).call());
        assert!(served.header("content-security-policy").is_some_and(|it| it.contains("script-src 'self';")), "{path}");
        assert_eq!(served.into_string().unwrap(), std::fs::read_to_string(file).unwrap());
    }
}
