//! The machines, each of which keeps one process running, and what is done to those processes.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use dormouse::{Client, Store, StoreError, millis, secs};
use futures::future::select;
use tokio::sync::Notify;
use tokio::time::sleep;

use crate::process::Process;
use crate::program::{self, NEW_BUILD};
use crate::service;
use crate::world::{LEASE, Odds, STORM, World, chance, one_of, span};

pub(crate) struct Cluster {
    world: Arc<World>,
    release: Arc<Release>,
}

/// The build that a process gets when it starts.
pub(crate) struct Release {
    build: AtomicU32,
    /// Tells the service to read its configuration again.
    pub(crate) changed: Notify,
}

impl Release {
    pub(crate) fn build(&self) -> u32 {
        self.build.load(Relaxed)
    }
}

impl Cluster {
    pub(crate) fn start(world: &Arc<World>) -> Self {
        let release = Arc::new(Release { build: one_of(&[1, 1, NEW_BUILD]).into(), changed: Notify::new() });
        let cluster = Self { world: world.clone(), release };
        let (hosts, has_service) = one_of(&[(1, false), (2, false), (2, false), (3, false), (0, true), (1, true)]);
        for number in 0..hosts {
            cluster.keep_running(format!("host{number}"), host);
        }
        if has_service {
            cluster.keep_running(service::MACHINE.into(), service::main);
        }
        cluster.keep_running("client".into(), client);
        cluster
    }

    fn keep_running<F>(&self, machine: String, main: fn(Arc<Process>, Store, Arc<Release>) -> F)
    where
        F: Future<Output = Result<(), StoreError>> + Send + 'static,
    {
        let (world, release) = (self.world.clone(), self.release.clone());
        tokio::spawn(async move {
            loop {
                Process::spawn(&world, &machine, |process, store| main(process, store, release.clone())).exited().await;
                sleep(millis(2) + span(secs(1))).await;
            }
        });
    }

    fn living(&self) -> Vec<Arc<Process>> {
        self.world.processes.lock().iter().filter(|process| !process.is_dead()).cloned().collect()
    }

    /// Strikes at random processes until the storm is over.
    pub(crate) async fn torment(&self) {
        let pause = one_of(&[secs(1), secs(3), STORM]);
        loop {
            sleep(millis(50) + span(pause)).await;
            if self.world.age() >= STORM {
                return;
            }
            let Some(victim) = fastrand::choice(self.living()) else { continue };
            match fastrand::u8(0..9) {
                0 | 1 => victim.kill(),
                2 | 3 => victim.freeze(span(LEASE * 3)),
                4 => victim.cut_off(span(LEASE * 2)),
                5 => victim.stop.cancel(),
                6 => self.lock_random_row(),
                // A deploy reaches a host when that next starts, so old and new builds run side by side.
                _ => self.deploy(if chance(0.8) { NEW_BUILD } else { 1 }),
            }
        }
    }

    fn lock_random_row(&self) {
        let Some(key) = fastrand::choice(Vec::from_iter(self.world.witness().rows.keys().copied())) else { return };
        let duration = span(LEASE * 4);
        self.world.log(format_args!("a foreign transaction locks {key:?} for {duration:?}"));
        self.world.foreign_locks.lock().insert(key, tokio::time::Instant::now() + duration);
    }

    fn deploy(&self, build: u32) {
        self.world.count("deploy");
        self.world.log(format_args!("build {build} is deployed"));
        self.release.build.store(build, Relaxed);
        self.release.changed.notify_one();
    }

    /// Ends the faults, and finishes the deploy. Hints stay as unreliable as they were, since nothing may need them.
    pub(crate) fn heal(&self) {
        let dropped_hint = self.world.odds.lock().dropped_hint;
        *self.world.odds.lock() = Odds { dropped_hint, ..Odds::default() };
        self.world.foreign_locks.lock().clear();
        self.deploy(NEW_BUILD);
    }
}

async fn client(process: Arc<Process>, store: Store, _: Arc<Release>) -> Result<(), StoreError> {
    *process.client.lock() = Some(Client::new(&store));
    process.stop.cancelled().await;
    Ok(())
}

async fn host(process: Arc<Process>, store: Store, release: Arc<Release>) -> Result<(), StoreError> {
    let build = release.build();
    let host = program::host(&process, &store, build).start().await?;
    *process.client.lock() = Some(host.client());
    let is_outdated = async {
        while release.build() <= build {
            sleep(secs(1) + span(secs(2))).await;
        }
    };
    let unload_at_random = async {
        while process.world.age() < STORM {
            sleep(span(secs(2))).await;
            // There may be no such instance, or no answer.
            let _ = host.unload(format!("c{}", fastrand::u8(0..4))).await;
        }
        std::future::pending::<()>().await
    };
    process.stop.run_until_cancelled(select(pin!(is_outdated), pin!(unload_at_random))).await;
    process.world.log(format_args!("{process} shuts down"));
    host.shutdown(span(secs(1))).await;
    Ok(())
}
