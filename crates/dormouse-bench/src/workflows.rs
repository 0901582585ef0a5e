//! The workflows that are measured, and a host for them. Every result is checked.

use std::ops::ControlFlow::{Break, Continue};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use anyhow::ensure;
use dormouse::{Client, Ctx, Host, Result, Signal, Store, Timestamp, Workflow, secs};

pub(crate) const CHAIN: Workflow<u64, u64> = Workflow::new("chain");
pub(crate) const FANOUT: Workflow<u64, u64> = Workflow::new("fanout");
pub(crate) const WAITER: Workflow<(), Option<u64>> = Workflow::new("waiter");
pub(crate) const ROUNDS: Workflow<u64, u64> = Workflow::new("rounds");
/// The same code as [`CHAIN`], under another name.
pub(crate) const BYSTANDER: Workflow<u64, u64> = Workflow::new("bystander");
pub(crate) const SLEEPER: Workflow<Timestamp, ()> = Workflow::new("sleeper");
pub(crate) const EVENT: Signal<u64> = Signal::new("event");

async fn chain(ctx: Ctx<()>, steps: u64) -> Result<u64> {
    let mut sum = 0;
    for index in 0..steps {
        sum += ctx.step("step", move |_| async move { Ok(index) }).await?;
    }
    Ok(sum)
}

async fn fanout(ctx: Ctx<()>, steps: u64) -> Result<u64> {
    let steps = (0..steps).map(|index| ctx.step("step", move |_| async move { Ok(index) }));
    Ok(futures::future::try_join_all(steps).await?.iter().sum())
}

async fn waiter(ctx: Ctx<()>, (): ()) -> Result<Option<u64>> {
    ctx.signal(EVENT).timeout(secs(60)).await
}

/// Runs that many rounds, each with an operation in it, and waits for a signal in the next.
async fn rounds(ctx: Ctx<()>, rounds: u64) -> Result<u64> {
    ctx.repeat("round", 0, move |ctx, done: u64| async move {
        if done == rounds {
            return Ok(Break(done + ctx.signal(EVENT).await?));
        }
        ctx.random().await?;
        Ok(Continue(done + 1))
    })
    .await
}

pub(crate) struct Bench {
    pub(crate) store: Store,
    pub(crate) host: Host,
    pub(crate) client: Client,
    /// Keeps the ids of several processes apart.
    prefix: String,
    started: AtomicU64,
}

impl Bench {
    pub(crate) async fn start(url: &str, member: Option<u64>) -> anyhow::Result<Self> {
        let store = dormouse::open(url).await?;
        let host = Host::builder(&store, ()).register(CHAIN, chain).register(FANOUT, fanout);
        let host = host.register(BYSTANDER, chain).register(SLEEPER, |ctx, time| ctx.sleep_until(time));
        let host = host.register(WAITER, waiter).register(ROUNDS, rounds).start().await?;
        let prefix = member.map_or_else(|| "w".into(), |member| format!("{member}w"));
        Ok(Self { store, client: host.client(), host, prefix, started: AtomicU64::new(0) })
    }

    pub(crate) fn next_id(&self) -> String {
        format!("{}{}", self.prefix, self.started.fetch_add(1, Relaxed))
    }

    pub(crate) fn started(&self) -> u64 {
        self.started.load(Relaxed)
    }

    pub(crate) async fn chain(&self, steps: u64) -> anyhow::Result<()> {
        self.sum(CHAIN, steps).await
    }

    /// Runs a workflow that returns the sum of its steps' indexes.
    pub(crate) async fn sum(&self, workflow: Workflow<u64, u64>, steps: u64) -> anyhow::Result<()> {
        let sum = self.client.start(workflow, self.next_id(), steps).await?.result().await?;
        ensure!(sum == steps * (steps - 1) / 2, "{steps} steps summed to {sum}");
        Ok(())
    }

    pub(crate) async fn stop(self) {
        self.host.shutdown(secs(10)).await;
        self.store.close().await;
    }
}
