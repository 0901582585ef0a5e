//! Work that any handle with an owner does for the whole store: freeing dead owners' locks, retention, and
//! forgetting old events and tombstones.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::Shared;
use crate::backend::{Column, Condition, Key, Selection};
use crate::rules::keys::{self, Shared as Kind};
use crate::rules::{Draft, ending, locks, owners};
use crate::{Departure, Filter, HostInfo, OwnerId, Result, Status, Timestamp};

/// Instances freed or deleted in one commit. Small, so that live work is not held up.
const AT_ONCE: usize = 256;

pub(super) async fn run(shared: Arc<Shared>) {
    let read_expiry_time = || shared.memory.lock().read_expiry_time(&shared.clock);
    tokio::join!(
        every_period(&shared, || shared.reap()),
        every_period(&shared, || shared.check_clock_marks()),
        every_period(&shared, || shared.wake_for_unread_signals()),
        every_period(&shared, || shared.expire(read_expiry_time())),
        every_period(&shared, || shared.lapse(read_expiry_time()))
    );
}

async fn every_period<F: Future<Output = Result<()>>>(shared: &Shared, chore: impl Fn() -> F) {
    loop {
        shared.sessions.any().await;
        let period = shared.clock.sleep(shared.options.detection_period);
        if let Err(error) = chore().await {
            tracing::debug!(%error, "upkeep failed; it will be tried again");
        }
        period.await;
    }
}

impl Shared {
    /// Retires the owners that have lapsed or died, and frees every lock that has no live owner.
    pub(super) async fn reap(&self) -> Result<()> {
        // Holders are read first: an owner registers before it holds anything, so none is taken for dead in between.
        let mut suspects = self.backend.holders().await?;
        let hosts: Vec<HostInfo> = self.read_sound(keys::shared(Kind::Owner).all()).await?;
        suspects.retain(|holder| !hosts.iter().any(|host| host.owner == *holder));
        let now = self.clock.lease_time();
        let gone = hosts.iter().map(|host| (host.owner, host.lease_end <= now, self.backend.is_dead(host.owner)));
        let gone = gone.filter(|(_, lapsed, dead)| *lapsed || *dead).map(|(owner, _, dead)| (owner, dead));
        for (owner, is_dead) in gone.chain(suspects.into_iter().map(|owner| (owner, false))).collect::<Vec<_>>() {
            if self.remove_owner(owner, !is_dead).await? {
                // An owner of this handle has only lost its lease: the process is evidently alive.
                let departure = if self.sessions.get(owner).is_ok() { Departure::Orderly } else { Departure::Died };
                self.release_all(owner, departure).await?;
            }
        }
        Ok(())
    }

    /// Says whether the owner is now gone.
    pub(super) async fn remove_owner(&self, owner: OwnerId, only_if_lapsed: bool) -> Result<bool> {
        let remove = move |draft: &mut Draft, _: &[()]| owners::remove(draft, owner, only_if_lapsed);
        let is_gone = self.commit_available(0, vec![()], remove).await?.outputs == [true];
        if is_gone {
            self.backend.forget(owner);
        }
        Ok(is_gone)
    }

    pub(super) async fn release_all(&self, owner: OwnerId, departure: Departure) -> Result<()> {
        let held = self.backend.select(&Selection::by(Column::Holder, [owner.0])).await?;
        // Oldest first, so that they keep their order in their lanes.
        let keys: Vec<_> = held.into_iter().rev().map(|row| row.key).collect();
        for keys in keys.chunks(AT_ONCE).map(<[Key]>::to_vec) {
            // One that is skipped has a holder with no lease, so a later call frees it.
            self.commit_available(0, keys, move |draft, keys| locks::release(draft, owner, keys, departure)).await?;
        }
        Ok(())
    }

    pub(super) async fn retention(&self) -> Result<Option<Duration>> {
        Ok(self.read_all(keys::shared(Kind::Retention).all()).await?.pop())
    }

    /// Whether this handle deletes what has expired. That is left to the oldest host, since one that started during a
    /// forward clock step cannot tell that there is one.
    pub(super) async fn has_oldest_host(&self) -> Result<bool> {
        Ok(self.live_hosts().await?.first().is_some_and(|host| self.sessions.get(host.owner).is_ok()))
    }

    async fn expire(&self, now: Timestamp) -> Result<()> {
        let Some(period) = self.retention().await? else { return Ok(()) };
        if !self.has_oldest_host().await? {
            return Ok(());
        }
        let cutoff = now - period;
        let bounds = Filter::default().completed_before(cutoff).to_base_selection().conditions;
        let mut wasted = Duration::ZERO;
        for status in Status::COMPLETED {
            // What ended before the cutoff was created before it too, and that much is in the index.
            let mut below = Key::first_at(cutoff);
            loop {
                let began = Instant::now();
                let mut expired =
                    Selection::by(Column::Status, [status.code()]).and(Condition::Below(Column::Key, below.0));
                expired.conditions.extend(bounds.iter().cloned());
                let keys: Vec<_> =
                    self.backend.select(&expired.limit(AT_ONCE)).await?.iter().map(|row| row.key).collect();
                if keys.len() < AT_ONCE {
                    wasted += began.elapsed();
                }
                let Some(last) = keys.last() else { break };
                below = *last;
                self.commit_available(0, keys, move |draft, keys| ending::expire(draft, keys, cutoff)).await?;
            }
        }
        // Instances that lived for longer than the period are read every time, so with many the search is made less often.
        tokio::time::sleep((wasted * 100).saturating_sub(self.options.detection_period).min(period)).await;
        Ok(())
    }
}
