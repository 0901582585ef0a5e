//! `dormouse suspend`, `resume`, `cancel`, `terminate` and `delete`.

mod tally;

use dormouse::client::{Action, Effect};
use dormouse::host::stop_signal;
use dormouse::store::{CommandKind, Summary};
use dormouse::{Client, ClientError, InstanceId, Rate, Status, StoreError};
use dormouse_forms::bulk::{self, Report, Selection};
use futures::{StreamExt, TryStreamExt};
use tokio::sync::Notify;

use self::tally::Tally;
use crate::context::Context;
use crate::error::{Error, Result};
use crate::input::{Filters, STDIN, read_ids};
use crate::output::{self, Output, Progress, instances};
use crate::view::Instance;

#[derive(clap::Args)]
pub(crate) struct Steer {
    /// The instances, or - to read their ids from stdin, one a line
    #[arg(value_name = "ID")]
    ids: Vec<InstanceId>,

    /// Go ahead with every instance that the filters match
    #[arg(long, short)]
    yes: bool,

    /// Why, for `show` and `history` to repeat
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,

    /// Print the ids that it would act on, and change nothing
    #[arg(long)]
    dry_run: bool,

    /// Go no faster than this, such as 50/s or 600/m
    #[arg(long, value_name = "N/s")]
    rate: Option<Rate>,

    /// Only queue the commands, for a host to carry out
    #[arg(long)]
    no_wait: bool,

    #[command(flatten)]
    filters: Filters,
}

impl Steer {
    /// With no `kind`, it deletes. `done` is the word for what has then happened.
    pub(super) async fn run(mut self, kind: Option<CommandKind>, done: &str, context: &mut Context) -> Result {
        context.options.migrate = !self.dry_run && (self.yes || self.filters.is_empty());
        let selection = self.selection(context).await?;
        let client = context.client().await?;
        let action = bulk::action(kind, sender(&client), self.reason.clone(), self.no_wait)?;
        let mut tally = Tally::new(&action, &selection);
        if self.dry_run {
            rehearse(kind, &selection, &mut tally, context).await?;
        } else if matches!(selection, Selection::Filter(..)) && !self.yes {
            let (name, matches) = (tally.report.command, instances(selection.count(&client).await?));
            return Err(Error::Usage(format!(
                "the filters match {matches}; add --yes to {name} them, or --dry-run to list them"
            )));
        } else {
            self.carry_out(&action, &selection, &mut tally, &client).await?;
            // A closed pipe must not hide a refusal from the exit code.
            if let Err(error) = sum_up(&tally.report, done, &selection, &mut context.output) {
                return tally.verdict().and(Err(error));
            }
        }
        if tally.report.reached() == 0 {
            self.filters.warn_of_a_typo(&client).await?;
        }
        tally.verdict()
    }

    async fn selection(&mut self, context: &mut Context) -> Result<Selection> {
        let mut ids = std::mem::take(&mut self.ids);
        match (ids.is_empty(), self.filters.is_empty()) {
            (true, true) => Err(Error::Usage(
                "name the instances: give their ids, - for ids on stdin, or filters with --yes".into(),
            )),
            (false, false) => Err(Error::Usage("give either ids or filters, not both".into())),
            (true, false) => Ok(Selection::Filter(self.filters.resolve(&context.client().await?).into(), None)),
            (false, true) => {
                if ids.contains(&STDIN.into()) {
                    ids.retain(|id| *id != STDIN);
                    ids.extend(read_ids(std::io::stdin(), &context.options.limits)?);
                }
                Ok(Selection::of(ids))
            }
        }
    }

    async fn carry_out(&self, action: &Action, selection: &Selection, tally: &mut Tally, client: &Client) -> Result {
        let (progress, stop) = (Progress::new(&tally.report.command), Notify::new());
        if progress.is_visible() && selection.only_id().is_none() {
            progress.begin(selection.count(client).await?);
        }
        let mut targets = selection.targets(client, self.rate).take_until(Box::pin(stop.notified()));
        let all = selection.apply_action(client, action, &mut targets, |result| {
            progress.advance();
            if tally.add(result, &progress).is_break() {
                stop.notify_one();
            }
        });
        // A command that is cut off between its fetch and its report stays locked for a minute.
        let interrupted = async {
            stop_signal().await;
            stop.notify_one();
            progress.warn("finishing what is under way; interrupt again to leave it in the queue");
            stop_signal().await;
        };
        let (ended, is_whole) = tokio::select! {
            ended = all => (ended, true),
            () = interrupted => (Ok(()), false),
        };
        drop(progress);
        if !is_whole || targets.take_result().is_some() {
            tally.stop(Error::NotDone("interrupted before the end".into()));
        }
        if let Err(error) = ended {
            tally.stop(error.into());
        }
        Ok(())
    }
}

fn sum_up(report: &Report, done: &str, selection: &Selection, output: &mut Output) -> Result {
    let (only_id, accepted) = (selection.only_id(), report.accepted());
    // Of one instance that refused, the error says all.
    if only_id.is_some() && accepted + report.unchanged == 0 && !output.is_json() {
        return Ok(());
    }
    let whom = only_id.map_or(instances(accepted), ToString::to_string);
    let sentence = match (only_id, report.unchanged) {
        _ if report.only_queues => format!("queued {} for {whom}", report.command),
        (_, 0) => format!("{done} {whom}"),
        (Some(id), _) => format!("nothing to do: {id} is not suspended"),
        (None, others) => format!("{done} {whom}; nothing to do for {others} not suspended"),
    };
    let sentence = match report.skipped {
        0 => sentence,
        skipped_count => format!("{sentence}; skipped {skipped_count} that no longer matched"),
    };
    output.result(report, &sentence)?;
    output.flush()
}

/// Who is typing, for the history.
pub(super) fn sender(client: &Client) -> String {
    let user = whoami::username().unwrap_or_else(|_| "unknown".into());
    format!("{user}@{}", client.store().instances().options().machine)
}

/// Prints the instances that would be steered, and tallies those that would be refused as things stand.
async fn rehearse(
    kind: Option<CommandKind>,
    selection: &Selection,
    tally: &mut Tally,
    context: &mut Context,
) -> Result {
    let no_bar = Progress::new(&tally.report.command);
    let mut found = selection.summaries(&context.client().await?).and_then(|instance| {
        std::future::ready(match kind.is_some() && instance.status.is_completed() {
            true => Err(ClientError::from(StoreError::Completed { id: instance.id, status: instance.status })),
            false => Ok(instance),
        })
    });
    while let Some(instance) = found.next().await {
        let is_moot = |instance: &Summary| kind == Some(CommandKind::Resume) && instance.status != Status::Suspended;
        let effect = if instance.as_ref().is_ok_and(is_moot) { Effect::NothingToDo } else { Effect::Done };
        match &instance {
            Ok(_) if effect == Effect::NothingToDo => {}
            Ok(instance) if context.output.is_json() => context.output.json(&Instance::from(instance.clone()))?,
            Ok(instance) => context.output.id(&instance.id)?,
            Err(_) => {}
        }
        if tally.add(instance.map(|_| Some(effect)), &no_bar).is_break() {
            break;
        }
    }
    context.output.flush()?;
    output::note(&format!(
        "would {} {}; nothing was changed",
        tally.report.command,
        instances(tally.report.accepted())
    ));
    Ok(())
}
