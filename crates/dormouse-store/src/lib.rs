//! The store behind Dormouse workflows.
//!
//! A [`Store`] is three providers: [`StoreProvider`] keeps instances, [`QueryProvider`] finds and explains them, and
//! [`ControlProvider`] steers them. An instance's state is opaque bytes here, so any runtime can build on it. To write
//! and run workflows, use the `dormouse` crate.
//!
//! To add a database, implement [`backend::Backend`]. It supplies rows, scans, a clock and a wake-up hint, and
//! [`Store::on_backend`] turns it into all three providers.
//!
//! ```
//! use dormouse_store::{Filter, Store, StoreOptions};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> dormouse_store::Result<()> {
//! let store = Store::in_memory(StoreOptions::default())?;
//! assert_eq!(store.query().count(&Filter::default(), &[]).await?[0].count, 0);
//! # Ok(())
//! # }
//! ```

pub mod backend;
mod checksum;
mod clock;
#[cfg(feature = "conformance")]
pub mod conformance;
mod copy;
mod driver;
mod error;
pub mod format;
mod memory;
pub mod metrics;
mod model;
mod options;
mod provider;
pub mod random;
mod registry;
mod rules;
mod store;

pub use async_trait::async_trait;
pub use bytes::Bytes;
pub use clock::{Clock, MAX_CLOCK_SKEW, ManualClock};
pub use copy::{Copied, CopyProgress};
pub use error::{BoxError, Result, StoreError};
pub use memory::MemoryBackend;
pub use model::*;
pub use options::{Limits, StoreOptions};
pub use provider::*;
pub use registry::Registry;
pub use store::Store;
