//! Leases, and a database that fails: nothing of it may reach a workflow.

use std::sync::{Arc, Barrier};
use std::time::Duration;

use dormouse::store::backend::{Changes, Scan};
use dormouse::store::{Bytes, Departure, OwnerId, Registration};

use crate::rig::*;

cases![
    a_start_that_is_sent_again_does_not_bring_back_a_deleted_instance,
    a_delete_that_is_sent_again_spares_a_new_instance_with_the_id,
    news_for_a_host_that_is_gone_is_not_kept_for_ever,
    blocking_user_code_does_not_stop_the_renewal,
    a_host_that_cannot_renew_stops_its_bodies_and_then_registers_again,
    another_host_takes_over_within_the_lease_and_a_second,
    the_result_of_a_host_that_has_lost_its_lease_is_refused,
    a_failed_save_never_becomes_an_outcome,
    a_save_whose_reply_was_lost_is_not_made_again,
    a_clients_write_whose_reply_was_lost_is_applied_once,
    a_wait_for_a_result_lasts_through_an_outage,
];

const LEASE: Duration = secs(10);

async fn two_steps(ctx: Ctx, (): ()) -> Result<(u64, u64)> {
    Ok((gated(&ctx, "first").await?, noted(&ctx, "second").await?))
}

/// A host on a line of its own, in the middle of its instance's first step.
async fn in_first_step(bed: &Bed) -> Verdict<(Host, Line, Handle<(u64, u64)>)> {
    let (store, line) = bed.open(|_| {}).await?;
    let host = bed.builder_on(&store).lease(LEASE).register(flow(), two_steps).start().await?;
    host.client().start(flow::<(u64, u64)>(), IT, ()).await?;
    bed.probe.sees("first").await;
    Ok((host, line, bed.client.handle(flow(), IT)))
}

async fn owners(bed: &Bed) -> Verdict<Vec<OwnerId>> {
    Ok(bed.client.hosts().await?.iter().map(|host| host.owner).collect())
}

async fn blocking_user_code_does_not_stop_the_renewal(bed: &Bed) -> Verdict {
    let barrier = Arc::new(Barrier::new(2));
    let blocker = barrier.clone();
    let code = move |ctx: Ctx, ()| {
        let blocker = blocker.clone();
        ctx.step("block", move |step| {
            step.app().note("blocked");
            blocker.wait();
            std::future::ready(Ok(step.attempt()))
        })
    };
    // The step blocks the only thread that this host has.
    let builder = bed.builder().lease(LEASE).register(flow(), code);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let thread = std::thread::spawn(move || {
        runtime.block_on(async {
            let host = builder.start().await?;
            anyhow::Ok(host.client().start(flow::<u64>(), IT, ()).await?.result().await?)
        })
    });
    bed.probe.sees("blocked").await;
    for _ in 0..6 {
        bed.clock.advance(LEASE / 2);
        let renewed = bed.clock.now() + LEASE;
        eventually(async || Ok(bed.client.hosts().await?.iter().any(|host| host.lease_end >= renewed))).await?;
    }
    barrier.wait();
    assert_eq!(thread.join().expect("the host does not panic")?, 1);
    Ok(())
}

async fn a_host_that_cannot_renew_stops_its_bodies_and_then_registers_again(bed: &Bed) -> Verdict {
    let (_host, line, it) = in_first_step(bed).await?;
    let before = owners(bed).await?;
    line.cut();
    bed.clock.advance(LEASE);
    bed.probe.sees("first stopped").await;
    bed.probe.open("first");
    line.mend();
    assert_eq!(it.result().await?, (2, 1));
    let after = owners(bed).await?;
    assert!(after.len() == 1 && after != before, "{before:?} became {after:?}");
    Ok(())
}

async fn another_host_takes_over_within_the_lease_and_a_second(bed: &Bed) -> Verdict {
    let (away, line, it) = in_first_step(bed).await?;
    line.cut();
    let other = bed.builder().register(flow(), two_steps).start().await?;
    assert_eq!(bed.probe.count("first"), 1);
    eventually(async || Ok(owners(bed).await?.len() == 2)).await?;
    bed.clock.advance(LEASE + secs(1));
    bed.probe.sees("first stopped").await;
    bed.probe.sees_times("first", 2).await;
    bed.probe.open("first");
    assert_eq!(it.result().await?, (2, 1));

    other.shutdown(days(1)).await;
    bed.clock.advance(LEASE * 2);
    line.mend();
    assert_eq!(away.client().start(flow::<(u64, u64)>(), "new", ()).await?.result().await?, (1, 1));
    Ok(())
}

