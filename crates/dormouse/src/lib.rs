//! Durable workflows: an `async fn` that survives crashes and deploys, and sleeps with no process running.
//!
//! ```
//! use dormouse::{Ctx, Error, Host, Result, Signal, Workflow, days, secs};
//!
//! const ORDER: Workflow<u32, String> = Workflow::new("order");
//! const APPROVAL: Signal<bool> = Signal::new("approval");
//!
//! async fn order(ctx: Ctx<()>, total: u32) -> Result<String> {
//!     let charge = ctx.step("charge", move |_step| async move { Ok(format!("charged {total}")) }).await?;
//!     match ctx.signal(APPROVAL).timeout(days(3)).await? {
//!         Some(true) => Ok(charge),
//!         _ => Err(Error::permanent("not approved")),
//!     }
//! }
//!
//! # #[tokio::main]
//! # async fn main() -> anyhow::Result<()> {
//! let store = dormouse::open("memory://").await?; // or "orders.db"
//! let host = Host::builder(&store, ()).register(ORDER, order).start().await?;
//! let order = host.client().start(ORDER, "order-17", 42).await?;
//! order.signal(APPROVAL, true).await?;
//! assert_eq!(order.result().await?, "charged 42");
//! host.shutdown(secs(25)).await;
//! # Ok(())
//! # }
//! ```
//!
//! - [`Ctx`] is what a workflow can do: steps, timers, signals, children, scopes and loops.
//! - A [`Host`] runs workflows in your process.
//! - A [`Client`] starts, signals, finds and steers them from any process.
//! - A [`Store`] keeps them. [`open`] gets one from a URL.

pub mod client;
pub mod ctx;
pub mod dispatch;
mod durations;
mod engine;
mod error;
pub mod host;
pub mod managed;
mod names;
mod open;
mod outage;
mod retry;
mod schedule;
mod sql;
mod step_queue;
#[cfg(feature = "testing")]
pub mod testing;
mod trace;

pub use client::{Client, ClientError, Handle};
pub use ctx::{Ctx, Step};
#[cfg(feature = "postgres")]
pub use dormouse_postgres as postgres;
#[cfg(feature = "sqlite")]
pub use dormouse_sqlite as sqlite;
pub use dormouse_store as store;
pub use dormouse_store::{
    Field, Filter, InstanceId, Missed, Overlap, Rate, Received, Status, Store, StoreError, StoreOptions, Timestamp,
    Topic, Trigger, parse_duration,
};
pub use durations::{days, hours, millis, minutes, secs};
pub use error::{Error, ErrorKind, Result, ResultExt};
pub use host::Host;
pub use names::{Batch, Data, Event, Handler, Signal, Workflow};
pub use open::{open, open_with, registry};
pub use retry::Retry;
pub use schedule::Schedule;
pub use sql::{AppTransaction, Participant, Sql};
pub use step_queue::StepQueue;

#[cfg(doctest)]
#[doc = include_str!("../../../docs/workflows.md")]
struct WorkflowsPage;

#[cfg(doctest)]
#[doc = include_str!("../../../README.md")]
#[doc = include_str!("../../../docs/quick-start.md")]
#[doc = include_str!("../../../docs/deploying.md")]
struct OtherPages;

#[cfg(doctest)]
#[doc = include_str!("../../../docs/scheduling.md")]
struct SchedulingPage;

#[cfg(doctest)]
#[doc = include_str!("../../../docs/transactions.md")]
struct TransactionsPage;

#[cfg(doctest)]
#[doc = include_str!("../../../docs/testing.md")]
struct TestingPage;

#[cfg(doctest)]
#[doc = include_str!("../../../docs/postgres.md")]
struct PostgresPage;
