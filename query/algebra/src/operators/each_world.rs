//! The general case: an ordinary query, run once for each distinct state of its inputs.

use std::iter::repeat_n;

use marginalia_base::Result;

use crate::{Chunk, Context, Stream, Weight, WorldQuery, take_columns};

pub fn stream<'a, W: Weight + 'a>(query: &'a WorldQuery, inputs: Vec<Chunk<W>>, context: &'a Context) -> Stream<'a, W> {
    let weights: Vec<W> = inputs.iter().flat_map(|input| input.weights.iter().cloned()).collect();
    Stream::new(1, move |_, sink| {
        W::split(&weights, &context.control, &mut |mut counts, worlds| {
            let table = |input: &Chunk<W>| {
                let counts = counts.split_off(..input.len()).expect("a count for each row");
                let mut rows = Vec::new();
                repeat_rows(0.., counts, &mut rows, context)?;
                let length = rows.len();
                Ok((take_columns(&input.columns, rows)?, length))
            };
            let (columns, rows) = query(inputs.iter().map(table).collect::<Result<_>>()?)?;
            sink(Chunk { columns, weights: vec![worlds; rows] })
        })
    })
}

/// Lists each of some rows as often as a state holds it.
pub fn repeat_rows(
    rows: impl Iterator<Item = u32>,
    counts: &[i128],
    listed: &mut Vec<u32>,
    context: &Context,
) -> Result<()> {
    context.hold(counts.iter().sum::<i128>().try_into().unwrap_or(usize::MAX))?;
    listed.extend(rows.zip(counts).flat_map(|(row, &count)| repeat_n(row, count as usize)));
    Ok(())
}
