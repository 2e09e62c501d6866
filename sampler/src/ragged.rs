//! Many short lists in one allocation.

use std::ops::{Index, IndexMut};

/// Rows of differing lengths, numbered like variables.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Ragged<T> {
    starts: Vec<usize>,
    pub items: Vec<T>,
}

impl<T: Clone> Ragged<T> {
    pub fn filled(lengths: impl IntoIterator<Item = usize>, item: T) -> Ragged<T> {
        let mut end = 0;
        let ends = lengths.into_iter().map(|length| {
            end += length;
            end
        });
        let starts = std::iter::once(0).chain(ends).collect();
        Ragged { starts, items: vec![item; end] }
    }

    pub fn from_rows(rows: impl IntoIterator<Item = impl IntoIterator<Item = T>>) -> Ragged<T> {
        let mut ragged = Ragged::default();
        rows.into_iter().for_each(|row| ragged.push(row));
        ragged
    }

    pub fn push(&mut self, row: impl IntoIterator<Item = T>) {
        self.items.extend(row);
        self.starts.push(self.items.len());
    }

    /// Puts each item in the row that it names, keeping their order.
    pub fn grouped(rows: usize, entries: impl IntoIterator<Item = (u32, T)>) -> Ragged<T> {
        let mut entries: Vec<_> = entries.into_iter().collect();
        entries.sort_by_key(|entry| entry.0);
        let mut starts = vec![0; rows + 1];
        entries.iter().for_each(|entry| starts[entry.0 as usize + 1] += 1);
        (0..rows).for_each(|row| starts[row + 1] += starts[row]);
        Ragged { starts, items: entries.into_iter().map(|entry| entry.1).collect() }
    }

    /// As many rows, as long, of something else.
    pub fn like<U: Clone>(&self, item: U) -> Ragged<U> {
        Ragged { starts: self.starts.clone(), items: vec![item; self.items.len()] }
    }

    #[inline(always)]
    pub fn len(&self) -> u32 {
        self.starts.len() as u32 - 1
    }

    /// Where a row begins among the items.
    pub fn start(&self, row: u32) -> usize {
        self.starts[row as usize]
    }

    pub fn rows(&self) -> impl Iterator<Item = &[T]> {
        (0..self.len()).map(|row| &self[row])
    }
}

impl<T> Default for Ragged<T> {
    fn default() -> Ragged<T> {
        Ragged { starts: vec![0], items: Vec::new() }
    }
}

impl<T> Index<u32> for Ragged<T> {
    type Output = [T];

    #[inline(always)]
    fn index(&self, row: u32) -> &[T] {
        &self.items[self.starts[row as usize]..self.starts[row as usize + 1]]
    }
}

impl<T> IndexMut<u32> for Ragged<T> {
    #[inline(always)]
    fn index_mut(&mut self, row: u32) -> &mut [T] {
        &mut self.items[self.starts[row as usize]..self.starts[row as usize + 1]]
    }
}
