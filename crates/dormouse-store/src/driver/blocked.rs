//! Requests whose batch timed out on a lock that another transaction holds.
//!
//! The database does not say which request needed the lock, so the batch is bisected between other commits. The
//! requests that remain blocked on their own are retried with back-off.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use tokio::time::Instant;

/// The least lock timeout of a batch. Another host's commit releases its locks well within it.
const NORMAL_LOCK_TIMEOUT: Duration = Duration::from_millis(250);
/// The least lock timeout while a lock is known to be held for long, since every request waits for each timeout.
const SHORT_LOCK_TIMEOUT: Duration = Duration::from_millis(2);
/// Far below a lease, since a renewal may wait behind the batch.
const MAX_LOCK_TIMEOUT: Duration = Duration::from_secs(1);
/// How long after a blocked request's last attempt batches keep the short timeout.
const SHORT_TIMEOUT_WINDOW: Duration = Duration::from_secs(5);
const MIN_RETRY_DELAY: Duration = Duration::from_millis(10);
const MAX_RETRY_DELAY: Duration = Duration::from_secs(1);

pub(super) struct BlockedRequests<T> {
    /// Parts of batches. Most of their requests are not blocked, so they are retried first.
    halves: VecDeque<Vec<T>>,
    /// By retry time and sequence number.
    isolated: BTreeMap<(Instant, u64), T>,
    next_sequence_number: u64,
    /// Keeps retries of isolated requests to a third of the time, however many there are.
    throttled_until: Option<Instant>,
    last_isolated_at: Option<Instant>,
}

impl<T> Default for BlockedRequests<T> {
    fn default() -> Self {
        Self {
            halves: VecDeque::new(),
            isolated: BTreeMap::new(),
            next_sequence_number: 0,
            throttled_until: None,
            last_isolated_at: None,
        }
    }
}

impl<T> BlockedRequests<T> {
    /// Whether a lock has blocked a request of late.
    pub(super) fn is_recently_blocked(&self) -> bool {
        !self.halves.is_empty() || self.last_isolated_at.is_some_and(|at| at.elapsed() < SHORT_TIMEOUT_WINDOW)
    }

    /// `commit_time` is the duration of a small commit, and so roughly how long another host holds a lock.
    pub(super) fn get_lock_timeout(&self, commit_time: Duration) -> Duration {
        match self.is_recently_blocked() {
            true => (commit_time * 2).clamp(SHORT_LOCK_TIMEOUT, NORMAL_LOCK_TIMEOUT),
            false => (commit_time * 10).clamp(NORMAL_LOCK_TIMEOUT, MAX_LOCK_TIMEOUT),
        }
    }

    /// Schedules the halves of a batch of several requests. Without `has_priority` they wait for the bisection of
    /// earlier batches, so that a stream of blocked requests starves no other.
    pub(super) fn split_batch(&mut self, mut batch: Vec<T>, has_priority: bool) {
        let second_half = batch.split_off(batch.len() / 2);
        if has_priority {
            self.halves.push_front(second_half);
            self.halves.push_front(batch);
        } else {
            self.halves.extend([batch, second_half]);
        }
    }

    /// Records that a single request timed out, in an attempt that took `attempt_time`.
    pub(super) fn record_timeout(&mut self, attempt_time: Duration) {
        let now = Instant::now();
        (self.last_isolated_at, self.throttled_until) = (Some(now), Some(now + attempt_time * 2));
    }

    /// Schedules another attempt of a request that has been blocked for `blocked_time`.
    pub(super) fn schedule_retry(&mut self, request: T, blocked_time: Duration) {
        let retry_at = Instant::now() + (blocked_time / 4).clamp(MIN_RETRY_DELAY, MAX_RETRY_DELAY);
        self.next_sequence_number += 1;
        self.isolated.insert((retry_at, self.next_sequence_number), request);
    }

    /// When the first isolated request is due.
    pub(super) fn get_retry_time(&self) -> Option<Instant> {
        self.isolated.first_key_value().and_then(|((retry_at, _), _)| self.throttled_until.max(Some(*retry_at)))
    }

    pub(super) fn take_due_batch(&mut self) -> Option<Vec<T>> {
        self.halves.pop_front().or_else(|| {
            self.get_retry_time().filter(|retry_at| *retry_at <= Instant::now())?;
            self.isolated.pop_first().map(|(_, request)| vec![request])
        })
    }
}
