//! The piecewise convolutional network: a convolution of its own for the text before, between and after the entities.
//!
//! A blank stands for each entity and says whether it is the head. It belongs to the parts on both its sides, so that
//! no part is empty.

use candle_core::{Result, Tensor};
use itertools::Itertools;
use unicode_segmentation::UnicodeSegmentation;

use super::parameters::{Parameters, Random, Tape, draw, indices};
use super::{MAX_PART_LENGTH, Sentence, nearest};

const PARTS: [&str; 3] = ["prefix", "infix", "suffix"];
const FILTERS: usize = 100;
const WINDOW: usize = 3;
/// The vocabulary's first words, which no text is split into. The first pads a part, and stands for unknown words.
pub const RESERVED: [&str; 3] = ["<none>", "<head>", "<tail>"];

/// The numbers of each part's words.
pub type Words = [Vec<u32>; 3];

pub fn words(sentence: &Sentence, mut number: impl FnMut(String) -> u32) -> Words {
    let split = |text| str::split_word_bounds(text).filter(|word| !word.trim().is_empty()).collect_vec();
    let [prefix, infix, suffix] = nearest(sentence.parts.map(split), MAX_PART_LENGTH)
        .map(|part| part.into_iter().map(|word| number(word.to_lowercase())).collect_vec());
    let (first, second): (&[u32], &[u32]) = if sentence.head_first { (&[1], &[2]) } else { (&[2], &[1]) };
    [[&prefix, first].concat(), [first, &infix, second].concat(), [second, &suffix].concat()]
}

pub fn start(word_vectors: Tensor, relations: usize, random: &mut Random) -> Result<Parameters> {
    let inputs = WINDOW * word_vectors.dim(1)?;
    let mut parameters = Parameters::from([("words".to_owned(), word_vectors)]);
    let layers = PARTS.map(|part| (part, inputs, FILTERS)).into_iter().chain([("output", FILTERS, relations)]);
    for (name, inputs, outputs) in layers {
        parameters.insert(name.to_owned(), draw(inputs, outputs, (3.0 * inputs as f64).sqrt().recip(), random)?);
        parameters.insert(format!("{name}_bias"), draw(1, outputs, 0.0, random)?);
    }
    Ok(parameters)
}

pub fn logits(tape: &mut Tape, mut batch: Vec<Words>) -> Result<Tensor> {
    let mut padding = 0;
    let vectors = tape.rows("words", [&mut padding].into_iter().chain(batch.iter_mut().flatten().flatten()))?;
    let mut part = |at: usize| {
        let texts = batch.iter().map(|words| &words[at][..]).collect_vec();
        let responses = windows(&vectors, &texts, padding)?.matmul(&tape.whole(PARTS[at])?)?;
        max_pool(&responses, &texts)?.broadcast_add(&tape.whole(&format!("{}_bias", PARTS[at]))?)?.tanh()
    };
    let sentence = ((part(0)? + part(1)?)? + part(2)?)?;
    sentence.matmul(&tape.whole("output")?)?.broadcast_add(&tape.whole("output_bias")?)
}

/// A row for each word of each text in turn, of its vector and its neighbours'. No work is spent on padding the texts
/// to one length.
fn windows(vectors: &Tensor, texts: &[&[u32]], padding: u32) -> Result<Tensor> {
    let mut words = Vec::new();
    for text in texts {
        let around = |at: usize| (at..at + WINDOW).map(|it| it.checked_sub(WINDOW / 2).and_then(|it| text.get(it)));
        words.extend((0..text.len()).flat_map(around).map(|word| *word.unwrap_or(&padding)));
    }
    vectors.index_select(&indices(&words)?, 0)?.reshape(((), WINDOW * vectors.dim(1)?))
}

/// For each text and filter, the largest response. It is found apart from the gradient, which only the winner needs.
fn max_pool(responses: &Tensor, texts: &[&[u32]]) -> Result<Tensor> {
    let longest = texts.iter().map(|text| text.len()).max().unwrap_or(0);
    let (mut rows, mut start) = (Vec::new(), 0);
    for text in texts {
        rows.extend((0..longest).map(|at| (start + at.min(text.len() - 1)) as u32));
        start += text.len();
    }
    let rows = indices(&rows)?;
    let winners = responses.detach().index_select(&rows, 0)?.reshape((texts.len(), longest, ()))?.argmax(1)?;
    responses.gather(&rows.reshape((texts.len(), longest))?.gather(&winners, 1)?, 0)
}
