//! Some of a table's rows.

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;

use borsh::{BorshDeserialize, BorshSerialize};
use datafusion::arrow::array::BooleanBufferBuilder;
use datafusion::arrow::buffer::BooleanBuffer;
use itertools::Itertools;
use marginalia_schema::SEGMENT_ROWS;

/// A bitmap for each segment that holds any of the rows. Every bitmap is `SEGMENT_ROWS` long.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct RowSet(BTreeMap<usize, BooleanBuffer>);

impl RowSet {
    pub fn segments(&self) -> impl Iterator<Item = (usize, &BooleanBuffer)> {
        self.0.iter().map(|(&segment, rows)| (segment, rows))
    }

    #[inline]
    pub fn segment(&self, segment: usize) -> Option<&BooleanBuffer> {
        self.0.get(&segment)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn len(&self) -> usize {
        self.0.values().map(BooleanBuffer::count_set_bits).sum()
    }

    pub fn rows(&self) -> impl Iterator<Item = u32> {
        self.segments()
            .flat_map(|(segment, rows)| rows.set_indices().map(move |at| (segment * SEGMENT_ROWS + at) as u32))
    }

    #[inline]
    pub fn contains(&self, row: u32) -> bool {
        self.segment(row as usize / SEGMENT_ROWS).is_some_and(|rows| rows.value(row as usize % SEGMENT_ROWS))
    }

    #[inline]
    pub fn overlaps(&self, rows: Range<u32>) -> bool {
        let (start, end) = (rows.start as usize, rows.end as usize);
        self.0.range(start / SEGMENT_ROWS..end.div_ceil(SEGMENT_ROWS)).any(|(segment, bits)| {
            let first = segment * SEGMENT_ROWS;
            let (start, end) = (start.saturating_sub(first), SEGMENT_ROWS.min(end - first));
            bits.value(start) || bits.slice(start, end - start).count_set_bits() > 0
        })
    }

    /// Every row of the segments that hold any of these.
    pub fn whole_segments(&self) -> RowSet {
        RowSet(self.0.keys().map(|&segment| (segment, BooleanBuffer::new_set(SEGMENT_ROWS))).collect())
    }

    pub fn unite(&mut self, other: &RowSet) {
        for (segment, rows) in other.segments() {
            self.0.entry(segment).and_modify(|own| *own = &*own | rows).or_insert_with(|| rows.clone());
        }
    }

    pub fn difference(&self, other: &RowSet) -> RowSet {
        self.segments()
            .map(|(segment, rows)| (segment, other.segment(segment).map_or(rows.clone(), |other| rows & &!other)))
            .collect()
    }

    pub fn intersection(&self, other: &RowSet) -> RowSet {
        self.segments().filter_map(|(segment, rows)| Some((segment, rows & other.segment(segment)?))).collect()
    }
}

/// From bitmaps that may be short or empty.
impl FromIterator<(usize, BooleanBuffer)> for RowSet {
    fn from_iter<I: IntoIterator<Item = (usize, BooleanBuffer)>>(segments: I) -> Self {
        let padded = |(segment, rows): (usize, BooleanBuffer)| {
            let mut padded = BooleanBufferBuilder::new(SEGMENT_ROWS);
            padded.append_buffer(&rows);
            padded.resize(SEGMENT_ROWS);
            (segment, padded.finish())
        };
        RowSet(segments.into_iter().filter(|(_, rows)| rows.set_indices().next().is_some()).map(padded).collect())
    }
}

impl FromIterator<u32> for RowSet {
    fn from_iter<I: IntoIterator<Item = u32>>(rows: I) -> Self {
        let mut segments = BTreeMap::new();
        for (segment, rows) in &rows.into_iter().chunk_by(|&row| row as usize / SEGMENT_ROWS) {
            let bits = segments.entry(segment).or_insert_with(|| {
                let mut bits = BooleanBufferBuilder::new(SEGMENT_ROWS);
                bits.resize(SEGMENT_ROWS);
                bits
            });
            rows.for_each(|row| bits.set_bit(row as usize % SEGMENT_ROWS, true));
        }
        RowSet(segments.into_iter().map(|(segment, mut bits)| (segment, bits.finish())).collect())
    }
}

impl BorshSerialize for RowSet {
    fn serialize<W: io::Write>(&self, writer: &mut W) -> io::Result<()> {
        self.segments().map(|(segment, rows)| (segment, rows.sliced().to_vec())).collect_vec().serialize(writer)
    }
}

impl BorshDeserialize for RowSet {
    fn deserialize_reader<R: io::Read>(reader: &mut R) -> io::Result<Self> {
        let bitmap = |(segment, bits): (usize, Vec<u8>)| (segment, BooleanBuffer::new(bits.into(), 0, SEGMENT_ROWS));
        Ok(RowSet(Vec::deserialize_reader(reader)?.into_iter().map(bitmap).collect()))
    }
}
