//! `for`, and loops made with `then`.

use dormouse::StoreOptions;
use serde_json::json;

use crate::*;

#[tokio::test]
async fn a_for_passes_each_output_on_and_obeys_while_and_exit() {
    let body = |extra| {
        format!(
            "do: [l: {{for: {{each: n, at: i, in: $context.items}}, {extra} do: [
            add: {{set: '{{seen: (.seen + [[$i, $n]])}}'}}, stop: {{if: $n == 0, set: ., then: exit}}]}}]"
        )
    };
    assert_eq!(output(&body(""), json!({"items": [5, 6]})).await, json!({"seen": [[0, 5], [1, 6]]}));
    assert_eq!(output(&body(""), json!({"items": [0, 6]})).await, json!({"seen": [[0, 0]]}));
    assert_eq!(output(&body("while: $n < 6,"), json!({"items": [5, 6, 1]})).await, json!({"seen": [[0, 5]]}));
    assert_eq!(output(&body(""), json!({"items": []})).await, json!({"items": []}));
    assert_fault(&fault(&body(""), json!({})).await, "expression", "must give a list, but gave null");
}

/// The bytes of every record that a loop over `count` items writes.
async fn written(body: &str, count: usize) -> usize {
    let mut options = StoreOptions::default();
    (options.limits.history_records, options.limits.history_bytes) = (u64::MAX >> 8, u64::MAX >> 8);
    let input = json!({"items": Vec::from_iter((0..count).map(|n| n.wrapping_mul(2_654_435_761) % 1_000_003))});
    let flow = Flow::start_on(Store::in_memory(options).unwrap(), file(body), input).await;
    assert_eq!(flow.outcome().await, Ok(json!(count)));
    let history: Vec<_> = flow.client.history(IT).try_collect().await.unwrap();
    history.iter().map(|entry| 16 + entry.data.as_ref().map_or(0, |data| data.stored_len())).sum()
}

#[tokio::test]
async fn a_loop_that_carries_or_gathers_a_list_stores_in_proportion_to_it() {
    for (task, end) in
        [(".n += 1", ".n"), ("{list: (.list // .items), n: (.n + 1)}", ".n"), (".all += [$item]", ".all | length")]
    {
        let body = format!("do: [l: {{for: {{in: .items}}, do: [t: {{set: '{task}'}}]}}]\noutput: {{as: '{end}'}}");
        let (few, many) = (written(&body, 500).await, written(&body, 2000).await);
        assert!(many < few * 5, "{task}: {few} bytes for 500 items, and {many} for 2000");
    }
}

#[tokio::test]
async fn a_loop_of_then_loads_as_little_after_many_rounds_as_after_few() {
    let body = "
do:
  - count: {set: '.n += 1', export: {as: '$context + {last: .n}'}}
  - again: {switch: [more: {when: .n < .rounds, then: count}]}
  - pause: {if: .n == .rounds, listen: {to: {one: {with: {type: go}}}}, output: {as: $input}, then: count}
output: {as: '[.n, $context.last]'}";
    let mut sizes = Vec::new();
    for rounds in [10, 5000] {
        let flow = Flow::start(body, json!({"rounds": rounds})).await.reloaded().await;
        let contents = flow.store.query().peek(dormouse::InstanceId::from(IT).into()).await.unwrap();
        sizes.push(
            contents.state.map_or(0, |state| state.len())
                + contents.records.iter().map(|(_, record)| record.len()).sum::<usize>(),
        );
        flow.signal("go", json!(null)).await;
        assert_eq!(flow.outcome().await, Ok(json!([rounds + 1, rounds + 1])));
    }
    assert!(sizes[1] < 2 * sizes[0] + 1000, "{sizes:?}");
}

#[tokio::test]
async fn a_loop_that_gathers_much_goes_on_rightly_after_a_reload() {
    let body = "
do:
  - l:
      for: {in: '[range(300)]'}
      do:
        - add: {set: '.all += [\"item \\($item)\"] | .by[\"k\\($item)\"] = $index'}
        - pause: {if: $item == 250, listen: {to: {one: {with: {type: go}}}}, output: {as: $input}}";
    let flow = Flow::start(body, json!({})).await.reloaded().await;
    flow.signal("go", json!(null)).await;
    let by = serde_json::Map::from_iter((0..300).map(|n| (format!("k{n}"), json!(n))));
    assert_eq!(
        flow.outcome().await,
        Ok(json!({"all": Vec::from_iter((0..300).map(|n| format!("item {n}"))), "by": by}))
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn an_endless_loop_of_pure_tasks_obeys_commands_and_timeouts() {
    let spin = "do: [spin: {set: '.n += 1', then: spin}]";
    let flow = Flow::start(spin, json!({})).await;
    flow.client.cancel(IT).await.unwrap();
    assert!(matches!(flow.running.instance().result().await, Err(ClientError::Cancelled { .. })));
    assert_fault(
        &fault(&format!("timeout: {{after: PT0.05S}}\n{spin}"), json!({})).await,
        "timeout",
        "the workflow did not",
    );
}
