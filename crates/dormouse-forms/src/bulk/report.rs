//! Sums up what became of a command's instances. Scripts depend on these keys.

use std::collections::BTreeMap;

use dormouse::client::{Action, Effect};
use dormouse::{ClientError, StoreError};
use serde::Serialize;
use utoipa::ToSchema;

/// Why one instance was refused a command, where others may not be.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    /// No instance has the id.
    NotFound,
    /// It has ended.
    Completed,
    /// Another command for it is being carried out.
    Busy,
    /// A newer command took this one's place.
    Replaced,
    /// The command did not take effect.
    Failed,
}

impl Cause {
    /// `None` if the fault lies with the store or the command, so that every other instance would meet it too.
    fn of(error: &ClientError) -> Option<Self> {
        match error {
            ClientError::Store(StoreError::NotFound(_)) => Some(Self::NotFound),
            ClientError::Store(StoreError::Completed { .. }) => Some(Self::Completed),
            ClientError::Store(StoreError::CommandInProgress { .. }) => Some(Self::Busy),
            ClientError::CommandReplaced { .. } => Some(Self::Replaced),
            ClientError::CommandFailed { .. }
            | ClientError::Store(StoreError::Damaged(_) | StoreError::NewerFormat(_)) => Some(Self::Failed),
            _ => None,
        }
    }

    /// What is said of the instances that met it.
    pub fn words(self) -> &'static str {
        match self {
            Self::NotFound => "not found",
            Self::Completed => "already ended",
            Self::Busy => "busy with another command",
            Self::Replaced => "replaced by a newer command",
            Self::Failed => "failed",
        }
    }
}

/// What became of a command for any number of instances.
#[derive(Debug, Clone, Default, Serialize, ToSchema)]
pub struct Report {
    /// The command.
    pub command: String,
    /// The instances on which it took effect.
    pub done: u64,
    /// Those for which there was nothing to do.
    pub unchanged: u64,
    /// Those that were skipped, because they no longer matched the filters.
    pub skipped: u64,
    /// Those for which it was only queued.
    pub queued: u64,
    /// Those that refused it.
    pub refused: u64,
    /// How many refused it for each cause.
    pub causes: BTreeMap<Cause, u64>,
    /// Whether the command is only queued.
    #[serde(skip)]
    pub only_queues: bool,
}

impl Report {
    /// Before any instance has been reached.
    pub fn new(action: &Action) -> Self {
        let command = match action {
            Action::Command(command) | Action::Queue(command) => command.kind.to_string(),
            _ => "delete".into(),
        };
        Self { command, only_queues: matches!(action, Action::Queue(_)), ..Self::default() }
    }

    /// Counts one instance's result, and says whether to go on: not after a fault that every other would meet too.
    /// `Ok(None)` is an instance that was skipped.
    pub fn add(&mut self, result: &Result<Option<Effect>, ClientError>) -> bool {
        match result {
            Ok(None) => self.skipped += 1,
            Ok(Some(Effect::NothingToDo)) => self.unchanged += 1,
            Ok(Some(Effect::Done)) if self.only_queues => self.queued += 1,
            Ok(Some(Effect::Done)) => self.done += 1,
            Err(error) => {
                let cause = Cause::of(error);
                self.refused += 1;
                *self.causes.entry(cause.unwrap_or(Cause::Failed)).or_default() += 1;
                return cause.is_some();
            }
        }
        true
    }

    /// The instances that took the command, or had it queued.
    pub fn accepted(&self) -> u64 {
        self.done + self.queued
    }

    /// All that have been counted.
    pub fn reached(&self) -> u64 {
        self.accepted() + self.unchanged + self.skipped + self.refused
    }
}
