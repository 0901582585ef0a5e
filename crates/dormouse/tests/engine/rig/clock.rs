//! Moves the manual clock for work that waits for a poll.

use super::{Bed, Verdict, millis};

/// Advances the clock until `future` completes. That must take much less time than the tests' clock steps.
pub(crate) async fn advance_until<T>(bed: &Bed, future: impl Future<Output = Verdict<T>>) -> Verdict<T> {
    let advance = async {
        for _ in 0..1500 {
            bed.clock.advance(millis(500));
            tokio::time::sleep(millis(20)).await;
        }
        anyhow::bail!("nothing happened in 750 s of the store's time")
    };
    tokio::select! {
        result = future => result,
        result = advance => result,
    }
}
