//! The rows of one step of training, and their loss.

use candle_core::{Result, Tensor};
use rand::seq::IndexedRandom;

use super::classifier::Features;
use super::loss::{self, Candidates, number};
use super::parameters::{Random, Tape, indices};

/// Rows with evidence that join each batch, however few the corpus has.
const EVIDENCE_ROWS: usize = 10;
const EVIDENCE_WEIGHT: f64 = 0.1;

pub struct Minibatch {
    pub rows: Vec<u32>,
    pub candidates: Option<Candidates>,
    pub evidence: Vec<(u32, u32)>,
}

impl Minibatch {
    pub fn draw(
        rows: &[u32],
        entities: &[[u32; 2]],
        evidence: &[(u32, u32)],
        negatives: usize,
        random: &mut Random,
    ) -> Self {
        let mut side = |side: usize| {
            let mut candidates = Vec::new();
            for &row in rows {
                candidates.push(entities[row as usize][side]);
                // A random mention is an entity drawn by its frequency.
                candidates.extend((0..negatives).filter_map(|_| entities.as_flattened().choose(random)));
            }
            candidates
        };
        let candidates = (negatives > 0).then(|| [side(0), side(1)]);
        Minibatch {
            rows: rows.to_vec(),
            candidates,
            evidence: evidence.sample(random, EVIDENCE_ROWS).copied().collect(),
        }
    }

    /// What is minimised, given the weights of skewness and distance; and its entity prediction, skewness and distance.
    pub fn loss(&self, tape: &mut Tape, features: &Features, weights: [f64; 2]) -> Result<(Tensor, [f64; 3])> {
        let (known, values): (Vec<u32>, Vec<u32>) = self.evidence.iter().copied().unzip();
        let logits = features.logits(tape, &[&self.rows[..], &known].concat())?;
        let probabilities = candle_nn::ops::softmax(&logits.narrow(0, 0, self.rows.len())?, 1)?;
        let (skewness, distance) = (loss::skewness(&probabilities)?, loss::distance(&probabilities)?);
        let prediction = match self.candidates.clone() {
            Some(candidates) => loss::entity_prediction(tape, &probabilities, candidates)?,
            None => skewness.zeros_like()?,
        };
        let mut total = ((&prediction + (&skewness * weights[0])?)? + (&distance * weights[1])?)?;
        if !known.is_empty() {
            let logits = logits.narrow(0, self.rows.len(), known.len())?;
            total = (total + (candle_nn::loss::cross_entropy(&logits, &indices(&values)?)? * EVIDENCE_WEIGHT)?)?;
        }
        Ok((total, [number(&prediction)?, number(&skewness)?, number(&distance)?]))
    }
}
