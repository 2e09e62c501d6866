//! Grounding a factor made of joins, filters and projections, without trying each value of each cell in each row.
//!
//! ```text
//! SELECT w.weight FROM token t JOIN word_weight w ON w.string = t.string AND w.label = t.label
//!
//! skeleton:  SELECT cell(t.label), t.string FROM token t                       one row for each term
//! tail:      SELECT s.number, v.number, w.weight                               one table for each distinct string
//!            FROM signatures s, values v, word_weight w WHERE w.string = s.string AND w.label = v.value
//! ```
//!
//! The *skeleton* says which cells meet, from certain columns alone. The *signature* is what else the weight needs of a
//! skeleton row. The *tail* gives the weight for each distinct signature and each value of the cells. Both are
//! ordinary queries, and DataFusion runs them.

mod clusters;
mod flatten;
mod joins;
mod pairs;
mod query;
mod reach;
mod skeleton;
mod split;

pub use self::flatten::{flatten, flatten_certain};
pub use self::joins::Joins;
pub use self::pairs::{Group, Members};
pub use self::query::{Aspect, Conjunctive};
pub use self::reach::MOST_FOLLOWED_ROWS;
pub use self::skeleton::{Signatures, Skeleton, for_each_table};
pub use self::split::{Split, connected};
