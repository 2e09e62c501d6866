//! `LIKE`, `SIMILAR TO`, and the functions of regular expressions.

use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, BooleanBuilder, Datum, Scalar};
use datafusion::arrow::compute::kernels::comparison;
use datafusion::arrow::compute::partition;
use datafusion::arrow::datatypes::DataType;
use itertools::Itertools;
use marginalia_base::{Code, Control, Result};

use super::regex::Regex;
use super::text::split;
use crate::overload::{Kind, ROWS_BETWEEN_CHECKS, invalid, overloads, reserve};
use crate::value::Value;
use crate::{Typed, kernel};

const GROUPS: Kind = Kind::AllShown;

overloads! {
    "like_escape" (pattern: Text, escape: Text) -> Text = like(pattern, escape)?;
    "similar_to_escape" (pattern: Text, escape: Text) -> Text = similar(pattern, escape)?;
    "~" | "regexp_like" (text: Text, pattern: Text) -> Boolean = Regex::new(pattern, "")?.is_match(text);
    "!~" (text: Text, pattern: Text) -> Boolean = !Regex::new(pattern, "")?.is_match(text);
    "~*" (text: Text, pattern: Text) -> Boolean = Regex::new(pattern, "i")?.is_match(text);
    "!~*" (text: Text, pattern: Text) -> Boolean = !Regex::new(pattern, "i")?.is_match(text);
    "regexp_like" (text: Text, pattern: Text, flags: Text) -> Boolean = Regex::new(pattern, flags)?.is_match(text);
    "substring" (text: Text, pattern: Text) -> Text = groups(text, pattern, "")?.pop().and_then(first_item);
    "regexp_match" (text: Text, pattern: Text) -> Many(&Kind::Text) = groups(text, pattern, "")?.pop();
    "regexp_match" (text: Text, pattern: Text, flags: Text) -> Many(&Kind::Text) =
        groups(text, pattern, once(flags)?)?.pop();
    "regexp_matches" (text: Text, pattern: Text) -> Many(&GROUPS) = groups(text, pattern, "")?;
    "regexp_matches" (text: Text, pattern: Text, flags: Text) -> Many(&GROUPS) = groups(text, pattern, flags)?;
    "regexp_replace" (text: Text, pattern: Text, new: Text) -> Text = replace(text, pattern, new, "")?;
    "regexp_replace" (text: Text, pattern: Text, new: Text, flags: Text) -> Text = replace(text, pattern, new, flags)?;
    "regexp_split_to_array" | "regexp_split_to_table" (text: Text, pattern: Text) -> Many(&Kind::Text) =
        parts(text, pattern, "")?;
    "regexp_split_to_array" | "regexp_split_to_table" (text: Text, pattern: Text, flags: Text) -> Many(&Kind::Text) =
        parts(text, pattern, once(flags)?)?;
    "regexp_count" (text: Text, pattern: Text) -> Integer = found(text, pattern, 1, "")?.len();
    "regexp_count" (text: Text, pattern: Text, from: Integer) -> Integer = found(text, pattern, from, "")?.len();
    "regexp_count" (text: Text, pattern: Text, from: Integer, flags: Text) -> Integer =
        found(text, pattern, from, flags)?.len();
    "regexp_instr" (text: Text, pattern: Text) -> Integer = position(text, pattern, 1, 1)?;
    "regexp_instr" (text: Text, pattern: Text, from: Integer) -> Integer = position(text, pattern, from, 1)?;
    "regexp_instr" (text: Text, pattern: Text, from: Integer, nth: Integer) -> Integer =
        position(text, pattern, from, nth)?;
    "regexp_substr" (text: Text, pattern: Text) -> Text = nth_match(text, pattern, 1, 1, "")?.map(|at| &text[at]);
    "regexp_substr" (text: Text, pattern: Text, from: Integer) -> Text =
        nth_match(text, pattern, from, 1, "")?.map(|at| &text[at]);
    "regexp_substr" (text: Text, pattern: Text, from: Integer, nth: Integer) -> Text =
        nth_match(text, pattern, from, nth, "")?.map(|at| &text[at]);
    "regexp_substr" (text: Text, pattern: Text, from: Integer, nth: Integer, flags: Text) -> Text =
        nth_match(text, pattern, from, nth, flags)?.map(|at| &text[at]);
}

/// `LIKE` or `NOT LIKE`, with a pattern for each row. Arrow compiles each new one, so it gets few at a time.
pub fn like_each(is_negated: bool, text: Typed, pattern: Typed) -> Typed {
    let compare = if is_negated { comparison::nlike } else { comparison::like };
    kernel::call(
        if is_negated { "!~~" } else { "~~" },
        vec![text, pattern],
        DataType::Boolean,
        move |operands, rows| {
            let (runs, mut results) = (partition(&operands[1..])?.ranges(), BooleanBuilder::with_capacity(rows));
            let starts = runs.iter().step_by(ROWS_BETWEEN_CHECKS).map(|run| run.start);
            for (start, end) in starts.chain([rows]).tuple_windows() {
                Control::check_current()?;
                let some = |operand: &ArrayRef| -> Box<dyn Datum> {
                    match operand.len() {
                        1 => Box::new(Scalar::new(operand.clone())),
                        _ => Box::new(operand.slice(start, end - start)),
                    }
                };
                results.append_array(&compare(&*some(&operands[0]), &*some(&operands[1]))?);
            }
            Ok(Arc::new(results.finish()))
        },
    )
}

