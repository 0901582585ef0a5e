//! Results that the workflow's own code produces: a scope's end, a loop's next iteration, `now`, `send` and the like.
//!
//! They take no store time, so they are delivered before any message, deadline or step result. A scope around a wait
//! then cannot change the winner of a race. Their order is that of their operations, which a reload reproduces.

use std::collections::BTreeSet;
use std::time::Duration;

use dormouse_store::Timestamp;
use rustc_hash::FxHashMap;
use tokio::time::Instant;

use super::record::OpId;

/// A loop that awaits nothing else must not block its timeout indefinitely. After `BUDGET_COUNT` consecutive immediate
/// results, and `BUDGET_DURATION` more, the pending ones are ordered at the current time.
const BUDGET_COUNT: usize = 256;
const BUDGET_DURATION: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct ImmediateResults {
    pending: BTreeSet<OpId>,
    /// The results that exceeded the budget, and the time at which each is ordered.
    deferred: FxHashMap<OpId, Timestamp>,
    consecutive_count: usize,
    budget_end: Option<Instant>,
}

impl ImmediateResults {
    pub(super) fn insert(&mut self, op: OpId) {
        if !self.deferred.contains_key(&op) {
            self.pending.insert(op);
        }
    }

    /// Returns the time at which the result is ordered, if it was deferred.
    pub(super) fn remove(&mut self, op: OpId) -> Option<Timestamp> {
        self.pending.remove(&op);
        self.deferred.remove(&op)
    }

    pub(super) fn get_first(&self) -> Option<OpId> {
        self.pending.first().copied()
    }

    /// Call before the result of `op` is removed, whether it is immediate or not.
    pub(super) fn count_delivery(&mut self, op: OpId) {
        if !self.pending.contains(&op) {
            return self.reset_budget();
        }
        self.consecutive_count += 1;
        if self.consecutive_count == BUDGET_COUNT {
            self.budget_end = Some(Instant::now() + BUDGET_DURATION);
        }
    }

    pub(super) fn reset_budget(&mut self) {
        (self.consecutive_count, self.budget_end) = (0, None);
    }

    /// Returns the results that the caller must now order at `at`.
    pub(super) fn defer_if_over_budget(&mut self, at: Timestamp) -> BTreeSet<OpId> {
        if self.budget_end.is_none_or(|end| Instant::now() < end) {
            return BTreeSet::new();
        }
        self.reset_budget();
        self.deferred.extend(self.pending.iter().map(|op| (*op, at)));
        std::mem::take(&mut self.pending)
    }
}
