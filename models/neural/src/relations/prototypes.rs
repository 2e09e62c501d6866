//! The classifier over an encoder's vectors: a softmax of their cosines with a prototype for each relation.
//!
//! The prototypes start from k-means, so that what the encoder knows is kept where entities are too rare to teach
//! anything. A cosine is bounded, which keeps the skewness loss from making every prediction certain.

use candle_core::{DType, Tensor};
use marginalia_base::{Control, Result};
use rand::RngExt;
use rand::seq::index;

use super::parameters::{Random, Tape, draw, indices};
use crate::Fault;

pub const COMPONENTS: usize = 64;
const SHARPNESS: f64 = 10.0;
/// Principal components and k-means are fitted to this many rows at most.
const SAMPLE_ROWS: usize = 10_000;
const POWER_ITERATIONS: usize = 5;
/// A direction whose variance is this far below the largest is rounding error.
const LEAST_VARIANCE: f32 = 1e-4;
const RESTARTS: usize = 10;
const MEANS_ITERATIONS: usize = 25;

pub fn logits(tape: &mut Tape, features: &Tensor) -> candle_core::Result<Tensor> {
    let cosines = features.matmul(&unit(&tape.whole("prototypes")?)?.t()?)?;
    (cosines * SHARPNESS)?.broadcast_add(&tape.whole("output_bias")?)
}

/// Each row at length 1, unless it is 0.
pub fn unit(rows: &Tensor) -> candle_core::Result<Tensor> {
    rows.broadcast_div(&(rows.sqr()?.sum_keepdim(1)? + 1e-12)?.sqrt()?)
}

pub fn sample(rows: usize, random: &mut Random) -> Vec<u32> {
    index::sample(random, rows, rows.min(SAMPLE_ROWS)).into_iter().map(|row| row as u32).collect()
}

/// The rows' mean, and a projection from there onto their principal components. Each is divided by the root of its
/// deviation: whitened fully, noise would count as much as signal.
pub fn whiten(rows: &Tensor, most: usize, random: &mut Random, control: &Control) -> Result<[Tensor; 2], Fault> {
    let deviations = |centred: &Tensor| (centred.sqr()?.mean_keepdim(0)? + 1e-8)?.sqrt();
    let mean = rows.mean_keepdim(0)?;
    let centred = rows.broadcast_sub(&mean)?;
    let scales = deviations(&centred)?;
    let standard = centred.broadcast_div(&scales)?;
    let mut axes = draw(most, rows.dim(1)?, 1.0, random)?;
    for _ in 0..POWER_ITERATIONS {
        control.check()?;
        axes = orthonormal(&axes.matmul(&standard.t()?)?.matmul(&standard)?)?;
    }
    let spreads = deviations(&standard.matmul(&axes.t()?)?)?.sqrt()?;
    Ok([mean, axes.broadcast_div(&scales)?.t()?.broadcast_div(&spreads)?.contiguous()?])
}

/// Gram-Schmidt, which leaves out rows that add no direction.
fn orthonormal(rows: &Tensor) -> candle_core::Result<Tensor> {
    let length = |row: &Tensor| row.sqr()?.sum_all()?.sqrt()?.to_scalar::<f32>();
    let first = rows.narrow(0, 0, 1)?;
    let (least, mut basis) = (LEAST_VARIANCE * length(&first)?, unit(&first)?);
    for at in 1..rows.dim(0)? {
        let row = rows.narrow(0, at, 1)?;
        let rest = (&row - row.matmul(&basis.t()?)?.matmul(&basis)?)?;
        if length(&rest)? > least {
            basis = Tensor::cat(&[basis, unit(&rest)?], 0)?;
        }
    }
    Ok(basis)
}

/// The best of some runs of spherical k-means. A relation with evidence starts at those rows, and keeps them.
pub fn k_means(
    features: &Tensor,
    relations: usize,
    evidence: &[(u32, u32)],
    random: &mut Random,
    control: &Control,
) -> Result<Tensor, Fault> {
    let rows = features.index_select(&indices(&sample(features.dim(0)?, random))?, 0)?;
    let mut known = Tensor::zeros((relations, features.dim(1)?), DType::F32, features.device())?;
    if !evidence.is_empty() {
        let (rows, values): (Vec<u32>, Vec<u32>) = evidence.iter().copied().unzip();
        known = known.index_add(&indices(&values)?, &features.index_select(&indices(&rows)?, 0)?, 0)?;
    }
    let seeded: Vec<bool> = (0..relations as u32).map(|value| evidence.iter().any(|it| it.1 == value)).collect();
    let mut best = (f32::NEG_INFINITY, known.clone());
    for _ in 0..RESTARTS {
        let mut means = scatter(&rows, &known, &seeded, random)?;
        for _ in 0..MEANS_ITERATIONS {
            control.check()?;
            // With its old mean among its rows, a cluster that has lost them all stays where it was.
            means = unit(&(&known + &means)?.index_add(&rows.matmul(&means.t()?)?.argmax(1)?, &rows, 0)?)?;
        }
        let fit = rows.matmul(&means.t()?)?.max(1)?.sum_all()?.to_scalar::<f32>()?;
        if fit > best.0 {
            best = (fit, means);
        }
    }
    Ok(best.1)
}

/// k-means++: each mean that is not seeded is a row, drawn by its distance from the nearest so far.
fn scatter(rows: &Tensor, known: &Tensor, seeded: &[bool], random: &mut Random) -> candle_core::Result<Tensor> {
    let (means, mut distances) = (unit(known)?, Tensor::full(2f32, rows.dim(0)?, rows.device())?);
    for at in itertools::sorted((0..seeded.len()).map(|at| (!seeded[at], at))).map(|(_, at)| at) {
        if !seeded[at] {
            let weights = distances.to_vec1::<f32>()?;
            let mut left = random.random::<f32>() * weights.iter().sum::<f32>();
            let drawn = weights.iter().position(|weight| {
                left -= weight;
                left < 0.0
            });
            means.slice_set(&rows.narrow(0, drawn.unwrap_or(0), 1)?, 0, at)?;
        }
        let cosines = rows.matmul(&means.narrow(0, at, 1)?.t()?)?.squeeze(1)?;
        distances = distances.minimum(&cosines.affine(-1.0, 1.0)?.relu()?)?;
    }
    Ok(means)
}
