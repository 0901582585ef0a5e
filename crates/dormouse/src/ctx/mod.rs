//! What workflow code can do, and the futures of its operations.

mod child;
mod handlers;
mod listen;
mod scope;
mod send;
mod step;
mod value;

use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Duration;

pub use child::{Child, SpawnChild};
use dormouse_store::{AttributeValue, InstanceId, Name, Received, Timestamp, Topic};
pub use handlers::Settle;
pub use listen::{Listen, ListenTimeout};
pub use scope::Scope;
pub use send::{Publish, SendSignal};
pub(crate) use step::task;
pub use step::{Step, StepCall};
pub use value::{Sleep, Value};

use crate::engine::{Board, Kind, Operation, Run};
use crate::{Batch, Data, Event, Result, Signal, Sql, Workflow};

/// A workflow's way to the outside world. Everything done through it is recorded, and is not done again.
///
/// A workflow's own code is run again from the top whenever its instance is loaded, so it must do the same given the
/// same results. Put I/O, the clock and randomness in [steps](Ctx::step), or use [`Ctx::now`] and [`Ctx::random`].
///
/// Operations are ordinary futures. They begin when they are first polled, and `join!`, `select!`, `join_all` and
/// `FuturesUnordered` all work on them.
pub struct Ctx<App> {
    app: Arc<App>,
    board: Arc<Board>,
}

impl<App> Clone for Ctx<App> {
    fn clone(&self) -> Self {
        Self::new(self.app.clone(), self.board.clone())
    }
}

impl<App> std::fmt::Debug for Ctx<App> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Ctx").field("id", &self.board.id).finish_non_exhaustive()
    }
}

impl<App> Ctx<App> {
    pub(crate) fn new(app: Arc<App>, board: Arc<Board>) -> Self {
        Self { app, board }
    }

    fn operation(&self, kind: Kind, name: impl Into<Name>) -> Operation {
        Operation::new(&self.board, kind, name.into())
    }
}

