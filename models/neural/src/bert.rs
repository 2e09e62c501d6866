//! The encoder of BERT (Devlin, Chang, Lee and Toutanova, 2019), for inference.
//!
//! ```text
//! x ← norm(word + position + token type)
//! for each layer:   x ← norm(x + attention(x))
//!                   x ← norm(x + narrow(activation(widen(x))))
//! ```
//!
//! States are a row for each piece. The inputs of a batch follow each other with no padding, and only attention needs
//! to know where each ends.

use candle_core::{Device, Tensor};
use itertools::izip;
use rten_gemm::{GemmExecutor, GemmInputA, GemmInputB, GemmOptions};
use rten_simd::{SimdOp, SimdUnaryOp};
use rten_tensor::Matrix;
use rten_vecmath::{ApproxGelu, Gelu, Normalize, NormalizeOptions, Softmax, Sum, SumSquareSub};

use crate::Fault;
use crate::checkpoint::{Activation, Checkpoint};
use crate::linear::{Linear, Precision, SHAPES_AGREE};

pub struct Bert {
    /// The length of a state.
    pub width: usize,
    words: Tensor,
    /// With the first token type added, which every input is of.
    positions: Vec<f32>,
    norm: Norm,
    layers: Vec<Layer>,
}

impl Bert {
    pub fn load(checkpoint: &Checkpoint, precision: Precision) -> Result<Self, Fault> {
        let layer = |number| Layer::load(checkpoint, &format!("encoder.layer.{number}"), precision);
        Ok(Bert {
            width: checkpoint.shape.hidden_size,
            words: checkpoint.words()?,
            positions: checkpoint.positions()?.flatten_all()?.to_vec1()?,
            norm: Norm::load(checkpoint, "embeddings")?,
            layers: (0..checkpoint.shape.num_hidden_layers).map(layer).collect::<Result<_, _>>()?,
        })
    }

    /// The most pieces in one input.
    pub fn positions(&self) -> usize {
        self.positions.len() / self.width
    }

    pub fn forward(&self, inputs: &[&[u32]]) -> Result<Vec<f32>, Fault> {
        let pieces = Tensor::new(inputs.concat(), &Device::Cpu)?;
        let words =
            self.words.index_select(&pieces, 0).map_err(|_| "its vocabulary has more pieces than its weights")?;
        let mut states = words.flatten_all()?.to_vec1()?;
        let positions = inputs.iter().map(|input| &self.positions[..input.len() * self.width]);
        let positions = positions.collect::<Vec<_>>().concat();
        self.norm.of_sum(&mut states, &positions);
        for layer in &self.layers {
            layer.forward(&mut states, inputs);
        }
        Ok(states)
    }
}

struct Layer {
    heads: usize,
    /// Queries, keys and values, side by side.
    project: Linear,
    join_heads: Linear,
    attention_norm: Norm,
    widen: Linear,
    activation: Activation,
    narrow: Linear,
    output_norm: Norm,
}

impl Layer {
    fn load(checkpoint: &Checkpoint, name: &str, precision: Precision) -> Result<Self, Fault> {
        let (hidden, wide) = (checkpoint.shape.hidden_size, checkpoint.shape.intermediate_size);
        let linear = |parts: &[&str], inputs: usize, outputs: usize| {
            checkpoint.linear(parts.iter().map(|part| format!("{name}.{part}")), inputs, outputs, precision)
        };
        Ok(Layer {
            heads: checkpoint.shape.num_attention_heads,
            project: linear(&["attention.self.query", "attention.self.key", "attention.self.value"], hidden, hidden)?,
            join_heads: linear(&["attention.output.dense"], hidden, hidden)?,
            attention_norm: Norm::load(checkpoint, &format!("{name}.attention.output"))?,
            widen: linear(&["intermediate.dense"], hidden, wide)?,
            activation: checkpoint.shape.hidden_act,
            narrow: linear(&["output.dense"], wide, hidden)?,
            output_norm: Norm::load(checkpoint, &format!("{name}.output"))?,
        })
    }

