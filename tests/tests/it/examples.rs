//! The scripts of `examples/`, against their exact answers.

use itertools::{Itertools, iproduct};
use marginalia_base::Format;
use marginalia_database::Load;
use marginalia_tests::Client;

#[track_caller]
fn assert_answer(script: &str, exact: &[(&str, f64)]) {
    let answer = Client::in_memory().probabilities(&format!("SET tolerance = 0.002; {script}"));
    assert_eq!(answer.len(), exact.len(), "{answer:?}");
    for (row, truth) in exact {
        let (estimate, error) = answer[*row];
        assert!((estimate - truth).abs() < 4.0 * error + 2e-6, "{row}: {estimate} ± {error}, and exactly {truth}");
    }
}

#[test]
fn smokers() {
    let (mut total, mut anna, mut bob) = (0.0, 0.0, 0.0);
    for (anna_smokes, chris_smokes, anna_ill, bob_ill) in
        iproduct!([false, true], [false, true], [false, true], [false, true])
    {
        let cancer = [!anna_smokes || anna_ill, bob_ill, !chris_smokes];
        let friends = [anna_smokes, true, !chris_smokes || anna_smokes, !anna_smokes || chris_smokes];
        let holding = |rules: &[bool]| rules.iter().filter(|&&holds| holds).count() as f64;
        let weight = (5.0 * holding(&cancer) + 2.0 * holding(&friends)).exp();
        total += weight;
        anna += weight * f64::from(anna_ill);
        bob += weight * f64::from(bob_ill);
    }
    assert_answer(include_str!("../../../examples/smokers.sql"), &[("Anna", anna / total), ("Bob", bob / total)]);
}

#[test]
fn sprinkler() {
    let (both, rain_alone, sprinkler_alone) = (0.2 * 0.01 * 0.99, 0.2 * 0.99 * 0.8, 0.8 * 0.4 * 0.9);
    let monday = (both + rain_alone) / (both + rain_alone + sprinkler_alone);
    let exact = [("Monday", monday), ("Tuesday", both / (both + sprinkler_alone)), ("Wednesday", 0.2)];
    assert_answer(include_str!("../../../examples/sprinkler.sql"), &exact);
}

#[test]
fn cleaning() {
    assert_answer(
        include_str!("../../../examples/cleaning.sql"),
        &[("1", 0.2), ("2", 0.2), ("3", 0.8), ("4", 0.5), ("5", 0.5)],
    );
}

#[test]
fn customers() {
    let answer = Client::in_memory().probabilities(include_str!("../../../examples/customers.sql"));
    // Three records repeat others beyond doubt, and a few more may.
    let likely: f64 = ["11", "12", "13"].iter().filter_map(|count| Some(answer.get(*count)?.0)).sum();
    assert!(likely > 0.8 && answer.len() > 1, "{answer:?}");
}

#[test]
fn citations() {
    let answer = Client::in_memory().probabilities(include_str!("../../../examples/citations.sql"));
    assert!(answer.iter().all(|(pair, (probability, _))| (*probability > 0.5) == (pair == "9 | 10")), "{answer:?}");
    assert!(answer.contains_key("9 | 10"), "{answer:?}");
}

#[test]
fn articles() {
    let (_folder, mut client) = crate::pretrained::with_sentences(&[]);
    let load = Load { create: true, key: vec!["id".to_owned()], ..Load::new("article", Format::Csv) };
    client.load(&load, "id,date,body\n1,2020-05-01,Ada Byron left Oslo left Byron\n").unwrap();
    let script = include_str!("../../../examples/articles.sql").replace("dslim/distilbert-NER", "tiny");
    let first_of_each_year = |rows: Vec<Vec<String>>| {
        let firsts = rows.iter().unique_by(|row| &row[0]);
        firsts.map(|row| format!("{} {} {:.0}", row[0], row[1], row[2].parse::<f64>().unwrap())).collect_vec()
    };
    assert_eq!(first_of_each_year(client.run(&script).rows), ["2020 Ada Byron 2"]);

    client.run("INSERT INTO article VALUES (2, '2021-01-01', 'left Ada Byron left')");
    let query = script.trim_end().rsplit(';').nth(1).unwrap();
    assert_eq!(first_of_each_year(client.run(query).rows), ["2020 Ada Byron 2", "2021 Ada Byron 1"]);
}
