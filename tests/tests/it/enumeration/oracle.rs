//! Exact answers, from an engine that shares no code with ours.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;
use rusqlite::Connection;
use rusqlite::types::Value;

/// The probability of each row.
pub type Exact = BTreeMap<Vec<String>, f64>;

/// A row's values, with numbers in one spelling.
pub fn key(values: &[String]) -> Vec<String> {
    values
        .iter()
        .map(|value| value.parse::<f64>().map_or(value.clone(), |number| format!("{:.6}", number + 0.0)))
        .collect()
}

pub struct Oracle(Connection);

impl Oracle {
    pub fn new(data: &str) -> Self {
        let schema = "CREATE TABLE token (tok_id INT, doc_id INT, string TEXT, size INT, label TEXT);
                      CREATE TABLE doc (doc_id INT, topic TEXT, spam INT, long INT);
                      CREATE TABLE score (string TEXT, label TEXT, weight REAL);";
        Oracle::of(&format!("{schema} {data}"))
    }

    pub fn of(script: &str) -> Self {
        let sqlite = Connection::open_in_memory().unwrap();
        sqlite.execute_batch(script).unwrap();
        Oracle(sqlite)
    }

    pub fn answers(&self, factors: &[String], queries: &[String]) -> Vec<Exact> {
        let columns = [
            ("token", "tok_id", "label", &["'O'", "'PER'", "'ORG'"][..]),
            ("doc", "doc_id", "spam", &["false", "true"]),
            ("doc", "doc_id", "long", &["false", "true"]),
        ];
        let cells = columns.iter().flat_map(|&(table, key, column, values)| {
            let rows = self.rows(&format!("SELECT {key} FROM {table} WHERE {column} IS NULL")).into_iter();
            rows.map(move |row| {
                values
                    .iter()
                    .map(|value| format!("UPDATE {table} SET {column} = {value} WHERE {key} = {}", row[0]))
                    .collect_vec()
            })
        });
        self.over(cells.collect_vec().into_iter().multi_cartesian_product().map(|it| it.join(";")), factors, queries)
    }

    /// Each world is the statements that bring it about.
    pub fn over(&self, worlds: impl Iterator<Item = String>, factors: &[String], queries: &[String]) -> Vec<Exact> {
        let (mut answers, mut total) = (vec![Exact::new(); queries.len()], 0.0);
        for world in worlds {
            self.0.execute_batch(&world).unwrap();
            let weights = factors.iter().flat_map(|factor| self.rows(factor));
            let weight = weights.map(|row| row[0].parse().unwrap_or(0.0)).sum::<f64>().exp();
            total += weight;
            for (answer, query) in answers.iter_mut().zip(queries) {
                let rows: BTreeSet<Vec<String>> = self.rows(query).iter().map(|row| key(row)).collect();
                rows.into_iter().for_each(|row| *answer.entry(row).or_default() += weight);
            }
        }
        answers.iter_mut().flat_map(Exact::values_mut).for_each(|weight| *weight /= total);
        answers
    }

    fn rows(&self, sql: &str) -> Vec<Vec<String>> {
        let mut statement = self.0.prepare_cached(sql).unwrap_or_else(|error| panic!("{sql}: {error}"));
        let width = statement.column_count();
        let text = |value| match value {
            Value::Integer(number) => number.to_string(),
            Value::Real(number) => number.to_string(),
            Value::Text(text) => text,
            Value::Null | Value::Blob(_) => "NULL".to_string(),
        };
        let rows = statement.query_map([], |row| (0..width).map(|column| row.get(column).map(text)).collect());
        rows.unwrap().map(Result::unwrap).collect()
    }
}
