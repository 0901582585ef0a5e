//! Workloads that are large in one dimension. Each is run at a tenth of its size too, to show whether cost is linear.

pub(crate) mod crowd;
pub(crate) mod fairness;
pub(crate) mod one;
pub(crate) mod remote;
pub(crate) mod retention;

use std::time::Duration;

use anyhow::Result;
use dormouse::{Client, Filter, Status, millis};
use futures::{StreamExt, TryStreamExt};
use serde_json::{Value, json};

/// The value is the time for `size`. `growth` is 1 if each item costs as much as it does at a tenth of that.
pub(crate) async fn at_two_sizes(size: u64, run: impl AsyncFn(u64) -> Result<Duration>) -> Result<Value> {
    let tenth = size.div_ceil(10);
    let (small, large) = (run(tenth).await?.as_secs_f64(), run(size).await?.as_secs_f64());
    let growth = large / size as f64 / (small / tenth as f64);
    Ok(json!({"value": large, "unit": "s", "size": size, "tenth_s": small, "growth": growth}))
}

/// Makes `count` requests, many at a time.
async fn flood<T, F>(count: u64, request: impl FnMut(u64) -> F) -> Result<()>
where
    F: IntoFuture<Output = Result<T, dormouse::ClientError>>,
{
    let requests = futures::stream::iter(0..count).map(request).map(IntoFuture::into_future);
    Ok(requests.buffer_unordered(512).try_for_each(async |_| Ok(())).await?)
}

/// Waits until no instance has one of these statuses.
async fn none_left(client: &Client, statuses: &[Status]) -> Result<()> {
    let filter = Filter::default().status(statuses.iter().copied());
    while !client.store().query().list(&filter, None, 1).await?.instances.is_empty() {
        tokio::time::sleep(millis(10)).await;
    }
    Ok(())
}
