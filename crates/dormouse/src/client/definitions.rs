//! Workflows that are data.

use dormouse_store::{Address, Name, Offer, Payload, WorkflowKey};

use super::{Client, ClientError, persist};
use crate::Data;

/// The store's definitions: workflows that are data, for an interpreter such as that of workflow files.
///
/// Each distinct definition of a name is a version of that workflow, and is kept for good, so an instance can go on
/// whatever becomes of the source. A [`Registrar`](crate::host::Registrar) gives a host the code that runs one.
///
/// ```
/// # use dormouse::{Client, store::WorkflowKey};
/// # #[tokio::main]
/// # async fn main() -> anyhow::Result<()> {
/// # let client = Client::new(&dormouse::open("memory://").await?);
/// let definitions = client.definitions();
/// assert_eq!(definitions.define("times", &2).await?, 1);
/// assert_eq!(definitions.define("times", &3).await?, 2);
/// assert_eq!(definitions.define("times", &2).await?, 1);
/// assert_eq!(definitions.get(&WorkflowKey::new("times", 2)).await?, Some(3));
/// # Ok(())
/// # }
/// ```
#[derive(Debug, Clone, Copy)]
pub struct Definitions<'a>(&'a Client);

impl Client {
    /// The workflows that are stored as data.
    pub fn definitions(&self) -> Definitions<'_> {
        Definitions(self)
    }
}

impl Definitions<'_> {
    /// Stores a definition, unless it is there already, and gives its version. The catalogue stays as it is.
    pub async fn define(&self, name: impl Into<Name>, definition: &impl Data) -> Result<u32, ClientError> {
        let (name, definition) = (name.into(), Payload::new(definition, self.0.store.limits())?);
        persist(|| self.0.store.instances().define(name.clone(), definition.clone())).await
    }

    /// The definition of a version, if it has one.
    pub async fn get<T: Data>(&self, workflow: &WorkflowKey) -> Result<Option<T>, ClientError> {
        let stored = persist(|| self.0.store.query().definition(workflow)).await?;
        Ok(stored.map(|definition| definition.decode()).transpose()?)
    }

    /// Puts this version in the catalogue, in place of the name's other definitions, so that starts get it. Hosts of
    /// the application are expected to run it.
    pub async fn set_current(&self, workflow: &WorkflowKey, site: &str, application: &str) -> Result<(), ClientError> {
        let offer =
            Offer { workflow: workflow.clone(), address: Address::new(site, application, workflow.to_string()) };
        persist(|| self.0.store.instances().set_current(workflow.name.clone(), Some(offer.clone()))).await
    }

    /// Takes a name's definitions out of the catalogue. Their instances go on, but no client can start another.
    pub async fn withdraw(&self, name: impl Into<Name>) -> Result<(), ClientError> {
        let name = name.into();
        persist(|| self.0.store.instances().set_current(name.clone(), None)).await
    }
}
