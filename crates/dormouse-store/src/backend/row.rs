//! The rows that a backend stores.

use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::clock::MAX_CLOCK_SKEW;
use crate::{InstanceId, Name, OwnerId, Status, Timestamp};

/// An instance's primary key: its creation time, and some bits to tell apart those of one microsecond. So key order is
/// creation order, and a range of creation times needs no index of its own.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Key(pub i64);

impl Key {
    pub(crate) const TIEBREAK_BITS: u32 = 11;
    /// The start of 2020. Keys tell the time for 142 years either side of it.
    const EPOCH_MICROS: i64 = 1_577_836_800_000_000;
    /// Leaves room to count on from a clock that is out of range.
    const REACH_MICROS: i64 = (i64::MAX >> Self::TIEBREAK_BITS) - (1 << 32);

    /// The lowest key of an instance created at `time`.
    pub(crate) fn first_at(time: Timestamp) -> Self {
        let micros = (time.as_micros() - Self::EPOCH_MICROS).clamp(-Self::REACH_MICROS, Self::REACH_MICROS);
        Self(micros << Self::TIEBREAK_BITS)
    }

    pub(crate) fn created_at(self) -> Timestamp {
        Timestamp::from_micros((self.0 >> Self::TIEBREAK_BITS) + Self::EPOCH_MICROS)
    }

    /// Whether only a clock step explains that it is above `other`.
    pub(crate) fn is_far_after(self, other: Self) -> bool {
        self.0.saturating_sub(other.0) >> Self::TIEBREAK_BITS > MAX_CLOCK_SKEW.as_micros() as i64
    }

    /// A key for `now` that is above `self`, unless the clock has stepped back since. Processes differ by chance; if
    /// two agree, one's commit conflicts.
    pub(crate) fn next(self, now: Timestamp) -> Self {
        let (first, last) = (Self::first_at(now).0, Self::first_at(now + Duration::from_micros(1)).0);
        // The upper half is left for the others of this microsecond.
        let key = Self(fastrand::i64(first..=first.midpoint(last)));
        if self.is_far_after(key) { key } else { key.max(Self(self.0 + 1)) }
    }
}

/// An instance. Text columns hold no NUL.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Row {
    /// The primary key.
    pub key: Key,
    /// Raised by one at every update.
    pub revision: i64,
    /// Unique.
    pub id: InstanceId,
    /// Indexed, with the key.
    pub workflow: Name,
    /// The workflow's version.
    pub version: i64,
    /// The parent's id. Indexed, with the key.
    pub parent: Option<InstanceId>,
    /// Indexed, with the key.
    pub status: Status,
    /// The owner that holds its lock. Indexed.
    pub holder: Option<OwnerId>,
    /// Which hosts can run it, while it is unheld and will become runnable. Indexed, with `wake_at`.
    pub lane: Option<String>,
    /// When it becomes runnable. Set exactly when `lane` is.
    pub wake_at: Option<Timestamp>,
    /// Its site.
    pub site: Name,
    /// Its application.
    pub application: Name,
    /// The machine that holds it, or held it last.
    pub machine: Option<Name>,
    /// Its current step.
    pub step: Option<Name>,
    /// The start of its latest error.
    pub error: Option<String>,
    /// When it last changed.
    pub updated_at: Timestamp,
    /// Everything else, which only the rules read.
    pub detail: Bytes,
}

/// One attribute of one instance.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct AttributeRow {
    /// The attribute's name.
    pub name: Name,
    /// The instance.
    pub key: Key,
    /// Bytes that sort as the values do.
    pub value: Bytes,
}

/// A key and a value. Keys are at most a few names long, and compare as bytes; a value may be as large as a payload.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Entry {
    /// The key.
    pub key: Bytes,
    /// The value.
    pub value: Bytes,
}
