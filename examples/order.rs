//! An order that survives `kill -9`.
//!
//! `cargo run --example order [ORDER.json]` takes an order through to shipping, in `./dormouse.db`. Kill it halfway
//! and run it again: it finishes that order, and does not charge twice.

use anyhow::Context;
use dormouse::{Ctx, Error, Filter, Host, Result, Retry, Signal, Status, Workflow, days, millis, secs};
use futures::TryStreamExt;
use serde::{Deserialize, Serialize};

const ORDER: Workflow<Order, Receipt> = Workflow::new("order");
const APPROVAL: Signal<Decision> = Signal::new("approval");

#[derive(Serialize, Deserialize)]
struct Order {
    customer: String,
    items: Vec<Item>,
}

#[derive(Serialize, Deserialize)]
struct Item {
    sku: String,
    quantity: u32,
    cents: u32,
}

#[derive(Serialize, Deserialize)]
struct Receipt {
    charge: String,
    tracking: String,
}

#[derive(Serialize, Deserialize)]
enum Decision {
    Approve,
    Reject,
}

/// Stands in for the warehouse, the payment provider and the carrier.
struct Services;

impl Services {
    /// Like a real provider, it answers one idempotency key with one reference.
    async fn call(&self, prefix: &str, idempotency_key: &str) -> String {
        tokio::time::sleep(millis(200)).await;
        format!("{prefix}_{}", &idempotency_key[..8])
    }
}

async fn order(ctx: Ctx<Services>, order: Order) -> Result<Receipt> {
    let units: u64 = order.items.iter().map(|item| u64::from(item.quantity)).sum();
    let cents: u128 = order.items.iter().map(|item| u128::from(item.quantity) * u128::from(item.cents)).sum();
    ctx.set_attribute("customer", &order.customer);

    ctx.step("reserve", move |step| async move {
        let reservation = step.app().call("res", &step.idempotency_key()).await;
        println!("reserve  {units} units as {reservation}");
        Ok(reservation)
    })
    .await?;

    let charge = ctx
        .step("charge", move |step| async move {
            let charge = step.app().call("ch", &step.idempotency_key()).await;
            println!("charge   {}.{:02} as {charge}", cents / 100, cents % 100);
            Ok(charge)
        })
        .retry(Retry::attempts(8))
        .await?;

    // Nothing needs to be running while it waits, here or in the sleep below.
    let Some(Decision::Approve) = ctx.signal(APPROVAL).timeout(days(3)).await? else {
        return Err(Error::permanent("the order was not approved"));
    };
    if !ctx.is_replaying() {
        println!("approval received; the customer has a second to change their mind");
    }
    ctx.sleep(secs(1)).named("cooling-off").await?;

    let tracking = ctx
        .step("ship", |step| async move {
            let tracking = step.app().call("trk", &step.idempotency_key()).await;
            println!("ship     as {tracking}");
            Ok(tracking)
        })
        .await?;
    Ok(Receipt { charge, tracking })
}

fn read_order() -> anyhow::Result<Order> {
    let Some(path) = std::env::args().nth(1) else {
        let items = vec![Item { sku: "teapot".into(), quantity: 2, cents: 2450 }];
        return Ok(Order { customer: "hatter".into(), items });
    };
    let text = std::fs::read_to_string(&path).with_context(|| format!("cannot read {path} as UTF-8 text"))?;
    let order: Order = serde_json::from_str(text.trim_start_matches('\u{feff}'))
        .with_context(|| format!("{path} is not an order like examples/order.json"))?;
    anyhow::ensure!(!order.items.is_empty(), "the order in {path} has no items");
    Ok(order)
}

#[tokio::main]
pub(crate) async fn main() -> anyhow::Result<()> {
    let new_order = read_order()?;
    let store = dormouse::open("dormouse.db").await?;
    let client = dormouse::Client::new(&store);
    // Looked for before the host starts, which would take it up at once.
    let unfinished = Filter::default().workflow("order").status([Status::Executing, Status::Idle]);
    let interrupted = client.list(unfinished).try_next().await?;

    let host = Host::builder(&store, Services).register(ORDER, order).start().await?;
    let order = if let Some(interrupted) = interrupted {
        println!("going on with {}", interrupted.id);
        client.handle(ORDER, interrupted.id)
    } else {
        let id = format!("order-{:08x}", fastrand::u32(..));
        println!("taking {id}");
        host.client().start(ORDER, id, new_order).await?
    };

    // A manager would send this, with `dormouse signal ID approval --data '"Approve"'`. It is kept until the workflow
    // asks for it, and the key makes sending it again after a restart harmless.
    order.signal(APPROVAL, Decision::Approve).key("manager").await?;
    let receipt = order.result().await?;
    println!("done: {} paid with {} and shipped as {}", order.id(), receipt.charge, receipt.tracking);

    host.shutdown(secs(25)).await;
    store.close().await;
    Ok(())
}
