//! Where an instance is in its life.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::{Name, StoreError};

/// Where an instance is in its life.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    /// It has work to do now.
    Executing = 0,
    /// It waits for a timer, a signal or a child.
    Idle = 1,
    /// It is stopped until an operator resumes it.
    Suspended = 2,
    /// It returned a value.
    Succeeded = 3,
    /// It returned an error.
    Failed = 4,
    /// It was cancelled, and has wound down.
    Cancelled = 5,
    /// It was ended at once.
    Terminated = 6,
}

impl Status {
    /// Every status, in the order of their codes.
    pub const ALL: [Self; 7] = [
        Self::Executing,
        Self::Idle,
        Self::Suspended,
        Self::Succeeded,
        Self::Failed,
        Self::Cancelled,
        Self::Terminated,
    ];
    /// The four ways to end.
    pub const COMPLETED: [Self; 4] = [Self::Succeeded, Self::Failed, Self::Cancelled, Self::Terminated];

    /// Whether the instance has ended.
    pub fn is_completed(self) -> bool {
        Self::COMPLETED.contains(&self)
    }

    /// The name in lower case.
    pub fn as_str(self) -> &'static str {
        ["executing", "idle", "suspended", "succeeded", "failed", "cancelled", "terminated"][self as usize]
    }

    /// The number that a backend stores.
    pub fn code(self) -> i64 {
        self as i64
    }

    /// The status that a stored number stands for.
    pub fn from_code(code: i64) -> Result<Self, StoreError> {
        let known = Self::ALL.into_iter().find(|status| status.code() == code);
        known.ok_or_else(|| StoreError::Damaged(format!("{code} is not a status")))
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

/// Reads a name in any letter case.
impl FromStr for Status {
    type Err = StoreError;

    fn from_str(text: &str) -> Result<Self, StoreError> {
        Name::choose(text, "a status", Self::ALL.map(|status| (status.as_str(), status)))
    }
}
