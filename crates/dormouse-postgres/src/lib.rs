//! The PostgreSQL backend of Dormouse: a store in one schema, which hosts on any number of machines can share.
//!
//! ```no_run
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> dormouse_store::Result<()> {
//! let store = dormouse_postgres::open("postgres://app@localhost/shop?schema=orders", Default::default()).await?;
//! # Ok(())
//! # }
//! ```
//!
//! It needs PostgreSQL 13 or later, no superuser and no extension. It names no statement and keeps nothing in a
//! session, so it works through PgBouncer in transaction mode: each exchange is a pipeline of unnamed statements
//! that call the schema's functions.
//!
//! # Lock order
//!
//! A write locks instances by ascending key, then those that are due, skipping any that are taken, then entries by
//! ascending key. A batch that finds it needs more rows locks them in a second pass, so two batches can still deadlock.
//! The server then undoes one, and the store decides it again.

mod backend;
mod connect;
mod connection;
mod decode;
mod error;
mod guard;
mod hints;
mod location;
mod migration;
mod parameters;
mod passfile;
mod primary;
mod readers;
mod schema;
mod statements;
mod work;
mod writer;

pub use backend::PostgresBackend;
use dormouse_store::{Result, Store, StoreOptions};
pub use schema::DEFAULT_SCHEMA;
/// The version of the driver whose pools [`open_pool`] takes.
pub use sqlx;
pub use work::{body, submit};

use crate::location::Location;
use crate::migration::OpenMode;

/// Opens the store at `postgres://USER:PASSWORD@HOST:PORT/DATABASE?schema=NAME`, and migrates its schema.
///
/// The URL, the `PG*` variables, the service file and the password file mean what they do in libpq. It also takes
/// `schema` and `reply_timeout`.
pub async fn open(url: &str, options: StoreOptions) -> Result<Store> {
    open_location(Location::parse(url)?, options).await
}

/// Opens the store in `schema` of the database that the application's pool connects to.
///
/// The store makes connections of its own from the pool's current connect options, so that a drained pool cannot hold
/// up a commit or a lease. Those for an application's transactions also have the pool's limits and its hooks, such as
/// `after_connect`.
pub async fn open_pool(pool: &sqlx::PgPool, schema: &str, options: StoreOptions) -> Result<Store> {
    open_location(Location::of_pool(pool, schema)?, options).await
}

async fn open_location(location: Location, options: StoreOptions) -> Result<Store> {
    let mode = OpenMode { create: options.create, migrate: options.migrate };
    Store::on_backend(PostgresBackend::at(location, mode).await?, options)
}

/// The SQL that creates a store in `schema` or brings it up to date, for an administrator to apply apart. It is one
/// atomic statement, and applying it again changes nothing.
///
/// ```
/// let sql = dormouse_postgres::migration_sql("orders")?;
/// assert!(sql.contains(r#"CREATE TABLE "orders".instances"#));
/// # Ok::<(), dormouse_store::StoreError>(())
/// ```
pub fn migration_sql(schema: &str) -> Result<String> {
    Ok(migration::script(&schema::Schema::new(schema)?))
}
