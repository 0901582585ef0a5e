//! Keeps a host registered: through lost leases and lost databases, until it is stopped.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use dormouse_store::{Departure, Owner, StoreError};
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

use super::{Session, Shared, claims};
use crate::engine::Mailbox;
use crate::outage::register_again;
use crate::{dispatch, millis, secs};

/// How long a stopping host waits to free its locks. After that its lease does it.
const FAREWELL: Duration = secs(5);

pub(super) async fn run(host: Arc<Shared>, mut registered: (Arc<Session>, Owner), stop: oneshot::Receiver<Duration>) {
    let mut stop = pin!(async {
        tokio::select! {
            biased;
            // A host that is dropped gives its steps no time.
            grace = stop => grace.unwrap_or_default(),
            // A managed program that is not in `Host::run` does not hear this. Its service sets the bound.
            () = async { host.stop_wanted.cancelled().await; tokio::time::sleep(millis(250)).await } => Duration::MAX,
        }
    });
    loop {
        let (session, owner) = registered;
        let is_stopping = serve(&session, &owner, &mut stop).await;
        host.session.send_replace(None);
        session.tell_all(|mailbox| mailbox.evicted.cancel());
        // No body may outlast the lock that it runs under. The wait is bounded, since user code may be blocking.
        session.places.close();
        let _ = tokio::time::timeout(millis(250), session.places.wait()).await;
        let retire = || host.store.instances().retire(owner.id(), Departure::Orderly);
        if is_stopping {
            if !matches!(tokio::time::timeout(FAREWELL, retire()).await, Ok(Ok(()))) {
                tracing::warn!("the host could not free its instances; they are free once its lease lapses");
            }
            return;
        }
        let again = register_again("host", || async {
            retire().await?;
            Session::register(&host).await
        });
        // The pause keeps a fault that recurs at once from spinning.
        registered = tokio::select! {
            biased;
            _ = &mut stop => return drop(host.session.send_replace(None)),
            again = async { tokio::time::sleep(millis(20)).await; again.await } => match again {
                Ok(registered) => registered,
                Err(_) => return,
            },
        };
    }
}

/// Works under one registration until that is lost, or the host has drained. Says whether the host is stopping.
async fn serve(session: &Arc<Session>, owner: &Owner, stop: &mut (impl Future<Output = Duration> + Unpin)) -> bool {
    let (stop_claiming, stop_dispatching) = (CancellationToken::new(), CancellationToken::new());
    let lost = async {
        tokio::select! {
            biased;
            () = owner.lapsed() => session.abandon(&StoreError::LeaseLapsed),
            () = session.broken.cancelled() => {}
        }
    };
    let instances = async {
        claims::run(session, &stop_claiming).await.unwrap_or_else(|error| session.abandon(&error));
        session.places.close();
        session.places.wait().await;
        // Commands are served to the last, so that a draining instance can still be terminated.
        stop_dispatching.cancel();
    };
    let commands = async {
        if !session.host.is_managed {
            dispatch::run(&session.host.store, &**session, &session.events.commands, &stop_dispatching).await;
        }
    };
    let (mut lost, mut work) = (pin!(lost), pin!(futures::future::join(instances, commands)));
    let grace = tokio::select! {
        biased;
        grace = stop => grace,
        () = &mut lost => return false,
        _ = &mut work => return false,
    };
    session.host.session.send_replace(None);
    stop_claiming.cancel();
    session.tell_all(Mailbox::unload);
    tokio::select! {
        biased;
        () = lost => {}
        _ = tokio::time::timeout(grace, work) => {}
    }
    true
}
