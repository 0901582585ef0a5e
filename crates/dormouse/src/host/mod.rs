//! The host: the part of your process that runs workflows.

mod builder;
mod claims;
mod floor;
mod managed;
mod registrar;
mod session;
mod supervisor;

use std::collections::HashMap;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Weak};
use std::time::Duration;

pub use builder::{HostBuilder, Idle, Incompatible};
use dormouse_store::{InstanceId, Name, Store, StoreError, Uid, WorkflowKey};
pub(crate) use floor::{Floor, Pass};
use parking_lot::Mutex;
pub use registrar::Registrar;
pub(crate) use session::{Place, Session};
use tokio::sync::{Notify, Semaphore, oneshot, watch};
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use crate::Client;
use crate::engine::{Code, Entry, Fresh, Registry, Runner};

/// Runs the instances of the workflows that it was given. Any number of hosts can share a store.
///
/// It takes up whatever is runnable, unloads what is idle, and recovers by itself when the database comes back.
/// Dropping it stops its steps at once; [`Host::shutdown`] lets them finish.
pub struct Host {
    shared: Arc<Shared>,
    /// Carries the time that running steps are given.
    stop: oneshot::Sender<Duration>,
    supervisor: JoinHandle<()>,
}

/// What a host's tasks and its clients share.
pub(crate) struct Shared {
    pub(crate) store: Store,
    pub(crate) floor: Floor,
    /// Asks the instance that has been idle longest to make room.
    pub(crate) crowding: Notify,
    pub(crate) dispatcher: Arc<crate::client::Dispatcher>,
    /// The workflows that it was built with.
    workflows: HashMap<WorkflowKey, Arc<Entry>>,
    roster: Arc<registrar::Roster>,
    registry: Arc<Registry>,
    home: registrar::Home,
    only: Option<InstanceId>,
    lease: Duration,
    keep_for: Box<dyn Fn(&Idle) -> Duration + Send + Sync>,
    /// A permit for each instance that may yet be resident.
    room: Arc<Semaphore>,
    max_residents: usize,
    /// How many instances it has taken in.
    admitted: AtomicU64,
    /// Whether it has asked the store for work yet.
    has_claimed: std::sync::atomic::AtomicBool,
    /// The current registration, while there is one that takes new work.
    session: watch::Sender<Option<Arc<Session>>>,
    /// The latest registration, which may be draining.
    latest: Mutex<Weak<Session>>,
    /// Whether the management service dispatches its commands.
    is_managed: bool,
    /// Ends the wait in [`Host::run`].
    stop_wanted: CancellationToken,
    stopped: CancellationToken,
    unknown_patches: Mutex<Vec<(WorkflowKey, Name)>>,
    runtime: tokio::runtime::Handle,
}

impl Host {
    /// Begins to build a host. Steps get `app` from [`Step::app`](crate::Step::app).
    pub fn builder<App: Send + Sync + 'static>(store: &Store, app: App) -> HostBuilder<App> {
        HostBuilder::new(store.clone(), app)
    }

    /// A client that runs the instances which it starts in this host, if it can, and so saves a commit.
    pub fn client(&self) -> Client {
        Client::of_host(self.shared.clone())
    }

    /// The site that it is in, which under `dormouse serve` the service's configuration says.
    pub fn site(&self) -> &str {
        &self.shared.home.0
    }

    /// Its application, likewise.
    pub fn application(&self) -> &str {
        &self.shared.home.1
    }

    /// How many instances are in memory.
    pub fn residents(&self) -> usize {
        self.shared.session().map_or(0, |session| session.residents())
    }

    /// Unloads an instance once its running steps have ended, and says whether it was in memory. If it has work to
    /// do, this or another host loads it again.
    pub async fn unload(&self, id: impl Into<InstanceId>) -> Result<bool, StoreError> {
        let uid = self.shared.store.query().describe(id.into().into()).await?.summary.uid;
        let Some(mailbox) = self.shared.session().and_then(|session| session.mailbox(uid)) else { return Ok(false) };
        mailbox.unload();
        mailbox.evicted.cancelled().await;
        Ok(true)
    }

    /// Runs until the process is told to stop, and then [shuts down](Host::shutdown). That is at Ctrl-C or SIGTERM,
    /// and under `dormouse serve` also when the host has been idle for long enough or the service has gone.
    ///
    /// This is the one line that a program needs in order to be managed. It should exit when this returns.
    pub async fn run(self, grace: Duration) {
        tokio::select! {
            () = stop_signal() => {}
            () = self.shared.stop_wanted.cancelled() => {}
            () = self.shared.stopped.cancelled() => {}
        }
        self.shutdown(grace).await;
    }

    /// Stops gracefully: starts nothing new, gives running steps up to `grace` to end and be recorded, and frees
    /// every instance for other hosts. A step that is still running then is cut off, and will run again.
    pub async fn shutdown(self, grace: Duration) {
        let _ = self.stop.send(grace);
        if let Err(error) = self.supervisor.await {
            tracing::error!(%error, "the host did not stop cleanly");
        }
    }
}

