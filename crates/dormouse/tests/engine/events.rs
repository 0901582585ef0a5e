//! Events by correlation key, and waits for several topics.

use dormouse::store::{NewEvent, Payload, RequestId};
use dormouse::{Event, Received, Topic};
use futures::future::try_join_all;

use crate::rig::*;

cases![
    a_fork_gets_again_only_the_events_that_its_records_have_not_taken,
    an_event_reaches_all_who_wait_for_its_key_and_no_other,
    an_early_event_is_kept_for_a_set_time_and_beats_any_timeout,
    an_event_that_came_in_time_beats_its_timeout_though_no_host_ran,
    an_event_that_came_in_time_beats_its_timeout_though_its_publisher_died,
    an_instance_gets_each_event_once_and_in_order_across_waits_and_reloads,
    a_repeated_event_or_request_is_dropped,
    a_wait_for_any_key_hears_what_follows_its_first_beginning,
    what_a_filter_rejects_stays_unread,
    an_event_that_fits_two_topics_is_delivered_once,
    a_workflow_publishes_once_though_it_is_replayed,
    an_event_reaches_more_waiters_than_one_commit_holds,
    no_event_is_lost_when_publishing_races_with_waiting,
    a_full_inbox_misses_an_event_and_says_so,
    a_malformed_event_or_wait_is_refused_by_name,
];

const PAID: Event<u32> = Event::new("paid");
const ORDER: Workflow<String, Option<u32>> = Workflow::new("order");

async fn order(ctx: Ctx, key: String) -> Result<Option<u32>> {
    ctx.event(PAID, key).timeout(hours(1)).await
}

async fn shop(bed: &Bed) -> Verdict<Host> {
    Ok(bed.builder().register(ORDER, order).start().await?)
}

async fn an_event_reaches_all_who_wait_for_its_key_and_no_other(bed: &Bed) -> Verdict {
    let host = shop(bed).await?;
    let mut orders = Vec::new();
    for (id, key) in [("held", "a"), ("unloaded", "a"), ("other", "b")] {
        orders.push(host.client().start(ORDER, id, key.into()).await?);
        assert_says(bed.rests_at(id, "paid").await?.why, &[&format!("event `paid` with key `{key}` until")]);
    }
    host.unload("unloaded").await?;
    bed.client.publish(Event::named("refunded"), "b", 1).await?;
    bed.client.publish(PAID, "a", 7).await?;
    assert_eq!((orders[0].result().await?, orders[1].result().await?), (Some(7), Some(7)));
    bed.clock.advance(hours(1));
    assert_eq!(orders[2].result().await?, None);
    assert_eq!(bed.history("held").await?[1..3], ["event paid begun", "event paid received"]);
    Ok(())
}

async fn an_early_event_is_kept_for_a_set_time_and_beats_any_timeout(bed: &Bed) -> Verdict {
    let hasty = |ctx: Ctx, key: String| ctx.event(PAID, key).timeout(secs(0));
    let host = bed.builder().register(ORDER, hasty).start().await?;
    let ask = async |id: &str, key: &str| host.client().start(ORDER, id, key.into()).await?.result().await;
    bed.client.publish(PAID, "day", 1).await?;
    bed.client.publish(PAID, "week", 2).keep(days(7)).await?;
    bed.client.publish(PAID, "never", 3).keep(secs(0)).await?;
    bed.clock.advance(hours(23));
    assert_eq!([ask("1", "day").await?, ask("2", "day").await?, ask("3", "never").await?], [Some(1), Some(1), None]);
    bed.clock.advance(hours(1));
    assert_eq!([ask("4", "day").await?, ask("5", "week").await?], [None, Some(2)]);
    Ok(())
}

async fn an_event_that_came_in_time_beats_its_timeout_though_no_host_ran(bed: &Bed) -> Verdict {
    let host = shop(bed).await?;
    let early = host.client().start(ORDER, "early", "a".into()).await?;
    let late = host.client().start(ORDER, "late", "b".into()).await?;
    host.shutdown(days(1)).await;
    bed.client.publish(PAID, "a", 1).await?;
    bed.clock.advance(hours(2));
    bed.client.publish(PAID, "b", 2).await?;
    let _host = shop(bed).await?;
    assert_eq!((early.result().await?, late.result().await?), (Some(1), None));
    Ok(())
}

async fn an_event_that_came_in_time_beats_its_timeout_though_its_publisher_died(bed: &Bed) -> Verdict {
    let host = shop(bed).await?;
    let order = host.client().start(ORDER, "order", "a".into()).await?;
    host.shutdown(days(1)).await;
    // It is stored, and its publisher gets no further.
    bed.line.lose_next_reply();
    let event = NewEvent::new(RequestId::new(bed.clock.now()), "paid", "a", Payload::new(&1, bed.store.limits())?);
    assert_says(refusal(bed.store.instances().publish(event).await), &["the reply was lost"]);
    assert_eq!(order.describe().await?.unread_signals, 0);
    bed.clock.advance(hours(2));
    let _host = shop(bed).await?;
    assert_eq!(order.result().await?, Some(1));
    Ok(())
}

