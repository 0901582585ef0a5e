//! Starting the host that has been built.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use dormouse_store::{Offer, ScheduleChange, Store, StoreError};
use futures::future::{OptionFuture, try_join_all};
use tokio::sync::{Semaphore, oneshot};

use super::HostBuilder;
use crate::host::managed::Manager;
use crate::host::registrar::Home;
use crate::host::{Floor, Session, Shared, supervisor};
use crate::managed::{Socket, Terms};
use crate::{Host, Schedule};

impl<App: Send + Sync + 'static> HostBuilder<App> {
    /// Registers with the store, and begins to run instances on the current Tokio runtime.
    ///
    /// In a process that `dormouse serve` started, the service's configuration names the site and the application.
    pub async fn start(self) -> Result<Host, StoreError> {
        self.start_over(None).await
    }

    /// Starts a host for the management service at the other end of `socket`. Only a service with a launcher of its own
    /// needs this: under `dormouse serve`, [`start`](Self::start) finds the socket.
    pub async fn start_managed(self, socket: impl Socket + 'static) -> Result<Host, StoreError> {
        self.start_over(Some(Box::new(socket))).await
    }

    async fn start_over(mut self, socket: Option<Box<dyn Socket>>) -> Result<Host, StoreError> {
        if let Some(mistake) = self.mistake {
            return Err(StoreError::Invalid(mistake));
        }
        let manager = match socket {
            Some(socket) => Some(Manager::over(socket, &self.store).await?),
            None => Manager::connect(&self.store).await?,
        };
        if let Some(Terms { site, application, idle, .. }) = manager.as_ref().map(|manager| manager.terms.clone()) {
            (self.site, self.application) = (site, application);
            // Or idle instances would keep the process alive for longer than its configuration says.
            let keep_for = self.keep_for;
            self.keep_for = Box::new(move |instance| keep_for(instance).min(idle.unwrap_or(Duration::MAX)));
        }
        let home = Home(self.site, self.application);
        if !self.schedules.is_empty() {
            let offers = self.workflows.iter().map(|(key, _)| home.offer(key)).collect();
            set_schedules(&self.store, self.schedules, offers).await?;
        }
        let shared = Arc::new(Shared {
            store: self.store,
            floor: Floor::default(),
            crowding: Default::default(),
            dispatcher: Arc::default(),
            workflows: self.workflows.into_iter().collect(),
            roster: self.roster,
            registry: Arc::new(self.registry),
            home,
            only: self.only,
            lease: self.lease,
            keep_for: self.keep_for,
            room: Arc::new(Semaphore::new(self.max_residents)),
            max_residents: self.max_residents,
            admitted: Default::default(),
            has_claimed: Default::default(),
            session: Default::default(),
            latest: Default::default(),
            is_managed: manager.is_some(),
            stop_wanted: Default::default(),
            stopped: Default::default(),
            unknown_patches: Default::default(),
            runtime: tokio::runtime::Handle::current(),
        });
        let registered = Session::register(&shared).await?;
        let (stop, stopping) = oneshot::channel();
        let host = shared.clone();
        let supervisor = tokio::spawn(async move {
            let link = OptionFuture::from(manager.map(|manager| manager.serve(host.clone())));
            let supervise = async {
                supervisor::run(host.clone(), registered, stopping).await;
                host.stopped.cancel();
            };
            tokio::join!(link, supervise);
        });
        Ok(Host { shared, stop, supervisor })
    }
}

async fn set_schedules(store: &Store, schedules: Vec<Schedule>, offers: Vec<Offer>) -> Result<(), StoreError> {
    let specs = schedules.into_iter().map(|schedule| schedule.into_spec(store.limits()));
    let (specs, mut names) = (specs.collect::<Result<Vec<_>, _>>()?, HashSet::new());
    // One would be lost, and the other's next firing put off at every start.
    if let Some(repeat) = specs.iter().map(|spec| &spec.name).find(|name| !names.insert(*name)) {
        return Err(StoreError::Invalid(format!("schedule `{repeat}` is declared twice; give one another name")));
    }
    // A schedule can only start what is in the catalogue.
    store.instances().offer(offers).await?;
    let set = async |spec| match store.control().change_schedule(ScheduleChange::Set(Box::new(spec))).await {
        // It may have been paused, so it is not replaced. The host's other work does not depend on it.
        Err(error @ (StoreError::Damaged(_) | StoreError::NewerFormat(_))) => {
            tracing::error!(%error, "a declared schedule is left as it is stored");
            Ok(())
        }
        result => result.map(drop),
    };
    try_join_all(specs.into_iter().map(set)).await.map(drop)
}
