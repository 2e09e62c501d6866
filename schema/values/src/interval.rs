//! `interval`: months, days and microseconds, none of which converts to another until it meets a date.

use std::fmt;

use arrow::datatypes::IntervalMonthDayNano;
use marginalia_base::{Code, Error, Result};

use crate::calendar::{DAY, HOUR, MINUTE, SECOND};

pub const MONTH_DAYS: i64 = 30;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Interval {
    pub months: i32,
    pub days: i32,
    pub micros: i64,
}

fn out_of_range() -> Error {
    Code::DATETIME_FIELD_OVERFLOW.error("interval out of range")
}

impl From<IntervalMonthDayNano> for Interval {
    fn from(IntervalMonthDayNano { months, days, nanoseconds }: IntervalMonthDayNano) -> Self {
        Interval { months, days, micros: nanoseconds / 1000 }
    }
}

impl Interval {
    pub fn new(months: i64, days: i64, micros: i128) -> Result<Self> {
        let parts = || {
            Some(Interval {
                months: months.try_into().ok()?,
                days: days.try_into().ok()?,
                micros: micros.try_into().ok()?,
            })
        };
        parts().ok_or_else(out_of_range)
    }

    pub fn stored(self) -> Result<IntervalMonthDayNano> {
        Ok(IntervalMonthDayNano::new(self.months, self.days, self.micros.checked_mul(1000).ok_or_else(out_of_range)?))
    }

    /// In microseconds, with months of 30 days and days of 24 hours. Intervals compare by this.
    pub fn span(self) -> i128 {
        (i128::from(self.months) * i128::from(MONTH_DAYS) + i128::from(self.days)) * i128::from(DAY)
            + i128::from(self.micros)
    }

    /// `self + sign · other`.
    pub fn add(self, other: Interval, sign: i8) -> Result<Self> {
        let whole = |own: i32, other: i32| i64::from(own) + i64::from(sign) * i64::from(other);
        let micros = i128::from(self.micros) + i128::from(sign) * i128::from(other.micros);
        Interval::new(whole(self.months, other.months), whole(self.days, other.days), micros)
    }

    /// Scales each part. What is left of a month goes to the days, and what is left of a day to the time.
    pub fn scale(self, by: impl Fn(f64) -> f64) -> Result<Self> {
        let to_the_microsecond = |amount: f64| (amount * 1e6).round_ties_even() / 1e6;
        let (months, days, day_seconds) = (by(self.months.into()), by(self.days.into()), (DAY / SECOND) as f64);
        let month_days = to_the_microsecond(months.fract() * MONTH_DAYS as f64);
        let seconds = to_the_microsecond((days.fract() + month_days - month_days.trunc()) * day_seconds);
        let micros = (by(self.micros as f64) + seconds % day_seconds * 1e6).round_ties_even();
        if !(months + days + micros).is_finite() {
            return Err(out_of_range());
        }
        Interval::new(
            months as i64,
            (days.trunc() + month_days.trunc() + (seconds / day_seconds).trunc()) as i64,
            micros as i128,
        )
    }

    /// PostgreSQL's own form, such as `1 year 2 mons -3 days 04:05:06 ago`, or ISO 8601's, such as `P1Y2M3DT4H`.
    pub fn parse(text: &str) -> Option<Self> {
        let text = text.to_ascii_lowercase();
        match text.strip_prefix('p') {
            Some(designated) => parse_iso(designated),
            None => parse_words(&text.trim_start_matches('@').replace("- ", "-").replace("+ ", "+")),
        }
    }

    fn add_amount(self, amount: &str, unit: Unit) -> Option<Self> {
        let (whole, fraction) = amount.split_once('.').unwrap_or((amount, ""));
        let sign = if amount.starts_with('-') { -1.0 } else { 1.0 };
        amount.parse::<f64>().ok()?;
        let whole: i64 = if whole.trim_start_matches(['+', '-']).is_empty() { 0 } else { whole.parse().ok()? };
        let fraction = sign * format!("0.{fraction}").parse::<f64>().ok()?;
        // PostgreSQL drops half a microsecond.
        let rounded = |micros: f64| (micros.trunc() + micros.fract().round_ties_even()) as i128;
        let of_days = |months: i64, days: i64, more_days: f64| {
            let micros = rounded(more_days.fract() * DAY as f64);
            Interval::new(months, days.checked_add(more_days as i64)?, micros).ok()
        };
        let added = match unit {
            Unit::Micros(size) => {
                Interval::new(0, 0, i128::from(whole) * i128::from(size) + rounded(fraction * size as f64)).ok()
            }
            Unit::Days(size) => of_days(0, whole.checked_mul(size)?, fraction * size as f64),
            Unit::Months(1) => of_days(whole, 0, fraction * MONTH_DAYS as f64),
            Unit::Months(size) => {
                Interval::new(whole.checked_mul(size)? + (fraction * size as f64).round_ties_even() as i64, 0, 0).ok()
            }
        };
        self.add(added?, 1).ok()
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Unit {
    Micros(i64),
    Days(i64),
    Months(i64),
}

fn unit(word: &str) -> Option<Unit> {
    Some(match word {
        "us" | "usec" | "usecs" | "microsecond" | "microseconds" => Unit::Micros(1),
        "ms" | "msec" | "msecs" | "millisecond" | "milliseconds" => Unit::Micros(1000),
        "s" | "sec" | "secs" | "second" | "seconds" => Unit::Micros(SECOND),
        "m" | "min" | "mins" | "minute" | "minutes" => Unit::Micros(MINUTE),
        "h" | "hr" | "hrs" | "hour" | "hours" => Unit::Micros(HOUR),
        "d" | "day" | "days" => Unit::Days(1),
        "w" | "week" | "weeks" => Unit::Days(7),
        "mon" | "mons" | "month" | "months" => Unit::Months(1),
        "y" | "yr" | "yrs" | "year" | "years" => Unit::Months(12),
        "dec" | "decs" | "decade" | "decades" => Unit::Months(120),
        "c" | "cent" | "century" | "centuries" => Unit::Months(1200),
        "mil" | "mils" | "millennium" | "millennia" => Unit::Months(12_000),
        _ => return None,
    })
}

/// The amount at the start of a text, and then the word after it. It moves past both.
fn amount_and_word<'a>(rest: &mut &'a str) -> (&'a str, &'a str) {
    let mut take = |belongs: fn(usize, char) -> bool| {
        let text = rest.trim_start_matches([' ', ',']);
        let end = text.char_indices().find(|&(at, next)| !belongs(at, next)).map_or(text.len(), |(at, _)| at);
        *rest = &text[end..];
        &text[..end]
    };
    let amount = take(|at, next| next.is_ascii_digit() || ".:".contains(next) || (at == 0 && "+-".contains(next)));
    (amount, take(|_, next| next.is_ascii_alphabetic()))
}

/// The fields of a time with colons, if each is in its range. Only seconds have a fraction, and may be a leap second.
fn clock<'a>(fields: &[(&'a str, Unit)]) -> Option<Vec<(&'a str, Unit)>> {
    let is_in_range = |&(digits, unit): &(&str, Unit)| match unit {
        Unit::Micros(SECOND) => digits.parse().is_ok_and(|seconds: f64| seconds < 61.0),
        Unit::Micros(MINUTE) => digits.parse().is_ok_and(|minutes: u8| minutes < 60),
        _ => digits.parse::<u64>().is_ok(),
    };
    fields.iter().all(is_in_range).then(|| fields.to_vec())
}

