//! `dormouse run`.

use std::path::PathBuf;
use std::pin::pin;
use std::time::{Duration, Instant};

use dormouse::host::stop_signal;
use dormouse::millis;
use dormouse_files::{Running, WorkflowFile};
use futures::FutureExt;

use super::{validate, wait};
use crate::context::Context;
use crate::error::{Error, Result};
use crate::input::Input;
use crate::output::{self, Narrator};
use crate::view::{self, Json};

/// A task that is still running after this is cut off, and runs again when the instance is continued.
const GRACE: Duration = millis(250);

/// Run a workflow file, or continue an instance of it, and print its output as JSON
#[derive(clap::Args)]
#[command(after_help = "\
Each task is shown on stderr as it begins. Shell tasks are allowed. The exit code is 0 if the
instance succeeded, 1 if it ended otherwise or is suspended, 2 if the file is invalid, 3 if the
timeout passed, and 130 after Ctrl-C. After the last two, the same --id continues it.

Examples:
  dormouse run deploy.yaml --input '{\"version\": \"1.4.0\"}'
  dormouse run deploy.yaml --id deploy-17 --input-file release.yaml --timeout 10m")]
pub(crate) struct Run {
    /// A YAML or JSON file in the Open Workflow Specification
    file: PathBuf,

    /// The instance's id; one that exists goes on where it was [default: a new UUID]
    #[arg(long)]
    id: Option<String>,

    #[command(flatten)]
    input: Input,

    /// Stop after this long, such as 90s or 2h 30m; the instance can be continued
    #[arg(long, value_name = "DURATION", value_parser = dormouse::parse_duration)]
    timeout: Option<Duration>,
}

impl Run {
    pub(super) async fn run(self, context: &mut Context) -> Result {
        let Self { file: path, id, input, timeout } = self;
        let file = WorkflowFile::read(&path).map_err(|invalid| {
            invalid.problems.iter().for_each(output::problem);
            validate::not_valid(&path)
        })?;
        file.warnings().iter().for_each(output::problem);
        let input = input.read(&context.options.limits)?;
        let id = id.unwrap_or_else(|| uuid::Uuid::now_v7().to_string());
        context.options.limits.check_name("the instance's id", &id)?;
        output::start_log("error");
        context.options.create = true;
        let client = context.open_for_writing().await?;
        // Listened for from here on, so that Ctrl-C always gets to say how to continue.
        let mut interrupted = pin!(stop_signal().fuse());
        let _ = futures::poll!(&mut interrupted);

        output::note(&format!("running {} as {id}", file.name()));
        let narrator = Narrator::new(&id);
        let run = dormouse_files::Run::new(file, &id).on_progress(move |progress| narrator.tell(progress));
        let running = run
            .start(client.store(), input.clone().unwrap_or_else(|| serde_json::value::RawValue::NULL.to_owned()))
            .await?;
        note_what_is_continued(&running, input.as_ref());
        let (began, again) =
            (Instant::now(), format!("dormouse run {} --id {}", quoted(&path.to_string_lossy()), quoted(&id)));
        let again = match context.url() {
            url if std::env::var("DORMOUSE_STORE").as_deref().unwrap_or(crate::context::DEFAULT_STORE) == url => again,
            url => format!("{again} --store {}", quoted(&crate::passwords::hide(url, url))),
        };
        let result = tokio::select! {
            biased;
            result = wait::result(running.instance(), timeout) => result,
            error = client.store().wait_until_excluded() => return Err(error.into()),
            () = &mut interrupted => Err(Error::Interrupted(format!("stopped; continue it with: {again}"))),
        };
        if result.is_ok() {
            let left = timeout.map_or(Duration::MAX, |timeout| timeout.saturating_sub(began.elapsed()));
            tokio::select! {
                biased;
                open = running.settle() => open?.iter().for_each(|child| output::note(&format!("its child {child} is left to a host"))),
                () = tokio::time::sleep(left) => output::note(&format!("a child is still at work; continue it with: {again}")),
                () = interrupted => output::note(&format!("a child is still at work; continue it with: {again}")),
            }
        }
        running.stop(GRACE).await;
        match result {
            Ok(output) => context.output.json(&view::compact(&output)),
            Err(Error::TimedOut(cause)) => Err(Error::TimedOut(format!("{cause}\ncontinue it with: {again}"))),
            Err(error) => Err(error),
        }
    }
}

fn note_what_is_continued(running: &Running, input: Option<&Json>) {
    let Some(earlier) = running.earlier() else { return };
    match earlier.summary.status.is_completed() {
        true => output::note("it has ended already, and this is its outcome"),
        false => output::note("it exists, and goes on where it was"),
    }
    if running.has_changed() {
        output::warning("the file has changed, but the instance keeps the definition that it started with");
    }
    let stored = earlier.input.to_json().ok();
    if input.zip(stored).is_some_and(|(given, stored)| view::compact(given).get() != view::compact(&stored).get()) {
        output::warning("the instance keeps the input that it started with; use another --id for this one");
    }
}

/// As a shell needs it.
fn quoted(word: &str) -> String {
    match word.chars().all(|c| c.is_alphanumeric() || "_-./:@%+,=".contains(c)) {
        true => word.into(),
        false => format!("'{}'", word.replace('\'', r"'\''")),
    }
}
