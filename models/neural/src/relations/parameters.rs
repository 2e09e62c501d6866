//! Named matrices, and Adam over the rows of them that a step has read.
//!
//! `candle`'s own optimiser updates whole matrices, which would make each step as slow as the vocabulary is large.

use std::collections::{BTreeMap, HashMap};

use candle_core::{Device, Result, Tensor, Var};
use rand::RngExt;
use rand_xoshiro::Xoshiro256PlusPlus;

const DECAYS: [f64; 2] = [0.9, 0.999];
const EPSILON: f64 = 1e-8;

pub type Parameters = BTreeMap<String, Tensor>;
pub type Random = Xoshiro256PlusPlus;

/// Uniform around 0, with this standard deviation.
pub fn draw(rows: usize, columns: usize, deviation: f64, random: &mut Random) -> Result<Tensor> {
    let bound = (deviation * 3f64.sqrt()) as f32;
    let values = (0..rows * columns).map(|_| bound * random.random_range(-1.0f32..1.0));
    Tensor::from_vec(values.collect(), (rows, columns), &Device::Cpu)
}

pub fn indices(values: &[u32]) -> Result<Tensor> {
    Tensor::new(values, &Device::Cpu)
}

/// What one pass has read, as variables. It reads each parameter once.
pub struct Tape<'a> {
    parameters: &'a Parameters,
    pub reads: Vec<Read>,
}

pub struct Read {
    pub name: String,
    /// `None` for all of them.
    pub rows: Option<Tensor>,
    pub variable: Var,
}

impl<'a> Tape<'a> {
    pub fn new(parameters: &'a Parameters) -> Self {
        Tape { parameters, reads: Vec::new() }
    }

    pub fn whole(&mut self, name: &str) -> Result<Tensor> {
        self.read(name, None)
    }

    /// The distinct rows among these, each of which becomes its position in the result.
    pub fn rows<'r>(&mut self, name: &str, rows: impl IntoIterator<Item = &'r mut u32>) -> Result<Tensor> {
        let (mut positions, mut distinct) = (HashMap::new(), Vec::new());
        for row in rows {
            *row = *positions.entry(*row).or_insert_with(|| {
                distinct.push(*row);
                distinct.len() as u32 - 1
            });
        }
        self.read(name, Some(indices(&distinct)?))
    }

    fn read(&mut self, name: &str, rows: Option<Tensor>) -> Result<Tensor> {
        let variable = Var::from_tensor(&select(&self.parameters[name], rows.as_ref())?)?;
        let tensor = variable.as_tensor().clone();
        self.reads.push(Read { name: name.to_owned(), rows, variable });
        Ok(tensor)
    }
}

fn select(matrix: &Tensor, rows: Option<&Tensor>) -> Result<Tensor> {
    rows.map_or_else(|| Ok(matrix.clone()), |rows| matrix.index_select(rows, 0))
}

pub struct Adam {
    steps: i32,
    /// The running means of each parameter's gradient, and of its square.
    moments: BTreeMap<String, [Tensor; 2]>,
}

impl Adam {
    pub fn new(parameters: &Parameters) -> Result<Self> {
        let zeros = |(name, it): (&String, &Tensor)| Ok((name.clone(), [it.zeros_like()?, it.zeros_like()?]));
        Ok(Adam { steps: 0, moments: parameters.iter().map(zeros).collect::<Result<_>>()? })
    }

    /// Changes the tape's parameters in place.
    pub fn step(&mut self, tape: Tape, loss: &Tensor, rate: impl Fn(&str) -> f64) -> Result<()> {
        self.steps += 1;
        let (gradients, [first, second]) = (loss.backward()?, DECAYS);
        let correction = (1.0 - second.powi(self.steps)).sqrt() / (1.0 - first.powi(self.steps));
        for Read { name, rows, variable } in tape.reads {
            let Some(gradient) = gradients.get(&variable).map(Tensor::detach) else { continue };
            let [means, squares] = &self.moments[&name];
            let mean = ((select(means, rows.as_ref())? * first)? + (&gradient * (1.0 - first))?)?;
            let square = ((select(squares, rows.as_ref())? * second)? + (gradient.sqr()? * (1.0 - second))?)?;
            let size = rate(&name) * correction;
            let value =
                (variable.as_detached_tensor() - (&mean / square.sqrt()?.affine(1.0 / size, EPSILON / size)?)?)?;
            let cells = rows.map(|rows| rows.unsqueeze(1)?.broadcast_as(value.shape())?.contiguous()).transpose()?;
            for (all, new) in [(&tape.parameters[&name], value), (means, mean), (squares, square)] {
                match &cells {
                    Some(cells) => all.scatter_set(cells, &new, 0)?,
                    None => all.slice_set(&new, 0, 0)?,
                }
            }
        }
        Ok(())
    }
}
