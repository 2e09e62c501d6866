//! The ways in which a chain moves. Each leaves the distribution exactly invariant; they differ in what they cross.

pub(super) mod blocks;
pub(super) mod clusters;
pub(super) mod experience;
mod groups;
mod hub;
pub(super) mod local;
pub(super) mod tempering;
