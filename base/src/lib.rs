//! What every crate shares: the error type, the control of a running statement, the memory budget and its pages, threads,
//! sets of worlds, disjoint sets, and typed options.

mod bytes;
mod cache;
mod control;
mod disjoint;
mod error;
mod format;
mod mask;
mod memory;
mod options;
mod pack;
mod page;
mod threads;

pub use bytes::{from_bytes, to_bytes};
pub use cache::{Cache, Charge, Evictable};
pub use control::{Control, Event, Progress};
pub use disjoint::DisjointSets;
pub use error::{Code, Error, Result, Violation};
pub use format::{CopyOptions, Format};
pub use mask::{BATCH_WORLDS, Mask};
pub use memory::{Memory, Purpose, Watched, machine_bytes};
pub use options::{OptionList, parse_boolean, parse_choice, parse_flag, parse_number};
pub use pack::{Frame, Pack};
pub use page::{Home, Page};
pub use threads::{STACK_BYTES, abandonable, in_parallel, side_by_side};
