//! A file's `schedule`, as schedules in the store.

use dormouse::store::ScheduleInfo;
use dormouse::{Client, ClientError, Overlap, Schedule, Workflow};

use crate::model::Trigger;

/// The attribute that tells a file's schedules from those that an operator has set for the same workflow.
const MARK: &str = "scheduled_by";

/// The first has the workflow's name. No workflow's name has a dot, so the others clash with none.
pub(crate) fn name(workflow: &str, place: usize) -> String {
    if place == 0 { workflow.into() } else { format!("{workflow}.{}", place + 1) }
}

pub(crate) fn check(trigger: &Trigger) -> Result<dormouse::Trigger, String> {
    let converted = match trigger {
        Trigger::Cron(text) => {
            let zoned = text.trim().strip_prefix("CRON_TZ=").and_then(|rest| rest.split_once(' '));
            let (zone, expression) = zoned.unwrap_or(("UTC", text));
            dormouse::Trigger::cron(expression.trim(), zone)
        }
        Trigger::Every(interval) => dormouse::Trigger::every(*interval),
        Trigger::After(delay) => dormouse::Trigger::after(*delay),
        Trigger::Event { name, .. } => Ok(dormouse::Trigger::event(name)),
    };
    converted.map_err(|error| error.to_string())
}

/// Makes a workflow's schedules those of `triggers`. `existing` is every schedule in the store.
pub(crate) async fn replace(
    client: &Client,
    workflow: &str,
    triggers: &[Trigger],
    existing: &[ScheduleInfo],
) -> Result<(), ClientError> {
    let names: Vec<_> = (0..triggers.len()).map(|place| name(workflow, place)).collect();
    for (name, trigger) in names.iter().zip(triggers) {
        // The specification has `every` start an instance whatever has become of the last.
        let overlap = if let Trigger::Every(_) = trigger { Overlap::Allow } else { Overlap::Skip };
        let trigger = check(trigger).map_err(dormouse::StoreError::Invalid)?;
        let schedule = Schedule::new(name, trigger, Workflow::<(), ()>::named(workflow, None), ());
        client.schedules().set(schedule.overlap(overlap).attribute(MARK, "file")).await?;
    }
    for spec in existing.iter().map(|schedule| &schedule.spec) {
        if spec.workflow == workflow
            && spec.attributes.contains_key(MARK)
            && !names.iter().any(|name| **name == *spec.name)
        {
            match client.schedules().remove(&spec.name).await {
                Err(error) if !error.is_not_found() => return Err(error),
                _ => {}
            }
        }
    }
    Ok(())
}
