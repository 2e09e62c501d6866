//! What a server shows with each request: the secret, and which program it is.

use std::fs::File;
use std::io;
use std::sync::OnceLock;

use marginalia_base::{Code, Result};
use subtle::ConstantTimeEq;
use tonic::Status;
use tonic::codegen::http::{HeaderMap, HeaderValue};
use xxhash_rust::xxh3::Xxh3;

const SECRET: &str = "authorization";
const PROGRAM: &str = "marginalia-program";

#[derive(Clone)]
pub struct Pass {
    secret: Option<HeaderValue>,
    /// Another build may draw other worlds from the same seed.
    program: HeaderValue,
}

impl Pass {
    pub fn new(secret: Option<&str>) -> Result<Self> {
        static HASH: OnceLock<io::Result<u128>> = OnceLock::new();
        let unread = |error| Code::IO_ERROR.error(format!("cannot read this program's own file: {error}"));
        let program = HASH.get_or_init(hash_of_program).as_ref().map_err(unread)?;
        let header = |text: String| HeaderValue::try_from(text).expect("it is hexadecimal");
        let mut secret = secret.map(|secret| header(format!("Bearer {}", hex::encode(secret))));
        secret.iter_mut().for_each(|secret| secret.set_sensitive(true));
        Ok(Pass { secret, program: header(format!("{program:x}")) })
    }

    pub fn has_secret(&self) -> bool {
        self.secret.is_some()
    }

    pub fn show(&self, headers: &mut HeaderMap) {
        if let Some(secret) = &self.secret {
            headers.insert(SECRET, secret.clone());
        }
        headers.insert(PROGRAM, self.program.clone());
    }

    /// That what a server has shown is this pass.
    pub fn check(&self, shown: &HeaderMap) -> Result<(), Status> {
        let shows =
            |name, own: &HeaderValue| shown.get(name).is_some_and(|it| it.as_bytes().ct_eq(own.as_bytes()).into());
        if !self.secret.iter().all(|secret| shows(SECRET, secret)) {
            return Err(Status::unauthenticated("the server lacks the worker's secret"));
        }
        if !shows(PROGRAM, &self.program) {
            return Err(Status::failed_precondition("the server and the worker are different builds"));
        }
        Ok(())
    }
}

fn hash_of_program() -> io::Result<u128> {
    let mut hasher = Xxh3::new();
    io::copy(&mut File::open(std::env::current_exe()?)?, &mut hasher)?;
    Ok(hasher.digest128())
}
