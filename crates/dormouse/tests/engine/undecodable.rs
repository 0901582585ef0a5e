//! Stored data that is corrupt, or that a newer release wrote, is never taken for absent.

use dormouse::store::backend::{Changes, Entry, Row, RowUpdate, Scan, Wanted};
use dormouse::store::{Bytes, Save, Update, format};
use dormouse::{Schedule, StepQueue, Trigger};
use futures::TryStreamExt;

use crate::rig::*;

cases![
    entries_of_a_newer_format_and_corrupt_entries_stay_and_block_nothing,
    rows_of_a_newer_format_stay_unchanged_and_block_nothing,
    a_child_waits_for_a_newer_host_if_its_parent_has_a_newer_format,
    an_instance_with_a_record_of_a_newer_format_is_left_to_a_newer_host,
    a_corrupt_step_queue_stays_paused_until_an_operator_replaces_it,
    a_corrupt_schedule_is_not_replaced_by_a_host_that_declares_it,
    a_schedule_fires_though_its_timer_is_corrupt,
];

const JOB: Workflow<(), ()> = Workflow::new("job");
/// The first bytes of entries' keys.
const OWNER: u8 = 1;
const CATALOGUE: u8 = 2;
const COMMAND: u8 = 4;
const CASCADE: u8 = 6;
const TIMER: u8 = 9;
const SCHEDULE: u8 = 10;
const QUEUE: u8 = 12;
const SUBSCRIBER: u8 = 15;
const FANOUT: u8 = 16;
const EXPIRY: u8 = 17;
const QUARANTINE: u8 = 41;
const NEWER_VALUE: &[u8] = &[9, 1, 2, 3];
const CORRUPT_VALUE: Bytes = Bytes::from_static(&[1, 255, 255, 0, 0, 0]);

fn make_newer_value(checksum_prefix: &[u8]) -> Bytes {
    [NEWER_VALUE, &crc32fast::hash(&[checksum_prefix, NEWER_VALUE].concat()).to_le_bytes()].concat().into()
}

async fn commit_changes(bed: &Bed, change: impl FnOnce(&mut Changes)) -> Verdict {
    let (backend, mut changes) = (bed.place.connect().await?, Changes::default());
    change(&mut changes);
    backend.begin().await?.commit(changes).await?;
    backend.close().await;
    Ok(())
}

async fn read_entries(bed: &Bed, kind: u8) -> Verdict<Vec<Entry>> {
    let backend = bed.place.connect().await?;
    let entries = backend.scan(&Scan::page(vec![kind].into()..vec![kind + 1].into(), 1000)).await?;
    backend.close().await;
    Ok(entries)
}

async fn corrupt_entries(bed: &Bed, kind: u8) -> Verdict<Vec<Entry>> {
    let entries = read_entries(bed, kind).await?.into_iter();
    let entries = Vec::from_iter(entries.map(|entry| Entry { value: CORRUPT_VALUE, ..entry }));
    assert!(!entries.is_empty());
    commit_changes(bed, |changes| changes.put_entries.clone_from(&entries)).await?;
    Ok(entries)
}

async fn read_row(bed: &Bed, id: &str) -> Verdict<Row> {
    let (backend, mut requested) = (bed.place.connect().await?, Wanted::default());
    requested.ids.push(id.into());
    let row = backend.begin().await?.lock(&requested).await?.rows.remove(0);
    backend.close().await;
    Ok(row)
}

async fn rewrite_in_newer_format(bed: &Bed, id: &str) -> Verdict<Row> {
    let mut row = read_row(bed, id).await?;
    row.revision += 1;
    let identity = (row.key, row.revision, &row.id, &row.workflow, row.version, &row.parent);
    let state = (row.status.code(), row.holder, &row.lane, row.wake_at, row.updated_at);
    let columns = format::encode(&(identity, state, &row.site, &row.application, &row.machine, &row.step, &row.error));
    row.detail = make_newer_value(&columns);
    commit_changes(bed, |changes| changes.update_rows.push(RowUpdate { row: row.clone(), moved: false })).await?;
    Ok(row)
}

#[track_caller]
fn assert_newer_format<T>(result: Result<T, ClientError>) {
    let error = refusal(result);
    assert!(matches!(error, ClientError::Store(StoreError::NewerFormat(_))), "{error:?}");
}

