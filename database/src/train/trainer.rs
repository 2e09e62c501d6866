//! One grounded problem, fitted once for each fold and once in full.

use marginalia_base::{Code, Control, Progress, Result};
use marginalia_grounding::Training;
use marginalia_sampler::Failure;
use marginalia_sampler::learn::{Fit, Monitor, Options, Prior, fit, predict};
use marginalia_schema::Catalog;

use super::quality::Loss;
use super::weights;

pub struct Trainer<'a> {
    pub training: Training<'a>,
    /// The variable of each label.
    pub variables: Vec<u32>,
    /// The catalog that gets the weights of a fit. With a prior they are added to its own.
    pub catalog: Catalog,
    pub prior: Option<Prior>,
    pub options: Options,
    pub control: &'a Control,
    /// How many fits are done, of how many.
    pub fits: (usize, usize),
}

impl Trainer<'_> {
    /// From here on, a fit is a shift of these weights.
    pub fn build_on(&mut self, weights: Vec<f32>) -> Result<()> {
        let prior = Prior::new(&self.training.problem, weights, &self.options, &|| self.control.check().is_err());
        self.prior = Some(self.explained(prior)?);
        Ok(())
    }

    fn explained<T>(&self, outcome: Result<T, Failure>) -> Result<T> {
        self.control.check().and(outcome.map_err(|failure| self.training.explain(&failure)))
    }

    /// Without the labels at these places.
    pub fn fit(&mut self, held_out: &[usize]) -> Result<Fit> {
        let Trainer { options, control, fits: (fits_done, fit_count), .. } = *self;
        let steps = u64::from(options.most_steps);
        let progress = |step: u32| {
            let (done, total) = (fits_done as u64 * steps + u64::from(step), fit_count as u64 * steps);
            control.progress(Progress { task: "training", done, total })
        };
        self.training.problem.hold_out(held_out.iter().map(|&at| self.variables[at]));
        let monitor = Monitor { progress: &progress, stop: &|| control.check().is_err() };
        let fitted = fit(&self.training.problem, self.prior.as_ref(), &options, monitor);
        self.training.problem.hold_out([]);
        self.fits.0 += 1;
        let fitted = self.explained(fitted)?;
        if !fitted.weights.iter().all(|weight| weight.is_finite()) {
            let error = Code::NUMERIC_VALUE_OUT_OF_RANGE.error("the weights overflowed");
            return Err(error.with_hint("Train WITH a larger l2."));
        }
        Ok(fitted)
    }

    /// All the weights that a fit leads to.
    pub fn weights(&self, fit: &Fit) -> Vec<f32> {
        self.prior.as_ref().map_or_else(|| fit.weights.clone(), |prior| prior.shifted(&fit.weights))
    }

    /// For each set of weights, the loss of each label.
    pub fn losses(&self, weights: &[Vec<f32>]) -> Result<Vec<Vec<Option<Loss>>>> {
        let weights: Vec<&[f32]> = weights.iter().map(Vec::as_slice).collect();
        let predicted = predict(&self.training.problem, &weights, &self.options, &|| self.control.check().is_err());
        let predicted = self.explained(predicted)?;
        let losses = predicted.into_iter().map(|predictions| {
            self.variables.iter().map(|&variable| predictions[variable as usize].map(Loss::from)).collect()
        });
        Ok(losses.collect())
    }

    pub fn catalog(&mut self, fit: &Fit) -> Result<Catalog> {
        let mut catalog = self.catalog.clone();
        let write = if self.prior.is_some() { weights::shift } else { weights::replace };
        for (factor, columns) in self.training.tables(&fit.weights)? {
            write(&mut catalog, &factor, columns, self.control)?;
        }
        Ok(catalog)
    }
}
