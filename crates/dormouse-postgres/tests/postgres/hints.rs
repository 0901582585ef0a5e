//! Wake-up hints.

use std::time::Duration;

use dormouse_postgres::PostgresBackend;
use dormouse_store::backend::Backend;
use tokio::time::timeout;

use crate::place::{PGBOUNCER, Place};
use crate::samples::{commit, inserting, row, soon};

async fn write(backend: &PostgresBackend, key: i64, hint: bool) {
    let mut batch = inserting([row(key)]);
    batch.hint = hint;
    commit(backend, batch).await.unwrap();
}

async fn hears_nothing(backend: &PostgresBackend) -> bool {
    timeout(Duration::from_millis(300), backend.hint()).await.is_err()
}

#[tokio::test]
#[ignore = "needs PostgreSQL; run scripts/test"]
async fn a_handle_hears_only_the_hints_of_its_stores_other_handles() {
    let (place, elsewhere) = (Place::new(), Place::new());
    let (listener, other, stranger) = (place.backend().await, place.backend().await, elsewhere.backend().await);
    // The first stands for any that were sent before it listened.
    soon(listener.hint()).await;

    write(&listener, 1, true).await;
    write(&other, 2, false).await;
    write(&stranger, 3, true).await;
    assert!(hears_nothing(&listener).await);
    write(&other, 4, true).await;
    soon(listener.hint()).await;
    place.destroy().await;
    elsewhere.destroy().await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL; run scripts/test"]
async fn a_handle_listens_again_after_losing_its_connection() {
    let place = Place::new();
    let (listener, other) = (place.backend().await, place.backend().await);
    soon(listener.hint()).await;
    let end = "SELECT count(pg_terminate_backend(pid)) FROM pg_stat_activity WHERE query ~ '^LISTEN.*{schema}'";
    assert_eq!(place.number(end).await, 1);
    soon(listener.hint()).await;

    write(&other, 1, true).await;
    soon(listener.hint()).await;
    place.destroy().await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL; run scripts/test"]
async fn behind_pgbouncer_a_handle_sends_hints_but_leaves_no_listen_on_a_shared_connection() {
    let place = Place::new();
    let (direct, pooled) = (place.backend().await, Place { schema: place.schema.clone(), ..Place::on(PGBOUNCER) });
    let pooled = pooled.backend().await;
    soon(direct.hint()).await;
    // Had it begun to listen, it would have hinted at what it missed.
    assert!(hears_nothing(&pooled).await);
    write(&pooled, 1, true).await;
    soon(direct.hint()).await;
    place.destroy().await;
}
