//! Setting, listing and steering schedules.

use dormouse_store::{InstanceId, Name, ScheduleChange, ScheduleInfo, StoreError};
use futures::FutureExt;

use super::{Client, ClientError, Listing, PAGES, paged, persist};
use crate::Schedule;

/// The store's schedules, from [`Client::schedules`]. Each change returns the schedule as it then stands.
#[derive(Debug, Clone)]
pub struct Schedules(Client);

impl Client {
    /// Sets, lists and steers schedules.
    pub fn schedules(&self) -> Schedules {
        Schedules(self.clone())
    }
}

impl Schedules {
    /// Makes or replaces a schedule. It stays paused if it was, and keeps its next firing unless its trigger is new.
    pub async fn set(&self, schedule: Schedule) -> Result<ScheduleInfo, ClientError> {
        self.change(ScheduleChange::Set(Box::new(schedule.into_spec(self.0.store.limits())?))).await
    }

    /// One schedule.
    pub async fn get(&self, name: impl Into<Name>) -> Result<ScheduleInfo, ClientError> {
        let name = name.into();
        persist(|| self.0.store.query().schedule(&name)).await
    }

    /// Every schedule, in order of name.
    pub fn list(&self) -> Listing<ScheduleInfo> {
        self.list_after(None)
    }

    /// The schedules whose names come after this one.
    pub fn list_after(&self, name: Option<Name>) -> Listing<ScheduleInfo> {
        let store = self.0.store.clone();
        paged(name, move |after| {
            let store = store.clone();
            async move {
                let page = store.query().schedules(after.as_ref(), PAGES[0]).await?;
                let next = page.last().map(|last| Some(last.spec.name.clone()));
                Ok((page, next))
            }
        })
    }

    /// Keeps it from firing.
    pub async fn pause(&self, name: impl Into<Name>) -> Result<ScheduleInfo, ClientError> {
        self.change(ScheduleChange::Pause(name.into())).await
    }

    /// Lets it fire again. What would have fired meanwhile is not made up for.
    pub async fn resume(&self, name: impl Into<Name>) -> Result<ScheduleInfo, ClientError> {
        self.change(ScheduleChange::Resume(name.into())).await
    }

    /// Starts an instance now, even if the schedule is paused or its last is still open, and returns its id.
    pub async fn fire(&self, name: impl Into<Name>) -> Result<InstanceId, ClientError> {
        let fired = self.change(ScheduleChange::Fire(name.into(), self.0.request_id())).await?.last_started;
        Ok(fired.ok_or_else(|| StoreError::storage("the store fired a schedule, but names no instance"))?.1)
    }

    /// Removes it. Its instances go on.
    pub async fn remove(&self, name: impl Into<Name>) -> Result<ScheduleInfo, ClientError> {
        let name = name.into();
        let before = match self.get(name.clone()).await {
            // Removal is the way to replace a corrupt schedule.
            Err(ClientError::Store(StoreError::Damaged(_))) => None,
            before => Some(before?),
        };
        let (before, mut was_sent) = (&before, false);
        let remove = || {
            // If a reply was lost, the first request may be why there is no such schedule.
            let is_repeat = std::mem::replace(&mut was_sent, true);
            let change = ScheduleChange::Remove(name.clone());
            self.0.store.control().change_schedule(change).map(move |result| match (result, before) {
                (Err(StoreError::UnknownSchedule { .. }), Some(before)) if is_repeat => Ok(before.clone()),
                (result, _) => result,
            })
        };
        persist(remove).await
    }

    async fn change(&self, change: ScheduleChange) -> Result<ScheduleInfo, ClientError> {
        persist(|| self.0.store.control().change_schedule(change.clone())).await
    }
}
