//! Opening a store from a URL.

use dormouse_store::{Registry, Store, StoreError, StoreOptions};

/// Opens the store at a file path, `sqlite://PATH`, `postgres://…` or `memory://`, and creates it if there is none.
///
/// PostgreSQL needs this crate's `postgres` feature.
pub async fn open(url: &str) -> Result<Store, StoreError> {
    open_with(url, StoreOptions::default()).await
}

/// [`open`], with other options than the defaults.
pub async fn open_with(url: &str, options: StoreOptions) -> Result<Store, StoreError> {
    registry().open(url, options).await
}

/// The backends of this build, to which you can add your own.
pub fn registry() -> Registry {
    let registry = Registry::new();
    #[cfg(feature = "sqlite")]
    let registry = registry.with("sqlite", |url, options| async move { dormouse_sqlite::open(&url, options).await });
    #[cfg(feature = "postgres")]
    let registry = ["postgres", "postgresql"].into_iter().fold(registry, |registry, scheme| {
        registry.with(scheme, |url, options| async move { dormouse_postgres::open(&url, options).await })
    });
    registry
}
