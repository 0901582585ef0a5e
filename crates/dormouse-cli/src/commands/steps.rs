//! `dormouse steps`: step queues.

use dormouse::Rate;
use dormouse::store::{Name, QueueChange};
use dormouse_forms::input::OrOff;
use futures::TryStreamExt;

use crate::context::Context;
use crate::error::Result;
use crate::output::{Cell, Table};
use crate::view::StepQueue;

/// List step queues, and change their limits while they run
#[derive(clap::Subcommand)]
#[command(after_help = "\
Examples:
  dormouse steps list
  dormouse steps set psp --concurrency 5 --rate 20/s
  dormouse steps pause psp")]
pub(crate) enum Steps {
    /// List the step queues, with how many steps run and wait in each
    #[command(after_help = "Examples:\n  dormouse steps list --json | jq 'select(.waiting > 0)'")]
    List,
    Set(Set),
    /// Let no attempt begin; those that are running go on
    #[command(after_help = "Examples:\n  dormouse steps pause psp")]
    Pause(Named),
    /// Let attempts begin again
    #[command(after_help = "Examples:\n  dormouse steps resume psp")]
    Resume(Named),
}

#[derive(clap::Args)]
pub(crate) struct Named {
    /// The queue
    name: Name,
}

/// Set a queue's limits across all hosts, in place of those in the code
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  dormouse steps set psp --concurrency 5 --rate 20/s
  dormouse steps set psp --rate off
  dormouse steps set psp --reset")]
#[command(group = clap::ArgGroup::new("change").args(["concurrency", "rate", "reset"]).required(true).multiple(true))]
pub(crate) struct Set {
    /// The queue, which is made if no step has used it yet
    name: Name,

    /// How many attempts may run at once
    #[arg(long, alias = "limit", value_name = "N|off")]
    concurrency: Option<OrOff<u32>>,

    /// How often one may begin, such as 20/s, 600/m or 100/15m
    #[arg(long, value_name = "RATE|off")]
    rate: Option<OrOff<Rate>>,

    /// Go back to the limits in the code
    #[arg(long, conflicts_with_all = ["concurrency", "rate"])]
    reset: bool,
}

impl Steps {
    pub(super) async fn run(self, context: &mut Context) -> Result {
        let (name, change) = match self {
            Self::List => return list(context).await,
            Self::Set(Set { name, reset: true, .. }) => (name, QueueChange::Reset),
            Self::Set(Set { name, concurrency, rate, .. }) => (
                name,
                QueueChange::Set { concurrency: concurrency.map(|limit| limit.0), rate: rate.map(|limit| limit.0) },
            ),
            Self::Pause(Named { name }) => (name, QueueChange::Pause),
            Self::Resume(Named { name }) => (name, QueueChange::Resume),
        };
        let queue = StepQueue::from(context.open_for_writing().await?.step_queues().change(name, change).await?);
        let at_once = queue.concurrency.map_or_else(|| "any number".into(), |most| most.to_string());
        let rate = queue.rate.as_deref().unwrap_or("any rate");
        let paused = if queue.paused { ", but it is paused" } else { "" };
        context.output.result(&queue, &format!("step queue {} runs {at_once} at once, at {rate}{paused}", queue.name))
    }
}

async fn list(context: &mut Context) -> Result {
    let queues = context.client().await?.step_queues().list().map_ok(StepQueue::from);
    let table = Table::new(["name", "concurrency", "rate", "set by", "paused", "running", "waiting"]).one_line_rows();
    let row = |queue: StepQueue| {
        vec![
            Cell::text(queue.name),
            Cell::optional(queue.concurrency),
            Cell::optional(queue.rate),
            Cell::text(if queue.overruled { "operator" } else { "code" }),
            Cell::text(if queue.paused { "yes" } else { "no" }),
            Cell::text(queue.running),
            Cell::text(queue.waiting),
        ]
    };
    if context.output.listing(queues, table, row).await? == 0 {
        context.output.nothing("no step has used a queue, and none has been set");
    }
    Ok(())
}
