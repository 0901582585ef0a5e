//! Waits for a foreign transaction's locks.

use std::time::{Duration, Instant};

use dormouse_postgres::PostgresBackend;
use dormouse_store::backend::{Backend, Changes, Due, Entry, IntakeHead, IntakeSummary, Row, Wanted};
use dormouse_store::{Bytes, Result, StoreError, Timestamp};
use futures::join;

use crate::place::{PGBOUNCER, POSTGRES, Place};
use crate::proxy::Proxy;
use crate::samples::{changes, commit, inserting, keys, read, row, soon, updating, wanted};
use crate::server::Server;

const SHORT_TIMEOUT: Duration = Duration::from_millis(10);
const LOCK_ROW: &str = "SELECT FROM {schema}.instances WHERE key = 1 FOR UPDATE";

fn build_entry(key: &'static [u8]) -> Entry {
    Entry { key: Bytes::from_static(key), value: Bytes::new() }
}

/// Locks `requested`, if any, and commits `batch`, both with a short lock timeout.
async fn write_with_timeout(backend: &PostgresBackend, requested: Option<&Wanted>, batch: Changes) -> Result<()> {
    let mut transaction = backend.begin().await?;
    transaction.set_lock_timeout(SHORT_TIMEOUT);
    if let Some(requested) = requested {
        transaction.lock(requested).await?;
    }
    transaction.commit(batch).await
}

/// Returns the SQL of a foreign transaction, what a write locks, and what it commits. Each write is blocked.
fn list_blocked_writes(intake_row: IntakeSummary) -> Vec<(&'static str, Option<Wanted>, Changes)> {
    let due = Due { lane: "orders".into(), since: Timestamp::MIN, until: Timestamp::MAX, limit: 1 };
    let head = IntakeHead {
        rows: 1,
        last_number: intake_row.number,
        instance_hashes: vec![intake_row.instance_hash],
        field_bytes: 100,
    };
    let lock_only = |foreign_sql, requested| (foreign_sql, Some(requested), inserting([row(9)]));
    let mut writes = vec![
        lock_only(LOCK_ROW, keys([1, 2])),
        lock_only("LOCK {schema}.instances", keys([1])),
        lock_only("LOCK {schema}.instances", wanted(|it| it.due.push(due))),
        lock_only("SELECT FROM {schema}.entries FOR UPDATE", wanted(|it| it.entries.push(build_entry(b"a").key))),
        lock_only("LOCK {schema}.intake IN EXCLUSIVE MODE", wanted(|it| it.intake = Some(head))),
    ];
    for (foreign_sql, batch) in [
        (LOCK_ROW, updating([row(1)])),
        ("LOCK {schema}.instances IN SHARE MODE", inserting([row(9)])),
        ("LOCK {schema}.dormouse_schema", inserting([row(9)])),
        ("INSERT INTO {schema}.entries VALUES ('b', '')", changes(|it| it.insert_entries.push(build_entry(b"b")))),
        ("LOCK {schema}.attributes", changes(|it| it.sweep_attributes.push(row(1).key))),
        ("LOCK {schema}.intake", changes(|it| it.take_intake.push(1))),
    ] {
        writes.extend([(foreign_sql, None, batch.clone()), (foreign_sql, Some(keys([2])), batch)]);
    }
    writes
}

/// Returns the intake row among them.
async fn insert_samples(database: &Place, backend: &PostgresBackend) -> IntakeSummary {
    let mut batch = inserting([row(1), row(2)]);
    batch.insert_entries.push(build_entry(b"a"));
    commit(backend, batch).await.unwrap();
    database.run("INSERT INTO {schema}.intake (instance) VALUES ('a')").await;
    backend.list_intake(1, &[]).await.unwrap()[0]
}

