//! `host`, and `serve --workflows`.

use serde_json::json;

use super::*;
use crate::run::{BINARY, assert_has};

/// Starts instances of a workflow until one gives this output.
async fn comes_to_give(desk: &Desk, name: &str, output: Value) {
    eventually(async || {
        let started = desk.command("start").arg(name).command.output().await.unwrap();
        started.status.success() && desk.result(String::from_utf8(started.stdout).unwrap().trim()).await == output
    })
    .await;
}

async fn follows_its_folder(words: &str) {
    let desk = Desk::new();
    let version = |number| format!("do: [w: {{if: . == 1, do: [{PAUSE}]}}, a: {{set: '{number}'}}]");
    desk.flow("flow", &version(1));
    desk.write("flows/broken.yml", "do: [");
    desk.write("flows/notes.txt", "not a workflow");
    let process = desk.background(words);
    comes_to_give(&desk, "flow", json!(1)).await;
    desk.logs("broken.yml:1:").await;
    desk.command("start flow --id old --input 1").ok().await;

    desk.flow("flow", &version(2));
    desk.flow("new", "do: [a: {set: '3'}]");
    comes_to_give(&desk, "flow", json!(2)).await;
    comes_to_give(&desk, "new", json!(3)).await;
    desk.flow("new", "do: [a: {sett: '4'}]");
    desk.logs("unknown key `sett`").await;
    comes_to_give(&desk, "new", json!(3)).await;

    std::fs::remove_file(desk.path("flows/flow.yaml")).unwrap();
    desk.logs("withdrew").await;
    desk.command("start flow").fails(1, "new").await;
    stop(process).await;
    assert!(!desk.read("log").contains("notes.txt"));
    desk.write("log", "");
    let process = desk.background(words);
    desk.command("signal old go").ok().await;
    assert_eq!(desk.result("old").await, json!(1));
    desk.logs("hosting").await;
    stop(process).await;
}

#[tokio::test]
async fn a_host_follows_new_edited_broken_and_removed_files_and_instances_keep_their_definitions() {
    follows_its_folder("host flows").await;
}

#[tokio::test]
async fn so_does_the_service_while_its_host_comes_and_goes() {
    follows_its_folder("serve --workflows flows --idle-exit 50ms").await;
}

#[tokio::test]
async fn the_service_still_starts_its_host_after_an_upgrade_and_a_reload() {
    let (desk, installed) = (Desk::new(), tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap());
    let program = installed.path().join("dormouse");
    desk.flow("flow", "do: [a: {set: '1'}]");
    std::fs::hard_link(BINARY, &program).unwrap();
    let mut serve = tokio::process::Command::new(&program);
    serve.args(["serve", "--workflows", "flows", "--listen", "0", "--store", &desk.url]).kill_on_drop(true);
    let service =
        serve.current_dir(&desk.folder).stderr(std::fs::File::create(desk.path("log")).unwrap()).spawn().unwrap();
    desk.logs("serving").await;

    std::fs::remove_file(&program).unwrap();
    std::fs::hard_link(BINARY, &program).unwrap();
    signal(&service, Signal::HUP);
    desk.logs("reloaded").await;
    comes_to_give(&desk, "flow", json!(1)).await;
    stop(service).await;
}

#[tokio::test]
async fn a_shell_task_suspends_its_instance_until_a_host_allows_it() {
    let desk = Desk::new();
    desk.flow("flow", "do: [s: {run: {shell: {command: 'echo ran | tee notes'}}}]");
    let service = desk.background("serve --workflows flows");
    desk.logs("serving").await;
    desk.command("start flow --id it").ok().await;
    desk.command("wait it").fails(1, "--allow-shell").await;
    stop(service).await;
    assert_eq!(desk.read("notes"), "");

    std::fs::remove_file(desk.path("flows/flow.yaml")).unwrap();
    let service = desk.background("serve --workflows flows --allow-shell");
    desk.command("resume it").exits(0).await;
    assert_eq!(desk.result("it").await, json!("ran\n"));
    stop(service).await;
}

#[tokio::test]
async fn a_files_schedules_start_it_and_go_when_it_does() {
    let desk = Desk::new();
    desk.flow("tick", "schedule: {every: PT0.2S, cron: CRON_TZ=Europe/Berlin 0 2 * * *}\ndo: []");
    desk.flow("react", "schedule: {on: {any: [with: {type: a}, with: {type: b}]}, read: envelope}\ndo: [a: {set: '.[0] | [.type, .subject, .data]'}]");
    let service = desk.background("serve --workflows flows");
    desk.logs("serving").await;
    let names =
        async || Vec::from_iter(desk.command("schedule list").json_lines().await.iter().map(|it| it["name"].clone()));
    assert_eq!(names().await, ["react", "react.2", "tick", "tick.2"]);
    assert_has(&desk.command("schedule list").ok().await, "Europe/Berlin");
    let succeeded = async |name| desk.command("list --status succeeded --ids --workflow").arg(name).lines().await;
    eventually(async || succeeded("tick").await.len() >= 2).await;
    desk.command("publish b --key k --data 5").exits(0).await;
    eventually(async || succeeded("react").await.len() == 1).await;
    assert_eq!(desk.result(&succeeded("react").await[0]).await, json!(["b", "k", 5]));

    desk.flow("tick", "do: []");
    eventually(async || names().await == ["react", "react.2"]).await;
    stop(service).await;
    std::fs::remove_file(desk.path("flows/react.yaml")).unwrap();
    desk.write("log", "");
    let host = desk.background("host flows");
    desk.logs("hosting flows").await;
    assert_eq!(names().await, [Value::Null; 0]);
    stop(host).await;
}

#[tokio::test]
async fn a_start_takes_the_highest_version_and_a_parent_the_one_that_it_names() {
    let desk = Desk::new();
    for (file, version) in [("a", "1.10.0"), ("b", "1.9.0"), ("c", "1.9.0")] {
        let text = format!(
            "document: {{dsl: 1.0.0, namespace: tests, name: tell, version: {version}}}\ndo: [a: {{set: '\"{file}\"'}}]"
        );
        desk.write(&format!("flows/{file}.yaml"), &text);
    }
    desk.flow("parent", "do: [c: {run: {workflow: {namespace: tests, name: tell, version: 1.9.0}}}]");
    let host = desk.background("host flows");
    desk.logs("hosting").await;
    assert_has(&desk.read("log"), "c.yaml:1:1: flows/b.yaml defines `tell` already");
    comes_to_give(&desk, "tell", json!("a")).await;
    comes_to_give(&desk, "parent", json!("b")).await;
    stop(host).await;
}

#[tokio::test]
async fn a_runaway_expression_faults_its_instance_and_the_host_goes_on() {
    let desk = Desk::new();
    desk.flow("flow", "do: [a: {set: 'def f: 1 + f; if . == 1 then f elif . == 2 then \"x\" * 1e12 end'}]");
    let host = desk.background("host flows");
    desk.logs("hosting").await;
    for input in [1, 2] {
        desk.command(&format!("start flow --id {input} --input {input}")).ok().await;
        desk.command(&format!("wait {input}")).fails(1, "limit").await;
    }
    comes_to_give(&desk, "flow", json!(null)).await;
    stop(host).await;
}
