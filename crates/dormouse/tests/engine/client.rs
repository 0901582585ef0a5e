//! The client's options: attaching, idempotency keys, versions, and JSON that could not be delivered.

use dormouse::{Event, Schedule, Trigger};
use serde_json::Value;
use serde_json::value::RawValue;

use crate::rig::*;

cases![
    an_attached_handle_does_not_reach_a_new_instance_with_its_id,
    a_start_with_a_signal_and_an_idempotency_key_signals_once,
    a_start_rejects_a_second_signal,
    a_reused_idempotency_key_is_rejected_and_a_reused_plain_key_is_dropped,
    every_unversioned_start_takes_the_highest_version_and_a_child_takes_version_1,
    undecodable_json_is_rejected_at_every_entry_point,
    json_at_the_limits_of_decoding_is_delivered,
];
cases![WITH_SQL: a_published_event_is_committed_before_a_concurrent_transaction_runs];
cases![IN_MEMORY:
    a_registrar_rejects_a_workflow_that_needs_a_durable_store,
    an_error_keeps_the_causes_of_the_error_that_it_is_made_from,
];

type RawJson = Box<RawValue>;

async fn an_attached_handle_does_not_reach_a_new_instance_with_its_id(bed: &Bed) -> Verdict {
    let host = bed.host(|ctx| ctx.signal(GO)).await?;
    for (id, client) in [("local", host.client()), ("remote", bed.client.clone())] {
        let start = || client.start(flow::<u32>(), id, ());
        let (created, attached) = (start().or_attach().await?, start().or_attach().await?);
        attached.signal(GO, 1).await?;
        assert_eq!((created.result().await?, attached.result().await?), (1, 1));
        client.delete(id).await?;
        start().await?;
        for handle in [created, attached] {
            assert!(refusal(handle.signal(GO, 2).await).is_not_found());
        }
    }
    Ok(())
}

async fn a_start_with_a_signal_and_an_idempotency_key_signals_once(bed: &Bed) -> Verdict {
    let _host = bed.host(|ctx| ctx.signal(Signal::<()>::new("other"))).await?;
    let start = |key, data| bed.client.start(flow::<()>(), IT, ()).with_signal(GO, data).idempotency_key(key);
    for key in ["first", "first", "second"] {
        start(key, 1).await?;
    }
    assert!(matches!(refusal(start("first", 2).await), ClientError::Store(StoreError::KeyReused(_))));
    assert_eq!(bed.client.describe(IT).await?.unread_signals, 2);
    Ok(())
}

async fn a_start_rejects_a_second_signal(bed: &Bed) -> Verdict {
    let _host = bed.host(|ctx| ctx.signal(GO)).await?;
    let start = bed.client.start(flow::<u32>(), IT, ()).with_signal(GO, 1).with_signal(GO, 2);
    assert_says(refusal(start.await), &["`with_signal` was called twice"]);
    assert_eq!(bed.client.count(&Filter::default()).await?, 0);
    Ok(())
}

async fn a_reused_idempotency_key_is_rejected_and_a_reused_plain_key_is_dropped(bed: &Bed) -> Verdict {
    const PAID: Event<u32> = Event::new("paid");
    let workflow = async |ctx: Ctx| {
        let signals = [ctx.signal(GO).await?, ctx.signal(GO).await?];
        Ok([signals, [ctx.event(PAID, "order").await?, ctx.event(PAID, "order").await?]])
    };
    let (_host, instance) = bed.run(workflow).await?;
    let signal = |data| instance.signal(GO, data);
    let event = |data| bed.client.publish(PAID, "order", data);
    for _ in 0..2 {
        signal(1).idempotency_key("request-1").await?;
        event(1).idempotency_key("request-1").await?;
    }
    for result in [
        signal(2).idempotency_key("request-1").await,
        signal(1).source("other").idempotency_key("request-1").await,
        event(2).idempotency_key("request-1").await,
        event(1).source("other").idempotency_key("request-1").await,
    ] {
        assert_says(refusal(result), &["idempotency key `request-1`", "different data"]);
    }
    signal(3).key("request-1").await?;
    event(3).id("request-1").await?;
    signal(4).idempotency_key("request-2").await?;
    event(4).idempotency_key("request-2").await?;
    assert_eq!(instance.result().await?, [[1, 4], [1, 4]]);
    Ok(())
}

