//! What is found before a run.

use serde_json::json;

use crate::*;

fn problems(text: &str) -> Vec<String> {
    let problems = match WorkflowFile::parse("flow.yaml", text.as_bytes()) {
        Ok(file) => file.warnings().to_vec(),
        Err(invalid) => invalid.problems,
    };
    let kind = |is_warning| if is_warning { "warning " } else { "" };
    problems.iter().map(|it| format!("{}{}:{} {}", kind(it.is_warning), it.line, it.column, it.message)).collect()
}

/// Each task has exactly one problem, with these words in it.
#[track_caller]
fn assert_each(cases: &[(&str, &str)]) {
    for (task, words) in cases {
        let found = problems(&format!("{HEADER}use: {{secrets: [key]}}\ndo: [t: {{{task}}}]"));
        assert!(found.len() == 1 && found[0].contains(words), "{task}: {found:#?}");
    }
}

#[test]
fn every_mistake_is_reported_with_its_place() {
    let text = "\
document: {dsl: 1.0.0, namespace: tests, name: flow, version: 1.0, auther: me}
do:
  - first:
      set: {a: 1, a: 2}
      then: secnod
  - second:
      if: .a >
      call: http
      with: {method: get, endpont: 'http://localhost'}
  - third: {wait: soon}
    fourth: {wait: PT1S}
";
    let expected = [
        "1:63 `version` must be a version of three numbers",
        "warning 1:68 unknown key `auther`",
        "4:19 duplicate key `a`",
        "5:13 `then` leads to `secnod`, which is not a task of this same list; did you mean `second`?",
        "7:11 the expression `.a >` is not valid jq",
        "9:7 `with` lacks the key `endpoint`",
        "9:27 unknown key `endpont` in an HTTP call; did you mean `endpoint`?",
        "10:19 `soon` is not a duration",
        "11:5 an item of this list holds one task",
    ];
    let found = problems(text);
    assert!(found.len() == expected.len() && found.iter().zip(expected).all(|(a, b)| a.starts_with(b)), "{found:#?}");
    let shown = WorkflowFile::parse("flow.yaml", text.as_bytes()).unwrap_err().problems[3].to_string();
    assert!(shown.ends_with("\n    5 |       then: secnod\n      |             ^"), "{shown}");
}

#[test]
fn what_does_not_run_is_refused_as_not_supported() {
    let auth = |scheme| {
        format!("call: http, with: {{method: get, endpoint: {{uri: 'http://a', authentication: {{{scheme}: {{}}}}}}}}")
    };
    let (oauth2, oidc, digest) = (auth("oauth2"), auth("oidc"), auth("digest"));
    let tasks = [
        "run: {container: {image: a}}",
        "run: {script: {language: js, code: a}}",
        "call: grpc, with: {}",
        "call: asyncapi, with: {}",
        "call: mcp, with: {}",
        "call: a2a, with: {}",
        "call: 'log:1.0.0@default'",
        "set: env.HOME",
        "set: $ENV",
        "set: halt",
        "set: input",
        "set: $authorization",
        "set: 'import \"a\" as a; 1'",
        "set: !include other.yaml",
        "listen: {to: {one: {with: {type: a, id: b}}}}",
        &oauth2,
        &oidc,
        &digest,
    ];
    for task in tasks {
        assert!(problems(&format!("{HEADER}do: [t: {{{task}}}]")).concat().contains("not supported"), "{task}");
    }
    for top in [
        "use: {extensions: []}",
        "use: {catalogs: {}}",
        "evaluate: {language: js}",
        "evaluate: {mode: loose}",
        "schedule: {on: {all: [with: {type: a}, with: {type: b}]}}",
    ] {
        let found = problems(&format!("{HEADER}{top}\ndo: []"));
        assert!(found.len() == 1 && found[0].starts_with("2:") && found[0].contains("not supported"), "{found:?}");
    }
}

