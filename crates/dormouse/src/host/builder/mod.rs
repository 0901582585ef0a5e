//! Building a host.

mod dry_run;
mod start;

use std::sync::Arc;
use std::time::Duration;

use dormouse_store::{InstanceId, Name, Registration, Store, WorkflowKey};

pub use self::dry_run::Incompatible;
use super::registrar::{Registrar, Roster, entry};
use crate::engine::{Entry, HandlerCode, RegisteredHandler, Registry, Run};
use crate::{Batch, Ctx, Data, Handler, Participant, Result, Retry, Sql, Step, Workflow, ctx, secs};

/// Sets up a [`Host`](crate::Host).
#[must_use = "a host does nothing until it is started"]
pub struct HostBuilder<App> {
    store: Store,
    app: Arc<App>,
    workflows: Vec<(WorkflowKey, Arc<Entry>)>,
    roster: Arc<Roster>,
    only: Option<InstanceId>,
    registry: Registry,
    schedules: Vec<crate::Schedule>,
    /// The first mistake, which `start` reports.
    mistake: Option<String>,
    site: Name,
    application: Name,
    lease: Duration,
    max_residents: usize,
    keep_for: Box<dyn Fn(&Idle) -> Duration + Send + Sync>,
}

/// An instance that has just gone idle, as [`HostBuilder::unload_policy`] sees it.
#[derive(Debug)]
#[non_exhaustive]
pub struct Idle<'a> {
    /// Its id.
    pub id: &'a InstanceId,
    /// Its workflow.
    pub workflow: &'a WorkflowKey,
    /// How soon its next timer is due, if it has one.
    pub wakes_in: Option<Duration>,
}

impl<'a> Idle<'a> {
    pub(crate) fn new(id: &'a InstanceId, workflow: &'a WorkflowKey, wakes_in: Option<Duration>) -> Self {
        Self { id, workflow, wakes_in }
    }
}

