//! The definitions that one host runs: its files', and those in the store that instances still need.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use dormouse::host::Registrar;
use dormouse::store::{OwnerId, WorkflowKey};
use dormouse::{Client, ClientError, Filter, Status, Store, Workflow, millis};
use jaq_json::Val;
use parking_lot::Mutex;
use serde_json::value::RawValue;
use tokio::sync::OnceCell;

use crate::effects::{Call, Effect, Setback};
use crate::fault::Standard;
use crate::file::WorkflowFile;
use crate::model::{Definition, Subflow};
use crate::runtime::{Observer, Runtime};
use crate::scan::Scanner;
use crate::{interpret, stored};

/// How often the folder and the store are searched for definitions that the host lacks.
pub(crate) const LOOK_EVERY: Duration = millis(250);

pub(crate) struct Library {
    pub(crate) client: Client,
    /// `None` if it only publishes.
    registrar: Option<Registrar<()>>,
    pub(crate) runtime: Arc<Runtime>,
    /// The versions that the host runs, or has found that it cannot.
    known: Mutex<HashSet<WorkflowKey>>,
    /// The files that are in use, each with its version once it has one.
    files: Mutex<Vec<(WorkflowFile, Option<u32>)>>,
    /// For a host of one file: whether the files beside it have been read, and which of them are broken.
    siblings: Option<OnceCell<Vec<PathBuf>>>,
}

pub(crate) struct Settings {
    pub(crate) folder: PathBuf,
    pub(crate) allows_shell: bool,
    pub(crate) observer: Option<Observer>,
    pub(crate) is_for_one_file: bool,
}

/// The application that a folder's workflows belong to, unless it is given: the folder's name.
pub(crate) fn application_of(folder: &Path) -> String {
    let folder = folder.canonicalize().unwrap_or_else(|_| folder.into());
    let name = folder.file_name().map(|name| name.to_string_lossy().replace(char::is_control, "_"));
    name.unwrap_or_else(|| "workflows".into())
}

pub(crate) fn open_instances() -> Filter {
    Filter::default().status(Status::ALL.into_iter().filter(|status| !status.is_completed()))
}

impl Library {
    pub(crate) fn new(store: &Store, registrar: Option<Registrar<()>>, settings: Settings) -> Arc<Self> {
        let Settings { folder, allows_shell, observer, is_for_one_file } = settings;
        Arc::new_cyclic(|library| {
            let (limits, clients, documents) = (store.limits().clone(), Default::default(), Default::default());
            let runtime =
                Runtime { folder, allows_shell, limits, observer, clients, documents, library: library.clone() };
            Self {
                client: Client::new(store),
                registrar,
                runtime: Arc::new(runtime),
                known: Mutex::default(),
                files: Mutex::default(),
                siblings: is_for_one_file.then(OnceCell::new),
            }
        })
    }

    pub(crate) async fn get_owner(&self) -> Option<OwnerId> {
        self.registrar.as_ref()?.get_owner().await
    }

    pub(crate) fn set_files(&self, new: Vec<WorkflowFile>) {
        let mut files = self.files.lock();
        let version =
            |file: &WorkflowFile| files.iter().find(|(old, _)| Arc::ptr_eq(&old.definition, &file.definition))?.1;
        *files = new.iter().map(|file| (file.clone(), version(file))).collect();
    }

    /// Stores a file's definition, and has the host run it.
    pub(crate) async fn offer(&self, file: &WorkflowFile) -> Result<WorkflowKey, ClientError> {
        let is_it = |other: &WorkflowFile| Arc::ptr_eq(&other.definition, &file.definition);
        if let Some(version) =
            self.files.lock().iter().find(|(other, _)| is_it(other)).and_then(|(_, version)| *version)
        {
            return Ok(WorkflowKey::new(file.name(), version));
        }
        let source = stored::encode_definition(&file.definition);
        let key = WorkflowKey::new(file.name(), self.client.definitions().define(file.name(), &source).await?);
        self.register(&key, file.definition.clone()).await?;
        self.files
            .lock()
            .iter_mut()
            .filter(|(other, _)| is_it(other))
            .for_each(|(_, version)| *version = Some(key.version));
        Ok(key)
    }

    async fn register(&self, key: &WorkflowKey, definition: Arc<Definition>) -> Result<(), ClientError> {
        if let Some(registrar) = &self.registrar {
            let runtime = self.runtime.clone();
            let code = move |ctx, input| interpret::workflow(ctx, runtime.clone(), definition.clone(), input);
            registrar.add(Workflow::named(&key.name, Some(key.version)), code).await?;
        }
        self.known.lock().insert(key.clone());
        Ok(())
    }

