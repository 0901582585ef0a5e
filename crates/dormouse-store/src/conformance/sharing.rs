//! What instances share, and handles race for: events, step queues and schedules.

use futures::future::try_join_all;

use super::Verdict;
use super::kit::{HOUR, Kit, ORDER, payload, until};
use crate::{
    Demand, Filter, MessageBody, NewEvent, Overlap, QueueLimits, ScheduleChange, ScheduleSpec, Topic, Trigger, Update,
};

cases![
    an_event_that_races_with_a_subscription_is_delivered_once,
    handles_that_race_for_slots_get_no_more_than_there_are,
    handles_that_race_to_fire_a_schedule_start_one_instance,
];

async fn an_event_that_races_with_a_subscription_is_delivered_once(kit: &Kit) -> Verdict {
    let host = kit.host().await?;
    for key in (0..30).map(|number| number.to_string()) {
        let lock = host.begin(&key).await?;
        let subscribe = Update { subscriptions: vec![(Topic::event("paid", &key), true)], ..Update::default() };
        let event = NewEvent::new(kit.request(), "paid", &key, payload(&key));
        tokio::try_join!(host.save(lock, subscribe), kit.instances().publish(event))?;
        let inbox = kit.inbox(lock.uid).await?;
        assert!(matches!(&inbox[..], [only] if matches!(&only.body, MessageBody::Event(it) if it.key == key.as_str())));
    }
    Ok(())
}

async fn handles_that_race_for_slots_get_no_more_than_there_are(kit: &Kit) -> Verdict {
    let hosts = [kit.host().await?, kit.host().await?, kit.host().await?];
    let limits = QueueLimits { concurrency: Some(4), rate: None };
    let ask = async |number: usize| {
        let (host, demands) = (&hosts[number % 3], vec![Demand::new("psp", limits, 0, 1)]);
        host.save(host.begin(&number.to_string()).await?, Update { demands, ..Update::default() }).await
    };
    let saved = try_join_all((0..12).map(ask)).await?;
    assert_eq!(saved.iter().flat_map(|saved| &saved.slots).map(|(_, slots)| slots).sum::<u64>(), 4);
    let counts = async || Ok(kit.query().step_queues(None, 9).await?.pop().map(|queue| (queue.running, queue.waiting)));
    assert_eq!(counts().await?, Some((4, 8)));
    for number in 0..12 {
        kit.control().delete(number.to_string().into()).await?;
    }
    until("the queue is empty", async || Ok(counts().await? == Some((0, 0)))).await
}

async fn handles_that_race_to_fire_a_schedule_start_one_instance(kit: &Kit) -> Verdict {
    let mut handles = Vec::new();
    for _ in 0..3 {
        handles.push(kit.open().await?.register(|host| host.lease = 100 * HOUR).await?);
    }
    let mut spec = ScheduleSpec::new("hourly", Trigger::every(HOUR)?, ORDER, payload("tick"));
    spec.overlap = Overlap::Allow;
    kit.control().change_schedule(ScheduleChange::Set(Box::new(spec))).await?;
    for firings in 1..=10 {
        kit.advance(HOUR);
        until("it has fired", async || Ok(kit.query().schedule(&"hourly".into()).await?.next > Some(kit.now())))
            .await?;
        assert_eq!(kit.count(&Filter::default()).await?, firings);
    }
    assert_eq!(kit.query().schedule(&"hourly".into()).await?.last_skipped, None);
    Ok(())
}
