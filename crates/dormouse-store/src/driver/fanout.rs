//! Finds the events that are committed and have not reached a subscriber's inbox.

use std::ops::Range;

use bytes::Bytes;
use serde::de::DeserializeOwned;

use super::Shared;
use crate::backend::{Entry, Scan};
use crate::rules::events::{self, Spreading as PendingFanout, Subscriber};
use crate::rules::keys;
use crate::{FanoutStatus, Result, StoreError, Timestamp, Topic, Uid};

impl Shared {
    pub(super) async fn read_fanout(&self, uid: Uid, topics: &[Topic]) -> Result<FanoutStatus> {
        let oldest_pending_at = self.find_oldest_pending(uid, topics).await?;
        if oldest_pending_at.is_some() {
            // The publisher may have crashed.
            self.chore_alarm.set(Timestamp::MIN);
        }
        // The row is read last, so an event that is delivered during this call is in one result or the other.
        let instance = self.by_keys(&[uid.key]).await?.remove(&uid.key).filter(|row| row.uid() == uid);
        Ok(FanoutStatus { oldest_pending_at, inbox_end: instance.ok_or(StoreError::LockLost)?.detail.inbox.end })
    }

    async fn find_oldest_pending(&self, uid: Uid, topics: &[Topic]) -> Result<Option<Timestamp>> {
        let Some(head) = self.read_first_entry(events::get_fanout_queue().all()).await? else { return Ok(None) };
        // Format 1 has no topic index. Its events are at the head of the queue, so the whole queue is searched.
        let is_indexed = match head.decode::<PendingFanout>() {
            Ok(head_fanout) => {
                let [index_key, _] = events::get_index_keys(&head_fanout.event, &head.key);
                self.read_optional::<()>(index_key).await?.is_some()
            }
            Err(_) => true,
        };
        let mut oldest = None;
        for topic in topics {
            oldest = oldest.into_iter().chain(self.find_first_pending(uid, topic, is_indexed).await?).min();
        }
        Ok(oldest)
    }

    /// The publication time of the next event of `topic` that the fan-out will deliver to the instance.
    async fn find_first_pending(&self, uid: Uid, topic: &Topic, is_indexed: bool) -> Result<Option<Timestamp>> {
        let subscription_key = events::subscribers(topic).instance(uid.key).key();
        let Some(subscriber) = self.read_optional::<Subscriber>(subscription_key.clone()).await? else {
            return Ok(None);
        };
        let index = if is_indexed { events::get_topic_index(topic) } else { events::get_fanout_queue() };
        let mut range = index.from(subscriber.get_first_sequence_number(self.clock.now()));
        while let Some(entry) = self.read_first_entry(range.clone()).await? {
            range.start = keys::after(&entry.key);
            // The fan-out skips an event that it cannot decode, so that event must not block a timeout.
            let Some(fanout) = self.read_optional::<PendingFanout>(events::get_queue_key(&entry.key)).await? else {
                continue;
            };
            if fanout.is_pending_for(&subscription_key)
                && events::get_topics(&fanout.event).contains(topic)
                && self.read_optional::<()>(events::get_receipt_key(uid.key, fanout.event.id)).await?.is_none()
            {
                return Ok(Some(fanout.event.at));
            }
        }
        Ok(None)
    }

    pub(super) async fn read_first_entry(&self, range: Range<Bytes>) -> Result<Option<Entry>> {
        Ok(self.backend.scan(&Scan::page(range, 1)).await?.pop())
    }

    async fn read_optional<T: DeserializeOwned>(&self, key: Bytes) -> Result<Option<T>> {
        let end = keys::after(&key);
        Ok(self.read_first_entry(key..end).await?.and_then(|entry| entry.decode().ok()))
    }
}
