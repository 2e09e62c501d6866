//! Answers against every possible world of small random databases, enumerated in SQLite.

mod clusters;
mod oracle;
mod random_sql;

use itertools::Itertools;
use marginalia_tests::Client;
use rand::SeedableRng;
use rand_xoshiro::Xoshiro256PlusPlus;

use self::oracle::{Exact, Oracle};
pub use self::random_sql::RandomSql;

const TOLERANCE: f64 = 0.01;

/// `MARGINALIA_CASES=500` tries more.
fn cases(usual: u64) -> u64 {
    std::env::var("MARGINALIA_CASES").map_or(usual, |cases| cases.parse().unwrap())
}

pub fn random_sql(seed: u64) -> RandomSql {
    RandomSql(Xoshiro256PlusPlus::seed_from_u64(seed))
}

/// Checks an answer, and notes for each doubtful row whether it is within two standard errors.
fn compare(client: &mut Client, query: &str, exact: &Exact, covered: &mut Vec<bool>) -> Result<(), String> {
    let reply = client
        .try_run(&format!("SELECT *, probability, std_error FROM ({query}) q"))
        .map_err(|error| format!("{error:?}"))?;
    assert_eq!(reply.converged, Some(true), "{query}");
    let mut unseen = exact.clone();
    for row in &reply.rows {
        let [values @ .., estimate, error] = &row[..] else { unreachable!() };
        let (estimate, error): (f64, f64) = (estimate.parse().unwrap(), error.parse().unwrap());
        let truth = unseen.remove(&oracle::key(values)).ok_or(format!("{values:?} is in no world, or listed twice"))?;
        if (estimate - truth).abs() > 5.0 * error + 1e-9 || error > TOLERANCE {
            return Err(format!("{values:?} has {estimate} ± {error}, and exactly {truth}"));
        }
        covered.extend((0.05..0.95).contains(&truth).then_some((estimate - truth).abs() <= 2.0 * error));
    }
    unseen.into_iter().find(|(_, truth)| *truth > TOLERANCE).map_or(Ok(()), |row| Err(format!("{row:?} is missing")))
}

/// Returns the share of estimates within two standard errors.
fn check(
    seeds: std::ops::Range<u64>,
    settings: &str,
    queries: usize,
    factors: fn(&mut RandomSql) -> Vec<String>,
) -> f64 {
    let (mut covered, mut faults) = (Vec::new(), Vec::new());
    for seed in seeds {
        let mut random = random_sql(seed);
        let (data, factors) = (random.data(), factors(&mut random));
        let queries: Vec<String> = (0..queries).map(|_| random.relation(2)).collect();
        let mut client = Client::in_memory();
        client.run(&format!("{}; {data}; SET tolerance = {TOLERANCE}; {settings}", RandomSql::SCHEMA));
        for (number, factor) in factors.iter().enumerate() {
            client.run(&format!("CREATE FACTOR f{number} AS {factor}"));
        }
        for (number, (query, exact)) in queries.iter().zip(Oracle::new(&data).answers(&factors, &queries)).enumerate() {
            client.run(&format!("SET seed = {number}"));
            if let Err(fault) = compare(&mut client, query, &exact, &mut covered) {
                faults.push(format!("seed {seed}: {fault}\n  query: {query}\n  factors: {factors:?}"));
            }
        }
    }
    assert!(faults.is_empty(), "{} faults:\n{}", faults.len(), faults.iter().take(6).join("\n"));
    covered.iter().filter(|&&within| within).count() as f64 / covered.len() as f64
}

#[test]
fn random_queries_match_enumeration() {
    let coverage = check(0..cases(12), "", 12, |random| (0..3).map(|_| random.table_factor(1.5)).collect());
    assert!((0.9..0.99).contains(&coverage), "{coverage}");
}

#[test]
fn random_factors_match_enumeration() {
    check(1000..1000 + cases(40), "", 3, |random| vec![random.any_factor(), random.any_factor()]);
}

#[test]
fn pairs_that_a_certain_table_weighs_match_enumeration() {
    check(4000..4000 + cases(8), "", 3, |random| {
        let pairs = "token a JOIN token b ON a.string = b.string AND a.tok_id < b.tok_id JOIN score s";
        // Several scores match a group, and only the last two of these joins are on the group.
        let on = random.pick(&["s.weight < a.size", "s.string = b.string", "s.string <> a.string AND s.label <> 'O'"]);
        let weight = random.pick(&["s.weight", "0.4"]);
        vec![format!("SELECT {weight} FROM {pairs} ON {on} WHERE a.label = b.label AND a.label <> 'O'")]
    });
}

#[test]
fn errors_are_honest_for_single_site_chains_on_sticky_models() {
    for proposal in ["gibbs", "metropolis"] {
        let settings = format!("SET proposal = {proposal}");
        let coverage =
            check(2000..2000 + cases(12), &settings, 8, |random| (0..4).map(|_| random.table_factor(2.5)).collect());
        assert!((0.9..0.99).contains(&coverage), "{proposal}: {coverage}");
    }
}

#[test]
fn naive_evaluation_matches_enumeration() {
    check(3000..3002, "SET evaluation = naive", 3, |random| vec![random.table_factor(1.5)]);
}
