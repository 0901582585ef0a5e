//! Transaction steps: the application's SQL and its record are committed together, or neither is.

use dormouse::{Handler, Sql};

use crate::rig::*;

cases![
    a_transaction_takes_effect_once_across_a_reload,
    transactions_and_steps_run_side_by_side,
    a_failed_attempt_leaves_nothing_and_is_retried,
    a_body_that_panics_leaves_nothing_and_harms_no_neighbour,
    a_body_that_ends_the_transaction_itself_suspends_the_instance,
    a_long_statement_is_interrupted_at_the_limit,
    a_body_that_dawdles_past_the_limit_commits_nothing,
    a_deferred_constraint_fails_the_step_and_not_the_host,
    a_stale_holders_transaction_commits_nothing,
    a_commit_in_doubt_takes_effect_once,
    handlers_may_be_transactions,
    sql_for_another_database_is_refused_by_name,
];
cases![IN_A_FILE: a_transaction_that_outlasts_the_lease_lapses_none];
cases![IN_MEMORY: the_memory_store_refuses_sql_by_name, a_workflow_that_needs_a_durable_store_is_refused_at_start];

/// Runs one transaction, and gives the reason why it suspended its instance.
async fn suspension_by(bed: &Bed, id: &str, sql: impl Fn() -> Sql<()> + Send + Sync + 'static) -> Verdict<String> {
    let host = bed.host(move |ctx| ctx.transaction("write", sql())).await?;
    let reason = suspension(&host.client().start(flow::<()>(), id, ()).await?).await;
    host.shutdown(days(1)).await;
    reason
}

/// Runs one transaction that must fail and leave nothing, and then another that must work. Gives the first's error.
async fn error_of(
    bed: &Bed,
    tables: &Tables,
    call: impl Fn(&Ctx, &Tables) -> dormouse::ctx::StepCall<()> + Send + Sync + 'static,
) -> Verdict<(ErrorKind, String)> {
    let inner = tables.clone();
    let code = move |ctx: Ctx| {
        let (first, second) = (call(&ctx, &inner), ctx.transaction("next", inner.sql(&note("next"))));
        async move {
            let error = refusal(first.retry(Retry::never()).await);
            second.await.map(|()| (error.kind(), error.to_string()))
        }
    };
    let (_host, it) = bed.run(code).await?;
    let error = it.result().await?;
    assert_eq!(tables.notes().await?, ["next"]);
    Ok(error)
}

async fn a_transaction_takes_effect_once_across_a_reload(bed: &Bed) -> Verdict {
    let tables = Tables::new(bed).await?;
    let inner = tables.clone();
    let code = move |ctx: Ctx| {
        let tables = inner.clone();
        async move {
            let first = ctx.transaction("write", tables.sql_then(&note("a"), |ran| ran.map(|()| 7))).await?;
            let signal = ctx.signal(GO).await?;
            ctx.transaction("write", tables.sql(&note("b"))).await.map(|()| first + signal)
        }
    };
    let it = bed.park(code.clone()).await?;
    assert_eq!(tables.notes().await?, ["a"]);
    it.signal(GO, 1).await?;
    let _host = bed.host(code).await?;
    assert_eq!(it.result().await?, 8);
    assert_eq!(tables.notes().await?, ["a", "b"]);
    assert_eq!(bed.history(IT).await?[1..3], ["transaction write begun", "transaction write succeeded"]);
    Ok(())
}

async fn transactions_and_steps_run_side_by_side(bed: &Bed) -> Verdict {
    let tables = Tables::new(bed).await?;
    let inner = tables.clone();
    let code = move |ctx: Ctx| {
        let writes = futures::future::try_join_all(["a", "b", "c"].map(|it| ctx.transaction(it, inner.sql(&note(it)))));
        futures::future::try_join(gated(&ctx, "slow"), writes)
    };
    let (_host, it) = bed.run(code).await?;
    eventually(async || Ok(tables.notes().await?.len() == 3)).await?;
    bed.probe.open("slow");
    assert_eq!(it.result().await?.0, 1);
    assert_eq!(tables.notes().await?, ["a", "b", "c"]);
    Ok(())
}

async fn a_failed_attempt_leaves_nothing_and_is_retried(bed: &Bed) -> Verdict {
    let tables = Tables::new(bed).await?;
    let inner = tables.clone();
    let code = move |ctx: Ctx| {
        let sql = inner.sql(&(note("a") + "DELETE FROM {app}later"));
        ctx.transaction("write", sql).retry(Retry::attempts(2).delay(hours(1)))
    };
    let it = bed.park(code.clone()).await?;
    assert_says(it.describe().await?.why, &["write", "later"]);
    assert!(tables.notes().await?.is_empty());
    tables.run("CREATE TABLE {app}later (note text)").await?;
    bed.clock.advance(hours(2));
    let _host = bed.host(code).await?;
    it.result().await?;
    assert_eq!(tables.notes().await?, ["a"]);
    Ok(())
}

