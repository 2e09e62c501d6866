//! Products of bytes on x86 without VNNI.
//!
//! `vpmaddubsw` multiplies 32 pairs of bytes, and adds neighbours into 16 lanes of 16 bits. General kernels widen each
//! result with a second multiplication, which halves their speed. Rows from [`super::rounding`] cannot overflow a lane
//! within a span, so this one widens once for each span.

use std::arch::x86_64::__m256i;
use std::array::from_fn;

use itertools::izip;
use pulp::cast;
use pulp::x86::V3;

use super::rounding::{SPAN, STEP, ZERO};

/// A tile of sums is this many rows by two registers of columns, which with its operands fills the 16 registers.
const ROWS: usize = 6;
const REGISTERS: usize = 2;
const COLUMNS: usize = 8 * REGISTERS;

/// One span of the weights of a tile's columns.
struct Block {
    /// `-ZERO · Σ w` for each lane, modulo 2¹⁶, which cancels the offset of the inputs.
    start: [__m256i; REGISTERS],
    steps: [[__m256i; REGISTERS]; SPAN / STEP],
}

pub struct Weights {
    simd: V3,
    outputs: usize,
    spans: usize,
    blocks: Vec<Block>,
}

impl Weights {
    /// `rows` has `width` bytes for each output. `None` if the processor lacks AVX2.
    pub fn new(rows: &[i8], width: usize) -> Option<Self> {
        let (simd, spans) = (V3::try_new()?, width / SPAN);
        let block = |columns: &[i8], span: usize| {
            let (mut start, mut steps) = ([[0i16; 2]; COLUMNS], [[[0; STEP]; COLUMNS]; SPAN / STEP]);
            for (column, row) in columns.chunks(width).enumerate() {
                for (step, &weights) in izip!(&mut steps, row[span * SPAN..].as_chunks().0) {
                    step[column] = weights;
                    for (start, pair) in izip!(&mut start[column], weights.chunks(2)) {
                        *start = start.wrapping_sub(i16::from(ZERO) * (i16::from(pair[0]) + i16::from(pair[1])));
                    }
                }
            }
            Block { start: cast(start), steps: cast(steps) }
        };
        let panels = rows.chunks(COLUMNS * width);
        let blocks = panels.flat_map(|columns| (0..spans).map(move |span| block(columns, span))).collect();
        Some(Weights { simd, outputs: rows.len() / width, spans, blocks })
    }

    /// For each row and each output, `Σ (x - ZERO) w`.
    pub fn multiply(&self, rows: &[u8], sums: &mut [i32]) {
        let rows: Vec<&[[u8; SPAN]]> = rows.as_chunks().0.chunks(self.spans).collect();
        for (panel, blocks) in self.blocks.chunks(self.spans).enumerate() {
            for (rows, sums) in izip!(rows.chunks(ROWS), sums.chunks_mut(ROWS * self.outputs)) {
                // The last tile is filled with a row whose sums are dropped.
                let rows = from_fn(|row| *rows.get(row).unwrap_or(&rows[0]));
                let mut tile = [[0; COLUMNS]; ROWS];
                self.simd.vectorize(
                    #[inline(always)]
                    || add_products(self.simd, &rows, blocks, &mut tile),
                );
                for (sums, own) in izip!(sums.chunks_mut(self.outputs), &tile) {
                    izip!(&mut sums[panel * COLUMNS..], own).for_each(|(sum, own)| *sum = *own);
                }
            }
        }
    }
}

#[inline(always)]
fn add_products(
    V3 { avx, avx2, .. }: V3,
    rows: &[&[[u8; SPAN]]; ROWS],
    blocks: &[Block],
    tile: &mut [[i32; COLUMNS]; ROWS],
) {
    for (span, block) in blocks.iter().enumerate() {
        let inputs: [&[[u8; STEP]]; ROWS] = from_fn(|row| rows[row][span].as_chunks().0);
        let mut lanes = [block.start; ROWS];
        for (step, weights) in block.steps.iter().enumerate() {
            for row in 0..ROWS {
                let repeated = avx._mm256_set1_epi32(i32::from_le_bytes(inputs[row][step]));
                for register in 0..REGISTERS {
                    let products = avx2._mm256_maddubs_epi16(repeated, weights[register]);
                    lanes[row][register] = avx2._mm256_add_epi16(lanes[row][register], products);
                }
            }
        }
        for row in 0..ROWS {
            let mut sums: [__m256i; REGISTERS] = cast(tile[row]);
            for register in 0..REGISTERS {
                let widened = avx2._mm256_madd_epi16(lanes[row][register], avx._mm256_set1_epi16(1));
                sums[register] = avx2._mm256_add_epi32(sums[register], widened);
            }
            tile[row] = cast(sums);
        }
    }
}
