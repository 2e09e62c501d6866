//! Operators and functions of dates, times and intervals. A session's zone is always UTC.

use bigdecimal::ToPrimitive;
use chrono::Datelike;
use marginalia_base::Result;
use marginalia_values::calendar::{
    DAY, HOUR, MINUTE, SECOND, Zone, add, checked, civil, date_of, day_start, midnight, out_of_range,
};
use marginalia_values::interval::{Interval, MONTH_DAYS};
use marginalia_values::numeric::Numeric;
use marginalia_values::parse_zone;

use super::fields::Field;
use super::time_templates;
use crate::arithmetic::division_by_zero;
use crate::overload::{invalid, overloads};
use crate::value::Value::Millionths;

overloads! {
    "+" (date: Date, days: Integer) -> Date = later(date, days)?;
    "+" (days: Integer, date: Date) -> Date = later(date, days)?;
    "-" (date: Date, days: Integer) -> Date = later(date, -days)?;
    "-" (end: Date, start: Date) -> Integer = end - start;
    "+" (moment: Moment, interval: Interval) -> Moment = add(moment, interval)?;
    "+" (interval: Interval, moment: Moment) -> Moment = add(moment, interval)?;
    "-" (moment: Moment, interval: Interval) -> Moment = add(moment, negated(interval)?)?;
    "-" (end: Moment, start: Moment) -> Interval = between(start, end)?;
    "+" (date: Date, interval: Interval) -> Timestamp = add(midnight(date as i32)?, interval)?;
    "+" (interval: Interval, date: Date) -> Timestamp = add(midnight(date as i32)?, interval)?;
    "-" (date: Date, interval: Interval) -> Timestamp = add(midnight(date as i32)?, negated(interval)?)?;
    "+" (time: Time, interval: Interval) -> Time = (time + interval.micros).rem_euclid(DAY);
    "+" (interval: Interval, time: Time) -> Time = (time + interval.micros).rem_euclid(DAY);
    "-" (time: Time, interval: Interval) -> Time = (time - interval.micros).rem_euclid(DAY);
    "-" (end: Time, start: Time) -> Interval = Interval::new(0, 0, (end - start).into())?;
    "+" (first: Interval, second: Interval) -> Interval = first.add(second, 1)?;
    "-" (first: Interval, second: Interval) -> Interval = first.add(second, -1)?;
    "-" (interval: Interval) -> Interval = negated(interval)?;
    "*" (interval: Interval, factor: Float) -> Interval = interval.scale(|part| part * factor)?;
    "*" (factor: Float, interval: Interval) -> Interval = interval.scale(|part| part * factor)?;
    "/" (interval: Interval, divisor: Float) -> Interval =
        if divisor == 0.0 { Err(division_by_zero()) } else { interval.scale(|part| part / divisor) }?;

    "extract" (field: Text, moment: Moment) -> Places(6) = Millionths(Field::named(field)?.of_timestamp(moment)?);
    "extract" (field: Text, date: Date) -> Places(6) =
        Millionths(Field::named(field)?.of_date(midnight(date as i32)?)?);
    "extract" (field: Text, time: Time) -> Places(6) = Millionths(Field::named(field)?.of_time(time)?);
    "extract" (field: Text, interval: Interval) -> Places(6) = Millionths(Field::named(field)?.of_interval(interval)?);
    "date_trunc" (field: Text, moment: Moment) -> Moment = Field::named(field)?.truncate(moment)?;
    "date_trunc" (field: Text, interval: Interval) -> Interval = Field::named(field)?.truncate_interval(interval)?;
    "date_trunc" (field: Text, instant: Timestamptz, zone: Text) -> Timestamptz = {
        let (field, zone) = (Field::named(field)?, parse_zone(zone)?);
        let local = zone.local(instant)?;
        let cut = field.truncate(local)?;
        if field < Field::Day { instant - (local - cut) } else { zone.instant(cut)? }
    };
    "date_bin" (stride: Interval, moment: Moment, origin: Moment) -> Moment = bin(stride, moment, origin)?;
    "date_bin" (stride: Interval, moment: Moment) -> Moment = bin(stride, moment, 0)?;
    "timezone" (zone: Text, instant: Timestamptz) -> Timestamp = parse_zone(zone)?.local(instant)?;
    "timezone" (zone: Text, local: Timestamp) -> Timestamptz = parse_zone(zone)?.instant(local)?;
    "timezone" (offset: Interval, instant: Timestamptz) -> Timestamp = fixed_zone(offset)?.local(instant)?;
    "timezone" (offset: Interval, local: Timestamp) -> Timestamptz = fixed_zone(offset)?.instant(local)?;
    "age" (end: Moment, start: Moment) -> Interval =
        if end < start { negated(age(end, start)?)? } else { age(start, end)? };
    "justify_hours" (interval: Interval) -> Interval = justify_hours(interval)?;
    "justify_days" (interval: Interval) -> Interval = justify_days(interval)?;
    "justify_interval" (interval: Interval) -> Interval = justify_days(spread(interval.span())?)?;
    "isfinite" (_moment: Moment) -> Boolean = true;

    "make_date" (year: Integer, month: Integer, day: Integer) -> Date =
        date_of(day_start(year as i32, month as u32, day as u32)?);
    "make_time" (hour: Integer, minute: Integer, second: Float) -> Time = time(hour, minute, second)?;
    "make_timestamp" (year: Integer, month: Integer, day: Integer, hour: Integer, minute: Integer, second: Float)
        -> Timestamp =
        day_start(year as i32, month as u32, day as u32)? + time(hour, minute, second)?;
    "make_timestamptz" (year: Integer, month: Integer, day: Integer, hour: Integer, minute: Integer, second: Float)
        -> Timestamptz =
        day_start(year as i32, month as u32, day as u32)? + time(hour, minute, second)?;
    "make_timestamptz" (
        year: Integer, month: Integer, day: Integer, hour: Integer, minute: Integer, second: Float, zone: Text
    ) -> Timestamptz = {
        let local = day_start(year as i32, month as u32, day as u32)? + time(hour, minute, second)?;
        // Unlike in `AT TIME ZONE`, a bare offset here is positive to the east.
        match parse_zone(zone)? {
            Zone::Fixed(west) if zone.starts_with(['+', '-']) => Zone::Fixed(-west),
            named => named,
        }
        .instant(local)?
    };
    "make_interval" (
        years: Integer, months: Integer, weeks: Integer, days: Integer, hours: Integer, mins: Integer, secs: Float
    ) -> Interval = {
        let time = i128::from(60 * hours + mins) * i128::from(MINUTE) + i128::from(micros(secs)?);
        Interval::new(12 * years + months, 7 * weeks + days, time)?
    };
    "to_timestamp" (seconds: Float) -> Timestamptz = from_epoch(seconds)?;
    "to_timestamp" (text: Text, template: Text) -> Timestamptz = time_templates::parse(text, template)?;
    "to_date" (text: Text, template: Text) -> Date = date_of(time_templates::parse(text, template)?);
    "to_char" (instant: Timestamptz, template: Text) -> Text = time_templates::format(instant, "UTC", template)?;
    "to_char" (local: Timestamp, template: Text) -> Text = time_templates::format(local, "", template)?;
    "to_char" (interval: Interval, template: Text) -> Text = time_templates::format_interval(interval, template)?;

    "rounded moment" (moment: Moment, places: Integer) -> Moment = rounded(moment, 10i64.pow(6 - places as u32));
    "interval months" (interval: Interval) -> Integer = interval.months;
    "interval days" (interval: Interval) -> Integer = interval.days;
    "interval micros" (interval: Interval) -> Bigint = interval.micros;
    "interval of" (months: Bigint, days: Bigint, micros: Numeric) -> Interval =
        Interval::new(months, days, whole(&micros)?)?;
}

