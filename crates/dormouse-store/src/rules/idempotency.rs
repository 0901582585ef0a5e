//! Tells a repeated signal or event from a different one that reuses its idempotency key.

use serde::{Deserialize, Deserializer, Serialize};
use uuid::Uuid;

use crate::{Name, Payload, Result, StoreError};

/// A digest of a message's data and source.
#[derive(PartialEq, Serialize, Deserialize)]
pub(super) struct Fingerprint([u8; 16]);

impl Fingerprint {
    pub(super) fn compute(data: &Payload, source: Option<&Name>) -> Result<Self> {
        // A name is never empty, so the empty string stands for no source.
        let namespace = Uuid::new_v5(&Uuid::nil(), source.map_or("", Name::as_str).as_bytes());
        Ok(Self(Uuid::new_v5(&namespace, &data.text()?).into_bytes()))
    }

    /// Rejects a message under `key` unless it has this fingerprint.
    pub(super) fn check_match(&self, key: &Name, data: &Payload, source: Option<&Name>) -> Result<()> {
        if *self == Self::compute(data, source)? { Ok(()) } else { Err(StoreError::KeyReused(key.clone())) }
    }
}

/// The entry of a delivered signal's key. Release 0.1.0 stored it empty, with no fingerprint.
pub(super) struct SignalKeyEntry(pub(super) Option<Fingerprint>);

impl<'de> Deserialize<'de> for SignalKeyEntry {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(Self(Fingerprint::deserialize(deserializer).ok()))
    }
}
