//! A secret of fewer than 16 characters is never replaced in data.

use serde_json::json;

use super::stand_in::StandIn;
use super::*;

const SECRETS: [(&str, &str); 4] = [
    (
        "DORMOUSE_SECRET_CONFIG",
        r#"{"stage": "prod", "pin": "1234", "token": "q7zz", "long": "key-1234-of-22-letters"}"#,
    ),
    ("DORMOUSE_SECRET_LOGIN", "operator:admin"),
    ("DORMOUSE_SECRET_FIFTEEN", "abcdefghijklmno"),
    ("DORMOUSE_SECRET_SIXTEEN", "ponmlkjihgfedcba"),
];
const DECLARATION: &str = "use: {secrets: [config, login, fifteen, sixteen]}";
const JSON: [(&str, &str); 1] = [("content-type", "application/json")];
const WITH_LOGIN: &str = "authentication: {basic: {use: login}}";

#[tokio::test]
async fn data_is_unchanged_unless_the_task_sent_the_secret_and_it_returns_as_a_token() {
    let (directory, server) = (Desk::new(), StandIn::start().await);
    let fetch = async |data: &Value, authentication: &str, options: &str| {
        let url = server.format_reply_url(&JSON, data.to_string().as_bytes());
        let call =
            format!("call: http, with: {{method: get, endpoint: {{uri: '{url}', {authentication}}}, {options}}}");
        directory.outcome_with(&format!("{DECLARATION}\ndo: [t: {{{call}}}]"), json!(null), &SECRETS).await.unwrap()
    };
    let unsent = json!({"id": "ord-1234567", "product": "prod", "pin": 1234, "text": "abcdefghijklmno"});
    assert_eq!(fetch(&unsent, "", "").await, unsent);
    assert_eq!(fetch(&unsent, "", "headers: {X-Key: '${ $secrets.config.token }'}").await, unsent);
    assert_eq!(fetch(&unsent, "", "headers: {X-Key: '${ $secrets.config.long }'}").await, unsent);
    let longer_words = json!({"adminId": 5, "role": "administrator", "db_admin": true});
    assert_eq!(fetch(&longer_words, WITH_LOGIN, "").await, longer_words);
    assert_eq!(fetch(&json!("xponmlkjihgfedcba"), "", "").await, json!("x***"));

    let response = fetch(&json!(1), "", "output: response, headers: {X-Key: '${ $secrets.config.token }'}").await;
    assert_eq!(response["request"]["headers"]["x-key"], "***");
}

#[tokio::test]
async fn a_short_secret_that_returns_suspends_the_instance_and_no_catch_repeats_the_call() {
    let (directory, server) = (Desk::new(), StandIn::start().await);
    let post = |uri: &str, authentication: &str, options: &str| {
        format!("call: http, with: {{method: post, endpoint: {{uri: '{uri}', {authentication}}}, {options}}}")
    };
    let token_header = "headers: {X-Key: '${ $secrets.config.token }'}";
    let print_after = |prefix: &str| {
        format!(r#"run: {{shell: {{command: 'printf %s "{prefix}"; cat', stdin: $secrets.config.token}}}}"#)
    };
    let tasks = [
        (post(&server.url, "", token_header), "config.token"),
        (post(&server.url, "", &format!("{token_header}, output: raw")), "config.token"),
        (post(&server.format_reply_url(&JSON, br#"{"role": "admin"}"#), WITH_LOGIN, ""), "login"),
        (
            "run: {shell: {command: base64 -d, stdin: '${ $secrets.config.token + \"!\" | @base64 }'}}".into(),
            "config.token",
        ),
        (print_after("key%3D"), "config.token"),
        (print_after(r"key:\n"), "config.token"),
    ];
    for (index, (task, name)) in tasks.iter().enumerate() {
        directory.flow("flow", &format!("{DECLARATION}\ndo: [a: {{try: [t: {{{task}}}], catch: {{retry: {{}}}}}}]"));
        let mut run = directory.command(&format!("run flows/flow.yaml --id i{index}"));
        let printed = tokio::time::timeout(DEADLINE, run.command.envs(SECRETS).output()).await.unwrap().unwrap();
        let stderr = String::from_utf8_lossy(&printed.stderr);
        crate::run::assert_has(&stderr, &format!("contains the secret `{name}`"));
        assert!(!stderr.contains("q7zz"), "{stderr}");
        assert_eq!(directory.show(&format!("i{index}")).await["status"], "suspended");
    }
    assert_eq!(server.seen("").len(), 3);
    for name in ["store.db", "store.db-wal"] {
        assert!(!String::from_utf8_lossy(&std::fs::read(directory.path(name)).unwrap_or_default()).contains("q7zz"));
    }

    directory.command("resolve i3 --result 7").exits(0).await;
    assert_eq!(directory.command("run flows/flow.yaml --id i3").exits(0).await.stdout, "7\n");
}

#[tokio::test]
async fn an_error_has_every_secret_masked() {
    let body = format!("{DECLARATION}\ndo: [t: {{run: {{shell: {{command: 'echo 1234 >&2; exit 1'}}}}}}]");
    assert_fault(Desk::new().outcome_with(&body, json!(null), &SECRETS).await, "runtime", 500, "code 1: ***");
}
