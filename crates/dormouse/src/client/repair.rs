//! Repairing instances: answering a step by hand, and starting again from one.

use backon::Retryable;
use dormouse_store::{
    self as store, InstanceId, Name, Payload, RecordBody, Repair, Repaired, Status, StoreError, Target,
};
use futures::FutureExt;
use futures::future::BoxFuture;

use super::{Client, ClientError, PATIENCE, back_off, persist};
use crate::engine::{Ledger, Past, Stuck};
use crate::{Data, Error};

impl Client {
    /// Answers the step at which an instance is suspended, and resumes it. The step does not run again.
    ///
    /// A value counts as the step's own result, so its handlers are opened. An error reaches the workflow as a
    /// permanent one. A handler that keeps failing is marked as done with any value.
    ///
    /// ```
    /// # use dormouse::{Ctx, Error, Host, Retry, Workflow};
    /// # #[tokio::main]
    /// # async fn main() -> anyhow::Result<()> {
    /// # const ORDER: Workflow<(), String> = Workflow::new("order");
    /// # let down = async |ctx: Ctx<()>, ()| ctx.step("charge", async |_| Err(Error::new("503"))).retry(Retry::attempts(1)).await;
    /// # let host = Host::builder(&dormouse::open("memory://").await?, ()).register(ORDER, down).start().await?;
    /// # let client = host.client();
    /// let order = client.start(ORDER, "order-17", ()).await?;
    /// assert!(order.result().await.is_err());
    /// client.resolve(&order, Ok("ch_81".to_owned())).reason("charged by hand").await?;
    /// assert_eq!(order.result().await?, "ch_81");
    /// # Ok(())
    /// # }
    /// ```
    pub fn resolve<T: Data>(&self, instance: impl Into<Target>, result: Result<T, Error>) -> Resolve {
        let result = result.map_or_else(|error| Ok(Err(error)), |value| self.encode(&value).map(Ok));
        Resolve { client: self.clone(), target: instance.into(), result, step: None, repair: Repair::default() }
    }

    /// Starts the instance `id` from the records of one that failed, or was cancelled or terminated. It runs `step`
    /// and all that follows again, and takes over the open handlers of what came before.
    ///
    /// It is refused if something that it would keep was compensated or aborted, or is no longer stored.
    ///
    /// ```
    /// # use dormouse::{Ctx, Error, Host, Workflow};
    /// # use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
    /// # #[tokio::main]
    /// # async fn main() -> anyhow::Result<()> {
    /// # const ORDER: Workflow<(), ()> = Workflow::new("order");
    /// # let order = async |ctx: Ctx<AtomicBool>, ()| {
    /// #     ctx.step("ship", async |step| step.app().swap(true, SeqCst).then_some(()).ok_or(Error::permanent("no van"))).await
    /// # };
    /// # let host = Host::builder(&dormouse::open("memory://").await?, AtomicBool::new(false)).register(ORDER, order).start().await?;
    /// # let client = host.client();
    /// assert!(client.start(ORDER, "order-17", ()).await?.result().await.is_err());
    /// client.fork("order-17", "ship", "order-17b").reason("the van is back").await?;
    /// client.handle(ORDER, "order-17b").result().await?;
    /// # Ok(())
    /// # }
    /// ```
    pub fn fork(&self, instance: impl Into<Target>, step: impl Into<Name>, id: impl Into<InstanceId>) -> Fork {
        let repair = Repair { step: step.into(), ..Repair::default() };
        Fork { client: self.clone(), source: instance.into(), id: id.into(), repair }
    }
}

macro_rules! signed {
    ($request:ident -> $reply:ty) => {
        impl $request {
            /// Gives the reason, for the history.
            pub fn reason(mut self, reason: impl Into<String>) -> Self {
                self.repair.reason = Some(reason.into());
                self
            }

            /// Says who sent it, for the history.
            pub fn sender(mut self, sender: impl Into<String>) -> Self {
                self.repair.sender = Some(sender.into());
                self
            }
        }

        impl IntoFuture for $request {
            type Output = Result<$reply, ClientError>;
            type IntoFuture = BoxFuture<'static, Self::Output>;

            fn into_future(self) -> Self::IntoFuture {
                let until_applied = async move {
                    loop {
                        if let Some(reply) = self.attempt().await? {
                            return Ok(reply);
                        }
                    }
                };
                until_applied.boxed()
            }
        }
    };
}

signed!(Resolve -> Name);
signed!(Fork -> ());

/// An answer to a step, from [`Client::resolve`]. Awaiting it records the answer, and gives the step's name.
#[must_use = "a step is not resolved until this is awaited"]
pub struct Resolve {
    client: Client,
    target: Target,
    result: Result<Result<Payload, Error>, StoreError>,
    step: Option<Name>,
    repair: Repair,
}

