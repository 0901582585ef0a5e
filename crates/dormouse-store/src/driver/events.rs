//! Carries published events to their subscribers, and clears away those that have lapsed.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt};

use super::Shared;
use super::blocked_fanout::BlockedFanout;
use super::lineup::Line;
use crate::backend::Scan;
use crate::rules::Draft;
use crate::rules::events::{self, Lapse, Spread, Spreading, Subscriber};
use crate::rules::keys::{self, Shared as Kind};
use crate::{Name, NewEvent, Result, StoreError, Timestamp, Uid};

pub(super) const EVENTS_AT_ONCE: usize = 128;
/// Deliveries in one commit, and their bytes.
const DELIVERIES: usize = 512;
const DELIVERY_BYTES: usize = 8 << 20;
const READS_AT_ONCE: usize = 4;

type Subscribers = Vec<(Bytes, Result<Subscriber>)>;

/// The subscribers that one commit delivers an event to.
#[derive(Default)]
pub(super) struct SubscriberPage {
    /// The key of each subscription, and its instance.
    pub(super) subscribers: Vec<(Bytes, Uid)>,
    /// The subscriptions of a newer format, each with its error.
    pub(super) unreadable: Vec<(Bytes, StoreError)>,
    /// The key of the subscription after these.
    pub(super) next_key: Option<Bytes>,
}

impl Shared {
    pub(super) async fn publish(self: &Arc<Self>, event: NewEvent) -> Result<()> {
        event.check(&self.options.limits)?;
        let bytes = 2 * event.data.stored_len();
        self.committer
            .submit(bytes, move |draft| events::check_id_reuse(draft, &event).map(|()| events::publish(draft, &event)))
            .await?;
        // The event is committed, so a failed fan-out is not the publisher's error. A host retries it.
        if let Err(error) = self.spread_events().await {
            tracing::debug!(%error, "an event is stored, but has yet to reach those who wait for it");
        }
        Ok(())
    }

    /// Spreads every event that was committed before this call.
    pub(super) async fn spread_events(self: &Arc<Self>) -> Result<()> {
        let shared = self.clone();
        let round = async move {
            // The end keeps a round from lasting as long as others go on publishing.
            let Some(end) = shared.find_fanout_queue_end().await? else { return Ok(()) };
            let pending = events::get_fanout_queue().key()..end;
            if let Some(blocked) = shared.take_blocked_fanout().await? {
                return shared.fan_out_to_available(pending, blocked).await;
            }
            loop {
                match shared.spread_page(pending.clone()).await {
                    Ok(true) => {}
                    Err(StoreError::LockTimeout | StoreError::NewerFormat(_)) => {
                        return shared.fan_out_to_available(pending, BlockedFanout::default()).await;
                    }
                    result => return result.map(drop),
                }
            }
        };
        self.spreading.join((), round).await
    }

    /// The key after the last pending event. A clock gives no such bound, since it can step back.
    async fn find_fanout_queue_end(&self) -> Result<Option<Bytes>> {
        let (mut range, mut end) = (events::get_fanout_queue().all(), None);
        loop {
            let scan = Scan::page(range.clone(), 8 * EVENTS_AT_ONCE);
            let page = self.backend.scan(&scan).await?;
            let Some(last) = page.last() else { return Ok(end) };
            range.start = end.insert(keys::after(&last.key)).clone();
            if !scan.is_filled_by(&page) {
                return Ok(end);
            }
        }
    }

