//! A file's bytes, inflated and decoded.

use std::io::{self, Cursor, Read};

use encoding_rs::{Encoding, UTF_8};
use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::read::MultiGzDecoder;
use marginalia_base::{Code, Error, Result};

use crate::names::shown;

pub type Input<'a> = Box<dyn Read + 'a>;

const GZIP_MARK: [u8; 2] = [0x1f, 0x8b];

/// Inflates `source` if it is gzip.
pub fn inflated(mut source: Input) -> Result<Input> {
    let mut start = Vec::new();
    source.by_ref().take(2).read_to_end(&mut start).map_err(read_error)?;
    let is_gzip = start == GZIP_MARK;
    let source: Input = Box::new(Cursor::new(start).chain(source));
    if !is_gzip {
        return Ok(source);
    }
    Ok(Box::new(Gzip { decoder: MultiGzDecoder::new(source.take(u64::MAX)), inflated_bytes: 0 }))
}

/// Turns the named encoding, or that of a byte-order mark, into UTF-8. UTF-8 itself passes unchecked.
pub fn decoded<'a>(source: Input<'a>, label: Option<&str>) -> Result<Input<'a>> {
    let named = |label: &str| {
        Encoding::for_label_no_replacement(label.as_bytes()).ok_or_else(|| {
            let error = Code::INVALID_PARAMETER_VALUE.error(format!("unknown encoding {}", shown(label)));
            error.with_hint("Give a WHATWG label, such as windows-1252 or shift_jis.")
        })
    };
    let encoding = label.map(named).transpose()?.filter(|&encoding| encoding != UTF_8);
    let mut builder = DecodeReaderBytesBuilder::new();
    Ok(Box::new(builder.encoding(encoding).bom_override(true).utf8_passthru(true).strip_bom(true).build(source)))
}

/// For a format that cannot be read until all of it has arrived.
pub fn whole(mut source: Input) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    source.read_to_end(&mut bytes).map_err(read_error)?;
    Ok(bytes)
}

/// Refuses a compressed file that grows far more than real data does, since a small one could otherwise fill memory.
pub fn check_inflation(compressed_bytes: u64, inflated_bytes: u64) -> Result<()> {
    const ALLOWANCE_BYTES: u64 = 128 << 20;
    const MAX_RATIO: u64 = 100;
    const MAX_BYTES: u64 = 8 << 30;
    if inflated_bytes <= (ALLOWANCE_BYTES + MAX_RATIO * compressed_bytes).min(MAX_BYTES) {
        return Ok(());
    }
    let message = format!("the file inflates to over {MAX_RATIO} times its size, or to over {} GiB", MAX_BYTES >> 30);
    Err(Code::PROGRAM_LIMIT_EXCEEDED.error(message).with_hint("Load it uncompressed, or in parts."))
}

/// A reader may wrap an error of ours, such as an upload's limit, which is passed on as it is.
pub fn read_error(error: io::Error) -> Error {
    error
        .downcast::<Error>()
        .unwrap_or_else(|error| Code::BAD_COPY_FILE_FORMAT.error(format!("the file is cut short or damaged: {error}")))
}

struct Gzip<'a> {
    /// `Take` counts the compressed bytes, downwards.
    decoder: MultiGzDecoder<io::Take<Input<'a>>>,
    inflated_bytes: u64,
}

impl Read for Gzip<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.decoder.read(buffer)?;
        self.inflated_bytes += length as u64;
        check_inflation(u64::MAX - self.decoder.get_ref().limit(), self.inflated_bytes).map_err(io::Error::other)?;
        Ok(length)
    }
}