#[tokio::test]
#[ignore = "needs PostgreSQL; run scripts/test"]
async fn every_lock_wait_ends_at_the_lock_timeout_and_keeps_the_connection() {
    for server in [POSTGRES, PGBOUNCER] {
        let database = Place::on(server);
        let intake_row = insert_samples(&database, &database.backend().await).await;
        let (proxy, mut foreign) = (Proxy::to(&database).await, database.connect().await);
        for (foreign_sql, requested, batch) in list_blocked_writes(intake_row) {
            let backend = proxy.place.backend().await;
            read(&backend, &keys([2])).await;
            let connection_count = proxy.count_connections();
            database.run_on(&mut foreign, &format!("BEGIN; {foreign_sql}")).await;
            // A handle's first lock timeout is raised as an error, and later ones are returned.
            for _ in 0..2 {
                let start = Instant::now();
                let result = write_with_timeout(&backend, requested.as_ref(), batch.clone()).await;
                assert!(matches!(result, Err(StoreError::LockTimeout)), "{foreign_sql}: {result:?}");
                assert!((SHORT_TIMEOUT..Duration::from_secs(3)).contains(&start.elapsed()), "{foreign_sql}");
            }
            database.run_on(&mut foreign, "ROLLBACK; SELECT FROM {schema}.instances FOR UPDATE NOWAIT").await;
            assert_eq!(read(&backend, &keys(1..=9)).await.rows, [row(1), row(2)]);
            assert_eq!(proxy.count_connections(), connection_count, "{foreign_sql}");
        }
        database.destroy().await;
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL; run scripts/test"]
async fn repeated_lock_timeouts_are_logged_once() {
    let server = Server::start();
    let (database, backend) = (&server.place, server.place.backend().await);
    let intake_row = insert_samples(database, &backend).await;
    let mut foreign = database.connect().await;
    for (foreign_sql, requested, batch) in list_blocked_writes(intake_row) {
        database.run_on(&mut foreign, &format!("BEGIN; {foreign_sql}")).await;
        let result = write_with_timeout(&backend, requested.as_ref(), batch).await;
        assert!(matches!(result, Err(StoreError::LockTimeout)), "{foreign_sql}: {result:?}");
        database.run_on(&mut foreign, "ROLLBACK").await;
    }
    assert_eq!(server.log().matches("ERROR").count(), 1, "{}", server.log());
    write_with_timeout(&backend, Some(&keys([1])), updating([row(1)])).await.unwrap();
    assert_eq!(database.number("SELECT revision FROM {schema}.instances WHERE key = 1").await, 2);
}

#[tokio::test]
#[ignore = "needs PostgreSQL; run scripts/test"]
async fn a_zero_lock_timeout_is_not_unlimited_and_the_next_transaction_has_the_default() {
    let database = Place::new();
    let (backend, mut foreign) = (database.backend().await, database.connect().await);
    insert_samples(&database, &backend).await;
    database.run_on(&mut foreign, &format!("BEGIN; {LOCK_ROW}")).await;

    let mut transaction = backend.begin().await.unwrap();
    transaction.lock(&keys([2])).await.unwrap();
    transaction.set_lock_timeout(Duration::ZERO);
    assert!(matches!(transaction.lock(&keys([1])).await, Err(StoreError::LockTimeout)));
    // Its lock on the other row is gone, so it must not commit.
    assert!(matches!(transaction.commit(updating([row(2)])).await, Err(StoreError::LockTimeout)));

    let start = Instant::now();
    assert!(matches!(commit(&backend, updating([row(1)])).await, Err(StoreError::LockTimeout)));
    assert!(start.elapsed() >= Duration::from_secs(4));
    drop(foreign);
    database.destroy().await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL; run scripts/test"]
async fn a_writer_that_stalls_in_the_middle_of_a_statement_loses_its_locks() {
    let stall_writer = async |server, detail_length: usize, allowed_seconds| {
        let database = Place::on(server);
        let proxy = Proxy::to(&database).await;
        let (stalled, other) = (proxy.place.with("reply_timeout", "60").backend().await, database.backend().await);
        commit(&other, inserting([row(1)])).await.unwrap();
        let mut transaction = stalled.begin().await.unwrap();
        transaction.lock(&keys([1])).await.unwrap();
        proxy.stall_next_write();

        let start = Instant::now();
        let batch = updating([Row { detail: vec![0; detail_length].into(), ..row(1) }]);
        let (result, ()) = join!(
            transaction.commit(batch),
            soon(async { while write_with_timeout(&other, Some(&keys([1])), updating([row(1)])).await.is_err() {} })
        );
        assert!(matches!(result, Err(StoreError::Unavailable(_))), "{result:?}");
        assert!(start.elapsed() >= Duration::from_secs(allowed_seconds));
        database.destroy().await;
    };
    join!(stall_writer(POSTGRES, 0, 3), stall_writer(PGBOUNCER, 0, 3), stall_writer(POSTGRES, 4 << 20, 7));
}
