//! Which phrases of one text are found in another, give or take some slips.

use foldhash::HashMap;
use itertools::Itertools;
use rayon::prelude::*;

use crate::likeness::bigrams;

/// A phrase of fewer letters than this, such as an initial or a year, is not looked for.
pub const SHORTEST_PHRASE: usize = 10;
/// Each has a bit of a signed integer.
pub const MOST_PHRASES: usize = 63;
/// Longer phrases are found only as they are.
const MOST_EDITED_LETTERS: usize = 400;
/// So many pairs of texts share a table of the edits between phrases.
const PAIRS_AT_ONCE: usize = 1 << 15;

pub struct Phrases {
    /// The distinct phrases, with their numbers of letters and their bigrams.
    known: Vec<(String, usize, u128)>,
    /// For each text: its phrases, and then each two neighbours as one, since a comma may have come between.
    texts: Vec<(usize, Vec<u32>)>,
}

impl Phrases {
    /// Each text is its phrases, with `|` between them.
    pub fn new<'a>(texts: impl Iterator<Item = &'a str>) -> Phrases {
        let (mut numbers, mut known) = (HashMap::default(), Vec::new());
        let mut number = |phrase: String| {
            *numbers.entry(phrase).or_insert_with_key(|phrase| {
                known.push((phrase.clone(), phrase.chars().count(), bigrams(phrase)));
                known.len() as u32 - 1
            })
        };
        let texts = texts.map(|text| {
            let own = text.split('|').take(MOST_PHRASES).collect_vec();
            let joined = own.windows(2).filter(|two| two.iter().all(|it| it.len() > 2)).map(<[_]>::concat);
            (own.len(), own.iter().map(|it| it.to_string()).chain(joined).map(&mut number).collect())
        });
        Phrases { texts: texts.collect(), known }
    }

    /// For each pair of texts and each allowance, a bit for each phrase of the first. It is set if editing at most one
    /// letter in that many gives a phrase of the second that [may be near](Self::may_be_near). No allowance is below two.
    pub fn found<const N: usize>(&self, pairs: &[[u32; 2]], allowances: [usize; N]) -> Vec<[i64; N]> {
        let of_pair = |known: &mut HashMap<[u32; 2], usize>, [first, second]: [u32; 2]| {
            let ((count, own), (_, others)) = (&self.texts[first as usize], &self.texts[second as usize]);
            let mut bits = [0; N];
            for (at, &phrase) in own[..*count].iter().enumerate() {
                let nearness = |&other: &u32| match self.may_be_near(phrase, other) {
                    true => *known.entry([phrase, other]).or_insert_with(|| self.letters_per_edit(phrase, other)),
                    false => 0,
                };
                let nearest = others.iter().map(nearness).max().unwrap_or(0);
                bits.iter_mut().zip(allowances).for_each(|(bits, least)| *bits |= i64::from(nearest >= least) << at);
            }
            bits
        };
        let of_chunk = |pairs: &[[u32; 2]]| {
            let mut known = HashMap::default();
            pairs.iter().map(|&pair| of_pair(&mut known, pair)).collect_vec()
        };
        pairs.par_chunks(PAIRS_AT_ONCE).flat_map_iter(of_chunk).collect()
    }

    /// Phrases that share under a third of their bigrams are taken not to be, which spares most of them the edits.
    fn may_be_near(&self, a: u32, b: u32) -> bool {
        let ((_, letters, own), (_, _, other)) = (&self.known[a as usize], &self.known[b as usize]);
        *letters >= SHORTEST_PHRASE
            && (a == b || *letters <= MOST_EDITED_LETTERS)
            && 3 * (own & other).count_ones() >= own.count_ones().max(other.count_ones())
    }

    fn letters_per_edit(&self, a: u32, b: u32) -> usize {
        let ((a, own, _), (b, other, _)) = (&self.known[a as usize], &self.known[b as usize]);
        match own.abs_diff(*other) {
            _ if a == b => usize::MAX,
            apart if apart > *own.min(other) => 0,
            _ => own.max(other) / strsim::levenshtein(a, b),
        }
    }
}
