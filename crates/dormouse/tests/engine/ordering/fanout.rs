//! Events between their commit and their fan-out.

use dormouse::store::ManualClock;
use dormouse::{Event, Store, Topic};
use futures::future::try_join_all;

use super::gate::Gate;
use super::run_with_timeout;
use crate::rig::*;

cases![
    a_blocked_fanout_delays_only_the_timeouts_that_it_beats,
    an_event_in_time_beats_the_timeouts_of_more_waiters_than_one_commit_holds,
    a_pending_event_beats_a_later_signal,
    a_pending_event_of_format_1_beats_its_timeout,
    a_timeout_fires_once_a_pending_event_is_rejected_by_the_filter,
    an_event_from_before_the_clock_stepped_back_is_delivered,
];

const PAID: Event<u32> = Event::new("paid");
const WAITER: Workflow<Topic, Option<u32>> = Workflow::new("waiter");

/// Takes any data but 0.
async fn wait_for_topic(ctx: Ctx, topic: Topic) -> Result<Option<u32>> {
    let body = move |ctx: Ctx| ctx.listen::<u32>("wait", [topic.clone()]).filter(|received| received.data > 0);
    Ok(run_with_timeout(&ctx, ctx.scope("scope", body)).await?.map(|received| received.data))
}

struct BlockedHost {
    gate: Gate,
    store: Store,
    host: Host,
}

impl BlockedHost {
    async fn start(bed: &Bed) -> Verdict<Self> {
        let (gate, store) = Gate::open_store(bed).await?;
        gate.change_settings(|settings| settings.fails_fanout = true);
        let host = bed.builder_on(&store).register(WAITER, wait_for_topic).start().await?;
        Ok(Self { gate, store, host })
    }

    async fn start_waiter(&self, id: &str, topic: Topic) -> Verdict<Handle<Option<u32>>> {
        Ok(self.host.client().start(WAITER, id, topic).await?)
    }

    async fn publish_event(&self, key: &str, data: u32) -> Verdict {
        Ok(Client::new(&self.store).publish(PAID, key, data).await?)
    }

    fn unblock_fanout(&self, bed: &Bed) {
        self.gate.change_settings(|settings| settings.fails_fanout = false);
        bed.clock.advance(secs(1));
    }
}

/// Waits until the instance has found a result due, and has postponed it.
async fn wait_until_blocked(bed: &Bed, id: &str) -> Verdict {
    let retry_at = Some(bed.clock.now() + secs(1));
    let details = bed.until(id, |it| it.waits.wake.at == retry_at || it.summary.status.is_completed()).await?;
    assert_eq!(details.summary.status, Status::Idle, "`{id}` did not wait for the event");
    Ok(())
}

async fn a_blocked_fanout_delays_only_the_timeouts_that_it_beats(bed: &Bed) -> Verdict {
    let host = BlockedHost::start(bed).await?;
    let (mut winners, mut losers) = (Vec::new(), Vec::new());
    for topic in [Topic::event("paid", "early"), Topic::event_with_any_key("paid"), Topic::AnyEvent] {
        winners.push(host.start_waiter(&topic.to_string(), topic).await?);
    }
    let other_name = Topic::event_with_any_key("refunded");
    for topic in [Topic::event("paid", "late"), Topic::event("paid", "never"), other_name, Topic::signal("go")] {
        losers.push(host.start_waiter(&topic.to_string(), topic).await?);
    }
    host.publish_event("early", 7).await?;
    bed.clock.advance(hours(2));
    host.publish_event("late", 8).await?;
    assert_eq!(try_join_all(losers.iter().map(Handle::result)).await?, [None; 4]);
    for winner in &winners {
        wait_until_blocked(bed, winner.id()).await?;
    }
    host.host.unload(winners[0].id()).await?;
    host.unblock_fanout(bed);
    assert_eq!(try_join_all(winners.iter().map(Handle::result)).await?, [Some(7); 3]);
    Ok(())
}

async fn an_event_in_time_beats_the_timeouts_of_more_waiters_than_one_commit_holds(bed: &Bed) -> Verdict {
    let host = BlockedHost::start(bed).await?;
    let ids = Vec::from_iter((0..600).map(|number| number.to_string()));
    let waiters = try_join_all(ids.iter().map(|id| host.start_waiter(id, Topic::event("paid", "a")))).await?;
    // The event is behind a backlog of several pages.
    try_join_all(ids.iter().map(|key| host.publish_event(key, 1))).await?;
    host.publish_event("a", 7).await?;
    host.gate.change_settings(|settings| settings.fails_fanout = false);
    bed.clock.advance(hours(2));
    assert_eq!(try_join_all(waiters.iter().map(Handle::result)).await?, [Some(7); 600]);
    Ok(())
}

async fn a_pending_event_beats_a_later_signal(bed: &Bed) -> Verdict {
    let code =
        async |ctx: Ctx, ()| tokio::select! { data = ctx.event(PAID, "a") => data, data = ctx.signal(GO) => data };
    let blocked = BlockedHost::start(bed).await?;
    let host = bed.builder_on(&blocked.store).register(flow(), code).start().await?;
    let instance = host.client().start(flow::<u32>(), IT, ()).await?;
    blocked.publish_event("a", 7).await?;
    bed.clock.advance(millis(1));
    instance.signal(GO, 8).await?;
    wait_until_blocked(bed, IT).await?;
    blocked.unblock_fanout(bed);
    assert_eq!(instance.result().await?, 7);
    Ok(())
}

async fn publish_before_deadline(bed: &Bed, data: u32, omits_fanout_index: bool) -> Verdict<Option<u32>> {
    let host = BlockedHost::start(bed).await?;
    host.gate.change_settings(|settings| settings.omits_fanout_index = omits_fanout_index);
    let waiter = host.start_waiter(IT, Topic::event("paid", "a")).await?;
    host.publish_event("other", 1).await?;
    host.publish_event("a", data).await?;
    bed.clock.advance(hours(2));
    wait_until_blocked(bed, IT).await?;
    host.unblock_fanout(bed);
    Ok(waiter.result().await?)
}

async fn a_pending_event_of_format_1_beats_its_timeout(bed: &Bed) -> Verdict {
    assert_eq!(publish_before_deadline(bed, 7, true).await?, Some(7));
    Ok(())
}

async fn a_timeout_fires_once_a_pending_event_is_rejected_by_the_filter(bed: &Bed) -> Verdict {
    assert_eq!(publish_before_deadline(bed, 0, false).await?, None);
    Ok(())
}

async fn an_event_from_before_the_clock_stepped_back_is_delivered(bed: &Bed) -> Verdict {
    let code =
        async |ctx: Ctx| tokio::select! { data = ctx.event(PAID, "a") => data, data = ctx.event(PAID, "b") => data };
    let instance = bed.park(code).await?;
    let (gate, store) = Gate::open_store_with_clock(bed, ManualClock::new(bed.clock.now() + hours(1)).into()).await?;
    gate.change_settings(|settings| settings.fails_fanout = true);
    Client::new(&store).publish(PAID, "a", 7).await?;
    let _host = bed.host(code).await?;
    assert_eq!(instance.result().await?, 7);
    Ok(())
}
