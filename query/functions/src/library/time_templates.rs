//! The templates of `to_char`, `to_timestamp` and `to_date`, such as `YYYY-MM-DD`, in terms of chrono's.

use chrono::format::{Parsed, StrftimeItems, parse_and_remainder};
use chrono::{Datelike, NaiveDate};
use marginalia_base::{Code, Error, Result};
use marginalia_values::calendar::{DAY, HOUR, MINUTE, SECOND, checked, civil, timestamp};
use marginalia_values::interval::Interval;

use super::text::split;

/// Each pattern before any that it starts with. One with no counterpart is computed here, or refused.
const PATTERNS: [(&str, &str); 54] = [
    ("HH24", "%H"),
    ("HH12", "%I"),
    ("HH", "%I"),
    ("MI", "%M"),
    ("SSSSS", ""),
    ("SSSS", ""),
    ("SS", "%S"),
    ("MS", "%3f"),
    ("US", "%6f"),
    ("FX", ""),
    ("FF1", ""),
    ("FF2", ""),
    ("FF3", "%3f"),
    ("FF4", ""),
    ("FF5", ""),
    ("FF6", "%6f"),
    ("AM", "%p"),
    ("PM", "%p"),
    ("A.M.", ""),
    ("P.M.", ""),
    ("AD", ""),
    ("BC", ""),
    ("A.D.", ""),
    ("B.C.", ""),
    ("Y,YYY", ""),
    ("YYYY", "%Y"),
    ("YYY", ""),
    ("YY", "%y"),
    ("Y", ""),
    ("IYYY", "%G"),
    ("IYY", ""),
    ("IY", "%g"),
    ("IW", "%V"),
    ("IDDD", ""),
    ("ID", "%u"),
    ("I", ""),
    ("MONTH", "%B"),
    ("MON", "%b"),
    ("MM", "%m"),
    ("DAY", "%A"),
    ("DY", "%a"),
    ("DDD", "%j"),
    ("DD", "%d"),
    ("D", ""),
    ("WW", ""),
    ("W", ""),
    ("CC", ""),
    ("J", ""),
    ("Q", "%q"),
    ("RM", ""),
    ("TZH", ""),
    ("TZM", ""),
    ("TZ", ""),
    ("OF", ""),
];

enum Piece<'a> {
    Literal(&'a str),
    Pattern(Pattern<'a>),
}

struct Pattern<'a> {
    name: &'static str,
    chrono: &'static str,
    /// Its letter case is that of the names that it prints.
    written: &'a str,
    /// `FM` or `TM`: no padding.
    is_bare: bool,
    /// `TH` or `th`.
    ordinal: Option<&'a str>,
}

fn parts(template: &str) -> Vec<Piece<'_>> {
    let (mut parts, mut rest) = (Vec::new(), template);
    while !rest.is_empty() {
        let body = ["FM", "fm", "TM", "tm"].iter().find_map(|prefix| rest.strip_prefix(prefix));
        let start = body.unwrap_or(rest);
        // `TM` asks for the names of the locale, which are the usual ones, and means nothing before a number.
        let is_translated = rest.starts_with(['T', 't']);
        let found = PATTERNS.iter().find_map(|&(name, chrono)| {
            let written = start.get(..name.len()).filter(|written| written.eq_ignore_ascii_case(name))?;
            let is_name = ["MONTH", "MON", "DAY", "DY"].contains(&name) && written[1..] == name[1..].to_lowercase();
            (written == name || written == name.to_lowercase() || is_name).then_some((name, chrono, written))
        });
        if let Some((name, chrono, written)) = found {
            rest = &start[name.len()..];
            let ordinal = rest.get(..2).filter(|suffix| ["TH", "th"].contains(suffix));
            // `SP` asks for the number in words, and PostgreSQL ignores it.
            rest = rest.strip_prefix(ordinal.unwrap_or("SP")).unwrap_or(rest);
            let is_bare = body.is_some() && (!is_translated || ["MONTH", "DAY"].contains(&name));
            parts.push(Piece::Pattern(Pattern { name, chrono, written, is_bare, ordinal }));
            continue;
        }
        let (literal, after) = match start.strip_prefix('"') {
            Some(quoted) => quoted.split_once('"').unwrap_or((quoted, "")),
            None => split(start.strip_prefix('\\').filter(|after| after.starts_with('"')).unwrap_or(start), 1),
        };
        parts.push(Piece::Literal(literal));
        rest = after;
    }
    parts
}

fn unsupported(pattern: &Pattern) -> Error {
    let error = Code::FEATURE_NOT_SUPPORTED.error(format!("the pattern {} is not supported here", pattern.written));
    error.with_hint("Put text in double quotes. The usual patterns are YYYY, MM, Mon, DD, HH24, MI, SS and US.")
}

