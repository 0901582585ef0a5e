//! A seeded simulation of the real engine, rules, dispatcher and service, on the memory backend and a virtual clock.
//!
//! Everything runs on one thread whose time is paused, and all that is random follows from the seed, so a seed repeats
//! its run exactly. `DORMOUSE_SEEDS=17` runs one and prints its trace; `DORMOUSE_SEEDS=0..100000` runs many.
//!
//! | module | job |
//! |---|---|
//! | `world`, `process`, `line` | the clock and the database, the processes, and the faults between them |
//! | `cluster`, `service` | hosts and the service, and what is done to them |
//! | `plan`, `program`, `customers` | random workflows, their code, and those who start and steer them |
//! | `witness`, `calm`, `audit`, `stored` | the invariants: during the run, once the faults stop, and at the end |
//! | `commons` | the step queue, the schedules and the events, with their invariants |
//! | `clock_steps`, `retention` | steps of the wall clock; retention, with its invariants |

mod audit;
mod calm;
mod clock_steps;
mod cluster;
mod commons;
mod customers;
mod line;
mod order;
mod plan;
mod process;
mod program;
mod retention;
mod service;
mod stored;
mod witness;
mod world;

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use world::{Report, World};

/// No seed takes this long, unless it spins without letting its clock move.
const PATIENCE: Duration = Duration::from_secs(120);

/// What must have happened somewhere in a thousand seeds, or they have not shown much.
const EXPECTED: &[&str] = &[
    "crash before a commit",
    "crash after a commit",
    "lost reply",
    "late commit",
    "dropped hint",
    "freeze",
    "partition",
    "clock step back",
    "clock step forward",
    "lock timeout",
    "expiry",
    "deploy",
    "launch",
    "takeover",
    "step run again",
    "signal received",
    "id used again",
    "event received",
    "queue full",
    "firing",
    "echo",
    "resolve",
    "fork",
    "compensate",
    "confirm",
    "abort",
    "succeeded",
    "failed",
    "cancelled",
    "terminated",
];

fn simulate(seed: u64) -> Report {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
    dormouse_store::random::seed(seed);
    runtime.expect("a runtime with only a clock can be built").block_on(async {
        let world = World::new();
        let story = async {
            let first_firing = commons::set_up(&world).await?;
            retention::enable_at_random(&world).await?;
            let cluster = cluster::Cluster::start(&world);
            tokio::join!(
                cluster.torment(),
                customers::run(&world),
                commons::meddle(&world),
                clock_steps::step_clock(&world)
            );
            cluster.heal();
            commons::stop_firing(&world, first_firing).await?;
            calm::finish_everything(&world).await?;
            retention::disable(&world).await?;
            customers::fork_some(&world).await?;
            calm::finish_everything(&world).await?;
            audit::run(&world).await
        };
        world.watch_over(story).await
    })
}

/// Runs seeds on every core, and hands each one's report to `each`.
fn simulate_all(seeds: Range<u64>, each: impl FnMut(u64, Report)) {
    simulate_seeds(seeds, simulate, each);
}

fn simulate_seeds(seeds: Range<u64>, simulate: fn(u64) -> Report, mut each: impl FnMut(u64, Report)) {
    let (next, (reports, reported)) = (Arc::new(AtomicU64::new(seeds.start)), mpsc::sync_channel(64));
    for _ in 0..std::thread::available_parallelism().map_or(1, usize::from) {
        let (next, reports) = (next.clone(), reports.clone());
        let mine = std::iter::repeat_with(move || next.fetch_add(1, Relaxed)).take_while(move |seed| *seed < seeds.end);
        std::thread::spawn(move || mine.map(|seed| (seed, simulate(seed))).try_for_each(|run| reports.send(run).ok()));
    }
    let mut left = BTreeSet::from_iter(seeds);
    while let Some(oldest) = left.first() {
        let (seed, report) = reported.recv_timeout(PATIENCE).unwrap_or_else(|_| panic!("seed {oldest} does not end"));
        left.remove(&seed);
        each(seed, report);
    }
}

fn chosen_seeds() -> Range<u64> {
    let Ok(text) = std::env::var("DORMOUSE_SEEDS") else { return 0..1000 };
    let number = |text: &str| text.parse::<u64>().expect("DORMOUSE_SEEDS is a seed, or a range such as 0..100000");
    text.split_once("..").map_or_else(|| number(&text)..number(&text) + 1, |(from, to)| number(from)..number(to))
}

#[test]
fn no_seed_breaks_an_invariant() {
    let seeds = chosen_seeds();
    let count = seeds.end - seeds.start;
    let (mut failures, mut tally) = (BTreeMap::new(), BTreeMap::<_, u64>::new());
    simulate_all(seeds, |seed, report| {
        if count == 1 {
            println!("{}", report.trace.join("\n"));
        }
        report.tally.into_iter().for_each(|(what, times)| *tally.entry(what).or_default() += times);
        failures.extend(report.violation.map(|violation| (seed, violation)));
    });
    println!("{count} seeds: {tally:#?}");
    let first =
        Vec::from_iter(failures.iter().take(20).map(|(seed, broken)| format!("DORMOUSE_SEEDS={seed}: {broken}")));
    assert!(failures.is_empty(), "{} of {count} seeds failed:\n{}", failures.len(), first.join("\n"));
    let missing = Vec::from_iter(EXPECTED.iter().filter(|what| !tally.contains_key(*what)));
    assert!(count < 1000 || missing.is_empty(), "these never happened: {missing:?}");
}

#[test]
fn a_seed_repeats_its_run_exactly() {
    let hashes = || {
        let (mut hashes, hasher) = (BTreeMap::new(), BuildHasherDefault::<DefaultHasher>::default());
        simulate_all(0..50, |seed, report| hashes.extend([(seed, hasher.hash_one(report.trace))]));
        hashes
    };
    let (first, second) = (hashes(), hashes());
    let strays = Vec::from_iter(first.keys().filter(|seed| first[seed] != second[seed]));
    assert!(strays.is_empty(), "seeds {strays:?} ran differently; is there a `select!` that is not `biased`?");
    assert_eq!(BTreeSet::from_iter(first.values()).len(), first.len(), "two seeds ran alike");
}
