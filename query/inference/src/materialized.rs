//! Materialized views: answers that are kept for each snapshot, and sharpened in the background.

use std::sync::Arc;
use std::time::{Duration, Instant};

use datafusion::arrow::compute::concat_batches;
use marginalia_base::{Code, Control, Result};
use marginalia_dialect::parse_query;
use marginalia_planner::collect_within;
use marginalia_schema::View;
use marginalia_worlds::Budget;

use crate::context::{ViewAnswer, Views};
use crate::query::RunningQuery;
use crate::rows::Answer;
use crate::settings::Settings;
use crate::snapshot::Snapshot;

/// The first turn of each view. Later turns are longer, so a hard view delays the others but never starves them.
const FIRST_TURN: Duration = Duration::from_secs(2);

impl Views for Snapshot {
    fn read(&self, name: &str, settings: &Settings, budget: Budget) -> Result<ViewAnswer> {
        if let Some(ready) = self.ready(name, settings) {
            return Ok(ready);
        }
        let view = self.materialized(name)?;
        let current = self.views.get_or_default(name);
        let _computing = budget.control.lock_until(&current.computing, Some(budget.deadline))?;
        self.ready(name, settings).map_or_else(|| self.compute_view(name, view, settings, budget), Ok)
    }

    fn best(&self, name: &str) -> Option<ViewAnswer> {
        self.views.get(name)?.best.lock().clone()
    }
}

impl Snapshot {
    /// Tells of a commit. The snapshot's materialized views sharpen in the background until the next.
    pub fn publish(self: &Arc<Self>) {
        self.engine.views.retain(|name| self.catalog().views.get(name).is_some_and(|view| view.materialized.is_some()));
        let snapshot = self.clone();
        self.engine.sharpener.turn_to(move |control| snapshot.sharpen(control));
    }

    /// Waits until the view meets the reader's tolerance, or the time budget is spent.
    pub fn view(&self, name: &str, settings: &Settings, control: &Control) -> Result<Arc<Answer>> {
        Ok(self.read(name, settings, settings.budget(control))?.answer)
    }

    /// The same, if that needs no waiting.
    pub fn ready_view(&self, name: &str, settings: &Settings) -> Option<Arc<Answer>> {
        Some(self.ready(name, settings)?.answer)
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

    fn ready(&self, name: &str, settings: &Settings) -> Option<ViewAnswer> {
        let best = self.best(name)?;
        let is_marked = best.answer.sampling.is_none_or(|sampling| sampling.converged);
        (is_marked && best.precision.is_none_or(|precision| precision.meets(settings))).then_some(best)
    }

    fn compute_view(&self, name: &str, view: &View, reader: &Settings, budget: Budget) -> Result<ViewAnswer> {
        let settings = Settings { tolerance: reader.tolerance, worlds: reader.worlds, ..Settings::default() };
        let (query, lasting) = (parse_query(&view.sql)?, self.engine.views.get_or_default(name));
        let running = RunningQuery::new(self.context(&query, &[], &settings, budget), Some(&lasting.memory));
        let rows = running.run()?;
        let (schema, sampling) = (rows.schema.clone(), rows.sampling);
        let rows = concat_batches(&schema, &collect_within(rows, self.engine.executor.memory_bytes())?)?;

        // A write that leaves the answer as it was leaves its version too, so that no dashboard fetches it again.
        let mut last = lasting.last.lock();
        let unchanged = last.clone().filter(|last| last.sampling == sampling && last.rows == rows);
        let answer = last.insert(unchanged.unwrap_or_else(|| Arc::new(Answer::new(rows, sampling)))).clone();
        let computed = ViewAnswer { answer, precision: running.context.notes.precision.get() };

        let rank = |ViewAnswer { answer, precision }: &ViewAnswer| {
            let converged = answer.sampling.is_some_and(|sampling| sampling.converged);
            (converged, precision.map_or(0, |precision| precision.worlds))
        };
        let current = self.views.get_or_default(name);
        let mut best = current.best.lock();
        if best.as_ref().is_none_or(|best| rank(&computed) >= rank(best)) {
            *best = Some(computed.clone());
        }
        Ok(computed)
    }

    /// Doubles each view's worlds in turn, until all have met their own tolerance or can get no nearer.
    fn sharpen(&self, control: &Control) {
        let views =
            self.catalog().views.iter().filter_map(|(name, view)| Some((name, view.as_ref(), view.materialized?)));
        let mut turns: Vec<_> = views
            .map(|(name, view, goal)| (name, view, goal, goal.max(Settings::default().tolerance), FIRST_TURN))
            .collect();
        while !turns.is_empty() {
            turns.retain_mut(|(name, view, goal, tolerance, time_budget)| {
                let settings = Settings { tolerance: *tolerance, time_budget: *time_budget, ..Settings::default() };
                let budget = settings.budget(control);
                // Once there is an answer to read, sharpening it must not keep readers waiting.
                let computed = match self.best(name) {
                    None => self.read(name, &settings, budget),
                    Some(_) => self.compute_view(name, view, &settings, budget),
                };
                match computed.map(|computed| computed.precision) {
                    Ok(Some(precision)) if precision.tolerance <= *goal => return false,
                    Ok(Some(precision)) if precision.meets(&settings) => {
                        *tolerance = goal.max(precision.tolerance / 1.4)
                    }
                    Ok(Some(_)) if Instant::now() >= budget.deadline => *time_budget *= 2,
                    Err(error) if control.check().is_ok() => {
                        tracing::warn!(view = name.as_str(), %error, "a materialized view cannot be computed");
                        return false;
                    }
                    _ => return false,
                }
                true
            });
        }
    }
}
