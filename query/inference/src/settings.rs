//! How precise an answer should be, and how it is sampled.

use std::ops::RangeInclusive;
use std::str::FromStr;
use std::time::Duration;

use marginalia_planner::Evaluation;
use marginalia_sampler::{Options, Proposal};
use marginalia_base::{Code, Result};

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
}

impl Default for Settings {
    fn default() -> Self {
        let (worlds, seed, sampler, evaluation) = Default::default();
        Settings { tolerance: 0.02, worlds, time_budget: Duration::from_secs(60), seed, sampler, evaluation }
    }
}

impl Settings {
    pub const NAMES: &[&str] =
        &["tolerance", "worlds", "time_budget", "seed", "chains", "thinning", "burn_in", "proposal", "evaluation"];

    /// The fewest worlds that a sampled answer rests on.
    pub(crate) fn least_worlds(&self) -> u64 {
        self.worlds.unwrap_or((0.25 / self.tolerance.powi(2)).ceil() as u64)
    }

    pub fn set(&mut self, name: &str, value: &str) -> Result<()> {
        let text = value.trim().to_lowercase();
        let invalid = |allowed: String| {
            Code::INVALID_PARAMETER_VALUE
                .error(format!("invalid value for {name}: \"{value}\""))
                .with_hint(format!("It is {allowed}."))
        };
        match name {
            "tolerance" => number(&text, 0.0001..=1.0).map(|tolerance| self.tolerance = tolerance),
            "time_budget" => {
                number(&text, 0.0..=1e9).map(|seconds| self.time_budget = Duration::from_secs_f64(seconds))
            }
            "worlds" => optional(&text, 1..=1_000_000_000).map(|worlds| self.worlds = worlds),
            "seed" => optional(&text, i128::from(i64::MIN)..=u64::MAX.into())
                .map(|seed| self.seed = seed.map(|seed| seed as u64)),
            "chains" => optional(&text, 1..=1024).map(|chains| self.sampler.chains = chains),
            "thinning" => optional(&text, 1..=1_000_000_000).map(|steps| self.sampler.thinning = steps),
            "burn_in" => optional(&text, 0..=1_000_000_000).map(|steps| self.sampler.burn_in = steps),
            "proposal" => choice(&text, &PROPOSALS).map(|proposal| self.sampler.proposal = proposal),
            "evaluation" => choice(&text, &EVALUATIONS).map(|evaluation| self.evaluation = evaluation),
            _ => {
                return Err(Code::UNDEFINED_OBJECT
                    .error(format!("there is no setting \"{name}\""))
                    .suggest(name, Self::NAMES));
            }
        }
        .map_err(invalid)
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
            _ => return None,
        })
    }
}

/// The error says what is allowed.
fn number<T: FromStr + PartialOrd + ToString>(text: &str, range: RangeInclusive<T>) -> Result<T, String> {
    let allowed = || format!("a number from {} to {}", range.start().to_string(), range.end().to_string());
    text.parse().ok().filter(|value| range.contains(value)).ok_or_else(allowed)
}

fn optional<T: FromStr + PartialOrd + ToString>(text: &str, range: RangeInclusive<T>) -> Result<Option<T>, String> {
    match text {
        "auto" | "none" | "null" => Ok(None),
        _ => number(text, range).map(Some).map_err(|allowed| allowed.replace("a number", "auto, or a whole number")),
    }
}

fn choice<T: Copy>(text: &str, choices: &[(&str, T)]) -> Result<T, String> {
    let allowed = || format!("one of {}", choices.iter().map(|(name, _)| *name).collect::<Vec<_>>().join(", "));
    choices.iter().find(|(name, _)| *name == text).map(|(_, value)| *value).ok_or_else(allowed)
}
