//! The backend: one connection that writes, a few that read, and one that listens.

mod transfer;

use std::sync::Arc;

use dormouse_store::backend::{
    Backend, Column, Conclusion, Entry, IntakeSummary, Row, Scan, Selection, Transaction, Transfer, Value, sql,
};
use dormouse_store::{Clock, OwnerId, Result, StoreError, Timestamp, Work, WorkError, async_trait};
use sqlx::PgPool;

use crate::decode::{self, get};
use crate::hints::Hints;
use crate::location::Location;
use crate::migration::{self, OpenMode, explain_write_error};
use crate::parameters::Statement;
use crate::primary::PrimaryTracker;
use crate::readers::Readers;
use crate::statements::Statements;
use crate::work::Workers;
use crate::writer::Writer;

/// A store in a PostgreSQL schema. [`open`](crate::open) and [`open_pool`](crate::open_pool) are the usual ways to get
/// one.
pub struct PostgresBackend {
    location: Arc<Location>,
    statements: Statements,
    clock: Clock,
    writer: Writer,
    readers: Readers,
    hints: Hints,
    workers: Workers,
    /// The schema's version when the store was opened.
    opened_version: u32,
}

impl PostgresBackend {
    /// Connects to a URL and migrates its schema. With `create`, a store that does not exist is made.
    pub async fn open(url: &str, create: bool) -> Result<Self> {
        Self::at(Location::parse(url)?, OpenMode { create, migrate: true }).await
    }

    /// The same, for a schema of the database that a pool connects to.
    pub async fn open_pool(pool: &PgPool, schema: &str, create: bool) -> Result<Self> {
        Self::at(Location::of_pool(pool, schema)?, OpenMode { create, migrate: true }).await
    }

    pub(crate) async fn at(location: Location, mode: OpenMode) -> Result<Self> {
        let (location, sender) = (Arc::new(location), uuid::Uuid::new_v4().simple().to_string());
        let primary = Arc::new(PrimaryTracker::new(!mode.migrate));
        let statements = Statements::new(location.schema.clone(), sender.clone());
        let readers = Readers::new(location.clone(), primary.clone()).map_err(StoreError::storage)?;
        let found = migration::prepare(&readers, &statements, &location, mode).await;
        let found = found.map_err(|error| location.refusal(error))?;
        if primary.allows_replica() {
            tracing::warn!(%location, "the server is a standby or is read-only, so its data may be stale");
        }
        let clock = Clock::following(found.now);
        Ok(Self {
            statements,
            writer: Writer::new(location.clone(), clock.clone(), primary.clone(), found.version),
            readers,
            hints: Hints::new(location.clone(), primary.clone(), sender),
            workers: Workers::new(location.clone(), primary),
            clock,
            location,
            opened_version: found.version,
        })
    }

    async fn read<T>(
        &self,
        statement: Statement<'_>,
        decode: impl Fn(&tokio_postgres::Row) -> Result<T>,
    ) -> Result<Vec<T>> {
        self.readers.read(statement).await?.iter().map(decode).collect()
    }
}

#[async_trait]
impl Backend for PostgresBackend {
    fn clock(&self) -> Clock {
        self.clock.clone()
    }

    async fn begin(&self) -> Result<Box<dyn Transaction + '_>> {
        Ok(Box::new(self.writer.begin(&self.statements).await?))
    }

    async fn select(&self, selection: &Selection) -> Result<Vec<Row>> {
        let query = sql::select(&self.statements, selection);
        self.readers.read_dynamic((&query).into()).await?.iter().map(decode::row).collect()
    }

    async fn count(&self, selection: &Selection, group_by: &[Column]) -> Result<Vec<(Vec<Value>, u64)>> {
        let query = sql::count(&self.statements, selection, group_by);
        self.readers.read_dynamic((&query).into()).await?.iter().map(|row| decode::group(row, group_by)).collect()
    }

    async fn scan(&self, scan: &Scan) -> Result<Vec<Entry>> {
        self.read(self.statements.scan(scan), decode::entry).await
    }

    async fn lanes(&self) -> Result<Vec<(String, Timestamp)>> {
        self.read(self.statements.lanes(), |row| Ok((get(row, 0)?, Timestamp::from_micros(get(row, 1)?)))).await
    }

    async fn holders(&self) -> Result<Vec<OwnerId>> {
        self.read(self.statements.holders(), |row| get(row, 0).map(OwnerId)).await
    }

    async fn hint(&self) {
        self.hints.next().await;
    }

    async fn transact(&self, work: &Work, conclusion: Arc<dyn Conclusion>) -> Result<Result<(), WorkError>> {
        let result = self.workers.transact(&self.statements, work, &*conclusion).await;
        result.map_err(|error| explain_write_error(error, self.opened_version))
    }

    fn intake_table(&self) -> Option<String> {
        Some(format!("{}.intake", self.location.schema))
    }

    async fn list_intake(&self, row_count: usize, excluded_hashes: &[i64]) -> Result<Vec<IntakeSummary>> {
        self.read(self.statements.list_intake(row_count, excluded_hashes), decode::read_intake_summary).await
    }

    fn transfer(&self) -> Option<&dyn Transfer> {
        Some(self)
    }

    async fn close(&self) {
        self.workers.close().await;
        self.hints.close();
        self.readers.close().await;
        self.writer.close().await;
    }
}

impl std::fmt::Debug for PostgresBackend {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("PostgresBackend").field(&format_args!("{}", self.location)).finish()
    }
}
