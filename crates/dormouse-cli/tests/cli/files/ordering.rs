//! Messages that arrive in time while no host runs.

use dormouse::{Filter, Status, Timestamp, secs};
use serde_json::json;

use super::stand_in::StandIn;
use super::{Desk, stop};

const TIMEOUT_SECONDS: u64 = 15;

#[tokio::test]
async fn messages_in_time_beat_the_timeouts_of_workflow_files_though_no_host_ran() {
    let (directory, server) = (Desk::new(), StandIn::start().await);
    let duration = format!("PT{TIMEOUT_SECONDS}S");
    let listen = |filter: &str| format!("listen: {{to: {{one: {{with: {{{filter}}}}}}}}}");
    let (signal, timeout) = (listen("type: decision"), format!("timeout: {{after: {duration}}}"));
    let fail = "{fail: {raise: {error: {type: 'urn:late', status: 408}}}}";
    let all = "listen: {to: {all: [{with: {type: decision}}, {with: {type: paid, subject: a}}]}}";
    let workflows = [
        ("event", format!("do: [{{wait: {{{}, {timeout}}}}}]", listen("type: paid, subject: a"))),
        ("any-key", format!("do: [{{wait: {{{}, {timeout}}}}}]", listen("type: paid"))),
        ("all", format!("{timeout}\ndo: [{{first: {{set: {{}}}}}}, {{wait: {{{all}}}}}, {{last: {{set: {{}}}}}}]")),
        (
            "compete",
            format!(
                "do: [{{race: {{fork: {{compete: true, branches: \
                 [{{deadline: {{do: [{{delay: {{wait: {duration}}}}}, {fail}]}}}}, {{wait: {{{signal}}}}}]}}}}}}]"
            ),
        ),
    ];
    workflows.iter().for_each(|(name, body)| directory.flow(name, body));
    directory.write("flows/approval.yaml", include_str!("../../../../../examples/flows/approval.yaml"));
    let names = ["event", "any-key", "all", "compete", "approval"];

    let host = directory.background("host flows");
    let store = wait_for_catalog(&directory, names.len()).await;
    let (client, started_at) = (dormouse::Client::new(&store), store.clock().now());
    let input = json!({"cents": 4900, "service": server.url, "deadline": duration});
    for name in names {
        client.start(dormouse::Workflow::<_, ()>::named(name, None), name, input.clone()).await.unwrap();
    }
    let idle = Filter::default().status([Status::Idle]);
    super::eventually(async || client.count(&idle).await.unwrap() == names.len() as u64).await;
    let last_deadline: Timestamp = store.clock().now() + secs(TIMEOUT_SECONDS);
    stop(host).await;
    for name in ["all", "compete", "approval"] {
        client.signal(name, dormouse::Signal::new("decision"), json!({"approved": true})).await.unwrap();
    }
    client.publish(dormouse::Event::new("paid"), "a", ()).await.unwrap();
    assert!(store.clock().now() < started_at + secs(TIMEOUT_SECONDS), "the messages were sent after a deadline");

    // The binary reads the system clock.
    store.clock().sleep_until(last_deadline).await;
    let host = directory.background("host flows");
    for name in names {
        // It fails unless the instance succeeds.
        directory.result(name).await;
    }
    assert_eq!(directory.result("approval").await["outcome"], "paid");
    assert_eq!(server.seen("/body"), [r#"{"cents":4900}"#]);
    stop(host).await;
}

async fn wait_for_catalog(directory: &Desk, workflow_count: usize) -> dormouse::Store {
    let store = dormouse::open(&directory.url).await.unwrap();
    super::eventually(async || store.query().catalogue().await.unwrap().len() == workflow_count).await;
    store
}
