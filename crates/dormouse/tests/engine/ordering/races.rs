//! Signals, children and steps against deadlines and each other.

use std::ops::ControlFlow::{Break, Continue};
use std::time::Duration;

use dormouse::{Event, Handler};
use futures::future::try_join_all;

use super::gate::Gate;
use super::run_with_timeout;
use crate::rig::*;

cases![
    signals_in_time_beat_a_timeout_around_nested_scopes_and_loops,
    a_late_second_signal_loses_to_a_timeout_around_its_scope,
    a_scope_does_not_change_the_order_of_signals_that_are_already_stored,
    a_scope_that_ended_in_time_beats_its_timeout_after_a_reload,
    a_child_that_ended_in_time_beats_a_timeout_around_its_scope,
    the_oldest_message_wins_among_waits_with_different_filters,
    a_signal_that_the_holder_was_not_notified_of_beats_a_later_step,
    a_signal_that_the_holder_was_not_notified_of_beats_a_later_timeout,
    a_late_signal_loses_though_the_host_was_busy_at_the_deadline,
    a_signal_whose_commit_spans_the_deadline_beats_the_timeout,
    an_event_whose_commit_spans_the_deadline_beats_the_timeout,
    an_earlier_event_beats_signals_that_precede_it_in_the_inbox,
    a_new_timer_counts_from_when_it_is_recorded,
    a_loop_that_awaits_nothing_loses_to_its_timeout,
];

cases![WITH_SQL: a_transaction_that_committed_in_time_beats_its_timeout_though_its_reply_is_late];

const OTHER: Signal<u32> = Signal::new("other");
const PAID: Event<u32> = Event::new("paid");
const CHILD: Workflow<(), u32> = Workflow::new("child");

/// Sums two signals, with every kind of immediate result between them.
async fn sum_two_signals(ctx: Ctx) -> Result<Option<u32>> {
    let iterate = |ctx: Ctx, (count, sum): (u32, u32)| async move {
        let sum = sum + ctx.scope("inner", |ctx| ctx.signal(GO)).await?;
        tokio::try_join!(ctx.now(), ctx.random(), ctx.send("nobody", GO, 0), ctx.publish(PAID, "unused", 0))?;
        ctx.child(CHILD, ()).spawn().await?;
        Ok(if count == 1 { Break(sum) } else { Continue((count + 1, sum)) })
    };
    run_with_timeout(&ctx, ctx.scope("outer", move |ctx| ctx.repeat("loop", (0, 0), iterate))).await
}

async fn send_two_signals_with_no_host(bed: &Bed, interval: Duration) -> Verdict<Option<u32>> {
    let instance = bed.park(sum_two_signals).await?;
    for data in [1, 10] {
        bed.clock.advance(interval);
        instance.signal(GO, data).await?;
    }
    bed.clock.advance(days(1));
    let _host = bed.host(sum_two_signals).await?;
    Ok(instance.result().await?)
}

async fn signals_in_time_beat_a_timeout_around_nested_scopes_and_loops(bed: &Bed) -> Verdict {
    assert_eq!(send_two_signals_with_no_host(bed, minutes(29)).await?, Some(11));
    Ok(())
}

async fn a_late_second_signal_loses_to_a_timeout_around_its_scope(bed: &Bed) -> Verdict {
    assert_eq!(send_two_signals_with_no_host(bed, minutes(31)).await?, None);
    Ok(())
}

async fn a_scope_does_not_change_the_order_of_signals_that_are_already_stored(bed: &Bed) -> Verdict {
    let code = async |ctx: Ctx| {
        ctx.sleep(hours(1)).await?;
        tokio::select! { data = ctx.scope("scope", |ctx| ctx.signal(GO)) => data, data = ctx.signal(OTHER) => data }
    };
    let (_host, instance) = bed.run(code).await?;
    instance.signal(GO, 1).await?;
    instance.signal(OTHER, 2).await?;
    bed.clock.advance(hours(1));
    assert_eq!(instance.result().await?, 1);
    Ok(())
}

