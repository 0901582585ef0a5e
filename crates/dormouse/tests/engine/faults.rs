//! Bugs in a workflow: each suspends that one instance, says why, and lets go of it.

use dormouse::store::{Departure, Save, Update};

use crate::rig::*;

cases![
    a_panic_suspends_the_instance_and_mended_code_goes_on,
    a_panic_in_a_step_is_not_retried,
    a_body_that_panics_as_it_is_stopped_suspends_the_instance,
    code_that_no_longer_matches_names_both_sides,
    code_that_skips_a_recorded_operation_is_caught,
    a_result_of_another_type_than_the_stored_one_is_caught,
    undecodable_state_suspends_only_its_own_instance,
    a_durable_operation_inside_a_step_suspends_the_instance,
    a_durable_operation_in_a_task_that_a_step_awaits_suspends_the_instance,
    a_tokio_timer_is_named,
    waiting_for_something_that_is_not_durable_is_explained,
    a_wake_from_outside_beside_a_durable_wait_is_explained,
    an_instance_under_which_two_hosts_died_runs_alone,
];

/// The instance must also be let go, or neither a resume nor a cancel could take effect.
async fn assert_suspended<O: dormouse::Data>(bed: &Bed, it: &Handle<O>, says: &[&str]) -> Verdict {
    assert_says(suspension(it).await?, says);
    bed.unheld(it.id()).await.map(drop)
}

async fn a_panic_suspends_the_instance_and_mended_code_goes_on(bed: &Bed) -> Verdict {
    let with = |is_mended: bool| {
        move |ctx: Ctx| async move {
            noted(&ctx, "before").await?;
            assert!(is_mended, "a deliberate panic");
            noted(&ctx, "after").await
        }
    };
    let (host, it) = bed.run(with(false)).await?;
    assert_suspended(bed, &it, &["the workflow panicked: a deliberate panic"]).await?;
    host.shutdown(days(1)).await;
    let _host = bed.host(with(true)).await?;
    bed.client.resume(IT).await?;
    it.result().await?;
    assert_eq!(bed.probe.notes(), ["before", "after"]);
    Ok(())
}

async fn a_panic_in_a_step_is_not_retried(bed: &Bed) -> Verdict {
    let body = async |step: dormouse::Step<Probe>| {
        assert!(step.attempt() > 1, "a deliberate panic");
        Ok(step.attempt())
    };
    let (_host, it) = bed.run(move |ctx: Ctx| ctx.step("work", body).retry(Retry::forever().delay(secs(0)))).await?;
    assert_suspended(bed, &it, &["step `work`", "a deliberate panic"]).await?;
    bed.client.resume(IT).await?;
    assert_eq!(it.result().await?, 2);
    Ok(())
}

async fn a_body_that_panics_as_it_is_stopped_suspends_the_instance(bed: &Bed) -> Verdict {
    struct Bomb;
    impl Drop for Bomb {
        fn drop(&mut self) {
            panic!("a deliberate panic");
        }
    }
    let body = async |step: dormouse::Step<Probe>| {
        let _bomb = Bomb;
        step.app().pass("work").await;
        Ok(())
    };
    let (_host, it) = bed.run(move |ctx: Ctx| ctx.step("work", body).timeout(secs(1))).await?;
    bed.probe.sees("work").await;
    bed.clock.advance(secs(1));
    assert_suspended(bed, &it, &["step `work`", "a deliberate panic"]).await
}

async fn original(ctx: Ctx) -> Result<u32> {
    noted(&ctx, "reserve").await?;
    ctx.signal(GO).await
}

async fn code_that_no_longer_matches_names_both_sides(bed: &Bed) -> Verdict {
    let it = bed.park(original).await?;
    it.signal(GO, 7).await?;
    let host = bed.host(|ctx: Ctx| noted(&ctx, "book")).await?;
    assert_suspended(bed, &it, &["step `reserve` comes next", "waits for step `book`"]).await?;
    host.shutdown(days(1)).await;
    let _host = bed.host(original).await?;
    bed.client.resume(IT).await?;
    assert_eq!(it.result().await?, 7);
    assert_eq!(bed.probe.notes(), ["reserve"]);
    Ok(())
}

async fn code_that_skips_a_recorded_operation_is_caught(bed: &Bed) -> Verdict {
    let it = bed.park(original).await?;
    it.signal(GO, 7).await?;
    let _host = bed.host(|ctx: Ctx| noted(&ctx, "reserve")).await?;
    assert_suspended(bed, &it, &["signal `go` has begun", "has returned"]).await
}

