//! What a caller asks for, and what it learns besides the worlds.

use std::fmt;

use borsh::{BorshDeserialize, BorshSerialize};
use marginalia_base::BATCH_WORLDS;

use crate::lanes::LANES;

/// How chains move.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, BorshSerialize, BorshDeserialize)]
pub enum Proposal {
    /// Whatever the factors call for, and no chain at all where elimination is cheap.
    #[default]
    Auto,
    /// One variable at a time, from its conditional distribution.
    Gibbs,
    /// One variable at a time, to a uniformly drawn value that may be rejected.
    Metropolis,
}

/// A user's settings; `None` leaves the choice to measurement. Under [`Proposal::Auto`] a step is a pass over all the
/// moves; otherwise it is one proposal for one variable.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, BorshSerialize, BorshDeserialize)]
pub struct Options {
    pub proposal: Proposal,
    pub chains: Option<u32>,
    /// Steps between kept worlds.
    pub thinning: Option<u32>,
    /// Steps before the first kept world.
    pub burn_in: Option<u32>,
}

/// Polled during long work, which is abandoned once it returns true.
pub(crate) type Stop<'a> = &'a (dyn Fn() -> bool + Sync);

/// A batch is a pure function of the graph, `options`, `seed`, `effort` and its own number. But chains on partitions
/// draw all the batches again if one mixes poorly.
#[derive(Clone, Copy)]
pub struct Request<'a> {
    pub options: Options,
    pub seed: u64,
    /// Caps the work. Level 0 is quick, and each level allows about four times more.
    pub effort: u32,
    pub batches: &'a [u32],
    pub stop: Stop<'a>,
}

/// The rung of the ladder that drew a batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, BorshSerialize, BorshDeserialize)]
pub enum Method {
    Exact,
    Joint,
    Tempering,
    SplitMerge,
    SingleSite,
    /// Any of those, once for each stretch of worlds, under its own draw of the model's error.
    Tilted,
}

impl fmt::Display for Method {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(match self {
            Method::Exact => "exact",
            Method::Joint => "blocks",
            Method::Tempering => "tempering",
            Method::SplitMerge => "split and merge",
            Method::SingleSite => "single site",
            Method::Tilted => "tilted",
        })
    }
}

/// How far to trust one batch.
#[derive(Clone, Copy, Debug, PartialEq, BorshSerialize, BorshDeserialize)]
pub struct Diagnosis {
    pub method: Method,
    pub chains: u32,
    pub thinning: u32,
    /// For the batch's worst statistic; all of its worlds, unless it has measurably fewer.
    pub effective_worlds: f32,
    /// Whether the chains agree within their own errors.
    pub agree: bool,
    /// Whether more effort could help.
    pub improvable: bool,
}

pub(crate) const EXACT: Diagnosis = Diagnosis {
    method: Method::Exact,
    chains: 0,
    thinning: 0,
    effective_worlds: BATCH_WORLDS as f32,
    agree: true,
    improvable: false,
};

/// Nothing is known of how well the chains of a draft mix.
pub(crate) const DRAFT: Diagnosis = Diagnosis {
    method: Method::SingleSite,
    chains: LANES as u32,
    thinning: 0,
    effective_worlds: 1.0,
    agree: false,
    improvable: true,
};

/// Why there are no worlds. `factors` are positions in the graph's list.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Failure {
    Stopped,
    /// These factors are proved to leave no possible world.
    Impossible {
        variables: Vec<u32>,
        factors: Vec<usize>,
    },
    /// The search for a possible world gave up, mostly at these factors.
    NotFound {
        variables: Vec<u32>,
        factors: Vec<usize>,
    },
}

pub(crate) fn poll(stop: Stop) -> Result<(), Failure> {
    if stop() { Err(Failure::Stopped) } else { Ok(()) }
}
