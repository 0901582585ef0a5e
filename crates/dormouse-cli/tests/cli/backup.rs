//! `backup`.

use std::path::Path;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use dormouse::sqlite::rusqlite::Connection;
use dormouse::{Filter, Status, millis};
use futures::future::{join_all, try_join_all};

use crate::run::{DEADLINE, dormouse};
use crate::shop::{ORDER, Shop};

#[tokio::test(flavor = "multi_thread")]
async fn a_backup_under_load_has_all_that_was_acknowledged_and_its_instances_finish() {
    let (shop, next) = (Shop::open().await, AtomicU32::new(0));
    shop.mend_gateway();
    let order = async || {
        let total = next.fetch_add(1, SeqCst);
        let order = shop.client.start(ORDER, format!("order-{total}"), total).attribute("total", total).await;
        order.unwrap().result().await.unwrap();
    };
    join_all((0..200).map(|_| order())).await;
    let load = join_all((0..8).map(|_| async {
        loop {
            order().await;
        }
    }));
    let path = format!("{}.backup", shop.url);
    // A backup this small is quick, so they are made until one has had the load going on around it.
    let backups = async {
        loop {
            let before = next.load(SeqCst);
            assert_eq!(shop.run("backup").arg(&path).ok().await, format!("backed up to {path}\n"));
            if next.load(SeqCst) > before.max(208) {
                break;
            }
            std::fs::remove_file(&path).unwrap();
        }
    };
    tokio::select! {
        _ = load => unreachable!(),
        made = tokio::time::timeout(DEADLINE, backups) => made.unwrap(),
    }
    assert!(!Path::new(&format!("{path}.partial")).exists());

    // The first shop's host is not in this file's folder of owners, so its lease has to lapse.
    let restored = Shop::open_at(Some(path)).await;
    restored.mend_gateway();
    let count = restored.client.count(&Filter::default()).await.unwrap();
    assert_eq!(restored.client.count(&Filter::default().attribute("total>=0".parse().unwrap())).await.unwrap(), count);
    let results = (0..200).map(async |total| restored.client.handle(ORDER, format!("order-{total}")).result().await);
    assert_eq!(try_join_all(results).await.unwrap(), Vec::from_iter(0..200));
    restored.run("resume --status suspended --yes").exits(0).await;
    restored.until(count, Status::Succeeded).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_backup_replaces_nothing() {
    let shop = Shop::closed().await;
    let taken = shop.file("taken.db", "precious");
    shop.run("backup").arg(&taken).fails(1, "exists; give the path of a new file").await;
    assert_eq!(std::fs::read(&taken).unwrap(), b"precious");
    shop.run("backup").arg(&shop.url).fails(1, "exists").await;
    shop.run("backup").arg(shop.file("old.db-wal", "log").with_extension("db")).fails(1, "old.db-wal exists").await;
    shop.run("backup").arg(taken.with_file_name("gone/a.db")).fails(1, "No such file or directory").await;
    dormouse("backup a.db").store("memory://").fails(1, "only a SQLite store").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_backup_that_is_killed_leaves_nothing_that_opens_and_can_be_made_again() {
    let shop = Shop::closed().await;
    shop.take_orders(3).await;
    let ballast = "CREATE TABLE ballast AS WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 128) \
        SELECT zeroblob(1 << 20) FROM n";
    Connection::open(&shop.url).unwrap().execute_batch(ballast).unwrap();
    let [path, partial] = ["backup", "backup.partial"].map(|suffix| format!("{}.{suffix}", shop.url));
    let size = || std::fs::metadata(&partial).map_or(0, |file| file.len());

    // On a busy machine the kill can come too late, and then it is tried again.
    let killed_halfway = async {
        while !(1..100 << 20).contains(&size()) {
            [&path, &partial].into_iter().for_each(|file| drop(std::fs::remove_file(file)));
            let (mut backup, mut turns) = (shop.run("backup").arg(&path).spawn(), tokio::time::interval(millis(1)));
            while size() == 0 && backup.try_wait().unwrap().is_none() {
                turns.tick().await;
            }
            backup.kill().await.unwrap();
        }
    };
    tokio::time::timeout(DEADLINE, killed_halfway).await.unwrap();
    assert!(!Path::new(&path).exists());
    let moved = shop.file("moved.db", std::fs::read(&partial).unwrap());
    dormouse("count").store(moved).fails(1, "cannot open the store").await;

    shop.run("backup").arg(&path).ok().await;
    assert_eq!(dormouse("count").store(&path).ok().await, "3\n");
}