    fn forward(&self, states: &mut [f32], inputs: &[&[u32]]) {
        let (projected, width) = (self.project.apply(states), self.output_norm.gain.len());
        let (mut attended, mut start) = (vec![0.0; states.len()], 0);
        for input in inputs {
            let end = start + input.len() * width;
            attend(&projected[3 * start..3 * end], input.len(), self.heads, &mut attended[start..end]);
            start = end;
        }
        self.attention_norm.of_sum(states, &self.join_heads.apply(&attended));

        let mut wide = self.widen.apply(states);
        match self.activation {
            Activation::Gelu => Gelu {}.map_mut(&mut wide),
            Activation::GeluApproximate => ApproxGelu {}.map_mut(&mut wide),
            Activation::Relu => wide.iter_mut().filter(|value| **value < 0.0).for_each(|value| *value = 0.0),
        }
        self.output_norm.of_sum(states, &self.narrow.apply(&wide));
    }
}

/// `softmax(Q Kᵀ / √d) V`, for each head, within one input of `length` pieces.
fn attend(projected: &[f32], length: usize, heads: usize, attended: &mut [f32]) {
    let (width, kernel) = (attended.len() / length, GemmExecutor::<f32>::new());
    let size = width / heads;
    let multiply = |left: Matrix, right: Matrix, alpha: f32, product: &mut [f32]| {
        let options = GemmOptions { alpha, ..GemmOptions::default() };
        kernel.gemm(product, GemmInputA::Unpacked(left), GemmInputB::Unpacked(right), options).expect(SHAPES_AGREE);
    };
    let (mut scores, mut mixed) = (vec![0.0; length * length], vec![0.0; length * size]);
    for head in 0..heads {
        let [queries, keys, values] = [0, 1, 2].map(|part| {
            let columns = &projected[part * width + head * size..];
            Matrix::from_slice_with_strides([length, size], columns, [3 * width, 1]).expect(SHAPES_AGREE)
        });
        multiply(queries, keys.transposed(), (size as f32).sqrt().recip(), &mut scores);
        softmax(&mut scores, length);
        multiply(Matrix::from_data([length, length], &scores[..]), values, 1.0, &mut mixed);
        for (row, own) in attended.chunks_mut(width).zip(mixed.chunks(size)) {
            row[head * size..][..size].copy_from_slice(own);
        }
    }
}

/// Of each row.
pub fn softmax(rows: &mut [f32], width: usize) {
    for row in rows.chunks_mut(width) {
        Softmax::new_mut(row).dispatch();
    }
}

/// `(x - mean(x)) / √(variance(x) + ε) · gain + bias`, for each row.
struct Norm {
    gain: Vec<f32>,
    bias: Vec<f32>,
    epsilon: f32,
}

impl Norm {
    fn load(checkpoint: &Checkpoint, name: &str) -> Result<Self, Fault> {
        let part = |part: &str| checkpoint.values(&format!("{name}.LayerNorm.{part}"), &[checkpoint.shape.hidden_size]);
        let epsilon = checkpoint.shape.layer_norm_eps.unwrap_or(1e-12);
        Ok(Norm { gain: part("weight")?, bias: part("bias")?, epsilon })
    }

    /// `states ← norm(states + added)`.
    fn of_sum(&self, states: &mut [f32], added: &[f32]) {
        let width = self.gain.len();
        for (row, added) in izip!(states.chunks_mut(width), added.chunks(width)) {
            izip!(&mut *row, added).for_each(|(value, added)| *value += added);
            let mean = Sum::new(row).dispatch() / width as f32;
            let variance = SumSquareSub::new(row, mean).dispatch() / width as f32;
            let options = NormalizeOptions {
                pre_scale_bias: mean,
                scale: (variance + self.epsilon).sqrt().recip(),
                element_scale: Some(&self.gain),
                bias: 0.0,
                element_bias: Some(&self.bias),
            };
            Normalize::new_mut(row, options).dispatch();
        }
    }
}
