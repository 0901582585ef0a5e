//! A schedule, as it is typed.

use std::collections::BTreeMap;

use dormouse::store::Limits;
use dormouse::{Schedule, Trigger, Workflow, parse_duration};
use serde::Deserialize;
use utoipa::ToSchema;

use super::{Mistake, attributes};
use crate::view::{Json, into_compact};

/// Give one of `cron`, `every`, `after` and `on_event`.
#[derive(Debug, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewSchedule {
    /// The workflow to start. By default, the schedule's name.
    pub workflow: Option<String>,
    /// By default, the highest at each firing.
    pub version: Option<u32>,
    /// Fire at these times: minute, hour, day, month and weekday, with seconds first if there are six.
    pub cron: Option<String>,
    /// The time zone of `cron`, such as `Europe/Berlin`. By default, UTC.
    pub zone: Option<String>,
    /// Fire at this interval, such as `15m`.
    pub every: Option<String>,
    /// Fire this long after the last instance ends.
    pub after: Option<String>,
    /// Fire for each event of this name, with the event as the input.
    pub on_event: Option<String>,
    /// Each instance's input. By default, `null`.
    #[schema(value_type = Option<Value>)]
    pub input: Option<Json>,
    /// Each instance's attributes.
    #[schema(value_type = Option<BTreeMap<String, Value>>)]
    pub attributes: Option<BTreeMap<String, serde_json::Value>>,
    /// What a firing does while the last instance is open: `skip`, `allow` or `queue-one`.
    pub overlap: Option<String>,
    /// Which firings are made up for after no host or service ran: `skip`, `latest` or `all`.
    pub missed: Option<String>,
}

impl NewSchedule {
    /// The schedule with this name.
    pub fn read(self, name: &str, limits: &Limits) -> Result<Schedule, Mistake> {
        let trigger = self.trigger(limits)?;
        self.workflow.iter().try_for_each(|name| limits.check_name("it", name)).map_err(Mistake::of("workflow"))?;
        let workflow = Workflow::<_, Json>::named(self.workflow.as_deref().unwrap_or(name), self.version);
        let overlap = self.overlap.as_deref().map(str::parse).transpose().map_err(Mistake::of("overlap"))?;
        let missed = self.missed.as_deref().map(str::parse).transpose().map_err(Mistake::of("missed"))?;
        let schedule = Schedule::new(name, trigger, workflow, self.input.map(into_compact))
            .overlap(overlap.unwrap_or_default())
            .missed(missed.unwrap_or_default());
        let attributes = attributes(self.attributes.unwrap_or_default(), limits)?;
        Ok(attributes.into_iter().fold(schedule, |schedule, (name, value)| schedule.attribute(name, value)))
    }

    fn trigger(&self, limits: &Limits) -> Result<Trigger, Mistake> {
        let strays = [
            ("zone", self.zone.is_some() && self.cron.is_none()),
            ("input", self.input.is_some() && self.on_event.is_some()),
            ("overlap", self.overlap.is_some() && self.on_event.is_some()),
            ("missed", self.missed.is_some() && self.on_event.is_some()),
        ];
        if let Some((field, _)) = strays.iter().find(|(_, is_stray)| *is_stray) {
            return Err(Mistake::of(field)("it would have no effect with this trigger; leave it out"));
        }
        let (field, trigger) = match (&self.cron, &self.every, &self.after, &self.on_event) {
            (Some(cron), None, None, None) => {
                Trigger::cron(cron, "UTC").map_err(Mistake::of("cron"))?;
                ("zone", Trigger::cron(cron, self.zone.as_deref().unwrap_or("UTC")))
            }
            (None, Some(interval), None, None) => ("every", parse_duration(interval).and_then(Trigger::every)),
            (None, None, Some(delay), None) => ("after", parse_duration(delay).and_then(Trigger::after)),
            (None, None, None, Some(name)) => {
                ("on_event", limits.check_name("it", name).map(|()| Trigger::event(name)))
            }
            _ => return Err(Mistake::of("body")("give exactly one of `cron`, `every`, `after` and `on_event`")),
        };
        trigger.map_err(Mistake::of(field))
    }
}
