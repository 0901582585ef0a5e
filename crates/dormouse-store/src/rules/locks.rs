//! Taking, checking and freeing instances' locks.

use std::sync::Arc;

use super::keys::{self, Shared};
use super::{Draft, Instance, ending, unread_signals};
use crate::backend::Key;
use crate::{
    Departure, HostInfo, InstanceId, Lock, Note, OwnerId, Result, Status, StoreError, Suspension, Target, Timestamp,
};

/// After this many hosts have died under it without progress, an instance is suspended.
const SUSPEND_AFTER: u8 = 5;
/// Each lane is sure of this fraction of a large claim, so that no workflow waits for the end of another's backlog.
const LANE_SHARE: usize = 16;

pub(super) fn lease(draft: &mut Draft, owner: OwnerId) -> Result<Arc<HostInfo>> {
    draft.live_owner(owner)?.ok_or(StoreError::LeaseLapsed)
}

/// The instance that a lock is for, and its holder, if the lock is still good.
pub(super) fn held(draft: &mut Draft, lock: Lock) -> Result<(Arc<Instance>, Arc<HostInfo>)> {
    let instance = draft.by_uid(lock.uid);
    let host = lease(draft, lock.owner)?;
    let is_current =
        |instance: &Arc<Instance>| instance.holder == Some(lock.owner) && instance.detail.fence == lock.fence;
    Ok((instance.filter(is_current).ok_or(StoreError::LockLost)?, host))
}

/// Gives the lock to `host`. The instance is then at the address where that host offers its workflow.
pub(super) fn take(instance: &mut Instance, host: &HostInfo) -> Lock {
    instance.holder = Some(host.owner);
    instance.machine = Some(host.machine.clone());
    instance.detail.fence += 1;
    instance.detail.needs_patch = None;
    if instance.status == Status::Idle {
        instance.status = Status::Executing;
    }
    if let Some(offer) = host.offers.iter().find(|offer| offer.workflow == instance.workflow) {
        instance.set_address(&offer.address);
    }
    Lock { uid: instance.uid(), owner: host.owner, fence: instance.detail.fence }
}

pub(crate) fn load(draft: &mut Draft, owner: OwnerId, id: &InstanceId) -> Result<(Lock, Arc<Instance>)> {
    let instance = draft.target(&Target::from(id));
    let host = lease(draft, owner)?;
    let mut instance = Arc::unwrap_or_clone(instance?);
    instance.check_not_completed()?;
    if instance.holder != Some(owner) {
        take_from_the_dead(draft, &mut instance)?;
    }
    let lock = take(&mut instance, &host);
    Ok((lock, draft.put(instance)))
}

/// Frees an instance whose holder is gone, and refuses one whose holder lives.
pub(super) fn take_from_the_dead(draft: &mut Draft, instance: &mut Instance) -> Result<()> {
    let Some(holder) = instance.holder else { return Ok(()) };
    if let Some(holder) = draft.live_owner(holder)? {
        return Err(StoreError::Held { id: instance.id.clone(), holder: holder.to_string() });
    }
    draft.delete_entries(keys::shared(Shared::Nudge).owner(holder).all());
    free(draft, instance, Departure::Died);
    Ok(())
}

/// Takes the instances that have waited longest in `lanes`.
pub(crate) fn claim(
    draft: &mut Draft,
    owner: OwnerId,
    lanes: &[(String, Timestamp)],
    limit: usize,
) -> Result<Vec<(Lock, Arc<Instance>)>> {
    let mut due = Vec::new();
    for (lane, since) in lanes {
        let mut waiting = draft.due(lane, *since, limit);
        waiting.sort_unstable_by_key(|instance| (instance.wake_at, instance.key));
        due.extend(waiting.into_iter().enumerate().map(|(rank, instance)| (rank >= limit / LANE_SHARE, instance)));
    }
    due.sort_unstable_by_key(|(is_past_share, instance)| (*is_past_share, instance.wake_at, instance.key));
    take_all(draft, owner, due.into_iter().take(limit).map(|(_, instance)| instance).collect())
}

/// Takes those of `keys` that are still due.
pub(crate) fn claim_keys(draft: &mut Draft, owner: OwnerId, keys: &[Key]) -> Result<Vec<(Lock, Arc<Instance>)>> {
    let now = draft.now;
    let due = keys.iter().filter_map(|key| draft.by_key(*key)).filter(|row| row.wake_at.is_some_and(|at| at <= now));
    let due = due.collect();
    take_all(draft, owner, due)
}

fn take_all(draft: &mut Draft, owner: OwnerId, mut due: Vec<Arc<Instance>>) -> Result<Vec<(Lock, Arc<Instance>)>> {
    let host = lease(draft, owner)?;
    due.sort_unstable_by_key(|instance| (instance.wake_at, instance.key));
    let mut claimed = Vec::new();
    for instance in due {
        let mut instance = Arc::unwrap_or_clone(instance);
        // Only a damaged row waits in a lane without being live. Writing it back takes it out.
        let lock = instance.is_live().then(|| take(&mut instance, &host));
        let instance = draft.put(instance);
        claimed.extend(lock.map(|lock| (lock, instance)));
    }
    Ok(claimed)
}

/// Frees those of `keys` that `owner` still holds.
pub(crate) fn release(draft: &mut Draft, owner: OwnerId, keys: &[Key], departure: Departure) {
    // News may have been left for it after it was removed, and nobody will read that.
    draft.delete_entries(keys::shared(Shared::Nudge).owner(owner).all());
    for key in keys {
        if let Some(instance) = draft.by_key(*key).filter(|instance| instance.holder == Some(owner)) {
            let mut instance = Arc::unwrap_or_clone(instance);
            free(draft, &mut instance, departure);
            draft.put(instance);
        }
    }
}

fn free(draft: &mut Draft, instance: &mut Instance, departure: Departure) {
    instance.holder = None;
    // The holder's registration may be gone, so it counts as older than every host.
    unread_signals::watch_signals(draft, instance, Timestamp::MIN);
    if departure == Departure::Orderly || instance.status != Status::Executing {
        return;
    }
    instance.note(draft, Note::HostDied);
    instance.detail.deaths += 1;
    if instance.detail.deaths >= SUSPEND_AFTER {
        let reason = format!(
            "its host died {SUSPEND_AFTER} times while running it, with no progress in between; it may be what \
             crashes the process"
        );
        instance.note(draft, Note::Suspended { reason: reason.clone() });
        instance.set_error(Some(&reason));
        ending::suspend(draft, instance, &Suspension { reason, failure: None });
    }
}
