//! `dormouse queue` and `dormouse errors`: the command queue, and its error log.

use futures::TryStreamExt;

use crate::context::Context;
use crate::error::Result;
use crate::output::{Cell, Table};
use crate::view::{CommandError, QueuedCommand};

/// List the commands that wait to be carried out, oldest first
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  dormouse queue
  dormouse queue --json | jq 'select(.attempts > 0)'")]
pub(crate) struct Queue;

impl Queue {
    pub(super) async fn run(self, context: &mut Context) -> Result {
        let client = context.client().await?;
        let queue = client.command_queue().map_ok(|queued| QueuedCommand::new(queued, client.store().clock().now()));
        let table = Table::new(["instance", "command", "attempts", "locked", "sent", "by", "reason"]).one_line_rows();
        let row = |queued: QueuedCommand| {
            vec![
                Cell::text(queued.instance),
                Cell::text(queued.command),
                Cell::text(queued.attempts),
                Cell::text(if queued.locked { "yes" } else { "no" }),
                Cell::Age(queued.sent_at),
                Cell::optional(queued.sender),
                Cell::optional(queued.reason),
            ]
        };
        if context.output.listing(queue, table, row).await? == 0 {
            context.output.nothing("no command is queued");
        }
        Ok(())
    }
}

/// List the commands that failed every attempt
#[derive(clap::Args)]
#[command(after_help = "\
An entry goes when its instance is sent a new command, or is deleted.

Examples:
  dormouse errors
  dormouse errors --json | jq 'select(.command == \"resume\").instance' | dormouse resume -")]
pub(crate) struct Errors;

impl Errors {
    pub(super) async fn run(self, context: &mut Context) -> Result {
        let errors = context.client().await?.command_errors().map_ok(CommandError::from);
        let table = Table::new(["instance", "command", "attempts", "last", "machine", "code", "message"]);
        let row = |error: CommandError| {
            vec![
                Cell::text(error.instance),
                Cell::text(error.command),
                Cell::text(error.attempts),
                Cell::Age(error.last_attempt_at),
                Cell::text(error.machine),
                Cell::text(error.code),
                Cell::text(error.message),
            ]
        };
        if context.output.listing(errors, table, row).await? == 0 {
            context.output.nothing("no command has failed");
        }
        Ok(())
    }
}
