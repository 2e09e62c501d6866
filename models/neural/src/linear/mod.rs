//! `y = W x + b`, which is nearly all of a network's work. Bytes multiply three or four times as fast as floats:
//!
//! ```text
//! w · x ≈ scale(w) scale(x) · bytes(w) · bytes(x)     for each row w of W
//! ```

#[cfg(target_arch = "x86_64")]
mod avx2;
mod rounding;

use multiversion::multiversion;
use rten_gemm::{BiasVector, GemmExecutor, GemmInputA, GemmInputB, GemmOptions, PackedBMatrix, QuantParams};
use rten_tensor::Matrix;

use self::rounding::{Rotation, Rounded, Side, ZERO};

pub const SHAPES_AGREE: &str = "the shapes were checked when the weights were read";

type ByteKernel = GemmExecutor<u8, i8, i32>;

#[derive(Clone, Copy, Debug)]
pub enum Precision {
    Floats,
    Bytes,
}

pub struct Linear {
    inputs: usize,
    weights: Weights,
    bias: Vec<f32>,
}

enum Weights {
    Floats(PackedBMatrix<f32>),
    Bytes { packed: Packed, scales: Vec<f32>, rotation: Rotation },
}

impl Linear {
    /// `weights` has a row for each output.
    pub fn new(weights: &[f32], bias: Vec<f32>, precision: Precision) -> Self {
        let shape @ [_, inputs] = [bias.len(), weights.len() / bias.len()];
        let weights = match precision {
            Precision::Floats => {
                Weights::Floats(GemmExecutor::<f32>::new().prepack_b(Matrix::from_data(shape, weights).transposed()))
            }
            Precision::Bytes => {
                let rotation = Rotation::new(inputs);
                let Rounded { bytes, scales } = rotation.round(weights, Side::Weights);
                Weights::Bytes { packed: Packed::fastest(&signed(bytes), rotation.width()), scales, rotation }
            }
        };
        Linear { inputs, weights, bias }
    }

    /// A row of outputs for each row of inputs.
    pub fn apply(&self, rows: &[f32]) -> Vec<f32> {
        let shape @ [count, _] = [rows.len() / self.inputs, self.inputs];
        match &self.weights {
            Weights::Floats(packed) => {
                let mut outputs = vec![0.0; count * self.bias.len()];
                let options = GemmOptions { bias: Some(BiasVector::Row(&self.bias)), ..GemmOptions::default() };
                let rows = GemmInputA::Unpacked(Matrix::from_data(shape, rows));
                GemmExecutor::new().gemm(&mut outputs, rows, GemmInputB::Packed(packed), options).expect(SHAPES_AGREE);
                outputs
            }
            Weights::Bytes { packed, scales, rotation } => {
                let (rounded, mut sums) = (rotation.round(rows, Side::Inputs), vec![0; count * self.bias.len()]);
                packed.multiply(&rounded.bytes, &mut sums);
                rescale(&sums, &rounded.scales, scales, &self.bias)
            }
        }
    }
}

fn signed(bytes: Vec<u8>) -> Vec<i8> {
    bytes.into_iter().map(|byte| byte.wrapping_sub(ZERO).cast_signed()).collect()
}

/// Weights, laid out for a kernel.
enum Packed {
    Rten(PackedBMatrix<i8>),
    #[cfg(target_arch = "x86_64")]
    Avx2(avx2::Weights),
}

impl Packed {
    /// `rten` is the faster wherever one instruction adds products of bytes to 32 bits, as in VNNI and on Arm.
    fn fastest(rows: &[i8], width: usize) -> Self {
        #[cfg(target_arch = "x86_64")]
        if ByteKernel::new().may_saturate()
            && let Some(weights) = avx2::Weights::new(rows, width)
        {
            return Packed::Avx2(weights);
        }
        Packed::rten(rows, width)
    }

    fn rten(rows: &[i8], width: usize) -> Self {
        Packed::Rten(ByteKernel::new().prepack_b(Matrix::from_data([rows.len() / width, width], rows).transposed()))
    }

    /// For each row and each output, `Σ (x - ZERO) w`.
    fn multiply(&self, rows: &[u8], sums: &mut [i32]) {
        match self {
            Packed::Rten(packed) => {
                let count = rows.len() / packed.rows();
                let zero_point = &vec![ZERO; count];
                let options = GemmOptions { a_quant: Some(QuantParams { zero_point }), ..GemmOptions::default() };
                let rows = GemmInputA::Unpacked(Matrix::from_data([count, packed.rows()], rows));
                ByteKernel::new().gemm(sums, rows, GemmInputB::Packed(packed), options).expect(SHAPES_AGREE);
            }
            #[cfg(target_arch = "x86_64")]
            Packed::Avx2(weights) => weights.multiply(rows, sums),
        }
    }
}

