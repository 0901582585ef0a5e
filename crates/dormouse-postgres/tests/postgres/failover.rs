//! Standbys, promotions and former primaries, with real streaming replication.

use dormouse_postgres::open;
use dormouse_store::backend::Backend;
use dormouse_store::{Result, StoreError, StoreOptions};

use crate::proxy::Proxy;
use crate::samples::{assert_says, commit, count, inserting, row, soon, start};
use crate::server::Server;
use crate::transactions::run_transaction;
use crate::upgrade::open_without_migrating;

const READ_ONLY_MESSAGE: &str = "the server is a standby or is read-only";

/// Retries `request` while the store is unavailable.
async fn retry_request<T>(request: impl AsyncFn() -> Result<T>) -> T {
    soon(async {
        loop {
            match request().await {
                Err(StoreError::Unavailable(_)) => tokio::task::yield_now().await,
                result => return result.unwrap(),
            }
        }
    })
    .await
}

#[tokio::test]
#[ignore = "needs PostgreSQL; run scripts/test"]
async fn a_handle_that_writes_never_reads_from_a_standby() {
    let primary = Server::start();
    let proxy = Proxy::to(&primary.place).await;
    let backend = proxy.place.backend().await;
    let standby = primary.start_standby();
    standby.connect_as_superuser().run("SELECT pg_wal_replay_pause()").await;
    commit(&backend, inserting([row(1)])).await.unwrap();

    proxy.set_target(&standby.place);
    proxy.close_connections();
    assert_says(&backend.lanes().await.unwrap_err(), READ_ONLY_MESSAGE);
    assert_says(&run_transaction(&backend, &[], inserting([row(2)])).await.unwrap_err(), "is a standby");
    assert_says(&standby.place.refusal().await, READ_ONLY_MESSAGE);

    // No connection to the standby has been kept.
    proxy.set_target(&primary.place);
    assert_eq!(backend.lanes().await.unwrap().len(), 1);
    run_transaction(&backend, &[], inserting([row(2)])).await.unwrap().unwrap();
}

#[tokio::test]
#[ignore = "needs PostgreSQL; run scripts/test"]
async fn a_handle_that_does_not_migrate_reads_from_a_standby_until_it_writes() {
    let primary = Server::start();
    start(&primary.place.store().await, "a").await.unwrap();
    let standby = primary.start_standby();
    let store = open_without_migrating(&standby.place).await.unwrap();
    assert_eq!(count(&store).await.unwrap(), 1);
    assert_says(&start(&store, "b").await.unwrap_err(), READ_ONLY_MESSAGE);
    assert_says(&count(&store).await.unwrap_err(), READ_ONLY_MESSAGE);

    standby.promote();
    start(&store, "b").await.unwrap();
    assert_eq!(count(&store).await.unwrap(), 2);
}

#[tokio::test]
#[ignore = "needs PostgreSQL; run scripts/test"]
async fn a_former_primary_is_not_used_after_a_commit_on_the_new_one() {
    let primary = Server::start();
    let proxy = Proxy::to(&primary.place).await;
    let backend = proxy.place.backend().await;
    run_transaction(&backend, &[], inserting([])).await.unwrap().unwrap();
    let standby = primary.start_standby();
    standby.promote();

    // The former primary still accepts writes, and has the connections for reads and for transactions.
    proxy.set_target(&standby.place);
    commit(&backend, inserting([row(1)])).await.unwrap();
    assert_eq!(backend.lanes().await.unwrap().len(), 1);
    run_transaction(&backend, &[], inserting([row(2)])).await.unwrap().unwrap();

    proxy.set_target(&primary.place);
    proxy.close_connections();
    assert_says(&backend.lanes().await.unwrap_err(), "the server is a former primary");
    for _ in 0..2 {
        assert!(matches!(commit(&backend, inserting([row(3)])).await, Err(StoreError::Unavailable(_))));
    }
    assert_eq!(primary.place.number("SELECT count(*) FROM {schema}.instances").await, 0);
    assert_eq!(standby.place.number("SELECT count(*) FROM {schema}.instances").await, 2);
}

#[tokio::test]
#[ignore = "needs PostgreSQL; run scripts/test"]
async fn behind_pgbouncer_server_connections_to_a_standby_are_evicted() {
    let primary = Server::start();
    let direct_store = primary.place.store().await;
    let standby = primary.start_standby();
    standby.connect_as_superuser().run("SELECT pg_wal_replay_pause()").await;
    start(&direct_store, "a").await.unwrap();

    // PgBouncer gets three server connections to the standby, and its later ones reach the primary.
    let proxy = Proxy::to(&standby.place).await;
    let pooled = primary.redirect_pgbouncer(&proxy.place);
    let mut clients = [pooled.connect().await, pooled.connect().await, pooled.connect().await];
    for sql in ["BEGIN", "COMMIT"] {
        for client in &mut clients {
            pooled.run_on(client, sql).await;
        }
    }
    proxy.set_target(&primary.place);
    assert_says(&pooled.refusal().await, READ_ONLY_MESSAGE);
    let store = retry_request(async || open(&pooled.url(), StoreOptions::default()).await).await;
    for _ in 0..10 {
        assert_eq!(retry_request(async || count(&store).await).await, 1);
    }
}