async fn a_body_that_panics_leaves_nothing_and_harms_no_neighbour(bed: &Bed) -> Verdict {
    let tables = Tables::new(bed).await?;
    let inner = tables.clone();
    let code = move |ctx: Ctx| {
        let is_sound = *ctx.id() != IT;
        ctx.transaction(
            "write",
            inner.sql_then(&note(ctx.id()), move |ran| if is_sound { ran } else { panic!("oops") }),
        )
    };
    let (host, it) = bed.run(code).await?;
    let neighbour = host.client().start(flow::<()>(), "neighbour", ()).await?;
    assert_says(suspension(&it).await?, &["transaction `write`", "panicked: oops"]);
    neighbour.result().await?;
    assert_eq!(tables.notes().await?, ["neighbour"]);
    Ok(())
}

async fn a_body_that_ends_the_transaction_itself_suspends_the_instance(bed: &Bed) -> Verdict {
    let tables = Tables::new(bed).await?;
    let endings = ["COMMIT".to_owned(), "ROLLBACK".to_owned(), format!("ROLLBACK; BEGIN; {}", note("b"))];
    for (number, ending) in endings.into_iter().enumerate() {
        for hides_error in [false, true] {
            let (inner, sql) = (tables.clone(), note("a") + &ending);
            let sql = move || inner.sql_then(&sql, move |ran| if hides_error { Ok(()) } else { ran });
            let reason = suspension_by(bed, &format!("{number} {hides_error}"), sql).await?;
            assert_says(reason, &["transaction `write`", "tried to commit or roll back"]);
            assert!(tables.notes().await?.is_empty(), "{ending} left something");
        }
    }
    Ok(())
}

async fn a_long_statement_is_interrupted_at_the_limit(bed: &Bed) -> Verdict {
    const ENDLESS: &str = "WITH RECURSIVE r (n) AS (SELECT 1 UNION ALL SELECT n FROM r) SELECT count(*) FROM r";
    let call =
        |ctx: &Ctx, tables: &Tables| ctx.transaction("write", tables.sql(&(note("a") + ENDLESS))).timeout(millis(50));
    assert_eq!(error_of(bed, &Tables::new(bed).await?, call).await?.0, ErrorKind::TimedOut);
    Ok(())
}

async fn a_body_that_dawdles_past_the_limit_commits_nothing(bed: &Bed) -> Verdict {
    let dawdle = |ran| {
        std::thread::sleep(millis(100));
        ran
    };
    let call = move |ctx: &Ctx, tables: &Tables| {
        ctx.transaction("write", tables.sql_then(&note("a"), dawdle)).timeout(millis(50))
    };
    let (kind, message) = error_of(bed, &Tables::new(bed).await?, call).await?;
    assert_eq!(kind, ErrorKind::TimedOut);
    assert_says(message, &["limit of 50ms"]);
    Ok(())
}

async fn a_deferred_constraint_fails_the_step_and_not_the_host(bed: &Bed) -> Verdict {
    let tables = Tables::new(bed).await?;
    tables.run("CREATE TABLE {app}tags (note integer REFERENCES {app}notes DEFERRABLE INITIALLY DEFERRED)").await?;
    let call = |ctx: &Ctx, tables: &Tables| {
        ctx.transaction("write", tables.sql(&(note("a") + "INSERT INTO {app}tags VALUES (99)")))
    };
    assert_says(error_of(bed, &tables, call).await?.1.to_lowercase(), &["would not commit", "foreign key"]);
    Ok(())
}

async fn a_stale_holders_transaction_commits_nothing(bed: &Bed) -> Verdict {
    let tables = Tables::new(bed).await?;
    let (inner, clock, probe) = (tables.clone(), bed.clock.clone(), bed.probe.clone());
    let code = move |ctx: Ctx, ()| {
        let (clock, probe) = (clock.clone(), probe.clone());
        let outlive_the_lease_once = move |ran: Result<()>| {
            probe.note("body");
            if probe.count("body") == 1 {
                clock.advance(days(2));
            }
            ran.map(|()| probe.count("body"))
        };
        ctx.transaction("write", inner.sql_then(&note("a"), outlive_the_lease_once))
    };
    let host = bed.builder().lease(days(1)).register(flow(), code).start().await?;
    let it = host.client().start(flow::<usize>(), IT, ()).await?;
    assert!(it.result().await? > 1, "the first run was recorded");
    assert_eq!(tables.notes().await?, ["a"]);
    Ok(())
}

