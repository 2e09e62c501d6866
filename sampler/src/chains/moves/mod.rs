//! The ways in which a chain moves. Each leaves the distribution exactly invariant; they differ in what they cross.

mod groups;
pub(super) mod history;
pub(super) mod joint;
pub(super) mod jump;
pub(super) mod local;
mod mixture;
pub(super) mod swendsen_wang;
pub(super) mod tempering;
