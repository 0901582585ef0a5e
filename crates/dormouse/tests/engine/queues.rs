//! Step queues.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use dormouse::store::{QueueChange, QueueInfo};
use dormouse::{Handler, Schedule, StepQueue, Timestamp, Trigger};
use futures::TryStreamExt;
use futures::future::try_join_all;

use crate::rig::*;

cases![
    a_limit_holds_across_hosts_and_is_used_in_full,
    steps_get_slots_in_order_and_a_long_wait_unloads,
    no_second_sees_more_starts_than_the_rate,
    a_queue_is_paused_resumed_and_overruled_while_it_runs,
    a_slot_comes_back_however_its_instance_stops,
    a_dead_hosts_slots_come_back,
    a_retry_gives_back_its_slot_and_waits_its_turn,
    a_step_that_only_waited_has_not_begun,
    an_instance_with_many_steps_starves_no_other,
    an_instance_that_no_host_loads_does_not_block_the_line,
    overdue_schedules_do_not_keep_a_host_of_one_instance_from_its_slots,
    a_handler_can_wait_for_a_slot,
    a_rate_may_have_any_span,
    a_wrong_queue_or_limit_is_refused,
];

const ONE: StepQueue = StepQueue::new("psp").concurrency(1);
/// Its only step has the instance's id as its name, and passes that gate.
const CALL: Workflow<(), u64> = Workflow::new("call");

fn call(ctx: Ctx, _: ()) -> impl Future<Output = Result<u64>> {
    gated(&ctx, ctx.id()).queue(ONE)
}

async fn caller(bed: &Bed) -> Verdict<Host> {
    Ok(bed.builder().register(CALL, call).start().await?)
}

/// Starts instances one after another. The first has the slot, and the rest are in line.
async fn line_up(bed: &Bed, host: &Host, ids: &[&str]) -> Verdict<Vec<Handle<u64>>> {
    let mut handles = Vec::new();
    for id in ids {
        handles.push(host.client().start(CALL, *id, ()).await?);
    }
    bed.probe.sees(ids[0]).await;
    stands_at(bed, 1, ids.len() as u64 - 1).await?;
    Ok(handles)
}

async fn stands_at(bed: &Bed, running: u64, waiting: u64) -> Verdict {
    let counts = |queue: QueueInfo| (queue.running, queue.waiting);
    eventually(async || Ok(bed.client.step_queues().list().try_next().await?.map(counts) == Some((running, waiting))))
        .await
}

/// Moves the clock a little at a time until `done`, so that each handle takes its looks.
async fn while_time_passes<T>(bed: &Bed, done: impl Future<Output = T>) -> T {
    let tick = async {
        loop {
            tokio::time::sleep(millis(2)).await;
            bed.clock.advance(millis(10));
        }
    };
    tokio::select! {
        result = done => result,
        never = tick => never,
    }
}

async fn a_limit_holds_across_hosts_and_is_used_in_full(bed: &Bed) -> Verdict {
    let (now, peak) = (Arc::new(AtomicU32::new(0)), Arc::new(AtomicU32::new(0)));
    let mut hosts = Vec::new();
    for _ in 0..3 {
        let counters = (now.clone(), peak.clone());
        let code = move |ctx: Ctx, ()| {
            let counters = counters.clone();
            let body = move |_| {
                let (now, peak) = counters.clone();
                async move {
                    peak.fetch_max(now.fetch_add(1, SeqCst) + 1, SeqCst);
                    tokio::time::sleep(millis(2)).await;
                    while peak.load(SeqCst) < 4 {
                        tokio::time::sleep(millis(1)).await;
                    }
                    Ok(u64::from(now.fetch_sub(1, SeqCst)))
                }
            };
            ctx.step("call", body).queue(StepQueue::new("psp").concurrency(4))
        };
        hosts.push(bed.builder_on(&bed.open(|_| {}).await?.0).register(CALL, code).start().await?);
    }
    let run =
        async |number: usize| hosts[number % 3].client().start(CALL, number.to_string(), ()).await?.result().await;
    while_time_passes(bed, try_join_all((0..60).map(run))).await?;
    assert_eq!(peak.load(SeqCst), 4);
    stands_at(bed, 0, 0).await
}

