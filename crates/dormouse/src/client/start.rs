//! Starting instances and sending signals.

use std::marker::PhantomData;

use dormouse_store::backend::IntakeRow;
use dormouse_store::{
    self as store, AttributeValue, Create, InstanceId, Name, NewSignal, StoreError, Target, TraceContext,
};
use futures::FutureExt;
use futures::future::BoxFuture;

use super::{Client, ClientError, Handle, persist};
use crate::{AppTransaction, Data, Signal, Workflow, host};

/// A start, from [`Client::start`]. Awaiting it creates the instance and gives a [`Handle`].
#[must_use = "an instance is not started until this is awaited"]
pub struct Start<O> {
    client: Client,
    request: Result<Create, StoreError>,
    signal: Option<Result<NewSignal, StoreError>>,
    key: Option<String>,
    output: PhantomData<fn() -> O>,
}

impl<O: Data> Start<O> {
    pub(super) fn new<I: Data>(client: Client, workflow: Workflow<I, O>, id: InstanceId, input: &I) -> Self {
        let request = client.encode(input).map(|input| {
            let mut request = Create::new(client.request_id(), id, workflow.name, input);
            request.version = workflow.version;
            #[cfg(feature = "opentelemetry")]
            {
                request.trace = crate::trace::open_telemetry::current().map(Into::into);
            }
            request
        });
        Self { client, request, signal: None, key: None, output: PhantomData }
    }

    /// Gives the instance an attribute that it can be found by.
    pub fn attribute(mut self, name: impl Into<Name>, value: impl Into<AttributeValue>) -> Self {
        if let Ok(request) = &mut self.request {
            request.attributes.insert(name.into(), value.into());
        }
        self
    }

    /// Has the instance's spans, and those of its children, continue this trace.
    ///
    /// With the `opentelemetry` feature, the default is the trace of the span in which [`Client::start`] was called.
    pub fn trace(mut self, trace: TraceContext) -> Self {
        if let Ok(request) = &mut self.request {
            request.trace = Some(trace.into());
        }
        self
    }

    /// [`Start::trace`], from a W3C `traceparent` header. A malformed one is ignored, as the standard says.
    pub fn traceparent(self, header: &str) -> Self {
        TraceContext::parse(header).into_iter().fold(self, Self::trace)
    }

    /// If the id exists, gives a handle on that instance instead of an error.
    pub fn or_attach(mut self) -> Self {
        self.request.iter_mut().for_each(|request| request.or_attach = true);
        self
    }

    /// Makes the start safe to repeat, from any process. If the instance with this id was started with the same
    /// key, workflow, input and attributes, you get a handle on it. Any other with this id is still an error.
    ///
    /// With [`Start::with_signal`], an existing id is no error, and `key` is the signal's
    /// [idempotency key](SendSignal::idempotency_key).
    pub fn idempotency_key(mut self, key: impl Into<String>) -> Self {
        self.key = Some(key.into());
        self
    }

    /// Signals the instance with this id, and in the same commit starts it if it does not exist. A start can
    /// carry one signal; a second is an error.
    pub fn with_signal<T: Data>(mut self, signal: Signal<T>, data: T) -> Self {
        if self.signal.is_some() {
            let cause = format!("`with_signal` was called twice; send signal `{}` after the start", signal.name);
            self.signal = Some(Err(StoreError::Invalid(cause)));
        } else if let Ok(request) = &self.request {
            self.signal = Some(self.client.encode(&data).map(|data| NewSignal::new(&request.id, signal.name, data)));
        }
        self
    }

    /// Makes the start part of the application's own transaction, in place of awaiting it. A rollback leaves nothing.
    ///
    /// The instance exists a moment after the commit, once a host or the service has taken the request. If the store
    /// then refuses it, because its id exists say, it stays in the intake table with the reason. Every option
    /// applies: with [`Start::or_attach`], or as a repeat under [`Start::idempotency_key`], an existing id is no error.
    ///
    /// ```
    /// # use dormouse::{Client, Workflow, sqlite::rusqlite};
    /// # const ORDER: Workflow<u32, ()> = Workflow::new("order");
    /// fn place_order(client: &Client, db: &mut rusqlite::Connection) -> anyhow::Result<()> {
    ///     let mut tx = db.transaction()?;
    ///     tx.execute("INSERT INTO orders (id) VALUES (17)", [])?;
    ///     client.start(ORDER, "order-17", 17).start_in(&mut tx)?;
    ///     Ok(tx.commit()?)
    /// }
    /// ```
    pub fn start_in<T: AppTransaction>(self, transaction: T) -> T::Submitted {
        let (client, key) = (self.client.clone(), self.key.clone());
        let row = |(request, signal): (_, Option<_>)| intake(&client, Some(&request), signal.as_ref(), key.as_deref());
        transaction.submit(self.into_requests().and_then(row))
    }

    /// The start and its signal, with every option applied.
    fn into_requests(self) -> Result<(Create, Option<store::SendSignal>), StoreError> {
        let (mut request, mut signal) = (self.request?, self.signal.transpose()?);
        if let Some(key) = self.key {
            request.set_idempotency_key(&key)?;
            signal.iter_mut().for_each(|signal| signal.set_idempotency_key(&key));
        }
        Ok((request, signal.map(|signal| store::SendSignal::new(self.client.request_id(), signal))))
    }

