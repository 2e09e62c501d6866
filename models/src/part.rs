//! The parts of a model: the factors, tables and smaller models that it makes, and finds again by their names.

/// The part `scores` of the model `ner` is named `ner_scores`. Users' queries and stored models rely on these names.
#[derive(Clone, Copy)]
pub struct Part<'a>(pub &'a str);

impl Part<'_> {
    pub fn of(self, model: &str) -> String {
        format!("{model}_{}", self.0)
    }
}
