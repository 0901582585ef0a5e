//! Writers that meet.

use dormouse_store::backend::{Backend, Due, Locked};
use dormouse_store::{StoreError, Timestamp};
use futures::join;

use crate::place::{PGBOUNCER, POSTGRES, Place};
use crate::samples::{commit, inserting, keys, read, row, signal, soon, start, updating, wanted};
use crate::server::Server;

const WAITING: &str = "SELECT count(*) FROM pg_stat_activity WHERE wait_event_type = 'Lock' AND query ~ '{schema}'";

fn keys_of(locked: &Locked) -> Vec<i64> {
    locked.rows.iter().map(|row| row.key.0).collect()
}

#[tokio::test]
#[ignore = "needs PostgreSQL; run scripts/test"]
async fn claims_do_not_block_one_another() {
    let place = Place::new();
    let (first, second) = (place.backend().await, place.backend().await);
    commit(&first, inserting((1..=6).map(row))).await.unwrap();
    let claim = wanted(|wanted| {
        wanted.due.push(Due {
            lane: "orders".into(),
            since: Timestamp::MIN,
            until: Timestamp::from_micros(5),
            limit: 3,
        })
    });

    let mut open = first.begin().await.unwrap();
    let claimed = open.lock(&claim).await.unwrap();
    assert_eq!(keys_of(&claimed), [1, 2, 3]);
    assert_eq!(keys_of(&read(&second, &claim).await), [4, 5]);
    open.commit(updating(claimed.rows)).await.unwrap();
    place.destroy().await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL; run scripts/test"]
async fn rows_are_locked_in_key_order_however_they_are_named_or_stored() {
    let place = Place::new();
    let backend = place.backend().await;
    commit(&backend, inserting([row(3), row(2), row(1)])).await.unwrap();
    let mut by_key_and_id = keys([3]);
    by_key_and_id.ids = vec![row(1).id, row(2).id];

    for locks_first in [true, false] {
        let mut other = place.connect().await;
        place.run_on(&mut other, "BEGIN; SELECT FROM {schema}.instances WHERE key = 2 FOR UPDATE").await;
        let write = async {
            if locks_first {
                read(&backend, &by_key_and_id).await;
            } else {
                commit(&backend, updating((1..=3).map(row))).await.unwrap();
            }
        };
        join!(write, async {
            place.until_some(WAITING).await;
            assert_eq!(place.number("SELECT key FROM {schema}.instances ORDER BY key FOR UPDATE SKIP LOCKED").await, 3);
            drop(other);
        });
    }
    place.destroy().await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL; run scripts/test"]
async fn a_lock_that_waits_reads_what_was_committed_meanwhile() {
    let place = Place::new().setting("default_transaction_isolation", "serializable");
    let (first, second) = (place.backend().await, place.backend().await);
    commit(&first, inserting([row(1)])).await.unwrap();
    let (mut open, one) = (first.begin().await.unwrap(), keys([1]));
    open.lock(&one).await.unwrap();
    let (locked, ()) = join!(read(&second, &one), async {
        place.until_some(WAITING).await;
        open.commit(updating([row(1)])).await.unwrap();
    });
    assert_eq!(locked.rows[0].revision, 2);
    place.destroy().await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL; run scripts/test"]
async fn a_dropped_transaction_frees_its_locks_without_losing_its_connection() {
    let place = Place::new();
    let place = place.with("application_name", &place.schema);
    let backend = place.backend().await;
    commit(&backend, inserting([row(1)])).await.unwrap();
    read(&backend, &keys([1])).await;
    let rolled_back = "SELECT count(*) FROM pg_stat_activity \
        WHERE application_name = '{schema}' AND state = 'idle' AND query = 'ROLLBACK'";
    place.until_some(rolled_back).await;
    assert_eq!(place.number("SELECT key FROM {schema}.instances FOR UPDATE NOWAIT").await, 1);
    place.destroy().await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL; run scripts/test"]
async fn a_client_that_goes_silent_loses_its_locks_and_its_late_commit_is_refused() {
    let go_silent = async |server| {
        let place = Place::on(server);
        let (frozen, other) = (place.backend().await, place.backend().await);
        commit(&frozen, inserting([row(1)])).await.unwrap();
        let mut open = frozen.begin().await.unwrap();
        open.lock(&keys([1])).await.unwrap();

        assert_eq!(keys_of(&soon(read(&other, &keys([1]))).await), [1]);
        assert!(matches!(open.commit(updating([row(1)])).await, Err(StoreError::Unavailable(_))));
        assert_eq!(read(&frozen, &keys([1])).await.rows, [row(1)]);
        place.destroy().await;
    };
    join!(go_silent(POSTGRES), go_silent(PGBOUNCER));
}

#[tokio::test]
#[ignore = "needs PostgreSQL; run scripts/test"]
async fn a_deadlock_is_retried() {
    let server = Server::with("deadlock_timeout = 20ms\nlog_lock_waits = on");
    let place = &server.place;
    let store = place.store().await;
    let uid = start(&store, "a").await.unwrap();

    // The signal locks the row and is held up by `gate`, while `other`, which has the entries, asks for the row.
    let (mut gate, mut other) = (place.connect().await, place.connect().await);
    place.run_on(&mut gate, "BEGIN; LOCK {schema}.instances IN SHARE MODE").await;
    place.run_on(&mut other, "BEGIN; LOCK {schema}.entries IN SHARE MODE").await;
    let (sent, ()) = join!(store.instances().signal(signal(&store, "a")), async {
        place.until_some(WAITING).await;
        join!(place.run_on(&mut other, "SELECT FROM {schema}.instances FOR UPDATE; COMMIT"), async {
            // A waiter looks for a deadlock only once. After `other` has looked, the signal's side is the one undone.
            soon(async {
                while server.log().matches("still waiting for").count() < 2 {
                    tokio::task::yield_now().await;
                }
            })
            .await;
            drop(gate);
        });
    });
    sent.unwrap();
    assert!(server.log().contains("deadlock detected"));
    assert_eq!(store.instances().read_inbox(uid, 0).await.unwrap().len(), 1);
}
