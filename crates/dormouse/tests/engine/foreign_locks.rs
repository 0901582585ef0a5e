//! A lock that another transaction holds on PostgreSQL delays only what needs it.

use dormouse::postgres::sqlx::{AssertSqlSafe, Connection, Executor, PgConnection};
use dormouse::{Event, StepQueue};
use futures::future::try_join_all;

use crate::rig::*;

cases![
    a_locked_row_delays_only_its_own_saves_and_signals,
    a_runnable_row_is_claimed_once_its_lock_is_released,
    a_host_stops_and_another_starts_while_a_held_row_is_locked,
    a_locked_row_delays_no_other_command_child_or_intake_row,
    a_locked_intake_row_delays_only_the_rows_of_its_instance,
    many_locked_intake_rows_delay_no_other_row,
    a_locked_waiter_does_not_block_its_step_queue,
    a_locked_subscriber_delays_no_event_for_others,
    a_subscriber_that_joins_a_blocked_fanout_does_not_wait_for_it,
    a_stream_of_blocked_signals_starves_no_other_write,
];

const LISTENER: Workflow<(), u32> = Workflow::new("listener");
const PARENT: Workflow<(), Vec<u32>> = Workflow::new("parent");

async fn start_host(bed: &Bed) -> Verdict<Host> {
    let listen = async |ctx: Ctx, ()| {
        let value = ctx.signal(GO).await?;
        noted(&ctx, ctx.id()).await.map(|_| value)
    };
    let start_children =
        async |ctx: Ctx, ()| try_join_all(["a", "b", "c"].map(|id| ctx.child(LISTENER, ()).named(id).id(id))).await;
    let builder = bed.builder().register(LISTENER, listen).register(PARENT, start_children);
    Ok(builder.register(flow(), |ctx: Ctx, ()| gated(&ctx, ctx.id())).start().await?)
}

/// Returns the connection, which holds the lock until it is closed.
async fn lock_row(tables: &Tables, id: &str) -> Verdict<PgConnection> {
    let mut connection = tables.server().await?;
    let sql = tables.expand(&format!("BEGIN; SELECT FROM {{app}}instances WHERE id = '{id}' FOR UPDATE"));
    assert_eq!(connection.execute(AssertSqlSafe(sql)).await?.rows_affected(), 1);
    Ok(connection)
}

async fn run_unrelated_instances(bed: &Bed) -> Verdict {
    let run = async |number: u32| {
        let instance = bed.client.start(LISTENER, format!("unrelated-{number}"), ()).await?;
        instance.signal(GO, number).await?;
        assert_eq!(instance.result().await?, number);
        Verdict::Ok(())
    };
    try_join_all((0..20).map(run)).await.map(drop)
}

async fn a_locked_row_delays_only_its_own_saves_and_signals(bed: &Bed) -> Verdict {
    let (host, tables) = (start_host(bed).await?, Tables::new(bed).await?);
    let owner = bed.client.hosts().await?[0].owner;
    let running =
        try_join_all(["locked", "unlocked"].map(|id| host.client().start(flow::<u64>(), id, ()).into_future()));
    let running = running.await?;
    let listener = host.client().start(LISTENER, "listener", ()).await?;
    bed.reaches("listener", Status::Idle).await?;
    bed.probe.sees("locked").await;
    let locks = [lock_row(&tables, "locked").await?, lock_row(&tables, "listener").await?];

    bed.probe.open("locked");
    let target = listener.clone();
    let signal = tokio::spawn(async move {
        loop {
            match target.signal(GO, 7).await {
                Err(ClientError::Store(StoreError::LockTimeout)) => {}
                result => return result,
            }
        }
    });
    run_unrelated_instances(bed).await?;
    assert_eq!((bed.status("locked").await?, signal.is_finished()), (Status::Executing, false));

    try_join_all(locks.map(PgConnection::close)).await?;
    signal.await??;
    bed.probe.open("unlocked");
    let attempts = try_join_all(running.iter().map(|instance| instance.result().into_future())).await?;
    assert_eq!((attempts, listener.result().await?), (vec![1, 1], 7), "no step was interrupted");
    assert_eq!(bed.client.hosts().await?[0].owner, owner);
    Ok(())
}

/// The clock stands still and the lock's release sends no hint, so only the retry of the empty claim finds the row.
async fn a_runnable_row_is_claimed_once_its_lock_is_released(bed: &Bed) -> Verdict {
    start_host(bed).await?.shutdown(days(1)).await;
    let instance = bed.client.start(LISTENER, "locked", ()).with_signal(GO, 7).await?;
    let lock = lock_row(&Tables::new(bed).await?, "locked").await?;
    let _host = start_host(bed).await?;
    run_unrelated_instances(bed).await?;
    lock.close().await?;
    assert_eq!(instance.result().await?, 7);
    Ok(())
}

