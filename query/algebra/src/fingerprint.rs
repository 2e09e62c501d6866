//! A row's identity in 128 bits, so that grouping and joining never compare values.
//!
//! Each column is mixed in by a permutation: rows of one fixed-width column or short string never collide, and others
//! do with a chance of about 2⁻¹²⁸ a pair. The starting point is drawn anew in each process.

use std::collections::HashMap;
use std::hash::{BuildHasherDefault, Hash, Hasher};
use std::sync::LazyLock;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::{DataType, Float64Type, Int32Type, Int64Type, UInt32Type};
use arrow::row::{RowConverter, SortField};
use marginalia_base::Result;
use marginalia_values::keys::key;
use xxhash_rust::xxh3::xxh3_128;

static START: LazyLock<u128> = LazyLock::new(rand::random);
const LONGEST_INLINE_TEXT: u32 = 12;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Fingerprint([u64; 2]);

impl Fingerprint {
    #[inline(always)]
    fn mix(&mut self, value: u128) {
        let mut state = (u128::from(self.0[0]) << 64 | u128::from(self.0[1])) ^ value;
        for odd in [0x9e37_79b9_7f4a_7c15_f39c_c060_5ced_c835, 0xda94_2042_e4dd_58b5_2360_ed05_1fc6_5da5_u128] {
            state = (state ^ state >> 64).wrapping_mul(odd);
        }
        self.0 = [(state >> 64) as u64, state as u64];
    }
}

/// One for each row, which equal rows share. NULL equals NULL, as in `GROUP BY`.
pub fn fingerprints<'a>(columns: impl IntoIterator<Item = &'a ArrayRef>, rows: usize) -> Result<Vec<Fingerprint>> {
    of_bits(&columns.into_iter().map(key).collect::<Result<Vec<_>>>()?, rows)
}

/// The same, but equal values that are written differently stay apart.
pub(crate) fn of_bits(columns: &[ArrayRef], rows: usize) -> Result<Vec<Fingerprint>> {
    let mut prints = vec![Fingerprint([(*START >> 64) as u64, *START as u64]); rows];
    for column in columns {
        match column.data_type() {
            DataType::Int64 => mix(&mut prints, column, column.as_primitive::<Int64Type>().values(), |&v| v as u128),
            DataType::Int32 => mix(&mut prints, column, column.as_primitive::<Int32Type>().values(), |&v| v as u128),
            DataType::UInt32 => mix(&mut prints, column, column.as_primitive::<UInt32Type>().values(), |&v| v.into()),
            DataType::Boolean => mix(&mut prints, column, column.as_boolean().values(), u128::from),
            DataType::Float64 => {
                mix(&mut prints, column, column.as_primitive::<Float64Type>().values(), |v| v.to_bits().into())
            }
            DataType::Utf8View => {
                let text = column.as_string_view();
                mix(&mut prints, column, text.views().iter().enumerate(), |(row, &view)| {
                    if view as u32 <= LONGEST_INLINE_TEXT { view } else { xxh3_128(text.value(row).as_bytes()) }
                });
            }
            other => {
                let converter = RowConverter::new(vec![SortField::new(other.clone())])?;
                let encoded = converter.convert_columns(std::slice::from_ref(column))?;
                mix(&mut prints, column, encoded.iter(), |row| xxh3_128(row.as_ref()));
            }
        }
    }
    Ok(prints)
}

fn mix<T>(
    prints: &mut [Fingerprint],
    column: &ArrayRef,
    values: impl IntoIterator<Item = T>,
    bits: impl Fn(T) -> u128,
) {
    let rows = prints.iter_mut().zip(values);
    match column.nulls().filter(|nulls| nulls.null_count() > 0) {
        None => rows.for_each(|(print, value)| print.mix(bits(value))),
        Some(nulls) => {
            let null = !*START;
            rows.zip(nulls).for_each(|((print, value), valid)| print.mix(if valid { bits(value) } else { null }));
        }
    }
}

/// Numbers distinct rows densely, in the order in which they are first seen.
#[derive(Clone, Debug, Default)]
pub struct RowIndex(HashMap<Fingerprint, u32, BuildHasherDefault<AlreadyMixed>>);

impl RowIndex {
    /// The row's number, and whether it is new.
    #[inline]
    pub fn insert(&mut self, row: Fingerprint) -> (usize, bool) {
        let next = self.0.len() as u32;
        let number = *self.0.entry(row).or_insert(next);
        (number as usize, number == next)
    }

    /// The number of each row. Equal neighbours, as in a table that is in the order of its groups, are looked up once.
    pub(crate) fn insert_all(&mut self, rows: &[Fingerprint]) -> Vec<u32> {
        let mut last = None;
        let number = |&row: &Fingerprint| match last {
            Some((known, number)) if known == row => number,
            _ => last.insert((row, self.insert(row).0 as u32)).1,
        };
        rows.iter().map(number).collect()
    }

    #[inline]
    pub fn get(&self, row: &Fingerprint) -> Option<usize> {
        self.0.get(row).map(|&number| number as usize)
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl Hash for Fingerprint {
    #[inline]
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        hasher.write_u64(self.0[0]);
    }
}

#[derive(Default)]
struct AlreadyMixed(u64);

impl Hasher for AlreadyMixed {
    fn write(&mut self, _: &[u8]) {
        unreachable!("a fingerprint hashes as one word");
    }

    #[inline]
    fn write_u64(&mut self, word: u64) {
        self.0 = word;
    }

    #[inline]
    fn finish(&self) -> u64 {
        self.0
    }
}
