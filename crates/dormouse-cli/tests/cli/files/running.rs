//! `run` and `validate`.

use serde_json::json;

use super::*;
use crate::run::assert_has;

#[tokio::test]
async fn run_shows_each_task_and_a_finished_id_gives_its_stored_outcome() {
    let desk = Desk::new();
    desk.flow(
        "flow",
        "do: [a: {do: [b: {if: 'false', wait: P1D}, c: {run: {shell: {command: 'echo once | tee -a notes'}}}]}]",
    );
    let Printed { stdout, stderr } = desk.command("run flows/flow.yaml --id it").exits(0).await;
    assert_eq!((&*stdout, &*stderr), ("\"once\\n\"\n", "running flow as it\n  a\n    b is skipped\n    c\n"));
    let again = desk.command("run flows/flow.yaml --id it --input 1").exits(0).await;
    assert_eq!((again.stdout, desk.read("notes")), (stdout, "once\n".into()));
    assert_has(&again.stderr, "keeps the input");
    assert_eq!(desk.command("count --workflow flow").ok().await, "1\n");
    desk.flow("other", "do: [a: {raise: {error: {type: t, status: 409, title: Sold out}}}]");
    desk.command("run flows/other.yaml --id it").fails(1, "belongs to workflow `flow`").await;
    for _ in 0..2 {
        desk.command("run flows/other.yaml --id sad").fails(1, "Sold out (409) at /do/0/a").await;
    }
}

#[tokio::test]
async fn after_ctrl_c_or_a_timeout_run_says_how_to_continue() {
    let desk = Desk::new();
    desk.flow("flow", &format!("do: [{PAUSE}]"));
    let run = desk.command("run flows/flow.yaml --input 7 --id").arg("it's").spawn();
    desk.reaches("it's", "status", "idle").await;
    signal(&run, Signal::INT);
    let advice = r"continue it with: dormouse run flows/flow.yaml --id 'it'\''s'";
    assert_has(&Printed::by(run, 130).await.stderr, advice);
    assert_eq!(desk.show("it's").await["holder"], json!(null));
    desk.command("run flows/flow.yaml --id it's --timeout 50ms").fails(3, advice).await;
    desk.command("signal it's go").ok().await;
    assert_eq!(desk.command("run flows/flow.yaml --id it's").exits(0).await.stdout, "7\n");
}

#[tokio::test]
async fn run_takes_up_only_its_instance_and_its_children_and_leaves_the_catalogue_and_schedules() {
    let desk = Desk::new();
    let child = |more| format!("{{run: {{workflow: {{namespace: tests, name: child, version: latest}}, {more}}}}}");
    desk.flow("child", "do: [a: {run: {shell: {command: 'echo child | tee -a notes'}}}]");
    desk.flow("flow", &format!("schedule: {{every: 1h}}\ndo: [a: {}, b: {}]", child(""), child("await: false")));
    let host = desk.background("host flows");
    desk.logs("hosting").await;
    stop(host).await;
    desk.command("start flow --id stranger").ok().await;
    desk.command("start child --id orphan").ok().await;
    let schedules = desk.command("schedule list").json_lines().await;

    assert_eq!(desk.command("run flows/flow.yaml").exits(0).await.stdout, "\"child\\n\"\n");
    desk.flow("flow", "schedule: {every: 1m}\ndo: []");
    desk.command("run flows/flow.yaml").exits(0).await;
    assert_eq!(desk.read("notes"), "child\nchild\n");
    assert_eq!(desk.command("list --status executing --ids").lines().await, ["orphan", "stranger"]);
    assert_eq!(desk.command("schedule list").json_lines().await, schedules);
    desk.command("start flow --id later").ok().await;
    assert_eq!(desk.show("later").await["version"], 1);
}

#[tokio::test]
async fn a_childs_error_is_its_tasks_and_so_is_its_absence() {
    let desk = Desk::new();
    desk.flow("child", "do: [a: {raise: {error: {type: sold, status: 409, detail: '${ .what }'}}}]");
    let parent = |version| {
        format!(
            "do: [c: {{run: {{workflow: {{namespace: tests, name: child, version: {version}, input: {{what: tea}}}}}}}}]"
        )
    };
    let expected = json!({"type": "sold", "status": 409, "detail": "tea", "instance": "/do/0/c"});
    assert_eq!(desk.outcome(&parent("1.0.0"), json!(null)).await, Err(expected));
    assert_fault(desk.outcome(&parent("2.0.0"), json!(null)).await, "configuration", 400, "at version 2.0.0");
}

#[tokio::test]
async fn an_input_file_may_be_json_or_yaml_however_it_is_saved() {
    let desk = Desk::new();
    desk.flow("flow", "do: []");
    for (name, text) in [
        ("a.json", "\u{feff}{\"country\": \"no\",\r\n\"n\": [1, 1]}\r\n"),
        ("a.yml", "\u{feff}---\r\n# Norway\r\ncountry: no\r\nn: [&one 1, *one]\r\n"),
        ("b.json", "---\n{\"country\": \"no\", \"n\": [1, 1]} # a comment"),
        ("a.YAML", "{country: no, n: [1, 1]}"),
    ] {
        desk.write(name, text);
        let printed = desk.command("run flows/flow.yaml --input-file").arg(name).exits(0).await;
        assert_eq!(printed.stdout, "{\"country\":\"no\",\"n\":[1,1]}\n", "{name}");
    }
    desk.write("twice.yaml", "a: 1\na: 2");
    desk.command("run flows/flow.yaml --input-file twice.yaml").fails(2, "twice.yaml:2:1: duplicate key").await;
    desk.write("broken.json", "{a: 1}");
    desk.command("run flows/flow.yaml --input-file broken.json").fails(2, "line 1 column 2").await;
}

#[tokio::test]
async fn an_invalid_file_is_reported_with_its_line_and_leaves_no_store() {
    let desk = Desk::new();
    desk.flow("good", "do: []");
    desk.flow("bad", "do:\n  - a: {wait: PT1S, then: \"\\e[2J\"} # \u{202e}");
    let Printed { stdout, stderr } =
        desk.command("validate flows/bad.yaml missing.yaml flows/good.yaml").exits(2).await;
    assert_eq!(stdout, "flows/good.yaml is valid\n");
    for words in [
        "error: flows/bad.yaml:3:27: `then` leads to",
        "    3 |   - a: {wait",
        "missing.yaml:1:1: cannot read",
        "2 of 3",
    ] {
        assert_has(&stderr, words);
    }
    assert!(!stderr.contains(['\u{1b}', '\u{202e}']));
    let verdict: Value =
        serde_json::from_str(&desk.command("validate flows/bad.yaml --json").exits(2).await.stdout).unwrap();
    assert_eq!((&verdict["valid"], &verdict["problems"][0]["line"]), (&json!(false), &json!(3)));
    desk.command("run flows/bad.yaml").fails(2, "flows/bad.yaml:3:27").await;
    desk.command("host nowhere").fails(2, "cannot read the folder nowhere").await;
    desk.command("serve --workflows flows/good.yaml").fails(2, "is a file").await;
    assert!(!desk.path("store.db").exists());
}