async fn the_result_of_a_host_that_has_lost_its_lease_is_refused(bed: &Bed) -> Verdict {
    // Its clock stands still, as a frozen machine's does, so it goes on believing in its lease.
    let frozen = dormouse::store::ManualClock::new(bed.clock.now());
    let (store, _) = bed.open(|options| options.clock = Some(frozen.clone().into())).await?;
    let late = async |ctx: Ctx, ()| Ok((gated(&ctx, "first").await? + 100, 0));
    let host = bed.builder_on(&store).lease(LEASE).register(flow(), late).start().await?;
    host.client().start(flow::<(u64, u64)>(), IT, ()).await?;
    bed.probe.sees("first").await;
    bed.clock.advance(LEASE * 3);
    let patient = async |ctx: Ctx| {
        let first = ctx.step("first", |step| async move {
            step.app().pass("taken over").await;
            Ok(step.attempt())
        });
        Ok((first.await?, 0))
    };
    let other = bed.host(patient).await?;
    bed.probe.sees("taken over").await;
    bed.probe.open("first");
    eventually(async || Ok(host.residents() == 0)).await?;
    bed.probe.open("taken over");
    assert_eq!(bed.client.handle(flow::<(u64, u64)>(), IT).result().await?, (2, 0));

    other.shutdown(days(1)).await;
    frozen.advance(LEASE * 3);
    let next = bed.client.start(flow::<(u64, u64)>(), "next", ()).await?;
    eventually(async || {
        frozen.advance(millis(10));
        Ok(next.describe().await?.summary.status.is_completed())
    })
    .await?;
    assert!(next.result().await?.0 > 100, "the late host has registered again, and takes new work");
    Ok(())
}

async fn a_failed_save_never_becomes_an_outcome(bed: &Bed) -> Verdict {
    let (store, line) = bed.open(|_| {}).await?;
    let host = bed.builder_on(&store).register(flow(), |ctx, ()| gated(&ctx, ctx.id())).start().await?;
    let errors = [
        ("unavailable", StoreError::unavailable("connection reset")),
        ("full", StoreError::storage("the disk is full")),
        ("locked out", StoreError::open("the server", "the password was changed")),
    ];
    for (id, error) in errors {
        let it = host.client().start(flow::<u64>(), id, ()).await?;
        bed.probe.sees(id).await;
        line.refuse_next_commit(error);
        bed.probe.open(id);
        assert_eq!(it.result().await?, 2, "{id}");
    }
    Ok(())
}

async fn a_save_whose_reply_was_lost_is_not_made_again(bed: &Bed) -> Verdict {
    let (_host, line, it) = in_first_step(bed).await?;
    line.lose_next_reply();
    bed.probe.open("first");
    assert_eq!(it.result().await?, (1, 2), "the second step was announced, and counts as cut off");
    assert_eq!(bed.probe.notes(), ["first", "open first", "second"]);
    Ok(())
}

async fn a_clients_write_whose_reply_was_lost_is_applied_once(bed: &Bed) -> Verdict {
    let code = async |ctx: Ctx| Ok((ctx.signal(GO).await?, ctx.signal(GO).await?));
    let host = bed.host(code).await?;
    bed.line.lose_next_reply();
    let it = host.client().start(flow::<(u32, u32)>(), IT, ()).await?;
    assert!(bed.line.has_struck());

    let (store, line) = bed.open(|_| {}).await?;
    line.lose_next_reply();
    Client::new(&store).signal(IT, GO, 1).await?;
    assert!(line.has_struck());
    it.signal(GO, 2).await?;
    assert_eq!(it.result().await?, (1, 2));

    line.lose_next_reply();
    Client::new(&store).delete(IT).await?;
    assert!(line.has_struck());
    Ok(())
}

