//! Runs SQL scripts with recorded results, in the style of sqllogictest. Blank lines separate the records:
//!
//! ```text
//! statement ok                    the SQL below must succeed
//! statement ok UPDATE 3           ... with this tag
//! statement notice skipping       ... with a notice or a warning that holds these words
//! statement error 23505 (id)      it must fail with this SQLSTATE, and these words in its message or hint
//! query rowsort names within 0.1  its rows follow `----`, with ` | ` between values; each option may be left out
//! connection name                 go on in this session; one named `reader` has that role
//! restart                         close the database and open its folder again
//! ```
//!
//! `rowsort` sorts the rows as text, and `names` makes the columns' names the first row. An expected `*` matches any
//! value, and `~0.7` any number `within` that of it, or else within four standard errors of that probability.
//! A line that starts with `#` is a comment.

use std::collections::BTreeMap;

use marginalia_base::{BATCH_WORLDS, Result};
use marginalia_database::{Database, Role};

use crate::{Client, Reply, options};

/// Four standard errors of a probability in one batch of worlds, and at least the rounding of a recorded result.
fn default_tolerance(probability: f64) -> f64 {
    f64::max(4.0 * (probability * (1.0 - probability) / BATCH_WORLDS as f64).sqrt(), 0.01)
}

/// Runs a script on a new data folder, and returns what went wrong, each fault after its line's number.
pub fn run(script: &str) -> Vec<String> {
    let folder = tempfile::tempdir().expect("a temporary folder");
    let open = || Database::open(folder.path(), options()).expect("the folder opens");
    let (mut database, mut clients, mut connection) = (open(), BTreeMap::new(), "");
    let mut faults = Vec::new();
    let lines: Vec<(usize, &str)> = (1..).zip(script.lines()).filter(|(_, line)| !line.starts_with('#')).collect();
    for record in lines.split(|(_, line)| line.trim().is_empty()) {
        let [(number, head), body @ ..] = record else { continue };
        let body: Vec<&str> = body.iter().map(|(_, line)| *line).collect();
        match head.split_whitespace().collect::<Vec<_>>()[..] {
            ["connection", name] if body.is_empty() => connection = name,
            ["restart"] if body.is_empty() => {
                clients.clear();
                database.stop();
                database = open();
            }
            ref words => {
                let role = if connection == "reader" { Role::Reader } else { Role::Owner };
                let client = clients.entry(connection).or_insert_with(|| Client::new(&database, role));
                let mut parts = body.splitn(2, |line| *line == "----");
                let (sql, rows) = (parts.next().unwrap_or_default().join("\n"), parts.next().unwrap_or_default());
                faults.extend(
                    compare(words, rows, client.try_run(&sql)).map(|got| format!("{number}: {head}\n{sql}\n{got}")),
                );
            }
        }
    }
    faults
}

/// What happened, if it is not what the record expects.
fn compare(head: &[&str], expected: &[&str], outcome: Result<Reply>) -> Option<String> {
    match (head, outcome) {
        (["statement", "error", code, words @ ..], Err(error)) => {
            let text = format!("{error} {}", error.hint.as_deref().unwrap_or_default());
            (error.code.0 != *code || !text.contains(&words.join(" "))).then(|| format!("gave {} {text}", error.code.0))
        }
        (_, Err(error)) => Some(format!("failed with {} {error}", error.code.0)),
        (["statement", "ok", tag @ ..], Ok(reply)) => {
            (!tag.is_empty() && reply.tag != tag.join(" ")).then(|| format!("gave the tag {}", reply.tag))
        }
        (["statement", "notice", words @ ..], Ok(Reply { notices, .. })) => {
            (!notices.iter().any(|notice| notice.contains(&words.join(" ")))).then(|| format!("gave {notices:?}"))
        }
        (["query", options @ ..], Ok(reply)) => compare_rows(options, expected, reply),
        (_, Ok(reply)) => Some(format!("gave {reply:?}")),
    }
}

fn compare_rows(options: &[&str], expected: &[&str], mut reply: Reply) -> Option<String> {
    let within = options.iter().skip_while(|option| **option != "within").nth(1);
    let tolerance = |wanted| within.map_or(default_tolerance(wanted), |number| number.parse().expect("a tolerance"));
    if options.contains(&"rowsort") {
        reply.rows.sort();
    }
    if options.contains(&"names") {
        reply.rows.insert(0, reply.columns);
    }
    let same_value =
        |(got, wanted): (&String, &str)| match (got.parse::<f64>(), wanted.strip_prefix('~').map(str::parse::<f64>)) {
            (Ok(got), Some(Ok(wanted))) => (got - wanted).abs() <= tolerance(wanted),
            _ => wanted == "*" || got.trim() == wanted,
        };
    let same_row = |(got, wanted): (&Vec<String>, &&str)| {
        let wanted: Vec<&str> = wanted.split('|').map(str::trim).collect();
        got.len() == wanted.len() && got.iter().zip(wanted).all(same_value)
    };
    let same = reply.rows.len() == expected.len() && reply.rows.iter().zip(expected).all(same_row);
    (!same).then(|| format!("gave\n{}", reply.rows.iter().map(|row| row.join(" | ")).collect::<Vec<_>>().join("\n")))
}
