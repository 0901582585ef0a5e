//! The precondition of a queued command, which is stored in an entry beside the instance's row.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::Instance;
use super::keys::{self, Owned};
use crate::backend::Key;
use crate::{Precondition, Timestamp};

#[derive(Serialize, Deserialize)]
pub(super) struct QueuedPrecondition {
    precondition: Precondition,
    /// The instance's `updated_at` and progress before the command was queued.
    updated_at: Timestamp,
    progress: (u64, u64),
}

pub(super) fn get_entry_key(instance_key: Key, command_number: u64) -> Bytes {
    keys::owned(instance_key, Owned::Precondition).number(command_number).key()
}

pub(super) fn is_satisfied(precondition: &Precondition, instance: &Instance) -> bool {
    precondition.is_satisfied_by(&instance.to_row(), &instance.detail.attributes)
}

/// The numbers of records and of messages so far. Queueing and fetching a command change neither.
fn get_progress(instance: &Instance) -> (u64, u64) {
    (instance.detail.journal.tail.end(), instance.detail.inbox.end)
}

impl QueuedPrecondition {
    pub(super) fn new(precondition: &Precondition, instance: &Instance) -> Self {
        Self {
            precondition: precondition.to_stored(),
            updated_at: instance.updated_at,
            progress: get_progress(instance),
        }
    }

    pub(super) fn is_satisfied_by(&self, instance: &Instance) -> bool {
        let mut row = instance.to_row();
        // Queueing the command changed `updated_at`, which must not by itself fail an `updated_before` filter.
        if get_progress(instance) == self.progress {
            row.updated_at = self.updated_at;
        }
        self.precondition.is_satisfied_by(&row, &instance.detail.attributes)
    }
}
