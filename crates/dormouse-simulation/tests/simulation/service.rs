//! The management service, with simulated processes for its hosts.

use std::sync::Arc;
use std::time::Duration;

use dormouse::managed::Socket;
use dormouse::store::{WorkflowKey, async_trait};
use dormouse::{Store, StoreError, millis, secs};
use dormouse_server::{Application, Launcher, Service};
use tokio::io::{DuplexStream, copy_bidirectional, duplex};
use tokio::time::{sleep, timeout};

use crate::cluster::Release;
use crate::commons;
use crate::process::Process;
use crate::program;
use crate::world::{chance, one_of, span};

pub(crate) const MACHINE: &str = "server";
const STOP_TIMEOUT: Duration = secs(2);

pub(crate) async fn main(process: Arc<Process>, store: Store, release: Arc<Release>) -> Result<(), StoreError> {
    let idle = one_of(&[millis(100), secs(1)]);
    let configuration = || {
        let mut shop = Application::new("shop", "shop");
        shop.arguments = vec![release.build().to_string()];
        shop.workflows = (1..=release.build()).map(|version| WorkflowKey::new("order", version)).collect();
        shop.workflows.extend(commons::workflows());
        (shop.idle, shop.start_timeout) = (Some(idle), secs(2));
        (shop.stop_timeout, shop.command_timeout) = (STOP_TIMEOUT, secs(1));
        vec![shop]
    };
    let service = Service::start_with(&store, Children(process.clone()), configuration()).await?;
    while process.stop.run_until_cancelled(release.changed.notified()).await.is_some() {
        service.reload(configuration()).await?;
    }
    service.shutdown().await;
    Ok(())
}

/// Launches hosts for the service that runs in this process.
struct Children(Arc<Process>);

struct Child {
    parent: Arc<Process>,
    process: Arc<Process>,
    socket: Option<DuplexStream>,
}

impl Launcher for Children {
    fn launch(&self, application: &Application) -> Result<Box<dyn dormouse_server::Process>, String> {
        let (parent, world) = (self.0.clone(), &self.0.world);
        if parent.is_dead() || chance(world.odds.lock().error * 4.0) {
            return Err("it would not start".into());
        }
        world.count("launch");
        let build = application.arguments[0].parse().expect("the argument is a build's number");
        let ((services_end, mut to_service), (hosts_end, mut to_host)) = (duplex(4096), duplex(4096));
        let process = Process::spawn(world, MACHINE, move |process, store| async move {
            let host = async {
                sleep(span(millis(300))).await;
                let host = program::host(&process, &store, build).start_managed(hosts_end).await.ok()?;
                *process.client.lock() = Some(host.client());
                process.stop.cancelled().await;
                host.shutdown(span(secs(1))).await;
                Some(())
            };
            // The socket passes through here, so that it stalls and closes with the process.
            let socket = async {
                tokio::select! {
                    biased;
                    () = parent.exited() => {}
                    _ = copy_bidirectional(&mut to_service, &mut to_host) => {}
                }
                // A host whose service has gone has this long to stop.
                drop((to_service, to_host));
                sleep(STOP_TIMEOUT).await;
            };
            futures::future::select(std::pin::pin!(host), std::pin::pin!(socket)).await;
        });
        Ok(Box::new(Child { parent: self.0.clone(), process, socket: Some(services_end) }))
    }
}

#[async_trait]
impl dormouse_server::Process for Child {
    async fn connect(&mut self) -> Result<Box<dyn Socket>, String> {
        Ok(Box::new(self.socket.take().ok_or("it has connected already")?))
    }

    async fn end(self: Box<Self>, limit: Duration) -> String {
        let _ = timeout(limit, self.process.exited()).await;
        self.parent.turn().await;
        self.process.kill();
        "a simulated status".into()
    }
}