/// Each character of a pattern, and whether it was escaped.
fn escaped(pattern: &str, escape: &str) -> Result<Vec<(char, bool)>> {
    let malformed = |message| Code::DATA_EXCEPTION.error(message);
    if escape.chars().count() > 1 {
        return Err(malformed("an escape string must be empty or one character"));
    }
    let (mut characters, mut read) = (pattern.chars(), Vec::new());
    while let Some(next) = characters.next() {
        read.push(match escape.starts_with(next) {
            true => {
                (characters.next().ok_or_else(|| malformed("a pattern must not end with its escape character"))?, true)
            }
            false => (next, false),
        });
    }
    Ok(read)
}

/// With a backslash as its escape.
fn like(pattern: &str, escape: &str) -> Result<String> {
    let written = |(next, is_escaped)| {
        (next == '\\' || (is_escaped && "%_".contains(next))).then_some('\\').into_iter().chain([next])
    };
    Ok(escaped(pattern, escape)?.into_iter().flat_map(written).collect())
}

/// As a regular expression.
fn similar(pattern: &str, escape: &str) -> Result<String> {
    let (mut regex, mut in_class) = ("^(?:".to_owned(), false);
    for (next, is_escaped) in escaped(pattern, escape)? {
        match next {
            _ if is_escaped => regex.extend(['\\', next]),
            '%' if !in_class => regex += ".*",
            '_' if !in_class => regex.push('.'),
            '\\' => regex += r"\\",
            '.' | '^' | '$' if !in_class => regex.extend(['\\', next]),
            _ => {
                in_class = next == '[' || (in_class && next != ']');
                regex.push(next);
            }
        }
    }
    Ok(regex + ")$")
}

fn once(flags: &str) -> Result<&str> {
    if flags.contains('g') {
        Err(invalid("this function does not take the flag g; regexp_matches does"))
    } else {
        Ok(flags)
    }
}

/// The first match, or with the flag `g` each.
fn each_match(
    text: &str,
    pattern: &str,
    flags: &str,
    mut visit: impl FnMut(&Regex, Range<usize>) -> Result<()>,
) -> Result<()> {
    let regex = Regex::new(pattern, flags)?;
    let most = if flags.contains('g') { usize::MAX } else { 1 };
    regex.matches(text, 0)?.take(most).try_for_each(|whole| visit(&regex, whole))
}

/// For each match, an array of its groups, or of the whole if the pattern has none.
fn groups<'a>(text: &'a str, pattern: &str, flags: &str) -> Result<Vec<Value<'a>>> {
    let mut arrays = Vec::new();
    each_match(text, pattern, flags, |regex, whole| {
        let groups = Some(regex.groups(text, whole.clone())?).filter(|groups| !groups.is_empty());
        let groups = groups.unwrap_or(vec![Some(whole)]);
        reserve(arrays.len() + 1, (1 + groups.len()) * size_of::<Value>())?;
        arrays.push(Value::Array(groups.into_iter().map(|group| group.map(|group| &text[group]).into()).collect()));
        Ok(())
    })?;
    Ok(arrays)
}

fn first_item(array: Value) -> Option<Value> {
    if let Value::Array(items) = array { items.into_iter().next() } else { None }
}

fn replace(text: &str, pattern: &str, new: &str, flags: &str) -> Result<String> {
    let (mut result, mut copied) = (String::new(), 0);
    let reads_groups = new.as_bytes().windows(2).any(|pair| matches!(pair, [b'\\', b'1'..=b'9']));
    each_match(text, pattern, flags, |regex, whole| {
        let groups = if reads_groups { regex.groups(text, whole.clone())? } else { Vec::new() };
        result += &text[copied..whole.start];
        copied = whole.end;
        let mut characters = new.chars().peekable();
        while let Some(next) = characters.next() {
            match characters.next_if(|&after| next == '\\' && matches!(after, '1'..='9' | '&' | '\\')) {
                None | Some('\\') => result.push(next),
                Some('&') => result += &text[whole.clone()],
                Some(digit) => {
                    let group = groups.get(digit as usize - '1' as usize).cloned().flatten();
                    result += group.map_or("", |group| &text[group])
                }
            }
            reserve(1, result.len())?;
        }
        Ok(())
    })?;
    Ok(result + &text[copied..])
}

/// The bytes of each match from a position on.
fn found(text: &str, pattern: &str, from: i64, flags: &str) -> Result<Vec<Range<usize>>> {
    let skipped = usize::try_from(from - 1).map_err(|_| invalid("a search starts at position 1 or later"))?;
    let start = if skipped > text.chars().count() { text.len() + 1 } else { split(text, skipped).0.len() };
    reserve(text.len(), size_of::<Value>())?;
    Ok(Regex::new(pattern, once(flags)?)?.matches(text, start)?.collect())
}

fn nth_match(text: &str, pattern: &str, from: i64, nth: i64, flags: &str) -> Result<Option<Range<usize>>> {
    let earlier = usize::try_from(nth - 1).map_err(|_| invalid("matches are counted from 1"))?;
    Ok(found(text, pattern, from, flags)?.into_iter().nth(earlier))
}

fn position(text: &str, pattern: &str, from: i64, nth: i64) -> Result<usize> {
    Ok(nth_match(text, pattern, from, nth, "")?.map_or(0, |found| text[..found.start].chars().count() + 1))
}

/// An empty match at either end, or right after another, splits nothing.
fn parts<'a>(text: &'a str, pattern: &str, flags: &str) -> Result<Vec<Value<'a>>> {
    let (mut parts, mut start) = (Vec::new(), 0);
    for separator in found(text, pattern, 1, flags)? {
        if separator.start < text.len() && separator.end > start {
            parts.push(text[start..separator.start].into());
            start = separator.end;
        }
    }
    parts.push(text[start..].into());
    Ok(parts)
}
