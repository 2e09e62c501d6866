//! The fields of timestamps and intervals, which `extract` reads and `date_trunc` cuts at.

use chrono::Datelike;
use marginalia_base::{Code, Error, Result};
use marginalia_values::calendar::{DAY, HOUR, MINUTE, SECOND, civil, day_start};
use marginalia_values::interval::{Interval, MONTH_DAYS};

use crate::overload::invalid;

const MILLION: i128 = 1_000_000;

#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum Field {
    Microsecond,
    Millisecond,
    Second,
    Minute,
    Hour,
    Day,
    Week,
    Month,
    Quarter,
    Year,
    Decade,
    Century,
    Millennium,
    Dow,
    IsoDow,
    Doy,
    IsoYear,
    Epoch,
}
use Field::*;

const NAMES: [(Field, &[&str]); 18] = [
    (Year, &["year", "years", "y", "yr", "yrs"]),
    (Month, &["month", "months", "mon", "mons"]),
    (Day, &["day", "days", "d"]),
    (Hour, &["hour", "hours", "h", "hr", "hrs"]),
    (Epoch, &["epoch"]),
    (Week, &["week", "weeks", "w"]),
    (Quarter, &["quarter", "qtr"]),
    (Minute, &["minute", "minutes", "m", "min", "mins"]),
    (Second, &["second", "seconds", "s", "sec", "secs"]),
    (Dow, &["dow"]),
    (IsoDow, &["isodow"]),
    (Doy, &["doy"]),
    (IsoYear, &["isoyear"]),
    (Millisecond, &["millisecond", "milliseconds", "ms"]),
    (Microsecond, &["microsecond", "microseconds", "us"]),
    (Decade, &["decade", "decades"]),
    (Century, &["century", "centuries"]),
    (Millennium, &["millennium", "millennia", "millenium"]),
];

impl Field {
    pub fn named(name: &str) -> Result<Field> {
        let known = NAMES.iter().find(|(_, names)| names.iter().any(|known| known.eq_ignore_ascii_case(name)));
        known.map(|known| known.0).ok_or_else(|| {
            invalid(format!("unit \"{name}\" not recognized")).suggest(name, NAMES.map(|known| known.1[0]))
        })
    }

    /// The digits after the point in its value.
    pub fn places(self) -> u8 {
        match self {
            Second | Epoch => 6,
            Millisecond => 3,
            _ => 0,
        }
    }

    fn unsupported(self, type_name: &str) -> Error {
        Code::FEATURE_NOT_SUPPORTED
            .error(format!("unit \"{self:?}\" not supported for type {type_name}").to_lowercase())
    }

    /// Its length, if it is shorter than a day.
    fn micros(self) -> Option<i64> {
        [1, 1000, SECOND, MINUTE, HOUR].get(self as usize).copied()
    }

    /// Its length, if it is a month or longer.
    fn months(self) -> Option<i32> {
        [1, 3, 12, 120, 1200, 12_000].get((self as usize).checked_sub(Month as usize)?).copied()
    }

    /// This and the next three give millionths.
    pub fn of_time(self, micros: i64) -> Result<i128> {
        Ok(match (self, self.micros()) {
            (Epoch, _) => micros.into(),
            (Hour, _) => MILLION * i128::from(micros / HOUR),
            (Minute, _) => MILLION * i128::from(micros % HOUR / MINUTE),
            (_, Some(unit)) => MILLION * i128::from(micros % MINUTE) / i128::from(unit),
            _ => return Err(self.unsupported("time")),
        })
    }

    pub fn of_timestamp(self, timestamp: i64) -> Result<i128> {
        let date = civil(timestamp)?.date();
        let year = date.year() as u32;
        let whole = match self {
            Epoch => return Ok(timestamp.into()),
            Day => date.day(),
            Week => date.iso_week().week(),
            Month => date.month(),
            Quarter => date.quarter(),
            Year => year,
            Decade => year / 10,
            Century => year.div_ceil(100),
            Millennium => year.div_ceil(1000),
            Dow => date.weekday().num_days_from_sunday(),
            IsoDow => date.weekday().number_from_monday(),
            Doy => date.ordinal(),
            IsoYear => date.iso_week().year() as u32,
            _ => return self.of_time(timestamp.rem_euclid(DAY)),
        };
        Ok(MILLION * i128::from(whole))
    }

    pub fn of_date(self, midnight: i64) -> Result<i128> {
        if self < Day { Err(self.unsupported("date")) } else { self.of_timestamp(midnight) }
    }

    pub fn of_interval(self, Interval { months, days, micros }: Interval) -> Result<i128> {
        let whole = match (self, self.months()) {
            (Epoch, _) => {
                // A year has 365¼ days.
                let quarter_days =
                    1461 * i64::from(months / 12) + 4 * (MONTH_DAYS * i64::from(months % 12) + i64::from(days));
                return Ok(i128::from(quarter_days) * i128::from(DAY / 4) + i128::from(micros));
            }
            (Day, _) => days,
            (Month, _) => months % 12,
            (Quarter, _) => months % 12 / 3 + 1,
            (_, Some(unit)) => months / unit,
            _ => return self.of_time(micros).map_err(|_| self.unsupported("interval")),
        };
        Ok(MILLION * i128::from(whole))
    }

    pub fn truncate(self, timestamp: i64) -> Result<i64> {
        let floor = |unit: i64| timestamp - timestamp.rem_euclid(unit);
        if let Some(unit) = self.micros().or((self == Day).then_some(DAY)) {
            return Ok(floor(unit));
        }
        let date = civil(timestamp)?.date();
        match (self, self.months()) {
            (Week, _) => Ok(floor(DAY) - DAY * i64::from(date.weekday().num_days_from_monday())),
            (_, Some(unit)) => {
                // Centuries and millennia start with their year 1.
                let origin = if self > Decade { 12 } else { 0 };
                let month = (12 * date.year() + date.month0() as i32 - origin) / unit * unit + origin;
                day_start(month / 12, (month % 12 + 1) as u32, 1)
            }
            _ => Err(self.unsupported("timestamp")),
        }
    }

    pub fn truncate_interval(self, interval: Interval) -> Result<Interval> {
        Ok(match (self.micros(), self.months()) {
            (Some(unit), _) => Interval { micros: interval.micros / unit * unit, ..interval },
            (_, Some(unit)) => Interval { months: interval.months / unit * unit, ..Interval::default() },
            _ if self == Day => Interval { micros: 0, ..interval },
            _ => return Err(self.unsupported("interval")),
        })
    }
}
