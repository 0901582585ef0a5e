//! The service: a generic host that starts other hosts.

mod endpoints;
mod fleet;
mod launch;
mod output;
mod process;

use std::sync::Arc;

use dormouse::managed::register_again;
use dormouse::store::{Departure, Event, Owner, OwnerId, Registration};
use dormouse::{Store, StoreError, dispatch, secs};
use tokio::sync::{Notify, mpsc, watch};
use tokio::task::JoinHandle;
use tokio_util::sync::{CancellationToken, DropGuard};

use self::endpoints::HostEndpoints;
use self::fleet::Fleet;
use self::process::Children;
pub use self::process::{Launcher, Process};
use crate::Application;

/// A running management service. Dropping it stops its hosts in the background; [`Service::shutdown`] waits for them.
#[derive(Debug)]
pub struct Service {
    store: Store,
    applications: mpsc::Sender<Vec<Application>>,
    stop: DropGuard,
    task: JoinHandle<()>,
}

/// What the parts of a service share.
struct Shared {
    store: Store,
    launcher: Box<dyn Launcher>,
    /// The service's own registration.
    owner: watch::Sender<OwnerId>,
    endpoints: HostEndpoints,
    events: Arc<Events>,
}

#[derive(Default)]
struct Events {
    activatable: Notify,
    commands: Notify,
}

impl Service {
    /// Offers the applications' workflows in the store's catalogue, and begins to watch it. Hosts get `url`, which
    /// must name `store`, in the variable `DORMOUSE_STORE`.
    pub async fn start(store: &Store, url: &str, applications: Vec<Application>) -> Result<Self, StoreError> {
        let url = crate::config::anchor(url, &std::env::current_dir().map_err(StoreError::storage)?);
        Self::start_with(store, Children { url }, applications).await
    }

    /// [`Service::start`], with another way to run applications than as child processes.
    pub async fn start_with(
        store: &Store,
        launcher: impl Launcher,
        applications: Vec<Application>,
    ) -> Result<Self, StoreError> {
        offer(store, &applications).await?;
        let (events, endpoints) = (Arc::default(), HostEndpoints::default());
        let owner = register(store, &events).await?;
        let shared = Arc::new(Shared {
            store: store.clone(),
            launcher: Box::new(launcher),
            owner: watch::Sender::new(owner.id()),
            endpoints,
            events,
        });
        let (stop, (reloads, reloaded)) = (CancellationToken::new(), mpsc::channel(1));
        let task = tokio::spawn(run(shared, owner, applications, reloaded, stop.clone()));
        Ok(Self { store: store.clone(), applications: reloads, stop: stop.drop_guard(), task })
    }

    /// Replaces the applications. The host of one that has changed or gone stops once it holds nothing.
    pub async fn reload(&self, applications: Vec<Application>) -> Result<(), StoreError> {
        offer(&self.store, &applications).await?;
        self.applications.send(applications).await.map_err(|_| StoreError::Closed)
    }

    /// Has every host drain and stop, and waits for them.
    pub async fn shutdown(self) {
        drop(self.stop);
        if let Err(error) = self.task.await {
            tracing::error!(%error, "the service did not stop cleanly");
        }
    }
}

async fn offer(store: &Store, applications: &[Application]) -> Result<(), StoreError> {
    store.instances().offer(applications.iter().flat_map(Application::offers).collect()).await
}

async fn register(store: &Store, events: &Arc<Events>) -> Result<Owner, StoreError> {
    let events = events.clone();
    let mut registration = Registration::new(Vec::new(), move |event| match event {
        Event::HasActivatable => events.activatable.notify_one(),
        Event::HasCommands => events.commands.notify_one(),
        _ => {}
    });
    registration.activation = Some("process".into());
    store.instances().register(registration).await
}

async fn run(
    shared: Arc<Shared>,
    owner: Owner,
    applications: Vec<Application>,
    reloads: mpsc::Receiver<Vec<Application>>,
    stop: CancellationToken,
) {
    let hosts_have_stopped = CancellationToken::new();
    let fleet = async {
        Fleet::new(shared.clone()).run(applications, reloads, &stop).await;
        hosts_have_stopped.cancel();
    };
    let commands = dispatch::run(&shared.store, &shared.endpoints, &shared.events.commands, &hosts_have_stopped);
    let registration = async {
        let mut owner = owner;
        hosts_have_stopped.run_until_cancelled(stay_registered(&shared, &mut owner)).await;
        let retired = tokio::time::timeout(secs(5), shared.store.instances().retire(owner.id(), Departure::Orderly));
        if !matches!(retired.await, Ok(Ok(()))) {
            tracing::warn!("the service could not retire; its lease will lapse");
        }
    };
    tokio::join!(fleet, commands, registration);
}

async fn stay_registered(shared: &Shared, owner: &mut Owner) {
    loop {
        owner.lapsed().await;
        tracing::warn!("the service has lost its lease, and will register again");
        let Ok(again) = register_again("service", || register(&shared.store, &shared.events)).await else { return };
        *owner = again;
        shared.owner.send_replace(owner.id());
    }
}
