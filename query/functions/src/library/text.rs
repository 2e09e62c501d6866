//! Functions of text. Positions count characters from 1.

use std::ops::Range;

use itertools::Itertools;
use marginalia_base::{Code, Control, Result};
use marginalia_dialect::{is_plain_name, quote_literal};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::letter_case::{capital, small};
use crate::overload::{Kind, invalid, overloads, reserve};
use crate::value::Value;

overloads! {
    "octet_length" (text: Text) -> Integer = text.len();
    "bit_length" (text: Text) -> Integer = 8 * text.len();
    "substring" | "substr" (text: Text, from: Integer) -> Text = slice(text, span(from, None)?);
    "substring" | "substr" (text: Text, from: Integer, count: Integer) -> Text = slice(text, span(from, Some(count))?);
    "left" (text: Text, count: Integer) -> Text =
        if count < 0 { split_last(text, -count).0 } else { split(text, count as usize).0 };
    "right" (text: Text, count: Integer) -> Text =
        if count < 0 { split(text, -count as usize).1 } else { split_last(text, count).1 };
    "strpos" | "position" (text: Text, part: Text) -> Integer =
        text.find(part).map_or(0, |at| text[..at].chars().count() + 1);
    "starts_with" | "^@" (text: Text, start: Text) -> Boolean = text.starts_with(start);
    "btrim" (text: Text) -> Text = text.trim_matches(' ');
    "ltrim" (text: Text) -> Text = text.trim_start_matches(' ');
    "rtrim" (text: Text) -> Text = text.trim_end_matches(' ');
    "btrim" (text: Text, set: Text) -> Text = text.trim_matches(|next| set.contains(next));
    "ltrim" (text: Text, set: Text) -> Text = text.trim_start_matches(|next| set.contains(next));
    "rtrim" (text: Text, set: Text) -> Text = text.trim_end_matches(|next| set.contains(next));
    "lpad" (text: Text, length: Integer) -> Text = padded(text, length, " ", true)?;
    "rpad" (text: Text, length: Integer) -> Text = padded(text, length, " ", false)?;
    "lpad" (text: Text, length: Integer, fill: Text) -> Text = padded(text, length, fill, true)?;
    "rpad" (text: Text, length: Integer, fill: Text) -> Text = padded(text, length, fill, false)?;
    "repeat" (text: Text, times: Integer) -> Text = {
        reserve(times.max(0) as usize, text.len())?;
        text.repeat(times.max(0) as usize)
    };
    "replace" (text: Text, old: Text, new: Text) -> Text = replace(text, old, new)?;
    "translate" (text: Text, from: Text, to: Text) -> Text = {
        let translate = |next| from.chars().position(|known| known == next).map_or(Some(next), |at| to.chars().nth(at));
        text.chars().filter_map(translate).collect::<String>()
    };
    "overlay" (text: Text, new: Text, from: Integer) -> Text = overlay(text, new, from, new.chars().count() as i64)?;
    "overlay" (text: Text, new: Text, from: Integer, count: Integer) -> Text = overlay(text, new, from, count)?;
    "lower" (text: Text) -> Text =
        if text.is_ascii() { text.to_ascii_lowercase() } else { text.chars().map(small).collect() };
    "upper" (text: Text) -> Text =
        if text.is_ascii() { text.to_ascii_uppercase() } else { text.chars().map(capital).collect() };
    "initcap" (text: Text) -> Text = initcap(text);
    "ascii" (text: Text) -> Integer = text.chars().next().map_or(0, u32::from);
    "chr" (code: Integer) -> Text = {
        let character = u32::try_from(code).ok().and_then(char::from_u32).filter(|_| code != 0);
        character.ok_or_else(|| invalid(format!("{code} is not the code of a character")))?.to_string()
    };
    "to_hex" (number: Integer) -> Text = format!("{:x}", number as i32);
    "to_hex" (number: Bigint) -> Text = format!("{number:x}");
    "quote_ident" (name: Text) -> Text = identifier(name);
    "quote_literal" (text: Text) -> Text = literal(text);
    "split_part" (text: Text, separator: Text, place: Integer) -> Text = split_part(text, separator, place)?;
    "string_to_array" | "string_to_table" (text: Text, separator: Shown) -> Many(&Kind::Text) =
        parts(text, separator, Value::Null)?;
    "string_to_array" | "string_to_table" (text: Text, separator: Shown, null: Shown) -> Many(&Kind::Text) =
        parts(text, separator, null)?;
    "array_to_string" (items: AllShown, separator: Text) -> Text = join(&items, separator, None)?;
    "array_to_string" (items: AllShown, separator: Text, null: Shown) -> Text = join(&items, separator, null.text())?;
    "levenshtein" (first: Text, second: Text) -> Integer = levenshtein(first, second)?;
    "jaro_winkler" (first: Text, second: Text) -> Float = {
        reserve(first.len(), second.len())?;
        strsim::jaro_winkler(first, second)
    };
    "hashtextextended" (value: Shown, seed: Bigint) -> Bigint =
        value.text().map(|text| xxh3_64_with_seed(text.as_bytes(), seed as u64) as i64);
}

