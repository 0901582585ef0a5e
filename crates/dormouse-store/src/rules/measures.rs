//! What a change to an instance's row means for the metrics.

use std::time::Duration;

use super::Instance;
use crate::Timestamp;
use crate::metrics::Series;

/// Adds what is to be recorded once the change is committed.
pub(super) fn measure(
    samples: &mut Vec<(Series, Duration)>,
    before: Option<&Instance>,
    after: &Instance,
    now: Timestamp,
) {
    let workflow = || after.workflow.name.clone();
    let fence = before.map_or(0, |before| before.detail.fence);
    if after.detail.fence > fence {
        samples.extend((fence == 0).then(|| (Series::Started(workflow()), Duration::ZERO)));
        let runnable_since = before.and_then(|before| before.wake_at).filter(|since| *since <= now);
        samples.extend(runnable_since.map(|since| (Series::Wait(workflow()), now.since(since))));
    }
    if after.status.is_completed() && before.is_none_or(|before| !before.status.is_completed()) {
        samples.push((Series::Ended(workflow(), after.status), Duration::ZERO));
    }
}
