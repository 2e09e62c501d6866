//! The options of `CREATE MODEL`, of which `TRAIN MODEL` may override those of training.

use std::fmt::Display;
use std::ops::RangeInclusive;
use std::str::FromStr;

use marginalia_neural::relations::Options;
use marginalia_base::{Code, Result};

use crate::request::option;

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

/// Of two options of one name, the first counts.
pub struct Settings(pub Vec<(String, String)>);

impl Settings {
    pub fn overridden(given: &[(String, String)], by: &[(String, String)]) -> Result<Self> {
        if let Some((name, _)) = by.iter().find(|(name, _)| !OF_TRAINING.contains(&name.as_str())) {
            let error = Code::INVALID_PARAMETER_VALUE.error(format!("TRAIN MODEL has no option \"{name}\""));
            return Err(error
                .with_hint(format!("Its options are {}.", OF_TRAINING.join(", ")))
                .suggest(name, OF_TRAINING));
        }
        Ok(Settings([by, given].concat()))
    }

    pub fn text(&self, name: &str) -> Option<&str> {
        option(&self.0, name)
    }

    /// `None` for the convolutions.
    pub fn encoder(&self) -> Option<&str> {
        Some(self.text("encoder").unwrap_or(ENCODER)).filter(|name| !name.eq_ignore_ascii_case(CONVOLUTIONS))
    }

    pub fn relations(&self) -> Result<Option<usize>> {
        self.number("relations", RELATIONS)
    }

    pub fn training(&self, relations: usize) -> Result<Options<'_>> {
        let word_vectors = self.text("word_vectors");
        if word_vectors.is_some() && self.encoder().is_some() {
            let error = Code::INVALID_PARAMETER_VALUE.error("a pretrained encoder has word vectors of its own");
            return Err(error.with_hint(format!("Create the model WITH (encoder = '{CONVOLUTIONS}').")));
        }
        Ok(Options {
            relations,
            word_vectors,
            skewness: self.number("skewness", 0.0..=1000.0)?.unwrap_or(0.01),
            distance: self.number("distance", 0.0..=1000.0)?.unwrap_or(0.02),
            negatives: self.number("negatives", 0..=100)?.unwrap_or(5),
            dimensions: self.number("dimensions", 1..=100)?.unwrap_or(10),
            epochs: self.number("epochs", 1..=10_000)?,
            seed: self.number("seed", 0..=u64::MAX)?.unwrap_or(0),
        })
    }

    fn number<T: FromStr + PartialOrd + Display>(&self, name: &str, range: RangeInclusive<T>) -> Result<Option<T>> {
        let parse = |text: &str| {
            text.parse().ok().filter(|number| range.contains(number)).ok_or_else(|| {
                let kind = if "0.5".parse::<T>().is_ok() { "a number" } else { "an integer" };
                let message = format!("{name} must be {kind} from {} to {}, not {text}", range.start(), range.end());
                Code::INVALID_PARAMETER_VALUE.error(message)
            })
        };
        self.text(name).map(parse).transpose()
    }
}