fn fixed_zone(offset: Interval) -> Result<Zone> {
    let is_time = offset.months == 0 && offset.days == 0;
    is_time
        .then_some(Zone::Fixed(offset.micros / SECOND * SECOND))
        .ok_or_else(|| invalid("a zone's offset cannot have months or days"))
}

fn later(date: i64, days: i64) -> Result<i32> {
    checked((date + days).checked_mul(DAY)).map(date_of)
}

fn negated(interval: Interval) -> Result<Interval> {
    Interval::default().add(interval, -1)
}

fn between(start: i64, end: i64) -> Result<Interval> {
    spread(i128::from(end) - i128::from(start))
}

/// Microseconds as whole days and the rest, of one sign.
fn spread(micros: i128) -> Result<Interval> {
    Interval::new(0, (micros / i128::from(DAY)) as i64, micros % i128::from(DAY))
}

fn justify_hours(interval: Interval) -> Result<Interval> {
    Ok(Interval { months: interval.months, ..spread(Interval { months: 0, ..interval }.span())? })
}

fn justify_days(interval: Interval) -> Result<Interval> {
    let days = i64::from(interval.months) * MONTH_DAYS + i64::from(interval.days);
    Interval::new(days / MONTH_DAYS, days % MONTH_DAYS, interval.micros.into())
}

