//! A token classifier. A word gets the probabilities of its first piece, as it did when the classifier was trained.

use candle_core::{D, Module};
use candle_nn::Linear;
use marginalia_base::{Control, Progress, Result};

use crate::files::Files;
use crate::network::{Checkpoint, Network, Task, check_finite};
use crate::pieces::Vocabulary;
use crate::{Fault, explain, windows};

pub struct Classifier {
    name: String,
    labels: Vec<String>,
    vocabulary: Vocabulary,
    network: Network,
    head: Linear,
}

impl Classifier {
    pub(crate) fn load(name: &str, files: &Files) -> Result<Self, Fault> {
        let checkpoint = Checkpoint::load(files, &[Task::TokenClassification], "token classifier")?;
        let (network, Checkpoint { labels, shape, weights, .. }) = (checkpoint.network()?, checkpoint);
        let head = candle_nn::linear(shape.hidden_size, labels.len(), weights.pp("classifier"))?;
        Ok(Classifier { name: name.to_owned(), labels, vocabulary: Vocabulary::load(files)?, network, head })
    }

    pub fn labels(&self) -> &[String] {
        &self.labels
    }

    /// For each word of each sentence in turn, the probability of each label.
    pub fn classify(&self, sentences: &[&[&str]], control: &Control) -> Result<Vec<f32>> {
        let classify = || {
            let pieces = self.vocabulary.cut(sentences, control)?;
            let (labels, total) = (self.labels.len(), pieces.firsts.len() as u64);
            let (mut probabilities, mut done) = (vec![0.0; pieces.firsts.len() * labels], 0);
            for batch in windows::batches(&pieces, self.network.positions - 2) {
                control.check()?;
                control.progress(Progress { task: "tagging", done, total });
                let inputs = batch.iter().map(|window| self.vocabulary.enclose(&pieces.ids[window.pieces.clone()]));
                let states = self.network.run(&inputs.collect::<Vec<_>>())?;
                let outputs = candle_nn::ops::softmax(&self.head.forward(&states)?, D::Minus1)?;
                check_finite(&outputs)?;
                for (window, output) in batch.iter().zip(outputs.to_vec3()?) {
                    for word in window.words.clone() {
                        let position = 1 + pieces.firsts[word] - window.pieces.start;
                        probabilities[word * labels..][..labels].copy_from_slice(&output[position]);
                    }
                    done += window.words.len() as u64;
                }
            }
            Ok(probabilities)
        };
        classify().map_err(|fault| explain(&self.name, fault))
    }
}
