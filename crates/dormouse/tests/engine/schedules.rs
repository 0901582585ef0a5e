//! Schedules, on a clock that the tests move.

use std::time::Duration;

use dormouse::store::ScheduleInfo;
use dormouse::{Event, Missed, Overlap, Received, Schedule, Timestamp, Trigger};
use futures::TryStreamExt;

use crate::rig::*;

cases![
    a_daily_schedule_fires_once_on_each_daylight_saving_day,
    after_three_days_down_each_policy_makes_up_for_what_it_says,
    missed_firings_that_may_not_overlap_run_one_after_another,
    each_overlap_policy_does_what_it_says,
    hosts_that_share_a_schedule_make_one_instance_a_firing,
    a_schedule_is_paused_resumed_fired_and_removed,
    removing_a_schedule_succeeds_though_the_reply_is_lost,
    declaring_a_schedule_again_keeps_its_next_firing_and_its_pause,
    a_delay_counts_from_the_end_of_the_last_instance,
    a_delay_counts_from_that_end_after_a_firing_by_hand_a_pause_or_a_change,
    each_event_of_a_name_starts_one_instance,
    a_wrong_schedule_is_refused_with_the_cause,
];

const JOB: Workflow<(), ()> = Workflow::new("job");
/// It stays open until it is signalled.
const SLOW: Workflow<(), u32> = Workflow::new("slow");

fn builder(bed: &Bed) -> dormouse::host::HostBuilder<Probe> {
    bed.builder().register(JOB, async |_, ()| Ok(())).register(SLOW, |ctx: Ctx, ()| ctx.signal(GO))
}

fn go_to(bed: &Bed, time: &str) -> Verdict {
    bed.clock.advance(time.parse::<Timestamp>()?.since(bed.clock.now()));
    Ok(())
}

fn hourly<O>(name: &str, workflow: Workflow<(), O>) -> Verdict<Schedule> {
    Ok(Schedule::new(name, Trigger::cron("0 * * * *", "UTC")?, workflow, ()))
}

/// Waits until a schedule has dealt with all that is due.
async fn settled(bed: &Bed, name: &str) -> Verdict<ScheduleInfo> {
    let schedules = bed.client.schedules();
    eventually(async || Ok(schedules.get(name).await?.next.is_none_or(|next| next > bed.clock.now()))).await?;
    Ok(schedules.get(name).await?)
}

/// The ids of its instances so far, oldest first, without the name.
async fn started(bed: &Bed, name: &str) -> Verdict<Vec<String>> {
    let instances = bed.client.list(Filter::default().attribute(format!("schedule={name}").parse()?));
    let mut ids: Vec<_> = instances.map_ok(|instance| instance.id[name.len() + 1..].to_owned()).try_collect().await?;
    ids.reverse();
    Ok(ids)
}

async fn fired(bed: &Bed, name: &str) -> Verdict<Vec<String>> {
    settled(bed, name).await?;
    started(bed, name).await
}

async fn finish(bed: &Bed, id: &str) -> Verdict {
    bed.until(id, |_| true).await?;
    bed.client.signal(id, GO, 0).await?;
    bed.reaches(id, Status::Succeeded).await.map(drop)
}

async fn a_daily_schedule_fires_once_on_each_daylight_saving_day(bed: &Bed) -> Verdict {
    let (_host, schedules) = (builder(bed).start().await?, bed.client.schedules());
    let days = [
        ("America/New_York", "30 2", "2100-03-13", ["03-13T07:30", "03-14T07:00", "03-15T06:30"]),
        ("Europe/Berlin", "30 2", "2100-03-27", ["03-27T01:30", "03-28T01:00", "03-29T00:30"]),
        ("Europe/Berlin", "30 2", "2100-10-30", ["10-30T00:30", "10-31T00:30", "11-01T01:30"]),
        ("America/New_York", "30 2", "2100-11-06", ["11-06T06:30", "11-07T07:30", "11-08T07:30"]),
        // New York repeats the hour before Berlin's.
        ("America/New_York", "30 1", "2101-11-05", ["11-05T05:30", "11-06T05:30", "11-07T06:30"]),
    ];
    for (zone, time, eve, firings) in days {
        go_to(bed, &format!("{eve}T00:00:00Z"))?;
        let trigger = Trigger::cron(format!("{time} * * *"), zone)?;
        let set = schedules.set(Schedule::new(format!("d{eve}"), trigger, JOB, ()).overlap(Overlap::Allow)).await?;
        let expected = firings.map(|firing| format!("{}-{firing}:00Z", &eve[..4]));
        assert_eq!(Vec::from_iter(set.upcoming().take(3).map(|at| format!("{at:.0}"))), expected);
        for _ in 0..3 * 24 {
            bed.clock.advance(hours(1));
            settled(bed, &set.spec.name).await?;
        }
        assert_eq!(started(bed, &set.spec.name).await?, expected);
        schedules.remove(set.spec.name).await?;
    }
    Ok(())
}

