//! Decides which applications run, and reports those that will not.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use dormouse::store::{Address, HostInfo, Name, OwnerId};
use dormouse::{StoreError, millis, secs};
use futures::future::OptionFuture;
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::Shared;
use super::launch::{Launch, STEADY, Wish};
use crate::Application;

/// The wait after a second failure in a row. The first is tried again at once, and later waits double.
const FIRST_BACK_OFF: Duration = millis(200);
const LONGEST_BACK_OFF: Duration = secs(30);
/// How often a reported problem is checked for having gone.
const REVIEW_PERIOD: Duration = secs(1);

/// A site and an application.
type Key = (Name, Name);

pub(super) struct Fleet {
    shared: Arc<Shared>,
    members: BTreeMap<Key, Member>,
    launches: JoinSet<(Key, Result<(), String>)>,
    afterwards: TaskTracker,
    /// What the store has been told is wrong. `None` until what an earlier service told it has been read.
    reported: Option<BTreeMap<Key, String>>,
}

#[derive(Default)]
struct Member {
    /// `None` once it has left the configuration.
    application: Option<Application>,
    host: Option<Host>,
    failure: Option<Failure>,
    /// Services that its host turned out not to offer, and until when they are no reason to start it.
    unserved: HashMap<Name, Instant>,
}

struct Host {
    wish: watch::Sender<Wish>,
    owner: watch::Receiver<Option<OwnerId>>,
    since: Instant,
    /// Since when it has been needed and has had no live registration.
    absent_since: Option<Instant>,
}

struct Failure {
    problem: String,
    in_a_row: u32,
    retry_at: Instant,
}

impl Host {
    fn wish(&self, wish: Wish) {
        self.wish.send_replace(wish);
    }

    fn is_steady(&self) -> bool {
        self.owner.borrow().is_some() && self.since.elapsed() >= STEADY
    }
}

impl Fleet {
    pub(super) fn new(shared: Arc<Shared>) -> Self {
        Self {
            shared,
            members: BTreeMap::new(),
            launches: JoinSet::new(),
            afterwards: TaskTracker::new(),
            reported: None,
        }
    }

    pub(super) async fn run(
        mut self,
        applications: Vec<Application>,
        mut reloads: mpsc::Receiver<Vec<Application>>,
        stop: &CancellationToken,
    ) {
        self.configure(applications);
        while let Some(reviewed) = stop.run_until_cancelled(self.review()).await {
            let next_review = reviewed.unwrap_or_else(|error| {
                // While the store is away, no host can be blamed for having no registration.
                self.members
                    .values_mut()
                    .filter_map(|member| member.host.as_mut())
                    .for_each(|host| host.absent_since = None);
                tracing::warn!(%error, "cannot tell which applications are needed; trying again");
                Some(Instant::now() + REVIEW_PERIOD)
            });
            tokio::select! {
                biased;
                () = stop.cancelled() => {}
                Some(Ok((key, result))) = self.launches.join_next() => self.ended(&key, result),
                Some(applications) = reloads.recv() => self.configure(applications),
                () = self.shared.events.activatable.notified() => {}
                Some(()) = OptionFuture::from(next_review.map(tokio::time::sleep_until)) => {}
            }
        }
        self.members.values().filter_map(|member| member.host.as_ref()).for_each(|host| host.wish(Wish::Stop));
        while self.launches.join_next().await.is_some() {}
        self.afterwards.close();
        self.afterwards.wait().await;
        // With no service here, its problems explain nothing.
        let _ = tokio::time::timeout(secs(5), self.report(BTreeMap::new())).await;
    }

    fn configure(&mut self, applications: Vec<Application>) {
        let mut new: BTreeMap<_, _> =
            applications.into_iter().map(|new| ((new.site.clone(), new.name.clone()), new)).collect();
        for key in new.keys() {
            self.members.entry(key.clone()).or_default();
        }
        self.members.retain(|key, member| {
            let application = new.remove(key);
            if let Some(host) = member.host.as_ref().filter(|_| member.application != application) {
                host.wish(Wish::StopWhenIdle);
            }
            // A reload is how an operator says that something has been mended.
            *member = Member { application, host: member.host.take(), ..Member::default() };
            member.application.is_some() || member.host.is_some()
        });
    }

    fn ended(&mut self, key: &Key, result: Result<(), String>) {
        let Some(member) = self.members.get_mut(key) else { return };
        let Some(host) = member.host.take() else { return };
        if *host.wish.borrow() == Wish::StopWhenIdle {
            member.unserved.clear();
        }
        let earlier = member.failure.take().filter(|_| !host.is_steady());
        member.failure = result.err().map(|problem| {
            let in_a_row = earlier.map_or(1, |earlier| earlier.in_a_row.saturating_add(1));
            let wait =
                in_a_row.checked_sub(2).map_or(Duration::ZERO, |doublings| FIRST_BACK_OFF * (1 << doublings.min(16)));
            let wait = wait.min(LONGEST_BACK_OFF);
            tracing::warn!(application = %key.1, in_a_row, ?wait, "{problem}");
            Failure { problem, in_a_row, retry_at: Instant::now() + wait }
        });
    }

