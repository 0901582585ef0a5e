//! Steps of the wall clock, in either direction.

use std::time::Duration;

use dormouse::store::{Command, CommandKind, Registration, RequestId};
use dormouse::{Schedule, StepQueue, Timestamp, Trigger};
use futures::TryStreamExt;

use crate::rig::*;

cases![
    runnable_work_and_commands_continue_after_a_step_back,
    a_crashed_hosts_lease_and_command_lock_expire_after_a_step_back,
    a_live_host_keeps_its_lease_through_a_step_back_and_loses_it_on_time_when_disconnected,
    a_timeout_is_not_early_after_a_step_back,
    timers_and_retries_restart_after_a_step_back,
    a_signal_from_before_a_step_back_beats_a_timeout_that_starts_after_it,
    a_signal_from_before_a_step_back_beats_a_later_timeout_though_no_host_ran,
    a_corrected_step_back_ends_no_timer_early_and_fires_no_schedule,
    a_subscriber_gets_events_after_a_step_back_to_before_its_subscription,
    signals_and_events_keep_their_order_across_a_step_back,
    a_step_queue_continues_after_a_step_back,
    schedules_return_from_a_corrected_forward_step_and_repeat_no_firing,
    new_instances_have_the_right_creation_time_after_a_corrected_forward_step,
    a_corrected_forward_step_deletes_nothing,
    a_retained_event_and_its_id_survive_a_forward_step,
    a_process_that_starts_during_a_forward_step_deletes_nothing_beside_an_older_host,
];

const JOB: Workflow<(), ()> = Workflow::new("job");
const LISTENER: Workflow<(), u32> = Workflow::new("listener");

async fn start_host(bed: &Bed) -> Verdict<Host> {
    let builder = bed.builder().register(JOB, async |_, ()| Ok(()));
    Ok(builder.register(LISTENER, |ctx: Ctx, ()| ctx.signal(GO)).start().await?)
}

fn step_back(bed: &Bed, duration: Duration) {
    bed.clock.step_to(bed.clock.now() - duration);
}

async fn runnable_work_and_commands_continue_after_a_step_back(bed: &Bed) -> Verdict {
    let host = start_host(bed).await?;
    for id in ["signalled", "cancelled"] {
        host.client().start(LISTENER, id, ()).await?;
        bed.reaches(id, Status::Idle).await?;
    }
    host.shutdown(days(1)).await;
    bed.client.start(JOB, "started", ()).await?;
    bed.client.signal("signalled", GO, 1).await?;
    bed.client.cancel("cancelled").queue().await?;

    step_back(bed, hours(1));
    let _host = start_host(bed).await?;
    advance_until(bed, bed.reaches("started", Status::Succeeded)).await?;
    advance_until(bed, bed.reaches("signalled", Status::Succeeded)).await?;
    advance_until(bed, bed.reaches("cancelled", Status::Cancelled)).await.map(drop)
}

async fn a_crashed_hosts_lease_and_command_lock_expire_after_a_step_back(bed: &Bed) -> Verdict {
    start_host(bed).await?.shutdown(days(1)).await;
    let (store, line) = bed.open(|_| {}).await?;
    let owner = store.instances().register(Registration::new(Vec::new(), drop)).await?;
    bed.client.start(JOB, "held", ()).await?;
    store.instances().load(owner.id(), &"held".into()).await?;
    bed.client.start(LISTENER, "fetched", ()).await?;
    let request = RequestId::new(bed.clock.now());
    store.control().send(request, "fetched".into(), Command::from(CommandKind::Terminate)).await?;
    assert_eq!(store.control().fetch(&[]).await?.len(), 1);
    // Its process lives on, so only the lease can free the instance.
    line.cut();

    step_back(bed, days(1));
    let _host = start_host(bed).await?;
    advance_until(bed, bed.reaches("held", Status::Succeeded)).await?;
    advance_until(bed, bed.reaches("fetched", Status::Terminated)).await.map(drop)
}

async fn a_live_host_keeps_its_lease_through_a_step_back_and_loses_it_on_time_when_disconnected(bed: &Bed) -> Verdict {
    let (store, line) = bed.open(|_| {}).await?;
    let owner = store.instances().register(Registration::new(Vec::new(), drop)).await?;
    let mut expiry = std::pin::pin!(owner.lapsed());
    assert!(futures::poll!(&mut expiry).is_pending());
    step_back(bed, hours(1));
    for _ in 0..5 {
        bed.clock.advance(secs(4));
        let expected = bed.clock.now() + Registration::LEASE;
        eventually(async || Ok(bed.client.hosts().await?.iter().any(|host| host.lease_end == expected))).await?;
        assert!(futures::poll!(&mut expiry).is_pending());
    }
    line.cut();
    step_back(bed, hours(1));
    advance_until(bed, async {
        expiry.await;
        Ok(())
    })
    .await
}

