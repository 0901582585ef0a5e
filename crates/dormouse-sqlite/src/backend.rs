//! The backend: one connection that writes, and a few that read.

mod transfer;

use std::any::Any;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use dormouse_store::backend::{
    Backend, Column, Conclusion, Entry, IntakeSummary, Row, Scan, Selection, Transaction, Transfer, Value, sql,
};
use dormouse_store::{Clock, OwnerId, Result, StoreError, StoreOptions, Timestamp, Work, WorkError, async_trait};
use rusqlite::{Connection, MAIN_DB, params_from_iter};
use tokio::runtime::Handle;
use tokio::sync::{Mutex, MutexGuard, Semaphore};

use crate::connection::{connect, translate};
use crate::file_monitor::FileMonitor;
use crate::liveness::Liveness;
use crate::location::Location;
use crate::queries::{Queries, bind, hash_intake_instance, read_entry, read_row, read_value};
use crate::stall::Stalls;
use crate::write::Write;
use crate::{log, schema, work};

const READERS: u32 = 8;
/// After a transaction that took this long, others get a turn before the next.
const SLOW_WORK: Duration = Duration::from_millis(20);
/// How often to check for another process's commit: at first, and after a long quiet. It reads only shared memory.
const HINT_PERIODS: [Duration; 2] = [Duration::from_micros(100), Duration::from_millis(20)];

/// A store in a SQLite file. [`open`](crate::open) is the usual way to get one.
pub struct SqliteBackend {
    /// `None` once closed.
    writer: Arc<Mutex<Option<Connection>>>,
    /// Applications' transactions queue here, so that the store's own writes wait for at most one of them.
    work_turn: Arc<Mutex<()>>,
    stalls: Arc<Stalls>,
    readers: Arc<Readers>,
    free_readers: Arc<Semaphore>,
    liveness: Liveness,
    /// The writer's `data_version` at the last hint. It changes only when another connection commits.
    heard: AtomicI64,
    commits: AtomicU64,
}

struct Readers {
    location: Location,
    queries: Queries,
    monitor: FileMonitor,
    idle: parking_lot::Mutex<Vec<Connection>>,
}

impl Readers {
    fn read<T>(&self, read: impl FnOnce(&Connection, &Queries) -> rusqlite::Result<T>) -> Result<T> {
        let idle = self.idle.lock().pop();
        if idle.is_none() {
            self.monitor.check_before_connecting()?;
        }
        let before = idle.is_none().then(|| self.location.at_rest_since());
        let connection = idle.map_or_else(|| connect(&self.location, false), Ok).map_err(translate)?;
        let result = read(&connection, &self.queries);
        // One that may only read may take no lock and notice no change, so it serves once.
        if !connection.is_readonly(MAIN_DB).map_err(translate)? {
            self.idle.lock().push(connection);
        } else if before != Some(self.location.at_rest_since()) {
            return Err(StoreError::unavailable("another user began to write the file while it was being read"));
        }
        result.map_err(translate)
    }
}

impl SqliteBackend {
    /// Opens a file and migrates its schema. With `create`, a store that does not exist is made. It blocks.
    pub fn open(url: &str, create: bool) -> Result<Self> {
        let mut options = StoreOptions::default();
        options.create = create;
        Self::open_with_options(url, &options)
    }

    /// Opens a file as [`StoreOptions::create`] and [`StoreOptions::migrate`] say. It blocks.
    pub fn open_with_options(url: &str, options: &StoreOptions) -> Result<Self> {
        let location = Location::parse(url)?;
        location.check(options.create)?;
        let writer = connect(&location, options.create).map_err(translate).and_then(|mut writer| {
            schema::prepare(&mut writer, &location, options)?;
            // Also opens the WAL, if the migration only set the journal mode.
            let version = data_version(&writer).map_err(translate)?;
            Ok((FileMonitor::new(&writer, &location)?, version, writer))
        });
        let (monitor, version, writer) = writer.map_err(|error| match error {
            StoreError::Storage(cause) => location.refusal(cause),
            other => other,
        })?;
        let liveness = Liveness::beside(&location.path).map_err(|error| location.refusal(error))?;
        Ok(Self {
            commits: 0.into(),
            heard: version.into(),
            writer: Arc::new(Some(writer).into()),
            work_turn: Arc::default(),
            stalls: Arc::new(Stalls::at(liveness.file("stall"))),
            liveness,
            free_readers: Arc::new(Semaphore::new(READERS as usize)),
            readers: Arc::new(Readers { queries: Queries::new(&location), location, monitor, idle: Vec::new().into() }),
        })
    }