async fn an_instance_gets_each_event_once_and_in_order_across_waits_and_reloads(bed: &Bed) -> Verdict {
    let code = async |ctx: Ctx| {
        let mut taken = vec![ctx.event(PAID, "a").await?];
        ctx.signal(GO).await?;
        while taken.len() < 152 {
            taken.push(ctx.event(PAID, "a").await?);
        }
        // By now its subscription has lapsed, but the events are still kept.
        ctx.sleep(days(2)).await?;
        ctx.signal(GO).await?;
        Ok((taken, ctx.event(PAID, "a").timeout(secs(0)).await?))
    };
    for number in 0..2 {
        bed.client.publish(PAID, "a", number).keep(days(9)).await?;
    }
    let (host, it) = bed.run(code).await?;
    bed.rests_at(IT, "go").await?;
    host.unload(IT).await?;
    // More than a shelf keeps, while no wait is open.
    for number in 2..152 {
        bed.client.publish(PAID, "a", number).keep(days(9)).await?;
    }
    it.signal(GO, 0).await?;
    bed.rests_at(IT, "sleep").await?;
    bed.clock.advance(days(2));
    bed.rests_at(IT, "go").await?;
    it.signal(GO, 0).await?;
    assert_eq!(it.result().await?, (Vec::from_iter(0..152), None));
    Ok(())
}

async fn take_all(ctx: Ctx) -> Result<Vec<u32>> {
    let mut taken = Vec::new();
    while let Some(data) = ctx.event(PAID, "a").timeout(secs(0)).await? {
        taken.push(data);
    }
    Ok(taken)
}

async fn a_repeated_event_or_request_is_dropped(bed: &Bed) -> Verdict {
    for (data, id) in [(1, "evt_1"), (2, "evt_1"), (3, "evt_2")] {
        bed.client.publish(PAID, "a", data).id(id).await?;
    }
    bed.line.lose_next_reply();
    bed.client.publish(PAID, "a", 4).await?;
    assert!(bed.line.has_struck());
    assert_eq!(bed.run(take_all).await?.1.result().await?, [1, 3, 4]);
    Ok(())
}

async fn a_wait_for_any_key_hears_what_follows_its_first_beginning(bed: &Bed) -> Verdict {
    let code = async |ctx: Ctx| {
        let first: Received<u32> = ctx.listen("payment", [Topic::event_with_any_key("paid")]).await?;
        gated(&ctx, "between").await?;
        let second = ctx.listen("payment", [Topic::event_with_any_key("paid")]).await?;
        Ok(vec![first, second, ctx.listen("anything", [Topic::AnyEvent, Topic::AnySignal]).await?])
    };
    bed.client.publish(PAID, "stale", 0).await?;
    let (_host, it) = bed.run(code).await?;
    assert_says(bed.rests_at(IT, "payment").await?.why, &["event `paid` with any key"]);
    bed.client.publish(PAID, "a", 1).source("psp").await?;
    bed.probe.sees("between").await;
    bed.client.publish(PAID, "b", 2).await?;
    bed.probe.open("between");
    assert_says(bed.rests_at(IT, "anything").await?.why, &["any event or any signal"]);
    it.signal(GO, 3).source("desk").await?;
    let heard = it.result().await?;
    let heard = heard.iter().map(|it| (it.name.as_str(), it.key.as_deref(), it.source.as_deref(), it.data));
    let expected = [("paid", Some("a"), Some("psp"), 1), ("paid", Some("b"), None, 2), ("go", None, Some("desk"), 3)];
    assert_eq!(Vec::from_iter(heard), expected);
    Ok(())
}

async fn what_a_filter_rejects_stays_unread(bed: &Bed) -> Verdict {
    let code = async |ctx: Ctx| {
        let large = ctx.event(PAID, "a").filter(|cents| *cents >= 100).await?;
        let even = ctx.signal(GO).filter(|number| number % 2 == 0).await?;
        Ok([large, even, ctx.event(PAID, "a").await?, ctx.signal(GO).await?])
    };
    let (host, it) = bed.run(code).await?;
    bed.client.publish(PAID, "a", 5).await?;
    bed.until(IT, |it| it.why.contains("its filter rejected it")).await?;
    host.unload(IT).await?;
    for number in [1, 2] {
        it.signal(GO, number).await?;
    }
    bed.client.publish(PAID, "a", 500).await?;
    assert_eq!(it.result().await?, [500, 2, 5, 1]);
    Ok(())
}

async fn an_event_that_fits_two_topics_is_delivered_once(bed: &Bed) -> Verdict {
    let code = async |ctx: Ctx| {
        ctx.listen::<u32>("both", [Topic::AnyEvent, Topic::event_with_any_key("paid")]).await?;
        take_all(ctx).await
    };
    let (_host, it) = bed.run(code).await?;
    bed.client.publish(PAID, "a", 1).await?;
    assert!(it.result().await?.is_empty());
    Ok(())
}