async fn steps_get_slots_in_order_and_a_long_wait_unloads(bed: &Bed) -> Verdict {
    let host = caller(bed).await?;
    let handles = line_up(bed, &host, &["a", "b", "c", "d"]).await?;
    assert_says(bed.rests_at("c", "c").await?.why, &["a slot for step `c` in queue `psp`, where 1 run and 3 wait"]);
    eventually(async || {
        bed.clock.advance(secs(5));
        Ok(bed.client.describe("c").await?.holder.is_none())
    })
    .await?;
    ["d", "c", "b", "a"].into_iter().for_each(|id| bed.probe.open(id));
    assert_eq!(try_join_all(handles.iter().map(Handle::result)).await?, [1; 4]);
    assert_eq!(Vec::from_iter(bed.probe.notes().into_iter().filter(|note| note.len() == 1)), ["a", "b", "c", "d"]);
    assert_eq!(bed.history("c").await?[1..5], ["step c begun", "step c queued", "step c admitted", "step c succeeded"]);
    Ok(())
}

async fn no_second_sees_more_starts_than_the_rate(bed: &Bed) -> Verdict {
    let code = |ctx: Ctx, ()| noted(&ctx, "call").queue(StepQueue::new("psp").rate(20, secs(1)));
    let host = bed.builder().register(CALL, code).start().await?;
    let handles =
        try_join_all((0..45).map(|number| host.client().start(CALL, number.to_string(), ()).into_future())).await?;
    // The clock moves only when a step is done, so each is admitted at the very time that it got its slot.
    for done in 1..=45 {
        bed.probe.sees_times("call", done).await;
        bed.clock.advance(if done == 1 { millis(32) } else { millis(51) + std::time::Duration::from_micros(1) });
    }
    let mut starts: Vec<Timestamp> = Vec::new();
    for (number, handle) in handles.iter().enumerate() {
        handle.result().await?;
        let history: Vec<_> = bed.client.history(number.to_string()).try_collect().await?;
        starts.extend(history.iter().filter(|entry| entry.event == "admitted").map(|entry| entry.at));
    }
    starts.sort();
    assert!(starts.windows(21).all(|run| run[20].since(run[0]) >= secs(1)), "{starts:?}");
    // A long rest saves up nothing.
    bed.clock.advance(days(1));
    try_join_all((45..55).map(|number| host.client().start(CALL, number.to_string(), ()).into_future())).await?;
    stands_at(bed, 0, 9).await
}

async fn a_queue_is_paused_resumed_and_overruled_while_it_runs(bed: &Bed) -> Verdict {
    let (host, queues) = (caller(bed).await?, bed.client.step_queues());
    let handles = line_up(bed, &host, &["a", "b", "c", "d"]).await?;
    queues.pause("psp").await?;
    bed.probe.open("a");
    handles[0].result().await?;
    assert!(queues.set_concurrency("psp", Some(2)).await?.is_overruled);
    assert_says(bed.client.describe("b").await?.why, &["`psp`, which is paused"]);
    stands_at(bed, 0, 3).await?;
    queues.resume("psp").await?;
    tokio::join!(bed.probe.sees("b"), bed.probe.sees("c"));
    stands_at(bed, 2, 1).await?;
    assert_eq!(queues.change("psp", QueueChange::Reset).await?.limits.concurrency, Some(1));
    bed.probe.open("b");
    handles[1].result().await?;
    stands_at(bed, 1, 1).await?;
    queues.set_concurrency("psp", None).await?;
    bed.probe.sees("d").await;
    Ok(())
}

