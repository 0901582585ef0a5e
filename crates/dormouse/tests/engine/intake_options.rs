//! A start or a signal in the application's transaction honours the same options as an awaited one.

use dormouse::client::{SendSignal, Start};
use dormouse::postgres::sqlx::Connection;
use dormouse::store::{Registration, TraceContext};

use crate::rig::*;

cases![
    a_handles_signal_in_a_transaction_does_not_reach_a_new_instance_with_its_id,
    a_start_in_a_transaction_attaches_or_repeats_without_an_error,
    a_signal_in_a_transaction_keeps_its_source_and_idempotency_key,
    a_start_in_a_transaction_continues_its_trace,
    plain_sql_has_the_same_options_and_takes_the_highest_version,
    a_row_with_invalid_options_or_undecodable_json_is_rejected,
];

const ORDER: Workflow<u32, u32> = Workflow::new("order");

async fn start_host(bed: &Bed) -> Verdict<Host> {
    Ok(bed.builder().register(ORDER, |ctx: Ctx, _| ctx.signal(Signal::new("finish"))).start().await?)
}

/// Defines a function that submits one request in a transaction of its own, on either database.
macro_rules! define_submit {
    ($name:ident, $request:ty, $method:ident) => {
        async fn $name(tables: &Tables, request: $request) -> Verdict {
            if tables.is_file {
                let mut connection = tables.file()?;
                let transaction = connection.transaction()?;
                request.$method(&transaction)?;
                return Ok(transaction.commit()?);
            }
            let mut connection = tables.server().await?;
            let mut transaction = connection.begin().await?;
            request.$method(&mut transaction).await?;
            Ok(transaction.commit().await?)
        }
    };
}

define_submit!(submit_start, Start<u32>, start_in);
define_submit!(submit_signal, SendSignal, signal_in);

/// Waits until every row is processed, and asserts that the rejected ones have these errors, in order.
async fn assert_rejected(bed: &Bed, tables: &Tables, expected: &[&str]) -> Verdict {
    eventually(async || {
        bed.clock.advance(secs(1));
        Ok(tables.column("SELECT 'pending' FROM {intake} WHERE error IS NULL").await?.is_empty())
    })
    .await?;
    let errors = tables.column("SELECT error FROM {intake} ORDER BY number").await?;
    assert_eq!(errors.len(), expected.len(), "{errors:#?}");
    errors.iter().zip(expected).for_each(|(error, expected)| assert_says(error, &[expected]));
    Ok(())
}

async fn a_handles_signal_in_a_transaction_does_not_reach_a_new_instance_with_its_id(bed: &Bed) -> Verdict {
    let (tables, _host) = (Tables::new(bed).await?, start_host(bed).await?);
    let deleted = bed.client.start(ORDER, IT, 0).await?;
    deleted.signal(Signal::new("finish"), 0).await?;
    deleted.result().await?;
    bed.client.delete(&deleted).await?;
    let current = bed.client.start(ORDER, IT, 0).await?;
    submit_signal(&tables, deleted.signal(Signal::new("finish"), 1)).await?;
    submit_signal(&tables, current.signal(Signal::new("finish"), 2)).await?;
    assert_rejected(bed, &tables, &["has been deleted"]).await?;
    assert_eq!(current.result().await?, 2);
    Ok(())
}

async fn a_start_in_a_transaction_attaches_or_repeats_without_an_error(bed: &Bed) -> Verdict {
    let (tables, _host) = (Tables::new(bed).await?, start_host(bed).await?);
    let due = bed.clock.now();
    let start = |id, input| {
        bed.client.start(ORDER, id, input).attribute("due", due).attribute("rate", 2.0).attribute("count", 2)
    };
    start("awaited", 1).idempotency_key("request-1").await?;
    for id in ["awaited", "submitted", "submitted"] {
        submit_start(&tables, start(id, 1).idempotency_key("request-1")).await?;
    }
    for id in ["awaited", "attached"] {
        submit_start(&tables, start(id, 2).or_attach()).await?;
    }
    assert_rejected(bed, &tables, &[]).await?;
    start("submitted", 1).idempotency_key("request-1").await?;
    assert_eq!(bed.client.count(&Filter::default()).await?, 3);

    submit_start(&tables, start("submitted", 2).idempotency_key("request-1")).await?;
    submit_start(&tables, start("submitted", 1).idempotency_key("request-2")).await?;
    assert_rejected(bed, &tables, &["already exists", "already exists"]).await
}

