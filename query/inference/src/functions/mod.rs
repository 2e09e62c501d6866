//! The table functions that look at worlds directly.

mod audit;
mod diagnostics;
mod marginals;
mod one_world;
mod recipe;
mod review;
mod why;

use marginalia_planner::TableFunction;

pub use self::recipe::compute;

pub const ALL: [TableFunction; 7] = [
    audit::FUNCTION,
    diagnostics::FUNCTION,
    marginals::FUNCTION,
    one_world::CURRENT,
    one_world::LIKELIEST,
    review::FUNCTION,
    why::FUNCTION,
];
