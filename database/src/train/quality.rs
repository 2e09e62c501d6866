//! How well weights foretell true values that they were not fitted to, and whether new weights are worse than old.

use std::fmt;

use itertools::Itertools;
use marginalia_sampler::learn::{Method, Prediction};

/// About the least that one batch of worlds can measure. It also keeps one wrong label from deciding.
const LEAST_PROBABILITY: f32 = 1e-3;
/// A loss counts as larger only by this many standard errors, and by this much in all.
const STANDARD_ERRORS: f64 = 3.0;
const LEAST_LOSS: f64 = 5.0;

/// Of one true value.
#[derive(Clone, Copy)]
pub struct Loss {
    pub log: f32,
    pub is_wrong: bool,
}

impl From<Prediction> for Loss {
    fn from(Prediction { probability, is_right, .. }: Prediction) -> Loss {
        Loss { log: probability.clamp(LEAST_PROBABILITY, 1.0).recip().ln(), is_wrong: !is_right }
    }
}

/// The losses of the same true values under the old weights, if that is fair, and under the new.
pub struct Comparison {
    before: Option<Vec<Loss>>,
    after: Vec<Loss>,
}

impl Comparison {
    /// `None` if nothing was held out.
    pub fn new(before: Option<Vec<Option<Loss>>>, after: &[Option<Loss>]) -> Option<Comparison> {
        let pairs = before.into_iter().flatten().zip(after).filter_map(|(before, &after)| before.zip(after));
        let (before, paired): (Vec<Loss>, Vec<Loss>) = pairs.unzip();
        if !before.is_empty() {
            return Some(Comparison { before: Some(before), after: paired });
        }
        let after = after.iter().flatten().copied().collect_vec();
        (!after.is_empty()).then_some(Comparison { before: None, after })
    }

    /// Whether the new weights err no less often, and their loss is larger by more than chance and by a share `margin`.
    /// SampleRank does not aim at probabilities, so its loss is its errors.
    pub fn is_worse(&self, method: Method, margin: f64) -> bool {
        let Some(before) = &self.before else { return false };
        let loss = |it: &Loss| if method == Method::SampleRank { f64::from(it.is_wrong) } else { f64::from(it.log) };
        let rises = before.iter().zip(&self.after).map(|(before, after)| loss(after) - loss(before)).collect_vec();
        let rise: f64 = rises.iter().sum();
        let variance: f64 = rises.iter().map(|it| (it - rise / rises.len() as f64).powi(2)).sum();
        let allowed = (margin * before.iter().map(loss).sum::<f64>()).max(STANDARD_ERRORS * variance.sqrt());
        rise > allowed.max(LEAST_LOSS) && errors(&self.after) >= errors(before)
    }
}

pub fn log_loss<'a>(losses: impl IntoIterator<Item = &'a Loss>) -> f64 {
    losses.into_iter().map(|loss| f64::from(loss.log)).sum()
}

fn errors(losses: &[Loss]) -> usize {
    losses.iter().filter(|loss| loss.is_wrong).count()
}

impl fmt::Display for Comparison {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let count = self.after.len();
        let describe = |losses: &[Loss]| {
            let (wrong, log_loss) = (errors(losses) as f64 / count as f64, log_loss(losses) / count as f64);
            format!("{:.1}% wrong, log loss {log_loss:.3}", 100.0 * wrong)
        };
        write!(formatter, "on {count} held-out true values: ")?;
        match &self.before {
            Some(before) => write!(formatter, "{} before; {} after", describe(before), describe(&self.after)),
            None => write!(formatter, "{}", describe(&self.after)),
        }
    }
}
