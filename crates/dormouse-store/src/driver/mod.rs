//! Turns a [`Backend`] into the three providers: it runs the rules in group commits, and detects what hosts must hear.
//!
//! Its tasks run on a thread of their own, so that no user code can hold up a commit or a lease.

mod blocked;
mod blocked_fanout;
mod blocked_targets;
mod chores;
mod clock_step;
mod committer;
mod control;
mod detector;
mod events;
mod family;
mod fanout;
mod heads;
mod instances;
mod intake;
mod lineup;
mod partial;
mod planner;
mod query;
mod queues;
mod reader;
mod rounds;
mod schedules;
mod sessions;
mod unread_signals;
mod unreadable;
mod upkeep;
mod watchers;
mod work;

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::runtime;
use tokio_util::sync::{CancellationToken, DropGuard};

use self::committer::{Committer, Requests};
use self::detector::Alarm;
use self::rounds::Rounds;
use self::sessions::Sessions;
use self::watchers::Watchers;
use crate::backend::Backend;
use crate::rules::Memory;
use crate::{Clock, Result, StoreError, StoreOptions};

const CHORE_DELAY: std::time::Duration = std::time::Duration::from_millis(20);

pub(crate) struct Driver {
    shared: Arc<Shared>,
    runtime: runtime::Handle,
    stopped: CancellationToken,
    _stop_on_drop: DropGuard,
}

/// What the providers and the background tasks share.
struct Shared {
    backend: Arc<dyn Backend>,
    options: StoreOptions,
    clock: Clock,
    committer: Arc<Committer>,
    blocked_targets: blocked_targets::BlockedTargets,
    memory: Mutex<Memory>,
    heads: Mutex<heads::Heads>,
    sessions: Sessions,
    watchers: Watchers,
    alarm: Alarm,
    chore_alarm: Alarm,
    spreading: Rounds<(), Result<()>>,
    blocked_fanout: parking_lot::Mutex<Option<blocked_fanout::BlockedFanout>>,
    /// Reads of the catalogue, by workflow.
    resolving: Rounds<crate::Name, Result<Arc<[crate::Offer]>>>,
    unreadable_log: unreadable::UnreadableLog,
    /// Set once a commit has found that a migration excludes this build.
    exclusion: tokio::sync::SetOnce<StoreError>,
    stop: CancellationToken,
}

impl Driver {
    pub(crate) fn start(backend: Arc<dyn Backend>, options: StoreOptions) -> Result<Self> {
        options.check()?;
        let (committer, requests) = Committer::new();
        let (stop, stopped) = (CancellationToken::new(), CancellationToken::new());
        let clock = options.clock.clone().unwrap_or_else(|| backend.clock()).on(&backend);
        let shared = Arc::new(Shared {
            backend,
            options,
            committer,
            blocked_targets: Default::default(),
            memory: Mutex::new(Memory::new(&clock)),
            clock,
            heads: Mutex::default(),
            sessions: Sessions::default(),
            watchers: Watchers::default(),
            alarm: Alarm::default(),
            chore_alarm: Alarm::default(),
            spreading: Rounds::default(),
            blocked_fanout: None.into(),
            resolving: Rounds::default(),
            unreadable_log: Default::default(),
            exclusion: Default::default(),
            stop: stop.clone(),
        });
        let tasks = run(shared.clone(), requests, stopped.clone().drop_guard());
        let runtime = match &shared.options.runtime {
            Some(runtime) => {
                runtime.spawn(tasks);
                runtime.clone()
            }
            None => run_on_own_thread(tasks).map_err(StoreError::storage)?,
        };
        Ok(Self { shared, runtime, stopped, _stop_on_drop: stop.drop_guard() })
    }
}

fn run_on_own_thread(tasks: impl Future<Output = DropGuard> + Send + 'static) -> std::io::Result<runtime::Handle> {
    let runtime = runtime::Builder::new_current_thread().enable_all().build()?;
    let handle = runtime.handle().clone();
    let run = move || {
        let on_exit = runtime.block_on(tasks);
        drop((runtime, on_exit));
    };
    std::thread::Builder::new().name("dormouse-store".into()).spawn(run).map(|_| handle)
}

/// Runs until the store is closed, and hands `on_exit` back to be dropped last.
async fn run(shared: Arc<Shared>, requests: Requests, on_exit: DropGuard) -> DropGuard {
    let background = tokio::spawn(shared.stop.clone().run_until_cancelled_owned(background(shared.clone())));
    committer::run(&shared, requests).await;
    // One of them may have the backend's connection.
    let _ = background.await;
    shared.watchers.close();
    shared.backend.close().await;
    on_exit
}

/// They share a task because `watch` wakes several in random order, which a simulation could not repeat.
async fn background(shared: Arc<Shared>) {
    tokio::join!(
        detector::run(shared.clone()),
        watchers::run(shared.clone()),
        upkeep::run(shared.clone()),
        chores::run(shared.clone()),
        relay_hints(shared),
    );
}

impl Driver {
    pub(crate) fn backend(&self) -> &dyn Backend {
        &*self.shared.backend
    }

    pub(crate) async fn wait_until_excluded(&self) -> StoreError {
        self.shared.exclusion.wait().await.clone()
    }

    pub(crate) async fn reap(&self) -> Result<()> {
        self.shared.reap().await
    }
}

async fn relay_hints(shared: Arc<Shared>) {
    loop {
        // Listening has a cost on some backends, and a handle that only reads and writes has no use for hints.
        tokio::select! {
            biased;
            () = shared.sessions.any() => {}
            () = shared.watchers.any() => {}
        }
        shared.backend.hint().await;
        shared.alarm.set(shared.clock.now());
        // Hints can come in floods, and few are about chores.
        shared.chore_alarm.set(shared.clock.now() + CHORE_DELAY);
        shared.watchers.poll_soon();
    }
}

/// Rests after a background read for a few times as long as it took, so that a flood of hints costs a bounded share.
async fn rest_after(began: tokio::time::Instant) {
    let rest = began.elapsed() * 2;
    // Tokio's timers are no finer than this.
    if rest >= std::time::Duration::from_millis(1) {
        tokio::time::sleep(rest).await;
    }
}
