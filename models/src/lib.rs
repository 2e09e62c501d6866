//! Ready-made models. Each kind writes the SQL of ordinary factors, and names the tables to derive for them.
//!
//! ```
//! use marginalia_database::{Database, Options};
//!
//! let database = Database::in_memory_with(Options { models: marginalia_models::library(None), ..Options::default() });
//! ```

mod candidates;
mod citations;
mod clusters;
mod duplicates;
mod entities;
mod functions;
mod memo;
mod named_entities;
mod part;
mod relations;
mod request;
mod scores;
mod tagger;
mod tagging;
mod tokenizer;
mod tokens;

use std::path::PathBuf;
use std::sync::Arc;

use marginalia_database::model::Library;
use marginalia_neural::Classifiers;

/// The option `pretrained` may name a folder inside `folder`, and no other.
pub fn library(folder: Option<PathBuf>) -> Library {
    let classifiers = Arc::new(Classifiers::new(folder));
    Library {
        kinds: vec![
            Arc::new(named_entities::NamedEntities(classifiers.clone())),
            Arc::new(entities::Entities),
            Arc::new(tokenizer::Tokenizer),
            Arc::new(scores::Scores),
            Arc::new(tagger::Tagger(classifiers.clone())),
            Arc::new(duplicates::Duplicates),
            Arc::new(citations::Citations),
            Arc::new(candidates::Candidates),
            Arc::new(relations::Relations(classifiers)),
        ],
        table_functions: functions::ALL.into(),
    }
}
