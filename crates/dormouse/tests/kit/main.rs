//! The test kit, used as its users would, in memory and on SQLite.

/// Runs each `async fn name(open: impl Open) -> Verdict` on both stores.
macro_rules! on_both {
    ($($test:ident),* $(,)?) => {
        mod memory {
            $(#[tokio::test] async fn $test() -> crate::Verdict {
                crate::in_time(super::$test(dormouse::testing::Test::in_memory)).await
            })*
        }
        mod sqlite {
            $(#[tokio::test(flavor = "multi_thread", worker_threads = 2)] async fn $test() -> crate::Verdict {
                crate::in_time(super::$test(dormouse::testing::Test::on_sqlite)).await
            })*
        }
    };
}

mod crashes;
mod replays;
mod shared_state;
mod time;

use dormouse::testing::{Test, TestError};
use dormouse::{Data, Handle, Host, Result, Signal, Workflow, secs};

type Verdict<T = ()> = anyhow::Result<T>;
type Ctx = dormouse::Ctx<()>;

trait Open: AsyncFn() -> Result<Test, TestError> {}

impl<F: AsyncFn() -> Result<Test, TestError>> Open for F {}

const GO: Signal<u32> = Signal::new("go");

const fn flow<O>() -> Workflow<(), O> {
    Workflow::new("flow")
}

async fn in_time(test: impl Future<Output = Verdict>) -> Verdict {
    tokio::time::timeout(secs(120), test).await?
}

/// Starts a host that runs `code`, and an instance of it.
async fn run<O: Data, F>(test: &Test, code: impl Fn(Ctx) -> F + Send + Sync + 'static) -> Verdict<(Host, Handle<O>)>
where
    F: Future<Output = Result<O>> + Send + 'static,
{
    let host = test.host(()).register(flow(), move |ctx, ()| code(ctx)).start().await?;
    let instance = host.client().start(flow(), "it", ()).await?;
    Ok((host, instance))
}

#[track_caller]
fn assert_fails<T>(result: Result<T, TestError>, parts: &[&str]) {
    let text = result.err().map(|error| error.to_string()).unwrap_or_default();
    assert!(parts.iter().all(|part| text.contains(part)), "{text:?} does not say all of {parts:?}");
}
