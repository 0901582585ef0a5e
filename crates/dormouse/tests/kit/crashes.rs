//! A crash at every commit point.

use std::collections::BTreeSet;
use std::ops::ControlFlow::{Break, Continue};
use std::sync::Arc;

use dormouse::testing::crash_at_every_commit;
use dormouse::{ClientError, Error, Handler, Sql, Step, days};
use parking_lot::Mutex;

use crate::*;

on_both!(
    a_sound_saga_survives_every_crash,
    a_step_that_is_not_safe_to_repeat_is_found,
    a_cancel_survives_every_crash,
    a_scenario_that_fails_by_itself_says_so,
    code_that_is_not_deterministic_is_reported_even_if_the_scenario_passes,
);

/// The name and idempotency key of each body that ran.
type Log = Arc<Mutex<Vec<(String, String)>>>;

const UNDO: Handler<()> = Handler::new("undo");
const PART: Workflow<(), ()> = Workflow::new("part");

async fn note(step: Step<Log>) -> Result<()> {
    step.app().lock().push((step.name().to_owned(), step.idempotency_key()));
    Ok(())
}

/// The names of the bodies that ran, with each one's repeats left out.
fn effects(log: &Log) -> Vec<String> {
    let mut keys = BTreeSet::new();
    log.lock().iter().filter(|(_, key)| keys.insert(key.clone())).map(|(name, _)| name.clone()).collect()
}

async fn part(ctx: dormouse::Ctx<Log>, _: ()) -> Result<()> {
    let round = async |ctx: dormouse::Ctx<Log>, done: u32| {
        ctx.step("pack", note).await?;
        ctx.sleep(days(1)).await?;
        Ok(if done == 1 { Break(()) } else { Continue(done + 1) })
    };
    ctx.repeat("day", 0, round).await
}

async fn saga(ctx: dormouse::Ctx<Log>, _: ()) -> Result<()> {
    ctx.step("charge", note).compensate(UNDO).await?;
    let (packed, approval) = tokio::join!(ctx.child(PART, ()), async {
        tokio::select! {
            approval = ctx.signal(GO) => approval,
            _ = ctx.sleep(days(3)) => Ok(0),
        }
    });
    packed.and(Err(Error::permanent(format!("refused with {}", approval?))))
}

async fn start_saga(test: &Test, log: &Log) -> Verdict<(Host, Handle<()>)> {
    let host = test.host(log.clone()).register(flow(), saga).register(PART, part);
    let host = host.handler(UNDO, |step, ()| note(step)).start().await?;
    let it = host.client().start(flow(), "it", ()).await?;
    Ok((host, it))
}

async fn a_sound_saga_survives_every_crash(open: impl Open) -> Verdict {
    let repeated = Mutex::new(BTreeSet::new());
    let crashes = crash_at_every_commit(open, async |test| {
        let log = Log::default();
        let (_host, it) = start_saga(test, &log).await?;
        test.sleep(days(1)).await?;
        it.signal(GO, 7).await?;
        assert_fails(test.result(&it).await, &["refused with 7"]);
        assert_eq!((effects(&log).join(" "), test.elapsed()), ("charge pack pack undo".into(), days(2)));
        let log = log.lock();
        repeated.lock().extend(log.windows(2).filter(|pair| pair[0] == pair[1]).map(|pair| pair[0].0.clone()));
        Ok(())
    });
    assert!(crashes.await? >= 10);
    assert_eq!(Vec::from_iter(repeated.into_inner()), ["charge", "pack", "undo"]);
    Ok(())
}

async fn a_step_that_is_not_safe_to_repeat_is_found(open: impl Open) -> Verdict {
    let found = crash_at_every_commit(open, async |test| {
        let log = Log::default();
        let host = test.host(log.clone()).register(flow(), |ctx, ()| ctx.step("charge", note)).start().await?;
        test.result(&host.client().start(flow::<()>(), "it", ()).await?).await?;
        assert_eq!(log.lock().len(), 1, "charged twice");
        Ok(())
    });
    assert_fails(found.await, &["a crash of `it` just before a commit (step `charge` had ended)", "charged twice"]);
    Ok(())
}

async fn a_cancel_survives_every_crash(open: impl Open) -> Verdict {
    let crashes = crash_at_every_commit(open, async |test| {
        let log = Log::default();
        let (_host, it) = start_saga(test, &log).await?;
        test.sleep(secs(1)).await?;
        test.client().cancel(&it).await?;
        assert!(matches!(test.result(&it).await, Err(TestError::Client(ClientError::Cancelled { .. }))));
        assert_eq!((effects(&log).join(" "), test.elapsed()), ("charge pack undo".into(), secs(1)));
        Ok(())
    });
    assert!(crashes.await? >= 10);
    Ok(())
}

async fn a_scenario_that_fails_by_itself_says_so(open: impl Open) -> Verdict {
    assert_fails(crash_at_every_commit(open, async |_| Err("wrong".into())).await, &["with no crash: wrong"]);
    Ok(())
}

async fn code_that_is_not_deterministic_is_reported_even_if_the_scenario_passes(open: impl Open) -> Verdict {
    let found = crash_at_every_commit(open, async |test| {
        let (_host, it) = run(test, async |_| Ok(fastrand::u64(..))).await?;
        it.result().await?;
        Ok(())
    });
    assert_fails(found.await, &["`it` is not deterministic"]);
    Ok(())
}

#[tokio::test]
async fn a_transaction_takes_effect_once_whatever_the_crash() -> Verdict {
    let crashes = crash_at_every_commit(Test::on_sqlite, async |test| {
        test.sqlite()?.execute("CREATE TABLE debits (cents)", [])?;
        let debit = |ctx: &Ctx| {
            ctx.transaction("debit", Sql::sqlite(|tx| Ok(tx.execute("INSERT INTO debits VALUES (5)", [])?)))
        };
        let (_host, it) = run(test, move |ctx| async move { debit(&ctx).await.and(debit(&ctx).await) }).await?;
        test.result(&it).await?;
        assert_eq!(test.sqlite()?.query_row("SELECT sum(cents) FROM debits", [], |row| row.get::<_, i64>(0))?, 10);
        Ok(())
    });
    assert!(crashes.await? >= 6);
    Ok(())
}
