//! The time by which data expires. It ignores a forward step of the wall clock at first, since a deletion outlasts the
//! step's correction.

use std::time::Duration;

use crate::{Clock, MAX_CLOCK_SKEW, Timestamp};

/// How long a forward step must last before data expires by it.
const FORWARD_STEP_GRACE_PERIOD: Duration = Duration::from_secs(3600);

pub(super) struct ExpiryClock {
    /// The monotonic time of the last trusted reading of the wall clock, and that reading.
    trusted: (Duration, Timestamp),
    /// The monotonic time of the first reading that showed the latest step, and how far the clock was then ahead.
    step: Option<(Duration, Duration)>,
}

impl ExpiryClock {
    pub(super) fn new(clock: &Clock) -> Self {
        Self { trusted: read_clock(clock), step: None }
    }

    pub(super) fn read_time(&mut self, clock: &Clock) -> Timestamp {
        let (elapsed, now) = read_clock(clock);
        let expected = self.trusted.1 + elapsed.saturating_sub(self.trusted.0);
        let offset = now.since(expected);
        if offset > MAX_CLOCK_SKEW {
            // A further step gets a grace period of its own.
            self.step.take_if(|(_, known_offset)| offset > *known_offset + MAX_CLOCK_SKEW);
            let (detected_at, _) = *self.step.get_or_insert((elapsed, offset));
            if elapsed.saturating_sub(detected_at) < FORWARD_STEP_GRACE_PERIOD {
                return expected;
            }
        }
        *self = Self { trusted: (elapsed, now), step: None };
        now
    }
}

/// In this order, a pause between the two reads cannot make every later reading look like a step.
fn read_clock(clock: &Clock) -> (Duration, Timestamp) {
    (clock.get_elapsed(), clock.now())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ManualClock;

    #[test]
    fn each_forward_step_has_its_own_grace_period() {
        let (start, half_period) = (Timestamp::from_micros(1 << 50), FORWARD_STEP_GRACE_PERIOD / 2);
        let manual_clock = ManualClock::new(start);
        let clock = Clock::from(manual_clock.clone());
        let mut expiry_clock = ExpiryClock::new(&clock);
        for (index, step_seconds) in (0..).zip([2, 86_400, 0]) {
            manual_clock.step_to(clock.now() + Duration::from_secs(step_seconds));
            assert_eq!(expiry_clock.read_time(&clock), start + half_period * index);
            manual_clock.advance(half_period);
        }
        assert_eq!(expiry_clock.read_time(&clock), clock.now());
    }
}
