//! Starts and failures over time.

use std::time::Duration;

use dormouse::{Client, ClientError, Filter, Status, Timestamp, hours, minutes};
use futures::TryStreamExt;

use super::Frame;

pub(super) struct Range {
    pub(super) name: &'static str,
    step: Duration,
    /// A multiple of four, so that each label stands between two bars.
    bars: u32,
    label: &'static str,
}

pub(super) static RANGES: [Range; 4] = [
    Range { name: "1h", step: minutes(1), bars: 60, label: "%H:%M" },
    Range { name: "24h", step: minutes(30), bars: 48, label: "%H:%M" },
    Range { name: "7d", step: hours(3), bars: 56, label: "%a %H:%M" },
    Range { name: "30d", step: hours(12), bars: 60, label: "%b %-d" },
];

pub(super) struct Series {
    range: &'static Range,
    from: Timestamp,
    /// How many started, and how many failed, in each step.
    counts: Vec<(u64, u64)>,
}

impl Series {
    pub(super) async fn count(client: Client, range: &'static Range) -> Result<Self, ClientError> {
        let (now, step) = (client.store().clock().now().as_micros(), range.step.as_micros() as i64);
        let from = Timestamp::from_micros(now - now.rem_euclid(step)) - range.step * (range.bars - 1);
        let mut counts = Vec::new();
        for start in (0..range.bars).map(|bar| from + range.step * bar) {
            let created = Filter::default().created_after(start).created_before(start + range.step);
            counts.push((client.count(&created).await?, 0));
        }
        // The time of an end has no index, so one pass serves all the bars.
        let mut failures = client.list(Filter::default().status([Status::Failed]).updated_after(from));
        while let Some(failure) = failures.try_next().await? {
            let bar = (failure.updated_at.since(from).as_micros() / range.step.as_micros()) as usize;
            counts.get_mut(bar).into_iter().for_each(|(_, failed)| *failed += 1);
        }
        Ok(Self { range, from, counts })
    }

    pub(super) fn chart(&self, frame: &Frame) -> Chart {
        let Range { step, bars, label, .. } = *self.range;
        let top = round_up(self.counts.iter().map(|(started, failed)| *started.max(failed)).max().unwrap_or(0));
        // One failure among a million starts must still show.
        let height = |count: u64| if count == 0 { 0.0 } else { (count as f64 * 100.0 / top as f64).max(1.5) };
        let (time, width) = (|bar| self.from + step * bar, 100.0 / f64::from(bars));
        let bar = |(index, &(started, failed)): (u32, _)| {
            let (from, to) = (format!("{:.0}", time(index)), format!("{:.0}", time(index + 1)));
            let when = jiff::Timestamp::from(time(index)).strftime("%b %-d, %H:%M UTC");
            Bar {
                left: width * (f64::from(index) + 0.14),
                width: width * 0.72,
                started: height(started),
                failed: height(failed),
                title: format!("{when}: {} started, {} failed", frame.number(started), frame.number(failed)),
                started_url: frame.list(&[("created_after", &from), ("created_before", &to)]),
                failed_url: frame.list(&[("status", "failed"), ("updated_after", &from), ("updated_before", &to)]),
            }
        };
        Chart {
            bars: (0..).zip(&self.counts).map(bar).collect(),
            heights: [top, top / 2, 0].map(|count| frame.number(count)),
            times: [0, 1, 2, 3, 4].map(|part| jiff::Timestamp::from(time(part * bars / 4)).strftime(label).to_string()),
            started: self.counts.iter().map(|(started, _)| started).sum(),
            failed: self.counts.iter().map(|(_, failed)| failed).sum(),
        }
    }
}

/// A round number whose half is whole.
fn round_up(count: u64) -> u64 {
    let power = 10_u64.pow(count.max(1).ilog10());
    let round = [10, 12, 16, 20, 30, 40, 60, 80, 100].map(|tenths| power * tenths / 10);
    round.into_iter().find(|top| *top >= count && top.is_multiple_of(2)).unwrap_or(count)
}

pub(super) struct Chart {
    pub(super) bars: Vec<Bar>,
    pub(super) heights: [String; 3],
    pub(super) times: [String; 5],
    pub(super) started: u64,
    pub(super) failed: u64,
}

/// Its measures are percentages of the plot.
pub(super) struct Bar {
    pub(super) left: f64,
    pub(super) width: f64,
    pub(super) started: f64,
    pub(super) failed: f64,
    pub(super) title: String,
    pub(super) started_url: String,
    pub(super) failed_url: String,
}
