//! Trains the classifier and the entity predictor together.

use candle_core::Tensor;
use itertools::Itertools;
use marginalia_base::{Code, Control, Progress, Result};
use rand::SeedableRng;
use rand::seq::SliceRandom;

use super::batch::Minibatch;
use super::classifier::Features;
use super::loss::{self, number};
use super::parameters::{Adam, Random, Tape};
use super::{Classifier, Inputs, unexpected};
use crate::{Classifiers, Fault};

const BATCH_ROWS: usize = 100;
const EPOCHS: usize = 10;
/// Unless the epochs are given, a small corpus gets at least this many steps in a run, and the best of a few runs.
const LEAST_STEPS: usize = 500;
const SMALL_CORPUS_RUNS: usize = 3;
/// The shares of a run at which the warm-up begins to end, and has ended.
const WARM_UP: [f64; 2] = [0.5, 0.7];
const WARM_UP_DISTANCE: f64 = 3.0;
/// The share of a run in which the predictor learns only preferences.
const INTERACTION_START: f64 = 0.3;
/// The mentions that an entity needs before much can be learned from it.
const FREQUENT: usize = 5;
/// Of the losses, in one run.
const REPORTS: usize = 10;
/// Predictions have collapsed when their entropy, or one relation's share of them, is this near to its greatest.
const COLLAPSE: f64 = 0.95;

pub struct Corpus<'a> {
    pub inputs: Inputs<'a>,
    /// Each row's head and tail, numbered from 0.
    pub entities: Vec<[u32; 2]>,
    /// Rows whose relation is known, with that relation.
    pub evidence: Vec<(u32, u32)>,
    /// Rows with the relation that an earlier classifier gave them. They decide only which relation gets which number.
    pub earlier: Vec<(u32, u32)>,
}

pub struct Options<'a> {
    pub relations: usize,
    pub word_vectors: Option<&'a str>,
    /// The weights of these two losses.
    pub skewness: f64,
    pub distance: f64,
    /// For each position. With none, there is no entity predictor.
    pub negatives: usize,
    /// Of an entity's vector.
    pub dimensions: usize,
    pub epochs: Option<usize>,
    pub seed: u64,
}

struct Training<'a> {
    options: &'a Options<'a>,
    evidence: &'a [(u32, u32)],
    /// Those with one mention are all number 0. With a vector each, the predictor would learn their rows by heart.
    entities: Vec<[u32; 2]>,
    /// The share of rows whose entities are both frequent.
    recurrence: f64,
    runs: usize,
    epochs: usize,
    batches: usize,
    control: &'a Control,
}

/// The corpus must have a row.
pub fn train(corpus: &Corpus, options: &Options, pretrained: &Classifiers, control: &Control) -> Result<Classifier> {
    let train = || {
        let (training, random) = (Training::new(corpus, options, control), &mut Random::seed_from_u64(options.seed));
        let mut runs = Vec::new();
        for run in 0..training.runs {
            let (mut classifier, features) = Classifier::start(corpus, options, pretrained, random, control)?;
            // Else the rows with evidence would be pulled over to whichever relation happened to start with their number.
            classifier.renumber(&features, &[&corpus.evidence], control)?;
            runs.push((training.run(run, &classifier, &features, random)?, classifier, features));
        }
        let (_, mut classifier, features) =
            runs.into_iter().min_by(|a, b| a.0.total_cmp(&b.0)).expect("there is a run");
        check_collapse(&features.classify(&classifier.parameters, control)?)?;
        classifier.renumber(&features, &[&corpus.evidence, &corpus.earlier], control)?;
        Ok(classifier)
    };
    train().map_err(unexpected)
}

impl<'a> Training<'a> {
    fn new(corpus: &'a Corpus, options: &'a Options, control: &'a Control) -> Self {
        let (mentions, rows) = (corpus.entities.iter().flatten().counts(), corpus.entities.len());
        let renumbered = |entity: u32| if mentions[&entity] > 1 { entity + 1 } else { 0 };
        let frequent = corpus.entities.iter().filter(|pair| pair.iter().all(|entity| mentions[entity] >= FREQUENT));
        let batches = rows.div_ceil(BATCH_ROWS);
        let (runs, epochs) = match options.epochs {
            None if EPOCHS * batches < LEAST_STEPS => (SMALL_CORPUS_RUNS, LEAST_STEPS.div_ceil(batches)),
            epochs => (1, epochs.unwrap_or(EPOCHS)),
        };
        Training {
            options,
            evidence: &corpus.evidence,
            entities: corpus.entities.iter().map(|pair| pair.map(renumbered)).collect(),
            recurrence: frequent.count() as f64 / rows as f64,
            runs,
            epochs,
            batches,
            control,
        }
    }

