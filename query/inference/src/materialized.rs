//! Materialized views: answers that are kept for each snapshot, and sharpened in the background.

use std::collections::HashMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::{Duration, Instant};

use datafusion::arrow::compute::concat_batches;
use marginalia_planner::STACK_BYTES;
use marginalia_dialect::parse_query;
use marginalia_schema::{Catalog, View};
use marginalia_base::{Code, Control, Result};
use parking_lot::Mutex;

use crate::convergence::Precision;
use crate::engine::lock_until;
use crate::evaluation::Memory;
use crate::statement::Statement;
use crate::{Answer, Sampling, Settings, Snapshot};

/// The first turn of each view. Later turns are longer, so a hard view delays the others but never starves them.
const FIRST_TURN: Duration = Duration::from_secs(2);

/// What outlives a snapshot: each view's operators, and its last answer.
#[derive(Default)]
pub struct Views(Mutex<HashMap<String, Arc<Lasting>>>);

#[derive(Default)]
struct Lasting {
    memory: Memory,
    last: Mutex<Option<Arc<Answer>>>,
}

impl Views {
    pub fn retain(&self, catalog: &Catalog) {
        self.0.lock().retain(|name, _| catalog.views.get(name).is_some_and(|view| view.materialized.is_some()));
    }
}

/// An answer, and its precision if it was sampled.
type Read = (Arc<Answer>, Option<Precision>);

/// One view in one snapshot.
#[derive(Default)]
pub struct Reading {
    best: Mutex<Option<Read>>,
    /// Readers that arrive together share one computation.
    computing: Mutex<()>,
}

impl Snapshot {
    /// Waits until the view meets the reader's tolerance, or the time budget is spent.
    pub fn view(&self, name: &str, settings: &Settings, control: &Control) -> Result<Arc<Answer>> {
        Ok(self.read_view(name, settings, Instant::now() + settings.time_budget, control)?.0)
    }

    /// The same, if that needs no waiting.
    pub fn ready_view(&self, name: &str, settings: &Settings) -> Option<Arc<Answer>> {
        self.ready(name, settings).map(|(answer, _)| answer)
    }

    pub(crate) fn read_view(
        &self,
        name: &str,
        settings: &Settings,
        deadline: Instant,
        control: &Control,
    ) -> Result<Read> {
        if let Some(read) = self.ready(name, settings) {
            return Ok(read);
        }
        let view = self.materialized(name)?;
        let reading = self.reading(name);
        let _computing = lock_until(&reading.computing, Some(deadline), control)?;
        self.ready(name, settings).map_or_else(|| self.compute_view(name, view, settings, deadline, control), Ok)
    }

    /// `None` if the view has no answer yet, and `Some(None)` if its answer needed no worlds.
    pub(crate) fn view_precision(&self, name: &str) -> Option<Option<Precision>> {
        Some(self.readings.lock().get(name)?.best.lock().as_ref()?.1)
    }

    fn materialized(&self, name: &str) -> Result<&View> {
        let all = || self.catalog().views.iter().filter(|(_, view)| view.materialized.is_some());
        let missing = || {
            Code::UNDEFINED_TABLE
                .error(format!("materialized view \"{name}\" does not exist"))
                .suggest(name, all().map(|(name, _)| name))
        };
        all().find(|(own, _)| *own == name).map(|(_, view)| view.as_ref()).ok_or_else(missing)
    }

    fn reading(&self, name: &str) -> Arc<Reading> {
        self.readings.lock().entry(name.to_string()).or_default().clone()
    }

    fn ready(&self, name: &str, settings: &Settings) -> Option<Read> {
        let best = self.readings.lock().get(name)?.best.lock().clone()?;
        let is_marked = best.0.sampling.is_none_or(|sampling| sampling.converged);
        (is_marked && best.1.is_none_or(|precision| precision.meets(settings))).then_some(best)
    }

