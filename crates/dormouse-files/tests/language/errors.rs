//! `raise`, `try`, retries and timeouts.

use dormouse::store::ManualClock;
use dormouse::{StoreOptions, Timestamp};
use serde_json::json;

use crate::*;

const FAIL: &str =
    "fail: {raise: {error: {type: 'https://serverlessworkflow.io/dsl/errors/types/runtime', status: 503}}}";

#[tokio::test]
async fn an_uncaught_error_fails_the_instance_under_its_tasks_name() {
    let body = "
use: {errors: {sold: {type: 'https://shop/sold-out', status: 409, title: Sold out, detail: '${ \"no \\($item)\" }'}}}
do: [l: {for: {in: .}, do: [a/b: {raise: {error: sold}}]}]";
    let flow = Flow::start(body, json!(["tea"])).await;
    let expected = json!({
        "type": "https://shop/sold-out", "status": 409, "title": "Sold out", "detail": "no tea",
        "instance": "/do/0/l/do/0/a~1b",
    });
    assert_eq!(flow.outcome().await, Err(expected));
    assert_eq!(flow.client.describe(IT).await.unwrap().summary.step.as_deref(), Some("a/b"));
}

#[tokio::test]
async fn a_catch_takes_only_what_it_describes_however_a_standard_type_is_spelt() {
    for (catch, is_caught) in [
        ("errors: {with: {type: 'https://open-workflow-specification.org/spec/1.0.0/errors/runtime'}}", true),
        ("errors: {with: {type: 'https://serverlessworkflow.io/spec/1.0.0/errors/runtime', status: 503}}", true),
        ("errors: {with: {type: 'https://serverlessworkflow.io/spec/1.0.0/errors/timeout'}}", false),
        ("errors: {with: {type: 'https://example.com/spec/1.0.0/errors/runtime'}}", false),
        ("errors: {with: {status: 500}}", false),
        ("errors: {with: {instance: /do/0/t/try/0/fail}}", true),
        ("as: e, when: $e.status == 503", true),
        ("exceptWhen: $error.status == 503", false),
    ] {
        let outcome =
            Flow::start(&format!("do: [t: {{try: [{FAIL}], catch: {{{catch}}}}}]"), json!(7)).await.outcome().await;
        assert_eq!(outcome.ok(), is_caught.then_some(json!(7)), "{catch}");
    }
}

#[tokio::test]
async fn what_was_exported_before_an_error_stays() {
    let body = format!(
        "do:
  - t:
      try: [inner: {{do: [note: {{set: '1', export: {{as: '{{noted: .}}'}}}}, {FAIL}]}}]
      catch: {{do: [handle: {{set: $error.status}}], then: last}}
  - jumped: {{set: '0'}}
  - last: {{set: '[., $context]'}}"
    );
    assert_eq!(output(&body, json!(null)).await, json!([503, {"noted": 1}]));
}

/// Runs a task that always fails under a policy, and gives the seconds of each wait, and whether the end was caught.
async fn delays(policy: &str, handler: &str) -> (Vec<u64>, bool) {
    let (clock, mut options) = (ManualClock::new(Timestamp::from_micros(1 << 50)), StoreOptions::default());
    options.clock = Some(clock.clone().into());
    let body = format!("do: [t: {{try: [{FAIL}], catch: {{retry: {{{policy}}}, {handler}}}}}]");
    let (flow, mut delays) =
        (Flow::start_on(Store::in_memory(options).unwrap(), file(&body), json!(null)).await, Vec::new());
    let advance = async {
        loop {
            let due = flow.client.describe(IT).await.unwrap().waits.wake.at.filter(|due| *due > clock.now());
            if let Some(delay) = due.map(|due| due.since(clock.now())) {
                delays.push(delay.as_secs());
                clock.advance(delay);
            }
            tokio::time::sleep(millis(1)).await;
        }
    };
    let is_caught = tokio::select! { outcome = flow.outcome() => outcome.is_ok(), () = advance => unreachable!() };
    (delays, is_caught)
}

#[tokio::test]
async fn retries_follow_their_policy_and_then_the_error_goes_on_unless_it_is_handled() {
    let three = "delay: PT10S, limit: {attempt: {count: 3}}";
    assert_eq!(delays(three, "").await, (vec![10, 10, 10], false));
    assert_eq!(delays(&format!("{three}, backoff: {{linear: {{}}}}"), "then: end").await, (vec![10, 20, 30], true));
    assert_eq!(delays(&format!("{three}, backoff: {{exponential: {{}}}}"), "do: []").await, (vec![10, 20, 40], true));
    assert_eq!(delays("delay: PT10S, limit: {duration: PT25S}", "").await, (vec![10, 10], false));
    assert_eq!(delays(&format!("{three}, when: $error.status == 429"), "").await, (vec![], false));
    assert_eq!(delays(three, "errors: {with: {status: 500}}, do: []").await, (vec![], false));
    let (jittered, _) = delays(&format!("{three}, jitter: {{from: PT100S, to: PT200S}}"), "").await;
    assert!(jittered.len() == 3 && jittered.iter().all(|delay| (110..=210).contains(delay)), "{jittered:?}");
}

#[tokio::test]
async fn a_timeout_of_a_task_or_an_attempt_is_an_error_that_can_be_caught() {
    let body = "use: {timeouts: {brief: {after: {milliseconds: 10}}}}\ndo: [nap: {wait: P1D, timeout: brief}]";
    let timed_out = fault(body, json!(null)).await;
    assert_fault(&timed_out, "timeout", "within 10ms");
    assert_eq!((&timed_out["status"], &timed_out["instance"]), (&json!(408), &json!("/do/0/nap")));

    let retry = "{delay: PT0S, limit: {attempt: {count: 2, duration: '${ . }'}}}";
    let flow =
        Flow::start(&format!("do: [t: {{try: [nap: {{wait: P1D}}], catch: {{retry: {retry}}}}}]"), json!("PT0.01S"))
            .await;
    assert_fault(&flow.outcome().await.unwrap_err(), "timeout", "the attempt");
    assert_eq!(flow.tasks().await, ["t", "nap", "nap", "nap"]);
}
