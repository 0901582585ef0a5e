//! The source of ids. Jitter and the like come from `fastrand`, and nothing else in Dormouse is random.

use std::cell::RefCell;

use fastrand::Rng;

thread_local! {
    /// Apart from `fastrand`'s own, which an application may seed, and which processes started together may share.
    static IDS: RefCell<Rng> = {
        let (high, low) = uuid::Uuid::new_v4().as_u64_pair();
        Rng::with_seed(high ^ low).into()
    };
}

/// 64 bits from a generator that the operating system seeded. They are unique, but not fit for secrets.
pub fn nonce() -> u64 {
    IDS.with_borrow_mut(|ids| ids.u64(..))
}

/// Makes all that Dormouse draws on this thread follow from `seed`. Two processes with one seed get the same ids, so
/// this is only for a simulation.
#[cfg(feature = "simulation")]
pub fn seed(seed: u64) {
    fastrand::seed(seed);
    IDS.set(Rng::new());
}
