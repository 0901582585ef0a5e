//! Running one instance of one file.

use std::path::Path;
use std::time::Duration;

use dormouse::store::{Details, InstanceId};
use dormouse::{Client, ClientError, Handle, Host, Status, Store, Workflow, millis};
use futures::TryStreamExt;
use serde_json::value::RawValue;
use tokio_util::task::AbortOnDropHandle;

use crate::library::{self, LOOK_EVERY, Library, Settings};
use crate::runtime::{Observer, Progress};
use crate::{Error, WorkflowFile};

/// Runs one instance of a file, with its children, in a host of its own. That host takes up no other instance, and
/// changes neither the catalogue nor any schedule. Shell tasks are allowed.
///
/// ```
/// # use dormouse_files::{Run, WorkflowFile};
/// # #[tokio::main]
/// # async fn main() -> anyhow::Result<()> {
/// # let store = dormouse::open("memory://").await?;
/// let text = "document: {dsl: 1.0.0, namespace: docs, name: double, version: 1.0.0}\ndo: [double: {set: . * 2}]";
/// let file = WorkflowFile::parse("double.yaml", text.as_bytes())?;
///
/// let running = Run::new(file, "d-1").start(&store, serde_json::value::to_raw_value(&21)?).await?;
/// assert_eq!(running.instance().result().await?.get(), "42");
/// running.stop(dormouse::secs(1)).await;
/// # Ok(())
/// # }
/// ```
#[must_use = "nothing runs until it is started"]
pub struct Run {
    file: WorkflowFile,
    id: InstanceId,
    observer: Option<Observer>,
}

/// A [`Run`] that has been started.
#[derive(Debug)]
pub struct Running {
    host: Host,
    instance: Handle<Box<RawValue>>,
    earlier: Option<Details>,
    has_changed: bool,
    _adopting: AbortOnDropHandle<()>,
}

impl Run {
    /// The instance with this id. If it exists, it goes on, with the input and the definition that it started with.
    pub fn new(file: WorkflowFile, id: impl Into<InstanceId>) -> Self {
        Self { file, id: id.into(), observer: None }
    }

    /// Calls `observer` as each task begins, is skipped, fails or is retried. It must not block.
    pub fn on_progress(mut self, observer: impl Fn(&Progress) + Send + Sync + 'static) -> Self {
        self.observer = Some(Box::new(observer));
        self
    }

    /// Starts the host, and the instance unless it exists.
    pub async fn start(self, store: &Store, input: Box<RawValue>) -> Result<Running, Error> {
        let Self { file, id, observer } = self;
        let earlier = match Client::new(store).describe(&id).await {
            Err(error) if error.is_not_found() => None,
            found => Some(found?),
        };
        let folder = file.path().parent().filter(|folder| *folder != Path::new("")).unwrap_or(Path::new("."));
        // Nobody else is counted on to load it again, so it stays in memory while it waits.
        let mut builder =
            Host::builder(store, ()).only(&id).unload_after(Duration::MAX).application(library::application_of(folder));
        let settings = Settings { folder: folder.into(), allows_shell: true, observer, is_for_one_file: true };
        let library = Library::new(store, Some(builder.registrar()), settings);
        library.set_files(vec![file.clone()]);
        let (key, has_changed) = match earlier.as_ref().map(|earlier| &earlier.summary) {
            None => (library.offer(&file).await?, false),
            Some(summary) => {
                let stored = library.stored(&summary.workflow).await?.filter(|_| summary.workflow.name == file.name());
                let taken = || Error::Taken { id: id.clone(), workflow: summary.workflow.name.to_string() };
                let stored = stored.ok_or_else(taken)?.map_err(|cause| Error::Unreadable { id: id.clone(), cause })?;
                library.adopt(&summary.workflow).await?;
                // It stays with its application, whose host may take it up again.
                if !summary.address.application.is_empty() {
                    builder = builder.site(&summary.address.site).application(&summary.address.application);
                }
                (summary.workflow.clone(), stored.source != file.definition.source)
            }
        };
        let host = builder.start().await.map_err(ClientError::from)?;
        let (client, workflow) = (host.client(), Workflow::named(&key.name, Some(key.version)));
        let started = match earlier {
            Some(_) => Ok(client.handle(workflow, id)),
            None => client.start(workflow, id, input).or_attach().await,
        };
        let instance = match started {
            Ok(instance) => instance,
            Err(error) => {
                host.shutdown(Duration::ZERO).await;
                return Err(error.into());
            }
        };
        let (site, application) = (host.site().to_owned(), host.application().to_owned());
        let adopt = async move {
            loop {
                if let Err(error) = library.adopt_waiting(&site, &application).await {
                    tracing::debug!(%error, "cannot look for the definitions of children");
                }
                tokio::time::sleep(LOOK_EVERY).await;
            }
        };
        Ok(Running { host, instance, earlier, has_changed, _adopting: AbortOnDropHandle::new(tokio::spawn(adopt)) })
    }
}

impl std::fmt::Debug for Run {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Run").field("file", &self.file).field("id", &self.id).finish_non_exhaustive()
    }
}

impl Running {
    /// The instance.
    pub fn instance(&self) -> &Handle<Box<RawValue>> {
        &self.instance
    }

    /// How the instance stood, if it existed before this run.
    pub fn earlier(&self) -> Option<&Details> {
        self.earlier.as_ref()
    }

    /// Whether the file is no longer what the instance started with.
    pub fn has_changed(&self) -> bool {
        self.has_changed
    }

    /// Waits until none of the instance's children has work that this host can do now, and lists those still open.
    /// A child that was not awaited may be busy when its parent ends.
    pub async fn settle(&self) -> Result<Vec<InstanceId>, ClientError> {
        let (client, filter) = (self.host.client(), library::open_instances().parent(self.instance.id()));
        loop {
            let children: Vec<_> = client.list(filter.clone()).try_collect().await?;
            let is_ours = |child: &&dormouse::store::Summary| child.address.application == self.host.application();
            if !children.iter().filter(is_ours).any(|child| child.status == Status::Executing) {
                return Ok(children.into_iter().map(|child| child.id).collect());
            }
            tokio::time::sleep(millis(20)).await;
        }
    }

    /// Stops the host, as [`Host::shutdown`] does. An instance that is still open can go on later.
    pub async fn stop(self, grace: Duration) {
        self.host.shutdown(grace).await;
    }
}
