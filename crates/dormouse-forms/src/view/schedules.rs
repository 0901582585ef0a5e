//! Schedules and step queues.

use dormouse::store::{Name, QueueInfo, ScheduleInfo};
use dormouse::{InstanceId, StoreError, Timestamp, Trigger};
use serde::Serialize;
use utoipa::ToSchema;

use super::{Json, json, seconds};

/// How many firings a schedule shows.
const UPCOMING: usize = 5;

/// A schedule, and where it stands.
#[derive(Debug, Serialize, ToSchema)]
pub struct Schedule {
    /// Its name, which its instances have as the attribute `schedule`.
    #[schema(value_type = String)]
    pub name: Name,
    /// The workflow that it starts.
    #[schema(value_type = String)]
    pub workflow: Name,
    /// The workflow's version. With none, the highest at each firing.
    pub version: Option<u32>,
    /// What sets it off, in words.
    pub when: String,
    /// Its cron expression, if it has one.
    pub cron: Option<String>,
    /// The time zone of that expression.
    pub zone: Option<String>,
    /// Its interval, if it has one.
    #[schema(value_type = Option<f64>)]
    pub every_seconds: Option<serde_json::Number>,
    /// Its delay after the end of its last instance, if it has one.
    #[schema(value_type = Option<f64>)]
    pub after_seconds: Option<serde_json::Number>,
    /// The name of the events that set it off, if any do.
    pub event: Option<String>,
    /// Each instance's input.
    #[schema(value_type = Value)]
    pub input: Json,
    /// `skip`, `allow` or `queue-one`.
    pub overlap: String,
    /// `skip`, `latest` or `all`.
    pub missed: String,
    /// Whether it is paused.
    pub paused: bool,
    /// Its next few firings.
    #[schema(value_type = Vec<String>)]
    pub next: Vec<Timestamp>,
    /// A firing that waits for the last instance to end.
    #[schema(value_type = Option<String>, format = DateTime)]
    pub queued: Option<Timestamp>,
    /// The last firing by time or by hand that started an instance.
    #[schema(value_type = Option<String>, format = DateTime)]
    pub last_fired_at: Option<Timestamp>,
    /// That instance.
    #[schema(value_type = Option<String>)]
    pub last_instance: Option<InstanceId>,
    /// The last firing that started none.
    #[schema(value_type = Option<String>, format = DateTime)]
    pub last_skipped_at: Option<Timestamp>,
    /// Why it did not.
    pub last_skipped_because: Option<String>,
}

impl TryFrom<ScheduleInfo> for Schedule {
    type Error = StoreError;

    fn try_from(info: ScheduleInfo) -> Result<Self, StoreError> {
        let (next, spec) = (info.upcoming().take(UPCOMING).collect(), info.spec);
        let (last_fired_at, last_instance) = info.last_started.unzip();
        let (last_skipped_at, last_skipped_because) = info.last_skipped.unzip();
        let mut schedule = Self {
            name: spec.name,
            workflow: spec.workflow,
            version: spec.version,
            when: spec.trigger.to_string(),
            cron: None,
            zone: None,
            every_seconds: None,
            after_seconds: None,
            event: None,
            input: json(&spec.input)?,
            overlap: spec.overlap.to_string(),
            missed: spec.missed.to_string(),
            paused: info.is_paused,
            next,
            queued: info.queued,
            last_fired_at,
            last_instance,
            last_skipped_at,
            last_skipped_because,
        };
        match spec.trigger {
            Trigger::Cron { expression, zone } => {
                (schedule.cron, schedule.zone) = (Some(expression.to_string()), Some(zone.to_string()));
            }
            Trigger::Every(interval) => schedule.every_seconds = seconds(interval),
            Trigger::After(delay) => schedule.after_seconds = seconds(delay),
            Trigger::Event(name) => schedule.event = Some(name.to_string()),
            _ => {}
        }
        Ok(schedule)
    }
}

/// A step queue, and where it stands.
#[derive(Debug, Serialize, ToSchema)]
pub struct StepQueue {
    /// Its name.
    #[schema(value_type = String)]
    pub name: Name,
    /// How many attempts may run at once. With none, any number.
    pub concurrency: Option<u32>,
    /// How often one may begin, such as `20/s`. With none, at any rate.
    pub rate: Option<String>,
    /// Whether an operator has set a limit in place of the code's.
    pub overruled: bool,
    /// Whether it is paused.
    pub paused: bool,
    /// How many steps have a slot.
    pub running: u64,
    /// How many wait for one.
    pub waiting: u64,
}

impl From<QueueInfo> for StepQueue {
    fn from(info: QueueInfo) -> Self {
        Self {
            name: info.name,
            concurrency: info.limits.concurrency,
            rate: info.limits.rate.map(|rate| rate.to_string()),
            overruled: info.is_overruled,
            paused: info.is_paused,
            running: info.running,
            waiting: info.waiting,
        }
    }
}