impl<App: Send + Sync + 'static> Ctx<App> {
    /// The instance's id.
    pub fn id(&self) -> &InstanceId {
        &self.board.id
    }

    /// Runs `body` and records its result. Once that is recorded, the body never runs again.
    ///
    /// An error is retried by the step's [policy](StepCall::retry). A step that a crash cuts off runs again, so pass
    /// [`Step::idempotency_key`] to whatever it calls. Dropping the future stops the body.
    ///
    /// ```
    /// # use dormouse::{Ctx, Result, Retry, secs};
    /// # struct App;
    /// # impl App { async fn charge(&self, _: u32, _: String) -> std::io::Result<String> { Ok("ch_1".into()) } }
    /// async fn pay(ctx: Ctx<App>, total: u32) -> Result<String> {
    ///     ctx.step("charge", move |step| async move { Ok(step.app().charge(total, step.idempotency_key()).await?) })
    ///         .retry(Retry::attempts(8))
    ///         .timeout(secs(30))
    ///         .await
    /// }
    /// ```
    pub fn step<T, F, Fut>(&self, name: impl Into<Name>, body: F) -> StepCall<T>
    where
        T: Data,
        F: FnMut(Step<App>) -> Fut + Send + 'static,
        Fut: Future<Output = Result<T>> + Send + 'static,
    {
        StepCall::new(self.operation(Kind::Step, name), task(self.app.clone(), body))
    }

    /// Runs your SQL in the same database transaction as the record that it ran, so it takes effect exactly once.
    ///
    /// It is retried like a step, and is rolled back if it fails, panics, or runs past its
    /// [timeout](StepCall::timeout), which is 5 s by default. The store must be on the same database as your tables.
    ///
    /// ```
    /// # use dormouse::{Ctx, Result, Sql};
    /// async fn debit(ctx: Ctx<()>, cents: i64) -> Result<i64> {
    ///     let sql = "UPDATE accounts SET cents = cents - ?1 WHERE id = 1 RETURNING cents";
    ///     ctx.transaction("debit", Sql::sqlite(move |tx| Ok(tx.query_row(sql, [cents], |row| row.get(0))?))).await
    /// }
    /// ```
    pub fn transaction<T: Data>(&self, name: impl Into<Name>, sql: Sql<T>) -> StepCall<T> {
        StepCall::new(self.operation(Kind::Transaction, name), Run::Sql(sql.build(self.board.store.limits())))
    }

    /// Queues an item for a [`Participant`](crate::Participant). It is written exactly once, at the next commit, in the
    /// same transaction as the workflow's progress.
    pub fn enqueue<T: Data>(&self, batch: Batch<T>, item: T) {
        self.board.enqueue(batch.name, &item);
    }

    /// Undoes now the latest step, transaction or scope of this name that has finished in this scope. Its handlers
    /// are then settled, whatever happens later.
    pub fn compensate(&self, name: impl Into<Name>) -> Settle {
        self.settle(name.into(), false)
    }

    /// Confirms it now, so that it is no longer undone if the workflow fails.
    pub fn confirm(&self, name: impl Into<Name>) -> Settle {
        self.settle(name.into(), true)
    }

    fn settle(&self, target: Name, confirms: bool) -> Settle {
        Settle { operation: self.operation(Kind::Settle, &target), target, confirms }
    }

    /// Waits for a span of time, which may be months. The instance is unloaded meanwhile.
    pub fn sleep(&self, span: Duration) -> Sleep {
        Sleep::new(self.operation(Kind::Sleep, "sleep"), value::End::After(span))
    }

    /// Waits until a time on the store's clock. One in the past is over at once.
    pub fn sleep_until(&self, time: impl Into<Timestamp>) -> Sleep {
        Sleep::new(self.operation(Kind::Sleep, "sleep"), value::End::At(time.into()))
    }

    /// Waits for the next signal of a name. One that came earlier has been kept.
    ///
    /// A signal whose data is not a `T` is passed over and stays unread, and `dormouse show` says why.
    pub fn signal<T: Data>(&self, signal: Signal<T>) -> Listen<T> {
        Listen::new(self.operation(Kind::Signal, &signal.name), vec![Topic::Signal(signal.name)], false)
    }

    /// Waits for the next event that is [published](crate::Client::publish) under a name and a correlation key. One
    /// that came earlier and is still kept counts. The instance gets each event once, in order.
    pub fn event<T: Data>(&self, event: Event<T>, key: impl Into<Name>) -> Listen<T> {
        Listen::new(self.operation(Kind::Event, &event.name), vec![Topic::event(event.name, key)], false)
    }

    /// Waits for the next signal or event of any of these topics, and gives it with its name, key and source. `name`
    /// is the wait's own.
    ///
    /// ```
    /// # use dormouse::{Ctx, Received, Result, Topic};
    /// async fn large_payment(ctx: Ctx<()>, _: ()) -> Result<Received<u64>> {
    ///     ctx.listen("payment", [Topic::event_with_any_key("paid"), Topic::signal("paid-by-hand")])
    ///         .filter(|paid: &Received<u64>| paid.data >= 10_000)
    ///         .await
    /// }
    /// ```
    pub fn listen<T: Data>(
        &self,
        name: impl Into<Name>,
        topics: impl IntoIterator<Item = Topic>,
    ) -> Listen<Received<T>> {
        Listen::new(self.operation(Kind::Listen, name), topics.into_iter().collect(), true)
    }

    /// Publishes an event, exactly once, as [`Client::publish`](crate::Client::publish) does.
    pub fn publish<T: Data>(&self, event: Event<T>, key: impl Into<Name>, data: T) -> Publish {
        Publish::new(self.operation(Kind::Publish, &event.name), event.name, key.into(), &data)
    }

    /// Sends a signal to another instance, exactly once. If that one is unknown or has ended, the signal is noted in
    /// this one's history and the workflow goes on.
    pub fn send<T: Data>(&self, to: impl Into<InstanceId>, signal: Signal<T>, data: T) -> SendSignal {
        SendSignal::new(self.operation(Kind::Send, &signal.name), to.into(), signal.name, &data)
    }

    /// Starts a child workflow, exactly once, and waits for its result. Dropping the future cancels the child.
    ///
    /// ```
    /// # use dormouse::{Ctx, Result, Workflow};
    /// const SHIP: Workflow<String, u32> = Workflow::new("ship");
    ///
    /// async fn ship_all(ctx: Ctx<()>, parcels: Vec<String>) -> Result<Vec<u32>> {
    ///     futures::future::try_join_all(parcels.into_iter().map(|parcel| ctx.child(SHIP, parcel))).await
    /// }
    /// ```
    pub fn child<I: Data, O: Data>(&self, workflow: Workflow<I, O>, input: I) -> Child<O> {
        Child::new(self.operation(Kind::Child, &workflow.name), workflow.key(), &input)
    }

    /// Runs part of a workflow whose operations are forgotten once it ends. Only its result is kept, so loading the
    /// instance later costs nothing for them, and their code may change.
    ///
    /// The body is not run at all when the result is already known, so it must affect nothing but its result.
    pub fn scope<T, F, Fut>(&self, name: impl Into<Name>, body: F) -> Scope<T>
    where
        T: Data,
        F: Fn(Self) -> Fut + Send + 'static,
        Fut: Future<Output = Result<T>> + Send + 'static,
    {
        let round = move |ctx, ()| {
            let body = body(ctx);
            async move { body.await.map(ControlFlow::Break) }
        };
        Scope::new(self.operation(Kind::Scope, name), self.clone(), (), round)
    }

    /// A loop of any length. Each round is a [scope](Ctx::scope) that gets the value which the last one continued
    /// with, and that value is all that is kept.
    ///
    /// ```
    /// # use dormouse::{Ctx, Result, days};
    /// use std::ops::ControlFlow::{Break, Continue};
    ///
    /// async fn subscription(ctx: Ctx<()>, months: u32) -> Result<u32> {
    ///     ctx.repeat("month", 0, move |ctx, billed: u32| async move {
    ///         if billed == months {
    ///             return Ok(Break(billed));
    ///         }
    ///         ctx.step("bill", |_| async { Ok(()) }).await?;
    ///         ctx.sleep(days(30)).await?;
    ///         Ok(Continue(billed + 1))
    ///     })
    ///     .await
    /// }
    /// ```
    pub fn repeat<S, T, F, Fut>(&self, name: impl Into<Name>, first: S, round: F) -> Scope<T>
    where
        S: Data,
        T: Data,
        F: Fn(Self, S) -> Fut + Send + 'static,
        Fut: Future<Output = Result<ControlFlow<T, S>>> + Send + 'static,
    {
        Scope::new(self.operation(Kind::Repeat, name), self.clone(), first, round)
    }

    /// The time on the store's clock. A replay gets the same one.
    pub fn now(&self) -> Value<Timestamp> {
        Value::new(self.operation(Kind::Now, "now"), self.board.store.clock().now())
    }

    /// A random number, which is not fit for secrets. A replay gets the same one.
    pub fn random(&self) -> Value<u64> {
        Value::new(self.operation(Kind::Random, "random"), fastrand::u64(..))
    }

    /// Guards a change to the code: `false` for an instance that went past this point before the change, and `true`
    /// for all others. The answer is stored, and holds for the scope that asks and the scopes inside it.
    ///
    /// A host whose code lacks the call leaves the instances that got `true` to a newer host.
    ///
    /// ```
    /// # use dormouse::{Ctx, Result};
    /// async fn order(ctx: Ctx<()>, _: ()) -> Result<()> {
    ///     if ctx.patch("fraud-check") {
    ///         ctx.step("check", |_| async { Ok(()) }).await?;
    ///     }
    ///     ctx.step("charge", |_| async { Ok(()) }).await
    /// }
    /// ```
    pub fn patch(&self, name: impl Into<Name>) -> bool {
        self.board.patch(name.into())
    }

    /// Sets an attribute that the instance can be found by. It is saved with the next commit.
    pub fn set_attribute(&self, name: impl Into<Name>, value: impl Into<AttributeValue>) {
        self.board.set_attribute(name.into(), Some(value.into()));
    }

    /// Removes an attribute.
    pub fn remove_attribute(&self, name: impl Into<Name>) {
        self.board.set_attribute(name.into(), None);
    }

    /// Whether the code is going over old ground. `tracing` is silent then; use this to silence anything else, and
    /// never to decide what the workflow does.
    pub fn is_replaying(&self) -> bool {
        self.board.is_replaying()
    }
}
