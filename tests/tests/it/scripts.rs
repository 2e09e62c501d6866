//! Runs each of `tests/scripts/*.slt`, or those whose name holds `$SCRIPT`.

use std::fs;

use marginalia_tests::script;

#[test]
fn scripts_give_their_recorded_results() {
    let wanted = std::env::var("SCRIPT").unwrap_or_default();
    let (mut ran, mut faults) = (0, Vec::new());
    for entry in fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/scripts")).unwrap() {
        let path = entry.unwrap().path();
        let name = path.file_name().unwrap().to_string_lossy();
        if name.ends_with(".slt") && name.contains(&wanted) {
            ran += 1;
            faults.extend(script::run(&fs::read_to_string(&path).unwrap()).iter().map(|it| format!("{name}:{it}")));
        }
    }
    assert!(ran > 0, "no script's name holds {wanted:?}");
    assert!(faults.is_empty(), "\n{}\n", faults.join("\n\n"));
}

#[test]
fn the_runner_reports_each_wrong_expectation() {
    let wrong = [
        "query\nSELECT 1\n----\n2",
        "query\nSELECT 1",
        "query within 0.01\nSELECT 0.5\n----\n~0.52",
        "statement ok\nSELECT nothing",
        "statement ok SELECT 2\nSELECT 1",
        "statement error 42601\nSELECT 1",
        "statement error 22012\nSELEC",
        "statement notice hello\nSELECT 1",
    ];
    assert_eq!(script::run(&wrong.join("\n\n")).len(), wrong.len());
}
