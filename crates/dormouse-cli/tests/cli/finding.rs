//! `list`, `count` and their filters.

use dormouse::{Status, StoreOptions};
use serde_json::json;
use tokio::io::{AsyncBufReadExt, BufReader};

use crate::run::{Printed, assert_has};
use crate::shop::{ORDER, PARENT, REFUSE, Shop};

#[tokio::test(flavor = "multi_thread")]
async fn each_filter_selects_its_instances() {
    let shop = Shop::open().await;
    shop.client.start(ORDER, "stuck", 7).attribute("total", 7).attribute("who", "o'_%").await.unwrap();
    shop.client.start(REFUSE, "percent", "100% \"sure\"".into()).attribute("total", 100).await.unwrap();
    shop.client.start(REFUSE, "plain", "100 x sure".into()).attribute("who", "o'ab").await.unwrap();
    shop.until(1, Status::Suspended).await;
    shop.until(2, Status::Failed).await;
    let between = shop.store.clock().now();
    shop.client.start(PARENT, "parent", ()).await.unwrap();
    shop.until(2, Status::Idle).await;

    let (all, machine) = ("child parent plain percent stuck", StoreOptions::default().machine);
    for (filters, ids) in [
        ("", all),
        ("--status SUSPENDED,Idle", "child parent stuck"),
        ("--status completed --status suspended", "plain percent stuck"),
        ("--workflow refuse", "plain percent"),
        ("--version 2", "parent"),
        ("--site default --application shop", all),
        ("--site other", ""),
        ("--application other", ""),
        (&format!("--machine {machine}"), all),
        ("--machine other", ""),
        ("--parent parent", "child"),
        ("--step charge", "stuck"),
        ("--error GATEWAY", "stuck"),
        ("--error 100%", "percent"),
        ("--error \"sure\"", "percent"),
        ("--error 100_", ""),
        ("--attr total>=7 --attr total<100", "stuck"),
        ("--attr total!=7", "percent"),
        ("--attr who=o'_%", "stuck"),
        (&format!("--created-after {between}"), "child parent"),
        (&format!("--created-before {between}"), "plain percent stuck"),
        (&format!("--updated-after {between} --status idle"), "child parent"),
        (&format!("--updated-before {between} --workflow review"), ""),
        ("--created-after 1h --updated-after 2001-02-03", all),
        ("--updated-before 1h", ""),
    ] {
        assert_eq!(shop.run(&format!("list --ids {filters}")).lines().await.join(" "), ids, "{filters}");
        assert_eq!(shop.run(&format!("count {filters}")).json().await, ids.split_whitespace().count(), "{filters}");
    }

    let groups = shop.run("count --status idle --parent parent --group-by Version,parent,error,parent").json().await;
    assert_eq!(groups, json!({"version": 1, "parent": "parent", "error": null, "count": 1}));
    assert_eq!(
        shop.run("count --status failed --group-by workflow").lines().await,
        ["COUNT  WORKFLOW", "2      refuse"]
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_pipe_gets_every_match_unless_there_is_a_limit() {
    let shop = Shop::closed().await;
    shop.take_orders(2500).await;

    let listed = shop.run("list").json_lines().await;
    assert_eq!(listed.len(), 2500);
    assert!(listed.is_sorted_by(|newer, older| newer["created_at"].as_str() >= older["created_at"].as_str()));
    let table = shop.run("list").lines().await;
    assert_eq!((table.len(), table.iter().filter(|line| line.starts_with("ID ")).count()), (2501, 1));
    assert_eq!(shop.run("list --limit 3").json_lines().await, listed[..3]);
    assert_eq!(shop.run("list --limit 0").ok().await, "");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_closed_pipe_ends_a_listing_quietly() {
    let shop = Shop::closed().await;
    // More than a pipe can hold.
    shop.take_orders(2500).await;
    for words in ["list --json", "list", "delete --workflow order --dry-run --json"] {
        let mut child = shop.run(words).spawn();
        let first = BufReader::new(child.stdout.take().unwrap()).lines().next_line().await.unwrap();
        assert!(first.is_some());
        assert_eq!(Printed::by(child, 0).await.stderr, "");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_mistyped_name_gets_a_suggestion() {
    let shop = Shop::closed().await;
    shop.run("list --status suspneded").fails(2, "did you mean `suspended`? use one of: executing, idle,").await;
    shop.run("count --group-by worklfow").fails(2, "did you mean `workflow`?").await;
    shop.run("start ordre").fails(1, "did you mean `order`?").await;
    shop.run("resum x").fails(2, "resume").await;
    for words in ["list", "count", "resume --yes"] {
        assert_has(&shop.run(words).arg("--workflow=ordre").exits(0).await.stderr, "did you mean `order`?");
    }
}
