//! The dashboard. Its pages only read; their buttons call the JSON API.

mod assets;
mod census;
mod chart;
mod frame;
mod highlight;
mod instance;
mod instances;
mod login;
mod overview;
mod pacing;
mod system;
mod timeline;

use askama::Template;
use axum::Router;
use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{Html, IntoResponse, Response};
use axum::routing::{get, post};

pub(super) use self::census::Census;
use self::frame::Frame;
use super::App;
use super::problem::{self, Problem, Result};
use super::read_limiter::limit_get_request;

pub(super) fn routes(app: &App) -> Router<App> {
    Router::new()
        .route("/instances", get(instances::page))
        .route("/instances/{id}", get(instance::page))
        .route("/find", get(instance::find))
        .route("/schedules", get(pacing::schedules))
        .route("/step-queues", get(pacing::step_queues))
        .route("/hosts", get(system::hosts))
        .route("/commands", get(system::commands))
        .route_layer(from_fn_with_state(app.clone(), limit_get_request))
        // The overview loads no payload, and its requests can wait for one shared count.
        .route("/", get(overview::page))
        .route("/assets/dashboard.js", get(assets::script))
}

/// The login page, and what it needs. They say nothing of the store.
pub(super) fn open_routes() -> Router<App> {
    Router::new()
        .route("/login", get(login::by_link).post(login::by_form))
        .route("/logout", post(login::log_out))
        .route("/assets/dashboard.css", get(assets::style))
        .route("/assets/icon.svg", get(assets::icon))
}

fn render(page: &impl Template) -> Result<Html<String>> {
    page.render().map(Html).map_err(problem::failure)
}

#[derive(Template)]
#[template(path = "problem.html")]
struct ProblemPage {
    frame: Frame,
    problem: Problem,
}

/// Where a person is looking, shows a problem as a page, and a missing token as the login form.
pub(super) async fn show_problems(State(app): State<App>, request: Request, next: Next) -> Response {
    let path = request.uri().path();
    if path.starts_with("/api/") || matches!(path, "/api" | "/metrics") {
        return next.run(request).await;
    }
    let (parts, body) = request.into_parts();
    let (frame, here) = (Frame::of(&app, &parts), parts.uri.path_and_query().map(ToString::to_string));
    let (mut parts, body) = next.run(Request::from_parts(parts, body)).await.into_parts();
    let Some(problem) = parts.extensions.remove::<Problem>() else { return Response::from_parts(parts, body) };
    let page = match parts.status {
        StatusCode::UNAUTHORIZED => login::form(frame, here.unwrap_or_default(), false),
        _ => render(&ProblemPage { frame, problem }),
    };
    parts.headers.remove(axum::http::header::CONTENT_TYPE);
    parts.headers.remove(axum::http::header::CONTENT_LENGTH);
    (parts, page).into_response()
}