impl Resolve {
    /// Says which step is meant. By default it is the one that suspended the instance, or the only unfinished one.
    pub fn step(mut self, name: impl Into<Name>) -> Self {
        self.step = Some(name.into());
        self
    }

    /// `None` if the instance changed meanwhile.
    async fn attempt(&self) -> Result<Option<Name>, ClientError> {
        let (client, result) = (&self.client, self.result.clone()?);
        let refusal = |cause| ClientError::CannotRepair { id: self.target.id.clone(), command: "resolve", cause };
        let details = client.describe(self.target.clone()).await?;
        let (target, status) = (Target::from(&details.summary), details.summary.status);
        if status != Status::Suspended {
            let advice = if status.is_completed() { "" } else { "; suspend it first" };
            return Err(refusal(format!("it is {status}, and not suspended{advice}")));
        }
        let contents = persist(|| client.store.query().peek(target.clone())).await?;
        let blamed = details.failure.and_then(|failure| failure.step);
        let stuck = Stuck::find(Ledger::load(&contents)?, self.step.as_ref(), blamed.as_ref()).map_err(refusal)?;
        let (step, mut debts) = (stuck.name().clone(), Vec::new());
        if let Some(places) = stuck.debts() {
            if result.is_err() {
                return Err(refusal(format!(
                    "`{step}` is a handler, whose error nobody could catch; do its work by hand, and give it a result"
                )));
            }
            debts = persist(|| client.store.instances().load_scopes(details.summary.uid, places.clone())).await?;
        }
        let edit = stuck.answer(result, debts.first(), client.store.clock().now())?;
        let repair = Repair { step: step.clone(), ..self.repair.clone() };
        let request = store::Resolve { request: client.request_id(), target, seen: contents.end, repair, edit };

        // A host lets go of a suspended instance as soon as its running steps have ended.
        let began = tokio::time::Instant::now();
        let is_draining = |error: &StoreError| matches!(error, StoreError::Held { .. }) && began.elapsed() < PATIENCE;
        let send = || (|| client.store.control().resolve(request.clone())).retry(back_off()).when(is_draining);
        match persist(send).await {
            Err(ClientError::Store(StoreError::Held { holder, .. })) => {
                Err(refusal(format!("{holder} is still running some of its steps; try again when they have ended")))
            }
            sent => Ok((sent? == Repaired::Done).then_some(step)),
        }
    }
}

/// A fork, from [`Client::fork`]. Awaiting it creates the new instance.
#[must_use = "an instance is not forked until this is awaited"]
pub struct Fork {
    client: Client,
    source: Target,
    id: InstanceId,
    repair: Repair,
}

impl Fork {
    /// `None` if the source changed meanwhile, as it does when it is forked.
    async fn attempt(&self) -> Result<Option<()>, ClientError> {
        let (client, step) = (&self.client, &self.repair.step);
        let refusal = |cause| ClientError::CannotRepair { id: self.source.id.clone(), command: "fork", cause };
        let summary = client.describe(self.source.clone()).await?.summary;
        match summary.status {
            Status::Failed | Status::Cancelled | Status::Terminated => {}
            Status::Succeeded => return Err(refusal("it has succeeded".into())),
            status => {
                return Err(refusal(format!("it is {status}, and would run beside its fork; terminate it first")));
            }
        }
        let (source, mut past, mut seen) = (Target::from(&summary), Past::default(), 0);
        while let page @ [first, ..] = &persist(|| client.store.query().history(source.clone(), seen)).await?[..] {
            if first.number != seen || page.windows(2).any(|pair| pair[0].number + 1 != pair[1].number) {
                return Err(refusal(format!(
                    "some of the records that a fork from `{step}` would keep are no longer stored"
                )));
            }
            seen += page.len() as u64;
            for record in page {
                if let RecordBody::Runtime(bytes) = &record.body {
                    past.add(record.at, bytes)?;
                }
            }
        }
        let mut places = Some(Past::DEBTS);
        while let Some(rest) = places {
            let page = persist(|| client.store.instances().load_scopes(summary.uid, rest.clone())).await?;
            page.iter().try_for_each(|(place, debt)| past.add_stored(*place, debt))?;
            places = page.last().and_then(|(last, _)| Some(last.checked_add(1)?..=*rest.end()));
        }
        let [kept, given_up] = past.fork(step, summary.uid, &self.id, client.store.clock().now()).map_err(refusal)?;
        let (repair, id) = (self.repair.clone(), self.id.clone());
        let request = store::Fork { request: client.request_id(), source, seen, repair, id, kept, given_up };
        Ok((persist(|| client.store.control().fork(request.clone())).await? == Repaired::Done).then_some(()))
    }
}
