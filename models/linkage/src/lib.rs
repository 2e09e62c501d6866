//! Record linkage: which pairs of records are worth a look, how alike they are, and what that says of a match.
//!
//! 1. Each column becomes a `field`: its distinct values, tidied, and the `likeness` that suits them, which for
//!    `titles` reads their words. Values that are `stand_ins` for a missing one are left out.
//! 2. `candidates` finds each record's nearest others through the rare terms that they share, in their usual `spellings`.
//! 3. Those `records` are compared, and a [`Fit`] learns without labels what each level of likeness weighs, and what
//!    `related` things share, and what the `sizes` of clusters are.
//! 4. A [`Linkage`] gives the pairs that could match, and later those of new records. It leaves in doubt what pairs cannot
//!    settle: `rifts` between groups that match, and the `rewordings` of lone records.
//!
//! For texts that are not cut into columns, [`Phrases`] says which parts of one are in another.

mod candidates;
mod field;
mod fit;
mod likeness;
mod pairs;
mod phrases;
mod records;
mod related;
mod rewordings;
mod rifts;
mod sizes;
mod spellings;
mod stand_ins;
mod titles;
mod weights;

pub use field::tidy;
pub use fit::{Fit, SHARPNESS};
pub use likeness::Level;
pub use pairs::{Linkage, Pair};
pub use phrases::{MOST_PHRASES, Phrases, SHORTEST_PHRASE};
pub use records::Texts;
pub use sizes::Sizes;
pub use weights::{Pattern, Weights};
