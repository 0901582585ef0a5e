//! Ambiguous durations, in files, in data and in stored definitions.

use dormouse::Workflow;
use dormouse::store::{ManualClock, WorkflowKey};
use dormouse_files::Folder;
use serde_json::json;

use crate::*;

#[test]
fn a_file_with_an_ambiguous_duration_is_invalid() {
    for body in [
        "do: [t: {wait: 3M}]",
        "do: [t: {wait: 1s, timeout: {after: 3M}}]",
        "schedule: {every: 3M}\ndo: [t: {wait: 1s}]",
    ] {
        let invalid = WorkflowFile::parse("flow.yaml", format!("{HEADER}{body}").as_bytes()).unwrap_err();
        assert!(invalid.to_string().contains("`3M` is ambiguous"), "{invalid}");
    }
}

#[tokio::test]
async fn a_computed_duration_that_is_ambiguous_is_an_expression_fault_also_after_a_replay() {
    let task = "t: {wait: '${ .delay }'}";
    assert_fault(&fault(&format!("do: [{task}]"), json!({"delay": "3M"})).await, "expression", "`3M` is ambiguous");

    let handler = "[w: {listen: {to: {one: {with: {type: go}}}}}, s: {set: {caught: true}}]";
    let flow =
        Flow::start(&format!("do: [a: {{try: [{task}], catch: {{do: {handler}}}}}]"), json!({"delay": "3M"})).await;
    let flow = flow.reloaded().await;
    flow.signal("go", Value::Null).await;
    assert_eq!(flow.outcome().await, Ok(json!({"caught": true})));
}

#[tokio::test]
async fn a_stored_definition_with_an_ambiguous_duration_still_runs() {
    let mut options = dormouse::StoreOptions::default();
    options.clock = Some(ManualClock::new("2027-01-01T00:00:00Z".parse().unwrap()).into());
    let store = dormouse::open_with("memory://", options).await.unwrap();
    let (client, directory) = (Client::new(&store), tempfile::tempdir().unwrap());
    let document = json!({"dsl": "1.0.0", "namespace": "tests", "name": "flow", "version": "1.0.0"});
    let definition = json!({"document": document, "do": [{"t": {"wait": "3M"}}]});
    let key = WorkflowKey::new("flow", client.definitions().define("flow", &definition).await.unwrap());
    client.definitions().set_current(&key, "default", "tests").await.unwrap();
    client.start(Workflow::<(), Value>::named("flow", None), IT, ()).await.unwrap();

    let host = Folder::new(directory.path()).with_application("tests").host(&store).await.unwrap();
    let mut interval = tokio::time::interval(millis(10));
    let wait_for_timer = async {
        loop {
            interval.tick().await;
            if let Some(wake_at) = client.describe(IT).await.unwrap().waits.wake.at {
                return wake_at;
            }
        }
    };
    let wake_at = tokio::time::timeout(secs(60), wait_for_timer).await.unwrap();
    assert_eq!(wake_at.since(store.clock().now()), dormouse::minutes(3));
    host.shutdown(secs(0)).await;
}
