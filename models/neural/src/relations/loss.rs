//! The three losses, each a mean over the batch.

use candle_core::{DType, Result, Tensor};

use super::parameters::{Parameters, Random, Tape, draw, indices};

/// For the head and then for the tail: each sentence's own entity, followed by those drawn to stand in for it.
pub type Candidates = [Vec<u32>; 2];

/// The preferences start large, so that the relation matters from the first step.
pub fn start_predictor(entities: usize, relations: usize, width: usize, random: &mut Random) -> Result<Parameters> {
    let shapes = [
        ("entities", entities, width, 0.1),
        ("entity_bias", entities, 1, 0.0),
        ("head_preference", relations, width, 1.0),
        ("tail_preference", relations, width, 1.0),
        ("interaction", relations, width * width, 0.01),
    ];
    let start = |(name, rows, columns, deviation)| Ok((String::from(name), draw(rows, columns, deviation, random)?));
    shapes.into_iter().map(start).collect()
}

/// The logistic loss of telling each true entity from those that stand in for it, by `u1·a + u2·b + u1ᵀ C u2` plus the
/// entity's bias. That is linear in the relation's `a`, `b` and `C`, which are averaged under the probabilities.
pub fn entity_prediction(tape: &mut Tape, probabilities: &Tensor, mut candidates: Candidates) -> Result<Tensor> {
    let (batch, choices) = (probabilities.dim(0)?, candidates[0].len() / probabilities.dim(0)?);
    let biases = tape.rows("entity_bias", candidates.clone().iter_mut().flatten())?;
    let vectors = tape.rows("entities", candidates.iter_mut().flatten())?;
    let mut expected = |name| probabilities.matmul(&tape.whole(name)?)?.reshape((batch, vectors.dim(1)?, ()));
    let (preferences, interaction) =
        ([expected("head_preference")?, expected("tail_preference")?], expected("interaction")?);
    let signs = (0..choices).map(|choice| if choice == 0 { -1f32 } else { 1.0 });
    let signs = Tensor::from_iter(signs, vectors.device())?.to_dtype(vectors.dtype())?.unsqueeze(1)?;
    let side = |hidden: usize, interaction: &Tensor| {
        let given: Vec<u32> = candidates[1 - hidden].iter().copied().step_by(choices).collect();
        let given = vectors.index_select(&indices(&given)?, 0)?.unsqueeze(2)?;
        let wanted = (interaction.matmul(&given)? + &preferences[hidden])?;
        let own = indices(&candidates[hidden])?;
        let scores = vectors.index_select(&own, 0)?.reshape((batch, choices, ()))?.matmul(&wanted)?;
        let scores = scores.broadcast_add(&(given * &preferences[1 - hidden])?.sum_keepdim(1)?)?;
        softplus(&(biases.index_select(&own, 0)?.reshape(scores.shape())? + scores)?.broadcast_mul(&signs)?)?.mean_all()
    };
    (side(0, &interaction)? + side(1, &interaction.t()?)?)? / 2.0
}

/// `ln(1 + exp(x))`, in a form that cannot overflow.
fn softplus(x: &Tensor) -> Result<Tensor> {
    let size = x.abs()?;
    ((x + &size)? / 2.0)? + (size.neg()?.exp()? + 1.0)?.log()?
}

/// The entropy of a prediction.
pub fn skewness(probabilities: &Tensor) -> Result<Tensor> {
    (probabilities * (probabilities + 1e-12)?.log()?)?.sum(1)?.mean_all()?.neg()
}

/// The divergence of the mean prediction from the uniform distribution.
pub fn distance(probabilities: &Tensor) -> Result<Tensor> {
    (probabilities.dim(1)? as f64).ln() - skewness(&probabilities.mean_keepdim(0)?)?
}

pub fn number(scalar: &Tensor) -> Result<f64> {
    scalar.to_dtype(DType::F64)?.to_scalar()
}
