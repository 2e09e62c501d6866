//! Sentences as inputs that fit the network, in batches of like length so that little is padding.

use std::ops::Range;

use crate::pieces::Pieces;

/// Enough for the matrix products to be efficient, and few enough for a cancel to be noticed soon.
const BATCH_PIECES: usize = 512;

pub struct Window {
    /// What the network reads.
    pub pieces: Range<usize>,
    /// The words that take their probabilities from here.
    pub words: Range<usize>,
}

/// A sentence of more than `capacity` pieces is read in overlapping windows. Each answers for its middle half, so a
/// word has a quarter of a window on either side, or as much as its sentence has.
pub fn batches(pieces: &Pieces, capacity: usize) -> Vec<Vec<Window>> {
    let word_from = |position: usize| pieces.firsts.partition_point(|&first| first < position);
    let mut windows = Vec::new();
    for sentence in &pieces.sentences {
        let (margin, width) = (capacity / 4, capacity.min(sentence.len()));
        let stride = if sentence.len() > capacity { capacity - 2 * margin } else { capacity };
        for middle in sentence.clone().step_by(stride) {
            let start = middle.saturating_sub(margin).clamp(sentence.start, sentence.end - width);
            let words = word_from(middle)..word_from(sentence.end.min(middle + stride));
            windows.extend((!words.is_empty()).then_some(Window { pieces: start..start + width, words }));
        }
    }
    by_length(windows, |window| window.pieces.len())
}

pub fn by_length<T>(mut inputs: Vec<T>, length: impl Fn(&T) -> usize) -> Vec<Vec<T>> {
    inputs.sort_by_key(&length);
    let mut batches: Vec<Vec<T>> = Vec::new();
    for input in inputs {
        match batches.last_mut() {
            Some(batch) if (batch.len() + 1) * length(&input) <= BATCH_PIECES => batch.push(input),
            _ => batches.push(vec![input]),
        }
    }
    batches
}
