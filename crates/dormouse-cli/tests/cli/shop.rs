//! A store, and a host with a few workflows.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use dormouse::{Client, Ctx, Error, Filter, Host, Result, Retry, Signal, Status, Store, Workflow, millis, secs};
use futures::future::try_join_all;
use serde_json::value::RawValue;
use tempfile::TempDir;

use crate::run::{DEADLINE, Run, dormouse};

type Json = Box<RawValue>;

/// Is suspended at `charge` while the gateway is down.
pub(crate) const ORDER: Workflow<u32, u32> = Workflow::new("order");
/// Returns its input.
pub(crate) const ECHO: Workflow<Json, Json> = Workflow::new("echo");
/// Returns the data of the signal `approval`.
pub(crate) const REVIEW: Workflow<(), Json> = Workflow::new("review");
/// Fails, with its input as the error's message and data.
pub(crate) const REFUSE: Workflow<String, ()> = Workflow::new("refuse");
/// Waits for a review, whose id is `child`.
pub(crate) const PARENT: Workflow<(), Json> = Workflow::versioned("parent", 2);

async fn order(ctx: Ctx<Arc<AtomicBool>>, total: u32) -> Result<u32> {
    ctx.step("reserve", |_| async { Ok("res_1".to_owned()) }).await?;
    let charge = ctx.step("charge", move |step| async move {
        match step.app().load(SeqCst) {
            true => Ok(total),
            false if total.is_multiple_of(10) => Err(Error::new("card network timed out")),
            false => Err(Error::new("gateway said 503")),
        }
    });
    charge.retry(Retry::attempts(1)).await
}

pub(crate) struct Shop {
    pub(crate) url: String,
    pub(crate) store: Store,
    pub(crate) client: Client,
    is_gateway_up: Arc<AtomicBool>,
    pub(crate) host: Option<Host>,
    folder: TempDir,
}

impl Shop {
    /// On SQLite, with its host running.
    pub(crate) async fn open() -> Self {
        Self::open_at(None).await
    }

    pub(crate) async fn open_at(url: Option<String>) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let url = url.unwrap_or_else(|| folder.path().join("shop.db").display().to_string());
        let store = dormouse::open(&url).await.unwrap();
        let client = Client::new(&store);
        let mut shop = Self { url, store, client, is_gateway_up: Arc::default(), host: None, folder };
        shop.start_host().await;
        shop
    }

    /// With its workflows offered, but no host to run them.
    pub(crate) async fn closed() -> Self {
        let mut shop = Self::open().await;
        shop.stop_host().await;
        shop
    }

    pub(crate) async fn start_host(&mut self) {
        let host = Host::builder(&self.store, self.is_gateway_up.clone())
            .application("shop")
            .unload_after(secs(3600))
            .register(ORDER, order)
            .register(ECHO, async |_, input| Ok(input))
            .register(REVIEW, async |ctx, ()| ctx.signal(Signal::named("approval")).await)
            .register(REFUSE, async |_, text: String| Err(Error::permanent(text.as_str()).with_data(&text)))
            .register(PARENT, async |ctx, ()| ctx.child(REVIEW, ()).id("child").await);
        self.host = Some(host.start().await.unwrap());
    }

    pub(crate) async fn stop_host(&mut self) {
        self.host.take().unwrap().shutdown(secs(10)).await;
    }

    pub(crate) fn mend_gateway(&self) {
        self.is_gateway_up.store(true, SeqCst);
    }

    pub(crate) fn run(&self, words: &str) -> Run {
        dormouse(words).store(&self.url)
    }

    pub(crate) fn file(&self, name: &str, bytes: impl AsRef<[u8]>) -> PathBuf {
        let path = self.folder.path().join(name);
        std::fs::write(&path, bytes).unwrap();
        path
    }

    /// Starts `order-1` and so on, each with its number as its total.
    pub(crate) async fn take_orders(&self, count: u32) {
        let start = |total| self.client.start(ORDER, format!("order-{total}"), total).attribute("total", total);
        try_join_all((1..=count).map(|total| start(total).into_future())).await.unwrap();
    }

    pub(crate) async fn count(&self, status: Status) -> u64 {
        self.client.count(&Filter::default().status([status])).await.unwrap()
    }

    /// Waits until this many instances have the status. The store raises no event for a count, so it asks again.
    pub(crate) async fn until(&self, count: u64, status: Status) {
        let mut turns = tokio::time::interval(millis(10));
        let reached = async {
            while self.count(status).await != count {
                turns.tick().await;
            }
        };
        tokio::time::timeout(DEADLINE, reached).await.unwrap_or_else(|_| panic!("{count} never were {status}"));
    }
}
