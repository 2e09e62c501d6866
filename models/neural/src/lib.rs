//! Pretrained token classifiers of the BERT family, run on the processor.
//!
//! A word is cut into pieces, and gets the probabilities of its first piece, as it did when the classifier was trained.

mod files;
mod network;
mod pieces;
mod windows;

use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};

use marginalia_schema::{Code, Control, Error, Progress, Result};

use crate::files::Files;
use crate::network::Network;
use crate::pieces::Vocabulary;

/// What the libraries fail with.
type Fault = Box<dyn std::error::Error + Send + Sync>;

/// Loads classifiers by name. It keeps the last one, since each write of new tokens needs it again.
#[derive(Default)]
pub struct Classifiers {
    folder: Option<PathBuf>,
    last: Mutex<Option<Arc<Classifier>>>,
}

pub struct Classifier {
    name: String,
    vocabulary: Vocabulary,
    network: Network,
}

impl Classifiers {
    pub fn new(folder: Option<PathBuf>) -> Self {
        Classifiers { folder, last: Mutex::default() }
    }

    /// The name is that of a folder inside this one's own, or else of a model on Hugging Face.
    pub fn load(&self, name: &str, control: &Control) -> Result<Arc<Classifier>> {
        let mut last = self.last.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(classifier) = last.as_ref().filter(|classifier| classifier.name == name) {
            return Ok(classifier.clone());
        }
        let files = Files::new(name, self.folder.as_deref(), control)?;
        let load = || {
            let network = Network::load(&files)?;
            Ok(Classifier { name: name.to_owned(), vocabulary: Vocabulary::load(&files)?, network })
        };
        Ok(last.insert(Arc::new(load().map_err(|fault| explain(name, fault))?)).clone())
    }
}

impl Classifier {
    pub fn labels(&self) -> &[String] {
        &self.network.labels
    }

    /// For each word of each sentence in turn, the probability of each label.
    pub fn classify(&self, sentences: &[&[&str]], control: &Control) -> Result<Vec<f32>> {
        let classify = || {
            let pieces = self.vocabulary.cut(sentences, control)?;
            let (labels, total) = (self.labels().len(), pieces.firsts.len() as u64);
            let (mut probabilities, mut done) = (vec![0.0; pieces.firsts.len() * labels], 0);
            for batch in windows::batches(&pieces, self.network.positions - 2) {
                control.check()?;
                control.progress(Progress { task: "tagging", done, total });
                let inputs = batch.iter().map(|window| self.vocabulary.enclose(&pieces.ids[window.pieces.clone()]));
                for (window, output) in batch.iter().zip(self.network.run(inputs.collect())?) {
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

fn explain(name: &str, fault: Fault) -> Error {
    let unusable =
        |cause| Code::INVALID_PARAMETER_VALUE.error(format!("cannot use the pretrained model \"{name}\": {cause}"));
    fault.downcast::<Error>().map_or_else(unusable, |error| *error)
}
