//! `dormouse show`.

use dormouse::InstanceId;
use dormouse::store::WorkflowKey;

use crate::context::Context;
use crate::error::Result;
use crate::output::Cell;
use crate::view::Details;

/// Show one instance, with why it is not moving
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  dormouse show order-17
  dormouse show order-17 --json | jq .input")]
pub(crate) struct Show {
    /// The instance
    id: InstanceId,
}

impl Show {
    pub(super) async fn run(self, context: &mut Context) -> Result {
        let details = Details::try_from(context.client().await?.describe(self.id).await?)?;
        match context.output.is_json() {
            true => context.output.json(&details),
            false => context.output.record(fields(details)),
        }
    }
}

/// The holder and the reason are left out, because `why` tells both.
fn fields(details: Details) -> Vec<(&'static str, Cell)> {
    let Details { instance, input, output, error, unread_signals, handlers, why, .. } = details;
    let (message, data) = error.map_or((None, None), |error| (Some(error.message), error.data));
    let attributes = instance.attributes.iter().map(|(name, value)| format!("{name}={value}"));
    let application = (!instance.application.is_empty()).then(|| format!("{}/{}", instance.site, instance.application));
    let has_handlers = handlers != Default::default();
    vec![
        ("Id", Cell::text(instance.id)),
        ("Workflow", Cell::text(WorkflowKey::new(instance.workflow, instance.version))),
        ("Status", Cell::Status(instance.status)),
        ("Why", Cell::Lines(why)),
        ("Step", Cell::optional(instance.step)),
        ("Error", message.map_or(Cell::Empty, Cell::Lines)),
        ("Error data", Cell::optional(data)),
        ("Signals", Cell::optional((unread_signals > 0).then(|| format!("{unread_signals} unread")))),
        ("Handlers", Cell::optional(has_handlers.then(|| format!("{} open, {} done", handlers.open, handlers.done)))),
        ("Created", Cell::Time(instance.created_at)),
        ("Updated", Cell::Time(instance.updated_at)),
        ("Parent", Cell::optional(instance.parent)),
        ("Application", Cell::optional(application)),
        ("Machine", Cell::optional(instance.machine)),
        ("Attributes", Cell::list(attributes)),
        ("Input", Cell::text(input)),
        ("Output", Cell::optional(output)),
    ]
}
