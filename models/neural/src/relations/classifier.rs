//! From a sentence without its entities to a distribution over relations.

use std::collections::HashMap;

use candle_core::{DType, Device, Tensor};
use itertools::Itertools;
use marginalia_base::{Code, Control, Progress, Result};

use super::convolutions::{self, RESERVED, Words};
use super::parameters::{Parameters, Random, Tape, draw, indices};
use super::prototypes::{self, COMPONENTS};
use super::{Corpus, Inputs, Options, numbering, unexpected, word_vectors};
use crate::encoder::NUMBER;
use crate::{Classifiers, Fault};

const BATCH_ROWS: usize = 256;
const VOCABULARY: &str = "vocabulary";
/// The parameters that have a part for each relation, and the axis along which those lie.
const BY_RELATION: [(&str, usize); 3] = [("prototypes", 0), ("output", 1), ("output_bias", 1)];

#[derive(Default)]
pub struct Classifier {
    pub(super) parameters: Parameters,
    /// Empty over an encoder's vectors.
    vocabulary: Vec<String>,
}

/// A parameter's name, its number of rows, and their bytes.
pub type Stored = (String, usize, Vec<u8>);

/// Inputs, taken as far as they can be without what is trained.
pub(super) enum Features {
    Words(Vec<Words>),
    Whitened(Tensor),
}

impl Features {
    pub fn logits(&self, tape: &mut Tape, rows: &[u32]) -> candle_core::Result<Tensor> {
        match self {
            Features::Words(all) => {
                convolutions::logits(tape, rows.iter().map(|&row| all[row as usize].clone()).collect())
            }
            Features::Whitened(all) => prototypes::logits(tape, &all.index_select(&indices(rows)?, 0)?),
        }
    }

    /// A row of probabilities for each input, of which there is at least one.
    pub fn classify(&self, parameters: &Parameters, control: &Control) -> Result<Tensor, Fault> {
        let total = match self {
            Features::Words(all) => all.len(),
            Features::Whitened(all) => all.dim(0)?,
        };
        let mut batches = Vec::new();
        for rows in (0..total as u32).collect_vec().chunks(BATCH_ROWS) {
            control.check()?;
            control.progress(Progress { task: "scoring", done: rows[0].into(), total: total as u64 });
            batches.push(candle_nn::ops::softmax(&self.logits(&mut Tape::new(parameters), rows)?.detach(), 1)?);
        }
        Ok(Tensor::cat(&batches, 0)?)
    }
}

impl Classifier {
    /// One that is yet to be trained, and the corpus as it reads it.
    pub(super) fn start(
        corpus: &Corpus,
        options: &Options,
        pretrained: &Classifiers,
        random: &mut Random,
        control: &Control,
    ) -> Result<(Self, Features), Fault> {
        match &corpus.inputs {
            Inputs::Sentences(sentences) => {
                let mut numbers: HashMap<String, u32> = RESERVED.map(String::from).into_iter().zip(0..).collect();
                let mut number = |word| {
                    let next = numbers.len() as u32;
                    *numbers.entry(word).or_insert(next)
                };
                let words = sentences.iter().map(|it| control.check().map(|()| convolutions::words(it, &mut number)));
                let features = Features::Words(words.try_collect()?);
                let vocabulary = numbers.into_iter().sorted_by_key(|it| it.1).map(|it| it.0).collect_vec();
                let vectors = word_vectors::start(&vocabulary, options.word_vectors, pretrained, random, control)?;
                Ok((
                    Classifier { parameters: convolutions::start(vectors, options.relations, random)?, vocabulary },
                    features,
                ))
            }
            Inputs::Vectors(vectors) => {
                let sample = prototypes::sample(vectors.len(), random).into_iter().map(|row| vectors[row as usize]);
                let whitening =
                    prototypes::whiten(&matrix(&sample.collect_vec(), vectors[0].len())?, COMPONENTS, random, control)?;
                let mut classifier = Classifier::default();
                classifier.parameters.extend(["mean", "projection"].map(String::from).into_iter().zip(whitening));
                let features = classifier.project(vectors, control)?;
                let means = prototypes::k_means(&features, options.relations, &corpus.evidence, random, control)?;
                classifier.parameters.insert("prototypes".to_owned(), means);
                classifier.parameters.insert("output_bias".to_owned(), draw(1, options.relations, 0.0, random)?);
                Ok((classifier, Features::Whitened(features)))
            }
        }
    }

