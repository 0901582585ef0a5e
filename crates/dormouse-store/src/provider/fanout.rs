//! The progress of published events towards one subscriber.

use crate::Timestamp;

/// The reply to [`StoreProvider::read_fanout`](crate::StoreProvider::read_fanout).
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct FanoutStatus {
    /// The publication time of the oldest event that has not reached the instance's inbox.
    pub oldest_pending_at: Option<Timestamp>,
    /// Every event that has reached the inbox has a message number below this.
    pub inbox_end: u64,
}
