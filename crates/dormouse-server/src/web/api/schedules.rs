//! Schedules.

use axum::Json;
use axum::extract::State;
use axum::http::HeaderMap;
use axum::response::IntoResponse;
use dormouse_forms::input::NewSchedule;
use dormouse_forms::view::Schedule;
use futures::TryStreamExt;

use super::parameters::{self, IDEMPOTENCY_KEY, Its, PAGE_BYTES, Page, Paged, check_name};
use super::running::Started;
use crate::web::App;
use crate::web::body::Body;
use crate::web::problem::{Problem, Result};
use crate::web::request::{Base, Named, Query};

/// List the schedules, in order of name.
#[utoipa::path(get, path = "/schedules", tag = "schedules", operation_id = "list_schedules", params(Paged),
    responses((status = 200, description = "A page", body = Page<Schedule>)))]
pub(in crate::web) async fn list(State(app): State<App>, query: Query) -> Result<Json<Page<Schedule>>> {
    let (limit, after) = (parameters::limit(&query)?, query.text("cursor").map(Into::into));
    let (mut schedules, mut items, mut byte_count) =
        (app.client.schedules().list_after(after), Vec::<Schedule>::new(), 0);
    while let Some(info) = schedules.try_next().await? {
        if items.len() == limit || byte_count >= PAGE_BYTES {
            return Ok(Json(Page { next_cursor: items.last().map(|last| last.name.to_string()), items }));
        }
        let schedule = Schedule::try_from(info)?;
        byte_count += schedule.input.get().len();
        items.push(schedule);
    }
    Ok(Json(Page::whole(items)))
}

/// Make or replace a schedule. It stays paused if it was.
#[utoipa::path(put, path = "/schedules/{name}", tag = "schedules", operation_id = "set_schedule", params(Its),
    request_body = NewSchedule, responses((status = 200, description = "The schedule", body = Schedule)))]
pub(super) async fn set(
    State(app): State<App>,
    Named(name): Named,
    Body(new, _share): Body<NewSchedule>,
) -> Result<Json<Schedule>> {
    check_name(&app, "name", &name)?;
    let _permit = app.read_limiter.acquire_write_permit().await?;
    let schedule = new.read(&name, app.client.store().limits())?;
    let info = app.client.schedules().set(schedule).await.map_err(|error| Problem::with_payload(error, "input"))?;
    Ok(Json(info.try_into()?))
}

/// Show a schedule, with its next firings.
#[utoipa::path(get, path = "/schedules/{name}", tag = "schedules", operation_id = "get_schedule", params(Its),
    responses((status = 200, description = "The schedule", body = Schedule)))]
pub(super) async fn get(State(app): State<App>, Named(name): Named) -> Result<Json<Schedule>> {
    Ok(Json(app.client.schedules().get(name).await?.try_into()?))
}

#[rustfmt::skip] // It would indent the attribute further at each run.
macro_rules! by_name {
    ($name:ident, $method:ident, $path:literal, $id:literal, $summary:literal) => {
        #[utoipa::path($method, path = $path, tag = "schedules", operation_id = $id, summary = $summary, params(Its),
            responses((status = 200, description = "The schedule", body = Schedule)))]
        pub(super) async fn $name(State(app): State<App>, Named(name): Named) -> Result<Json<Schedule>> {
            let _permit = app.read_limiter.acquire_write_permit().await?;
            Ok(Json(app.client.schedules().$name(name).await?.try_into()?))
        }
    };
}

by_name!(remove, delete, "/schedules/{name}", "remove_schedule", "Remove a schedule. Its instances go on.");
by_name!(pause, post, "/schedules/{name}/pause", "pause_schedule", "Keep a schedule from firing.");
by_name!(resume, post, "/schedules/{name}/resume", "resume_schedule", "Let a schedule fire again.");

/// Start an instance now, even if the schedule is paused or its last is still open.
#[utoipa::path(post, path = "/schedules/{name}/fire", tag = "schedules", operation_id = "fire_schedule", params(Its),
    responses((status = 201, description = "The new instance", body = Started)))]
pub(super) async fn fire(
    State(app): State<App>,
    Named(name): Named,
    base: Base,
    headers: HeaderMap,
) -> Result<impl IntoResponse> {
    // To overlook it would let the caller believe that a repeat is safe.
    if headers.contains_key(IDEMPOTENCY_KEY) {
        return Err(Problem::invalid(
            IDEMPOTENCY_KEY,
            "each firing starts an instance; start the workflow itself to use a key",
        ));
    }
    let _permit = app.read_limiter.acquire_write_permit().await?;
    Ok(Started::answer(&base, app.client.schedules().fire(name).await?.to_string()))
}
