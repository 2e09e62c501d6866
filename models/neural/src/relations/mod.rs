//! Discovers relations without labels, by the fill-in-the-blank model of Simon, Guigue and Piwowarski (2019).
//!
//! A [`Classifier`] reads a sentence without its two entities, and gives a distribution over relations. From that and
//! one entity, a predictor tells the other entity from random ones. The relation is all that passes from the sentence
//! to the predictor, so the classifier learns to put there what the sentence says of the two.

mod batch;
mod classifier;
mod convolutions;
mod loss;
mod numbering;
mod parameters;
mod prototypes;
#[cfg(test)]
mod tests;
mod training;
mod word_vectors;

use marginalia_base::{Code, Error};

pub use self::classifier::{Classifier, Stored};
pub use self::training::{Corpus, Options, train};
use crate::Fault;

/// Of each of a sentence's three parts, this many words or pieces are read.
const MAX_PART_LENGTH: usize = 64;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Sentence<'a> {
    /// The text before, between and after the entities.
    pub parts: [&'a str; 3],
    pub head_first: bool,
}

/// Sentences, for the convolutions, or what an [`Encoder`](crate::Encoder) made of them.
pub enum Inputs<'a> {
    Sentences(Vec<Sentence<'a>>),
    Vectors(Vec<&'a [u8]>),
}

/// Cuts each part down to what is nearest to the entities.
pub(crate) fn nearest<T>([mut prefix, mut infix, mut suffix]: [Vec<T>; 3], most: usize) -> [Vec<T>; 3] {
    let most = most.min(MAX_PART_LENGTH);
    prefix.drain(..prefix.len().saturating_sub(most));
    if infix.len() > most {
        infix.drain(most / 2..infix.len() - most.div_ceil(2));
    }
    suffix.truncate(most);
    [prefix, infix, suffix]
}

fn unexpected(fault: Fault) -> Error {
    fault.downcast::<Error>().map_or_else(|cause| Code::INTERNAL_ERROR.error(cause.to_string()), |error| *error)
}
