//! Owners: the hosts that hold locks, and the events that the store raises to them.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use crate::{Clock, InstanceId, Message, Name, Offer, OwnerId, Timestamp, Uid};

/// Receives an owner's events. It is called on the store's thread, so it must not block.
pub type Listener = Arc<dyn Fn(Event) + Send + Sync>;

/// A request to register a host.
#[derive(Clone)]
#[non_exhaustive]
pub struct Registration {
    /// The workflows that it runs. They join the catalogue.
    pub offers: Vec<Offer>,
    /// More workflows that it runs, which do not join the catalogue.
    pub unlisted: Vec<Offer>,
    /// Confines its claims to this instance and its descendants.
    pub only: Option<InstanceId>,
    /// Makes it a generic host, which starts other hosts for any workflow. The one supported type is `process`.
    pub activation: Option<Name>,
    /// How long its locks outlast its last renewal. Default: 10 s.
    pub lease: Duration,
    /// Gets its events.
    pub listener: Listener,
}

impl Registration {
    /// The default lease.
    pub const LEASE: Duration = Duration::from_secs(10);

    /// A host of these workflows.
    pub fn new(offers: Vec<Offer>, listener: impl Fn(Event) + Send + Sync + 'static) -> Self {
        Self {
            offers,
            unlisted: Vec::new(),
            only: None,
            activation: None,
            lease: Self::LEASE,
            listener: Arc::new(listener),
        }
    }
}

/// What the store tells an owner.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub enum Event {
    /// One of its workflows has a runnable instance. Not raised again until it calls `try_load_runnable`.
    HasRunnable,
    /// The same, for an instance that must run alone.
    HasSuspect,
    /// To a generic host: an instance needs a host. Not raised again until it calls `query_activatable`.
    HasActivatable,
    /// The command queue is not empty.
    HasCommands,
    /// An instance that it holds has new messages.
    Mail {
        /// The instance.
        uid: Uid,
        /// The number that the next message will get.
        inbox_end: u64,
        /// The newest message, if it is at hand.
        message: Option<Message>,
    },
    /// An instance that it holds was suspended, cancelled, ended or deleted. Its next save says which.
    Steered(Uid),
}

/// How an owner came to be retired.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Departure {
    /// It gave up its locks itself.
    Orderly,
    /// Its process died, which counts against the instances that it was running.
    Died,
}

/// A live registration. Dropping it stops the renewal of its lease, as a crash would.
#[derive(Debug)]
pub struct Owner {
    id: OwnerId,
    lease_end: watch::Receiver<Timestamp>,
    /// A renewal seems longer than this only if the clock has stepped back since.
    max_lease: Duration,
    clock: Clock,
}

impl Owner {
    /// An owner whose lease ends at the latest time sent on the channel, or when the sender goes.
    pub fn new(id: OwnerId, lease_end: watch::Receiver<Timestamp>, clock: Clock) -> Self {
        let max_lease = lease_end.borrow().since(clock.now()).saturating_add(crate::MAX_CLOCK_SKEW);
        Self { id, lease_end, max_lease, clock }
    }

    /// Sets the lease's full duration, which [`Owner::new`] underestimates if the registration's commit was slow.
    pub(crate) fn with_lease(self, lease: Duration) -> Self {
        Self { max_lease: lease.saturating_add(crate::MAX_CLOCK_SKEW), ..self }
    }

    /// Its id.
    pub fn id(&self) -> OwnerId {
        self.id
    }

    /// Waits until the lease is lost. It needs no answer from the database, so it is on time when that is away.
    pub async fn lapsed(&self) {
        let mut lease_end = self.lease_end.clone();
        loop {
            let end = *lease_end.borrow_and_update();
            tokio::select! {
                biased;
                renewed = lease_end.changed() => if renewed.is_err() { return },
                () = self.wait_for_expiry(end) => return,
            }
        }
    }

    /// Monotonic time counts too, because others shorten a lease that a clock step has left far in the future.
    async fn wait_for_expiry(&self, lease_end: Timestamp) {
        let clock = &self.clock;
        let deadline = clock.get_elapsed().saturating_add(lease_end.since(clock.now()).min(self.max_lease));
        loop {
            tokio::select! {
                biased;
                () = clock.sleep_until(lease_end) => {}
                () = clock.sleep_until_elapsed(deadline) => {}
            }
            if clock.lease_time() >= lease_end || clock.get_elapsed() >= deadline.saturating_add(clock.get_stall()) {
                return;
            }
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    }
}

/// A registered host.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct HostInfo {
    /// Its owner id.
    pub owner: OwnerId,
    /// The machine that it runs on.
    pub machine: Name,
    /// Its process.
    pub pid: u32,
    /// The workflows that it runs.
    pub offers: Vec<Offer>,
    /// The instance that it is confined to, with its descendants.
    pub only: Option<InstanceId>,
    /// Its activation type, if it is a generic host.
    pub activation: Option<Name>,
    /// When it registered.
    pub started_at: Timestamp,
    /// When its lease ends, unless it is renewed.
    pub lease_end: Timestamp,
    /// How long a renewal lasts.
    #[serde(deserialize_with = "crate::format::decode_final_field")]
    pub(crate) lease: Duration,
}

impl HostInfo {
    /// Whether it takes up any instance of this workflow.
    pub(crate) fn serves(&self, workflow: &crate::WorkflowKey) -> bool {
        self.only.is_none() && self.offers.iter().any(|offer| offer.workflow == *workflow)
    }
}

impl fmt::Display for HostInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "process {} on {} (owner {})", self.pid, self.machine, self.owner)
    }
}

/// Why an application's host does not start.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ActivationProblem {
    /// The application's site.
    pub site: Name,
    /// The application.
    pub application: Name,
    /// The machine that tried to start it.
    pub machine: Name,
    /// What went wrong.
    pub message: String,
    /// When.
    pub at: Timestamp,
}
