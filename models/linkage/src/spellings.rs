//! The usual spelling of each value, so that records meet though each has a slip.
//!
//! Two values are one slip apart if leaving out at most a letter of each makes them equal (symmetric deletion). Spaces
//! count for nothing.

use foldhash::HashMap;
use itertools::Itertools;

/// A value is taken for a slip of one that is at least this many times as common.
const COMMONER: f64 = 3.0;
/// In bytes. Shorter values are all near each other, and longer ones are found by their words.
const LENGTHS: std::ops::RangeInclusive<usize> = 4..=20;

#[derive(Clone, Copy)]
pub(crate) struct Spelling {
    pub hash: u64,
    /// How many records have it.
    pub count: f64,
}

/// From the hash of a common value, whole or less a letter, to its count and its own usual spelling.
#[derive(Clone, Default)]
pub(crate) struct Spellings(HashMap<u64, (f64, Spelling)>);

impl Spellings {
    pub fn new(values: &[String], counts: &[f64]) -> Spellings {
        let common = values.iter().zip(counts).filter(|(_, count)| **count >= COMMONER);
        let mut spellings = Spellings::default();
        for (value, &count) in common.sorted_by(|a, b| b.1.total_cmp(a.1)) {
            let usual = spellings.usual(value, count);
            shortenings(value).for_each(|key| _ = spellings.0.entry(key).or_insert((count, usual)));
        }
        spellings
    }

    /// That of a value which this many records have.
    pub fn usual(&self, value: &str, count: f64) -> Spelling {
        let near = shortenings(value).filter_map(|key| self.0.get(&key));
        let commonest = near.filter(|near| near.0 >= COMMONER * count).max_by(|a, b| a.0.total_cmp(&b.0));
        commonest.map_or_else(|| Spelling { hash: hash([value, ""]), count }, |near| near.1)
    }
}

fn shortenings(value: &str) -> impl Iterator<Item = u64> {
    let less_a_letter = value.char_indices().map(|(at, letter)| [&value[..at], &value[at + letter.len_utf8()..]]);
    let has_slips = LENGTHS.contains(&value.len());
    has_slips.then(|| less_a_letter.chain([[value, ""]]).map(hash)).into_iter().flatten()
}

/// FNV-1a, which does not depend on where the text is cut.
fn hash(parts: [&str; 2]) -> u64 {
    let bytes = parts.into_iter().flat_map(str::bytes).filter(|&byte| byte != b' ');
    bytes.fold(0xcbf2_9ce4_8422_2325, |hash, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3))
}
