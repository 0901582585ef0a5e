//! How a step is tried again.

use std::time::Duration;

use crate::{millis, minutes};

/// A step's retry policy. The count is durable, and a long delay unloads the instance.
///
/// By default a step gets 10 attempts. The first delay is half a second, and it doubles up to five minutes. When the
/// attempts run out the instance is suspended, and resuming it tries the step again with a fresh budget.
///
/// ```
/// use dormouse::{Retry, hours, secs};
///
/// let patient = Retry::attempts(20).delay(secs(5)).max_delay(hours(1));
/// let optional = Retry::attempts(3).then_fail();
/// ```
#[derive(Debug, Clone, Copy, PartialEq)]
#[must_use]
pub struct Retry {
    attempts: u32,
    delay: Duration,
    factor: f64,
    max_delay: Option<Duration>,
    pub(crate) suspends: bool,
}

impl Default for Retry {
    fn default() -> Self {
        Self::attempts(10)
    }
}

impl Retry {
    /// Up to this many attempts, the first included.
    pub const fn attempts(attempts: u32) -> Self {
        Self { attempts, delay: millis(500), factor: 2.0, max_delay: None, suspends: true }
    }

    /// Attempts without end.
    pub const fn forever() -> Self {
        Self::attempts(u32::MAX)
    }

    /// One attempt, whose error goes to the workflow.
    pub const fn never() -> Self {
        Self::attempts(1).then_fail()
    }

    /// The delay before the second attempt. Each delay is lengthened by up to a quarter at random, so that instances
    /// which failed together do not retry together.
    pub const fn delay(mut self, delay: Duration) -> Self {
        self.delay = delay;
        self
    }

    /// How many times longer each delay is than the one before. Less than 1 counts as 1.
    pub const fn factor(mut self, factor: f64) -> Self {
        self.factor = factor.max(1.0);
        self
    }

    /// The longest delay. By default five minutes, or the first delay if that is longer.
    pub const fn max_delay(mut self, max_delay: Duration) -> Self {
        self.max_delay = Some(max_delay);
        self
    }

    /// When the attempts run out, returns the error to the workflow instead of suspending the instance.
    pub const fn then_fail(mut self) -> Self {
        self.suspends = false;
        self
    }

    /// The delay after this many failed attempts, unless they have run out.
    pub(crate) fn delay_after(&self, failures: u32) -> Option<Duration> {
        let longest = self.max_delay.unwrap_or(self.delay.max(minutes(5))).as_secs_f64();
        let growth = self.factor.powf(f64::from(failures.saturating_sub(1))).min(f64::MAX);
        let seconds = (self.delay.as_secs_f64() * growth).min(longest) * (1.0 + fastrand::f64() / 4.0);
        (failures < self.attempts).then(|| Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{days, secs};

    #[test]
    fn delays_grow_to_their_cap_and_end_with_the_attempts() {
        let retry = Retry::attempts(6).delay(secs(4)).max_delay(secs(40));
        for (failures, least) in [(1, 4), (2, 8), (3, 16), (4, 32), (5, 40)] {
            assert!((secs(least)..=secs(least / 4 * 5)).contains(&retry.delay_after(failures).unwrap()));
        }
        assert_eq!(retry.delay_after(6), None);
    }

    #[test]
    fn extreme_policies_give_sane_delays() {
        assert!(Retry::forever().delay_after(u32::MAX - 1).unwrap() <= secs(375));
        assert_eq!(Retry::forever().delay(Duration::ZERO).delay_after(5000), Some(Duration::ZERO));
        assert!(Retry::attempts(2).delay(days(1)).delay_after(1).unwrap() >= days(1));
        assert_eq!(Retry::attempts(2).delay(Duration::MAX).delay_after(1), Some(Duration::MAX));
    }
}