    /// Says whether there was anything to spread.
    async fn spread_page(&self, pending: Range<Bytes>) -> Result<bool> {
        let events = self.read_decodable::<Spreading>(pending, EVENTS_AT_ONCE).await?;
        if events.is_empty() {
            return Ok(false);
        }
        let subscribers = self.read_subscribers(events.iter().map(|(_, spreading)| spreading)).await?;
        let (mut listeners, mut pages) = (HashMap::<Name, Vec<Name>>::new(), Vec::new());
        let (mut room, mut bytes) = (DELIVERIES, 0);
        for (entry, spreading) in events {
            let (name, size) = (&spreading.event.name, spreading.event.data.stored_len());
            room = room.min(DELIVERY_BYTES.saturating_sub(bytes).div_ceil(size));
            if room == 0 {
                break;
            }
            if !listeners.contains_key(name) {
                listeners.insert(name.clone(), self.read_sound(keys::shared(Kind::Listener).name(name).all()).await?);
            }
            let schedules = if spreading.from.is_empty() { listeners[name].clone() } else { Vec::new() };
            let mut page = page_of(&entry, &spreading, &subscribers, room, self.clock.now());
            if let Some((_, error)) = page.unreadable.pop() {
                return Err(error);
            }
            let (reached, rest) = (page.subscribers, page.next_key);
            room = if rest.is_some() { 0 } else { room - reached.len() };
            bytes += size * (reached.len() + schedules.len());
            pages.push(Spread { entry, spreading, subscribers: reached, rest, schedules });
        }
        let starts = pages.iter().any(|page| !page.schedules.is_empty());
        let catalogue = if starts { self.catalogue().await? } else { Vec::new() };
        let rule = move |draft: &mut Draft| {
            events::spread(draft, &pages, &catalogue);
            Ok(true)
        };
        self.committer.submit_with_timeout(Line::Other, bytes, std::time::Duration::ZERO, rule).await
    }

    /// The subscribers that one commit can deliver the event at `queue_key` to.
    pub(super) async fn read_subscriber_page(&self, queue_key: &[u8], fanout: &Spreading) -> Result<SubscriberPage> {
        let subscribers = self.read_subscribers(std::iter::once(fanout)).await?;
        let limit = DELIVERIES.min(DELIVERY_BYTES.div_ceil(fanout.event.data.stored_len()));
        Ok(page_of(queue_key, fanout, &subscribers, limit, self.clock.now()))
    }

    /// The first subscribers of each topic that these events belong to. Events share most of their topics.
    async fn read_subscribers(
        &self,
        events: impl Iterator<Item = &Spreading>,
    ) -> Result<HashMap<Range<Bytes>, Subscribers>> {
        let mut ranges: Vec<_> = events.flat_map(ranges).collect();
        ranges.sort_unstable_by(|a, b| (&a.start, &a.end).cmp(&(&b.start, &b.end)));
        ranges.dedup();
        let read = |range: Range<Bytes>| async move {
            let entries = self.backend.scan(&Scan::page(range.clone(), DELIVERIES + 1)).await?;
            Ok((range, entries.iter().map(|entry| (entry.key.clone(), self.decode_or_report(entry))).collect()))
        };
        futures::stream::iter(ranges).map(read).buffered(READS_AT_ONCE).try_collect().await
    }

    /// Forgets the events and subscriptions whose time is up.
    pub(super) async fn lapse(&self, now: Timestamp) -> Result<()> {
        let mut due = keys::shared(Kind::Lapse).up_to(now);
        loop {
            let page = self.read_decodable::<Lapse>(due.clone(), DELIVERIES / 2).await?;
            let Some((last, _)) = page.last() else { return Ok(()) };
            if !self.has_oldest_host().await? {
                return Ok(());
            }
            due.start = keys::after(last);
            self.commit_available(0, page, |draft, page| {
                page.iter().for_each(|(entry, lapse)| events::lapse(draft, entry, lapse))
            })
            .await?;
        }
    }
}

/// The subscribers' entries that an event has yet to reach, in order.
fn ranges(Spreading { event, from, .. }: &Spreading) -> impl Iterator<Item = Range<Bytes>> {
    let left = |all: Range<Bytes>| (*from < all.end).then(|| all.start.max(from.clone())..all.end);
    events::get_topics(event).into_iter().filter_map(move |topic| left(events::subscribers(&topic).all()))
}

