//! Steering instances, one or many.

use std::sync::Arc;

use dormouse_store::{
    AttemptError, Command, CommandKind, CommandOutcome, FetchedCommand, OwnerId, Precondition, StoreError, Target,
    Ticket, async_trait,
};
use futures::future::BoxFuture;
use futures::{FutureExt, Stream, StreamExt, TryFutureExt};
use tokio::sync::{Mutex, Notify};
use tokio_util::sync::CancellationToken;

use super::{Client, ClientError, persist};
use crate::dispatch::{self, Endpoints};
use crate::millis;

/// Instances of a bulk command that are under way at once.
const BULK_WINDOW: usize = 256;

/// What can be done to an instance.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Action {
    /// Queues a command, and waits for its outcome.
    Command(Command),
    /// Only queues a command. A host or the management service carries it out.
    Queue(Command),
    /// Deletes the instance.
    Delete,
}

/// What came of a command that was not refused.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Effect {
    /// It took effect, or was queued if only that was asked.
    Done,
    /// It was a resume, and the instance was not suspended.
    NothingToDo,
}

/// A command for one instance. Awaiting it waits until it has taken effect, which needs no running host.
#[must_use = "a command is not sent until this is awaited"]
pub struct Steer {
    client: Client,
    target: Target,
    command: Command,
}

impl Steer {
    /// Gives the reason, which `show` and `history` repeat.
    pub fn reason(mut self, reason: impl Into<String>) -> Self {
        self.command = self.command.reason(reason);
        self
    }

    /// Says who sent it, for the history.
    pub fn sender(mut self, sender: impl Into<String>) -> Self {
        self.command.sender = Some(sender.into());
        self
    }

    /// Only queues the command. A host or the management service carries it out.
    pub async fn queue(self) -> Result<(), ClientError> {
        self.client.send(&self.target, &self.command, None).await.map(drop)
    }
}

impl IntoFuture for Steer {
    type Output = Result<Effect, ClientError>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        async move {
            let effect = self.client.dispatching(self.client.command(&self.target, &self.command, None)).await??;
            Ok(effect.expect("only a precondition skips a command"))
        }
        .boxed()
    }
}

impl Client {
    /// Suspends an instance: its running steps end and are recorded, and nothing else starts until it is resumed.
    pub fn suspend(&self, instance: impl Into<Target>) -> Steer {
        self.steer(instance.into(), CommandKind::Suspend)
    }

    /// Lets a suspended instance go on. A step that had run out of attempts gets a fresh budget.
    pub fn resume(&self, instance: impl Into<Target>) -> Steer {
        self.steer(instance.into(), CommandKind::Resume)
    }

    /// Cancels an instance and its children. It is stored at once; the instance ends when its host has told its
    /// running steps and they and its children have ended.
    pub fn cancel(&self, instance: impl Into<Target>) -> Steer {
        self.steer(instance.into(), CommandKind::Cancel)
    }

    /// Ends an instance and its children at once. It works when their code is broken or gone.
    pub fn terminate(&self, instance: impl Into<Target>) -> Steer {
        self.steer(instance.into(), CommandKind::Terminate)
    }

    /// Deletes an instance at once, with its history. Its children go on.
    pub async fn delete(&self, instance: impl Into<Target>) -> Result<(), ClientError> {
        self.delete_if_matching(instance.into(), None).await.map(drop)
    }

    /// Returns whether the instance was deleted, which it is unless it fails `precondition`.
    async fn delete_if_matching(
        &self,
        mut target: Target,
        precondition: Option<&Arc<Precondition>>,
    ) -> Result<bool, ClientError> {
        let mut was_sent = false;
        if target.uid.is_none() {
            // Sent again after a lost reply, it must not reach a new instance with this id.
            let filter = crate::Filter::default().ids([&target.id]);
            self.store.limits().check_name("the instance's id", &target.id)?;
            let found = persist(|| self.store.query().list(&filter, None, 1)).await?.instances.pop();
            target.uid = Some(found.ok_or_else(|| StoreError::NotFound(target.id.clone()))?.uid);
        }
        let delete = || {
            // If a reply was lost, the first request may be why there is no such instance.
            let is_repeat = std::mem::replace(&mut was_sent, true);
            let control = self.store.control();
            let deletion = match precondition {
                Some(precondition) => control.delete_if_matching(target.clone(), precondition.clone()),
                None => control.delete(target.clone()).map_ok(|()| true).boxed(),
            };
            deletion.map(move |result| match result {
                Err(StoreError::NotFound(_)) if is_repeat => Ok(true),
                result => result,
            })
        };
        persist(delete).await
    }

    /// Does one thing to many instances, some hundreds at a time. It goes on past refusals, and calls `report` with
    /// each instance's result as it comes. For instances that a filter has found, see [`Client::steer_all_matching`].
    pub async fn steer_all<E: From<ClientError>>(
        &self,
        action: &Action,
        instances: impl Stream<Item = Result<Target, E>>,
        mut report: impl FnMut(Target, Result<Effect, ClientError>),
    ) -> Result<(), E> {
        let report = |target, result: Result<Option<Effect>, _>| {
            report(target, result.map(|effect| effect.expect("only a precondition skips a command")))
        };
        self.apply_action(action, None, instances, report).await
    }

