//! `dormouse backup`, `copy` and `unseal`.

use std::path::PathBuf;

use dormouse::Filter;
use dormouse::store::CopyProgress;
use serde_json::json;

use crate::context::Context;
use crate::error::{Error, Result};
use crate::output::{self, Progress, instances};

/// Write a consistent copy of a SQLite store's file, while hosts go on running
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  dormouse backup /backups/orders-2027-01-31.db --store orders.db")]
pub(crate) struct Backup {
    /// The new file; one that exists is refused
    path: PathBuf,
}

impl Backup {
    pub(super) async fn run(self, context: &mut Context) -> Result {
        context.client().await?.store().backup(&self.path).await?;
        let path = self.path.to_string_lossy();
        context.output.result(&json!({"path": path}), &format!("backed up to {path}"))
    }
}

/// Copy everything into an empty store, and seal this one so that nothing runs twice
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  dormouse copy postgres://app@db/shop --store orders.db
  dormouse copy orders-2.db --store postgres://app@db/shop")]
pub(crate) struct Copy {
    /// The other store, which is created if there is none
    #[arg(value_name = "URL")]
    target: String,
}

impl Copy {
    pub(super) async fn run(self, context: &mut Context) -> Result {
        let source = context.open_for_writing().await?;
        let total = source.count(&Filter::default()).await?;
        let target = context.open_target(&self.target).await?;
        if !target.instances().is_durable() {
            return Err(Error::Usage(
                "a store in memory would end with this command; give a file or a database".into(),
            ));
        }
        let (progress, mut has_begun) = (Progress::new("copy"), false);
        let copied = source.store().copy_to(&target, |report| {
            has_begun = true;
            match report {
                CopyProgress::Written(done) if done.rows() == done.instances => {
                    progress.show("instances", done.instances, total)
                }
                // How many there are is not known until the end.
                CopyProgress::Written(done) => progress.count("history and other rows", done.rows() - done.instances),
                CopyProgress::Verified { done, of } => progress.show("verifying", done.rows(), of.rows()),
                _ => {}
            }
        });
        let copied = copied.await;
        drop(progress);
        target.close().await;
        if has_begun && copied.is_err() {
            output::note("the copy is unfinished; run this again, or go on with the source after `dormouse unseal`");
        }
        let copied = copied?;
        let report = json!({
            "instances": copied.instances, "attributes": copied.attributes, "entries": copied.entries, "intake": copied.intake,
        });
        let sentence = format!("copied and verified {}; the source is sealed", instances(copied.instances));
        context.output.result(&report, &sentence)
    }
}

/// Let a store that was copied take hosts and writes again
#[derive(clap::Args)]
#[command(after_help = "\
Whatever has run in the copy will run again here, so stop the copy's hosts for good first.

Examples:
  dormouse unseal --store orders.db")]
pub(crate) struct Unseal;

impl Unseal {
    pub(super) async fn run(self, context: &mut Context) -> Result {
        let was_sealed = context.open_for_writing().await?.store().unseal().await?;
        let sentence = if was_sealed { "unsealed the store" } else { "nothing to do: the store is not sealed" };
        context.output.result(&json!({"was_sealed": was_sealed}), sentence)
    }
}
