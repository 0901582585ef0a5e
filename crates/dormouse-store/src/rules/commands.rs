//! The command queue.
//!
//! An instance's queued command is kept in its row, under the row's lock. The queue's entries are copies, in order.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::keys::{self, Shared};
use super::precondition::{self, QueuedPrecondition};
use super::{Draft, Instance, ending, inbox, steering};
use crate::{
    AttemptError, Command, CommandError, CommandKind, CommandLock, CommandOutcome, FetchedCommand, Name, OwnerId,
    Precondition, QueuedCommand, RequestId, Result, Status, StoreError, Target, Ticket, excerpt, format,
};

/// The outcomes that an instance remembers, for senders who have yet to look.
const RECEIPTS: usize = 8;
/// The wait after a first failure. It doubles with each further one, up to 32 times.
const BACK_OFF: Duration = Duration::from_millis(100);
/// A reason is kept in the instance's row.
const REASON_BYTES: usize = 4096;

/// An instance's part of the queue. Most instances never get one.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Commands {
    pub(crate) queued: Option<QueuedCommand>,
    /// The machine that fetched the queued command last.
    fetched_by: Name,
    pub(crate) receipts: Vec<(u64, CommandOutcome)>,
    pub(crate) cancel: Option<Command>,
}

impl Instance {
    pub(super) fn commands(&mut self) -> &mut Commands {
        self.detail.commands.get_or_insert_default()
    }

    pub(crate) fn queued(&self) -> Option<&QueuedCommand> {
        self.detail.commands.as_ref()?.queued.as_ref()
    }
}

fn queue_entry(queued: &QueuedCommand) -> Bytes {
    keys::shared(Shared::Command).number(queued.number).instance(queued.uid.key).key()
}

fn error_entry(instance: &Instance) -> Bytes {
    keys::shared(Shared::CommandError).instance(instance.key).key()
}

fn enqueue(draft: &mut Draft, instance: &mut Instance, queued: QueuedCommand) {
    draft.put_entry(queue_entry(&queued), format::encode(&queued));
    instance.commands().queued = Some(queued);
}

/// Writes a damaged entry of the queue again, from its instance's row.
pub(crate) fn mend(draft: &mut Draft, entry: &Bytes) {
    let instance = keys::last_instance(entry).and_then(|key| draft.by_key(key));
    if draft.locked_entry::<QueuedCommand>(entry).is_ok() {
        return;
    }
    match instance.as_ref().and_then(|instance| instance.queued()).filter(|queued| queue_entry(queued) == entry) {
        Some(queued) => draft.put_entry(entry.clone(), format::encode(queued)),
        None => draft.delete_entry(entry.clone()),
    }
}

/// Brings a queued command's times back from the future.
pub(super) fn rebase_command(draft: &mut Draft, instance: &mut Instance) {
    let Some(mut queued) = instance.queued().cloned() else { return };
    queued.due_at = queued.due_at.min(draft.now);
    queued.locked_until = queued.locked_until.map(|until| until.min(draft.now + draft.options.command_lock));
    draft.look_at(draft.now);
    enqueue(draft, instance, queued);
}

/// Takes the instance's command out of the queue, and leaves its outcome for the sender.
fn settle(draft: &mut Draft, instance: &mut Instance, outcome: CommandOutcome) {
    let commands = instance.commands();
    let Some(queued) = commands.queued.take() else { return };
    draft.delete_entry(queue_entry(&queued));
    draft.remove_entry(precondition::get_entry_key(queued.uid.key, queued.number));
    if commands.receipts.len() == RECEIPTS {
        commands.receipts.remove(0);
    }
    commands.receipts.push((queued.number, outcome));
    draft.hint();
}

/// Settles the command of an instance that has ended: it is done if that is the end it asked for.
pub(super) fn drop_queued(draft: &mut Draft, instance: &mut Instance) {
    let outcome = match (instance.queued().map(|queued| queued.command.kind), instance.status) {
        (None, _) => return,
        (Some(CommandKind::Terminate), Status::Terminated) | (Some(CommandKind::Cancel), Status::Cancelled) => {
            CommandOutcome::Done
        }
        (Some(_), status) => CommandOutcome::Failed(format!("the instance ended first: it is {status}")),
    };
    settle(draft, instance, outcome);
}

pub(super) fn clear_error(draft: &mut Draft, instance: &Instance) {
    if instance.detail.commands.is_some() || instance.detail.damaged.is_some() {
        draft.delete_entry(error_entry(instance));
    }
}

