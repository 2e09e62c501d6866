//! What a worker can do for the databases of its servers.

use std::path::Path;

use marginalia_inference::{Engine, Limits};
use marginalia_workers::Jobs;

use crate::model::Library;

/// What does not fit in memory goes to files in the `folder` that have no names.
pub fn worker_jobs(limits: Limits, models: &Library, folder: &Path) -> Jobs {
    let mut jobs = Engine::new(limits, &models.table_functions, Some(folder), Default::default()).jobs();
    models.kinds.iter().for_each(|kind| kind.serve(&mut jobs));
    jobs
}
