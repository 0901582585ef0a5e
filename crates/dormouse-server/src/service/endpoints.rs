//! Finds the control endpoint of a command's holder among the hosts that this service started.

use std::collections::HashMap;
use std::time::Duration;

use dormouse::dispatch::Endpoints;
use dormouse::store::{AttemptError, FetchedCommand, OwnerId, async_trait};
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};

use super::launch::Call;

#[derive(Default)]
pub(super) struct HostEndpoints(Mutex<HashMap<OwnerId, Endpoint>>);

#[derive(Clone)]
pub(super) struct Endpoint {
    pub(super) calls: mpsc::Sender<Call>,
    pub(super) patience: Duration,
}

impl HostEndpoints {
    pub(super) fn add(&self, owner: OwnerId, endpoint: Endpoint) {
        self.0.lock().insert(owner, endpoint);
    }

    pub(super) fn remove(&self, owner: OwnerId) {
        self.0.lock().remove(&owner);
    }

    fn of(&self, command: &FetchedCommand) -> Option<Endpoint> {
        self.0.lock().get(&command.holder.as_ref()?.owner).cloned()
    }
}

#[async_trait]
impl Endpoints for HostEndpoints {
    fn reachable(&self) -> Vec<OwnerId> {
        self.0.lock().keys().copied().collect()
    }

    fn patience(&self, command: &FetchedCommand) -> Duration {
        self.of(command).map_or(dormouse::dispatch::PATIENCE, |endpoint| endpoint.patience)
    }

    async fn call(&self, command: &FetchedCommand) -> Result<(), AttemptError> {
        let answer = async {
            let (answer, answered) = oneshot::channel();
            self.of(command)?.calls.send(Call { lock: command.lock, answer }).await.ok()?;
            answered.await.ok()
        };
        answer.await.unwrap_or_else(|| Err(AttemptError::new("unreachable", "its host stopped before it answered")))
    }
}
