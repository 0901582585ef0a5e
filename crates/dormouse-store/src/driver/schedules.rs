//! Reading and changing schedules.

use super::Shared;
use crate::backend::Entry;
use crate::rules::keys::{self, Shared as Kind};
use crate::rules::schedules::{self, Schedule};
use crate::{Name, Offer, Result, ScheduleChange, ScheduleInfo, ScheduleSpec, StoreError, format};

impl Shared {
    pub(super) async fn schedules(&self, after: Option<&Name>, limit: usize) -> Result<Vec<ScheduleInfo>> {
        let decode = |entry: &Entry| {
            let name = keys::only_name(&entry.key).unwrap_or("?");
            Ok(entry.decode::<Schedule>().map_err(|error| schedules::explain_error(name, error))?.info)
        };
        self.scan_named(Kind::Schedule, after, limit).await?.iter().map(decode).collect()
    }

    pub(super) async fn schedule(&self, name: &Name) -> Result<ScheduleInfo> {
        self.options.limits.check_name("the schedule's name", name)?;
        match self.read_one(schedules::entry(name)).await.map_err(|error| schedules::explain_error(name, error))? {
            Some(stored) => Ok(format::decode::<Schedule>("a schedule", &stored)?.info),
            None => Err(self.unknown_schedule(name.clone()).await),
        }
    }

    pub(super) async fn change_schedule(&self, change: ScheduleChange) -> Result<ScheduleInfo> {
        let catalogue = match &change {
            ScheduleChange::Set(spec) => self.catalogue_for(spec).await?,
            ScheduleChange::Fire(..) => self.catalogue().await?,
            ScheduleChange::Pause(_) | ScheduleChange::Resume(_) | ScheduleChange::Remove(_) => Vec::new(),
        };
        let name = change.name().clone();
        match self.committer.submit(0, move |draft| schedules::change(draft, &change, &catalogue)).await? {
            Some(info) => Ok(info),
            None => Err(self.unknown_schedule(name).await),
        }
    }

    /// Only a refusal needs the whole catalogue, to list what is known.
    async fn catalogue_for(&self, spec: &ScheduleSpec) -> Result<Vec<Offer>> {
        let offers = self.offers_of(&spec.workflow).await?;
        let is_asked_for = |offer: &Offer| spec.version.is_none_or(|version| version == offer.workflow.version);
        if offers.iter().any(is_asked_for) { Ok(offers) } else { self.catalogue().await }
    }

    async fn unknown_schedule(&self, name: Name) -> StoreError {
        StoreError::UnknownSchedule { suggestion: self.suggest(Kind::Schedule, &name).await, name }
    }
}