async fn a_slot_comes_back_however_its_instance_stops(bed: &Bed) -> Verdict {
    let host = caller(bed).await?;
    line_up(bed, &host, &["terminated", "deleted", "cancelled", "suspended", "gone", "ended", "last"]).await?;
    bed.client.cancel("cancelled").await?;
    bed.client.suspend("suspended").await?;
    bed.client.delete("gone").await?;
    bed.client.terminate("ended").await?;
    stands_at(bed, 1, 2).await?;
    bed.client.terminate("terminated").await?;
    bed.probe.sees("deleted").await;
    bed.client.delete("deleted").await?;
    bed.probe.sees("last").await;
    bed.client.resume("suspended").await?;
    stands_at(bed, 1, 1).await?;
    bed.probe.open("last");
    bed.probe.sees("suspended").await;
    assert_eq!(["cancelled", "gone", "ended"].map(|id| bed.probe.count(id)), [0; 3]);
    stands_at(bed, 1, 0).await
}

async fn a_dead_hosts_slots_come_back(bed: &Bed) -> Verdict {
    let (store, line) = bed.open(|_| {}).await?;
    let doomed = bed.builder_on(&store).lease(secs(10)).register(CALL, call).start().await?;
    line_up(bed, &doomed, &["a", "b"]).await?;
    let _host = caller(bed).await?;
    line.cut();
    bed.clock.advance(secs(11));
    bed.probe.sees("a stopped").await;
    ["a", "b"].into_iter().for_each(|id| bed.probe.open(id));
    let results = try_join_all(["a", "b"].map(async |id| bed.client.handle(CALL, id).result().await));
    assert_eq!(while_time_passes(bed, results).await?, [2, 1]);
    stands_at(bed, 0, 0).await
}

async fn a_retry_gives_back_its_slot_and_waits_its_turn(bed: &Bed) -> Verdict {
    let flaky = |ctx: Ctx, ()| {
        let body = async |step: dormouse::Step<Probe>| match step.attempt() {
            1 | 2 => Err(Error::new("busy")),
            attempt => Ok(attempt),
        };
        ctx.step("flaky", body).retry(Retry::attempts(2).delay(secs(1))).queue("psp")
    };
    let host = bed.builder().register(CALL, call).register(flow(), flaky).start().await?;
    let it = host.client().start(flow::<u64>(), IT, ()).await?;
    bed.until(IT, |it| it.why.contains("a retry")).await?;
    line_up(bed, &host, &["a"]).await?;
    bed.clock.advance(secs(2));
    stands_at(bed, 1, 1).await?;
    bed.probe.open("a");
    assert_says(suspension(&it).await?, &["all 2 attempts"]);
    stands_at(bed, 0, 0).await?;
    bed.client.resume(IT).await?;
    assert_eq!(it.result().await?, 3);
    Ok(())
}

const UNDO: Handler<()> = Handler::new("undo");

async fn undo(step: dormouse::Step<Probe>, _: ()) -> Result<()> {
    step.app().note("undo");
    Ok(())
}

async fn a_step_that_only_waited_has_not_begun(bed: &Bed) -> Verdict {
    let code = async |ctx: Ctx, ()| {
        tokio::select! {
            _ = noted(&ctx, "dropped").queue(ONE).on_abort(UNDO, ()) => {}
            _ = ctx.signal(GO) => {}
        }
        noted(&ctx, "once").queue(ONE).at_most_once().timeout(secs(1)).await
    };
    let host = bed.builder().register(CALL, call).register(flow(), code).handler(UNDO, undo).start().await?;
    line_up(bed, &host, &["a"]).await?;
    let it = host.client().start(flow::<u64>(), IT, ()).await?;
    it.signal(GO, 0).await?;
    bed.rests_at(IT, "once").await?;
    host.unload(IT).await?;
    bed.clock.advance(hours(1));
    bed.probe.open("a");
    assert_eq!(it.result().await?, 1);
    assert_eq!(["dropped", "undo", "once"].map(|note| bed.probe.count(note)), [0, 0, 1]);
    Ok(())
}

async fn an_instance_with_many_steps_starves_no_other(bed: &Bed) -> Verdict {
    let greedy = |ctx: Ctx, ()| try_join_all((0..50).map(|_| noted(&ctx, "greedy").queue(ONE)).collect::<Vec<_>>());
    let host = bed.builder().register(CALL, call).register(flow(), greedy).start().await?;
    line_up(bed, &host, &["a"]).await?;
    let it = host.client().start(flow::<Vec<u64>>(), IT, ()).await?;
    host.client().start(CALL, "b", ()).await?;
    stands_at(bed, 1, 51).await?;
    bed.probe.open("a");
    bed.probe.sees("b").await;
    assert_eq!(bed.probe.count("greedy"), 1);
    bed.probe.open("b");
    assert_eq!(it.result().await?, [1; 50]);
    Ok(())
}

