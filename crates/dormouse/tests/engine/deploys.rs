//! Waits that a deploy adds to instances that are asleep.

use dormouse::Event;
use dormouse::store::backend::Scan;

use crate::rig::*;

cases![
    a_signal_after_a_deploy_wakes_the_wait_that_it_added,
    a_signal_from_before_a_deploy_wakes_the_wait_that_it_added,
    a_signal_that_an_old_host_reads_during_a_deploy_reaches_the_new_code,
    a_starting_host_loads_only_instances_with_unread_signals_and_each_once,
    an_added_event_wait_or_timer_begins_at_the_next_load,
    the_index_of_unread_signals_keeps_only_open_instances,
];

const PAID: Event<u32> = Event::new("paid");

async fn run_old_code(ctx: Ctx) -> Result<Option<u32>> {
    ctx.sleep(days(30)).await.map(|()| None)
}

async fn run_new_code(ctx: Ctx) -> Result<Option<u32>> {
    tokio::select! {
        elapsed = ctx.sleep(days(30)) => elapsed.map(|()| None),
        data = ctx.signal(GO) => data.map(Some),
    }
}

async fn wait_for_output(bed: &Bed, instance: &Handle<Option<u32>>) -> Verdict<Option<u32>> {
    advance_until(bed, eventually(async || Ok(bed.status(IT).await?.is_completed()))).await?;
    Ok(instance.result().await?)
}

async fn a_signal_after_a_deploy_wakes_the_wait_that_it_added(bed: &Bed) -> Verdict {
    let instance = bed.park(run_old_code).await?;
    let _host = bed.host(run_new_code).await?;
    instance.signal(GO, 7).await?;
    assert_eq!(instance.result().await?, Some(7));
    Ok(())
}

async fn a_signal_from_before_a_deploy_wakes_the_wait_that_it_added(bed: &Bed) -> Verdict {
    let (old_host, instance) = bed.run(run_old_code).await?;
    instance.signal(GO, 7).await?;
    old_host.shutdown(days(1)).await;
    assert_eq!(bed.status(IT).await?, Status::Idle);
    bed.clock.advance(secs(1));
    let _host = bed.host(run_new_code).await?;
    assert_eq!(wait_for_output(bed, &instance).await?, Some(7));
    Ok(())
}

async fn a_signal_that_an_old_host_reads_during_a_deploy_reaches_the_new_code(bed: &Bed) -> Verdict {
    let (old_host, instance) = bed.run(run_old_code).await?;
    bed.clock.advance(secs(1));
    let _host = bed.host(run_new_code).await?;
    instance.signal(GO, 7).await?;
    old_host.shutdown(days(1)).await;
    assert_eq!(wait_for_output(bed, &instance).await?, Some(7));
    Ok(())
}

async fn a_starting_host_loads_only_instances_with_unread_signals_and_each_once(bed: &Bed) -> Verdict {
    let old_host = bed.host(run_old_code).await?;
    for id in ["signalled", "undisturbed"] {
        old_host.client().start(flow::<Option<u32>>(), id, ()).await?;
    }
    bed.client.signal("signalled", GO, 7).await?;
    old_host.shutdown(days(1)).await;
    bed.clock.advance(secs(1));
    let probe = bed.probe.clone();
    let log_load = move |ctx: Ctx| {
        probe.note(ctx.id().as_str());
        run_old_code(ctx)
    };
    let _host = bed.host(log_load).await?;
    advance_until(bed, eventually(async || Ok(bed.probe.count("signalled") > 0))).await?;
    advance_until(bed, eventually(async || Ok(bed.client.describe("signalled").await?.holder.is_none()))).await?;
    let end = bed.clock.now() + secs(5);
    advance_until(bed, eventually(async || Ok(bed.clock.now() >= end))).await?;
    assert_eq!(bed.probe.notes(), ["signalled"]);
    Ok(())
}

async fn an_added_event_wait_or_timer_begins_at_the_next_load(bed: &Bed) -> Verdict {
    let code = async |ctx: Ctx| {
        let added = async { tokio::try_join!(ctx.event(PAID, "a"), ctx.sleep(hours(1)).named("added")) };
        tokio::select! {
            elapsed = ctx.sleep(days(30)) => elapsed.map(|()| None),
            added = added => added.map(|(data, ())| Some(data)),
        }
    };
    let instance = bed.park(run_old_code).await?;
    let _host = bed.host(code).await?;
    bed.client.publish(PAID, "a", 7).await?;
    bed.clock.advance(hours(2));
    instance.signal(Signal::new("reload"), ()).await?;
    let added_deadline = Some(bed.clock.now() + hours(1));
    bed.until(IT, |it| it.waits.wake.at == added_deadline).await?;
    bed.clock.advance(hours(1));
    assert_eq!(instance.result().await?, Some(7));
    Ok(())
}

async fn the_index_of_unread_signals_keeps_only_open_instances(bed: &Bed) -> Verdict {
    const INDEX_KIND: u8 = 25;
    let host = bed.builder().lease(days(10)).unload_after(millis(0));
    let _host = host.register(flow::<Option<u32>>(), |ctx, ()| run_old_code(ctx)).start().await?;
    let backend = bed.place.connect().await?;
    let scan = Scan::page(vec![INDEX_KIND].into()..vec![INDEX_KIND + 1].into(), 10);
    let wait_for_entry_count =
        async |count| advance_until(bed, eventually(async || Ok(backend.scan(&scan).await?.len() == count))).await;
    for id in ["first", "second"] {
        bed.client.start(flow::<Option<u32>>(), id, ()).with_signal(GO, 1).await?;
    }
    wait_for_entry_count(2).await?;
    for (id, expected_count) in [("first", 1), ("second", 0)] {
        bed.client.terminate(id).await?;
        bed.clock.advance(days(1));
        wait_for_entry_count(expected_count).await?;
    }
    backend.close().await;
    Ok(())
}
