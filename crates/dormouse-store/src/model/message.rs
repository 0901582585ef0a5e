//! What an instance's inbox holds.

use serde::{Deserialize, Serialize};

use crate::{EventId, InstanceId, Name, Outcome, Payload, Published, Received, Timestamp};

/// A signal, an event or a child's result. It stays in the inbox until a save consumes it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Message {
    /// Its place in the inbox. The first is 0.
    pub number: u64,
    /// When it arrived. Never earlier than the message before it, or than the instance's last save.
    pub at: Timestamp,
    /// What it says.
    pub body: MessageBody,
}

/// What a message says.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum MessageBody {
    /// A signal.
    Signal {
        /// Its name.
        name: Name,
        /// Its data.
        data: Payload,
        /// Who says so.
        source: Option<Name>,
    },
    /// An event that the instance had subscribed to.
    Event(Published),
    /// A child has ended, or could not be started.
    ChildEnded {
        /// The number that the parent gave it in [`NewChild`](crate::NewChild).
        token: u64,
        /// How it ended. A deleted child counts as terminated.
        outcome: Outcome,
    },
    /// A child whose row was damaged has been terminated or deleted. Its token is lost.
    ChildLost {
        /// The child.
        id: InstanceId,
        /// How it ended.
        outcome: Outcome,
    },
}

/// Names a message to consume.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct MessageId {
    pub(crate) number: u64,
    pub(crate) is_signal: bool,
    event: Option<EventId>,
}

impl MessageId {
    /// The event that the message is, if it is one.
    pub fn event(self) -> Option<EventId> {
        self.event
    }
}

impl Message {
    /// A signal or an event, in the form that both share. An event's time is that of its publishing.
    pub fn received(&self) -> Option<Received<Payload>> {
        match self.body.clone() {
            MessageBody::Signal { name, data, source } => Some(Received { name, key: None, source, at: self.at, data }),
            MessageBody::Event(event) => Some(event.into()),
            _ => None,
        }
    }

    /// What to put in [`Update::consumed`](crate::Update::consumed).
    pub fn id(&self) -> MessageId {
        MessageId {
            number: self.number,
            event: if let MessageBody::Event(event) = &self.body { Some(event.id) } else { None },
            is_signal: matches!(self.body, MessageBody::Signal { .. } | MessageBody::Event(_)),
        }
    }
}