async fn an_instance_that_no_host_loads_does_not_block_the_line(bed: &Bed) -> Verdict {
    let host = caller(bed).await?;
    line_up(bed, &host, &["a"]).await?;
    let code = |ctx: Ctx| noted(&ctx, "orphan").queue(ONE);
    let orphan = bed.park(code).await?;
    host.client().start(CALL, "b", ()).await?;
    ["a", "b"].into_iter().for_each(|id| bed.probe.open(id));
    while_time_passes(bed, bed.reaches("b", Status::Succeeded)).await?;
    let _host = bed.host(code).await?;
    assert_eq!(orphan.result().await?, 1);
    stands_at(bed, 0, 0).await
}

async fn overdue_schedules_do_not_keep_a_host_of_one_instance_from_its_slots(bed: &Bed) -> Verdict {
    caller(bed).await?.shutdown(days(1)).await;
    let (schedules, hourly) = (bed.client.schedules(), Trigger::every(hours(1))?);
    try_join_all((0..300).map(|number| schedules.set(Schedule::new(number.to_string(), hourly.clone(), CALL, ()))))
        .await?;
    bed.clock.advance(hours(2));
    bed.client.step_queues().set_concurrency("psp", Some(1)).await?;
    bed.client.step_queues().pause("psp").await?;
    let it = bed.client.start(CALL, IT, ()).await?;
    let _host = bed.builder().only(IT).register(CALL, call).start().await?;
    stands_at(bed, 0, 1).await?;
    bed.probe.open(IT);
    bed.client.step_queues().resume("psp").await?;
    assert_eq!((it.result().await?, bed.client.count(&Filter::default()).await?), (1, 1));
    Ok(())
}

async fn a_handler_can_wait_for_a_slot(bed: &Bed) -> Verdict {
    let code = async |ctx: Ctx, ()| {
        ctx.step("charge", async |_| Ok(())).compensate(UNDO).await?;
        Err::<(), _>(Error::permanent("no stock"))
    };
    let builder = bed.builder().register(CALL, call).register(flow(), code);
    let host = builder.handler(UNDO, undo).handler_queue(UNDO, ONE).start().await?;
    line_up(bed, &host, &["a"]).await?;
    host.client().start(flow::<()>(), IT, ()).await?;
    assert_says(bed.rests_at(IT, "undo").await?.why, &["a slot for step `undo`"]);
    host.unload(IT).await?;
    bed.probe.open("a");
    bed.reaches(IT, Status::Failed).await?;
    assert_eq!(bed.probe.count("undo"), 1);
    stands_at(bed, 0, 0).await
}

async fn a_rate_may_have_any_span(bed: &Bed) -> Verdict {
    const ONCE: StepQueue = StepQueue::new("psp").rate(1, std::time::Duration::MAX);
    assert_eq!(bed.run(|ctx: Ctx| noted(&ctx, "call").queue(ONCE)).await?.1.result().await?, 1);
    Ok(())
}

async fn a_wrong_queue_or_limit_is_refused(bed: &Bed) -> Verdict {
    let queues = bed.client.step_queues();
    queues.set_rate("payments", Some("5/s".parse()?)).await?;
    assert_says(refusal(queues.pause("payment").await), &["no step queue is named `payment`", "mean `payments`"]);
    assert_says(refusal(queues.set_concurrency("payments", Some(0)).await), &["concurrency of 0", "pause it"]);
    let (_host, it) = bed.run(|ctx: Ctx| noted(&ctx, "call").queue("")).await?;
    assert_says(suspension(&it).await?, &["step `call`", "its queue's name is empty"]);
    assert_eq!(queues.list().try_collect::<Vec<_>>().await?.len(), 1);
    Ok(())
}
