//! Sending and consuming messages.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::idempotency::{Fingerprint, SignalKeyEntry};
use super::keys::{self, Owned, Path};
use super::{Draft, Instance, Nudge, create};
use crate::backend::Key;
use crate::{
    Message, MessageBody, MessageId, NewSignal, Offer, RequestId, Result, SendSignal, Status, StoreError, Target,
    Timestamp, Uid, format,
};

/// How long a request id is remembered, at least.
const REQUEST_MEMORY: Duration = Duration::from_secs(3600);

/// A client's signal. `offer` goes with its `or_create`.
pub(crate) fn signal(draft: &mut Draft, request: &SendSignal, offer: Option<&Offer>) -> Result<Uid> {
    deliver(draft, request, offer, Some(request.request))
}

/// `repeatable` is the id of a request that may be sent again, to remember it by.
pub(super) fn deliver(
    draft: &mut Draft,
    request: &SendSignal,
    offer: Option<&Offer>,
    repeatable: Option<RequestId>,
) -> Result<Uid> {
    let signal = &request.signal;
    draft.options.limits.check_signal(signal)?;
    if let (Some(create), Some(offer)) = (&request.or_create, offer) {
        if create.id != signal.to || create.first_save.is_some() {
            let rule = "a signal can only create the instance that it is for, and with no first save";
            return Err(StoreError::Invalid(rule.into()));
        }
        if let Some(deleted) = super::tombstones::find(draft, create)? {
            return Ok(deleted);
        }
        // A new instance has a new uid, so a signal that names one would be refused after it was made.
        if request.uid.is_none() && draft.by_id(&signal.to).is_none() {
            create::create(draft, create, offer)?;
        }
    }
    let target = draft.target(&Target { id: signal.to.clone(), uid: request.uid })?;
    let reply = repeatable.map(|request| applied::<()>(draft, &target, request)).transpose()?;
    if reply.flatten().is_some() || !admits(draft, &target, signal)? {
        return Ok(target.uid());
    }
    let mut target = Arc::unwrap_or_clone(target);
    let message = accept(draft, &mut target, signal)?;
    repeatable.into_iter().for_each(|request| remember(draft, &mut target, request, &()));
    Ok(announce(draft, target, message).uid())
}

/// A signal from the instance that is being saved, which the caller goes on to put.
pub(super) fn send_from(draft: &mut Draft, sender: &mut Instance, signal: &NewSignal) -> Result<()> {
    draft.options.limits.check_signal(signal)?;
    if signal.to == sender.id {
        if admits(draft, sender, signal)? {
            accept(draft, sender, signal)?;
        }
        return Ok(());
    }
    let target = draft.target(&Target::from(&signal.to))?;
    if admits(draft, &target, signal)? {
        let mut target = Arc::unwrap_or_clone(target);
        let message = accept(draft, &mut target, signal)?;
        announce(draft, target, message);
    }
    Ok(())
}

fn key_entry(target: &Instance, signal: &NewSignal) -> Option<bytes::Bytes> {
    Some(keys::owned(target.key, Owned::SignalKey).name(&signal.name).name(signal.key.as_ref()?).key())
}

/// Whether the signal is new to the instance. A repeat is harmless even after the instance has ended.
fn admits(draft: &mut Draft, target: &Instance, signal: &NewSignal) -> Result<bool> {
    if let (Some(entry), Some(key)) = (key_entry(target, signal), &signal.key)
        && let Some(SignalKeyEntry(fingerprint)) = draft.entry(&entry)?
    {
        if let Some(fingerprint) = fingerprint.filter(|_| signal.rejects_key_reuse) {
            fingerprint.check_match(key, &signal.data, signal.source.as_ref())?;
        }
        return Ok(false);
    }
    target.check_not_completed()?;
    check_room(draft, target).map(|()| true)
}

pub(super) fn check_room(draft: &Draft, target: &Instance) -> Result<()> {
    let limit = draft.options.limits.unread_signals;
    if target.detail.inbox.unread_signals >= limit {
        return Err(StoreError::OverLimit {
            what: format!("one more signal for instance `{}`", target.id),
            limit: format!("{limit} unread signals"),
            setting: "unread_signals",
        });
    }
    Ok(())
}

