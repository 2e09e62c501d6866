//! A token classifier. A word gets the probabilities of its first piece, as it did when the classifier was trained.

use candle_core::{Device, Tensor};
use marginalia_base::{Control, Result};

use crate::batches::{self, Input};
use crate::bert::{Bert, softmax};
use crate::checkpoint::{Checkpoint, Task, check_finite};
use crate::files::Files;
use crate::linear::{Linear, Precision};
use crate::pieces::Vocabulary;
use crate::windows::{Window, windows};
use crate::{Fault, explain};

/// Taggers are tuned on single sentences, nearly all shorter than this, and miss names at later positions.
const MOST_POSITIONS: usize = 128;

pub struct Classifier {
    name: String,
    labels: Vec<String>,
    vocabulary: Vocabulary,
    network: Bert,
    head: Linear,
}

impl Classifier {
    pub(crate) fn load(name: &str, files: &Files) -> Result<Self, Fault> {
        let checkpoint = Checkpoint::load(files, &[Task::TokenClassification], "token classifier")?;
        let (network, labels) = (Bert::load(&checkpoint, Precision::Bytes)?, checkpoint.labels.clone());
        let head = checkpoint.linear(["classifier".to_owned()], network.width, labels.len(), Precision::Floats)?;
        Ok(Classifier { name: name.to_owned(), labels, vocabulary: Vocabulary::load(files)?, network, head })
    }

    pub fn labels(&self) -> &[String] {
        &self.labels
    }

    /// For each word of each sentence in turn, the probability of each label.
    pub fn classify(&self, sentences: &[&[&str]], control: &Control) -> Result<Vec<f32>> {
        let classify = || {
            let pieces = self.vocabulary.cut(sentences, control)?;
            let input = |window: Window| Input {
                pieces: self.vocabulary.enclose(&pieces.ids[window.pieces.clone()]),
                steps: window.words.len() as u64,
                about: window,
            };
            let capacity = self.network.positions().min(MOST_POSITIONS) - 2;
            let inputs: Vec<_> = windows(&pieces, capacity).into_iter().map(input).collect();
            let read = |window: &Window, states: &[f32]| {
                let width = self.network.width;
                let state = |first: &usize| &states[(1 + first - window.pieces.start) * width..][..width];
                let firsts: Vec<&[f32]> = pieces.firsts[window.words.clone()].iter().map(state).collect();
                let mut outputs = self.head.apply(&firsts.concat());
                check_finite(&Tensor::new(&outputs[..], &Device::Cpu)?)?;
                softmax(&mut outputs, self.labels.len());
                Ok(outputs)
            };
            Ok(batches::run(&self.network, &inputs, "tagging", control, read)?.concat())
        };
        classify().map_err(|fault| explain(&self.name, fault))
    }
}
