//! An operator's changes to an instance's records. The runtime works them out, and the store applies them.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::{InstanceId, Name, RequestId, Target, Timestamp};

/// Who repaired an instance, at which step, and why.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Repair {
    /// The step.
    pub step: Name,
    /// Why.
    pub reason: Option<String>,
    /// Who asked.
    pub sender: Option<String>,
}

/// Changes to what a runtime has stored for one instance.
#[derive(Debug, Clone, Default)]
pub struct Edit {
    /// Records to append, with the time of each.
    pub records: Vec<(Timestamp, Bytes)>,
    /// Completed scopes to store, or with `None` to remove.
    pub scopes: Vec<(u64, Option<Bytes>)>,
    /// Events that those records have taken, which must not reach the instance again.
    pub heard: Vec<crate::EventId>,
}

impl Edit {
    pub(crate) fn weight(&self) -> usize {
        let scopes = self.scopes.iter().flat_map(|(_, scope)| scope);
        self.records.iter().map(|(_, record)| record).chain(scopes).map(Bytes::len).sum()
    }
}

/// A request to change a suspended instance that nobody holds, and resume it.
#[derive(Debug, Clone)]
pub struct Resolve {
    /// Sending the same request again changes nothing more.
    pub request: RequestId,
    /// The instance.
    pub target: Target,
    /// The number after its last record, when the edit was worked out.
    pub seen: u64,
    /// For its history.
    pub repair: Repair,
    /// What changes.
    pub edit: Edit,
}

/// A request for a new instance with a completed one's workflow, input and attributes, and some of its records.
#[derive(Debug, Clone)]
pub struct Fork {
    /// Sending the same request again changes nothing more.
    pub request: RequestId,
    /// The completed instance.
    pub source: Target,
    /// The number after its last record, when the edits were worked out.
    pub seen: u64,
    /// For both histories.
    pub repair: Repair,
    /// The new instance's id.
    pub id: InstanceId,
    /// What the new instance begins with.
    pub kept: Edit,
    /// What changes in the source, in the same commit.
    pub given_up: Edit,
}

/// Whether a [`Resolve`] or a [`Fork`] was applied.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[must_use]
pub enum Repaired {
    /// It was.
    Done,
    /// The instance is not as it was read, so nothing was changed. Read it again.
    Stale,
}
