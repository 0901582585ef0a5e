//! `kill -9` in each kind of task.

use dormouse::postgres::sqlx::{self, AssertSqlSafe, Connection, PgConnection};
use serde_json::json;

use super::stand_in::StandIn;
use super::*;

fn note(name: &str) -> String {
    format!("{name}: {{run: {{shell: {{command: 'echo {name} >> notes'}}}}, output: {{as: $input}}}}")
}

/// Kills `run` at `step`, continues it with the file emptied, and checks what has run.
async fn killed_in(url: Option<&str>, task: &str, step: &str, notes: &str) -> StandIn {
    let (mut desk, service, id) = (Desk::new(), StandIn::start().await, uuid::Uuid::now_v7().to_string());
    desk.url = url.map_or(desk.url, String::from);
    let task = task.replace("NOTE", &note("inner")).replace("PAUSE", PAUSE).replace("URL", &service.url);
    let functions = format!("use: {{functions: {{f: {{do: [{}, {PAUSE}]}}}}}}", note("inner"));
    desk.flow(
        "flow",
        &format!("{functions}\ndo: [{}, t: {{{task}, output: {{as: $input}}}}, {}]", note("before"), note("after")),
    );
    desk.flow(
        "child",
        &format!("do: [{}, nap: {{listen: {{to: {{one: {{with: {{type: go, subject: child}}}}}}}}}}]", note("inner")),
    );
    let mut first = desk.background(&format!("run flows/flow.yaml --id {id} --input 7"));
    let is_there = |shown: Value| shown["step"] == step || shown["why"].to_string().contains(&format!("`{step}`"));
    eventually(async || is_there(desk.show(&id).await)).await;
    let count = notes.split(' ').take_while(|note| *note != "|").count();
    eventually(async || {
        desk.read("notes").lines().count() == count && (!task.contains("hang") || service.seen("").len() == 1)
    })
    .await;
    if task.contains("workflow") {
        eventually(async || desk.command(&format!("count --parent {id} --step nap")).ok().await == "1\n").await;
    }
    first.kill().await.unwrap();

    desk.flow("flow", "do: []");
    std::fs::remove_file(desk.path("flows/child.yaml")).unwrap();
    desk.write("go", "");
    if task.contains("workflow") {
        desk.command("publish go --key child").exits(0).await;
    }
    for _ in 0..2 {
        desk.command(&format!("signal {id} go")).ok().await;
    }
    let Printed { stdout, stderr } = desk.command(&format!("run flows/flow.yaml --id {id}")).exits(0).await;
    assert_eq!(
        (stdout.as_str(), desk.read("notes").trim().replace('\n', " ")),
        ("7\n", notes.replace("| ", "")),
        "{task}"
    );
    assert!(stderr.contains("keeps the definition") && !stderr.contains("before"), "{stderr}");
    service
}

async fn killed_in_each_kind_of_task(url: Option<&str>) {
    let once = "before inner | after";
    let fail = "fail: {raise: {error: {type: t, status: 1}}}";
    let (caught, retried) = (
        format!("try: [NOTE, {fail}], catch: {{do: [PAUSE]}}"),
        format!(
            "fork: {{compete: true, branches: [r: {{try: [NOTE, {fail}], catch: {{retry: {{delay: P1D}}}}}}, PAUSE]}}"
        ),
    );
    // A short timer could pass before the kill, so each is long, and a signal gets the instance past it.
    let cases = [
        ("fork: {compete: true, branches: [w: {wait: P1D}, PAUSE]}", "w", "before | after"),
        ("listen: {to: {any: [with: {type: go}], until: length == 2}}", "t", "before | after"),
        ("do: [NOTE, e: {emit: {event: {with: {type: e}}}}, PAUSE]", "pause", once),
        ("call: f", "pause", once),
        ("fork: {branches: [NOTE, n: {do: [w: {wait: PT1S}, PAUSE]}]}", "pause", once),
        ("for: {in: [1, 2]}, do: [NOTE, PAUSE]", "pause", "before inner | inner after"),
        ("do: [NOTE, PAUSE, a: {if: . == 7, set: '8', then: inner}]", "pause", "before inner | inner after"),
        (&caught, "pause", once),
        (&retried, "r (retry)", once),
        ("run: {workflow: {namespace: tests, name: child, version: 1.0.0}}", "t", once),
        ("run: {shell: {command: 'echo cut >> notes; [ -e go ] || sleep 600'}}", "t", "before cut | cut after"),
        ("call: http, with: {method: post, endpoint: 'URL/hang-once'}", "t", "before | after"),
    ];
    let services = futures::future::join_all(cases.map(|(task, step, notes)| killed_in(url, task, step, notes))).await;
    let keys = services.last().unwrap().seen("/headers/idempotency-key");
    assert!(keys[0].is_string() && json!(keys) == json!([keys[0], keys[0]]), "{keys:?}");
}

#[tokio::test]
async fn a_file_that_is_killed_in_each_kind_of_task_goes_on_and_repeats_no_finished_task() {
    killed_in_each_kind_of_task(None).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL; run scripts/test"]
async fn the_same_holds_on_postgresql() {
    let server = std::env::var("DORMOUSE_TEST_POSTGRES_URL").expect("DORMOUSE_TEST_POSTGRES_URL is set");
    let schema = format!("test_{}", uuid::Uuid::now_v7().simple());
    killed_in_each_kind_of_task(Some(&format!(
        "{server}{}schema={schema}",
        if server.contains('?') { '&' } else { '?' }
    )))
    .await;
    let mut connection = PgConnection::connect(&server).await.unwrap();
    sqlx::raw_sql(AssertSqlSafe(format!("DROP SCHEMA {schema} CASCADE"))).execute(&mut connection).await.unwrap();
}