    pub(crate) async fn stored(&self, key: &WorkflowKey) -> Result<Option<Result<Definition, String>>, ClientError> {
        let source: Option<Box<RawValue>> = self.client.definitions().get(key).await?;
        Ok(source.map(|source| stored::decode_definition(source.get())))
    }

    /// Has the host run a version from the store, if that has a definition of it.
    pub(crate) async fn adopt(&self, key: &WorkflowKey) -> Result<(), ClientError> {
        if self.known.lock().contains(key) {
            return Ok(());
        }
        match self.stored(key).await? {
            Some(Ok(definition)) => return self.register(key, Arc::new(definition)).await,
            Some(Err(cause)) => tracing::error!("the stored definition of `{key}` is left to another host: {cause}"),
            None => {}
        }
        self.known.lock().insert(key.clone());
        Ok(())
    }

    /// Adopts whatever the application's instances are waiting for. It is cheap however many there are.
    pub(crate) async fn adopt_waiting(&self, site: &str, application: &str) -> Result<(), ClientError> {
        for offer in self.client.store().query().waiting().await? {
            let address = (offer.address.site.as_str(), offer.address.application.as_str());
            // A child has no address if its parent's host did not yet offer its workflow.
            if address == (site, application) || address.1.is_empty() {
                self.adopt(&offer.workflow).await?;
            }
        }
        Ok(())
    }

    /// The version that a `run.workflow` means: from the host's own files, or else from the catalogue.
    async fn find(&self, wanted: &Subflow) -> Result<Option<u32>, ClientError> {
        let fits = |definition: &Definition| {
            (&definition.name, &definition.namespace) == (&wanted.name, &wanted.namespace)
                && wanted.version.as_ref().is_none_or(|version| *version == definition.version)
        };
        if let Some(siblings) = &self.siblings {
            siblings.get_or_init(|| self.read_siblings()).await;
        }
        let own = self
            .files
            .lock()
            .iter()
            .map(|(file, _)| file)
            .filter(|file| fits(&file.definition))
            .min_by_key(|file| std::cmp::Reverse(&file.definition.version))
            .cloned();
        if let Some(file) = own {
            return Ok(Some(self.offer(&file).await?.version));
        }
        let catalogue = self.client.store().query().catalogue().await?;
        for key in catalogue.iter().rev().map(|offer| &offer.workflow).filter(|key| *key.name == *wanted.name) {
            match self.stored(key).await? {
                // A program's workflows have no namespace, and one number for a version.
                None if wanted.version.as_ref().is_none_or(|version| version.major == u64::from(key.version)) => {}
                Some(Ok(definition)) if fits(&definition) => {}
                _ => continue,
            }
            return Ok(Some(key.version));
        }
        Ok(None)
    }

    async fn read_siblings(&self) -> Vec<PathBuf> {
        let folder = self.runtime.folder.clone();
        let scan = move || {
            let mut scanner = Scanner::default();
            scanner.scan(&folder).map(|_| scanner).unwrap_or_default()
        };
        let scanner = tokio::task::spawn_blocking(scan).await.unwrap_or_default();
        self.files.lock().extend(scanner.files().into_iter().map(|file| (file, None)));
        scanner.broken().map(PathBuf::from).collect()
    }
}

/// Finding the child's version is a step, since the files may be others on a replay.
impl Effect for Subflow {
    async fn perform(&self, call: &mut Call) -> Result<Val, Setback> {
        let Some(library) = call.runtime().library.upgrade() else {
            // The host is stopping, and drops this step.
            return std::future::pending().await;
        };
        // A storage error is never a workflow's outcome.
        let found = loop {
            match library.find(self).await {
                Ok(found) => break found,
                Err(ClientError::Store(error)) if error.is_transient() => {
                    tracing::warn!(%error, "cannot look up a workflow")
                }
                Err(error) => return Err(Setback::Obstacle(error.to_string())),
            }
            tokio::time::sleep(dormouse::secs(1)).await;
        };
        let missing = || {
            let Self { namespace, name, version, .. } = self;
            let version = version.as_ref().map(|version| format!(" at version {version}")).unwrap_or_default();
            let broken = library.siblings.iter().filter_map(OnceCell::get).flatten().take(5);
            let broken: String = broken.map(|path| format!("; {} is not a valid workflow", path.display())).collect();
            let place = "is neither beside this file nor offered by a host";
            Standard::Configuration
                .fault(format_args!("workflow `{name}` of namespace `{namespace}`{version} {place}{broken}"))
        };
        Ok(Val::from(found.ok_or_else(missing)? as usize))
    }
}