async fn a_result_of_another_type_than_the_stored_one_is_caught(bed: &Bed) -> Verdict {
    let it = bed.park(original).await?;
    it.signal(GO, 7).await?;
    let _host = bed.host(|ctx: Ctx| ctx.step("reserve", |_| async { Ok(true) })).await?;
    assert_suspended(bed, &it, &["step `reserve`", "`bool`"]).await
}

async fn undecodable_state_suspends_only_its_own_instance(bed: &Bed) -> Verdict {
    let it = bed.park(original).await?;
    let (_owner, lock) = bed.seize(IT).await?;
    let mut damage = Update::default();
    (damage.state, damage.unlock) = (Some(vec![1, 0xff, 0xff, 0xff].into()), true);
    bed.store.instances().save(Save::new(lock, damage)).await?;
    let sound = bed.client.start(flow::<u32>(), "sound", ()).with_signal(GO, 7).await?;
    let _host = bed.host(original).await?;
    assert_suspended(bed, &it, &["damaged", "the saved state"]).await?;
    assert_eq!((sound.result().await?, bed.probe.count("reserve")), (7, 2));
    bed.client.terminate(IT).await?;
    assert_eq!(bed.status(IT).await?, Status::Terminated);
    Ok(bed.client.delete(IT).await?)
}

async fn a_durable_operation_inside_a_step_suspends_the_instance(bed: &Bed) -> Verdict {
    let (_host, it) = bed.run(|ctx: Ctx| ctx.clone().step("outer", move |_| noted(&ctx, "inner"))).await?;
    assert_suspended(bed, &it, &["step `inner`", "inside a step's body"]).await?;
    bed.client.cancel(IT).await?;
    bed.reaches(IT, Status::Cancelled).await?;
    assert_eq!(bed.probe.count("inner"), 0);
    Ok(())
}

async fn a_durable_operation_in_a_task_that_a_step_awaits_suspends_the_instance(bed: &Bed) -> Verdict {
    let code = |ctx: Ctx| {
        ctx.clone().step("outer", move |_| {
            let ctx = ctx.clone();
            async move { tokio::spawn(async move { ctx.sleep(secs(1)).await }).await? }
        })
    };
    let (_host, it) = bed.run(code).await?;
    assert_suspended(bed, &it, &["sleep `sleep`", "a spawned task"]).await
}

async fn a_tokio_timer_is_named(bed: &Bed) -> Verdict {
    let code = async |ctx: Ctx| tokio::time::timeout(days(1), ctx.signal(GO)).await?;
    let (_host, it) = bed.run(code).await?;
    assert_suspended(bed, &it, &["`tokio::time::sleep`", "use `ctx.sleep`"]).await
}

async fn waiting_for_something_that_is_not_durable_is_explained(bed: &Bed) -> Verdict {
    let (_host, it) = bed.run(async |_: Ctx| Ok(tokio::spawn(async { 1 }).await?)).await?;
    assert_suspended(bed, &it, &["not durable"]).await
}

async fn a_wake_from_outside_beside_a_durable_wait_is_explained(bed: &Bed) -> Verdict {
    let probe = bed.probe.clone();
    let code = move |ctx: Ctx| {
        let probe = probe.clone();
        async move {
            tokio::select! { () = probe.sees("outside") => Ok(0), data = ctx.signal(GO) => data }
        }
    };
    let (_host, it) = bed.run(code).await?;
    bed.reaches(IT, Status::Idle).await?;
    bed.probe.note("outside");
    assert_suspended(bed, &it, &["not durable"]).await
}

async fn an_instance_under_which_two_hosts_died_runs_alone(bed: &Bed) -> Verdict {
    let code = |ctx: Ctx| gated(&ctx, ctx.id());
    bed.host(code).await?.shutdown(days(1)).await;
    for id in ["first", "second"] {
        bed.client.start(flow::<u64>(), id, ()).await?;
        for _ in 0..2 {
            let (owner, _) = bed.seize(id).await?;
            bed.store.instances().retire(owner.id(), Departure::Died).await?;
        }
    }
    let _host = bed.host(code).await?;
    bed.probe.sees("first").await;
    // By the end of this command the host has had its chance to take the other too.
    bed.client.resume("first").await?;
    assert_says(bed.client.describe("second").await?.why, &["its turn to run alone"]);
    bed.probe.open("first");
    bed.probe.sees("second").await;
    assert_eq!(bed.probe.notes(), ["first", "open first", "second"]);
    Ok(())
}
