//! Commands, for one instance and for many.

use dormouse::Status;
use dormouse::store::{AttemptError, Registration};
use serde_json::json;

use super::server::{Ask, Server, eventually};
use crate::run::assert_has;
use crate::shop::{REVIEW, Shop};

#[tokio::test(flavor = "multi_thread")]
async fn each_command_takes_effect_and_is_in_the_history_with_who_and_why() {
    let shop = Shop::open().await;
    let server = Server::start(&shop).await;
    for id in ["a", "b"] {
        shop.client.start(REVIEW, id, ()).await.unwrap();
    }
    let done = server.api("POST /instances/a/suspend").with(json!({"reason": "fraud check"})).gives(200).await;
    assert_eq!(done.json(), json!({"id": "a", "command": "suspend", "outcome": "done"}));
    assert_eq!(server.get("/instances/a").await["reason"], "fraud check");
    assert_has(&server.get("/instances/a/history").await.to_string(), "by api@127.0.0.1: fraud check");

    server.api("POST /instances/a/resume").gives(200).await;
    shop.until(2, Status::Idle).await;
    server.api("POST /instances/a/cancel").gives(200).await;
    assert_eq!(server.get("/instances/a/result?wait=1m").await["status"], "cancelled");
    server.api("POST /instances/a/terminate").refuses(409, "already ended").await;
    server.api("POST /instances/b/terminate").with(json!({"no_wait": true})).gives(202).await;
    assert_eq!(server.get("/instances/b/result?wait=1m").await["status"], "terminated");
    server.api("DELETE /instances/a").gives(200).await;
    server.api("DELETE /instances/a").refuses(404, "no instance").await;

    server.api("PUT /retention").with(json!({"period": "30d"})).gives(200).await;
    assert_eq!(server.get("/retention").await, shop.run("retention").json().await);
    assert_eq!(server.get("/retention").await["seconds"], 30 * 86_400);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_bulk_command_reaches_exactly_its_instances_and_sums_up_refusals() {
    let shop = Shop::open().await;
    let server = Server::start(&shop).await;
    shop.take_orders(30).await;
    shop.until(30, Status::Suspended).await;
    shop.mend_gateway();
    let resume = |error: &str, dry_run: bool| {
        let order = json!({"command": "resume", "group": {"step": "charge", "error": error}, "dry_run": dry_run});
        server.api("POST /bulk?status=suspended&wait=1m").with(order).gives(200)
    };
    assert_eq!(resume("gateway said 503", true).await.json(), json!({"total": 27}));
    assert_eq!(resume("gateway said 50", false).await.json()["done"], 0);
    assert_eq!(shop.count(Status::Suspended).await, 30);
    assert_eq!(resume("gateway said 503", false).await.json()["done"], 27);
    shop.until(27, Status::Succeeded).await;

    let order = json!({"command": "terminate", "ids": ["order-1", "order-10", "order-10", "nobody"]});
    let report = server.api("POST /bulk?wait=1m").with(order).gives(200).await.json();
    assert_eq!((&report["state"], &report["done"]), (&json!("finished"), &json!(1)));
    assert_eq!(report["causes"], json!({"not_found": 1, "completed": 1}));
    assert_eq!(shop.count(Status::Suspended).await, 2);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_slow_bulk_command_outlives_its_request_and_can_be_stopped() {
    let shop = Shop::closed().await;
    let server = Server::start(&shop).await;
    shop.take_orders(20).await;
    let begin = || server.api("POST /bulk?workflow=order").with(json!({"command": "delete", "rate": "1/h"}));
    for left in (12..20).rev() {
        begin().gives(202).await;
        shop.until(left, Status::Executing).await;
    }
    begin().refuses(503, "8 bulk commands").await;

    let path = format!("/bulk/{}", server.get("/bulk").await["items"][0]["id"].as_str().unwrap());
    assert_eq!(server.get(&path).await["state"], "running");
    server.api(&format!("DELETE {path}")).gives(200).await;
    let stopped = server.get(&format!("{path}?wait=1m")).await;
    assert_eq!((&stopped["state"], &stopped["done"], &stopped["total"]), (&json!("stopped"), &json!(1), &json!(13)));
    begin().gives(202).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_stuck_step_is_answered_by_hand_and_a_failed_instance_is_forked() {
    let shop = Shop::open().await;
    let server = Server::start(&shop).await;
    shop.take_orders(2).await;
    shop.until(2, Status::Suspended).await;
    let resolved = server.api("POST /instances/order-1/resolve").with(json!({"result": 99})).gives(200).await;
    assert_eq!(resolved.json(), json!({"id": "order-1", "step": "charge"}));
    assert_eq!(server.get("/instances/order-1/result?wait=1m").await["output"], 99);
    server.api("POST /instances/order-1/resolve").with(json!({"result": null})).refuses(409, "not suspended").await;

    server.api("POST /instances/order-2/resolve").with(json!({"fail": "stolen card"})).gives(200).await;
    assert_eq!(server.get("/instances/order-2/result?wait=1m").await["status"], "failed");
    shop.mend_gateway();
    let fork =
        || server.api("POST /instances/order-2/fork").header("idempotency-key", "k").with(json!({"from": "charge"}));
    let id = fork().gives(201).await.json()["id"].as_str().unwrap().to_owned();
    assert_eq!(server.get(&format!("/instances/{id}/result?wait=1m")).await["output"], 2);
    fork().refuses(409, &id).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn commands_that_wait_and_those_that_have_failed_are_listed_in_pages() {
    let shop = Shop::closed().await;
    shop.take_orders(2).await;
    // A holder that nobody can reach.
    let (instances, control) = (shop.store.instances(), shop.store.control());
    let holder = instances.register(Registration::new(Vec::new(), |_| {})).await.unwrap();
    for id in ["order-1", "order-2"] {
        instances.load(holder.id(), &id.into()).await.unwrap();
    }
    let server = Server::start(&shop).await;
    for id in ["order-1", "order-2"] {
        let suspend = server.api(&format!("POST /instances/{id}/suspend"));
        suspend.with(json!({"no_wait": true, "reason": "a fraud check"})).gives(202).await;
    }
    let both_pages = async |path: &str| {
        let first = server.get(&format!("{path}?limit=1")).await;
        let second = server.get(&format!("{path}?limit=1&cursor={}", first["next_cursor"].as_str().unwrap())).await;
        assert_eq!(second["next_cursor"], json!(null));
        [first["items"][0].clone(), second["items"][0].clone()]
    };
    assert_eq!(both_pages("/queue").await[..], shop.run("queue").json_lines().await);
    assert_has(&server.page("/commands").await, "a fraud check");
    assert_has(&server.page("/metrics").await, "dormouse_command_queue_depth 2");

    let fail = async || {
        for command in control.fetch(&[holder.id()]).await.unwrap() {
            control.report(command.lock, Err(AttemptError::new("unreachable", "it is frozen"))).await.unwrap();
        }
        (control.errors(None, 9).await.unwrap().len() == 2).then_some(())
    };
    eventually("both have failed", fail).await;
    assert_eq!(both_pages("/errors").await[..], shop.run("errors").json_lines().await);
    assert_has(&server.page("/commands").await, "it is frozen");
    assert_has(&server.page("/").await, "Some commands failed every attempt");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_damaged_instance_has_a_page_and_can_be_deleted() {
    let shop = Shop::closed().await;
    shop.take_orders(1).await;
    let file = dormouse::sqlite::rusqlite::Connection::open(&shop.url).unwrap();
    file.execute("UPDATE dormouse_instances SET detail = x'01ff'", []).unwrap();
    let server = Server::start(&shop).await;
    let page = server.page("/instances/order-1").await;
    assert!(page.contains("damaged") && page.contains("data-open=\"delete\""));
    server.api("DELETE /instances/order-1").gives(200).await;
}
