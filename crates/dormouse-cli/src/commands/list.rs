//! `dormouse list`.

use dormouse::store::WorkflowKey;
use futures::{StreamExt, TryStreamExt};

use crate::context::Context;
use crate::error::Result;
use crate::input::Filters;
use crate::output::{self, Cell, Table};
use crate::view::Instance;

/// The rows that a terminal gets unless it asks for more.
const SCREENFUL: usize = 50;

/// List instances, newest first
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  dormouse list --workflow order --status suspended,failed --created-after 2h
  dormouse list --attr 'total>=100' --attr customer=hatter --json
  dormouse list --status suspended --ids | dormouse resume -")]
pub(crate) struct List {
    /// Print at most this many [default: 50 in a table on a terminal, and otherwise all]
    #[arg(long, short = 'n', value_name = "N")]
    limit: Option<usize>,

    /// Print only the ids, one a line
    #[arg(long, conflicts_with = "json")]
    ids: bool,

    #[command(flatten)]
    filters: Filters,
}

impl List {
    pub(super) async fn run(self, context: &mut Context) -> Result {
        let client = context.client().await?;
        let (filter, output) = (self.filters.resolve(&client), &mut context.output);
        let is_screenful = self.limit.is_none() && !self.ids && output.is_for_a_person();
        let limit = if is_screenful { SCREENFUL } else { self.limit.unwrap_or(usize::MAX) };
        let mut instances = client.list(filter.clone()).take(limit);

        let mut printed = 0;
        if self.ids {
            while let Some(instance) = instances.try_next().await? {
                output.id(&instance.id)?;
                printed += 1;
            }
        } else {
            let table = Table::new(["id", "workflow", "status", "step", "created", "error"]).one_line_rows();
            printed = output.listing(instances.map_ok(Instance::from), table, row).await?;
        }

        if printed == 0 && limit > 0 {
            output.nothing(if self.filters.is_empty() { "there are no instances" } else { "no instance matches" });
            self.filters.warn_of_a_typo(&client).await?;
        } else if is_screenful && printed == limit {
            let rest = client.count(&filter).await?.saturating_sub(printed as u64);
            if rest > 0 {
                output::note(&format!("and {rest} more; use filters, --limit, or --json for all"));
            }
        }
        Ok(())
    }
}

fn row(instance: Instance) -> Vec<Cell> {
    vec![
        Cell::text(instance.id),
        Cell::text(WorkflowKey::new(instance.workflow, instance.version)),
        Cell::Status(instance.status),
        Cell::optional(instance.step),
        Cell::Age(instance.created_at),
        Cell::optional(instance.last_error),
    ]
}
