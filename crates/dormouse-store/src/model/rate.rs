//! How often something may happen.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use futures::{Stream, StreamExt, stream};
use serde::{Deserialize, Serialize};
use tokio::time::MissedTickBehavior;

use super::duration::check_unambiguous;
use crate::{StoreError, parse_duration, print_duration};

const UNITS: [(&[&str], u64); 4] = [
    (&["s", "sec", "second"], 1),
    (&["m", "min", "minute"], 60),
    (&["h", "hr", "hour"], 3600),
    (&["d", "day"], 86_400),
];

/// So many in a span of time. It parses from, and prints as, `20/s`, `600/m`, `100/h`, `5000/d` or `100/15m`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rate {
    count: u32,
    per: Duration,
}

impl Rate {
    /// At most `count` in any span of length `per`.
    ///
    /// # Panics
    ///
    /// If either is zero.
    pub const fn new(count: u32, per: Duration) -> Self {
        assert!(count > 0 && !per.is_zero(), "a rate needs a count and a span of time above zero");
        Self { count, per }
    }

    pub(crate) fn per(self) -> Duration {
        self.per
    }

    /// The time between two, if they come evenly.
    pub fn gap(self) -> Duration {
        (self.per / self.count.max(1)).max(Duration::from_nanos(1))
    }

    /// Lets items through at this rate. Time that is lost to a slow store is not made up in a burst.
    pub fn pace<S: Stream>(self, items: S) -> impl Stream<Item = S::Item> {
        let mut interval = tokio::time::interval(self.gap());
        interval.set_missed_tick_behavior(MissedTickBehavior::Delay);
        stream::unfold((Box::pin(items), interval), async |(mut items, mut interval)| {
            let item = items.next().await?;
            interval.tick().await;
            Some((item, (items, interval)))
        })
    }
}

impl FromStr for Rate {
    type Err = StoreError;

    fn from_str(typed: &str) -> Result<Self, StoreError> {
        let (count, unit) = typed.split_once('/').unwrap_or((typed, "s"));
        check_unambiguous(unit.trim())
            .map_err(|cause| StoreError::Invalid(format!("{typed:?} is not a rate: {cause}")))?;
        let (count, unit) = (count.trim(), unit.trim().to_lowercase());
        let named = UNITS.iter().find(|(names, _)| names.contains(&unit.as_str()));
        let per = named.map(|(_, seconds)| Duration::from_secs(*seconds)).or_else(|| parse_duration(&unit).ok());
        let rate = per.and_then(|per| match count.parse() {
            Ok(count) => Some((count, per)),
            Err(_) => Some((1, Duration::try_from_secs_f64(per.as_secs_f64() / count.parse::<f64>().ok()?).ok()?)),
        });
        let is_sound = |(count, per): &(u32, Duration)| *count > 0 && !per.is_zero() && per.as_secs() < 1 << 32;
        rate.filter(is_sound).map(|(count, per)| Self { count, per }).ok_or_else(|| {
            let advice = "write a number above zero and a unit, such as 50/s, 600/m or 100/h";
            StoreError::Invalid(format!("{typed:?} is not a rate; {advice}"))
        })
    }
}

impl fmt::Display for Rate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match UNITS.iter().find(|(_, seconds)| Duration::from_secs(*seconds) == self.per) {
            Some((names, _)) => write!(f, "{}/{}", self.count, names[0]),
            None => write!(f, "{}/{}", self.count, print_duration(self.per)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rate_is_read_as_people_type_it_and_prints_as_it_is_read() {
        let typed =
            [("50/s", 20), ("50", 20), ("0.5/s", 2000), ("600/Min", 100), ("3600 / h", 1000), ("9/90s", 10_000)];
        for (typed, gap) in typed {
            let rate: Rate = typed.parse().unwrap();
            assert_eq!(rate.gap(), Duration::from_millis(gap), "{typed}");
            assert_eq!(rate.to_string().parse::<Rate>().unwrap(), rate, "{typed}");
        }
        for typed in ["0/s", "-1/s", "NaN", "inf/s", "1e-300", "5/fortnight", "5/0s", "fast", ""] {
            assert!(typed.parse::<Rate>().is_err(), "{typed}");
        }
    }

    #[test]
    fn a_rate_with_an_ambiguous_unit_is_rejected() {
        for text in ["100/M", "100 / 3M", "5/1,000s"] {
            assert!(text.parse::<Rate>().unwrap_err().to_string().contains("is ambiguous"), "{text}");
        }
    }
}
