//! The client: starting, signalling, finding and steering instances.

mod commands;
mod definitions;
mod error;
mod handle;
mod history;
mod publish;
mod repair;
mod schedules;
mod start;
mod step_queues;

use std::sync::Arc;
use std::time::Duration;

use backon::Retryable;
pub(crate) use commands::Dispatcher;
pub use commands::{Action, Effect, Steer};
pub use definitions::Definitions;
use dormouse_store::{
    CommandError, Details, Field, Filter, Group, HostInfo, InstanceId, Payload, QueuedCommand, RequestId, Store,
    StoreError, Summary, Target,
};
pub use error::ClientError;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
pub use handle::Handle;
pub use history::HistoryEntry;
pub use publish::Publish;
pub(crate) use publish::event_methods;
pub use repair::{Fork, Resolve};
pub use schedules::Schedules;
pub use start::{SendSignal, Start};
pub use step_queues::StepQueues;

use crate::outage::back_off;
use crate::{Data, Signal, Workflow, host, secs};

/// How long a request is sent again while the store is unavailable.
const PATIENCE: Duration = secs(10);
/// The first page is small, since many callers want only the first few.
const PAGES: [usize; 2] = [100, 2000];

/// A stream of results from the store.
pub type Listing<T> = BoxStream<'static, Result<T, ClientError>>;

/// Starts, signals, finds and steers instances. It needs no host in its own process, and is cheap to clone.
///
/// Each write is durable once it returns. If the store is unavailable it is sent again for up to ten seconds, and is
/// applied once even if a reply was lost.
///
/// ```
/// # use dormouse::{Client, Ctx, Filter, Host, Result, Workflow};
/// # use futures::TryStreamExt;
/// use serde_json::{Value, json};
///
/// # #[tokio::main]
/// # async fn main() -> anyhow::Result<()> {
/// # let store = dormouse::open("memory://").await?;
/// # let double = async |_: Ctx<()>, n: u32| Ok(n * 2);
/// # let host = Host::builder(&store, ()).register(Workflow::new("double"), double).start().await?;
/// let client = Client::new(&store);
/// let untyped = Workflow::<Value, Value>::named("double", None);
/// assert_eq!(client.start(untyped, "d-1", json!(21)).attribute("tier", "gold").await?.result().await?, json!(42));
///
/// let gold: Vec<_> = client.list(Filter::default().attribute("tier=gold".parse()?)).try_collect().await?;
/// assert_eq!(gold[0].id, "d-1");
/// # Ok(())
/// # }
/// ```
#[derive(Clone)]
pub struct Client {
    store: Store,
    host: Option<Arc<host::Shared>>,
    dispatcher: Arc<commands::Dispatcher>,
}

impl Client {
    /// A client of a store.
    pub fn new(store: &Store) -> Self {
        Self { store: store.clone(), host: None, dispatcher: Arc::default() }
    }

    pub(crate) fn of_host(host: Arc<host::Shared>) -> Self {
        Self { store: host.store.clone(), dispatcher: host.dispatcher.clone(), host: Some(host) }
    }

    /// Its store.
    pub fn store(&self) -> &Store {
        &self.store
    }

    /// Starts an instance with an id of your choice. If that id exists, nothing changes and the error says so.
    pub fn start<I: Data, O: Data>(&self, workflow: Workflow<I, O>, id: impl Into<InstanceId>, input: I) -> Start<O> {
        Start::new(self.clone(), workflow, id.into(), &input)
    }

    /// A handle on an instance that was started elsewhere. The workflow only gives it its output's type.
    ///
    /// Unlike the handle from a start, it names whichever instance has that id when it is used.
    pub fn handle<I, O: Data>(&self, _workflow: Workflow<I, O>, id: impl Into<InstanceId>) -> Handle<O> {
        Handle::new(self.clone(), id.into().into(), None)
    }

