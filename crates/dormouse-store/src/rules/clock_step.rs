//! Recovery from a backward step of the wall clock, which leaves stored times in the future.
//!
//! Each handle adds a *clock mark* to a commit every few seconds. A mark in the future therefore shows a step, also to
//! a process that started after it. What was written in the future is then *rebased*: rewritten as of now.

use std::sync::Arc;
use std::time::Duration;

use super::keys::{self, Shared};
use super::{Draft, Instance, Nudge};
use crate::backend::Key;
use crate::{MAX_CLOCK_SKEW, Status, Timestamp, format};

/// A smaller step may be missed, and delays work by its size.
const MARK_INTERVAL: Duration = Duration::from_secs(5);

pub(super) fn is_mark_due(last_mark: Option<Timestamp>, now: Timestamp) -> bool {
    last_mark.is_none_or(|last_mark| !(last_mark - MAX_CLOCK_SKEW..last_mark + MARK_INTERVAL).contains(&now))
}

pub(super) fn put_mark(draft: &mut Draft) {
    draft.put_entry(keys::shared(Shared::ClockMark).time(draft.now).key(), format::encode(&()));
    draft.effects.clock_mark = Some(draft.now);
}

/// Writes those of `keys` again that were last written in the future, which [rebases](rebase_instance) them.
pub(crate) fn rewrite_instances(draft: &mut Draft, keys: &[Key]) {
    for key in keys {
        let instance = draft.by_key(*key).filter(|instance| instance.get_write_time(draft.now) < instance.updated_at);
        if let Some(instance) = instance {
            draft.put(Arc::unwrap_or_clone(instance));
        }
    }
}

/// Part of every write to an instance whose previous write is in the future.
pub(super) fn rebase_instance(draft: &mut Draft, instance: &mut Instance) {
    super::commands::rebase_command(draft, instance);
    super::inbox::rebase_inbox(draft, instance);
    wake_for_timers(draft, instance);
}

/// Only the engine knows which timers count a duration, and so must be restarted.
pub(super) fn wake_for_timers(draft: &mut Draft, instance: &mut Instance) {
    if instance.is_live() && instance.detail.waits.wake.at.is_some() {
        instance.status = Status::Executing;
        draft.nudge(instance, Nudge::Steered(instance.uid()), None);
    }
}
