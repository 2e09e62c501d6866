//! The arithmetic that the operators need of a row's multiplicity.

use marginalia_base::{Control, Result};

/// An integer for each world. Every operation is pointwise: it commutes with picking one world, which is why a plan
/// evaluated on weights agrees with the plan evaluated in each world apart.
pub trait Weight: Clone + Send + Sync {
    /// The most alternatives that [`Weight::choice`] takes.
    const MOST_ALTERNATIVES: usize = usize::MAX;

    /// The same number in every possible world.
    fn constant(count: i64) -> Self;

    /// May say no for a weight that is zero, never yes for one that is not.
    fn is_zero(&self) -> bool;

    /// In every world its magnitude is less than two to this power. Callers use it to keep within 128 bits.
    fn bits(&self) -> u32;

    /// `self += scale * other`.
    fn add(&mut self, other: &Self, scale: i128);

    /// `self += Σ others`.
    fn add_all(&mut self, others: &[Self]) {
        others.iter().filter(|other| !other.is_zero()).for_each(|other| self.add(other, 1));
    }

    /// A sum for readers that only ask where it is positive. Neither side is negative.
    fn unite(&mut self, other: &Self) {
        self.add(other, 1);
    }

    fn times(&self, other: &Self) -> Self;

    /// One where this is zero, and zero elsewhere.
    fn none(&self) -> Self;

    /// One where this is not zero.
    fn any(&self) -> Self {
        self.none().none()
    }

    /// The value of whichever alternative is one, or zero if none is. No two are one in the same world.
    fn choice(alternatives: &[(i128, Self)]) -> Self {
        let mut chosen = Self::constant(0);
        alternatives.iter().for_each(|(value, weight)| chosen.add(weight, *value));
        chosen
    }

    /// Visits each tuple of values that `weights` take together, with the indicator of the worlds where they do.
    fn split(weights: &[Self], control: &Control, visit: &mut dyn FnMut(&[i128], Self) -> Result<()>) -> Result<()>;
}
