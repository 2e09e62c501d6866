//! `TRAIN MODEL`.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, Float64Array, RecordBatch};
use itertools::Itertools;
use marginalia_base::{Code, OptionList, Result};
use marginalia_database::model::{Context, Trained};
use marginalia_dialect::{quote_identifier, quote_table};
use marginalia_neural::Classifiers;
use marginalia_neural::relations::{self, Classifier, Corpus};
use marginalia_schema::Catalog;
use marginalia_values::show_value;

use super::names::{self, Guess};
use super::options::Settings;
use super::pairs::Pairs;
use super::tables::{self, Keyed};
use crate::request::texts;
use crate::scores::{SCORES, SHARPNESS};

pub fn train(name: &str, options: &OptionList, context: &Context, classifiers: &Classifiers) -> Result<Trained> {
    let (model, scores) = (context.catalog().model(name)?, SCORES.of(name));
    let (settings, values) =
        (Settings::overridden(&model.options, options)?, texts(tables::relations(model, context)?)?);
    let (options, table) = (settings.training(values.len())?, context.catalog().table(&model.on.0)?);
    if table.row_count() < values.len() {
        let message = format!("{} rows are too few to find {} relations in", table.row_count(), values.len());
        return Err(Code::DATA_EXCEPTION.error(message));
    }
    let derivation = &model.derived[&scores];
    let rows = Keyed::read(model, context.query(&derivation.sql)?)?;
    let guesses = |classifier: &Classifier| {
        classifier.classify(&rows.inputs(), context.control()).map(|it| Guess::of_each(&it, values.len()))
    };
    let before = tables::restore(model, context)?.as_ref().map(guesses).transpose()?.unwrap_or_default();
    let earlier = (0..).zip(&before).map(|(row, guess)| (row, guess.relation)).collect();
    let mut corpus = Corpus { inputs: rows.inputs(), entities: Vec::new(), evidence: Vec::new(), earlier };
    let mut pairs = Pairs::new(table, &settings)?;
    // In the order of the inputs, even if the table has another key by now.
    pairs.keys.clone_from(&derivation.partition);
    annotate(&mut corpus, &pairs, &model.on.1, &values, context)?;
    let named = names::read(name, &values, &before, context)?;
    named.iter().try_for_each(|named| named.add_anchors(&mut corpus.evidence))?;
    let classifier = relations::train(&corpus, &options, classifiers, context.control())?;
    if !named.is_empty() {
        let after = guesses(&classifier)?;
        named.iter().for_each(|named| named.report(&after, context.control()));
    }

    let sharpness = RecordBatch::try_from_iter([("weight", Arc::new(Float64Array::from(vec![1.0])) as ArrayRef)])?;
    let tables = vec![
        (model.parameters.clone().expect("the model has parameters"), tables::store(&classifier)?),
        (scores, tables::scores(model, Some(&classifier), &rows, context)?),
        (Catalog::weights_table(&SHARPNESS.of(name)), tables::one_batch(sharpness)),
    ];
    Ok(Trained { examples: table.row_count(), tables })
}

/// Adds each row's entities, and its evidence.
fn annotate(corpus: &mut Corpus, pairs: &Pairs, column: &str, values: &[String], context: &Context) -> Result<()> {
    let ([head, tail], keys) = (pairs.entities.map(quote_identifier), pairs.key_list());
    let (table, column) = (quote_table(&pairs.table.name), quote_identifier(column));
    let sql = format!(
        r##"SELECT {head} AS "#head", {tail} AS "#tail", observed({column}) AS "#relation", {keys} FROM {table} ORDER BY {keys}"##
    );
    let (mut numbers, relations): (_, HashMap<&String, u32>) = (HashMap::new(), values.iter().zip(0..).collect());
    for batch in context.query(&sql)? {
        let batch = batch?;
        let [heads, tails, observed, keys @ ..] = batch.columns() else { unreachable!("see the query") };
        if let Some(row) = (0..batch.num_rows()).find(|&row| heads.is_null(row) || tails.is_null(row)) {
            let key = keys.iter().map(|key| show_value(key, row)).join(", ");
            let message = format!("row {key} has no \"{}\"", pairs.entities[usize::from(heads.is_valid(row))]);
            return Err(Code::NOT_NULL_VIOLATION
                .error(message)
                .with_hint("Every row to train on needs both entities."));
        }
        let known = (0..batch.num_rows()).filter(|&row| observed.is_valid(row)).map(|row| corpus.entities.len() + row);
        corpus.evidence.extend(known.zip(texts(observed)?).map(|(row, value)| (row as u32, relations[&value])));
        let mut number = |entity: String| {
            let next = numbers.len() as u32;
            *numbers.entry(entity).or_insert(next)
        };
        corpus.entities.extend(std::iter::zip(texts(heads)?, texts(tails)?).map(|(a, b)| [number(a), number(b)]));
    }
    Ok(())
}
