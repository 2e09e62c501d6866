//! Cluster columns against every partition of a few rows.

use itertools::Itertools;
use marginalia_tests::Client;

use super::oracle::Oracle;
use super::{TOLERANCE, compare};

/// The keys are not in the order of the rows.
const ROWS: [(u32, &str, &str); 8] = [
    (30, "Ann", "web"),
    (10, "Anna", "shop"),
    (20, "Ann", "shop"),
    (50, "Bob", "web"),
    (40, "Bobby", "web"),
    (60, "Bob", "shop"),
    (80, "Cy", "web"),
    (70, "Cy", "shop"),
];
const CANDIDATES: [(u32, u32); 8] = [(10, 20), (20, 30), (30, 10), (30, 40), (50, 40), (50, 60), (70, 80), (10, 99)];
const PAIRS: &str = "FROM m a JOIN m b ON a.id < b.id";
const QUERIES: [&str; 5] = [
    "SELECT id, entity FROM m",
    "SELECT count(DISTINCT entity) FROM m",
    "SELECT a.id AS a, b.id AS b FROM m a JOIN m b ON a.entity = b.entity AND a.id < b.id",
    "SELECT count(*), min(name) FROM m GROUP BY entity",
    "SELECT f.vip, m.entity FROM flag f JOIN m ON m.id = f.id",
];

#[derive(Default)]
struct Case {
    rows: usize,
    along: bool,
    /// Rows, and those that they are with.
    evidence: &'static [(u32, u32)],
    factors: Vec<String>,
    /// Queries that must give no row.
    forbidden: Vec<String>,
}

impl Case {
    /// For each partition, each row's key and the smallest in its cluster.
    fn partitions(&self) -> Vec<Vec<(u32, u32)>> {
        let mut all = vec![Vec::new()];
        for key in ROWS[..self.rows].iter().map(|row| row.0).sorted() {
            let extended = all.iter().flat_map(|before: &Vec<(u32, u32)>| {
                let names = before.iter().map(|row| row.1).unique().chain([key]);
                names.map(|name| [&before[..], &[(key, name)]].concat())
            });
            all = extended.collect();
        }
        all.retain(|rows| {
            let together = |a: u32, b: u32| rows.iter().any(|&(key, name)| key == a && rows.contains(&(b, name)));
            let mut reached = rows.iter().map(|row| row.1).collect_vec();
            for &(a, b) in std::iter::repeat_n(&CANDIDATES, self.rows).flatten().filter(|it| together(it.0, it.1)) {
                reached
                    .extend([a, b].into_iter().filter(|_| reached.contains(&a) || reached.contains(&b)).collect_vec());
            }
            self.evidence.iter().all(|&(a, b)| together(a, b))
                && (!self.along || rows.iter().all(|row| reached.contains(&row.0)))
        });
        all
    }