async fn a_timeout_is_not_early_after_a_step_back(bed: &Bed) -> Verdict {
    let code = async |ctx: Ctx| {
        ctx.signal(GO).await?;
        ctx.signal(GO).timeout(minutes(10)).await
    };
    let (_host, instance) = bed.run(code).await?;
    bed.reaches(IT, Status::Idle).await?;
    step_back(bed, hours(1));
    instance.signal(GO, 1).await?;
    bed.until(IT, |it| it.summary.status.is_completed() || it.waits.wake.at.is_some()).await?;
    bed.clock.advance(minutes(9));
    instance.signal(GO, 2).await?;
    assert_eq!(instance.result().await?, Some(2));
    Ok(())
}

async fn timers_and_retries_restart_after_a_step_back(bed: &Bed) -> Verdict {
    let absolute_deadline = bed.clock.now() + secs(30);
    let code = move |ctx: Ctx| async move {
        let fail_once = async |step: dormouse::Step<_>| match step.attempt() {
            1 => Err(dormouse::Error::new("unavailable")),
            _ => Ok(()),
        };
        let retried = ctx.step("retried", fail_once).retry(dormouse::Retry::attempts(2).delay(secs(30)));
        let relative = async { futures::try_join!(ctx.sleep(secs(30)), ctx.signal(GO).timeout(secs(30)), retried) };
        tokio::select! {
            biased;
            _ = ctx.sleep_until(absolute_deadline) => Ok("absolute".to_owned()),
            result = relative => result.map(|_| "relative".to_owned()),
        }
    };
    let (_host, instance) = bed.run(code).await?;
    bed.reaches(IT, Status::Idle).await?;
    step_back(bed, days(1));
    let stepped_at = bed.clock.now();
    assert_eq!(advance_until(bed, async { Ok(instance.result().await?) }).await?, "relative");
    assert!(bed.clock.now() >= stepped_at + secs(30), "no timer is early");
    Ok(())
}

async fn a_signal_from_before_a_step_back_beats_a_timeout_that_starts_after_it(bed: &Bed) -> Verdict {
    let code = async |ctx: Ctx| ctx.signal(GO).timeout(minutes(1)).await;
    bed.host(code).await?.shutdown(days(1)).await;
    let instance = bed.client.start(flow::<Option<u32>>(), IT, ()).await?;
    instance.signal(GO, 1).await?;
    step_back(bed, hours(1));
    let _host = bed.host(code).await?;
    assert_eq!(advance_until(bed, async { Ok(instance.result().await?) }).await?, Some(1));
    Ok(())
}

async fn a_signal_from_before_a_step_back_beats_a_later_timeout_though_no_host_ran(bed: &Bed) -> Verdict {
    let code = async |ctx: Ctx| {
        let receive = async {
            noted(&ctx, "started").await?;
            ctx.sleep(minutes(20)).await?;
            ctx.signal(GO).await
        };
        let timeout = ctx.sleep(minutes(30));
        tokio::select! {
            data = receive => data.map(Some),
            result = timeout => result.map(|()| None),
        }
    };
    bed.host(code).await?.shutdown(days(1)).await;
    let instance = bed.client.start(flow::<Option<u32>>(), IT, ()).await?;
    instance.signal(GO, 1).await?;
    step_back(bed, hours(1));
    let host = bed.host(code).await?;
    advance_until(bed, bed.reaches(IT, Status::Idle)).await?;
    host.shutdown(days(1)).await;
    bed.clock.advance(hours(2));
    let _host = bed.host(code).await?;
    assert_eq!(advance_until(bed, async { Ok(instance.result().await?) }).await?, Some(1));
    Ok(())
}

async fn a_corrected_step_back_ends_no_timer_early_and_fires_no_schedule(bed: &Bed) -> Verdict {
    let start: Timestamp = "2040-01-01T00:10:00Z".parse()?;
    bed.clock.advance(start.since(bed.clock.now()));
    let (_job_host, schedules) = (start_host(bed).await?, bed.client.schedules());
    schedules.set(Schedule::new("cron", Trigger::cron("0 * * * *", "UTC")?, JOB, ())).await?;
    schedules.set(Schedule::new("interval", Trigger::every(hours(1))?, JOB, ())).await?;
    let (_host, instance) = bed.run(async |ctx: Ctx| ctx.signal(GO).timeout(hours(1)).await).await?;
    bed.reaches(IT, Status::Idle).await?;
    let get_deadlines = async || {
        let timeout = bed.client.describe(IT).await?.waits.wake.at;
        Verdict::Ok([timeout, schedules.get("cron").await?.next, schedules.get("interval").await?.next])
    };
    let expected = get_deadlines().await?;

    step_back(bed, days(365));
    let are_rebased = async || Ok(get_deadlines().await?.iter().all(|deadline| *deadline < Some(start)));
    advance_until(bed, eventually(are_rebased)).await?;
    bed.clock.step_to(start + minutes(15));
    advance_until(bed, eventually(async || Ok(get_deadlines().await? == expected))).await?;
    instance.signal(GO, 1).await?;
    assert_eq!(instance.result().await?, Some(1));
    assert_eq!(bed.client.count(&Filter::default().workflow("job")).await?, 0);
    Ok(())
}

