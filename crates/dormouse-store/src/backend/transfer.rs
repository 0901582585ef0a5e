//! What a backend adds so that its stores can be sealed, copied and backed up.

use std::path::Path;

use async_trait::async_trait;

use super::{AttributeRow, Changes, IntakeRow};
use crate::{Result, StoreError};

/// Moves a store's tables as they are. A backend offers it through [`Backend::transfer`](super::Backend::transfer).
///
/// While a store has a [`Seal`], every [commit](super::Transaction::commit) and every insert into its intake table must
/// fail with [`StoreError::Sealed`]. The commit itself must check that, since a handle may write without reading first.
#[async_trait]
pub trait Transfer: Send + Sync {
    /// Where the store is, for people to read. It holds no password.
    fn location(&self) -> String;

    /// The store's seal, if it has one.
    async fn seal(&self) -> Result<Option<Seal>>;

    /// Durably replaces the seal if it is `old`, and says whether it was. Writes that are under way end first.
    async fn replace_seal(&self, old: Option<&Seal>, new: Option<&Seal>) -> Result<bool>;

    /// Up to `limit` attributes that come after `after`, in order of name and key.
    async fn attributes(&self, after: Option<&AttributeRow>, limit: usize) -> Result<Vec<AttributeRow>>;

    /// Up to `limit` rows of the intake table that come after number `after`, in order, each with its `error`. It stops
    /// after the row that brings their size to `bytes`.
    async fn intake(&self, _after: Option<i64>, _limit: usize, _bytes: usize) -> Result<Vec<StoredIntake>> {
        Ok(Vec::new())
    }

    /// Commits the changes and appends the intake rows in spite of the seal, if it is `seal`. Says whether it was.
    async fn write_sealed(&self, seal: &Seal, changes: Changes, intake: Vec<StoredIntake>) -> Result<bool>;

    /// Writes a snapshot to a new file while others go on writing. Nothing is at `path` until all of it is on disk.
    async fn backup(&self, _path: &Path) -> Result<()> {
        Err(StoreError::Unsupported(
            "only a SQLite store is backed up this way; use the database's own tools, such as pg_dump".into(),
        ))
    }
}

/// A row of the intake table, with the reason why it was refused if it was.
pub type StoredIntake = (IntakeRow, Option<String>);

/// What keeps a store from being written.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Seal {
    /// Tells one seal from another. Only the rules read it.
    pub mark: String,
    /// What a writer is told.
    pub notice: String,
}
