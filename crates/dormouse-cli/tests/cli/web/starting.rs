//! Starting, signalling, waiting and finding.

use std::collections::BTreeSet;

use dormouse::Status;
use dormouse::store::Registration;
use serde_json::{Value, json};

use super::server::{Ask, Server};
use crate::run::assert_has;
use crate::shop::Shop;

#[tokio::test(flavor = "multi_thread")]
async fn an_instance_is_started_signalled_and_awaited() {
    let shop = Shop::open().await;
    let server = Server::start(&shop).await;
    let attributes = json!({"total": 42, "due": {"time": "2027-01-02T00:00:00Z"}});
    let start = || {
        server.api("POST /instances?wait=50ms").with(json!({"workflow": "review", "id": "r", "attributes": attributes}))
    };
    let started = start().gives(202).await;
    assert_eq!((started.header("location"), &started.json()["id"]), ("/api/v1/instances/r", &json!("r")));
    assert_eq!(start().refuses(409, "already exists").await["code"], "already_exists");

    shop.until(1, Status::Idle).await;
    assert_has(
        server.api("GET /instances/r/result").gives(202).await.json()["why"].as_str().unwrap(),
        "signal `approval`",
    );
    assert_eq!(server.get("/instances/r").await["attributes"], shop.run("show r").json().await["attributes"]);
    assert_eq!(server.get("/count?attr=total>=42&attr=due<2028-01-01").await, json!({"count": 1, "groups": []}));

    let digits = "[18446744073709551615,123456789012345678901234567890,1.10,\"\\u0000\"]";
    let signal =
        || server.api("POST /instances/r/signals").body(format!(r#"{{"name": "approval", "data": {digits}}}"#));
    signal().gives(200).await;
    let result = server.api("GET /instances/r/result?wait=1m").gives(200).await;
    assert_eq!(result.text, format!(r#"{{"id":"r","status":"succeeded","output":{digits}}}"#));
    assert_eq!(server.get("/instances/r/history").await["items"], json!(shop.run("history r").json_lines().await));
    signal().refuses(409, "already ended").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_start_that_waits_tells_how_the_instance_stopped() {
    let shop = Shop::open().await;
    let server = Server::start(&shop).await;
    let run = async |body| server.api("POST /instances?wait=1m").with(body).gives(201).await.json();
    assert_eq!(run(json!({"workflow": "echo"})).await.get("output"), Some(&Value::Null));
    let failed = run(json!({"workflow": "refuse", "input": "no stock"})).await;
    assert_eq!((&failed["status"], &failed["error"]["data"]), (&json!("failed"), &json!("no stock")));
    let stuck = run(json!({"workflow": "order", "input": 1})).await;
    assert_eq!((&stuck["status"], &stuck["error"]["step"]), (&json!("suspended"), &json!("charge")));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_repeat_with_an_idempotency_key_changes_nothing_even_through_another_service() {
    let shop = Shop::closed().await;
    let servers = [Server::start(&shop).await, Server::start(&shop).await];
    let start = |turn: usize, key: &str, body| {
        servers[turn % 2].api("POST /instances").header("idempotency-key", key).with(body)
    };
    let racing = (0..20).map(|turn| start(turn, "k", json!({"workflow": "echo", "input": 1})).gives(201));
    let ids = BTreeSet::from_iter(futures::future::join_all(racing).await.into_iter().map(|answer| answer.text));
    assert_eq!((ids.len(), shop.count(Status::Executing).await), (1, 1));
    let reused = start(0, "\"k\"", json!({"workflow": "echo", "input": 2})).refuses(422, "different body").await;
    assert_eq!(reused["field"], "Idempotency-Key");

    for (turn, server) in servers.iter().enumerate() {
        start(turn, "mine", json!({"workflow": "review", "id": "r"})).gives(201).await;
        let signal = server.api("POST /instances/r/signals").header("idempotency-key", "evt");
        signal.with(json!({"name": "approval"})).gives(200).await;
    }
    start(0, "theirs", json!({"workflow": "review", "id": "r"})).refuses(409, "already exists").await;
    assert_eq!(servers[0].get("/instances/r").await["unread_signals"], 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_input_of_15_mib_works_and_one_of_17_refuses_and_creates_nothing() {
    let shop = Shop::open().await;
    let server = Server::start(&shop).await;
    let body = |bytes: usize| format!(r#"{{"workflow":"echo","id":"big","input":"{}"}}"#, "x".repeat(bytes));
    for bytes in [17 << 20, 16 << 20] {
        server.api("POST /instances").body(body(bytes)).refuses(413, "16 MiB").await;
    }
    assert_eq!(server.get("/count").await["count"], 0);

    let answer = server.api("POST /instances?wait=2m").body(body(15 << 20)).gives(201).await;
    assert_eq!(answer.json()["output"].as_str().unwrap().len(), 15 << 20);
    let page = server.page("/instances/big").await;
    assert!(page.len() < 200_000 && page.contains("get it whole"));
}

#[tokio::test(flavor = "multi_thread")]
async fn pages_give_each_item_once() {
    let shop = Shop::open().await;
    let server = Server::start(&shop).await;
    shop.take_orders(50).await;
    shop.until(50, Status::Suspended).await;
    let all = async |path: &str| {
        let (mut items, mut cursor) = (Vec::new(), String::new());
        loop {
            let page = server.get(&format!("{path}{cursor}")).await;
            items.extend(page["items"].as_array().unwrap().clone());
            let Some(next) = page["next_cursor"].as_str() else { return items };
            cursor = format!("&cursor={next}");
        }
    };
    assert_eq!(all("/instances?status=Suspended,failed&limit=7").await, shop.run("list").json_lines().await);
    assert_eq!(all("/instances/order-1/history?limit=1").await, shop.run("history order-1").json_lines().await);
    let groups = shop.run("count --group-by step,error").json_lines().await;
    assert_eq!(server.get("/count?group_by=step,error").await, json!({"count": 50, "groups": groups}));
    assert_eq!(server.get("/hosts").await["items"].as_array().unwrap().len(), 2);
    assert_eq!(server.get("/workflows").await["items"][0]["application"], "shop");
}

#[tokio::test(flavor = "multi_thread")]
async fn any_id_can_be_reached_at_the_location_that_its_start_gave() {
    let shop = Shop::closed().await;
    let server = Server::start(&shop).await;
    for id in ["a/b", "a?b#c", "50% off", "a+b", "%2F", "é 茶", ".", "..", "-", "a\\b"] {
        let started = server.api("POST /instances").with(json!({"workflow": "echo", "id": id})).gives(201).await;
        let path = started.header("location").strip_prefix("/api/v1").unwrap();
        assert_eq!(server.get(path).await["id"], id);
        assert_has(&server.page(path).await, &format!("<bdi>{id}</bdi>"));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_description_is_whole_and_the_manual_names_each_operation() {
    let shop = Shop::closed().await;
    let server = Server::start(&shop).await;
    let description = server.get("/openapi.json").await;
    for reference in description.to_string().split("\"$ref\":\"#").skip(1) {
        let pointer = reference.split('"').next().unwrap();
        assert!(description.pointer(pointer).is_some(), "{pointer} is missing");
    }
    let mut ids = BTreeSet::new();
    for (path, item) in description["paths"].as_object().unwrap() {
        for (method, operation) in item.as_object().unwrap() {
            assert!(
                operation["summary"].is_string() && ids.insert(operation["operationId"].to_string()),
                "{method} {path}"
            );
            let line = format!("`{} {}`", method.to_uppercase(), path.strip_prefix("/api/v1").unwrap());
            assert!(include_str!("../../../../../docs/http-api.md").contains(&line), "the manual lacks {line}");
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_start_continues_the_callers_trace_and_overlooks_a_malformed_one() {
    let shop = Shop::closed().await;
    let server = Server::start(&shop).await;
    let instances = shop.store.instances();
    let owner = instances.register(Registration::new(Vec::new(), |_| {})).await.unwrap();
    let sound = format!("00-{:032x}-{:016x}-01", 77, 5);
    for (id, header, trace) in [("a", sound.as_str(), Some((77, "shop=1".to_owned()))), ("b", "nonsense", None)] {
        let start = server.api("POST /instances").header("traceparent", header).header("tracestate", "shop=1");
        start.with(json!({"workflow": "echo", "id": id})).gives(201).await;
        let loaded = instances.load(owner.id(), &id.into()).await.unwrap();
        assert_eq!(loaded.trace.map(|trace| (trace.trace_id(), trace.state().to_owned())), trace);
    }
}