async fn a_scope_that_ended_in_time_beats_its_timeout_after_a_reload(bed: &Bed) -> Verdict {
    const CONFIRM: Handler<()> = Handler::new("confirm");
    // The handler runs between the scope's end and the delivery of its result.
    let code = async |ctx: Ctx, ()| {
        let body = |ctx: Ctx| async move {
            ctx.step("reserve", |_| async { Ok(()) }).confirm(CONFIRM).await?;
            ctx.signal(GO).await
        };
        run_with_timeout(&ctx, ctx.scope("scope", body).confirm_each_round()).await
    };
    let confirm = async |step: dormouse::Step<Probe>, ()| {
        step.app().pass("confirm").await;
        Ok(())
    };
    let start_host = || bed.builder().register(flow(), code).handler(CONFIRM, confirm).start();
    let host = start_host().await?;
    let instance = host.client().start(flow::<Option<u32>>(), IT, ()).await?;
    bed.rests_at(IT, "timeout").await?;
    host.shutdown(days(1)).await;
    instance.signal(GO, 7).await?;
    bed.clock.advance(days(1));
    let host = start_host().await?;
    bed.probe.sees("confirm").await;
    host.shutdown(secs(0)).await;
    bed.probe.open("confirm");
    let _host = start_host().await?;
    assert_eq!(instance.result().await?, Some(7));
    Ok(())
}

async fn a_child_that_ended_in_time_beats_a_timeout_around_its_scope(bed: &Bed) -> Verdict {
    let code =
        async |ctx: Ctx| run_with_timeout(&ctx, ctx.scope("scope", |ctx| ctx.child(CHILD, ()).id("child"))).await;
    let instance = bed.park(code).await?;
    let _child_host = bed.builder().register(CHILD, async |_, ()| Ok(7)).start().await?;
    bed.reaches("child", Status::Succeeded).await?;
    bed.clock.advance(days(1));
    let _host = bed.host(code).await?;
    assert_eq!(instance.result().await?, Some(7));
    Ok(())
}

async fn the_oldest_message_wins_among_waits_with_different_filters(bed: &Bed) -> Verdict {
    let code = async |ctx: Ctx| {
        let [even, odd] = [0, 1].map(|remainder| ctx.signal(GO).filter(move |data| data % 2 == remainder));
        run_with_timeout(&ctx, async { futures::future::select(even, odd).await.factor_first().0 }).await
    };
    let instance = bed.park(code).await?;
    instance.signal(GO, 1).await?;
    bed.clock.advance(hours(2));
    instance.signal(GO, 2).await?;
    let _host = bed.host(code).await?;
    assert_eq!(instance.result().await?, Some(1));
    Ok(())
}

async fn a_signal_that_the_holder_was_not_notified_of_beats_a_later_step(bed: &Bed) -> Verdict {
    let code = async |ctx: Ctx, ()| {
        tokio::select! { data = ctx.signal(GO) => data.map(Some), done = gated(&ctx, "step") => done.map(|_| None) }
    };
    let (_, store) = Gate::open_store(bed).await?;
    let host = bed.builder_on(&store).register(flow(), code).start().await?;
    let instance = host.client().start(flow::<Option<u32>>(), IT, ()).await?;
    bed.probe.sees("step").await;
    bed.client.signal(IT, GO, 7).await?;
    bed.clock.advance(millis(1));
    bed.probe.open("step");
    assert_eq!(instance.result().await?, Some(7));
    Ok(())
}

async fn a_signal_that_the_holder_was_not_notified_of_beats_a_later_timeout(bed: &Bed) -> Verdict {
    // No wait is open when both timers become due.
    let code = async |ctx: Ctx, ()| {
        let work = async {
            ctx.sleep(minutes(1)).await?;
            ctx.signal(GO).await
        };
        run_with_timeout(&ctx, work).await
    };
    let (_, store) = Gate::open_store(bed).await?;
    let host = bed.builder_on(&store).unload_after(days(2)).register(flow(), code).start().await?;
    let instance = host.client().start(flow::<Option<u32>>(), IT, ()).await?;
    bed.client.signal(IT, GO, 7).await?;
    bed.clock.advance(days(1));
    assert_eq!(instance.result().await?, Some(7));
    Ok(())
}

async fn a_late_signal_loses_though_the_host_was_busy_at_the_deadline(bed: &Bed) -> Verdict {
    let code = async |ctx: Ctx| run_with_timeout(&ctx, ctx.signal(GO).filter(|data| *data > 0)).await;
    let instance = bed.park(code).await?;
    instance.signal(GO, 0).await?;
    let (gate, store) = Gate::open_store(bed).await?;
    gate.change_settings(|settings| settings.pauses_inbox_reads = true);
    let _host = bed.builder_on(&store).register(flow(), move |ctx, ()| code(ctx)).start().await?;
    gate.wait_until_paused().await?;
    bed.clock.advance(hours(2));
    instance.signal(GO, 7).await?;
    gate.change_settings(|settings| settings.pauses_inbox_reads = false);
    assert_eq!(instance.result().await?, None);
    Ok(())
}