#[test]
fn data_cannot_become_code_and_secrets_stay_in_their_places() {
    let refusal = "pass the value in `arguments`";
    assert_each(&[
        ("run: {shell: {command: '${ .script }'}}", refusal),
        ("run: {shell: {command: 'echo ${.name}'}}", refusal),
        ("run: {shell: {command: 'echo ${$item}'}}", refusal),
        ("set: $secrets.key", "only in authentication"),
        ("run: {shell: {command: echo, arguments: ['${ $secrets.key }']}}", "only in authentication"),
        (
            "run: {shell: {command: cat, stdin: '${ $secrets.key }'}}, output: {as: $secrets.key}",
            "only in authentication",
        ),
        (
            "call: http, with: {method: get, endpoint: 'http://a', query: {k: '${ $secrets.key }'}}",
            "only in authentication",
        ),
        ("run: {shell: {command: cat, stdin: $secrets.kye}}", "not declared under `use.secrets`; did you mean `key`?"),
    ]);
    assert_eq!(file(r#"do: [t: {run: {shell: {command: 'echo "${HOME}" ${1:-x} ${#} ${$}'}}}]"#).warnings(), []);
}

#[test]
fn a_mistake_is_told_once_with_what_to_do() {
    assert_each(&[
        ("set: $itme", "there is no variable `$itme` here"),
        ("set: lenght", "did you mean `length`?"),
        ("set: {a: 'Hello ${ .name }'}", "warning"),
        ("set: {a: '${ .a } and ${ .b }'}", "must be the whole value"),
        ("set: {a: 1}, wait: PT1S", "cannot stand beside"),
        ("set: {a: 1}, catch: {}", "unknown key `catch`"),
        ("if: 'true'", "needs one of"),
        ("try: []", "lacks the key `catch`"),
        ("for: {in: .}", "lacks the key `do`"),
        ("for: {in: ., each: context}, do: []", "is taken"),
        ("do: {a: {set: {b: 1}}}", "must be a list"),
        ("do: [inner: {set: {a: 1}, then: t}]", "same list"),
        ("fork: {compete: yes, branches: []}", "`true` or `false`"),
        ("switch: [a: {then: end}, b: {then: end}]", "only one case"),
        ("wait: {second: 1}", "did you mean `seconds`?"),
        ("wait: {seconds: -1}", "negative"),
        ("wait: 5", "not a duration"),
        ("wait: PT1S, timeout: PT1S", "after: PT1S"),
        ("raise: {error: missing}", "`use.errors` does not define `missing`"),
        ("call: HTTP", "did you mean `http`?"),
        ("call: http, with: {method: get, endpoint: 'http://a/${ .id }'}", "whole URI"),
        ("call: http, with: {method: get, endpoint: 'http://a/${id}'}", "whole URI"),
        ("call: http, with: {method: get, endpoint: 'http://a/{order.id}'}", "`{order.id}` is empty unless"),
        ("call: http, with: {method: get, endpoint: 'http://a/{id'}", "not closed"),
        ("call: http, with: {method: get, endpoint: 'file:///etc/passwd'}", "http://"),
        ("wait: PT1S, input: {schema: {document: {type: text}}}", "not a valid JSON Schema"),
        ("wait: PT1S, input: {schema: {document: {$ref: 'http://127.0.0.1/a.json'}}}", "not supported"),
        ("listen: {to: {any: [], until: {any: [], until: 'true'}}}", "unknown key `until`"),
    ]);
    for (text, words) in [
        ("", "empty"),
        ("a: [", "not valid YAML"),
        ("a:\u{a0}1\nb: 2", "no-break"),
        ("- 1", "must be a map"),
        ("a: 1\n---\nb: 2", "second document"),
    ] {
        assert!(problems(text).concat().contains(words), "{text}: {:?}", problems(text));
    }
    assert!(
        problems(&format!("{HEADER}schedule: {{cron: '61 * * * *'}}\ndo: []"))[0].contains("not a cron expression")
    );
}

#[test]
fn an_expression_that_a_comment_cuts_off_is_refused() {
    for key in ["set:", "set:\n        title:"] {
        let found = problems(&format!("{HEADER}do:\n  - t:\n      {key} ${{ \"Order #\\(.id)\" }}"));
        assert!(
            found.len() == 1 && found[0].contains("begins a comment") && !found[0].contains("warning"),
            "{found:?}"
        );
    }
}

#[test]
fn a_file_that_blows_up_is_refused() {
    let laughs: String = (1..40).map(|n| format!("a{n}: &a{n} [*a{0}, *a{0}, *a{0}]\n", n - 1)).collect();
    let tower: String = (1..300).map(|n| format!("a{n}: &a{n} [*a{}]\n", n - 1)).collect();
    let expression = |text: String| format!("{HEADER}do: [t: {{set: '{text}'}}]");
    for text in [
        format!("a0: &a0 ha\n{laughs}"),
        format!("a0: &a0 ha\n{tower}"),
        "[".repeat(500_000),
        "- ".repeat(500_000),
        format!("{HEADER}do: []\n#{}", "x".repeat(1 << 20)),
        expression("(".repeat(100_000)),
    ] {
        assert!(problems(&text).concat().contains("limit"), "{:.60}: {:?}", text, problems(&text));
    }
    assert!(problems("a: &a [*a]")[0].contains("inside"));
    assert_eq!(problems(&expression("(".repeat(16_000))).len(), 1);
    assert_eq!(problems(&expression(format!("{}.{}", "[".repeat(8000), "]".repeat(8000)))), [""; 0]);
}

#[tokio::test]
async fn a_file_gives_the_same_however_it_is_saved() {
    let plain = format!("{HEADER}do:\n  - a:\n      set:\n        text: |\n          é😀\n          b\n        n: 1\n");
    let json = "{\n\t\"document\": {\"dsl\": \"1.0.0\", \"namespace\": \"tests\", \"name\": \"flow\", \"version\": \"1.0.0\"},\n\t\
        \"do\": [{\"a\": {\"set\": {\"text\":\"\\u00e9\\ud83d\\ude00\\nb\\n\", \"n\": 1}}}]\n}";
    let anchored =
        plain.replace("version: 1.0.0}", "version: 1.0.0, metadata: &m {n: &one 1}}").replace("n: 1\n", "<<: *m\n");
    for bytes in [
        plain.replace('\n', "\r\n").into_bytes(),
        format!("\u{feff}--- # start\n{plain}...\n").into_bytes(),
        format!("%YAML 1.2\n---\n# a comment\n{plain}---\n").into_bytes(),
        format!("\u{feff}{plain}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
        json.into(),
        anchored.into_bytes(),
    ] {
        let file = WorkflowFile::parse("flow", &bytes).unwrap_or_else(|invalid| panic!("{invalid}"));
        let flow = Flow::start_on(dormouse::open("memory://").await.unwrap(), file, json!(null)).await;
        assert_eq!(flow.outcome().await, Ok(json!({"text": "é😀\nb\n", "n": 1})));
    }
}

#[test]
fn the_files_in_the_manual_are_valid() {
    let pages = [include_str!("../../../../README.md"), include_str!("../../../../docs/workflow-files.md")];
    let blocks =
        pages.iter().flat_map(|page| page.split("```yaml\n").skip(1)).filter_map(|rest| rest.split("```").next());
    assert_eq!(Vec::from_iter(blocks.map(problems)), [[""; 0]; 3]);
}
