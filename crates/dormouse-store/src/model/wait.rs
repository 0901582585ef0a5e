//! What an instance waits for.

use serde::{Deserialize, Serialize};

use crate::{InstanceId, MessageBody, Name, Timestamp, Topic};

/// What an instance waits for, as its last save reported.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Waits {
    /// What makes it runnable.
    pub wake: Wake,
    /// The oldest few waits, for people to read.
    pub listed: Vec<Wait>,
    /// How many more there are.
    pub unlisted: u64,
    /// Its compensate, abort and confirm handlers.
    pub handlers: Handlers,
}

/// How many of an instance's steps and scopes have handlers that are yet to be settled, and how many handlers have run.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Handlers {
    /// Not yet settled.
    pub open: u64,
    /// Run to their end.
    pub done: u64,
}

/// What makes an idle instance runnable.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Wake {
    /// Its earliest timer.
    pub at: Option<Timestamp>,
    /// A signal with one of these names.
    pub signals: Vec<Name>,
    /// Any signal at all.
    pub any_signal: bool,
    /// Any event that reaches it.
    pub events: bool,
    /// The end of a child.
    pub children: bool,
}

impl Wake {
    /// Whether this message does.
    pub fn by(&self, message: &MessageBody) -> bool {
        match message {
            MessageBody::Signal { name, .. } => self.any_signal || self.signals.contains(name),
            MessageBody::Event(_) => self.events,
            MessageBody::ChildEnded { .. } | MessageBody::ChildLost { .. } => self.children,
        }
    }

    pub(crate) fn by_some_message(&self) -> bool {
        self.any_signal || self.events || self.children || !self.signals.is_empty()
    }
}

/// One thing that an instance waits for.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Wait {
    /// A step's body, which is running or about to.
    Step {
        /// The step.
        name: Name,
        /// Which attempt this is, from 1.
        attempt: u32,
    },
    /// The next attempt of a step that failed.
    Retry {
        /// The step.
        name: Name,
        /// How many attempts have failed.
        failures: u32,
        /// When the next is due.
        at: Timestamp,
        /// The start of the last error.
        error: String,
    },
    /// A timer.
    Timer {
        /// The sleep's name.
        name: Name,
        /// When it is due.
        at: Timestamp,
    },
    /// A signal.
    Signal {
        /// The signal.
        name: Name,
        /// When the wait times out.
        until: Option<Timestamp>,
        /// Why a signal of that name was passed over, if one was.
        passed_over: Option<String>,
    },
    /// A child.
    Child {
        /// The child's workflow.
        name: Name,
        /// The child.
        id: InstanceId,
    },
    /// A handler, which is running or about to.
    Handler {
        /// The handler.
        name: Name,
        /// What it does: `compensate`, `abort` or `confirm`.
        duty: Name,
    },
    /// An event, or a message of one of several topics.
    Listen {
        /// The event's name, or the wait's own.
        name: Name,
        /// The first few of its topics.
        topics: Vec<Topic>,
        /// When the wait times out.
        until: Option<Timestamp>,
        /// Why a message was passed over, if one was.
        passed_over: Option<String>,
    },
    /// A slot in a step queue.
    Slot {
        /// The step.
        name: Name,
        /// The queue.
        queue: Name,
    },
}

impl Wait {
    /// The name of the step, sleep, signal or child workflow.
    pub fn name(&self) -> &Name {
        let (Self::Step { name, .. }
        | Self::Retry { name, .. }
        | Self::Timer { name, .. }
        | Self::Signal { name, .. }
        | Self::Listen { name, .. }
        | Self::Slot { name, .. }
        | Self::Child { name, .. }
        | Self::Handler { name, .. }) = self;
        name
    }
}
