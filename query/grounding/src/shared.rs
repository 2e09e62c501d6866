//! What the tracts of one grounding share, so that the weights of a common word are worked out and held only once.

use std::sync::Arc;

use foldhash::HashMap;
use itertools::Itertools;
use marginalia_algebra::{Consolidated, take_columns};
use marginalia_base::Result;
use parking_lot::Mutex;

use crate::conjunctive::{Signatures, Split, for_each_table};
use crate::grounder::Grounder;
use crate::terms::Potential;

/// A query with more weights than this has signatures that seldom repeat.
const MOST_KNOWN_WEIGHTS: usize = 1 << 23;

/// A conjunctive query, by its factor and the names of its leaves.
type Query = (Arc<str>, Vec<String>);

#[derive(Default)]
pub struct Shared {
    potentials: Mutex<Potentials>,
    tails: Mutex<HashMap<Query, Arc<Mutex<Tail>>>>,
}

#[derive(Default)]
struct Potentials {
    all: Vec<Arc<Potential>>,
    /// By the hash of the factor's name, and the content.
    numbers: HashMap<(u64, u128), u32>,
}

/// The weights that a query's tail has given.
struct Tail {
    /// Where those of each signature start, once they are known.
    starts: Consolidated<Option<usize>>,
    weights: Vec<f64>,
}

impl Shared {
    /// `make` is given the number of one that is new.
    pub fn potential(&self, key: (u64, u128), make: impl FnOnce(u32) -> Potential) -> Arc<Potential> {
        let Potentials { all, numbers } = &mut *self.potentials.lock();
        let number = *numbers.entry(key).or_insert_with(|| {
            all.push(Arc::new(make(all.len() as u32)));
            all.len() as u32 - 1
        });
        all[number as usize].clone()
    }

    /// By their numbers.
    pub fn into_potentials(self) -> Arc<[Arc<Potential>]> {
        self.potentials.into_inner().all.into()
    }

    /// As [`for_each_table`], whose work it does only for the signatures that no tract has had.
    pub fn for_each_table(
        &self,
        factor: &Arc<str>,
        split: &Split,
        signatures: &Signatures,
        grounder: &Grounder,
        mut visit: impl FnMut(&[f64]),
    ) -> Result<()> {
        let Some(tail) = grounder.is_one_of_many.then(|| self.tail(factor, split, signatures)).flatten() else {
            return for_each_table(split, signatures, grounder, visit);
        };
        let size: usize = split.shape().iter().map(|&size| size as usize).product();
        grounder.within_limit(signatures.count.saturating_mul(size))?;
        // A tract that waits here would else work out the same common signatures.
        let Tail { starts, weights } = &mut *grounder.control.lock(&tail)?;
        let numbers = starts.merge(&signatures.columns, 0..signatures.count, |_| None, |_, _| ())?;
        let unknown = (0..).zip(&numbers).filter(|(_, number)| starts.values[**number as usize].is_none());
        let (places, unknown): (Vec<u32>, Vec<u32>) = unknown.unzip();
        if !unknown.is_empty() {
            let new = Signatures { count: unknown.len(), columns: take_columns(&signatures.columns, places)? };
            let mut unknown = unknown.into_iter();
            for_each_table(split, &new, grounder, |table| {
                starts.values[unknown.next().expect("a table for each") as usize] = Some(weights.len());
                weights.extend_from_slice(table);
            })?;
        }
        let start = |number: u32| starts.values[number as usize].expect("it is known by now");
        numbers.into_iter().for_each(|number| visit(&weights[start(number)..][..size]));
        Ok(())
    }

    fn tail(&self, factor: &Arc<str>, split: &Split, signatures: &Signatures) -> Option<Arc<Mutex<Tail>>> {
        let query = (factor.clone(), split.query.leaves.iter().map(|leaf| leaf.name.clone()).collect());
        let types = signatures.columns.iter().map(|column| column.data_type().clone()).collect_vec();
        let empty = || Arc::new(Mutex::new(Tail { starts: Consolidated::verbatim(&types), weights: Vec::new() }));
        let tail = self.tails.lock().entry(query).or_insert_with(empty).clone();
        let is_full = tail.try_lock().is_some_and(|tail| tail.weights.len() > MOST_KNOWN_WEIGHTS);
        (!is_full).then_some(tail)
    }
}
