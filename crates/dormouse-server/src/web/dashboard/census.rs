//! The overview's counts. In a large store they take longer than a page may, so they are taken in the background.

use std::sync::Arc;
use std::time::Instant;

use dormouse::store::Group;
use dormouse::{Client, ClientError, Field, Filter, Status, Timestamp, millis, secs};
use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::chart::{RANGES, Range, Series};
use crate::web::problem::Result;

/// Fewer instances than this are counted afresh for each page.
const FEW: usize = 10_000;

#[derive(Default)]
pub(in crate::web) struct Census {
    by_workflow: Kept<Vec<Group>>,
    stuck: Kept<Vec<Group>>,
    series: [Kept<Series>; RANGES.len()],
}

/// A result, and when its count began. There is none until a large store's first count has ended.
pub(super) type Counted<T> = Option<(Arc<T>, Timestamp)>;

impl Census {
    /// By workflow and status.
    pub(super) async fn by_workflow(&self, client: &Client) -> Result<Counted<Vec<Group>>> {
        let (all, counter) = (Filter::default(), client.clone());
        let count = async move { counter.count_by(&Filter::default(), &[Field::Workflow, Field::Status]).await };
        self.by_workflow.get(client, &all, count).await
    }

    /// The suspended, by workflow, step and error.
    pub(super) async fn stuck(&self, client: &Client) -> Result<Counted<Vec<Group>>> {
        let (suspended, counter) = (|| Filter::default().status([Status::Suspended]), client.clone());
        let count = async move { counter.count_by(&suspended(), &[Field::Workflow, Field::Step, Field::Error]).await };
        self.stuck.get(client, &suspended(), count).await
    }

    pub(super) async fn series(&self, client: &Client, range: &'static Range) -> Result<Counted<Series>> {
        let kept = &self.series[RANGES.iter().position(|known| known.name == range.name).unwrap_or(0)];
        kept.get(client, &Filter::default(), Series::count(client.clone(), range)).await
    }
}

pub(super) async fn are_few(client: &Client, filter: &Filter) -> Result<bool> {
    Ok(client.store().query().count_up_to(filter, FEW).await? < FEW)
}

struct Kept<T> {
    latest: Arc<Mutex<Counted<T>>>,
    /// Held during a count, and the rest after it.
    turn: Arc<tokio::sync::Mutex<()>>,
}

impl<T> Default for Kept<T> {
    fn default() -> Self {
        Self { latest: Arc::default(), turn: Arc::default() }
    }
}

impl<T: Send + Sync + 'static> Kept<T> {
    /// `count` reads the instances that `among` selects.
    async fn get(
        &self,
        client: &Client,
        among: &Filter,
        count: impl Future<Output = Result<T, ClientError>> + Send + 'static,
    ) -> Result<Counted<T>> {
        let now = client.store().clock().now();
        if are_few(client, among).await? {
            let counted = Some((Arc::new(count.await?), now));
            self.latest.lock().clone_from(&counted);
            return Ok(counted);
        }
        if let Ok(turn) = self.turn.clone().try_lock_owned() {
            let (latest, (done, is_done)) = (self.latest.clone(), oneshot::channel::<()>());
            tokio::spawn(async move {
                let began = Instant::now();
                match count.await {
                    Ok(counted) => *latest.lock() = Some((Arc::new(counted), now)),
                    Err(error) => tracing::warn!(%error, "cannot count instances for the dashboard"),
                }
                drop(done);
                // However many pages are open, counting takes a small share of the database's time.
                tokio::time::sleep((began.elapsed() * 10).max(secs(1))).await;
                drop(turn);
            });
            let _ = tokio::time::timeout(millis(30), is_done).await;
        }
        Ok(self.latest.lock().clone())
    }
}