async fn entries_of_a_newer_format_and_corrupt_entries_stay_and_block_nothing(bed: &Bed) -> Verdict {
    const PAID: dormouse::Event<u32> = dormouse::Event::new("paid");
    const PARENT: Workflow<(), u32> = Workflow::new("parent");
    // More than a page of each kind, at the head of its range.
    let mut planted = Vec::new();
    for kind in [OWNER, COMMAND, CASCADE, TIMER, FANOUT, EXPIRY] {
        for number in 0..=255 {
            let key = Bytes::from(vec![kind, 0, 0, number]);
            let is_corrupt = kind != COMMAND && number % 2 == 0;
            planted.push(Entry { value: if is_corrupt { CORRUPT_VALUE } else { make_newer_value(&key) }, key });
        }
    }
    let offer_key = Bytes::from([&[CATALOGUE][..], b"parent\0", &1_u64.to_be_bytes()].concat());
    planted.push(Entry { value: make_newer_value(&offer_key), key: offer_key });
    let subscription_key = Bytes::from([&[SUBSCRIBER][..], b"paid\0a\0", &[0; 8]].concat());
    planted.push(Entry { value: make_newer_value(&subscription_key), key: subscription_key });
    commit_changes(bed, |changes| changes.put_entries.clone_from(&planted)).await?;

    let builder = bed.builder().register(JOB, async |_, ()| Ok(()));
    let builder = builder.register(flow(), |ctx: Ctx, ()| ctx.event(PAID, "a"));
    let builder = builder.register(PARENT, |ctx: Ctx, ()| ctx.child(flow::<u32>(), ()).id("child"));
    let host = builder.schedule(Schedule::new("hourly", Trigger::every(hours(1))?, JOB, ())).start().await?;
    host.client().start(Workflow::<(), u32>::versioned("parent", 1), "parent", ()).await?;
    bed.reaches("child", Status::Idle).await?;
    bed.client.terminate("parent").await?;
    bed.reaches("child", Status::Terminated).await?;
    let subscriber = host.client().start(flow::<u32>(), IT, ()).await?;
    bed.reaches(IT, Status::Idle).await?;
    bed.client.publish(PAID, "a", 7).await?;
    assert_eq!(subscriber.result().await?, 7);
    eventually(async || {
        bed.clock.advance(days(2));
        let has_fired = bed.client.count(&Filter::default().workflow("job")).await? > 0;
        Ok(has_fired && read_entries(bed, EXPIRY).await?.len() <= 256)
    })
    .await?;

    let mut stored = Vec::new();
    for kind in [OWNER, CATALOGUE, COMMAND, CASCADE, TIMER, SUBSCRIBER, FANOUT, EXPIRY] {
        stored.extend(read_entries(bed, kind).await?);
    }
    planted.retain(|entry| !stored.contains(entry));
    assert_eq!(planted, []);
    Ok(())
}

async fn rows_of_a_newer_format_stay_unchanged_and_block_nothing(bed: &Bed) -> Verdict {
    let make_builder = || bed.builder().register(JOB, async |_, ()| Ok(())).max_residents(1);
    let host = make_builder().start().await?;
    host.client().start(JOB, "completed", ()).await?.result().await?;
    host.shutdown(days(1)).await;
    let handle = bed.client.start(JOB, "first", ()).await?;
    for id in ["second", "queued", "readable"] {
        bed.client.start(JOB, id, ()).await?;
    }
    bed.client.cancel("queued").queue().await?;
    let mut rows = Vec::new();
    for id in ["completed", "first", "second", "queued"] {
        rows.push(rewrite_in_newer_format(bed, id).await?);
    }

    assert_newer_format(bed.client.describe("first").await);
    assert_newer_format(handle.result().await);
    assert_newer_format(bed.client.signal("first", GO, 1).await);
    assert_newer_format(bed.client.terminate("first").await);
    assert_newer_format(bed.client.delete("first").await);
    assert_eq!(bed.client.list(Filter::default().status([Status::Executing])).try_collect::<Vec<_>>().await?.len(), 4);

    let _host = make_builder().start().await?;
    bed.reaches("readable", Status::Succeeded).await?;
    bed.store.instances().set_retention(Some(hours(1))).await?;
    eventually(async || {
        bed.clock.advance(hours(1));
        Ok(bed.client.describe("readable").await.is_err_and(|error| error.is_not_found()))
    })
    .await?;
    for row in rows {
        assert_eq!(read_row(bed, &row.id).await?, row);
    }
    Ok(())
}