    async fn read<T: Send + 'static>(
        &self,
        read: impl FnOnce(&Connection, &Queries) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T> {
        let turn = self.free_readers.clone().acquire_owned().await.map_err(|_| StoreError::Closed)?;
        let readers = self.readers.clone();
        let task = tokio::task::spawn_blocking(move || {
            let result = readers.read(read);
            drop(turn);
            result
        });
        task.await.map_err(StoreError::unavailable)?
    }

    async fn query<T: Send + 'static>(
        &self,
        statement: sql::Statement,
        read: impl Fn(&rusqlite::Row) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<Vec<T>> {
        self.read(move |connection, _| {
            connection
                .prepare_cached(&statement.sql)?
                .query_map(params_from_iter(statement.values.into_iter().map(bind)), read)?
                .collect()
        })
        .await
    }
}

fn data_version(connection: &Connection) -> rusqlite::Result<i64> {
    connection.prepare_cached("PRAGMA data_version")?.query_row([], |row| row.get(0))
}

#[async_trait]
impl Backend for SqliteBackend {
    fn clock(&self) -> Clock {
        Clock::system()
    }

    async fn begin(&self) -> Result<Box<dyn Transaction + '_>> {
        let writer = MutexGuard::try_map(self.writer.lock().await, Option::as_mut).map_err(|_| StoreError::Closed)?;
        let write = Write::begin(writer, &self.readers.queries, &self.readers.monitor)?;
        log::tend(write.connection(), self.commits.fetch_add(1, Relaxed)).map_err(translate)?;
        Ok(Box::new(write))
    }

    async fn select(&self, selection: &Selection) -> Result<Vec<Row>> {
        self.query(sql::select(&self.readers.queries, selection), read_row).await
    }

    async fn count(&self, selection: &Selection, group_by: &[Column]) -> Result<Vec<(Vec<Value>, u64)>> {
        let columns = group_by.len();
        let read_group = move |row: &rusqlite::Row| {
            let values = (0..columns).map(|index| read_value(row, index)).collect::<rusqlite::Result<_>>()?;
            Ok((values, row.get::<_, i64>(columns)?.unsigned_abs()))
        };
        self.query(sql::count(&self.readers.queries, selection, group_by), read_group).await
    }

    async fn scan(&self, scan: &Scan) -> Result<Vec<Entry>> {
        let scan = scan.clone();
        self.read(move |connection, queries| {
            let mut select = connection.prepare_cached(&queries.scan_entries)?;
            let mut rows = select.query([&scan.range.start[..], &scan.range.end[..]])?;
            let (mut entries, mut bytes) = (Vec::new(), 0);
            while entries.len() < scan.entries && bytes < scan.bytes {
                let Some(entry) = rows.next()?.map(read_entry).transpose()? else { break };
                bytes += entry.value.len();
                entries.push(entry);
            }
            Ok(entries)
        })
        .await
    }

    async fn lanes(&self) -> Result<Vec<(String, Timestamp)>> {
        let statement = sql::Statement { sql: self.readers.queries.lanes.clone(), values: Vec::new() };
        self.query(statement, |row| Ok((row.get(0)?, Timestamp::from_micros(row.get(1)?)))).await
    }

    async fn holders(&self) -> Result<Vec<OwnerId>> {
        let statement = sql::Statement { sql: self.readers.queries.holders.clone(), values: Vec::new() };
        self.query(statement, |row| row.get(0).map(OwnerId)).await
    }

    async fn hint(&self) {
        let began = Instant::now();
        loop {
            tokio::time::sleep((began.elapsed() / 50).clamp(HINT_PERIODS[0], HINT_PERIODS[1])).await;
            let version = self.writer.lock().await.as_ref().and_then(|writer| data_version(writer).ok());
            if version.is_some_and(|version| self.heard.swap(version, Relaxed) != version) {
                return;
            }
        }
    }

    fn mark_alive(&self, owner: OwnerId) -> Result<Box<dyn Any + Send>> {
        let alive = self.liveness.mark(owner).map_err(|error| {
            StoreError::storage(format!("cannot lock a file beside {}: {error}", self.readers.location.path.display()))
        })?;
        Ok(Box::new(alive))
    }

    fn is_dead(&self, owner: OwnerId) -> bool {
        self.liveness.is_dead(owner)
    }

    fn forget(&self, owner: OwnerId) {
        self.liveness.forget(owner);
    }

    async fn transact(&self, work: &Work, conclusion: Arc<dyn Conclusion>) -> Result<Result<(), WorkError>> {
        let bodies = match work.written_as("SQLite") {
            Ok(bodies) => bodies,
            Err(refusal) => return Ok(Err(refusal)),
        };
        let turn = self.work_turn.clone().lock_owned().await;
        let mut writer = self.writer.clone().lock_owned().await;
        let (readers, stalls, limit) = (self.readers.clone(), self.stalls.clone(), work.limit);
        let transact = move || {
            let (connection, began) = (writer.as_mut().ok_or(StoreError::Closed)?, Instant::now());
            let concluded = match work::run(connection, &bodies, limit, &stalls).map_err(translate)? {
                Err(failure) => Ok(Err(failure)),
                Ok(output) => {
                    let write = Box::new(Write::already_begun(connection, &readers.queries, &readers.monitor)?);
                    match Handle::current().block_on(conclusion.conclude(output, write)) {
                        Err(StoreError::Invalid(cause)) => Ok(Err(WorkError::Refused(cause))),
                        concluded => concluded.map(Ok),
                    }
                }
            };
            drop(writer);
            if began.elapsed() >= SLOW_WORK {
                // Other processes find the lock free only by looking, so they get the time to.
                std::thread::sleep(Duration::from_millis(1));
            }
            drop(turn);
            concluded
        };
        tokio::task::spawn_blocking(transact).await.map_err(StoreError::unavailable)?
    }

    fn stall(&self) -> Duration {
        self.stalls.current()
    }

    fn intake_table(&self) -> Option<String> {
        Some(self.readers.location.sql("dormouse_intake"))
    }

    async fn list_intake(&self, row_count: usize, excluded_hashes: &[i64]) -> Result<Vec<IntakeSummary>> {
        let excluded_hashes = excluded_hashes.to_vec();
        self.read(move |connection, queries| {
            let mut select = connection.prepare_cached(&queries.list_intake)?;
            let rows = select.query_map([], |row| {
                let (instance_hash, bytes) = (hash_intake_instance(row)?, row.get::<_, u32>(2)? as usize);
                Ok(IntakeSummary { number: row.get(0)?, instance_hash, bytes })
            })?;
            let rows = rows.filter(|row| !row.as_ref().is_ok_and(|row| excluded_hashes.contains(&row.instance_hash)));
            rows.take(row_count).collect()
        })
        .await
    }

    fn transfer(&self) -> Option<&dyn Transfer> {
        Some(self)
    }

    async fn close(&self) {
        let _reads_have_ended = self.free_readers.acquire_many(READERS).await;
        self.free_readers.close();
        self.readers.idle.lock().clear();
        // The last connection to close folds the log into the file.
        if let Some(writer) = self.writer.lock().await.take() {
            self.readers.monitor.preserve_commits(&writer);
        }
    }
}

impl Drop for SqliteBackend {
    fn drop(&mut self) {
        self.readers.idle.lock().clear();
        if let Some(writer) = self.writer.try_lock().ok().and_then(|mut writer| writer.take()) {
            self.readers.monitor.preserve_commits(&writer);
        }
    }
}

impl std::fmt::Debug for SqliteBackend {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("SqliteBackend").field(&self.readers.location.path).finish()
    }
}
