//! Shortening the retention period, and ambiguous durations in arguments.

use dormouse::store::ManualClock;
use dormouse::{Client, Ctx, Host, Signal, Status, StoreOptions, Workflow, days, secs};
use serde_json::json;

use crate::run::assert_has;
use crate::shop::Shop;

/// Stores `old-1` and `old-2`, which completed 50 days ago; `recent`, which was created then and completed 5 days ago;
/// and `open`, which is as old and still idle.
pub(crate) async fn create_old_instances(shop: &Shop) {
    const WAIT: Workflow<(), ()> = Workflow::new("wait");
    const GO: Signal<()> = Signal::new("go");
    let clock = ManualClock::new(shop.store.clock().now() - days(50));
    let mut options = StoreOptions::default();
    options.clock = Some(clock.clone().into());
    let store = dormouse::open_with(&shop.url, options).await.unwrap();
    let client = Client::new(&store);
    for (new_ids, completed_ids) in
        [(&["old-1", "old-2", "recent", "open"][..], &["old-1", "old-2"][..]), (&[], &["recent"])]
    {
        let host = Host::builder(&store, ()).register(WAIT, async |ctx: Ctx<()>, ()| ctx.signal(GO).await);
        let host = host.start().await.unwrap();
        for id in new_ids {
            host.client().start(WAIT, *id, ()).await.unwrap();
        }
        for id in completed_ids {
            host.client().signal(*id, GO, ()).await.unwrap();
            client.handle(WAIT, *id).result().await.unwrap();
        }
        host.shutdown(secs(10)).await;
        clock.advance(days(45));
    }
    store.close().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_shorter_retention_period_needs_yes_and_deletes_the_instances_that_it_counted() {
    let mut shop = Shop::closed().await;
    create_old_instances(&shop).await;
    shop.run("retention 30d").fails(2, "30d would delete 2 instances that completed before").await;
    assert_has(&shop.run("retention 1d --dry-run").ok().await, "would delete 3 instances");
    assert_eq!(shop.store.instances().retention().await.unwrap(), None);

    assert_eq!(shop.run("retention 60d").json().await, json!({"seconds": 60 * 86_400, "expired_count": 0}));
    shop.run("retention 30d").fails(2, "add --yes").await;
    assert_has(&shop.run("retention 30d --yes").ok().await, "kept for 30d; that deletes 2 instances");
    for period in ["30d", "40d"] {
        assert_eq!(
            shop.run("retention").arg(period).ok().await,
            format!("completed instances are kept for {period}\n")
        );
    }

    shop.start_host().await;
    shop.until(1, Status::Succeeded).await;
    assert_eq!(shop.run("list --ids").lines().await, ["open", "recent"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn every_argument_rejects_an_ambiguous_unit() {
    let shop = Shop::closed().await;
    for arguments in [
        "retention 3M --yes",
        "wait a --timeout 3M",
        "publish a --key k --keep 3M",
        "delete --updated-before 3M --yes",
        "resume a --rate 100/M",
        "steps set psp --rate 100/3M",
        "schedule set order --every 3M",
        "schedule set order --after 3M",
    ] {
        shop.run(arguments).fails(2, "M can mean minutes or months; write m for minutes").await;
    }
    assert_eq!(shop.store.instances().retention().await.unwrap(), None);
}
