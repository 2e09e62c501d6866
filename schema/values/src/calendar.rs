//! Dates, times and zones. A date counts days from 1970, and a time or a timestamp microseconds.

use chrono::{DateTime, Datelike, Months, NaiveDate, NaiveDateTime, Offset, TimeDelta, TimeZone};
use marginalia_base::{Code, Error, Result};

use crate::interval::Interval;

pub const SECOND: i64 = 1_000_000;
pub const MINUTE: i64 = 60 * SECOND;
pub const HOUR: i64 = 60 * MINUTE;
pub const DAY: i64 = 24 * HOUR;

pub fn out_of_range() -> Error {
    Code::DATETIME_FIELD_OVERFLOW.error("date or time out of range").with_hint("Years run from 1 to 262,142.")
}

pub fn civil(timestamp: i64) -> Result<NaiveDateTime> {
    let moment = DateTime::from_timestamp_micros(timestamp).map(|moment| moment.naive_utc());
    moment.filter(|moment| moment.year() >= 1).ok_or_else(out_of_range)
}

pub fn timestamp(civil: NaiveDateTime) -> i64 {
    civil.and_utc().timestamp_micros()
}

/// The timestamp itself, if it is in range.
pub fn checked(timestamp: Option<i64>) -> Result<i64> {
    let timestamp = timestamp.ok_or_else(out_of_range)?;
    civil(timestamp).map(|_| timestamp)
}

pub fn midnight(date: i32) -> Result<i64> {
    checked(i64::from(date).checked_mul(DAY))
}

pub fn date_of(timestamp: i64) -> i32 {
    timestamp.div_euclid(DAY) as i32
}

/// The timestamp at which a day begins.
pub fn day_start(year: i32, month: u32, day: u32) -> Result<i64> {
    let date = NaiveDate::from_ymd_opt(year, month, day).filter(|_| year >= 1);
    let invalid = || Code::DATETIME_FIELD_OVERFLOW.error(format!("there is no date {year}-{month:02}-{day:02}"));
    Ok(timestamp(date.ok_or_else(invalid)?.into()))
}

/// Months come first, and a day that the month lacks becomes its last.
pub fn add(start: i64, interval: Interval) -> Result<i64> {
    let months = Months::new(interval.months.unsigned_abs());
    let moved = match interval.months {
        0 => Some(start),
        ..0 => civil(start)?.checked_sub_months(months).map(timestamp),
        _ => civil(start)?.checked_add_months(months).map(timestamp),
    };
    let rest = i64::from(interval.days).checked_mul(DAY).and_then(|days| days.checked_add(interval.micros));
    checked(moved.zip(rest).and_then(|(moved, rest)| moved.checked_add(rest)))
}

#[derive(Clone, Copy)]
pub enum Zone {
    /// Microseconds east of Greenwich.
    Fixed(i64),
    Named(chrono_tz::Tz),
}

impl Zone {
    /// What its clocks show at an instant.
    pub fn local(self, instant: i64) -> Result<i64> {
        checked(instant.checked_add(self.offset_at(instant)?))
    }

    /// The instant at which its clocks show this. As in PostgreSQL, a time that a change of clocks skips is read by the
    /// offset before the change, and one that it repeats by the offset after.
    pub fn instant(self, local: i64) -> Result<i64> {
        let (before, after) = (self.offset_at(local - DAY)?, self.offset_at(local + DAY)?);
        let offset = if self.offset_at(local - after)? == after { after } else { before };
        checked(Some(local - offset))
    }

    fn offset_at(self, instant: i64) -> Result<i64> {
        // The library's tables end with 2099, and the calendar repeats every 400 years, or every 28 within a century.
        const LAST_YEAR: i32 = 2099;
        let zone = match self {
            Zone::Fixed(offset) => return Ok(offset),
            Zone::Named(zone) => zone,
        };
        let mut moment = DateTime::UNIX_EPOCH
            .naive_utc()
            .checked_add_signed(TimeDelta::microseconds(instant))
            .ok_or_else(out_of_range)?;
        if moment.year() > LAST_YEAR {
            let mut alike = (LAST_YEAR - 28..=LAST_YEAR).filter_map(|year| moment.with_year(year));
            moment = alike.find(|other| other.weekday() == moment.weekday()).unwrap_or(moment);
        }
        Ok(i64::from(zone.offset_from_utc_datetime(&moment).fix().local_minus_utc()) * SECOND)
    }
}