async fn after_three_days_down_each_policy_makes_up_for_what_it_says(bed: &Bed) -> Verdict {
    go_to(bed, "2100-01-01T00:00:00Z")?;
    let triggers = [("cron", Trigger::cron("30 2 * * *", "UTC")?), ("every", Trigger::every(hours(20))?)];
    let mut declared = builder(bed);
    for ((kind, trigger), missed) in
        triggers.iter().flat_map(|it| [Missed::Skip, Missed::Latest, Missed::All].map(|missed| (it, missed)))
    {
        let schedule = Schedule::new(format!("{kind}-{missed}"), trigger.clone(), JOB, ());
        declared = declared.schedule(schedule.missed(missed).overlap(Overlap::Allow));
    }
    declared.start().await?.shutdown(days(1)).await;
    bed.clock.advance(days(3));
    let _host = builder(bed).start().await?;
    let cron = ["2100-01-01T02:30:00Z", "2100-01-02T02:30:00Z", "2100-01-03T02:30:00Z"];
    let every = ["2100-01-01T20:00:00Z", "2100-01-02T16:00:00Z", "2100-01-03T12:00:00Z"];
    for (kind, missed, next) in [("cron", cron, "2100-01-04T02:30:00Z"), ("every", every, "2100-01-04T08:00:00Z")] {
        assert_eq!(fired(bed, &format!("{kind}-all")).await?, missed);
        assert_eq!(fired(bed, &format!("{kind}-latest")).await?, missed[2..]);
        assert_eq!(fired(bed, &format!("{kind}-skip")).await?, missed[3..]);
        let skipping = settled(bed, &format!("{kind}-skip")).await?;
        assert_eq!(
            (skipping.next, skipping.last_skipped),
            (Some(next.parse()?), Some((missed[2].parse()?, "it was missed".into())))
        );
    }
    Ok(())
}

async fn missed_firings_that_may_not_overlap_run_one_after_another(bed: &Bed) -> Verdict {
    go_to(bed, "2100-01-01T00:30:00Z")?;
    builder(bed).schedule(hourly("s", SLOW)?.missed(Missed::All)).start().await?.shutdown(days(1)).await;
    bed.clock.advance(hours(3));
    let _host = builder(bed).start().await?;
    for hour in 1..=3 {
        let id = format!("s@2100-01-01T0{hour}:00:00Z");
        bed.rests_at(&id, "go").await?;
        assert_eq!(started(bed, "s").await?.len(), hour);
        finish(bed, &id).await?;
    }
    Ok(())
}

async fn each_overlap_policy_does_what_it_says(bed: &Bed) -> Verdict {
    go_to(bed, "2100-01-01T00:00:00Z")?;
    let mut declared = builder(bed);
    for overlap in [Overlap::Skip, Overlap::Allow, Overlap::QueueOne] {
        declared = declared.schedule(hourly(&overlap.to_string(), SLOW)?.overlap(overlap));
    }
    let _host = declared.start().await?;
    let counts = async || {
        anyhow::Ok(
            [fired(bed, "skip").await?, fired(bed, "allow").await?, fired(bed, "queue-one").await?]
                .map(|ids| ids.len()),
        )
    };
    for hour in 1..=3 {
        bed.clock.advance(hours(1));
        assert_eq!(counts().await?, [1, hour, 1]);
    }
    finish(bed, "skip@2100-01-01T01:00:00Z").await?;
    // However the last ends, the queued one follows.
    bed.client.delete("queue-one@2100-01-01T01:00:00Z").await?;
    finish(bed, "queue-one@2100-01-01T02:00:00Z").await?;
    assert_eq!(counts().await?, [1, 3, 1], "the first is deleted");
    bed.clock.advance(hours(1));
    assert_eq!(counts().await?, [2, 4, 2]);
    assert_says(settled(bed, "skip").await?.last_skipped.unwrap_or_default().1, &["still open"]);
    Ok(())
}

