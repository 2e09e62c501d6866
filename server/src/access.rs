//! Who may connect. There are two logins: `reader`, and the owner, who goes by any other name.

use std::path::Path;

use marginalia_base::{Code, Result};
use marginalia_database::Role;
use subtle::ConstantTimeEq;

pub const READER: &str = "reader";
pub const PASSWORD_VARIABLE: &str = "MARGINALIA_PASSWORD";
const READER_PASSWORD_VARIABLE: &str = "MARGINALIA_READER_PASSWORD";

/// It has no `Debug`, so that it cannot be logged.
pub struct Passwords {
    owner: String,
    reader: Option<String>,
}

impl Passwords {
    /// `None` if the operator set no password, so that anyone who can connect is trusted.
    pub fn read(owner_file: Option<&Path>, reader_file: Option<&Path>) -> Result<Option<Self>> {
        let refuse = |message| Err(Code::INVALID_PARAMETER_VALUE.error(message));
        match (password(owner_file, PASSWORD_VARIABLE)?, password(reader_file, READER_PASSWORD_VARIABLE)?) {
            (None, None) => Ok(None),
            (None, Some(_)) => refuse("a password for reader protects nothing unless the owner has one too"),
            (Some(owner), Some(reader)) if owner == reader => refuse("reader must not have the owner's password"),
            (Some(owner), reader) => Ok(Some(Passwords { owner, reader })),
        }
    }

    pub fn of(&self, role: Role) -> Option<&str> {
        match role {
            Role::Owner => Some(&self.owner),
            Role::Reader => self.reader.as_deref(),
        }
    }

    pub fn admit(&self, role: Role, attempt: &[u8]) -> bool {
        self.of(role).is_some_and(|password| password.as_bytes().ct_eq(attempt).into())
    }
}

pub fn role_of(user: &str) -> Role {
    if user == READER { Role::Reader } else { Role::Owner }
}

/// The first line of the file if one is named, or else the environment variable.
pub fn password(file: Option<&Path>, variable: &str) -> Result<Option<String>> {
    let Some(file) = file else {
        return Ok(std::env::var(variable).ok().filter(|password| !password.is_empty()));
    };
    let text = std::fs::read_to_string(file)
        .map_err(|error| Code::IO_ERROR.error(format!("cannot read a password from {}: {error}", file.display())))?;
    match text.trim_start_matches('\u{feff}').lines().next() {
        Some(line) if !line.is_empty() => Ok(Some(line.to_owned())),
        _ => {
            Err(Code::INVALID_PARAMETER_VALUE.error(format!("the first line of {} holds no password", file.display())))
        }
    }
}