impl std::fmt::Debug for Host {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Host").field("workflows", &self.shared.workflows.keys()).finish_non_exhaustive()
    }
}

/// Waits for Ctrl-C or SIGTERM. If they cannot be listened for, they keep their default effect.
pub async fn stop_signal() {
    #[cfg(unix)]
    let terminated = async {
        use tokio::signal::unix::{SignalKind, signal};
        signal(SignalKind::terminate()).ok()?.recv().await
    };
    #[cfg(not(unix))]
    let terminated = async { None };
    tokio::select! {
        Ok(()) = tokio::signal::ctrl_c() => {}
        Some(()) = terminated => {}
        else => std::future::pending().await,
    }
}

/// The replies to a start in this host: the uid once it is created, and the outcome if it ends here.
pub(crate) type Started = (oneshot::Receiver<Result<Uid, StoreError>>, oneshot::Receiver<dormouse_store::Outcome>);

impl Shared {
    fn session(&self) -> Option<Arc<Session>> {
        self.session.borrow().clone()
    }

    pub(crate) fn code(&self, workflow: &WorkflowKey) -> Option<Code> {
        let run =
            self.workflows.get(workflow).cloned().or_else(|| self.roster.entries.read().get(workflow).cloned())?;
        Some(Code { run, registry: self.registry.clone() })
    }

    fn draining_or_current(&self) -> Option<Arc<Session>> {
        self.latest.lock().upgrade()
    }

    pub(crate) fn keep_for(&self, idle: &Idle) -> Duration {
        (self.keep_for)(idle)
    }

    /// Stops claiming the instances that need this patch.
    pub(crate) fn decline(&self, workflow: WorkflowKey, patch: Name) {
        let (mut unknown, declined) = (self.unknown_patches.lock(), (workflow, patch));
        if !unknown.contains(&declined) {
            tracing::info!(workflow = %declined.0, patch = %declined.1, "leaving instances to a host that knows their patch");
            unknown.push(declined);
        }
    }

    /// Whether it was built with any version of this workflow.
    pub(crate) fn registers_workflow(&self, name: &Name) -> bool {
        self.workflows.keys().any(|key| key.name == *name)
    }

    /// Starts an instance here, if this host runs that version of its workflow and has room for it now.
    pub(crate) fn try_start(&self, request: &dormouse_store::Create, version: u32) -> Option<Started> {
        let workflow = WorkflowKey::new(&request.workflow, version);
        let code = self.code(&workflow).filter(|_| self.only.as_ref().is_none_or(|only| *only == request.id))?;
        // The test kit must see every commit, and this way the first would be part of the creation.
        #[cfg(feature = "testing")]
        if code.registry.examiner.is_some() {
            return None;
        }
        let session = self.session()?;
        let (pass, place) = (self.floor.try_enter()?, session.place(self.room.clone().try_acquire_owned().ok()?));
        let ((created, creation), (ended, end)) = (oneshot::channel(), oneshot::channel());
        let mut request = request.clone();
        request.version = Some(workflow.version);
        let fresh = Fresh { request, workflow, code, created, ended };
        self.runtime.spawn(Runner::fresh(session, place, pass, fresh));
        Some((creation, end))
    }
}
