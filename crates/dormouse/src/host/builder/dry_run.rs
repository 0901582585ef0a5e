//! Checking new code against the instances that a store has.

use std::collections::BTreeSet;
use std::sync::Arc;

use dormouse_store::{Filter, InstanceId, Status, StoreError, Summary};
use futures::TryStreamExt;

use super::HostBuilder;
use crate::engine::{Code, Halt, Ledger, Machine};
use crate::{Client, ClientError};

/// A stored instance that some code could not go on with. See [`HostBuilder::dry_run`].
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Incompatible {
    /// The instance.
    pub id: InstanceId,
    /// What does not fit.
    pub reason: String,
}

impl<App: Send + Sync + 'static> HostBuilder<App> {
    /// Replays the store's open instances of the registered workflows against this code, and lists those that it could
    /// not go on with: their records do not fit it, it lacks their version or one of their handlers, or a handler
    /// cannot decode its stored argument. It runs no step and writes nothing, so it is safe before a deploy.
    pub async fn dry_run(&self) -> Result<Vec<Incompatible>, ClientError> {
        if let Some(cause) = &self.mistake {
            return Err(StoreError::Invalid(cause.clone()).into());
        }
        let (client, mut found) = (Client::new(&self.store), Vec::new());
        let names = BTreeSet::from_iter(self.workflows.iter().map(|(workflow, _)| &workflow.name));
        let mut filters = Vec::from_iter(names.iter().map(|name| Filter::default().workflow(*name)));
        // A registrar may add a workflow's other versions while the host runs, so their absence is no error.
        let added = Vec::from_iter(self.roster.entries.read().keys().filter(|key| !names.contains(&key.name)).cloned());
        filters.extend(added.into_iter().map(|key| Filter::default().workflow(key.name).version(key.version)));
        for filter in filters {
            let open = Status::ALL.into_iter().filter(|status| !status.is_completed());
            let mut instances = client.list(filter.status(open));
            while let Some(instance) = instances.try_next().await? {
                let reason = match self.misfit(&instance).await {
                    Err(StoreError::NotFound(_)) => None,
                    Err(damage @ (StoreError::Damaged(_) | StoreError::NewerFormat(_))) => Some(damage.to_string()),
                    reason => reason?,
                };
                found.extend(reason.map(|reason| Incompatible { id: instance.id, reason }));
            }
        }
        Ok(found)
    }

    /// Why this code could not go on with an instance.
    async fn misfit(&self, instance: &Summary) -> Result<Option<String>, StoreError> {
        let Summary { id, uid, workflow, .. } = instance;
        let registered = self.workflows.iter().find(|(key, _)| key == workflow).map(|(_, run)| run.clone());
        let Some(run) = registered.or_else(|| self.roster.entries.read().get(workflow).cloned()) else {
            return Ok(Some(format!("it is on version {}, which the code does not register", workflow.version)));
        };
        let contents = self.store.query().peek(instance.into()).await?;
        let code = Code { run, registry: Arc::default() };
        let mut reason = match Machine::dry_run(&self.store, id.clone(), workflow.clone(), &contents, &code) {
            Ok(()) => self.registry.check_state(&Ledger::load(&contents)?).err(),
            Err(Halt::Fault(reason)) => Some(reason),
            Err(Halt::UnknownPatch(patch)) => {
                Some(format!("it has been through patch `{patch}`, which the code lacks"))
            }
        };
        let mut from = Some(0);
        while let (None, Some(first)) = (&reason, from) {
            let debts = self.store.instances().load_scopes(*uid, first..=u64::MAX).await?;
            reason = self.registry.check_debts(&debts).err();
            from = debts.last().and_then(|(last, _)| last.checked_add(1));
        }
        // One that has ended since it was listed has no records left to match.
        let has_ended =
            reason.is_some() && self.store.query().describe(instance.into()).await?.summary.status.is_completed();
        Ok(reason.filter(|_| !has_ended))
    }
}