async fn a_signal_in_a_transaction_keeps_its_source_and_idempotency_key(bed: &Bed) -> Verdict {
    let (tables, _host) = (Tables::new(bed).await?, start_host(bed).await?);
    for data in [1, 1, 2] {
        submit_start(&tables, bed.client.start(ORDER, IT, 0).with_signal(GO, data).idempotency_key("first")).await?;
        submit_signal(&tables, bed.client.signal(IT, GO, data).source("psp").idempotency_key("second")).await?;
    }
    assert_rejected(bed, &tables, &["idempotency key `first`", "idempotency key `second`"]).await?;
    let inbox = bed.store.instances().read_inbox(bed.client.describe(IT).await?.summary.uid, 0).await?;
    let sources = Vec::from_iter(inbox.iter().filter_map(|message| message.received()).map(|signal| signal.source));
    assert_eq!(sources, [None, Some("psp".into())]);
    Ok(())
}

async fn a_start_in_a_transaction_continues_its_trace(bed: &Bed) -> Verdict {
    let tables = Tables::new(bed).await?;
    start_host(bed).await?.shutdown(days(1)).await;
    // This owner processes the intake table and runs no workflow, so the instance stays unlocked.
    let mut registration = Registration::new(Vec::new(), drop);
    registration.lease = days(1);
    let _owner = bed.store.instances().register(registration).await?;
    let trace = TraceContext::new(77, 5, 1).map(|trace| trace.with_state("shop=1"));
    submit_start(&tables, trace.iter().cloned().fold(bed.client.start(ORDER, IT, 0), Start::trace)).await?;
    assert_rejected(bed, &tables, &[]).await?;
    let (owner, _) = bed.seize(IT).await?;
    assert_eq!(bed.store.instances().load(owner.id(), &IT.into()).await?.trace.as_deref(), trace.as_ref());
    Ok(())
}

async fn plain_sql_has_the_same_options_and_takes_the_highest_version(bed: &Bed) -> Verdict {
    let (tables, _host) = (Tables::new(bed).await?, start_host(bed).await?);
    let version_2 = bed.builder().register(Workflow::versioned("order", 2), |ctx: Ctx, _: u32| ctx.signal(GO));
    let _new_host = version_2.start().await?;
    let starts = r#"INSERT INTO {intake} (instance, workflow, input, options) VALUES
        ('it', 'order', '1', '{"idempotency_key": "k"}'), ('it', 'order', '1', '{"idempotency_key": "k", "uid": null}'),
        ('it', 'order', '2', '{"or_attach": true}')"#;
    tables.run(starts).await?;
    assert_rejected(bed, &tables, &[]).await?;
    let summary = bed.client.describe(IT).await?.summary;
    assert_eq!(summary.workflow.version, 2);
    let options = serde_json::json!({"uid": summary.uid.to_string(), "source": "psp"});
    let signal =
        format!("INSERT INTO {{intake}} (instance, signal, data, options) VALUES ('it', 'go', '7', '{options}')");
    tables.run(&signal).await?;
    assert_rejected(bed, &tables, &[]).await?;
    assert_eq!(bed.client.handle(ORDER, IT).result().await?, 7);
    Ok(())
}

async fn a_row_with_invalid_options_or_undecodable_json_is_rejected(bed: &Bed) -> Verdict {
    let (tables, _host) = (Tables::new(bed).await?, start_host(bed).await?);
    let start_with_uid = format!(r#"'order', 'go', '{{"uid": "{:032x}"}}'"#, 1);
    let rows = [
        ("workflow, options", r#"'order', '{"or_atach": true}'"#, "unknown field `or_atach`"),
        ("workflow, options", "'order', '[]'", "column `options`"),
        ("workflow, options", r#"'order', '{"source": "psp"}'"#, "`source` requires `signal`"),
        ("workflow, options", r#"'order', '{"tracestate": "a=1"}'"#, "`tracestate` requires `traceparent`"),
        ("workflow, signal, options", &start_with_uid, "`uid` requires"),
        ("signal, options", r#"'go', '{"uid": "17"}'"#, "32 hexadecimal digits"),
        ("signal, options", r#"'go', '{"or_attach": true}'"#, "`or_attach` requires `workflow`"),
        ("signal, options", r#"'go', '{"traceparent": ""}'"#, "`traceparent` requires `workflow`"),
        ("signal, key, options", r#"'go', 'a', '{"idempotency_key": "b"}'"#, "`key` to be null"),
        ("signal, data", r#"'go', '"\ud83d"'"#, "unpaired surrogate"),
        ("workflow, input", "'order', '1e999'", "out of range"),
    ];
    for (columns, values, _) in rows {
        tables.run(&format!("INSERT INTO {{intake}} (instance, {columns}) VALUES ('it', {values})")).await?;
    }
    assert_rejected(bed, &tables, &rows.map(|(.., expected)| expected)).await?;
    assert_eq!(bed.client.count(&Filter::default()).await?, 0);
    Ok(())
}