    /// Returns whether each doubtful row was within two standard errors.
    fn check(&self, proposals: &[&str]) -> Vec<bool> {
        let rows =
            ROWS[..self.rows].iter().map(|(id, name, source)| format!("({id}, '{name}', '{source}')")).join(", ");
        let script = format!(
            "CREATE TABLE m (id BIGINT PRIMARY KEY, name TEXT, source TEXT, entity BIGINT UNCERTAIN CLUSTER);
             CREATE TABLE flag (id BIGINT PRIMARY KEY, vip BOOLEAN UNCERTAIN); CREATE TABLE candidate (a BIGINT, b BIGINT);
             INSERT INTO m (id, name, source) VALUES {rows}; INSERT INTO flag (id) VALUES (20);
             INSERT INTO candidate VALUES {};",
            CANDIDATES.iter().map(|pair| format!("{pair:?}")).join(", ")
        );
        let mut client = Client::in_memory();
        client.run(&format!("{script} SET tolerance = {TOLERANCE}"));
        let along = self.along.then(|| "ALTER TABLE m ALTER entity CLUSTER ALONG (SELECT a, b FROM candidate)".into());
        let evidence = self.evidence.iter().map(|(a, b)| format!("UPDATE m SET entity = {b} WHERE id = {a}"));
        let factors = self.factors.iter().enumerate().map(|(at, sql)| format!("CREATE FACTOR f{at} AS {sql}"));
        let assertions = self.forbidden.iter().enumerate();
        let assertions = assertions.map(|(at, sql)| format!("CREATE ASSERTION a{at} CHECK (NOT EXISTS ({sql}))"));
        along.into_iter().chain(evidence).chain(factors).chain(assertions).for_each(|sql| drop(client.run(&sql)));

        let worlds = self.partitions().into_iter().cartesian_product([false, true]).map(|(rows, vip)| {
            let names = rows.iter().map(|(key, name)| format!("WHEN {key} THEN {name}")).join(" ");
            format!("UPDATE m SET entity = CASE id {names} END; UPDATE flag SET vip = '{vip}'")
        });
        let forbidden = self.forbidden.iter().map(|sql| format!("SELECT -1e4 FROM ({sql})"));
        let factors =
            self.factors.iter().map(|sql| sql.replace("f.vip", "f.vip = 'true'")).chain(forbidden).collect_vec();
        let exact = Oracle::of(&script).over(worlds, &factors, &QUERIES.map(String::from));
        let mut covered = Vec::new();
        for (proposal, (query, mut exact)) in proposals.iter().cartesian_product(QUERIES.iter().zip(exact)) {
            exact.retain(|_, probability| *probability > 0.0);
            client.run(&format!("SET proposal = {proposal}"));
            if let Err(fault) = compare(&mut client, query, &exact, &mut covered) {
                panic!("{fault}\n{query}\nunder {proposal}, along {}: {:?}", self.along, factors);
            }
        }
        covered
    }
}

fn pair_factors() -> Vec<String> {
    vec![
        format!("SELECT -0.7 {PAIRS} WHERE a.entity = b.entity"),
        format!("SELECT 0.3 * (6 - abs(length(a.name) - length(b.name))) {PAIRS} WHERE a.entity = b.entity"),
        format!("SELECT -0.8 {PAIRS} AND a.name = b.name WHERE a.entity <> b.entity"),
        "SELECT 0.4 FROM m a JOIN m b ON a.id <> b.id AND a.source = b.source AND a.entity = b.entity".into(),
        "SELECT CASE WHEN a.entity = b.entity THEN -1.0 WHEN f.vip THEN 0.9 END
         FROM flag f JOIN m a ON a.id = f.id JOIN m b ON b.id >= a.id"
            .into(),
    ]
}

fn cluster_factors() -> Vec<String> {
    [
        "SELECT 1.2 / count(*) FROM m GROUP BY entity",
        "SELECT -1.5 FROM m WHERE name <> 'Cy' GROUP BY entity, source HAVING count(*) = 2",
        "SELECT 0.6 FROM m JOIN (SELECT entity, min(name) AS name FROM m GROUP BY entity) c USING (entity, name)",
        "SELECT -0.3 * count(DISTINCT entity) FROM m",
        "SELECT 0.5 FROM m a, m b, m c WHERE a.id = 10 AND b.id = 30 AND a.entity = b.entity AND c.entity <> a.entity",
    ]
    .map(String::from)
    .into()
}

#[test]
fn with_no_factor_every_partition_is_as_likely() {
    let case = Case { rows: 8, ..Case::default() };
    assert_eq!(case.partitions().len(), 4140);
    case.check(&["auto", "gibbs"]);
}

#[test]
fn factors_and_evidence_match_enumeration_with_honest_errors() {
    let mut covered = Vec::new();
    for (along, rows) in [(false, 6), (true, 8)] {
        let all = [pair_factors(), cluster_factors()].concat();
        let forbidden = vec![format!("SELECT 1 {PAIRS} AND a.source = b.source WHERE a.entity = b.entity")];
        for factors in [pair_factors(), cluster_factors()] {
            covered.extend(Case { rows, along, factors, ..Case::default() }.check(&["auto", "gibbs"]));
        }
        covered.extend(Case { rows, along, evidence: &[(40, 10)], factors: all, ..Case::default() }.check(&["auto"]));
        covered
            .extend(Case { rows, along, evidence: &[(50, 60)], factors: pair_factors(), forbidden }.check(&["auto"]));
    }
    let coverage = covered.iter().filter(|&&within| within).count() as f64 / covered.len() as f64;
    assert!((0.9..0.99).contains(&coverage), "{coverage}");
}
