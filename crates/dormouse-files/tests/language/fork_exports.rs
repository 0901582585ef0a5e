//! What the branches of a fork export.

use serde_json::json;

use crate::*;

async fn run_fork(context: Value, exports: &[&str]) -> Result<Value, Value> {
    let branches = exports
        .iter()
        .enumerate()
        .map(|(index, export)| format!("b{index}: {{set: {{}}, export: {{as: '$context | {export}'}}}}"));
    let branches = Vec::from_iter(branches).join(", ");
    let body = format!("do: [f: {{fork: {{branches: [{branches}]}}}}, s: {{set: '${{ $context }}'}}]");
    Flow::start(&body, context).await.outcome().await
}

#[tokio::test]
async fn changes_to_different_keys_are_merged_at_any_depth() {
    let exports =
        [".results.a = 1 | .state = \"done\"", ".results.b = [2] | del(.old)", ".state = \"done\" | del(.old)"];
    let expected = json!({"state": "done", "kept": 0, "results": {"a": 1, "b": [2]}});
    assert_eq!(run_fork(json!({"state": "open", "kept": 0, "old": 1}), &exports).await, Ok(expected));
}

#[tokio::test]
async fn conflicting_changes_are_an_error_that_names_the_key() {
    let context = json!({"done": [], "count": 0, "log": "a", "order": {"line 1": 1}});
    for (exports, path) in [
        ([".done += [1]", ".done += [2]"], "`$context.done`"),
        ([".done += [1]", ".done += [1]"], "`$context.done`"),
        ([".count += 1", ".count += 1"], "`$context.count`"),
        ([".fresh += 1", ".fresh += 1"], "`$context.fresh`"),
        ([".log += \"b\"", ".log += \"b\""], "`$context.log`"),
        ([".order[\"line 1\"] = 2", ".order[\"line 1\"] = 3"], "`$context.order[\"line 1\"]`"),
        (["del(.order)", ".order.total = 1"], "`$context.order`"),
        (["[]", ".count = 1"], "`$context`"),
    ] {
        assert_fault(&run_fork(context.clone(), &exports).await.unwrap_err(), "runtime", path);
    }
}

#[tokio::test]
async fn a_branch_that_fails_does_not_hide_a_conflict() {
    let append = "{set: {}, export: {as: '$context | .done += [$task.name]'}}";
    let fail = "{do: [w: {listen: {to: {one: {with: {type: go}}}}}, r: {raise: {error: {type: t, status: 409}}}]}";
    let flow =
        Flow::start(&format!("do: [f: {{fork: {{branches: [a: {append}, b: {append}, c: {fail}]}}}}]"), json!({}))
            .await;
    let flow = flow.reloaded().await;
    flow.signal("go", Value::Null).await;
    let fault = flow.outcome().await.unwrap_err();
    assert_fault(&fault, "runtime", "`$context.done`");
    assert_fault(&fault, "runtime", "a branch also failed: t (409)");
}
