//! Detects steps of the wall clock. The rules for a backward step are in [`crate::rules::clock_step`].

use std::time::Duration;

use bytes::Bytes;

use super::Shared;
use crate::backend::{Column, Condition, Key, Scan, Selection};
use crate::rules::chores::Subject;
use crate::rules::keys::{self, Shared as Kind};
use crate::rules::{Draft, clock_step, owners, queues, schedules};
use crate::{HostInfo, MAX_CLOCK_SKEW, Result, Status, Timestamp};

const PAGE_SIZE: usize = 256;
/// Old marks are deleted once there are this many.
const MAX_MARK_COUNT: usize = 32;
/// The delay before each pass. A write that was timed before the step can commit after the first.
const REBASE_DELAYS: [Duration; 4] =
    [Duration::ZERO, Duration::from_secs(1), Duration::from_secs(4), Duration::from_secs(15)];

impl Shared {
    /// Rebases the store if the clock has stepped back, and deletes the marks that are no longer needed.
    pub(super) async fn check_clock_marks(&self) -> Result<()> {
        let range = keys::shared(Kind::ClockMark).all();
        let marks = self.backend.scan(&Scan::page(range, 16 * PAGE_SIZE)).await?;
        let mut marks = Vec::from_iter(marks.into_iter().map(|mark| mark.key));
        // The clock is read after the marks, or one that was written during a slow read would seem to be ahead.
        let latest_time = marks.last().and_then(|mark| keys::split_time(mark)).map(|(time, _)| time);
        let Some(latest_time) = latest_time else { return Ok(()) };
        let step = latest_time.since(self.clock.now());
        if step > MAX_CLOCK_SKEW {
            tracing::warn!(?step, "the clock has stepped back; stored times are brought back from the future");
            let mut is_complete = false;
            for delay in REBASE_DELAYS {
                self.clock.sleep(delay).await;
                is_complete = self.rebase_store(latest_time).await?;
            }
            let horizon = keys::shared(Kind::ClockMark).time(self.clock.now()).key();
            marks.retain(|mark| is_complete && *mark > horizon);
        } else if marks.len() >= MAX_MARK_COUNT {
            marks.pop();
        } else {
            return Ok(());
        }
        let delete = |draft: &mut Draft, marks: &[Bytes]| {
            marks.iter().for_each(|mark| draft.delete_entry(mark.clone()));
        };
        self.commit_available(0, marks, delete).await.map(drop)
    }

    /// Returns whether nothing had to be skipped.
    async fn rebase_store(&self, stepped_at: Timestamp) -> Result<bool> {
        let hosts: Vec<HostInfo> = self.read_sound(keys::shared(Kind::Owner).all()).await?;
        let leases = self.commit_available(0, hosts, |draft, hosts| {
            hosts.iter().for_each(|host| owners::rebase_lease(draft, host.owner));
        });
        Ok(leases.await?.skipped.is_empty() & self.rebase_instances().await? & self.rebase_timers(stepped_at).await?)
    }

    async fn rebase_instances(&self) -> Result<bool> {
        let mut is_complete = true;
        for status in Status::ALL.into_iter().filter(|status| !status.is_completed()) {
            let mut cursor = Key(i64::MAX);
            loop {
                let in_future = Selection::by(Column::Status, [status.code()])
                    .and(Condition::Below(Column::Key, cursor.0))
                    .and(Condition::AtLeast(Column::UpdatedAt, (self.clock.now() + MAX_CLOCK_SKEW).as_micros()));
                let rows = self.backend.select(&in_future.limit(PAGE_SIZE)).await?;
                let Some(last) = rows.last() else { break };
                cursor = last.key;
                let keys = rows.iter().map(|row| row.key).collect();
                is_complete &= self.commit_available(0, keys, clock_step::rewrite_instances).await?.skipped.is_empty();
            }
        }
        Ok(is_complete)
    }

    /// Rebases each schedule and step queue that waits for a time.
    async fn rebase_timers(&self, stepped_at: Timestamp) -> Result<bool> {
        let mut is_complete = true;
        let mut range = keys::shared(Kind::Chore).time(self.clock.now()).key()..keys::shared(Kind::Chore).all().end;
        loop {
            let page = self.backend.scan(&Scan::page(range.clone(), PAGE_SIZE)).await?;
            let Some(last) = page.last() else { return Ok(is_complete) };
            range.start = keys::after(&last.key);
            let timers = page.iter().filter_map(|entry| self.decode_timer(entry)).collect();
            let rebased = self.commit_available(0, timers, move |draft, timers| {
                timers.iter().for_each(|timer| match timer.subject {
                    Subject::Schedule => schedules::rebase_schedule(draft, timer, stepped_at),
                    Subject::Queue => queues::rebase_queue(draft, timer),
                });
            });
            is_complete &= rebased.await?.skipped.is_empty();
        }
    }
}
