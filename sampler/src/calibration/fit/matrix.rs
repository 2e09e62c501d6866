//! Small square matrices.

use std::ops::{Index, IndexMut};

#[derive(Clone)]
pub(super) struct Matrix {
    pub size: usize,
    entries: Vec<f64>,
}

impl Matrix {
    pub fn from_fn(size: usize, entry: impl Fn(usize, usize) -> f64) -> Self {
        Matrix { size, entries: (0..size * size).map(|at| entry(at / size, at % size)).collect() }
    }

    pub fn zero(size: usize) -> Self {
        Matrix::from_fn(size, |_, _| 0.0)
    }

    pub fn row(&self, row: usize) -> &[f64] {
        &self.entries[row * self.size..][..self.size]
    }

    pub fn add(&mut self, other: &Matrix) {
        self.entries.iter_mut().zip(&other.entries).for_each(|(sum, entry)| *sum += entry);
    }

    /// The lower triangular `L` with `L Lᵀ` equal to this matrix, which is positive definite.
    pub fn cholesky(&self) -> Matrix {
        let mut lower = Matrix::zero(self.size);
        for row in 0..self.size {
            for column in 0..=row {
                let rest = self[(row, column)] - dot(&lower.row(row)[..column], lower.row(column));
                lower[(row, column)] =
                    if row == column { rest.max(1e-12).sqrt() } else { rest / lower[(column, column)] };
            }
        }
        lower
    }

    /// Of a Cholesky factor `L`: the `x` with `L Lᵀ x = right`.
    pub fn solve(&self, right: &[f64]) -> Vec<f64> {
        let mut x = right.to_vec();
        for row in 0..self.size {
            x[row] = (x[row] - dot(&x[..row], self.row(row))) / self[(row, row)];
        }
        for row in (0..self.size).rev() {
            let later: f64 = (row + 1..self.size).map(|later| self[(later, row)] * x[later]).sum();
            x[row] = (x[row] - later) / self[(row, row)];
        }
        x
    }
}

/// Over the length of the shorter.
pub(super) fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

impl Index<(usize, usize)> for Matrix {
    type Output = f64;

    fn index(&self, (row, column): (usize, usize)) -> &f64 {
        &self.entries[row * self.size + column]
    }
}

impl IndexMut<(usize, usize)> for Matrix {
    fn index_mut(&mut self, (row, column): (usize, usize)) -> &mut f64 {
        &mut self.entries[row * self.size + column]
    }
}
