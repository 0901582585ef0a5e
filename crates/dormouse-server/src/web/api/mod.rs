//! The JSON API. Each handler's attribute gives its route, its description, and the query parameters that it accepts.

mod bulk;
mod changes;
mod commands;
mod finding;
mod messages;
mod openapi;
mod parameters;
mod repair;
mod running;
mod schedules;
mod shared_waits;
mod step_queues;
mod system;

use std::sync::Arc;

use axum::Router;
use axum::extract::{MatchedPath, Request, State};
use axum::http::StatusCode;
use axum::middleware::{Next, from_fn_with_state};
use axum::response::Response;
use dormouse::secs;
use utoipa::openapi::OpenApi;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

pub(super) use self::bulk::{Jobs, Progress};
pub(super) use self::parameters::Page;
pub(super) use self::schedules::list as schedules;
pub(super) use self::shared_waits::SharedWaits;
pub(super) use self::step_queues::list as step_queues;
use super::App;
use super::problem::{Problem, Result};
use super::read_limiter::limit_get_request;
use super::request::Query;

pub(super) const PREFIX: &str = "/api/v1";

pub(super) fn routes(app: &App) -> Router<App> {
    let api = OpenApiRouter::new()
        .routes(routes!(finding::list, running::start))
        .routes(routes!(finding::show, commands::delete))
        .routes(routes!(messages::signal))
        .routes(routes!(messages::publish))
        .routes(routes!(finding::history))
        .routes(routes!(finding::count))
        .routes(routes!(commands::suspend))
        .routes(routes!(commands::resume))
        .routes(routes!(commands::cancel))
        .routes(routes!(commands::terminate))
        .routes(routes!(repair::resolve))
        .routes(routes!(repair::fork))
        .routes(routes!(bulk::begin, bulk::list))
        .routes(routes!(system::queue))
        .routes(routes!(system::errors))
        .routes(routes!(schedules::list))
        .routes(routes!(schedules::get, schedules::set, schedules::remove))
        .routes(routes!(schedules::pause))
        .routes(routes!(schedules::resume))
        .routes(routes!(schedules::fire))
        .routes(routes!(step_queues::list))
        .routes(routes!(step_queues::set))
        .routes(routes!(step_queues::reset))
        .routes(routes!(step_queues::pause))
        .routes(routes!(step_queues::resume))
        .routes(routes!(system::workflows))
        .routes(routes!(system::hosts))
        .routes(routes!(system::problems))
        .routes(routes!(system::retention, system::set_retention))
        .routes(routes!(system::seal, system::unseal))
        .routes(routes!(openapi::describe))
        .route_layer(from_fn_with_state(app.clone(), limit_get_request))
        // These wait or stream, so they take a permit only while they load payloads.
        .routes(routes!(running::result))
        .routes(routes!(changes::follow))
        .routes(routes!(bulk::show, bulk::stop));
    let (router, description) = OpenApiRouter::new().nest(PREFIX, api).split_for_parts();
    router.route_layer(from_fn_with_state(Arc::new(openapi::complete(description)), bound))
}

/// Refuses a parameter that the description does not list, and puts an end to a request that would hang.
async fn bound(
    State(description): State<Arc<OpenApi>>,
    route: MatchedPath,
    query: Query,
    mut request: Request,
    next: Next,
) -> Result<Response> {
    // An application's own path may come before ours.
    let route = &route.as_str()[route.as_str().rfind(PREFIX).unwrap_or(0)..];
    openapi::check_query(&description, route, request.method(), &query)?;
    request.extensions_mut().insert(description);
    let patience = parameters::wait(&query)?.unwrap_or_default() + secs(60);
    tokio::time::timeout(patience, next.run(request)).await.map_err(|_| {
        let detail = "the store or the instance's host has not answered in a minute; what was asked may still happen";
        Problem::new(StatusCode::GATEWAY_TIMEOUT, "timed_out", detail)
    })
}
