//! The first workflow files that a reader meets.

use super::stand_in::StandIn;
use super::*;
use crate::transcript::{block, examples};

#[tokio::test]
async fn the_readmes_order_is_charged_once_it_is_approved() {
    let (desk, service) = (Desk::new(), StandIn::start().await);
    let file = block(include_str!("../../../../../README.md"), "yaml").replace("http://127.0.0.1:8080", &service.url);
    assert!(file.contains(&service.url), "the README names another server");
    desk.write("order.yaml", &file);
    let run = desk.command(r#"run order.yaml --id it --input {"cents":4900}"#).spawn();
    desk.reaches("it", "step", "approval").await;
    desk.command("signal it approval").ok().await;
    Printed::by(run, 0).await;
    assert_eq!(service.seen("/body"), [r#"{"cents":4900}"#]);
    assert!(service.seen("/headers/idempotency-key")[0].is_string());
}

#[tokio::test]
async fn the_commands_on_the_page_on_workflow_files_run_its_greeting() {
    let (desk, page) = (Desk::new(), include_str!("../../../../../docs/workflow-files.md"));
    desk.write("greet.yaml", block(page, "yaml"));
    for example in examples(page) {
        example.check_end(&desk.url, desk.folder.path()).await;
    }
}
