//! An instance's history.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::{Command, InstanceId, Name, Repair, Timestamp};

/// One thing that happened to an instance.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Record {
    /// Its place among the instance's records. The first is 0.
    pub number: u64,
    /// When it happened.
    pub at: Timestamp,
    /// What happened.
    pub body: RecordBody,
}

/// Who wrote a record, and what it says.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum RecordBody {
    /// The runtime's own bytes.
    Runtime(Bytes),
    /// Something that the store saw.
    Note(Note),
}

/// A record that the store writes itself.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Note {
    /// A command took effect.
    Command(Command),
    /// The instance was suspended by its host or by the store.
    Suspended {
        /// Why.
        reason: String,
    },
    /// Its host died while it was running.
    HostDied,
    /// A signal that the instance sent could not be delivered.
    Undelivered {
        /// The signal.
        name: Name,
        /// Whom it was for.
        to: InstanceId,
        /// Why not.
        cause: String,
    },
    /// An operator answered a step.
    Resolved(Repair),
    /// The instance began as a fork of this one.
    ForkedFrom(InstanceId, Repair),
    /// This instance began as a fork of it. Only this comes after an instance's end.
    ForkedInto(InstanceId, Repair),
}
