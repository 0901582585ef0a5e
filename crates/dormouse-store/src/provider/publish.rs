//! A request to publish an event.

use std::time::Duration;

use crate::{Limits, Name, Payload, RequestId, Result, Topic};

/// An event to publish.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct NewEvent {
    /// Sending the same request again publishes nothing more.
    pub request: RequestId,
    /// Its name.
    pub name: Name,
    /// Its correlation key.
    pub key: Name,
    /// Its data.
    pub data: Payload,
    /// Who says so.
    pub source: Option<Name>,
    /// While an event with the same name, key and id is kept, this one is taken for a repeat and dropped.
    pub id: Option<Name>,
    /// Whether an event that has the `id` of a different one is rejected, instead of being dropped as a repeat.
    pub rejects_id_reuse: bool,
    /// How long it is kept for instances that have yet to ask.
    pub keep: Duration,
}

impl NewEvent {
    /// How long an event is kept by default.
    pub const KEEP: Duration = Duration::from_secs(24 * 3600);

    /// An event with no source and no id, which is kept for a day.
    pub fn new(request: RequestId, name: impl Into<Name>, key: impl Into<Name>, data: Payload) -> Self {
        Self {
            request,
            name: name.into(),
            key: key.into(),
            data,
            source: None,
            id: None,
            rejects_id_reuse: false,
            keep: Self::KEEP,
        }
    }

    /// Refuses a malformed name, key, source or id.
    pub fn check(&self, limits: &Limits) -> Result<()> {
        self.topic().check(limits)?;
        self.source.iter().try_for_each(|source| limits.check_name("the event's source", source))?;
        self.id.iter().try_for_each(|id| limits.check_name("the event's id", id))
    }

    pub(crate) fn topic(&self) -> Topic {
        Topic::event(&self.name, &self.key)
    }
}
