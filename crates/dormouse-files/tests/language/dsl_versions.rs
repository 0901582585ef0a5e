//! A file is read by the DSL version that it declares.

use dormouse::{Event, Filter};
use dormouse_files::Folder;
use serde_json::json;

use crate::*;

fn format_file(dsl: &str, body: &str) -> String {
    format!("{}{body}", HEADER.replace("dsl: 1.0.0", &format!("dsl: {dsl}")))
}

fn get_parse_error(dsl: &str, body: &str) -> String {
    WorkflowFile::parse("flow.yaml", format_file(dsl, body).as_bytes()).unwrap_err().to_string()
}

#[tokio::test]
async fn an_error_filter_may_spell_detail_as_details_up_to_1_0_3() {
    let format_body = |filter: &str| {
        let raise = "r: {raise: {error: {type: t, status: 400, detail: late}}}";
        format!("do: [a: {{try: [{raise}], catch: {{errors: {{with: {{{filter}}}}}, do: [s: {{set: {{a: 1}}}}]}}}}]")
    };
    assert_eq!(output(&format_body("details: late"), json!(null)).await, json!({"a": 1}));
    assert_eq!(fault(&format_body("details: early"), json!(null)).await["detail"], "late");
    assert!(get_parse_error("1.0.3", &format_body("details: a, detail: b")).contains("another spelling"));
    assert!(get_parse_error("1.0.4", &format_body("details: late")).contains("did you mean `detail`?"));
}

#[cfg(unix)]
#[tokio::test]
async fn shell_arguments_may_be_a_map_up_to_1_0_2() {
    let body =
        r#"do: [t: {run: {shell: {command: 'printf "%s|" "$@"', arguments: {--colour: '${ .colour }', -v: null}}}}]"#;
    assert_eq!(output(body, json!({"colour": "dark blue"})).await, "--colour=dark blue|-v|");
    assert!(get_parse_error("1.0.3", body).contains("a list"));
}

#[tokio::test]
async fn an_item_called_index_hides_the_index() {
    let body = "do: [l: {for: {each: index, in: [7, 8]}, do: [s: {set: '${ $index }'}]}]";
    assert_eq!(output(body, json!(null)).await, 8);
}

#[test]
fn a_catch_condition_that_reads_an_errors_field_from_the_input_gets_a_warning() {
    for (condition, expected_count) in
        [(".status == 503", 1), ("$error.status == 503", 0), ("$error | .status == 503", 0), (".statuses != []", 0)]
    {
        let file = file(&format!("do: [a: {{try: [], catch: {{when: '{condition}'}}}}]"));
        assert_eq!(file.warnings().len(), expected_count, "{condition}");
    }
}

#[tokio::test]
async fn a_schedule_gives_whole_events_up_to_1_0_3_unless_read_says_otherwise() {
    for (dsl, read, path) in [
        ("1.0.0", "", ".[0].data.plan"),
        ("1.0.3", "", ".[0].data.plan"),
        ("1.0.3", "read: data", ".[0].plan"),
        ("1.0.4", "", ".[0].plan"),
    ] {
        let (store, directory) = (dormouse::open("memory://").await.unwrap(), tempfile::tempdir().unwrap());
        let body = format!("schedule: {{on: {{one: {{with: {{type: signup}}}}}}, {read}}}\ndo: [s: {{set: '{path}'}}]");
        std::fs::write(directory.path().join("flow.yaml"), format_file(dsl, &body)).unwrap();
        let host = Folder::new(directory.path()).host(&store).await.unwrap();
        host.client().publish(Event::named("signup"), "user-1", json!({"plan": "gold"})).await.unwrap();
        let instances: Vec<_> = host.client().list(Filter::default()).try_collect().await.unwrap();
        let instance = host.client().handle(dormouse::Workflow::<(), Value>::named("flow", None), &instances[0].id);
        assert_eq!(instance.result().await.unwrap(), "gold", "{dsl} {read}");
    }
}
