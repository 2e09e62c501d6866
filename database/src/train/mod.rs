//! `TRAIN`: fits the learned factors in a throw-away catalog, and keeps only their weights.
//!
//! Whole labelled units are fitted from zero, and corrections build on the weights that there are. Either way the fit
//! is first tried on `folds`, and the old weights stay if it does worse than they.

pub(crate) mod folds;
mod history;
mod labels;
mod options;
mod quality;
pub(crate) mod selection;
mod trainer;
mod weights;

use itertools::Itertools;
use marginalia_base::{Control, OptionList, Result};
use marginalia_dialect::TrainingTarget;
use marginalia_grounding::{ColumnId, Training, trained_factors};
use marginalia_sampler::learn::{Fit, Method};
use marginalia_schema::Catalog;

use self::folds::Fold;
use self::history::{History, Start};
use self::labels::Label;
use self::quality::Comparison;
use self::selection::{Catalogs, Others, Selection};
use self::trainer::Trainer;
use crate::calibrate;
use crate::execution::Execution;

/// Beside the slices of the corrections, this many rows show how common each feature is.
const SAMPLE_ROWS: usize = 8192;
/// By what share a fit from zero may lose to the old weights. Each fold lacks some of the labels, and whoever trains
/// anew wants new weights.
const MARGIN: f64 = 0.2;

/// Changes the tables of weights in `catalog`, and returns the number of true values.
pub fn execute(
    execution: &Execution,
    catalog: &mut Catalog,
    targets: &[TrainingTarget],
    options: &OptionList,
) -> Result<usize> {
    let options = options::parse(options, execution.settings.seed)?;
    let selection = Selection::new(execution, targets, "TRAIN")?;
    if let Some(Trained { catalog: trained, folds, builds }) = train(execution, &selection, &options)? {
        *catalog = trained;
        calibrate::after_training(execution, catalog, (&selection, targets), &folds, builds)?;
    }
    Ok(selection.true_values())
}

struct Trained {
    catalog: Catalog,
    /// None for labels that the model may have chosen, which are no sample, or where there is too little to split.
    folds: Vec<Fold>,
    /// Whether the new weights build on the old.
    builds: bool,
}

/// `None` if the old weights are kept.
fn train(execution: &Execution, selection: &Selection, options: &options::Options) -> Result<Option<Trained>> {
    let (old, control, labels) = (execution.catalog(), execution.control, labels::of(selection)?);
    let factors = trained_factors(execution.snapshot.grounder(control), &selection.targets)?;
    let history = History::read(old, factors.clone())?;
    let trained_count = factors.iter().filter(|factor| weights::is_trained(old, factor)).count();
    let is_corrections = selection.is_corrections() && trained_count > 0;
    let start = if is_corrections { history.start_for(&labels) } else { Start::Zero };
    let builds = start != Start::Zero;
    let mut catalog = old.clone();
    if start == Start::BeforeLastRound {
        factors.iter().try_for_each(|factor| weights::take_back(&mut catalog, factor, control))?;
    }

    let others = if builds { Others::Kept } else { Others::Deleted };
    let Catalogs { free, labelled, rows } = selection.catalogs(old, others, control)?;
    let (snapshot, sample) = (execution.snapshot.with_catalog(free), builds.then_some(SAMPLE_ROWS));
    let mut training =
        Training::new(snapshot.grounder(control), &labelled, &selection.targets, sample, execution.parameters)?;
    let variables = variables(&training, selection, &rows, &labels);
    let ties = training.problem.ties();
    let ties = variables.iter().map(|&variable| ties[variable as usize]).collect_vec();
    let dealt = folds::deal(selection, &labels, &ties, options.folds, options.fit.seed);
    let present = (builds || trained_count == factors.len()).then(|| training.read(&catalog)).transpose()?;
    let fits = (0, dealt.len() + 1);
    let mut trainer = Trainer { training, variables, catalog, prior: None, options: options.fit, control, fits };
    present.iter().filter(|_| builds).try_for_each(|present| trainer.build_on(present.clone()))?;

    let fits: Vec<Fit> = dealt.iter().map(|fold| trainer.fit(fold)).try_collect()?;
    let mut held_out = vec![None; labels.len()];
    if !dealt.is_empty() {
        let weights = fits.iter().map(|fit| trainer.weights(fit)).chain(present.clone()).collect_vec();
        let mut losses = trainer.losses(&weights)?.into_iter();
        for (fold, losses) in dealt.iter().zip(losses.by_ref().take(dealt.len())) {
            fold.iter().for_each(|&at| held_out[at] = losses[at]);
        }
        // Folds that build on the present weights have seen whatever those have.
        let before = losses.next().zip(present);
        let before =
            before.and_then(|(it, present)| if builds { Some(it) } else { history.fair(&labels, it, &present) });
        if let Some(comparison) = Comparison::new(before, &held_out) {
            control.notice(comparison.to_string());
            let (method, margin) = if builds { (Method::Likelihood, 0.0) } else { (options.fit.method, MARGIN) };
            if !options.force && comparison.is_worse(method, margin) {
                control.warning(
                    "the new weights are worse, so the old ones are kept; train WITH (force = true) to replace them",
                );
                return Ok(None);
            }
        }
    }

    let fit = trainer.fit(&[])?;
    warn(&fit, control);
    let mut catalog = trainer.catalog(&fit)?;
    history.write(&mut catalog, start, &labels, &held_out, control)?;
    let folds = dealt.iter().zip(&fits).filter(|_| !is_corrections).map(|(fold, fit)| {
        trainer.catalog(fit).map(|catalog| Fold::new(catalog, selection, fold.iter().map(|&at| &labels[at])))
    });
    Ok(Some(Trained { catalog, folds: folds.try_collect()?, builds }))
}

/// That of each label. `rows` are the numbers that the selected rows have in the training's catalog.
fn variables(training: &Training, selection: &Selection, rows: &[Vec<u32>], labels: &[Label]) -> Vec<u32> {
    let columns = labels.chunk_by(|a, b| (a.table, a.column) == (b.table, b.column));
    let variables = columns.flat_map(|labels| {
        let selected = &selection.tables[labels[0].table];
        let variable = training.variables(ColumnId::new(&selected.table, selected.columns[labels[0].column].0));
        labels.iter().map(move |label| variable(rows[label.table][label.row]))
    });
    variables.collect()
}

fn warn(fit: &Fit, control: &Control) {
    if !fit.mixed {
        control.warning("the chains that sampled the gradient disagreed, so the weights may be off");
    }
    if !fit.converged {
        control.warning(format!(
            "the weights were still improving after {} iterations; train WITH (iterations = ...) for more",
            fit.steps
        ));
    }
}
