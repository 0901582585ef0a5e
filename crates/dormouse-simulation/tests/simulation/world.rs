//! What one run shares: its clock, its database, how hard its faults strike, and the record of what happened.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fmt::Display;
use std::sync::{Arc, Once};
use std::time::Duration;

use dormouse::store::backend::Key;
use dormouse::store::{Clock, MemoryBackend};
use dormouse::{Client, Store, StoreOptions, Timestamp, millis, secs};
use parking_lot::{Mutex, MutexGuard};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use crate::commons::Commons;
use crate::process::Process;
use crate::witness::Witness;

/// For how long there are faults and customers.
pub(crate) const STORM: Duration = secs(6);
pub(crate) const LEASE: Duration = millis(1500);

thread_local! {
    /// The first panic of the run on this thread. Tokio and the engine would keep it to themselves.
    static PANIC: RefCell<Option<String>> = const { RefCell::new(None) };
}

/// A broken invariant.
#[derive(Debug, Clone)]
pub(crate) struct Violation(String);

impl Violation {
    pub(crate) fn new(invariant: &str, evidence: impl Display) -> Self {
        Self(format!("{invariant}: {evidence}"))
    }
}

impl<E: std::error::Error> From<E> for Violation {
    fn from(error: E) -> Self {
        Self::new("a sound connection gets answers", error)
    }
}

pub(crate) type Verdict<T = ()> = Result<T, Violation>;

/// Returns a [`Violation`] of `invariant` unless the condition holds.
macro_rules! ensure {
    ($holds:expr, $invariant:expr, $($evidence:tt)+) => {
        let holds: bool = $holds;
        if !holds {
            return Err(crate::world::Violation::new($invariant, format_args!($($evidence)+)));
        }
    };
}

pub(crate) use ensure;

#[derive(Default)]
pub(crate) struct Report {
    pub(crate) trace: Vec<String>,
    /// How often each kind of thing happened.
    pub(crate) tally: BTreeMap<&'static str, u64>,
    pub(crate) violation: Option<String>,
}

/// The odds of each fault. A seed has only some kinds, since a storm of all at once hides what needs a few.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Odds {
    pub(crate) crash: f64,
    pub(crate) error: f64,
    pub(crate) delay: f64,
    pub(crate) jitter: f64,
    pub(crate) dropped_hint: f64,
}

pub(crate) struct World {
    pub(crate) database: MemoryBackend,
    /// It has a line that never fails and takes no time.
    pub(crate) auditor: Client,
    /// Whether a dead process's locks are free at once, as they are on SQLite.
    pub(crate) shows_deaths: bool,
    pub(crate) has_clock_steps: bool,
    pub(crate) commons: Commons,
    pub(crate) odds: Mutex<Odds>,
    pub(crate) processes: Mutex<Vec<Arc<Process>>>,
    /// The rows that a foreign transaction has locked, and until when.
    pub(crate) foreign_locks: Mutex<BTreeMap<Key, Instant>>,
    options: StoreOptions,
    began: Instant,
    witness: Mutex<Witness>,
    report: Mutex<Report>,
    broken: CancellationToken,
}

pub(crate) fn chance(odds: f64) -> bool {
    fastrand::f64() < odds
}

pub(crate) fn one_of<T: Clone>(choices: &[T]) -> T {
    choices[fastrand::usize(..choices.len())].clone()
}

/// Up to `most`, and often far less.
pub(crate) fn span(most: Duration) -> Duration {
    millis(fastrand::u64(0..=most.as_millis() as u64 >> one_of(&[0, 0, 2, 5])))
}

impl World {
    pub(crate) fn new() -> Arc<Self> {
        static HOOK: Once = Once::new();
        HOOK.call_once(|| {
            let usual = std::panic::take_hook();
            std::panic::set_hook(Box::new(move |panic| {
                PANIC.set(PANIC.take().or_else(|| Some(panic.to_string())));
                usual(panic);
            }));
        });
        let mut options = StoreOptions::default();
        options.clock = Some(Clock::of_runtime(Timestamp::from_micros(1_800_000_000_000_000)));
        options.runtime = Some(tokio::runtime::Handle::current());
        (options.detection_period, options.command_lock) = (one_of(&[millis(500), secs(1)]), secs(3));
        let database = MemoryBackend::new();
        let auditor = Store::on_backend(database.clone(), options.clone()).expect("the options are sound");
        let odds = Odds {
            crash: one_of(&[0.0, 0.01, 0.05]),
            error: one_of(&[0.0, 0.01, 0.05]),
            delay: one_of(&[0.0, 0.01, 0.05]),
            jitter: one_of(&[0.02, 0.3]),
            dropped_hint: one_of(&[0.0, 0.3, 1.0]),
        };
        let world = Self {
            database,
            auditor: Client::new(&auditor),
            shows_deaths: fastrand::bool(),
            has_clock_steps: chance(0.25),
            commons: Commons::random(),
            odds: odds.into(),
            processes: Mutex::default(),
            foreign_locks: Mutex::default(),
            options,
            began: Instant::now(),
            witness: Mutex::default(),
            report: Mutex::default(),
            broken: CancellationToken::new(),
        };
        world.log(format_args!("{odds:?}, {:?}, shows deaths: {}", world.commons, world.shows_deaths));
        Arc::new(world)
    }

    pub(crate) fn options(&self, machine: &str) -> StoreOptions {
        let mut options = self.options.clone();
        options.machine = machine.into();
        options
    }

    pub(crate) fn age(&self) -> Duration {
        self.began.elapsed()
    }

    pub(crate) fn witness(&self) -> MutexGuard<'_, Witness> {
        self.witness.lock()
    }

    pub(crate) fn log(&self, line: impl Display) {
        let line = format!("{:>7} {line}", self.age().as_millis());
        self.report.lock().trace.push(line);
    }

    pub(crate) fn count(&self, what: &'static str) {
        *self.report.lock().tally.entry(what).or_default() += 1;
    }

    /// Ends the run if an invariant is broken.
    pub(crate) fn check(&self, verdict: Verdict) {
        if let Err(Violation(broken)) = verdict {
            self.log(&broken);
            self.report.lock().violation.get_or_insert(broken);
            self.broken.cancel();
        }
    }

    /// Runs the story until it ends or something breaks an invariant, and then ends every process.
    pub(crate) async fn watch_over(&self, story: impl Future<Output = Verdict>) -> Report {
        self.check(self.broken.run_until_cancelled(story).await.unwrap_or(Ok(())));
        let mut report = std::mem::take(&mut *self.report.lock());
        std::mem::take(&mut *self.processes.lock()).iter().for_each(|process| process.kill());
        // A host frees its memory only if it gets a turn to stop.
        tokio::time::sleep(millis(1)).await;
        self.processes.lock().clear();
        report.violation = PANIC.take().map(|panic| format!("nothing panics: {panic}")).or(report.violation);
        report
    }
}
