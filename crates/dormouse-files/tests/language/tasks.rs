//! The tasks that steer, and the flow of data.

use serde_json::json;

use crate::*;

#[tokio::test]
async fn only_true_and_false_are_booleans() {
    let body = r#"do: [a: {set: {a: Yes, b: NO, c: off, on: x, d: "true", e: 12:30, f: 2027-01-02, g: true}}]"#;
    let expected =
        json!({"a": "Yes", "b": "NO", "c": "off", "on": "x", "d": "true", "e": "12:30", "f": "2027-01-02", "g": true});
    assert_eq!(output(body, json!(null)).await, expected);
}

#[tokio::test]
async fn numbers_keep_their_digits_and_keys_their_order() {
    let body =
        "do: [a: {set: {z: 18446744073709551616, zip: 01234, price: 1.10, hex: 0x1F, half: .5, v: 1.2.3, n: ~}}]";
    let flow = Flow::start(body, json!(null)).await;
    let expected = r#"{"z":18446744073709551616,"zip":"01234","price":1.10,"hex":31,"half":0.5,"v":"1.2.3","n":null}"#;
    assert_eq!(flow.running.instance().result().await.unwrap().get(), expected);
}

#[tokio::test]
async fn every_task_that_ran_is_in_the_history_in_order() {
    let body = "
do:
  - choose: {switch: [rest: {then: end}, big: {when: .n > 1, then: group}]}
  - jumped: {set: {x: 1}}
  - group:
      do:
        - skipped: {if: .n < 0, set: {x: 2}, then: end}
        - leave: {set: {x: 3}, then: exit}
        - unreached: {set: {x: 4}}
  - last: {do: [stop: {set: '${ .x + 1 }', then: end}]}
  - after: {set: {x: 5}}
output: {as: '[.]'}";
    let flow = Flow::start(body, json!({"n": 2})).await;
    assert_eq!(flow.outcome().await, Ok(json!([4])));
    assert_eq!(flow.tasks().await, ["choose", "group", "leave", "last", "stop"]);
}

#[tokio::test]
async fn data_passes_through_input_output_and_export() {
    let body = "
input: {from: '{order: .raw}'}
do:
  - first:
      input: {from: .order}
      set: {twice: '${ .n * 2 }'}
      output: {as: '{now: .twice, was: $input.n, raw: $task.input, task: $task.reference}'}
      export: {as: '$context + {kept: $output.now}'}
  - second:
      set: '{previous: ., context: $context, id: $workflow.id, given: $workflow.input, by: $runtime.name}'";
    let expected = json!({
        "previous": {"now": 8, "was": 4, "raw": {"order": {"n": 4}}, "task": "/do/0/first"},
        "context": {"order": {"n": 4}, "kept": 8}, "id": "it", "given": {"raw": {"n": 4}}, "by": "Dormouse",
    });
    assert_eq!(output(body, json!({"raw": {"n": 4}})).await, expected);
}

#[tokio::test]
async fn each_schema_is_checked() {
    let schema = "{schema: {document: {type: object, required: [id]}}}";
    for (body, what, place) in [
        (format!("input: {schema}\ndo: []"), "input", "/input"),
        (format!("output: {schema}\ndo: []"), "output", "/output"),
        (format!("do: [a: {{set: {{id: 1}}, input: {schema}}}]"), "input", "/do/0/a"),
        (format!("do: [a: {{set: {{x: 1}}, output: {schema}}}]"), "output", "/do/0/a"),
        (format!("do: [a: {{set: {{id: 1}}, export: {schema}}}]"), "context", "/do/0/a"),
    ] {
        let fault = fault(&body, json!({})).await;
        assert_fault(&fault, "validation", &format!("the {what} does not fit its schema: \"id\" is a required"));
        assert_eq!((&fault["instance"], &fault["status"]), (&json!(place), &json!(400)));
    }
}

#[tokio::test]
async fn a_fork_gives_outputs_in_declared_order_and_keeps_every_export() {
    let body = "
do:
  - both:
      fork:
        branches:
          - slow: {wait: PT0.05S, output: {as: '1'}, export: {as: '$context + {a: 1}'}}
          - quick: {set: '2', export: {as: '$context + {b: 2} | del(.old)'}}
  - tell: {set: '[., $context]'}";
    assert_eq!(output(body, json!({"old": 0})).await, json!([[1, 2], {"a": 1, "b": 2}]));
}

#[tokio::test]
async fn the_first_branch_to_win_or_fail_ends_the_others() {
    let fork = |compete, quick| {
        format!("do: [f: {{fork: {{compete: {compete}, branches: [slow: {{wait: P1D}}, quick: {quick}]}}}}]")
    };
    assert_eq!(output(&fork(true, "{set: {won: true}}"), json!(null)).await, json!({"won": true}));
    for competes in [true, false] {
        let fault = fault(&fork(competes, "{raise: {error: {type: lost, status: 409}}}"), json!(null)).await;
        assert_eq!(fault, json!({"type": "lost", "status": 409, "instance": "/do/0/f/fork/branches/1/quick"}));
    }
}

#[tokio::test]
async fn a_wide_fork_of_namesakes_replays() {
    let branches =
        "same: {do: [tick: {if: now > 0, wait: PT0S}, go: {listen: {to: {one: {with: {type: go}}}}}]},".repeat(40);
    let flow =
        Flow::start(&format!("do: [f: {{fork: {{branches: [{branches}]}}}}]"), json!(null)).await.reloaded().await;
    for number in 0..40 {
        flow.signal("go", json!(number)).await;
    }
    assert_eq!(flow.outcome().await.unwrap().as_array().unwrap().len(), 40);
}

#[tokio::test]
async fn a_function_takes_its_arguments_as_input_and_cannot_recurse_without_end() {
    let body = "
use:
  functions:
    count:
      do:
        - deeper: {if: .n > 0, call: count, with: {n: '${ .n - 1 }'}}
        - add: {set: '.total += 1'}
do: [go: {call: count, with: {n: '${ . }'}}]";
    assert_eq!(output(body, json!(3)).await, json!({"n": 0, "total": 4}));
    assert_fault(&fault(body, json!(1000)).await, "runtime", "nested deeper than the limit");
}

#[tokio::test]
async fn input_is_never_evaluated() {
    let input = json!({"a": "${ 1 + 1 }", "b": ".a"});
    assert_eq!(output("do: [a: {set: '${ . }'}, b: {set: {a: '${ .a }', b: '${ .b }'}}]", input.clone()).await, input);
}

#[tokio::test]
async fn a_value_nested_to_the_limit_passes_through_tasks() {
    let deep = (0..99).fold(json!("x".repeat(600)), |inner, _| json!({"a": inner}));
    assert_eq!(output("do: [a: {for: {in: '[1]'}, do: [b: {set: '[.]'}]}]", deep.clone()).await, json!([deep]));
}

#[tokio::test]
async fn the_time_that_an_expression_saw_is_the_same_after_a_reload() {
    let body = "
do:
  - outer:
      input: {from: '[now, $workflow.startedAt.epoch.milliseconds, $task.startedAt.iso8601]'}
      do:
        - keep: {set: '{seen: .}'}
        - pause: {listen: {to: {one: {with: {type: go}}}}, output: {as: $input.seen}}
      output: {as: '[. == $input, .[0] > 1e9, .[1] > 1e12]'}";
    let flow = Flow::start(body, json!(null)).await.reloaded().await;
    flow.signal("go", json!(null)).await;
    assert_eq!(flow.outcome().await, Ok(json!([true, true, true])));
}
