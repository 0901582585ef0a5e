//! Hosting a folder of workflow files.

use std::path::{Path, PathBuf};
use std::time::Duration;

use dormouse::{Client, ClientError, Host, Store};
use tokio_util::task::AbortOnDropHandle;

use crate::Error;
use crate::follower::Follower;
use crate::library::{self, Library, Settings};

/// A folder of workflow files: those directly in it that end in `.yaml`, `.yml` or `.json`.
///
/// New, edited and removed files are followed. Problems go to the `tracing` log, and a file that has one stays as it
/// last was, without disturbing the others.
///
/// ```
/// # use dormouse::{Workflow, secs};
/// # #[tokio::main]
/// # async fn main() -> anyhow::Result<()> {
/// # let (store, flows) = (dormouse::open("memory://").await?, tempfile::tempdir()?);
/// let text = "document: {dsl: 1.0.0, namespace: docs, name: double, version: 1.0.0}\ndo: [double: {set: . * 2}]";
/// std::fs::write(flows.path().join("double.yaml"), text)?;
///
/// let host = dormouse_files::Folder::new(flows.path()).host(&store).await?;
/// let double = Workflow::<u32, u32>::named("double", None);
/// assert_eq!(host.client().start(double, "d-1", 21).await?.result().await?, 42);
/// host.shutdown(secs(25)).await;
/// # Ok(())
/// # }
/// ```
#[derive(Debug, Clone)]
#[must_use = "a folder does nothing until it is hosted or published"]
pub struct Folder {
    path: PathBuf,
    application: String,
    allows_shell: bool,
}

/// A running host of a [`Folder`].
#[derive(Debug)]
pub struct FolderHost {
    host: Host,
    _following: Following,
}

/// Follows a [`Folder`]'s changes until it is dropped.
#[derive(Debug)]
#[must_use = "the folder is followed only until this is dropped"]
pub struct Following {
    _task: AbortOnDropHandle<()>,
}

impl Folder {
    /// The folder at `path`.
    pub fn new(path: impl AsRef<Path>) -> Self {
        let path = path.as_ref();
        Self { path: path.into(), application: library::application_of(path), allows_shell: false }
    }

    /// Lets shell tasks run, those of stored definitions too. Otherwise one suspends its instance.
    pub fn allow_shell(mut self, allows: bool) -> Self {
        self.allows_shell = allows;
        self
    }

    /// Names the application that its instances belong to. Default: the folder's name.
    pub fn with_application(mut self, name: impl Into<String>) -> Self {
        self.application = name.into();
        self
    }

    /// The application that its instances belong to.
    pub fn application(&self) -> &str {
        &self.application
    }

    /// Starts a host. It runs the files, and also the application's stored definitions that have open instances.
    pub async fn host(self, store: &Store) -> Result<FolderHost, Error> {
        let builder = Host::builder(store, ()).application(&self.application);
        let mut follower = self.follower(store, Some(builder.registrar())).await?;
        // Before it registers, since a service may have started it for one of these.
        follower.prepare().await?;
        let host = builder.start().await.map_err(ClientError::from)?;
        (follower.site, follower.application) = (host.site().into(), host.application().into());
        Ok(FolderHost { host, _following: Following { _task: follower.start().await? } })
    }

    /// Keeps the catalogue and the schedules in step with the files, and runs nothing. Their workflows can then be
    /// started while no host runs, which is what `dormouse serve` needs.
    pub async fn publish(self, store: &Store) -> Result<Following, Error> {
        Ok(Following { _task: self.follower(store, None).await?.start().await? })
    }

    async fn follower(
        &self,
        store: &Store,
        registrar: Option<dormouse::host::Registrar<()>>,
    ) -> Result<Follower, Error> {
        let is_host = registrar.is_some();
        let settings = Settings {
            folder: self.path.clone(),
            allows_shell: self.allows_shell,
            observer: None,
            is_for_one_file: false,
        };
        Follower::new(Library::new(store, registrar, settings), self.application.clone(), is_host).await
    }
}

impl FolderHost {
    /// A client of its store.
    pub fn client(&self) -> Client {
        self.host.client()
    }

    /// See [`Host::run`].
    pub async fn run(self, grace: Duration) {
        self.host.run(grace).await;
    }

    /// See [`Host::shutdown`].
    pub async fn shutdown(self, grace: Duration) {
        self.host.shutdown(grace).await;
    }
}
