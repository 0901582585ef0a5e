//! Stores, rows and requests for the tests to use.

use std::time::Duration;

use dormouse_postgres::PostgresBackend;
use dormouse_store::backend::{Backend, Changes, Key, Locked, Row, RowUpdate, Wanted};
use dormouse_store::{
    Address, Bytes, Create, Filter, NewSignal, Offer, Payload, RequestId, Result, SendSignal, Status, Store,
    StoreError, StoreOptions, Timestamp, Uid, WorkflowKey,
};
use sqlx::Row as _;

use crate::place::Place;

impl Place {
    pub(crate) async fn backend(&self) -> PostgresBackend {
        PostgresBackend::open(&self.url(), true).await.unwrap()
    }

    /// A store whose catalogue has the workflow `order`.
    pub(crate) async fn store(&self) -> Store {
        let store = dormouse_postgres::open(&self.url(), StoreOptions::default()).await.unwrap();
        offer(&store).await;
        store
    }

    pub(crate) async fn refusal(&self) -> StoreError {
        dormouse_postgres::open(&self.url(), StoreOptions::default()).await.unwrap_err()
    }

    pub(crate) async fn number(&self, sql: &str) -> i64 {
        self.run(sql).await[0].get(0)
    }

    /// Waits until a count is above zero.
    pub(crate) async fn until_some(&self, count: &str) {
        let mut connection = self.connect().await;
        soon(async { while self.run_on(&mut connection, count).await[0].get::<i64, _>(0) == 0 {} }).await;
    }

    /// The same place, with a server setting changed for its connections.
    pub(crate) fn setting(&self, name: &str, value: &str) -> Self {
        // The last `options` replaces any earlier one.
        let options = self.server.query_pairs().filter(|(parameter, _)| parameter == "options").last();
        self.with("options", format!("{} -c {name}={value}", options.unwrap_or_default().1).trim_start())
    }
}

/// Waits for something that must happen.
pub(crate) async fn soon<T>(future: impl Future<Output = T>) -> T {
    tokio::time::timeout(Duration::from_secs(30), future).await.expect("it happens within 30 s")
}

#[track_caller]
pub(crate) fn assert_says(error: &StoreError, words: &str) {
    assert!(error.to_string().contains(words), "`{words}` is not in: {error}");
}

pub(crate) async fn offer(store: &Store) {
    let offer = Offer { workflow: WorkflowKey::new("order", 1), address: Address::new("main", "shop", "orders") };
    store.instances().offer(vec![offer]).await.unwrap();
}

pub(crate) fn order(store: &Store, id: &str) -> Create {
    Create::new(RequestId::new(store.clock().now()), id, "order", Payload::null())
}

pub(crate) fn signal(store: &Store, id: &str) -> SendSignal {
    SendSignal::new(RequestId::new(store.clock().now()), NewSignal::new(id, "paid", Payload::null()))
}

pub(crate) async fn start(store: &Store, id: &str) -> Result<Uid> {
    Ok(store.instances().create(order(store, id)).await?.uid)
}

pub(crate) async fn count(store: &Store) -> Result<u64> {
    Ok(store.query().count(&Filter::default(), &[]).await?[0].count)
}

/// A row that has waited in the lane `orders` since the time that its key gives.
pub(crate) fn row(key: i64) -> Row {
    Row {
        key: Key(key),
        revision: 1,
        id: format!("order-{key}").into(),
        workflow: "order".into(),
        version: 1,
        parent: None,
        status: Status::Executing,
        holder: None,
        lane: Some("orders".into()),
        wake_at: Some(Timestamp::from_micros(key)),
        site: "main".into(),
        application: "shop".into(),
        machine: None,
        step: None,
        error: None,
        updated_at: Timestamp::default(),
        detail: Bytes::from_static(b"detail"),
    }
}

pub(crate) fn changes(fill: impl FnOnce(&mut Changes)) -> Changes {
    let mut changes = Changes::default();
    fill(&mut changes);
    changes
}

pub(crate) fn wanted(fill: impl FnOnce(&mut Wanted)) -> Wanted {
    let mut wanted = Wanted::default();
    fill(&mut wanted);
    wanted
}

pub(crate) fn inserting(rows: impl IntoIterator<Item = Row>) -> Changes {
    changes(|changes| changes.insert_rows.extend(rows))
}

/// Writes each row as the revision after the one that it has.
pub(crate) fn updating(rows: impl IntoIterator<Item = Row>) -> Changes {
    let update = |row: Row| RowUpdate { row: Row { revision: row.revision + 1, ..row }, moved: true };
    changes(|changes| changes.update_rows.extend(rows.into_iter().map(update)))
}

pub(crate) fn keys(keys: impl IntoIterator<Item = i64>) -> Wanted {
    wanted(|wanted| wanted.keys.extend(keys.into_iter().map(Key)))
}

/// Commits without locking first.
pub(crate) async fn commit(backend: &PostgresBackend, changes: Changes) -> Result<()> {
    backend.begin().await?.commit(changes).await
}

/// Locks, and rolls back.
pub(crate) async fn read(backend: &PostgresBackend, wanted: &Wanted) -> Locked {
    backend.begin().await.unwrap().lock(wanted).await.unwrap()
}
