//! Changing the retention period, which can delete instances and then needs confirmation.

use std::time::Duration;

use dormouse::{Client, ClientError, Filter, Timestamp};

use crate::{view, words};

/// A new retention period, and what it would delete.
#[derive(Debug)]
pub struct RetentionChange {
    period: Option<Duration>,
    /// `None` unless the period is shorter than the current one, or is the first.
    expiry: Option<Expiry>,
}

#[derive(Debug, Clone, Copy)]
struct Expiry {
    cutoff: Timestamp,
    instance_count: u64,
}

impl RetentionChange {
    /// Counts the instances that `period` would delete now. It changes nothing. `None` keeps instances for ever.
    pub async fn preview_period(client: &Client, period: Option<Duration>) -> Result<Self, ClientError> {
        let current_period = client.store().instances().retention().await?;
        let Some(shorter_period) = period.filter(|period| current_period.is_none_or(|current| *period < current))
        else {
            return Ok(Self { period, expiry: None });
        };
        let cutoff = client.store().clock().now() - shorter_period;
        let instance_count = client.count(&Filter::default().completed_before(cutoff)).await?;
        Ok(Self { period, expiry: Some(Expiry { cutoff, instance_count }) })
    }

    /// Whether the change shortens the period, and some instance is older than the new one.
    pub fn needs_confirmation(&self) -> bool {
        self.expiry.is_some_and(|expiry| expiry.instance_count > 0)
    }

    /// Such as "2 instances that completed before 2027-01-31T15:04:05Z", unless the period is not shortened.
    pub fn describe_expired_instances(&self) -> Option<String> {
        let Expiry { cutoff, instance_count } = self.expiry?;
        Some(match instance_count {
            0 => format!("{} now", words::instances(0)),
            _ => format!("{} that completed before {cutoff:.0}", words::instances(instance_count)),
        })
    }

    /// The JSON form.
    pub fn to_view(&self) -> view::Retention {
        let mut view = view::Retention::from(self.period);
        view.expired_count = self.expiry.map(|expiry| expiry.instance_count);
        view
    }
}
