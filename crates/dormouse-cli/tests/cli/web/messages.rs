//! Idempotency keys of signals and events, and JSON that could not be delivered.

use serde_json::json;

use super::server::{Ask, Server};
use crate::shop::Shop;

#[tokio::test(flavor = "multi_thread")]
async fn a_signal_or_an_event_that_reuses_an_idempotency_key_with_other_data_gets_422() {
    let shop = Shop::closed().await;
    let server = Server::start(&shop).await;
    shop.run("start review --id r").ok().await;
    for (route, fields, key_field) in [
        ("POST /instances/r/signals", r#""name": "approval""#, "key"),
        ("POST /events", r#""name": "paid", "key": "order""#, "id"),
    ] {
        let request = |more_fields: &str| server.api(route).body(format!("{{{fields}, {more_fields}}}"));
        let with_header = |more_fields: &str| request(more_fields).header("idempotency-key", "request-1");
        with_header(r#""data": [1, 2]"#).gives(200).await;
        with_header(r#""data": [ 1,2 ]"#).gives(200).await;
        let with_key_field = format!(r#""data": 3, "{key_field}": "request-1""#);
        for changed in [r#""data": 3"#, r#""data": [1, 2], "source": "other""#, &with_key_field] {
            let problem = with_header(changed).refuses(422, "different data").await;
            assert_eq!((&problem["code"], &problem["field"]), (&json!("key_reused"), &json!("Idempotency-Key")));
        }
        request(&with_key_field).gives(200).await;
    }
    assert_eq!(server.get("/instances/r").await["unread_signals"], 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn undecodable_json_is_rejected_by_the_api_and_by_the_command() {
    let shop = Shop::closed().await;
    let server = Server::start(&shop).await;
    shop.run("start review --id r").ok().await;
    for (json, expected) in [(r#""thanks \ud83d""#, "unpaired surrogate"), ("[1e999]", "out of range")] {
        for (route, fields) in [
            ("POST /instances", r#""workflow": "echo", "input""#),
            ("POST /instances/r/signals", r#""name": "approval", "data""#),
            ("POST /instances/r/resolve", r#""result""#),
            ("POST /events", r#""name": "paid", "key": "order", "data""#),
            ("PUT /schedules/echo", r#""every": "1d", "input""#),
        ] {
            server.api(route).body(format!("{{{fields}: {json}}}")).refuses(400, expected).await;
        }
        for command in [
            "start echo --input",
            "signal r approval --data",
            "resolve r --result",
            "publish paid --key order --data",
            "schedule set echo --every 1d --input",
        ] {
            shop.run(command).arg(json).fails(2, expected).await;
        }
    }
    assert_eq!(server.get("/count").await["count"], 1);
    assert_eq!(server.get("/instances/r").await["unread_signals"], 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_start_has_the_same_idempotency_digest_as_in_release_0_1_0() {
    let shop = Shop::closed().await;
    let server = Server::start(&shop).await;
    let body = json!({"workflow": "review", "id": "r", "input": [1], "attributes": {"tier": "gold"}});
    server.api("POST /instances").header("idempotency-key", "request-1").with(body).gives(201).await;
    // The digest is the second half of the uid. The expected value comes from the 0.1.0 binary.
    assert_eq!(&server.get("/instances/r").await["uid"].as_str().unwrap()[16..], "7bd273e87f085fd6");
}
