//! What can go wrong in a store.

use std::sync::Arc;

use crate::{CommandKind, InstanceId, Name, Status};

/// The result of a store operation.
pub type Result<T, E = StoreError> = std::result::Result<T, E>;

/// Any error, boxed.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// Why a store refused or failed an operation. Unless a variant says otherwise, nothing was changed.
#[derive(Debug, Clone, thiserror::Error)]
#[non_exhaustive]
pub enum StoreError {
    /// No instance has this id, or the one that had it was deleted.
    #[error("no instance has the id `{0}`; `dormouse list` shows the ones that exist")]
    NotFound(InstanceId),

    /// An instance with this id exists.
    #[error("an instance with the id `{0}` already exists; choose another id, or wait for that one")]
    AlreadyExists(InstanceId),

    /// A signal or an event has the idempotency key of an earlier one, but other data or another source.
    #[error(
        "idempotency key `{0}` has been used with different data or a different source; give each request its own key"
    )]
    KeyReused(Name),

    /// No host or configuration has ever offered this workflow.
    #[error("no host has offered workflow `{name}`; {}", advice(name, known))]
    UnknownWorkflow {
        /// The workflow asked for, with its version if one was given.
        name: String,
        /// The workflows in the catalogue.
        known: Vec<String>,
    },

    /// No schedule has this name.
    #[error("no schedule is named `{name}`; {suggestion}`dormouse schedule list` shows the ones that exist")]
    UnknownSchedule {
        /// The name asked for.
        name: Name,
        /// A question about a name like it, or nothing.
        suggestion: String,
    },

    /// No step has used a queue of this name, and nobody has set one.
    #[error("no step queue is named `{name}`; {suggestion}`dormouse steps list` shows the ones that exist")]
    UnknownStepQueue {
        /// The name asked for.
        name: Name,
        /// A question about a name like it, or nothing.
        suggestion: String,
    },

    /// The instance has ended.
    #[error("instance `{id}` has already ended: it is {status}, and can only be read or deleted")]
    Completed {
        /// The instance.
        id: InstanceId,
        /// How it ended.
        status: Status,
    },

    /// Another live owner holds the instance's lock.
    #[error("instance `{id}` is held by {holder}")]
    Held {
        /// The instance.
        id: InstanceId,
        /// The holder: its process, machine and owner id.
        holder: String,
    },

    /// The lock is no longer the caller's: the instance was taken over, ended or deleted.
    #[error("the lock on this instance is no longer held; load it again")]
    LockLost,

    /// The owner's lease ran out, or the owner was retired.
    #[error("this owner's lease has lapsed; register again")]
    LeaseLapsed,

    /// The instance's queued command is being carried out, or waits for another attempt.
    #[error("a `{command}` command for instance `{id}` is still being carried out; try again in a moment")]
    CommandInProgress {
        /// The instance.
        id: InstanceId,
        /// The command in the way.
        command: CommandKind,
    },

    /// The command's lock ran out before it was acknowledged.
    #[error("the lock on this command has lapsed; it will be fetched again")]
    CommandLockLapsed,

    /// Something is past one of the store's [`Limits`](crate::Limits).
    #[error("{what} is over the limit of {limit} (the store's `limits.{setting}` setting)")]
    OverLimit {
        /// What was too large.
        what: String,
        /// The limit, with its unit.
        limit: String,
        /// The field of `Limits` that sets it.
        setting: &'static str,
    },

    /// The request is malformed. The message says how.
    #[error("{0}")]
    Invalid(String),

    /// This store cannot do what was asked.
    #[error("{0}")]
    Unsupported(String),

    /// The store cannot be opened. Trying again will not help.
    #[error("cannot open the store at {location}: {cause}")]
    Open {
        /// Where the store was looked for, without any password.
        location: String,
        /// The cause, and what to do about it.
        cause: String,
    },

    /// A newer release has changed the schema in a way that this one cannot use.
    #[error(
        "the store's schema is version {found} and needs code that knows version {needs} or later, but this build \
         knows version {known}; upgrade Dormouse"
    )]
    SchemaTooNew {
        /// The schema's version.
        found: u32,
        /// The oldest schema version whose code may use it.
        needs: u32,
        /// The schema version of this build.
        known: u32,
    },

    /// The store was opened without [`migrate`](crate::StoreOptions::migrate), and its older schema can only be read.
    #[error(
        "the store's schema is version {found}, and this build writes version {known}; start a host of this release, \
         which migrates it"
    )]
    SchemaTooOld {
        /// The schema's version.
        found: u32,
        /// The schema version of this build.
        known: u32,
    },

    /// The schema was not migrated, because hosts of an older release still have live leases.
    #[error(
        "cannot migrate the store's schema while older hosts have live leases: {hosts}; stop every host and service of \
         the older release, then try again; a killed one counts until its lease lapses"
    )]
    MigrationBlocked {
        /// A description of those hosts.
        hosts: String,
    },

    /// The store takes no hosts and no writes, because it has been copied or is an unfinished copy. The message says
    /// which, and names the other store.
    #[error("{0}")]
    Sealed(String),

    /// A copy or a backup was not made. The message says why.
    #[error("{0}")]
    NotCopied(String),

    /// Stored bytes cannot be decoded.
    #[error("stored data is damaged: {0}")]
    Damaged(String),

    /// Stored data is intact, but a newer release wrote it in a format that this build cannot decode. It is not changed.
    #[error("{0} has a newer format than this build can read; upgrade Dormouse")]
    NewerFormat(String),

    /// Another writer changed the same rows. A backend reports this, and the store decides the batch again.
    #[error("the write kept colliding with other writers; try again")]
    Conflict,

    /// Another transaction held a lock that the write needs for longer than the lock timeout. The write was rolled back.
    #[error(
        "another transaction holds a database lock that this write needs; end that transaction, or try again later"
    )]
    LockTimeout,

    /// The database cannot be reached. A write may or may not have been made, and is safe to send again.
    #[error("the store is unavailable: {0}")]
    Unavailable(Arc<dyn std::error::Error + Send + Sync>),

    /// The database failed in a way that needs attention, such as a full disk or a missing privilege.
    #[error("the store failed: {0}")]
    Storage(Arc<dyn std::error::Error + Send + Sync>),

    /// The store was closed.
    #[error("the store is closed")]
    Closed,
}

impl StoreError {
    /// A failure that may pass by itself.
    pub fn unavailable(source: impl Into<BoxError>) -> Self {
        Self::Unavailable(source.into().into())
    }

    /// A failure that needs attention.
    pub fn storage(source: impl Into<BoxError>) -> Self {
        Self::Storage(source.into().into())
    }

    /// A store that cannot be opened.
    pub fn open(location: impl std::fmt::Display, cause: impl std::fmt::Display) -> Self {
        Self::Open { location: location.to_string(), cause: cause.to_string() }
    }

    /// Whether sending the same request again may succeed.
    pub fn is_transient(&self) -> bool {
        matches!(self, Self::Unavailable(_) | Self::Conflict | Self::LockTimeout)
    }
}

fn advice(name: &str, known: &[String]) -> String {
    if known.is_empty() {
        return "none is known yet, so start a host that registers it".into();
    }
    let suggestion = Name::suggest(name, known.iter().map(String::as_str));
    format!("{suggestion}start a host that registers it, or use one of: {}", known.join(", "))
}
