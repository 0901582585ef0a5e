//! The folder of workflow files that `serve` runs as one more application.

use std::path::PathBuf;

use dormouse::Store;
use dormouse_files::Following;
use dormouse_server::Application;

use crate::commands::host::folder;
use crate::error::{Error, Result};

#[derive(clap::Args)]
pub(super) struct Workflows {
    /// Also serve the workflow files in this folder, as an application with the folder's name
    #[arg(long, value_name = "DIR")]
    workflows: Option<PathBuf>,

    /// Let their shell tasks run; otherwise one suspends its instance
    #[arg(long, requires = "workflows")]
    allow_shell: bool,
}

impl Workflows {
    /// The application whose command is `dormouse host DIR`.
    ///
    /// Call it only at the start: once an upgrade has replaced this program, Linux gives its path as `… (deleted)`.
    pub(super) fn application(&self) -> Result<Option<Application>> {
        let Some(path) = &self.workflows else { return Ok(None) };
        let program =
            std::env::current_exe().map_err(|error| Error::NotDone(format!("cannot find this program: {error}")))?;
        let mut application = Application::new(folder(path, self.allow_shell)?.application(), program);
        let path = path.to_str().ok_or_else(|| Error::Usage("the path of --workflows must be UTF-8".into()))?;
        let shell = self.allow_shell.then_some("--allow-shell");
        application.arguments = ["host"].into_iter().chain(shell).chain(["--", path]).map(String::from).collect();
        Ok(Some(application))
    }

    /// Keeps the files' workflows and schedules in the store, also while their host is stopped.
    pub(super) async fn publish(&self, store: &Store) -> Result<Option<Following>> {
        let Some(path) = &self.workflows else { return Ok(None) };
        Ok(Some(folder(path, self.allow_shell)?.publish(store).await?))
    }
}
