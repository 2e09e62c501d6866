//! What a cluster weighs for its size.
//!
//! Odds of pairs take every record to be as likely new as any other. If the number of a record's copies is Poisson's
//! instead, each cluster also weighs the share of records that are alone. So where most things have copies, a record with
//! many gaps is likely one of them.

use crate::weights::ITERATIONS;

/// A guess that records are alone, or as Poisson has them, counts as this many.
const GUESS: f64 = 10.0;
/// A record that is alone weighs this many times as much as another cluster. A copy is left alone more often than its odds
/// say, since its weakest pairs are never compared, which would count too many things.
const ALONE: f64 = 1.5;
/// However few things have a third record, a sure match can be one.
const MOST_CROWDING: f64 = 4.0;
/// Of the records that seem to be alone, at least this share is.
const LEAST_KEPT: f64 = 0.3;

/// What the odds of its pairs say of one record.
#[derive(Clone, Copy, Default)]
pub(crate) struct Matches {
    pub best_odds: f64,
    pub expected: f64,
}

#[derive(Clone, Copy, Default)]
pub struct Sizes {
    /// The logarithm of the share of records that are alone.
    pub(crate) lone: f64,
    /// What each record after a cluster's second costs. It is how much rarer threes are beside twos than Poisson has them,
    /// as in two lists that are each clean.
    pub(crate) crowding: f64,
}

impl Sizes {
    pub(crate) fn new(matches: &[Matches]) -> Sizes {
        let refit = |share: f64, _| {
            let alone: f64 = matches.iter().map(|it| share / (share + it.best_odds)).sum();
            (alone + GUESS) / (matches.len() as f64 + GUESS)
        };
        let lone = (0..ITERATIONS).fold(1.0, refit).ln();
        let with_copies = |copies: f64| matches.iter().filter(|it| it.expected.round() == copies).count() as f64;
        let by_poisson = with_copies(1.0) * -lone / 2.0;
        Sizes { lone, crowding: ((by_poisson + GUESS) / (with_copies(2.0) + GUESS)).ln().clamp(0.0, MOST_CROWDING) }
    }

    /// The log weight of a record that is a cluster by itself.
    ///
    /// A cost for every record would change no odds. So crowding is here a gain for a cluster's first two.
    pub fn alone(&self) -> f64 {
        ALONE * self.lone + self.crowding
    }

    /// The log weight of a cluster of several records.
    pub fn cluster(&self) -> f64 {
        self.lone + 2.0 * self.crowding
    }

    /// What two lone records gain by being one cluster.
    pub(crate) fn pairing(&self) -> f64 {
        self.cluster() - 2.0 * self.alone()
    }

    /// Takes this share of all the records for copies, though they seem to be alone.
    pub(crate) fn expect_missed(&mut self, share: f64) {
        let lone = self.lone.exp();
        self.lone = (lone - share).max(LEAST_KEPT * lone).ln();
    }

    pub(crate) fn is_lone(&self, matches: &Matches) -> bool {
        matches.best_odds.ln() < self.lone
    }
}
