//! The encoder of BERT (Devlin, Chang, Lee and Toutanova, 2019), for inference.
//!
//! ```text
//! x ← norm(word + position + token type)
//! for each layer:   x ← norm(x + attention(x))
//!                   x ← norm(x + narrow(activation(widen(x))))
//! ```

use candle_core::{D, Result, Tensor};
use candle_nn::ops::softmax;
use candle_nn::{LayerNorm, Linear, Module, VarBuilder, layer_norm, linear};
use serde::Deserialize;

/// What a model's `config.json` says of its size. The aliases are DistilBERT's names.
#[derive(Deserialize)]
pub struct Shape {
    pub vocab_size: usize,
    #[serde(alias = "dim")]
    pub hidden_size: usize,
    #[serde(alias = "n_layers")]
    pub num_hidden_layers: usize,
    #[serde(alias = "n_heads")]
    pub num_attention_heads: usize,
    #[serde(alias = "hidden_dim")]
    intermediate_size: usize,
    #[serde(alias = "activation")]
    hidden_act: Activation,
    pub max_position_embeddings: usize,
    type_vocab_size: Option<usize>,
    layer_norm_eps: Option<f64>,
    /// It is read so that any other kind is refused.
    #[serde(default, rename = "position_embedding_type")]
    _positions: Positions,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Activation {
    Gelu,
    GeluApproximate,
    Relu,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Positions {
    #[default]
    Absolute,
}

impl Shape {
    pub fn token_types(&self) -> usize {
        self.type_vocab_size.unwrap_or(2)
    }

    fn norm(&self, weights: VarBuilder) -> Result<LayerNorm> {
        layer_norm(self.hidden_size, self.layer_norm_eps.unwrap_or(1e-12), weights.pp("LayerNorm"))
    }
}

pub struct Bert {
    words: Tensor,
    positions: Tensor,
    /// Every input is of the first type.
    token_type: Tensor,
    norm: LayerNorm,
    layers: Vec<Layer>,
}

impl Bert {
    pub fn load(weights: &VarBuilder, shape: &Shape) -> Result<Self> {
        let embeddings = weights.pp("embeddings");
        let table = |name: &str, rows: usize| embeddings.pp(name).get((rows, shape.hidden_size), "weight");
        let layer = |number| Layer::load(&weights.pp("encoder.layer").pp(number), shape);
        Ok(Bert {
            words: table("word_embeddings", shape.vocab_size)?,
            positions: table("position_embeddings", shape.max_position_embeddings)?,
            token_type: table("token_type_embeddings", shape.token_types())?.get(0)?,
            norm: shape.norm(embeddings.clone())?,
            layers: (0..shape.num_hidden_layers).map(layer).collect::<Result<_>>()?,
        })
    }

    /// From pieces by input and position, their states. `padding` is 0 at a piece, and the least float past the end.
    pub fn forward(&self, pieces: &Tensor, padding: &Tensor) -> Result<Tensor> {
        let (inputs, length) = pieces.dims2()?;
        let words = self.words.embedding(&pieces.flatten_all()?)?.reshape((inputs, length, ()))?;
        let embedded = words.broadcast_add(&self.token_type)?.broadcast_add(&self.positions.narrow(0, 0, length)?)?;
        let padding = padding.reshape((inputs, 1, 1, length))?;
        self.layers.iter().try_fold(self.norm.forward(&embedded)?, |states, layer| layer.forward(&states, &padding))
    }
}

struct Layer {
    heads: usize,
    query: Linear,
    key: Linear,
    value: Linear,
    join_heads: Linear,
    attention_norm: LayerNorm,
    widen: Linear,
    activation: Activation,
    narrow: Linear,
    output_norm: LayerNorm,
}

impl Layer {
    fn load(weights: &VarBuilder, shape: &Shape) -> Result<Self> {
        let (hidden, wide) = (shape.hidden_size, shape.intermediate_size);
        let square = |name: &str| linear(hidden, hidden, weights.pp(name));
        Ok(Layer {
            heads: shape.num_attention_heads,
            query: square("attention.self.query")?,
            key: square("attention.self.key")?,
            value: square("attention.self.value")?,
            join_heads: square("attention.output.dense")?,
            attention_norm: shape.norm(weights.pp("attention.output"))?,
            widen: linear(hidden, wide, weights.pp("intermediate.dense"))?,
            activation: shape.hidden_act,
            narrow: linear(wide, hidden, weights.pp("output.dense"))?,
            output_norm: shape.norm(weights.pp("output"))?,
        })
    }

    fn forward(&self, states: &Tensor, padding: &Tensor) -> Result<Tensor> {
        let states = self.attention_norm.forward(&(self.attention(states, padding)? + states)?)?;
        let wide = self.widen.forward(&states)?;
        let activated = match self.activation {
            Activation::Gelu => wide.gelu_erf(),
            Activation::GeluApproximate => wide.gelu(),
            Activation::Relu => wide.relu(),
        }?;
        self.output_norm.forward(&(self.narrow.forward(&activated)? + states)?)
    }

    /// `softmax(Q Kᵀ / √d + padding) V`, for each head.
    fn attention(&self, states: &Tensor, padding: &Tensor) -> Result<Tensor> {
        let (inputs, length, hidden) = states.dims3()?;
        let head_size = hidden / self.heads;
        let by_head = |projection: &Linear| {
            projection.forward(states)?.reshape((inputs, length, self.heads, head_size))?.transpose(1, 2)?.contiguous()
        };
        let scores = (by_head(&self.query)?.matmul(&by_head(&self.key)?.t()?)? / (head_size as f64).sqrt())?;
        let attended = softmax(&scores.broadcast_add(padding)?, D::Minus1)?.matmul(&by_head(&self.value)?)?;
        self.join_heads.forward(&attended.transpose(1, 2)?.reshape((inputs, length, hidden))?)
    }
}
