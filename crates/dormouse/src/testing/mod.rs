//! The test kit: workflows that take days are tested in milliseconds. It needs the `testing` feature.
//!
//! ```
//! use dormouse::testing::Test;
//! use dormouse::{Ctx, Result, Workflow, days};
//!
//! const TRIAL: Workflow<(), String> = Workflow::new("trial");
//!
//! async fn trial(ctx: Ctx<()>, _: ()) -> Result<String> {
//!     ctx.sleep(days(30)).await?;
//!     ctx.step("bill", |_| async { Ok("billed".to_owned()) }).await
//! }
//!
//! # #[tokio::main]
//! # async fn main() -> anyhow::Result<()> {
//! let test = Test::in_memory().await?;
//! let host = test.host(()).register(TRIAL, trial).start().await?;
//! let trial = host.client().start(TRIAL, "trial-1", ()).await?;
//! assert_eq!(test.result(&trial).await?, "billed");
//! assert_eq!(test.elapsed(), days(30));
//! # Ok(())
//! # }
//! ```
//!
//! A [`Test`] runs the real engine on a real store, and replays each instance as it goes to find code that is not
//! deterministic. [`crash_at_every_commit`] runs a test again with each crash that could happen in it.

mod crashes;
mod examiner;
mod skipping;

use std::sync::Arc;
use std::time::Duration;

pub use crashes::crash_at_every_commit;
use dormouse_store::{BoxError, InstanceId, ManualClock, Name, Store, StoreError, StoreOptions, Target, Timestamp};
pub(crate) use examiner::Examiner;
use futures::TryStreamExt;

use crate::host::HostBuilder;
use crate::{Client, ClientError, Data, Host, Result, Status, Step, days};

/// The start of 2020. A test can only go forward from here.
const START_MICROS: i64 = 1_577_836_800_000_000;
/// A timer that is further off than this is taken never to come.
const HORIZON: Duration = days(365 * 200);

/// A new, empty store whose time skips ahead whenever everything waits.
///
/// Time moves only while the test awaits [`sleep`](Self::sleep), [`sleep_until`](Self::sleep_until) or
/// [`result`](Self::result). It never skips while a step's body runs, so a body may do real I/O. If one takes more than
/// a second, the clock runs at real speed until it ends.
pub struct Test {
    client: Client,
    clock: ManualClock,
    examiner: Arc<Examiner>,
    #[cfg(feature = "sqlite")]
    folder: Option<tempfile::TempDir>,
}

/// Why a test cannot go on.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum TestError {
    /// What a client would have been told, such as that the instance failed.
    #[error(transparent)]
    Client(#[from] ClientError),

    /// A replay of an instance did not do what its first run did.
    #[error(
        "the code of instance `{id}` is not deterministic: {reason}; get time, randomness and all else that can change \
         from `ctx` or a step, pass values out of a scope or loop only as its result, and do not go by the order of a \
         `HashMap`"
    )]
    NotDeterministic {
        /// The instance.
        id: InstanceId,
        /// How the replay differed.
        reason: String,
    },

    /// The instance has not ended, and no timer is left that could end it.
    #[error("instance `{id}` will never end by itself: {why}")]
    Stuck {
        /// The instance.
        id: InstanceId,
        /// What it waits for.
        why: String,
    },

    /// The scenario of [`crash_at_every_commit`] returned an error or panicked.
    #[error("the scenario failed {}: {cause}", crashes::describe(crashes))]
    Scenario {
        /// The crashes in that run, in words.
        crashes: Vec<String>,
        /// Its error, or its panic's message.
        cause: BoxError,
    },
}

impl From<StoreError> for TestError {
    fn from(error: StoreError) -> Self {
        Self::Client(error.into())
    }
}

impl Test {
    /// A test on the memory store, which is the quickest but runs no SQL.
    pub async fn in_memory() -> Result<Self, TestError> {
        Self::open("memory://").await
    }

    /// A test on a SQLite file that is removed when the test is dropped.
    #[cfg(feature = "sqlite")]
    pub async fn on_sqlite() -> Result<Self, TestError> {
        let folder = tempfile::Builder::new().prefix("dormouse-test-").tempdir().map_err(StoreError::storage)?;
        let test = Self::open(&folder.path().join(Self::FILE).to_string_lossy()).await?;
        Ok(Self { folder: Some(folder), ..test })
    }

