//! The connection that writes. It is made on the store's own thread, so nothing in the application can hold it up.

use std::sync::Arc;
use std::time::{Duration, Instant};

use dormouse_store::backend::{Changes, Locked, Transaction, Wanted};
use dormouse_store::{Clock, Result, StoreError, Timestamp, async_trait};
use tokio::runtime::Handle;
use tokio::sync::{Mutex, OwnedMutexGuard};
use tokio_postgres::Row;

use crate::connection::Connection;
use crate::decode::{self, get, only};
use crate::error::get_sqlstate;
use crate::location::Location;
use crate::migration::{SCHEMA_VERSION, explain_write_error};
use crate::parameters::Statement;
use crate::primary::PrimaryTracker;
use crate::statements::{DEFAULT_LOCK_TIMEOUT, FailureMode, Statements, format_timeout};

/// At a stricter level, a statement would not see what was committed while an earlier one waited for a lock.
pub(crate) const BEGIN: &str = "BEGIN ISOLATION LEVEL READ COMMITTED;";
/// How long the server lets a silent client keep its locks.
pub(crate) const SILENCE: Duration = Duration::from_secs(3);
/// A connection that has rested this long is tried before a write is trusted to it.
const REST: Duration = Duration::from_secs(1);
/// A large batch gets a second more for each this many bytes.
const BYTES_A_SECOND: usize = 1 << 20;
/// For this long after a lock timeout more are expected, and batches that lock use [`FailureMode::Return`].
const CONTENTION_PERIOD: Duration = Duration::from_secs(60);

pub(crate) struct Writer {
    link: Arc<Mutex<Link>>,
    clock: Clock,
    primary: Arc<PrimaryTracker>,
    /// The schema's version when the store was opened.
    opened_version: u32,
}

struct Link {
    location: Arc<Location>,
    /// With when it last answered. It is taken out during an exchange, so one that is cut short closes it.
    connection: Option<(Connection, Instant)>,
    last_lock_timeout: Option<Instant>,
    last_stall_check: Option<Instant>,
    is_closed: bool,
}

impl Link {
    async fn exchange(&mut self, statements: &[Statement<'_>], lock_timeout: Duration) -> Result<Vec<Vec<Row>>> {
        let (mut connection, _) =
            self.connection.take().ok_or_else(|| StoreError::unavailable("the connection was lost"))?;
        let reply = connection.exchange(statements, get_reply_timeout(&self.location, statements, lock_timeout)).await;
        match &reply {
            Ok(_) | Err(StoreError::Conflict | StoreError::LockTimeout) => {
                self.connection = Some((connection, Instant::now()));
            }
            // The server is read-only.
            Err(error) if get_sqlstate(error) == Some("25006") => connection.evict().await,
            Err(_) => {}
        }
        reply
    }

    /// Unless the rollback goes through, the connection is closed, which does as well.
    async fn roll_back(&mut self) {
        let _ = self.exchange(&[Statement::new_command("ROLLBACK")], Duration::ZERO).await;
    }

    /// Returns the SQL that ends other writers' stalled transactions, or nothing if it was sent recently.
    fn build_stall_check(&mut self) -> String {
        if self.last_stall_check.is_some_and(|time| time.elapsed() < SILENCE) {
            return String::new();
        }
        self.last_stall_check = Some(Instant::now());
        let sql = self.location.schema.sql(include_str!("../sql/end_stalled_writers.sql"));
        sql.replace("{silence}", &SILENCE.as_secs().to_string())
    }

    async fn evict_connection(&mut self) {
        if let Some((connection, _)) = self.connection.take() {
            connection.evict().await;
        }
    }
}

/// The reply timeout allows for the default lock timeout. A longer one, and a large request, extend it.
pub(crate) fn get_reply_timeout(location: &Location, statements: &[Statement], lock_timeout: Duration) -> Duration {
    let send_time = statements.iter().map(estimate_send_time).sum();
    location.reply_timeout.saturating_add(send_time).saturating_add(lock_timeout.saturating_sub(DEFAULT_LOCK_TIMEOUT))
}

fn estimate_send_time(statement: &Statement) -> Duration {
    Duration::from_secs((statement.count_bytes() / BYTES_A_SECOND) as u64)
}

/// Has the server end the transaction if the client neither sends nor reads for this long.
pub(crate) fn allow_silence(limit: Duration) -> String {
    format_timeout("idle_in_transaction_session_timeout", limit) + &format_timeout("tcp_user_timeout", limit)
}

impl Writer {
    pub(crate) fn new(
        location: Arc<Location>,
        clock: Clock,
        primary: Arc<PrimaryTracker>,
        opened_version: u32,
    ) -> Self {
        let link =
            Link { location, connection: None, last_lock_timeout: None, last_stall_check: None, is_closed: false };
        Self { link: Arc::new(Mutex::new(link)), clock, primary, opened_version }
    }

