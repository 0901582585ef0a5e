//! The contract for a database. A backend stores rows and decides nothing.
//!
//! It keeps three tables:
//!
//! | table | key | holds |
//! |---|---|---|
//! | instances | [`Key`], and a unique id | one [`Row`] an instance |
//! | attributes | name and [`Key`] | an [`AttributeRow`]: bytes to compare |
//! | entries | bytes, in order | an [`Entry`]: all else, such as history, inboxes, owners and the command queue |
//!
//! A backend on a SQL database may also run applications' transactions, and keep an [intake table](IntakeRow).
//!
//! A write is one [`Transaction`] for a whole batch of requests: lock what the batch needs, let the rules decide,
//! commit the [`Changes`]. When the store already knows the rows it skips the locking, and the commit's own checks
//! catch a stale guess.

mod intake;
pub mod migration;
mod row;
mod selection;
pub mod sql;
mod transfer;

use std::any::Any;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
pub(crate) use intake::IntakeOptions;
pub use intake::{IntakeHead, IntakeRow, IntakeSummary};
pub use row::{AttributeRow, Entry, Key, Row};
pub(crate) use selection::column_text;
pub use selection::{Access, AttributeRange, Column, Condition, Selection, Value};
pub use transfer::{Seal, StoredIntake, Transfer};

use crate::{Clock, InstanceId, OwnerId, Payload, Result, Timestamp, Work, WorkError};

/// A database that can hold a store. Check an implementation with the `conformance` module.
#[async_trait]
pub trait Backend: Send + Sync + 'static {
    /// The database's clock.
    fn clock(&self) -> Clock;

    /// Starts a write. A handle makes one at a time, on the store's own thread, so it may block.
    async fn begin(&self) -> Result<Box<dyn Transaction + '_>>;

    /// The selected rows, highest key first.
    async fn select(&self, selection: &Selection) -> Result<Vec<Row>>;

    /// How many rows are selected, for each combination of the columns' values; one count if there are no columns.
    /// It counts no more than the selection's limit.
    async fn count(&self, selection: &Selection, group_by: &[Column]) -> Result<Vec<(Vec<Value>, u64)>>;

    /// The entries in a range of keys, in order.
    async fn scan(&self, scan: &Scan) -> Result<Vec<Entry>>;

    /// Each distinct [`Row::lane`], with the earliest [`Row::wake_at`] in it. It must not read every row.
    async fn lanes(&self) -> Result<Vec<(String, Timestamp)>>;

    /// Each distinct [`Row::holder`]. It must not read every row.
    async fn holders(&self) -> Result<Vec<OwnerId>>;

    /// Waits until another handle may have committed [`Changes::hint`] since the last call. Hints only shorten waits,
    /// so they may be lost or spurious.
    async fn hint(&self) {
        std::future::pending().await
    }

    /// Shows other processes that an owner lives, for as long as the returned guard does.
    fn mark_alive(&self, _owner: OwnerId) -> Result<Box<dyn Any + Send>> {
        Ok(Box::new(()))
    }

    /// Whether an owner's process is known to be dead, so that its lease need not be waited for.
    fn is_dead(&self, _owner: OwnerId) -> bool {
        false
    }

    /// Clears away what [`Backend::mark_alive`] left, once the owner is no longer registered.
    fn forget(&self, _owner: OwnerId) {}

    /// Whether a commit outlives the process.
    fn is_durable(&self) -> bool {
        true
    }

    /// Runs an application's bodies in a transaction of their own, and if they succeed hands it to `conclusion` with
    /// the last one's result. They must not be able to commit it unnoticed.
    async fn transact(&self, _work: &Work, _conclusion: Arc<dyn Conclusion>) -> Result<Result<(), WorkError>> {
        Ok(Err(WorkError::Unsupported("this store's backend cannot run SQL transactions".into())))
    }

    /// For how long applications' transactions have kept others from writing, if they do now or did a moment ago.
    /// That time does not count against leases.
    fn stall(&self) -> Duration {
        Duration::ZERO
    }

    /// The full name of the intake table, if there is one.
    fn intake_table(&self) -> Option<String> {
        None
    }

    /// The first rows of the intake table that have no `error`, in order, without those whose
    /// [`IntakeSummary::instance_hash`] is in `excluded_hashes`. It waits for no row lock.
    async fn list_intake(&self, _row_count: usize, _excluded_hashes: &[i64]) -> Result<Vec<IntakeSummary>> {
        Ok(Vec::new())
    }

    /// The way to seal, copy and back up the store, if the backend has one.
    fn transfer(&self) -> Option<&dyn Transfer> {
        None
    }

    /// Releases the backend's connections.
    async fn close(&self) {}
}

