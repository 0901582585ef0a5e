//! A mixed load, with `kill -9` at random, and then an audit. `scripts/soak` runs it for longer.

mod audit;
pub(crate) mod roles;
pub(crate) mod shop;

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::process::{Command, Stdio};

use dormouse::Timestamp;
use rustix::process::{Pid, Signal, kill_process};

use crate::rig::*;

cases![nothing_is_lost_or_done_twice_whatever_is_killed];

/// An order that is to be cancelled is so this many orders later.
const CANCEL_LAG: u64 = 20;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Victim {
    Host,
    ManagedHost,
    Service,
    Client,
    /// On SQLite that is every process, so that the next one must recover the log.
    Database,
}

async fn nothing_is_lost_or_done_twice_whatever_is_killed(site: &Site) -> Verdict {
    use Victim::*;
    let (mut town, mut kills) = (Town::open(site).await?, BTreeMap::<_, u64>::new());
    let (mut round, wanted) = (Vec::new(), number_in("DORMOUSE_KILLS").unwrap_or(20));
    for kill in 1..=wanted {
        if round.is_empty() {
            round = vec![Host, Host, Host, Host, ManagedHost, ManagedHost, Service, Client, Client, Database];
            fastrand::shuffle(&mut round);
        }
        let victim = round.pop().context("the round was filled")?;
        town.makes_progress(fastrand::u64(1..=12)).await?;
        town.kill(victim).await?;
        *kills.entry(victim).or_default() += 1;
        if kill % 100 == 0 {
            eprintln!("{}: {kill} kills", site.backend);
        }
    }
    let findings = town.close_and_audit().await?;
    eprintln!("{}: killed {kills:?}; all is sound in {findings:?}", site.backend);
    ensure!(findings.interrupted_steps > 0 || wanted < 100, "no kill cut a step off");
    Ok(())
}

/// Starts this binary in one of its roles. It ends when the test does.
pub(crate) fn play(site: &Site, part: &str) -> Verdict<Process> {
    let mut command = site.here(Command::new(std::env::current_exe()?));
    command.args([roles::ROLE, part]);
    spawn(site, command)
}

fn spawn(site: &Site, mut command: Command) -> Verdict<Process> {
    let log = File::options().create(true).append(true).open(site.path("log"))?;
    Ok(Process(command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(log).spawn()?))
}

/// Two hosts, the service with a third, and a client that keeps them busy.
pub(crate) struct Town<'a> {
    site: &'a Site,
    processes: [Option<Process>; 4],
    first_tick: Timestamp,
}

const SERVICE: usize = 2;
const CLIENT: usize = 3;

impl<'a> Town<'a> {
    pub(crate) async fn open(site: &'a Site) -> Verdict<Self> {
        let (store, program) = (site.open().await?, std::env::current_exe()?);
        site.run("CREATE TABLE effects (effect text NOT NULL)").await?;
        let arguments = [roles::ROLE, "depot"];
        let depot = format!("name = 'depot'\ncommand = {program:?}\narguments = {arguments:?}\nworkflows = ['ship']");
        fs::write(site.path("dormouse.toml"), format!("[[application]]\n{depot}"))?;
        fs::write(site.path("runs"), "")?;
        shop::front(Host::builder(&store, ())).start().await?.shutdown(secs(1)).await;
        shop::depot(Host::builder(&store, ())).start().await?.shutdown(secs(1)).await;
        let (schedules, [tick, receipt]) = (Client::new(&store).schedules(), shop::schedules()?);
        schedules.set(receipt).await?;
        let first_tick = schedules.set(tick).await?.next.context("it fires by time")?;
        site.close().await;
        Ok(Self { site, processes: Default::default(), first_tick })
    }

    /// Starts whatever is not running, as an init system would.
    fn revive(&mut self) -> Verdict {
        for (number, slot) in self.processes.iter_mut().enumerate() {
            let ending = slot.as_mut().map(|process| process.0.try_wait()).transpose()?;
            if ending.is_none_or(|ending| ending.is_some_and(|status| !status.success())) {
                *slot = Some(match number {
                    SERVICE => spawn(self.site, self.site.dormouse("serve --listen 0"))?,
                    CLIENT => play(self.site, "customer")?,
                    _ => play(self.site, "front")?,
                });
            }
        }
        Ok(())
    }

    pub(crate) fn log(&self) -> String {
        fs::read_to_string(self.site.path("log")).unwrap_or_default()
    }

