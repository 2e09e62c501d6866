//! What `SET` changes and `SHOW` shows: the sampler's settings, and those that PostgreSQL's clients expect.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use marginalia_base::{Code, Error, Result, parse_boolean};
use marginalia_dialect::{ISOLATION_LEVELS, Modes};
use marginalia_inference::Settings;

use super::Session;
use crate::Role;

/// Custom settings, those with a dot in their name, that one session may hold.
const MAX_CUSTOM_SETTINGS: usize = 1000;

enum Rule {
    /// It has no effect on what a statement does.
    Any,
    /// Only other spellings of its value are accepted, since no other behaviour exists. They are compared in lower
    /// case, by their letters and digits alone.
    Fixed(&'static [&'static str]),
    Duration,
    Boolean,
    Isolation,
}

const ON: Rule = Rule::Fixed(&["true", "1", "yes"]);
const CONSTANT: Rule = Rule::Fixed(&[]);

const POSTGRES: &[(&str, &str, Rule)] = &[
    ("application_name", "", Rule::Any),
    ("bytea_output", "hex", CONSTANT),
    // A client in the C locale asks for SQL_ASCII, which means no conversion.
    ("client_encoding", "UTF8", Rule::Fixed(&["unicode", "sqlascii"])),
    ("client_min_messages", "notice", Rule::Any),
    ("datestyle", "ISO, MDY", Rule::Fixed(&["iso", "isoymd"])),
    ("default_transaction_isolation", "read committed", Rule::Isolation),
    ("default_transaction_read_only", "off", Rule::Boolean),
    ("extra_float_digits", "1", Rule::Fixed(&["2", "3"])),
    ("idle_in_transaction_session_timeout", "0", Rule::Fixed(&["0ms", "0s"])),
    ("in_hot_standby", "off", CONSTANT),
    ("integer_datetimes", "on", ON),
    ("intervalstyle", "postgres", CONSTANT),
    ("jit", "off", Rule::Any),
    ("lc_collate", "C", CONSTANT),
    ("lock_timeout", "0", Rule::Duration),
    ("max_identifier_length", "63", CONSTANT),
    ("search_path", "public", Rule::Fixed(&["userpublic", "publicpgcatalog", "pgcatalogpublic"])),
    ("server_encoding", "UTF8", CONSTANT),
    ("server_version", "16.0", CONSTANT),
    ("server_version_num", "160000", CONSTANT),
    ("standard_conforming_strings", "on", ON),
    ("statement_timeout", "0", Rule::Duration),
    ("synchronous_commit", "on", ON),
    ("timezone", "UTC", Rule::Fixed(&["etcutc", "gmt", "etcgmt", "z", "0", "0000", "utc0", "local"])),
];
const OF_SESSION: [&str; 3] = ["is_superuser", "transaction_isolation", "transaction_read_only"];

/// Cheap to clone, which is how a rollback restores it.
#[derive(Clone, Default)]
pub struct Parameters {
    current: Arc<Values>,
    /// What remains after the transaction, without its `SET LOCAL`s.
    lasting: Arc<Values>,
}

#[derive(Clone, Default)]
struct Values {
    sampler: Settings,
    /// Those that were set.
    others: BTreeMap<String, String>,
}

impl Values {
    /// `None` resets it.
    fn set(&mut self, name: &str, value: Option<&str>) -> Result<()> {
        if Settings::NAMES.contains(&name) {
            let default = Settings::default().get(name).unwrap_or_default();
            return self.sampler.set(name, value.unwrap_or(&default));
        }
        let (default, rule) = match POSTGRES.iter().find(|(known, ..)| *known == name) {
            Some((_, default, rule)) => (*default, rule),
            None if name.contains('.') && self.others.len() < MAX_CUSTOM_SETTINGS => ("", &Rule::Any),
            None => return Err(unknown(name)),
        };
        let value = value.unwrap_or(default);
        let letters = |text: &str| text.to_lowercase().replace(|c: char| !c.is_alphanumeric(), "");
        let accepted = match rule {
            Rule::Any => value,
            Rule::Fixed(spellings) if letters(value) == letters(default) || spellings.contains(&&*letters(value)) => {
                default
            }
            Rule::Fixed(_) => {
                let message = format!("\"{name}\" cannot be set to \"{value}\": only \"{default}\" is supported");
                return Err(Code::FEATURE_NOT_SUPPORTED.error(message));
            }
            Rule::Duration => parse_duration(value).map(|_| value).ok_or_else(|| invalid(name, value))?,
            Rule::Boolean => on_or_off(parse_boolean(value).ok_or_else(|| invalid(name, value))?),
            Rule::Isolation => parse_isolation(value).ok_or_else(|| invalid(name, value))?,
        };
        self.others.insert(name.to_owned(), accepted.to_owned());
        Ok(())
    }

