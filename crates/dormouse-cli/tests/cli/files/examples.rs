//! The files in `examples/flows`.

use serde_json::json;

use super::stand_in::StandIn;
use super::*;

fn example(desk: &Desk, name: &str, id: &str, input: Value) -> Child {
    let path = format!("{}/../../examples/flows/{name}.yaml", env!("CARGO_MANIFEST_DIR"));
    desk.command(&format!("run --id {id}")).arg(path).arg("--input").arg(input.to_string()).spawn()
}

async fn output(run: Child) -> Value {
    serde_json::from_str(&Printed::by(run, 0).await.stdout).unwrap()
}

#[tokio::test]
async fn an_expense_is_paid_only_if_it_is_approved_in_time() {
    let (desk, service) = (Desk::new(), StandIn::start().await);
    for (approved, outcome) in [(true, "paid"), (false, "declined")] {
        let run = example(&desk, "approval", outcome, json!({"cents": 4900, "service": service.url}));
        desk.reaches(outcome, "step", "decision").await;
        desk.command(&format!(r#"signal {outcome} decision --data {{"approved":{approved}}}"#)).ok().await;
        assert_eq!(output(run).await["outcome"], outcome);
    }
    let late = example(&desk, "approval", "late", json!({"cents": 1, "service": service.url, "deadline": "PT0.05S"}));
    assert_eq!(output(late).await, json!({"outcome": "lapsed"}));
    assert_eq!(service.seen("/body"), [r#"{"cents":4900}"#]);
}

#[tokio::test]
async fn the_nightly_report_is_filed_though_the_service_fails_at_first() {
    let (desk, service) = (Desk::new(), StandIn::start().await);
    let filed = output(example(&desk, "nightly-report", "it", json!({"service": service.url}))).await;
    let report: Value = serde_json::from_str(filed["body"].as_str().unwrap()).unwrap();
    assert_eq!((&report["orders"], &report["cents"], service.seen("").len()), (&json!(2), &json!(42), 6));
    assert!(report["day"].as_str().unwrap() > "2020");
}

#[tokio::test]
async fn an_announcement_goes_to_everyone_who_can_be_reached() {
    let (desk, service) = (Desk::new(), StandIn::start().await);
    let run =
        example(&desk, "announce", "it", json!({"customers": ["alice", "hatter", "hare"], "service": service.url}));
    assert_eq!(output(run).await, json!({"told": 2, "missed": ["hatter"]}));
    assert_eq!(service.seen("/body").iter().filter(|body| **body == r#"{"to":"hare"}"#).count(), 2);
}