/// After so many characters.
pub fn split(text: &str, count: usize) -> (&str, &str) {
    text.split_at(text.char_indices().nth(count).map_or(text.len(), |(at, _)| at))
}

/// Before the last so many characters.
fn split_last(text: &str, count: i64) -> (&str, &str) {
    text.split_at(text.char_indices().rev().take(count as usize).last().map_or(text.len(), |(at, _)| at))
}

/// The offsets that `FROM` and `FOR` name. Positions before the first count towards the length.
pub fn span(from: i64, count: Option<i64>) -> Result<Range<usize>> {
    if count.is_some_and(|count| count < 0) {
        return Err(Code::DATA_EXCEPTION.error("negative substring length not allowed"));
    }
    Ok((from - 1).max(0) as usize..count.map_or(usize::MAX, |count| (from - 1 + count).max(0) as usize))
}

fn slice(text: &str, span: Range<usize>) -> &str {
    split(split(text, span.start).1, span.len()).0
}

fn padded(text: &str, length: i64, fill: &str, on_left: bool) -> Result<String> {
    let length = length.max(0) as usize;
    reserve(length, size_of::<char>())?;
    let kept = split(text, length).0;
    let padding: String = fill.chars().cycle().take(length - kept.chars().count()).collect();
    Ok(if on_left { padding + kept } else { kept.to_owned() + &padding })
}

fn replace<'a>(text: &'a str, old: &str, new: &str) -> Result<Value<'a>> {
    let matches = if old.is_empty() { 0 } else { text.matches(old).count() };
    reserve(matches, new.len())?;
    Ok(if matches == 0 { text.into() } else { text.replace(old, new).into() })
}

fn overlay(text: &str, new: &str, from: i64, count: i64) -> Result<String> {
    Ok([slice(text, span(1, Some(from - 1))?), new, slice(text, span(from + count, None)?)].concat())
}

fn initcap(text: &str) -> String {
    let mut in_word = false;
    let cased = |next: char| match std::mem::replace(&mut in_word, next.is_alphanumeric()) {
        true => small(next),
        false => capital(next),
    };
    text.chars().map(cased).collect()
}

/// In quotes, unless it is plain and no keyword that PostgreSQL restricts.
fn identifier(name: &str) -> String {
    const KEYWORDS: &str = "\
        all analyse analyze and any array as asc asymmetric authorization between bigint binary bit boolean both \
        case cast char character check coalesce collate collation column concurrently constraint create cross \
        current_catalog current_date current_role current_schema current_time current_timestamp current_user dec \
        decimal default deferrable desc distinct do else end except exists extract false fetch float for foreign \
        freeze from full grant greatest group grouping having ilike in initially inner inout int integer intersect \
        interval into is isnull join lateral leading least left like limit localtime localtimestamp national natural \
        nchar none normalize not notnull null nullif numeric offset on only or order out outer overlaps overlay \
        placing position precision primary real references returning right row select session_user setof similar \
        smallint some substring symmetric table tablesample then time timestamp to trailing treat trim true union \
        unique user using values varchar variadic verbose when where window with xmlattributes xmlconcat xmlelement \
        xmlexists xmlforest xmlnamespaces xmlparse xmlpi xmlroot xmlserialize xmltable";
    let is_bare = is_plain_name(name) && !KEYWORDS.split(' ').contains(name);
    if is_bare { name.to_owned() } else { format!("\"{}\"", name.replace('"', "\"\"")) }
}

