//! The command dispatcher. A host runs it for itself, a client runs it while it waits for a command, and the
//! management service runs it for the hosts that it started.

use std::time::Duration;

use dormouse_store::{AttemptError, CommandLock, FetchedCommand, OwnerId, Store, StoreError, async_trait};
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use crate::secs;

/// How long a host has to answer, by default.
pub const PATIENCE: Duration = secs(10);
/// Commands that may be under way at once, so that one silent host holds up no others.
const IN_FLIGHT: usize = 256;

/// The control endpoints that a dispatcher can reach.
#[async_trait]
pub trait Endpoints: Send + Sync {
    /// The owners whose endpoints it can call.
    fn reachable(&self) -> Vec<OwnerId>;

    /// How long the command's holder has to answer. A longer silence is a failed attempt.
    fn patience(&self, _command: &FetchedCommand) -> Duration {
        PATIENCE
    }

    /// Has the command's holder apply it.
    async fn call(&self, command: &FetchedCommand) -> Result<(), AttemptError>;
}

/// Fetches and carries out commands, at first and then whenever `wake` is notified, until `stop`. It finishes those
/// that it has fetched before it returns.
pub async fn run(store: &Store, endpoints: &dyn Endpoints, wake: &Notify, stop: &CancellationToken) {
    let mut in_flight = FuturesUnordered::new();
    for round in (0..=u8::MAX).cycle().take_while(|_| !stop.is_cancelled()) {
        let reachable = endpoints.reachable();
        let complain = |error: &StoreError| tracing::debug!(%error, "cannot fetch commands; trying again later");
        let fetched = alongside(&mut in_flight, store.control().fetch(&reachable)).await;
        let fetched = fetched.inspect_err(complain).unwrap_or_default();
        let mut is_busy = !fetched.is_empty();
        in_flight.extend(fetched.into_iter().map(|command| carry_out(store, endpoints, command)));
        // Cascades are rare, so a long run of commands looks for them only now and then.
        if !is_busy || round % 16 == 0 {
            is_busy |=
                alongside(&mut in_flight, store.control().cascade()).await.inspect_err(complain).unwrap_or_default();
        }
        while in_flight.len() >= IN_FLIGHT {
            in_flight.next().await;
        }
        if !is_busy {
            alongside(&mut in_flight, stop.run_until_cancelled(wake.notified())).await;
        }
    }
    in_flight.collect::<()>().await;
}

/// Awaits `main`, and keeps the others going meanwhile.
async fn alongside<T>(others: &mut FuturesUnordered<impl Future<Output = ()>>, main: impl Future<Output = T>) -> T {
    let mut main = std::pin::pin!(main);
    loop {
        tokio::select! {
            biased;
            Some(()) = others.next() => {}
            result = &mut main => return result,
        }
    }
}

async fn carry_out(store: &Store, endpoints: &dyn Endpoints, command: FetchedCommand) {
    let patience = endpoints.patience(&command);
    let result = match &command.holder {
        None => match apply(store, command.lock).await {
            Ok(()) => return,
            failure => failure,
        },
        Some(holder) => tokio::time::timeout(patience, endpoints.call(&command)).await.unwrap_or_else(|_| {
            Err(AttemptError::new("timeout", format_args!("{holder} did not answer within {patience:?}")))
        }),
    };
    if let Err(error) = store.control().report(command.lock, result).await {
        tracing::debug!(%error, instance = %command.id, "cannot report on a command; its lock will lapse");
    }
}

/// Carries out a command through the store, which needs none of the instance's code.
pub(crate) async fn apply(store: &Store, lock: CommandLock) -> Result<(), AttemptError> {
    store.control().apply(lock).await.map_err(|error| AttemptError::new("store", error))
}
