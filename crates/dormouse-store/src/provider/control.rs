//! The control provider: the command queue and its error log.

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};

use crate::{
    Address, Fork, HostInfo, InstanceId, Name, OwnerId, Precondition, Repaired, RequestId, Resolve, Result, Timestamp,
    Uid,
};

/// Steers instances. Delete is done at once; every other command goes through a first-in, first-out queue that holds
/// one command an instance.
#[async_trait]
pub trait ControlProvider: Send + Sync {
    /// Deletes an instance and all that belongs to it. Its holder's next write is refused.
    async fn delete(&self, target: Target) -> Result<()>;

    /// Deletes an instance if it satisfies `precondition` in the same commit, and returns whether it did.
    async fn delete_if_matching(&self, target: Target, precondition: Arc<Precondition>) -> Result<bool>;

    /// Changes a suspended instance's records and resumes it, at once. It is refused while a live host holds it.
    async fn resolve(&self, request: Resolve) -> Result<Repaired>;

    /// Creates an instance from a completed one's records, at once. An id that exists is refused.
    async fn fork(&self, request: Fork) -> Result<Repaired>;

    /// Queues a command, in place of the instance's waiting one. A command that is illegal now is refused.
    async fn send(&self, request: RequestId, target: Target, command: Command) -> Result<Ticket>;

    /// Queues a command if the instance satisfies `precondition`, and otherwise changes nothing and returns `None`.
    /// The commit that applies the command checks `precondition` again.
    async fn send_if_matching(
        &self,
        request: RequestId,
        target: Target,
        command: Command,
        precondition: Arc<Precondition>,
    ) -> Result<Option<Ticket>>;

    /// Waits until a command is done, replaced or failed.
    async fn outcome(&self, ticket: &Ticket) -> Result<CommandOutcome>;

    /// Locks and returns the oldest commands whose instances are unheld, or held by one of `reachable`.
    async fn fetch(&self, reachable: &[OwnerId]) -> Result<Vec<FetchedCommand>>;

    /// Applies, removes and receipts a fetched command through the store, with no help from a host.
    async fn apply(&self, lock: CommandLock) -> Result<()>;

    /// Reports an attempt. Success removes the command, and is harmless if a save has already applied it.
    async fn report(&self, lock: CommandLock, result: Result<(), AttemptError>) -> Result<()>;

    /// Carries some pending cancels and terminations from parents to their children. Says whether any were pending.
    async fn cascade(&self) -> Result<bool>;

    /// Changes a schedule at once, and says where it then stands.
    async fn change_schedule(&self, change: crate::ScheduleChange) -> Result<crate::ScheduleInfo>;

    /// Changes a step queue at once, and says where it then stands.
    async fn change_step_queue(&self, name: Name, change: crate::QueueChange) -> Result<crate::QueueInfo>;

    /// A page of the queue, oldest first, after the command at `after`.
    async fn queue(&self, after: Option<u64>, limit: usize) -> Result<Vec<QueuedCommand>>;

    /// A page of the error log, after the entry of the instance `after`.
    async fn errors(&self, after: Option<Uid>, limit: usize) -> Result<Vec<CommandError>>;
}

/// The instance that a command is for.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Target {
    /// Its id.
    pub id: InstanceId,
    /// If set, any other instance with that id counts as not found.
    pub uid: Option<Uid>,
}

impl<T: Into<InstanceId>> From<T> for Target {
    fn from(id: T) -> Self {
        Self { id: id.into(), uid: None }
    }
}

/// The commands that go through the queue.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum CommandKind {
    /// Lets running steps end, then stops the instance until it is resumed.
    Suspend,
    /// Lets a suspended instance go on.
    Resume,
    /// Tells running steps and children to stop, waits for them, and ends the instance.
    Cancel,
    /// Ends the instance at once.
    Terminate,
}

