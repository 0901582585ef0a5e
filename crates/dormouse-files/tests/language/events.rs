//! `listen` and `emit`.

use dormouse::Event;
use serde_json::json;

use crate::*;

/// Sends these signals, with a reload after the first, and gives the output and how many stayed unread before the last.
async fn hear(task: &str, signals: &[(&str, Value)]) -> (Value, u64) {
    let body = format!(
        "do: [l: {{{task}}}, end: {{listen: {{to: {{one: {{with: {{type: end}}}}}}}}, output: {{as: $input}}}}]"
    );
    let mut flow = Flow::start(&body, json!({"id": 7})).await;
    for (place, (name, data)) in signals.iter().enumerate() {
        flow.signal(name, data.clone()).await;
        flow = if place == 0 { flow.reloaded().await } else { flow };
    }
    flow.idle().await;
    let unread = flow.client.describe(IT).await.unwrap().unread_signals;
    flow.signal("end", json!(null)).await;
    (flow.outcome().await.unwrap(), unread)
}

#[tokio::test]
async fn a_listen_gives_a_list_and_leaves_what_it_rejects() {
    let signals =
        [("a", json!({"n": 1})), ("b", json!("text")), ("a", json!({"n": 2, "id": 7})), ("b", json!({"n": 3}))];
    for (to, heard, unread) in [
        ("one: {with: {type: b}}", json!(["text"]), 3),
        ("one: {with: {type: b, data: '${ .n > 2 }'}}", json!([{"n": 3}]), 3),
        ("one: {with: {type: a, data: {id: '${ .id }'}}}", json!([{"n": 2, "id": 7}]), 3),
        ("one: {with: {type: '[b-d]'}}", json!(["text"]), 3),
        ("any: [with: {type: b}, with: {type: a}]", json!([{"n": 1}]), 3),
        ("all: [with: {type: b}, with: {type: a, data: {n: 2}}]", json!(["text", {"n": 2, "id": 7}]), 2),
        ("any: [], until: 'length == 3'", json!([{"n": 1}, "text", {"n": 2, "id": 7}]), 1),
        ("any: [], until: {one: {with: {type: a, data: {n: 2}}}}", json!([{"n": 1}, "text"]), 1),
    ] {
        assert_eq!(hear(&format!("listen: {{to: {{{to}}}}}"), &signals).await, (heard, unread), "{to}");
    }
}

#[tokio::test]
async fn foreach_runs_for_each_event_and_shapes_it() {
    let task = "listen: {to: {any: [with: {type: a}], until: $context.sum >= 5}, read: envelope},
        foreach: {item: e, do: [t: {set: '[$index, $e.type, .data]'}], output: {as: '. + [0]'},
                  export: {as: '{sum: ($context.sum + $e.data)}'}}";
    assert_eq!(hear(task, &[("a", json!(2)), ("a", json!(3))]).await.0, json!([[0, "a", 2, 0], [1, "a", 3, 0]]));
}

#[tokio::test]
async fn a_correlation_takes_the_events_that_are_published_under_its_value() {
    let body =
        "do: [l: {listen: {to: {one: {with: {type: paid}, correlate: {o: {from: .order, expect: '${ .id }'}}}}}}]";
    let store = dormouse::open("memory://").await.unwrap();
    let paid = || Event::<u32>::named("paid");
    Client::new(&store).publish(paid(), "18", 1).await.unwrap();
    Client::new(&store).publish(paid(), "17", 2).await.unwrap();
    assert_eq!(Flow::start_on(store, file(body), json!({"id": 17})).await.outcome().await, Ok(json!([2])));
}

#[tokio::test]
async fn a_correlation_by_id_takes_the_id_in_the_data() {
    let task = "listen: {to: {one: {with: {type: a}, correlate: {o: {from: .id, expect: .id}}}}}";
    assert_eq!(hear(task, &[("a", json!({"id": 8})), ("a", json!({"id": 7}))]).await, (json!([{"id": 7}]), 1));
}

#[tokio::test]
async fn an_emitted_event_reaches_a_listener_whose_correlation_it_fits() {
    let body = "
do:
  - f:
      fork:
        branches:
          - hear:
              listen:
                read: envelope
                to:
                  all:
                    - {with: {type: heat}, correlate: {room: {from: .data.room}}}
                    - {with: {type: damp, source: 'https://home/.*'}, correlate: {room: {from: .room}}}
              output: {as: 'map([.type, .source, .data.room])'}
          - tell:
              for: {in: [{t: heat, r: 1}, {t: damp, r: 2}, {t: damp, r: 1}]}
              do: [e: {emit: {event: {with: {type: '${ $item.t }', source: 'https://home/1', data: {room: '${ $item.r }'}}}}}]
              output: {as: keys}";
    let heard = json!([["heat", "https://home/1", 1], ["damp", "https://home/1", 1]]);
    assert_eq!(
        output(body, json!(null)).await,
        json!([heard, ["data", "id", "source", "specversion", "time", "type"]])
    );
}

#[tokio::test]
async fn data_that_cannot_name_an_event_is_an_error_of_the_task() {
    let emit = "do: [e: {emit: {event: {with: {type: a, subject: '${ . }'}}}}]";
    assert_fault(&fault(emit, json!("two\nlines")).await, "expression", "control character");
    let listen = "do: [l: {listen: {to: {one: {with: {type: a}, correlate: {o: {from: .o, expect: .missing}}}}}}]";
    assert_fault(&fault(listen, json!({})).await, "expression", "expects null");
}
