//! Retention deletes every completed instance once its period has passed, and nothing else.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use dormouse::store::backend::{Key, Row};
use dormouse::store::{InstanceId, Target, Uid};
use dormouse::{Filter, Timestamp, millis, secs};
use tokio::time::sleep;

use crate::calm::patiently;
use crate::world::{LEASE, Verdict, World, chance, ensure, span};

const DELETES_ONLY_EXPIRED: &str = "retention deletes only what completed a period ago";

/// What is known about deletions.
#[derive(Default)]
pub(crate) struct Deletions {
    /// The shortest retention period that has been set.
    period: Option<Duration>,
    /// The latest time that the clock has shown.
    pub(crate) latest_time: Timestamp,
    requested_keys: BTreeSet<Key>,
    requested_ids: BTreeSet<InstanceId>,
    /// The instances that retention has deleted.
    expired: BTreeMap<Key, InstanceId>,
}

/// A uid begins with its row's key.
fn get_key(uid: Uid) -> Key {
    Key((u128::from_be_bytes(uid.to_bytes()) >> 64) as i64)
}

impl Deletions {
    pub(crate) fn record_request(&mut self, target: &Target) {
        match target.uid {
            Some(uid) => self.requested_keys.insert(get_key(uid)),
            None => self.requested_ids.insert(target.id.clone()),
        };
    }

    pub(crate) fn has_retention(&self) -> bool {
        self.period.is_some()
    }

    pub(crate) fn is_expired(&self, target: &Target) -> bool {
        match target.uid {
            Some(uid) => self.expired.contains_key(&get_key(uid)),
            None => self.expired.values().any(|id| *id == target.id),
        }
    }

    pub(crate) fn check_deletion(&mut self, world: &World, row: &Row) -> Verdict {
        if self.requested_keys.contains(&row.key) || self.requested_ids.contains(&row.id) {
            return Ok(());
        }
        let latest_time = self.latest_time.max(world.auditor.store().clock().now());
        let is_expired = self.period.is_some_and(|period| row.updated_at + period < latest_time);
        ensure!(is_expired && row.status.is_completed(), DELETES_ONLY_EXPIRED, "{row:?} at {latest_time}");
        world.count("expiry");
        self.expired.insert(row.key, row.id.clone());
        Ok(())
    }
}

async fn set_period(world: &World, period: Duration) -> Verdict {
    world.log(format_args!("retention is set to {period:?}"));
    {
        let shortest = &mut world.witness().deletions.period;
        *shortest = Some(shortest.map_or(period, |earlier| earlier.min(period)));
    }
    Ok(world.auditor.store().instances().set_retention(Some(period)).await?)
}

/// Turns retention on for some seeds, so that it runs beside the faults.
pub(crate) async fn enable_at_random(world: &World) -> Verdict {
    if chance(0.25) { set_period(world, millis(1) + span(secs(3))).await } else { Ok(()) }
}

/// Turns retention off, and waits for any deletion that is in flight.
pub(crate) async fn disable(world: &World) -> Verdict {
    if world.witness().deletions.period.is_some() {
        world.auditor.store().instances().set_retention(None).await?;
        sleep(LEASE * 8).await;
    }
    Ok(())
}

/// Once every instance has completed, retention empties the store.
pub(crate) async fn expire_everything(world: &World) -> Verdict {
    // An instance that completed while the clock was ahead expires that much later.
    if world.has_clock_steps || world.witness().deletions.period.is_none() {
        return Ok(());
    }
    set_period(world, secs(1)).await?;
    patiently(async || {
        let remaining_count = world.auditor.count(&Filter::default()).await?;
        ensure!(remaining_count == 0, "retention deletes all that has expired", "{remaining_count} remain");
        Ok(())
    })
    .await
}
