//! One test's store, on a clock that only the test moves.

use std::time::{Duration, SystemTime};

use dormouse::client::HistoryEntry;
use dormouse::host::HostBuilder;
use dormouse::store::{Details, Lock, ManualClock, Owner, Registration};
use dormouse::{Data, Store, StoreOptions};
use futures::TryStreamExt;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::*;

/// The id of the instance that [`Bed::run`] starts.
pub(crate) const IT: &str = "it";
/// No jump of the clock lapses it.
const LONG_LEASE: Duration = days(36_500);
/// A test that takes this long is stuck, however busy the machine is.
const PATIENCE: Duration = secs(90);

type Builder = HostBuilder<Probe>;

pub(crate) struct Bed {
    pub(crate) place: Place,
    pub(crate) clock: ManualClock,
    pub(crate) store: Store,
    /// The line that `store` is on.
    pub(crate) line: Line,
    /// It belongs to no host.
    pub(crate) client: Client,
    pub(crate) probe: Probe,
    opened: Mutex<Vec<Store>>,
    deadline: Mutex<Instant>,
}

/// Waits for something that no event announces.
pub(crate) async fn eventually(mut is_so: impl AsyncFnMut() -> Verdict<bool>) -> Verdict {
    let mut pause = millis(1);
    while !is_so().await? {
        tokio::time::sleep(pause).await;
        pause = (pause * 2).min(millis(50));
    }
    Ok(())
}

impl Bed {
    pub(crate) async fn new(kind: Kind) -> Verdict<Self> {
        let (place, clock, line) = (Place::new(kind)?, ManualClock::new(SystemTime::now().into()), Line::default());
        let store = Store::on_backend(line.to(place.connect().await?), on_clock(&clock))?;
        let (client, opened) = (Client::new(&store), vec![store.clone()].into());
        let deadline = (Instant::now() + PATIENCE).into();
        Ok(Self { place, clock, store, line, client, probe: Probe::default(), opened, deadline })
    }

    /// Runs a test until its deadline, and says where things stood if it misses that.
    pub(crate) async fn watch_over(&self, test: impl Future<Output = Verdict>) -> Verdict {
        let overdue = async {
            let deadline = || *self.deadline.lock();
            while Instant::now() < deadline() {
                tokio::time::sleep_until(deadline()).await;
            }
            let why = self.client.describe(IT).await.map(|details| details.why);
            let notes: Vec<_> = self.probe.notes().into_iter().rev().take(20).rev().collect();
            anyhow::bail!("it is stuck: {why:?}, after {notes:?}")
        };
        tokio::select! {
            verdict = test => verdict,
            verdict = overdue => verdict,
        }
    }

    /// Gives a test with a lot of work a later deadline.
    pub(crate) fn take_longer(&self) {
        *self.deadline.lock() += PATIENCE * 5;
    }

    pub(crate) async fn clear(self) -> Verdict {
        for store in self.opened.into_inner() {
            store.close().await;
        }
        self.place.destroy().await
    }

    /// Another handle on the store, as a second process would have.
    pub(crate) async fn open(&self, change: impl FnOnce(&mut StoreOptions)) -> Verdict<(Store, Line)> {
        let (mut options, line) = (on_clock(&self.clock), Line::default());
        change(&mut options);
        let store = Store::on_backend(line.to(self.place.connect().await?), options)?;
        self.opened.lock().push(store.clone());
        Ok((store, line))
    }

    pub(crate) fn builder(&self) -> Builder {
        self.builder_on(&self.store)
    }

    pub(crate) fn builder_on(&self, store: &Store) -> Builder {
        Host::builder(store, self.probe.clone()).lease(LONG_LEASE)
    }

    /// Starts a host that runs `code` as [`flow`].
    pub(crate) async fn host<O: Data, F>(&self, code: impl Fn(Ctx) -> F + Send + Sync + 'static) -> Verdict<Host>
    where
        F: Future<Output = Result<O>> + Send + 'static,
    {
        Ok(self.builder().register(flow(), move |ctx, ()| code(ctx)).start().await?)
    }

    /// Starts a host that runs `code`, and the instance [`IT`] in it.
    pub(crate) async fn run<O: Data, F>(
        &self,
        code: impl Fn(Ctx) -> F + Send + Sync + 'static,
    ) -> Verdict<(Host, Handle<O>)>
    where
        F: Future<Output = Result<O>> + Send + 'static,
    {
        let host = self.host(code).await?;
        let instance = host.client().start(flow(), IT, ()).await?;
        Ok((host, instance))
    }

    /// Runs `code` until it is idle, and stops its host.
    pub(crate) async fn park<O: Data, F>(&self, code: impl Fn(Ctx) -> F + Send + Sync + 'static) -> Verdict<Handle<O>>
    where
        F: Future<Output = Result<O>> + Send + 'static,
    {
        let (host, instance) = self.run(code).await?;
        self.reaches(IT, Status::Idle).await?;
        host.shutdown(days(1)).await;
        Ok(instance)
    }

    /// Waits until an instance exists and passes `is_so`.
    pub(crate) async fn until(&self, id: &str, is_so: impl Fn(&Details) -> bool) -> Verdict<Details> {
        let mut found = None;
        eventually(async || {
            found = match self.client.describe(id).await {
                Err(error) if error.is_not_found() => None,
                details => Some(details?).filter(&is_so),
            };
            Ok(found.is_some())
        })
        .await?;
        Ok(found.expect("the wait ended on it"))
    }

    /// Waits for a status. Ending in another is a failure.
    pub(crate) async fn reaches(&self, id: &str, status: Status) -> Verdict<Details> {
        let details = self.until(id, |it| it.summary.status == status || it.summary.status.is_completed()).await?;
        anyhow::ensure!(details.summary.status == status, "`{id}` is not {status}: {}", details.why);
        Ok(details)
    }

    /// Waits until an instance is idle at the operation of this name.
    pub(crate) async fn rests_at(&self, id: &str, name: &str) -> Verdict<Details> {
        let is_there = |it: &Details| it.summary.status == Status::Idle && it.summary.step.as_deref() == Some(name);
        let details =
            self.until(id, |it| is_there(it) || it.reason.is_some() || it.summary.status.is_completed()).await?;
        anyhow::ensure!(is_there(&details), "`{id}` is not idle at `{name}`: {}", details.why);
        Ok(details)
    }

    pub(crate) async fn unheld(&self, id: &str) -> Verdict<Details> {
        self.until(id, |it| it.holder.is_none()).await
    }

    pub(crate) async fn status(&self, id: &str) -> Verdict<Status> {
        Ok(self.client.describe(id).await?.summary.status)
    }

    /// Each line of an instance's history, as `KIND NAME EVENT`.
    pub(crate) async fn history(&self, id: &str) -> Verdict<Vec<String>> {
        let line = |entry: HistoryEntry| format!("{} {} {}", entry.kind, entry.name, entry.event);
        Ok(self.client.history(id).map_ok(line).try_collect().await?)
    }

    /// Takes an instance's lock with no engine behind it.
    pub(crate) async fn seize(&self, id: &str) -> Verdict<(Owner, Lock)> {
        let mut registration = Registration::new(Vec::new(), drop);
        registration.lease = LONG_LEASE;
        let owner = self.store.instances().register(registration).await?;
        let lock = self.store.instances().load(owner.id(), &id.into()).await?.lock;
        Ok((owner, lock))
    }
}

fn on_clock(clock: &ManualClock) -> StoreOptions {
    let mut options = StoreOptions::default();
    options.clock = Some(clock.clone().into());
    options
}