    /// Reorders its outputs to agree with the [`votes`](numbering::outputs).
    pub(super) fn renumber(
        &mut self,
        features: &Features,
        votes: &[&[(u32, u32)]],
        control: &Control,
    ) -> Result<(), Fault> {
        if votes.iter().all(|votes| votes.is_empty()) {
            return Ok(());
        }
        let probabilities = features.classify(&self.parameters, control)?.to_vec2()?;
        let outputs = indices(&numbering::outputs(&probabilities, votes))?;
        for (name, axis) in BY_RELATION {
            if let Some(parameter) = self.parameters.get_mut(name) {
                *parameter = parameter.index_select(&outputs, axis)?;
            }
        }
        Ok(())
    }

    /// For each input in turn, the probability of each relation. There must be an input.
    pub fn classify(&self, inputs: &Inputs, control: &Control) -> Result<Vec<f32>> {
        let classify = || {
            let features = match inputs {
                Inputs::Sentences(sentences) => {
                    let numbers: HashMap<&String, u32> = self.vocabulary.iter().zip(0..).collect();
                    let words = |sentence| convolutions::words(sentence, |word| *numbers.get(&word).unwrap_or(&0));
                    Features::Words(sentences.iter().map(|it| control.check().map(|()| words(it))).try_collect()?)
                }
                Inputs::Vectors(vectors) => Features::Whitened(self.project(vectors, control)?),
            };
            Ok(features.classify(&self.parameters, control)?.flatten_all()?.to_vec1()?)
        };
        classify().map_err(unexpected)
    }

    fn project(&self, vectors: &[&[u8]], control: &Control) -> Result<Tensor, Fault> {
        let (mean, mut batches) = (&self.parameters["mean"], Vec::new());
        for batch in vectors.chunks(BATCH_ROWS) {
            control.check()?;
            let centred = matrix(batch, mean.elem_count() * NUMBER.size_in_bytes())?.broadcast_sub(mean)?;
            batches.push(prototypes::unit(&centred.matmul(&self.parameters["projection"])?)?);
        }
        Ok(Tensor::cat(&batches, 0)?)
    }

    pub fn store(&self) -> Result<Vec<Stored>> {
        let store = |(name, matrix): (&String, &Tensor)| {
            let mut bytes = Vec::new();
            matrix.write_bytes(&mut bytes)?;
            Ok((name.clone(), matrix.dim(0)?, bytes))
        };
        let vocabulary = (VOCABULARY.to_owned(), self.vocabulary.len(), self.vocabulary.join("\n").into_bytes());
        self.parameters.iter().map(store).chain([Ok(vocabulary)]).collect::<Result<_, Fault>>().map_err(unexpected)
    }

    pub fn restore<'a>(stored: impl Iterator<Item = (&'a str, usize, &'a [u8])>) -> Result<Self> {
        let mut classifier = Classifier::default();
        for (name, rows, bytes) in stored {
            if name == VOCABULARY {
                classifier.vocabulary = String::from_utf8_lossy(bytes).lines().map(String::from).collect();
            } else {
                let shape = [rows, bytes.len() / DType::F32.size_in_bytes() / rows];
                let matrix = Tensor::from_raw_buffer(bytes, DType::F32, &shape, &Device::Cpu);
                classifier.parameters.insert(name.to_owned(), matrix.map_err(|fault| unexpected(fault.into()))?);
            }
        }
        Ok(classifier)
    }
}

/// Vectors of this many bytes each.
fn matrix(vectors: &[&[u8]], bytes: usize) -> Result<Tensor, Fault> {
    if vectors.iter().any(|vector| vector.len() != bytes) {
        let error = Code::OBJECT_NOT_IN_PREREQUISITE_STATE.error("the encoder has changed since the model was created");
        return Err(error.with_hint("Drop the model, and create it again.").into());
    }
    let shape = [vectors.len(), bytes / NUMBER.size_in_bytes()];
    Ok(Tensor::from_raw_buffer(&vectors.concat(), NUMBER, &shape, &Device::Cpu)?.to_dtype(DType::F32)?)
}
