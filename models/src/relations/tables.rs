//! The model's tables: vectors, parameters and scores.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, AsArray, BinaryArray, Float64Array, Int64Array, RecordBatch, StringViewArray, UInt32Array,
};
use arrow::compute::{concat_batches, take};
use arrow::datatypes::{DataType, Field, Int64Type, Schema, SchemaRef};
use itertools::{Itertools, izip};
use marginalia_base::Result;
use marginalia_database::Rows;
use marginalia_database::model::Context;
use marginalia_neural::Classifiers;
use marginalia_neural::relations::{Classifier, Inputs, Sentence};
use marginalia_schema::Model;

use super::options::Settings;
use crate::scores::LEAST_PROBABILITY;

/// The rows of one of the model's queries.
pub struct Keyed {
    keys: RecordBatch,
    /// In batches, since one array holds only 2 GiB of vectors.
    batches: Vec<RecordBatch>,
}

impl Keyed {
    pub fn read(model: &Model, rows: Rows) -> Result<Self> {
        let columns = (0..model.derived.values().next().map_or(0, |it| it.partition.len())).collect_vec();
        let schema = Arc::new(rows.schema.project(&columns)?);
        let batches: Vec<RecordBatch> = rows.filter_ok(|batch| batch.num_rows() > 0).try_collect()?;
        let keys: Vec<RecordBatch> = batches.iter().map(|batch| batch.project(&columns)).try_collect()?;
        Ok(Keyed { keys: concat_batches(&schema, &keys)?, batches })
    }

    pub fn inputs(&self) -> Inputs<'_> {
        let vectors = self.batches.iter().filter_map(|batch| batch.column_by_name("#vector"));
        let vectors = vectors.flat_map(|column| column.as_binary::<i32>()).flatten().collect_vec();
        if vectors.is_empty() { Inputs::Sentences(self.sentences()) } else { Inputs::Vectors(vectors) }
    }

    fn sentences<'a>(&'a self) -> Vec<Sentence<'a>> {
        let sentences = |batch: &'a RecordBatch| {
            let [prefix, infix, suffix] = ["#prefix", "#infix", "#suffix"].map(|it| batch[it].as_string_view());
            let rows = izip!(prefix, infix, suffix, batch["#head_first"].as_boolean().values());
            rows.map(|(a, b, c, head_first)| Sentence { parts: [a, b, c].map(Option::unwrap_or_default), head_first })
        };
        self.batches.iter().flat_map(sentences).collect()
    }

    /// These rows' keys, and then the columns.
    fn beside(&self, rows: impl IntoIterator<Item = u32>, columns: &[(&str, ArrayRef)]) -> Result<RecordBatch> {
        let (rows, mut all) = (UInt32Array::from_iter_values(rows), Vec::new());
        for (field, key) in self.keys.schema_ref().fields().iter().zip(self.keys.columns()) {
            all.push((field.name().as_str(), take(key, &rows, None)?));
        }
        let all = all.into_iter().chain(columns.iter().cloned());
        Ok(RecordBatch::try_from_iter_with_nullable(all.map(|(name, values)| (name, values, true)))?)
    }
}

pub fn derive(model: &Model, table: &str, rows: Rows, context: &Context, classifiers: &Classifiers) -> Result<Rows> {
    let (rows, settings) = (Keyed::read(model, rows)?, Settings(model.options.clone()));
    match settings.encoder().filter(|_| model.derived[table].source == model.on.0) {
        Some(encoder) => vectors(encoder, &rows, context, classifiers),
        None if rows.batches.is_empty() => scores(model, None, &rows, context),
        None => scores(model, restore(model, context)?.as_ref(), &rows, context),
    }
}

/// Each row's key and `vector`.
fn vectors(encoder: &str, rows: &Keyed, context: &Context, classifiers: &Classifiers) -> Result<Rows> {
    let encode =
        |sentences: &[_]| classifiers.encoder(encoder, context.control())?.encode(sentences, context.control());
    let vectors = crate::memo::outputs(encoder, &rows.sentences(), context, encode)?;
    let (mut vectors, mut numbers) = (vectors.into_iter(), 0..);
    let mut next = |count: usize| {
        let vectors = BinaryArray::from_iter_values(vectors.by_ref().take(count));
        rows.beside(numbers.by_ref().take(count), &[("vector", Arc::new(vectors))])
    };
    Ok(Rows::new(next(0)?.schema(), rows.batches.iter().map(|batch| next(batch.num_rows())).try_collect()?))
}

/// For each row and relation: the key, `value`, `probability` and its logarithm `score`. Without a classifier, nothing.
pub fn scores(model: &Model, classifier: Option<&Classifier>, rows: &Keyed, context: &Context) -> Result<Rows> {
    let relations = relations(model, context)?;
    let probabilities = classifier.map(|it| it.classify(&rows.inputs(), context.control())).transpose()?;
    let probabilities = Float64Array::from_iter_values(probabilities.into_iter().flatten().map(f64::from));
    let (count, cells) = (relations.len() as u32, 0..probabilities.len() as u32);
    let values = take(relations, &UInt32Array::from_iter_values(cells.clone().map(|cell| cell % count)), None)?;
    let scores: Float64Array = probabilities.unary(|probability| probability.max(LEAST_PROBABILITY).ln());
    let columns = [("value", values), ("probability", Arc::new(probabilities)), ("score", Arc::new(scores))];
    Ok(one_batch(rows.beside(cells.map(|cell| cell / count), &columns)?))
}

/// The values of the model's column.
pub fn relations<'a>(model: &Model, context: &'a Context) -> Result<&'a ArrayRef> {
    let table = context.catalog().table(&model.on.0)?;
    Ok(table.columns[table.position(&model.on.1)?].domain().expect("the column is uncertain"))
}

pub fn one_batch(batch: RecordBatch) -> Rows {
    Rows::new(batch.schema(), vec![batch])
}

pub fn parameters_schema() -> SchemaRef {
    let fields = [("name", DataType::Utf8View), ("row_count", DataType::Int64), ("bytes", DataType::Binary)];
    Arc::new(Schema::new(fields.map(|(name, data_type)| Field::new(name, data_type, true)).to_vec()))
}

pub fn store(classifier: &Classifier) -> Result<Rows> {
    let stored = classifier.store()?;
    let columns: Vec<ArrayRef> = vec![
        Arc::new(StringViewArray::from_iter_values(stored.iter().map(|it| &it.0))),
        Arc::new(Int64Array::from_iter_values(stored.iter().map(|it| it.1 as i64))),
        Arc::new(BinaryArray::from_iter_values(stored.iter().map(|it| &it.2))),
    ];
    Ok(one_batch(RecordBatch::try_new(parameters_schema(), columns)?))
}

/// `None` until the model is trained.
pub fn restore(model: &Model, context: &Context) -> Result<Option<Classifier>> {
    let table = context.catalog().table(model.parameters.as_ref().expect("the model has parameters"))?;
    let stored = table.read(&table.live_rows().collect_vec())?;
    let counts = stored[1].as_primitive::<Int64Type>().values().iter().map(|&count| count as usize);
    let rows =
        izip!(stored[0].as_string_view().iter().flatten(), counts, stored[2].as_binary::<i32>().iter().flatten());
    (table.row_count() > 0).then(|| Classifier::restore(rows)).transpose()
}