async fn hosts_that_share_a_schedule_make_one_instance_a_firing(bed: &Bed) -> Verdict {
    let mut hosts = Vec::new();
    for _ in 0..3 {
        let code = async |ctx: Ctx, ()| noted(&ctx, &format!("{:?}", ctx.id().scheduled_for())).await.map(drop);
        let schedule = Schedule::new("s", Trigger::every(secs(90))?, JOB, ()).overlap(Overlap::Allow);
        hosts.push(bed.builder_on(&bed.open(|_| {}).await?.0).register(JOB, code).schedule(schedule).start().await?);
    }
    for firing in 1..=20 {
        bed.clock.advance(secs(90));
        assert_eq!(fired(bed, "s").await?.len(), firing);
        bed.probe.sees(&format!("{:?}", Some(bed.clock.now()))).await;
    }
    assert_eq!((bed.probe.notes().len(), settled(bed, "s").await?.last_skipped), (20, None));
    Ok(())
}

async fn a_schedule_is_paused_resumed_fired_and_removed(bed: &Bed) -> Verdict {
    go_to(bed, "2100-01-01T00:10:00Z")?;
    let (_host, schedules) = (builder(bed).start().await?, bed.client.schedules());
    schedules.set(hourly("s", SLOW)?.missed(Missed::All).attribute("team", "billing")).await?;
    schedules.set(hourly("witness", JOB)?).await?;
    assert_eq!(schedules.pause("s").await?.next, None);
    bed.clock.advance(hours(5));
    bed.line.lose_next_reply();
    let id = schedules.fire("s").await?;
    assert_eq!(bed.client.describe(&id).await?.summary.attributes["team"], "billing".into());
    assert_eq!(schedules.resume("s").await?.next, Some("2100-01-01T06:00:00Z".parse()?));
    assert_eq!(schedules.list().try_collect::<Vec<_>>().await?.len(), 2);
    finish(bed, &id).await?;
    schedules.remove("s").await?;
    bed.clock.advance(hours(1));
    settled(bed, "witness").await?;
    assert_eq!(started(bed, "s").await?, ["2100-01-01T05:10:00Z"]);
    assert_says(refusal(schedules.fire("witnes").await), &["no schedule is named `witnes`", "mean `witness`"]);
    Ok(())
}

async fn removing_a_schedule_succeeds_though_the_reply_is_lost(bed: &Bed) -> Verdict {
    builder(bed).start().await?.shutdown(days(1)).await;
    let schedules = bed.client.schedules();
    let set = schedules.set(hourly("s", JOB)?).await?;
    bed.line.lose_next_reply();
    assert_eq!(schedules.remove("s").await?, set);
    assert!(bed.line.has_struck());
    assert_says(refusal(schedules.remove("s").await), &["no schedule is named `s`"]);
    Ok(())
}

async fn declaring_a_schedule_again_keeps_its_next_firing_and_its_pause(bed: &Bed) -> Verdict {
    let deploy = async |interval: Duration| {
        let schedule = Schedule::new("s", Trigger::every(interval)?, JOB, ());
        builder(bed).schedule(schedule).start().await?.shutdown(days(1)).await;
        anyhow::Ok(bed.client.schedules().get("s").await?.next)
    };
    let first = deploy(hours(1)).await?;
    bed.clock.advance(minutes(40));
    assert_eq!(deploy(hours(1)).await?, first);
    assert_eq!(deploy(hours(2)).await?, Some(bed.clock.now() + hours(2)));
    bed.client.schedules().pause("s").await?;
    assert_eq!((deploy(hours(2)).await?, deploy(hours(3)).await?), (None, None));
    Ok(())
}

async fn a_delay_counts_from_the_end_of_the_last_instance(bed: &Bed) -> Verdict {
    go_to(bed, "2100-01-01T00:00:00Z")?;
    let _host = builder(bed).schedule(Schedule::new("s", Trigger::after(hours(1))?, SLOW, ())).start().await?;
    bed.clock.advance(hours(1));
    assert_eq!(settled(bed, "s").await?.next, None);
    bed.clock.advance(hours(5));
    finish(bed, "s@2100-01-01T01:00:00Z").await?;
    eventually(async || Ok(settled(bed, "s").await?.next.is_some())).await?;
    bed.clock.advance(hours(1));
    assert_eq!(fired(bed, "s").await?, ["2100-01-01T01:00:00Z", "2100-01-01T07:00:00Z"]);
    Ok(())
}

