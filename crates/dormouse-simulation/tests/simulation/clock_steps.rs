//! Steps of the wall clock. Every other invariant must hold in spite of them.

use std::time::Duration;

use dormouse::{millis, secs};
use tokio::time::sleep;

use crate::world::{STORM, World, chance, one_of, span};

/// The largest is beyond the time that anything gets to finish, so whatever waits for the clock to catch up is found.
/// Twice that is within the five minutes for which a deleted instance's start is remembered.
const OFFSETS: [Duration; 3] = [secs(3), secs(20), secs(130)];

/// Sets the clock ahead, behind or right at random times, until the faults end. It may be left wrong.
pub(crate) async fn step_clock(world: &World) {
    if !world.has_clock_steps {
        return;
    }
    let clock = world.auditor.store().clock();
    let (start, elapsed_at_start) = (clock.now(), clock.get_elapsed());
    loop {
        sleep((millis(1) + span(secs(4))).min(STORM.saturating_sub(world.age()))).await;
        if world.age() >= STORM {
            return;
        }
        let (true_time, offset) = (start + (clock.get_elapsed() - elapsed_at_start), one_of(&OFFSETS));
        let time = if chance(0.3) { true_time } else { one_of(&[true_time + offset, true_time - offset]) };
        if time != clock.now() {
            world.count(if time < clock.now() { "clock step back" } else { "clock step forward" });
            world.log(format_args!("the clock steps from {} to {time}", clock.now()));
            let latest_time = &mut world.witness().deletions.latest_time;
            *latest_time = clock.now().max(*latest_time);
            clock.observe(time);
        }
    }
}
