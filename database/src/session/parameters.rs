//! What `SET` changes and `SHOW` shows: the sampler's settings, and those that PostgreSQL's clients expect.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use marginalia_base::{Code, Error, Result, parse_boolean};
use marginalia_dialect::{ISOLATION_LEVELS, Modes};
use marginalia_inference::Settings;
use parking_lot::Mutex;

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
    ("default_table_access_method", "heap", CONSTANT),
    ("default_tablespace", "", CONSTANT),
    ("default_transaction_isolation", "read committed", Rule::Isolation),
    ("default_transaction_read_only", "off", Rule::Boolean),
    ("extra_float_digits", "1", Rule::Fixed(&["2", "3"])),
    ("idle_in_transaction_session_timeout", "0", Rule::Duration),
    ("idle_session_timeout", "0", Rule::Fixed(&["0ms", "0s"])),
    ("in_hot_standby", "off", CONSTANT),
    ("integer_datetimes", "on", ON),
    ("intervalstyle", "postgres", CONSTANT),
    ("lc_collate", "C", CONSTANT),
    ("lock_timeout", "0", Rule::Duration),
    ("max_identifier_length", "63", CONSTANT),
    ("max_index_keys", "32", CONSTANT),
    ("role", "none", CONSTANT),
    ("search_path", "public", Rule::Fixed(&["userpublic", "publicpgcatalog", "pgcatalogpublic"])),
    ("server_encoding", "UTF8", CONSTANT),
    ("server_version", "16.0", CONSTANT),
    ("server_version_num", "160000", CONSTANT),
    ("standard_conforming_strings", "on", ON),
    ("statement_timeout", "0", Rule::Duration),
    ("timezone", "UTC", Rule::Fixed(&["etcutc", "gmt", "etcgmt", "z", "0", "0000", "utc0", "local"])),
    // These tune PostgreSQL, or permit what never happens here.
    ("check_function_bodies", "on", Rule::Boolean),
    ("effective_cache_size", "4GB", Rule::Any),
    ("enable_bitmapscan", "on", Rule::Boolean),
    ("enable_hashagg", "on", Rule::Boolean),
    ("enable_hashjoin", "on", Rule::Boolean),
    ("enable_indexscan", "on", Rule::Boolean),
    ("enable_mergejoin", "on", Rule::Boolean),
    ("enable_nestloop", "on", Rule::Boolean),
    ("enable_seqscan", "on", Rule::Boolean),
    ("enable_sort", "on", Rule::Boolean),
    ("escape_string_warning", "on", Rule::Boolean),
    ("jit", "off", Rule::Boolean),
    ("maintenance_work_mem", "64MB", Rule::Any),
    ("max_parallel_workers_per_gather", "2", Rule::Any),
    ("plan_cache_mode", "auto", Rule::Any),
    ("random_page_cost", "4", Rule::Any),
    ("row_security", "on", Rule::Boolean),
    ("synchronous_commit", "on", Rule::Any),
    ("temp_buffers", "8MB", Rule::Any),
    ("work_mem", "4MB", Rule::Any),
];
const OF_SESSION: [&str; 4] =
    ["is_superuser", "session_authorization", "transaction_isolation", "transaction_read_only"];

