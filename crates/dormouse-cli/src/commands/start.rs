//! `dormouse start`.

use dormouse::Workflow;
use dormouse::store::Name;

use crate::context::Context;
use crate::error::Result;
use crate::input::{Attributes, Input};
use crate::view::Json;

/// Create an instance of a workflow, and print its id
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  dormouse start order --id order-17 --input '{\"total\": 42}' --attr customer=hatter
  dormouse wait \"$(dormouse start order --input-file order.json)\"")]
pub(crate) struct Start {
    /// A workflow that some host has offered, though none need be running
    workflow: Name,

    /// The instance's id; one that exists is refused [default: a new UUID]
    #[arg(long)]
    id: Option<String>,

    /// The workflow's version [default: the highest that has been offered]
    #[arg(long, value_name = "N")]
    version: Option<u32>,

    #[command(flatten)]
    input: Input,

    #[command(flatten)]
    attributes: Attributes,
}

impl Start {
    pub(super) async fn run(self, context: &mut Context) -> Result {
        let (input, attributes) = (self.input.read(&context.options.limits)?, self.attributes.read()?);
        let id = self.id.unwrap_or_else(|| uuid::Uuid::now_v7().to_string());
        let workflow = Workflow::<_, Json>::named(self.workflow, self.version);
        let start = context.open_for_writing().await?.start(workflow, &id, input);
        attributes.into_iter().fold(start, |start, (name, value)| start.attribute(name, value)).await?;
        context.output.new_id(&id)
    }
}
