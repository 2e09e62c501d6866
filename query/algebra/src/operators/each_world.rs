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
                context.hold(counts.iter().sum::<i128>().try_into().unwrap_or(usize::MAX))?;
                let rows: Vec<u32> =
                    (0..).zip(counts).flat_map(|(row, &count)| repeat_n(row, count as usize)).collect();
                let length = rows.len();
                Ok((take_columns(&input.columns, rows)?, length))
            };
            let (columns, rows) = query(inputs.iter().map(table).collect::<Result<_>>()?)?;
            sink(Chunk { columns, weights: vec![worlds; rows] })
        })
    })
}
