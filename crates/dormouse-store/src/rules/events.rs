//! Events by correlation key.
//!
//! Publishing keeps the event on the *shelf* of its name and key, and queues it to be *spread* to the subscribers, a
//! page at a time. A new subscriber gets what is on the shelf. Both lock the shelf, so whichever comes second sees the
//! other. An instance notes each event that it gets, so one that reaches it by two ways is delivered once.
//!
//! While an event's fan-out is pending it is also in an index by topic, so that a subscriber whose timeout is due can
//! find it without reading the backlog.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::idempotency::Fingerprint;
use super::keys::{self, Owned, Path, Shared};
use super::{Draft, Instance, inbox, schedules};
use crate::backend::Key;
use crate::{
    EventId, MAX_CLOCK_SKEW, Message, MessageBody, Name, NewEvent, Note, Offer, Published, Timestamp, Topic, Uid,
    WorkflowKey, format,
};

/// An event is remembered for at least this long, so that a request that is sent again is known.
const LEAST_MEMORY: Duration = Duration::from_secs(3600);
/// A shelf keeps its newest events, up to these. All of them may go into one inbox in one commit.
const SHELF_EVENTS: usize = 100;
const SHELF_BYTES: usize = 32 << 20;
/// A subscription outlasts its waits by this, so that a loop misses nothing between two.
const LINGER: Duration = NewEvent::KEEP;

impl EventId {
    fn under(self, path: Path) -> Bytes {
        path.time(self.forget_at).number(self.nonce).key()
    }
}

#[derive(Default, Serialize, Deserialize)]
struct Shelf {
    kept: Vec<Kept>,
    /// The place of its last event among those to spread.
    last_turn: u64,
}

#[derive(Serialize, Deserialize)]
struct Kept {
    id: EventId,
    given_id: Option<Name>,
    until: Timestamp,
    bytes: usize,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Subscriber {
    pub(crate) uid: Uid,
    /// When its last wait ended, unless one is open.
    idle_since: Option<Timestamp>,
    /// The first turn that is spread to it. An earlier event came from the shelf, or would follow those that did.
    first_turn: u64,
}

impl Subscriber {
    /// The first sequence number that it gets. One from before the clock stepped back must not exclude new events.
    pub(crate) fn get_first_sequence_number(&self, now: Timestamp) -> u64 {
        if self.first_turn > keys::turn(Key::first_at(now + MAX_CLOCK_SKEW)) { 0 } else { self.first_turn }
    }

    /// Whether it is to get the event that is [`Spreading`] under this entry.
    pub(crate) fn is_owed(&self, entry: &[u8], now: Timestamp) -> bool {
        *entry >= *get_fanout_queue().number(self.get_first_sequence_number(now)).key()
    }
}

/// An event that has yet to reach all of its subscribers.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Spreading {
    pub(crate) event: Published,
    /// The subscribers' entries below this one have been reached. It is empty at first.
    pub(crate) from: Bytes,
    /// Once all others have been reached, the sorted entries of the subscribers that were unavailable. One that
    /// subscribes afterwards must not wait for them.
    #[serde(deserialize_with = "format::decode_final_field")]
    pub(crate) skipped: Option<Vec<Bytes>>,
}

impl Spreading {
    /// Whether the subscriber with the entry `key` may not have been reached yet.
    pub(crate) fn is_pending_for(&self, key: &Bytes) -> bool {
        self.from <= key && self.skipped.as_ref().is_none_or(|skipped| skipped.binary_search(key).is_ok())
    }
}

/// Something to clear away at a time.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum Lapse {
    Event(Published),
    Subscription(Topic, Uid),
    Tombstone(Uid),
    /// An entry of the index of unread signals, by its key.
    UnreadSignals(Bytes, Uid),
}

fn path(kind: Shared, topic: &Topic) -> Path {
    // No name is empty, so that stands for any.
    let (name, key) = match topic {
        Topic::Event { name, key } => (name.as_str(), key.as_str()),
        Topic::EventWithAnyKey(name) => (name.as_str(), ""),
        _ => ("", ""),
    };
    keys::shared(kind).name(name).name(key)
}

pub(crate) fn subscribers(topic: &Topic) -> Path {
    path(Shared::Subscriber, topic)
}

/// The topics that `event` belongs to, in the order of their subscribers' keys.
pub(crate) fn get_topics(event: &Published) -> [Topic; 3] {
    [Topic::AnyEvent, Topic::event_with_any_key(&event.name), Topic::event(&event.name, &event.key)]
}

/// All events whose fan-out is pending, by sequence number and nonce.
pub(crate) fn get_fanout_queue() -> Path {
    keys::shared(Shared::Spreading)
}