    fn other(&self, name: &str) -> Option<&str> {
        let default = || POSTGRES.iter().find(|(known, ..)| *known == name).map(|(_, default, _)| *default);
        self.others.get(name).map(String::as_str).or_else(default)
    }
}

impl Parameters {
    pub fn sampler(&self) -> &Settings {
        &self.current.sampler
    }

    /// `None` if it is off.
    pub fn timeout(&self, name: &str) -> Option<Duration> {
        parse_duration(self.current.others.get(name)?).filter(|timeout| !timeout.is_zero())
    }

    pub fn default_isolation(&self) -> &'static str {
        self.current.other("default_transaction_isolation").and_then(parse_isolation).expect("checked when set")
    }

    pub fn default_read_only(&self) -> bool {
        self.current.other("default_transaction_read_only") == Some("on")
    }

    pub fn set_default_modes(&mut self, modes: Modes) -> Result<()> {
        let isolation = modes.isolation.map(|level| ("default_transaction_isolation", level));
        let read_only = modes.read_only.map(|read_only| ("default_transaction_read_only", on_or_off(read_only)));
        isolation.into_iter().chain(read_only).try_for_each(|(name, value)| self.set(name, Some(value), false))
    }

    pub fn without_local(self) -> Self {
        Parameters { current: self.lasting.clone(), ..self }
    }

    fn set(&mut self, name: &str, value: Option<&str>, local: bool) -> Result<()> {
        Arc::make_mut(&mut self.current).set(name, value)?;
        if local { Ok(()) } else { Arc::make_mut(&mut self.lasting).set(name, value) }
    }
}

impl Session {
    /// `None` resets it.
    pub(super) fn set_parameter(&mut self, name: &str, value: Option<&str>, local: bool) -> Result<()> {
        if !OF_SESSION.contains(&name) {
            return self.parameters.set(name, value, local);
        }
        let value = value.unwrap_or("default");
        let modes = match name {
            "transaction_isolation" => Modes { isolation: parse_isolation(value), read_only: None },
            "transaction_read_only" => Modes { isolation: None, read_only: parse_boolean(value) },
            _ => Modes::default(),
        };
        if modes == Modes::default() { Err(invalid(name, value)) } else { self.transaction()?.set_modes(modes) }
    }

    pub(super) fn parameter(&self, name: &str) -> Result<String> {
        let (parameters, transaction) = (&self.parameters, self.transaction.as_ref());
        let value = match name {
            "is_superuser" => on_or_off(self.role == Role::Owner),
            "transaction_isolation" => transaction.map_or(parameters.default_isolation(), |it| it.isolation),
            "transaction_read_only" => on_or_off(transaction.map_or(parameters.default_read_only(), |it| it.read_only)),
            _ if Settings::NAMES.contains(&name) => return Ok(parameters.sampler().get(name).unwrap_or_default()),
            _ => parameters.current.other(name).ok_or_else(|| unknown(name))?,
        };
        Ok(value.to_owned())
    }
}

pub fn names() -> impl Iterator<Item = &'static str> {
    Settings::NAMES.iter().copied().chain(POSTGRES.iter().map(|(name, ..)| *name)).chain(OF_SESSION)
}

fn unknown(name: &str) -> Error {
    Code::UNDEFINED_OBJECT.error(format!("unrecognized configuration parameter \"{name}\"")).suggest(name, names())
}

fn invalid(name: &str, value: &str) -> Error {
    Code::INVALID_PARAMETER_VALUE.error(format!("invalid value for parameter \"{name}\": \"{value}\""))
}

fn on_or_off(on: bool) -> &'static str {
    if on { "on" } else { "off" }
}

fn parse_isolation(text: &str) -> Option<&'static str> {
    ISOLATION_LEVELS.into_iter().find(|level| level.eq_ignore_ascii_case(text))
}

/// Milliseconds, unless it names a unit.
fn parse_duration(text: &str) -> Option<Duration> {
    let number = text.trim().trim_end_matches(char::is_alphabetic);
    let unit_seconds = match &text.trim()[number.len()..] {
        "us" => 1e-6,
        "" | "ms" => 1e-3,
        "s" => 1.0,
        "min" => 60.0,
        "h" => 3600.0,
        "d" => 86400.0,
        _ => return None,
    };
    Duration::try_from_secs_f64(number.trim().parse::<f64>().ok()? * unit_seconds).ok()
}