impl<App: Send + Sync + 'static> HostBuilder<App> {
    pub(super) fn new(store: Store, app: App) -> Self {
        let program = std::env::current_exe().ok().and_then(|path| Some(path.file_stem()?.to_str()?.into()));
        Self {
            store,
            app: Arc::new(app),
            workflows: Vec::new(),
            roster: Arc::default(),
            only: None,
            registry: Registry::default(),
            schedules: Vec::new(),
            mistake: None,
            site: "default".into(),
            application: program.unwrap_or_else(|| "default".into()),
            lease: Registration::LEASE,
            max_residents: 10_000,
            keep_for: Box::new(|_| secs(5)),
        }
    }

    /// Offers a workflow, with the `async fn` that runs it.
    pub fn register<I, O, F, Fut>(mut self, workflow: Workflow<I, O>, run: F) -> Self
    where
        I: Data,
        O: Data,
        F: Fn(Ctx<App>, I) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = Result<O>> + Send + 'static,
    {
        let key = workflow.key();
        if self.workflows.iter().any(|(other, _)| *other == key) {
            self.mistake.get_or_insert(format!("workflow `{key}` is registered twice; give one another version"));
        }
        self.mistake = self.mistake.or(workflow.check_store(&self.store).err());
        self.workflows.push((key, entry(self.app.clone(), run)));
        self
    }

    /// A way to give the host more workflows, now or while it runs.
    pub fn registrar(&self) -> Registrar<App> {
        Registrar { store: self.store.clone(), app: self.app.clone(), roster: self.roster.clone() }
    }

    /// Confines the host to one instance and its descendants, for a program that runs one thing and exits. It changes
    /// nothing in the catalogue, fires no schedule, and no other instance counts on it.
    pub fn only(mut self, id: impl Into<InstanceId>) -> Self {
        self.only = Some(id.into());
        self
    }

    /// Registers a compensate, abort or confirm handler. It is [retried](Self::handler_retry) like a step. If its
    /// attempts run out, or its error is permanent, the instance is suspended, and resuming goes on from this handler.
    ///
    /// ```
    /// # use dormouse::{Ctx, Error, Handler, Host, Result, Step, Workflow};
    /// const REFUND: Handler<String> = Handler::new("refund");
    ///
    /// async fn refund(_step: Step<()>, charge: String) -> Result<()> {
    ///     println!("refunding {charge}");
    ///     Ok(())
    /// }
    ///
    /// async fn order(ctx: Ctx<()>, _: ()) -> Result<()> {
    ///     ctx.step("charge", |_| async { Ok("ch_1".to_owned()) }).compensate(REFUND).await?;
    ///     Err(Error::permanent("out of stock"))
    /// }
    ///
    /// # #[tokio::main]
    /// # async fn main() -> anyhow::Result<()> {
    /// # let store = dormouse::open("memory://").await?;
    /// # const ORDER: Workflow<(), ()> = Workflow::new("order");
    /// let host = Host::builder(&store, ()).register(ORDER, order).handler(REFUND, refund).start().await?;
    /// let order = host.client().start(ORDER, "order-1", ()).await?;
    /// assert!(order.result().await.is_err());
    /// assert_eq!(order.describe().await?.waits.handlers.done, 1);
    /// # Ok(())
    /// # }
    /// ```
    pub fn handler<T, F, Fut>(self, handler: Handler<T>, run: F) -> Self
    where
        T: Data,
        F: Fn(Step<App>, T) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = Result<()>> + Send + 'static,
    {
        let (app, run) = (self.app.clone(), Arc::new(run));
        self.add_handler(
            handler,
            Box::new(move |argument| {
                argument.decode::<T>()?;
                let (argument, run) = (argument.clone(), run.clone());
                // Each attempt gets a value of its own.
                let body = move |step| {
                    let attempt = argument.decode().map(|argument| run(step, argument));
                    async { attempt?.await }
                };
                Ok(ctx::task(app.clone(), body).into())
            }),
        )
    }

    /// Registers a handler that is a [transaction](Ctx::transaction), and so takes effect exactly once.
    pub fn transaction_handler<T: Data>(
        self,
        handler: Handler<T>,
        sql: impl Fn(T) -> Sql<()> + Send + Sync + 'static,
    ) -> Self {
        let limits = self.store.limits().clone();
        self.add_handler(handler, Box::new(move |argument| Ok(Run::Sql(sql(argument.decode()?).build(&limits)).into())))
    }

    /// Sets how handlers are tried again after an error. They never fail: when the attempts run out, they suspend.
    pub fn handler_retry(mut self, retry: Retry) -> Self {
        self.registry.handler_retry = retry;
        self
    }

    /// Has each attempt of a handler wait for a slot in a queue, as [a step](ctx::StepCall::queue) can.
    pub fn handler_queue<T>(mut self, handler: Handler<T>, queue: impl Into<crate::StepQueue>) -> Self {
        self.registry.handler_queues.insert(handler.name, queue.into());
        self
    }

    /// Declares a schedule, which is [set](crate::client::Schedules::set) as the host starts. It lasts in the store
    /// until it is removed, even if later code leaves it out.
    pub fn schedule(mut self, schedule: crate::Schedule) -> Self {
        self.schedules.push(schedule);
        self
    }

    fn add_handler<T: Data>(mut self, handler: Handler<T>, code: HandlerCode) -> Self {
        let registered = RegisteredHandler { code, check_argument: |argument| argument.decode::<T>().map(drop) };
        let is_repeat = self.registry.handlers.insert(handler.name.clone(), registered).is_some();
        self.note_name("handler", &handler.name, is_repeat)
    }

    /// Registers the participant that writes the items of a [`Batch`].
    pub fn participant<P: Participant>(mut self, batch: Batch<P::Item>, participant: P) -> Self {
        let is_repeat = self.registry.participants.insert(batch.name.clone(), Box::new(participant)).is_some();
        self.note_name("participant", &batch.name, is_repeat)
    }

    fn note_name(mut self, what: &str, name: &Name, is_repeat: bool) -> Self {
        let malformed =
            self.store.limits().check_name(&format!("a {what}'s name"), name).err().map(|error| error.to_string());
        self.mistake = self.mistake.or(malformed).or(is_repeat.then(|| format!("{what} `{name}` is registered twice")));
        self
    }

    #[cfg(feature = "testing")]
    pub(crate) fn examined_by(mut self, examiner: Arc<crate::testing::Examiner>) -> Self {
        self.registry.examiner = Some(examiner);
        self
    }

    /// Names the application that instances are found under. Default: the program's file name.
    pub fn application(mut self, name: impl Into<Name>) -> Self {
        self.application = name.into();
        self
    }

    /// Names the group of applications that it belongs to. Default: `default`.
    pub fn site(mut self, name: impl Into<Name>) -> Self {
        self.site = name.into();
        self
    }

    /// Sets how long this host's instances wait for another if it goes silent. Default: 10 s.
    pub fn lease(mut self, lease: Duration) -> Self {
        self.lease = lease;
        self
    }

    /// Sets how many instances may be in memory. At the limit, idle ones are unloaded to make room, and if none is idle
    /// new work waits in the store. Default: 10,000.
    pub fn max_residents(mut self, limit: usize) -> Self {
        self.max_residents = limit.clamp(1, u32::MAX as usize >> 3);
        self
    }

    /// Sets how long an idle instance stays in memory, where it can go on without a replay. Default: 5 s.
    pub fn unload_after(self, delay: Duration) -> Self {
        self.unload_policy(move |_| delay)
    }

    /// Decides for each instance how long it stays in memory once it is idle.
    pub fn unload_policy(mut self, keep_for: impl Fn(&Idle) -> Duration + Send + Sync + 'static) -> Self {
        self.keep_for = Box::new(keep_for);
        self
    }
}
