//! A typed handle on one instance.

use std::marker::PhantomData;

use backon::Retryable;
use dormouse_store::{Details, InstanceId, Outcome, Reached, StoreError, Target, Until};
use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::{Client, ClientError, SendSignal, back_off};
use crate::{Data, Error, Signal};

/// One instance, with the type of its output. Dropping the handle does nothing to the instance.
pub struct Handle<O> {
    client: Client,
    target: Target,
    /// Gets the outcome straight from this process's host, if the instance ends there.
    ended: Mutex<Option<oneshot::Receiver<Outcome>>>,
    output: PhantomData<fn() -> O>,
}

impl<O: Data> Handle<O> {
    pub(super) fn new(client: Client, target: Target, ended: Option<oneshot::Receiver<Outcome>>) -> Self {
        Self { client, target, ended: ended.into(), output: PhantomData }
    }

    /// The instance's id.
    pub fn id(&self) -> &InstanceId {
        &self.target.id
    }

    /// Sends the instance a signal.
    pub fn signal<T: Data>(&self, signal: Signal<T>, data: T) -> SendSignal {
        self.client.signal(self, signal, data)
    }

    /// The instance in full, with why it is not moving.
    pub async fn describe(&self) -> Result<Details, ClientError> {
        self.client.describe(self).await
    }

    /// Waits for the instance's output. Any other end is an error, and so is a suspension, after which you may call
    /// this again. It waits through an outage of the store.
    pub async fn result(&self) -> Result<O, ClientError> {
        self.wait(Until::Stopped).await
    }

    /// Like [`Handle::result`], but waits on through suspensions.
    pub async fn final_result(&self) -> Result<O, ClientError> {
        self.wait(Until::Completed).await
    }

    async fn wait(&self, until: Until) -> Result<O, ClientError> {
        let ended = self.ended.lock().take();
        let reached = match futures::future::OptionFuture::from(ended).await {
            Some(Ok(outcome)) => Reached::Completed(outcome),
            _ => {
                let wait = || self.client.store.query().wait(self.target.clone(), until);
                wait.retry(back_off()).when(StoreError::is_transient).await?
            }
        };
        let id = self.id().clone();
        match reached {
            Reached::Completed(Outcome::Succeeded(output)) => output.decode().map_err(|cause| {
                ClientError::WrongOutput { id, expected: std::any::type_name::<O>(), cause: cause.to_string() }
            }),
            Reached::Completed(Outcome::Failed(failure)) => {
                Err(ClientError::Failed { id, error: Error::from_failure(failure) })
            }
            Reached::Completed(Outcome::Cancelled(reason)) => Err(ClientError::Cancelled { id, reason }),
            Reached::Completed(Outcome::Terminated(reason)) => Err(ClientError::Terminated { id, reason }),
            Reached::Suspended(suspension) => Err(ClientError::Suspended { id, reason: suspension.reason }),
        }
    }
}

/// A handle from a start names one instance for good: if that is deleted, a new one with its id is not found through it.
impl<O> From<&Handle<O>> for Target {
    fn from(handle: &Handle<O>) -> Self {
        handle.target.clone()
    }
}

impl<O: Data> Clone for Handle<O> {
    fn clone(&self) -> Self {
        Self::new(self.client.clone(), self.target.clone(), None)
    }
}

impl<O> std::fmt::Debug for Handle<O> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Handle").field(&self.target.id).finish()
    }
}
