//! The engine, host and client, tested through the public API on every backend.
//!
//! To add a test, write an `async fn name(bed: &Bed) -> Verdict` in its topic's module, and put its name in that
//! module's `cases!`. Tests that need PostgreSQL are ignored unless `scripts/test` runs them.

/// Lists a module's tests. One that is left out is reported as dead code.
macro_rules! cases {
    ($($test:ident),* $(,)?) => { cases!(CASES: $($test),*); };
    ($list:ident: $($test:ident),* $(,)?) => {
        pub(crate) const $list: &[crate::Case] = &[$((stringify!($test), |bed| Box::pin($test(bed)))),*];
    };
}

mod batch;
mod children;
mod client;
mod clock_steps;
mod commands;
mod compensation;
mod concurrency;
mod damage;
mod definitions;
mod deploys;
mod dry_run;
mod events;
mod faults;
mod foreign_locks;
mod hosting;
mod intake;
mod intake_options;
mod limits;
mod ordering;
mod outages;
mod processes;
mod queues;
mod random;
mod retries;
mod rig;
mod schedules;
mod scopes;
mod signals;
mod steps;
mod timers;
mod transactions;
mod undecodable;
mod versions;

use std::panic::{AssertUnwindSafe, resume_unwind};
use std::process::ExitCode;

use futures::FutureExt;
use futures::future::LocalBoxFuture;
use libtest_mimic::{Arguments, Trial};
use rig::Kind::{Memory, PgBouncer, Postgres, Sqlite};
use rig::{Bed, Kind, Verdict};

type Case = (&'static str, fn(&Bed) -> LocalBoxFuture<'_, Verdict>);

const EVERYWHERE: &[Kind] = &[Memory, Sqlite, Postgres];
const DATABASES: &[Kind] = &[Sqlite, Postgres];

/// The slowest come first, so that the others fill the time beside them.
const TOPICS: &[(&str, &[Case], &[Kind])] = &[
    ("fleet", processes::fleet::CASES, &[Postgres]),
    ("crashes", processes::crashes::CASES, &[Sqlite, Postgres]),
    ("network", processes::network::CASES, &[Postgres]),
    ("network", processes::network::POOLED, &[PgBouncer]),
    ("sharing", processes::sharing::CASES, DATABASES),
    ("random", random::CASES, EVERYWHERE),
    ("steps", steps::CASES, EVERYWHERE),
    ("retries", retries::CASES, EVERYWHERE),
    ("timers", timers::CASES, EVERYWHERE),
    ("signals", signals::CASES, EVERYWHERE),
    ("events", events::CASES, EVERYWHERE),
    ("ordering", ordering::races::CASES, EVERYWHERE),
    ("ordering", ordering::fanout::CASES, EVERYWHERE),
    ("ordering", ordering::races::WITH_SQL, DATABASES),
    ("deploys", deploys::CASES, EVERYWHERE),
    ("queues", queues::CASES, EVERYWHERE),
    ("schedules", schedules::CASES, EVERYWHERE),
    ("children", children::CASES, EVERYWHERE),
    ("concurrency", concurrency::CASES, EVERYWHERE),
    ("scopes", scopes::CASES, EVERYWHERE),
    ("transactions", transactions::CASES, DATABASES),
    ("transactions", transactions::IN_A_FILE, &[Sqlite]),
    ("transactions", transactions::IN_MEMORY, &[Memory]),
    ("batch", batch::CASES, DATABASES),
    ("intake", intake::CASES, DATABASES),
    ("intake", intake_options::CASES, DATABASES),
    ("intake", intake::ON_A_SERVER, &[Postgres]),
    ("compensation", compensation::order::CASES, EVERYWHERE),
    ("compensation", compensation::losers::CASES, EVERYWHERE),
    ("compensation", compensation::trouble::CASES, EVERYWHERE),
    ("resolving", compensation::resolving::CASES, EVERYWHERE),
    ("forks", compensation::forks::CASES, EVERYWHERE),
    ("damage", damage::CASES, DATABASES),
    ("undecodable", undecodable::CASES, EVERYWHERE),
    ("clock_steps", clock_steps::CASES, EVERYWHERE),
    ("foreign_locks", foreign_locks::CASES, &[Postgres, PgBouncer]),
    ("faults", faults::CASES, EVERYWHERE),
    ("versions", versions::CASES, EVERYWHERE),
    ("dry_run", dry_run::CASES, EVERYWHERE),
    ("dry_run", dry_run::WITH_SQL, DATABASES),
    ("client", client::CASES, EVERYWHERE),
    ("client", client::WITH_SQL, DATABASES),
    ("client", client::IN_MEMORY, &[Memory]),
    ("commands", commands::CASES, EVERYWHERE),
    ("limits", limits::CASES, EVERYWHERE),
    ("definitions", definitions::CASES, EVERYWHERE),
    ("hosting", hosting::CASES, EVERYWHERE),
    ("outages", outages::CASES, EVERYWHERE),
];

fn main() -> ExitCode {
    if let Some(exit) = processes::program::run_if_asked() {
        return exit;
    }
    rig::logs::capture();
    let mut trials = Vec::new();
    for &(topic, cases, kinds) in TOPICS {
        for (&(name, test), &kind) in cases.iter().flat_map(|case| kinds.iter().map(move |kind| (case, kind))) {
            let run = move || run(kind, test).map_err(|error| format!("{error:?}").into());
            trials.push(Trial::test(format!("{kind}::{topic}::{name}"), run).with_ignored_flag(kind.needs_server()));
        }
    }
    libtest_mimic::run(&Arguments::from_args(), trials).exit_code()
}

fn run(kind: Kind, test: fn(&Bed) -> LocalBoxFuture<'_, Verdict>) -> Verdict {
    tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build()?.block_on(async {
        let bed = Bed::new(kind).await?;
        let verdict = AssertUnwindSafe(bed.watch_over(test(&bed))).catch_unwind().await;
        let cleared = bed.clear().await;
        verdict.unwrap_or_else(|panic| resume_unwind(panic)).and(cleared)
    })
}
