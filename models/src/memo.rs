//! What a statement has had a pretrained model compute. It may start again, and need not ask twice.

use std::hash::Hash;

use foldhash::HashMap;
use itertools::Itertools;
use marginalia_base::Result;
use marginalia_database::model::Context;
use parking_lot::Mutex;
use xxhash_rust::xxh3::Xxh3;

/// The output of the model `name` for each input. `compute` gets those that are new to the statement, if there are any.
pub fn outputs<I: Hash + Clone, O: Clone + Send + 'static>(
    name: &str,
    inputs: &[I],
    context: &Context,
    compute: impl FnOnce(&[I]) -> Result<Vec<O>>,
) -> Result<Vec<O>> {
    let key = |input: &I| {
        let mut hasher = Xxh3::new();
        (name, input).hash(&mut hasher);
        hasher.digest128()
    };
    let (keys, known) = (inputs.iter().map(key).collect_vec(), context.kept::<Mutex<HashMap<u128, O>>>());
    let mut known = context.control().lock(&known)?;
    let new = std::iter::zip(&keys, inputs).filter(|(key, _)| !known.contains_key(key)).unique_by(|(key, _)| *key);
    let (new_keys, new): (Vec<u128>, Vec<I>) = new.map(|(key, input)| (*key, input.clone())).unzip();
    if !new.is_empty() {
        known.extend(std::iter::zip(new_keys, compute(&new)?));
    }
    Ok(keys.iter().map(|key| known[key].clone()).collect())
}
