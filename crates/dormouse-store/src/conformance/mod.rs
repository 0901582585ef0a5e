//! The tests that every backend must pass. They use only the three provider traits, and move the store's clock
//! instead of sleeping.
//!
//! Give your crate a test with `harness = false`, describe your backend as a [`Fixture`], and call [`run`]:
//!
//! ```no_run
//! use dormouse_store::{MemoryBackend, Result, Store, StoreOptions, async_trait, conformance};
//!
//! struct Memory;
//!
//! #[async_trait]
//! impl conformance::Fixture for Memory {
//!     type Place = MemoryBackend;
//!
//!     async fn create(&self) -> Result<MemoryBackend> {
//!         Ok(MemoryBackend::new())
//!     }
//!
//!     async fn open(&self, place: &MemoryBackend, options: StoreOptions) -> Result<Store> {
//!         Store::on_backend(place.clone(), options)
//!     }
//! }
//!
//! fn main() -> std::process::ExitCode {
//!     conformance::run(Memory)
//! }
//! ```

/// Lists a module's tests. One that is left out is dead code, which the compiler reports.
macro_rules! cases {
    ($($test:ident,)*) => {
        pub(super) const CASES: &[super::Case] = &[$((stringify!($test), |kit| Box::pin($test(kit))),)*];
    };
}

/// Asserts that a request was refused with a matching error.
macro_rules! assert_refused {
    ($result:expr, $($pattern:tt)+) => {
        match $result {
            Err(error) => assert!(matches!(&error, $($pattern)+), "refused, but with {error:?}"),
            Ok(reply) => panic!("not refused: {reply:?}"),
        }
    };
}

mod host;
mod kit;
mod suite;

mod activation;
mod attributes;
mod batching;
mod blame;
mod children;
mod copying;
mod creating;
mod explaining;
mod history;
mod intake;
mod limits;
mod listing;
mod locking;
mod preconditions;
mod queue;
mod repairing;
mod retention;
mod runnable;
mod saving;
mod sharing;
mod signals;
mod steering;
mod work;

use std::process::ExitCode;

use async_trait::async_trait;
use futures::future::LocalBoxFuture;

use self::kit::Kit;
pub use self::suite::{Fault, Suite, Verdict};
use crate::{Body, Result, Store, StoreError, StoreOptions};

type Case = (&'static str, for<'a> fn(&'a Kit) -> LocalBoxFuture<'a, Verdict>);

const TOPICS: &[(&str, &[Case])] = &[
    ("activation", activation::CASES),
    ("attributes", attributes::CASES),
    ("batching", batching::CASES),
    ("blame", blame::CASES),
    ("children", children::CASES),
    ("copying", copying::CASES),
    ("creating", creating::CASES),
    ("explaining", explaining::CASES),
    ("history", history::CASES),
    ("intake", intake::CASES),
    ("limits", limits::CASES),
    ("listing", listing::CASES),
    ("locking", locking::CASES),
    ("preconditions", preconditions::CASES),
    ("queue", queue::CASES),
    ("repairing", repairing::CASES),
    ("retention", retention::CASES),
    ("runnable", runnable::CASES),
    ("saving", saving::CASES),
    ("sharing", sharing::CASES),
    ("signals", signals::CASES),
    ("steering", steering::CASES),
    ("work", work::CASES),
];

/// A backend under test. Each test runs on a Tokio runtime of its own, and several run at once.
#[async_trait]
pub trait Fixture: Send + Sync + 'static {
    /// Where one store lives: a temporary folder, say, or the name of a schema.
    type Place: Send + Sync + 'static;

    /// Makes a place that holds nothing and that no other test uses.
    async fn create(&self) -> Result<Self::Place>;

    /// Opens a handle on the place's store, as a new process would. The first one creates the store.
    async fn open(&self, place: &Self::Place, options: StoreOptions) -> Result<Store>;

    /// A body that runs one statement and gives null, or fails if the statement does. A backend that runs no SQL
    /// leaves this out, and is then tested for refusing work.
    fn body(&self, _statement: String) -> Option<Body> {
        None
    }

    /// Runs one statement as the application would, and gives its first column, which is text. A backend needs this
    /// if it has an intake table.
    async fn query(&self, _place: &Self::Place, _statement: String) -> Result<Vec<String>> {
        Err(StoreError::Unsupported("the fixture does not implement `query`".into()))
    }

    /// Clears the place away, once its handles are closed.
    async fn destroy(&self, _place: Self::Place) -> Result<()> {
        Ok(())
    }
}

/// Runs every test on a backend. It takes the usual arguments of `cargo test`.
pub fn run(fixture: impl Fixture) -> ExitCode {
    Suite::new().conformance("", fixture).run()
}

/// Reports every test as ignored, for when the backend's server is absent. `reason` is printed first.
pub fn skip(reason: &str) -> ExitCode {
    Suite::new().skipped(reason).run()
}