async fn a_host_stops_and_another_starts_while_a_held_row_is_locked(bed: &Bed) -> Verdict {
    let host = start_host(bed).await?;
    let locked = host.client().start(flow::<u64>(), "locked", ()).await?;
    let unlocked = host.client().start(flow::<u64>(), "unlocked", ()).await?;
    bed.probe.sees("locked").await;
    bed.probe.sees("unlocked").await;
    let lock = lock_row(&Tables::new(bed).await?, "locked").await?;
    host.shutdown(millis(0)).await;

    let _host = start_host(bed).await?;
    bed.probe.open("unlocked");
    assert_eq!(unlocked.result().await?, 2);
    lock.close().await?;
    bed.probe.open("locked");
    eventually(async || {
        bed.clock.advance(secs(1));
        Ok(bed.status("locked").await? == Status::Succeeded)
    })
    .await?;
    assert_eq!(locked.result().await?, 2);
    Ok(())
}

async fn a_locked_row_delays_no_other_command_child_or_intake_row(bed: &Bed) -> Verdict {
    let (host, tables) = (start_host(bed).await?, Tables::new(bed).await?);
    host.client().start(PARENT, "parent", ()).await?;
    for id in ["a", "b", "c"] {
        bed.reaches(id, Status::Idle).await?;
    }
    host.shutdown(days(1)).await;
    bed.client.suspend("b").queue().await?;
    bed.client.terminate("parent").queue().await?;
    let rows = "('b', NULL, 'go', '1'), ('from-intake', 'listener', 'go', '2')";
    tables.run(&format!("INSERT INTO {{intake}} (instance, workflow, signal, data) VALUES {rows}")).await?;
    let lock = lock_row(&tables, "b").await?;

    let _host = start_host(bed).await?;
    bed.reaches("from-intake", Status::Succeeded).await?;
    for id in ["parent", "a", "c"] {
        bed.reaches(id, Status::Terminated).await?;
    }
    assert_eq!(tables.column("SELECT instance FROM {intake}").await?, ["b"]);

    lock.close().await?;
    eventually(async || {
        bed.clock.advance(secs(1));
        let is_taken = tables.column("SELECT instance FROM {intake} WHERE error IS NULL").await?.is_empty();
        Ok(is_taken && bed.status("b").await?.is_completed())
    })
    .await
}

async fn a_locked_intake_row_delays_only_the_rows_of_its_instance(bed: &Bed) -> Verdict {
    let read_two = async |ctx: Ctx| Ok([ctx.signal(GO).await?, ctx.signal(GO).await?]);
    let (instance, tables) = (bed.park(read_two).await?, Tables::new(bed).await?);
    // The locked instance has more rows than a page holds, and they come first.
    let insert = "INSERT INTO {intake} (instance, workflow, signal, data)";
    tables.run(&format!("{insert} SELECT '{IT}', NULL, 'go', n FROM generate_series(1, 1500) AS n")).await?;
    tables.run(&format!("{insert} VALUES ('unlocked', 'listener', 'go', '7')")).await?;
    let mut lock = tables.server().await?;
    let sql = tables.expand("BEGIN; SELECT FROM {intake} WHERE data = '1' FOR UPDATE");
    assert_eq!(lock.execute(AssertSqlSafe(sql)).await?.rows_affected(), 1);

    let builder = bed.builder().register(LISTENER, |ctx: Ctx, ()| ctx.signal(GO));
    let _host = builder.register(flow(), move |ctx: Ctx, ()| read_two(ctx)).start().await?;
    let is_taken = async || Ok(tables.column("SELECT DISTINCT instance FROM {intake}").await? == [IT]);
    advance_until(bed, eventually(is_taken)).await?;
    bed.reaches("unlocked", Status::Succeeded).await?;
    assert_eq!(tables.column("SELECT count(*)::text FROM {intake} WHERE error IS NULL").await?, ["1500"]);

    lock.close().await?;
    assert_eq!(advance_until(bed, async { Ok(instance.result().await?) }).await?, [1, 2]);
    Ok(())
}

