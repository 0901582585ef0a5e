//! What an embedded host records. The recorder is the process's own, so this test has a binary of its own.

use dormouse::store::ManualClock;
use dormouse::{Client, Ctx, Error, Host, Result, Retry, Sql, StoreOptions, Workflow, secs};
use metrics_exporter_prometheus::PrometheusBuilder;

const ORDER: Workflow<bool, ()> = Workflow::new("order");

async fn order(ctx: Ctx<()>, is_good: bool) -> Result<()> {
    ctx.transaction("book", Sql::sqlite(|_| Ok(()))).await?;
    let charge = move |_| async move { if is_good { Ok(()) } else { Err(Error::permanent("declined")) } };
    ctx.step("charge", charge).retry(Retry::never()).await
}

#[tokio::test(flavor = "multi_thread")]
async fn starts_ends_and_latencies_are_recorded_once_and_by_workflow() -> anyhow::Result<()> {
    let recorder = PrometheusBuilder::new().build_recorder();
    let page = recorder.handle();
    metrics::set_global_recorder(recorder)?;
    dormouse::store::metrics::describe();

    let (folder, clock, mut options) =
        (tempfile::tempdir()?, ManualClock::new("2031-05-06T07:08:09Z".parse()?), StoreOptions::default());
    options.clock = Some(clock.clone().into());
    let store = dormouse::open_with(&folder.path().join("store.db").to_string_lossy(), options).await?;
    let start_host = || Host::builder(&store, ()).register(ORDER, order).start();
    start_host().await?.shutdown(secs(10)).await;
    let client = Client::new(&store);
    let late = client.start(ORDER, "late", true).await?;
    client.start(ORDER, "unwanted", true).await?;
    client.terminate("unwanted").await?;
    clock.advance(secs(7));

    let host = start_host().await?;
    late.result().await?;
    for (id, is_good) in [("good", true), ("bad", false)] {
        assert_eq!(host.client().start(ORDER, id, is_good).await?.result().await.is_ok(), is_good);
    }
    assert!(host.client().start(ORDER, "good", true).await.is_err());
    client.delete("good").await?;

    let page = page.render();
    for line in [
        r#"dormouse_instances_started_total{workflow="order"} 3"#,
        r#"dormouse_instances_ended_total{workflow="order",status="succeeded"} 2"#,
        r#"dormouse_instances_ended_total{workflow="order",status="failed"} 1"#,
        r#"dormouse_instances_ended_total{workflow="order",status="terminated"} 1"#,
        r#"dormouse_step_seconds_count{workflow="order",outcome="succeeded"} 5"#,
        r#"dormouse_step_seconds_count{workflow="order",outcome="failed"} 1"#,
        r#"dormouse_runnable_wait_seconds_count{workflow="order"} 1"#,
        r#"dormouse_runnable_wait_seconds_sum{workflow="order"} 7"#,
        "# HELP dormouse_commit_seconds How long a commit to the store took, with its sync.",
    ] {
        assert!(page.lines().any(|found| found == line), "{line} is not in:\n{page}");
    }
    Ok(())
}
