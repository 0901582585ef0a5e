//! The work batch: queued items are committed in order, with the instance's state.

use dormouse::{Batch, InstanceId, Participant, Sql};

use crate::rig::*;

cases![
    items_are_written_in_order_and_a_replay_does_not_queue_them_again,
    items_are_written_while_another_step_runs,
    a_failure_commits_nothing_and_is_tried_again,
    a_batch_that_keeps_failing_suspends_with_its_outcomes_and_items_kept,
    kept_items_are_not_queued_again_by_a_workflow_with_no_operation,
    a_participant_that_is_not_registered_is_named,
];

const MAIL: Batch<String> = Batch::new("mail");
const AUDIT: Batch<String> = Batch::new("audit");

/// Writes each item as a note. It fails at an item `bad`, until the probe has seen `mended`.
struct Scribe(Tables, Probe);

impl Participant for Scribe {
    type Item = String;

    fn write(&self, _: &InstanceId, items: Vec<String>) -> Sql<()> {
        let fails = items.iter().any(|item| item == "bad") && self.1.count("mended") == 0;
        let sql = String::from_iter(items.iter().map(|item| note(item)));
        self.0.sql_then(&sql, move |ran| if fails { Err(Error::new("the disk is on fire")) } else { ran })
    }

    fn completed(&self, _: &InstanceId, items: Vec<String>, result: Result<(), &Error>) {
        self.1.note(format!("{} {}", if result.is_ok() { "wrote" } else { "lost" }, items.join(" ")));
        if items.iter().any(|item| item == "once") {
            self.1.note("mended");
        }
    }
}

async fn host<F>(bed: &Bed, tables: &Tables, code: impl Fn(Ctx) -> F + Send + Sync + 'static) -> Verdict<Host>
where
    F: Future<Output = Result<()>> + Send + 'static,
{
    let scribe = || Scribe(tables.clone(), bed.probe.clone());
    let builder = bed.builder().participant(MAIL, scribe()).participant(AUDIT, scribe());
    Ok(builder.register(flow(), move |ctx, ()| code(ctx)).start().await?)
}

async fn start(host: &Host) -> Verdict<Handle<()>> {
    Ok(host.client().start(flow(), IT, ()).await?)
}

async fn items_are_written_in_order_and_a_replay_does_not_queue_them_again(bed: &Bed) -> Verdict {
    let code = async |ctx: Ctx| {
        for (batch, item) in [(MAIL, "a"), (MAIL, "b"), (AUDIT, "c"), (MAIL, "d")] {
            ctx.enqueue(batch, item.into());
        }
        noted(&ctx, "step").await?;
        ctx.enqueue(MAIL, "e".into());
        ctx.signal(GO).await?;
        ctx.enqueue(MAIL, "f".into());
        Ok(())
    };
    let tables = Tables::new(bed).await?;
    let host = host(bed, &tables, code).await?;
    let it = start(&host).await?;
    bed.rests_at(IT, "go").await?;
    assert!(host.unload(IT).await?);
    it.signal(GO, 1).await?;
    it.result().await?;
    assert_eq!(tables.notes().await?, ["a", "b", "c", "d", "e", "f"]);
    bed.probe.sees("wrote f").await;
    assert_eq!(bed.probe.notes(), ["wrote a b", "wrote c", "wrote d", "step", "wrote e", "wrote f"]);
    Ok(())
}

async fn items_are_written_while_another_step_runs(bed: &Bed) -> Verdict {
    let code = async |ctx: Ctx| {
        let queue = async { ctx.signal(GO).await.map(|_| ctx.enqueue(MAIL, "a".into())) };
        tokio::try_join!(gated(&ctx, "slow"), queue).map(drop)
    };
    let tables = Tables::new(bed).await?;
    let host = host(bed, &tables, code).await?;
    start(&host).await?.signal(GO, 1).await?;
    bed.probe.sees("wrote a").await;
    assert_eq!(tables.notes().await?, ["a"]);
    Ok(())
}

async fn a_failure_commits_nothing_and_is_tried_again(bed: &Bed) -> Verdict {
    let code = async |ctx: Ctx| {
        ctx.enqueue(AUDIT, "once".into());
        ctx.enqueue(MAIL, "bad".into());
        noted(&ctx, "step").await.map(drop)
    };
    let tables = Tables::new(bed).await?;
    let host = host(bed, &tables, code).await?;
    start(&host).await?.result().await?;
    assert_eq!(tables.notes().await?, ["once", "bad"]);
    assert_eq!(bed.probe.notes(), ["lost once", "mended", "lost bad", "wrote once", "mended", "wrote bad", "step"]);
    Ok(())
}

/// Sees the batch suspend the instance twice, and then mends it.
async fn suspend_and_mend(bed: &Bed, tables: &Tables, it: &Handle<()>) -> Verdict {
    for is_last in [false, true] {
        assert_says(suspension(it).await?, &["work batch", "the disk is on fire"]);
        assert!(tables.notes().await?.is_empty());
        if is_last {
            bed.probe.note("mended");
        }
        bed.client.resume(IT).await?;
    }
    Ok(it.result().await?)
}

async fn a_batch_that_keeps_failing_suspends_with_its_outcomes_and_items_kept(bed: &Bed) -> Verdict {
    let code = async |ctx: Ctx| {
        noted(&ctx, "before").await?;
        ctx.enqueue(AUDIT, "a".into());
        ctx.enqueue(MAIL, "bad".into());
        noted(&ctx, "after").at_most_once().await.map(drop)
    };
    let tables = Tables::new(bed).await?;
    let host = host(bed, &tables, code).await?;
    suspend_and_mend(bed, &tables, &start(&host).await?).await?;
    assert_eq!(tables.notes().await?, ["a", "bad"]);
    assert_eq!(["before", "after", "wrote bad"].map(|note| bed.probe.count(note)), [1, 1, 1]);
    Ok(())
}

async fn kept_items_are_not_queued_again_by_a_workflow_with_no_operation(bed: &Bed) -> Verdict {
    let code = async |ctx: Ctx| {
        ctx.enqueue(MAIL, "bad".into());
        Ok(())
    };
    let tables = Tables::new(bed).await?;
    let host = host(bed, &tables, code).await?;
    suspend_and_mend(bed, &tables, &start(&host).await?).await?;
    assert_eq!(tables.notes().await?, ["bad"]);
    Ok(())
}

async fn a_participant_that_is_not_registered_is_named(bed: &Bed) -> Verdict {
    let code = async |ctx: Ctx| {
        ctx.enqueue(MAIL, "a".into());
        Ok(())
    };
    let (old, it) = bed.run(code).await?;
    assert_says(suspension(&it).await?, &["participant `mail` is not registered"]);
    old.shutdown(days(1)).await;
    let tables = Tables::new(bed).await?;
    let _host = host(bed, &tables, code).await?;
    bed.client.resume(IT).await?;
    it.result().await?;
    assert_eq!(tables.notes().await?, ["a"]);
    Ok(())
}
