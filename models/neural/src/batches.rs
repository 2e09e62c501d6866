//! Runs a network over many inputs, in batches, on all processors.

use std::sync::atomic::{AtomicU64, Ordering};

use marginalia_base::{Control, Progress, in_parallel};
use rayon::prelude::*;

use crate::Fault;
use crate::bert::Bert;

/// Enough for the matrix products to be efficient, and few enough for the states to stay in the processor's cache.
const BATCH_PIECES: usize = 256;

pub struct Input<T> {
    pub pieces: Vec<u32>,
    /// Its share of the task's progress.
    pub steps: u64,
    pub about: T,
}

/// For each input in turn, what `read` makes of its states.
pub fn run<T: Sync, R: Send>(
    network: &Bert,
    inputs: &[Input<T>],
    task: &'static str,
    control: &Control,
    read: impl Fn(&T, &[f32]) -> Result<R, Fault> + Sync,
) -> Result<Vec<R>, Fault> {
    let steps = |inputs: &[Input<T>]| inputs.iter().map(|input| input.steps).sum();
    let (done, total) = (AtomicU64::new(0), steps(inputs));
    let run_batch = |batch: &[Input<T>]| -> Result<Vec<R>, Fault> {
        control.progress(Progress { task, done: done.load(Ordering::Relaxed), total });
        control.check()?;
        let states = network.forward(&batch.iter().map(|input| &input.pieces[..]).collect::<Vec<_>>())?;
        done.fetch_add(steps(batch), Ordering::Relaxed);
        let mut rest = &states[..];
        let mut own = |input: &Input<T>| rest.split_off(..input.pieces.len() * network.width).expect("it has states");
        batch.iter().map(|input| read(&input.about, own(input))).collect()
    };
    let results: Result<Vec<_>, _> = in_parallel(|| batches(inputs).into_par_iter().map(run_batch).collect());
    Ok(results?.into_iter().flatten().collect())
}

fn batches<T>(mut inputs: &[Input<T>]) -> Vec<&[Input<T>]> {
    let mut batches = Vec::new();
    while !inputs.is_empty() {
        let mut pieces = 0;
        let fits = |input: &&Input<T>| {
            pieces += input.pieces.len();
            pieces <= BATCH_PIECES
        };
        let count = inputs.iter().take_while(fits).count().max(1);
        batches.extend(inputs.split_off(..count));
    }
    batches
}
