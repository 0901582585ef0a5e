//! `dormouse publish`.

use std::time::Duration;

use dormouse::store::Name;
use dormouse::{Event, parse_duration};
use serde_json::json;

use crate::context::Context;
use crate::error::Result;
use crate::input::Data;

/// Publish an event to whoever waits for its name and key, and keep it for those who have yet to ask
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  dormouse publish paid --key ref-9 --data '{\"cents\": 1200}'
  dormouse publish paid --key ref-9 --data-file webhook.json --id evt_81 --source psp --keep 7d")]
pub(crate) struct Publish {
    /// The event's name
    name: Name,

    /// The correlation key, such as a payment's reference
    #[arg(long)]
    key: Name,

    #[command(flatten)]
    data: Data,

    /// Where it comes from
    #[arg(long)]
    source: Option<Name>,

    /// Make it safe to publish again: while one with this name, key and id is kept, another is dropped
    #[arg(long)]
    id: Option<Name>,

    /// How long it is kept for instances that have yet to ask [default: 1d]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    keep: Option<Duration>,
}

impl Publish {
    pub(super) async fn run(self, context: &mut Context) -> Result {
        let Self { name, key, data, source, id, keep } = self;
        let data = data.read(&context.options.limits)?;
        let mut event = context.open_for_writing().await?.publish(Event::named(&name), &key, data);
        event = source.into_iter().fold(event, |event, source| event.source(source));
        event = id.into_iter().fold(event, |event, id| event.id(id));
        keep.into_iter().fold(event, |event, keep| event.keep(keep)).await?;
        context.output.result(&json!({"event": name, "key": key}), &format!("published {name} with key {key}"))
    }
}
