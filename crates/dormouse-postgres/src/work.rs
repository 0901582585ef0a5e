//! An application's own SQL: in the store's transaction, and the store's intake in the application's.

use std::any::Any;
use std::collections::HashMap;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use dormouse_store::backend::{Changes, Conclusion, IntakeRow, Locked, Transaction, Wanted};
use dormouse_store::{Body, Payload, Result, StoreError, Work, WorkError, async_trait};
use futures::FutureExt;
use futures::future::{BoxFuture, join_all};
use parking_lot::Mutex;
use sqlx::postgres::{PgRow, PgTransaction};
use sqlx::{AssertSqlSafe, Executor, PgPool};
use tokio::runtime;
use tokio::sync::Semaphore;

use crate::connect::RelayedPool;
use crate::connection::{CLOSE_TIMEOUT, within};
use crate::decode;
use crate::error::{DriverError, translate};
use crate::guard::{CLOSE_CURSOR, build_begin_query};
use crate::location::Location;
use crate::parameters::Statement;
use crate::primary::PrimaryTracker;
use crate::statements::{DEFAULT_LOCK_TIMEOUT, FailureMode, Statements, format_timeout};
use crate::writer::get_reply_timeout;

type Ran = Result<Payload, Box<dyn Any + Send>>;
type Run = dyn for<'t> Fn(&'t mut PgTransaction<'static>) -> BoxFuture<'t, Ran> + Send + Sync;

/// A pool, and a permit for each of its connections.
type SharedPool = Arc<(RelayedPool, Semaphore)>;

struct PostgresBody(Box<Run>);

/// A body for [`Work`] on PostgreSQL.
pub fn body(
    run: impl for<'t> Fn(&'t mut PgTransaction<'static>) -> BoxFuture<'t, Ran> + Send + Sync + 'static,
) -> Body {
    Body::new(PostgresBody(Box::new(run)))
}

/// Inserts a row into a store's intake table, as part of the application's transaction.
pub async fn submit(transaction: &mut PgTransaction<'_>, table: &str, row: &IntakeRow) -> Result<()> {
    // Unnamed, the statement also works behind a pooler.
    let insert = sqlx::query(AssertSqlSafe(IntakeRow::insert(table))).persistent(false);
    let insert = row.texts().into_iter().fold(insert, |insert, text| insert.bind(text));
    insert.execute(&mut **transaction).await.map(drop).map_err(translate)
}

/// The connections that applications' transactions run on.
pub(crate) struct Workers {
    location: Arc<Location>,
    /// One for each of the application's runtimes, since a connection works only while its runtime runs. `None` once the
    /// store is closed.
    pools: Mutex<Option<HashMap<runtime::Id, SharedPool>>>,
    primary: Arc<PrimaryTracker>,
}

impl Workers {
    pub(crate) fn new(location: Arc<Location>, primary: Arc<PrimaryTracker>) -> Self {
        Self { location, pools: Mutex::new(Some(HashMap::new())), primary }
    }

    pub(crate) async fn transact(
        &self,
        statements: &Statements,
        work: &Work,
        conclusion: &dyn Conclusion,
    ) -> Result<Result<(), WorkError>> {
        let bodies = match work.written_as::<PostgresBody>("PostgreSQL") {
            Ok(bodies) => bodies,
            Err(refusal) => return Ok(Err(refusal)),
        };
        let (relayed, turns) = &*self.get_or_create_pool()?;
        let _turn = turns.acquire().await.map_err(|_| StoreError::Closed)?;
        let mut transaction = self.begin(&relayed.pool, work.limit).await?;
        let all = async {
            let mut output = Payload::null();
            for body in &bodies {
                output = (body.0)(&mut transaction).await?;
            }
            Ok(output)
        };
        let began = std::time::Instant::now();
        let output = match tokio::time::timeout(work.limit, AssertUnwindSafe(all).catch_unwind()).await {
            Ok(Err(panic)) => return Ok(Err(WorkError::Panicked(panic))),
            Ok(Ok(output)) if began.elapsed() <= work.limit => output,
            _ => return Ok(Err(WorkError::TimedOut(work.limit))),
        };
        let mut failure = None;
        let mut open = Open {
            transaction,
            statements,
            workers: self,
            has_pooler: relayed.has_pooler(),
            lock_timeout: DEFAULT_LOCK_TIMEOUT,
            applied_timeouts: None,
            failure: &mut failure,
        };
        let concluded = match output {
            Ok(output) => conclusion.conclude(output, Box::new(open)).await.map(Ok),
            // The body's error counts only if the connection is sound, and the transaction is still the store's.
            Err(error) => match open.apply_timeouts(self.location.reply_timeout).await {
                Err(lost @ StoreError::Unavailable(_)) => Err(lost),
                _ if matches!(open.failure, Some(WorkError::Escaped)) => Ok(Err(WorkError::Escaped)),
                _ => return Ok(Err(WorkError::Failed(error))),
            },
        };
        failure.map_or(concluded, |failure| Ok(Err(failure)))
    }