/// Cheap to clone, which is how a rollback restores it.
#[derive(Clone, Default)]
pub struct Parameters {
    current: Arc<Values>,
    /// What remains after the transaction, without its `SET LOCAL`s.
    lasting: Arc<Values>,
    /// What `RESET` returns to.
    login: Arc<Values>,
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
            Rule::Duration => &show_duration(parse_duration(value).ok_or_else(|| invalid(name, value))?),
            Rule::Boolean => on_or_off(parse_boolean(value).ok_or_else(|| invalid(name, value))?),
            Rule::Isolation => parse_isolation(value).ok_or_else(|| invalid(name, value))?,
        };
        self.others.insert(name.to_owned(), accepted.to_owned());
        Ok(())
    }

    fn get(&self, name: &str) -> Option<String> {
        self.sampler.get(name).or_else(|| self.other(name).map(str::to_owned))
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

    pub fn reset_all(&mut self) {
        // A custom setting stays known once it has been set.
        let mut values = Values::clone(&self.login);
        for name in self.current.others.keys().filter(|name| name.contains('.')) {
            values.others.entry(name.clone()).or_default();
        }
        self.current = Arc::new(values);
        self.lasting = self.current.clone();
    }

    pub fn keep_for_reset(&mut self, name: &str, value: &str) -> Result<()> {
        if OF_SESSION.contains(&name) { Ok(()) } else { Arc::make_mut(&mut self.login).set(name, Some(value)) }
    }

    /// `None` resets it.
    fn set(&mut self, name: &str, value: Option<&str>, local: bool) -> Result<()> {
        let of_login = self.login.get(name);
        let value = value.or(of_login.as_deref());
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
        if name == "session_authorization" && ["default", self.role.name()].contains(&value) {
            return Ok(());
        }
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
            "session_authorization" => self.role.name(),
            "transaction_isolation" => transaction.map_or(parameters.default_isolation(), |it| it.isolation),
            "transaction_read_only" => on_or_off(transaction.map_or(parameters.default_read_only(), |it| it.read_only)),
            _ => return parameters.current.get(name).ok_or_else(|| unknown(name)),
        };
        Ok(value.to_owned())
    }

    pub(super) fn variables(&self) -> Result<Variables> {
        let of_session = OF_SESSION.iter().map(|&name| Ok((name, self.parameter(name)?))).collect::<Result<_>>()?;
        Ok(Variables { of_session, parameters: Mutex::new(self.parameters.clone()) })
    }
}

/// A session's settings, as the functions of one query read and change them.
pub struct Variables {
    of_session: BTreeMap<&'static str, String>,
    parameters: Mutex<Parameters>,
}

impl Variables {
    /// Each a name and a value.
    pub fn all(&self) -> Vec<(&'static str, String)> {
        names().filter_map(|name| Some((spelling(name), self.get(name).ok()?))).collect()
    }

    pub fn get(&self, name: &str) -> Result<String> {
        let name = &*name.to_lowercase();
        let value = self.of_session.get(name).cloned().or_else(|| self.parameters.lock().current.get(name));
        value.ok_or_else(|| unknown(name))
    }

    /// `None` resets it.
    pub fn set(&self, name: &str, value: Option<&str>, local: bool) -> Result<()> {
        let name = &*name.to_lowercase();
        if OF_SESSION.contains(&name) {
            return Err(Code::FEATURE_NOT_SUPPORTED.error(format!("only SET can change \"{name}\"")));
        }
        self.parameters.lock().set(name, value, local)
    }

    pub(super) fn parameters(&self) -> Parameters {
        self.parameters.lock().clone()
    }
}

/// A name in lower case, as PostgreSQL shows it.
pub fn spelling(name: &str) -> &str {
    ["DateStyle", "IntervalStyle", "TimeZone"].into_iter().find(|own| own.eq_ignore_ascii_case(name)).unwrap_or(name)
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

/// In the largest unit of which it is a whole number.
fn show_duration(duration: Duration) -> String {
    const UNITS: [(u128, &str); 5] = [(86_400_000, "d"), (3_600_000, "h"), (60_000, "min"), (1000, "s"), (1, "ms")];
    // Rounding a short one to zero would turn it off.
    let milliseconds = ((duration.as_micros() + 500) / 1000).max(u128::from(!duration.is_zero()));
    let unit = UNITS.into_iter().find(|(size, _)| milliseconds > 0 && milliseconds.is_multiple_of(*size));
    unit.map_or("0".to_owned(), |(size, name)| format!("{}{name}", milliseconds / size))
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
