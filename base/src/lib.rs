//! What every crate shares: the error type, the control of a running statement, sets of worlds, and typed options.

mod control;
mod error;
mod format;
mod mask;
mod options;

pub use control::{Control, Event, Progress};
pub use error::{Code, Error, Result};
pub use format::{CopyOptions, Format};
pub use mask::{BATCH_WORLDS, Mask};
pub use options::{OptionList, parse_boolean, parse_choice, parse_number};
