//! `dormouse signal`.

use dormouse::InstanceId;
use dormouse::store::Name;
use serde_json::json;

use crate::context::Context;
use crate::error::Result;
use crate::input::Data;

/// Send a signal, which is kept until the instance takes it
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  dormouse signal order-17 approval --data '\"Approve\"'
  dormouse signal order-17 payment --data-file webhook.json --key evt_81")]
pub(crate) struct Signal {
    /// The instance
    id: InstanceId,

    /// The signal's name
    name: Name,

    #[command(flatten)]
    data: Data,

    /// Where it comes from
    #[arg(long)]
    source: Option<Name>,

    /// Make it safe to send again: of the signals with this name and key, only the first is delivered
    #[arg(long)]
    key: Option<Name>,
}

impl Signal {
    pub(super) async fn run(self, context: &mut Context) -> Result {
        let Self { id, name, data, source, key } = self;
        let data = data.read(&context.options.limits)?;
        let mut signal = context.open_for_writing().await?.signal(&id, dormouse::Signal::named(&name), data);
        if let Some(key) = key {
            signal = signal.key(key);
        }
        source.into_iter().fold(signal, |signal, source| signal.source(source)).await?;
        context.output.result(&json!({"id": id, "signal": name}), &format!("sent {name} to {id}"))
    }
}
