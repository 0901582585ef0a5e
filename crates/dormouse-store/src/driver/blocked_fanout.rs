//! The fan-out while a subscriber is unavailable, as when a foreign transaction has locked its row.
//!
//! The other subscribers get each event ahead of its cursor, which stays at the first unavailable one. An instance
//! records the events that it has received, so it gets none twice if a round is interrupted.

use std::collections::{BTreeSet, HashSet};
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;

use super::Shared;
use super::events::{EVENTS_AT_ONCE as EVENT_PAGE_SIZE, SubscriberPage};
use crate::rules::events::{self, Spread as FanoutPage, Spreading as PendingFanout};
use crate::rules::keys::{self, Shared as Kind};
use crate::{Result, Uid};

/// What one round leaves for the next, so that a long lock does not make each round repeat all earlier ones.
#[derive(Default)]
pub(super) struct BlockedFanout {
    /// A subscriber that misses one event gets no later one, so its events keep their order.
    unavailable: HashSet<Uid>,
    /// The queue keys of the events that only those subscribers lack, or subscriptions of a newer format.
    waiting_events: HashSet<Bytes>,
}

impl Shared {
    /// The last round's state, unless one of its subscribers has become available.
    pub(super) async fn take_blocked_fanout(&self) -> Result<Option<BlockedFanout>> {
        let Some(blocked) = self.blocked_fanout.lock().take() else { return Ok(None) };
        let mut uids = Vec::from_iter(blocked.unavailable.iter().copied());
        uids.sort_unstable_by_key(|uid| uid.key);
        let probe = self.commit_available(0, uids, |draft, uids| {
            for uid in uids {
                draft.by_uid(*uid).into_iter().for_each(|instance| drop(draft.put(Arc::unwrap_or_clone(instance))));
            }
        });
        Ok(probe.await?.outputs.is_empty().then_some(blocked))
    }

    pub(super) async fn fan_out_to_available(
        &self,
        mut pending: Range<Bytes>,
        mut blocked: BlockedFanout,
    ) -> Result<()> {
        let earlier_events = std::mem::take(&mut blocked.waiting_events);
        loop {
            let page = self.read_decodable::<PendingFanout>(pending.clone(), EVENT_PAGE_SIZE).await?;
            let Some((last, _)) = page.last() else { break };
            pending.start = keys::after(last);
            for (queue_key, fanout) in page {
                if let Some(queue_key) = earlier_events.get(&queue_key) {
                    blocked.waiting_events.insert(queue_key.clone());
                    continue;
                }
                let skipped = self.deliver_to_available(&queue_key, fanout.clone(), &mut blocked.unavailable).await?;
                let (is_waiting, is_unchanged) = (!skipped.is_empty(), fanout.skipped.as_ref() == Some(&skipped));
                if (is_unchanged || self.advance_cursor(queue_key.clone(), fanout, skipped).await?) && is_waiting {
                    blocked.waiting_events.insert(Bytes::copy_from_slice(&queue_key));
                }
            }
        }
        *self.blocked_fanout.lock() =
            (!blocked.unavailable.is_empty() || !blocked.waiting_events.is_empty()).then_some(blocked);
        Ok(())
    }

    /// Returns the sorted keys of the subscribers that did not get the event.
    async fn deliver_to_available(
        &self,
        queue_key: &[u8],
        mut fanout: PendingFanout,
        unavailable: &mut HashSet<Uid>,
    ) -> Result<Vec<Bytes>> {
        let mut skipped_keys = BTreeSet::new();
        loop {
            let SubscriberPage { subscribers, unreadable, next_key } =
                self.read_subscriber_page(queue_key, &fanout).await?;
            let (mut skipped, available): (Vec<_>, Vec<_>) =
                subscribers.into_iter().partition(|(_, uid)| unavailable.contains(uid));
            let (bytes, event) = (fanout.event.data.stored_len() * available.len(), fanout.event.clone());
            let delivery = self.commit_available(bytes, available, move |draft, subscribers| {
                events::deliver_to_subscribers(draft, subscribers, &event);
            });
            skipped.extend(delivery.await?.skipped);
            unavailable.extend(skipped.iter().map(|(_, uid)| *uid));
            skipped_keys.extend(skipped.into_iter().map(|(key, _)| key));
            skipped_keys.extend(unreadable.into_iter().map(|(key, _)| key));
            let Some(next_key) = next_key else { return Ok(Vec::from_iter(skipped_keys)) };
            fanout.from = next_key;
        }
    }

    /// Records that only `skipped_keys` lack the event. With none, the fan-out is complete. Returns whether it committed.
    async fn advance_cursor(&self, queue_key: Bytes, fanout: PendingFanout, skipped_keys: Vec<Bytes>) -> Result<bool> {
        let cursor = skipped_keys.first().cloned();
        let fanout = PendingFanout { skipped: Some(skipped_keys), ..fanout };
        let mut schedules = Vec::new();
        if fanout.from.is_empty() {
            schedules = self.read_sound(keys::shared(Kind::Listener).name(&fanout.event.name).all()).await?;
        }
        let catalogue = if schedules.is_empty() { Vec::new() } else { self.catalogue().await? };
        let page =
            [FanoutPage { entry: queue_key, spreading: fanout, subscribers: Vec::new(), rest: cursor, schedules }];
        let committed = self.commit_available(0, vec![()], move |draft, _| events::spread(draft, &page, &catalogue));
        Ok(committed.await?.skipped.is_empty())
    }
}
