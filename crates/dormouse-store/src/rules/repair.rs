//! Resolving a suspended instance, and forking a completed one.

use std::sync::Arc;

use super::keys::{self, Owned};
use super::{Draft, Instance, commands, create, events, inbox, locks, steering};
use crate::{
    Attributes, Create, Edit, Fork, Note, Offer, Payload, RecordBody, Repaired, Resolve, Result, Status, StoreError,
};

pub(crate) fn resolve(draft: &mut Draft, request: &Resolve) -> Result<Repaired> {
    commands::check_reason(&request.repair.reason, &request.repair.sender)?;
    let instance = draft.target(&request.target)?;
    if inbox::applied::<()>(draft, &instance, request.request)?.is_some() {
        return Ok(Repaired::Done);
    }
    instance.check_not_completed()?;
    if instance.status != Status::Suspended || instance.detail.journal.tail.end() != request.seen {
        return Ok(Repaired::Stale);
    }
    let mut instance = Arc::unwrap_or_clone(instance);
    locks::take_from_the_dead(draft, &mut instance)?;
    instance.note(draft, Note::Resolved(request.repair.clone()));
    apply(draft, &mut instance, &request.edit);
    steering::lift_suspension(draft, &mut instance);
    inbox::remember(draft, &mut instance, request.request, &());
    draft.put(instance);
    Ok(Repaired::Done)
}

/// `input` is the source's, which never changes.
pub(crate) fn fork(draft: &mut Draft, request: &Fork, input: &Payload) -> Result<Repaired> {
    commands::check_reason(&request.repair.reason, &request.repair.sender)?;
    draft.options.limits.check_name("the instance's id", &request.id)?;
    match draft.by_id(&request.id) {
        Some(existing) if existing.detail.nonce == request.request.nonce => return Ok(Repaired::Done),
        Some(_) => return Err(StoreError::AlreadyExists(request.id.clone())),
        None => {}
    }
    let mut source = Arc::unwrap_or_clone(draft.target(&request.source)?);
    if !source.status.is_completed() || source.detail.journal.tail.end() != request.seen {
        return Ok(Repaired::Stale);
    }

    let mut start = Create::new(request.request, &request.id, &source.workflow.name, input.clone());
    start.attributes = Attributes::clone(&source.detail.attributes);
    start.trace.clone_from(&source.detail.trace);
    let offer = Offer { workflow: source.workflow.clone(), address: source.address.clone() };
    let uid = create::create(draft, &start, &offer)?.uid;
    let mut fork = Arc::unwrap_or_clone(draft.by_uid(uid).expect("it has just been put"));
    apply(draft, &mut fork, &request.kept);
    fork.note(draft, Note::ForkedFrom(source.id.clone(), request.repair.clone()));
    draft.put(fork);

    source.note(draft, Note::ForkedInto(request.id.clone(), request.repair.clone()));
    apply(draft, &mut source, &request.given_up);
    // A completed instance's last change is its end, which its history and retention go by.
    let now = std::mem::replace(&mut draft.now, source.updated_at);
    draft.put(source);
    draft.now = now;
    Ok(Repaired::Done)
}

fn apply(draft: &mut Draft, instance: &mut Instance, edit: &Edit) {
    instance.append(draft, edit.records.iter().map(|(at, record)| (*at, RecordBody::Runtime(record.clone()))));
    edit.heard.iter().for_each(|event| events::note_heard(draft, instance, *event));
    instance.detail.has_scopes |= !edit.scopes.is_empty();
    let open = &mut instance.detail.waits.handlers.open;
    for (number, scope) in &edit.scopes {
        let key = keys::owned(instance.key, Owned::Scope).number(*number).key();
        *open = open.saturating_add_signed(if scope.is_some() { 1 } else { -1 });
        match scope {
            Some(scope) => draft.put_entry(key, scope.clone()),
            None => draft.delete_entry(key),
        }
    }
}
