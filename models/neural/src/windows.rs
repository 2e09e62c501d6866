//! Sentences as inputs that fit the network.

use std::ops::Range;

use crate::pieces::Pieces;

pub struct Window {
    /// What the network reads.
    pub pieces: Range<usize>,
    /// The words that take their probabilities from here.
    pub words: Range<usize>,
}

/// A sentence of more than `capacity` pieces is read in overlapping windows. Each answers for its middle half, so a
/// word has a quarter of a window on either side, or as much as its sentence has.
pub fn windows(pieces: &Pieces, capacity: usize) -> Vec<Window> {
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
    windows
}
