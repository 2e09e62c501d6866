//! Runs the examples of every page of the manual.
//!
//! A page's blocks tagged `sql` run in order, in one session on a new database, which is the demo's if the page says
//! `<!-- examples: demo -->`. A block tagged `sql fails` must be refused, and one tagged `sql sketch` is not run.

use std::path::Path;

use crate::harness::Server;

/// Each fenced block's tag, first line and text.
fn blocks(page: &str) -> Vec<(&str, usize, String)> {
    let (mut blocks, mut lines) = (Vec::new(), page.lines().map(str::trim_start).zip(1..));
    while let Some((tag, line)) = lines.find_map(|(text, line)| Some((text.strip_prefix("```")?, line))) {
        let text: Vec<_> = lines.by_ref().map(|(text, _)| text).take_while(|&text| text != "```").collect();
        blocks.push((tag.trim(), line, text.join("\n")));
    }
    blocks
}

/// How many examples ran, and what is wrong with them.
fn check(path: &Path) -> (usize, Vec<String>) {
    let page = std::fs::read_to_string(path).unwrap();
    let mut examples = blocks(&page);
    examples.retain(|(tag, ..)| ["sql", "sql fails"].contains(tag));
    if examples.is_empty() {
        return (0, Vec::new());
    }
    let server = Server::with(&[if page.contains("<!-- examples: demo -->") { "demo" } else { "serve" }]);
    let mut client = server.postgres();
    let fault = |(tag, line, sql): &(&str, usize, String)| {
        let fault = match (client.batch_execute(sql), *tag == "sql fails") {
            (Ok(()), false) => return None,
            (Err(error), true) if error.code().is_some_and(|code| !code.code().starts_with("XX")) => return None,
            (Ok(()), true) => "this should be refused".to_owned(),
            (Err(error), _) => error.as_db_error().map_or(error.to_string(), ToString::to_string),
        };
        Some(format!("{}:{line}: {fault}", path.display()))
    };
    (examples.len(), examples.iter().filter_map(fault).collect())
}

#[test]
fn the_manuals_examples_run() {
    let files = walkdir::WalkDir::new(Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name("docs")).sort_by_file_name();
    let pages = files.into_iter().map(|file| file.unwrap().into_path());
    let (counts, faults): (Vec<_>, Vec<_>) =
        pages.filter(|path| path.extension().is_some_and(|it| it == "md")).map(|page| check(&page)).unzip();
    assert!(counts.iter().sum::<usize>() > 0, "no example was found");
    assert!(faults.concat().is_empty(), "\n{}", faults.concat().join("\n"));
}
