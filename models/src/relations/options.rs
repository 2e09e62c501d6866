//! The options of `CREATE MODEL`, of which `TRAIN MODEL` may override those of training.

use std::ops::RangeInclusive;

use marginalia_base::{Code, OptionList, Result};
use marginalia_neural::relations::Options;

/// Those of training come first.
pub const OPTIONS: [&str; 15] = [
    "word_vectors",
    "skewness",
    "distance",
    "negatives",
    "dimensions",
    "epochs",
    "seed",
    "encoder",
    "relations",
    "head",
    "tail",
    "prefix",
    "infix",
    "suffix",
    "head_first",
];
const OF_TRAINING: &[&str] = OPTIONS.split_at(7).0;
pub const RELATIONS: RangeInclusive<usize> = 2..=256;
const ENCODER: &str = "distilbert/distilbert-base-uncased";
const CONVOLUTIONS: &str = "pcnn";

pub struct Settings(pub OptionList);

impl Settings {
    pub fn overridden(given: &OptionList, by: &OptionList) -> Result<Self> {
        by.refuse_unknown("TRAIN MODEL", OF_TRAINING)?;
        Ok(Settings(by.or(given)))
    }

    /// `None` for the convolutions.
    pub fn encoder(&self) -> Option<&str> {
        Some(self.0.text("encoder").unwrap_or(ENCODER)).filter(|name| !name.eq_ignore_ascii_case(CONVOLUTIONS))
    }

    pub fn relations(&self) -> Result<Option<usize>> {
        self.0.number("relations", RELATIONS)
    }

    pub fn training(&self, relations: usize) -> Result<Options<'_>> {
        let word_vectors = self.0.text("word_vectors");
        if word_vectors.is_some() && self.encoder().is_some() {
            let error = Code::INVALID_PARAMETER_VALUE.error("a pretrained encoder has word vectors of its own");
            return Err(error.with_hint(format!("Create the model WITH (encoder = '{CONVOLUTIONS}').")));
        }
        Ok(Options {
            relations,
            word_vectors,
            skewness: self.0.number("skewness", 0.0..=1000.0)?.unwrap_or(0.01),
            distance: self.0.number("distance", 0.0..=1000.0)?.unwrap_or(0.02),
            negatives: self.0.number("negatives", 0..=100)?.unwrap_or(5),
            dimensions: self.0.number("dimensions", 1..=100)?.unwrap_or(10),
            epochs: self.0.number("epochs", 1..=10_000)?,
            seed: self.0.number("seed", 0..=u64::MAX)?.unwrap_or(0),
        })
    }
}
