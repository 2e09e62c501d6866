//! What is left of a table when some of its cells hold evidence, or are the same cell.

use crate::cells::Cells;

/// What a table's axis is tied to.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Axis {
    Evidence(u32),
    /// An index among the term's distinct free cells.
    Free(usize),
}

/// What each axis of a table over `scope` is tied to, and the distinct free cells. Two members share the first axis.
pub fn tie_axes(cells: &Cells, scope: &[u32]) -> (Vec<Axis>, Vec<u32>) {
    if let &[a, b, ref others @ ..] = scope
        && let Some(block) = cells.block(a)
    {
        let (axes, free) = tie_axes(cells, others);
        if a == b || cells.block(b) != Some(block) {
            return ([vec![Axis::Evidence((a == b).into())], axes].concat(), free);
        }
        let shifted = axes.into_iter().map(|axis| if let Axis::Free(at) = axis { Axis::Free(at + 1) } else { axis });
        return ([Axis::Free(0)].into_iter().chain(shifted).collect(), [vec![a, b], free].concat());
    }
    let mut free = Vec::new();
    let axis = |&cell: &u32| match cells.evidence(cell) {
        Some(value) => Axis::Evidence(value),
        None => Axis::Free(free.iter().position(|&seen| seen == cell).unwrap_or_else(|| {
            free.push(cell);
            free.len() - 1
        })),
    };
    (scope.iter().map(axis).collect(), free)
}

/// The shape of a table over its distinct free cells, and the old place of each of its entries.
pub fn condition(sizes: &[u32], axes: &[Axis]) -> (Vec<u32>, Vec<usize>) {
    let free = axes.iter().map(|axis| if let Axis::Free(at) = axis { at + 1 } else { 0 }).max().unwrap_or(0);
    let (mut shape, mut strides, mut offset, mut stride) = (vec![0; free], vec![0; free], 0, 1);
    for (axis, &size) in axes.iter().zip(sizes).rev() {
        match *axis {
            Axis::Evidence(value) => offset += value as usize * stride,
            Axis::Free(cell) => (shape[cell], strides[cell]) = (size, strides[cell] + stride),
        }
        stride *= size as usize;
    }
    let entries = shape.iter().zip(strides).fold(vec![offset], |entries, (&size, stride)| {
        entries.iter().flat_map(|entry| (0..size as usize).map(move |value| entry + value * stride)).collect()
    });
    (shape, entries)
}
