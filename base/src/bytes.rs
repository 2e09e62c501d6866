//! Plain data as bytes, for a file that can be made again or for another process of the same program.

use borsh::{BorshDeserialize, BorshSerialize};

use crate::{Code, Result};

/// It must hold no NaN.
pub fn to_bytes(value: &impl BorshSerialize) -> Vec<u8> {
    borsh::to_vec(value).expect("plain data can be written to memory")
}

pub fn from_bytes<T: BorshDeserialize>(bytes: &[u8]) -> Result<T> {
    borsh::from_slice(bytes).map_err(|error| Code::INTERNAL_ERROR.error(format!("could not decode bytes: {error}")))
}
