//! `dormouse count`.

use dormouse::Field;
use futures::stream;

use crate::context::Context;
use crate::error::{Error, Result};
use crate::input::{Filters, OneOf};
use crate::output::{Cell, Table};
use crate::view::{self, Group};

/// Count instances, in all or in groups
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  dormouse count --group-by workflow,status
  dormouse count --status suspended --group-by step,error
  dormouse count --status failed --updated-after 1h")]
pub(crate) struct Count {
    /// Print a row for each combination of these fields, largest first
    #[arg(long, short, value_name = "FIELD,…", value_delimiter = ',')]
    #[arg(value_parser = OneOf::new("a field to group by", Field::ALL.map(|field| (field.as_str(), field))))]
    group_by: Vec<Field>,

    #[command(flatten)]
    filters: Filters,
}

impl Count {
    pub(super) async fn run(self, context: &mut Context) -> Result {
        let client = context.client().await?;
        let view::Count { count, groups } =
            view::Count::take(&client, &self.filters.resolve(&client), &self.group_by).await?;
        if count == 0 {
            self.filters.warn_of_a_typo(&client).await?;
        }
        if self.group_by.is_empty() {
            return context.output.json(&count);
        }

        let fields = groups.iter().take(1).flat_map(|first| &first.values).map(|(field, _)| field.as_str());
        let table = Table::new(["count"].into_iter().chain(fields));
        let groups = groups.into_iter().map(Ok::<_, Error>);
        if context.output.listing(stream::iter(groups), table, row).await? == 0 {
            context.output.nothing("no instance matches");
        }
        Ok(())
    }
}

fn row(group: Group) -> Vec<Cell> {
    let values = group.values.into_iter().map(|(field, value)| match (field, value.as_deref().map(str::parse)) {
        (Field::Status, Some(Ok(status))) => Cell::Status(status),
        _ => Cell::optional(value),
    });
    [Cell::text(group.count)].into_iter().chain(values).collect()
}
