//! Your own SQL, committed together with a workflow's progress.

use std::marker::PhantomData;

#[cfg(feature = "postgres")]
use dormouse_postgres::sqlx::postgres::PgTransaction;
use dormouse_store::backend::IntakeRow;
use dormouse_store::{Body, InstanceId, Limits, StoreError};
#[cfg(feature = "postgres")]
use futures::future::BoxFuture;

use crate::{Data, Error};

/// Code that runs in a database transaction and gives a `T`, for [`Ctx::transaction`](crate::Ctx::transaction).
///
/// It may be run more than once, and all but one of those runs are rolled back, so it must do nothing outside the
/// transaction. It must not commit or roll back: return a result or an error.
#[must_use = "SQL does nothing until it is given to a workflow"]
pub struct Sql<T> {
    build: Box<dyn FnOnce(&Limits) -> Body + Send>,
    output: PhantomData<fn() -> T>,
}

/// What a body hands to its backend.
#[cfg(any(feature = "sqlite", feature = "postgres"))]
fn erase<T: Data>(
    result: Result<T, Error>,
    limits: &Limits,
) -> Result<dormouse_store::Payload, Box<dyn std::any::Any + Send>> {
    crate::engine::Trouble::encode(result, limits).map_err(|trouble| Box::new(trouble) as _)
}

impl<T: Data> Sql<T> {
    fn new(build: impl FnOnce(&Limits) -> Body + Send + 'static) -> Self {
        Self { build: Box::new(build), output: PhantomData }
    }

    /// A body for a store on SQLite. It runs on a thread where it may block, and all other writers wait for it.
    #[cfg(feature = "sqlite")]
    pub fn sqlite(
        body: impl Fn(&dormouse_sqlite::rusqlite::Transaction) -> Result<T, Error> + Send + Sync + 'static,
    ) -> Self {
        Self::new(|limits| {
            let limits = limits.clone();
            dormouse_sqlite::body(move |transaction| erase(body(transaction), &limits))
        })
    }

    /// A body for a store on PostgreSQL. It runs at the `READ COMMITTED` level.
    ///
    /// ```
    /// use dormouse::Sql;
    /// use dormouse::postgres::sqlx;
    ///
    /// let debit = Sql::postgres(|tx| {
    ///     Box::pin(async move {
    ///         sqlx::query("UPDATE accounts SET cents = cents - 5 WHERE id = 1").execute(&mut **tx).await?;
    ///         Ok(())
    ///     })
    /// });
    /// ```
    #[cfg(feature = "postgres")]
    pub fn postgres<F>(body: F) -> Self
    where
        F: for<'t> Fn(&'t mut PgTransaction<'static>) -> BoxFuture<'t, Result<T, Error>> + Send + Sync + 'static,
    {
        Self::new(|limits| {
            let limits = limits.clone();
            dormouse_postgres::body(move |transaction| {
                let (result, limits) = (body(transaction), limits.clone());
                Box::pin(async move { erase(result.await, &limits) })
            })
        })
    }

    /// The same work for another database, so that one workflow runs on both.
    pub fn or(self, other: Self) -> Self {
        Self::new(|limits| self.build(limits).or(other.build(limits)))
    }

    pub(crate) fn build(self, limits: &Limits) -> Body {
        (self.build)(limits)
    }
}

/// Writes the items that workflows [queue](crate::Ctx::enqueue) for it, in the same transaction as their state.
///
/// ```
/// use dormouse::{InstanceId, Participant, Sql};
///
/// struct Outbox;
///
/// impl Participant for Outbox {
///     type Item = String;
///
///     fn write(&self, instance: &InstanceId, emails: Vec<String>) -> Sql<()> {
///         let instance = instance.to_string();
///         Sql::sqlite(move |tx| {
///             for email in &emails {
///                 tx.execute("INSERT INTO outbox (instance, body) VALUES (?1, ?2)", (&instance, email))?;
///             }
///             Ok(())
///         })
///     }
/// }
/// ```
pub trait Participant: Send + Sync + 'static {
    /// What it is given.
    type Item: Data;

    /// The SQL that writes these items, which are in the order in which they were queued.
    fn write(&self, instance: &InstanceId, items: Vec<Self::Item>) -> Sql<()>;

    /// Hears whether the items were committed. After a failure they are tried again. A crash can come between a commit
    /// and this call, so use it to wake a relay, and not as the only way to act on an item.
    fn completed(&self, _instance: &InstanceId, _items: Vec<Self::Item>, _result: Result<(), &Error>) {}
}

/// An application's open transaction on the store's own database, for
/// [`start_in`](crate::client::Start::start_in) and [`signal_in`](crate::client::SendSignal::signal_in).
pub trait AppTransaction {
    /// A `Result` for `rusqlite`, and a future of one for `sqlx`.
    type Submitted;

    /// Inserts a row into the intake table that is named with it.
    #[doc(hidden)]
    fn submit(self, row: Result<(String, IntakeRow), StoreError>) -> Self::Submitted;
}

#[cfg(feature = "sqlite")]
impl AppTransaction for &dormouse_sqlite::rusqlite::Transaction<'_> {
    type Submitted = Result<(), crate::ClientError>;

    fn submit(self, row: Result<(String, IntakeRow), StoreError>) -> Self::Submitted {
        Ok(row.and_then(|(table, row)| dormouse_sqlite::submit(self, &table, &row))?)
    }
}

#[cfg(feature = "sqlite")]
impl AppTransaction for &mut dormouse_sqlite::rusqlite::Transaction<'_> {
    type Submitted = Result<(), crate::ClientError>;

    fn submit(self, row: Result<(String, IntakeRow), StoreError>) -> Self::Submitted {
        (&*self).submit(row)
    }
}

#[cfg(feature = "postgres")]
impl<'a> AppTransaction for &'a mut PgTransaction<'_> {
    type Submitted = BoxFuture<'a, Result<(), crate::ClientError>>;

    fn submit(self, row: Result<(String, IntakeRow), StoreError>) -> Self::Submitted {
        Box::pin(async move {
            let (table, row) = row?;
            Ok(dormouse_postgres::submit(self, &table, &row).await?)
        })
    }
}
