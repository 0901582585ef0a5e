//! Keeping a host, the catalogue and the schedules in step with a folder's files.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use dormouse::store::WorkflowKey;
use dormouse::{ClientError, Field};
use futures::TryStreamExt;
use tokio_util::task::AbortOnDropHandle;

use crate::library::{self, LOOK_EVERY, Library};
use crate::scan::Scanner;
use crate::{Error, WorkflowFile, schedules};

const DEFAULT_SITE: &str = "default";

pub(crate) struct Follower {
    library: Arc<Library>,
    scanner: Scanner,
    pub(crate) site: String,
    pub(crate) application: String,
    is_host: bool,
    /// The version of each name that it has put in the catalogue.
    published: BTreeMap<String, u32>,
    /// Whether the store has yet to hear of a change.
    is_stale: bool,
    /// Whether it has looked for the workflows whose files went while nobody followed the folder.
    has_swept: bool,
}

impl Follower {
    /// Reads the folder for the first time.
    pub(crate) async fn new(library: Arc<Library>, application: String, is_host: bool) -> Result<Self, Error> {
        let (scanner, site, published) = (Scanner::default(), DEFAULT_SITE.into(), BTreeMap::new());
        let mut follower =
            Self { library, scanner, site, application, is_host, published, is_stale: true, has_swept: false };
        follower.scan().await?;
        Ok(follower)
    }

    /// Gives the host the files, and the stored definitions that instances are waiting for.
    pub(crate) async fn prepare(&self) -> Result<(), ClientError> {
        self.offer().await?;
        self.library.adopt_waiting(&self.site, &self.application).await
    }

    pub(crate) async fn start(mut self) -> Result<AbortOnDropHandle<()>, Error> {
        self.publish().await?;
        let follow = async move {
            let (mut has_adopted, mut last_error) = (!self.is_host, None);
            loop {
                let error = self.look(&mut has_adopted).await.err().map(|error| error.to_string());
                if let Some(error) = error.as_ref().filter(|_| error != last_error) {
                    tracing::error!("cannot follow the workflow files, and will keep trying: {error}");
                }
                last_error = error;
                tokio::time::sleep(LOOK_EVERY).await;
            }
        };
        Ok(AbortOnDropHandle::new(tokio::spawn(follow)))
    }

    async fn look(&mut self, has_adopted: &mut bool) -> Result<(), Error> {
        if self.is_host {
            self.library.adopt_waiting(&self.site, &self.application).await?;
        }
        if !*has_adopted {
            self.adopt_open().await?;
            *has_adopted = true;
        }
        self.scan().await?;
        Ok(self.publish().await?)
    }

    async fn scan(&mut self) -> Result<(), Error> {
        let (mut scanner, folder) = (std::mem::take(&mut self.scanner), self.library.runtime.folder.clone());
        let scanned = tokio::task::spawn_blocking(move || (scanner.scan(&folder), scanner)).await;
        let unreadable = |cause| Error::Folder { path: self.library.runtime.folder.clone(), cause };
        let (news, scanner) = scanned.map_err(|error| unreadable(error.into()))?;
        self.scanner = scanner;
        let news = news.map_err(unreadable)?;
        for problem in &news.problems {
            if problem.is_warning { tracing::warn!("{problem}") } else { tracing::error!("{problem}") }
        }
        if news.has_changed {
            self.library.set_files(self.scanner.files());
            self.is_stale = true;
        }
        Ok(())
    }

    /// Offers every file, and gives the highest `document.version` of each name.
    async fn offer(&self) -> Result<BTreeMap<String, (WorkflowFile, WorkflowKey)>, ClientError> {
        let mut files = self.scanner.files();
        files.sort_by(|a, b| a.definition.version.cmp(&b.definition.version));
        let keys = futures::future::try_join_all(files.iter().map(|file| self.library.offer(file))).await?;
        Ok(files.into_iter().zip(keys).map(|(file, key)| (file.name().to_owned(), (file, key))).collect())
    }

    async fn publish(&mut self) -> Result<(), ClientError> {
        if !self.is_stale {
            return Ok(());
        }
        let (current, client) = (self.offer().await?, self.library.client.clone());
        let existing: Vec<_> = client.schedules().list().try_collect().await?;
        for (name, (file, key)) in current
            .iter()
            .filter(|(name, (_, key))| self.published.get(*name) != Some(&key.version))
            .collect::<Vec<_>>()
        {
            client.definitions().set_current(key, &self.site, &self.application).await?;
            schedules::replace(&client, name, &file.definition.triggers, &existing).await?;
            self.published.insert(name.clone(), key.version);
            tracing::info!(workflow = name, version = key.version, "loaded {}", file.path().display());
            if file.definition.has_shell_tasks && !self.library.runtime.allows_shell {
                tracing::warn!(
                    "{} has shell tasks, which suspend their instance without --allow-shell",
                    file.path().display()
                );
            }
        }
        let mut gone: BTreeSet<_> = self.published.keys().cloned().collect();
        // A broken file does not say whose it is.
        let sweeps = !self.has_swept && self.scanner.broken().next().is_none();
        if sweeps {
            gone.extend(self.left_behind().await?);
        }
        for name in gone.into_iter().filter(|name| !current.contains_key(name)) {
            schedules::replace(&client, &name, &[], &existing).await?;
            client.definitions().withdraw(&name).await?;
            self.published.remove(&name);
            tracing::info!(workflow = name, "withdrew a workflow whose file is gone; its instances go on");
        }
        (self.is_stale, self.has_swept) = (false, self.has_swept || sweeps);
        Ok(())
    }

    /// The application's definitions in the catalogue, unless this or another process has their files.
    async fn left_behind(&self) -> Result<Vec<String>, ClientError> {
        let (client, mut names) = (&self.library.client, Vec::new());
        let mut others = client.hosts().await?;
        // A process id would not do: in containers, every host has the same one.
        let own_owner = self.library.get_owner().await;
        others.retain(|host| Some(host.owner) != own_owner);
        for offer in client.store().query().catalogue().await? {
            let is_ours = *offer.address.site == *self.site && *offer.address.application == *self.application;
            let is_kept = self.published.contains_key(offer.workflow.name.as_str())
                || others.iter().any(|host| host.offers.contains(&offer));
            if is_ours && !is_kept && self.library.stored(&offer.workflow).await?.is_some() {
                names.push(offer.workflow.name.to_string());
            }
        }
        Ok(names)
    }

    /// Instances that wait only for a signal are in no queue, so finding them takes a count.
    async fn adopt_open(&self) -> Result<(), ClientError> {
        let filter = library::open_instances().site(&self.site).application(&self.application);
        for group in self.library.client.count_by(&filter, &[Field::Workflow, Field::Version]).await? {
            if let [Some(name), Some(version)] = &group.values[..]
                && let Ok(version) = version.parse()
            {
                self.library.adopt(&WorkflowKey::new(name, version)).await?;
            }
        }
        Ok(())
    }
}
