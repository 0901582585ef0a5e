//! Wakes an unloaded instance for a signal that newer code may wait for.
//!
//! An instance's stored waits are those of the code that ran it last, and a deploy can add one. So every signal wakes
//! an instance that no host holds. An instance that is unloaded with unread signals is also added to an index, and is
//! woken once more when another host becomes the newest that offers its workflow.

use std::sync::Arc;

use bytes::Bytes;

use super::keys::{self, Path, Shared};
use super::{Draft, Instance, events};
use crate::{Status, Timestamp, Uid, WorkflowKey, format};

pub(crate) fn get_index(workflow: &WorkflowKey) -> Path {
    keys::shared(Shared::UnreadSignals).workflow(workflow)
}

/// Call when `instance` loses its holder, which registered at `holder_started_at`.
pub(super) fn watch_signals(draft: &mut Draft, instance: &Instance, holder_started_at: Timestamp) {
    if instance.status == Status::Idle && instance.detail.inbox.unread_signals > 0 {
        let key = get_index(&instance.workflow).time(holder_started_at).instance(instance.key).key();
        events::schedule_index_check(draft, &key, instance.uid());
        draft.put_entry(key, format::encode(&(&instance.workflow, instance.uid())));
    }
}

/// Removes `entries` from the index, and makes their instances runnable if they still have unread signals.
pub(crate) fn wake_instances(draft: &mut Draft, entries: &[(Bytes, Uid)]) {
    for (key, uid) in entries {
        draft.delete_entry(key.clone());
        // A holder adds the instance to the index again when it unloads it.
        let is_unloaded = |instance: &Arc<Instance>| instance.status == Status::Idle && instance.holder.is_none();
        if let Some(instance) = draft.by_uid(*uid).filter(is_unloaded)
            && instance.detail.inbox.unread_signals > 0
        {
            draft.put(Instance { status: Status::Executing, ..Arc::unwrap_or_clone(instance) });
        }
    }
}
