//! What a client can be told.

use dormouse_store::{CommandKind, InstanceId, StoreError};

use crate::Error;
use crate::error::because;

/// Why a client's request did not give what was asked for.
#[derive(Debug, Clone, thiserror::Error)]
#[non_exhaustive]
pub enum ClientError {
    /// The store refused the request, or failed.
    #[error(transparent)]
    Store(#[from] StoreError),

    /// The workflow returned an error.
    #[error("instance `{id}` failed: {error}")]
    Failed {
        /// The instance.
        id: InstanceId,
        /// What it returned.
        error: Error,
    },

    /// The instance was cancelled.
    #[error("instance `{id}` was cancelled{}", because(reason))]
    Cancelled {
        /// The instance.
        id: InstanceId,
        /// The reason that was given.
        reason: Option<String>,
    },

    /// The instance was terminated.
    #[error("instance `{id}` was terminated{}", because(reason))]
    Terminated {
        /// The instance.
        id: InstanceId,
        /// The reason that was given.
        reason: Option<String>,
    },

    /// The instance is suspended. It has not ended, and goes on if it is resumed.
    #[error("instance `{id}` is suspended: {reason}")]
    Suspended {
        /// The instance.
        id: InstanceId,
        /// Why.
        reason: String,
    },

    /// The instance succeeded, but its output is not of the type asked for.
    #[error("the output of instance `{id}` is not a `{expected}`: {cause}")]
    WrongOutput {
        /// The instance.
        id: InstanceId,
        /// The type asked for.
        expected: &'static str,
        /// What does not fit.
        cause: String,
    },

    /// A newer command took this one's place in the queue.
    #[error("the `{command}` command for instance `{id}` was replaced by a newer one")]
    CommandReplaced {
        /// The instance.
        id: InstanceId,
        /// The command.
        command: CommandKind,
    },

    /// A command did not take effect.
    #[error("the `{command}` command for instance `{id}` failed: {cause}")]
    CommandFailed {
        /// The instance.
        id: InstanceId,
        /// The command.
        command: CommandKind,
        /// Why.
        cause: String,
    },

    /// The instance cannot be resolved or forked as was asked. Nothing was changed.
    #[error("cannot {command} instance `{id}`: {cause}")]
    CannotRepair {
        /// The instance.
        id: InstanceId,
        /// `resolve` or `fork`.
        command: &'static str,
        /// Why, and what to do instead.
        cause: String,
    },
}

impl ClientError {
    /// Whether a start was refused because its id exists.
    pub fn is_already_exists(&self) -> bool {
        matches!(self, Self::Store(StoreError::AlreadyExists(_)))
    }

    /// Whether there is no such instance.
    pub fn is_not_found(&self) -> bool {
        matches!(self, Self::Store(StoreError::NotFound(_)))
    }
}