async fn every_unversioned_start_takes_the_highest_version_and_a_child_takes_version_1(bed: &Bed) -> Verdict {
    let unversioned = || Workflow::<(), u32>::named("order", None);
    let register = |builder: dormouse::host::HostBuilder<Probe>, version| {
        builder.register(Workflow::versioned("order", version), move |_, ()| async move { Ok(version) })
    };
    let builder = bed.builder().register(flow(), move |ctx: Ctx, ()| ctx.child(unversioned(), ()));
    let old_host = [1, 2].into_iter().fold(builder, register).start().await?;
    assert_eq!(old_host.client().start(unversioned(), "before", ()).await?.result().await?, 2);

    let new_host = register(bed.builder(), 3).start().await?;
    for (id, client) in [("old", old_host.client()), ("new", new_host.client()), ("remote", bed.client.clone())] {
        assert_eq!(client.start(unversioned(), id, ()).await?.result().await?, 3, "{id}");
    }
    let signalled = old_host.client().start(unversioned(), "signalled", ()).with_signal(GO, 1).await?;
    assert_eq!(signalled.result().await?, 3);
    let schedules = old_host.client().schedules();
    schedules.set(Schedule::new("daily", Trigger::Every(days(1)), unversioned(), ())).await?;
    assert_eq!(bed.client.handle(unversioned(), schedules.fire("daily").await?).result().await?, 3);
    assert_eq!(old_host.client().start(flow::<u32>(), "parent", ()).await?.result().await?, 1);
    Ok(())
}