fn parse_words(text: &str) -> Option<Interval> {
    let (mut rest, sign) = text.trim_end().strip_suffix("ago").map_or((text, 1), |rest| (rest, -1));
    let (mut total, mut seen) = (Interval::default(), Vec::new());
    while !rest.trim().is_empty() {
        let (amount, word) = amount_and_word(&mut rest);
        let minus = if amount.starts_with('-') { "-" } else { "" };
        let [hours, minutes, seconds] = [HOUR, MINUTE, SECOND].map(Unit::Micros);
        let parts = match (&amount.trim_start_matches(['+', '-']).split(':').collect::<Vec<_>>()[..], word) {
            // A bare number is seconds at the end, and days before a clock time.
            (&[amount], "") if rest.trim().is_empty() => vec![(amount, seconds)],
            (&[amount], "") if rest.split_whitespace().next()?.contains(':') => vec![(amount, Unit::Days(1))],
            (&[amount], word) => vec![(amount, unit(word)?)],
            (&[first, second], "") if second.contains('.') => clock(&[(first, minutes), (second, seconds)])?,
            (&[first, second], "") => clock(&[(first, hours), (second, minutes)])?,
            (&[first, second, third], "") => clock(&[(first, hours), (second, minutes), (third, seconds)])?,
            _ => return None,
        };
        // A time with colons stands for all the units below a day, even those that it leaves out.
        let of_clock = [hours, minutes, seconds, Unit::Micros(1000), Unit::Micros(1)];
        let units = if let [(_, unit)] = parts[..] { &[unit][..] } else { &of_clock };
        if units.iter().any(|unit| seen.contains(unit)) {
            return None;
        }
        seen.extend_from_slice(units);
        for (amount, unit) in parts {
            total = total.add_amount(&format!("{minus}{amount}"), unit)?;
        }
    }
    Interval::default().add(total, sign).ok().filter(|_| !seen.is_empty())
}

fn parse_iso(text: &str) -> Option<Interval> {
    let (date, time) = text.split_once('t').unwrap_or((text, ""));
    let mut total = Interval::default();
    for (mut rest, letters, month_or_minute) in [(date, "ymwd", "mon"), (time, "hms", "min")] {
        while !rest.is_empty() {
            let (amount, letter) = Some(amount_and_word(&mut rest)).filter(|(_, letter)| letters.contains(letter))?;
            total = total.add_amount(amount, unit(if letter == "m" { month_or_minute } else { letter })?)?;
        }
    }
    (!text.is_empty()).then_some(total)
}

/// As PostgreSQL's default `IntervalStyle`, which is the one that drivers parse.
impl fmt::Display for Interval {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        // After a negative part, a positive one says so.
        let (mut gap, mut plus) = ("", "");
        for (count, unit) in [(self.months / 12, "year"), (self.months % 12, "mon"), (self.days, "day")] {
            if count != 0 {
                write!(
                    out,
                    "{gap}{}{count} {unit}{}",
                    if count > 0 { plus } else { "" },
                    if count == 1 { "" } else { "s" }
                )?;
                (gap, plus) = (" ", if count < 0 { "+" } else { "" });
            }
        }
        if self.micros == 0 && !gap.is_empty() {
            return Ok(());
        }
        write!(out, "{gap}{}{}", if self.micros < 0 { "-" } else { plus }, Clock(self.micros.unsigned_abs()))
    }
}

/// Microseconds as `04:05:06.7`.
pub(crate) struct Clock(pub u64);

impl fmt::Display for Clock {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let (seconds, fraction) = (self.0 / SECOND as u64, self.0 % SECOND as u64);
        write!(out, "{:02}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60)?;
        if fraction == 0 { Ok(()) } else { out.write_str(format!(".{fraction:06}").trim_end_matches('0')) }
    }
}
