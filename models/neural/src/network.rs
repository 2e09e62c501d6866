//! A pretrained BERT. DistilBERT is BERT under other names and without token types, so it runs as BERT.

use std::collections::{BTreeMap, HashMap};

use candle_core::{DType, Device, Tensor};
use candle_nn::VarBuilder;
use serde::Deserialize;

use crate::Fault;
use crate::bert::{Bert, Shape};
use crate::files::Files;

const DISTILBERT_NAMES: [(&str, &str); 10] = [
    ("distilbert.", "bert."),
    ("transformer.", "encoder."),
    ("q_lin", "self.query"),
    ("k_lin", "self.key"),
    ("v_lin", "self.value"),
    ("out_lin", "output.dense"),
    ("sa_layer_norm", "attention.output.LayerNorm"),
    ("ffn.lin1", "intermediate.dense"),
    ("ffn.lin2", "output.dense"),
    ("output_layer_norm", "output.LayerNorm"),
];

#[derive(Deserialize)]
struct Labels {
    #[serde(default)]
    id2label: BTreeMap<usize, String>,
}

/// What a model was trained as, by the ending of its architecture's name.
#[derive(Clone, Copy, PartialEq)]
pub enum Task {
    TokenClassification,
    MaskedLanguage,
    Bare,
}

pub struct Checkpoint {
    pub task: Task,
    pub labels: Vec<String>,
    pub shape: Shape,
    pub weights: VarBuilder<'static>,
}

pub struct Network {
    /// The most pieces in one input.
    pub positions: usize,
    encoder: Bert,
}

impl Checkpoint {
    /// `wanted` is what a model for one of these tasks is called.
    pub fn load(files: &Files, tasks: &[Task], wanted: &str) -> Result<Self, Fault> {
        let json = std::fs::read(files.require(&["config.json"])?.1)?;
        let described: serde_json::Value = serde_json::from_slice(&json)?;
        let architecture = described["architectures"][0].as_str().unwrap_or("of no stated architecture");
        let task = match architecture.strip_prefix("Distil").unwrap_or(architecture) {
            "BertForTokenClassification" => Some(Task::TokenClassification),
            "BertForMaskedLM" | "BertForPreTraining" => Some(Task::MaskedLanguage),
            "BertModel" => Some(Task::Bare),
            _ => None,
        };
        let task = task.filter(|task| tasks.contains(task));
        let task = task.ok_or_else(|| format!("it is {architecture}, not a BERT or DistilBERT {wanted}"))?;
        let (shape, Labels { id2label }): (Shape, _) = (serde_json::from_slice(&json)?, serde_json::from_slice(&json)?);
        let lacks_labels = task == Task::TokenClassification && id2label.is_empty();
        if shape.num_attention_heads == 0 || shape.max_position_embeddings < 4 || lacks_labels {
            return Err("its config.json gives it no heads, positions or labels".into());
        }
        let tensors: HashMap<String, Tensor> = match files.require(&["model.safetensors", "pytorch_model.bin"])? {
            ("model.safetensors", path) => candle_core::safetensors::load(path, &Device::Cpu)?,
            (_, path) => candle_core::pickle::read_all(path)?.into_iter().collect(),
        };
        let is_distilled = architecture.starts_with("Distil");
        let rename = |name: String| {
            let changes = DISTILBERT_NAMES.iter().filter(|_| is_distilled);
            changes.fold(name, |name, (old, new)| name.replace(old, new)).trim_start_matches("bert.").to_owned()
        };
        let mut tensors: HashMap<_, _> = tensors.into_iter().map(|(name, tensor)| (rename(name), tensor)).collect();

        if is_distilled {
            let zeros = Tensor::zeros((shape.token_types(), shape.hidden_size), DType::F32, &Device::Cpu)?;
            tensors.insert("embeddings.token_type_embeddings.weight".to_owned(), zeros);
        }
        let weights = VarBuilder::from_tensors(tensors, DType::F32, &Device::Cpu);
        Ok(Checkpoint { task, labels: id2label.into_values().collect(), shape, weights })
    }

    /// A row for each piece of the vocabulary.
    pub fn embeddings(&self) -> Result<Tensor, Fault> {
        Ok(self.weights.get((self.shape.vocab_size, self.shape.hidden_size), "embeddings.word_embeddings.weight")?)
    }

    pub fn network(&self) -> Result<Network, Fault> {
        let encoder = Bert::load(&self.weights, &self.shape)?;
        Ok(Network { positions: self.shape.max_position_embeddings, encoder })
    }
}

impl Network {
    /// States by input and position. Short inputs are padded, and the padding is masked.
    pub fn run(&self, inputs: &[Vec<u32>]) -> Result<Tensor, Fault> {
        let width = inputs.iter().map(Vec::len).max().unwrap_or(0);
        let cells = || inputs.iter().flat_map(|input| (0..width).map(move |position| input.get(position)));
        let pieces = cells().map(|piece| piece.copied().unwrap_or(0)).collect();
        let padding = cells().map(|piece| if piece.is_some() { 0.0 } else { f32::MIN }).collect();
        let (shape, device) = ((inputs.len(), width), &Device::Cpu);
        Ok(self
            .encoder
            .forward(&Tensor::from_vec(pieces, shape, device)?, &Tensor::from_vec(padding, shape, device)?)?)
    }
}

pub fn check_finite(output: &Tensor) -> Result<(), Fault> {
    let is_finite = output.to_dtype(DType::F32)?.sum_all()?.to_scalar::<f32>()?.is_finite();
    is_finite.then_some(()).ok_or_else(|| "its weights give results that are not numbers".into())
}
