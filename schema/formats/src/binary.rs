//! The binary input of PostgreSQL's `COPY`: a header, then each row as its number of fields and each field as its
//! length and its bytes, and then a trailer. Numbers are big-endian. Nothing tells a field's type but its column.

use std::io::{self, BufRead, BufReader, Read};
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, BinaryArray, BooleanArray, PrimitiveArray, RecordBatch, StringViewArray};
use arrow::datatypes::{
    ArrowPrimitiveType, DataType, Date32Type, Float32Type, Float64Type, Int16Type, Int32Type, Int64Type,
    IntervalMonthDayNano, IntervalMonthDayNanoType, Time64MicrosecondType, TimestampMicrosecondType,
};
use itertools::Itertools;
use marginalia_base::{Code, Control, Error, Result};
use marginalia_schema::{Column, SEGMENT_ROWS};
use marginalia_values::type_name;

use crate::names::Columns;
use crate::source::{Input, read_error};

/// The signature, no flags, and an extension of no bytes.
pub const BINARY_HEADER: &[u8; 19] = b"PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\0";
/// A row of -1 fields.
pub const BINARY_TRAILER: &[u8; 2] = b"\xff\xff";

const MAX_FIELD_BYTES: usize = 64 << 20;
/// A batch of long rows ends early.
const BATCH_BYTES: usize = 16 << 20;
const DAY_MICROSECONDS: i64 = 86_400_000_000;
/// PostgreSQL counts from 2000, and Arrow from 1970.
const EPOCH_DAYS: i32 = 10_957;

pub fn read(source: Input, columns: Columns, control: &Control) -> Result<Vec<RecordBatch>> {
    let Columns::Declared(columns) = columns else { return Err(Code::UNDEFINED_TABLE.error("COPY needs a table")) };
    let (mut input, mut batches, mut rows_before) = (BufReader::new(source), Vec::new(), 0);
    skip_header(&mut input)?;
    loop {
        control.check()?;
        let (mut rows, mut goes_on) = (Rows::default(), true);
        while goes_on && rows.count < SEGMENT_ROWS && rows.bytes.len() < BATCH_BYTES {
            goes_on =
                rows.read_one(&mut input, columns.len()).map_err(|error| in_row(rows_before + rows.count, error))?;
        }
        let array = |(position, column): (usize, &Column)| {
            let fields = rows.fields.iter().skip(position).step_by(columns.len());
            let fields = fields.map(|field| field.clone().map(|range| &rows.bytes[range])).collect_vec();
            let values = decode(&fields, &column.data_type).map_err(|row| in_row(rows_before + row, misfit(column)))?;
            Ok((column.name.clone(), column.convert(&values)?, true))
        };
        let arrays = columns.iter().enumerate().map(array).collect::<Result<Vec<_>>>()?;
        batches.push(RecordBatch::try_from_iter_with_nullable(arrays)?);
        rows_before += rows.count;
        if !goes_on {
            return if is_at_end(&mut input)? { Ok(batches) } else { Err(malformed("data follows the end marker")) };
        }
    }
}

fn skip_header(input: &mut impl Read) -> Result<()> {
    let (signature, flags, extension) = (take::<11>(input)?, take::<4>(input)?, take::<4>(input)?);
    // Only the upper half of the flags changes the format.
    if signature != BINARY_HEADER[..11] || flags[..2] != [0, 0] {
        return Err(malformed("the data does not start with the header of COPY's binary format"));
    }
    io::copy(&mut input.take(u32::from_be_bytes(extension).into()), &mut io::sink()).map(drop).map_err(read_error)
}

#[derive(Default)]
struct Rows {
    count: usize,
    bytes: Vec<u8>,
    /// Row by row. `None` is NULL.
    fields: Vec<Option<Range<usize>>>,
}

impl Rows {
    /// False at the end. As in PostgreSQL, the trailer may be left out.
    fn read_one(&mut self, input: &mut impl BufRead, width: usize) -> Result<bool> {
        let count = if is_at_end(input)? { -1 } else { i16::from_be_bytes(take(input)?) };
        if count == -1 {
            return Ok(false);
        }
        if usize::try_from(count) != Ok(width) {
            return Err(malformed(format!("expected {width} fields but found {count}")));
        }
        for _ in 0..width {
            let (start, length) = (self.bytes.len(), i32::from_be_bytes(take(input)?));
            if length == -1 {
                self.fields.push(None);
                continue;
            }
            let too_long = || malformed(format!("a field's length is not between 0 and {} MiB", MAX_FIELD_BYTES >> 20));
            let length =
                usize::try_from(length).ok().filter(|&length| length <= MAX_FIELD_BYTES).ok_or_else(too_long)?;
            self.bytes.resize(start + length, 0);
            input.read_exact(&mut self.bytes[start..]).map_err(read_error)?;
            self.fields.push(Some(start..start + length));
        }
        self.count += 1;
        Ok(true)
    }
}

fn take<const N: usize>(input: &mut impl Read) -> Result<[u8; N]> {
    let mut bytes = [0; N];
    input.read_exact(&mut bytes).map(|()| bytes).map_err(read_error)
}

fn is_at_end(input: &mut impl BufRead) -> Result<bool> {
    Ok(input.fill_buf().map_err(read_error)?.is_empty())
}

type Fields<'a> = [Option<&'a [u8]>];

