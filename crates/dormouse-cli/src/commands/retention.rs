//! `dormouse retention`.

use std::time::Duration;

use dormouse_forms::input::{self, OrOff};
use dormouse_forms::retention::RetentionChange;
use dormouse_forms::words;

use crate::context::Context;
use crate::error::{Error, Result};
use crate::view;

/// Show or set how long the store keeps completed instances
#[derive(clap::Args)]
#[command(after_help = "\
Running hosts delete the instances that ended longer ago than this, with their history. A shorter
period that would delete any instance now needs --yes.

Examples:
  dormouse retention
  dormouse retention 30d --dry-run
  dormouse retention 30d --yes
  dormouse retention off")]
pub(crate) struct Retention {
    /// A duration such as 30d, or `off` to keep them for ever
    #[arg(value_name = "DURATION|off", value_parser = |typed: &str| input::retention(typed).map(OrOff))]
    period: Option<OrOff<Duration>>,

    /// Set the period even if that deletes instances now
    #[arg(long, short, requires = "period")]
    yes: bool,

    /// Print how many instances the period would delete now, and change nothing
    #[arg(long, requires = "period")]
    dry_run: bool,
}

impl Retention {
    pub(super) async fn run(self, context: &mut Context) -> Result {
        let client = context.client().await?;
        let Some(OrOff(period)) = self.period else {
            let period = client.store().instances().retention().await?;
            let sentence = format!("completed instances are kept for {}", format_period(period));
            return context.output.result(&view::Retention::from(period), &sentence);
        };
        let change = RetentionChange::preview_period(&client, period).await?;
        let (period_text, expired_instances) = (format_period(period), change.describe_expired_instances());
        if change.needs_confirmation() && !self.yes && !self.dry_run {
            return Err(Error::Usage(format!(
                "a retention period of {period_text} would delete {}; add --yes to set it",
                expired_instances.unwrap_or_default()
            )));
        }
        if !self.dry_run {
            context.open_for_writing().await?.store().instances().set_retention(period).await?;
        }
        let (keep_verb, delete_verb) = if self.dry_run { ("would be", "would delete") } else { ("are", "deletes") };
        let deletion = expired_instances.map(|text| format!("; that {delete_verb} {text}")).unwrap_or_default();
        let sentence = format!("completed instances {keep_verb} kept for {period_text}{deletion}");
        context.output.result(&change.to_view(), &sentence)
    }
}

fn format_period(period: Option<Duration>) -> String {
    period.map_or_else(|| "ever".into(), words::duration)
}