    #[cfg(feature = "sqlite")]
    const FILE: &str = "test.db";

    /// A new connection to the file of a test [on SQLite](Self::on_sqlite), for your own tables.
    #[cfg(feature = "sqlite")]
    pub fn sqlite(&self) -> Result<crate::sqlite::rusqlite::Connection, TestError> {
        let in_memory = || StoreError::Unsupported("this test is in memory; use `Test::on_sqlite`".into());
        let path = self.folder.as_ref().ok_or_else(in_memory)?.path().join(Self::FILE);
        Ok(crate::sqlite::rusqlite::Connection::open(path).map_err(StoreError::storage)?)
    }

    async fn open(url: &str) -> Result<Self, TestError> {
        let (clock, mut options) = (ManualClock::new(Timestamp::from_micros(START_MICROS)), StoreOptions::default());
        // No skip may lapse a lock.
        (options.clock, options.command_lock) = (Some(clock.clone().into()), HORIZON * 4);
        Ok(Self {
            client: Client::new(&crate::open_with(url, options).await?),
            clock,
            examiner: Arc::default(),
            #[cfg(feature = "sqlite")]
            folder: None,
        })
    }

    /// Begins to build a host for this test, in place of [`Host::builder`].
    pub fn host<App: Send + Sync + 'static>(&self, app: App) -> HostBuilder<App> {
        Host::builder(self.store(), app).lease(HORIZON * 4).examined_by(self.examiner.clone())
    }

    /// A client of the test's store.
    pub fn client(&self) -> &Client {
        &self.client
    }

    fn store(&self) -> &Store {
        self.client.store()
    }

    /// Runs `body` in place of each step, transaction or handler of this name that begins from now on. The retry
    /// policy and the handlers stay as the workflow gave them.
    pub fn stub<T: Data>(&self, name: impl Into<Name>, body: impl Fn(&Step<()>) -> Result<T> + Send + Sync + 'static) {
        self.examiner.stub(name.into(), body);
    }

    /// The store's time. It starts at 2020-01-01T00:00:00Z.
    pub fn now(&self) -> Timestamp {
        self.clock.now()
    }

    /// How much of the store's time has passed since the test began.
    pub fn elapsed(&self) -> Duration {
        self.now().since(Timestamp::from_micros(START_MICROS))
    }

    /// Moves the clock at once, even under a running step, which may then time out.
    pub fn jump(&self, span: Duration) {
        self.clock.advance(span);
    }

    /// Lets a span of time pass, with each timer at its own time, and returns when everything waits again.
    pub async fn sleep(&self, span: Duration) -> Result<(), TestError> {
        self.sleep_until(self.now() + span).await
    }

    /// [`Test::sleep`], up to a time.
    pub async fn sleep_until(&self, time: impl Into<Timestamp>) -> Result<(), TestError> {
        let time = time.into();
        self.run_until(time, async || Ok(false)).await?;
        self.jump(time.since(self.now()));
        Ok(())
    }

    /// Skips time until the instance ends, and gives what [`Handle::result`](crate::Handle::result) does. One that waits
    /// for what will never come is an error, and not a hang.
    pub async fn result<O: Data>(&self, instance: &crate::Handle<O>) -> Result<O, TestError> {
        let has_stopped = async || match instance.describe().await {
            // A start in an application's transaction may still be on its way.
            Err(error) if error.is_not_found() => Ok(false),
            details => Ok(!matches!(details?.summary.status, Status::Executing | Status::Idle)),
        };
        self.run_until(Timestamp::from_micros(START_MICROS) + HORIZON, has_stopped).await?;
        let details = instance.describe().await?;
        match details.summary.status {
            Status::Executing | Status::Idle => Err(TestError::Stuck { id: details.summary.id, why: details.why }),
            _ => Ok(instance.result().await?),
        }
    }

    /// An instance's history, as lines such as `step charge succeeded`. [`Client::history`] has the times and the data.
    pub async fn history(&self, instance: impl Into<Target>) -> Result<Vec<String>, TestError> {
        let lines =
            self.client.history(instance).map_ok(|entry| format!("{} {} {}", entry.kind, entry.name, entry.event));
        Ok(lines.try_collect().await?)
    }
}

impl std::fmt::Debug for Test {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Test").field("now", &self.now()).finish_non_exhaustive()
    }
}
