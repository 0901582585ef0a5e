//! The records that the engine stores. Their encoding is part of the stored format.

use std::fmt;

use dormouse_store::{InstanceId, Name, Outcome, Payload, Timestamp};
use serde::{Deserialize, Serialize};

use super::debts::{Duties, HandlerSet};
use crate::error::{self, Error};

/// Numbers an instance's operations, in the order in which they began.
pub(crate) type OpId = u64;

/// The scope that is the workflow itself.
pub(crate) const ROOT: OpId = 0;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) enum Kind {
    Step,
    Sleep,
    Signal,
    Send,
    Child,
    Scope,
    Repeat,
    Now,
    Random,
    Transaction,
    /// Workflow code settles an operation early.
    Settle,
    Compensate,
    Abort,
    Confirm,
    Event,
    Listen,
    Publish,
}

impl Kind {
    /// Part of each idempotency key, so these never change.
    pub(crate) fn as_str(self) -> &'static str {
        match self {
            Self::Step => "step",
            Self::Sleep => "sleep",
            Self::Signal => "signal",
            Self::Send => "send",
            Self::Child => "child",
            Self::Scope => "scope",
            Self::Repeat => "repeat",
            Self::Now => "now",
            Self::Random => "random",
            Self::Transaction => "transaction",
            Self::Settle => "settle",
            Self::Compensate => "compensate",
            Self::Abort => "abort",
            Self::Confirm => "confirm",
            Self::Event => "event",
            Self::Listen => "listen",
            Self::Publish => "publish",
        }
    }

    /// Whether it waits for a signal or an event.
    pub(crate) fn is_wait(self) -> bool {
        matches!(self, Self::Signal | Self::Event | Self::Listen)
    }

    /// Whether its result is produced by the workflow's own code, and depends on no message, deadline or body.
    pub(crate) fn has_immediate_result(self) -> bool {
        matches!(
            self,
            Self::Scope | Self::Repeat | Self::Now | Self::Random | Self::Send | Self::Publish | Self::Settle
        )
    }

    /// Whether the engine runs it of its own accord, unknown to workflow code.
    pub(crate) fn is_handler(self) -> bool {
        matches!(self, Self::Compensate | Self::Abort | Self::Confirm)
    }

    /// Whether it has a body that is attempted and retried.
    pub(crate) fn has_attempts(self) -> bool {
        matches!(self, Self::Step | Self::Transaction) || self.is_handler()
    }
}

/// How code finds an operation's records again.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct OpKey {
    pub(crate) scope: OpId,
    pub(crate) kind: Kind,
    pub(crate) name: Name,
    /// How many of this kind and name the scope made before it.
    pub(crate) occurrence: u64,
}

impl fmt::Display for OpKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} `{}`", self.kind.as_str(), self.name)?;
        if self.occurrence > 0 { write!(f, " (number {})", self.occurrence + 1) } else { Ok(()) }
    }
}

/// What was settled when an operation began, and must not be settled again.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) enum Plan {
    None,
    /// A sleep's end, or a signal's timeout.
    Until(Timestamp),
    Child(InstanceId),
    AtMostOnce,
    ConfirmEachRound,
    /// A deadline that counts a duration from this record. The ledger turns it into [`Plan::Until`].
    RelativeDeadline(Timestamp),
}

/// An operation's result.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) enum Answer {
    Value(Payload),
    /// Its time came.
    Elapsed,
    Error(Box<error::Inner>),
}

impl Answer {
    pub(crate) fn bytes(&self) -> usize {
        match self {
            Self::Value(value) => value.stored_len(),
            Self::Elapsed => 0,
            Self::Error(error) => {
                error.failure.message.len() + error.failure.data.as_ref().map_or(0, Payload::stored_len)
            }
        }
    }
}

impl From<Result<Payload, Error>> for Answer {
    fn from(result: Result<Payload, Error>) -> Self {
        result.map_or_else(|error| Self::Error(error.0), Self::Value)
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) enum Record {
    Begun {
        op: OpId,
        key: OpKey,
        plan: Plan,
        handlers: Option<Box<HandlerSet>>,
    },
    /// It repeats the kind and name, so that history can be read after the beginning has been trimmed away.
    Event {
        op: OpId,
        kind: Kind,
        name: Name,
        event: Event,
    },
    /// Workflow code got the operation's result.
    Taken(OpId),
    Patch {
        scope: OpId,
        name: Name,
        answer: bool,
    },
    /// The next debt is this operation's.
    Owed {
        op: OpId,
        name: Name,
        duties: Duties,
    },
    /// What `target` and the operations inside it owe is to be settled.
    Settle {
        target: OpId,
        confirms: bool,
    },
    /// The settlement under way has got down to this debt, and has closed some more.
    Cleared {
        below: u64,
        closed: u64,
        confirmable: u64,
    },
    /// How the instance ends, once its handlers have run.
    Verdict(Outcome),
    /// An item was queued for this participant. The item itself is committed with this record.
    Queued(Name),
    /// The items that could not be committed, in place of any earlier ones.
    Kept(Vec<(Name, Payload)>),
    /// An operator's answer to this step follows. If it has one already, what was owed for that is void.
    Resolved(OpId),
    /// A fork has taken over these debts of an instance that has ended.
    HandedOver {
        debts: Vec<u64>,
        to: InstanceId,
    },
    /// This is the event that a wait has just taken. A fork that keeps the wait must not get it again.
    Heard(OpId, dormouse_store::EventId),
    /// The operation's timer has this new deadline, because the clock stepped.
    TimerRestarted(OpId, Timestamp),
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) enum Event {
    /// A step's body is about to run again.
    Attempt,
    /// The instance was stopped before the announced attempt began.
    Withdrawn,
    /// An attempt failed. With no time for the next, the instance is suspended.
    Failed {
        error: String,
        retry_at: Option<Timestamp>,
    },
    /// A loop went into its next round with this value.
    Round(Payload),
    Ended(Answer),
    /// Workflow code dropped it before it ended.
    Dropped,
    /// The next attempt waits for a slot. If it is the first, the beginning has counted it too soon.
    Queued {
        queue: Name,
        is_first: bool,
    },
    /// It has its slot, and its body is about to run.
    Admitted,
}
