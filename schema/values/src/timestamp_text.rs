//! Reading dates, times and zones as PostgreSQL does under `DateStyle` ISO, MDY.

use std::str::FromStr;

use chrono::{Month, Weekday};
use marginalia_base::{Code, Result};

use crate::calendar::{DAY, HOUR, MINUTE, SECOND, Zone, day_start};

/// What a text says. Each type takes the parts that it has, and ignores the others.
#[derive(Default)]
pub struct Written {
    /// The timestamp at which the day begins.
    pub day: Option<i64>,
    pub time: Option<i64>,
    pub zone: Option<Zone>,
}

impl Written {
    pub fn parse(text: &str) -> Option<Written> {
        if text.eq_ignore_ascii_case("epoch") {
            return Some(Written { day: Some(0), ..Written::default() });
        }
        let Some(colon) = text.find(':').filter(|_| !is_date_and_offset(text)) else {
            let (date, zone) = split_zone(text)?;
            return Some(Written { day: Some(date_start(date)?), time: None, zone });
        };
        let hour = text[..colon].trim_end_matches(|digit: char| digit.is_ascii_digit()).len();
        let end = text[hour..]
            .find(|next: char| !next.is_ascii_digit() && !".:".contains(next))
            .map_or(text.len(), |at| hour + at);
        let (date, mut rest) = (text[..hour].trim_end_matches(['T', 't', ' ', ',']), text[end..].trim_start());
        let mut time = clock(&text[hour..end])?;
        let half =
            rest.split(' ').next().filter(|word| word.eq_ignore_ascii_case("am") || word.eq_ignore_ascii_case("pm"));
        if let Some(half) = half {
            time = (time < 13 * HOUR)
                .then_some(time % (12 * HOUR) + if half.starts_with(['p', 'P']) { 12 * HOUR } else { 0 })?;
            rest = rest[2..].trim_start();
        }
        let day = if date.is_empty() { None } else { Some(date_start(date)?) };
        Some(Written { day, time: Some(time), zone: if rest.is_empty() { None } else { Some(zone(rest, 1)?) } })
    }

    /// On the writer's own clock.
    pub fn local(&self) -> Option<i64> {
        Some(self.day? + self.time.unwrap_or(0))
    }
}

/// As drivers send a date: `2024-01-31 +02:00`.
fn is_date_and_offset(text: &str) -> bool {
    matches!(text.split_once(' '), Some((date, rest)) if !date.contains(':') && rest.starts_with(['+', '-']))
}

fn split_zone(text: &str) -> Option<(&str, Option<Zone>)> {
    match text.rsplit_once(' ') {
        Some((date, last)) if !last.starts_with(|digit: char| digit.is_ascii_digit()) => {
            Some((date, Some(zone(last, 1)?)))
        }
        _ => Some((text, None)),
    }
}

fn date_start(text: &str) -> Option<i64> {
    let (mut numbers, mut named_month) = ([""; 3], None);
    let mut count = 0;
    for field in text.split(['-', '/', '.', ' ', ',']).filter(|field| !field.is_empty()) {
        if field.bytes().all(|byte| byte.is_ascii_digit()) {
            *numbers.get_mut(count)? = field;
            count += 1;
        } else if Weekday::from_str(field).is_err() && named_month.replace(Month::from_str(field).ok()?).is_some() {
            return None;
        }
    }
    let number = |digits: &str| digits.parse::<u32>().ok();
    let (year, month, day) = match (&numbers[..count], named_month.map(|month| month.number_from_month())) {
        (&[digits], None) if digits.len() == 8 => (&digits[..4], number(&digits[4..6])?, &digits[6..]),
        (&[year, month, day], None) if year.len() > 2 => (year, number(month)?, day),
        (&[month, day, year], None) => (year, number(month)?, day),
        (&[year, day], Some(month)) if year.len() > 2 => (year, month, day),
        (&[day, year], Some(month)) => (year, month, day),
        _ => return None,
    };
    let year = match year.parse::<i32>().ok()? {
        short @ ..70 if year.len() <= 2 => short + 2000,
        short if year.len() <= 2 => short + 1900,
        full => full,
    };
    day_start(year, month, number(day)?).ok().filter(|_| !text.starts_with('-'))
}