    /// Sends nothing while the writer is busy: a transaction is opened only by a lock.
    pub(crate) async fn begin<'a>(&'a self, statements: &'a Statements) -> Result<Write<'a>> {
        self.primary.require_primary();
        let mut link = self.link.clone().lock_owned().await;
        if link.is_closed {
            return Err(StoreError::Closed);
        }
        if let Some((connection, _)) = link.connection.take_if(|(connection, _)| !connection.is_reusable()) {
            connection.close().await;
        }
        // A write that meets a dead connection cannot be told from one whose reply was lost.
        if link.connection.as_ref().is_some_and(|(_, answered)| answered.elapsed() > REST)
            && let Err(error) = self.check_server(&mut link).await
        {
            tracing::debug!(%error, "the connection to PostgreSQL was lost; making another");
        }
        if link.connection.is_none() {
            link.connection = Some((Connection::open(&link.location).await?, Instant::now()));
            self.check_server(&mut link).await?;
        }
        let is_contended = link.last_lock_timeout.is_some_and(|time| time.elapsed() < CONTENTION_PERIOD);
        let has_functions = self.opened_version >= SCHEMA_VERSION;
        Ok(Write {
            writer: self,
            statements,
            link: Some(link),
            state: WriteState::Unopened,
            lock_timeout: DEFAULT_LOCK_TIMEOUT,
            failure_mode: if is_contended && has_functions { FailureMode::Return } else { FailureMode::Raise },
        })
    }

    /// Checks that the connection reaches the primary, and reads its clock.
    async fn check_server(&self, link: &mut Link) -> Result<()> {
        let sent = Instant::now();
        let reply = link.exchange(&[PrimaryTracker::build_status_query()], Duration::ZERO).await?.swap_remove(0);
        if let Err(error) = self.primary.check_status(&reply) {
            link.evict_connection().await;
            return Err(error);
        }
        follow(&self.clock, Timestamp::from_micros(get(only(&reply)?, 2)?), sent);
        Ok(())
    }

    pub(crate) async fn close(&self) {
        let mut link = self.link.lock().await;
        link.is_closed = true;
        if let Some((connection, _)) = link.connection.take() {
            connection.close().await;
        }
    }
}

/// The server read its clock at some moment since `sent`, so ours is moved only if that proves it wrong. Taking each
/// reading as the present would set it back by every slow commit, and by the whole of a freeze.
fn follow(clock: &Clock, reading: Timestamp, sent: Instant) {
    let now = clock.now();
    let possible = now.clamp(reading, reading + sent.elapsed());
    if possible != now {
        clock.observe(possible);
    }
}

pub(crate) struct Write<'a> {
    writer: &'a Writer,
    statements: &'a Statements,
    /// Taken only when this is dropped.
    link: Option<OwnedMutexGuard<Link>>,
    state: WriteState,
    lock_timeout: Duration,
    /// Of the statements in an explicit transaction.
    failure_mode: FailureMode,
}

enum WriteState {
    /// The server has no transaction open.
    Unopened,
    /// The server may have a transaction open.
    Open,
    /// A lock failed with this error, and the transaction was rolled back.
    Failed(StoreError),
}

