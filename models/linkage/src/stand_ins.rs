//! Values that were typed where none was known, such as `NA` or `1900-01-01`. They are found by how they are used.

use itertools::Itertools;
use rayon::prelude::*;

use crate::field::{Content, Field};

/// A field has no more stand-ins than this. The rarest is so many times as common as any true value.
const MOST: usize = 3;
const GAP: usize = 3;
const LEAST_COUNT: usize = 8;
/// No true value is in more than about one record of this many. Otherwise the commonest may be true too, as a capital is.
const RARE: usize = 50;

/// Makes them missing.
pub(crate) fn remove(fields: &mut [Field]) {
    let found: Vec<_> = fields.par_iter().map(|field| of(field, fields)).collect();
    fields.iter_mut().zip(found).for_each(|(field, stand_ins)| field.remove(&stand_ins));
}

/// Each is far commoner than the others of a field whose values seldom repeat, and the records that
/// share it are unlike, so they are not copies of one.
fn of(field: &Field, fields: &[Field]) -> Vec<u32> {
    let mut counts = vec![0; field.values.len()];
    field.codes.iter().flatten().for_each(|&code| counts[code as usize] += 1);
    let count = |code: u32| counts[code as usize];
    let commonest = (0..counts.len() as u32).k_largest_by_key(MOST + 1, |&code| count(code)).collect_vec();
    let has_gap = |pair: &[u32]| count(pair[0]) >= LEAST_COUNT.max(GAP * count(pair[1]));
    let suspects = &commonest[..commonest.windows(2).rposition(has_gap).map_or(0, |last| last + 1)];
    let other_records = counts.iter().sum::<usize>() - suspects.iter().map(|&code| count(code)).sum::<usize>();
    if commonest.get(suspects.len()).is_some_and(|&next| count(next) > GAP + other_records / RARE) {
        return Vec::new();
    }
    // One customer may have many addresses, so words judge where there are any.
    let others = fields.iter().filter(|other| !std::ptr::eq(*other, field));
    let has_words = others.clone().any(|other| other.profile.content == Content::Words);
    let judges = others.filter(|other| !has_words || other.profile.content == Content::Words).collect_vec();
    let is_shared_by_strangers = |&code: &u32| {
        let records = field.codes.iter().positions(|&own| own == Some(code)).collect_vec();
        let commonest = |judge: &Field| records.iter().map(|&it| judge.codes[it]).counts().into_values().max();
        let varying = judges.iter().filter(|judge| commonest(judge) < Some(records.len() / 2));
        varying.count() > judges.len() / 2
    };
    suspects.iter().copied().filter(is_shared_by_strangers).collect()
}
