//! Skipping time, stubs and history.

use std::ops::ControlFlow::{Break, Continue};

use dormouse::{Error, ErrorKind, Event, Handler, Retry, Schedule, Sql, StepQueue, Trigger, days, hours, millis};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use crate::*;

on_both!(
    a_year_of_timers_passes_with_each_at_its_own_time,
    a_signal_arrives_at_the_chosen_time,
    time_does_not_skip_while_a_body_does_real_io,
    a_body_that_hangs_reaches_its_timeout,
    a_stub_keeps_its_steps_retries_and_handlers,
    an_instance_that_can_never_end_is_an_error_that_says_why,
    an_instance_that_needs_a_patch_which_no_host_knows_is_an_error_that_names_it,
    time_passes_while_no_host_runs,
    instances_that_wake_each_other_hold_the_clock,
    a_schedule_fires_at_each_of_its_times,
    a_step_queues_rate_and_a_workflows_event_keep_to_the_tests_clock,
);

async fn a_year_of_timers_passes_with_each_at_its_own_time(open: impl Open) -> Verdict {
    let test = open().await?;
    let start = test.now();
    let month = async |ctx: Ctx, mut times: Vec<dormouse::Timestamp>| {
        ctx.sleep(days(30)).await?;
        times.push(ctx.now().await?);
        Ok(if times.len() < 12 { Continue(times) } else { Break(times) })
    };
    let (_host, it) = run(&test, move |ctx| ctx.repeat("month", Vec::new(), month)).await?;
    assert_eq!(test.result(&it).await?, Vec::from_iter((1..=12).map(|month| start + days(30 * month))));
    Ok(())
}

async fn a_signal_arrives_at_the_chosen_time(open: impl Open) -> Verdict {
    for (delay, wins) in [(days(3) - millis(1), true), (days(3), false)] {
        let test = open().await?;
        let code = async |ctx: Ctx| {
            let in_time = ctx.signal(GO).timeout(days(3)).await?.is_some();
            ctx.sleep(hours(1)).await.map(|()| in_time)
        };
        let (_host, it) = run(&test, code).await?;
        test.sleep(delay).await?;
        it.signal(GO, 1).await?;
        assert_eq!((test.result(&it).await?, test.elapsed()), (wins, delay + hours(1)));
    }
    Ok(())
}

async fn time_does_not_skip_while_a_body_does_real_io(open: impl Open) -> Verdict {
    let (test, server) = (open().await?, TcpListener::bind("127.0.0.1:0").await?);
    let address = server.local_addr()?;
    tokio::spawn(async move {
        let (mut socket, _) = server.accept().await?;
        tokio::time::sleep(millis(100)).await;
        socket.write_u32(7).await
    });
    let code = move |ctx: Ctx| async move {
        let fetch = ctx.step("fetch", move |_| async move { Ok(TcpStream::connect(address).await?.read_u32().await?) });
        let answer = tokio::select! {
            answer = fetch => answer?,
            _ = ctx.sleep(hours(1)) => 0,
        };
        ctx.sleep(days(3)).named("later").await.map(|()| answer)
    };
    let (_host, it) = run(&test, code).await?;
    assert_eq!(test.result(&it).await?, 7);
    assert!((days(3)..days(3) + hours(1)).contains(&test.elapsed()));
    Ok(())
}

async fn a_body_that_hangs_reaches_its_timeout(open: impl Open) -> Verdict {
    let test = open().await?;
    let code = async |ctx: Ctx| {
        let hang = ctx.step("hang", |_| std::future::pending::<Result<()>>()).timeout(millis(50)).retry(Retry::never());
        Ok(hang.await.err().map(|error| error.kind()))
    };
    let (_host, it) = run(&test, code).await?;
    assert_eq!(test.result(&it).await?, Some(ErrorKind::TimedOut));
    Ok(())
}

async fn a_stub_keeps_its_steps_retries_and_handlers(open: impl Open) -> Verdict {
    const REFUND: Handler<u64> = Handler::new("refund");
    let test = open().await?;
    let code = async |ctx: Ctx, ()| {
        let charge = ctx.transaction("charge", Sql::sqlite(|_| unreachable!("it is stubbed")));
        let attempts = charge.retry(Retry::attempts(3).delay(days(1))).compensate(REFUND).await?;
        Err::<(), _>(Error::permanent(format!("after {attempts}")))
    };
    let host = test.host(()).register(flow(), code).handler(REFUND, async |_, _| unreachable!()).start().await?;
    test.stub("charge", |step| if step.attempt() < 2 { Err(Error::new("busy")) } else { Ok(step.attempt()) });
    test.stub("refund", |_| Ok(()));
    let it = host.client().start(flow::<()>(), "it", ()).await?;
    assert_fails(test.result(&it).await, &["`it` failed: after 2"]);
    assert!(test.elapsed() >= days(1));
    let history = [
        "workflow flow started",
        "transaction charge begun",
        "transaction charge failed",
        "transaction charge retried",
        "transaction charge succeeded",
        "handlers charge opened",
        "verdict failed reached",
        "compensate refund begun",
        "compensate refund succeeded",
        "workflow flow failed",
    ];
    assert_eq!(test.history(&it).await?, history);
    Ok(())
}

async fn an_instance_that_can_never_end_is_an_error_that_says_why(open: impl Open) -> Verdict {
    let test = open().await?;
    let code = async |ctx: Ctx| {
        ctx.signal(GO).await?;
        ctx.child(Workflow::<(), ()>::new("unregistered"), ()).await
    };
    let (_host, it) = run(&test, code).await?;
    assert_fails(test.result(&it).await, &["`it` will never end", "signal `go`"]);
    it.signal(GO, 1).await?;
    assert_fails(test.result(&it).await, &["`it` will never end", "(unregistered)"]);
    assert_fails(test.result(&test.client().handle(flow::<()>(), "nobody")).await, &["no instance has the id"]);
    assert_eq!(test.elapsed(), millis(0));
    Ok(())
}

