//! Events, schedules and step queues.

use dormouse::{Ctx, Event, Host, Workflow};
use serde_json::json;

use super::server::{Ask, Server};
use crate::run::assert_has;
use crate::shop::Shop;

#[tokio::test(flavor = "multi_thread")]
async fn an_event_that_is_published_twice_with_one_key_is_taken_once() {
    const PAYMENTS: Workflow<(), [u64; 2]> = Workflow::new("payments");
    const PAID: Event<u64> = Event::new("paid");
    let payments = async |ctx: Ctx<()>, ()| Ok([ctx.event(PAID, "ref-9").await?, ctx.event(PAID, "ref-9").await?]);
    let shop = Shop::closed().await;
    let _host = Host::builder(&shop.store, ()).register(PAYMENTS, payments).start().await.unwrap();
    let server = Server::start(&shop).await;
    for (key, cents) in [("first", 100), ("first", 100), ("second", u64::MAX)] {
        let event = json!({"name": "paid", "key": "ref-9", "data": cents, "source": "psp", "keep": "1h"});
        server.api("POST /events").header("idempotency-key", key).with(event).gives(200).await;
    }
    let answer = server.api("POST /instances?wait=1m").with(json!({"workflow": "payments"})).gives(201).await;
    assert_eq!(answer.json()["output"], json!([100, u64::MAX]));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_schedule_is_set_paused_fired_and_removed() {
    let shop = Shop::open().await;
    let server = Server::start(&shop).await;
    let yearly =
        json!({"workflow": "echo", "cron": "0 3 29 2 *", "zone": "Europe/Berlin", "input": 7, "overlap": "allow"});
    for name in ["a%2Fb", "echo"] {
        server.api(&format!("PUT /schedules/{name}")).with(yearly.clone()).gives(200).await;
    }
    assert_eq!(server.api("POST /schedules/a%2Fb/pause").gives(200).await.json()["paused"], true);
    let (first, all) = (server.get("/schedules?limit=1").await, shop.run("schedule list").json_lines().await);
    assert_eq!(first, json!({"items": [all[0]], "next_cursor": "a/b"}));
    assert_eq!(server.get("/schedules?limit=1&cursor=a/b").await, json!({"items": [all[1]], "next_cursor": null}));
    assert_has(&server.page("/schedules?limit=1").await, "cursor=a%2Fb\">More");

    let fire = || server.api("POST /schedules/a%2Fb/fire");
    fire().header("idempotency-key", "k").refuses(400, "each firing").await;
    let path = fire().gives(201).await.header("location").replace("/api/v1", "");
    assert_eq!(server.get(&format!("{path}/result?wait=1m")).await["output"], 7);
    server.api("POST /schedules/a%2Fb/resume").gives(200).await;
    assert_eq!(server.get("/schedules/a%2Fb").await["paused"], false);
    server.api("DELETE /schedules/echo").gives(200).await;
    server.api("GET /schedules/echo").refuses(404, "no schedule").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_step_queues_limits_are_changed_one_at_a_time() {
    let shop = Shop::closed().await;
    let server = Server::start(&shop).await;
    let set = async |limits| {
        let queue = server.api("PATCH /step-queues/psp").with(limits).gives(200).await.json();
        json!([queue["concurrency"], queue["rate"]])
    };
    server.api("POST /step-queues/psp/pause").refuses(404, "no step queue").await;
    assert_eq!(set(json!({"concurrency": 5})).await, json!([5, null]));
    assert_eq!(set(json!({"rate": "20/s"})).await, json!([5, "20/s"]));
    assert_eq!(set(json!({"concurrency": null})).await, json!([null, "20/s"]));
    assert_eq!(server.api("POST /step-queues/psp/pause").gives(200).await.json()["paused"], true);
    assert_eq!(server.get("/step-queues").await["items"], json!(shop.run("steps list").json_lines().await));
    assert_has(&server.page("/metrics").await, "dormouse_step_queue_waiting{queue=\"psp\"} 0");
    server.api("POST /step-queues/psp/resume").gives(200).await;
    let reset = server.api("POST /step-queues/psp/reset").gives(200).await.json();
    assert_eq!(json!([reset["paused"], reset["overruled"], reset["rate"]]), json!([false, false, null]));
}
