//! Which waiting requests go into the next commit.
//!
//! As a rule all of them do. But a large commit takes long, and so one workflow's flood would slow every step of another.
//! So each workflow has a line, the lines take turns, and while a short one is served beside a long one, commits are kept
//! small. That costs the flood up to a third of its throughput.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use tokio::time::Instant;

use crate::Name;

const BATCH_REQUESTS: usize = 1024;
const BATCH_BYTES: usize = 16 << 20;
/// A line or a batch of up to this many is short.
const FEW: usize = 8;
/// How long commits are kept small after a short line was seen beside a long one.
const CONSIDERATION: Duration = Duration::from_secs(1);

/// Whose turn a request takes.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Line {
    /// It goes ahead of all others, so that no backlog can make a lease lapse.
    Urgent,
    Workflow(Name),
    Other,
}

pub(super) struct Lineup<T> {
    /// Each request with roughly the bytes that it writes. No line is empty.
    lines: BTreeMap<Line, VecDeque<(T, usize)>>,
    /// The line that was served last.
    served: Line,
    considerate_until: Option<Instant>,
    /// What a commit takes however small it is, and what each request adds. They are measured, since disks differ.
    fixed: Duration,
    each: Duration,
}

impl<T> Default for Lineup<T> {
    fn default() -> Self {
        let (fixed, each) = (Duration::ZERO, Duration::ZERO);
        Self { lines: BTreeMap::new(), served: Line::Other, considerate_until: None, fixed, each }
    }
}

impl<T> Lineup<T> {
    pub(super) fn is_empty(&self) -> bool {
        self.lines.is_empty()
    }

    pub(super) fn is_short(&self, line: &Line) -> bool {
        self.lines.get(line).is_none_or(|waiting| waiting.len() < FEW)
    }

    pub(super) fn join(&mut self, line: Line, request: T, bytes: usize) {
        self.lines.entry(line).or_default().push_back((request, bytes));
    }

    pub(super) fn take_urgent(&mut self, batch: &mut Vec<T>) {
        batch.extend(self.lines.remove(&Line::Urgent).into_iter().flatten().map(|(request, _)| request));
    }

    /// Moves the next batch into `batch`. Each line keeps its order.
    pub(super) fn take(&mut self, batch: &mut Vec<T>) {
        let (most, mut bytes) = (self.most(), 0);
        self.take_urgent(batch);
        while batch.len() < most && bytes < BATCH_BYTES {
            let turn = if self.lines.len() == 1 { most } else { 1 };
            let following = self.lines.range(&self.served..).find(|(line, _)| **line != self.served);
            let Some((line, _)) = following.or(self.lines.first_key_value()) else { break };
            self.served = line.clone();
            let Some(waiting) = self.lines.get_mut(&self.served) else { break };
            let end = most.min(batch.len() + turn);
            while batch.len() < end
                && bytes < BATCH_BYTES
                && let Some((request, size)) = waiting.pop_front()
            {
                batch.push(request);
                bytes += size;
            }
            if waiting.is_empty() {
                self.lines.remove(&self.served);
            }
        }
    }

    fn most(&mut self) -> usize {
        // The requests then take twice as long as the commit's fixed part.
        let small = (2 * self.fixed.as_nanos()).checked_div(self.each.as_nanos());
        let small = small.map_or(BATCH_REQUESTS, |small| small.clamp(FEW as u128, BATCH_REQUESTS as u128) as usize);
        let is_bystander =
            |(line, waiting): (&Line, &VecDeque<_>)| matches!(line, Line::Workflow(_)) && waiting.len() <= FEW;
        if self.lines.iter().any(is_bystander) && self.lines.values().any(|waiting| waiting.len() > small) {
            self.considerate_until = Some(Instant::now() + CONSIDERATION);
        }
        self.considerate_until.take_if(|until| *until <= Instant::now());
        if self.considerate_until.is_some() { small } else { BATCH_REQUESTS }
    }

    /// The measured duration of a small commit.
    pub(super) fn get_commit_time(&self) -> Duration {
        self.fixed
    }

    /// Takes in how long a commit of this many requests took.
    pub(super) fn learn(&mut self, requests: usize, took: Duration) {
        let (estimate, seen) = match requests {
            ..=FEW => (&mut self.fixed, took),
            _ => (&mut self.each, took.saturating_sub(self.fixed) / requests as u32),
        };
        // One stall must not decide the size of many commits.
        *estimate = if estimate.is_zero() { seen } else { (*estimate * 7 + seen.min(*estimate * 2)) / 8 };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn next(lineup: &mut Lineup<i32>) -> Vec<i32> {
        let mut batch = Vec::new();
        lineup.take(&mut batch);
        batch
    }

    /// A flood on a disk whose commits take `fixed`, and 10 µs more for each request.
    fn flooded(fixed: Duration) -> Lineup<i32> {
        let mut lineup = Lineup::default();
        lineup.learn(1, fixed);
        lineup.learn(100, fixed + Duration::from_millis(1));
        (0..5000).for_each(|number| lineup.join(Line::Workflow("flood".into()), number, 0));
        lineup
    }

    #[tokio::test(start_paused = true)]
    async fn a_bystander_passes_a_flood_and_keeps_commits_small_for_a_while() {
        let mut lineup = flooded(Duration::from_micros(200));
        assert_eq!(next(&mut lineup), Vec::from_iter(0..1024));
        lineup.join(Line::Workflow("other".into()), -1, 0);
        lineup.join(Line::Urgent, -2, 0);
        assert_eq!(next(&mut lineup), Vec::from_iter([-2, -1].into_iter().chain(1024..1062)));
        assert_eq!(next(&mut lineup).len(), 40);
        tokio::time::advance(CONSIDERATION).await;
        assert_eq!(next(&mut lineup).len(), 1024);
    }

    #[test]
    fn a_slow_disk_keeps_its_large_commits() {
        let mut lineup = flooded(Duration::from_millis(5));
        lineup.join(Line::Workflow("other".into()), -1, 0);
        let batch = next(&mut lineup);
        assert!(batch.len() == 1000 && batch.contains(&-1));
    }

    #[test]
    fn lines_of_large_requests_take_turns() {
        let mut lineup = Lineup::default();
        for (line, request) in [("a", 1), ("a", 2), ("b", 3), ("b", 4)] {
            lineup.join(Line::Workflow(line.into()), request, BATCH_BYTES);
        }
        assert_eq!([(); 5].map(|()| next(&mut lineup)), [vec![1], vec![3], vec![2], vec![4], vec![]]);
    }
}
