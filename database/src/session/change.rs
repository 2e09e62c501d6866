//! One statement's change to the catalog. Tagging and training take minutes, and other writers go first meanwhile.
//!
//! The statement then starts again from their commits, and this time keeps its turn. That is quick, since kinds of model
//! keep their costly results. Training is not repeated: its weights are those of the rows as they were when it began.

use std::sync::Arc;

use marginalia_base::{Control, Result};
use marginalia_inference::Snapshot;
use marginalia_schema::Catalog;

use super::Session;
use super::transaction::Transaction;
use crate::model;
use crate::writer::Lease;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Change {
    /// Only this session sees it, so it takes no turn as the writer.
    Private,
    Shared,
    /// It makes or fits a model. Rows that are written meanwhile need not be part of what it learns.
    Learning,
}

impl Change {
    pub fn of_table(table: &str) -> Change {
        if Catalog::is_temporary(table) { Change::Private } else { Change::Shared }
    }
}

impl Session {
    /// `work` makes a new catalog of a snapshot's, or `None` if nothing changes.
    pub(super) fn change<T>(
        &mut self,
        change: Change,
        control: &Control,
        work: impl Fn(&Session, Arc<Snapshot>, &Control) -> Result<(Option<Catalog>, T)>,
    ) -> Result<T> {
        // Earlier statements of the transaction could not be run again.
        let may_yield = change != Change::Private && self.transaction()?.reads_last_commit();
        let snapshot = if change == Change::Private { self.snapshot() } else { self.snapshot_to_write(control) }?;
        let stand_aside = |session: &Session| session.lease().filter(|_| may_yield).map(Lease::stand_aside);
        if change == Change::Learning {
            stand_aside(self);
        }
        let (catalog, output) = work(self, snapshot.clone(), control)?;
        stand_aside(self);
        let temporary = self.temporary.clone();
        self.apply(catalog.clone(), control)?;
        if !may_yield || self.lease().is_none_or(|lease| lease.resume().is_ok()) {
            return Ok(output);
        }

        self.temporary = temporary;
        self.transaction()?.start_again();
        let latest = self.snapshot_to_write(control)?;
        let learned = catalog.filter(|_| change == Change::Learning);
        let (catalog, output) =
            match learned.and_then(|it| Some((rebased(&it, snapshot.catalog(), latest.catalog())?, it))) {
                Some((mut catalog, learned)) => {
                    let execution = self.execution(snapshot.with_catalog(learned), &[], control);
                    model::catch_up(&execution, &mut catalog, |model| !snapshot.catalog().models.contains_key(model))?;
                    (Some(catalog), output)
                }
                None => work(self, latest, &control.quiet())?,
            };
        // What others wrote may be lost with the rows that this replaces, so models are heard again.
        self.apply(catalog, control).map(|()| output)
    }

    pub(super) fn lease(&self) -> Option<&Lease> {
        self.transaction.as_ref().and_then(Transaction::lease)
    }

    fn apply(&mut self, catalog: Option<Catalog>, control: &Control) -> Result<()> {
        let Some(mut catalog) = catalog else { return Ok(()) };
        if self.sees_temporary {
            self.temporary.take_from(&mut catalog)?;
        }
        // Only the writer can have changed anything else.
        if !self.has_writes() {
            return Ok(());
        }
        let before = self.snapshot()?;
        model::maintain(&self.execution(before.clone(), &[], control), &mut catalog)?;
        self.transaction()?.keep(before.with_catalog(catalog));
        Ok(())
    }
}

/// A catalog that was made of `base`, with the rows that others have written since. `None` if they did more than write
/// rows, or wrote to a table that it has changed too or has derived an older model's table from.
fn rebased(learned: &Catalog, base: &Catalog, latest: &Catalog) -> Option<Catalog> {
    let mut catalog = learned.clone();
    let is_kept = |name: &String, other: &Catalog| {
        base.tables.get(name).zip(other.tables.get(name)).is_some_and(|(old, new)| Arc::ptr_eq(old, new))
    };
    let is_defined_alike = base.tables.keys().eq(latest.tables.keys())
        && base.models.values().map(Arc::as_ptr).eq(latest.models.values().map(Arc::as_ptr))
        && (&base.views, &base.factors) == (&latest.views, &latest.factors);
    let written: Vec<_> = latest.tables.iter().filter(|(name, _)| !is_kept(name, latest)).collect();
    let derivations = base.models.values().flat_map(|model| &model.derived);
    let read: Vec<_> = derivations.filter(|(name, _)| !is_kept(name, &catalog)).flat_map(|it| it.1.reads()).collect();
    let is_apart = written.iter().all(|&(name, table)| {
        let is_users = Catalog::split_name(name).0 == "public";
        let is_declared_alike = base.tables.get(name).is_some_and(|old| old.id == table.id);
        is_users && is_declared_alike && is_kept(name, &catalog) && !read.contains(&name)
    });
    catalog.tables.extend(written.into_iter().map(|(name, table)| (name.clone(), table.clone())));
    (is_defined_alike && is_apart).then_some(catalog)
}
