//! A backend whose connection a test can break.

use std::any::Any;
use std::sync::Arc;
use std::time::Duration;

use dormouse::store::backend::{
    Backend, Changes, Column, Conclusion, Entry, IntakeSummary, Locked, Row, Scan, Selection, Transaction, Value,
    Wanted,
};
use dormouse::store::{Clock, OwnerId, Payload, Result, Work, WorkError, async_trait};
use dormouse::{StoreError, Timestamp};
use parking_lot::Mutex;

/// The connection between one handle and its database.
#[derive(Clone, Default)]
pub(crate) struct Line(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    /// What every request fails with.
    failure: Option<StoreError>,
    /// Whether the next commit is made, and what it then reports.
    next_commit: Option<(bool, StoreError)>,
    commits: usize,
    /// How long the search for runnable instances takes.
    search_time: std::time::Duration,
}

impl Line {
    pub(crate) fn cut(&self) {
        self.0.lock().failure = Some(StoreError::unavailable("the line is cut"));
    }

    pub(crate) fn slow_searches(&self, time: std::time::Duration) {
        self.0.lock().search_time = time;
    }

    pub(crate) fn mend(&self) {
        self.0.lock().failure = None;
    }

    pub(crate) fn refuse_next_commit(&self, error: StoreError) {
        self.0.lock().next_commit = Some((false, error));
    }

    pub(crate) fn lose_next_reply(&self) {
        self.0.lock().next_commit = Some((true, StoreError::unavailable("the reply was lost")));
    }

    /// Whether the trouble that was set for the next commit has happened.
    pub(crate) fn has_struck(&self) -> bool {
        self.0.lock().next_commit.is_none()
    }

    pub(crate) fn commits(&self) -> usize {
        self.0.lock().commits
    }

    pub(super) fn to(&self, backend: Box<dyn Backend>) -> impl Backend {
        Over(self.clone(), backend)
    }

    fn check(&self) -> Result<()> {
        self.0.lock().failure.clone().map_or(Ok(()), Err)
    }
}

struct Over<T>(Line, T);

#[async_trait]
impl Backend for Over<Box<dyn Backend>> {
    fn clock(&self) -> Clock {
        self.1.clock()
    }

    async fn begin(&self) -> Result<Box<dyn Transaction + '_>> {
        self.0.check()?;
        Ok(Box::new(Over(self.0.clone(), self.1.begin().await?)))
    }

    async fn select(&self, selection: &Selection) -> Result<Vec<Row>> {
        self.0.check()?;
        self.1.select(selection).await
    }

    async fn count(&self, selection: &Selection, group_by: &[Column]) -> Result<Vec<(Vec<Value>, u64)>> {
        self.0.check()?;
        self.1.count(selection, group_by).await
    }

    async fn scan(&self, scan: &Scan) -> Result<Vec<Entry>> {
        self.0.check()?;
        self.1.scan(scan).await
    }

    async fn lanes(&self) -> Result<Vec<(String, Timestamp)>> {
        self.0.check()?;
        let search_time = self.0.0.lock().search_time;
        if !search_time.is_zero() {
            tokio::time::sleep(search_time).await;
        }
        self.1.lanes().await
    }

    async fn holders(&self) -> Result<Vec<OwnerId>> {
        self.0.check()?;
        self.1.holders().await
    }

    fn transfer(&self) -> Option<&dyn dormouse::store::backend::Transfer> {
        self.1.transfer()
    }

    async fn hint(&self) {
        self.1.hint().await;
    }

    fn mark_alive(&self, owner: OwnerId) -> Result<Box<dyn Any + Send>> {
        self.1.mark_alive(owner)
    }

    fn is_dead(&self, owner: OwnerId) -> bool {
        self.1.is_dead(owner)
    }

    fn forget(&self, owner: OwnerId) {
        self.1.forget(owner);
    }

    fn is_durable(&self) -> bool {
        self.1.is_durable()
    }

    async fn transact(&self, work: &Work, conclusion: Arc<dyn Conclusion>) -> Result<Result<(), WorkError>> {
        self.0.check()?;
        self.1.transact(work, Arc::new(Over(self.0.clone(), conclusion))).await
    }

    fn stall(&self) -> Duration {
        self.1.stall()
    }

    fn intake_table(&self) -> Option<String> {
        self.1.intake_table()
    }

    async fn list_intake(&self, row_count: usize, excluded_hashes: &[i64]) -> Result<Vec<IntakeSummary>> {
        self.0.check()?;
        self.1.list_intake(row_count, excluded_hashes).await
    }

    async fn close(&self) {
        self.1.close().await;
    }
}

#[async_trait]
impl Conclusion for Over<Arc<dyn Conclusion>> {
    async fn conclude<'t>(&self, output: Payload, transaction: Box<dyn Transaction + 't>) -> Result<()> {
        self.1.conclude(output, Box::new(Over(self.0.clone(), transaction))).await
    }
}

#[async_trait]
impl Transaction for Over<Box<dyn Transaction + '_>> {
    fn set_lock_timeout(&mut self, timeout: Duration) {
        self.1.set_lock_timeout(timeout);
    }

    async fn lock(&mut self, wanted: &Wanted) -> Result<Locked> {
        self.0.check()?;
        self.1.lock(wanted).await
    }

    async fn commit(self: Box<Self>, changes: Changes) -> Result<()> {
        let Over(line, transaction) = *self;
        line.check()?;
        if let Some((_, error)) = line.0.lock().next_commit.take_if(|(is_made, _)| !*is_made) {
            return Err(error);
        }
        transaction.commit(changes).await?;
        let mut state = line.0.lock();
        state.commits += 1;
        state.next_commit.take_if(|(is_made, _)| *is_made).map_or(Ok(()), |(_, error)| Err(error))
    }
}
