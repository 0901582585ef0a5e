//! Suspending, completing and deleting an instance.

use std::sync::Arc;

use super::keys::{self, Owned};
use super::{Draft, Instance, Nudge, commands, inbox};
use crate::backend::Key;
use crate::{Failure, MessageBody, Outcome, Result, Status, StoreError, Suspension, Target, Timestamp, Waits, format};

impl Instance {
    pub(super) fn check_not_completed(&self) -> Result<()> {
        match self.status.is_completed() {
            true => Err(StoreError::Completed { id: self.id.clone(), status: self.status }),
            false => Ok(()),
        }
    }

    fn blame(&mut self, failure: Option<&Failure>) {
        self.step = failure.and_then(|failure| failure.step.clone());
        self.set_error(failure.map(|failure| failure.message.as_str()));
    }
}

pub(crate) fn failure(outcome: &Outcome) -> Option<&Failure> {
    match outcome {
        Outcome::Failed(failure) => Some(failure),
        _ => None,
    }
}

pub(super) fn suspend(draft: &mut Draft, instance: &mut Instance, suspension: &Suspension) {
    instance.status = Status::Suspended;
    if suspension.failure.is_some() {
        instance.blame(suspension.failure.as_ref());
    }
    instance.detail.ending.set(draft, instance.key, Owned::Ending, Some(format::encode(suspension)));
    draft.hint();
}

pub(super) fn complete(draft: &mut Draft, mut instance: Instance, outcome: &Outcome) -> Arc<Instance> {
    let mut outcome = std::borrow::Cow::Borrowed(outcome);
    if let (Outcome::Cancelled(None), Some(commands)) = (&*outcome, &instance.detail.commands) {
        outcome = std::borrow::Cow::Owned(Outcome::Cancelled(commands.cancel.clone().and_then(|cancel| cancel.reason)));
    }
    instance.status = outcome.status();
    instance.holder = None;
    instance.blame(failure(&outcome));
    instance.detail.waits = Waits { handlers: instance.detail.waits.handlers, ..Waits::default() };
    if instance.status == Status::Succeeded && instance.detail.has_scopes {
        draft.delete_entries(keys::owned(instance.key, Owned::Scope).all());
    }
    instance.detail.ending.set(draft, instance.key, Owned::Ending, Some(format::encode(&*outcome)));
    instance.set_state(draft, None);
    commands::drop_queued(draft, &mut instance);
    if instance.detail.started_remotely {
        draft.hint();
    }
    tell_parent(draft, &instance, &outcome);
    draft.put(instance)
}

fn tell_parent(draft: &mut Draft, child: &Instance, outcome: &Outcome) {
    let (parent, body) = match (child.detail.link, &child.parent) {
        (Some(link), _) => {
            (draft.by_uid(link.parent), MessageBody::ChildEnded { token: link.token, outcome: outcome.clone() })
        }
        // Of a damaged row's link only the parent's id is left, and an instance that is younger has merely reused it.
        (None, Some(id)) => (
            draft.by_id(id).filter(|parent| parent.key.created_at() <= child.key.created_at()),
            MessageBody::ChildLost { id: child.id.clone(), outcome: outcome.clone() },
        ),
        (None, None) => return,
    };
    let Some(parent) = parent.filter(|parent| !parent.status.is_completed()) else { return };
    let mut parent = Arc::unwrap_or_clone(parent);
    let is_attached = child.detail.link.is_none_or(|link| !link.detached);
    parent.detail.open_children = parent.detail.open_children.saturating_sub(u64::from(is_attached));
    let message = inbox::append(draft, &mut parent, body);
    inbox::announce(draft, parent, message);
}

pub(crate) fn delete(draft: &mut Draft, target: &Target) -> Result<()> {
    let instance = draft.target(target)?;
    erase(draft, Arc::unwrap_or_clone(instance));
    Ok(())
}

/// Deletes those of `keys` that were completed before `cutoff`.
pub(crate) fn expire(draft: &mut Draft, keys: &[Key], cutoff: Timestamp) {
    for key in keys {
        if let Some(instance) = draft.by_key(*key).filter(|row| row.status.is_completed() && row.updated_at < cutoff) {
            erase(draft, Arc::unwrap_or_clone(instance));
        }
    }
}

fn erase(draft: &mut Draft, mut instance: Instance) {
    if !instance.status.is_completed() {
        tell_parent(draft, &instance, &Outcome::Terminated(Some("it was deleted".into())));
        draft.nudge(&instance, Nudge::Steered(instance.uid()), None);
        draft.hint();
    }
    commands::drop_queued(draft, &mut instance);
    commands::clear_error(draft, &instance);
    (instance.status, instance.holder) = (Status::Terminated, None);
    super::chores::loosen(draft, &mut instance);
    draft.delete_entries(keys::all_owned(instance.key));
    super::tombstones::leave(draft, &instance);
    draft.remove(&instance);
}