impl fmt::Display for CommandKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Suspend => "suspend",
            Self::Resume => "resume",
            Self::Cancel => "cancel",
            Self::Terminate => "terminate",
        })
    }
}

/// A command, with who sent it and why.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Command {
    /// What to do.
    pub kind: CommandKind,
    /// Why.
    pub reason: Option<String>,
    /// Who asked.
    pub sender: Option<String>,
}

impl From<CommandKind> for Command {
    fn from(kind: CommandKind) -> Self {
        Self { kind, reason: None, sender: None }
    }
}

impl Command {
    /// Gives the reason, which `show` and `history` repeat.
    #[must_use]
    pub fn reason(mut self, reason: impl Into<String>) -> Self {
        self.reason = Some(reason.into());
        self
    }

    /// Refuses a reason or a sender that is too long, as sending it would.
    pub fn check(&self) -> Result<()> {
        crate::rules::commands::check_reason(&self.reason, &self.sender)
    }
}

/// Names a command that was sent.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Ticket {
    /// Its instance.
    pub id: InstanceId,
    /// That instance's uid.
    pub uid: Uid,
    /// Its number, which is unique within the instance.
    pub number: u64,
}

/// What became of a command.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum CommandOutcome {
    /// It took effect.
    Done,
    /// A newer command took its place.
    Replaced,
    /// It did not take effect, for this reason.
    Failed(String),
    /// It was a resume, and the instance was not suspended.
    NothingToDo,
    /// It was skipped, because the instance no longer satisfied its [`Precondition`].
    NoLongerMatches,
}

/// The right to carry out one command, for one attempt.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct CommandLock {
    /// The instance.
    pub uid: Uid,
    /// The number of the command's [`Ticket`].
    pub number: u64,
    /// How many attempts had failed when it was fetched.
    pub failures: u32,
}

/// A locked command, with the property bag that leads to its instance's host.
#[derive(Debug, Clone, PartialEq)]
pub struct FetchedCommand {
    /// The lock.
    pub lock: CommandLock,
    /// The instance.
    pub id: InstanceId,
    /// The command.
    pub command: Command,
    /// The instance's service address.
    pub address: Address,
    /// The instance's live holder.
    pub holder: Option<HostInfo>,
}

/// Why an attempt to carry out a command failed.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct AttemptError {
    /// A short word for programs, such as `unreachable`.
    pub code: Name,
    /// What happened.
    pub message: String,
}

impl AttemptError {
    /// An error from its parts.
    pub fn new(code: impl Into<Name>, message: impl fmt::Display) -> Self {
        Self { code: code.into(), message: message.to_string() }
    }
}

/// A command in the queue.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct QueuedCommand {
    /// Its place in the queue, and the number of its [`Ticket`].
    pub number: u64,
    /// The instance.
    pub instance: InstanceId,
    /// That instance's uid.
    pub uid: Uid,
    /// The command.
    pub command: Command,
    /// When it was sent.
    pub sent_at: Timestamp,
    /// How many attempts have failed.
    pub attempts: u32,
    /// When its lock lapses, if it has been fetched.
    pub locked_until: Option<Timestamp>,
    /// When its next attempt may be made.
    pub due_at: Timestamp,
}

impl QueuedCommand {
    /// Whether a dispatcher holds it at `now`.
    pub fn is_locked(&self, now: Timestamp) -> bool {
        self.locked_until.is_some_and(|until| until > now)
    }
}

/// An entry of the error log: a command that failed every attempt.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct CommandError {
    /// The type of command.
    pub command: CommandKind,
    /// The instance.
    pub instance: InstanceId,
    /// That instance's uid.
    pub uid: Uid,
    /// The last attempt's error code.
    pub code: Name,
    /// The last attempt's error message.
    pub message: String,
    /// When the last attempt was made.
    pub last_attempt_at: Timestamp,
    /// The machine that made it.
    pub machine: Name,
    /// How many attempts were made.
    pub attempts: u32,
}