/// Field by field. A month that is borrowed is the one of the start.
fn age(start: i64, end: i64) -> Result<Interval> {
    let (first, last) = (civil(start)?, civil(end)?);
    let micros = end.rem_euclid(DAY) - start.rem_euclid(DAY);
    let days = i64::from(last.day()) - i64::from(first.day()) - i64::from(micros < 0);
    let months = i64::from(last.year() - first.year()) * 12 + i64::from(last.month()) - i64::from(first.month());
    Interval::new(
        months - i64::from(days < 0),
        days + if days < 0 { first.num_days_in_month().into() } else { 0 },
        micros.rem_euclid(DAY).into(),
    )
}

fn bin(stride: Interval, moment: i64, origin: i64) -> Result<i64> {
    if stride.months != 0 || stride.span() <= 0 {
        return Err(invalid("the stride of date_bin must be above zero, and have no months or years")
            .with_hint("Use date_trunc for those."));
    }
    checked((i128::from(moment) - (i128::from(moment) - i128::from(origin)).rem_euclid(stride.span())).try_into().ok())
}

fn time(hour: i64, minute: i64, second: f64) -> Result<i64> {
    let is_valid = (0..=24).contains(&hour) && (0..60).contains(&minute) && (0.0..=60.0).contains(&second);
    is_valid
        .then(|| hour * HOUR + minute * MINUTE + (second * 1e6).round_ties_even() as i64)
        .filter(|&time| time <= DAY)
        .ok_or_else(out_of_range)
}

fn micros(seconds: f64) -> Result<i64> {
    (seconds * SECOND as f64).round_ties_even().to_i64().ok_or_else(out_of_range)
}

/// The float is rounded as PostgreSQL rounds it, counted from the year 2000.
fn from_epoch(seconds: f64) -> Result<i64> {
    const SECONDS_TO_2000: i64 = 946_684_800;
    checked(micros(seconds - SECONDS_TO_2000 as f64)?.checked_add(SECONDS_TO_2000 * SECOND))
}

fn whole(number: &Numeric) -> Result<i128> {
    number.to_i128().ok_or_else(out_of_range)
}

/// Halves go away from the year 2000, from which PostgreSQL counts.
fn rounded(moment: i64, unit: i64) -> i64 {
    const MILLENNIUM: i64 = 10_957 * DAY;
    let offset = moment - MILLENNIUM;
    MILLENNIUM + (offset + offset.signum() * unit / 2) / unit * unit
}