async fn a_delay_counts_from_that_end_after_a_firing_by_hand_a_pause_or_a_change(bed: &Bed) -> Verdict {
    let (_host, schedules) = (builder(bed).start().await?, bed.client.schedules());
    let after = |delay| anyhow::Ok(Schedule::new("s", Trigger::after(delay)?, SLOW, ()));
    schedules.set(after(hours(1))?).await?;
    let id = schedules.fire("s").await?;
    assert_eq!(schedules.get("s").await?.next, None);
    schedules.pause("s").await?;
    assert_eq!((schedules.resume("s").await?.next, schedules.set(after(hours(2))?).await?.next), (None, None));
    bed.clock.advance(minutes(50));
    finish(bed, &id).await?;
    eventually(async || Ok(schedules.get("s").await?.next.is_some())).await?;
    assert_eq!(schedules.get("s").await?.next, Some(bed.clock.now() + hours(2)));
    Ok(())
}

async fn each_event_of_a_name_starts_one_instance(bed: &Bed) -> Verdict {
    const DISPUTED: Event<u32> = Event::new("disputed");
    const REFUND: Workflow<Received<u32>, u64> = Workflow::new("refund");
    let refund =
        |ctx: Ctx, event: Received<u32>| noted(&ctx, &format!("{} {}", event.key.unwrap_or_default(), event.data));
    let host = || bed.builder().register(REFUND, refund).schedule(Schedule::on_event("s", DISPUTED, REFUND)).start();
    host().await?.shutdown(days(1)).await;
    bed.client.publish(DISPUTED, "a", 1).id("once").await?;
    bed.client.publish(DISPUTED, "a", 1).id("once").await?;
    bed.client.publish(Event::named("other"), "a", 2).await?;
    bed.client.schedules().pause("s").await?;
    bed.client.publish(DISPUTED, "a", 3).await?;
    bed.client.schedules().resume("s").await?;
    bed.client.publish(DISPUTED, "b", 4).await?;
    assert_eq!(started(bed, "s").await?.len(), 2);
    let _host = host().await?;
    tokio::join!(bed.probe.sees("a 1"), bed.probe.sees("b 4"));
    assert_says(refusal(bed.client.schedules().fire("s").await), &["on event disputed", "publish one"]);
    Ok(())
}

async fn a_wrong_schedule_is_refused_with_the_cause(bed: &Bed) -> Verdict {
    assert_says(refusal(Trigger::cron("61 * * * *", "UTC")), &["\"61 * * * *\" is not a cron expression"]);
    assert_says(refusal(Trigger::cron("0 0 30 2 *", "UTC")), &["would never fire"]);
    assert_says(refusal(Trigger::cron("@daily", "Europe/Berln")), &["not a time zone", "mean `Europe/Berlin`"]);
    assert_says(refusal(Trigger::every(secs(0))), &["too often", "100ms"]);
    assert_says(refusal(Trigger::every(Duration::MAX)), &["would never fire"]);
    let (_host, schedules) = (builder(bed).start().await?, bed.client.schedules());
    let past = Schedule::new("s", Trigger::cron("0 0 0 1 1 * 2020", "UTC")?, JOB, ());
    assert_says(refusal(schedules.set(past).await), &["would never fire"]);
    assert_says(refusal(schedules.set(hourly("s", Workflow::<(), ()>::new("jbo"))?).await), &["workflow `jbo`"]);
    assert_says(refusal(builder(bed).schedule(hourly(&"s".repeat(250), JOB)?).start().await), &["at most 224 bytes"]);
    assert_says(refusal(schedules.set(hourly("s", JOB)?.attribute("schedule", "z")).await), &["attribute `schedule`"]);
    let twice = builder(bed).schedule(hourly("s", JOB)?).schedule(hourly("s", SLOW)?);
    assert_says(refusal(twice.start().await), &["schedule `s` is declared twice"]);
    assert!(schedules.list().try_next().await?.is_none());
    Ok(())
}