async fn a_commit_in_doubt_takes_effect_once(bed: &Bed) -> Verdict {
    let tables = Tables::new(bed).await?;
    let (inner, line, probe) = (tables.clone(), bed.line.clone(), bed.probe.clone());
    let code = move |ctx: Ctx| {
        let (id, line, probe) = (ctx.id().to_string(), line.clone(), probe.clone());
        let strike_once = move |ran| {
            probe.note(&id);
            match (id.as_str(), probe.count(&id)) {
                ("made", 1) => line.lose_next_reply(),
                (_, 1) => line.refuse_next_commit(StoreError::unavailable("the line broke")),
                _ => {}
            }
            ran
        };
        ctx.transaction("write", inner.sql_then(&note(ctx.id()), strike_once))
    };
    let host = bed.host(code).await?;
    for id in ["made", "lost"] {
        host.client().start(flow::<()>(), id, ()).await?.result().await?;
    }
    assert_eq!(tables.notes().await?, ["made", "lost"]);
    Ok(())
}

async fn handlers_may_be_transactions(bed: &Bed) -> Verdict {
    const UNDO: Handler<String> = Handler::new("undo");
    let tables = Tables::new(bed).await?;
    let (inner, undoing) = (tables.clone(), tables.clone());
    let code = move |ctx: Ctx, ()| {
        let tables = inner.clone();
        async move {
            for name in ["a", "b", "c"] {
                let sql = tables.sql_then(&note(name), move |ran| ran.map(|()| name.to_owned()));
                ctx.transaction(name, sql).compensate(UNDO).await?;
            }
            ctx.compensate("b").await?;
            Err::<(), _>(Error::new("no stock"))
        }
    };
    let undo = move |name: String| {
        undoing.sql(&(note(&format!("undo {name}")) + if name == "a" { "DELETE FROM {app}later" } else { "" }))
    };
    let builder = bed.builder().register(flow(), code).transaction_handler(UNDO, undo);
    let host = builder.handler_retry(Retry::never()).start().await?;
    let it = host.client().start(flow::<()>(), IT, ()).await?;
    assert_says(suspension(&it).await?, &["compensate handler `undo`", "later"]);
    tables.run("CREATE TABLE {app}later (note text)").await?;
    bed.client.resume(IT).await?;
    assert_says(refusal(it.final_result().await), &["no stock"]);
    assert_eq!(tables.notes().await?, ["a", "b", "c", "undo b", "undo c", "undo a"]);
    Ok(())
}

async fn sql_for_another_database_is_refused_by_name(bed: &Bed) -> Verdict {
    let is_file = bed.place.kind == Kind::Sqlite;
    let sql = move || if is_file { Sql::postgres(|_| Box::pin(async { Ok(()) })) } else { Sql::sqlite(|_| Ok(())) };
    assert_says(suspension_by(bed, IT, sql).await?, &[if is_file { "SQLite" } else { "PostgreSQL" }, "not written"]);
    Ok(())
}

/// The wait is measured in real time, so this test is too.
async fn a_transaction_that_outlasts_the_lease_lapses_none(bed: &Bed) -> Verdict {
    const LEASE: std::time::Duration = secs(3);
    const BYSTANDER: Workflow<(), u64> = Workflow::new("bystander");
    let tables = Tables::new(bed).await?;
    let inner = tables.clone();
    let dawdle = |ran| {
        std::thread::sleep(LEASE + secs(1));
        ran
    };
    let code = move |ctx: Ctx, ()| ctx.transaction("write", inner.sql_then(&note("a"), dawdle)).timeout(minutes(1));
    let (near, far) = (dormouse::open(&bed.place.url).await?, dormouse::open(&bed.place.url).await?);
    let near = bed.builder_on(&near).lease(LEASE).register(flow(), code).start().await?;
    let far = bed.builder_on(&far).lease(LEASE).register(BYSTANDER, |ctx, ()| gated(&ctx, "slow")).start().await?;
    let bystander = far.client().start(BYSTANDER, "bystander", ()).await?;
    bed.probe.sees("slow").await;
    let owners = async || anyhow::Ok(Vec::from_iter(far.client().hosts().await?.iter().map(|host| host.owner)));
    let before = owners().await?;

    near.client().start(flow::<()>(), IT, ()).await?.result().await?;
    bed.probe.open("slow");
    assert_eq!(bystander.result().await?, 1);
    assert_eq!((before.len(), owners().await?), (2, before));
    assert_eq!(tables.notes().await?, ["a"]);
    Ok(())
}

async fn the_memory_store_refuses_sql_by_name(bed: &Bed) -> Verdict {
    let reason = suspension_by(bed, IT, || Sql::sqlite(|_| Ok(()))).await?;
    assert_says(reason, &["transaction `write`", "cannot run SQL transactions"]);
    let mut connection = dormouse::sqlite::rusqlite::Connection::open_in_memory()?;
    let started = bed.client.start(flow::<()>(), "other", ()).start_in(&connection.transaction()?);
    assert_says(refusal(started), &["no intake table"]);
    Ok(())
}

async fn a_workflow_that_needs_a_durable_store_is_refused_at_start(bed: &Bed) -> Verdict {
    let builder = bed.builder().register(flow().needs_durable_store(), async |_, ()| Ok(()));
    assert_says(refusal(builder.start().await), &["flow", "needs a durable store"]);
    Ok(())
}
