//! What the service may start.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use dormouse::secs;
use dormouse::store::{Address, Name, Offer, WorkflowKey};

/// A program that hosts some workflows.
#[derive(Clone, PartialEq)]
#[non_exhaustive]
pub struct Application {
    /// The group that it belongs to.
    pub site: Name,
    /// Its name within the site.
    pub name: Name,
    /// The program: a path, or a bare name to find on `PATH`. No shell is involved.
    pub command: PathBuf,
    /// Its arguments.
    pub arguments: Vec<String>,
    /// The folder that it runs in.
    pub folder: PathBuf,
    /// Variables to add to the service's own.
    pub environment: BTreeMap<String, String>,
    /// The workflows that it offers. They can be started before it has ever run.
    pub workflows: Vec<WorkflowKey>,
    /// How long it stays once it holds nothing. With `None`, [`Application::IDLE`].
    pub idle: Option<Duration>,
    /// Whether it runs even with no work.
    pub always_on: bool,
    /// How long it may take to start its host.
    pub start_timeout: Duration,
    /// How long it may take to stop before it is killed.
    pub stop_timeout: Duration,
    /// How long it may take to answer a command before that attempt has failed.
    pub command_timeout: Duration,
}

impl Application {
    /// The default idle time.
    pub const IDLE: Duration = secs(60);

    /// An application in the default site, with the default settings, that runs in the current folder.
    pub fn new(name: impl Into<Name>, command: impl Into<PathBuf>) -> Self {
        Self {
            site: "default".into(),
            name: name.into(),
            command: command.into(),
            arguments: Vec::new(),
            folder: ".".into(),
            environment: BTreeMap::new(),
            workflows: Vec::new(),
            idle: None,
            always_on: false,
            start_timeout: secs(60),
            stop_timeout: secs(30),
            command_timeout: dormouse::dispatch::PATIENCE,
        }
    }

    pub(crate) fn offers(&self) -> impl Iterator<Item = Offer> {
        self.workflows.iter().map(|workflow| Offer {
            workflow: workflow.clone(),
            address: Address::new(&self.site, &self.name, workflow.to_string()),
        })
    }
}

/// Shows only names, since arguments and variables may hold secrets.
impl fmt::Debug for Application {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Application").field("site", &self.site).field("name", &self.name).finish_non_exhaustive()
    }
}
