//! The order invariant: the winner of every race follows from stored times, whenever hosts ran.
//!
//! Each seed runs random nestings of scopes, loops, races and joins on hosts that crash, freeze, stop and unload. The
//! output of each instance must be one that `model` computes from the stored times of its messages, results and
//! deadlines.

mod model;
mod workflow;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use dormouse::{Client, Event, Host, Signal, Status, Store, StoreError, millis, secs};
use futures::future::{join_all, try_join_all};
use tokio::time::sleep;

use self::workflow::{CHILD, EVENT_NAMES, FINISH, Node, SIGNAL_NAMES, WORKFLOW};
use crate::process::Process;
use crate::world::{LEASE, Report, Verdict, World, chance, ensure, one_of, span};

const INVARIANT: &str = "the winner of a race follows from stored times";
const INSTANCE_COUNT: usize = 4;
const FAULT_DURATION: Duration = secs(5);

async fn run_host(process: Arc<Process>, store: Store) -> Result<(), StoreError> {
    let host = Host::builder(&store, ())
        .lease(LEASE)
        .max_residents(one_of(&[2, 100, 100]))
        .unload_after(one_of(&[millis(0), millis(100), secs(5)]))
        .register(WORKFLOW, workflow::run_workflow)
        .register(CHILD, |ctx, delay| ctx.sleep(millis(delay)))
        .start()
        .await?;
    *process.client.lock() = Some(host.client());
    let unload_at_random = async {
        let interval = one_of(&[millis(20), secs(1)]);
        while process.world.age() < FAULT_DURATION {
            sleep(millis(1) + span(interval)).await;
            // The instance may not be resident.
            let _ = host.unload(fastrand::usize(..INSTANCE_COUNT).to_string()).await;
        }
        std::future::pending::<()>().await
    };
    process.stop.run_until_cancelled(unload_at_random).await;
    host.shutdown(span(secs(1))).await;
    Ok(())
}

async fn run_client(process: Arc<Process>, store: Store) -> Result<(), StoreError> {
    *process.client.lock() = Some(Client::new(&store));
    process.stop.cancelled().await;
    Ok(())
}

fn restart_on_exit<F>(world: &Arc<World>, machine: String, main: fn(Arc<Process>, Store) -> F)
where
    F: Future<Output = Result<(), StoreError>> + Send + 'static,
{
    let world = world.clone();
    tokio::spawn(async move {
        loop {
            Process::spawn(&world, &machine, main).exited().await;
            sleep(millis(2) + span(secs(3))).await;
        }
    });
}

fn choose_process(world: &World) -> Option<Arc<Process>> {
    fastrand::choice(Vec::from_iter(world.processes.lock().iter().filter(|process| !process.is_dead()).cloned()))
}

async fn inject_faults(world: &World) {
    while world.age() < FAULT_DURATION {
        sleep(millis(50) + span(secs(2))).await;
        let Some(process) = choose_process(world) else { continue };
        match fastrand::u8(0..4) {
            0 => process.kill(),
            1 => process.freeze(span(LEASE * 2)),
            2 => process.cut_off(span(LEASE * 2)),
            _ => process.stop.cancel(),
        }
    }
}

async fn send_message(client: &Client, id: &str) {
    // A message whose request fails may be stored or not. The model gets those that are.
    let data = fastrand::u32(..1000);
    let _ = match chance(0.5) {
        true => client.signal(id, Signal::named(one_of(&SIGNAL_NAMES)), data).await.map(drop),
        false => client.publish(Event::named(one_of(&EVENT_NAMES)), id, data).await,
    };
}

/// Sends messages through processes that can crash, such as between an event's commit and its fan-out.
async fn send_messages(world: &World, id: &str) {
    while world.age() < FAULT_DURATION {
        sleep(millis(20) + span(secs(1))).await;
        let Some(process) = choose_process(world) else { continue };
        let (Some(client), id) = (process.client.lock().clone(), id.to_owned()) else { continue };
        tokio::spawn(async move { process.run(send_message(&client, &id)).await });
    }
}

/// Sends messages until the plan has ended, and then has the instance take all that are left.
async fn finish_instance(world: &World, id: &str) -> Verdict {
    loop {
        let details = world.auditor.describe(id).await?;
        ensure!(world.age() < secs(600), "every instance finishes", "{id}: {}", details.why);
        match details.summary.status {
            status if status.is_completed() => return Ok(()),
            // Its hosts crashed too often.
            Status::Suspended => drop(world.auditor.resume(id).await),
            _ if details.summary.step.as_deref() == Some(FINISH) => {
                let _ = world.auditor.signal(id, Signal::named(FINISH), ()).await;
            }
            _ => send_message(&world.auditor, id).await,
        }
        sleep(millis(200)).await;
    }
}

async fn run_scenario(world: &Arc<World>) -> Verdict {
    for number in 0..one_of(&[1, 1, 2]) {
        restart_on_exit(world, format!("host{number}"), run_host);
    }
    restart_on_exit(world, "client".into(), run_client);
    let plans = Vec::from_iter((0..INSTANCE_COUNT).map(|number| (number.to_string(), Node::generate(4))));
    while world.auditor.store().query().catalogue().await?.is_empty() {
        sleep(millis(10)).await;
    }
    for (id, plan) in &plans {
        world.log(format_args!("{id} runs {plan:?}"));
        world.auditor.start(WORKFLOW, id, plan.clone()).await?;
    }
    tokio::join!(inject_faults(world), join_all(plans.iter().map(|(id, _)| send_messages(world, id))));
    *world.odds.lock() = Default::default();
    try_join_all(plans.iter().map(|(id, _)| finish_instance(world, id))).await?;

    for (id, plan) in &plans {
        let output = world.auditor.handle(WORKFLOW, id).result().await?;
        let times = model::StoredTimes::read(&world.auditor, id).await?;
        ensure!(times.allows_output(plan, &output), INVARIANT, "{id} returned {output:?} for {plan:?} with {times:?}");
        output.iter().for_each(|(_, outcome)| world.count(outcome.get_kind()));
    }
    Ok(())
}

fn simulate_seed(seed: u64) -> Report {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
    dormouse_store::random::seed(seed);
    runtime.expect("a runtime with only a clock can be built").block_on(async {
        let world = World::new();
        world.watch_over(run_scenario(&world)).await
    })
}

#[test]
fn no_seed_makes_the_winner_of_a_race_depend_on_when_a_host_ran() {
    let seeds = crate::chosen_seeds();
    let (seed_count, mut failures, mut counts) = (seeds.end - seeds.start, Vec::new(), BTreeMap::<_, u64>::new());
    crate::simulate_seeds(seeds, simulate_seed, |seed, report| {
        if seed_count == 1 {
            println!("{}", report.trace.join("\n"));
        }
        report.tally.into_iter().for_each(|(kind, count)| *counts.entry(kind).or_default() += count);
        failures.extend(report.violation.map(|violation| format!("DORMOUSE_SEEDS={seed}: {violation}")));
    });
    println!("{seed_count} seeds: {counts:#?}");
    let failure_count = failures.len();
    assert!(
        failure_count == 0,
        "{failure_count} of {seed_count} seeds failed:\n{}",
        failures[..failure_count.min(5)].join("\n")
    );
    for kind in ["message won", "deadline won", "result won", "takeover", "freeze", "crash after a commit"] {
        assert!(seed_count < 1000 || counts.contains_key(kind), "`{kind}` never happened");
    }
}
