//! An application whose instances give an operator something to find and steer.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use anyhow::ensure;
use dormouse::client::Start;
use dormouse::{Client, Ctx, Data, Error, Filter, Host, Result, Retry, Status, Store, Workflow, days, millis, secs};
use futures::future::try_join_all;
use futures::{StreamExt, TryStreamExt, stream};

/// With `true`, it needs the gateway, and is suspended while that is down.
pub(crate) const ORDER: Workflow<bool, ()> = Workflow::new("order");
/// Has that many children.
pub(crate) const SHIPMENT: Workflow<u64, ()> = Workflow::new("shipment");
const PARCEL: Workflow<(), ()> = Workflow::new("parcel");
/// Sleeps for a month.
pub(crate) const SUBSCRIPTION: Workflow<(), ()> = Workflow::new("subscription");
/// Fails.
pub(crate) const REFUND: Workflow<(), ()> = Workflow::new("refund");

/// An idle instance whose id starts with this stays in memory. Any other is unloaded at once.
pub(crate) const HELD: &str = "held";
const STARTS_IN_FLIGHT: usize = 1024;

type IsGatewayUp = Arc<AtomicBool>;

async fn order(ctx: Ctx<IsGatewayUp>, needs_gateway: bool) -> Result<()> {
    let charge = ctx.step("charge", move |step| async move {
        match needs_gateway && !step.app().load(Relaxed) {
            true => Err(Error::new("the payment gateway answered 503")),
            false => Ok(()),
        }
    });
    charge.retry(Retry::attempts(1)).await
}

async fn shipment(ctx: Ctx<IsGatewayUp>, parcels: u64) -> Result<()> {
    try_join_all((0..parcels).map(|_| ctx.child(PARCEL, ()))).await.map(drop)
}

/// Gives an instance three attributes: one with many values, one with few, and a number.
pub(crate) fn with_attributes<O: Data>(start: Start<O>, number: u64) -> Start<O> {
    // Scattered, so that the indexes are not written in order.
    let scattered = number.wrapping_mul(2_654_435_761);
    start
        .attribute("customer", format!("c{}", scattered % 100_003))
        .attribute("region", ["north", "east", "south", "west"][number as usize % 4])
        .attribute("total", (scattered % 9973) as u32)
}

pub(crate) struct Shop {
    pub(crate) client: Client,
    is_gateway_up: IsGatewayUp,
    host: Host,
}

impl Shop {
    pub(crate) async fn open(store: &Store) -> anyhow::Result<Self> {
        let is_gateway_up = IsGatewayUp::default();
        let host = Host::builder(store, is_gateway_up.clone())
            .application("shop")
            .unload_policy(|idle| if idle.id.starts_with(HELD) { days(1) } else { Duration::ZERO })
            .register(ORDER, order)
            .register(SHIPMENT, shipment)
            .register(PARCEL, async |_, ()| Ok(()))
            .register(SUBSCRIPTION, async |ctx, ()| {
                ctx.sleep(days(30)).await?;
                Ok(())
            })
            .register(REFUND, async |_, ()| Err(Error::permanent("the card has expired")));
        let host = host.start().await?;
        Ok(Self { client: host.client(), is_gateway_up, host })
    }

    pub(crate) fn mend_gateway(&self) {
        self.is_gateway_up.store(true, Relaxed);
    }

    /// Awaits what `start` gives for each number below `count`, many at once.
    pub(crate) async fn start_all(&self, count: u64, start: impl Fn(u64) -> Option<Start<()>>) -> anyhow::Result<()> {
        let starts = stream::iter((0..count).filter_map(start)).map(IntoFuture::into_future);
        Ok(starts.buffer_unordered(STARTS_IN_FLIGHT).try_for_each(async |_| Ok(())).await?)
    }

    /// Waits until no instance has work to do, and then checks how many are suspended.
    pub(crate) async fn settle(&self, suspended: u64) -> anyhow::Result<()> {
        let busy = Filter::default().status([Status::Executing]);
        while self.client.list(busy.clone()).try_next().await?.is_some() {
            tokio::time::sleep(millis(20)).await;
        }
        let found = self.client.count(&Filter::default().status([Status::Suspended])).await?;
        ensure!(found == suspended, "{found} instances are suspended, and not {suspended}");
        Ok(())
    }

    pub(crate) async fn close(self) {
        self.host.shutdown(secs(10)).await;
    }
}