/// The events of `topic` whose fan-out is pending, by sequence number and nonce.
pub(crate) fn get_topic_index(topic: &Topic) -> Path {
    if *topic == Topic::AnyEvent { get_fanout_queue() } else { path(Shared::FanoutIndex, topic) }
}

/// Appends to `prefix` the sequence number and nonce with which every key of the queue and the index ends.
fn append_position(prefix: Path, key: &[u8]) -> Bytes {
    [&prefix.key(), &key[key.len().saturating_sub(2 * size_of::<u64>())..]].concat().into()
}

pub(crate) fn get_queue_key(index_key: &[u8]) -> Bytes {
    append_position(get_fanout_queue(), index_key)
}

pub(crate) fn get_index_keys(event: &Published, queue_key: &[u8]) -> [Bytes; 2] {
    let [_, indexed_topics @ ..] = get_topics(event);
    indexed_topics.map(|topic| append_position(get_topic_index(&topic), queue_key))
}

impl Shelf {
    fn of(draft: &mut Draft, topic: &Topic) -> Self {
        draft.locked_entry(&path(Shared::Shelf, topic).key()).ok().flatten().unwrap_or_default()
    }

    /// Expired events stay stored until upkeep removes them, since a new process cannot tell a forward clock step.
    fn list_unexpired(&self, draft: &Draft) -> Vec<&Kept> {
        let expiry_time = draft.read_expiry_time();
        self.kept.iter().filter(|kept| kept.until > expiry_time).collect()
    }

    /// Even an empty one is written, since only an entry that exists can be locked.
    fn write(&self, draft: &mut Draft, topic: &Topic) {
        draft.put_entry(path(Shared::Shelf, topic).key(), format::encode(self));
    }

    fn tidy(draft: &mut Draft, topic: &Topic) {
        if Self::of(draft, topic).list_unexpired(draft).is_empty() {
            draft.remove_entry(path(Shared::Shelf, topic).key());
        }
    }
}

/// Rejects an event that has the idempotency key of a different retained event.
pub(crate) fn check_id_reuse(draft: &mut Draft, new: &NewEvent) -> crate::Result<()> {
    let Some(id) = new.id.as_ref().filter(|_| new.rejects_id_reuse) else { return Ok(()) };
    let shelf = Shelf::of(draft, &new.topic());
    let retained = shelf.list_unexpired(draft).into_iter().find(|kept| kept.given_id == new.id);
    let entry = retained.map(|retained| retained.id.under(keys::shared(Shared::Lapse)));
    let Some(Some(Lapse::Event(first))) = entry.map(|entry| draft.locked_entry(&entry)).transpose()? else {
        return Ok(());
    };
    Fingerprint::compute(&first.data, first.source.as_ref())?.check_match(id, &new.data, new.source.as_ref())
}

/// The event has been checked.
pub(crate) fn publish(draft: &mut Draft, new: &NewEvent) {
    let (topic, made_at) = (new.topic(), new.request.made_at);
    let id = EventId { forget_at: made_at + new.keep.max(LEAST_MEMORY), nonce: new.request.nonce };
    let body = id.under(keys::shared(Shared::Lapse));
    let (mut shelf, is_resent) = (Shelf::of(draft, &topic), !matches!(draft.entry::<Lapse>(&body), Ok(None)));
    if is_resent || (new.id.is_some() && shelf.list_unexpired(draft).iter().any(|kept| kept.given_id == new.id)) {
        return;
    }
    let NewEvent { name, key, source, data, .. } = new.clone();
    shelf.kept.push(Kept { id, given_id: new.id.clone(), until: made_at + new.keep, bytes: data.stored_len() });
    let is_overfull = |kept: &[Kept]| {
        kept.len() > SHELF_EVENTS || kept.iter().skip(1).map(|kept| kept.bytes).sum::<usize>() > SHELF_BYTES
    };
    while is_overfull(&shelf.kept) {
        let expiry_time = draft.read_expiry_time();
        shelf.kept.remove(shelf.kept.iter().position(|kept| kept.until <= expiry_time).unwrap_or(0));
    }
    // Another handle's clock may be ahead, and the events of one key must keep their order.
    shelf.last_turn = keys::turn(draft.next_key()).max(shelf.last_turn + 1);
    shelf.write(draft, &topic);

    let event = Published { id, name, key, source, at: draft.now, data };
    draft.put_entry(body, format::encode(&Lapse::Event(event.clone())));
    let turn = keys::shared(Shared::Spreading).number(shelf.last_turn).number(id.nonce).key();
    for index_key in get_index_keys(&event, &turn) {
        draft.put_entry(index_key, format::encode(&()));
    }
    draft.put_entry(turn, format::encode(&Spreading { event, from: Bytes::new(), skipped: None }));
}

