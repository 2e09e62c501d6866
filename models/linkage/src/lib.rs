//! Record linkage: which pairs of records are worth a look, how alike they are, and what that says of a match.
//!
//! 1. Each column becomes a `field`: its distinct values, tidied, and the `likeness` that suits them. Values
//!    that are `stand_ins` for a missing one are left out.
//! 2. `candidates` finds each record's nearest others through the rare terms that they share.
//! 3. [`Records::pairs`] compares those, and keeps the ones that could match. It discounts what `related` things share.
//! 4. [`Weights::fit`] learns what each level of likeness weighs, without labels.
//!
//! For texts that are not cut into columns, [`Phrases`] says which parts of one are in another.

mod candidates;
mod field;
mod likeness;
mod pairs;
mod phrases;
mod related;
mod stand_ins;
mod weights;

pub use field::{Field, tidy};
pub use likeness::Level;
pub use pairs::{Pair, Records};
pub use phrases::{MOST_PHRASES, Phrases, SHORTEST_PHRASE};
pub use weights::{Pattern, Weights};
