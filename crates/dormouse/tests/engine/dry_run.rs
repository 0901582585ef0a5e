//! The dry run checks everything stored that new code would have to decode.

use std::ops::ControlFlow::{Break, Continue};

use dormouse::host::{HostBuilder, Incompatible};
use dormouse::{Batch, Data, Handler, InstanceId, Participant, Sql};

use crate::rig::*;

cases![
    an_undecodable_argument_in_a_finished_scope_is_found_on_any_page,
    the_abort_handler_of_an_unfinished_operation_is_checked,
    workflows_from_a_registrar_are_checked,
    a_builder_that_could_not_start_fails_its_dry_run,
];
cases![WITH_SQL: an_undecodable_retained_item_is_found];

/// Registers a handler that takes a `T` and does nothing.
fn add_handler<T: Data>(builder: HostBuilder<Probe>, name: &'static str) -> HostBuilder<Probe> {
    builder.handler(Handler::<T>::new(name), async |_, _| Ok(()))
}

#[track_caller]
fn assert_incompatible(found: Vec<Incompatible>, expected: &[&str]) {
    assert_eq!(Vec::from_iter(found.iter().map(|instance| instance.id.as_str())), [IT]);
    assert_says(&found[0].reason, expected);
}

async fn an_undecodable_argument_in_a_finished_scope_is_found_on_any_page(bed: &Bed) -> Verdict {
    let workflow = async |ctx: Ctx, ()| {
        let charge = |ctx: Ctx| {
            ctx.step("charge", |_| async { Ok(7) }).compensate(Handler::new("refund")).confirm(Handler::new("capture"))
        };
        ctx.scope("payment", charge).await?;
        // The 300 newer handlers fill the first page.
        let reserve = async |ctx: Ctx, index: u32| {
            ctx.scope("reserve", async |_| Ok(())).compensate(Handler::new("release")).await?;
            Ok(if index < 300 { Continue(index + 1) } else { Break(()) })
        };
        ctx.repeat("items", 1, reserve).await?;
        ctx.signal(GO).await
    };
    let base = || add_handler::<()>(bed.builder().register(flow(), workflow), "release");
    let original = || add_handler::<u32>(add_handler::<u32>(base(), "refund"), "capture");
    let host = original().start().await?;
    host.client().start(flow::<u32>(), IT, ()).await?;
    bed.rests_at(IT, "go").await?;

    assert_eq!(original().dry_run().await?, []);
    assert_eq!(add_handler::<f64>(add_handler::<i64>(base(), "refund"), "capture").dry_run().await?, []);
    let changed_refund = add_handler::<u32>(add_handler::<String>(base(), "refund"), "capture");
    assert_incompatible(changed_refund.dry_run().await?, &["handler `refund`", "expected a string"]);
    let changed_capture = add_handler::<u32>(base(), "refund")
        .transaction_handler(Handler::<String>::new("capture"), |_| unreachable!("a dry run runs no handler"));
    assert_incompatible(changed_capture.dry_run().await?, &["handler `capture`", "expected a string"]);
    assert_incompatible(add_handler::<u32>(base(), "capture").dry_run().await?, &["`refund` is not registered"]);
    Ok(())
}

async fn the_abort_handler_of_an_unfinished_operation_is_checked(bed: &Bed) -> Verdict {
    let without_handlers = |ctx: Ctx, ()| ctx.scope("approval", |ctx| ctx.signal(GO));
    let with_handlers = move |ctx: Ctx, ()| {
        without_handlers(ctx, ()).on_abort(Handler::new("withdraw"), 7).compensate(Handler::new("revoke"))
    };
    let original = add_handler::<u32>(bed.builder().register(flow(), with_handlers), "withdraw");
    let host = add_handler::<u32>(original, "revoke").start().await?;
    host.client().start(flow::<u32>(), IT, ()).await?;
    bed.rests_at(IT, "go").await?;

    // The operation keeps the handlers that it began with, even if the new code names none.
    let base = || bed.builder().register(flow(), without_handlers);
    assert_eq!(add_handler::<u32>(add_handler::<u32>(base(), "withdraw"), "revoke").dry_run().await?, []);
    let changed = add_handler::<u32>(add_handler::<String>(base(), "withdraw"), "revoke");
    assert_incompatible(changed.dry_run().await?, &["handler `withdraw`", "expected a string"]);
    assert_incompatible(add_handler::<u32>(base(), "revoke").dry_run().await?, &["`withdraw` is not registered"]);
    assert_incompatible(add_handler::<u32>(base(), "withdraw").dry_run().await?, &["`revoke` is not registered"]);
    Ok(())
}

async fn workflows_from_a_registrar_are_checked(bed: &Bed) -> Verdict {
    bed.park(|ctx| ctx.signal(GO)).await?;
    let builder = bed.builder();
    builder.registrar().add(flow(), |ctx: Ctx, ()| ctx.signal(GO)).await?;
    assert_eq!(builder.dry_run().await?, []);
    builder.registrar().add(flow(), |ctx: Ctx, ()| noted(&ctx, "charge")).await?;
    assert_incompatible(builder.dry_run().await?, &["waits for step `charge`"]);
    Ok(())
}

async fn a_builder_that_could_not_start_fails_its_dry_run(bed: &Bed) -> Verdict {
    let builder = add_handler::<u32>(add_handler::<String>(bed.builder(), "refund"), "refund");
    assert_says(refusal(builder.dry_run().await), &["registered twice"]);
    Ok(())
}

/// Takes items of type `T`, and fails to write any.
struct FailingParticipant<T>(Tables, std::marker::PhantomData<fn(T)>);

impl<T: Data> Participant for FailingParticipant<T> {
    type Item = T;

    fn write(&self, _: &InstanceId, _: Vec<T>) -> Sql<()> {
        self.0.sql_then("SELECT 1", |_| Err(Error::permanent("the outbox is missing")))
    }
}

async fn an_undecodable_retained_item_is_found(bed: &Bed) -> Verdict {
    let tables = Tables::new(bed).await?;
    let workflow = |ctx: Ctx, ()| {
        ctx.enqueue(Batch::new("outbox"), 7);
        ctx.signal(GO)
    };
    let base = || bed.builder().register(flow(), workflow);
    let original =
        || base().participant(Batch::<u32>::new("outbox"), FailingParticipant(tables.clone(), Default::default()));
    let host = original().start().await?;
    suspension(&host.client().start(flow::<u32>(), IT, ()).await?).await?;

    assert_eq!(original().dry_run().await?, []);
    let changed =
        base().participant(Batch::<String>::new("outbox"), FailingParticipant(tables.clone(), Default::default()));
    assert_incompatible(changed.dry_run().await?, &["participant `outbox`", "expected a string"]);
    assert_incompatible(base().dry_run().await?, &["participant `outbox` is not registered"]);
    Ok(())
}