    /// Changes the classifier's parameters in place, and returns the loss of the last epoch.
    fn run(&self, run: usize, classifier: &Classifier, features: &Features, random: &mut Random) -> Result<f64, Fault> {
        let Training { options, evidence, entities, epochs, control, .. } = self;
        let count = entities.iter().flatten().max().map_or(0, |&last| last as usize + 1);
        let mut parameters = loss::start_predictor(count, options.relations, options.dimensions, random)?;
        parameters.extend(classifier.parameters.clone());
        let (mut adam, mut order) = (Adam::new(&parameters)?, (0..entities.len() as u32).collect_vec());
        let (steps, mut means) = (epochs * self.batches, [0.0; 4]);
        for epoch in 1..=*epochs {
            order.shuffle(random);
            means = [0.0; 4];
            for batch in 0..self.batches {
                let step = (epoch - 1) * self.batches + batch;
                let (done, total) = ((run * steps + step) as u64, (self.runs * steps) as u64);
                control.check()?;
                control.progress(Progress { task: "training", done, total });
                // Of equal size, since the mean prediction of a few rows is far from uniform.
                let rows = &order[batch * order.len() / self.batches..(batch + 1) * order.len() / self.batches];
                let (batch, mut tape) =
                    (Minibatch::draw(rows, entities, evidence, options.negatives, random), Tape::new(&parameters));
                let progress = step as f64 / steps as f64;
                let (loss, parts) = batch.loss(&mut tape, features, self.weights(progress))?;
                adam.step(tape, &loss, |name| self.rate(name, progress))?;
                let losses = parts.into_iter().chain([number(&loss)?]);
                means.iter_mut().zip(losses).for_each(|(mean, loss)| *mean += loss / self.batches as f64);
            }
            if (epochs - epoch).is_multiple_of(epochs.div_ceil(REPORTS / self.runs)) {
                let [prediction, skewness, distance, _] = means;
                let run = if self.runs > 1 { format!("run {} of {}, ", run + 1, self.runs) } else { String::new() };
                let losses =
                    format!("entity prediction {prediction:.4}, skewness {skewness:.4}, distance {distance:.4}");
                control.notice(format!("{run}epoch {epoch} of {epochs}: {losses}"));
            }
        }
        Ok(means[3])
    }

    /// Of skewness and distance, at this share of a run. Skewness from the first step would fix the classifier's
    /// arbitrary guesses before the predictor had anything to teach, and a relation that falls out of use then is lost.
    fn weights(&self, progress: f64) -> [f64; 2] {
        let warmth = ((progress - WARM_UP[0]) / (WARM_UP[1] - WARM_UP[0])).clamp(0.0, 1.0);
        [self.options.skewness * warmth, self.options.distance * (warmth + (1.0 - warmth) * WARM_UP_DISTANCE)]
    }

    fn rate(&self, parameter: &str, progress: f64) -> f64 {
        match parameter {
            // An entity's row moves only in the steps that read it.
            "entities" | "entity_bias" => 0.01,
            // They start well, and leave that start only as fast as the predictor can be trusted.
            "prototypes" => 0.001 + 0.01 * self.recurrence,
            // It waits, since it can learn which kinds of entity go together without the relation's help.
            "interaction" if progress < INTERACTION_START => 0.0,
            "interaction" => 0.03,
            _ => 0.005,
        }
    }
}

fn check_collapse(probabilities: &Tensor) -> Result<(), Fault> {
    let (rows, relations) = probabilities.dims2()?;
    let (entropy, greatest) = (number(&loss::skewness(probabilities)?)?, (relations as f64).ln());
    let largest = probabilities.argmax(1)?.to_vec1::<u32>()?.into_iter().counts().into_values().max().unwrap_or(0);
    let (collapse, hint) = if entropy.is_nan() || entropy > COLLAPSE * greatest {
        let collapse = format!("all predictions are flat, with an entropy of {entropy:.3} out of {greatest:.3}");
        (collapse, "Raise skewness or epochs. The sentences must also differ outside their entities.")
    } else if largest as f64 > COLLAPSE * rows as f64 {
        (format!("all predictions are the same, with one relation for {largest} of {rows} rows"), "Raise distance.")
    } else {
        return Ok(());
    };
    Err(Code::DATA_EXCEPTION.error(format!("training collapsed: {collapse}")).with_hint(hint).into())
}
