//! What every command is given: a way to the store, and somewhere to print.

use dormouse::store::Registry;
use dormouse::{Client, Store, StoreOptions};

use crate::error::{Error, Result};
use crate::output::Output;
use crate::passwords;

pub(crate) const DEFAULT_STORE: &str = "dormouse.db";

pub(crate) struct Context {
    registry: Registry,
    url: Option<String>,
    /// What the store is opened with.
    pub(crate) options: StoreOptions,
    opened: Option<Store>,
    pub(crate) output: Output,
}

impl Context {
    pub(crate) fn new(registry: Registry, url: Option<String>, output: Output) -> Self {
        let mut options = StoreOptions::default();
        // A mistyped path must be an error, and not an empty store.
        options.create = false;
        // Migration excludes hosts of the older release, so only a command that is about to write may ask for it.
        options.migrate = false;
        Self { registry, url, options, opened: None, output }
    }

    pub(crate) fn url(&self) -> &str {
        self.url.as_deref().unwrap_or(DEFAULT_STORE)
    }

    /// Uses this store, unless `--store` or the environment has named one.
    #[cfg(unix)]
    pub(crate) fn fall_back_to(&mut self, url: Option<String>) {
        self.url = self.url.take().or(url);
    }

    /// A client for a command that writes. The schema of an older release is migrated first.
    pub(crate) async fn open_for_writing(&mut self) -> Result<Client> {
        let was_read_only = !std::mem::replace(&mut self.options.migrate, true);
        if let Some(store) = self.opened.take_if(|_| was_read_only) {
            store.close().await;
        }
        self.client().await
    }

    /// A client of the store, which is opened at the first call. By default, an older schema is left as it is.
    pub(crate) async fn client(&mut self) -> Result<Client> {
        let store = match &self.opened {
            Some(store) => store,
            None => {
                let store = self.open(self.url(), self.options.clone()).await?;
                self.opened.insert(store)
            }
        };
        self.output.tell_time_by(store.clock());
        Ok(Client::new(store))
    }

    /// The store that a copy goes to. It is created if there is none, and may be what an earlier attempt left.
    pub(crate) async fn open_target(&self, url: &str) -> Result<Store> {
        let mut options = self.options.clone();
        (options.create, options.migrate, options.unfinished) = (true, true, true);
        self.open(url, options).await
    }

    /// A mistyped URL passes for a path, which the error repeats.
    async fn open(&self, url: &str, options: StoreOptions) -> Result<Store> {
        self.registry.open(url, options).await.map_err(|error| Error::NotDone(passwords::hide(&error.to_string(), url)))
    }

    /// Writes out what has been printed, and closes the store.
    pub(crate) async fn finish(mut self) -> Result {
        let flushed = self.output.flush();
        if let Some(store) = self.opened {
            store.close().await;
        }
        flushed
    }
}
