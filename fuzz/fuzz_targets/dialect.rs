//! Any text parses or is refused, and the text that a definition keeps parses on its own.

#![no_main]

use marginalia_dialect::{self as dialect, Definition, Statement};
use marginalia_schema::FactorKind;

libfuzzer_sys::fuzz_target!(|text: &str| {
    for statement in dialect::parse(text).unwrap_or_default() {
        let Statement::Define(definition) = statement else { continue };
        match *definition {
            Definition::CreateFactor { sql, kind: FactorKind::Assertion, .. } => {
                dialect::parse_expression(&sql).expect("an assertion's condition parses");
            }
            Definition::CreateFactor { sql, .. } | Definition::CreateView { sql, .. } => {
                dialect::parse_query(&sql).expect("a kept query parses");
            }
            _ => {}
        }
    }
});
