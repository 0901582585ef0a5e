//! Listing step queues, and changing them while they run.

use dormouse_store::{Name, QueueChange, QueueInfo, Rate};

use super::{Client, ClientError, Listing, PAGES, paged, persist};

/// The store's step queues, from [`Client::step_queues`]. Each change returns the queue as it then stands. Attempts
/// that are running go on in any case.
///
/// ```
/// # #[tokio::main]
/// # async fn main() -> anyhow::Result<()> {
/// # let client = dormouse::Client::new(&dormouse::open("memory://").await?);
/// let queues = client.step_queues();
/// queues.set_concurrency("psp", Some(2)).await?;
/// assert!(queues.pause("psp").await?.is_paused);
/// # Ok(())
/// # }
/// ```
#[derive(Debug, Clone)]
pub struct StepQueues(Client);

impl Client {
    /// Lists and changes step queues.
    pub fn step_queues(&self) -> StepQueues {
        StepQueues(self.clone())
    }
}

impl StepQueues {
    /// Every queue that a step has used or an operator has set, in order of name.
    pub fn list(&self) -> Listing<QueueInfo> {
        self.list_after(None)
    }

    /// The queues whose names come after this one.
    pub fn list_after(&self, name: Option<Name>) -> Listing<QueueInfo> {
        let store = self.0.store.clone();
        paged(name, move |after| {
            let store = store.clone();
            async move {
                let page = store.query().step_queues(after.as_ref(), PAGES[0]).await?;
                let next = page.last().map(|last| Some(last.name.clone()));
                Ok((page, next))
            }
        })
    }

    /// Overrules the code's limit on attempts at once. `None` lifts it.
    pub async fn set_concurrency(&self, name: impl Into<Name>, most: Option<u32>) -> Result<QueueInfo, ClientError> {
        self.change(name, QueueChange::Set { concurrency: Some(most), rate: None }).await
    }

    /// Overrules the code's rate. `None` lifts it.
    pub async fn set_rate(&self, name: impl Into<Name>, rate: Option<Rate>) -> Result<QueueInfo, ClientError> {
        self.change(name, QueueChange::Set { concurrency: None, rate: Some(rate) }).await
    }

    /// Lets no attempt begin.
    pub async fn pause(&self, name: impl Into<Name>) -> Result<QueueInfo, ClientError> {
        self.change(name, QueueChange::Pause).await
    }

    /// Lets attempts begin again.
    pub async fn resume(&self, name: impl Into<Name>) -> Result<QueueInfo, ClientError> {
        self.change(name, QueueChange::Resume).await
    }

    /// Makes any change: both limits in one commit, say, or going back to the code's.
    pub async fn change(&self, name: impl Into<Name>, change: QueueChange) -> Result<QueueInfo, ClientError> {
        let name = name.into();
        persist(|| self.0.store.control().change_step_queue(name.clone(), change)).await
    }
}
