//! The `WITH` clause of `TRAIN`.

use std::str::FromStr;

use marginalia_dialect as dialect;
use marginalia_sampler::learn::{Loops, Method, Options};
use marginalia_base::{Code, Result};

const NAMES: [&str; 6] = ["method", "l2", "iterations", "tolerance", "loops", "seed"];

pub fn parse(given: &dialect::Options, seed: Option<u64>) -> Result<Options> {
    let is_samplerank = given.iter().any(|(name, value)| name == "method" && value.eq_ignore_ascii_case("samplerank"));
    let (method, most_steps) = if is_samplerank { (Method::SampleRank, 10) } else { (Method::Likelihood, 200) };
    let mut options =
        Options { method, l2: 0.1, most_steps, tolerance: 1e-3, loops: Loops::Auto, seed: seed.unwrap_or(0) };
    for (name, value) in given {
        let invalid =
            |wanted: &str| Code::INVALID_PARAMETER_VALUE.error(format!("{name} must be {wanted}, not {value}"));
        let amount =
            || number(value, |amount| (0.0..=1e9).contains(amount)).ok_or_else(|| invalid("a number from 0 to 1e9"));
        match (name.as_str(), value.to_lowercase().as_str()) {
            ("method", "likelihood" | "samplerank") => {}
            ("method", _) => return Err(invalid("'likelihood' or 'samplerank'")),
            ("l2", _) => options.l2 = amount()?,
            ("tolerance", _) => options.tolerance = amount()?,
            ("iterations", _) => {
                options.most_steps = number(value, |&steps| steps > 0).ok_or_else(|| invalid("a positive integer"))?
            }
            ("seed", _) => options.seed = number(value, |_| true).ok_or_else(|| invalid("an integer from 0"))?,
            ("loops", "auto") => options.loops = Loops::Auto,
            ("loops", "sampled") => options.loops = Loops::Sampled,
            ("loops", "propagated") => options.loops = Loops::Propagated,
            ("loops", _) => return Err(invalid("'auto', 'sampled' or 'propagated'")),
            _ => {
                let error = Code::INVALID_PARAMETER_VALUE.error(format!("TRAIN has no option \"{name}\""));
                return Err(error.with_hint(format!("Its options are {}.", NAMES.join(", "))).suggest(name, NAMES));
            }
        }
    }
    Ok(options)
}

fn number<T: FromStr>(text: &str, is_valid: impl Fn(&T) -> bool) -> Option<T> {
    text.parse().ok().filter(is_valid)
}
