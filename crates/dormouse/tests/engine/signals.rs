//! Signals, from clients and from other workflows.

use futures::future::try_join_all;

use crate::rig::*;

cases![
    signals_are_kept_in_order_whenever_they_come,
    a_signal_sent_twice_with_one_key_is_taken_once,
    a_signal_that_came_in_time_beats_its_timeout_though_no_host_ran,
    a_signal_that_came_late_loses_and_is_kept_for_the_next_wait,
    a_wait_that_is_dropped_has_taken_nothing,
    a_wait_that_is_not_being_polled_takes_nothing,
    a_signal_of_the_wrong_type_is_passed_over_and_explained,
    a_holder_hears_a_signal_from_another_process,
    a_wait_finds_its_signal_behind_a_long_backlog,
    an_instance_that_waits_for_many_names_is_woken_by_each,
    a_workflow_sends_a_signal_once_though_it_is_replayed,
    an_undeliverable_signal_is_noted_and_the_sender_goes_on,
    a_signal_can_start_its_instance,
    a_signal_to_an_unknown_or_completed_instance_is_refused,
];

const OTHER: Signal<u32> = Signal::new("other");

async fn signals_are_kept_in_order_whenever_they_come(bed: &Bed) -> Verdict {
    let code = async |ctx: Ctx| {
        gated(&ctx, "first").await?;
        let mut taken = Vec::new();
        while taken.len() < 4 {
            taken.push(ctx.signal(GO).await?);
        }
        Ok(taken)
    };
    let (host, it) = bed.run(code).await?;
    it.signal(GO, 1).await?;
    bed.probe.open("first");
    bed.rests_at(IT, "go").await?;
    tokio::try_join!(async { Ok(host.unload(IT).await?) }, it.signal(GO, 2).into_future())?;
    bed.client.suspend(IT).await?;
    it.signal(GO, 3).await?;
    it.signal(GO, 4).await?;
    bed.client.resume(IT).await?;
    assert_eq!(it.result().await?, [1, 2, 3, 4]);
    Ok(())
}

async fn a_signal_sent_twice_with_one_key_is_taken_once(bed: &Bed) -> Verdict {
    let code = async |ctx: Ctx| {
        gated(&ctx, "first").await?;
        Ok((ctx.signal(GO).await?, ctx.signal(GO).await?))
    };
    let (_host, it) = bed.run(code).await?;
    it.signal(GO, 1).key("once").await?;
    it.signal(GO, 2).key("once").await?;
    bed.probe.open("first");
    assert_says(bed.rests_at(IT, "go").await?.why, &["signal `go`"]);
    it.signal(GO, 3).await?;
    assert_eq!(it.result().await?, (1, 3));
    Ok(())
}

/// Waits an hour for a signal in both of the ways that there are, and then takes whatever is left.
async fn impatient(ctx: Ctx) -> Result<[Option<u32>; 3]> {
    let raced = async {
        tokio::select! {
            data = ctx.signal(OTHER) => data.map(Some),
            elapsed = ctx.sleep(hours(1)) => elapsed.map(|()| None),
        }
    };
    let (timed, raced) = tokio::try_join!(ctx.signal(GO).timeout(hours(1)), raced)?;
    Ok([timed, raced, ctx.signal(GO).timeout(secs(0)).await?])
}

async fn signal_with_no_host_after(bed: &Bed, delay: std::time::Duration) -> Verdict<[Option<u32>; 3]> {
    let it = bed.park(impatient).await?;
    bed.clock.advance(delay);
    it.signal(GO, 1).await?;
    it.signal(OTHER, 2).await?;
    bed.clock.advance(days(1));
    let _host = bed.host(impatient).await?;
    Ok(it.result().await?)
}

async fn a_signal_that_came_in_time_beats_its_timeout_though_no_host_ran(bed: &Bed) -> Verdict {
    assert_eq!(signal_with_no_host_after(bed, minutes(59)).await?, [Some(1), Some(2), None]);
    Ok(())
}

async fn a_signal_that_came_late_loses_and_is_kept_for_the_next_wait(bed: &Bed) -> Verdict {
    assert_eq!(signal_with_no_host_after(bed, minutes(61)).await?, [None, None, Some(1)]);
    Ok(())
}

async fn a_wait_that_is_dropped_has_taken_nothing(bed: &Bed) -> Verdict {
    let code = async |ctx: Ctx| {
        let first = tokio::select! { data = ctx.signal(GO) => data?, data = ctx.signal(OTHER) => data? };
        Ok((first, ctx.signal(GO).await?))
    };
    let it = bed.park(code).await?;
    it.signal(OTHER, 1).await?;
    it.signal(GO, 2).await?;
    let _host = bed.host(code).await?;
    assert_eq!(it.result().await?, (1, 2));
    Ok(())
}