async fn undecodable_json_is_rejected_at_every_entry_point(bed: &Bed) -> Verdict {
    const ECHO: Workflow<RawJson, ()> = Workflow::new("echo");
    const FORWARD: Workflow<(String, String), ()> = Workflow::new("forward");
    const COMMENT: Signal<RawJson> = Signal::new("comment");
    const POSTED: Event<RawJson> = Event::new("posted");
    let forward = async |ctx: Ctx, (operation, json): (String, String)| {
        let json = RawValue::from_string(json)?;
        match operation.as_str() {
            "send" => ctx.send(IT, COMMENT, json).await,
            "publish" => ctx.publish(POSTED, "key", json).await,
            _ => ctx.child(ECHO, json).await,
        }
    };
    let builder = bed.builder().register(ECHO, |ctx: Ctx, _| ctx.sleep(days(1))).register(FORWARD, forward);
    let host = builder.start().await?;
    let client = host.client();
    client.start(ECHO, IT, RawValue::NULL.to_owned()).await?;
    for (index, (text, expected)) in [
        (r#""thanks \ud83d""#.to_owned(), "unpaired surrogate"),
        (r#"["\ude00\ud83d"]"#.to_owned(), "unpaired surrogate"),
        (r#"{"\uD83D\u0041": 1}"#.to_owned(), "unpaired surrogate"),
        ("[1e999]".to_owned(), "out of range"),
        (format!("-1{}", "0".repeat(400)), "out of range"),
        (format!("0.{}", "1".repeat(20_000)), "20000 digits"),
    ]
    .into_iter()
    .enumerate()
    {
        let json = RawValue::from_string(text.clone())?;
        let schedule = Schedule::new("daily", Trigger::Every(days(1)), ECHO, json.clone());
        for result in [
            client.start(ECHO, "new", json.clone()).await.map(drop),
            client.start(ECHO, "new", RawValue::NULL.to_owned()).with_signal(COMMENT, json.clone()).await.map(drop),
            client.signal(IT, COMMENT, json.clone()).await,
            client.publish(POSTED, "key", json.clone()).await,
            client.resolve(IT, Ok(json.clone())).await.map(drop),
            client.schedules().set(schedule).await.map(drop),
        ] {
            assert_says(refusal(result), &[expected]);
        }
        for operation in ["send", "publish", "child"] {
            let sender =
                client.start(FORWARD, format!("{operation}-{index}"), (operation.into(), text.clone())).await?;
            assert_says(suspension(&sender).await?, &[expected]);
        }
    }
    let reserved_key = serde_json::json!({"$serde_json::private::RawValue": 1});
    assert_says(refusal(client.signal(IT, Signal::named("comment"), reserved_key).await), &["reserved"]);
    assert_eq!(client.describe(IT).await?.unread_signals, 0);
    assert_eq!(client.count(&Filter::default().workflow("echo")).await?, 1);
    Ok(())
}

async fn json_at_the_limits_of_decoding_is_delivered(bed: &Bed) -> Verdict {
    let (_host, instance) = bed.run(|ctx| ctx.signal(Signal::<Value>::new("comment"))).await?;
    let digits = "9".repeat(20_000);
    let text = format!(r#"["\ud83d\ude00", "\\ud83d", "1e999", "{digits}", 1.7976931348623157e308, 1e-999, -0]"#);
    instance.signal(Signal::new("comment"), RawValue::from_string(text.clone())?).await?;
    assert_eq!(instance.result().await?, serde_json::from_str::<Value>(&text)?);
    Ok(())
}

async fn a_published_event_is_committed_before_a_concurrent_transaction_runs(bed: &Bed) -> Verdict {
    let (tables, connection) = (Tables::new(bed).await?, bed.line.clone());
    let workflow = move |ctx: Ctx| {
        let (tables, connection) = (tables.clone(), connection.clone());
        async move {
            ctx.signal(GO).await?;
            let commits_before = connection.commits();
            let body = tables.sql_then("SELECT 1", move |_| Ok(connection.commits() - commits_before));
            futures::try_join!(ctx.publish(Event::new("paid"), "order", ()), ctx.transaction("write", body))
        }
    };
    let (_host, instance) = bed.run(workflow).await?;
    bed.rests_at(IT, "go").await?;
    instance.signal(GO, 1).await?;
    let ((), commits_before_body) = instance.result().await?;
    assert!(commits_before_body > 0, "the event waited for the transaction");
    Ok(())
}

async fn a_registrar_rejects_a_workflow_that_needs_a_durable_store(bed: &Bed) -> Verdict {
    let builder = bed.builder();
    let registrar = builder.registrar();
    let _host = builder.start().await?;
    let added = registrar.add(flow().needs_durable_store(), async |_: Ctx, ()| Ok(())).await;
    assert_says(refusal(added), &["workflow `flow` needs a durable store"]);
    assert_eq!(bed.client.hosts().await?[0].offers, []);
    Ok(())
}

async fn an_error_keeps_the_causes_of_the_error_that_it_is_made_from(bed: &Bed) -> Verdict {
    #[derive(Debug, thiserror::Error)]
    #[error("the charge failed")]
    struct ChargeError(#[source] std::io::Error);

    let build_error = || ChargeError(std::io::Error::other("connection reset"));
    let expected = "the charge failed: connection reset";
    let step =
        move |ctx: Ctx| ctx.step("charge", move |_| async move { Err::<(), _>(Error::permanent(build_error())) });
    let (_host, instance) = bed.run(step).await?;
    assert_says(refusal(instance.result().await), &[expected]);
    assert_eq!(Error::permanent(anyhow::Error::new(build_error())).message(), expected);

    let retried = Error::new(Error::permanent(build_error()).with_data(&51));
    assert_eq!((retried.message(), retried.data(), retried.is_permanent()), (expected, Some(51), false));
    Ok(())
}