    /// Sends a signal. It is kept until the workflow takes it. An unknown or completed instance is an error.
    pub fn signal<T: Data>(&self, to: impl Into<Target>, signal: Signal<T>, data: T) -> SendSignal {
        SendSignal::new(self.clone(), to.into(), signal, &data)
    }

    /// One instance in full, with why it is not moving.
    pub async fn describe(&self, instance: impl Into<Target>) -> Result<Details, ClientError> {
        let target = instance.into();
        persist(|| self.store.query().describe(target.clone())).await
    }

    /// Every matching instance, newest first. It is read a page at a time.
    pub fn list(&self, filter: Filter) -> Listing<Summary> {
        let (store, filter) = (self.store.clone(), Arc::new(filter));
        paged((None, PAGES[0]), move |(after, limit)| {
            let (store, filter) = (store.clone(), filter.clone());
            async move {
                let page = store.query().list(&filter, after, limit).await?;
                Ok((page.instances, page.next.map(|next| (Some(next), PAGES[1]))))
            }
        })
    }

    /// How many instances match.
    pub async fn count(&self, filter: &Filter) -> Result<u64, ClientError> {
        Ok(self.count_by(filter, &[]).await?.iter().map(|group| group.count).sum())
    }

    /// How many instances match, for each combination of the fields' values, largest first.
    pub async fn count_by(&self, filter: &Filter, fields: &[Field]) -> Result<Vec<Group>, ClientError> {
        persist(|| self.store.query().count(filter, fields)).await
    }

    /// The live hosts.
    pub async fn hosts(&self) -> Result<Vec<HostInfo>, ClientError> {
        persist(|| self.store.query().hosts()).await
    }

    /// The commands that wait to be carried out, oldest first.
    pub fn command_queue(&self) -> Listing<QueuedCommand> {
        let store = self.store.clone();
        paged(None, move |after| {
            let store = store.clone();
            async move {
                let page = store.control().queue(after, PAGES[1]).await?;
                let next = page.last().map(|last| Some(last.number));
                Ok((page, next))
            }
        })
    }

    /// The commands that failed every attempt.
    pub fn command_errors(&self) -> Listing<CommandError> {
        let store = self.store.clone();
        paged(None, move |after| {
            let store = store.clone();
            async move {
                let page = store.control().errors(after, PAGES[1]).await?;
                let next = page.last().map(|last| Some(last.uid));
                Ok((page, next))
            }
        })
    }

    fn request_id(&self) -> RequestId {
        RequestId::new(self.store.clock().now())
    }

    fn encode(&self, value: &impl Data) -> Result<Payload, StoreError> {
        Payload::new_deliverable(value, self.store.limits())
    }
}

impl std::fmt::Debug for Client {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Client").finish_non_exhaustive()
    }
}

/// Makes a request that is safe to repeat, until the store answers or patience runs out.
async fn persist<T, F: Future<Output = Result<T, StoreError>>>(request: impl FnMut() -> F) -> Result<T, ClientError> {
    let mut first_failure = None;
    let goes_on = |error: &StoreError| {
        error.is_transient() && first_failure.get_or_insert_with(tokio::time::Instant::now).elapsed() < PATIENCE
    };
    Ok(request.retry(back_off()).when(goes_on).await?)
}

/// Streams the items of pages. `read` gives a page, and the position of the next if there may be one.
fn paged<P, T, F>(first: P, read: impl Fn(P) -> F + Clone + Send + Sync + 'static) -> Listing<T>
where
    P: Clone + Send + Sync + 'static,
    T: Send + 'static,
    F: Future<Output = Result<(Vec<T>, Option<P>), StoreError>> + Send,
{
    let pages = stream::try_unfold(Some(first), move |position| {
        let read = read.clone();
        async move {
            let Some(position) = position else { return Ok(None) };
            let (items, next) = persist(|| read(position.clone())).await?;
            Ok::<_, ClientError>(Some((stream::iter(items).map(Ok), next)))
        }
    });
    pages.try_flatten().boxed()
}
