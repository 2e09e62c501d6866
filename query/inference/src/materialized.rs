//! Materialized views: answers that last until a write changes what they depend on.

use std::sync::Arc;
use std::time::{Duration, Instant};

use datafusion::arrow::compute::concat_batches;
use marginalia_base::{Code, Control, Error, Result};
use marginalia_dialect::parse_query;
use marginalia_planner::collect_within;
use marginalia_schema::Dependencies;
use marginalia_worlds::Budget;

use crate::context::{ViewAnswer, Views};
use crate::query::RunningQuery;
use crate::rows::Answer;
use crate::settings::Settings;
use crate::snapshot::Snapshot;
use crate::view_state::{Current, Outcome, Stall};

/// An error that is not below this share of the one before has got no nearer.
const NEARER: f64 = 0.9;

impl Views for Snapshot {
    fn read(&self, name: &str, settings: &Settings, budget: Budget) -> Result<ViewAnswer> {
        let current = self.current(name).ok_or_else(|| self.no_such_view(name))?;
        let settled = || current.outcome.lock().settled(settings);
        if let Some(settled) = settled() {
            return settled;
        }
        let _computing = budget.control.lock_until(&current.computing, Some(budget.deadline))?;
        let answer = settled().unwrap_or_else(|| self.compute_view(name, &current, settings, budget))?;
        self.engine.sharpener.wake(&current);
        Ok(answer)
    }

    fn progress(&self, name: &str) -> (Option<ViewAnswer>, Option<Error>) {
        let Some(current) = self.current(name) else { return (None, None) };
        let Outcome { best, failure, .. } = &*current.outcome.lock();
        if failure.is_none() {
            self.engine.sharpener.wake(&current);
        }
        (best.clone(), failure.clone())
    }
}

impl Snapshot {
    /// Waits until the view meets the reader's tolerance, or the time budget is spent.
    pub fn view(&self, name: &str, settings: &Settings, control: &Control) -> Result<Arc<Answer>> {
        Ok(self.read(name, settings, settings.budget(control))?.answer)
    }

    /// The same, if that needs no waiting.
    pub fn ready_view(&self, name: &str, settings: &Settings) -> Option<Arc<Answer>> {
        Some(self.current(name)?.outcome.lock().ready(settings)?.answer)
    }

    /// `None` unless it is a materialized view.
    pub(crate) fn current(&self, name: &str) -> Option<Arc<Current>> {
        self.views.get(name).or_else(|| {
            self.catalog().views.get(name)?.materialized?;
            Some(self.find_current(name, &Dependencies::new(self.catalog())))
        })
    }

    pub(crate) fn find_current<'a>(&self, name: &'a str, dependencies: &Dependencies<'a>) -> Arc<Current> {
        let lasting = self.engine.views.get_or(name, Arc::default);
        let current = self.views.get_or(name, || lasting.current(dependencies.of([name])));
        self.commit.get().into_iter().for_each(|&commit| lasting.note(commit, &current));
        current
    }

    fn no_such_view(&self, name: &str) -> Error {
        let known = self.catalog().views.iter().filter(|(_, view)| view.materialized.is_some()).map(|(name, _)| name);
        Code::UNDEFINED_TABLE.error(format!("materialized view \"{name}\" does not exist")).suggest(name, known)
    }

    /// Notes the outcome, unless it is an interruption, which may be the reader's own doing.
    pub(crate) fn compute_view(
        &self,
        name: &str,
        current: &Current,
        reader: &Settings,
        budget: Budget,
    ) -> Result<ViewAnswer> {
        let settings = Settings { tolerance: reader.tolerance, worlds: reader.worlds, ..Settings::default() };
        let computed = self.run_view(name, current, &settings, budget);
        let mut outcome = current.outcome.lock();
        match computed {
            Ok(computed) => {
                let spent = if Instant::now() < budget.deadline { Duration::MAX } else { reader.time_budget };
                outcome.note(&computed, &settings, spent);
                Ok(computed)
            }
            Err(error) if error.is_interruption() => Err(error),
            Err(error) => {
                let redacted = format!("materialized view \"{name}\" cannot be computed; its owner can see why");
                Err(outcome.failure.insert(Error { redacted: Some(redacted.into()), ..error.unplaced() }).clone())
            }
        }
    }

    fn run_view(&self, name: &str, current: &Current, settings: &Settings, budget: Budget) -> Result<ViewAnswer> {
        let query = parse_query(&self.catalog().views[name].sql)?;
        let running = RunningQuery::new(self.context(&query, &[], settings, budget), Some(&current.memory));
        let rows = running.run()?;
        let (schema, sampling) = (rows.schema.clone(), rows.sampling);
        let rows = concat_batches(&schema, &collect_within(rows, self.engine.executor.memory_bytes())?)?;

        // A write that leaves the answer as it was leaves its version too, so that no dashboard fetches it again.
        let lasting = self.engine.views.get_or(name, Arc::default);
        let mut last = lasting.last_answer.lock();
        let unchanged = last.clone().filter(|last| last.sampling == sampling && last.rows == rows);
        let answer = last.insert(unchanged.unwrap_or_else(|| Arc::new(Answer::new(rows, sampling)))).clone();
        Ok(ViewAnswer { answer, precision: running.context.notes.precision.get() })
    }
}

impl ViewAnswer {
    pub(crate) fn meets(&self, settings: &Settings) -> bool {
        self.precision.is_none_or(|precision| precision.meets(settings))
    }

    pub(crate) fn tolerance(&self) -> f64 {
        self.precision.map_or(0.0, |precision| precision.tolerance)
    }

    fn is_marked_converged(&self) -> bool {
        self.answer.sampling.is_none_or(|sampling| sampling.converged)
    }
}

impl Outcome {
    fn ready(&self, settings: &Settings) -> Option<ViewAnswer> {
        self.best.clone().filter(|best| best.is_marked_converged() && best.meets(settings))
    }

    /// What a read would come to, if that is known. It may be that more time than the reader has was spent in vain.
    fn settled(&self, settings: &Settings) -> Option<Result<ViewAnswer>> {
        let is_hopeless = |stall: &&Stall| {
            stall.spent >= settings.time_budget && settings.worlds.is_none() && !stall.answer.meets(settings)
        };
        let answer = self.ready(settings).or_else(|| Some(self.stall.as_ref().filter(is_hopeless)?.answer.clone()));
        // A search for a first world may succeed with more time.
        let is_final = |failure: &Error| {
            !failure.is_interruption() && failure.code != Code::OBJECT_NOT_IN_PREREQUISITE_STATE && self.best.is_none()
        };
        answer.map(Ok).or_else(|| self.failure.clone().filter(is_final).map(Err))
    }

    fn note(&mut self, computed: &ViewAnswer, settings: &Settings, spent: Duration) {
        let rank = |answer: &ViewAnswer| (answer.is_marked_converged(), answer.precision.map_or(0, |it| it.worlds));
        if self.best.as_ref().is_none_or(|best| rank(computed) >= rank(best)) {
            self.best = Some(computed.clone());
        }
        self.failure = None;
        if computed.meets(settings) {
            self.stall.take_if(|stall| computed.tolerance() < stall.answer.tolerance());
        } else if settings.worlds.is_none() {
            let stall = self.stall.get_or_insert_with(|| Stall { answer: computed.clone(), spent: Duration::ZERO });
            let is_nearer = computed.tolerance() < NEARER * stall.answer.tolerance();
            stall.spent = if is_nearer { spent } else { stall.spent.saturating_add(spent) };
            if computed.tolerance() <= stall.answer.tolerance() {
                stall.answer = computed.clone();
            }
        }
    }
}
