//! Durations that read well in a workflow.

use std::time::Duration;

/// That many milliseconds.
pub const fn millis(count: u64) -> Duration {
    Duration::from_millis(count)
}

/// That many seconds.
pub const fn secs(count: u64) -> Duration {
    Duration::from_secs(count)
}

/// That many minutes.
pub const fn minutes(count: u64) -> Duration {
    secs(count.saturating_mul(60))
}

/// That many hours.
pub const fn hours(count: u64) -> Duration {
    minutes(count.saturating_mul(60))
}

/// That many times 24 hours.
pub const fn days(count: u64) -> Duration {
    hours(count.saturating_mul(24))
}
