//! Neural networks, run on the processor: pretrained ones of the BERT family, and the one that discovers [`relations`].

mod batches;
mod bert;
mod checkpoint;
mod encoder;
mod files;
mod hub;
mod linear;
mod pieces;
pub mod relations;
mod tagger;
mod windows;

use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};

use marginalia_base::{Code, Control, Error, Result};

pub use crate::encoder::Encoder;
use crate::files::Files;
pub use crate::tagger::Classifier;

/// What the libraries fail with.
type Fault = Box<dyn std::error::Error + Send + Sync>;

/// A model and its name.
type Last<T> = Mutex<Option<(String, Arc<T>)>>;

/// Loads models by name: that of a folder inside its own, or else of a model on Hugging Face. It keeps the last of each
/// kind, since each write of new rows needs it again.
#[derive(Default)]
pub struct Classifiers {
    folder: Option<PathBuf>,
    classifier: Last<Classifier>,
    encoder: Last<Encoder>,
}

impl Classifiers {
    pub fn new(folder: Option<PathBuf>) -> Self {
        Classifiers { folder, ..Classifiers::default() }
    }

    /// A name that will always mean the model that this one means now: on Hugging Face, one with its commit.
    pub fn pinned(&self, name: &str, control: &Control) -> Result<String> {
        Ok(Files::new(name, self.folder.as_deref(), control)?.pinned_name())
    }

    pub fn classifier(&self, name: &str, control: &Control) -> Result<Arc<Classifier>> {
        self.load(&self.classifier, name, control, Classifier::load)
    }

    pub fn encoder(&self, name: &str, control: &Control) -> Result<Arc<Encoder>> {
        self.load(&self.encoder, name, control, Encoder::load)
    }

    fn load<T>(
        &self,
        last: &Last<T>,
        name: &str,
        control: &Control,
        load: fn(&str, &Files) -> Result<T, Fault>,
    ) -> Result<Arc<T>> {
        let files = Files::new(name, self.folder.as_deref(), control)?;
        // It is not held while a model loads, since a wait for it could not be cancelled.
        let (last, pinned) = (|| last.lock().unwrap_or_else(PoisonError::into_inner), files.pinned_name());
        if let Some((_, model)) = last().as_ref().filter(|(known, _)| *known == pinned) {
            return Ok(model.clone());
        }
        let model = load(name, &files).map_err(|fault| explain(name, fault))?;
        Ok(last().insert((pinned, Arc::new(model))).1.clone())
    }
}

fn explain(name: &str, fault: Fault) -> Error {
    let unusable =
        |cause| Code::INVALID_PARAMETER_VALUE.error(format!("cannot use the pretrained model \"{name}\": {cause}"));
    fault.downcast::<Error>().map_or_else(unusable, |error| *error)
}