    fn get_or_create_pool(&self) -> Result<SharedPool> {
        let (mut pools, runtime_id) = (self.pools.lock(), runtime::Handle::current().id());
        let pools = pools.as_mut().ok_or(StoreError::Closed)?;
        pools.retain(|_, pool| !pool.0.is_stopped());
        if let Some(pool) = pools.get(&runtime_id) {
            return Ok(pool.clone());
        }
        let relayed = self.location.create_pool()?;
        let turns = Semaphore::new(relayed.pool.options().get_max_connections() as usize);
        Ok(pools.entry(runtime_id).or_insert(Arc::new((relayed, turns))).clone())
    }

    async fn begin(&self, pool: &PgPool, limit: Duration) -> Result<PgTransaction<'static>> {
        self.primary.require_primary();
        // A kept connection may have died unnoticed, and nothing has been done on it yet.
        let mut stale = pool.size();
        loop {
            let query = build_begin_query(&self.location.schema, limit, &self.primary.list_superseded());
            let error = match pool.begin_with(AssertSqlSafe(query)).await {
                Ok(transaction) => return Ok(transaction),
                // The server has no free connection. If it is unreachable, the host's lease ends this.
                Err(sqlx::Error::PoolTimedOut) => continue,
                Err(error) => DriverError::from(error),
            };
            if !error.is_transient() || stale == 0 {
                return Err(translate(error));
            }
            stale -= 1;
        }
    }

    pub(crate) async fn close(&self) {
        let pools = self.pools.lock().take().unwrap_or_default();
        pools.values().for_each(|pool| pool.1.close());
        let _ = tokio::time::timeout(CLOSE_TIMEOUT, join_all(pools.values().map(|pool| pool.0.pool.close()))).await;
    }
}

/// The transaction after the bodies have run.
struct Open<'a> {
    transaction: PgTransaction<'static>,
    statements: &'a Statements,
    workers: &'a Workers,
    has_pooler: bool,
    lock_timeout: Duration,
    /// The statement and lock timeouts that the server has. `None` while it has the bodies'.
    applied_timeouts: Option<(Duration, Duration)>,
    /// Set if what went wrong was the application's doing.
    failure: &'a mut Option<WorkError>,
}

impl Open<'_> {
    /// Sets the timeouts of the store's statements. The first call also checks that the transaction is the store's.
    async fn apply_timeouts(&mut self, timeout: Duration) -> Result<()> {
        let timeouts = (timeout, self.lock_timeout);
        let mut sql = match self.applied_timeouts.replace(timeouts) {
            Some(applied) if applied == timeouts => return Ok(()),
            Some(_) => String::new(),
            None => CLOSE_CURSOR.to_owned(),
        };
        sql += &format_timeout("statement_timeout", timeout);
        sql += &format_timeout("lock_timeout", self.lock_timeout);
        let Err(error) = within(timeout, self.transaction.execute(AssertSqlSafe(sql))).await else {
            return Ok(());
        };
        let error = DriverError::from(error);
        *self.failure = match error.code.as_str() {
            // The cursor is gone, and so is the transaction that it was declared in.
            "34000" => Some(WorkError::Escaped),
            "25P02" => Some(WorkError::Refused("one of its statements failed, and the error was ignored".into())),
            _ => None,
        };
        Err(translate(error))
    }

    async fn exchange(&mut self, statement: Statement<'_>) -> Result<Vec<PgRow>> {
        let timeout = get_reply_timeout(&self.workers.location, std::slice::from_ref(&statement), self.lock_timeout);
        self.apply_timeouts(timeout).await?;
        // `sqlx` takes a round trip to parse a statement that it has not cached, and a pooler allows no cache.
        let query = statement.to_sqlx().persistent(!self.has_pooler);
        within(timeout, self.transaction.fetch_all(query)).await.map_err(|error| {
            let error = DriverError::from(error);
            // The body has made the transaction read-only.
            *self.failure = (error.code == "25006").then(|| WorkError::Refused(error.message.clone()));
            translate(error)
        })
    }
}

#[async_trait]
impl Transaction for Open<'_> {
    fn set_lock_timeout(&mut self, timeout: Duration) {
        self.lock_timeout = timeout;
    }

    async fn lock(&mut self, wanted: &Wanted) -> Result<Locked> {
        let mut locked = Locked::default();
        for (table, statement) in self.statements.lock(wanted, FailureMode::Raise) {
            decode::add_locked(&mut locked, table, &self.exchange(statement).await?)?;
        }
        Ok(locked)
    }

    async fn commit(mut self: Box<Self>, changes: Changes) -> Result<()> {
        let write = self.statements.write(&changes, self.lock_timeout, FailureMode::Return);
        let (_, server) = decode::written(&self.exchange(write).await?)?;
        let timeout = get_reply_timeout(&self.workers.location, &[], self.lock_timeout);
        within(timeout, self.transaction.commit()).await.map_err(|error| {
            let error = DriverError::from(error);
            // A deferred constraint, say.
            *self.failure = (!error.is_transient()).then(|| WorkError::Refused(error.message.clone()));
            translate(error)
        })?;
        self.workers.primary.record_commit(server)
    }
}
