//! Values as people and spreadsheets spell them, rewritten in the standard spelling.

use std::borrow::Cow;

use arrow::datatypes::DataType;
use chrono::{Datelike, NaiveDate, NaiveTime};
use marginalia_schema::Column;

use super::Cell;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Convention {
    /// `1,234.5` and `01/31/2024`.
    American,
    /// `1.234,5` and `31/01/2024`.
    European,
}

impl Convention {
    pub const BOTH: [Convention; 2] = [Convention::American, Convention::European];
}

/// No type reads this.
const UNREADABLE: &str = "?";

/// The standard spelling of `text` under a convention. Blank text is NULL in a column that cannot hold it.
pub fn respell<'a>(text: &'a str, column: &Column, convention: Convention, favours_comma: bool) -> Cell<'a> {
    let trimmed = text.trim();
    let or_unreadable = |number: Option<String>| number.map_or(Cow::Borrowed(UNREADABLE), Cow::Owned);
    Some(match &column.data_type {
        DataType::Utf8View if column.domain().is_none() => Cow::Borrowed(text),
        _ if trimmed.is_empty() => return None,
        DataType::Date32 | DataType::Timestamp(..) => moment(trimmed, convention).map_or(trimmed.into(), Cow::Owned),
        data_type if data_type.is_integer() => or_unreadable(integer(trimmed, convention, favours_comma)),
        data_type if data_type.is_numeric() => or_unreadable(number(trimmed, convention)),
        _ => Cow::Borrowed(trimmed),
    })
}

/// Whether a number such as `1.234` can also be read with its point between thousands.
pub fn may_be_thousands(text: &str) -> bool {
    number(text.trim(), Convention::European).is_some()
}

/// Whether a text such as `20,25` or `1.234.567` is a number only where a comma sets off decimals.
pub fn needs_decimal_comma(text: &str) -> bool {
    let is_number = |convention| number(text.trim(), convention).is_some_and(|it| it.parse::<f64>().is_ok());
    text.contains([',', '.']) && is_number(Convention::European) && !is_number(Convention::American)
}

fn number(text: &str, convention: Convention) -> Option<String> {
    let (decimal_mark, group_mark) = if convention == Convention::American { ('.', ',') } else { (',', '.') };
    let (sign, text) = text.strip_prefix(['-', '\u{2212}']).map_or(("", text), |rest| ("-", rest));
    let (whole, fraction) = text.split_once(decimal_mark).map_or((text, None), |(whole, rest)| (whole, Some(rest)));
    let groups: Vec<&str> = whole.split([group_mark, ' ', '\u{a0}', '\u{202f}', '\'', '\u{2019}']).collect();
    let is_digits = |group: &&str| group.bytes().all(|byte| byte.is_ascii_digit());
    let is_grouped_by_thousands = groups.iter().all(is_digits)
        && (1..=3).contains(&groups[0].len())
        && !groups[0].starts_with('0')
        && groups[1..].iter().all(|group| group.len() == 3);
    let fraction = fraction.map_or(String::new(), |fraction| format!(".{fraction}"));
    (groups.len() == 1 || is_grouped_by_thousands).then(|| format!("{sign}{}{fraction}", groups.concat()))
}

/// Takes `12.0` and `1,234`, but never makes thousands of what may be a fraction, such as `1.234`.
fn integer(text: &str, convention: Convention, favours_comma: bool) -> Option<String> {
    let number = match Convention::BOTH.map(|convention| number(text, convention)) {
        [Some(american), Some(european)] if american != european => {
            Some(american).filter(|_| text.contains(',') && !favours_comma)?
        }
        numbers => numbers.into_iter().nth(convention as usize)??,
    };
    let (whole, fraction) = number.split_once('.').unwrap_or((&number, ""));
    fraction.bytes().all(|byte| byte == b'0').then(|| whole.to_owned())
}

/// A date with a year of four digits, and perhaps a time.
fn moment(text: &str, convention: Convention) -> Option<String> {
    const DATES: [&str; 8] =
        ["%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%d.%m.%Y", "%d %B %Y", "%d-%B-%Y", "%B %d, %Y", "%B %d %Y"];
    const TIMES: [&str; 4] = ["%H:%M", "%H:%M:%S%.f", "%I:%M %p", "%I:%M:%S %p"];
    let ordered = if convention == Convention::American { ["%m/%d/%Y", "%m-%d-%Y"] } else { ["%d/%m/%Y", "%d-%m-%Y"] };
    let dates = DATES.iter().chain(&ordered).filter_map(|format| NaiveDate::parse_and_remainder(text, format).ok());
    let (date, rest) = dates.into_iter().find(|(date, _)| date.year() >= 1000)?;
    let time = rest.strip_prefix([' ', 'T', ',']).map(str::trim_start);
    Some(match TIMES.iter().find_map(|format| NaiveTime::parse_from_str(time?, format).ok()) {
        Some(time) => format!("{date} {time}"),
        None => format!("{date}{rest}"),
    })
}