async fn an_instance_that_needs_a_patch_which_no_host_knows_is_an_error_that_names_it(open: impl Open) -> Verdict {
    let test = open().await?;
    let newer = async |ctx: Ctx| {
        let is_taxed = ctx.patch("tax");
        ctx.sleep(days(1)).await.map(|()| is_taxed)
    };
    let (host, it) = run(&test, newer).await?;
    test.sleep(hours(1)).await?;
    host.shutdown(days(1)).await;
    let older = async |ctx: Ctx, ()| ctx.sleep(days(1)).await.map(|()| false);
    let _older = test.host(()).register(flow(), older).start().await?;
    assert_fails(test.result(&it).await, &["`it` will never end", "a host whose code knows patch `tax`"]);
    test.sleep(days(1)).await?;
    let _newer = test.host(()).register(flow(), move |ctx, ()| newer(ctx)).start().await?;
    assert!(test.result(&it).await?);
    Ok(())
}

async fn time_passes_while_no_host_runs(open: impl Open) -> Verdict {
    let test = open().await?;
    let code = async |ctx: Ctx| ctx.sleep(days(1)).await.and(ctx.now().await);
    let (host, it) = run(&test, code).await?;
    test.sleep(hours(1)).await?;
    host.shutdown(secs(25)).await;
    test.sleep(days(7)).await?;
    assert_fails(test.result(&it).await, &["no running host offers"]);
    let _host = test.host(()).register(flow(), move |ctx, ()| code(ctx)).start().await?;
    assert_eq!(test.result(&it).await?, test.now());
    assert_eq!(test.elapsed(), days(7) + hours(1));
    Ok(())
}

/// At no time is the one that has the ball waiting, so a skip to its timeout would be a mistake.
async fn instances_that_wake_each_other_hold_the_clock(open: impl Open) -> Verdict {
    const PLAYER: Workflow<String, u32> = Workflow::new("player");
    let test = open().await?;
    let player = async |ctx: Ctx, other: String| {
        let mut hits = 0;
        while let Some(left) = ctx.signal(GO).timeout(days(1)).await? {
            hits += 1;
            ctx.sleep(millis(u64::from(left % 2))).await?;
            if left > 0 {
                ctx.send(&other, GO, left - 1).await?;
            }
        }
        Ok(hits)
    };
    let host = test.host(()).register(PLAYER, player).start().await?;
    let ping = host.client().start(PLAYER, "ping", "pong".into()).await?;
    let pong = host.client().start(PLAYER, "pong", "ping".into()).with_signal(GO, 39).await?;
    assert_eq!((test.result(&ping).await?, test.result(&pong).await?), (20, 20));
    assert_eq!(test.elapsed(), days(1) + millis(20));
    Ok(())
}

async fn a_schedule_fires_at_each_of_its_times(open: impl Open) -> Verdict {
    let test = open().await?;
    let nightly = Schedule::new("nightly", Trigger::cron("30 2 * * *", "UTC")?, flow::<dormouse::Timestamp>(), ());
    let _host = test.host(()).register(flow(), |ctx: Ctx, ()| ctx.now()).schedule(nightly).start().await?;
    test.sleep(days(7)).await?;
    for day in 1..=7 {
        let time = format!("2020-01-0{day}T02:30:00Z");
        let run = test.client().handle(flow::<dormouse::Timestamp>(), format!("nightly@{time}"));
        assert_eq!(test.result(&run).await?, time.parse()?);
    }
    assert_eq!(test.elapsed(), days(7));
    Ok(())
}

async fn a_step_queues_rate_and_a_workflows_event_keep_to_the_tests_clock(open: impl Open) -> Verdict {
    const HOURLY: StepQueue = StepQueue::new("hourly").rate(1, hours(1));
    const SENT: Event<u32> = Event::new("sent");
    const WAITER: Workflow<(), Option<u32>> = Workflow::new("waiter");
    let test = open().await?;
    let sender = async |ctx: Ctx, ()| {
        futures::future::try_join_all((0..4).map(|_| ctx.step("send", |_| async { Ok(()) }).queue(HOURLY))).await?;
        ctx.publish(SENT, "all", 4).await
    };
    let host =
        test.host(()).register(flow(), sender).register(WAITER, |ctx, ()| ctx.event(SENT, "all").timeout(days(1)));
    let host = host.start().await?;
    let waiter = host.client().start(WAITER, "waiter", ()).await?;
    host.client().start(flow::<()>(), "sender", ()).await?;
    assert_eq!(test.result(&waiter).await?, Some(4));
    assert!((hours(3)..hours(4)).contains(&test.elapsed()), "{:?}", test.elapsed());
    Ok(())
}

#[tokio::test]
async fn a_start_in_the_applications_transaction_is_waited_for() -> Verdict {
    let test = Test::on_sqlite().await?;
    let _host = test.host(()).register(flow(), |ctx: Ctx, ()| ctx.sleep(days(1))).start().await?;
    let mut database = test.sqlite()?;
    let transaction = database.transaction()?;
    test.client().start(flow::<()>(), "it", ()).start_in(&transaction)?;
    transaction.commit()?;
    test.result(&test.client().handle(flow::<()>(), "it")).await?;
    assert_eq!(test.elapsed(), days(1));
    Ok(())
}