/// The error is the row of the first field that is no value of the type.
fn decode(fields: &Fields, data_type: &DataType) -> Result<ArrayRef, usize> {
    match data_type {
        DataType::Boolean => {
            Ok(Arc::new(each::<_, BooleanArray>(fields, |it| it.iter().exactly_one().ok().map(|&it| it != 0))?))
        }
        DataType::Int16 => fixed::<Int16Type, _>(fields, |bytes| Some(i16::from_be_bytes(bytes))),
        DataType::Int32 => fixed::<Int32Type, _>(fields, |bytes| Some(i32::from_be_bytes(bytes))),
        DataType::Int64 => fixed::<Int64Type, _>(fields, |bytes| Some(i64::from_be_bytes(bytes))),
        DataType::Float32 => fixed::<Float32Type, _>(fields, |bytes| Some(f32::from_be_bytes(bytes))),
        DataType::Float64 => fixed::<Float64Type, _>(fields, |bytes| Some(f64::from_be_bytes(bytes))),
        // The least and the greatest number stand for infinities, which no column holds.
        DataType::Date32 => fixed::<Date32Type, _>(fields, |bytes| {
            Some(i32::from_be_bytes(bytes)).filter(|&days| days != i32::MIN)?.checked_add(EPOCH_DAYS)
        }),
        DataType::Timestamp(..) => fixed::<TimestampMicrosecondType, _>(fields, |bytes| {
            let since_2000 = Some(i64::from_be_bytes(bytes)).filter(|&time| time != i64::MIN)?;
            since_2000.checked_add(i64::from(EPOCH_DAYS) * DAY_MICROSECONDS)
        }),
        DataType::Time64(_) => fixed::<Time64MicrosecondType, _>(fields, |bytes| {
            Some(i64::from_be_bytes(bytes)).filter(|time| (0..DAY_MICROSECONDS).contains(time))
        }),
        DataType::Interval(_) => fixed::<IntervalMonthDayNanoType, _>(fields, |bytes| {
            let packed = i128::from_be_bytes(bytes);
            let (microseconds, days, months) = ((packed >> 64) as i64, (packed >> 32) as i32, packed as i32);
            Some(IntervalMonthDayNano { months, days, nanoseconds: microseconds.checked_mul(1000)? })
        }),
        DataType::Binary => Ok(Arc::new(each::<_, BinaryArray>(fields, Some)?)),
        DataType::Utf8View => {
            let text = |bytes| str::from_utf8(bytes).ok().filter(|text| !text.contains('\0'));
            Ok(Arc::new(each::<_, StringViewArray>(fields, text)?))
        }
        _ => Ok(Arc::new(each::<_, StringViewArray>(fields, numeric)?)),
    }
}

fn each<'a, T, A: FromIterator<Option<T>>>(
    fields: &Fields<'a>,
    read: impl Fn(&'a [u8]) -> Option<T>,
) -> Result<A, usize> {
    let value = |(row, field): (usize, &Option<&'a [u8]>)| field.map(|bytes| read(bytes).ok_or(row)).transpose();
    // Arrow wants to know the length beforehand.
    Ok(fields.iter().enumerate().map(value).collect::<Result<Vec<_>, _>>()?.into_iter().collect())
}

fn fixed<T: ArrowPrimitiveType, const N: usize>(
    fields: &Fields,
    read: impl Fn([u8; N]) -> Option<T::Native>,
) -> Result<ArrayRef, usize> {
    let values: Vec<_> = each(fields, |bytes| read(bytes.try_into().ok()?))?;
    Ok(Arc::new(PrimitiveArray::<T>::from_iter(values)))
}

/// Its decimal text, from a count of digits in base 10,000, the exponent of the first, the sign, the scale and the digits.
fn numeric(bytes: &[u8]) -> Option<String> {
    let (words, []) = bytes.as_chunks() else { return None };
    let words = words.iter().map(|&word| i16::from_be_bytes(word)).collect_vec();
    let &[count, exponent, sign @ (0 | 0x4000), scale @ 0..=1000, ref digits @ ..] = &words[..] else { return None };
    if usize::try_from(count) != Ok(digits.len()) || exponent > 250 || digits.iter().any(|it| !(0..10_000).contains(it))
    {
        return None;
    }
    let at = |power: i32| format!("{:04}", digits.get((i32::from(exponent) - power) as usize).unwrap_or(&0));
    let whole: String = (0..=i32::from(exponent.max(0))).rev().map(at).collect();
    let fraction: String = (1..=i32::from(scale + 3) / 4).map(|power| at(-power)).collect();
    let (sign, point) = (if sign == 0 { "" } else { "-" }, if scale == 0 { "" } else { "." });
    Some(format!("{sign}{whole}{point}{}", &fraction[..scale as usize]))
}

fn misfit(column: &Column) -> Error {
    let message =
        format!("column \"{}\" was given no binary value of type {}", column.name, type_name(&column.data_type));
    Code::INVALID_BINARY_REPRESENTATION.error(message).with_hint("Binary COPY converts no types. The text format does.")
}

fn malformed(cause: impl Into<String>) -> Error {
    Code::BAD_COPY_FILE_FORMAT.error(cause)
}

/// `row` counts from 0.
fn in_row(row: usize, error: Error) -> Error {
    Error { message: format!("row {}: {}", row + 1, error.message), ..error }
}