fn clock(text: &str) -> Option<i64> {
    let mut fields = text.split(':');
    let (hours, minutes): (u8, u8) = (fields.next()?.parse().ok()?, fields.next()?.parse().ok()?);
    let seconds: f64 = fields.next().map_or(Some(0.0), |seconds| seconds.parse().ok())?;
    let time =
        i64::from(hours) * HOUR + i64::from(minutes) * MINUTE + (seconds.min(99.0) * 1e6).round_ties_even() as i64;
    (fields.next().is_none() && minutes < 60 && seconds < 61.0 && time <= DAY).then_some(time)
}

/// The zone of `AT TIME ZONE`. As in POSIX, an offset there is positive to the west.
pub fn parse_zone(name: &str) -> Result<Zone> {
    zone(name.trim(), -1).ok_or_else(|| {
        let error = Code::INVALID_PARAMETER_VALUE.error(format!("time zone \"{name}\" not recognized"));
        error.with_hint("Write a name such as Europe/Paris.")
    })
}

/// `east` is the sign of a bare offset that lies to the east.
fn zone(name: &str, east: i64) -> Option<Zone> {
    // An abbreviation is a fixed offset, even where a region with summer time has the same name.
    const ABBREVIATIONS: [(&str, i64); 29] = [
        ("z", 0),
        ("utc", 0),
        ("gmt", 0),
        ("wet", 0),
        ("bst", 1),
        ("cet", 1),
        ("met", 1),
        ("cest", 2),
        ("eet", 2),
        ("eest", 3),
        ("msk", 3),
        ("hkt", 8),
        ("jst", 9),
        ("kst", 9),
        ("aest", 10),
        ("aedt", 11),
        ("nzst", 12),
        ("nzdt", 13),
        ("edt", -4),
        ("est", -5),
        ("cdt", -5),
        ("cst", -6),
        ("mdt", -6),
        ("mst", -7),
        ("pdt", -7),
        ("pst", -8),
        ("akdt", -8),
        ("akst", -9),
        ("hst", -10),
    ];
    if let Some((_, hours)) = ABBREVIATIONS.iter().find(|(known, _)| known.eq_ignore_ascii_case(name)) {
        return Some(Zone::Fixed(hours * HOUR));
    }
    if name.starts_with(['+', '-']) {
        return Some(Zone::Fixed(east * offset(name)?));
    }
    if let Some((_, posix)) = name
        .split_at_checked(3)
        .filter(|(base, _)| base.eq_ignore_ascii_case("utc") || base.eq_ignore_ascii_case("gmt"))
    {
        return Some(Zone::Fixed(-offset(posix)?));
    }
    let by_case = || chrono_tz::TZ_VARIANTS.into_iter().find(|zone| zone.name().eq_ignore_ascii_case(name));
    name.parse().ok().or_else(by_case).map(Zone::Named)
}

/// `+2`, `-0530` or `+05:30:15`.
fn offset(text: &str) -> Option<i64> {
    let (sign, digits) = text.strip_prefix('-').map_or((1, text.trim_start_matches('+')), |digits| (-1, digits));
    let fields: Vec<&str> = match digits.len() {
        3 | 4 if !digits.contains(':') => <[&str; 2]>::from(digits.split_at_checked(digits.len() - 2)?).into(),
        _ => digits.split(':').collect(),
    };
    let mut total = 0;
    for (field, unit) in fields.iter().zip([HOUR, MINUTE, SECOND]) {
        total += i64::from(field.parse::<u8>().ok().filter(|&count| count < 60)?) * unit;
    }
    (fields.len() <= 3 && total < 16 * HOUR).then_some(sign * total)
}