/// Takes the lock that a publisher of `topic` holds from when it reads the clock until it commits. A topic with no key
/// has no such lock, since that would serialize all of its publishers.
pub(super) fn fence_publishers(draft: &mut Draft, topic: &Topic) {
    if let Topic::Event { .. } = topic {
        Shelf::of(draft, topic).write(draft, topic);
    }
}

/// Notes that the instance which is being saved has begun or ceased to wait for a topic.
pub(super) fn subscribe(draft: &mut Draft, instance: &mut Instance, topic: &Topic, is_waiting: bool) {
    let (uid, entry) = (instance.uid(), subscribers(topic).instance(instance.key).key());
    // A new instance gets another key on each pass, so asking for its entry would never end.
    let may_exist = instance.revision > 0 || draft.has_written(&entry);
    let first_turn = match may_exist.then(|| draft.locked_entry::<Subscriber>(&entry).ok()?).flatten() {
        Some(known) if is_waiting && known.idle_since.is_none() => return,
        Some(known) => known.first_turn,
        None if is_waiting => {
            review_at(draft, topic, uid, draft.now + LINGER);
            deliver_kept(draft, instance, topic).unwrap_or_default()
        }
        None => 0,
    };
    let idle_since = (!is_waiting).then_some(draft.now);
    draft.put_entry(entry, format::encode(&Subscriber { uid, idle_since, first_turn }));
}

/// Gives a new subscriber what is on the shelf. If there was anything, says which turn comes after it.
fn deliver_kept(draft: &mut Draft, instance: &mut Instance, topic: &Topic) -> Option<u64> {
    let Topic::Event { .. } = topic else { return None };
    let shelf = Shelf::of(draft, topic);
    let unexpired = shelf.list_unexpired(draft);
    for kept in &unexpired {
        if let Ok(Some(Lapse::Event(event))) = draft.locked_entry(&kept.id.under(keys::shared(Shared::Lapse))) {
            deliver(draft, instance, &event);
        }
    }
    shelf.write(draft, topic);
    // An empty shelf may be cleared away at any time, and with it what keeps later turns above its last.
    (!unexpired.is_empty()).then_some(shelf.last_turn + 1)
}

fn review_at(draft: &mut Draft, topic: &Topic, uid: Uid, at: Timestamp) {
    let entry = [keys::shared(Shared::Lapse).time(at).key(), subscribers(topic).instance(uid.key).key()].concat();
    draft.put_entry(entry.into(), format::encode(&Lapse::Subscription(topic.clone(), uid)));
}

/// Has the entry `key` of the index of unread signals deleted once its instance no longer needs it.
pub(super) fn schedule_index_check(draft: &mut Draft, key: &Bytes, uid: Uid) {
    // The start of the next day, so that repeated calls write the same entry.
    const DAY_MICROS: i64 = 86_400_000_000;
    let time = Timestamp::from_micros((draft.now.as_micros().div_euclid(DAY_MICROS) + 1) * DAY_MICROS);
    let entry = [&keys::shared(Shared::Lapse).time(time).key()[..], key].concat();
    draft.put_entry(entry.into(), format::encode(&Lapse::UnreadSignals(key.clone(), uid)));
}

/// Notes that an instance has had an event by another way than its inbox.
pub(super) fn note_heard(draft: &mut Draft, instance: &Instance, event: EventId) {
    draft.put_entry(get_receipt_key(instance.key, event), format::encode(&()));
}

/// The key of the entry that exists once `instance` has received `event`.
pub(crate) fn get_receipt_key(instance: Key, event: EventId) -> Bytes {
    event.under(keys::owned(instance, Owned::Heard))
}

fn is_received(draft: &mut Draft, instance: &Instance, event: EventId) -> bool {
    let key = get_receipt_key(instance.key, event);
    // A row's lock covers its entries, and one that is not stored yet has only those of this batch.
    match instance.revision {
        0 => draft.has_written(&key),
        _ => !matches!(draft.entry::<()>(&key), Ok(None)),
    }
}

/// Puts an event in an inbox, unless it has been there. The caller goes on to put the instance.
fn deliver(draft: &mut Draft, instance: &mut Instance, event: &Published) -> Option<Message> {
    let id = event.id;
    let heard = || keys::owned(instance.key, Owned::Heard);
    if is_received(draft, instance, id) {
        return None;
    }
    if instance.detail.inbox.end.is_multiple_of(64) && instance.detail.inbox.end > 0 {
        draft.delete_entries(heard().key()..heard().time(draft.read_expiry_time().min(id.forget_at)).key());
    }
    note_heard(draft, instance, id);
    if let Err(refusal) = inbox::check_room(draft, instance) {
        let (name, to) = (event.name.clone(), instance.id.clone());
        instance.note(draft, Note::Undelivered { name, to, cause: refusal.to_string() });
        return None;
    }
    Some(inbox::append(draft, instance, MessageBody::Event(event.clone())))
}

