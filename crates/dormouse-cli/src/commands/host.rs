//! `dormouse host`.

use std::path::{Path, PathBuf};

use dormouse_files::Folder;
use futures::FutureExt;

use crate::context::Context;
use crate::error::{Error, Result};
use crate::output;

/// Run the workflow files in a folder, and follow their changes
#[derive(clap::Args)]
#[command(after_help = "\
SIGTERM or Ctrl-C lets running tasks end, for up to 25 s, and stops. The log goes to stderr.
A secret that a file declares comes from the variable DORMOUSE_SECRET_NAME.

Examples:
  dormouse host flows
  DORMOUSE_SECRET_API_TOKEN=... dormouse host flows --allow-shell")]
pub(crate) struct Host {
    /// The folder, whose .yaml, .yml and .json files are workflows
    #[arg(value_name = "DIR")]
    folder: PathBuf,

    /// Let shell tasks run; otherwise one suspends its instance
    #[arg(long)]
    allow_shell: bool,

    /// The application that its instances belong to [default: the folder's name]
    #[arg(long, value_name = "NAME")]
    application: Option<String>,
}

impl Host {
    pub(super) async fn run(self, context: &mut Context) -> Result {
        let folder =
            self.application.into_iter().fold(folder(&self.folder, self.allow_shell)?, Folder::with_application);
        output::start_log("info");
        context.options.create = true;
        let client = context.open_for_writing().await?;
        let host = folder.host(client.store()).await?;
        // Said only once the signals are listened for.
        tokio::join!(biased; host.run(dormouse::secs(25)), async { tracing::info!("hosting {}", self.folder.display()) });
        // The host stops by itself when a migration excludes this build.
        client.store().wait_until_excluded().now_or_never().map_or(Ok(()), |error| Err(error.into()))
    }
}

/// Checked first, so that a mistyped folder leaves no new store behind.
pub(super) fn folder(path: &Path, allows_shell: bool) -> Result<Folder> {
    match std::fs::read_dir(path) {
        Ok(_) => Ok(Folder::new(path).allow_shell(allows_shell)),
        Err(_) if path.is_file() => {
            Err(Error::Usage(format!("{} is a file; give its folder, or use `dormouse run`", path.display())))
        }
        Err(cause) => Err(dormouse_files::Error::Folder { path: path.into(), cause }.into()),
    }
}
