//! Rows bucketed by key.

use crate::{Fingerprint, RowIndex};

pub struct Groups {
    index: RowIndex,
    /// Group `g` is `rows[starts[g]..starts[g + 1]]`.
    starts: Vec<u32>,
    rows: Vec<u32>,
}

impl Groups {
    pub fn new(keyed_rows: impl Iterator<Item = (u32, Fingerprint)>) -> Self {
        let mut index = RowIndex::default();
        let numbered: Vec<(u32, u32)> = keyed_rows.map(|(row, key)| (row, index.insert(key).0 as u32)).collect();
        let mut starts = vec![0; index.len() + 1];
        numbered.iter().for_each(|&(_, group)| starts[group as usize] += 1);
        (1..starts.len()).for_each(|group| starts[group] += starts[group - 1]);
        let mut rows = vec![0; numbered.len()];
        for &(row, group) in numbered.iter().rev() {
            starts[group as usize] -= 1;
            rows[starts[group as usize] as usize] = row;
        }
        Groups { index, starts, rows }
    }

    pub fn len(&self) -> usize {
        self.index.len()
    }

    pub fn row_count(&self) -> usize {
        self.rows.len()
    }

    pub fn rows(&self, group: usize) -> &[u32] {
        &self.rows[self.starts[group] as usize..self.starts[group + 1] as usize]
    }

    #[inline]
    pub fn find(&self, key: &Fingerprint) -> &[u32] {
        self.index.get(key).map_or(&[], |group| self.rows(group))
    }
}