fn fill(template: &str, mut value: impl FnMut(&Pattern) -> Option<String>) -> Result<Option<String>> {
    if template.contains('%')
        && template.split('%').skip(1).any(|after| after.starts_with(['Y', 'm', 'd', 'H', 'F', 'T', 'b', 'B', 'y']))
    {
        let error = Code::INVALID_DATETIME_FORMAT.error(format!("\"{template}\" is not a template of to_char"));
        return Err(error.with_hint("Write it as in YYYY-MM-DD HH24:MI:SS, with any % in double quotes."));
    }
    let mut result = String::new();
    for part in parts(template) {
        let pattern = match part {
            Piece::Literal(text) => {
                result += text;
                continue;
            }
            Piece::Pattern(pattern) => pattern,
        };
        let text = value(&pattern).ok_or_else(|| unsupported(&pattern))?;
        let is_fraction = pattern.chrono.ends_with('f');
        result += &match text.parse::<i64>() {
            Ok(number) if pattern.is_bare && !is_fraction => number.to_string(),
            _ if pattern.written == pattern.name => text.to_uppercase(),
            _ if pattern.written.starts_with(char::is_lowercase) => text.to_lowercase(),
            _ => text.clone(),
        };
        if ["MONTH", "DAY"].contains(&pattern.name) && !pattern.is_bare {
            result += &" ".repeat("September".len() - text.len());
        }
        if let (Some(case), Ok(number)) = (pattern.ordinal, text.parse::<i64>()) {
            let suffix =
                ["th", "st", "nd", "rd"].get((number % 10) as usize).filter(|_| number / 10 % 10 != 1).unwrap_or(&"th");
            result += &if case == "TH" { suffix.to_uppercase() } else { suffix.to_string() };
        }
    }
    Ok((!template.is_empty()).then_some(result))
}

/// `zone` is the name of the moment's zone, which is UTC or none.
pub fn format(moment: i64, zone: &str, template: &str) -> Result<Option<String>> {
    let time = civil(moment)?;
    fill(template, |pattern| {
        Some(match pattern.name {
            "YYYY" => format!("{:04}", time.year()),
            "SSSSS" | "SSSS" => (moment.rem_euclid(DAY) / SECOND).to_string(),
            "D" => time.weekday().number_from_sunday().to_string(),
            "WW" => format!("{:02}", time.ordinal().div_ceil(7)),
            "TZ" => zone.to_owned(),
            "OF" | "TZH" if !pattern.is_bare => "+00".to_owned(),
            "TZM" => "00".to_owned(),
            "W" => time.day().div_ceil(7).to_string(),
            _ if pattern.chrono.is_empty() => return None,
            _ => time.format(pattern.chrono).to_string(),
        })
    })
}

pub fn format_interval(interval: Interval, template: &str) -> Result<Option<String>> {
    let Interval { months, days, micros } = interval;
    fill(template, |pattern| {
        let (value, digits) = match pattern.name {
            "YYYY" => (i64::from(months / 12), 4),
            "MM" => (i64::from(months % 12), 2),
            "DD" => (days.into(), 2),
            "HH24" => (micros / HOUR, 2),
            "MI" => (micros % HOUR / MINUTE, 2),
            "SS" => (micros % MINUTE / SECOND, 2),
            "MS" => (micros % SECOND / 1000, 3),
            "US" => (micros % SECOND, 6),
            _ => return None,
        };
        (value >= 0).then(|| format!("{value:0digits$}"))
    })
}

/// A field that the template lacks is the least that it can be. Any separator stands for any other.
pub fn parse(text: &str, template: &str) -> Result<i64> {
    let mismatch = || {
        Code::INVALID_DATETIME_FORMAT.error(format!("\"{text}\" is not a date or a time of the form \"{template}\""))
    };
    let (mut parsed, mut rest) = (Parsed::new(), text);
    for part in parts(template) {
        rest = match part {
            _ if rest.is_empty() => break,
            Piece::Literal(literal) if literal.contains(char::is_alphanumeric) => {
                split(rest, literal.chars().count()).1
            }
            Piece::Literal(_) => rest.strip_prefix(|next: char| !next.is_alphanumeric()).unwrap_or(rest),
            Piece::Pattern(pattern) if pattern.chrono.ends_with('f') => {
                let (digits, after) =
                    rest.split_at(rest.find(|next: char| !next.is_ascii_digit()).unwrap_or(rest.len()));
                let fits = (1..=if pattern.chrono == "%3f" { 3 } else { 6 }).contains(&digits.len());
                let nanoseconds = format!("{digits:0<9}").parse().ok().filter(|_| fits).ok_or_else(mismatch)?;
                parsed.set_nanosecond(nanoseconds).map_err(|_| mismatch())?;
                after
            }
            Piece::Pattern(pattern)
                if pattern.ordinal.is_some() || ["", "%G", "%g", "%V", "%u", "%q"].contains(&pattern.chrono) =>
            {
                return Err(unsupported(&pattern));
            }
            Piece::Pattern(pattern) => {
                parse_and_remainder(&mut parsed, rest.trim_start(), StrftimeItems::new(pattern.chrono))
                    .map_err(|_| mismatch())?
            }
        };
    }
    let century = |year| if year < 70 { 2000 + year } else { 1900 + year };
    let year = parsed
        .year()
        .or(parsed.year_mod_100().map(century))
        .ok_or_else(|| mismatch().with_hint("A template needs a year. Cast a time of day, as in '10:30 pm'::time."))?;
    let date = match parsed.ordinal() {
        Some(ordinal) => NaiveDate::from_yo_opt(year, ordinal),
        None => NaiveDate::from_ymd_opt(year, parsed.month().unwrap_or(1), parsed.day().unwrap_or(1)),
    };
    let hour = 12 * parsed.hour_div_12().unwrap_or(0) + parsed.hour_mod_12().unwrap_or(0);
    let [minute, second, nanosecond] =
        [parsed.minute(), parsed.second(), parsed.nanosecond()].map(Option::unwrap_or_default);
    checked(Some(timestamp(
        date.and_then(|date| date.and_hms_nano_opt(hour, minute, second, nanosecond)).ok_or_else(mismatch)?,
    )))
}
