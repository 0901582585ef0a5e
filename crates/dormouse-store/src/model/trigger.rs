//! When a schedule fires.

use std::fmt;
use std::time::Duration;

use croner::Cron;
use croner::parser::{CronParser, FixedTimeRule};
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};

use super::print_duration;
use crate::{Name, Result, StoreError, Timestamp};

/// Each firing is a commit and an instance, so anything shorter is a mistake.
const SHORTEST: Duration = Duration::from_millis(100);

/// What sets a schedule off.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Trigger {
    /// The times of a cron expression on the wall clock of a time zone.
    Cron {
        /// Five fields, or six with seconds first, or a nickname such as `@daily`.
        expression: Name,
        /// A name such as `Europe/Berlin`.
        zone: Name,
    },
    /// A fixed interval, counted from when the schedule was set.
    Every(Duration),
    /// A delay, counted from the end of the last instance.
    After(Duration),
    /// Each event of this name. The instance's input is the event, as a [`Received`](crate::Received).
    Event(Name),
}

impl Trigger {
    /// A [`Trigger::Cron`]. A wrong expression or zone is refused, and so is an expression that never matches.
    ///
    /// A fixed time that daylight saving skips fires as the clocks jump, and one that it repeats fires the first time.
    pub fn cron(expression: impl Into<Name>, zone: impl Into<Name>) -> Result<Self> {
        Self::Cron { expression: expression.into(), zone: zone.into() }.checked()
    }

    /// A [`Trigger::Every`], of at least 100 ms.
    pub fn every(interval: Duration) -> Result<Self> {
        Self::Every(interval).checked()
    }

    /// A [`Trigger::After`], of at least 100 ms.
    pub fn after(delay: Duration) -> Result<Self> {
        Self::After(delay).checked()
    }

    /// A [`Trigger::Event`].
    pub fn event(name: impl Into<Name>) -> Self {
        Self::Event(name.into())
    }

    fn checked(self) -> Result<Self> {
        self.first(Timestamp::default()).map(|_| self)
    }

    /// The first firing of a schedule that begins `now`, if it goes by time.
    pub(crate) fn first(&self, now: Timestamp) -> Result<Option<Timestamp>> {
        let first = match self {
            Self::Event(_) => return Ok(None),
            Self::Every(span) | Self::After(span) if *span < SHORTEST => {
                return Err(StoreError::Invalid(format!(
                    "`{self}` is too often; the least is {}",
                    print_duration(SHORTEST)
                )));
            }
            Self::After(delay) => Some(now + *delay),
            Self::Cron { .. } | Self::Every(_) => self.series()?.after(now),
        };
        let never = || StoreError::Invalid(format!("`{self}` would never fire: no time to come matches it"));
        first.filter(|first| *first < Timestamp::MAX).ok_or_else(never).map(Some)
    }

    pub(crate) fn series(&self) -> Result<Series> {
        Ok(match self {
            Self::Cron { expression, zone } => Series::Cron(Box::new(parse_cron(expression)?), parse_zone(zone)?),
            Self::Every(interval) => Series::Every(*interval),
            Self::After(_) | Self::Event(_) => Series::Single,
        })
    }
}

fn parse_cron(expression: &str) -> Result<Cron> {
    // As in Vixie cron, `30 2,14 * * *` is two fixed times, neither of which daylight saving may drop or double.
    let parser = CronParser::builder().fixed_time_rule(FixedTimeRule::NoWildcard).sloppy_ranges(true).build();
    parser.parse(expression).map_err(|cause| {
        StoreError::Invalid(format!(
            "{expression:?} is not a cron expression ({cause}); write minute, hour, day, month and weekday, such as \
             `30 2 * * MON-FRI`"
        ))
    })
}

fn parse_zone(zone: &str) -> Result<TimeZone> {
    TimeZone::get(zone).ok().filter(|zone| !zone.is_unknown()).ok_or_else(|| {
        let known: Vec<_> = jiff::tz::db().available().collect();
        let suggestion = Name::suggest(zone, known.iter().map(|name| name.as_str()));
        StoreError::Invalid(format!(
            "{zone:?} is not a time zone; {suggestion}use a name such as `Europe/Berlin` or `UTC`"
        ))
    })
}

impl fmt::Display for Trigger {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cron { expression, zone } => write!(f, "{expression} in {zone}"),
            Self::Every(interval) => write!(f, "every {}", print_duration(*interval)),
            Self::After(delay) => write!(f, "{} after the last ends", print_duration(*delay)),
            Self::Event(name) => write!(f, "on event {name}"),
        }
    }
}

/// How one firing leads to the next.
pub(crate) enum Series {
    Cron(Box<Cron>, TimeZone),
    Every(Duration),
    Single,
}

impl Series {
    pub(crate) fn after(&self, firing: Timestamp) -> Option<Timestamp> {
        let next = match self {
            Self::Cron(cron, zone) => {
                cron.find_next_occurrence(&wall(firing, zone), false).ok().map(|next| next.timestamp().into())
            }
            Self::Every(interval) => Some(firing + *interval),
            Self::Single => None,
        };
        next.filter(|next| *next > firing)
    }

    /// The last firing up to `now`, of those from `due` on.
    pub(crate) fn latest(&self, due: Timestamp, now: Timestamp) -> Timestamp {
        match self {
            Self::Cron(cron, zone) => {
                let found = cron.find_previous_occurrence(&wall(now, zone), true);
                found.map_or(due, |latest| due.max(latest.timestamp().into()))
            }
            Self::Every(interval) => {
                let past = now.since(due).as_micros() % interval.as_micros().max(1);
                now - Duration::from_micros(past as u64)
            }
            Self::Single => due,
        }
    }
}

/// Cron knows only whole seconds.
fn wall(time: Timestamp, zone: &TimeZone) -> jiff::ZonedDateTime {
    let second = Timestamp::from_micros(time.as_micros().div_euclid(1_000_000) * 1_000_000);
    jiff::Timestamp::from(second).to_zoned_datetime(zone.clone())
}