    /// Like [`Client::steer_all`], but skips each instance that does not satisfy `precondition` in the commit that
    /// would change it, even if the command stays queued for a long time. `report` then gets `Ok(None)`, as it does
    /// for an instance that no longer exists.
    ///
    /// ```
    /// # use dormouse::{Client, Filter, Status};
    /// # use dormouse::client::Action;
    /// # use dormouse::store::{CommandKind, Target};
    /// # use futures::TryStreamExt;
    /// # #[tokio::main]
    /// # async fn main() -> anyhow::Result<()> {
    /// # let client = Client::new(&dormouse::open("memory://").await?);
    /// let filter = Filter::default().status([Status::Suspended]);
    /// let targets = client.list(filter.clone()).map_ok(|summary| Target::from(&summary));
    /// let resume = Action::Command(CommandKind::Resume.into());
    /// let report = |target: Target, result| println!("{}: {result:?}", target.id);
    /// client.steer_all_matching(&resume, (&filter).into(), targets, report).await?;
    /// # Ok(())
    /// # }
    /// ```
    pub async fn steer_all_matching<E: From<ClientError>>(
        &self,
        action: &Action,
        precondition: Precondition,
        instances: impl Stream<Item = Result<Target, E>>,
        mut report: impl FnMut(Target, Result<Option<Effect>, ClientError>),
    ) -> Result<(), E> {
        let report = |target, result| match result {
            Err(ClientError::Store(StoreError::NotFound(_))) => report(target, Ok(None)),
            result => report(target, result),
        };
        self.apply_action(action, Some(&Arc::new(precondition)), instances, report).await
    }

    async fn apply_action<E: From<ClientError>>(
        &self,
        action: &Action,
        precondition: Option<&Arc<Precondition>>,
        instances: impl Stream<Item = Result<Target, E>>,
        mut report: impl FnMut(Target, Result<Option<Effect>, ClientError>),
    ) -> Result<(), E> {
        // If the listing fails, what is under way is still finished and reported.
        let mut failure = None;
        let instances =
            instances.scan((), |(), instance| std::future::ready(instance.map_err(|error| failure = Some(error)).ok()));
        let one = async |target: Target| {
            let result = match action {
                Action::Command(command) => self.command(&target, command, precondition).await,
                Action::Queue(command) => {
                    self.send(&target, command, precondition).await.map(|ticket| ticket.map(|_| Effect::Done))
                }
                Action::Delete => self
                    .delete_if_matching(target.clone(), precondition)
                    .await
                    .map(|is_deleted| is_deleted.then_some(Effect::Done)),
            };
            (target, result)
        };
        let all = instances.map(one).buffer_unordered(BULK_WINDOW).for_each(|(target, result)| {
            report(target, result);
            std::future::ready(())
        });
        match action {
            Action::Command(_) => self.dispatching(all).await?,
            Action::Queue(_) | Action::Delete => all.await,
        }
        failure.map_or(Ok(()), Err)
    }

    fn steer(&self, target: Target, kind: CommandKind) -> Steer {
        Steer { client: self.clone(), target, command: kind.into() }
    }

    /// Returns `None` if the instance fails `precondition`.
    async fn send(
        &self,
        target: &Target,
        command: &Command,
        precondition: Option<&Arc<Precondition>>,
    ) -> Result<Option<Ticket>, ClientError> {
        let (request, control) = (self.request_id(), self.store.control());
        persist(|| match precondition {
            Some(precondition) => {
                control.send_if_matching(request, target.clone(), command.clone(), precondition.clone())
            }
            None => control.send(request, target.clone(), command.clone()).map_ok(Some).boxed(),
        })
        .await
    }

    /// Returns `None` if the instance fails `precondition`.
    async fn command(
        &self,
        target: &Target,
        command: &Command,
        precondition: Option<&Arc<Precondition>>,
    ) -> Result<Option<Effect>, ClientError> {
        let Some(ticket) = self.send(target, command, precondition).await? else { return Ok(None) };
        self.dispatcher.wake.notify_one();
        let (id, command) = (target.id.clone(), command.kind);
        match persist(|| self.store.control().outcome(&ticket)).await? {
            CommandOutcome::Done => Ok(Some(Effect::Done)),
            CommandOutcome::NothingToDo => Ok(Some(Effect::NothingToDo)),
            CommandOutcome::NoLongerMatches => Ok(None),
            CommandOutcome::Replaced => Err(ClientError::CommandReplaced { id, command }),
            CommandOutcome::Failed(cause) => Err(ClientError::CommandFailed { id, command, cause }),
        }
    }

    /// Awaits `commands`, and meanwhile carries out those whose instances nobody holds.
    async fn dispatching<T>(&self, commands: impl Future<Output = T>) -> Result<T, ClientError> {
        let stop = CancellationToken::new();
        let stop_on_drop = stop.clone().drop_guard();
        let (store, dispatcher) = (self.store.clone(), self.dispatcher.clone());
        // A task of its own, so that a caller who gives up leaves no command locked.
        let task = tokio::spawn(async move {
            let Some(_turn) = stop.run_until_cancelled(dispatcher.turn.lock()).await else { return };
            tokio::select! {
                biased;
                () = dispatch::run(&store, &*dispatcher, &dispatcher.wake, &stop) => {}
                () = dispatcher.poll() => {}
            }
        });
        let result = commands.await;
        drop(stop_on_drop);
        task.await.map_err(StoreError::storage)?;
        while persist(|| self.store.control().cascade()).await? {}
        Ok(result)
    }
}

/// The dispatcher that a client's callers take turns to run.
#[derive(Default)]
pub(crate) struct Dispatcher {
    turn: Mutex<()>,
    wake: Notify,
}

impl Dispatcher {
    /// A client gets no events, and a holder may let go or die at any time.
    async fn poll(&self) {
        loop {
            tokio::time::sleep(millis(50)).await;
            self.wake.notify_one();
        }
    }
}

#[async_trait]
impl Endpoints for Dispatcher {
    fn reachable(&self) -> Vec<OwnerId> {
        Vec::new()
    }

    async fn call(&self, _: &FetchedCommand) -> Result<(), AttemptError> {
        Err(AttemptError::new("unreachable", "a client can reach no host"))
    }
}