/// Pauses the commit of `send`, moves the clock past the deadline, and returns the result of `code`.
async fn commit_across_deadline<F>(
    bed: &Bed,
    code: fn(Ctx) -> F,
    send: impl AsyncFnOnce(Client) -> Result<(), ClientError>,
) -> Verdict<Option<u32>>
where
    F: Future<Output = Result<Option<u32>>> + Send + 'static,
{
    let (_host, instance) = bed.run(code).await?;
    bed.reaches(IT, Status::Idle).await?;
    let (gate, store) = Gate::open_store(bed).await?;
    gate.change_settings(|settings| settings.pauses_commits = true);
    let pass_deadline = async {
        gate.wait_until_paused().await?;
        bed.clock.advance(hours(2));
        // Nothing announces that the host waits for the commit. If it does not wait, the instance ends sooner.
        let _ = tokio::time::timeout(millis(300), instance.result()).await;
        gate.change_settings(|settings| settings.pauses_commits = false);
        Verdict::Ok(())
    };
    tokio::try_join!(async { Ok(send(Client::new(&store)).await?) }, pass_deadline)?;
    Ok(instance.result().await?)
}

async fn a_signal_whose_commit_spans_the_deadline_beats_the_timeout(bed: &Bed) -> Verdict {
    let code = |ctx: Ctx| async move { run_with_timeout(&ctx, ctx.scope("scope", |ctx| ctx.signal(GO))).await };
    let send = async |client: Client| client.signal(IT, GO, 7).await.map(drop);
    assert_eq!(commit_across_deadline(bed, code, send).await?, Some(7));
    Ok(())
}

async fn an_event_whose_commit_spans_the_deadline_beats_the_timeout(bed: &Bed) -> Verdict {
    let code = |ctx: Ctx| ctx.event(PAID, "a").timeout(hours(1));
    let send = async |client: Client| client.publish(PAID, "a", 7).await;
    assert_eq!(commit_across_deadline(bed, code, send).await?, Some(7));
    Ok(())
}

async fn a_transaction_that_committed_in_time_beats_its_timeout_though_its_reply_is_late(bed: &Bed) -> Verdict {
    let tables = Tables::new(bed).await?;
    let code = move |ctx: Ctx, ()| {
        let sql = tables.sql_then(&note("paid"), |result| result.map(|()| 7));
        async move { run_with_timeout(&ctx, ctx.transaction("pay", sql)).await }
    };
    let (gate, store) = Gate::open_store(bed).await?;
    gate.change_settings(|settings| settings.pauses_transaction_replies = true);
    let host = bed.builder_on(&store).register(flow(), code).start().await?;
    let instance = host.client().start(flow::<Option<u32>>(), IT, ()).await?;
    gate.wait_until_paused().await?;
    bed.clock.advance(hours(2));
    gate.change_settings(|settings| settings.pauses_transaction_replies = false);
    assert_eq!(instance.result().await?, Some(7));
    Ok(())
}

async fn an_earlier_event_beats_signals_that_precede_it_in_the_inbox(bed: &Bed) -> Verdict {
    let code = async |ctx: Ctx| {
        ctx.sleep(hours(1)).await?;
        tokio::select! { data = ctx.event(PAID, "a") => data, data = ctx.signal(GO) => data }
    };
    let instance = bed.park(code).await?;
    bed.client.publish(PAID, "a", 7).await?;
    bed.clock.advance(minutes(1));
    // More than one page of the inbox. The event is appended when the wait begins.
    try_join_all((0..1100).map(|_| instance.signal(GO, 0).into_future())).await?;
    bed.clock.advance(hours(1));
    let _host = bed.host(code).await?;
    assert_eq!(instance.result().await?, 7);
    Ok(())
}

async fn a_new_timer_counts_from_when_it_is_recorded(bed: &Bed) -> Verdict {
    let code = async |ctx: Ctx| {
        ctx.signal(GO).await?;
        ctx.sleep(hours(1)).await
    };
    bed.park(code).await?.signal(GO, 0).await?;
    bed.clock.advance(days(1));
    let _host = bed.host(code).await?;
    assert_eq!(bed.rests_at(IT, "sleep").await?.waits.wake.at, Some(bed.clock.now() + hours(1)));
    Ok(())
}

async fn a_loop_that_awaits_nothing_loses_to_its_timeout(bed: &Bed) -> Verdict {
    let code = async |ctx: Ctx| {
        let endless = ctx.repeat("loop", (), async |_, ()| Ok(Continue::<(), ()>(())));
        tokio::select! {
            biased;
            ended = endless => ended.map(|()| "loop".to_owned()),
            elapsed = ctx.sleep(hours(1)) => elapsed.map(|()| "timeout".to_owned()),
        }
    };
    let (_host, instance) = bed.run(code).await?;
    bed.clock.advance(hours(1));
    assert_eq!(instance.result().await?, "timeout");
    Ok(())
}
