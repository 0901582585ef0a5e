//! One execution of a task has one idempotency key.

use std::collections::HashSet;

use serde_json::json;

use super::stand_in::StandIn;
use super::*;

const RECORD_KEY: &str = r#"echo "$DORMOUSE_IDEMPOTENCY_KEY" >> keys"#;

fn read_keys(directory: &Desk) -> Vec<String> {
    directory.read("keys").lines().map(String::from).collect()
}

#[tokio::test]
async fn a_retry_keeps_its_key_though_the_request_changes() {
    let (directory, server) = (Desk::new(), StandIn::start().await);
    let body = format!(
        "do:
  - attempt:
      try:
        - count: {{set: {{n: '${{ $context.n + 1 }}'}}, export: {{as: .}}}}
        - record: {{run: {{shell: {{command: '{RECORD_KEY}', stdin: $context.n}}}}}}
        - post: {{call: http, with: {{method: post, endpoint: '{}/reports', body: '${{ [now, $context.n] }}'}}}}
      catch: {{retry: {{delay: PT0S}}}}",
        server.url
    );
    for _ in 0..2 {
        directory.outcome(&body, json!(null)).await.unwrap();
    }
    let (bodies, shell_keys) = (server.seen("/body"), read_keys(&directory));
    assert!(bodies[0] != bodies[1] && bodies[1] != bodies[2], "{bodies:?}");
    let http_keys =
        Vec::from_iter(server.seen("/headers/idempotency-key").iter().map(|key| key.as_str().unwrap().to_owned()));
    for keys in [&http_keys, &shell_keys] {
        let [first, second, third, other_instance] = &keys[..] else { panic!("{keys:?}") };
        assert!(first == second && first == third && first != other_instance, "{keys:?}");
    }
    assert_ne!(http_keys[0], shell_keys[0]);
}

/// Runs `tasks` in a `try` that retries, and returns the body and the key of each request.
async fn record_requests(tasks: &str, input: Value) -> (Vec<Value>, Vec<Value>) {
    let (directory, server) = (Desk::new(), StandIn::start().await);
    let body = format!("do: [attempt: {{try: [{tasks}], catch: {{retry: {{delay: PT0S}}}}}}]");
    directory.outcome(&body.replace("URL", &server.url), input).await.unwrap();
    (server.seen("/body"), server.seen("/headers/idempotency-key"))
}

/// Fails the first attempt once the context's `count` has reached 2.
const FAIL_ONCE: &str = "count: {set: {}, export: {as: '$context | .count += 1'}}, \
    fail: {if: $context.count == 2, raise: {error: {type: t, status: 503}}}";

#[tokio::test]
async fn a_retry_that_skips_finished_items_gives_no_item_the_key_of_another() {
    let pay = "pay: {call: http, with: {method: post, endpoint: URL, body: '${ $context.pending[0] }'}}";
    let finish = "finish: {set: {}, export: {as: '$context | .pending |= .[1:]'}}";
    let input = json!({"pending": [1, 2, 3, 3]});

    let for_loop = format!("each: {{for: {{in: $context.pending}}, do: [{pay}, {FAIL_ONCE}, {finish}]}}");
    let (bodies, keys) = record_requests(&for_loop, input.clone()).await;
    assert_eq!(bodies, ["1", "2", "2", "3", "3"]);
    assert!(keys[1] == keys[2] && HashSet::<&Value>::from_iter(&keys).len() == 4, "{keys:?}");

    let then_loop =
        format!("{pay}, {FAIL_ONCE}, {finish}, again: {{if: '$context.pending != []', set: {{}}, then: pay}}");
    let (bodies, keys) = record_requests(&then_loop, input).await;
    assert_eq!(bodies, ["1", "2", "2", "3", "3"]);
    assert_eq!(HashSet::<&Value>::from_iter([&keys[0], &keys[2], &keys[3], &keys[4]]).len(), 4, "{keys:?}");
}

#[tokio::test]
async fn a_task_after_a_polling_loop_keeps_its_key_however_often_the_loop_ran() {
    let poll =
        "poll: {set: {}, export: {as: '$context | .polls += 1'}}, again: {if: $context.polls < 3, set: {}, then: poll}";
    let pay = "pay: {call: http, with: {method: post, endpoint: URL/reports}}";
    let (_, keys) = record_requests(&format!("{poll}, {pay}"), json!(null)).await;
    assert!(keys.len() == 3 && keys.iter().all(|key| *key == keys[0]), "{keys:?}");
}

#[tokio::test]
async fn a_task_that_runs_again_after_a_restore_has_the_same_key() {
    let directory = Desk::new();
    let record = format!("record: {{run: {{shell: {{command: '{RECORD_KEY}'}}}}}}");
    let attempt = format!("attempt: {{try: [twice: {{for: {{in: [1, 2]}}, do: [{record}]}}], catch: {{retry: {{}}}}}}");
    directory.flow("flow", &format!("do: [{PAUSE}, {attempt}]"));
    let host = directory.background("run flows/flow.yaml --id it");
    directory.reaches("it", "status", "idle").await;
    signal(&host, Signal::KILL);
    host.wait_with_output().await.unwrap();
    directory.command("backup backup.db").exits(0).await;

    for store in ["store.db", "backup.db"] {
        directory.command("signal it go --store").arg(store).exits(0).await;
        directory.command("run flows/flow.yaml --id it --store").arg(store).exits(0).await;
    }
    let keys = read_keys(&directory);
    assert!(keys.len() == 4 && keys[..2] == keys[2..] && keys[0] != keys[1], "{keys:?}");
}

/// Release 0.1.0 ran `charge.yaml` into the stored file, and was stopped after the first attempt.
#[tokio::test]
async fn an_instance_of_release_0_1_0_retries_with_the_key_that_it_had() {
    let directory = Desk::new();
    std::fs::write(&directory.url, include_bytes!("releases/0.1.0.sqlite")).unwrap();
    directory.write("flows/charge.yaml", include_str!("releases/charge.yaml"));
    directory.write("ready", "");
    let mut run = directory.command("run flows/charge.yaml --id retrying");
    run.command.env("DORMOUSE_SECRET_PIN", "1234");
    run.exits(0).await;
    assert_eq!(read_keys(&directory), ["1e3f8097-a28d-584d-9af5-3a48889c8f64"]);
}