async fn a_child_waits_for_a_newer_host_if_its_parent_has_a_newer_format(bed: &Bed) -> Verdict {
    const CHILD: Workflow<(), u32> = Workflow::new("child");
    let builder = bed.builder().register(flow(), |ctx: Ctx, ()| ctx.child(CHILD, ()).id("child"));
    let host = builder.register(CHILD, |ctx: Ctx, ()| ctx.signal(GO)).start().await?;
    host.client().start(flow::<u32>(), IT, ()).await?;
    bed.reaches("child", Status::Idle).await?;
    host.unload(IT).await?;
    let (parent, owner) = (rewrite_in_newer_format(bed, IT).await?, bed.client.hosts().await?[0].owner);

    bed.client.signal("child", GO, 1).await?;
    let child = bed.until("child", |child| child.needs_patch.is_some()).await?;
    assert_says(&child.why, &["newer"]);
    assert_eq!((child.summary.status, child.unread_signals), (Status::Executing, 1));
    assert_eq!((read_row(bed, IT).await?, bed.client.hosts().await?[0].owner), (parent, owner));
    Ok(())
}

async fn an_instance_with_a_record_of_a_newer_format_is_left_to_a_newer_host(bed: &Bed) -> Verdict {
    let code = |ctx: Ctx| ctx.signal(GO);
    bed.park(code).await?;
    let (_owner, lock) = bed.seize(IT).await?;
    // A variant that this build does not know.
    let record = Bytes::from_static(&[1, 127]);
    let mut update = Update::default();
    (update.records, update.unlock) = (vec![(bed.clock.now(), record.clone())], true);
    bed.store.instances().save(Save::new(lock, update)).await?;

    let _host = bed.host(code).await?;
    let instance = bed.until(IT, |it| it.needs_patch.is_some() || it.reason.is_some()).await?;
    assert_eq!(instance.summary.status, Status::Executing);
    assert_says(instance.why, &["newer release"]);
    assert_eq!(bed.store.query().peek(IT.into()).await?.records.last().map(|(_, bytes)| bytes), Some(&record));
    Ok(())
}

async fn a_corrupt_step_queue_stays_paused_until_an_operator_replaces_it(bed: &Bed) -> Verdict {
    let host = bed.host(|ctx| noted(&ctx, "charge").queue(StepQueue::new("psp"))).await?;
    let queues = bed.client.step_queues();
    queues.set_concurrency("psp", Some(1)).await?;
    queues.pause("psp").await?;
    let before = host.client().start(flow::<u64>(), "before", ()).await?;
    bed.rests_at("before", "charge").await?;
    let corrupt = corrupt_entries(bed, QUEUE).await?;

    let after = host.client().start(flow::<u64>(), "after", ()).await?;
    assert_says(bed.rests_at("after", "charge").await?.why, &["`psp`", "paused"]);
    assert_says(refusal(queues.resume("psp").await), &["`psp`", "cannot be decoded", "steps set"]);
    assert_eq!((read_entries(bed, QUEUE).await?, bed.probe.count("charge")), (corrupt, 0));

    assert!(queues.set_concurrency("psp", Some(1)).await?.is_paused);
    assert!(read_entries(bed, QUARANTINE).await?[0].value.starts_with(&CORRUPT_VALUE));
    queues.resume("psp").await?;
    eventually(async || {
        bed.clock.advance(secs(1));
        Ok(bed.probe.count("charge") == 2)
    })
    .await?;
    assert_eq!((before.result().await?, after.result().await?), (1, 1));
    Ok(())
}

async fn a_corrupt_schedule_is_not_replaced_by_a_host_that_declares_it(bed: &Bed) -> Verdict {
    let schedule = Schedule::new("billing", Trigger::every(hours(1))?, JOB, ());
    let start_host = || bed.builder().register(JOB, async |_, ()| Ok(())).schedule(schedule.clone()).start();
    start_host().await?.shutdown(days(1)).await;
    bed.client.schedules().pause("billing").await?;
    let corrupt = corrupt_entries(bed, SCHEDULE).await?;

    let _host = start_host().await?;
    assert_eq!(read_entries(bed, SCHEDULE).await?, corrupt);
    assert_says(refusal(bed.client.schedules().get("billing").await), &["`billing`", "schedule remove"]);
    bed.client.schedules().remove("billing").await?;
    assert!(read_entries(bed, QUARANTINE).await?[0].value.starts_with(&CORRUPT_VALUE));
    assert!(bed.client.schedules().set(schedule).await?.next.is_some());
    Ok(())
}

async fn a_schedule_fires_though_its_timer_is_corrupt(bed: &Bed) -> Verdict {
    let schedule = Schedule::new("billing", Trigger::every(hours(1))?, JOB, ());
    let _host = bed.builder().register(JOB, async |_, ()| Ok(())).schedule(schedule).start().await?;
    corrupt_entries(bed, TIMER).await?;
    bed.clock.advance(hours(1));
    eventually(async || Ok(bed.client.count(&Filter::default().status([Status::Succeeded])).await? == 1)).await
}