pub(crate) fn check_reason(reason: &Option<String>, sender: &Option<String>) -> Result<()> {
    if reason.iter().chain(sender).any(|text| text.len() > REASON_BYTES) {
        return Err(StoreError::Invalid(format!("a command's reason can be at most {REASON_BYTES} bytes; shorten it")));
    }
    Ok(())
}

pub(crate) fn send(draft: &mut Draft, request: RequestId, target: &Target, command: &Command) -> Result<Ticket> {
    command.check()?;
    let instance = draft.target(target)?;
    let (id, uid) = (instance.id.clone(), instance.uid());
    if let Some(number) = inbox::applied(draft, &instance, request)? {
        return Ok(Ticket { id, uid, number });
    }
    instance.check_not_completed()?;
    if let Some(old) = instance.queued().filter(|old| old.locked_until.is_some() || old.attempts > 0) {
        return Err(StoreError::CommandInProgress { id, command: old.command.kind });
    }
    let mut instance = Arc::unwrap_or_clone(instance);
    clear_error(draft, &instance);
    settle(draft, &mut instance, CommandOutcome::Replaced);
    // Another handle may have issued the last number.
    let last = instance.commands().receipts.last().map_or(0, |(number, _)| number + 1);
    let number = keys::turn(draft.next_key()).max(last);
    let queued = QueuedCommand {
        number,
        instance: id.clone(),
        uid,
        command: command.clone(),
        sent_at: draft.now,
        attempts: 0,
        locked_until: None,
        due_at: draft.now,
    };
    enqueue(draft, &mut instance, queued);
    inbox::remember(draft, &mut instance, request, &number);
    draft.look_at(draft.now);
    draft.put(instance);
    Ok(Ticket { id, uid, number })
}

pub(crate) fn send_if_matching(
    draft: &mut Draft,
    request: RequestId,
    target: &Target,
    command: &Command,
    precondition: &Precondition,
) -> Result<Option<Ticket>> {
    let instance = draft.target(target)?;
    if let Some(number) = inbox::applied(draft, &instance, request)? {
        return Ok(Some(Ticket { id: instance.id.clone(), uid: instance.uid(), number }));
    }
    if !precondition::is_satisfied(precondition, &instance) {
        return Ok(None);
    }
    let ticket = send(draft, request, target, command)?;
    let stored = format::encode(&QueuedPrecondition::new(precondition, &instance));
    draft.put_entry(precondition::get_entry_key(instance.key, ticket.number), stored);
    Ok(Some(ticket))
}

pub(crate) fn delete_if_matching(draft: &mut Draft, target: &Target, precondition: &Precondition) -> Result<bool> {
    let is_matching = precondition::is_satisfied(precondition, &*draft.target(target)?);
    if is_matching {
        ending::delete(draft, target)?;
    }
    Ok(is_matching)
}

/// Locks those of `candidates` that can still be carried out by a caller who reaches `reachable`.
pub(crate) fn fetch(draft: &mut Draft, candidates: &[QueuedCommand], reachable: &[OwnerId]) -> Vec<FetchedCommand> {
    candidates.iter().filter_map(|candidate| fetch_one(draft, candidate, reachable)).collect()
}

fn fetch_one(draft: &mut Draft, candidate: &QueuedCommand, reachable: &[OwnerId]) -> Option<FetchedCommand> {
    let instance = draft.by_uid(candidate.uid);
    let queued = instance.as_ref().and_then(|instance| instance.queued());
    let Some(mut queued) = queued.filter(|queued| queued.number == candidate.number).cloned() else {
        // It has been settled since it was listed, or its instance's row is damaged.
        draft.delete_entry(queue_entry(candidate));
        return None;
    };
    let mut instance = Arc::unwrap_or_clone(instance?);
    if queued.is_locked(draft.now) || queued.due_at > draft.now {
        return None;
    }
    if queued.locked_until.is_some() {
        let lapsed = AttemptError::new("lock_lapsed", "its dispatcher did not report in time");
        let again = fail(draft, &mut instance, queued, &lapsed);
        instance = Arc::unwrap_or_clone(draft.put(instance));
        queued = again?;
    }
    let holder = instance.holder.and_then(|holder| draft.live_owner(holder).ok().flatten());
    if holder.as_ref().is_some_and(|holder| !reachable.contains(&holder.owner)) {
        return None;
    }
    queued.locked_until = Some(draft.now + draft.options.command_lock);
    let fetched = FetchedCommand {
        lock: CommandLock { uid: queued.uid, number: queued.number, failures: queued.attempts },
        id: instance.id.clone(),
        command: queued.command.clone(),
        address: instance.address.clone(),
        holder: holder.map(Arc::unwrap_or_clone),
    };
    enqueue(draft, &mut instance, queued);
    instance.commands().fetched_by = draft.options.machine.as_str().into();
    draft.put(instance);
    Some(fetched)
}

