//! Finished results of queries over materialized views, so that polling one needs no parsing and no planning.
//!
//! A query that reads nothing else and calls only immutable functions is a function of its text, its parameters and
//! those views' answers. An answer's version is unique in the process, so equal versions prove a result current,
//! whatever happened to the catalog in between.

use std::hash::BuildHasher;
use std::sync::{Arc, LazyLock};

use datafusion::arrow::array::{ArrayRef, AsArray, RecordBatch, UInt32Array};
use datafusion::arrow::compute::{concat_batches, take_record_batch};
use datafusion::execution::SessionStateDefaults;
use datafusion::logical_expr::Volatility;
use datafusion::scalar::ScalarValue;
use foldhash::{HashMap, HashSet};
use marginalia_base::Result;
use marginalia_dialect::walk::contains_anywhere;
use marginalia_dialect::{Query, ast};
use marginalia_inference::{Answer, Settings, Snapshot};
use parking_lot::RwLock;

use crate::access::only_views;
use crate::execution::Finished;

const CACHE_BYTES: usize = 64 << 20;
const ENTRY_BYTES: usize = CACHE_BYTES / 8;
/// A guess at what an entry takes beside its rows.
const OVERHEAD_BYTES: usize = 4096;

static IMMUTABLE_FUNCTIONS: LazyLock<HashSet<String>> = LazyLock::new(|| {
    let mut names = HashSet::default();
    let mut add = |name: &str, aliases: &[String]| names.extend(aliases.iter().cloned().chain([name.to_owned()]));
    let scalars = SessionStateDefaults::default_scalar_functions();
    let immutable = scalars.iter().filter(|function| function.signature().volatility == Volatility::Immutable);
    immutable.for_each(|function| add(function.name(), function.aliases()));
    SessionStateDefaults::default_aggregate_functions().iter().for_each(|it| add(it.name(), it.aliases()));
    SessionStateDefaults::default_window_functions().iter().for_each(|it| add(it.name(), it.aliases()));
    names.extend(marginalia_functions::immutable().map(String::from));
    names
});

/// The views that a query reads, each with the version of its answer.
pub struct Versions(Vec<(String, u64)>);

impl Versions {
    /// `None` if the query's result cannot be kept, or a view is not ready.
    pub fn of(query: &Query, snapshot: &Snapshot, settings: &Settings) -> Option<Self> {
        let views = only_views(query, snapshot.catalog()).ok()?;
        let may_change = |part: &ast::Expr| matches!(part, ast::Expr::Function(call) if !IMMUTABLE_FUNCTIONS.contains(&call.name.to_string().to_lowercase()));
        if contains_anywhere(&query.body, may_change) {
            return None;
        }
        let version = |name: String| snapshot.ready_view(&name, settings).map(|answer| (name, answer.version));
        views.into_iter().map(version).collect::<Option<_>>().map(Versions)
    }

    pub fn are_current(&self, snapshot: &Snapshot, settings: &Settings) -> bool {
        self.0
            .iter()
            .all(|(name, version)| snapshot.ready_view(name, settings).is_some_and(|it| it.version == *version))
    }
}

#[derive(Default)]
pub struct ResultCache {
    contents: RwLock<Contents>,
    hasher: foldhash::quality::RandomState,
}

#[derive(Default)]
struct Contents {
    /// By the hash of text and parameters, so that a look-up allocates nothing.
    entries: HashMap<u64, Arc<Entry>>,
    bytes: usize,
}

struct Entry {
    sql: Arc<str>,
    parameters: Vec<ScalarValue>,
    versions: Versions,
    answer: Arc<Answer>,
    bytes: usize,
}

impl ResultCache {
    pub fn get(
        &self,
        sql: &str,
        parameters: &[ScalarValue],
        snapshot: &Snapshot,
        settings: &Settings,
    ) -> Option<Arc<Answer>> {
        let entry = self.contents.read().entries.get(&self.hasher.hash_one((sql, parameters)))?.clone();
        let same = *entry.sql == *sql && entry.parameters == parameters;
        (same && entry.versions.are_current(snapshot, settings)).then(|| entry.answer.clone())
    }

    pub fn put(&self, sql: &Arc<str>, parameters: &[ScalarValue], versions: Versions, result: &Finished) -> Result<()> {
        let bytes =
            OVERHEAD_BYTES + sql.len() + parameters.iter().map(ScalarValue::size).sum::<usize>() + result.batches.bytes;
        if bytes > ENTRY_BYTES || result.schema.fields().is_empty() {
            return Ok(());
        }
        let rows = detached(&concat_batches(&result.schema, &result.batches.to_vec()?)?)?;
        let answer = Arc::new(Answer::new(rows, result.sampling));
        let entry = Entry { sql: sql.clone(), parameters: parameters.to_vec(), versions, answer, bytes };

        let mut contents = self.contents.write();
        if contents.bytes + bytes > CACHE_BYTES {
            *contents = Contents::default();
        }
        let replaced = contents.entries.insert(self.hasher.hash_one((&**sql, parameters)), Arc::new(entry));
        contents.bytes = contents.bytes + bytes - replaced.map_or(0, |entry| entry.bytes);
        Ok(())
    }
}

/// A copy, since a few rows cut from a large answer would keep all of it alive.
fn detached(batch: &RecordBatch) -> Result<RecordBatch> {
    let copy = take_record_batch(batch, &UInt32Array::from_iter_values(0..batch.num_rows() as u32))?;
    let own_text = |column: &ArrayRef| column.as_string_view_opt().map_or(column.clone(), |text| Arc::new(text.gc()));
    Ok(RecordBatch::try_new(copy.schema(), copy.columns().iter().map(own_text).collect())?)
}