fn literal(text: &str) -> String {
    if text.contains('\\') { format!("E{}", quote_literal(&text.replace('\\', "\\\\"))) } else { quote_literal(text) }
}

fn split_part<'a>(text: &'a str, separator: &str, place: i64) -> Result<&'a str> {
    Ok(match place {
        0 => return Err(invalid("field position must not be zero")),
        _ if separator.is_empty() => {
            if place.abs() == 1 {
                text
            } else {
                ""
            }
        }
        1.. => text.split(separator).nth(place as usize - 1).unwrap_or(""),
        _ => {
            let from_start = text.split(separator).count().checked_sub(-place as usize);
            from_start.and_then(|at| text.split(separator).nth(at)).unwrap_or("")
        }
    })
}

fn parts<'a>(text: &'a str, separator: Value, null: Value) -> Result<Vec<Value<'a>>> {
    let part = |part: &'a str| if Some(part) == null.text() { Value::Null } else { part.into() };
    reserve(separator.text().map_or(text.len(), |separator| text.matches(separator).count()), size_of::<Value>())?;
    Ok(match separator.text() {
        _ if text.is_empty() => Vec::new(),
        None => text.split_inclusive(|_| true).map(part).collect(),
        Some("") => vec![part(text)],
        Some(separator) => text.split(separator).map(part).collect(),
    })
}

/// A NULL is left out, unless there is a text to stand for it.
pub fn join(texts: &[Value], separator: &str, null: Option<&str>) -> Result<String> {
    reserve(texts.len(), separator.len() + null.map_or(0, str::len))?;
    Ok(texts.iter().filter_map(|text| text.text().or(null)).join(separator))
}

/// PostgreSQL's `format`, with `%s`, `%I` and `%L`, each with an optional position and width.
pub fn format(template: &str, arguments: &[Value]) -> Result<String> {
    let (mut result, mut rest, mut next) = (String::new(), template, 0usize);
    while let Some((before, after)) = rest.split_once('%') {
        result += before;
        let malformed = || invalid(format!("format() takes %s, %I, %L and %%, not the one in \"{template}\""));
        let (options, after) = after.split_at(after.find(|next| !"0123456789$-".contains(next)).ok_or_else(malformed)?);
        let (kind, after) = split(after, 1);
        rest = after;
        if (options, kind) == ("", "%") {
            result.push('%');
            continue;
        }
        let (position, width) = options.split_once('$').unwrap_or(("", options));
        let number = |digits: &str, default| {
            if digits.is_empty() { Ok(default) } else { digits.parse().map_err(|_| malformed()) }
        };
        next = number(position, next + 1)?;
        let argument =
            arguments.get(next.wrapping_sub(1)).ok_or_else(|| invalid("too few arguments for format()"))?.text();
        let shown = match kind {
            "s" => argument.unwrap_or_default().to_owned(),
            "I" => identifier(argument.ok_or_else(|| invalid("null values cannot be formatted as an SQL identifier"))?),
            "L" => argument.map_or("NULL".to_owned(), literal),
            _ => return Err(malformed()),
        };
        let length = number(width.trim_start_matches('-'), 0)?.max(shown.chars().count());
        reserve(1, result.len().saturating_add(length))?;
        result += &padded(&shown, length as i64, " ", !width.starts_with('-'))?;
    }
    Ok(result + rest)
}

/// The fewest characters to insert, delete or replace. It takes quadratic time, and no library's can be stopped.
fn levenshtein(first: &str, second: &str) -> Result<usize> {
    const STEPS_BETWEEN_CHECKS: usize = 1 << 20;
    let mut distances: Vec<u32> = (0..=second.chars().count() as u32).collect();
    let rows_between_checks = STEPS_BETWEEN_CHECKS.div_ceil(distances.len());
    for (row, own) in (1..).zip(first.chars()) {
        if row % rows_between_checks == 0 {
            Control::check_current()?;
        }
        let mut diagonal = std::mem::replace(&mut distances[0], row as u32);
        for (column, other) in second.chars().enumerate() {
            let best = u32::min(diagonal + u32::from(own != other), 1 + distances[column].min(distances[column + 1]));
            diagonal = std::mem::replace(&mut distances[column + 1], best);
        }
    }
    Ok(distances[distances.len() - 1] as usize)
}
