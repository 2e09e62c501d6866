//! Functions of `bytea`, and hashes.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use itertools::Itertools;
use marginalia_base::{Code, Result};
use md5::Md5;
use sha2::{Digest, Sha224, Sha256, Sha384, Sha512};

use super::text::span;
use crate::overload::{invalid, overloads};

overloads! {
    "length" | "octet_length" (bytes: Bytes) -> Integer = bytes.len();
    "bit_length" (bytes: Bytes) -> Integer = 8 * bytes.len();
    "||" (first: Bytes, second: Bytes) -> Bytes = [first, second].concat();
    "substring" | "substr" (bytes: Bytes, from: Integer) -> Bytes = slice(bytes, from, None)?;
    "substring" | "substr" (bytes: Bytes, from: Integer, count: Integer) -> Bytes = slice(bytes, from, Some(count))?;
    "get_byte" (bytes: Bytes, offset: Integer) -> Integer =
        u32::from(*bytes.get(offset as usize).ok_or_else(|| invalid(format!("index {offset} is out of range")))?);
    "encode" (bytes: Bytes, format: Text) -> Text = encode(bytes, format)?;
    "decode" (text: Text, format: Text) -> Bytes = decode(text, format)?;
    "convert_to" (text: Text, encoding: Text) -> Bytes = is_utf8(encoding).map(|()| text.as_bytes().to_vec())?;
    "convert_from" (bytes: Bytes, encoding: Text) -> Text = {
        is_utf8(encoding)?;
        str::from_utf8(bytes).map_err(|_| Code::CHARACTER_NOT_IN_REPERTOIRE.error("the bytes are not UTF-8"))?
    };
    "md5" (text: Text) -> Text = hex::encode(Md5::digest(text));
    "md5" (bytes: Bytes) -> Text = hex::encode(Md5::digest(bytes));
    "sha224" (bytes: Bytes) -> Bytes = Sha224::digest(bytes).to_vec();
    "sha256" (bytes: Bytes) -> Bytes = Sha256::digest(bytes).to_vec();
    "sha384" (bytes: Bytes) -> Bytes = Sha384::digest(bytes).to_vec();
    "sha512" (bytes: Bytes) -> Bytes = Sha512::digest(bytes).to_vec();
}

fn slice(bytes: &[u8], from: i64, count: Option<i64>) -> Result<Vec<u8>> {
    let span = span(from, count)?;
    Ok(bytes.iter().skip(span.start).take(span.len()).copied().collect())
}

fn encode(bytes: &[u8], format: &str) -> Result<String> {
    /// They make a line of 76 characters, as in MIME.
    const LINE_BYTES: usize = 57;
    let line = |bytes: &[u8]| BASE64_STANDARD.encode(bytes) + if bytes.len() == LINE_BYTES { "\n" } else { "" };
    match &*format.to_lowercase() {
        "hex" => Ok(hex::encode(bytes)),
        "base64" => Ok(bytes.chunks(LINE_BYTES).map(line).join("")),
        _ => Err(invalid(format!("the encodings are hex and base64, not \"{format}\""))),
    }
}

fn decode(text: &str, format: &str) -> Result<Vec<u8>> {
    let digits = text.split_ascii_whitespace().join("");
    let bytes = match &*format.to_lowercase() {
        "hex" => hex::decode(digits).ok(),
        "base64" => BASE64_STANDARD.decode(digits).ok(),
        _ => return encode(&[], format).map(String::into_bytes),
    };
    bytes.ok_or_else(|| invalid(format!("the text is not valid {format}")))
}

fn is_utf8(encoding: &str) -> Result<()> {
    let is_it = encoding.replace('-', "").eq_ignore_ascii_case("utf8");
    if is_it { Ok(()) } else { Err(invalid(format!("the only encoding is UTF8, not \"{encoding}\""))) }
}
