//! What the worlds of all the catalogs of one database share.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use itertools::Itertools;
use marginalia_base::{Control, Memory};
use marginalia_grounding::Grounder;
use marginalia_planner::Executor;
use marginalia_schema::{Catalog, SEGMENT_ROWS};
use marginalia_workers::Workers;
use parking_lot::Mutex;

use crate::archive::Archive;
use crate::network::Networks;
use crate::request::Reads;

pub struct Store {
    pub(crate) executor: Arc<Executor>,
    /// Worlds that its cache does not keep are drawn again from their seeds when needed.
    pub memory: Arc<Memory>,
    /// What one factor may ground to.
    pub(crate) most_factor_rows: usize,
    pub(crate) tract_rows: usize,
    pub workers: Arc<Workers>,
    pub(crate) archive: Archive,
    /// For draws merged from those of the archive, which would only crowd their own sources out of it.
    pub(crate) overflow: Archive,
    /// Any graph can be the starting point for grounding another catalog.
    pub(crate) latest: Mutex<Networks>,
    pub(crate) cells_grounded: AtomicU64,
    pub(crate) components_sampled: AtomicU64,
}

impl Store {
    pub fn new(
        executor: Arc<Executor>,
        memory: Arc<Memory>,
        most_factor_rows: usize,
        tract_rows: usize,
        workers: Arc<Workers>,
    ) -> Self {
        let (archive, latest, cells_grounded, components_sampled) = Default::default();
        let overflow = Archive::default();
        memory.folder.as_deref().inspect(|folder| overflow.open_unnamed(folder));
        Store {
            executor,
            memory,
            most_factor_rows,
            tract_rows,
            workers,
            archive,
            overflow,
            latest,
            cells_grounded,
            components_sampled,
        }
    }

    /// It writes no more to the data folder.
    pub fn stop(&self) {
        self.archive.close();
        self.overflow.close();
    }

    /// The rows of the segments that hold these cells, if they are more than a tract. Workers take only such reads.
    pub fn extent_if_large(&self, reads: &Reads) -> Option<usize> {
        let segments =
            reads.iter().flat_map(|(column, rows)| rows.segments().map(move |(segment, _)| (column, segment)));
        Some(segments.unique().count() * SEGMENT_ROWS).filter(|&rows| rows > self.tract_rows)
    }

    pub fn cells_grounded(&self) -> u64 {
        self.cells_grounded.load(Ordering::Relaxed)
    }

    /// One for each batch of worlds of each component.
    pub fn components_sampled(&self) -> u64 {
        self.components_sampled.load(Ordering::Relaxed)
    }

    pub(crate) fn grounder<'a>(&'a self, catalog: &'a Catalog, control: &'a Control) -> Grounder<'a> {
        let (most_rows, tract_rows) = (self.most_factor_rows, self.tract_rows);
        Grounder {
            executor: &self.executor,
            catalog,
            control,
            most_rows,
            peak_rows: None,
            tract_rows,
            is_one_of_many: false,
        }
    }
}
