//! The hosts and the client that this binary becomes when a test starts it again.

use std::path::Path;

use dormouse::StoreOptions;

use super::shop::{self, Fate, ITEM, ORDER, PAID, append};
use crate::rig::*;

pub(super) const ROLE: &str = "be-the";
/// The customer makes this many requests for each order, and adds a byte to this file as each is acknowledged.
pub(super) const REQUESTS: u64 = 4;
pub(super) const ACKNOWLEDGED: &str = "acknowledged";
/// While this file exists the customer begins no order, and ends.
pub(super) const CLOSING: &str = "closing";
const MOST_OPEN_ORDERS: u64 = 40;

pub(crate) fn play_if_asked() -> Option<Verdict> {
    let [_, role, part] = Vec::from_iter(std::env::args()).try_into().ok()?;
    (role == ROLE).then(|| play(&part))
}

#[tokio::main(worker_threads = 1)]
async fn play(part: &str) -> Verdict {
    tracing_subscriber::fmt().with_writer(std::io::stderr).with_ansi(false).init();
    let mut options = StoreOptions::default();
    (options.command_lock, options.detection_period) = (secs(5), millis(100));
    let store = dormouse::open_with(&std::env::var("DORMOUSE_STORE")?, options).await?;
    let builder = Host::builder(&store, ()).lease(secs(2)).unload_after(millis(30));
    if part == "depot" {
        shop::depot(builder).start().await?.run(secs(1)).await;
        return Ok(());
    }
    // So that it does not outlive a test that is killed.
    std::thread::spawn(|| std::process::exit(std::io::read_to_string(std::io::stdin()).is_err().into()));
    match part {
        "front" => shop::front(builder).start().await?.run(secs(1)).await,
        _ => shop_around(&Client::new(&store)).await?,
    }
    Ok(())
}

/// A request is sent until it is acknowledged, and never after that, so one that the store lost stays lost.
async fn shop_around(client: &Client) -> Verdict {
    let open = Filter::default().workflow(ORDER.name()).status([Status::Executing, Status::Idle]);
    for number in std::fs::metadata(ACKNOWLEDGED).map_or(0, |file| file.len()).. {
        if number % REQUESTS == 0 {
            let is_closing = || Path::new(CLOSING).exists();
            while !is_closing() && client.count(&open).await.is_ok_and(|open| open >= MOST_OPEN_ORDERS) {
                tokio::time::sleep(millis(10)).await;
            }
            // The last order may have been started, and not acknowledged.
            if is_closing() && client.describe(id(number / REQUESTS)).await.is_err_and(|it| it.is_not_found()) {
                break;
            }
        }
        while let Err(error) = request(client, number / REQUESTS, number % REQUESTS).await {
            match error {
                ClientError::Store(StoreError::AlreadyExists(_) | StoreError::Completed { .. }) => break,
                error => tracing::warn!(%error, "the request will be sent again"),
            }
            tokio::time::sleep(millis(20)).await;
        }
        append(ACKNOWLEDGED, "")?;
    }
    Ok(())
}

pub(super) fn id(order: u64) -> String {
    format!("order-{order}")
}

async fn request(client: &Client, order: u64, number: u64) -> Result<(), ClientError> {
    match number {
        0 => client.start(ORDER, id(order), order).await.map(drop),
        1 | 2 => client.signal(id(order), ITEM, number).key(number.to_string()).await.map(drop),
        _ if Fate::of(order) != Fate::IsCancelled => client.publish(PAID, id(order), order).id("payment").await,
        // An older order has something to undo.
        _ => {
            let cancelled = order.checked_sub(super::CANCEL_LAG).map(id);
            let Some(cancelled) = cancelled else { return Ok(()) };
            client.cancel(cancelled).queue().await
        }
    }
}
