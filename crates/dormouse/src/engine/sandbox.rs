//! The surroundings that workflow code is polled in.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::LazyLock;

use tokio::runtime::{Builder, Runtime};
use tracing::level_filters::LevelFilter;
use tracing::subscriber::Interest;
use tracing::{Dispatch, Event, Metadata, Subscriber, span};

/// A runtime with no timers and no I/O, and that nobody drives. With it current, a `tokio::time::sleep` in workflow
/// code fails where it is made. Otherwise one beside a durable wait would be lost, unseen, at the next unload.
static BARE: LazyLock<Option<Runtime>> = LazyLock::new(|| Builder::new_current_thread().build().ok());

static SILENCE: LazyLock<Dispatch> = LazyLock::new(|| Dispatch::new(Silence));

/// Runs workflow code. A panic comes back as the reason to suspend the instance.
pub(super) fn run<T>(code: impl FnOnce() -> T) -> Result<T, String> {
    let _bare = BARE.as_ref().map(Runtime::enter);
    catch_unwind(AssertUnwindSafe(code)).map_err(|panic| match panic_message(&*panic) {
        message if message.contains("timers are disabled") => "the workflow uses `tokio::time::sleep` or another \
            Tokio timer, which is not durable; use `ctx.sleep`, or do it inside `ctx.step`"
            .to_owned(),
        message if message.contains("IO is disabled") => {
            "the workflow does I/O in its own code, which is not durable; do it inside `ctx.step`".to_owned()
        }
        message => format!("the workflow panicked: {message}"),
    })
}

/// Runs code whose logging has been seen before.
pub(super) fn silently<T>(code: impl FnOnce() -> T) -> T {
    tracing::dispatcher::with_default(&SILENCE, code)
}

pub(crate) fn panic_message(panic: &(dyn Any + Send)) -> &str {
    let owned = || panic.downcast_ref::<String>().map(String::as_str);
    panic.downcast_ref::<&str>().copied().or_else(owned).unwrap_or("(with no message)")
}

/// `Dispatch::none()` will not do: a call site that is first reached under it stays disabled for good.
struct Silence;

impl Subscriber for Silence {
    fn register_callsite(&self, _: &'static Metadata<'static>) -> Interest {
        Interest::never()
    }

    fn max_level_hint(&self) -> Option<LevelFilter> {
        Some(LevelFilter::OFF)
    }

    fn enabled(&self, _: &Metadata<'_>) -> bool {
        false
    }

    fn new_span(&self, _: &span::Attributes<'_>) -> span::Id {
        span::Id::from_u64(u64::MAX)
    }

    fn record(&self, _: &span::Id, _: &span::Record<'_>) {}

    fn record_follows_from(&self, _: &span::Id, _: &span::Id) {}

    fn event(&self, _: &Event<'_>) {}

    fn enter(&self, _: &span::Id) {}

    fn exit(&self, _: &span::Id) {}
}
