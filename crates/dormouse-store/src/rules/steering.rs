//! What each command does to an instance, and the cascade from parents to children.

use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::keys::{self, Owned, Shared};
use super::{Draft, Instance, Nudge, Slot, ending};
use crate::backend::Key;
use crate::{Command, CommandKind, InstanceId, Note, Outcome, Result, Status, Suspension, Uid, format};

/// A cancel or termination that has yet to reach all of an instance's children.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Cascade {
    pub(crate) parent: Uid,
    pub(crate) parent_id: InstanceId,
    command: Command,
    /// The children at and above this key have been reached.
    pub(crate) below: Key,
}

/// Makes a command take effect on an instance that has not ended. A holder is told, and winds down by itself.
pub(super) fn carry_out(draft: &mut Draft, mut instance: Instance, command: &Command) -> Arc<Instance> {
    instance.note(draft, Note::Command(command.clone()));
    draft.nudge(&instance, Nudge::Steered(instance.uid()), None);
    let is_new_cancel = command.kind == CommandKind::Cancel && !instance.is_cancelling();
    if (is_new_cancel || command.kind == CommandKind::Terminate) && instance.detail.open_children > 0 {
        start_cascade(draft, &instance, command);
    }
    match command.kind {
        CommandKind::Suspend => {
            let reason = command.reason.clone().unwrap_or_else(|| "an operator suspended it".into());
            let earlier: Option<Suspension> = match &instance.detail.ending {
                Slot::Inline(bytes) => format::decode("a suspension", bytes).ok(),
                Slot::Apart => draft.entry(&keys::owned(instance.key, Owned::Ending).key()).ok().flatten(),
                Slot::Empty => None,
            };
            let failure = earlier.and_then(|earlier| earlier.failure);
            ending::suspend(draft, &mut instance, &Suspension { reason, failure });
        }
        CommandKind::Resume | CommandKind::Cancel => {
            if is_new_cancel {
                instance.commands().cancel = Some(command.clone());
            }
            lift_suspension(draft, &mut instance);
        }
        CommandKind::Terminate => {
            return ending::complete(draft, instance, &Outcome::Terminated(command.reason.clone()));
        }
    }
    draft.put(instance)
}

pub(super) fn lift_suspension(draft: &mut Draft, instance: &mut Instance) {
    instance.status = Status::Executing;
    instance.error = None;
    instance.detail.deaths = 0;
    instance.detail.ending.set(draft, instance.key, Owned::Ending, None);
}

fn cascade_entry(parent: Uid) -> Bytes {
    keys::shared(Shared::Cascade).instance(parent.key).key()
}

fn sent_by(parent: &Instance, command: Command) -> Command {
    Command { sender: Some(format!("its parent `{}`", parent.id)), ..command }
}

fn start_cascade(draft: &mut Draft, parent: &Instance, command: &Command) {
    let command = sent_by(parent, command.clone());
    let cascade = Cascade { parent: parent.uid(), parent_id: parent.id.clone(), command, below: Key(i64::MAX) };
    draft.put_entry(cascade_entry(cascade.parent), format::encode(&cascade));
    draft.look_at(draft.now);
}

/// Carries a cascade to the next `children`, highest key first. With `is_last`, there are no more.
pub(crate) fn cascade(draft: &mut Draft, cascade: &Cascade, children: &[Key], is_last: bool) -> Result<()> {
    let entry = cascade_entry(cascade.parent);
    // Rows are locked before entries.
    children.iter().for_each(|key| drop(draft.by_key(*key)));
    if draft.entry::<Cascade>(&entry)?.as_ref() != Some(cascade) {
        return Ok(());
    }
    match children.last().filter(|_| !is_last) {
        Some(below) => draft.put_entry(entry, format::encode(&Cascade { below: *below, ..cascade.clone() })),
        None => draft.delete_entry(entry),
    }
    cascade_ahead(draft, cascade, children);
    Ok(())
}

/// Applies a cascade's command to those of `children` that it has not reached, and leaves its position unchanged.
pub(crate) fn cascade_ahead(draft: &mut Draft, cascade: &Cascade, children: &[Key]) {
    let is_reached = |child: &Instance| {
        child.detail.commands.as_ref().is_some_and(|commands| commands.cancel.as_ref() == Some(&cascade.command))
    };
    for key in children {
        if let Some(child) = draft.by_key(*key).filter(|child| !is_reached(child)) {
            pass_down(draft, cascade.parent, child, &cascade.command);
        }
    }
}

/// Cancels a child that its parent's code has dropped.
pub(super) fn cancel_dropped_child(draft: &mut Draft, parent: &Instance, id: &InstanceId, token: u64) {
    let command = Command::from(CommandKind::Cancel).reason("its parent no longer waits for it");
    pass_to_child(draft, parent, id, token, command);
}

/// Passes a parent's cancel, if it has one, to a child that started too late for the cascade.
pub(super) fn cancel_late_child(draft: &mut Draft, parent: &Instance, id: &InstanceId, token: u64) {
    if let Some(cancel) = parent.detail.commands.as_ref().and_then(|commands| commands.cancel.clone()) {
        pass_to_child(draft, parent, id, token, cancel);
    }
}

fn pass_to_child(draft: &mut Draft, parent: &Instance, id: &InstanceId, token: u64, command: Command) {
    let is_that_child = |child: &Arc<Instance>| child.detail.link.is_some_and(|link| link.token == token);
    if let Some(child) = draft.by_id(id).filter(is_that_child) {
        pass_down(draft, parent.uid(), child, &sent_by(parent, command));
    }
}

/// The queue is passed by, so that nothing waiting there can hold this up.
fn pass_down(draft: &mut Draft, parent: Uid, child: Arc<Instance>, command: &Command) {
    let is_attached = child.detail.link.is_some_and(|link| link.parent == parent && !link.detached);
    if is_attached && !child.status.is_completed() {
        carry_out(draft, Arc::unwrap_or_clone(child), command);
    }
}
