//! Runs of tokens with one kind of label. A run from `i` to `j` weighs
//! `starts(i) · continues(i + 1) ··· continues(j) · none(continues(j + 1))`.

use std::sync::Arc;

use arrow::array::{Array, AsArray, StringViewBuilder};
use arrow::datatypes::Int64Type;
use marginalia_base::Result;

use super::groups::Groups;
use crate::{Chunk, Context, Stream, Weight, fingerprints, take_columns};

const SENTENCES_PER_PIECE: usize = 256;
const SPANS_PER_CHECK: usize = 256;

/// One token's chances for one kind.
struct Token<W> {
    row: u32,
    position: i64,
    begins: W,
    continues: W,
}

pub fn stream<'a, W: Weight + 'a>(input: Chunk<W>, context: &'a Context) -> Result<Stream<'a, W>> {
    let groups = Groups::new((0..).zip(fingerprints(&input.columns[..3], input.len())?));
    Ok(Stream::new(groups.len().div_ceil(SENTENCES_PER_PIECE), move |piece, sink| {
        let words = input.columns[5].as_string_view();
        let [starts, stops] = [7, 8].map(|column| input.columns[column].as_primitive::<Int64Type>());
        let touches = |token: &Token<W>, next: &Token<W>| {
            let (token, next) = (token.row as usize, next.row as usize);
            stops.is_valid(token) && starts.is_valid(next) && stops.value(token) == starts.value(next)
        };
        let (mut firsts, mut lasts, mut texts, mut weights) = (vec![], vec![], StringViewBuilder::new(), vec![]);
        for group in (piece * SENTENCES_PER_PIECE..groups.len()).take(SENTENCES_PER_PIECE) {
            let tokens = tokens(&input, groups.rows(group));
            for stretch in tokens.chunk_by(|token, next| token.position + 1 == next.position) {
                for (first, token) in stretch.iter().enumerate() {
                    // A continuing label starts a run too, unless the token before is of its kind.
                    let mut open = token.continues.clone();
                    if let Some(before) = stretch[..first].last() {
                        open = open.times(&before.begins.none()).times(&before.continues.none());
                    }
                    open.add(&token.begins, 1);
                    let mut text = String::new();
                    for (index, last) in stretch.iter().enumerate().skip(first) {
                        text.push_str(if index > first && !touches(&stretch[index - 1], last) { " " } else { "" });
                        text.push_str(words.value(last.row as usize));
                        let next = stretch.get(index + 1).map_or(W::constant(0), |next| next.continues.clone());
                        let ends = open.times(&next.none());
                        if !ends.is_zero() {
                            if weights.len() % SPANS_PER_CHECK == 0 {
                                context.control.check()?;
                            }
                            firsts.push(token.row);
                            lasts.push(last.row);
                            texts.append_value(&text);
                            weights.push(ends);
                        }
                        open = open.times(&next);
                        if open.is_zero() {
                            break;
                        }
                    }
                }
            }
        }
        let of_first = take_columns(&[0, 1, 2, 4, 7].map(|column| input.columns[column].clone()), firsts)?;
        let of_last = take_columns(&[4, 8].map(|column| input.columns[column].clone()), lasts)?;
        let mut columns = of_first[..4].to_vec();
        columns.extend([of_last[0].clone(), Arc::new(texts.finish()), of_first[4].clone(), of_last[1].clone()]);
        sink(Chunk { columns, weights })
    }))
}

fn tokens<W: Weight>(input: &Chunk<W>, rows: &[u32]) -> Vec<Token<W>> {
    let position = |row: u32| input.columns[3].as_primitive::<Int64Type>().value(row as usize);
    let mut rows = rows.to_vec();
    rows.sort_by_key(|&row| position(row));
    let token = |rows: &[u32]| {
        let zero = W::constant(0);
        let mut token = Token { row: rows[0], position: position(rows[0]), begins: zero.clone(), continues: zero };
        for &row in rows {
            let begins = input.columns[6].as_boolean().value(row as usize);
            if begins { &mut token.begins } else { &mut token.continues }.unite(&input.weights[row as usize]);
        }
        token
    };
    rows.chunk_by(|&row, &next| position(row) == position(next)).map(token).collect()
}
