//! A database file for one test, and the requests that the tests share.

use std::io;
use std::path::{Path, PathBuf};

use dormouse_store::{
    Address, Create, Filter, Lock, Offer, Owner, Payload, Registration, RequestId, Result, Store, StoreOptions, Update,
    WorkflowKey,
};
use rusqlite::Connection;
use tempfile::TempDir;

/// A path in a folder of its own. Nothing is there at first.
pub(crate) struct File(TempDir);

impl File {
    pub(crate) fn new() -> io::Result<Self> {
        tempfile::tempdir().map(Self)
    }

    pub(crate) fn folder(&self) -> &Path {
        self.0.path()
    }

    pub(crate) fn path(&self) -> PathBuf {
        self.folder().join("store.db")
    }

    pub(crate) fn url(&self) -> String {
        self.path().display().to_string()
    }

    pub(crate) async fn open(&self) -> Result<Store> {
        open(&self.url()).await
    }

    /// Opens it as the command line does, which never creates a store.
    pub(crate) async fn open_existing(&self) -> Result<Store> {
        let mut options = StoreOptions::default();
        options.create = false;
        dormouse_sqlite::open(&self.url(), options).await
    }

    /// A connection of the application's own.
    pub(crate) fn sql(&self) -> rusqlite::Result<Connection> {
        Connection::open(self.path())
    }

    pub(crate) fn number(&self, query: &str) -> rusqlite::Result<i64> {
        self.sql()?.query_row(query, [], |row| row.get(0))
    }
}

pub(crate) fn names_in(folder: &Path) -> io::Result<Vec<String>> {
    folder.read_dir()?.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect()
}

fn offers() -> Vec<Offer> {
    vec![Offer { workflow: WorkflowKey::new("order", 1), address: Address::new("main", "shop", "order") }]
}

/// Opens a store that can start orders.
pub(crate) async fn open(url: &str) -> Result<Store> {
    let store = dormouse_sqlite::open(url, StoreOptions::default()).await?;
    store.instances().offer(offers()).await?;
    Ok(store)
}

/// A host of orders, whose lease outlasts any test.
pub(crate) fn registration(listener: impl Fn(dormouse_store::Event) + Send + Sync + 'static) -> Registration {
    let mut registration = Registration::new(offers(), listener);
    registration.lease = std::time::Duration::from_secs(3600);
    registration
}

pub(crate) async fn register(store: &Store) -> Result<Owner> {
    store.instances().register(registration(drop)).await
}

pub(crate) fn order(store: &Store, id: &str) -> Create {
    Create::new(RequestId::new(store.clock().now()), id, "order", Payload::null())
}

pub(crate) async fn start(store: &Store, id: &str) -> Result<()> {
    store.instances().create(order(store, id)).await.map(drop)
}

/// Creates an order that `owner` holds.
pub(crate) async fn begin(store: &Store, owner: &Owner, id: &str, update: Update) -> Result<Lock> {
    let mut request = order(store, id);
    request.first_save = Some((owner.id(), update));
    Ok(store.instances().create(request).await?.held.expect("a first save returns the lock").0)
}

/// The ids of the first page, oldest first.
pub(crate) async fn ids(store: &Store) -> Result<Vec<String>> {
    let page = store.query().list(&Filter::default(), None, usize::MAX).await?;
    Ok(page.instances.iter().rev().map(|instance| instance.id.to_string()).collect())
}
