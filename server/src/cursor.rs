//! Takes a result's rows in pieces that are small enough to encode and send one after another.

use arrow::array::RecordBatch;
use marginalia_base::Result;
use marginalia_database::{Answer, Rows};

pub const PIECE_ROWS: usize = 2048;

pub struct Cursor {
    pub rows: Rows,
    rest: Option<RecordBatch>,
    /// How many rows were handed out.
    pub taken: usize,
}

/// A kept answer as a result.
pub fn rows_of(answer: &Answer) -> Rows {
    let mut rows = Rows::new(answer.rows.schema(), vec![answer.rows.clone()]);
    rows.sampling = answer.sampling;
    rows
}

impl Cursor {
    pub fn new(rows: Rows) -> Self {
        Cursor { rows, rest: None, taken: 0 }
    }

    /// Between 1 and `max_rows` rows, or `None` at the end.
    pub fn next(&mut self, max_rows: usize) -> Result<Option<RecordBatch>> {
        loop {
            let Some(batch) = self.rest.take().map(Ok).or_else(|| self.rows.next()).transpose()? else {
                return Ok(None);
            };
            let count = batch.num_rows().min(max_rows).min(PIECE_ROWS);
            if count > 0 {
                self.rest = Some(batch.slice(count, batch.num_rows() - count));
                self.taken += count;
                return Ok(Some(batch.slice(0, count)));
            }
        }
    }
}
