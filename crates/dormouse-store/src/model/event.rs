//! Events, and the topics that waits name.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{Limits, Name, Payload, Result, Timestamp};

/// Tells one publishing of an event from all others.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct EventId {
    pub(crate) forget_at: Timestamp,
    pub(crate) nonce: u64,
}

/// An event as it was published.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Published {
    pub(crate) id: EventId,
    /// Its name.
    pub name: Name,
    /// Its correlation key.
    pub key: Name,
    /// Who says so.
    pub source: Option<Name>,
    /// When it was published.
    pub at: Timestamp,
    /// Its data.
    pub data: Payload,
}

/// A signal or an event, with all that is known about it. It is what a workflow gets from a wait for several topics,
/// and as its input from a schedule that an event sets off.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Received<T = serde_json::Value> {
    /// Its name.
    pub name: Name,
    /// An event's correlation key. A signal has none.
    pub key: Option<Name>,
    /// Its source, if the sender gave one.
    pub source: Option<Name>,
    /// When it was sent.
    pub at: Timestamp,
    /// Its data.
    pub data: T,
}

impl Received<Payload> {
    /// The same as one JSON value, which decodes as a `Received<T>`.
    pub fn to_payload(&self) -> Result<Payload> {
        let Self { name, key, source, at, data } = self.clone();
        // The data has passed the limits already, and must not fail them for what is put around it.
        let limits = Limits { payload_bytes: usize::MAX, json_depth: usize::MAX, ..Limits::default() };
        Payload::new(&Received { name, key, source, at, data: data.to_json()? }, &limits)
    }

    /// Every topic that it belongs to.
    pub fn topics(&self) -> impl Iterator<Item = Topic> + use<> {
        let name = self.name.clone();
        let topics = match &self.key {
            None => [Some(Topic::Signal(name)), Some(Topic::AnySignal), None],
            Some(key) => [Topic::AnyEvent, Topic::EventWithAnyKey(name.clone()), Topic::event(name, key)].map(Some),
        };
        topics.into_iter().flatten()
    }
}

impl From<Published> for Received<Payload> {
    fn from(Published { name, key, source, at, data, .. }: Published) -> Self {
        Self { name, key: Some(key), source, at, data }
    }
}

/// The signals or events that a wait is for.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Topic {
    /// The instance's signals of one name.
    Signal(Name),
    /// All of the instance's signals.
    AnySignal,
    /// The events of one name and correlation key, those that are kept from before the wait among them.
    Event {
        /// Their name.
        name: Name,
        /// Their key.
        key: Name,
    },
    /// The events of one name that are published from the instance's first such wait on.
    EventWithAnyKey(Name),
    /// All events that are published from the instance's first such wait on.
    AnyEvent,
}

impl Topic {
    /// A [`Topic::Signal`].
    pub fn signal(name: impl Into<Name>) -> Self {
        Self::Signal(name.into())
    }

    /// A [`Topic::Event`].
    pub fn event(name: impl Into<Name>, key: impl Into<Name>) -> Self {
        Self::Event { name: name.into(), key: key.into() }
    }

    /// A [`Topic::EventWithAnyKey`].
    pub fn event_with_any_key(name: impl Into<Name>) -> Self {
        Self::EventWithAnyKey(name.into())
    }

    /// Whether it is of events, which reach only the instances that have subscribed.
    pub fn is_of_events(&self) -> bool {
        !matches!(self, Self::Signal(_) | Self::AnySignal)
    }

    /// Refuses a malformed name or key.
    pub fn check(&self, limits: &Limits) -> Result<()> {
        match self {
            Self::Signal(name) => limits.check_name("the signal's name", name),
            Self::EventWithAnyKey(name) => limits.check_name("the event's name", name),
            Self::Event { name, key } => {
                limits.check_name("the event's name", name)?;
                limits.check_name("the event's key", key)
            }
            Self::AnySignal | Self::AnyEvent => Ok(()),
        }
    }
}

impl fmt::Display for Topic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Signal(name) => write!(f, "signal `{name}`"),
            Self::AnySignal => f.write_str("any signal"),
            Self::Event { name, key } => write!(f, "event `{name}` with key `{key}`"),
            Self::EventWithAnyKey(name) => write!(f, "event `{name}` with any key"),
            Self::AnyEvent => f.write_str("any event"),
        }
    }
}
