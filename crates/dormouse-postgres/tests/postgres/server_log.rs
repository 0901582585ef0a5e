//! What reaches the server's log under its default settings.

use std::time::Duration;

use dormouse_store::backend::{Backend, Changes, Entry, Key, Row};
use dormouse_store::{Bytes, StoreError};
use futures::join;

use crate::samples::{changes, commit, inserting, keys, row, updating};
use crate::server::Server;
use crate::transactions::run_transaction;

const SECRET: &str = "s3cret";
const SECRET_IN_HEX: &str = "733363726574";

fn build_secret_row(key: i64) -> Row {
    Row { id: format!("{SECRET}-{key}").into(), error: Some(SECRET.into()), detail: SECRET.into(), ..row(key) }
}

fn build_entry_insert() -> Changes {
    changes(|batch| batch.insert_entries.push(Entry { key: Bytes::from(SECRET), value: Bytes::from(SECRET) }))
}

#[tokio::test]
#[ignore = "needs PostgreSQL; run scripts/test"]
async fn no_value_reaches_the_log_when_a_statement_fails() {
    let server = Server::start();
    let (database, backend) = (&server.place, server.place.backend().await);
    commit(&backend, inserting([1, 2, 3].map(build_secret_row))).await.unwrap();
    commit(&backend, build_entry_insert()).await.unwrap();
    let write_locked = async |batch, lock_timeout| {
        let mut transaction = backend.begin().await?;
        transaction.set_lock_timeout(lock_timeout);
        transaction.lock(&keys([1])).await?;
        transaction.commit(batch).await
    };
    let long_timeout = Duration::from_secs(60);

    for conflict in [
        inserting([Row { key: Key(9), ..build_secret_row(1) }]),
        updating([Row { revision: 7, ..build_secret_row(1) }]),
        build_entry_insert(),
    ] {
        assert!(matches!(commit(&backend, conflict.clone()).await, Err(StoreError::Conflict)));
        assert!(matches!(write_locked(conflict, long_timeout).await, Err(StoreError::Conflict)));
    }
    let with_nul = inserting([Row { site: format!("{SECRET}\0").into(), ..build_secret_row(9) }]);
    assert!(matches!(commit(&backend, with_nul).await, Err(StoreError::Storage(_))));

    // The foreign transaction does not check for a deadlock, so the store's is the one that is rolled back.
    let mut foreign = server.connect_as_superuser().connect().await;
    let lock_second = "SET deadlock_timeout = '1h'; BEGIN; SELECT FROM {schema}.instances WHERE key = 2 FOR UPDATE";
    database.run_on(&mut foreign, lock_second).await;
    let mut transaction = backend.begin().await.unwrap();
    transaction.lock(&keys([1])).await.unwrap();
    join!(database.run_on(&mut foreign, "SELECT FROM {schema}.instances WHERE key = 1 FOR SHARE"), async {
        database.until_some("SELECT count(*) FROM pg_locks WHERE NOT granted").await;
        assert!(matches!(transaction.commit(updating([build_secret_row(2)])).await, Err(StoreError::Conflict)));
    });

    let mut transaction = backend.begin().await.unwrap();
    transaction.set_lock_timeout(Duration::from_millis(10));
    transaction.lock(&keys([3])).await.unwrap();
    assert!(matches!(transaction.commit(updating([build_secret_row(2)])).await, Err(StoreError::LockTimeout)));
    database.run_on(&mut foreign, "ROLLBACK; UPDATE {schema}.dormouse_schema SET oldest_code = 9").await;

    let result = run_transaction(&backend, &["SELECT"], inserting([build_secret_row(9)])).await;
    assert!(matches!(result, Err(StoreError::SchemaTooNew { .. })), "{result:?}");

    let log = server.log();
    for expected in ["key or id exists", "that key exists", "0x00", "deadlock detected", "lock timeout", "newer"] {
        assert!(log.contains(expected), "`{expected}` is not in: {log}");
    }
    assert!(!log.contains(SECRET) && !log.contains(SECRET_IN_HEX), "{log}");
}
