//! Ready-made models. Each kind writes the SQL of ordinary factors, and names the tables to derive for them.
//!
//! ```
//! use std::sync::Arc;
//!
//! use marginalia_database::{Database, Options};
//!
//! let models = Arc::new(marginalia_models::Models::default());
//! let database = Database::in_memory_with(Options { models: Some(models), ..Options::default() });
//! ```

mod candidates;
mod citations;
mod clusters;
mod duplicates;
mod named_entities;
mod relations;
mod request;
mod scores;
mod tagger;
mod tokens;

use std::path::PathBuf;

use marginalia_neural::Classifiers;
use marginalia_database::Rows;
use marginalia_dialect::{CreateModel, Options};
use marginalia_database::model::{Context, Library, Step, Trained};
use marginalia_base::{Code, Result};
use marginalia_schema::Model;

use crate::request::{Holds, Request};

const KINDS: [&str; 7] = ["named_entities", "scores", "tagger", "duplicates", "citations", "candidates", "relations"];

#[derive(Default)]
pub struct Models {
    classifiers: Classifiers,
}

impl Models {
    /// `pretrained` may name a folder inside this one, and no other.
    pub fn new(folder: Option<PathBuf>) -> Self {
        Models { classifiers: Classifiers::new(folder) }
    }
}

impl Library for Models {
    fn steps(&self, statement: &CreateModel, context: &Context) -> Result<Vec<Step>> {
        let request = |options: &[&str]| Request::new(statement, options, context);
        match statement.using.as_str() {
            "named_entities" => named_entities::steps(&request(&named_entities::OPTIONS)?, &self.classifiers),
            "scores" => scores::steps(&request(&scores::OPTIONS)?),
            "tagger" => tagger::steps(&request(&tagger::OPTIONS)?, &self.classifiers),
            "duplicates" => {
                duplicates::steps(&Request::each(statement, [Holds::Clusters], &duplicates::OPTIONS, context)?[0])
            }
            "citations" => {
                citations::steps(&Request::each(statement, citations::COLUMNS, &citations::OPTIONS, context)?)
            }
            "candidates" => candidates::steps(statement, context),
            "relations" => relations::steps(&request(&relations::OPTIONS)?, &self.classifiers),
            other => {
                let error =
                    Code::FEATURE_NOT_SUPPORTED.error(format!("the kind of model \"{other}\" is not available"));
                Err(error.with_hint(format!("The kinds are {}.", KINDS.join(", "))).suggest(other, KINDS))
            }
        }
    }

    fn derive(&self, model: &Model, table: &str, rows: Rows, context: &Context) -> Result<Rows> {
        match model.using.as_str() {
            "scores" => scores::check(model, rows, context),
            "tagger" => tagger::tag(model, rows, context, &self.classifiers),
            "candidates" => candidates::pairs(rows, context),
            "relations" => relations::derive(model, table, rows, context, &self.classifiers),
            _ => tokens::check(model, rows),
        }
    }

    fn train(&self, name: &str, options: &Options, context: &Context) -> Result<Option<Trained>> {
        match context.catalog().models[name].using.as_str() {
            "duplicates" => duplicates::train(name, options, context).map(Some),
            "relations" => relations::train(name, options, context, &self.classifiers).map(Some),
            _ => Ok(None),
        }
    }
}
