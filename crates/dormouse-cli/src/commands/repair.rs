//! `dormouse resolve` and `dormouse fork`.

use std::path::PathBuf;

use dormouse::InstanceId;
use dormouse::store::Name;
use serde_json::json;

use super::steer::sender;
use crate::context::Context;
use crate::error::Result;
use crate::input::{parse_json, read_json};
use crate::view::Json;

/// Answer the step at which an instance is suspended, and let it go on
#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("answer").required(true), after_help = "\
Examples:
  dormouse resolve order-17 --result '{\"charge\": \"ch_81\"}' --reason 'charged by hand'
  dormouse resolve order-17 --fail 'the card was stolen'")]
pub(crate) struct Resolve {
    /// The suspended instance
    id: InstanceId,

    /// What the step should have returned
    #[arg(long, group = "answer", value_name = "JSON", value_parser = parse_json, allow_negative_numbers = true)]
    result: Option<Json>,

    /// Read that from a file, or with - from stdin
    #[arg(long, group = "answer", value_name = "PATH")]
    result_file: Option<PathBuf>,

    /// Give the workflow a permanent error with this message
    #[arg(long, group = "answer", value_name = "TEXT")]
    fail: Option<String>,

    /// The step [default: the one that suspended it, or the only unfinished one]
    #[arg(long, value_name = "NAME")]
    step: Option<Name>,

    /// Why, for `history` to repeat
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
}

impl Resolve {
    pub(super) async fn run(self, context: &mut Context) -> Result {
        let Self { id, result, result_file, fail, step, reason } = self;
        let result = result_file.map(|path| read_json(&path, &context.options.limits)).transpose()?.or(result);
        let client = context.open_for_writing().await?;
        let answer = fail.map_or(Ok(result), |message| Err(dormouse::Error::permanent(message)));
        let resolve = client.resolve(&id, answer).sender(sender(&client));
        let resolve = step.into_iter().fold(resolve, |resolve, step| resolve.step(step));
        let step = reason.into_iter().fold(resolve, |resolve, reason| resolve.reason(reason)).await?;
        context.output.result(&json!({"id": id, "step": step}), &format!("resolved {step} of {id}"))
    }
}

/// Start a new instance from a failed one's records, and print its id
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  dormouse fork order-17 --from ship --id order-17b --reason 'the address is mended'
  dormouse wait \"$(dormouse fork order-17 --from ship)\"")]
pub(crate) struct Fork {
    /// The instance, which has failed or was cancelled or terminated
    #[arg(value_name = "ID")]
    source: InstanceId,

    /// The first step to run again; of several with this name, the last
    #[arg(long, value_name = "STEP")]
    from: Name,

    /// The new instance's id; one that exists is refused [default: a new UUID]
    #[arg(long)]
    id: Option<String>,

    /// Why, for `history` to repeat
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
}

impl Fork {
    pub(super) async fn run(self, context: &mut Context) -> Result {
        let id = self.id.unwrap_or_else(|| uuid::Uuid::now_v7().to_string());
        let client = context.open_for_writing().await?;
        let fork = client.fork(self.source, self.from, &id).sender(sender(&client));
        self.reason.into_iter().fold(fork, |fork, reason| fork.reason(reason)).await?;
        context.output.new_id(&id)
    }
}