impl Write<'_> {
    fn link(&mut self) -> &mut Link {
        self.link.as_mut().expect("a write has its link until it is dropped")
    }

    async fn send_lock(&mut self, wanted: &Wanted) -> Result<Locked> {
        let lock_timeout = self.lock_timeout;
        let mut setup = format_timeout("lock_timeout", lock_timeout);
        if matches!(std::mem::replace(&mut self.state, WriteState::Open), WriteState::Unopened) {
            setup = format!("{BEGIN}{}{setup}{}", allow_silence(SILENCE), self.link().build_stall_check());
        }
        let (tables, mut pipeline): (Vec<_>, Vec<_>) =
            self.statements.lock(wanted, self.failure_mode).into_iter().unzip();
        pipeline.insert(0, Statement::new_command(setup));
        let (replies, mut locked) = (self.link().exchange(&pipeline, lock_timeout).await?, Locked::default());
        for (table, reply) in tables.into_iter().zip(&replies[1..]) {
            decode::add_locked(&mut locked, table, reply)?;
        }
        Ok(locked)
    }

    async fn send_commit(&mut self, changes: &Changes) -> Result<()> {
        let (statements, lock_timeout, writer) = (self.statements, self.lock_timeout, self.writer);
        // The exchange ends the transaction, or else closes the connection. After an error, COMMIT rolls back.
        let pipeline = match std::mem::replace(&mut self.state, WriteState::Unopened) {
            WriteState::Unopened => vec![statements.write(changes, lock_timeout, FailureMode::Return)],
            WriteState::Open => {
                let mut write = statements.write(changes, lock_timeout, self.failure_mode);
                // For other writers' stall checks.
                if let seconds @ 1.. = estimate_send_time(&write).as_secs() {
                    write.sql.insert_str(0, &format!("/* send_seconds={seconds} */ "));
                }
                vec![write, Statement::new_command("COMMIT")]
            }
            WriteState::Failed(error) => return Err(error),
        };
        let sent = Instant::now();
        let (reading, server) = decode::written(&self.link().exchange(&pipeline, lock_timeout).await?[0])?;
        if let Err(error) = writer.primary.record_commit(server) {
            self.link().evict_connection().await;
            return Err(error);
        }
        follow(&writer.clock, reading, sent);
        Ok(())
    }

    fn record_error(&mut self, error: StoreError) -> StoreError {
        if matches!(error, StoreError::LockTimeout) {
            self.link().last_lock_timeout = Some(Instant::now());
        }
        explain_write_error(error, self.writer.opened_version)
    }
}

#[async_trait]
impl Transaction for Write<'_> {
    fn set_lock_timeout(&mut self, timeout: Duration) {
        self.lock_timeout = timeout;
    }

    async fn lock(&mut self, wanted: &Wanted) -> Result<Locked> {
        if let WriteState::Failed(error) = &self.state {
            return Err(error.clone());
        }
        let locked = self.send_lock(wanted).await.map_err(|error| self.record_error(error));
        if let Err(error) = &locked {
            self.link().roll_back().await;
            self.state = WriteState::Failed(error.clone());
        }
        locked
    }

    async fn commit(mut self: Box<Self>, changes: Changes) -> Result<()> {
        self.send_commit(&changes).await.map_err(|error| self.record_error(error))
    }
}

impl Drop for Write<'_> {
    fn drop(&mut self) {
        let Some(mut link) = self.link.take().filter(|_| matches!(self.state, WriteState::Open)) else { return };
        // Taken out, the connection is closed if the task never runs.
        let (connection, Ok(runtime)) = (link.connection.take(), Handle::try_current()) else { return };
        // The locks must go now, not at the next write, which waits for this.
        runtime.spawn(async move {
            link.connection = connection;
            link.roll_back().await;
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_late_reply_does_not_set_the_clock_back_but_a_wrong_clock_is_corrected() {
        let (start, minute) = (Timestamp::from_micros(1 << 50), Duration::from_secs(60));
        let clock = Clock::following(start);
        let long_ago = Instant::now() - Duration::from_secs(2);
        follow(&clock, start - Duration::from_secs(1), long_ago);
        assert!(clock.now() >= start);

        follow(&clock, start + minute * 10, Instant::now());
        assert!(clock.now() > start + minute * 9);
        follow(&clock, start, Instant::now());
        assert!(clock.now() < start + minute);
    }
}