async fn a_subscriber_gets_events_after_a_step_back_to_before_its_subscription(bed: &Bed) -> Verdict {
    const PAID: dormouse::Event<u32> = dormouse::Event::new("paid");
    bed.client.publish(PAID, "a", 1).await?;
    let code = async |ctx: Ctx| Ok([ctx.event(PAID, "a").await?, ctx.event(PAID, "a").await?]);
    let (_host, instance) = bed.run(code).await?;
    bed.reaches(IT, Status::Idle).await?;
    // The first event expires, and with it the sequence number of its key. Retention runs at the same time.
    bed.store.instances().set_retention(Some(days(1))).await?;
    bed.client.start(flow::<[u32; 2]>(), "expiring", ()).await?;
    bed.client.terminate("expiring").await?;
    bed.clock.advance(days(2));
    advance_until(bed, eventually(async || Ok(bed.client.count(&Filter::default()).await? == 1))).await?;
    step_back(bed, days(3));
    bed.client.publish(PAID, "a", 2).await?;
    assert_eq!(advance_until(bed, async { Ok(instance.result().await?) }).await?, [1, 2]);
    Ok(())
}

async fn signals_and_events_keep_their_order_across_a_step_back(bed: &Bed) -> Verdict {
    const PAID: dormouse::Event<u32> = dormouse::Event::new("paid");
    let code = async |ctx: Ctx| {
        let mut received = Vec::new();
        while received.len() < 4 {
            received.push(tokio::select! {
                data = ctx.signal(GO) => data?,
                data = ctx.event(PAID, "a") => data?,
            });
        }
        Ok(received)
    };
    let instance = bed.park(code).await?;
    for number in [1, 3] {
        instance.signal(GO, number).await?;
        bed.clock.advance(secs(1));
        bed.client.publish(PAID, "a", number + 1).await?;
        bed.clock.advance(secs(1));
        if number == 1 {
            step_back(bed, hours(1));
        }
    }
    let _host = bed.host(code).await?;
    assert_eq!(advance_until(bed, async { Ok(instance.result().await?) }).await?, [1, 2, 3, 4]);
    Ok(())
}

async fn a_step_queue_continues_after_a_step_back(bed: &Bed) -> Verdict {
    const PACED: StepQueue = StepQueue::new("paced").rate(1, secs(10));
    let code = async |ctx: Ctx| {
        noted(&ctx, "first").queue(PACED).await?;
        noted(&ctx, "second").queue(PACED).await
    };
    let (_host, instance) = bed.run(code).await?;
    bed.rests_at(IT, "second").await?;
    step_back(bed, days(1));
    let stepped_at = bed.clock.now();
    advance_until(bed, async { Ok(instance.result().await?) }).await?;
    assert!(bed.clock.now() >= stepped_at + secs(10), "the rate still holds");
    Ok(())
}

async fn list_firings(bed: &Bed, name: &str) -> Verdict<Vec<Timestamp>> {
    let instances = bed.client.list(Filter::default().attribute(format!("schedule={name}").parse()?));
    let instances: Vec<_> = instances.try_collect().await?;
    let mut firings = Vec::from_iter(instances.iter().filter_map(|instance| instance.id.scheduled_for()));
    firings.sort();
    Ok(firings)
}

async fn schedules_return_from_a_corrected_forward_step_and_repeat_no_firing(bed: &Bed) -> Verdict {
    let start: Timestamp = "2040-01-01T00:30:00Z".parse()?;
    let get_hour = |number| start - minutes(30) + hours(number);
    bed.clock.advance(start.since(bed.clock.now()));
    let (_host, schedules) = (start_host(bed).await?, bed.client.schedules());
    schedules.set(Schedule::new("cron", Trigger::cron("0 * * * *", "UTC")?, JOB, ())).await?;
    schedules.set(Schedule::new("interval", Trigger::every(hours(1))?, JOB, ())).await?;
    let wait_for_next =
        async |name, expected| eventually(async || Ok(schedules.get(name).await?.next == Some(expected))).await;

    bed.clock.step_to(start + hours(3));
    wait_for_next("cron", get_hour(4)).await?;
    wait_for_next("interval", start + hours(4)).await?;
    // Its id no longer prevents a second firing.
    let early = format!("cron@{:.0}", get_hour(3));
    bed.reaches(&early, Status::Succeeded).await?;
    bed.client.delete(early).await?;

    bed.clock.step_to(start);
    advance_until(bed, wait_for_next("cron", get_hour(1))).await?;
    let is_interval_rebased = async || Ok(schedules.get("interval").await?.next < Some(start + hours(2)));
    advance_until(bed, eventually(is_interval_rebased)).await?;
    for (hour, next_hour) in [(1, 2), (2, 4), (4, 5)] {
        bed.clock.advance(get_hour(hour).since(bed.clock.now()));
        wait_for_next("cron", get_hour(next_hour)).await?;
        bed.reaches(&format!("cron@{:.0}", get_hour(hour)), Status::Succeeded).await?;
    }
    assert_eq!(list_firings(bed, "cron").await?, [1, 2, 4].map(get_hour));
    Ok(())
}