/// One page of an event's way to its subscribers, read after the event was committed.
pub(crate) struct Spread {
    pub(crate) entry: Bytes,
    pub(crate) spreading: Spreading,
    pub(crate) subscribers: Vec<(Bytes, Uid)>,
    /// Where the next page begins, if there may be one.
    pub(crate) rest: Option<Bytes>,
    /// The schedules that it sets off, with its first page.
    pub(crate) schedules: Vec<Name>,
}

/// Carries out pages in order, and stops at one that someone else has half done, so that no event overtakes another.
pub(crate) fn spread(draft: &mut Draft, pages: &[Spread], catalogue: &[Offer]) {
    // Everything is asked for in the first pass, so that rows are locked before entries.
    for page in pages {
        page.subscribers.iter().for_each(|(_, uid)| drop(draft.by_uid(*uid)));
    }
    for Spread { entry, spreading, subscribers, rest, schedules } in pages {
        match draft.locked_entry::<Spreading>(entry) {
            Ok(Some(stored)) if stored.from == spreading.from => {}
            Ok(Some(_)) => return,
            _ => continue,
        }
        deliver_to_subscribers(draft, subscribers, &spreading.event);
        for name in schedules {
            schedules::set_off(draft, name, &spreading.event, spreading.event.id.nonce, catalogue);
        }
        match rest.clone() {
            Some(from) => draft.put_entry(entry.clone(), format::encode(&Spreading { from, ..spreading.clone() })),
            None => {
                draft.delete_entry(entry.clone());
                get_index_keys(&spreading.event, entry).into_iter().for_each(|key| draft.delete_entry(key));
            }
        }
    }
}

/// `subscribers` has the key of each subscription, and its instance.
pub(crate) fn deliver_to_subscribers(draft: &mut Draft, subscribers: &[(Bytes, Uid)], event: &Published) {
    for (subscription, uid) in subscribers {
        let Some(instance) = draft.by_uid(*uid).filter(|instance| !instance.status.is_completed()) else {
            draft.delete_entry(subscription.clone());
            continue;
        };
        if is_received(draft, &instance, event.id) {
            continue;
        }
        let mut instance = Arc::unwrap_or_clone(instance);
        match deliver(draft, &mut instance, event) {
            Some(message) => inbox::announce(draft, instance, message),
            None => draft.put(instance),
        };
    }
}

/// Clears away what has lapsed, unless someone else has.
pub(crate) fn lapse(draft: &mut Draft, entry: &Bytes, lapse: &Lapse) {
    if matches!(draft.locked_entry::<Lapse>(entry), Ok(None)) {
        // What it would need is asked for all the same, so that rows are locked before entries.
        return if let Lapse::Subscription(_, uid) | Lapse::UnreadSignals(_, uid) = lapse {
            drop(draft.by_uid(*uid))
        };
    }
    draft.delete_entry(entry.clone());
    match lapse {
        Lapse::Tombstone(_) => {}
        Lapse::UnreadSignals(key, uid) => {
            let needs_entry = draft
                .by_uid(*uid)
                .is_some_and(|instance| !instance.status.is_completed() && instance.detail.inbox.unread_signals > 0);
            match draft.locked_entry::<(WorkflowKey, Uid)>(key) {
                Ok(None) => {}
                _ if needs_entry => schedule_index_check(draft, key, *uid),
                _ => draft.delete_entry(key.clone()),
            }
        }
        Lapse::Event(event) => Shelf::tidy(draft, &Topic::event(&event.name, &event.key)),
        Lapse::Subscription(topic, uid) => {
            let is_open = draft.by_uid(*uid).is_some_and(|instance| !instance.status.is_completed());
            let subscription = subscribers(topic).instance(uid.key).key();
            let subscriber = draft.locked_entry::<Subscriber>(&subscription).ok().flatten().filter(|_| is_open);
            let lasts_to = subscriber.map(|subscriber| subscriber.idle_since.unwrap_or(draft.now) + LINGER);
            match lasts_to.filter(|end| *end > draft.read_expiry_time()) {
                Some(end) => review_at(draft, topic, *uid, end),
                None => draft.remove_entry(subscription),
            }
            Shelf::tidy(draft, topic);
        }
    }
}