async fn a_workflow_publishes_once_though_it_is_replayed(bed: &Bed) -> Verdict {
    let code = async |ctx: Ctx| {
        ctx.publish(PAID, "a", 9).await?;
        ctx.signal(GO).await?;
        take_all(ctx).await
    };
    let host = bed.builder().register(ORDER, order).register(flow(), move |ctx, ()| code(ctx)).start().await?;
    let waiter = host.client().start(ORDER, "waiter", "a".into()).await?;
    let it = host.client().start(flow::<Vec<u32>>(), IT, ()).await?;
    assert_eq!(waiter.result().await?, Some(9));
    host.unload(IT).await?;
    it.signal(GO, 0).await?;
    assert_eq!(it.result().await?, [9]);
    assert!(bed.history(IT).await?.contains(&"publish paid published".into()));
    Ok(())
}

async fn an_event_reaches_more_waiters_than_one_commit_holds(bed: &Bed) -> Verdict {
    let pair = async |ctx: Ctx, key: String| Ok(Some(ctx.event(PAID, &key).await? * 10 + ctx.event(PAID, key).await?));
    let host = bed.builder().register(ORDER, pair).start().await?;
    let start = |number| host.client().start(ORDER, format!("o{number}"), "a".into()).into_future();
    let orders = try_join_all((0..1100).map(start)).await?;
    let (other, _) = bed.open(|_| {}).await?;
    bed.client.publish(PAID, "a", 1).keep(secs(0)).await?;
    Client::new(&other).publish(PAID, "a", 2).keep(secs(0)).await?;
    assert_eq!(try_join_all(orders.iter().map(Handle::result)).await?, [Some(12); 1100]);
    Ok(())
}

async fn no_event_is_lost_when_publishing_races_with_waiting(bed: &Bed) -> Verdict {
    let (host, publisher) = (shop(bed).await?, Client::new(&bed.open(|_| {}).await?.0));
    let mut orders = Vec::new();
    for number in 0..100 {
        let key = number.to_string();
        let start = host.client().start(ORDER, &key, key.clone()).into_future();
        orders.push(tokio::try_join!(start, publisher.publish(PAID, &key, number).into_future())?.0);
    }
    bed.clock.advance(hours(1));
    assert_eq!(try_join_all(orders.iter().map(Handle::result)).await?, Vec::from_iter((0..100).map(Some)));
    Ok(())
}

async fn a_full_inbox_misses_an_event_and_says_so(bed: &Bed) -> Verdict {
    bed.park(|ctx: Ctx| ctx.event(PAID, "a")).await?;
    let client = Client::new(&bed.open(|options| options.limits.unread_signals = 1).await?.0);
    for number in 0..2 {
        client.publish(PAID, "a", number).await?;
    }
    assert_eq!(bed.client.describe(IT).await?.unread_signals, 1);
    assert_says(bed.history(IT).await?.join(", "), &["paid undelivered"]);
    Ok(())
}

async fn a_malformed_event_or_wait_is_refused_by_name(bed: &Bed) -> Verdict {
    assert_says(refusal(bed.client.publish(PAID, "", 1).await), &["the event's key is empty"]);
    assert_says(refusal(bed.client.publish(PAID, "a", 1).source("a\nb").await), &["source", "control character"]);
    let picky = |ctx: Ctx, key: String| ctx.event(PAID, key).filter(|_| panic!("too picky")).timeout(hours(1));
    let host = bed.builder().register(ORDER, picky).start().await?;
    bed.client.publish(PAID, "a", 1).await?;
    assert_says(suspension(&host.client().start(ORDER, "1", String::new()).await?).await?, &["key is empty"]);
    assert_says(suspension(&host.client().start(ORDER, "2", "a".into()).await?).await?, &["panicked: too picky"]);
    Ok(())
}

async fn a_fork_gets_again_only_the_events_that_its_records_have_not_taken(bed: &Bed) -> Verdict {
    const PART: Event<u32> = Event::new("part");
    let code = async |ctx: Ctx| {
        let first = ctx.event(PART, "k").await?;
        noted(&ctx, "between").await?;
        let second = ctx.event(PART, "k").await?;
        Err::<(), _>(Error::permanent(format!("got {first} and {second}")))
    };
    let _running = bed.run(code).await?;
    for part in [1, 2] {
        bed.client.publish(PART, "k", part).await?;
    }
    for (source, fork) in [(IT, "fork"), ("fork", "fork of the fork")] {
        bed.reaches(source, Status::Failed).await?;
        bed.client.fork(source, "between", fork).await?;
        assert_says(refusal(bed.client.handle(flow::<()>(), fork).result().await), &["got 1 and 2"]);
    }
    Ok(())
}