    async fn send(self) -> Result<Handle<O>, ClientError> {
        let client = self.client.clone();
        let (mut request, signal) = self.into_requests()?;
        let instances = client.store.instances();
        let (mut ended, mut created) = (None, None);
        if let Some(mut signal) = signal {
            let send = || {
                signal.or_create = Some(sending(&mut request));
                instances.signal(signal.clone())
            };
            created = Some(persist(send).await);
        } else if let Some((creation, end)) = try_start_in_host(&client, &request).await? {
            // If the host lost its footing meanwhile, the request's id makes it safe to send again without it.
            let is_final = |reply: &Result<_, StoreError>| {
                !reply.as_ref().is_err_and(|error| error.is_transient() || matches!(error, StoreError::LeaseLapsed))
            };
            request.is_resend = true;
            (ended, created) = (Some(end), creation.await.ok().filter(is_final).map(|reply| Ok(reply?)));
        }
        let uid = match created {
            Some(created) => created?,
            None => persist(|| instances.create(sending(&mut request))).await?.uid,
        };
        Ok(Handle::new(client, Target { id: request.id, uid: Some(uid) }, ended))
    }
}

/// Starts the instance in the client's own host, if it has one that runs the version which the store would choose.
async fn try_start_in_host(client: &Client, request: &Create) -> Result<Option<host::Started>, ClientError> {
    let Some(host) = &client.host else { return Ok(None) };
    let mut version = request.version;
    if version.is_none() && host.registers_workflow(&request.workflow) {
        let catalogue = persist(|| client.store.query().catalogue()).await?;
        version = request.find_offer(&catalogue).map(|offer| offer.workflow.version);
    }
    Ok(version.and_then(|version| host.try_start(request, version)))
}

/// A copy to send. Any later one is marked as a resend.
fn sending(request: &mut Create) -> Create {
    let copy = request.clone();
    request.is_resend = true;
    copy
}

impl<O: Data> IntoFuture for Start<O> {
    type Output = Result<Handle<O>, ClientError>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        self.send().boxed()
    }
}

/// A signal, from [`Client::signal`]. Awaiting it sends it.
#[must_use = "a signal is not sent until this is awaited"]
pub struct SendSignal {
    client: Client,
    request: Result<store::SendSignal, StoreError>,
}

impl SendSignal {
    pub(super) fn new<T: Data>(client: Client, to: Target, signal: Signal<T>, data: &T) -> Self {
        let request = client.encode(data).map(|data| {
            let mut request = store::SendSignal::new(client.request_id(), NewSignal::new(to.id, signal.name, data));
            request.uid = to.uid;
            request
        });
        Self { client, request }
    }

    /// Makes sending it again harmless: of the signals to one instance with the same name and key, only the first is
    /// delivered.
    pub fn key(mut self, key: impl Into<Name>) -> Self {
        if let Ok(request) = &mut self.request {
            request.signal.key = Some(key.into());
        }
        self
    }

    /// Like [`SendSignal::key`], but a signal that reuses `key` with other data or another source is an error
    /// ([`StoreError::KeyReused`]) instead of being dropped.
    pub fn idempotency_key(mut self, key: impl Into<Name>) -> Self {
        if let Ok(request) = &mut self.request {
            request.signal.set_idempotency_key(key);
        }
        self
    }

    /// Says where it comes from.
    pub fn source(mut self, source: impl Into<Name>) -> Self {
        if let Ok(request) = &mut self.request {
            request.signal.source = Some(source.into());
        }
        self
    }

    /// Makes the signal part of the application's own transaction, as [`Start::start_in`] does a start. From a
    /// start's [`Handle`], it is rejected if that instance has been deleted, even if another has its id.
    pub fn signal_in<T: AppTransaction>(self, transaction: T) -> T::Submitted {
        transaction.submit(self.request.and_then(|request| intake(&self.client, None, Some(&request), None)))
    }
}

impl IntoFuture for SendSignal {
    type Output = Result<(), ClientError>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(async move {
            let request = self.request?;
            persist(|| self.client.store.instances().signal(request.clone())).await.map(drop)
        })
    }
}

/// The intake table, and the row for it. What can be refused now is, while the application can still roll back.
fn intake(
    client: &Client,
    start: Option<&Create>,
    signal: Option<&store::SendSignal>,
    start_key: Option<&str>,
) -> Result<(String, IntakeRow), StoreError> {
    let limits = client.store.limits();
    if let Some(start) = start {
        limits.check_name("the workflow's name", &start.workflow)?;
        limits.check_instance(&start.id, &start.attributes)?;
    }
    signal.iter().try_for_each(|request| limits.check_signal(&request.signal))?;
    let unsupported = || StoreError::Unsupported("this store has no intake table; use SQLite or PostgreSQL".into());
    Ok((client.store.instances().intake_table().ok_or_else(unsupported)?, IntakeRow::new(start, signal, start_key)?))
}
