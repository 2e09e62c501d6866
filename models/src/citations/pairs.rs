//! The pairs of citations: what `candidates` reads, and what it says of each pair besides its levels.

use std::cmp::Reverse;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int32Array, Int64Array};
use arrow::datatypes::DataType;
use itertools::Itertools;
use marginalia_base::Result;
use marginalia_linkage::{Level, Pair, Phrases};
use marginalia_schema::Derivation;
use marginalia_values::assign;

use super::phrases;
use crate::request::Request;
use crate::tokens::Tokens;

/// The column of phrases among the texts to compare.
pub const PHRASES: &str = "#phrases";
/// The columns of a pair, after `a_` or `b_`, with a bit for each phrase of that citation which the other has. Each
/// allows one edit in so many letters.
pub const NEARNESSES: [(&str, usize); 3] = [("near", 2), ("found", 4), ("same", 7)];
/// The fields after the whole text, each with the level from which two citations agree in it.
pub const NUMBERS: [(&str, Level); 2] = [("year", 7), ("pages", 4)];
/// Levels of two whole texts.
const ALIKE: Level = 3;
pub const VERY_ALIKE: Level = 5;

/// What `candidates` reads. Pages are two numbers with a dash, but not within a longer code such as a report's.
pub fn texts(words: &Request) -> Result<Derivation> {
    let tokens = Tokens::in_sentences(words, "doc_id")?;
    let (Tokens { table, key, doc_id, string, .. }, phrases) = (&tokens, phrases::listed(&tokens));
    let sql = format!(
        r##"SELECT doc AS "#key", CAST(NULL AS TEXT) AS "#source", text AS text_level,
  regexp_match(text, '\y((?:19|20)\d\d)[a-z]?\y')[1] AS year_level,
  regexp_match(regexp_replace(text, '\s*\p{{Pd}}[\s\p{{Pd}}]*', '-', 'g'), '(?:^|[^-\d])(\d+-\d+)(?:[^-\d]|$)')[1] AS pages_level,
  phrases AS "{PHRASES}"
FROM (SELECT {doc_id} AS doc, string_agg(CAST({string} AS TEXT), ' ' ORDER BY {key}) AS text FROM {table} GROUP BY 1) texts
JOIN ({phrases}) parts USING (doc)
ORDER BY 1"##
    );
    Ok(Derivation { partition: Vec::new(), ..tokens.by_sentence(sql) })
}

/// Sets the shares of the pairs, and gives their further columns, from each citation's phrases.
pub fn describe(pairs: &mut [Pair], phrases: &ArrayRef) -> Result<Vec<(String, ArrayRef)>> {
    let (citations, texts) = (phrases.len(), assign(phrases, &DataType::Utf8View)?);
    let phrases = Phrases::new(texts.as_string_view().iter().map(Option::unwrap_or_default));
    let find = |pairs: Vec<[u32; 2]>| phrases.found(&pairs, NEARNESSES.map(|(_, letters)| letters));
    let found = [0, 1].map(|side| find(pairs.iter().map(|it| [it.records[side], it.records[1 - side]]).collect()));
    let mut columns = Vec::new();
    for ((prefix, found), (at, (name, _))) in
        ["a", "b"].iter().zip(&found).cartesian_product(NEARNESSES.iter().enumerate())
    {
        let bits = Int64Array::from_iter_values(found.iter().map(|bits| bits[at]));
        columns.push((format!("{prefix}_{name}"), Arc::new(bits) as ArrayRef));
    }

    // Labels can teach nothing against the pull of an exemplar, so its followers' numbers must not differ.
    let is_copy = |number: usize| {
        let levels = &pairs[number].pattern.levels;
        let agrees = |(level, (_, least)): (&Option<Level>, (_, Level))| level.is_none_or(|level| level >= least);
        levels[0] >= Some(VERY_ALIKE) && levels[1..].iter().zip(NUMBERS).all(agrees)
    };
    columns.push(("followers".into(), Arc::new(followers(pairs.len(), &neighbours(pairs, citations, is_copy)))));
    share_equally(pairs, citations);
    Ok(columns)
}

/// For each citation, the others with which it is in a `chosen` pair, each with the number of that.
fn neighbours(pairs: &[Pair], citations: usize, chosen: impl Fn(usize) -> bool) -> Vec<Vec<(usize, usize)>> {
    let mut neighbours = vec![Vec::new(); citations];
    for number in (0..pairs.len()).filter(|&number| chosen(number)) {
        let [a, b] = pairs[number].records.map(|record| record as usize);
        neighbours[a].push((b, number));
        neighbours[b].push((a, number));
    }
    neighbours
}

/// A citation's pairs with those that are like it count as one in all. If they counted for more, a large cluster could
/// outweigh all that a phrase's own words say of its field.
fn share_equally(pairs: &mut [Pair], citations: usize) {
    let alike = neighbours(pairs, citations, |number| pairs[number].pattern.levels[0] >= Some(ALIKE));
    let alike = alike.iter().map(|others| (others.len() + 1) as f64).collect_vec();
    for pair in pairs {
        pair.share = 0.5f64.powf((pair.records.map(|it| alike[it as usize].log2()).iter().sum::<f64>() / 2.0).round());
    }
}

/// With such shares a cluster of `n` weighs in proportion to `n`, while the ways to scatter it are about `exp(n ln n)`.
/// So a citation with many near copies is their *exemplar*, and each of its `n` followers gains `ln n` by
/// being with it, as in a Chinese restaurant process. This is `n` for such a pair, and 0 for any other.
fn followers(pairs: usize, neighbours: &[Vec<(usize, usize)>]) -> Int32Array {
    let (mut counts, mut is_taken) = (vec![0; pairs], vec![false; neighbours.len()]);
    for exemplar in (0..neighbours.len()).sorted_by_key(|&citation| Reverse(neighbours[citation].len())) {
        if !std::mem::replace(&mut is_taken[exemplar], true) {
            let own = neighbours[exemplar].iter().filter(|(other, _)| !is_taken[*other]).collect_vec();
            own.iter().for_each(|&&(other, pair)| (is_taken[other], counts[pair]) = (true, own.len() as i32));
        }
    }
    counts.into()
}