async fn a_wait_that_is_not_being_polled_takes_nothing(bed: &Bed) -> Verdict {
    let code = async |ctx: Ctx| {
        let mut aside = ctx.signal(GO);
        assert!(futures::poll!(&mut aside).is_pending());
        Ok((ctx.signal(GO).await?, aside.await?))
    };
    let (_host, it) = bed.run(code).await?;
    it.signal(GO, 1).await?;
    it.signal(GO, 2).await?;
    assert_eq!(it.result().await?, (1, 2));
    Ok(())
}

async fn a_signal_of_the_wrong_type_is_passed_over_and_explained(bed: &Bed) -> Verdict {
    let (_host, it) = bed.run(|ctx: Ctx| ctx.signal(GO)).await?;
    for unread in 1..=2 {
        it.signal(Signal::new("go"), "seven".to_owned()).await?;
        let details = bed.reaches(IT, Status::Idle).await?;
        assert_says(details.why, &["passed over", "not a `u32`", "seven"]);
        assert_eq!(details.unread_signals, unread);
    }
    it.signal(GO, 7).await?;
    assert_eq!(it.result().await?, 7);
    Ok(())
}

async fn a_holder_hears_a_signal_from_another_process(bed: &Bed) -> Verdict {
    let (_host, it) = bed.run(|ctx: Ctx| ctx.signal(GO)).await?;
    Client::new(&bed.open(|_| {}).await?.0).signal(IT, GO, 7).await?;
    // One detection period, which is less than it takes to be unloaded.
    bed.clock.advance(millis(500));
    assert_eq!(it.result().await?, 7);
    Ok(())
}

async fn a_wait_finds_its_signal_behind_a_long_backlog(bed: &Bed) -> Verdict {
    let code = async |ctx: Ctx| {
        let mut sum = ctx.signal(GO).await?;
        while let Some(more) = ctx.signal(OTHER).timeout(secs(0)).await? {
            sum += more;
        }
        Ok(sum)
    };
    let it = bed.park(code).await?;
    try_join_all((0..1500).map(|_| it.signal(OTHER, 1).into_future())).await?;
    it.signal(GO, 10_000).await?;
    bed.clock.advance(secs(1));
    let _host = bed.host(code).await?;
    assert_eq!(it.result().await?, 11_500);
    Ok(())
}

async fn an_instance_that_waits_for_many_names_is_woken_by_each(bed: &Bed) -> Verdict {
    let named = |number: u32| Signal::<u32>::named(format!("s{number}"));
    let code =
        move |ctx: Ctx| async move { futures::future::select_all((0..40).map(|n| ctx.signal(named(n)))).await.0 };
    let it = bed.park(code).await?;
    it.signal(named(39), 39).await?;
    let _host = bed.host(code).await?;
    assert_eq!(it.result().await?, 39);
    Ok(())
}

async fn a_workflow_sends_a_signal_once_though_it_is_replayed(bed: &Bed) -> Verdict {
    let code = async |ctx: Ctx| {
        ctx.send(IT, OTHER, 5).await?;
        ctx.signal(GO).await?;
        Ok((ctx.signal(OTHER).await?, ctx.signal(OTHER).timeout(secs(0)).await?))
    };
    let it = bed.park(code).await?;
    it.signal(GO, 1).await?;
    let _host = bed.host(code).await?;
    assert_eq!(it.result().await?, (5, None));
    Ok(())
}

async fn an_undeliverable_signal_is_noted_and_the_sender_goes_on(bed: &Bed) -> Verdict {
    let (_host, it) =
        bed.run(async |ctx: Ctx| tokio::try_join!(ctx.send("nobody", GO, 1), ctx.send("", GO, 1))).await?;
    it.result().await?;
    assert_eq!(bed.history(IT).await?.iter().filter(|line| *line == "send go undelivered").count(), 2);
    Ok(())
}

async fn a_signal_can_start_its_instance(bed: &Bed) -> Verdict {
    let host = bed.host(async |ctx: Ctx| Ok((ctx.signal(GO).await?, ctx.signal(GO).await?))).await?;
    let start = |data| host.client().start(flow::<(u32, u32)>(), IT, ()).with_signal(GO, data);
    start(1).await?;
    assert_eq!(start(2).await?.result().await?, (1, 2));
    Ok(())
}

async fn a_signal_to_an_unknown_or_completed_instance_is_refused(bed: &Bed) -> Verdict {
    let (_host, it) = bed.run(async |_: Ctx| Ok(())).await?;
    it.result().await?;
    assert!(refusal(bed.client.signal("nobody", GO, 1).await).is_not_found());
    assert_says(refusal(it.signal(GO, 1).await), &["already ended"]);
    Ok(())
}
