//! The pairs of citations: what `candidates` reads, and what it says of each pair besides its levels.

use std::cmp::Reverse;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Float64Array, Int32Array, Int64Array};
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
/// The column of a pair that takes the place of its share where factors read labels.
pub const JOINT_SHARE: &str = "joint_share";
/// The columns of a pair, after `a_` or `b_`, with a bit for each phrase of that citation which the other has. Each
/// allows one edit in so many letters.
pub const NEARNESSES: [(&str, usize); 3] = [("near", 2), ("found", 4), SAME];
pub const SAME: (&str, usize) = ("same", 7);
/// Pages are two numbers with a dash, but not within a longer code such as a report's.
pub const NUMBERS: [Number; 2] = [
    Number { name: "year", value: r"regexp_match(text, '\y((?:19|20)\d\d)[a-z]?\y')[1]", agreeing: 7 },
    Number {
        name: "pages",
        value: r"regexp_match(regexp_replace(text, '\s*\p{Pd}[\s\p{Pd}]*', '-', 'g'), '(?:^|[^-\d])(\d+-\d+)(?:[^-\d]|$)')[1]",
        agreeing: 4,
    },
];
/// Levels of two whole texts.
const ALIKE: Level = 3;
pub const VERY_ALIKE: Level = 5;

/// A field that is compared after the whole text.
pub struct Number {
    pub name: &'static str,
    /// As SQL, from the `text`.
    value: &'static str,
    /// The level from which two citations agree in it.
    agreeing: Level,
}

impl Number {
    /// As SQL: 1 if the pair `p` agrees, 0 if it differs, and NULL if either lacks the number.
    pub fn agreement(&self) -> String {
        format!("CAST(p.{}_level >= {} AS SMALLINT)", self.name, self.agreeing)
    }
}

/// What `candidates` reads: the whole text, and then each of the `NUMBERS`.
pub fn texts(words: &Request) -> Result<Derivation> {
    let tokens = Tokens::in_sentences(words, "doc_id")?;
    let (Tokens { table, key, doc_id, string, .. }, phrases) = (&tokens, phrases::listed(&tokens));
    let numbers = NUMBERS.map(|Number { name, value, .. }| format!("{value} AS {name}_level")).join(",\n  ");
    let sql = format!(
        r##"SELECT doc_id AS "#key", CAST(NULL AS TEXT) AS "#source", text AS text_level,
  {numbers},
  phrases AS "{PHRASES}"
FROM (SELECT t.{doc_id} AS doc_id, string_agg(CAST(t.{string} AS TEXT), ' ' ORDER BY t.{key}) AS text FROM {table} t GROUP BY 1) texts
JOIN ({phrases}) parts USING (doc_id)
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
        let agrees = |(level, number): (&Option<Level>, Number)| level.is_none_or(|level| level >= number.agreeing);
        levels[0] >= Some(VERY_ALIKE) && levels[1..].iter().zip(NUMBERS).all(agrees)
    };
    columns.push(("followers".into(), Arc::new(followers(pairs.len(), &neighbours(pairs, citations, is_copy)))));
    columns.push((JOINT_SHARE.into(), Arc::new(share_equally(pairs, citations))));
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

/// Sets the shares, so that a citation's pairs with those that are like it count as one in all.
///
/// Gives the *joint* shares, under which its other pairs count as at most one more. If pairs that read labels counted
/// for more, a large cluster could outweigh all that a phrase's own words say of its field: it would pay to call a
/// title that differs a venue, or a shared author a title.
fn share_equally(pairs: &mut [Pair], citations: usize) -> Float64Array {
    let is_alike = |pair: &Pair| pair.pattern.levels[0] >= Some(ALIKE);
    let alike = neighbours(pairs, citations, |number| is_alike(&pairs[number]));
    let all = neighbours(pairs, citations, |_| true);
    // Powers of two let many pairs share a table of weights.
    let share_among = |others: &[Vec<(usize, usize)>], pair: &Pair| {
        let [a, b] = pair.records.map(|citation| (others[citation as usize].len() + 1) as f64);
        0.5f64.powf(((a.log2() + b.log2()) / 2.0).round())
    };
    pairs.iter_mut().for_each(|pair| pair.share = share_among(&alike, pair));
    pairs.iter().map(|pair| if is_alike(pair) { pair.share } else { share_among(&all, pair) }).collect()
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
