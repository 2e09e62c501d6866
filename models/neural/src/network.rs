//! The encoder and its linear head. DistilBERT is BERT under other names and without token types, so it runs as BERT.

use std::collections::{BTreeMap, HashMap};

use candle_core::{D, DType, Device, Module, Tensor};
use candle_nn::{Linear, VarBuilder};
use candle_transformers::models::bert::{self, BertModel, HiddenAct};
use serde::Deserialize;

use crate::Fault;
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
struct Config {
    vocab_size: usize,
    #[serde(alias = "dim")]
    hidden_size: usize,
    #[serde(alias = "n_layers")]
    num_hidden_layers: usize,
    #[serde(alias = "n_heads")]
    num_attention_heads: usize,
    #[serde(alias = "hidden_dim")]
    intermediate_size: usize,
    #[serde(alias = "activation")]
    hidden_act: HiddenAct,
    max_position_embeddings: usize,
    type_vocab_size: Option<usize>,
    layer_norm_eps: Option<f64>,
    #[serde(default)]
    position_embedding_type: bert::PositionEmbeddingType,
    id2label: BTreeMap<usize, String>,
}

pub struct Network {
    pub labels: Vec<String>,
    /// The most pieces in one input.
    pub positions: usize,
    encoder: BertModel,
    head: Linear,
}

impl Network {
    pub fn load(files: &Files) -> Result<Self, Fault> {
        let json = std::fs::read(files.require(&["config.json"])?.1)?;
        let described: serde_json::Value = serde_json::from_slice(&json)?;
        let architecture = described["architectures"][0].as_str().unwrap_or("of no stated architecture");
        if !["BertForTokenClassification", "DistilBertForTokenClassification"].contains(&architecture) {
            return Err(format!("it is {architecture}, not a BERT or DistilBERT token classifier").into());
        }
        let config: Config = serde_json::from_slice(&json)?;
        if config.num_attention_heads == 0 || config.max_position_embeddings < 4 || config.id2label.is_empty() {
            return Err("its config.json gives it no heads, positions or labels".into());
        }
        let mut tensors: HashMap<String, Tensor> = match files.require(&["model.safetensors", "pytorch_model.bin"])? {
            ("model.safetensors", path) => candle_core::safetensors::load(path, &Device::Cpu)?,
            (_, path) => candle_core::pickle::read_all(path)?.into_iter().collect(),
        };
        let token_types = config.type_vocab_size.unwrap_or(2);
        if architecture.starts_with("Distil") {
            let rename = |name| DISTILBERT_NAMES.iter().fold(name, |name: String, (old, new)| name.replace(old, new));
            tensors = tensors.into_iter().map(|(name, tensor)| (rename(name), tensor)).collect();
            let zeros = Tensor::zeros((token_types, config.hidden_size), DType::F32, &Device::Cpu)?;
            tensors.insert("bert.embeddings.token_type_embeddings.weight".to_owned(), zeros);
        }
        let (weights, defaults) =
            (VarBuilder::from_tensors(tensors, DType::F32, &Device::Cpu), bert::Config::default());
        let shape = bert::Config {
            vocab_size: config.vocab_size,
            hidden_size: config.hidden_size,
            num_hidden_layers: config.num_hidden_layers,
            num_attention_heads: config.num_attention_heads,
            intermediate_size: config.intermediate_size,
            hidden_act: config.hidden_act,
            max_position_embeddings: config.max_position_embeddings,
            type_vocab_size: token_types,
            layer_norm_eps: config.layer_norm_eps.unwrap_or(defaults.layer_norm_eps),
            position_embedding_type: config.position_embedding_type,
            ..defaults
        };
        Ok(Network {
            encoder: BertModel::load(weights.pp("bert"), &shape)?,
            head: candle_nn::linear(config.hidden_size, config.id2label.len(), weights.pp("classifier"))?,
            positions: config.max_position_embeddings,
            labels: config.id2label.into_values().collect(),
        })
    }

    /// Probabilities by input, position and label. Short inputs are padded, and the padding is masked.
    pub fn run(&self, inputs: Vec<Vec<u32>>) -> Result<Vec<Vec<Vec<f32>>>, Fault> {
        let width = inputs.iter().map(Vec::len).max().unwrap_or(0);
        let matrix = |cell: fn(Option<&u32>) -> u32| {
            let cells = inputs.iter().flat_map(|input| (0..width).map(move |position| cell(input.get(position))));
            Tensor::from_vec(cells.collect(), (inputs.len(), width), &Device::Cpu)
        };
        let (ids, mask) = (matrix(|id| id.copied().unwrap_or(0))?, matrix(|id| id.is_some().into())?);
        let states = self.encoder.forward(&ids, &ids.zeros_like()?, Some(&mask))?;
        let probabilities: Vec<Vec<Vec<f32>>> =
            candle_nn::ops::softmax(&self.head.forward(&states)?, D::Minus1)?.to_vec3()?;
        match probabilities.iter().flatten().flatten().all(|probability| probability.is_finite()) {
            true => Ok(probabilities),
            false => Err("its weights give probabilities that are not numbers".into()),
        }
    }
}
