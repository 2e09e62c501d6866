//! The thread that computes the materialized views of the last commit, and doubles each one's worlds in turn.
//!
//! It rests once every view has met its tolerance, can get no nearer, or has failed.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc::{SyncSender, sync_channel};
use std::sync::{Arc, Weak};
use std::time::Duration;

use marginalia_base::{Control, Error, Purpose, Result, STACK_BYTES};
use marginalia_schema::Dependencies;
use parking_lot::Mutex;

use crate::context::ViewAnswer;
use crate::settings::Settings;
use crate::snapshot::Snapshot;
use crate::view_state::{Agenda, Current};

/// Later turns are longer, so a hard view delays the others but never starves them.
const FIRST_TURN: Duration = Duration::from_secs(2);
const LONGEST_TURN: Duration = Duration::from_secs(32);
/// A time budget bounds only sampling. This bounds all of a turn, unless the write had a `statement_timeout`.
const TURN_TIMEOUT: Duration = Duration::from_secs(600);

pub struct Sharpener {
    state: Arc<Mutex<State>>,
    bell: SyncSender<()>,
}

#[derive(Default)]
struct State {
    snapshot: Weak<Snapshot>,
    commits: u64,
    timeout: Option<Duration>,
    turn: Option<Turn>,
    is_stopped: bool,
}

struct Turn {
    view: String,
    current: Arc<Current>,
    control: Control,
}

impl Sharpener {
    pub fn start() -> Self {
        let (state, (bell, rings)) = (Arc::<Mutex<State>>::default(), sync_channel(1));
        let shared = state.clone();
        let work = move || rings.into_iter().for_each(|()| while round(&shared) {});
        let thread = std::thread::Builder::new().name("sharpener".into()).stack_size(STACK_BYTES).spawn(work);
        thread.expect("threads can be started");
        Sharpener { state, bell }
    }

    pub fn wake(&self, current: &Current) {
        let mut agenda = current.agenda.lock();
        if let Agenda::Asleep = *agenda {
            *agenda = Agenda::FirstTurn;
            self.ring();
        }
    }

    pub fn stop(&self) {
        let mut state = self.state.lock();
        state.is_stopped = true;
        state.turn.iter().for_each(|turn| turn.control.cancel());
    }

    fn ring(&self) {
        // It fails if the bell is ringing already.
        let _ = self.bell.try_send(());
    }
}

impl Snapshot {
    /// Tells of a catalog that was read from storage. No view is computed until it is asked for or its data changes,
    /// so that no definition can keep a database from being served.
    pub fn publish_stored(self: &Arc<Self>) {
        self.materialized_views().for_each(|(.., current)| *current.agenda.lock() = Agenda::Asleep);
        self.publish(None);
        self.materialized_views().for_each(drop);
    }

    /// Tells of a commit. The views that it changes are computed in the background, within the write's own timeout.
    pub fn publish(self: &Arc<Self>, timeout: Option<Duration>) {
        let (views, sharpener) = (&self.catalog().views, &self.engine.sharpener);
        self.engine.views.retain(|name| views.get(name).is_some_and(|view| view.materialized.is_some()));
        let mut state = sharpener.state.lock();
        (state.snapshot, state.timeout) = (Arc::downgrade(self), timeout);
        state.commits += 1;
        self.commit.get_or_init(|| state.commits);
        let is_outdated = |turn: &&Turn| self.current(&turn.view).is_none_or(|own| !Arc::ptr_eq(&own, &turn.current));
        state.turn.iter().filter(is_outdated).for_each(|turn| turn.control.cancel());
        if views.values().any(|view| view.materialized.is_some()) {
            sharpener.ring();
        }
    }

    /// Each one's name, tolerance and state.
    fn materialized_views(&self) -> impl Iterator<Item = (&String, f64, Arc<Current>)> {
        let (views, dependencies) = (self.catalog().views.iter(), Dependencies::new(self.catalog()));
        views.filter_map(move |(name, view)| Some((name, view.materialized?, self.find_current(name, &dependencies))))
    }

    fn take_turn(&self, name: &str, current: &Current, settings: &Settings, control: &Control) -> Result<ViewAnswer> {
        let watched = self.engine.memory().watch(control, Purpose::Statement);
        // Once there is an answer to read, sharpening it must not keep readers waiting.
        let has_answer = current.outcome.lock().best.is_some();
        let _computing = (!has_answer).then(|| control.lock(&current.computing)).transpose()?;
        let known = current.outcome.lock().best.clone().filter(|best| best.meets(settings));
        let compute = || watched.govern(|| self.compute_view(name, current, settings, settings.budget(&watched)));
        known.map_or_else(|| catch_unwind(AssertUnwindSafe(compute)).map_err(|panic| Error::of_panic(&*panic))?, Ok)
    }
}

/// Gives a turn to each view that is due one. False if none was.
fn round(state: &Mutex<State>) -> bool {
    let latest = state.lock().snapshot.upgrade();
    let Some(snapshot) = latest else { return false };
    let mut has_worked = false;
    for (name, goal, current) in snapshot.materialized_views().collect::<Vec<_>>() {
        let agenda = *current.agenda.lock();
        let (tolerance, time_budget) = match agenda {
            Agenda::FirstTurn => (goal.max(Settings::default().tolerance), FIRST_TURN),
            Agenda::Turn { tolerance, time_budget } => (tolerance, time_budget),
            Agenda::Asleep | Agenda::Done => continue,
        };
        let (cancel, mut shared) = (Control::default(), state.lock());
        if shared.is_stopped || snapshot.commit.get() != Some(&shared.commits) {
            return !shared.is_stopped;
        }
        let timeout = shared.timeout.unwrap_or(TURN_TIMEOUT);
        shared.turn = Some(Turn { view: name.clone(), current: current.clone(), control: cancel.clone() });
        drop(shared);

        let settings = Settings { tolerance, time_budget: time_budget.min(timeout / 2), ..Settings::default() };
        let control = cancel.with_timeout(Some(timeout));
        let computed = snapshot.take_turn(name, &current, &settings, &control);
        (state.lock().turn, has_worked) = (None, true);
        let next = match computed {
            Ok(answer) if answer.tolerance() <= goal => Agenda::Done,
            Ok(answer) if answer.meets(&settings) => {
                Agenda::Turn { tolerance: goal.max(answer.tolerance() / 1.4), time_budget }
            }
            Ok(_) if is_hopeless(&current) => Agenda::Done,
            Ok(_) => Agenda::Turn { tolerance, time_budget: LONGEST_TURN.min(2 * time_budget) },
            Err(_) if cancel.check().is_err() => continue,
            Err(error) => {
                // The message may quote data.
                tracing::warn!(
                    view = name,
                    code = error.code.0,
                    "a materialized view cannot be computed; see diagnostics()"
                );
                current.outcome.lock().failure = Some(error);
                Agenda::Asleep
            }
        };
        *current.agenda.lock() = next;
    }
    has_worked
}

/// Whether the view has got no nearer in all the time that a read gives it by default.
fn is_hopeless(current: &Current) -> bool {
    current.outcome.lock().stall.as_ref().is_none_or(|stall| stall.spent >= Settings::default().time_budget)
}
