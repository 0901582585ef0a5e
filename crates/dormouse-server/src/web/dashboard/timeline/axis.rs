//! The time axis. It is to scale, but for the few long waits beside which nothing else could be seen.

use std::time::Duration;

use dormouse::Timestamp;

use crate::web::dashboard::frame::brief;

const MOST_SQUEEZES: usize = 6;
/// The percentage of the axis that each takes.
const SQUEEZED: f64 = 9.0;

pub(super) struct Axis {
    /// Every time at which something begins or ends, in order.
    pub(super) times: Vec<Timestamp>,
    /// Where each is, as a percentage.
    places: Vec<f64>,
    pub(super) squeezes: Vec<Squeeze>,
}

/// A stretch in which nothing began or ended, drawn shorter than it was.
pub(in crate::web::dashboard) struct Squeeze {
    pub(in crate::web::dashboard) left: f64,
    pub(in crate::web::dashboard) width: f64,
    pub(in crate::web::dashboard) length: String,
}

impl Axis {
    pub(super) fn new(times: impl Iterator<Item = Timestamp>) -> Self {
        let mut times = Vec::from_iter(times);
        times.sort();
        times.dedup();
        let gaps = Vec::from_iter(times.windows(2).map(|pair| pair[1].since(pair[0])));
        let long = long_from(gaps.clone());
        let is_long = |gap: &Duration| long.is_some_and(|long| *gap >= long);
        let room = 100.0 - SQUEEZED * gaps.iter().filter(|gap| is_long(gap)).count() as f64;
        let rest: f64 = gaps.iter().filter(|gap| !is_long(gap)).map(Duration::as_secs_f64).sum();

        let (mut places, mut squeezes, mut left) = (vec![0.0], Vec::new(), 0.0);
        for gap in gaps {
            squeezes.extend(is_long(&gap).then(|| Squeeze { left, width: SQUEEZED, length: brief(gap) }));
            left += if is_long(&gap) { SQUEEZED } else { gap.as_secs_f64() / rest * room };
            places.push(left);
        }
        Self { times, places, squeezes }
    }

    /// Where one of its times is.
    pub(super) fn place(&self, time: Timestamp) -> f64 {
        self.times.binary_search(&time).map_or(0.0, |index| self.places[index])
    }
}

/// The length from which gaps are squeezed: each such is over a second, and twice all the shorter ones together.
fn long_from(mut gaps: Vec<Duration>) -> Option<Duration> {
    gaps.sort_by(|a, b| b.cmp(a));
    let dwarfs_the_rest = |index: &usize| {
        let rest: Duration = gaps[index + 1..].iter().sum();
        !rest.is_zero() && gaps[*index].as_secs() > 0 && gaps[*index] > rest * 2
    };
    (0..gaps.len().min(MOST_SQUEEZES)).rfind(dwarfs_the_rest).map(|index| gaps[index])
}

#[cfg(test)]
mod tests {
    use dormouse::{days, millis};

    use super::*;

    #[test]
    fn a_long_wait_is_squeezed_and_the_rest_stays_to_scale() {
        let times =
            [millis(0), millis(10), millis(10) + days(3), millis(40) + days(3)].map(|at| Timestamp::default() + at);
        let axis = Axis::new(times.into_iter());
        assert_eq!(times.map(|time| axis.place(time).round()), [0.0, 23.0, 32.0, 100.0]);
        assert_eq!(Vec::from_iter(axis.squeezes.iter().map(|squeeze| &squeeze.length)), ["3d"]);
    }
}