async fn a_wait_for_a_result_lasts_through_an_outage(bed: &Bed) -> Verdict {
    let (_host, it) = bed.run(|ctx: Ctx| ctx.signal(GO)).await?;
    let (store, line) = bed.open(|_| {}).await?;
    line.cut();
    let (remote, finish) = (Client::new(&store).handle(flow::<u32>(), IT), async {
        it.signal(GO, 7).await?;
        let result = it.result().await;
        line.mend();
        result
    });
    assert_eq!(tokio::try_join!(remote.result(), finish)?, (7, 7));
    Ok(())
}

/// Whoever removes a dead owner may die too, before it has freed that owner's instances.
async fn news_for_a_host_that_is_gone_is_not_kept_for_ever(bed: &Bed) -> Verdict {
    bed.host(|ctx| ctx.signal(GO)).await?.shutdown(days(1)).await;
    let database = bed.place.connect().await?;
    const CLOCK_MARK_KIND: u8 = 40;
    let entries = async || {
        let entries = database.scan(&Scan::page(Bytes::new()..Bytes::from_static(&[u8::MAX]), 100)).await?;
        Verdict::Ok(Vec::from_iter(entries.into_iter().filter(|entry| entry.key[0] != CLOCK_MARK_KIND)))
    };
    let at_first = entries().await?;
    for is_taken_over in [false, true] {
        bed.client.start(flow::<u32>(), IT, ()).await?;
        // One that is deleted young leaves a note of its start.
        bed.clock.advance(hours(1));
        let (heir, _) = bed.open(|_| {}).await?;
        let heir_owner = heir.instances().register(Registration::new(Vec::new(), drop)).await?;
        let (doomed, _) = bed.open(|_| {}).await?;
        let before = entries().await?;
        let owner = doomed.instances().register(Registration::new(Vec::new(), drop)).await?;
        doomed.instances().load(owner.id(), &IT.into()).await?;
        doomed.close().await;
        let mut removal = Changes::default();
        let registration = entries().await?.into_iter().filter(|entry| !before.contains(entry));
        removal
            .delete_entries
            .extend(registration.map(|entry| entry.key.clone()..[&entry.key[..], &[0]].concat().into()));
        database.begin().await?.commit(removal).await?;

        bed.client.signal(IT, GO, 1).await?;
        if is_taken_over {
            heir.instances().load(heir_owner.id(), &IT.into()).await?;
        }
        bed.client.delete(IT).await?;
        heir.instances().retire(heir_owner.id(), Departure::Orderly).await?;
        assert_eq!(entries().await?, at_first);
    }
    database.close().await;
    Ok(())
}

/// Makes a request whose reply is lost, and does something else before it is sent again.
async fn between_sendings<T>(
    line: &Line,
    request: impl IntoFuture<Output = Result<T, ClientError>>,
    meanwhile: impl Future<Output = Result<(), ClientError>>,
) -> Verdict<T> {
    line.lose_next_reply();
    let mut request = std::pin::pin!(request.into_future());
    // It is sent again only if it is polled after its pause.
    while !line.has_struck() {
        assert!(futures::poll!(&mut request).is_pending());
        tokio::task::yield_now().await;
    }
    meanwhile.await?;
    Ok(request.await?)
}

async fn a_start_that_is_sent_again_does_not_bring_back_a_deleted_instance(bed: &Bed) -> Verdict {
    bed.host(|ctx| ctx.signal(GO)).await?.shutdown(days(1)).await;
    let (store, line) = bed.open(|_| {}).await?;
    let start = || Client::new(&store).start(flow::<u32>(), IT, ());
    for start in [start(), start().with_signal(GO, 1)] {
        let it = between_sendings(&line, start, bed.client.delete(IT)).await?;
        assert!(refusal(it.describe().await).is_not_found());
        assert_eq!(bed.client.count(&Filter::default()).await?, 0);
    }
    Ok(start().await.map(drop)?)
}

async fn a_delete_that_is_sent_again_spares_a_new_instance_with_the_id(bed: &Bed) -> Verdict {
    bed.host(|ctx| ctx.signal(GO)).await?.shutdown(days(1)).await;
    let (store, line) = bed.open(|_| {}).await?;
    let start = async || bed.client.start(flow::<u32>(), IT, ()).await.map(drop);
    start().await?;
    between_sendings(&line, Client::new(&store).delete(IT), start()).await?;
    assert_eq!(bed.status(IT).await?, Status::Executing);
    Ok(())
}