#[multiversion(targets("x86_64+avx512f+avx512bw", "x86_64+avx2"))]
fn rescale(sums: &[i32], row_scales: &[f32], scales: &[f32], bias: &[f32]) -> Vec<f32> {
    let mut outputs = Vec::with_capacity(sums.len());
    for (sums, row_scale) in sums.chunks(bias.len()).zip(row_scales) {
        let columns = sums.iter().zip(scales).zip(bias);
        outputs.extend(columns.map(|((&sum, scale), bias)| sum as f32 * row_scale * scale + bias));
    }
    outputs
}

#[cfg(test)]
mod tests {
    use itertools::{Itertools, izip};
    use rand::{RngExt, SeedableRng};
    use rand_xoshiro::Xoshiro256PlusPlus;

    use super::*;

    fn draw(count: usize, seed: u64) -> Vec<f32> {
        let mut random = Xoshiro256PlusPlus::seed_from_u64(seed);
        (0..count).map(|_| random.random_range(-1.0..1.0)).collect()
    }

    /// The root mean square of the error, over that of the products.
    fn relative_error(precision: Precision, [rows, inputs, outputs]: [usize; 3], outlier: f32) -> f64 {
        let (mut x, weights, bias) = (draw(rows * inputs, 1), draw(outputs * inputs, 2), draw(outputs, 3));
        x.iter_mut().step_by(inputs).for_each(|first| *first = outlier);
        let found = Linear::new(&weights, bias.clone(), precision).apply(&x);
        let (mut error, mut size) = (0.0, 0.0);
        for (at, found) in found.into_iter().enumerate() {
            let (x, weights) = (&x[at / outputs * inputs..][..inputs], &weights[at % outputs * inputs..][..inputs]);
            let product: f64 = x.iter().zip(weights).map(|(x, weight)| f64::from(x * weight)).sum();
            error += (f64::from(found - bias[at % outputs]) - product).powi(2);
            size += product.powi(2);
        }
        (error / size).sqrt()
    }

    #[test]
    fn products_are_close_in_any_shape_and_beside_an_outlier() {
        for shape in [[1, 7, 33], [9, 2, 5], [70, 768, 40], [13, 3072, 9]] {
            for outlier in [0.5, 60.0] {
                assert!(relative_error(Precision::Floats, shape, outlier) < 1e-5, "{shape:?}");
                assert!(relative_error(Precision::Bytes, shape, outlier) < 0.025, "{shape:?}");
            }
        }
    }

    /// A row times itself or its negative makes every lane as large as it can be.
    #[test]
    fn every_kernel_gives_the_exact_sums_even_of_parallel_rows() {
        for (features, count) in [(3, 1), (64, 7), (200, 13), (3072, 9)] {
            let lone = (0..features).map(|at| f32::from(at == 1));
            let mut rows = draw(count * features, 4).into_iter().chain(lone).chain(vec![1.0; features]).collect_vec();
            rows.extend(rows.clone().into_iter().map(|value| -value));
            let (rotation, width) = (Rotation::new(features), Rotation::new(features).width());
            let (inputs, weights) = (rotation.round(&rows, Side::Inputs), rotation.round(&rows, Side::Weights));
            let (inputs, weights) = (inputs.bytes, signed(weights.bytes));
            let product = |(&x, &weight): (&u8, &i8)| (i32::from(x) - i32::from(ZERO)) * i32::from(weight);
            let pairs = inputs.chunks(width).cartesian_product(weights.chunks(width));
            let expected: Vec<i32> = pairs.map(|(x, weights)| izip!(x, weights).map(product).sum()).collect();
            let kernels = [
                Some(Packed::rten(&weights, width)),
                #[cfg(target_arch = "x86_64")]
                avx2::Weights::new(&weights, width).map(Packed::Avx2),
            ];
            for packed in kernels.into_iter().flatten() {
                for count in [1, inputs.len() / width] {
                    let mut sums = vec![0; count * weights.len() / width];
                    packed.multiply(&inputs[..count * width], &mut sums);
                    assert_eq!(sums, expected[..sums.len()], "{features} features");
                }
            }
        }
    }

    #[test]
    fn zeros_stay_zeros_and_what_is_no_number_stays_so() {
        let outputs = Linear::new(&[1.0, 2.0], vec![0.5], Precision::Bytes).apply(&[0.0, 0.0, f32::NAN, 1.0]);
        assert!(outputs[0] == 0.5 && outputs[1].is_nan(), "{outputs:?}");
    }
}
