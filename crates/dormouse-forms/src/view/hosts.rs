//! Hosts, and the applications behind them.

use std::collections::BTreeSet;

use dormouse::Timestamp;
use dormouse::store::{self, Name};
use serde::Serialize;
use utoipa::ToSchema;

/// A live host.
#[derive(Debug, Serialize, ToSchema)]
pub struct Host {
    /// Where it runs.
    #[schema(value_type = String)]
    pub machine: Name,
    /// Its process.
    pub pid: u32,
    /// The names of the workflows that it runs.
    #[schema(value_type = Vec<String>)]
    pub workflows: BTreeSet<Name>,
    /// Whether it is a management service, which starts other hosts.
    pub generic: bool,
    /// Its workflows, with their versions.
    pub offers: Vec<Offer>,
    /// Its registration.
    pub owner: String,
    /// When it registered.
    pub started_at: Timestamp,
    /// When its locks lapse, unless it renews them.
    pub lease_ends_at: Timestamp,
}

/// A workflow that can be started.
#[derive(Debug, Serialize, ToSchema)]
pub struct Offer {
    /// Its name.
    #[schema(value_type = String)]
    pub workflow: Name,
    /// Its version.
    pub version: u32,
    /// The group of its application.
    #[schema(value_type = String)]
    pub site: Name,
    /// The application that runs it.
    #[schema(value_type = String)]
    pub application: Name,
}

impl From<store::Offer> for Offer {
    fn from(store::Offer { workflow, address }: store::Offer) -> Self {
        Self {
            workflow: workflow.name,
            version: workflow.version,
            site: address.site,
            application: address.application,
        }
    }
}

impl From<store::HostInfo> for Host {
    fn from(host: store::HostInfo) -> Self {
        Self {
            machine: host.machine,
            pid: host.pid,
            workflows: host.offers.iter().map(|offer| offer.workflow.name.clone()).collect(),
            generic: host.activation.is_some(),
            offers: host.offers.into_iter().map(Offer::from).collect(),
            owner: host.owner.to_string(),
            started_at: host.started_at,
            lease_ends_at: host.lease_end,
        }
    }
}

/// An application whose host fails to start.
#[derive(Debug, Serialize, ToSchema)]
pub struct ActivationProblem {
    /// Its group.
    #[schema(value_type = String)]
    pub site: Name,
    /// Its name.
    #[schema(value_type = String)]
    pub application: Name,
    /// Where it was tried.
    #[schema(value_type = String)]
    pub machine: Name,
    /// What went wrong.
    pub message: String,
    /// When it was last tried.
    pub at: Timestamp,
}

impl From<store::ActivationProblem> for ActivationProblem {
    fn from(
        store::ActivationProblem { site, application, machine, message, at, .. }: store::ActivationProblem,
    ) -> Self {
        Self { site, application, machine, message, at }
    }
}
