//! The embeddable probabilistic database.
//!
//! A [`Database`] holds the last committed snapshot, and a [`Session`] runs statements against it:
//!
//! 1. The dialect parses the text into [`Statement`]s.
//! 2. The session picks a snapshot: the last commit, or its transaction's own. A write first waits to be the writer.
//! 3. A query goes to the snapshot, which plans and answers it. `write` and `define` turn their expressions into
//!    queries too, and return a new catalog, which becomes the transaction's next snapshot.
//! 4. A commit checks that a world is still possible, stores the catalog's changes, and publishes the snapshot.
//!
//! ```
//! use marginalia_base::Control;
//! use marginalia_database::{Database, Output, Role};
//!
//! let database = Database::in_memory();
//! let script = "CREATE TABLE city (name TEXT PRIMARY KEY); INSERT INTO city VALUES ('Oslo'); SELECT * FROM city";
//! let output = database.session(Role::Owner).execute_script(script, &[], &Control::default())?;
//! assert!(matches!(output, Output::Rows { tag, .. } if tag == "SELECT 1"));
//! # Ok::<(), marginalia_base::Error>(())
//! ```

mod access;
mod calibrate;
mod database;
mod define;
mod execution;
mod lookup;
pub mod model;
mod result_cache;
mod select;
mod session;
mod system;
mod train;
mod worker;
mod write;
mod writer;

pub use datafusion::scalar::ScalarValue;
pub use marginalia_base::STACK_BYTES;
pub use marginalia_inference::{Answer, Basis, Engine, Limits, Rows, Sampling, Settings, Snapshot, Statistics};

pub use crate::access::Role;
pub use crate::database::{Database, Options};
pub use crate::session::{Description, Output, Session, Statement, Status, Variables};
pub use crate::system::{Asker, SystemCatalog, SystemQuery};
pub use crate::worker::worker_jobs;
pub use crate::write::{Load, Loaded};
