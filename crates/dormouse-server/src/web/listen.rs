//! Accepting connections. `axum::serve` would bound neither their number nor how long one may say nothing.

use std::sync::Arc;

use axum::Router;
use axum::extract::ConnectInfo;
use axum::serve::Listener;
use dormouse::secs;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use rustix::process::{Resource, getrlimit};
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

const CONNECTIONS: u64 = 8192;
/// The most that a request's line and headers may take.
const HEAD_BYTES: usize = 128 << 10;

pub(super) async fn serve(mut listener: TcpListener, router: Router, stop: CancellationToken) {
    // A quarter of the process's files are left for the store and the hosts.
    let files = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    let (room, tasks) = (Arc::new(Semaphore::new(CONNECTIONS.min(files / 4 * 3) as usize)), TaskTracker::new());
    let mut accept = async || (room.clone().acquire_owned().await, Listener::accept(&mut listener).await);
    while let Some((place, (stream, peer))) = stop.run_until_cancelled(accept()).await {
        // It fails only if the peer has gone already.
        let _ = stream.set_nodelay(true);
        let (routes, stop) = (TowerToHyperService::new(router.clone()), stop.clone());
        let service = service_fn(move |mut request: hyper::Request<_>| {
            request.extensions_mut().insert(ConnectInfo(peer));
            routes.call(request)
        });
        let connection = http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(secs(30))
            .max_buf_size(HEAD_BYTES)
            .serve_connection(TokioIo::new(stream), service);
        tasks.spawn(async move {
            let mut connection = std::pin::pin!(connection);
            if stop.run_until_cancelled(connection.as_mut()).await.is_none() {
                connection.as_mut().graceful_shutdown();
                let _ = tokio::time::timeout(secs(5), connection).await;
            }
            drop(place);
        });
    }
    drop(listener);
    tasks.close();
    tasks.wait().await;
}
