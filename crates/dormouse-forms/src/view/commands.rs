//! Commands: those that wait, and those that failed.

use dormouse::store::{self, CommandKind, Name};
use dormouse::{InstanceId, Timestamp};
use serde::Serialize;
use utoipa::ToSchema;

/// A command that waits to be carried out.
#[derive(Debug, Serialize, ToSchema)]
pub struct QueuedCommand {
    /// The id of its instance.
    #[schema(value_type = String)]
    pub instance: InstanceId,
    /// What is to be done.
    #[schema(value_type = String)]
    pub command: CommandKind,
    /// How many attempts have failed.
    pub attempts: u32,
    /// Whether it is being carried out.
    pub locked: bool,
    /// When it was sent.
    pub sent_at: Timestamp,
    /// Who sent it.
    pub sender: Option<String>,
    /// Why.
    pub reason: Option<String>,
}

impl QueuedCommand {
    /// The command as it stands at `now`.
    pub fn new(queued: store::QueuedCommand, now: Timestamp) -> Self {
        Self {
            locked: queued.is_locked(now),
            instance: queued.instance,
            command: queued.command.kind,
            attempts: queued.attempts,
            sent_at: queued.sent_at,
            sender: queued.command.sender,
            reason: queued.command.reason,
        }
    }
}

/// A command that failed every attempt.
#[derive(Debug, Serialize, ToSchema)]
pub struct CommandError {
    /// The id of its instance.
    #[schema(value_type = String)]
    pub instance: InstanceId,
    /// What was to be done.
    #[schema(value_type = String)]
    pub command: CommandKind,
    /// The kind of error.
    #[schema(value_type = String)]
    pub code: Name,
    /// What went wrong.
    pub message: String,
    /// When it was last tried.
    pub last_attempt_at: Timestamp,
    /// Where.
    #[schema(value_type = String)]
    pub machine: Name,
    /// How many times it was tried.
    pub attempts: u32,
}

impl From<store::CommandError> for CommandError {
    fn from(error: store::CommandError) -> Self {
        let store::CommandError { instance, command, code, message, last_attempt_at, machine, attempts, .. } = error;
        Self { instance, command, code, message, last_attempt_at, machine, attempts }
    }
}
