//! An application's own SQL: in the store's transaction, and the store's intake in the application's.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use dormouse_store::backend::IntakeRow;
use dormouse_store::{Body, Payload, Result, StoreError, WorkError};
use rusqlite::{Connection, DropBehavior, ErrorCode, Transaction, TransactionBehavior, params_from_iter};

use crate::connection::translate;
use crate::stall::Stalls;
use crate::vfs;

/// SQLite checks the time limit after this many of its instructions.
const INSTRUCTIONS_A_CHECK: i32 = 10_000;

type Run = dyn Fn(&Transaction) -> Result<Payload, Box<dyn Any + Send>> + Send + Sync;

pub(crate) struct SqliteBody(Box<Run>);

/// A body for [`Work`](dormouse_store::Work) on SQLite. It runs on a thread where it may block.
pub fn body(run: impl Fn(&Transaction) -> Result<Payload, Box<dyn Any + Send>> + Send + Sync + 'static) -> Body {
    Body::new(SqliteBody(Box::new(run)))
}

/// Inserts a row into a store's intake table, as part of the application's transaction.
pub fn submit(transaction: &Transaction, table: &str, row: &IntakeRow) -> Result<()> {
    vfs::get_file_set(transaction).map_or(Ok(()), |files| files.check_paths())?;
    let mut insert = transaction.prepare_cached(&IntakeRow::insert(table)).map_err(translate)?;
    insert.execute(params_from_iter(row.texts())).map(drop).map_err(|error| match error {
        // Nothing but the seal's trigger constrains this table.
        rusqlite::Error::SqliteFailure(code, Some(notice)) if code.code == ErrorCode::ConstraintViolation => {
            StoreError::Sealed(notice)
        }
        error => translate(error),
    })
}

/// Begins a transaction and runs the bodies in it. If they succeed it is left open.
pub(crate) fn run(
    connection: &mut Connection,
    bodies: &[Arc<SqliteBody>],
    limit: Duration,
    stalls: &Stalls,
) -> rusqlite::Result<Result<Payload, WorkError>> {
    let [tried_to_commit, rolled_back, is_armed] = [(); 3].map(|()| Arc::new(AtomicBool::new(false)));
    let (on_commit, on_rollback) = (tried_to_commit.clone(), rolled_back.clone());
    // Returning true turns a commit into a rollback.
    connection.commit_hook(Some(move || {
        on_commit.store(true, Relaxed);
        true
    }))?;
    connection.rollback_hook(Some(move || on_rollback.store(true, Relaxed)))?;
    // The limit counts from when the write lock is had, which is after the handler must be set.
    let began = Arc::new(std::sync::OnceLock::<Instant>::new());
    let (clock, armed) = (began.clone(), is_armed.clone());
    let is_late = move || armed.load(Relaxed) && clock.get().is_some_and(|began| began.elapsed() > limit);
    connection.progress_handler(INSTRUCTIONS_A_CHECK, Some(is_late))?;

    let outcome = connection.transaction_with_behavior(TransactionBehavior::Immediate).map(|mut transaction| {
        let (began, stall) = (began.get_or_init(Instant::now), stalls.begin(limit));
        is_armed.store(true, Relaxed);
        let all = || bodies.iter().try_fold(Payload::null(), |_, body| (body.0)(&transaction));
        let ended = catch_unwind(AssertUnwindSafe(all));
        is_armed.store(false, Relaxed);
        let took = began.elapsed();
        stalls.end(stall, took);
        let output = match ended {
            Err(panic) => Err(WorkError::Panicked(panic)),
            _ if took > limit => Err(WorkError::TimedOut(limit)),
            _ if tried_to_commit.load(Relaxed) => Err(WorkError::Escaped),
            Ok(Err(error)) => Err(WorkError::Failed(error)),
            Ok(Ok(_)) if rolled_back.load(Relaxed) => Err(WorkError::Escaped),
            Ok(Ok(output)) => Ok(output),
        };
        if output.is_ok() {
            transaction.set_drop_behavior(DropBehavior::Ignore);
        }
        output
    });

    connection.commit_hook(None::<fn() -> bool>)?;
    connection.rollback_hook(None::<fn()>)?;
    connection.progress_handler(0, None::<fn() -> bool>)?;
    outcome
}
