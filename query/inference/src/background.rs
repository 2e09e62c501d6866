//! A thread for work that is worth doing only until newer work comes.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc::{Sender, channel};

use marginalia_base::Control;
use marginalia_planner::STACK_BYTES;
use parking_lot::Mutex;

type Job = Box<dyn FnOnce(&Control) + Send>;

/// It holds nothing while it rests.
pub struct Background {
    jobs: Sender<(Job, Control)>,
    current: Mutex<Control>,
}

impl Background {
    pub fn start(name: &str) -> Self {
        let (jobs, received) = channel::<(Job, Control)>();
        let work = move || {
            for (job, control) in received.into_iter().filter(|(_, control)| control.check().is_ok()) {
                // A panic was logged by its hook.
                let _ = catch_unwind(AssertUnwindSafe(|| job(&control)));
            }
        };
        std::thread::Builder::new()
            .name(name.into())
            .stack_size(STACK_BYTES)
            .spawn(work)
            .expect("threads can be started");
        Background { jobs, current: Mutex::default() }
    }

    /// Cancels the job before.
    pub fn turn_to(&self, job: impl FnOnce(&Control) + Send + 'static) {
        let mut current = self.current.lock();
        std::mem::take(&mut *current).cancel();
        self.jobs.send((Box::new(job), current.clone())).expect("the thread lives as long as its channel");
    }

    pub fn stop(&self) {
        self.current.lock().cancel();
    }
}
