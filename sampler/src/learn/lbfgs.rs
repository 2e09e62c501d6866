//! Limited-memory BFGS that reads only gradients, since a sampled likelihood has a slope but no known value.

use std::collections::VecDeque;

use super::vectors::sweep;
use super::{Fit, Monitor};
use crate::Failure;

/// How many of the latest steps shape the next.
const MEMORY: usize = 5;
/// Along one direction, the most points to try.
const TRIALS: usize = 16;
/// Convergence is judged by the gain of this many steps.
const PERIOD: usize = 3;
/// What a step may lose at worst, as a share of the sum of the squares of the weights.
const RISK: f64 = 0.02;

pub(super) struct Minimizer<'a> {
    /// For each weight, a guess at the inverse of the curvature along it.
    pub scales: &'a [f32],
    /// About how far the function lies above its least, at zero. It keeps the first step short.
    pub height: f64,
    pub most_steps: u32,
    /// The gain of a step that is not worth taking, given the sum of the squares of the weights.
    pub negligible: &'a dyn Fn(f64) -> f64,
    pub monitor: Monitor<'a>,
}

/// A step, the change of the gradient along it, and their product.
struct Pair {
    step: Vec<f32>,
    change: Vec<f32>,
    curvature: f64,
}

impl Minimizer<'_> {
    /// Starts from zero. `gradient` overwrites its second argument with the gradient at its first.
    pub fn run(&self, mut gradient: impl FnMut(&[f32], &mut [f32]) -> Result<(), Failure>) -> Result<Fit, Failure> {
        let zeros = || vec![0.0; self.scales.len()];
        let (mut weights, mut slopes, mut direction, mut next_slopes) = (zeros(), zeros(), zeros(), zeros());
        let (mut history, mut gains, mut size) = (VecDeque::<Pair>::new(), Vec::new(), 1.0);
        gradient(&weights, &mut slopes)?;
        size = (self.height / -self.descend(&history, size, &slopes, &mut direction)).abs().min(size);
        let mut squares = 0.0;
        for steps in 0..self.most_steps {
            (self.monitor.progress)(steps);
            let start = self.descend(&history, size, &slopes, &mut direction);
            let mut reached = 0.0;
            let found = line_search(start, RISK * squares, |distance| {
                let further = (distance - std::mem::replace(&mut reached, distance)) as f32;
                squares = sweep(&mut weights, [&direction], |weight, [along]| {
                    let weight = weight + further * along;
                    (weight, weight * weight)
                });
                gradient(&weights, &mut next_slopes)?;
                Ok(sweep(&mut direction, [&next_slopes], |along, [slope]| (along, along * slope)))
            })?;
            let distance = reached as f32;
            let Some(end) = found else {
                // The gradient is down to its noise.
                sweep(&mut weights, [&direction], |weight, [along]| (weight - distance * along, 0.0));
                return Ok(Fit { weights, steps, converged: true, mixed: true });
            };
            gains.push(-reached * (start + end) / 2.0);
            if gains
                .last_chunk::<PERIOD>()
                .is_some_and(|gains| gains.iter().sum::<f64>() < PERIOD as f64 * (self.negligible)(squares))
            {
                return Ok(Fit { weights, steps: steps + 1, converged: true, mixed: true });
            }

            let oldest = if history.len() == MEMORY { history.pop_front() } else { None };
            let (spare, spare_slopes) = oldest.map_or_else(|| (zeros(), zeros()), |pair| (pair.step, pair.change));
            let mut step = std::mem::replace(&mut direction, spare);
            let mut change = std::mem::replace(&mut slopes, std::mem::replace(&mut next_slopes, spare_slopes));
            if distance != 1.0 {
                sweep(&mut step, [], |along, []| (distance * along, 0.0));
            }
            let norm = sweep(&mut change, [&slopes, self.scales], |old, [new, scale]| {
                (new - old, (new - old) * (new - old) * scale)
            });
            let curvature = reached * (end - start);
            size = curvature / norm;
            history.push_back(Pair { step, change, curvature });
        }
        Ok(Fit { weights, steps: self.most_steps, converged: false, mixed: true })
    }

    /// The two-loop recursion, with each update and the next product in one pass. Returns the slope along `direction`.
    fn descend(&self, history: &VecDeque<Pair>, size: f64, slopes: &[f32], direction: &mut [f32]) -> f64 {
        let step = |at: Option<usize>| at.and_then(|at| history.get(at)).map_or(slopes, |pair| &pair.step);
        let change = |at: usize| history.get(at).map_or(slopes, |pair| &pair.change);
        let add = |direction: &mut [f32], times: f64, added: &[f32], next: &[f32]| {
            sweep(direction, [added, next], |along, [added, next]| {
                let along = along + times as f32 * added;
                (along, along * next)
            })
        };
        let mut product =
            sweep(direction, [slopes, step(history.len().checked_sub(1))], |_, [slope, step]| (-slope, -slope * step));
        let mut shares = [0.0; MEMORY];
        for (at, pair) in history.iter().enumerate().rev() {
            shares[at] = product / pair.curvature;
            product = add(direction, -shares[at], &pair.change, step(Some(at.saturating_sub(1))));
        }
        product = sweep(direction, [self.scales, change(0)], |along, [scale, next]| {
            let along = along * scale * size as f32;
            (along, along * next)
        });
        for (at, pair) in history.iter().enumerate() {
            product = add(direction, shares[at] - product / pair.curvature, &pair.step, change(at + 1));
        }
        product
    }
}

/// Tries distances until the slope has flattened from `start`, as Wolfe's conditions ask, and returns that slope.
///
/// A convex function has fallen wherever its slope is still negative. Past that, it may have risen by up to the slope
/// times the distance, which must be within `risk`.
fn line_search(
    start: f64,
    risk: f64,
    mut slope_at: impl FnMut(f64) -> Result<f64, Failure>,
) -> Result<Option<f64>, Failure> {
    let (mut short, mut long, mut distance) = ((0.0, start), None, 1.0);
    for _ in (0..TRIALS).take_while(|_| start < 0.0) {
        match slope_at(distance)? {
            slope if slope < 0.9 * start => short = (distance, slope),
            slope if slope <= (-0.6 * start).min(risk / distance) => return Ok(Some(slope)),
            slope => long = Some((distance, slope)),
        }
        distance = match long {
            Some(long) => short.0 + (long.0 - short.0) * (0.9 * short.1 / (short.1 - long.1)).clamp(0.05, 0.5),
            None => 6.0 * distance,
        };
    }
    Ok(None)
}