/// Those of the first `limit` subscribers that are to get the event at `queue_key`.
fn page_of(
    queue_key: &[u8],
    fanout: &Spreading,
    subscribers: &HashMap<Range<Bytes>, Subscribers>,
    limit: usize,
    now: Timestamp,
) -> SubscriberPage {
    let (mut all, mut page) = (ranges(fanout).flat_map(|range| &subscribers[&range]), SubscriberPage::default());
    for (key, subscriber) in all.by_ref().take(limit).filter(|(key, _)| fanout.is_pending_for(key)) {
        match subscriber {
            Ok(subscriber) if subscriber.is_owed(queue_key, now) => {
                page.subscribers.push((key.clone(), subscriber.uid))
            }
            Err(error @ StoreError::NewerFormat(_)) => page.unreadable.push((key.clone(), error.clone())),
            _ => {}
        }
    }
    SubscriberPage { next_key: all.next().map(|(key, _)| key.clone()), ..page }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::driver::Driver;
    use crate::rules::save;
    use crate::{
        Address, Create, Lock, ManualClock, MemoryBackend, MessageBody, Offer, Owner, Payload, Registration, RequestId,
        Save, StoreOptions, StoreProvider, Timestamp, Topic, Update, WorkflowKey,
    };

    fn open() -> Result<(Driver, ManualClock)> {
        let clock = ManualClock::new(Timestamp::from_micros(1 << 50));
        let runtime = Some(tokio::runtime::Handle::current());
        let options = StoreOptions { clock: Some(clock.clone().into()), runtime, ..StoreOptions::default() };
        Ok((Driver::start(Arc::new(MemoryBackend::new()), options)?, clock))
    }

    /// Registers an owner, which loads a new instance.
    async fn hold(store: &Driver, id: &str) -> Result<(Owner, Lock)> {
        let offer = Offer { workflow: WorkflowKey::new("order", 1), address: Address::new("a", "b", "c") };
        let mut registration = Registration::new(vec![offer], drop);
        registration.lease = NewEvent::KEEP * 100;
        let owner = store.register(registration).await?;
        store.create(Create::new(RequestId::new(store.clock().now()), id, "order", Payload::null())).await?;
        let lock = store.load(owner.id(), &id.into()).await?.lock;
        Ok((owner, lock))
    }

    #[tokio::test]
    async fn no_event_that_has_left_its_shelf_follows_the_later_ones_that_a_new_subscriber_got() -> Result<()> {
        for waits in [&[true][..], &[true, false], &[true, false, true]] {
            let (store, clock) = open()?;
            let (_owner, lock) = hold(&store, "it").await?;
            let event = |number: u32| NewEvent {
                source: Some(number.to_string().into()),
                ..NewEvent::new(RequestId::new(clock.now()), "paid", "a", Payload::null())
            };
            let (early, late) = (Vec::from_iter((0..150).map(event)), event(150));
            // In one commit, nothing is spread in between.
            let all = store.shared.committer.submit(0, move |draft| {
                early.iter().for_each(|event| events::publish(draft, event));
                for is_waiting in waits {
                    let subscriptions = [(Topic::event("paid", "a"), *is_waiting)].into();
                    save::save(draft, &Save::new(lock, Update { subscriptions, ..Update::default() }))?;
                }
                events::publish(draft, &late);
                Ok(())
            });
            all.await?;
            store.shared.spread_events().await?;
            let got = store.read_inbox(lock.uid, 0).await?.into_iter().filter_map(|message| match message.body {
                MessageBody::Event(event) => event.source?.parse::<u32>().ok(),
                _ => None,
            });
            assert_eq!(Vec::from_iter(got), Vec::from_iter(50..=150));
        }
        Ok(())
    }

    /// No provider shows these entries, so a leak could be seen only as a store that grows.
    #[tokio::test]
    async fn events_and_ended_waits_leave_nothing_behind() -> Result<()> {
        let (store, clock) = open()?;
        let (_owner, lock) = hold(&store, "it").await?;
        let wait = |is_waiting| {
            let topics = [Topic::AnyEvent, Topic::event("paid", "a"), Topic::event("paid", "never")];
            let subscriptions = topics.map(|topic| (topic, is_waiting)).into();
            store.save(Save::new(lock, Update { subscriptions, ..Update::default() }))
        };
        let left_after_a_day = async || {
            clock.advance(NewEvent::KEEP);
            store.shared.lapse(clock.now()).await?;
            let range = keys::shared(Kind::Shelf).key()..keys::shared(Kind::FanoutIndex).all().end;
            store.shared.backend.scan(&Scan::page(range, 100)).await.map(|entries| entries.len())
        };
        wait(true).await?;
        for key in ["a", "unasked"] {
            store.publish(NewEvent::new(RequestId::new(clock.now()), "paid", key, Payload::null())).await?;
        }
        assert_eq!(left_after_a_day().await?, 6, "each open wait has a subscription and its next review");
        wait(false).await?;
        assert_eq!(left_after_a_day().await?, 0);
        Ok(())
    }
}
