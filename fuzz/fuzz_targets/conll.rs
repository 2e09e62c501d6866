//! Any bytes are read as CoNLL or refused, and the tokens that come out are numbered without gaps.

#![no_main]

use arrow::array::AsArray;
use arrow::datatypes::Int64Type;
use marginalia_base::{Control, Format};
use marginalia_formats::infer;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Ok(table) = infer(&Format::Conll, bytes, None, &Default::default(), &Control::default()) else { return };
    let numbers = table.batches.iter().flat_map(|batch| batch["tok_id"].as_primitive::<Int64Type>());
    assert!(numbers.zip(0..).all(|(number, expected)| number == Some(expected)));
});
