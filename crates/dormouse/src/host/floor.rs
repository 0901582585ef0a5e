//! Lets an instance run alone, to find out whether it is the one that kills its host.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{OwnedRwLockReadGuard, OwnedRwLockWriteGuard, RwLock, oneshot};

/// Instances share the floor while they are not idle. A suspect has it to itself.
#[derive(Default)]
pub(crate) struct Floor(Arc<RwLock<()>>);

/// The right to run.
pub(crate) enum Pass {
    Ordinary {
        _share: OwnedRwLockReadGuard<()>,
    },
    /// Dropping the sender ends its turn alone.
    Suspect(Option<oneshot::Sender<()>>),
}

impl Floor {
    pub(crate) async fn enter(&self) -> Pass {
        Pass::Ordinary { _share: self.0.clone().read_owned().await }
    }

    pub(super) fn try_enter(&self) -> Option<Pass> {
        Some(Pass::Ordinary { _share: self.0.clone().try_read_owned().ok()? })
    }

    /// Keeps others from starting, and waits up to `patience` for those that are running.
    pub(super) async fn clear(&self, patience: Duration) -> Option<OwnedRwLockWriteGuard<()>> {
        tokio::time::timeout(patience, self.0.clone().write_owned()).await.ok()
    }
}

impl Pass {
    /// The instance has made progress, so it need not be alone any longer.
    pub(crate) fn clear_suspicion(&mut self) {
        if let Self::Suspect(turn) = self {
            *turn = None;
        }
    }
}
