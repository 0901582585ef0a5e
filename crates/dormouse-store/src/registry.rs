//! Maps URLs to stores.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::FutureExt;
use futures::future::BoxFuture;

use crate::{Result, Store, StoreError, StoreOptions};

type Opener = Arc<dyn Fn(String, StoreOptions) -> BoxFuture<'static, Result<Store>> + Send + Sync>;

/// Opens a store from a URL, by its scheme. A URL with no scheme is a file path, and goes to `sqlite`.
///
/// ```
/// use dormouse_store::{Registry, Store, StoreOptions};
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> dormouse_store::Result<()> {
/// let registry = Registry::new().with("mine", |_url, options| async { Store::in_memory(options) });
/// let store = registry.open("mine://anywhere", StoreOptions::default()).await?;
/// # Ok(())
/// # }
/// ```
#[derive(Clone)]
pub struct Registry {
    openers: BTreeMap<String, Opener>,
}

impl Registry {
    /// A registry that knows only `memory://`.
    pub fn new() -> Self {
        Self { openers: BTreeMap::new() }.with("memory", |_, options| async { Store::in_memory(options) })
    }

    /// Adds or replaces the opener of a scheme. It is given the whole URL.
    #[must_use]
    pub fn with<F, Fut>(mut self, scheme: &str, open: F) -> Self
    where
        F: Fn(String, StoreOptions) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = Result<Store>> + Send + 'static,
    {
        self.openers.insert(scheme.to_ascii_lowercase(), Arc::new(move |url, options| open(url, options).boxed()));
        self
    }

    /// Opens the store at `url`.
    pub async fn open(&self, url: &str, options: StoreOptions) -> Result<Store> {
        let is_keyword = |word: &str| ["host=", "dbname=", "password="].iter().any(|keyword| word.starts_with(keyword));
        if !url.contains("://") && url.split([' ', '/']).any(is_keyword) {
            // As a path, it would make a file with the password for its name.
            let advice =
                "write it as postgres://USER:PASSWORD@HOST/DATABASE, or if it is a path start it with sqlite://";
            return Err(StoreError::open("what looks like a connection string", advice));
        }
        let url = if url.contains("://") { url.trim_start() } else { url };
        let scheme = url.split_once("://").map_or("sqlite", |(scheme, _)| scheme).to_ascii_lowercase();
        let Some(open) = self.openers.get(&scheme) else {
            let known: Vec<_> = self.openers.keys().map(|scheme| format!("{scheme}://")).collect();
            // The rest of the URL may hold a password.
            return Err(StoreError::open(
                format_args!("{scheme}://…"),
                format_args!("no backend is registered for that scheme; this build knows {}", known.join(", ")),
            ));
        };
        let may_be_unfinished = options.unfinished;
        let store = open(url.to_owned(), options).await?;
        // Its seal stops only writes, and what a read found in it would pass for the whole.
        if let Some(seal) = store.seal().await?.filter(|seal| seal.is_unfinished() && !may_be_unfinished) {
            store.close().await;
            return Err(StoreError::Sealed(seal.notice));
        }
        Ok(store)
    }
}

impl Default for Registry {
    fn default() -> Self {
        Self::new()
    }
}

impl std::fmt::Debug for Registry {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_set().entries(self.openers.keys()).finish()
    }
}
