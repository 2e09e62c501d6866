//! A sentence whose two entities are hidden, as a vector.
//!
//! A masked language model's state at a blank says what would fit there, which is much of what a relation is. Its last
//! layer is left out, since that one is bent on naming the very word. Any other model gives only its mean state.

use std::collections::HashMap;

use candle_core::{DType, Device, Tensor};
use itertools::Itertools;
use marginalia_base::{Control, Result};

use crate::batches::{self, Input};
use crate::bert::Bert;
use crate::checkpoint::{Checkpoint, Task, check_finite};
use crate::files::Files;
use crate::linear::Precision;
use crate::pieces::Vocabulary;
use crate::relations::{Sentence, nearest};
use crate::{Fault, explain};

pub(crate) const TASKS: [Task; 3] = [Task::MaskedLanguage, Task::Bare, Task::TokenClassification];
/// How a vector's numbers are stored.
pub(crate) const NUMBER: DType = DType::F16;

pub struct Encoder {
    name: String,
    fills_blanks: bool,
    vocabulary: Vocabulary,
    network: Bert,
}

impl Encoder {
    pub(crate) fn load(name: &str, files: &Files) -> Result<Self, Fault> {
        let mut checkpoint = Checkpoint::load(files, &TASKS, "encoder")?;
        let fills_blanks = checkpoint.task == Task::MaskedLanguage;
        checkpoint.shape.num_hidden_layers -= usize::from(fills_blanks && checkpoint.shape.num_hidden_layers > 1);
        let (vocabulary, network) = (Vocabulary::load(files)?, Bert::load(&checkpoint, Precision::Bytes)?);
        Ok(Encoder { name: name.to_owned(), fills_blanks, vocabulary, network })
    }

    /// Each sentence's vector, as bytes.
    pub fn encode(&self, sentences: &[Sentence], control: &Control) -> Result<Vec<Vec<u8>>> {
        let encode = || {
            let (blank, mut inputs) = ([self.vocabulary.blank], Vec::new());
            for sentence in sentences.iter().unique() {
                control.check()?;
                let [prefix, infix, suffix] = sentence.parts.map(|text| self.vocabulary.pieces(text));
                let [prefix, infix, suffix] = nearest([prefix?, infix?, suffix?], (self.network.positions() - 4) / 3);
                let pieces = self.vocabulary.enclose(&[&prefix[..], &blank, &infix, &blank, &suffix].concat());
                let blanks = [1 + prefix.len(), 2 + prefix.len() + infix.len()];
                inputs.push(Input { pieces, steps: 1, about: (sentence, blanks) });
            }
            let vectors = batches::run(&self.network, &inputs, "encoding", control, |&(sentence, blanks), states| {
                let states = Tensor::from_slice(states, ((), self.network.width), &Device::Cpu)?;
                Ok((sentence, self.pool(&states, blanks, sentence.head_first)?))
            })?;
            let vectors: HashMap<_, _> = vectors.into_iter().collect();
            Ok(sentences.iter().map(|sentence| vectors[sentence].clone()).collect())
        };
        encode().map_err(|fault| explain(&self.name, fault))
    }

    fn pool(&self, states: &Tensor, [first, second]: [usize; 2], head_first: bool) -> Result<Vec<u8>, Fault> {
        let (head, tail) = if head_first { (first, second) } else { (second, first) };
        let parts = match self.fills_blanks {
            true => vec![states.get(head)?, states.get(tail)?, states.mean(0)?],
            false => vec![states.mean(0)?, Tensor::new(&[f32::from(head_first)], &Device::Cpu)?],
        };
        let (vector, mut bytes) = (Tensor::cat(&parts, 0)?.to_dtype(NUMBER)?, Vec::new());
        check_finite(&vector)?;
        vector.write_bytes(&mut bytes)?;
        Ok(bytes)
    }
}