async fn new_instances_have_the_right_creation_time_after_a_corrected_forward_step(bed: &Bed) -> Verdict {
    start_host(bed).await?.shutdown(days(1)).await;
    let now = bed.clock.now();
    bed.clock.step_to(now + days(365));
    bed.client.start(JOB, "ahead", ()).await?;
    bed.clock.step_to(now);
    for id in ["first", "second"] {
        bed.client.start(JOB, id, ()).await?;
        assert!(bed.client.describe(id).await?.summary.created_at < now + secs(1));
    }
    let ids: Vec<_> = bed.client.list(Filter::default()).map_ok(|it| it.id.to_string()).try_collect().await?;
    assert_eq!(ids, ["ahead", "second", "first"]);
    let _host = start_host(bed).await?;
    advance_until(bed, bed.reaches("ahead", Status::Succeeded)).await.map(drop)
}

async fn a_corrected_forward_step_deletes_nothing(bed: &Bed) -> Verdict {
    let host = start_host(bed).await?;
    host.client().start(JOB, "expired", ()).await?.result().await?;
    bed.clock.advance(days(20));
    host.client().start(JOB, "retained", ()).await?.result().await?;
    // The host has no reading of the clock from the last hours before the step.
    bed.clock.advance(hours(2));

    // Retention deletes both in one commit if it goes by the stepped clock.
    bed.clock.step_to(bed.clock.now() + days(365));
    bed.store.instances().set_retention(Some(days(10))).await?;
    let is_deleted = async || Ok(bed.client.describe("expired").await.is_err_and(|error| error.is_not_found()));
    advance_until(bed, eventually(is_deleted)).await?;
    assert_eq!(bed.status("retained").await?, Status::Succeeded);

    bed.clock.advance(hours(1));
    let is_deleted = async || Ok(bed.client.count(&Filter::default()).await? == 0);
    advance_until(bed, eventually(is_deleted)).await
}

async fn a_retained_event_and_its_id_survive_a_forward_step(bed: &Bed) -> Verdict {
    const PAID: dormouse::Event<u32> = dormouse::Event::new("paid");
    let code = async |ctx: Ctx| Ok([ctx.event(PAID, "a").await?, ctx.event(PAID, "a").await?]);
    let host = bed.host(code).await?;
    host.client().publish(PAID, "a", 1).id("first").await?;
    bed.clock.step_to(bed.clock.now() + days(365));
    host.client().publish(PAID, "a", 2).id("first").await?;
    host.client().publish(PAID, "a", 3).await?;
    let instance = bed.client.start(flow::<[u32; 2]>(), IT, ()).await?;
    assert_eq!(advance_until(bed, async { Ok(instance.result().await?) }).await?, [1, 3]);
    Ok(())
}

async fn a_process_that_starts_during_a_forward_step_deletes_nothing_beside_an_older_host(bed: &Bed) -> Verdict {
    const PAID: dormouse::Event<u32> = dormouse::Event::new("paid");
    let mut registration = Registration::new(Vec::new(), drop);
    registration.lease = days(10);
    let _older_host = bed.store.instances().register(registration).await?;
    bed.client.publish(PAID, "a", 1).await?;
    let now = bed.clock.now();

    bed.clock.step_to(now + days(3));
    let (store, _line) = bed.open(|_| {}).await?;
    let host = Host::builder(&store, ()).register(JOB, async |_, ()| Ok(())).start().await?;
    host.client().publish(PAID, "a", 2).await?;
    // Upkeep runs several times.
    advance_until(bed, eventually(async || Ok(bed.clock.now() > now + days(3) + secs(5)))).await?;
    host.shutdown(days(1)).await;

    bed.clock.step_to(now + minutes(1));
    let code = async |ctx: Ctx| Ok([ctx.event(PAID, "a").await?, ctx.event(PAID, "a").await?]);
    let (_host, instance) = bed.run(code).await?;
    assert_eq!(advance_until(bed, async { Ok(instance.result().await?) }).await?, [1, 2]);
    Ok(())
}
