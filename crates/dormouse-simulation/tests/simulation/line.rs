//! The line between a process and the database, where most faults strike.

use std::any::Any;
use std::sync::Arc;
use std::time::Duration;

use dormouse::store::backend::{
    Backend, Changes, Column, Entry, Key, Locked, Row, Scan, Selection, Transaction, Value, Wanted,
};
use dormouse::store::{Clock, OwnerId, Result, async_trait};
use dormouse::{StoreError, Timestamp, millis};
use tokio::time::{Instant, sleep};

use crate::process::Process;
use crate::world::{LEASE, World, chance, span};

pub(crate) struct Line(Arc<Process>);

/// As on PostgreSQL, a write that locks nothing reaches the database only with its commit, when it may be out of date.
struct Write<'a> {
    line: &'a Line,
    locking: Option<Box<dyn Transaction + 'a>>,
    lock_timeout: Duration,
}

impl Line {
    pub(crate) fn of(process: &Arc<Process>) -> Self {
        Self(process.clone())
    }

    fn world(&self) -> &World {
        &self.0.world
    }

    /// The time that a message takes, which now and then is longer than a lease.
    async fn travel(&self, late: &'static str, weight: f64) {
        let odds = *self.world().odds.lock();
        if chance(odds.delay * weight) {
            self.0.suffer(late);
            sleep(span(LEASE * 3)).await;
        } else if chance(odds.jitter * weight) {
            sleep(span(millis(40))).await;
        }
    }

    fn fails(&self, fault: &'static str, weight: f64) -> Result<()> {
        let is_struck = chance(self.world().odds.lock().error * weight);
        if is_struck {
            self.0.suffer(fault);
        }
        if is_struck || self.0.is_cut_off() { Err(StoreError::unavailable(fault)) } else { Ok(()) }
    }

    fn crashes(&self, fault: &'static str) -> bool {
        let is_struck = chance(self.world().odds.lock().crash / 2.0);
        if is_struck {
            self.0.suffer(fault);
            self.0.kill();
        }
        is_struck
    }

    /// Reads are many, so each is struck less often. An answer can be out of date by the time that it arrives.
    async fn read<T>(&self, read: impl Future<Output = Result<T>>) -> Result<T> {
        self.0.turn().await;
        let requests = self.world().witness().request();
        self.world().check(requests);
        self.fails("failed read", 0.2)?;
        let answer = read.await;
        self.travel("late read", 0.2).await;
        self.0.turn().await;
        answer
    }

    fn is_locked(&self, key: Key) -> bool {
        self.world().foreign_locks.lock().get(&key).is_some_and(|until| *until > Instant::now())
    }

    async fn time_out<T>(&self, lock_timeout: Duration) -> Result<T> {
        self.0.suffer("lock timeout");
        sleep(lock_timeout).await;
        Err(StoreError::LockTimeout)
    }

    fn send_hints(&self) {
        let odds = self.world().odds.lock().dropped_hint;
        for other in self.world().processes.lock().iter().filter(|other| !other.is_dead()) {
            match chance(odds) {
                _ if Arc::ptr_eq(other, &self.0) => {}
                true => self.world().count("dropped hint"),
                false => other.hints.notify_one(),
            }
        }
    }
}

#[async_trait]
impl Backend for Line {
    fn clock(&self) -> Clock {
        self.world().auditor.store().clock().clone()
    }

    async fn begin(&self) -> Result<Box<dyn Transaction + '_>> {
        self.travel("late write", 1.0).await;
        self.0.turn().await;
        self.fails("refused write", 1.0)?;
        Ok(Box::new(Write { line: self, locking: None, lock_timeout: Duration::ZERO }))
    }

    async fn select(&self, selection: &Selection) -> Result<Vec<Row>> {
        self.read(self.world().database.select(selection)).await
    }

    async fn count(&self, selection: &Selection, group_by: &[Column]) -> Result<Vec<(Vec<Value>, u64)>> {
        self.read(self.world().database.count(selection, group_by)).await
    }

    async fn scan(&self, scan: &Scan) -> Result<Vec<Entry>> {
        self.read(self.world().database.scan(scan)).await
    }

    async fn lanes(&self) -> Result<Vec<(String, Timestamp)>> {
        self.read(self.world().database.lanes()).await
    }

    async fn holders(&self) -> Result<Vec<OwnerId>> {
        self.read(self.world().database.holders()).await
    }

    async fn hint(&self) {
        self.0.hints.notified().await;
    }

    fn mark_alive(&self, owner: OwnerId) -> Result<Box<dyn Any + Send>> {
        self.0.owners.lock().push(owner);
        Ok(Box::new(()))
    }

    fn is_dead(&self, owner: OwnerId) -> bool {
        let has_died = |process: &Arc<Process>| process.is_dead() && process.owners.lock().contains(&owner);
        self.world().shows_deaths && self.world().processes.lock().iter().any(has_died)
    }
}

#[async_trait]
impl Transaction for Write<'_> {
    fn set_lock_timeout(&mut self, timeout: Duration) {
        self.lock_timeout = timeout;
    }

    async fn lock(&mut self, wanted: &Wanted) -> Result<Locked> {
        let locking = match &mut self.locking {
            Some(locking) => locking,
            None => self.locking.insert(self.line.world().database.begin().await?),
        };
        let mut locked = locking.lock(wanted).await?;
        let is_named = |row: &Row| wanted.keys.contains(&row.key) || wanted.ids.contains(&row.id);
        if locked.rows.iter().any(|row| is_named(row) && self.line.is_locked(row.key)) {
            self.locking = None;
            return self.line.time_out(self.lock_timeout).await;
        }
        // A claim skips the rows that are locked.
        locked.rows.retain(|row| !self.line.is_locked(row.key));
        Ok(locked)
    }

    async fn commit(self: Box<Self>, changes: Changes) -> Result<()> {
        let Self { line, locking, lock_timeout } = *self;
        if locking.is_none() && changes.update_rows.iter().any(|update| line.is_locked(update.row.key)) {
            return line.time_out(lock_timeout).await;
        }
        let (process, world) = (&line.0, line.world());
        if line.crashes("crash before a commit") {
            drop(locking);
            return std::future::pending().await;
        }
        let transaction = match locking {
            Some(locking) => locking,
            None => {
                // It has been sent, so it lands even if its process dies meanwhile.
                line.travel("late commit", 1.0).await;
                world.database.begin().await?
            }
        };
        transaction.commit(changes.clone()).await?;
        let witnessed = world.witness().commit(process, &changes);
        world.check(witnessed);
        if changes.hint {
            line.send_hints();
        }
        line.crashes("crash after a commit");
        // Whatever arrives meanwhile shares the next commit.
        sleep(millis(fastrand::u64(1..4))).await;
        line.travel("late reply", 1.0).await;
        process.turn().await;
        line.fails("lost reply", 1.0)
    }
}
