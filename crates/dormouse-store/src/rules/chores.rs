//! Work for the whole store that falls due at a time. One index holds it, so what is not due costs nothing.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::keys::{self, Shared};
use super::{Draft, Instance, queues};
use crate::{Name, Timestamp, format};

/// A chore is only a reason to look: its rule decides under the locks what is to be done, so one too many is harmless.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Chore {
    pub(crate) at: Timestamp,
    pub(crate) subject: Subject,
    pub(crate) name: Name,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) enum Subject {
    Schedule,
    Queue,
}

impl Chore {
    fn key(&self) -> Bytes {
        keys::shared(Shared::Chore).time(self.at).number(self.subject as u64).name(&self.name).key()
    }

    /// The inverse of [`Chore::key`].
    pub(crate) fn parse_key(key: &[u8]) -> Option<Self> {
        let (at, rest) = keys::split_time(key)?;
        let (number, name) = rest.split_first_chunk()?;
        let subject =
            [Subject::Schedule, Subject::Queue].into_iter().find(|it| (*it as u64).to_be_bytes() == *number)?;
        Some(Self { at, subject, name: str::from_utf8(name.strip_suffix(&[0])?).ok()?.into() })
    }

    /// Moves it to another time, without its subject's knowledge.
    pub(super) fn reschedule(&self, draft: &mut Draft, at: Timestamp) {
        draft.delete_entry(self.key());
        Self { at, ..self.clone() }.put(draft);
    }

    fn put(&self, draft: &mut Draft) {
        draft.put_entry(self.key(), format::encode(self));
        draft.chore_at(self.at);
    }

    /// Takes it off the index. `planned` is the time that its subject has noted for its own next chore.
    pub(super) fn take(&self, draft: &mut Draft, planned: &mut Option<Timestamp>) {
        draft.delete_entry(self.key());
        planned.take_if(|at| *at == self.at);
    }
}

/// Moves a subject's next chore from the time that it has noted to another.
pub(super) fn plan(
    draft: &mut Draft,
    subject: Subject,
    name: &Name,
    planned: &mut Option<Timestamp>,
    at: Option<Timestamp>,
) {
    let is_due = |at: Option<Timestamp>| at.is_some_and(|at| at <= draft.now);
    if *planned == at || (is_due(*planned) && is_due(at)) {
        return;
    }
    let chore = |at| Chore { at, subject, name: name.clone() };
    if let Some(old) = std::mem::replace(planned, at) {
        draft.delete_entry(chore(old).key());
    }
    at.into_iter().for_each(|at| chore(at).put(draft));
}

/// What others are waiting for an instance to let go of. Most instances have none.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Ties {
    pub(crate) tickets: Vec<queues::Ticket>,
    /// The schedule that must hear of its end.
    pub(super) schedule: Option<Name>,
}

/// Lets go of what an instance can no longer have as it now stands. Every write of its row passes through here, so no
/// way of ending, suspending or losing its holder can leak a slot.
pub(super) fn loosen(draft: &mut Draft, instance: &mut Instance) {
    queues::vacate(draft, instance);
    let Some(ties) = &mut instance.detail.ties else { return };
    if let Some(name) = ties.schedule.take_if(|_| instance.status.is_completed()) {
        Chore { at: draft.now, subject: Subject::Schedule, name }.put(draft);
    }
    instance.detail.ties.take_if(|ties| ties.tickets.is_empty() && ties.schedule.is_none());
}
