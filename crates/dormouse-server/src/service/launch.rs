//! One run of one application, from its start to its exit.

use std::sync::Arc;
use std::time::Duration;

use dormouse::managed::{Link, Socket, Terms, ToHost, ToService};
use dormouse::store::{AttemptError, CommandLock, Departure, OwnerId};
use dormouse::{millis, secs};
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::{Instant, timeout};
use tokio_util::task::TaskTracker;

use super::Shared;
use super::endpoints::Endpoint;
use crate::Application;

/// A host that has run for this long is no longer failing.
pub(super) const STEADY: Duration = secs(10);
/// Commands that may wait to be sent to one host.
const CALLS: usize = 64;

/// What the service wants of a host.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Wish {
    Run,
    StopWhenIdle,
    Stop,
    /// It has lost its registration, and has not got another.
    Kill,
}

/// How the link to a host ended.
#[derive(Clone, Copy)]
enum Parting {
    Stopped { was_asked: bool },
    Died,
    Hung,
}

/// A command for a host's control endpoint.
pub(super) struct Call {
    pub(super) lock: CommandLock,
    pub(super) answer: oneshot::Sender<Result<(), AttemptError>>,
}

pub(super) struct Launch {
    pub(super) shared: Arc<Shared>,
    pub(super) application: Application,
    pub(super) wish: watch::Receiver<Wish>,
    /// The host's owner id, once it has one.
    pub(super) owner: watch::Sender<Option<OwnerId>>,
    /// Waits for a process that outlasts its host.
    pub(super) afterwards: TaskTracker,
}

impl Launch {
    /// Returns once another host may be started, with what went wrong unless this one stopped in good order.
    pub(super) async fn run(mut self) -> Result<(), String> {
        let mut process = self.shared.launcher.launch(&self.application)?;
        let limit = self.application.start_timeout;
        let connected = tokio::select! {
            biased;
            socket = process.connect() => socket.map_err(Some),
            () = tokio::time::sleep(limit) => Err(Some(format!("it did not start a host within {limit:?}, and was ended"))),
            _ = self.wish.wait_for(|wish| matches!(wish, Wish::Stop | Wish::Kill)) => Err(None),
        };
        let socket = match connected {
            Ok(socket) => socket,
            Err(problem) => {
                let exit = process.end(Duration::ZERO).await;
                return problem.map_or(Ok(()), |problem| Err(format!("{problem}, with {exit}")));
            }
        };

        let began = Instant::now();
        let parting = self.converse(Link::new(socket)).await;
        let owner = self.owner.borrow().inspect(|owner| self.shared.endpoints.remove(*owner));
        if let Parting::Stopped { was_asked } = parting {
            tracing::info!(application = %self.application.name, "a host has stopped");
            self.afterwards.spawn(process.end(self.application.stop_timeout));
            // Or one that stops as soon as it has started would be started again without pause.
            let is_sound = was_asked || began.elapsed() >= STEADY;
            return is_sound.then_some(()).ok_or_else(|| "its host stopped unasked, just after it started".into());
        }
        // Its locks are freed only once it is surely dead, or a step could run in two places.
        let exit = process.end(millis(100)).await;
        if let Some(owner) = owner {
            let freed = timeout(secs(5), self.shared.store.instances().retire(owner, Departure::Died)).await;
            if !matches!(freed, Ok(Ok(()))) {
                tracing::warn!(%owner, "cannot free a dead host's instances; they are free once its lease lapses");
            }
        }
        Err(match parting {
            Parting::Hung => "its host hung, and was killed".into(),
            _ => format!("its host died, with {exit}"),
        })
    }

    /// Serves the link until it closes.
    async fn converse(&mut self, mut link: Link<Box<dyn Socket>, ToHost, ToService>) -> Parting {
        let Application { site, name, idle, always_on, stop_timeout, command_timeout, .. } = self.application.clone();
        let idle = (!always_on).then_some(idle.unwrap_or(Application::IDLE));
        let (calls, mut asked) = mpsc::channel::<Call>(CALLS);
        let (mut unanswered, mut kill_at) = (Vec::<Call>::new(), None);
        let mut message = Some(ToHost::Welcome(Terms {
            site,
            application: name,
            idle,
            stop_timeout,
            service: *self.shared.owner.borrow(),
        }));
        self.wish.mark_changed();
        loop {
            if let Some(message) = message.take() {
                // A host that reads nothing must not keep this from killing it. One that has gone is noticed below.
                let _ = timeout(secs(1), link.send(message)).await;
            }
            tokio::select! {
                biased;
                received = link.receive() => match received {
                    None => return Parting::Died,
                    Some(ToService::Stopped { was_asked }) => return Parting::Stopped { was_asked },
                    Some(ToService::Registered(owner)) => {
                        self.owner.send_replace(Some(owner)).inspect(|earlier| self.shared.endpoints.remove(*earlier));
                        self.shared.endpoints.add(owner, Endpoint { calls: calls.clone(), patience: command_timeout });
                        self.shared.events.commands.notify_one();
                    }
                    Some(ToService::Measured(samples)) => samples.record(),
                    Some(ToService::Applied(lock, result)) => {
                        if let Some(call) = unanswered.extract_if(.., |call| call.lock == lock).next() {
                            let _ = call.answer.send(result);
                        }
                    }
                },
                Ok(()) = self.wish.changed() => match *self.wish.borrow() {
                    Wish::Run => {}
                    Wish::Kill => return Parting::Hung,
                    Wish::StopWhenIdle => message = Some(ToHost::StopWhenIdle),
                    Wish::Stop => (message, kill_at) = (Some(ToHost::Stop), Instant::now().checked_add(stop_timeout)),
                },
                Some(()) = futures::future::OptionFuture::from(kill_at.map(tokio::time::sleep_until)) => {
                    tracing::warn!(application = %self.application.name, "a host did not stop within {stop_timeout:?}");
                    return Parting::Hung;
                }
                Some(call) = asked.recv() => {
                    message = Some(ToHost::Command(call.lock));
                    unanswered.retain(|call| !call.answer.is_closed());
                    unanswered.push(call);
                }
            }
        }
    }
}
