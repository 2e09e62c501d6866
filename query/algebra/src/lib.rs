//! Relational operators that run on many possible worlds at once.
//!
//! A relation here is an ordinary table whose rows each carry a [`Weight`]: how often the row occurs, in each world.
//! Joins multiply weights, projections and unions add them, negation asks where one is zero, and an aggregate splits
//! the worlds by its value. Queries use [`Counts`], one number for each of a batch's sampled worlds. Grounding runs
//! the same operators on symbolic weights, to turn a factor's query into a circuit.
//!
//! [`evaluate`] answers a plan from nothing; [`MaintainedView`] moves an answer to other worlds or other data at the
//! cost of what changed.

mod consolidate;
mod evaluate;
mod fingerprint;
mod maintain;
mod node;
mod operators;
mod stream;
mod weight;
mod weights;

pub use consolidate::{Consolidated, Multiplicity, may_have_equals};
pub use evaluate::{Context, Keys, Leaves, evaluate, evaluate_into};
pub use fingerprint::{Fingerprint, RowIndex, fingerprints};
pub use maintain::{Changes, MaintainedView};
pub use node::{Aggregate, Expression, Function, Join, JoinKind, Measure, Node, Operator, Output, Window, WorldQuery};
pub use stream::{Chunk, Stream, compact, take_columns};
pub use weight::Weight;
pub use weights::{Counts, Detached, WorldSets};
