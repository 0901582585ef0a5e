//! The binary encoding of stored structures: a format byte, then [postcard](https://postcard.jamesmunns.com).
//!
//! Postcard writes no field names. A stored type may gain enum variants at the end; any other change needs a new
//! format byte and a decoder for the old one. Older code reports either as [`StoreError::NewerFormat`].

use bytes::Bytes;
use serde::{Deserialize, Deserializer, Serialize};

use crate::{Result, StoreError};

const FORMAT: u8 = 1;

/// Stands for a patch in [`Update::needs_patch`](crate::Update::needs_patch), so that an instance which needs data of a
/// newer format is left to other hosts.
pub const NEWER_FORMAT_PATCH: &str = "(newer storage format)";

/// Encodes a stored structure.
pub fn encode<T: Serialize + ?Sized>(value: &T) -> Bytes {
    let mut bytes = Vec::with_capacity(128);
    bytes.push(FORMAT);
    append(&mut bytes, value);
    bytes.into()
}

/// Decodes what [`encode`] wrote. `what` names the data in an error.
pub fn decode<'a, T: Deserialize<'a>>(what: &str, bytes: &'a [u8]) -> Result<T> {
    decode_start(what, bytes).map(|(value, _)| value)
}

/// The same, with whatever has been [appended](append) to it.
pub(crate) fn decode_start<'a, T: Deserialize<'a>>(what: &str, bytes: &'a [u8]) -> Result<(T, &'a [u8])> {
    match bytes.split_first() {
        Some((&FORMAT, rest)) => postcard::take_from_bytes(rest).map_err(|error| classify_error(what, error)),
        Some((&format, _)) if format > FORMAT => Err(StoreError::NewerFormat(what.into())),
        Some((format, _)) => Err(damaged(what, format_args!("its format, {format}, does not exist"))),
        None => Err(damaged(what, "it is empty")),
    }
}

/// The error for bytes that match their checksum, but cannot be decoded.
pub(crate) fn classify_error(what: &str, error: postcard::Error) -> StoreError {
    match error {
        // This is how serde's "unknown variant index" arrives.
        postcard::Error::SerdeDeCustom => StoreError::NewerFormat(what.into()),
        error => damaged(what, error),
    }
}

/// Decodes a final field that format 1 stores lack. Adding one needs a migration that excludes older code, which
/// would drop the field when it writes the value again.
pub fn decode_final_field<'de, T: Deserialize<'de> + Default, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<T, D::Error> {
    Ok(T::deserialize(deserializer).unwrap_or_default())
}

/// Appends a value with no format byte, as part of something that has one.
pub(crate) fn append<T: Serialize + ?Sized>(bytes: &mut Vec<u8>, value: &T) {
    postcard::to_io(value, bytes).expect("stored types have known lengths, and writing to memory does not fail");
}

pub(crate) fn damaged(what: &str, cause: impl std::fmt::Display) -> StoreError {
    StoreError::Damaged(format!("{what} cannot be decoded: {cause}"))
}
