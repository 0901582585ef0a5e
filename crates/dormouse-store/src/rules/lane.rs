//! Lanes: the queues that unheld instances wait in, one for each kind of host that could run them.

use crate::{Address, Name, WorkflowKey};

/// No name holds a control character.
const SEPARATOR: &str = "\u{1f}";

/// Everything that decides who may load an instance. With this in one indexed column, a claim never has to step over
/// instances that are not for it.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Lane {
    pub(crate) workflow: WorkflowKey,
    pub(crate) address: Address,
    /// Hosts died under it, so it must run alone.
    pub(crate) suspect: bool,
    /// Its host must know this patch.
    pub(crate) patch: Option<Name>,
}

impl Lane {
    pub(crate) fn encode(&self) -> String {
        let Address { site, application, service } = &self.address;
        let (version, suspect) = (self.workflow.version.to_string(), if self.suspect { "alone" } else { "" });
        let patch = self.patch.as_deref().unwrap_or_default();
        [self.workflow.name.as_str(), &version, site, application, service, suspect, patch].join(SEPARATOR)
    }

    pub(crate) fn decode(lane: &str) -> Option<Self> {
        let parts: Vec<_> = lane.split(SEPARATOR).collect();
        let [name, version, site, application, service, suspect, patch] = parts[..] else { return None };
        Some(Self {
            workflow: WorkflowKey::new(name, version.parse().ok()?),
            address: Address::new(site, application, service),
            suspect: !suspect.is_empty(),
            patch: (!patch.is_empty()).then(|| patch.into()),
        })
    }
}
