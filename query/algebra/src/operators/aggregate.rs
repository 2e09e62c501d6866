//! `GROUP BY`. Each measure of a group is an integer for each world; the group gives one row for each tuple of values
//! that its measures take, weighted by the worlds in which they do.

use arrow::datatypes::DataType;
use marginalia_base::Result;

use super::groups::Groups;
use super::measure::{Argument, any_of};
use crate::{Aggregate, Chunk, Context, Function, Multiplicity, Stream, Weight, fingerprints, take_columns};

const GROUPS_PER_PIECE: usize = 32;
const ROWS_PER_CHECK: usize = 32;

impl Aggregate {
    pub(crate) fn multiplicity(&self) -> Multiplicity {
        let counts = |function| matches!(function, Function::Count | Function::Sum);
        let counting = self.measures.iter().any(|measure| counts(measure.function) && !measure.distinct);
        if counting { Multiplicity::Bag } else { Multiplicity::Set }
    }
}

pub fn stream<'a, W: Weight + 'a>(
    aggregate: &'a Aggregate,
    input: Chunk<W>,
    types: &'a [DataType],
    context: &'a Context,
) -> Result<Stream<'a, W>> {
    let Aggregate { keys, measures } = aggregate;
    if measures.is_empty() && *keys > 0 {
        let mut rows = input.merge_equals(context)?;
        rows.weights.iter_mut().for_each(|weight| *weight = weight.any());
        return Ok(Stream::of(rows));
    }
    let groups = Groups::new((0..).zip(fingerprints(&input.columns[..*keys], input.len())?));
    let arguments = measures.iter().map(|measure| Argument::new(*measure, &input)).collect::<Result<Vec<_>>>()?;
    // Without keys there is one row even for no input.
    let group_count = groups.len().max(usize::from(*keys == 0));
    let row_count = measures.iter().position(|measure| measure.column.is_none());

    Ok(Stream::new(group_count.div_ceil(GROUPS_PER_PIECE), move |piece, sink| {
        let (mut key_rows, mut weights) = (Vec::new(), Vec::new());
        let mut results: Vec<_> = arguments.iter().map(Argument::results).collect();
        for group in (piece * GROUPS_PER_PIECE..group_count).take(GROUPS_PER_PIECE) {
            let rows = if input.is_empty() { &[] } else { groups.rows(group) };
            let (mut numbers, mut places) = (Vec::new(), Vec::new());
            for argument in &arguments {
                let (first, folded) = (numbers.len(), argument.fold(rows, &input.weights)?);
                numbers.extend(folded.numbers);
                places.push((first..numbers.len(), folded.legend));
            }
            if *keys > 0 && row_count.is_none() {
                numbers.push(any_of(rows.iter().map(|&row| &input.weights[row as usize])));
            }
            let exists = row_count.map_or(numbers.len().saturating_sub(1), |measure| places[measure].0.start);
            W::split(&numbers, &context.control, &mut |values, weight| {
                if *keys == 0 || values[exists] != 0 {
                    for (results, (place, legend)) in results.iter_mut().zip(&places) {
                        results.push(&values[place.clone()], legend);
                    }
                    key_rows.extend(rows.first());
                    weights.push(weight);
                }
                if weights.len() % ROWS_PER_CHECK == 0 { context.control.check() } else { Ok(()) }
            })?;
        }
        let mut columns = take_columns(&input.columns[..*keys], key_rows)?;
        for ((argument, results), data_type) in arguments.iter().zip(results).zip(&types[*keys..]) {
            columns.push(argument.decode(results, data_type)?);
        }
        sink(Chunk { columns, weights })
    }))
}
