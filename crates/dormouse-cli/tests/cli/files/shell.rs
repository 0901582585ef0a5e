//! Shell tasks.

use serde_json::json;

use super::*;

fn shell(keys: &str, more: &str) -> String {
    format!("do: [s: {{run: {{shell: {{{keys}}}, {more}}}}}]")
}

#[tokio::test]
async fn data_reaches_a_command_as_text_and_never_as_code() {
    let (desk, data) = (Desk::new(), "$(touch evil); `touch evil` \"' *");
    let keys = r#"command: 'printf "%s|" "$1" "$2" "$V"; cat', arguments: ['${ . }', 2], environment: {V: '${ . }'}, stdin: ."#;
    assert_eq!(desk.outcome(&shell(keys, ""), json!(data)).await, Ok(json!(format!("{data}|2|{data}|{data}"))));
    assert_eq!(
        desk.outcome(&shell("command: echo, arguments: ['${ . }']", ""), json!(data)).await,
        Ok(json!(format!("{data}\n")))
    );
    assert_eq!(
        desk.outcome(&shell("command: 'true;', arguments: [touch, evil]", ""), json!(null)).await,
        Ok(json!(""))
    );
    assert!(!desk.path("evil").exists());
    assert_fault(
        desk.outcome(&shell("command: echo, arguments: ['${ . }']", ""), json!("a\0b")).await,
        "runtime",
        500,
        "nul",
    );
}

#[tokio::test]
async fn a_command_gives_what_return_asks_for_within_bounds() {
    let desk = Desk::new();
    let run = async |command, more| desk.outcome(&shell(&format!("command: '{command}'"), more), json!(7)).await;
    let failing = "echo out; echo err >&2; exit 3";
    assert_fault(run(failing, "").await, "runtime", 500, "exited with code 3: err");
    assert_eq!(run(failing, "return: all").await, Ok(json!({"code": 3, "stdout": "out\n", "stderr": "err\n"})));
    assert_eq!(run("kill -9 $$", "return: code").await, Ok(json!(137)));
    assert_eq!(run("echo err >&2", "return: stderr").await, Ok(json!("err\n")));
    assert_eq!(run("head -c 40000000 /dev/zero | tee /dev/stderr", "return: none").await, Ok(json!(null)));
    assert_fault(run("yes", "").await, "runtime", 500, "larger than the limit");
    assert_eq!(run("until [ -e go ]; do sleep 0.01; done; echo late > late", "await: false").await, Ok(json!(7)));
    desk.write("go", "");
    eventually(async || desk.read("late") == "late\n").await;
}

#[tokio::test]
async fn a_retried_command_keeps_its_key_whatever_its_data() {
    for data in
        ["stdin: same", "stdin: $context.n", "environment: {N: '${ $context.n }'}", "arguments: ['${ $context.n }']"]
    {
        let (desk, command) = (Desk::new(), "echo $DORMOUSE_IDEMPOTENCY_KEY >> keys; false");
        let body = format!(
            "do:
  - t:
      try:
        - count: {{set: ., export: {{as: '$context | .n += 1'}}}}
        - s: {{run: {{shell: {{command: '{command}', {data}}}}}}}
      catch: {{retry: {{delay: PT0S, limit: {{attempt: {{count: 1}}}}}}}}"
        );
        assert_fault(desk.outcome(&body, json!(null)).await, "runtime", 500, "code 1");
        let keys = desk.read("keys");
        let keys = Vec::from_iter(keys.lines());
        assert!(keys.len() == 2 && keys[0] == keys[1], "{data}: {keys:?}");
    }
}

#[tokio::test]
async fn a_timeout_a_cancel_a_terminate_and_a_crash_each_end_the_whole_process_group() {
    for ending in ["timeout", "cancel", "terminate", "crash"] {
        let desk = Desk::new();
        // The grandchild holds this pipe open for as long as it lives.
        assert!(std::process::Command::new("mkfifo").arg(desk.path("alive")).status().unwrap().success());
        let command = r#"command: '(trap "" TERM; echo began; exec sleep 600) > alive & wait'"#;
        let limit = if ending == "timeout" { "PT2S" } else { "P1D" };
        desk.flow("flow", &format!("do: [s: {{run: {{shell: {{{command}}}}}, timeout: {{after: {limit}}}}}]"));
        let mut host = desk.background("host flows --allow-shell");
        desk.logs("hosting").await;
        desk.command("start flow --id it").ok().await;
        let mut pipe = tokio::fs::File::open(desk.path("alive")).await.unwrap();
        match ending {
            "timeout" => {}
            "crash" => host.kill().await.unwrap(),
            verb => drop(desk.command(&format!("{verb} it")).exits(0).await),
        }
        tokio::time::timeout(DEADLINE, tokio::io::copy(&mut pipe, &mut tokio::io::sink())).await.unwrap().unwrap();
        for (_, status) in [("timeout", "failed"), ("cancel", "cancelled"), ("terminate", "terminated")]
            .iter()
            .filter(|(it, _)| *it == ending)
        {
            desk.reaches("it", "status", status).await;
        }
    }
}

#[tokio::test]
async fn a_command_does_not_inherit_the_way_into_the_store_or_the_service() {
    let keys = "command: 'echo $DORMOUSE_STORE $PGPASSWORD $DORMOUSE_TOKEN $DORMOUSE_READ_TOKEN $OTHER'";
    let variables = ["PGPASSWORD", "DORMOUSE_TOKEN", "DORMOUSE_READ_TOKEN", "OTHER"].map(|name| (name, name));
    let desk = Desk::new();
    assert_eq!(desk.outcome_with(&shell(keys, ""), json!(null), &variables).await, Ok(json!("OTHER\n")));
    let given = shell("command: 'echo $PGPASSWORD', environment: {PGPASSWORD: its-own}", "");
    assert_eq!(desk.outcome_with(&given, json!(null), &variables).await, Ok(json!("its-own\n")));
}
