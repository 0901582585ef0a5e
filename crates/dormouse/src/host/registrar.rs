//! The workflows that a host runs, which may grow while it does.

use std::collections::BTreeMap;
use std::sync::Arc;

use dormouse_store::{Address, Failure, Name, Offer, Outcome, OwnerId, Payload, Store, StoreError, WorkflowKey};
use futures::FutureExt;
use parking_lot::RwLock;

use crate::engine::{Board, Entry};
use crate::{Ctx, Data, Result, Workflow};

/// Gives a host more workflows, before it starts or while it runs. It is for workflows that are data, such as files:
/// see [`Definitions`](crate::client::Definitions).
///
/// ```
/// # use dormouse::{Ctx, Host, Workflow};
/// # #[tokio::main]
/// # async fn main() -> anyhow::Result<()> {
/// # let store = dormouse::open("memory://").await?;
/// let builder = Host::builder(&store, ());
/// let registrar = builder.registrar();
/// let host = builder.start().await?;
///
/// let version = host.client().definitions().define("times", &3).await?;
/// let times = Workflow::named("times", Some(version));
/// registrar.add(times.clone(), async |_: Ctx<()>, n: u32| Ok(n * 3)).await?;
/// assert_eq!(host.client().start(times, "t-1", 14).await?.result().await?, 42);
/// # Ok(())
/// # }
/// ```
pub struct Registrar<App> {
    pub(super) store: Store,
    pub(super) app: Arc<App>,
    pub(super) roster: Arc<Roster>,
}

/// The workflows that a [`Registrar`] has added.
#[derive(Default)]
pub(super) struct Roster {
    pub(super) entries: RwLock<BTreeMap<WorkflowKey, Arc<Entry>>>,
    /// Locked while the host registers, so that nothing is added between its reading `entries` and its having an owner.
    pub(super) registration: tokio::sync::Mutex<Option<(OwnerId, Home)>>,
}

/// A host's site and application.
#[derive(Clone)]
pub(super) struct Home(pub(super) Name, pub(super) Name);

impl Home {
    pub(super) fn offer(&self, workflow: &WorkflowKey) -> Offer {
        Offer { address: Address::new(&self.0, &self.1, workflow.to_string()), workflow: workflow.clone() }
    }
}

impl<App: Send + Sync + 'static> Registrar<App> {
    /// Has the host run this version of a workflow too. It does not join the catalogue. If the version was added
    /// before, instances get the new code at their next load.
    pub async fn add<I, O, F, Fut>(&self, workflow: Workflow<I, O>, run: F) -> Result<(), StoreError>
    where
        I: Data,
        O: Data,
        F: Fn(Ctx<App>, I) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = Result<O>> + Send + 'static,
    {
        let key = workflow.key();
        self.store.limits().check_name("a workflow's name", &key.to_string())?;
        workflow.check_store(&self.store).map_err(StoreError::Invalid)?;
        let registration = self.roster.registration.lock().await;
        self.roster.entries.write().insert(key.clone(), entry(self.app.clone(), run));
        let Some((owner, home)) = &*registration else { return Ok(()) };
        match self.store.instances().add_offers(*owner, vec![home.offer(&key)]).await {
            // Its next registration has the workflow.
            Err(StoreError::LeaseLapsed) => Ok(()),
            result => result,
        }
    }

    /// Returns the host's current [`HostInfo::owner`](dormouse_store::HostInfo::owner), once it has registered.
    pub async fn get_owner(&self) -> Option<OwnerId> {
        self.roster.registration.lock().await.as_ref().map(|(owner, _)| *owner)
    }
}

impl<App> Clone for Registrar<App> {
    fn clone(&self) -> Self {
        Self { store: self.store.clone(), app: self.app.clone(), roster: self.roster.clone() }
    }
}

impl<App> std::fmt::Debug for Registrar<App> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Registrar").finish_non_exhaustive()
    }
}

/// A workflow's code, with its types erased.
pub(super) fn entry<App, I, O, F, Fut>(app: Arc<App>, run: F) -> Arc<Entry>
where
    App: Send + Sync + 'static,
    I: Data,
    O: Data,
    F: Fn(Ctx<App>, I) -> Fut + Send + Sync + 'static,
    Fut: Future<Output = Result<O>> + Send + 'static,
{
    let run = Arc::new(run);
    Arc::new(move |board: Arc<Board>, input: &Payload| {
        let input: I = input.decode().map_err(|cause| {
            format!(
                "the input is not the `{}` that workflow `{}` takes: {cause}",
                std::any::type_name::<I>(),
                board.workflow
            )
        })?;
        let (ctx, run) = (Ctx::new(app.clone(), board.clone()), run.clone());
        let workflow = async move {
            let output = match run(ctx, input).await {
                Ok(output) => Payload::new(&output, board.store.limits()),
                Err(error) => return Some(Outcome::Failed(Failure::clone(&error.0.failure))),
            };
            board.check(output, || "the workflow's output cannot be stored".into()).map(Outcome::Succeeded)
        };
        Ok(workflow.boxed())
    })
}
