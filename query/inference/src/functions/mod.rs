//! The table functions that look at worlds directly.

mod diagnostics;
mod marginals;
mod one_world;
mod recipe;
mod why;

use marginalia_planner::TableFunction;

pub use self::recipe::compute;

pub const ALL: [TableFunction; 5] =
    [diagnostics::FUNCTION, marginals::FUNCTION, one_world::CURRENT, one_world::LIKELIEST, why::FUNCTION];
