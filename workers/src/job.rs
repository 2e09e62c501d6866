//! What a server asks of a worker, and how it is answered.

use std::collections::HashMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use borsh::{BorshDeserialize, BorshSerialize};
use marginalia_base::{Code, Control, Error, Memory, Purpose, Result, from_bytes, to_bytes};

/// It may be run twice, or be stopped half way, so it changes nothing that matters.
pub trait Job: BorshSerialize + BorshDeserialize {
    /// It tells the kinds of job apart, and is shown with their progress.
    const TASK: &'static str;
    /// A job has any number of them.
    type Reply: BorshSerialize + BorshDeserialize;
}

/// Sends one reply. It waits while the server is behind.
pub type Reply<'a, J> = dyn FnMut(<J as Job>::Reply) -> Result<()> + 'a;

#[derive(BorshSerialize, BorshDeserialize)]
pub enum Message {
    Reply(Vec<u8>),
    Progress {
        done: u64,
        total: u64,
    },
    /// Replies that end without it were cut short.
    Done,
    Failed {
        is_passing: bool,
        cause: String,
    },
}

type Handler = Box<dyn Fn(&[u8], &Control, &dyn Fn(Message)) -> Result<()> + Send + Sync>;

/// The kinds of job that a worker can run.
pub struct Jobs {
    memory: Arc<Memory>,
    handlers: HashMap<&'static str, Handler>,
}

impl Jobs {
    /// Each job is held to the budget as a statement is.
    pub fn new(memory: Arc<Memory>) -> Self {
        Jobs { memory, handlers: HashMap::new() }
    }

    /// To fail with [`Code::CONNECTION_FAILURE`] asks the server to start again.
    pub fn add<J: Job>(&mut self, run: impl Fn(J, &Control, &mut Reply<J>) -> Result<()> + Send + Sync + 'static) {
        let handler = move |job: &[u8], control: &Control, send: &dyn Fn(Message)| {
            run(from_bytes(job)?, control, &mut |reply| {
                send(Message::Reply(to_bytes(&reply)));
                control.check()
            })
        };
        assert!(self.handlers.insert(J::TASK, Box::new(handler)).is_none(), "each kind has a task of its own");
    }

    /// Gives the last message.
    pub(crate) fn run(&self, mut job: &[u8], control: &Control, send: &dyn Fn(Message)) -> Message {
        let control = self.memory.watch(control, Purpose::Statement);
        let run = || {
            let handler = String::deserialize(&mut job).ok().and_then(|task| self.handlers.get(&*task));
            handler.ok_or_else(|| Code::PROTOCOL_VIOLATION.error("there is no such job"))?(job, &control, send)
        };
        let outcome = catch_unwind(AssertUnwindSafe(|| control.govern(run)));
        match outcome.unwrap_or_else(|panic| Err(Error::of_panic(&*panic))) {
            Ok(()) => Message::Done,
            Err(error) => Message::Failed { is_passing: error.code == Code::CONNECTION_FAILURE, cause: cause(&error) },
        }
    }
}

pub fn encode<J: Job>(job: &J) -> Vec<u8> {
    to_bytes(&(J::TASK, job))
}

/// For the log. Only a fault of the machine or of the program is told in words, since others may quote data.
fn cause(Error { code, message, .. }: &Error) -> String {
    match &code.0[..2] {
        "08" | "53" | "58" | "XX" => message.clone(),
        _ => format!("SQLSTATE {}", code.0),
    }
}