fn accept(draft: &mut Draft, target: &mut Instance, signal: &NewSignal) -> Result<Message> {
    if let Some(key) = key_entry(target, signal) {
        draft.put_entry(key, format::encode(&Fingerprint::compute(&signal.data, signal.source.as_ref())?));
    }
    let NewSignal { name, data, source, .. } = signal.clone();
    Ok(append(draft, target, MessageBody::Signal { name, data, source }))
}

/// Puts a message in the inbox, and wakes the instance if it waits for it.
pub(super) fn append(draft: &mut Draft, target: &mut Instance, body: MessageBody) -> Message {
    // The stored waits are those of the code that ran it last, and a deploy can add one.
    let may_be_awaited = target.holder.is_none() && matches!(body, MessageBody::Signal { .. });
    if target.status == Status::Idle && (may_be_awaited || target.detail.waits.wake.by(&body)) {
        target.status = Status::Executing;
    }
    let message = Message { number: target.detail.inbox.end, at: target.get_write_time(draft.now), body };
    let inbox = &mut target.detail.inbox;
    inbox.end += 1;
    inbox.unread += 1;
    inbox.unread_signals += u64::from(message.id().is_signal);
    draft.put_entry(keys::owned(target.key, Owned::Inbox).number(message.number).key(), format::encode(&message));
    message
}

/// Puts an instance that has been given a message, and tells its holder.
pub(super) fn announce(draft: &mut Draft, target: Instance, message: Message) -> Arc<Instance> {
    draft.nudge(&target, Nudge::Mail(target.uid(), target.detail.inbox.end), Some(message));
    draft.put(target)
}

pub(super) fn consume(draft: &mut Draft, instance: &mut Instance, consumed: &[MessageId]) {
    let inbox = &mut instance.detail.inbox;
    inbox.unread = inbox.unread.saturating_sub(consumed.len() as u64);
    inbox.unread_signals =
        inbox.unread_signals.saturating_sub(consumed.iter().filter(|id| id.is_signal).count() as u64);
    for run in consumed.chunk_by(|a, b| a.number + 1 == b.number) {
        let message = |number| keys::owned(instance.key, Owned::Inbox).number(number).key();
        draft.delete_entries(message(run[0].number)..message(run[0].number + run.len() as u64));
    }
}

/// The entries that bound the times of earlier messages. They follow all messages, so one scan usually reads both.
pub(crate) fn get_timestamp_bounds(instance: Key) -> Path {
    keys::owned(instance, Owned::Inbox).number(u64::MAX)
}

/// Says that the messages below number `end` were stored by `time`, whatever a clock that was ahead said.
#[derive(Serialize, Deserialize)]
pub(crate) struct TimestampBound {
    end: u64,
    time: Timestamp,
}

impl TimestampBound {
    pub(crate) fn apply_to(&self, message: &mut Message) {
        if message.number < self.end {
            message.at = message.at.min(self.time);
            if let MessageBody::Event(event) = &mut message.body {
                event.at = event.at.min(self.time);
            }
        }
    }
}

/// After a step back, keeps the unread messages ahead of every deadline that is recorded from now on.
pub(super) fn rebase_inbox(draft: &mut Draft, instance: &Instance) {
    if instance.detail.inbox.unread > 0 {
        let bound = TimestampBound { end: instance.detail.inbox.end, time: draft.now };
        draft.put_entry(
            get_timestamp_bounds(instance.key).time(bound.time).number(bound.end).key(),
            format::encode(&bound),
        );
    }
}

fn request_entry(target: &Instance, request: RequestId) -> bytes::Bytes {
    keys::owned(target.key, Owned::Request).time(request.made_at).number(request.nonce).key()
}

/// The reply that a request was given, if it has been applied to this instance.
pub(super) fn applied<T: serde::de::DeserializeOwned>(
    draft: &mut Draft,
    target: &Instance,
    request: RequestId,
) -> Result<Option<T>> {
    draft.entry(&request_entry(target, request))
}

/// Records a request's reply, and now and then forgets the old ones.
pub(super) fn remember(draft: &mut Draft, target: &mut Instance, request: RequestId, reply: &impl serde::Serialize) {
    let horizon = draft.read_expiry_time() - REQUEST_MEMORY;
    if *target.detail.inbox.swept_at.get_or_insert(draft.now) < horizon {
        let requests = || keys::owned(target.key, Owned::Request);
        draft.delete_entries(requests().key()..requests().time(horizon).key());
        target.detail.inbox.swept_at = Some(draft.now);
    }
    draft.put_entry(request_entry(target, request), format::encode(reply));
}
