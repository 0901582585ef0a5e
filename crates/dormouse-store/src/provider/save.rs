//! What one save carries.

use bytes::Bytes;

use crate::{
    AttributeValue, Attributes, CommandLock, InstanceId, Lock, MessageId, Name, NewSignal, Outcome, Payload, Status,
    Suspension, Timestamp, Waits, WorkflowKey,
};

/// A write by an instance's holder. All of it is applied, or none.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Save {
    /// The holder's lock.
    pub lock: Lock,
    /// What changes.
    pub update: Update,
    /// A fetched command to apply, remove and receipt in the same commit, after the update.
    pub command: Option<CommandLock>,
    /// The instance's workflow. With it, the save does not wait behind another workflow's flood.
    pub workflow: Option<Name>,
}

impl Save {
    /// A save of `update`.
    pub fn new(lock: Lock, update: Update) -> Self {
        Self { lock, update, command: None, workflow: None }
    }
}

/// What a save changes. The default changes nothing, and says that the instance is executing.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Update {
    /// Records to append, with the time of each.
    pub records: Vec<(Timestamp, Bytes)>,
    /// A state that stands for every record so far, these included.
    pub state: Option<Bytes>,
    /// Records to append after that state.
    pub later_records: Vec<(Timestamp, Bytes)>,
    /// Attributes to set, or with `None` to remove.
    pub attributes: Vec<(Name, Option<AttributeValue>)>,
    /// Completed scopes to store apart from the state, or with `None` to remove.
    pub scopes: Vec<(u64, Option<Bytes>)>,
    /// Messages to take out of the inbox.
    pub consumed: Vec<MessageId>,
    /// The holder has seen every message below this number. A later one may keep the instance from going idle.
    pub inbox_seen: u64,
    /// Signals to send. One that cannot be delivered is noted in the history, and the save goes on.
    pub signals: Vec<NewSignal>,
    /// Events to publish.
    pub events: Vec<crate::NewEvent>,
    /// The topics of events that it has begun (`true`) or ceased to wait for, in order. Kept events come to the inbox.
    pub subscriptions: Vec<(crate::Topic, bool)>,
    /// Topics of events to serialize this save with. An event of a [`Topic::Event`](crate::Topic::Event) among them
    /// is either committed before the save, or has a later time.
    pub fenced_topics: Vec<crate::Topic>,
    /// All that it now needs of step queues. [`Saved::slots`] says what it has got.
    pub demands: Vec<crate::Demand>,
    /// Children to start. One that cannot be started comes back in the inbox as failed.
    pub children: Vec<NewChild>,
    /// Children to cancel, by id and token.
    pub cancelled_children: Vec<(InstanceId, u64)>,
    /// What the instance now waits for.
    pub waits: Waits,
    /// Whether it has nothing to do until one of those comes.
    pub idle: bool,
    /// No timer in `waits` was started after this. If the clock has stepped back to before it, the instance stays awake.
    pub latest_timer_start: Option<Timestamp>,
    /// Whether the holder knows that it is being cancelled. Until it does, the instance does not go idle.
    pub cancelling: bool,
    /// Whether it got further, which clears it of blame for hosts that died under it.
    pub progressed: bool,
    /// Suspends it. Only a command lifts that.
    pub suspend: Option<Suspension>,
    /// Completes and unlocks it.
    pub outcome: Option<Outcome>,
    /// Unlocks it.
    pub unlock: bool,
    /// With `unlock`, leaves it to a host whose code knows this patch.
    pub needs_patch: Option<Name>,
}

impl Update {
    /// Whether it has an effect outside its own instance, which must not wait for a transaction step.
    pub fn has_external_effects(&self) -> bool {
        // No `..`: a new field does not compile until it is classified here.
        let Self {
            signals,
            events,
            subscriptions,
            children,
            cancelled_children,
            records: _,
            state: _,
            later_records: _,
            attributes: _,
            scopes: _,
            consumed: _,
            inbox_seen: _,
            fenced_topics: _,
            demands: _,
            waits: _,
            idle: _,
            latest_timer_start: _,
            cancelling: _,
            progressed: _,
            suspend: _,
            outcome: _,
            unlock: _,
            needs_patch: _,
        } = self;
        let has_new_subscription = subscriptions.iter().any(|(_, is_waiting)| *is_waiting);
        has_new_subscription
            || !(signals.is_empty() && events.is_empty() && children.is_empty() && cancelled_children.is_empty())
    }

    /// Roughly the bytes that it writes.
    pub(crate) fn weight(&self) -> usize {
        let records = self.records.iter().map(|(_, record)| record.len());
        let scopes = self.scopes.iter().flat_map(|(_, scope)| scope).map(Bytes::len);
        let signals = self.signals.iter().map(|signal| signal.data.stored_len());
        let signals = signals.chain(self.events.iter().map(|event| 2 * event.data.stored_len()));
        let children = self.children.iter().map(|child| child.input.stored_len());
        let output = match &self.outcome {
            Some(Outcome::Succeeded(output)) => output.stored_len(),
            _ => 0,
        };
        records.chain(scopes).chain(signals).chain(children).chain(self.state.iter().map(Bytes::len)).sum::<usize>()
            + output
    }
}

/// A child to start.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct NewChild {
    /// The parent's own number for it, which comes back with its result.
    pub token: u64,
    /// Its id.
    pub id: InstanceId,
    /// Its workflow. It need not be in the catalogue yet.
    pub workflow: WorkflowKey,
    /// Its input.
    pub input: Payload,
    /// Its first attributes.
    pub attributes: Attributes,
    /// Keeps the parent's cancel and terminate from reaching it.
    pub detached: bool,
}

impl NewChild {
    /// An attached child with no attributes.
    pub fn new(token: u64, id: impl Into<InstanceId>, workflow: WorkflowKey, input: Payload) -> Self {
        Self { token, id: id.into(), workflow, input, attributes: Attributes::new(), detached: false }
    }
}

/// Where an instance stands after a load or save.
#[derive(Debug, Clone, PartialEq)]
pub struct Saved {
    /// The time of the write. Every message that arrives later has a time no earlier than this.
    pub at: Timestamp,
    /// Its status, which a command or a message may have changed.
    pub status: Status,
    /// The number that the next message will get.
    pub inbox_end: u64,
    /// Whether the inbox holds any message.
    pub has_unread: bool,
    /// Whether it has been told to cancel.
    pub cancelling: bool,
    /// How many of its attached children have yet to end.
    pub open_children: u64,
    /// How many slots it has in each step queue that it needs. It keeps them only while it is held.
    pub slots: Vec<(Name, u64)>,
}
