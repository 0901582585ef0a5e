//! Publishing events.

use std::time::Duration;

use dormouse_store::{Name, NewEvent, StoreError};
use futures::future::BoxFuture;

use super::{Client, ClientError, persist};
use crate::{Data, Event};

impl Client {
    /// Publishes an event under a correlation key. It reaches every instance that [waits](crate::Ctx::event) for that
    /// name and key, and is kept for a day for those that have yet to ask. Each instance gets it once.
    ///
    /// ```
    /// # use dormouse::{Ctx, Event, Host, Result, Workflow};
    /// const PAID: Event<u64> = Event::new("paid");
    ///
    /// async fn order(ctx: Ctx<()>, reference: String) -> Result<u64> {
    ///     ctx.event(PAID, reference).await
    /// }
    ///
    /// # #[tokio::main]
    /// # async fn main() -> anyhow::Result<()> {
    /// # const ORDER: Workflow<String, u64> = Workflow::new("order");
    /// # let host = Host::builder(&dormouse::open("memory://").await?, ()).register(ORDER, order).start().await?;
    /// # let client = host.client();
    /// client.publish(PAID, "ref-9", 1200).source("psp").await?; // the webhook is early
    /// assert_eq!(client.start(ORDER, "order-17", "ref-9".into()).await?.result().await?, 1200);
    /// # Ok(())
    /// # }
    /// ```
    pub fn publish<T: Data>(&self, event: Event<T>, key: impl Into<Name>, data: T) -> Publish {
        let event = self.encode(&data).map(|data| NewEvent::new(self.request_id(), event.name, key, data));
        Publish { client: self.clone(), event }
    }
}

/// An event, from [`Client::publish`]. Awaiting it publishes it.
#[must_use = "an event is not published until this is awaited"]
pub struct Publish {
    client: Client,
    event: Result<NewEvent, StoreError>,
}

/// The options of an event. `self.event` iterates over it, unless it could not be made.
macro_rules! event_methods {
    () => {
        /// Says where it comes from.
        pub fn source(mut self, source: impl Into<Name>) -> Self {
            self.event.iter_mut().next().map(|event| event.source.insert(source.into()));
            self
        }

        /// Makes publishing it again harmless: while one with the same name, key and id is kept, this one is dropped.
        pub fn id(mut self, id: impl Into<Name>) -> Self {
            self.event.iter_mut().next().map(|event| event.id.insert(id.into()));
            self
        }

        /// Sets how long it is kept for instances that have yet to ask. Default: a day.
        pub fn keep(mut self, span: Duration) -> Self {
            self.event.iter_mut().for_each(|event| event.keep = span);
            self
        }
    };
}
pub(crate) use event_methods;

impl Publish {
    event_methods!();

    /// Like [`Publish::id`], but an event that reuses `key` with other data or another source is an error
    /// ([`StoreError::KeyReused`]) instead of being dropped.
    pub fn idempotency_key(mut self, key: impl Into<Name>) -> Self {
        self.event.iter_mut().for_each(|event| event.rejects_id_reuse = true);
        self.id(key)
    }
}

impl IntoFuture for Publish {
    type Output = Result<(), ClientError>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(async move {
            let event = self.event?;
            persist(|| self.client.store.instances().publish(event.clone())).await
        })
    }
}
