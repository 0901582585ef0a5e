//! What things are called.

use std::fmt;
use std::ops::Deref;

use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

use crate::backend::Key;
pub(crate) use crate::random::nonce;
use crate::{Result, StoreError, Timestamp};

macro_rules! text_type {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[serde(transparent)]
        pub struct $name(SmolStr);

        impl $name {
            /// The text.
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl Deref for $name {
            type Target = str;

            fn deref(&self) -> &str {
                &self.0
            }
        }

        impl std::borrow::Borrow<str> for $name {
            fn borrow(&self) -> &str {
                &self.0
            }
        }

        impl From<&str> for $name {
            fn from(text: &str) -> Self {
                Self(text.into())
            }
        }

        impl From<String> for $name {
            fn from(text: String) -> Self {
                Self(text.into())
            }
        }

        impl From<&String> for $name {
            fn from(text: &String) -> Self {
                Self(text.into())
            }
        }

        impl From<&$name> for $name {
            fn from(text: &$name) -> Self {
                text.clone()
            }
        }

        impl PartialEq<&str> for $name {
            fn eq(&self, other: &&str) -> bool {
                self.0 == *other
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    };
}

text_type! {
    /// The id that an instance's starter chose. It can be used again once that instance is deleted.
    InstanceId
}

text_type! {
    /// The name of a workflow, step, signal, attribute, application or machine.
    Name
}

impl Name {
    /// A name from a literal, without copying it.
    pub const fn from_static(name: &'static str) -> Self {
        Self(SmolStr::new_static(name))
    }

    /// The choice that `typed` names, in any letter case. The error says that it is not `what`, and lists the names.
    pub fn choose<T>(typed: &str, what: &str, choices: impl IntoIterator<Item = (&'static str, T)>) -> Result<T> {
        let mut names = Vec::new();
        for (name, choice) in choices {
            if name.eq_ignore_ascii_case(typed.trim()) {
                return Ok(choice);
            }
            names.push(name);
        }
        let suggestion = Self::suggest(typed, names.iter().copied());
        Err(StoreError::Invalid(format!("`{typed}` is not {what}; {suggestion}use one of: {}", names.join(", "))))
    }

    /// "did you mean `x`? ", if one of `known` is close to `typed`. Otherwise nothing.
    pub fn suggest<'a>(typed: &str, known: impl IntoIterator<Item = &'a str>) -> String {
        let typed = typed.to_lowercase();
        let scored = known.into_iter().map(|name| (strsim::jaro(&typed, &name.to_lowercase()), name));
        let best = scored.filter(|(score, _)| *score > 0.8).max_by(|a, b| a.0.total_cmp(&b.0));
        best.map(|(_, name)| format!("did you mean `{name}`? ")).unwrap_or_default()
    }
}

/// Names one instance for ever, so that nothing meant for a deleted instance reaches a new one with its id.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Uid {
    /// The row's key, which is unique among the instances that exist.
    pub(crate) key: Key,
    /// The random part of the request that created it, which sets it apart across time and across stores.
    pub(crate) nonce: u64,
}

impl Uid {
    /// A uid from its bytes.
    pub fn from_bytes(bytes: [u8; 16]) -> Self {
        let number = u128::from_be_bytes(bytes);
        Self { key: Key((number >> 64) as i64), nonce: number as u64 }
    }

    /// Its bytes.
    pub fn to_bytes(self) -> [u8; 16] {
        (u128::from(self.key.0 as u64) << 64 | u128::from(self.nonce)).to_be_bytes()
    }
}

impl fmt::Display for Uid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:032x}", u128::from_be_bytes(self.to_bytes()))
    }
}

impl fmt::Debug for Uid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// Makes a write safe to send again: the store applies each request once, for an hour after it was made.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct RequestId {
    pub(crate) made_at: Timestamp,
    pub(crate) nonce: u64,
}

impl RequestId {
    /// A new id, made at `now` on the store's clock.
    pub fn new(now: Timestamp) -> Self {
        Self { made_at: now, nonce: nonce() }
    }

    /// The id of a [`Create`](crate::Create) that any process can make again from the same `seed`. For as long as its
    /// instance exists, the repeat succeeds and changes nothing.
    pub fn seeded(now: Timestamp, seed: &[u8]) -> Self {
        let (high, low) = uuid::Uuid::new_v5(&uuid::Uuid::NAMESPACE_OID, seed).as_u64_pair();
        Self { made_at: now, nonce: high ^ low }
    }
}

/// One registration of a host. A host that registers again is a new owner.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct OwnerId(pub i64);

impl OwnerId {
    pub(crate) fn random() -> Self {
        Self(nonce() as i64)
    }
}

impl fmt::Display for OwnerId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

impl fmt::Debug for OwnerId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// A workflow's name and version.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct WorkflowKey {
    /// The name.
    pub name: Name,
    /// The version. An instance stays on the one that it started with.
    pub version: u32,
}

impl WorkflowKey {
    /// A name and a version.
    pub fn new(name: impl Into<Name>, version: u32) -> Self {
        Self { name: name.into(), version }
    }
}

/// Prints `order` for the first version, and `order v2` for later ones.
impl fmt::Display for WorkflowKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.version {
            1 => write!(f, "{}", self.name),
            version => write!(f, "{} v{version}", self.name),
        }
    }
}

/// Where an instance's code lives. The management service maps it to a program.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Address {
    /// A group of applications.
    pub site: Name,
    /// One program.
    pub application: Name,
    /// The part of that program which runs the workflow.
    pub service: Name,
}

impl Address {
    /// An address from its three parts.
    pub fn new(site: impl Into<Name>, application: impl Into<Name>, service: impl Into<Name>) -> Self {
        Self { site: site.into(), application: application.into(), service: service.into() }
    }
}

/// A workflow, and the address that runs it: one entry of the store's catalogue.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Offer {
    /// The workflow.
    pub workflow: WorkflowKey,
    /// Where its code lives.
    pub address: Address,
}
