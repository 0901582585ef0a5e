//! Lost replies, silent networks and crashed servers.

use dormouse_store::StoreError;
use dormouse_store::backend::Backend;

use crate::place::Place;
use crate::proxy::Proxy;
use crate::samples::{assert_says, commit, count, inserting, keys, order, row, signal, soon, start, updating};
use crate::server::Server;

#[tokio::test]
#[ignore = "needs PostgreSQL; run scripts/test"]
async fn a_request_whose_reply_was_cut_off_is_applied_once_when_sent_again() {
    let place = Place::new();
    let proxy = Proxy::to(&place).await;
    let (store, witness) = (proxy.place.store().await, place.store().await);

    let request = order(&store, "a");
    proxy.cut_next_write();
    assert!(matches!(store.instances().create(request.clone()).await, Err(StoreError::Unavailable(_))));
    assert_eq!(count(&witness).await.unwrap(), 1);
    let uid = store.instances().create(request).await.unwrap().uid;
    assert_eq!(count(&witness).await.unwrap(), 1);

    let request = signal(&store, "a");
    proxy.cut_next_write();
    assert!(matches!(store.instances().signal(request.clone()).await, Err(StoreError::Unavailable(_))));
    assert_eq!(witness.instances().read_inbox(uid, 0).await.unwrap().len(), 1);
    store.instances().signal(request).await.unwrap();
    assert_eq!(witness.instances().read_inbox(uid, 0).await.unwrap().len(), 1);
    place.destroy().await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL; run scripts/test"]
async fn a_silent_connection_times_out_and_is_replaced() {
    let place = Place::new();
    let proxy = Proxy::to(&place).await;
    let backend = proxy.place.with("reply_timeout", "2").with("connect_timeout", "2").backend().await;
    assert_eq!(backend.lanes().await.unwrap(), []);

    let transaction = backend.begin().await.unwrap();
    proxy.silence_old_connections();
    let (written, lanes) = soon(async { tokio::join!(transaction.commit(inserting([row(1)])), backend.lanes()) }).await;
    assert_says(&written.unwrap_err(), "the store is unavailable: no answer within 2.0s");
    assert_eq!(lanes.expect("a read is tried again"), []);
    commit(&backend, inserting([row(1)])).await.unwrap();

    proxy.silence_all_connections();
    assert!(matches!(soon(backend.lanes()).await, Err(StoreError::Unavailable(_))));
    place.destroy().await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL; run scripts/test"]
async fn a_crash_loses_no_commit_even_if_the_servers_default_is_not_to_sync() {
    // Left to itself, this server writes its log only every ten seconds.
    let server = Server::with("synchronous_commit = off\nwal_writer_delay = 10s\nautovacuum = off");
    let backend = server.place.backend().await;
    commit(&backend, inserting([row(1)])).await.unwrap();
    server.crash();
    assert!(matches!(commit(&backend, inserting([row(2)])).await, Err(StoreError::Unavailable(_))));
    server.restart();

    let mut transaction = backend.begin().await.unwrap();
    assert_eq!(transaction.lock(&keys([1, 2])).await.unwrap().rows, [row(1)]);
    transaction.commit(updating([row(1)])).await.unwrap();
    server.crash();
    server.restart();
    assert_eq!(server.place.number("SELECT revision FROM {schema}.instances").await, 2);
}

#[tokio::test]
#[ignore = "needs PostgreSQL; run scripts/test"]
async fn connections_that_were_closed_while_they_rested_fail_no_request() {
    let place = Place::new();
    let store = place.with("application_name", &place.schema).store().await;
    start(&store, "a").await.unwrap();
    assert_eq!(count(&store).await.unwrap(), 1);

    let connections = "FROM pg_stat_activity WHERE application_name = '{schema}'";
    let rested = format!("SELECT (max(state_change) < now() - interval '1.5s')::int::bigint {connections}");
    place.until_some(&rested).await;
    assert!(place.number(&format!("SELECT count(pg_terminate_backend(pid)) {connections}")).await >= 2);
    place.until_some(&format!("SELECT (count(*) = 0)::int::bigint {connections}")).await;

    start(&store, "b").await.unwrap();
    assert_eq!(count(&store).await.unwrap(), 2);
    store.close().await;
    place.until_some(&format!("SELECT (count(*) = 0)::int::bigint {connections}")).await;
    place.destroy().await;
}