async fn many_locked_intake_rows_delay_no_other_row(bed: &Bed) -> Verdict {
    start_host(bed).await?.shutdown(days(1)).await;
    let (tables, insert) = (Tables::new(bed).await?, "INSERT INTO {intake} (instance, workflow, signal, data)");
    tables.run(&format!("{insert} SELECT n, 'listener', 'go', n FROM generate_series(1, 2000) AS n")).await?;
    let mut lock = tables.server().await?;
    let sql = tables.expand("BEGIN; SELECT FROM {intake} FOR UPDATE");
    assert_eq!(lock.execute(AssertSqlSafe(sql)).await?.rows_affected(), 2000);
    tables.run(&format!("{insert} VALUES ('unlocked', 'listener', 'go', '7')")).await?;

    let _host = start_host(bed).await?;
    bed.probe.sees("unlocked").await;
    assert_eq!(bed.client.count(&Filter::default()).await?, 1);
    Ok(lock.close().await?)
}

async fn a_locked_waiter_does_not_block_its_step_queue(bed: &Bed) -> Verdict {
    let host = bed.host(|ctx| noted(&ctx, "charge").queue(StepQueue::new("psp"))).await?;
    let queues = bed.client.step_queues();
    queues.set_concurrency("psp", Some(1)).await?;
    queues.pause("psp").await?;
    for id in ["locked", "unlocked"] {
        host.client().start(flow::<u64>(), id, ()).await?;
        bed.rests_at(id, "charge").await?;
    }
    let lock = lock_row(&Tables::new(bed).await?, "locked").await?;
    queues.resume("psp").await?;
    bed.reaches("unlocked", Status::Succeeded).await?;
    lock.close().await?;
    eventually(async || {
        bed.clock.advance(secs(1));
        Ok(bed.status("locked").await? == Status::Succeeded)
    })
    .await
}

async fn a_locked_subscriber_delays_no_event_for_others(bed: &Bed) -> Verdict {
    const PAID: Event<u32> = Event::new("paid");
    let code = async |ctx: Ctx| Ok([ctx.event(PAID, "a").await?, ctx.event(PAID, "a").await?]);
    let host = bed.host(code).await?;
    let mut subscribers = Vec::new();
    for id in ["locked", "unlocked"] {
        subscribers.push(host.client().start(flow::<[u32; 2]>(), id, ()).await?);
        bed.reaches(id, Status::Idle).await?;
    }
    let lock = lock_row(&Tables::new(bed).await?, "locked").await?;
    for data in [1, 2] {
        bed.client.publish(PAID, "a", data).await?;
    }
    assert_eq!(subscribers[1].result().await?, [1, 2]);
    lock.close().await?;
    eventually(async || {
        bed.clock.advance(secs(1));
        Ok(bed.status("locked").await? == Status::Succeeded)
    })
    .await?;
    assert_eq!(subscribers[0].result().await?, [1, 2]);
    Ok(())
}

async fn a_subscriber_that_joins_a_blocked_fanout_does_not_wait_for_it(bed: &Bed) -> Verdict {
    const PAID: Event<u32> = Event::new("paid");
    let host = bed.host(async |ctx: Ctx| ctx.event(PAID, "a").timeout(minutes(1)).await).await?;
    let locked = host.client().start(flow::<Option<u32>>(), "locked", ()).await?;
    bed.reaches("locked", Status::Idle).await?;
    let lock = lock_row(&Tables::new(bed).await?, "locked").await?;
    // It is not retained, so a later subscriber is not to get it.
    bed.client.publish(PAID, "a", 1).keep(millis(1)).await?;
    bed.clock.advance(secs(1));

    let late = host.client().start(flow::<Option<u32>>(), "late", ()).await?;
    bed.reaches("late", Status::Idle).await?;
    assert_eq!(advance_until(bed, async { Ok(late.result().await?) }).await?, None);
    lock.close().await?;
    assert_eq!(advance_until(bed, async { Ok(locked.result().await?) }).await?, Some(1));
    Ok(())
}

async fn a_stream_of_blocked_signals_starves_no_other_write(bed: &Bed) -> Verdict {
    let host = start_host(bed).await?;
    host.client().start(LISTENER, "locked", ()).await?;
    bed.reaches("locked", Status::Idle).await?;
    let lock = lock_row(&Tables::new(bed).await?, "locked").await?;
    let mut senders = tokio::task::JoinSet::new();
    let send_blocked_signals = async {
        loop {
            senders.spawn(bed.client.signal("locked", GO, 1).into_future());
            tokio::time::sleep(millis(1)).await;
        }
    };
    let run_instances = async {
        // The instances begin once a backlog of blocked signals has formed.
        tokio::time::sleep(millis(500)).await;
        run_unrelated_instances(bed).await
    };
    tokio::select! {
        result = send_blocked_signals => result,
        result = run_instances => result?,
    }
    assert_eq!(bed.status("locked").await?, Status::Idle);
    lock.close().await?;
    bed.reaches("locked", Status::Succeeded).await.map(drop)
}
