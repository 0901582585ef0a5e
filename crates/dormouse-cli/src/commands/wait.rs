//! `dormouse wait`.

use std::time::Duration;

use dormouse::{Handle, InstanceId, Status, Workflow};
use dormouse_forms::words;

use crate::context::Context;
use crate::error::{Error, Result};
use crate::view::{self, Json};

/// How long the store has, once the timeout has passed, to say where the instance stands.
const LAST_LOOK: Duration = Duration::from_secs(2);

/// Wait for an instance to end or be suspended, and print its output as JSON
#[derive(clap::Args)]
#[command(after_help = "\
The exit code is 0 if it succeeded, 1 if it ended otherwise or is suspended, and 3 if the timeout passed.

Examples:
  dormouse wait order-17 --timeout 5m | jq .tracking")]
pub(crate) struct Wait {
    /// The instance
    id: InstanceId,

    /// Give up after this long, such as 90s or 2h 30m; the instance goes on
    #[arg(long, value_name = "DURATION", value_parser = dormouse::parse_duration)]
    timeout: Option<Duration>,
}

impl Wait {
    pub(super) async fn run(self, context: &mut Context) -> Result {
        let instance = context.client().await?.handle(Workflow::<Json, Json>::named("", None), self.id);
        let output = result(&instance, self.timeout).await?;
        context.output.json(&view::compact(&output))
    }
}

pub(super) async fn result(instance: &Handle<Json>, timeout: Option<Duration>) -> Result<Json> {
    let Some(timeout) = timeout else { return Ok(instance.result().await?) };
    let mut patience = timeout;
    loop {
        if let Ok(result) = tokio::time::timeout(patience, instance.result()).await {
            return Ok(result?);
        }
        let waited = format!("gave up on instance `{}` after {}", instance.id(), words::duration(timeout));
        let Ok(described) = tokio::time::timeout(LAST_LOOK, instance.describe()).await else {
            return Err(Error::TimedOut(format!("{waited}: the store does not answer")));
        };
        match described {
            Ok(details) if matches!(details.summary.status, Status::Executing | Status::Idle) => {
                return Err(Error::TimedOut(format!("{waited}: {}", details.why)));
            }
            // It has stopped, and the timeout was too short even to read how.
            Ok(_) => patience = dormouse::secs(1),
            Err(error) if error.is_not_found() => return Err(error.into()),
            Err(error) => return Err(Error::TimedOut(format!("{waited}: {error}"))),
        }
    }
}
