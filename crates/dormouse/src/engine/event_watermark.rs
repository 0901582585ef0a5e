//! Tracks the time up to which every event of the awaited topics is known to be in the inbox.
//!
//! An event is committed first and fanned out later, so a save alone does not show that none precedes a result. That
//! takes two requests. A *fence* is a save that subscribes to the topics and waits for their publishers' commits. A
//! read of the fan-out then finds the committed events that have not arrived. While one of those precedes the result,
//! the instance is idle, and the event's arrival wakes it.

use std::collections::BTreeSet;
use std::time::Duration;

use dormouse_store::{Timestamp, Topic};

/// How often a blocked instance reads the fan-out again. An event does not wake it if its inbox is full, or if it has
/// already received the event through another topic.
const RETRY_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct EventWatermark {
    /// The topics of the last fence. A subscription outlasts its waits, so a loop does not need one per iteration.
    topics: BTreeSet<Topic>,
    is_fence_requested: bool,
    /// Every event of `topics` that is earlier than this is committed.
    fenced_at: Option<Timestamp>,
    /// The result of the last read since the fence.
    status: Option<Status>,
    is_blocked: bool,
}

#[derive(Clone, Copy)]
struct Status {
    oldest_pending_at: Option<Timestamp>,
    /// `None` once a message has arrived, which may be the pending event.
    read_at: Option<Timestamp>,
}

pub(super) enum EventCheck {
    Passed,
    NeedsFence,
    NeedsRead,
    Blocked,
}

impl EventWatermark {
    /// Call when the first wait for `topic` begins.
    pub(super) fn add_topic(&mut self, topic: &Topic) {
        if !self.topics.contains(topic) {
            *self = Self::default();
        }
    }

    /// Whether a result with the store time `at` can be delivered.
    pub(super) fn check(&mut self, at: Timestamp, now: Timestamp) -> EventCheck {
        if self.fenced_at < Some(at) {
            return EventCheck::NeedsFence;
        }
        let Some(status) = self.status else { return EventCheck::NeedsRead };
        if status.oldest_pending_at.is_none_or(|pending_at| at < pending_at) {
            return EventCheck::Passed;
        }
        self.is_blocked = status.read_at.is_some_and(|read_at| (read_at..read_at + RETRY_INTERVAL).contains(&now));
        if self.is_blocked { EventCheck::Blocked } else { EventCheck::NeedsRead }
    }

    pub(super) fn request_fence(&mut self, topics: &[Topic]) {
        *self = Self { topics: topics.iter().cloned().collect(), is_fence_requested: true, ..Self::default() };
    }

    pub(super) fn confirm_save(&mut self, saved_at: Timestamp) {
        // The minimum matters only after the clock has stepped back.
        let is_fence = std::mem::take(&mut self.is_fence_requested);
        self.fenced_at = if is_fence { Some(saved_at) } else { self.fenced_at.min(Some(saved_at)) };
    }

    pub(super) fn get_topics(&self) -> Vec<Topic> {
        self.topics.iter().cloned().collect()
    }

    pub(super) fn apply_status(&mut self, oldest_pending_at: Option<Timestamp>, now: Timestamp) {
        self.status = Some(Status { oldest_pending_at, read_at: Some(now) });
    }

    pub(super) fn expire_status(&mut self) {
        self.status.iter_mut().for_each(|status| status.read_at = None);
    }

    /// When to check again, if the last check returned [`EventCheck::Blocked`].
    pub(super) fn get_retry_time(&self) -> Option<Timestamp> {
        Some(self.status.filter(|_| self.is_blocked)?.read_at? + RETRY_INTERVAL)
    }

    pub(super) fn unblock(&mut self) {
        self.is_blocked = false;
    }
}
