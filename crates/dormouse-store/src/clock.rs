//! The store's clock. Every stored time and every deadline comes from it.

use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant, SystemTime};

use tokio::runtime::Handle;
use tokio::sync::watch;

use crate::Timestamp;
use crate::backend::Backend;

/// A long sleep looks at the clock again this often, in case it was adjusted or the machine was suspended.
const LONGEST_NAP: Duration = Duration::from_secs(10);

/// How far the clocks of two processes that share a store may differ. A stored time that is further ahead than this
/// shows that the clock has stepped back.
pub const MAX_CLOCK_SKEW: Duration = Duration::from_secs(1);

/// Tells the store's time, and sleeps by it.
///
/// That is wall-clock time, which can step in either direction. Waits that are not stored use [`Clock::sleep`], which
/// is monotonic.
#[derive(Debug, Clone)]
pub struct Clock {
    source: Source,
    /// Says when leases stand still.
    backend: Option<Weak<dyn Backend>>,
}

#[derive(Debug, Clone)]
enum Source {
    System { anchor: Instant },
    Server { anchor: Instant, micros_at_anchor: Arc<AtomicI64> },
    Manual(ManualClock),
    Runtime { runtime: Handle, anchor: tokio::time::Instant, micros_at_anchor: Arc<AtomicI64> },
}

impl Clock {
    fn of(source: Source) -> Self {
        Self { source, backend: None }
    }

    pub(crate) fn on(self, backend: &Arc<dyn Backend>) -> Self {
        Self { backend: Some(Arc::downgrade(backend)), ..self }
    }

    /// The time that leases are judged by. It stands still while nobody could have renewed one.
    pub(crate) fn lease_time(&self) -> Timestamp {
        self.now() - self.get_stall()
    }

    pub(crate) fn get_stall(&self) -> Duration {
        self.backend.as_ref().and_then(Weak::upgrade).map_or(Duration::ZERO, |backend| backend.stall())
    }

    /// This machine's clock.
    pub fn system() -> Self {
        Self::of(Source::System { anchor: Instant::now() })
    }

    /// A clock that follows a database server's, which reads `now`. [`Clock::observe`] keeps it in step.
    pub fn following(now: Timestamp) -> Self {
        Self::of(Source::Server { anchor: Instant::now(), micros_at_anchor: Arc::new(now.as_micros().into()) })
    }

    /// A clock that reads `start` now, and keeps the time of the current Tokio runtime, which a test may pause.
    pub fn of_runtime(start: Timestamp) -> Self {
        let (runtime, anchor) = (Handle::current(), tokio::time::Instant::now());
        Self::of(Source::Runtime { runtime, anchor, micros_at_anchor: Arc::new(start.as_micros().into()) })
    }

    /// Sets a clock that [follows a server](Self::following) or [a runtime](Self::of_runtime). Others ignore it.
    pub fn observe(&self, now: Timestamp) {
        if let Source::Server { micros_at_anchor, .. } | Source::Runtime { micros_at_anchor, .. } = &self.source {
            micros_at_anchor.store((now - self.get_elapsed()).as_micros(), Relaxed);
        }
    }

    /// The time now.
    pub fn now(&self) -> Timestamp {
        match &self.source {
            Source::System { .. } => SystemTime::now().into(),
            Source::Server { micros_at_anchor, .. } | Source::Runtime { micros_at_anchor, .. } => {
                Timestamp::from_micros(micros_at_anchor.load(Relaxed)) + self.get_elapsed()
            }
            Source::Manual(clock) => clock.now(),
        }
    }

    /// The monotonic time since the clock was made.
    pub fn get_elapsed(&self) -> Duration {
        match &self.source {
            Source::System { anchor } | Source::Server { anchor, .. } => anchor.elapsed(),
            Source::Manual(clock) => clock.0.borrow().elapsed,
            Source::Runtime { runtime, anchor, .. } => {
                // Workflow code is polled under another runtime.
                let _entered = runtime.enter();
                anchor.elapsed()
            }
        }
    }

    /// Waits until `duration` of monotonic time has passed since this call.
    pub fn sleep(&self, duration: Duration) -> impl Future<Output = ()> {
        self.sleep_until_elapsed(self.get_elapsed().saturating_add(duration))
    }

    /// Waits until [`Clock::get_elapsed`] has reached `deadline`.
    pub async fn sleep_until_elapsed(&self, deadline: Duration) {
        self.sleep_while(|| deadline.saturating_sub(self.get_elapsed())).await;
    }

    /// Waits until the clock has reached `deadline`.
    pub async fn sleep_until(&self, deadline: Timestamp) {
        self.sleep_while(|| deadline.since(self.now())).await;
    }

    async fn sleep_while(&self, get_remaining: impl Fn() -> Duration) {
        if let Source::Manual(clock) = &self.source {
            let mut readings = clock.0.subscribe();
            while !get_remaining().is_zero() {
                // `self` keeps the sender alive, so this does not fail.
                let _ = readings.changed().await;
            }
            return;
        }
        while let Some(remaining) = Some(get_remaining()).filter(|remaining| !remaining.is_zero()) {
            tokio::time::sleep(remaining.min(LONGEST_NAP)).await;
        }
    }

    /// Waits until `deadline`, or for ever if there is none.
    pub async fn sleep_until_some(&self, deadline: Option<Timestamp>) {
        match deadline {
            Some(deadline) => self.sleep_until(deadline).await,
            None => std::future::pending().await,
        }
    }
}

/// A clock that moves only when a test moves it. It works with every backend, through
/// [`StoreOptions::clock`](crate::StoreOptions::clock).
#[derive(Debug, Clone)]
pub struct ManualClock(watch::Sender<Reading>);

#[derive(Debug)]
struct Reading {
    now: Timestamp,
    elapsed: Duration,
}

impl ManualClock {
    /// A clock that stands at `now`.
    pub fn new(now: Timestamp) -> Self {
        Self(watch::Sender::new(Reading { now, elapsed: Duration::ZERO }))
    }

    /// The time that it stands at.
    pub fn now(&self) -> Timestamp {
        self.0.borrow().now
    }

    /// Moves the clock forward, and wakes whatever is then due.
    pub fn advance(&self, by: Duration) {
        self.0.send_modify(|reading| {
            (reading.now, reading.elapsed) = (reading.now + by, reading.elapsed.saturating_add(by));
        });
    }

    /// Steps the wall clock in either direction, as an administrator or NTP does. No monotonic time passes.
    pub fn step_to(&self, now: Timestamp) {
        self.0.send_modify(|reading| reading.now = now);
    }
}

impl From<ManualClock> for Clock {
    fn from(clock: ManualClock) -> Self {
        Self::of(Source::Manual(clock))
    }
}
