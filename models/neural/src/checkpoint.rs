//! A pretrained model's configuration and weights, under BERT's names.
//!
//! DistilBERT is BERT under other names and without token types. RoBERTa and its kin are BERT with positions that are
//! counted from after the padding piece.

use std::collections::{BTreeMap, HashMap};

use candle_core::{DType, Device, Tensor};
use candle_nn::VarBuilder;
use itertools::Itertools;
use serde::Deserialize;

use crate::Fault;
use crate::files::Files;
use crate::linear::{Linear, Precision};

/// By the beginning of an architecture's name.
const FAMILIES: [(&str, Family); 5] = [
    ("Bert", Family::Bert),
    ("DistilBert", Family::DistilBert),
    ("Roberta", Family::Roberta),
    ("XLMRoberta", Family::Roberta),
    ("Camembert", Family::Roberta),
];
/// By the rest of it.
const TASKS: [(&str, Task); 4] = [
    ("ForTokenClassification", Task::TokenClassification),
    ("ForMaskedLM", Task::MaskedLanguage),
    ("ForPreTraining", Task::MaskedLanguage),
    ("Model", Task::Bare),
];
const OTHER_NAMES: [(&str, &str); 14] = [
    ("distilbert.", ""),
    ("roberta.", ""),
    ("bert.", ""),
    ("LayerNorm.gamma", "LayerNorm.weight"),
    ("LayerNorm.beta", "LayerNorm.bias"),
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
const WEIGHTS: [&str; 4] =
    ["model.safetensors", "model.safetensors.index.json", "pytorch_model.bin", "pytorch_model.bin.index.json"];

#[derive(Clone, Copy, PartialEq)]
enum Family {
    Bert,
    DistilBert,
    Roberta,
}

/// What a model was trained as.
#[derive(Clone, Copy, PartialEq)]
pub enum Task {
    TokenClassification,
    MaskedLanguage,
    Bare,
}

/// What a model's `config.json` says of its size. The aliases are DistilBERT's names.
#[derive(Deserialize)]
pub struct Shape {
    vocab_size: usize,
    #[serde(alias = "dim")]
    pub hidden_size: usize,
    #[serde(alias = "n_layers")]
    pub num_hidden_layers: usize,
    #[serde(alias = "n_heads")]
    pub num_attention_heads: usize,
    #[serde(alias = "hidden_dim")]
    pub intermediate_size: usize,
    #[serde(alias = "activation")]
    pub hidden_act: Activation,
    max_position_embeddings: usize,
    type_vocab_size: Option<usize>,
    pad_token_id: Option<u16>,
    pub layer_norm_eps: Option<f32>,
    /// It is read so that any other kind is refused.
    #[serde(default, rename = "position_embedding_type")]
    _positions: Positions,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Activation {
    Gelu,
    /// With `tanh` in place of `erf`.
    #[serde(alias = "gelu_new", alias = "gelu_fast", alias = "gelu_pytorch_tanh")]
    GeluApproximate,
    Relu,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Positions {
    #[default]
    Absolute,
}

#[derive(Deserialize)]
struct Labels {
    #[serde(default)]
    id2label: BTreeMap<usize, String>,
}

/// Which file holds each tensor.
#[derive(Deserialize)]
struct Shards {
    weight_map: BTreeMap<String, String>,
}

pub struct Checkpoint {
    family: Family,
    pub task: Task,
    pub labels: Vec<String>,
    pub shape: Shape,
    first_position: usize,
    weights: VarBuilder<'static>,
}

impl Checkpoint {
    /// `wanted` is what a model for one of these tasks is called.
    pub fn load(files: &Files, tasks: &[Task], wanted: &str) -> Result<Self, Fault> {
        let json = std::fs::read(files.require(&["config.json"])?.1)?;
        let described: serde_json::Value = serde_json::from_slice(&json)?;
        let architecture = described["architectures"][0].as_str().unwrap_or("of no stated architecture");
        let mut known = FAMILIES.into_iter().cartesian_product(TASKS).filter(|(_, (_, task))| tasks.contains(task));
        let ((_, family), (_, task)) = known
            .find(|((beginning, _), (rest, _))| architecture.strip_prefix(beginning) == Some(rest))
            .ok_or_else(|| format!("it is {architecture}, not a BERT, DistilBERT, RoBERTa or XLM-R {wanted}"))?;

        let (shape, Labels { id2label }): (Shape, _) = (serde_json::from_slice(&json)?, serde_json::from_slice(&json)?);
        let first_position =
            if family == Family::Roberta { usize::from(shape.pad_token_id.unwrap_or(1)) + 1 } else { 0 };
        let lacks_labels = task == Task::TokenClassification && id2label.is_empty();
        let has_heads = shape.hidden_size > 0 && shape.hidden_size.is_multiple_of(shape.num_attention_heads);
        let lacks_positions = shape.max_position_embeddings < first_position + 4;
        if !has_heads || shape.intermediate_size == 0 || lacks_positions || lacks_labels {
            return Err("its config.json gives it no width, heads, positions or labels".into());
        }
        let weights = VarBuilder::from_tensors(tensors(files)?, DType::F32, &Device::Cpu);
        Ok(Checkpoint { family, task, labels: id2label.into_values().collect(), shape, first_position, weights })
    }

    /// A row for each piece of the vocabulary.
    pub fn words(&self) -> Result<Tensor, Fault> {
        self.embeddings("word", self.shape.vocab_size)
    }

    /// A row for each position of an input of the first token type.
    pub fn positions(&self) -> Result<Tensor, Fault> {
        let rows = self.shape.max_position_embeddings;
        let positions =
            self.embeddings("position", rows)?.narrow(0, self.first_position, rows - self.first_position)?;
        if self.family == Family::DistilBert {
            return Ok(positions);
        }
        Ok(positions.broadcast_add(&self.embeddings("token_type", self.shape.type_vocab_size.unwrap_or(2))?.get(0)?)?)
    }

    fn embeddings(&self, of: &str, rows: usize) -> Result<Tensor, Fault> {
        Ok(self.weights.get((rows, self.shape.hidden_size), &format!("embeddings.{of}_embeddings.weight"))?)
    }

    pub fn values(&self, name: &str, shape: &[usize]) -> Result<Vec<f32>, Fault> {
        Ok(self.weights.get(shape, name)?.flatten_all()?.to_vec1()?)
    }

    /// The layers of these names as one, with their outputs side by side.
    pub fn linear(
        &self,
        names: impl IntoIterator<Item = String>,
        inputs: usize,
        outputs: usize,
        precision: Precision,
    ) -> Result<Linear, Fault> {
        let (mut weights, mut bias) = (Vec::new(), Vec::new());
        for name in names {
            weights.extend(self.values(&format!("{name}.weight"), &[outputs, inputs])?);
            bias.extend(self.values(&format!("{name}.bias"), &[outputs])?);
        }
        Ok(Linear::new(&weights, bias, precision))
    }
}

fn tensors(files: &Files) -> Result<HashMap<String, Tensor>, Fault> {
    let (file, path) = files.require(&WEIGHTS)?;
    let paths = match file.ends_with(".json") {
        true => {
            let Shards { weight_map } = serde_json::from_slice(&std::fs::read(path)?)?;
            weight_map.values().unique().map(|shard| files.require(&[shard]).map(|(_, path)| path)).try_collect()?
        }
        false => vec![path],
    };
    let mut tensors = HashMap::new();
    for path in paths {
        match file.contains(".safetensors") {
            true => tensors.extend(candle_core::safetensors::load(path, &Device::Cpu)?),
            false => tensors.extend(candle_core::pickle::read_all(path)?),
        }
    }
    let rename = |name: String| OTHER_NAMES.iter().fold(name, |name, (other, ours)| name.replace(other, ours));
    Ok(tensors.into_iter().map(|(name, tensor)| (rename(name), tensor)).collect())
}

pub fn check_finite(output: &Tensor) -> Result<(), Fault> {
    let is_finite = output.to_dtype(DType::F32)?.sum_all()?.to_scalar::<f32>()?.is_finite();
    is_finite.then_some(()).ok_or_else(|| "its weights give results that are not numbers".into())
}
