//! A step queue, as code names it.

use std::time::Duration;

use dormouse_store::{Name, QueueLimits, Rate};

/// Limits how many attempts of the steps that name it run at once, and how often one begins, across all hosts.
///
/// The limits here hold from its first use, unless an operator [overrules](crate::Client::step_queues) them.
///
/// ```
/// # use dormouse::{Ctx, Result, StepQueue, secs};
/// const PSP: StepQueue = StepQueue::new("psp").concurrency(5).rate(20, secs(1));
///
/// async fn pay(ctx: Ctx<()>, cents: u64) -> Result<u64> {
///     ctx.step("charge", move |_| async move { Ok(cents) }).queue(PSP).await
/// }
/// ```
#[derive(Debug, Clone)]
#[must_use = "a queue limits only the steps that are given it"]
pub struct StepQueue {
    pub(crate) name: Name,
    pub(crate) limits: QueueLimits,
}

impl StepQueue {
    /// A queue with no limits of its own.
    pub const fn new(name: &'static str) -> Self {
        Self { name: Name::from_static(name), limits: QueueLimits::NONE }
    }

    /// A queue whose name is known only at run time, such as one for each tenant.
    pub fn named(name: impl Into<Name>) -> Self {
        Self { name: name.into(), limits: QueueLimits::NONE }
    }

    /// Lets at most this many attempts run at once.
    ///
    /// # Panics
    ///
    /// If it is zero, which in a `const` is an error at compile time.
    pub const fn concurrency(mut self, most: u32) -> Self {
        assert!(most > 0, "a step queue needs a concurrency of at least 1");
        self.limits.concurrency = Some(most);
        self
    }

    /// Lets at most `count` attempts begin in any span of length `per`, evenly spread.
    ///
    /// # Panics
    ///
    /// If either is zero, which in a `const` is an error at compile time.
    pub const fn rate(mut self, count: u32, per: Duration) -> Self {
        self.limits.rate = Some(Rate::new(count, per));
        self
    }
}

impl From<&str> for StepQueue {
    fn from(name: &str) -> Self {
        Self::named(name)
    }
}