/// Counts a failed attempt. Returns the command, unless that was its last.
fn fail(
    draft: &mut Draft,
    instance: &mut Instance,
    mut queued: QueuedCommand,
    error: &AttemptError,
) -> Option<QueuedCommand> {
    queued.attempts += 1;
    if queued.attempts < draft.options.command_attempts {
        queued.locked_until = None;
        queued.due_at = draft.now + BACK_OFF * (1 << (queued.attempts - 1).min(5));
        draft.look_at(queued.due_at);
        enqueue(draft, instance, queued.clone());
        return Some(queued);
    }
    let message = excerpt(&error.message, Instance::ERROR_BYTES);
    let entry = CommandError {
        command: queued.command.kind,
        instance: queued.instance,
        uid: queued.uid,
        code: error.code.clone(),
        message: message.clone(),
        last_attempt_at: draft.now,
        machine: instance.commands().fetched_by.clone(),
        attempts: queued.attempts,
    };
    draft.put_entry(error_entry(instance), format::encode(&entry));
    settle(draft, instance, CommandOutcome::Failed(format!("{message} (after {} attempts)", queued.attempts)));
    None
}

/// The instance and command that a lock is for, if the lock is still good.
fn locked(draft: &mut Draft, lock: CommandLock) -> Result<(Instance, QueuedCommand)> {
    let instance = draft.by_uid(lock.uid).ok_or(StoreError::CommandLockLapsed)?;
    let queued = instance.queued().filter(|queued| (queued.number, queued.attempts) == (lock.number, lock.failures));
    let queued = queued.filter(|queued| queued.is_locked(draft.now)).ok_or(StoreError::CommandLockLapsed)?.clone();
    Ok((Arc::unwrap_or_clone(instance), queued))
}

pub(crate) fn apply(draft: &mut Draft, lock: CommandLock) -> Result<Arc<Instance>> {
    // Requested before the row, so that one round trip locks both.
    let precondition = draft.entry::<QueuedPrecondition>(&precondition::get_entry_key(lock.uid.key, lock.number));
    let (mut instance, queued) = locked(draft, lock)?;
    let outcome = match precondition {
        Err(error) => CommandOutcome::Failed(format!("its precondition cannot be checked: {error}")),
        Ok(Some(precondition)) if !precondition.is_satisfied_by(&instance) => CommandOutcome::NoLongerMatches,
        _ if queued.command.kind == CommandKind::Resume && instance.status != Status::Suspended => {
            CommandOutcome::NothingToDo
        }
        _ => CommandOutcome::Done,
    };
    let takes_effect = outcome == CommandOutcome::Done;
    settle(draft, &mut instance, outcome);
    Ok(if takes_effect { steering::carry_out(draft, instance, &queued.command) } else { draft.put(instance) })
}

pub(crate) fn report(draft: &mut Draft, lock: CommandLock, result: &Result<(), AttemptError>) -> Result<()> {
    let is_queued = |instance: &Instance| instance.queued().is_some_and(|queued| queued.number == lock.number);
    let Some(instance) = draft.by_uid(lock.uid) else { return Ok(()) };
    let receipts = instance.detail.commands.iter().flat_map(|commands| &commands.receipts);
    let was_given_up = receipts.into_iter().any(|(number, outcome)| {
        *number == lock.number && matches!(outcome, CommandOutcome::Replaced | CommandOutcome::Failed(_))
    });
    if !is_queued(&instance) && (!was_given_up || instance.status.is_completed()) {
        return Ok(());
    }
    let (mut instance, queued) = locked(draft, lock)?;
    match result {
        Ok(()) => settle(draft, &mut instance, CommandOutcome::Done),
        Err(error) => drop(fail(draft, &mut instance, queued, error)),
    }
    draft.put(instance);
    Ok(())
}
