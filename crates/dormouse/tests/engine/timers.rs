//! Sleeps.

use std::time::Duration;

use dormouse::Timestamp;

use crate::rig::*;

cases![
    a_sleep_ends_at_its_time_in_memory_or_not,
    a_sleep_that_ended_while_no_host_ran_does_not_begin_afresh,
    a_sleep_keeps_its_end_when_it_is_reloaded_halfway,
    a_sleep_of_nothing_or_until_the_past_is_over_at_once,
    a_far_timer_stays_idle_and_can_be_cancelled,
    timers_that_are_due_together_end_in_their_order,
];

async fn a_sleep_ends_at_its_time_in_memory_or_not(bed: &Bed) -> Verdict {
    let code = async |ctx: Ctx| {
        ctx.sleep(secs(2)).named("short").await?;
        ctx.sleep(days(30)).named("long").await?;
        ctx.now().await
    };
    let (began, (host, it)) = (bed.clock.now(), bed.run(code).await?);
    bed.rests_at(IT, "short").await?;
    bed.clock.advance(secs(2));
    assert_says(bed.rests_at(IT, "long").await?.why, &["timer `long`"]);
    assert!(host.unload(IT).await?);
    bed.clock.advance(days(30));
    assert_eq!(it.result().await?, began + secs(2) + days(30));
    Ok(())
}

async fn a_sleep_that_ended_while_no_host_ran_does_not_begin_afresh(bed: &Bed) -> Verdict {
    let code = |ctx: Ctx| ctx.sleep(secs(3));
    let it = bed.park(code).await?;
    bed.clock.advance(secs(6));
    let _host = bed.host(code).await?;
    it.result().await?;
    assert_eq!(bed.history(IT).await?[1..3], ["sleep sleep begun", "sleep sleep elapsed"]);
    Ok(())
}

async fn a_sleep_keeps_its_end_when_it_is_reloaded_halfway(bed: &Bed) -> Verdict {
    let code = async |ctx: Ctx| tokio::try_join!(ctx.signal(GO), ctx.sleep(hours(2)));
    let (end, it) = (bed.clock.now() + hours(2), bed.park(code).await?);
    bed.clock.advance(hours(1));
    it.signal(GO, 1).await?;
    let _host = bed.host(code).await?;
    assert_eq!(bed.rests_at(IT, "sleep").await?.waits.wake.at, Some(end));
    Ok(())
}

async fn a_sleep_of_nothing_or_until_the_past_is_over_at_once(bed: &Bed) -> Verdict {
    let code = async |ctx: Ctx| {
        ctx.sleep(secs(0)).await?;
        ctx.sleep_until(Timestamp::MIN).await?;
        ctx.signal(GO).timeout(secs(0)).await
    };
    let (_host, it) = bed.run(code).await?;
    assert_eq!(it.result().await?, None);
    Ok(())
}

async fn a_far_timer_stays_idle_and_can_be_cancelled(bed: &Bed) -> Verdict {
    let (_host, it) =
        bed.run(async |ctx: Ctx| tokio::try_join!(ctx.sleep(days(200_000)), ctx.sleep(Duration::MAX))).await?;
    let end = bed.clock.now() + days(200_000);
    bed.reaches(IT, Status::Idle).await?;
    bed.clock.advance(days(3650));
    assert_eq!(bed.reaches(IT, Status::Idle).await?.waits.wake.at, Some(end));
    bed.client.cancel(IT).await?;
    assert_says(refusal(it.result().await), &["was cancelled"]);
    Ok(())
}

async fn timers_that_are_due_together_end_in_their_order(bed: &Bed) -> Verdict {
    use futures::{TryFutureExt, TryStreamExt};
    let code = |ctx: Ctx| {
        let sleeps = [3, 1, 4, 2].map(|span| ctx.sleep(hours(span)).map_ok(move |()| span));
        futures::stream::FuturesUnordered::from_iter(sleeps).try_collect::<Vec<u64>>()
    };
    let it = bed.park(code).await?;
    bed.clock.advance(days(1));
    let _host = bed.host(code).await?;
    assert_eq!(it.result().await?, [1, 2, 3, 4]);
    Ok(())
}
