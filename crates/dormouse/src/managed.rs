//! What a host and the management service that started it say to each other.
//!
//! The service listens on a local socket that only its user can open, and names it in [`SOCKET_VARIABLE`]. The host
//! connects twice as it starts. The first connection is its lifeline and carries nothing, and the second is its control
//! endpoint. When they close, the host drains and stops. Applications need nothing from this module but
//! [`Host::run`](crate::Host::run).

use std::io;
use std::marker::PhantomData;
use std::time::Duration;

use dormouse_store::metrics::Samples;
use dormouse_store::{AttemptError, CommandLock, Name, OwnerId, format};
use futures::{SinkExt, StreamExt};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_util::codec::{Framed, LengthDelimitedCodec};

pub use crate::outage::register_again;

/// The environment variable that holds the socket's path.
pub const SOCKET_VARIABLE: &str = "DORMOUSE_SERVICE_SOCKET";

/// From the service to the host.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum ToHost {
    /// The first message.
    Welcome(Terms),
    /// Apply this command, and answer.
    Command(CommandLock),
    /// Stop once you hold nothing.
    StopWhenIdle,
    /// Drain and stop.
    Stop,
}

/// What a managed host is, and how long it stays.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Terms {
    /// Its site.
    pub site: Name,
    /// Its application.
    pub application: Name,
    /// It stops once it has held nothing for this long. With `None` it stays.
    pub idle: Option<Duration>,
    /// How long it has to stop before it is killed. If the service has gone, the host sees to that itself.
    pub stop_timeout: Duration,
    /// The service's owner id, by which the host can tell that they share a store.
    pub service: OwnerId,
}

/// From the host to the service.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum ToService {
    /// The host has registered as this owner, in place of any earlier one.
    Registered(OwnerId),
    /// The answer to a command.
    Applied(CommandLock, Result<(), AttemptError>),
    /// The host has freed its instances and retired. Its exit is no crash.
    Stopped {
        /// Whether the service or the idle time brought that about, and not the program itself.
        was_asked: bool,
    },
    /// What the host has measured since it last said, for the service's own recorder.
    Measured(Samples),
}

/// What a [`Link`] runs over.
pub trait Socket: AsyncRead + AsyncWrite + Unpin + Send + Sync {}

impl<S: AsyncRead + AsyncWrite + Unpin + Send + Sync> Socket for S {}

/// One end of the connection.
#[derive(Debug)]
pub struct Link<S, Out, In> {
    frames: Framed<S, LengthDelimitedCodec>,
    messages: PhantomData<fn(Out) -> In>,
}

impl<S: AsyncRead + AsyncWrite + Unpin, Out: Serialize, In: DeserializeOwned> Link<S, Out, In> {
    /// A link over a connected socket.
    pub fn new(socket: S) -> Self {
        Self { frames: Framed::new(socket, LengthDelimitedCodec::new()), messages: PhantomData }
    }

    /// Sends one message.
    pub async fn send(&mut self, message: Out) -> io::Result<()> {
        self.frames.send(format::encode(&message)).await
    }

    /// The next message, or `None` once the other end has gone. Dropping the future loses nothing.
    pub async fn receive(&mut self) -> Option<In> {
        let frame = self.frames.next().await?.ok()?;
        format::decode("a message", &frame)
            .inspect_err(|error| tracing::warn!(%error, "the service and its host do not understand each other"))
            .ok()
    }
}
