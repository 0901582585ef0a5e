//! `dormouse history`.

use dormouse::store::excerpt;
use dormouse::{ClientError, InstanceId};
use futures::StreamExt;

use crate::context::Context;
use crate::error::Result;
use crate::output::{Cell, Table};
use crate::view::HistoryEntry;

/// Enough of a result to know it by.
const DATA_BYTES: usize = 120;

/// Print what has happened to an instance, oldest first
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  dormouse history order-17
  dormouse history order-17 --json | jq 'select(.event == \"failed\")'")]
pub(crate) struct History {
    /// The instance
    id: InstanceId,
}

impl History {
    pub(super) async fn run(self, context: &mut Context) -> Result {
        let entries = context.client().await?.history(self.id);
        let entries = entries.map(|entry| Ok::<_, ClientError>(HistoryEntry::try_from(entry?)?));
        context.output.listing(entries, Table::new(["at", "kind", "name", "event", "detail"]), row).await.map(drop)
    }
}

fn row(entry: HistoryEntry) -> Vec<Cell> {
    vec![
        // Exact, since neighbours are often a millisecond apart.
        Cell::text(format_args!("{:.3}", entry.at)),
        Cell::text(entry.kind),
        Cell::text(entry.name),
        Cell::text(entry.event),
        Cell::optional(entry.detail.or_else(|| Some(excerpt(entry.data?.get(), DATA_BYTES)))),
    ]
}
