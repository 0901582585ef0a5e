//! What a commit sends, and what it stores.

use std::time::Duration;

use dormouse_store::backend::{Backend, Entry, Key, Row};
use dormouse_store::{Bytes, Filter, OwnerId, StoreError, Timestamp};

use crate::place::{PGBOUNCER, POSTGRES, Place};
use crate::proxy::Proxy;
use crate::samples::{changes, commit, inserting, keys, read, row, start, updating, wanted};
use crate::server::Server;

#[tokio::test]
#[ignore = "needs PostgreSQL; run scripts/test"]
async fn a_batch_is_one_statement_and_a_lock_is_one_more_round_trip() {
    for server in [POSTGRES, PGBOUNCER] {
        let place = Place::on(server);
        let proxy = Proxy::to(&place).await;
        let backend = proxy.place.backend().await;

        let mut transaction = backend.begin().await.unwrap();
        proxy.take_traffic();
        transaction.set_lock_timeout(Duration::from_secs(1));
        transaction.commit(inserting((1..=500).map(row))).await.unwrap();
        let (round_trip_count, queries) = proxy.take_traffic();
        assert_eq!((round_trip_count, queries.len()), (1, 1));
        assert!(!queries[0].contains("order-"), "a value is in the SQL text: {queries:?}");

        let (mut transaction, mut requested) = (backend.begin().await.unwrap(), keys(1..=500));
        requested.entries.push(Bytes::from_static(b"key"));
        proxy.take_traffic();
        transaction.set_lock_timeout(Duration::from_secs(1));
        let locked = transaction.lock(&requested).await.unwrap();
        transaction.commit(updating(locked.rows)).await.unwrap();
        assert_eq!(proxy.take_traffic().0, 2);
        assert_eq!(place.number("SELECT count(*) FROM {schema}.instances WHERE revision = 2").await, 500);

        backend.lanes().await.unwrap();
        assert_eq!(proxy.take_traffic().0, 1);
        place.destroy().await;
    }
}

/// Every string of up to three of the characters that mean something to SQL or to an array's literal, and some more.
fn awkward_texts() -> Vec<String> {
    let parts = ["", "'", "\"", "\\", ",", "{", "}", " ", "$", "é", "x"];
    let mut texts =
        Vec::from_iter(parts.iter().flat_map(|a| parts.map(|b| parts.map(|c| format!("{a}{b}{c}")))).flatten());
    texts.extend(
        ["NULL", "null", "\\x00", "\\000", "$1$", "{schema}", "--", "/*", "a\nb\t\u{1f}", "🐭"].map(Into::into),
    );
    texts.push("\\'); SELECT 1 / 0; --".into());
    texts.sort();
    texts.dedup();
    texts
}

fn row_of(key: i64, text: &str) -> Row {
    Row {
        id: text.into(),
        workflow: text.into(),
        parent: Some(text.into()),
        holder: Some(OwnerId(key)),
        lane: Some(text.into()),
        site: text.into(),
        application: text.into(),
        machine: Some(text.into()),
        step: Some(text.into()),
        error: Some(text.into()),
        updated_at: Timestamp::MAX,
        detail: Bytes::copy_from_slice(text.as_bytes()),
        ..row(key)
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL; run scripts/test"]
async fn any_value_comes_back_exact_however_the_server_reads_strings() {
    let texts = awkward_texts();
    let rows = Vec::from_iter((i64::MIN..).zip(&texts).map(|(key, text)| row_of(key, text)));
    let every_byte = Entry { key: Bytes::from_iter(0..=255), value: Bytes::from_iter((0..=255).cycle().take(5000)) };
    for conforming in ["on", "off"] {
        let place = Place::new().setting("standard_conforming_strings", conforming);
        let place = place.setting("backslash_quote", conforming).setting("bytea_output", "escape");
        let backend = place.backend().await;
        let mut batch = inserting(rows.clone());
        batch.put_entries.push(every_byte.clone());
        commit(&backend, batch).await.unwrap();
        commit(&backend, updating(rows.clone())).await.unwrap();

        let everything = wanted(|wanted| {
            wanted.ids.extend(texts.iter().map(Into::into));
            wanted.entries.push(every_byte.key.clone());
        });
        let locked = read(&backend, &everything).await;
        assert_eq!(locked.rows, Vec::from_iter(rows.iter().map(|row| Row { revision: 2, ..row.clone() })));
        assert_eq!(locked.entries, std::slice::from_ref(&every_byte));

        // A query's values stand alone, not in arrays.
        let filter = Filter::default().ids(&texts);
        let counted = place.store().await.query().count(&filter, &[]).await.unwrap();
        assert_eq!(counted[0].count, texts.len() as u64);
        place.destroy().await;
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL; run scripts/test"]
async fn a_conflict_of_any_kind_undoes_the_whole_batch() {
    let place = Place::new();
    let backend = place.backend().await;
    let entry = Entry { key: Bytes::from_static(b"key"), value: Bytes::new() };
    let mut first = inserting([row(1), row(2), row(3)]);
    first.insert_entries.push(entry.clone());
    commit(&backend, first).await.unwrap();

    for conflict in [
        updating([row(1), Row { revision: 2, ..row(2) }]),
        updating([row(1), row(9)]),
        inserting([Row { id: "new".into(), ..row(1) }]),
        inserting([Row { key: Key(9), ..row(1) }]),
        changes(|changes| changes.insert_entries.push(entry)),
    ] {
        for locks_first in [false, true] {
            let (mut transaction, mut batch) = (backend.begin().await.unwrap(), conflict.clone());
            if locks_first {
                transaction.lock(&keys([3])).await.unwrap();
            }
            batch.delete_rows.push(Key(3));
            assert!(matches!(transaction.commit(batch).await, Err(StoreError::Conflict)), "{conflict:?}");
            assert_eq!(read(&backend, &keys(1..=9)).await.rows, [row(1), row(2), row(3)]);
        }
    }
    place.destroy().await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL; run scripts/test"]
async fn starting_an_id_that_exists_puts_nothing_in_the_servers_log() {
    let server = Server::start();
    let store = server.place.store().await;
    start(&store, "a").await.unwrap();
    assert!(matches!(start(&store, "a").await, Err(StoreError::AlreadyExists(_))));
    assert!(!server.log().contains("STATEMENT"), "{}", server.log());
}

#[tokio::test]
#[ignore = "needs PostgreSQL; run scripts/test"]
async fn updates_that_move_no_row_add_nothing_to_the_indexes() {
    // Elsewhere, another test's snapshot could keep the old versions on their pages.
    let server = Server::with("autovacuum = off");
    let backend = server.place.backend().await;
    let rows = |revision| (1..=1000).map(move |key| Row { revision, detail: vec![0; 300].into(), ..row(key) });
    commit(&backend, inserting(rows(1))).await.unwrap();
    for revision in 1..=3 {
        commit(&backend, updating(rows(revision))).await.unwrap();
    }
    // A connection reports its statistics at the latest when it closes.
    backend.close().await;
    let table = "FROM pg_stat_user_tables WHERE relname = 'instances'";
    server.place.until_some(&format!("SELECT n_tup_upd / 3000 {table}")).await;
    assert_eq!(server.place.number(&format!("SELECT n_tup_hot_upd {table}")).await, 3000);
}
