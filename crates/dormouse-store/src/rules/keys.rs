//! The layout of the entries table.
//!
//! A key is a byte for its kind, then fields that sort as they should be read. Everything that belongs to an instance
//! shares one prefix, so one range deletes it.

use std::ops::Range;

use bytes::Bytes;

use crate::backend::Key;
use crate::{OwnerId, Timestamp, WorkflowKey};

/// Kinds of entry that belong to the whole store.
#[derive(Clone, Copy)]
pub(crate) enum Shared {
    /// By owner id: a `HostInfo`.
    Owner = 1,
    /// By workflow and version: an `Offer`.
    Catalogue = 2,
    /// By owner, instance and revision: news for a holder in another process.
    Nudge = 3,
    /// By number and instance: a `QueuedCommand`.
    Command = 4,
    /// By instance: a `CommandError`.
    CommandError = 5,
    /// By parent: a cancel or termination on its way to the children.
    Cascade = 6,
    /// By site and application: an `ActivationProblem`.
    Activation = 7,
    /// Alone: how long completed instances are kept.
    Retention = 8,
    /// By time, subject and name: a `Chore`.
    Chore = 9,
    /// By name: a `Schedule`.
    Schedule = 10,
    /// By event and schedule: the name of a schedule that the event sets off.
    Listener = 11,
    /// By name: a step `Queue`.
    Queue = 12,
    /// By queue, place and instance: the uid of an instance that waits for slots.
    Line = 13,
    /// By event and key: a `Shelf`.
    Shelf = 14,
    /// By event, key and instance: a `Subscriber`.
    Subscriber = 15,
    /// By turn and nonce: an event that is `Spreading`.
    Spreading = 16,
    /// By time, and what it is about: a `Lapse`.
    Lapse = 17,
    /// By event, key (or none), sequence number and nonce: an event whose fan-out is pending. It has no value.
    FanoutIndex = 24,
    /// By workflow, its last holder's start time and instance: the workflow and uid of an unloaded instance that has
    /// unread signals.
    UnreadSignals = 25,
    /// By workflow and version: its definition.
    Definition = 32,
    /// By name: a `Series` of definitions. By name and digest: the version that has that content.
    Series = 33,
    /// By time: nothing. It shows that a write was made at that time.
    ClockMark = 40,
    /// By time and original key: the stored bytes of a corrupt entry that was replaced or deleted.
    Quarantine = 41,
}

const OWNED: u8 = 128;

/// Kinds of entry that belong to one instance. They are written only together with its row.
#[derive(Clone, Copy)]
pub(crate) enum Owned {
    Input = 1,
    State = 2,
    /// Its outcome, or its suspension.
    Ending = 3,
    /// By the number after its last record: a `Chunk`.
    Records = 4,
    /// By number: a `Message`. After those, by time and number: a `TimestampBound`.
    Inbox = 5,
    /// By name and key: a signal that was delivered.
    SignalKey = 6,
    /// By time and nonce: a request that was applied.
    Request = 7,
    /// By number: a completed scope.
    Scope = 8,
    /// By the time at which it is forgotten, and its nonce: an event that was delivered.
    Heard = 9,
    /// By command number: the `QueuedPrecondition` of the queued command.
    Precondition = 16,
}

/// A key, or the start of one.
pub(crate) struct Path(Vec<u8>);

impl Path {
    fn new(kind: u8) -> Self {
        let mut bytes = Vec::with_capacity(32);
        bytes.push(kind);
        Self(bytes)
    }

    pub(crate) fn number(mut self, number: u64) -> Self {
        self.0.extend(number.to_be_bytes());
        self
    }

    fn signed(self, number: i64) -> Self {
        self.number(number as u64 ^ 1 << 63)
    }

    pub(crate) fn instance(self, key: Key) -> Self {
        self.signed(key.0)
    }

    pub(crate) fn owner(self, owner: OwnerId) -> Self {
        self.signed(owner.0)
    }

    pub(crate) fn time(self, time: Timestamp) -> Self {
        self.signed(time.as_micros())
    }

    /// Names hold no NUL, so that ends one.
    pub(crate) fn name(mut self, name: &str) -> Self {
        self.0.extend(name.bytes().chain([0]));
        self
    }

    pub(crate) fn workflow(self, workflow: &WorkflowKey) -> Self {
        self.name(&workflow.name).number(workflow.version.into())
    }

    pub(crate) fn key(self) -> Bytes {
        self.0.into()
    }

    /// Every key that starts with this path.
    pub(crate) fn all(self) -> Range<Bytes> {
        let mut end = self.0.clone();
        while end.pop_if(|last| *last == u8::MAX).is_some() {}
        *end.last_mut().expect("no kind is 255") += 1;
        self.key()..end.into()
    }

    /// Every key under this path whose next field is a time no later than `time`.
    pub(crate) fn up_to(self, time: Timestamp) -> Range<Bytes> {
        Self(self.0.clone()).key()..self.time(time).all().end
    }

    /// Every key under this path whose next field is at least `number`.
    pub(crate) fn from(self, number: u64) -> Range<Bytes> {
        Self(self.0.clone()).number(number).key()..self.all().end
    }
}

pub(crate) fn shared(kind: Shared) -> Path {
    Path::new(kind as u8)
}

pub(crate) fn owner(owner: OwnerId) -> Bytes {
    shared(Shared::Owner).owner(owner).key()
}

pub(crate) fn owned(instance: Key, kind: Owned) -> Path {
    let mut path = Path::new(OWNED).instance(instance);
    path.0.push(kind as u8);
    path
}

pub(crate) fn all_owned(instance: Key) -> Range<Bytes> {
    Path::new(OWNED).instance(instance).all()
}

/// A key as an unsigned number, which sorts as bytes do.
pub(crate) fn turn(key: Key) -> u64 {
    key.0 as u64 ^ 1 << 63
}

/// The name in a key that is only a kind and a name.
pub(crate) fn only_name(entry: &[u8]) -> Option<&str> {
    str::from_utf8(entry.get(1..)?.strip_suffix(&[0])?).ok()
}

/// Every key, since no kind is 255.
pub(crate) fn everything() -> Range<Bytes> {
    Bytes::from_static(&[0])..Bytes::from_static(&[u8::MAX])
}

/// The first byte string after `bytes`.
pub(crate) fn after(bytes: &[u8]) -> Bytes {
    [bytes, &[0]].concat().into()
}

/// The instance that an entry belongs to, if it does.
pub(super) fn instance_of(entry: &[u8]) -> Option<Key> {
    let number = u64::from_be_bytes(*entry.strip_prefix(&[OWNED])?.first_chunk()?);
    Some(Key((number ^ 1 << 63) as i64))
}

/// The time that follows a key's kind, and the rest of the key.
pub(crate) fn split_time(entry: &[u8]) -> Option<(Timestamp, &[u8])> {
    let (time, rest) = entry.get(1..)?.split_first_chunk()?;
    Some((Timestamp::from_micros((u64::from_be_bytes(*time) ^ 1 << 63) as i64), rest))
}

/// The instance in the key of a [`Shared::Nudge`].
pub(crate) fn get_notified_instance(entry: &[u8]) -> Option<Key> {
    last_instance(entry.split_last_chunk::<8>()?.0)
}

/// The instance at the end of a key.
pub(crate) fn last_instance(entry: &[u8]) -> Option<Key> {
    Some(Key((u64::from_be_bytes(*entry.last_chunk()?) ^ 1 << 63) as i64))
}
