//! The limits of one evaluation. jaq has none, and cannot be interrupted, so its values and its every step report here,
//! and a breach unwinds out of it.
//!
//! Work is counted and not timed, so that a replay comes out as the first run did.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use jaq_json::Val;

const STEPS: usize = 20_000_000;
/// Roughly all that an evaluation allocates, whether or not it keeps it.
const BYTES: usize = 512 << 20;
/// The stack that an evaluation may take of its caller's. One that needs more is run again on a thread of its own.
const BORROWED_STACK: usize = 256 << 10;
const OWN_STACK: usize = 32 << 20;

#[derive(Debug, thiserror::Error)]
pub(super) enum Breach {
    #[error("it runs for longer than the limit of {STEPS} steps")]
    Steps,
    #[error("it needs more than the limit of {} MiB of memory", BYTES >> 20)]
    Memory,
    #[error("it recurses deeper than the limit")]
    Stack,
    #[error("it makes a value that {0}")]
    Value(String),
    #[error("the jq interpreter failed on it")]
    Panic,
}

thread_local! {
    static STEPS_LEFT: Cell<usize> = const { Cell::new(0) };
    static BYTES_LEFT: Cell<usize> = const { Cell::new(0) };
    /// Where the stack stood at the start, and how far it may grow.
    static STACK: Cell<(usize, usize)> = const { Cell::new((0, 0)) };
}

pub(super) fn run<T: Send>(evaluate: impl Fn() -> T + Sync) -> Result<T, Breach> {
    let within = |stack| {
        STEPS_LEFT.set(STEPS);
        BYTES_LEFT.set(BYTES);
        STACK.set((stack_position(), stack));
        catch_unwind(AssertUnwindSafe(&evaluate))
            .map_err(|panic| panic.downcast().map_or(Breach::Panic, |breach| *breach))
    };
    match within(BORROWED_STACK) {
        Err(Breach::Stack) => on_deep_stack(|| within(OWN_STACK)),
        result => result,
    }
}

/// Runs code that recurses as deep as its input is long.
pub(crate) fn on_deep_stack<T: Send>(code: impl FnOnce() -> T + Send) -> T {
    std::thread::scope(|scope| {
        // Only the pages that are touched take memory.
        let thread = std::thread::Builder::new().stack_size(8 * OWN_STACK).spawn_scoped(scope, code);
        thread.expect("a thread can be started").join().unwrap_or_else(|panic| resume_unwind(panic))
    })
}

fn stack_position() -> usize {
    let marker = 0u8;
    std::ptr::from_ref(std::hint::black_box(&marker)).addr()
}

/// Ends the evaluation. Unlike a panic, this prints nothing.
pub(super) fn stop(breach: Breach) -> ! {
    resume_unwind(Box::new(breach))
}

pub(super) fn step() {
    let (start, room) = STACK.get();
    if start.abs_diff(stack_position()) > room {
        stop(Breach::Stack);
    }
    steps(1);
}

pub(super) fn steps(count: usize) {
    STEPS_LEFT.set(STEPS_LEFT.get().checked_sub(count).unwrap_or_else(|| stop(Breach::Steps)));
}

pub(super) fn allocate(bytes: usize) {
    BYTES_LEFT.set(BYTES_LEFT.get().checked_sub(bytes).unwrap_or_else(|| stop(Breach::Memory)));
}

/// Charges for going through all of a value, and gives its depth.
pub(super) fn walk(value: &Val) -> u16 {
    steps(1);
    match value {
        Val::Arr(items) => 1 + items.iter().map(walk).max().unwrap_or(0),
        Val::Obj(fields) => 1 + fields.iter().map(|(key, field)| walk(key).max(walk(field))).max().unwrap_or(0),
        Val::TStr(text) | Val::BStr(text) => {
            steps(text.len() / 256);
            0
        }
        _ => 0,
    }
}
