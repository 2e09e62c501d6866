//! Options that users give as text, in a `WITH (...)` or a `SET`, read as the types that they stand for.

use std::fmt::Display;
use std::ops::RangeInclusive;
use std::str::FromStr;

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use crate::{Code, Error, Result};

/// Names and their values. Of two options of one name, the first counts.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(transparent)]
pub struct OptionList(pub Vec<(String, String)>);

impl OptionList {
    pub fn text(&self, name: &str) -> Option<&str> {
        self.0.iter().find(|(given, _)| given == name).map(|(_, value)| value.as_str())
    }

    pub fn number<T: FromStr + PartialOrd + Display>(&self, name: &str, range: RangeInclusive<T>) -> Result<Option<T>> {
        self.text(name).map(|text| parse_number(name, text, range)).transpose()
    }

    pub fn choice<T: Copy>(&self, name: &str, choices: &[(&str, T)]) -> Result<Option<T>> {
        self.text(name).map(|text| parse_choice(name, text, choices)).transpose()
    }

    pub fn flag(&self, name: &str) -> Result<Option<bool>> {
        self.text(name).map(|text| parse_flag(name, text)).transpose()
    }

    /// Those with one of these names.
    pub fn only(&self, names: &[&str]) -> OptionList {
        OptionList(self.0.iter().filter(|(name, _)| names.contains(&name.as_str())).cloned().collect())
    }

    /// These, and then the others where these are silent.
    pub fn or(&self, others: &OptionList) -> OptionList {
        OptionList(self.0.iter().chain(&others.0).unique_by(|(name, _)| name).cloned().collect())
    }

    /// `owner` is what a message calls the statement or the model that takes the `known` options.
    pub fn refuse_unknown(&self, owner: &str, known: &[&str]) -> Result<()> {
        let Some((name, _)) = self.0.iter().find(|(name, _)| !known.contains(&name.as_str())) else { return Ok(()) };
        let hint = match known {
            [] => "It takes none.".to_owned(),
            _ => format!("Its options are {}.", known.join(", ")),
        };
        let error = Code::INVALID_PARAMETER_VALUE.error(format!("{owner} has no option \"{name}\""));
        Err(error.with_hint(hint).suggest(name, known))
    }
}

pub fn parse_number<T: FromStr + PartialOrd + Display>(name: &str, text: &str, range: RangeInclusive<T>) -> Result<T> {
    text.trim().parse().ok().filter(|number| range.contains(number)).ok_or_else(|| {
        let kind = if "0.5".parse::<T>().is_ok() { "a number" } else { "an integer" };
        invalid(name, &format!("{kind} from {} to {}", range.start(), range.end()), text)
    })
}

pub fn parse_choice<T: Copy>(name: &str, text: &str, choices: &[(&str, T)]) -> Result<T> {
    let chosen = choices.iter().find(|(word, _)| word.eq_ignore_ascii_case(text.trim()));
    let words = || choices.iter().map(|(word, _)| format!("'{word}'")).join(" or ");
    chosen.map(|(_, value)| *value).ok_or_else(|| invalid(name, &words(), text))
}

pub fn parse_flag(name: &str, text: &str) -> Result<bool> {
    parse_boolean(text).ok_or_else(|| invalid(name, "true or false", text))
}

pub fn parse_boolean(text: &str) -> Option<bool> {
    match text.to_ascii_lowercase().as_str() {
        "true" | "t" | "yes" | "y" | "on" | "1" => Some(true),
        "false" | "f" | "no" | "n" | "off" | "0" => Some(false),
        _ => None,
    }
}

fn invalid(name: &str, wanted: &str, text: &str) -> Error {
    Code::INVALID_PARAMETER_VALUE.error(format!("{name} must be {wanted}, not {text}"))
}
