//! The connections that read.
//!
//! Reads come from the store's runtime and from any of the application's, and a connection works only while the runtime
//! that made it does. So all are made on a small runtime of their own, which the driver's pool cannot do.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use dormouse_store::{Result, StoreError};
use parking_lot::Mutex;
use tokio::runtime::{self, Handle};
use tokio::sync::{Semaphore, SemaphorePermit, oneshot};
use tokio_postgres::Row;

use crate::connection::Connection;
use crate::location::Location;
use crate::parameters::Statement;
use crate::primary::PrimaryTracker;
use crate::schema::PLANNER_SETTINGS;
use crate::statements::format_timeout;
use crate::writer::{BEGIN, SILENCE, allow_silence};

const READERS: usize = 6;
/// Connecting costs as much as dozens of reads. So one more reader is allowed only once a read has waited this long, or
/// this many have had to wait.
const LONG_WAIT: Duration = Duration::from_millis(25);
const MANY_WAITS: usize = 64;
/// How many reply timeouts a read gets on a new connection.
pub(crate) const PATIENCE: u32 = 12;

pub(crate) struct Readers {
    location: Arc<Location>,
    primary: Arc<PrimaryTracker>,
    turns: Semaphore,
    allowed: AtomicUsize,
    waits: AtomicUsize,
    /// The one that was used last is at the end.
    idle: Mutex<Vec<Connection>>,
    runtime: Handle,
    _stop_on_drop: oneshot::Sender<()>,
}

impl Readers {
    pub(crate) fn new(location: Arc<Location>, primary: Arc<PrimaryTracker>) -> std::io::Result<Self> {
        let (runtime, (stop, stopped)) =
            (runtime::Builder::new_current_thread().enable_all().build()?, oneshot::channel());
        let handle = runtime.handle().clone();
        std::thread::Builder::new().name("dormouse-reads".into()).spawn(move || runtime.block_on(stopped))?;
        let (turns, idle) = (Semaphore::new(1), Mutex::default());
        Ok(Self {
            location,
            primary,
            turns,
            allowed: 1.into(),
            waits: 0.into(),
            idle,
            runtime: handle,
            _stop_on_drop: stop,
        })
    }

    pub(crate) async fn read(&self, statement: Statement<'_>) -> Result<Vec<Row>> {
        self.read_with_settings(&[], statement).await
    }

    /// Reads with a statement that is planned each time, so it needs the settings that the schema's functions have.
    pub(crate) async fn read_dynamic(&self, statement: Statement<'_>) -> Result<Vec<Row>> {
        self.read_with_settings(&PLANNER_SETTINGS, statement).await
    }

    async fn read_with_settings(&self, settings: &[&str], statement: Statement<'_>) -> Result<Vec<Row>> {
        let _turn = self.turn().await?;
        let settings = String::from_iter(settings.iter().flat_map(|setting| ["SET LOCAL ", setting, ";"]));
        let (timeout, long_timeout) = (self.location.reply_timeout, self.location.reply_timeout * PATIENCE);
        let mut pipeline = [
            build_begin(&settings, timeout),
            PrimaryTracker::build_status_query(),
            statement,
            Statement::new_command("COMMIT"),
        ];
        // A kept connection may have died unnoticed. Once the server has accepted a new one, a late reply more likely
        // means a long read.
        if let Some(kept) = self.take() {
            match self.read_on(kept, &pipeline, timeout).await {
                Err(StoreError::Unavailable(_)) => self.idle.lock().clear(),
                done => return done,
            }
        }
        pipeline[0] = build_begin(&settings, long_timeout);
        self.read_on(self.connect().await?, &pipeline, long_timeout).await
    }

    /// Runs `statements`, which may take long and must not be sent twice, in one transaction on the primary.
    pub(crate) async fn run_once(&self, mut statements: Vec<Statement<'_>>, timeout: Duration) -> Result<()> {
        self.primary.require_primary();
        let _turn = self.turn().await?;
        let mut connection = match self.take() {
            Some(kept) => kept,
            None => self.connect().await?,
        };
        let begin = [build_begin(&allow_silence(SILENCE), timeout), PrimaryTracker::build_status_query()];
        let replies = connection.exchange(&begin, self.location.reply_timeout).await?;
        self.primary.check_status(&replies[1])?;
        statements.push(Statement::new_command("COMMIT"));
        connection.exchange(&statements, timeout).await?;
        self.keep(connection);
        Ok(())
    }

    async fn turn(&self) -> Result<SemaphorePermit<'_>> {
        if let Ok(turn) = self.turns.try_acquire() {
            return Ok(turn);
        }
        if (self.waits.fetch_add(1, Relaxed) + 1).is_multiple_of(MANY_WAITS) {
            self.allow_another();
        }
        let mut turn = pin!(self.turns.acquire());
        loop {
            match tokio::time::timeout(LONG_WAIT, &mut turn).await {
                Ok(turn) => return turn.map_err(|_| StoreError::Closed),
                Err(_) => self.allow_another(),
            }
        }
    }

    fn allow_another(&self) {
        if self.allowed.fetch_update(Relaxed, Relaxed, |allowed| (allowed < READERS).then_some(allowed + 1)).is_ok() {
            self.turns.add_permits(1);
        }
    }

    async fn connect(&self) -> Result<Connection> {
        let location = self.location.clone();
        self.runtime.spawn(async move { Connection::open(&location).await }).await.map_err(StoreError::unavailable)?
    }

    fn take(&self) -> Option<Connection> {
        self.idle.lock().pop()
    }

    /// Keeps a connection from [`Self::connect`] for the next read.
    fn keep(&self, connection: Connection) {
        let mut idle = self.idle.lock();
        if connection.is_reusable() && !self.turns.is_closed() {
            idle.push(connection);
        }
    }

    async fn read_on(
        &self,
        mut connection: Connection,
        pipeline: &[Statement<'_>; 4],
        timeout: Duration,
    ) -> Result<Vec<Row>> {
        let mut replies = connection.exchange(pipeline, timeout).await?;
        if let Err(error) = self.primary.check_status(&replies[1]) {
            connection.evict().await;
            return Err(error);
        }
        self.keep(connection);
        Ok(replies.swap_remove(2))
    }

    pub(crate) async fn close(&self) {
        self.turns.close();
        let idle = std::mem::take(&mut *self.idle.lock());
        for connection in idle {
            connection.close().await;
        }
    }
}

/// With `statement_timeout` the server stops too, once nobody is waiting for it.
fn build_begin(settings: &str, timeout: Duration) -> Statement<'static> {
    Statement::new_command(format!("{BEGIN}{settings}{}", format_timeout("statement_timeout", timeout)))
}
