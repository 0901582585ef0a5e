//! The times for which a cron schedule has fired.
//!
//! After the clock was ahead, a schedule goes back to the times that it jumped over, and never repeats a firing. The
//! instance's id would not prevent that, since the instance may have been deleted.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::Timestamp;
use crate::model::Series;

/// Beyond this, the narrowest gap but for the newest counts as handled.
const MAX_RANGE_COUNT: usize = 8;

/// Sorted ranges with gaps between them. Each starts at a firing, and ends at the first that is not handled.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct HandledTimes(Vec<Range<Timestamp>>);

impl HandledTimes {
    pub(super) fn all_before(end: Timestamp) -> Self {
        Self(Vec::from([Timestamp::MIN..end]))
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn contains(&self, time: Timestamp) -> bool {
        self.0.iter().any(|range| range.contains(&time))
    }

    /// The first firing after `time` that is not handled. The times of other triggers than cron are not recorded.
    pub(super) fn find_next_firing(&self, series: &Series, time: Timestamp) -> Option<Timestamp> {
        let next = series.after(time)?;
        let is_cron = matches!(series, Series::Cron(..));
        let next = self.0.iter().find(|range| is_cron && range.contains(&next)).map_or(next, |range| range.end);
        (next < Timestamp::MAX).then_some(next)
    }

    /// Marks a firing as handled, and returns the next.
    pub(super) fn record_firing(&mut self, series: &Series, firing: Timestamp) -> Option<Timestamp> {
        if !matches!(series, Series::Cron(..)) {
            return series.after(firing);
        }
        let mut merged = firing..series.after(firing).unwrap_or(Timestamp::MAX);
        for range in self.0.extract_if(.., |range| range.start <= merged.end && firing <= range.end).collect::<Vec<_>>()
        {
            merged = merged.start.min(range.start)..merged.end.max(range.end);
        }
        let next = merged.end;
        let index = self.0.partition_point(|range| range.start < merged.start);
        self.0.insert(index, merged);
        if self.0.len() > MAX_RANGE_COUNT {
            let candidates = (1..self.0.len()).filter(|right| *right != index && *right != index + 1);
            if let Some(right) = candidates.min_by_key(|right| self.0[*right].start.since(self.0[right - 1].end)) {
                self.0[right - 1].end = self.0.remove(right).end;
            }
        }
        (next < Timestamp::MAX).then_some(next)
    }
}
