//! The HTTP API, the dashboard and `/metrics`, as one router.

mod access;
mod api;
mod body;
mod dashboard;
mod guard;
mod listen;
mod metrics;
mod problem;
mod read_limiter;
mod request;
mod response_budget;

use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::middleware::{from_fn, from_fn_with_state, map_request};
use axum::routing::get;
use dormouse::Client;
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

pub use self::access::{Access, Caller, Token, TokenError};
pub use self::metrics::{Metrics, MetricsError};
use self::read_limiter::ReadLimiter;
use self::response_budget::ResponseBudget;

/// Requests that may wait for an instance at once.
const WAITS: usize = 4096;
/// Event streams that may be open at once.
const STREAMS: usize = 256;

/// The HTTP API, the dashboard and `/metrics` of one store.
///
/// It cannot be made without saying who may use it. Given a host's own client, it starts workflows in that host
/// without a trip through the store.
///
/// ```
/// use dormouse_server::{Access, Token, Web};
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let secret = "0123456789abcdef";
/// let client = dormouse::Client::new(&dormouse::open("memory://").await?);
/// let access = Access::token(Token::new(secret)?).host("shop.example.com");
/// let app: axum::Router = axum::Router::new().nest_service("/workflows", Web::new(client, access).router());
/// # Ok(())
/// # }
/// ```
#[derive(Debug)]
pub struct Web {
    client: Client,
    access: Access,
    metrics: Option<Metrics>,
    stop: CancellationToken,
}

/// What the handlers share.
struct Shared {
    client: Client,
    access: Access,
    metrics: Option<Metrics>,
    /// Ends waits, streams and bulk commands.
    stop: CancellationToken,
    waits: Arc<Semaphore>,
    streams: Arc<Semaphore>,
    body_bytes: Arc<Semaphore>,
    response_budget: ResponseBudget,
    read_limiter: ReadLimiter,
    shared_waits: api::SharedWaits,
    jobs: api::Jobs,
    census: dashboard::Census,
}

type App = Arc<Shared>;

impl Web {
    /// For the client's store.
    pub fn new(client: Client, access: Access) -> Self {
        Self { client, access, metrics: None, stop: CancellationToken::new() }
    }

    /// Adds what this process records to `/metrics`, which otherwise has only what is read from the store.
    #[must_use]
    pub fn metrics(mut self, metrics: Metrics) -> Self {
        self.metrics = Some(metrics);
        self
    }

    /// Ends waits, event streams and bulk commands when `stop` is cancelled, so that they hold up no shutdown.
    #[must_use]
    pub fn stop_on(mut self, stop: CancellationToken) -> Self {
        self.stop = stop;
        self
    }

    /// The routes, to serve as they are or to nest under a path of an application's own server.
    pub fn router(self) -> Router {
        let Self { client, access, metrics, stop } = self;
        let room = |places| Arc::new(Semaphore::new(places));
        let app = Arc::new(Shared {
            body_bytes: room(body::budget(client.store().limits())),
            response_budget: ResponseBudget::new(client.store().limits()),
            read_limiter: ReadLimiter::new(),
            shared_waits: api::SharedWaits::default(),
            waits: room(WAITS),
            streams: room(STREAMS),
            jobs: api::Jobs::default(),
            census: dashboard::Census::default(),
            client,
            access,
            metrics,
            stop,
        });
        // Whatever is not in `open`, an unknown path too, is behind the guard.
        let closed = Router::new()
            .merge(api::routes(&app))
            .merge(dashboard::routes(&app))
            .route("/metrics", get(metrics::scrape))
            .method_not_allowed_fallback(problem::wrong_method)
            .fallback(problem::no_such_path)
            .layer(from_fn_with_state(app.clone(), response_budget::limit_response))
            .layer(from_fn_with_state(app.clone(), guard::require_access));
        let open = dashboard::open_routes().method_not_allowed_fallback(problem::wrong_method);
        closed
            .merge(open)
            .layer(from_fn_with_state(app.clone(), guard::refuse_foreign))
            .layer(from_fn_with_state(app.clone(), dashboard::show_problems))
            .layer(map_request(request::Base::note))
            .route("/health", get(health))
            .layer(from_fn(guard::protect_response))
            .with_state(app)
    }

    /// Serves the routes until the token of [`Web::stop_on`] is cancelled, and gives the requests under way a moment.
    pub async fn serve(self, listener: TcpListener) {
        let stop = self.stop.clone();
        listen::serve(listener, self.router(), stop).await;
    }
}

/// It does not ask the store: a service that has lost its database recovers by itself, and a restart would not help.
async fn health(State(app): State<App>) -> Result<&'static str, problem::Problem> {
    if app.stop.is_cancelled() { Err(problem::Problem::busy("the service is stopping")) } else { Ok("ok\n") }
}
