//! The checksum that ends each row's detail and each entry's value.
//!
//! SQLite has none of its own and PostgreSQL's are optional, so without this a flipped bit would become a wrong result.

use bytes::Bytes;

use crate::backend::{Entry, Row};
use crate::{Result, StoreError, format};

type Sum = [u8; 4];

/// `place` is in the sum, so that sound bytes under a wrong key are found too.
fn sum(place: &[u8], value: &[u8]) -> Sum {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(place);
    hasher.update(value);
    hasher.finalize().to_le_bytes()
}

fn append(place: &[u8], value: Bytes) -> Bytes {
    let (sum, mut value) = (sum(place, &value), Vec::from(value));
    value.reserve_exact(sum.len());
    value.extend(sum);
    value.into()
}

fn strip(what: &str, place: &[u8], stored: &Bytes) -> Result<Bytes> {
    match stored.split_last_chunk() {
        Some((value, found)) if sum(place, value) == *found => Ok(stored.slice(..value.len())),
        _ => Err(StoreError::Damaged(format!("{what} does not match its checksum"))),
    }
}

impl Entry {
    pub(crate) fn with_checksum(key: Bytes, value: Bytes) -> Self {
        Self { value: append(&key, value), key }
    }

    pub(crate) fn checked_value(&self) -> Result<Bytes> {
        strip("an entry", &self.key, &self.value)
    }

    pub(crate) fn decode<T: serde::de::DeserializeOwned>(&self) -> Result<T> {
        format::decode("an entry", &self.checked_value()?)
    }
}

impl Row {
    pub(crate) fn with_checksum(self) -> Self {
        Self { detail: append(&self.columns(), self.detail), ..self }
    }

    pub(crate) fn checked_detail(&self) -> Result<Bytes> {
        strip("the instance's row", &self.columns(), &self.detail)
    }

    fn columns(&self) -> Bytes {
        let identity = (self.key, self.revision, &self.id, &self.workflow, self.version, &self.parent);
        let standing = (self.status.code(), self.holder, &self.lane, self.wake_at, self.updated_at);
        format::encode(&(identity, standing, &self.site, &self.application, &self.machine, &self.step, &self.error))
    }
}