/// One write. Dropping it rolls it back.
///
/// Both methods report a deadlock or a serialization failure as [`StoreError::Conflict`](crate::StoreError::Conflict).
#[async_trait]
pub trait Transaction: Send {
    /// Limits each later wait for another transaction's lock. When `timeout` passes, the waiting method fails with
    /// [`StoreError::LockTimeout`](crate::StoreError::LockTimeout). A backend with one lock for all writes ignores it.
    fn set_lock_timeout(&mut self, _timeout: Duration) {}

    /// Reads the wanted rows and entries that exist, and keeps other writers from them until the end.
    async fn lock(&mut self, wanted: &Wanted) -> Result<Locked>;

    /// Applies all of the changes and makes them durable, or none.
    ///
    /// It fails with [`StoreError::Conflict`](crate::StoreError::Conflict) if a row to insert has a key or id that
    /// exists, an entry to insert exists, or a row to update does not have the revision before its new one.
    async fn commit(self: Box<Self>, changes: Changes) -> Result<()>;
}

/// The store's part of a transaction that began with an application's SQL.
#[async_trait]
pub trait Conclusion: Send + Sync {
    /// Adds the store's writes and commits, or else drops the transaction.
    async fn conclude<'t>(&self, output: Payload, transaction: Box<dyn Transaction + 't>) -> Result<()>;
}

/// What to lock. Each list is sorted.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Wanted {
    /// Rows, by key.
    pub keys: Vec<Key>,
    /// Rows, by id.
    pub ids: Vec<InstanceId>,
    /// The rows that have waited longest in some lanes. Those that another writer has locked are skipped.
    pub due: Vec<Due>,
    /// Entries, by key.
    pub entries: Vec<Bytes>,
    /// The head of the intake table.
    pub intake: Option<IntakeHead>,
}

/// The rows of one lane with the earliest [`Row::wake_at`].
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Due {
    /// The lane.
    pub lane: String,
    /// Rows before this time may be left out, if that is quicker.
    pub since: Timestamp,
    /// The latest time to include.
    pub until: Timestamp,
    /// The most rows to return.
    pub limit: usize,
}

/// What was locked, in any order. A row may appear more than once.
#[derive(Debug, Clone, Default)]
pub struct Locked {
    /// The rows.
    pub rows: Vec<Row>,
    /// The entries.
    pub entries: Vec<Entry>,
    /// The head of the intake table, in order.
    pub intake: Vec<IntakeRow>,
}

/// What a batch writes. Within a table, apply the lists in the order that they are declared.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Changes {
    /// Rows to delete. They are locked.
    pub delete_rows: Vec<Key>,
    /// Rows to insert, sorted by id.
    pub insert_rows: Vec<Row>,
    /// Rows to update, sorted by key.
    pub update_rows: Vec<RowUpdate>,
    /// Attributes to delete.
    pub delete_attributes: Vec<AttributeRow>,
    /// Instances whose attributes are all to be deleted, because their names are lost. It is rare, and needs no index.
    pub sweep_attributes: Vec<Key>,
    /// Attributes to insert.
    pub insert_attributes: Vec<AttributeRow>,
    /// Ranges of entries to delete.
    pub delete_entries: Vec<Range<Bytes>>,
    /// Entries to insert.
    pub insert_entries: Vec<Entry>,
    /// Entries to insert or replace.
    pub put_entries: Vec<Entry>,
    /// Intake rows to delete. They are locked.
    pub take_intake: Vec<i64>,
    /// Intake rows to give an `error`. They are locked.
    pub refuse_intake: Vec<(i64, String)>,
    /// Whether another handle has a reason to look at the store now.
    pub hint: bool,
}

/// A row's new contents. Its key, id, workflow, version and parent never change.
#[derive(Debug, Clone)]
pub struct RowUpdate {
    /// The row, whose revision is one more than the stored one.
    pub row: Row,
    /// Whether its status, holder, lane or wake time changed. If not, their indexes can be left alone.
    pub moved: bool,
}

/// A bounded read of entries.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Scan {
    /// The keys.
    pub range: Range<Bytes>,
    /// The most entries to return.
    pub entries: usize,
    /// Stop after the entry that brings the values' total size to this.
    pub bytes: usize,
}

impl Scan {
    pub(crate) fn all(range: Range<Bytes>) -> Self {
        Self { range, entries: usize::MAX >> 1, bytes: usize::MAX >> 1 }
    }

    /// Up to this many entries, or a few megabytes of them.
    pub fn page(range: Range<Bytes>, entries: usize) -> Self {
        Self { range, entries, bytes: 4 << 20 }
    }

    /// Whether `page` has reached one of the limits, so that the range may have more entries.
    pub(crate) fn is_filled_by(&self, page: &[Entry]) -> bool {
        page.len() >= self.entries || page.iter().map(|entry| entry.value.len()).sum::<usize>() >= self.bytes
    }
}
