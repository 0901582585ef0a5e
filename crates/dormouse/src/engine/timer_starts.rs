//! The start times of the open timers that count a duration. One in the future shows that the clock has stepped back.
//!
//! A timer whose start is further ahead than its duration is restarted. The step may have been the mistake, so the
//! earlier start applies again as soon as the clock is back at it. A corrected step thus ends no timer early, and one
//! that lasts makes none wait for more than twice its duration.

use std::collections::BTreeMap;
use std::time::Duration;

use dormouse_store::{MAX_CLOCK_SKEW, Timestamp};
use serde::{Deserialize, Serialize};

use super::record::OpId;

#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct TimerStarts {
    timers: BTreeMap<OpId, Timer>,
    /// While the clock is between these two, no start changes, so the timers are searched only after a step.
    latest_start: Option<Timestamp>,
    earliest_replaced_start: Option<Timestamp>,
}

#[derive(Debug, Serialize, Deserialize)]
struct Timer {
    started_at: Timestamp,
    duration: Duration,
    /// The starts that restarts have replaced, latest first.
    replaced_starts: Vec<Timestamp>,
}

impl TimerStarts {
    pub(crate) fn insert(&mut self, op: OpId, started_at: Timestamp, deadline: Timestamp) {
        self.timers.insert(op, Timer { started_at, duration: deadline.since(started_at), replaced_starts: Vec::new() });
        self.latest_start = self.latest_start.max(Some(started_at));
    }

    pub(crate) fn remove(&mut self, op: OpId) {
        self.timers.remove(&op);
    }

    /// An upper bound.
    pub(crate) fn get_latest_start(&self) -> Option<Timestamp> {
        self.latest_start
    }

    /// Changes the start of `op`'s timer to the one that gives `deadline`.
    pub(crate) fn set_deadline(&mut self, op: OpId, deadline: Timestamp) {
        let Some(timer) = self.timers.get_mut(&op) else { return };
        let started_at = deadline - timer.duration;
        timer.replaced_starts.push(std::mem::replace(&mut timer.started_at, started_at));
        timer.replaced_starts.retain(|replaced| *replaced > started_at);
        self.latest_start = self.latest_start.max(Some(started_at));
        self.earliest_replaced_start = timer.replaced_starts.iter().copied().chain(self.earliest_replaced_start).min();
    }

    /// The timers that need a new deadline because of a clock step, with that deadline.
    pub(crate) fn find_new_deadlines(&mut self, now: Timestamp) -> Vec<(OpId, Timestamp)> {
        let limit = now + MAX_CLOCK_SKEW;
        if self.latest_start <= Some(limit) && self.earliest_replaced_start.is_none_or(|start| start > limit) {
            return Vec::new();
        }
        let replaced_starts = self.timers.values().flat_map(|timer| timer.replaced_starts.iter().copied());
        self.earliest_replaced_start = replaced_starts.filter(|start| *start > limit).min();
        self.latest_start = Some(limit);
        let find_deadline = |timer: &Timer| {
            let restored_start = timer.replaced_starts.iter().copied().find(|start| *start <= limit);
            let start = restored_start.or((timer.started_at > limit + timer.duration).then_some(now))?;
            Some(start + timer.duration)
        };
        self.timers.iter().filter_map(|(op, timer)| Some((*op, find_deadline(timer)?))).collect()
    }
}
