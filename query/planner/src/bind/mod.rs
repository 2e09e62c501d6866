//! From a syntax tree to a logical plan, by PostgreSQL's rules for names, types and the order of clauses.
//!
//! Every column of a plan has a name that no other has. The names that users write live only in [`Attribute`]s, so
//! DataFusion never resolves one.

mod calls;
mod expression;
mod from;
mod grouping;
mod joins;
mod literals;
mod query;
mod relation;
mod scope;
mod select;
mod set_operations;
mod subqueries;
mod windows;
mod with;

use marginalia_base::{Code, Error};

pub use self::expression::constant;
pub use self::query::query;
pub use self::relation::{Attribute, Relation};
pub use self::scope::{Scope, at_column};
pub use self::windows::numbering;

/// The construct is shown as it was written, or the start of it.
fn unsupported(construct: impl ToString) -> Error {
    const MOST_CHARACTERS: usize = 60;
    let written = construct.to_string();
    let shown: String = written.trim().chars().take(MOST_CHARACTERS).collect();
    Code::FEATURE_NOT_SUPPORTED
        .error(format!("{shown}{} is not supported", if shown.len() < written.trim().len() { "..." } else { "" }))
}
