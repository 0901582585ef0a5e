//! A host's side of its link to the management service.

use std::io::Read;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use dormouse_store::metrics::Relay;
use dormouse_store::{AttemptError, CommandLock, Store, StoreError};
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use tokio::time::{Instant, MissedTickBehavior};

use super::{Session, Shared};
use crate::managed::{Link, SOCKET_VARIABLE, Socket, Terms, ToHost, ToService};
use crate::millis;

/// How often the service is sent this process's metrics.
const REPORTS: Duration = millis(500);

/// The service that started this process.
pub(super) struct Manager {
    link: Link<Box<dyn Socket>, ToService, ToHost>,
    pub(super) terms: Terms,
    /// `None` unless the service is in another process.
    metrics: Option<&'static Relay>,
}

/// The lifeline, and the socket for messages.
type Connections = (Box<dyn Read + Send>, Box<dyn Socket>);

#[cfg(unix)]
async fn connect(path: &std::ffi::OsStr) -> std::io::Result<Connections> {
    let lifeline = std::os::unix::net::UnixStream::connect(path)?;
    Ok((Box::new(lifeline), Box::new(tokio::net::UnixStream::connect(path).await?)))
}

#[cfg(not(unix))]
async fn connect(_: &std::ffi::OsStr) -> std::io::Result<Connections> {
    Err(std::io::ErrorKind::Unsupported.into())
}

fn refusal(cause: &str) -> StoreError {
    StoreError::Invalid(format!("the management service that started this host {cause}"))
}

impl Manager {
    /// `None` if no service is waiting for a host from this process.
    pub(super) async fn connect(store: &Store) -> Result<Option<Self>, StoreError> {
        // The service removes the socket once it is used, so later hosts, and programs that steps run, are on their own.
        let path = std::env::var_os(SOCKET_VARIABLE).filter(|path| std::path::Path::new(path).exists());
        let Some(path) = path else { return Ok(None) };
        let (lifeline, socket) = connect(&path).await.map_err(|error| refusal(&format!("has gone: {error}")))?;
        let manager = Self::over(socket, store).await?;
        watch(lifeline, manager.terms.stop_timeout).map_err(StoreError::storage)?;
        Ok(Some(Self { metrics: Some(Relay::get()), ..manager }))
    }

    pub(super) async fn over(socket: Box<dyn Socket>, store: &Store) -> Result<Self, StoreError> {
        let mut link = Link::new(socket);
        let Some(ToHost::Welcome(terms)) = link.receive().await else { return Err(refusal("has gone")) };
        if !store.query().hosts().await?.iter().any(|host| host.owner == terms.service) {
            return Err(refusal("is not in this store; open the one that the variable DORMOUSE_STORE names"));
        }
        Ok(Self { link, terms, metrics: None })
    }

    /// Serves the service until the host has stopped, and asks for that stop when it is time.
    pub(super) async fn serve(mut self, host: Arc<Shared>) {
        let (mut sessions, mut commands) = (host.session.subscribe(), FuturesUnordered::new());
        sessions.mark_changed();
        let (mut idle, mut is_connected) = (self.terms.idle, true);
        let mut quiet = Quiet { since: Instant::now(), admitted: 0 };
        let mut reports = tokio::time::interval(REPORTS);
        reports.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            let news = tokio::select! {
                biased;
                _ = sessions.changed() => host.session().map(|session| ToService::Registered(session.owner)),
                Some(answer) = commands.next() => Some(answer),
                message = self.link.receive(), if is_connected => {
                    is_connected = message.is_some();
                    match message {
                        Some(ToHost::Command(lock)) => commands.push(apply(host.draining_or_current(), lock)),
                        Some(ToHost::StopWhenIdle) => idle = Some(Duration::ZERO),
                        Some(ToHost::Stop) | None => host.stop_wanted.cancel(),
                        Some(ToHost::Welcome(_)) => {}
                    }
                    None
                }
                () = host.stopped.cancelled() => break,
                _ = reports.tick(), if is_connected => self.metrics.and_then(Relay::take).map(ToService::Measured),
                () = quiet.close_after(&host, idle), if !host.stop_wanted.is_cancelled() => {
                    host.stop_wanted.cancel();
                    None
                }
            };
            if let Some(news) = news {
                // If the service has gone, the next receive says so.
                let _ = self.link.send(news).await;
            }
        }
        if let Some(last) = self.metrics.and_then(Relay::take) {
            let _ = self.link.send(ToService::Measured(last)).await;
        }
        let _ = self.link.send(ToService::Stopped { was_asked: host.stop_wanted.is_cancelled() }).await;
    }
}

async fn apply(session: Option<Arc<Session>>, lock: CommandLock) -> ToService {
    let result = match session {
        Some(session) => session.apply(lock).await,
        None => Err(AttemptError::new("unregistered", "the host has lost its lease")),
    };
    ToService::Applied(lock, result)
}

/// Since when the host has held nothing.
struct Quiet {
    since: Instant,
    /// How many instances it had taken in by then.
    admitted: u64,
}

impl Quiet {
    /// Waits until the host has held nothing for `idle`, and then keeps it from taking anything more.
    async fn close_after(&mut self, host: &Shared, idle: Option<Duration>) {
        let Some(idle) = idle else { return std::future::pending().await };
        loop {
            // Each report begins this wait afresh, so it must be the shorter.
            tokio::time::sleep((idle / 4).clamp(millis(2), REPORTS * 4 / 5)).await;
            let admitted = host.admitted.load(Relaxed);
            // On a slow store it could otherwise be idle before it has looked for the work that it was started for.
            let is_starting = !host.has_claimed.load(Relaxed);
            if is_starting || admitted != self.admitted || host.room.available_permits() < host.max_residents {
                *self = Self { since: Instant::now(), admitted };
            } else if self.since.elapsed() >= idle {
                // All of the room is free only if nothing is resident and no claim is under way.
                if let Ok(room) = host.room.try_acquire_many(host.max_residents as u32) {
                    return room.forget();
                }
            }
        }
    }
}

/// With the service gone, nobody else would end a process that hangs, and it would keep its instances for ever. This
/// has a thread and a connection of its own, since what hangs may be the runtime.
fn watch(mut lifeline: Box<dyn Read + Send>, stop_timeout: Duration) -> std::io::Result<()> {
    let watch = move || {
        // Nothing is ever sent, so this returns when the other end closes.
        let _ = lifeline.read_exact(&mut [0]);
        std::thread::sleep(stop_timeout);
        std::process::exit(1);
    };
    std::thread::Builder::new().name("dormouse-lifeline".into()).spawn(watch).map(drop)
}