    /// Waits with everything running, and if that is in vain says what the processes logged last.
    pub(crate) async fn until(&mut self, what: &str, mut is_so: impl AsyncFnMut(&Self) -> Verdict<bool>) -> Verdict {
        let waited = until(what, async || {
            self.revive()?;
            is_so(self).await
        });
        let Err(error) = waited.await else { return Ok(()) };
        let (log, client) = (self.log(), Client::new(&self.site.open().await?));
        let open = client.list(Filter::default().status([Status::Executing, Status::Idle, Status::Suspended]));
        let why =
            open.take(20).and_then(|it| client.describe(it.id)).map_ok(|it| format!("{}: {}", it.summary.id, it.why));
        let why: Vec<_> = why.try_collect().await?;
        bail!("{error}\n{why:#?}\n{}", &log[log.floor_char_boundary(log.len().saturating_sub(3000))..])
    }

    /// Waits until about this many more bodies have begun.
    pub(crate) async fn makes_progress(&mut self, bodies: u64) -> Verdict {
        const LINE_BYTES: u64 = 20;
        let runs = self.site.path("runs");
        let goal = fs::metadata(&runs)?.len() + bodies * LINE_BYTES;
        let mut looked = std::time::Instant::now();
        self.until("work went on", async |town| {
            if looked.elapsed() > secs(5) {
                town.resume_the_unlucky(&Client::new(&town.site.open().await?)).await?;
                town.site.close().await;
                looked = std::time::Instant::now();
            }
            Ok(fs::metadata(&runs)?.len() >= goal)
        })
        .await
    }

    /// Five kills in a row, or as many failures of a batch, rightly suspend an instance. Nothing else may.
    async fn resume_the_unlucky(&self, client: &Client) -> Verdict {
        let mut suspended = client.list(Filter::default().status([Status::Suspended]));
        while let Some(instance) = suspended.try_next().await? {
            let Some(reason) = client.describe(&instance).await?.reason else { continue };
            let is_unlucky = reason.contains("its host died") || reason.contains("batch");
            ensure!(is_unlucky || client.describe(&instance).await?.summary.status != Status::Suspended, "{reason}");
            // A resume would replace a cancel that is queued.
            if client.command_queue().try_all(async |queued| queued.uid != instance.uid).await? {
                client.resume(&instance).await.map(drop).or_else(|error| match error {
                    ClientError::Store(StoreError::Completed { .. } | StoreError::CommandInProgress { .. })
                    | ClientError::CommandReplaced { .. }
                    | ClientError::CommandFailed { .. } => Ok(()),
                    error => Err(error),
                })?;
            }
        }
        Ok(())
    }

    /// Kills the hosts that the service has started, and says whether there were any.
    fn kill_managed_hosts(&self) -> Verdict<bool> {
        let service = self.processes[SERVICE].as_ref().context("the service has been started")?.0.id();
        let children = Command::new("pgrep").args(["-P", &service.to_string()]).output()?.stdout;
        let children = str::from_utf8(&children)?.lines().filter_map(|child| Pid::from_raw(child.parse().ok()?));
        Ok(children.filter(|child| kill_process(*child, Signal::KILL).is_ok()).count() > 0)
    }

    async fn kill(&mut self, victim: Victim) -> Verdict {
        match victim {
            Victim::Host => self.processes[fastrand::usize(..SERVICE)] = None,
            Victim::Service => self.processes[SERVICE] = None,
            Victim::Client => self.processes[CLIENT] = None,
            Victim::ManagedHost => self.until("the service ran a host", async |town| town.kill_managed_hosts()).await?,
            Victim::Database if self.site.backend == Backend::Postgres => {
                self.site.server("kill").await?;
                self.site.server("restart").await?;
            }
            Victim::Database => {
                self.kill_managed_hosts()?;
                self.processes = Default::default();
            }
        }
        Ok(())
    }

    pub(crate) async fn close_and_audit(mut self) -> Verdict<audit::Findings> {
        fs::write(self.site.path(roles::CLOSING), "")?;
        until("the client ended", async || {
            self.revive()?;
            let client = self.processes[CLIENT].as_mut().context("the client has been started")?;
            Ok(client.0.try_wait()?.is_some_and(|status| status.success()))
        })
        .await?;
        let orders = fs::metadata(self.site.path(roles::ACKNOWLEDGED))?.len() / roles::REQUESTS;
        let client = Client::new(&self.site.open().await?);
        for order in orders.saturating_sub(CANCEL_LAG)..orders {
            if shop::Fate::of(order) == shop::Fate::IsCancelled {
                client.cancel(roles::id(order)).queue().await?;
            }
        }
        let last_tick = client.schedules().remove("tick").await?.last_started.context("the schedule never fired")?.0;
        let open = Filter::default().status([Status::Executing, Status::Idle, Status::Suspended]);
        let site = self.site;
        self.until("everything ended", async |town| {
            town.resume_the_unlucky(&client).await?;
            Ok(client.count(&open).await? == 0 && audit::receipts_are_started(&client).await?)
        })
        .await?;
        ensure!(!self.log().contains("panicked"), "{}", self.log());
        audit::audit(site, &client, orders, self.first_tick..=last_tick).await
    }
}
