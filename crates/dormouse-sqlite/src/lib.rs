//! The SQLite backend of Dormouse: a store in one file, which any number of processes on one machine can share.
//!
//! ```
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> dormouse_store::Result<()> {
//! # let folder = tempfile::tempdir().unwrap();
//! # let path = folder.path().join("orders.db");
//! let store = dormouse_sqlite::open(path.to_str().unwrap(), Default::default()).await?;
//! # Ok(())
//! # }
//! ```
//!
//! The file is in WAL mode with `synchronous = FULL`, so an acknowledged write is on disk. A write takes SQLite's one
//! write lock before it reads anything, so there is no order of locks to keep.

mod backend;
mod backup;
mod connection;
mod file_monitor;
mod file_set;
mod liveness;
mod location;
mod log;
#[cfg(test)]
mod plans;
mod queries;
mod schema;
mod stall;
#[cfg_attr(
    not(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64"))),
    path = "vfs/unsupported.rs"
)]
mod vfs;
mod work;
mod write;

pub use backend::SqliteBackend;
use dormouse_store::{Result, Store, StoreError, StoreOptions};
/// The version of the driver whose transactions applications get and give.
pub use rusqlite;
pub use work::{body, submit};

/// Opens the store at a file path or `sqlite://PATH`. With `sqlite://PATH?store=NAME`, several stores share one file.
pub async fn open(url: &str, options: StoreOptions) -> Result<Store> {
    let (url, backend_options) = (url.to_owned(), options.clone());
    let backend = tokio::task::spawn_blocking(move || SqliteBackend::open_with_options(&url, &backend_options));
    Store::on_backend(backend.await.map_err(StoreError::storage)??, options)
}
