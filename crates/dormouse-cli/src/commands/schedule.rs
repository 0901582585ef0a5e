//! `dormouse schedule`.

use dormouse::ClientError;
use dormouse::store::{Name, ScheduleInfo};
use dormouse_forms::input::NewSchedule;
use futures::TryStreamExt;

use crate::context::Context;
use crate::error::Result;
use crate::input::{Attributes, Input};
use crate::output::{Cell, Table};
use crate::view;

/// List, set and steer the schedules that start workflows
#[derive(clap::Subcommand)]
#[command(after_help = "\
A schedule fires while any host or the service runs.

Examples:
  dormouse schedule set nightly --workflow report --cron '30 2 * * *' --zone Europe/Berlin
  dormouse schedule list
  dormouse list --attr schedule=nightly")]
pub(crate) enum Schedule {
    /// List the schedules, with their next firings
    #[command(after_help = "Examples:\n  dormouse schedule list --json | jq '{name, next}'")]
    List,
    Set(Box<Set>),
    /// Keep a schedule from firing
    #[command(after_help = "Examples:\n  dormouse schedule pause nightly")]
    Pause(Named),
    /// Let it fire again; what would have fired meanwhile is not made up for
    #[command(after_help = "Examples:\n  dormouse schedule resume nightly")]
    Resume(Named),
    /// Start an instance now, even if the schedule is paused or its last is still open, and print its id
    #[command(after_help = "Examples:\n  dormouse wait \"$(dormouse schedule fire nightly)\"")]
    Fire(Named),
    /// Remove a schedule; its instances go on
    #[command(after_help = "Examples:\n  dormouse schedule remove nightly")]
    Remove(Named),
}

#[derive(clap::Args)]
pub(crate) struct Named {
    /// The schedule
    name: Name,
}

/// Make or replace a schedule, and show its next firings
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  dormouse schedule set nightly --workflow report --cron '30 2 * * MON-FRI' --zone Europe/Berlin --missed all
  dormouse schedule set sync --every 15m --input '{\"full\": false}' --overlap queue-one
  dormouse schedule set refunds --workflow refund --on-event chargeback")]
pub(crate) struct Set {
    /// The schedule's name
    name: Name,

    /// The workflow to start [default: the schedule's name]
    #[arg(long)]
    workflow: Option<String>,

    /// The workflow's version [default: the highest at each firing]
    #[arg(long, value_name = "N")]
    version: Option<u32>,

    #[command(flatten)]
    when: When,

    /// The time zone of the cron expression, such as Europe/Berlin [default: UTC]
    #[arg(long, aliases = ["tz", "timezone", "time-zone"])]
    zone: Option<String>,

    #[command(flatten)]
    input: Input,

    #[command(flatten)]
    attributes: Attributes,

    /// What a firing does while the last instance is open: skip, allow or queue-one [default: skip]
    #[arg(long, value_name = "POLICY")]
    overlap: Option<String>,

    /// Which firings are made up for after no host or service ran: skip, latest or all [default: latest]
    #[arg(long, value_name = "POLICY")]
    missed: Option<String>,
}

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
struct When {
    /// Fire at these times: minute, hour, day, month and weekday, with seconds first if there are six
    #[arg(long, value_name = "EXPRESSION")]
    cron: Option<String>,

    /// Fire at this interval
    #[arg(long, value_name = "DURATION")]
    every: Option<String>,

    /// Fire this long after the last instance ends
    #[arg(long, value_name = "DURATION")]
    after: Option<String>,

    /// Fire for each event of this name, with the event as the input
    #[arg(long, value_name = "NAME")]
    on_event: Option<String>,
}

impl Schedule {
    pub(super) async fn run(self, context: &mut Context) -> Result {
        let schedules = async |context: &mut Context| context.open_for_writing().await.map(|client| client.schedules());
        let (done, info) = match self {
            Self::List => return list(context).await,
            Self::Set(set) => {
                let schedule = set.read(context)?;
                ("set", schedules(context).await?.set(schedule).await?)
            }
            Self::Pause(Named { name }) => ("paused", schedules(context).await?.pause(name).await?),
            Self::Resume(Named { name }) => ("resumed", schedules(context).await?.resume(name).await?),
            Self::Fire(Named { name }) => {
                let id = schedules(context).await?.fire(name).await?;
                return context.output.new_id(&id);
            }
            Self::Remove(Named { name }) => {
                let removed = view::Schedule::try_from(schedules(context).await?.remove(&name).await?)?;
                return context.output.result(&removed, &format!("removed schedule {name}"));
            }
        };
        let schedule = view::Schedule::try_from(info)?;
        let next = Vec::from_iter(schedule.next.iter().take(3).map(|at| format!("{at:.0}"))).join(", ");
        let next = if next.is_empty() { next } else { format!("; it fires next at {next}") };
        context.output.result(&schedule, &format!("{done} schedule {} ({}){next}", schedule.name, schedule.when))
    }
}

impl Set {
    fn read(self, context: &Context) -> Result<dormouse::Schedule> {
        let Self { name, workflow, version, when, zone, input, attributes, overlap, missed } = self;
        let (When { cron, every, after, on_event }, limits) = (when, &context.options.limits);
        let input = input.read(limits)?;
        let new = NewSchedule {
            workflow,
            version,
            cron,
            zone,
            every,
            after,
            on_event,
            input,
            attributes: None,
            overlap,
            missed,
        };
        let schedule = new.read(&name, limits)?;
        Ok(attributes.read()?.into_iter().fold(schedule, |schedule, (name, value)| schedule.attribute(name, value)))
    }
}

async fn list(context: &mut Context) -> Result {
    let view = |info: ScheduleInfo| std::future::ready(view::Schedule::try_from(info).map_err(ClientError::from));
    let schedules = context.client().await?.schedules().list().and_then(view);
    let table = Table::new(["name", "workflow", "when", "next", "last", "skipped"]).one_line_rows();
    let row = |schedule: view::Schedule| {
        let next = schedule.next.first().map(|at| format!("{at:.0}"));
        let skipped = schedule.last_skipped_at.zip(schedule.last_skipped_because);
        vec![
            Cell::text(schedule.name),
            Cell::text(schedule.workflow),
            Cell::text(schedule.when),
            Cell::optional(if schedule.paused { Some("paused".into()) } else { next }),
            Cell::optional(schedule.last_instance),
            Cell::optional(skipped.map(|(at, why)| format!("{at:.0}: {why}"))),
        ]
    };
    if context.output.listing(schedules, table, row).await? == 0 {
        context.output.nothing("there is no schedule; `dormouse schedule set` makes one");
    }
    Ok(())
}
