//! How precise an answer should be, and how it is sampled.

use std::fmt::Display;
use std::ops::RangeInclusive;
use std::str::FromStr;
use std::time::{Duration, Instant};

use marginalia_base::{Code, Control, Result, parse_choice, parse_flag, parse_number};
use marginalia_planner::Evaluation;
use marginalia_sampler::calibration::ModelError;
use marginalia_sampler::{Options, Proposal};
use marginalia_worlds::{Budget, Source};

const PROPOSALS: [(&str, Proposal); 3] =
    [("auto", Proposal::Auto), ("gibbs", Proposal::Gibbs), ("metropolis", Proposal::Metropolis)];
const EVALUATIONS: [(&str, Evaluation); 2] = [("incremental", Evaluation::Incremental), ("naive", Evaluation::Naive)];

#[derive(Clone, Debug, PartialEq)]
pub struct Settings {
    pub tolerance: f64,
    pub worlds: Option<u64>,
    pub time_budget: Duration,
    pub seed: Option<u64>,
    pub sampler: Options,
    pub evaluation: Evaluation,
    pub model_error: ModelError,
}

impl Default for Settings {
    fn default() -> Self {
        let (worlds, seed, sampler, evaluation, model_error) = Default::default();
        Settings {
            tolerance: 0.02,
            worlds,
            time_budget: Duration::from_secs(60),
            seed,
            sampler,
            evaluation,
            model_error,
        }
    }
}

impl Settings {
    pub const NAMES: &[&str] = &[
        "tolerance",
        "worlds",
        "time_budget",
        "seed",
        "chains",
        "thinning",
        "burn_in",
        "proposal",
        "evaluation",
        "model_error",
    ];

    /// The fewest worlds that a sampled answer rests on.
    pub(crate) fn least_worlds(&self) -> u64 {
        self.worlds.unwrap_or((0.25 / self.tolerance.powi(2)).ceil() as u64)
    }

    /// The time budget, from now.
    pub(crate) fn budget<'a>(&self, control: &'a Control) -> Budget<'a> {
        Budget { control, deadline: Instant::now() + self.time_budget }
    }

    pub(crate) fn source(&self) -> Source {
        Source { seed: self.seed, options: self.sampler, model_error: self.model_error }
    }

    pub fn set(&mut self, name: &str, text: &str) -> Result<()> {
        match name {
            "tolerance" => self.tolerance = parse_number(name, text, 0.0001..=1.0)?,
            "time_budget" => self.time_budget = Duration::from_secs_f64(parse_number(name, text, 0.0..=1e9)?),
            "worlds" => self.worlds = optional(name, text, 1..=1_000_000_000)?,
            "seed" => self.seed = optional(name, text, i128::from(i64::MIN)..=u64::MAX.into())?.map(|seed| seed as u64),
            "chains" => self.sampler.chains = optional(name, text, 1..=1024)?,
            "thinning" => self.sampler.thinning = optional(name, text, 1..=1_000_000_000)?,
            "burn_in" => self.sampler.burn_in = optional(name, text, 0..=1_000_000_000)?,
            "proposal" => self.sampler.proposal = parse_choice(name, text, &PROPOSALS)?,
            "evaluation" => self.evaluation = parse_choice(name, text, &EVALUATIONS)?,
            "model_error" => self.model_error = if parse_flag(name, text)? { ModelError::On } else { ModelError::Off },
            _ => {
                let error = Code::UNDEFINED_OBJECT.error(format!("there is no setting \"{name}\""));
                return Err(error.suggest(name, Self::NAMES));
            }
        }
        Ok(())
    }

    pub fn get(&self, name: &str) -> Option<String> {
        let or = |value: Option<u64>, unset: &str| value.map_or(unset.to_string(), |value| value.to_string());
        Some(match name {
            "tolerance" => self.tolerance.to_string(),
            "time_budget" => self.time_budget.as_secs_f64().to_string(),
            "worlds" => or(self.worlds, "none"),
            "seed" => or(self.seed, "none"),
            "chains" => or(self.sampler.chains.map(u64::from), "auto"),
            "thinning" => or(self.sampler.thinning.map(u64::from), "auto"),
            "burn_in" => or(self.sampler.burn_in.map(u64::from), "auto"),
            "proposal" => PROPOSALS.iter().find(|(_, own)| *own == self.sampler.proposal)?.0.to_string(),
            "evaluation" => EVALUATIONS.iter().find(|(_, own)| *own == self.evaluation)?.0.to_string(),
            "model_error" => if self.model_error == ModelError::Off { "off" } else { "on" }.to_string(),
            _ => return None,
        })
    }
}

fn optional<T: FromStr + PartialOrd + Display>(name: &str, text: &str, range: RangeInclusive<T>) -> Result<Option<T>> {
    if matches!(&*text.trim().to_lowercase(), "auto" | "none" | "null") {
        return Ok(None);
    }
    parse_number(name, text, range).map(Some).map_err(|error| error.with_hint("It may also be auto."))
}
