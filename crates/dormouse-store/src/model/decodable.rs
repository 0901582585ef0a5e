//! Checks that JSON text can be decoded. Raw JSON is only checked against the grammar, which allows more than decoders do.

use std::fmt;

use serde::de::{Deserialize, Deserializer, Error, MapAccess, SeqAccess, Visitor};

use crate::{Result, StoreError};

/// `serde_json::Value` treats an object whose first key has this prefix as one of its own internal types.
const RESERVED_KEY_PREFIX: &str = "$serde_json::private::";

/// Rejects JSON that would not decode as a `serde_json::Value`, without allocating that value.
pub(super) fn check_json(json: &[u8]) -> Result<()> {
    serde_json::from_slice::<Node>(json).map(drop).map_err(|error| {
        let cause = error.to_string();
        let advice = match () {
            () if cause.contains("hex escape") => {
                "; a string has an unpaired surrogate such as `\\ud83d`, so complete the pair or remove it"
            }
            () if cause.contains("out of range") => "; a 64-bit float cannot hold this number, so write it as a string",
            () => "",
        };
        StoreError::Invalid(format!("no workflow could decode this JSON: {cause}{advice}"))
    })
}

/// Any JSON value that has been decoded and discarded.
#[derive(Default)]
struct Node {
    is_reserved_key: bool,
}

impl<'de> Deserialize<'de> for Node {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self::default())
    }
}

impl<'de> Visitor<'de> for Node {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("any JSON value")
    }

    fn visit_unit<E>(self) -> Result<Self, E> {
        Ok(self)
    }

    fn visit_bool<E>(self, _: bool) -> Result<Self, E> {
        Ok(self)
    }

    fn visit_i64<E>(self, _: i64) -> Result<Self, E> {
        Ok(self)
    }

    fn visit_u64<E>(self, _: u64) -> Result<Self, E> {
        Ok(self)
    }

    fn visit_f64<E>(self, _: f64) -> Result<Self, E> {
        Ok(self)
    }

    fn visit_str<E>(self, text: &str) -> Result<Self, E> {
        Ok(Self { is_reserved_key: text.starts_with(RESERVED_KEY_PREFIX) })
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut elements: A) -> Result<Self, A::Error> {
        while elements.next_element::<Self>()?.is_some() {}
        Ok(self)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Self, A::Error> {
        while let Some((key, _)) = entries.next_entry::<Self, Self>()? {
            if key.is_reserved_key {
                return Err(A::Error::custom(format_args!("a key starts with the reserved `{RESERVED_KEY_PREFIX}`")));
            }
        }
        Ok(self)
    }
}