    /// Starts what is needed and reports what is wrong. Returns when to do so again if nothing happens.
    async fn review(&mut self) -> Result<Option<Instant>, StoreError> {
        let owner = *self.shared.owner.borrow();
        let mut needed = BTreeMap::<Key, BTreeSet<Name>>::new();
        for address in self.shared.store.instances().query_activatable(owner).await? {
            needed.entry(self.application_for(&address)).or_default().insert(address.service);
        }
        self.inspect_hosts(&needed).await?;

        let (now, mut problems, mut next_review) = (Instant::now(), BTreeMap::new(), None::<Instant>);
        for key in needed.keys().filter(|key| self.members.get(key).is_none_or(|member| member.application.is_none())) {
            problems.insert(
                key.clone(),
                format!("the service's configuration has no such application in site `{}`", key.0),
            );
        }
        for (key, member) in &mut self.members {
            let Some(application) = &member.application else { continue };
            let services = needed.remove(key).unwrap_or_default();
            member.unserved.retain(|service, until| services.contains(service) && *until > now);
            let is_wanted =
                application.always_on || services.iter().any(|service| !member.unserved.contains_key(service));
            if member.host.as_ref().is_some_and(Host::is_steady) {
                member.failure = None;
            }
            let retry_at = member.failure.as_ref().map_or(now, |failure| failure.retry_at);
            if is_wanted && member.host.is_none() && retry_at <= now {
                member.host = Some(launch(&self.shared, application, &mut self.launches, &self.afterwards));
            } else if is_wanted && member.host.is_none() {
                next_review = Some(next_review.map_or(retry_at, |next| next.min(retry_at)));
            }
            if let Some(Failure { problem, in_a_row, .. }) =
                member.failure.as_ref().filter(|_| is_wanted || member.host.is_some())
            {
                problems.insert(key.clone(), format!("{problem} (failure {in_a_row} in a row; see the service's log)"));
            } else if let Some(service) = member.unserved.keys().min() {
                problems.insert(key.clone(), format!("it runs, but its host does not offer `{service}`"));
            }
        }
        let recheck = (!problems.is_empty()).then(|| now + REVIEW_PERIOD);
        self.report(problems).await?;
        Ok(next_review.into_iter().chain(recheck).min())
    }

    /// The application that the configuration gives an address's workflow to. The address itself may be out of date:
    /// the application has been renamed, or was last run by hand under another name.
    fn application_for(&self, address: &Address) -> Key {
        let offers_it =
            |application: &Application| application.offers().any(|offer| offer.address.service == address.service);
        let configured = self.members.iter().find(|(_, member)| member.application.as_ref().is_some_and(offers_it));
        configured.map_or_else(|| (address.site.clone(), address.application.clone()), |(key, _)| key.clone())
    }

    /// Finds out why work needs a host while its application's process runs: that host does not offer it, or it has
    /// no registration. That is brief while a host starts or stops. If it lasts, the host is frozen.
    async fn inspect_hosts(&mut self, needed: &BTreeMap<Key, BTreeSet<Name>>) -> Result<(), StoreError> {
        let is_puzzling = self.members.iter().any(|(key, member)| member.host.is_some() && needed.contains_key(key));
        let live = if is_puzzling { self.shared.store.query().hosts().await? } else { Vec::new() };
        for (key, Member { application, host, unserved, .. }) in &mut self.members {
            let (Some(application), Some(host)) = (application, host) else { continue };
            let (owner, absent_since) = (*host.owner.borrow(), host.absent_since.take());
            let Some(services) = needed.get(key) else { continue };
            if let Some(HostInfo { offers, .. }) = live.iter().find(|live| Some(live.owner) == owner) {
                let missing =
                    services.iter().filter(|service| !offers.iter().any(|offer| offer.address.service == **service));
                unserved.extend(missing.map(|service| (service.clone(), Instant::now() + LONGEST_BACK_OFF)));
                continue;
            }
            let limit =
                application.stop_timeout.saturating_add(owner.map_or(application.start_timeout, |_| Duration::ZERO));
            if host.absent_since.insert(absent_since.unwrap_or_else(Instant::now)).elapsed() > limit {
                host.wish(Wish::Kill);
            }
        }
        Ok(())
    }

    /// Brings the store's list of this machine's problems up to date.
    async fn report(&mut self, problems: BTreeMap<Key, String>) -> Result<(), StoreError> {
        let store = &self.shared.store;
        let reported = match &mut self.reported {
            Some(reported) => reported,
            None => {
                let stored = store.query().activation_problems().await?.into_iter();
                let here = stored.filter(|problem| problem.machine == store.instances().options().machine.as_str());
                self.reported
                    .insert(here.map(|problem| ((problem.site, problem.application), problem.message)).collect())
            }
        };
        let keys: BTreeSet<_> = reported.keys().chain(problems.keys()).collect();
        for key in keys.into_iter().filter(|key| reported.get(key) != problems.get(key)) {
            store.instances().report_activation(key.0.clone(), key.1.clone(), problems.get(key).cloned()).await?;
        }
        *reported = problems;
        Ok(())
    }
}

fn launch(
    shared: &Arc<Shared>,
    application: &Application,
    launches: &mut JoinSet<(Key, Result<(), String>)>,
    afterwards: &TaskTracker,
) -> Host {
    let ((wish, wished), (registered, owner)) = (watch::channel(Wish::Run), watch::channel(None));
    let key = (application.site.clone(), application.name.clone());
    let launch = Launch {
        shared: shared.clone(),
        application: application.clone(),
        wish: wished,
        owner: registered,
        afterwards: afterwards.clone(),
    };
    launches.spawn(async move { (key, launch.run().await) });
    Host { wish, owner, since: Instant::now(), absent_since: None }
}
