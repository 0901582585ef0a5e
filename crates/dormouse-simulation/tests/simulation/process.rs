//! A process that can be killed, frozen, or cut off from the database.
//!
//! Tokio cannot stop a group of tasks, so a process is stopped at its edges: nothing that a dead or frozen one does
//! reaches the database, the service or the outside world.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use dormouse::store::OwnerId;
use dormouse::{Client, Store};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use crate::line::Line;
use crate::world::World;

pub(crate) struct Process {
    pub(crate) world: Arc<World>,
    name: String,
    /// Those that have registered through its handle.
    pub(crate) owners: Mutex<Vec<OwnerId>>,
    pub(crate) hints: Notify,
    /// Set while customers can be served here.
    pub(crate) client: Mutex<Option<Client>>,
    /// Asks it to stop in good order.
    pub(crate) stop: CancellationToken,
    dead: CancellationToken,
    frozen_until: Mutex<Instant>,
    cut_until: Mutex<Instant>,
}

impl Process {
    /// Starts a process with its own handle on the store. It exits when `main` returns.
    pub(crate) fn spawn<F>(world: &Arc<World>, machine: &str, main: impl FnOnce(Arc<Self>, Store) -> F) -> Arc<Self>
    where
        F: Future<Output: Send> + Send + 'static,
    {
        let process = Arc::new(Self {
            world: world.clone(),
            name: format!("{machine}#{}", world.processes.lock().len()),
            owners: Mutex::default(),
            hints: Notify::new(),
            client: Mutex::default(),
            stop: CancellationToken::new(),
            dead: CancellationToken::new(),
            frozen_until: Instant::now().into(),
            cut_until: Instant::now().into(),
        });
        world.processes.lock().push(process.clone());
        world.log(format_args!("{process} starts"));
        let store = Store::on_backend(Line::of(&process), world.options(machine)).expect("the options are sound");
        let (main, this) = (main(process.clone(), store), process.clone());
        tokio::spawn(async move {
            this.run(main).await;
            this.kill();
        });
        process
    }

    /// Does `work` as part of this process: not while it is frozen, and with no result if it dies.
    pub(crate) async fn run<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        let mut work = std::pin::pin!(work);
        let mut thaw = std::pin::pin!(tokio::time::sleep_until(Instant::now()));
        let unfrozen = std::future::poll_fn(|cx| {
            let until = *self.frozen_until.lock();
            if until > Instant::now() {
                thaw.as_mut().reset(until);
                std::task::ready!(thaw.as_mut().poll(cx));
            }
            work.as_mut().poll(cx)
        });
        tokio::select! {
            biased;
            () = self.dead.cancelled() => None,
            result = unfrozen => Some(result),
        }
    }

    /// Waits until the process can act, which a dead one never can.
    pub(crate) async fn turn(&self) {
        loop {
            let until = *self.frozen_until.lock();
            if self.is_dead() {
                std::future::pending().await
            } else if until > Instant::now() {
                tokio::time::sleep_until(until).await;
            } else {
                return;
            }
        }
    }

    pub(crate) fn kill(&self) {
        if !self.is_dead() {
            self.world.log(format_args!("{self} is gone"));
            self.dead.cancel();
            self.client.lock().take();
        }
    }

    pub(crate) fn is_dead(&self) -> bool {
        self.dead.is_cancelled()
    }

    pub(crate) async fn exited(&self) {
        self.dead.cancelled().await;
    }

    pub(crate) fn freeze(&self, span: Duration) {
        self.suffer("freeze");
        let mut until = self.frozen_until.lock();
        *until = until.max(Instant::now() + span);
    }

    pub(crate) fn cut_off(&self, span: Duration) {
        self.suffer("partition");
        *self.cut_until.lock() = Instant::now() + span;
    }

    pub(crate) fn is_cut_off(&self) -> bool {
        *self.cut_until.lock() > Instant::now()
    }

    pub(crate) fn suffer(&self, fault: &'static str) {
        self.world.count(fault);
        self.world.log(format_args!("{self}: {fault}"));
    }
}

impl fmt::Display for Process {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}