    fn compute_view(
        &self,
        name: &str,
        view: &View,
        reader: &Settings,
        deadline: Instant,
        control: &Control,
    ) -> Result<Read> {
        let settings = Settings { tolerance: reader.tolerance, worlds: reader.worlds, ..Settings::default() };
        let (query, lasting) =
            (parse_query(&view.sql)?, self.engine.views.0.lock().entry(name.to_string()).or_default().clone());
        let mut statement = Statement::new(self, &query, &[], &settings, control);
        (statement.deadline, statement.memory) = (deadline, Some(&lasting.memory));
        let rows = statement.run()?;
        let (schema, sampling): (_, Option<Sampling>) = (rows.schema.clone(), rows.sampling);
        let rows =
            concat_batches(&schema, &marginalia_planner::collect_within(rows, self.engine.limits.query_memory_bytes)?)?;

        // A write that leaves the answer as it was leaves its version too, so that no dashboard fetches it again.
        let mut last = lasting.last.lock();
        let unchanged = last.clone().filter(|last| last.sampling == sampling && last.rows == rows);
        let read = (
            last.insert(unchanged.unwrap_or_else(|| Arc::new(Answer::new(rows, sampling)))).clone(),
            statement.precision.get(),
        );
        let reading = self.reading(name);
        let mut best = reading.best.lock();
        let rank = |(answer, precision): &Read| {
            (
                answer.sampling.is_some_and(|sampling| sampling.converged),
                precision.map_or(0, |precision| precision.worlds),
            )
        };
        if best.as_ref().is_none_or(|best| rank(&read) >= rank(best)) {
            *best = Some(read.clone());
        }
        Ok(read)
    }

    /// Doubles each view's worlds in turn, until all have met their own tolerance or can get no nearer.
    fn sharpen(&self, control: &Control) -> Result<()> {
        let views =
            self.catalog().views.iter().filter_map(|(name, view)| Some((name, view.as_ref(), view.materialized?)));
        let mut turns: Vec<_> = views
            .map(|(name, view, goal)| (name, view, goal, goal.max(Settings::default().tolerance), FIRST_TURN))
            .collect();
        while !turns.is_empty() {
            turns.retain_mut(|(name, view, goal, tolerance, budget)| {
                let (settings, deadline) =
                    (Settings { tolerance: *tolerance, ..Settings::default() }, Instant::now() + *budget);
                // Once there is an answer to read, sharpening it must not keep readers waiting.
                let read = match self.view_precision(name) {
                    None => self.read_view(name, &settings, deadline, control),
                    Some(_) => self.compute_view(name, view, &settings, deadline, control),
                };
                match read.map(|(_, precision)| precision) {
                    Ok(Some(precision)) if precision.tolerance <= *goal => return false,
                    Ok(Some(precision)) if precision.meets(&settings) => {
                        *tolerance = goal.max(precision.tolerance / 1.4)
                    }
                    Ok(Some(_)) if Instant::now() >= deadline => *budget *= 2,
                    Err(error) if control.check().is_ok() => {
                        tracing::warn!(view = name.as_str(), %error, "a materialized view cannot be computed");
                        return false;
                    }
                    _ => return false,
                }
                true
            });
        }
        control.check()
    }
}

/// The thread that sharpens the views of the latest commit. It holds no snapshot while it rests.
pub struct Sharpener {
    work: Sender<(Arc<Snapshot>, Control)>,
    current: Mutex<Control>,
}

impl Sharpener {
    pub fn start() -> Self {
        let (work, snapshots): (_, Receiver<(Arc<Snapshot>, Control)>) = channel();
        let run = move || {
            for (snapshot, control) in snapshots.into_iter().filter(|(_, control)| control.check().is_ok()) {
                // A cancelled turn has nothing to report, and a panic was logged by its hook.
                let _ = catch_unwind(AssertUnwindSafe(|| snapshot.sharpen(&control)));
            }
        };
        std::thread::Builder::new()
            .name("sharpener".into())
            .stack_size(STACK_BYTES)
            .spawn(run)
            .expect("threads can be started");
        Sharpener { work, current: Mutex::default() }
    }

    /// The worlds that were drawn for the snapshot before stay kept.
    pub fn turn_to(&self, snapshot: Option<Arc<Snapshot>>) {
        let mut current = self.current.lock();
        std::mem::take(&mut *current).cancel();
        if let Some(snapshot) = snapshot {
            self.work.send((snapshot, current.clone())).expect("the thread lives as long as its channel");
        }
    }
}
