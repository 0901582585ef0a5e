//! A handle to a store.

use std::sync::Arc;

use crate::backend::Backend;
use crate::driver::Driver;
use crate::{
    Clock, ControlProvider, Limits, MemoryBackend, QueryProvider, Result, StoreError, StoreOptions, StoreProvider,
};

/// An open store: its three providers. Clones share one connection to the database and one group commit.
#[derive(Clone)]
pub struct Store {
    instances: Arc<dyn StoreProvider>,
    query: Arc<dyn QueryProvider>,
    control: Arc<dyn ControlProvider>,
    /// The way to its tables, unless it is made of other providers.
    pub(crate) driver: Option<Arc<Driver>>,
}

impl Store {
    /// A store made of any three providers.
    pub fn new(
        instances: Arc<dyn StoreProvider>,
        query: Arc<dyn QueryProvider>,
        control: Arc<dyn ControlProvider>,
    ) -> Self {
        Self { instances, query, control, driver: None }
    }

    /// A store that applies Dormouse's rules to `backend`. It runs on a thread of its own until the last clone goes.
    pub fn on_backend(backend: impl Backend, options: StoreOptions) -> Result<Self> {
        let driver = Arc::new(Driver::start(Arc::new(backend), options)?);
        Ok(Self { driver: Some(driver.clone()), ..Self::new(driver.clone(), driver.clone(), driver) })
    }

    /// A new, empty store that lasts as long as this handle.
    pub fn in_memory(options: StoreOptions) -> Result<Self> {
        Self::on_backend(MemoryBackend::new(), options)
    }

    /// Creates, loads and saves instances.
    pub fn instances(&self) -> &Arc<dyn StoreProvider> {
        &self.instances
    }

    /// Finds and explains instances.
    pub fn query(&self) -> &Arc<dyn QueryProvider> {
        &self.query
    }

    /// Steers instances.
    pub fn control(&self) -> &Arc<dyn ControlProvider> {
        &self.control
    }

    /// The store's clock.
    pub fn clock(&self) -> &Clock {
        self.instances.clock()
    }

    /// The limits that this handle enforces.
    pub fn limits(&self) -> &Limits {
        &self.instances.options().limits
    }

    /// Waits until a write finds that a newer release has migrated the store and excluded this build, and returns that
    /// [`StoreError::SchemaTooNew`]. Hosts stop by themselves then; a program can use this to exit with the error.
    pub async fn wait_until_excluded(&self) -> StoreError {
        match &self.driver {
            Some(driver) => driver.wait_until_excluded().await,
            None => std::future::pending().await,
        }
    }

    /// Closes the store for every clone, and waits until its connections are released. Acknowledged writes are
    /// durable without this; it only tidies up.
    pub async fn close(&self) {
        self.instances.close().await;
    }
}

impl std::fmt::Debug for Store {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Store").finish_non_exhaustive()
    }
}
