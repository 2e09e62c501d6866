//! A sentence whose two entities are hidden, as a vector.
//!
//! A masked language model's state at a blank says what would fit there, which is much of what a relation is. Its last
//! layer is left out, since that one is bent on naming the very word. Any other model gives only its mean state.

use std::collections::HashMap;

use candle_core::{DType, Device, Tensor};
use itertools::Itertools;
use marginalia_base::{Control, Progress, Result};

use crate::files::Files;
use crate::network::{Checkpoint, Network, Task, check_finite};
use crate::pieces::Vocabulary;
use crate::relations::{Sentence, nearest};
use crate::{Fault, explain, windows};

pub(crate) const TASKS: [Task; 3] = [Task::MaskedLanguage, Task::Bare, Task::TokenClassification];
/// How a vector's numbers are stored.
pub(crate) const NUMBER: DType = DType::F16;

pub struct Encoder {
    name: String,
    fills_blanks: bool,
    vocabulary: Vocabulary,
    network: Network,
}

impl Encoder {
    pub(crate) fn load(name: &str, files: &Files) -> Result<Self, Fault> {
        let mut checkpoint = Checkpoint::load(files, &TASKS, "encoder")?;
        let fills_blanks = checkpoint.task == Task::MaskedLanguage;
        checkpoint.shape.num_hidden_layers -= usize::from(fills_blanks && checkpoint.shape.num_hidden_layers > 1);
        let (vocabulary, network) = (Vocabulary::load(files)?, checkpoint.network()?);
        Ok(Encoder { name: name.to_owned(), fills_blanks, vocabulary, network })
    }

    /// Each sentence's vector, as bytes.
    pub fn encode(&self, sentences: &[Sentence], control: &Control) -> Result<Vec<Vec<u8>>> {
        let encode = || {
            let (blank, mut inputs) = ([self.vocabulary.blank()], Vec::new());
            for sentence in sentences.iter().unique() {
                control.check()?;
                let [prefix, infix, suffix] = sentence.parts.map(|text| self.vocabulary.pieces(text));
                let [prefix, infix, suffix] = nearest([prefix?, infix?, suffix?], (self.network.positions - 4) / 3);
                let pieces = self.vocabulary.enclose(&[&prefix[..], &blank, &infix, &blank, &suffix].concat());
                inputs.push((sentence, pieces, [1 + prefix.len(), 2 + prefix.len() + infix.len()]));
            }
            let (total, mut vectors) = (inputs.len() as u64, HashMap::new());
            for batch in windows::by_length(inputs, |(_, pieces, _)| pieces.len()) {
                control.check()?;
                control.progress(Progress { task: "encoding", done: vectors.len() as u64, total });
                let states = self.network.run(&batch.iter().map(|(_, pieces, _)| pieces.clone()).collect_vec())?;
                for (at, (sentence, pieces, blanks)) in batch.into_iter().enumerate() {
                    let own = states.get(at)?.narrow(0, 0, pieces.len())?;
                    vectors.insert(sentence, self.pool(&own, blanks, sentence.head_first)?);
                }
            }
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
