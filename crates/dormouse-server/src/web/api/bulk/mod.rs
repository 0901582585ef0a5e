//! Steering many instances. That can take hours at a low rate, so it is a job that outlives its request.

mod job;

use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use dormouse::Rate;
use dormouse::store::{CommandKind, Name};
use dormouse_forms::bulk::{self, Selection, StuckAt};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

pub(in crate::web) use self::job::{Jobs, Progress};
use super::PREFIX;
use super::parameters::{self, Filtered, Page, Waiting, check_name};
use super::running::place_to_wait;
use crate::web::body::Body;
use crate::web::problem::{InField, Problem, Result};
use crate::web::request::{Base, Named, Query};
use crate::web::{App, Caller};

const COMMANDS: [(&str, Option<CommandKind>); 5] = [
    ("suspend", Some(CommandKind::Suspend)),
    ("resume", Some(CommandKind::Resume)),
    ("cancel", Some(CommandKind::Cancel)),
    ("terminate", Some(CommandKind::Terminate)),
    ("delete", None),
];

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct BulkOrder {
    /// `suspend`, `resume`, `cancel`, `terminate` or `delete`.
    command: String,
    /// The instances. Give either these, or filters in the query.
    ids: Option<Vec<String>>,
    /// Narrows the filters to one row of a count by step and error.
    group: Option<StuckAt>,
    /// Why, for each instance's history.
    reason: Option<String>,
    /// Go no faster than this, such as `50/s` or `600/m`.
    rate: Option<String>,
    /// Only queue the commands, for hosts to carry out.
    #[serde(default)]
    no_wait: bool,
    /// Count the instances, and change nothing.
    #[serde(default)]
    dry_run: bool,
}

/// The answer to a dry run.
#[derive(Serialize, ToSchema)]
struct Rehearsal {
    /// How many instances are selected.
    total: u64,
}

#[derive(Serialize, ToSchema)]
#[serde(untagged)]
enum BulkAnswer {
    Progress(Progress),
    Rehearsal(Rehearsal),
}

/// Send one command to many instances.
///
/// It goes on past refusals, and after the request has ended. It does not outlive the service. An instance that no
/// longer matches the filters when the command would take effect is skipped.
#[utoipa::path(post, path = "/bulk", tag = "commands", operation_id = "begin_bulk_command", params(Filtered, Waiting),
    request_body = BulkOrder, responses(
    (status = 200, description = "It has ended within `wait`, or was a dry run", body = BulkAnswer),
    (status = 202, description = "It is under way, and `Location` tells its progress", body = Progress)))]
pub(super) async fn begin(
    State(app): State<App>,
    Base(base): Base,
    query: Query,
    Extension(caller): Extension<Caller>,
    Body(order, _share): Body<BulkOrder>,
) -> Result<Response> {
    let kind = Name::choose(&order.command, "a command", COMMANDS).in_field("command")?;
    let rate = order.rate.as_deref().map(str::parse::<Rate>).transpose().in_field("rate")?;
    let action = bulk::action(kind, caller.name, order.reason, order.no_wait).in_field("reason")?;
    let selection = selection(&app, order.ids, &query, order.group)?;
    let (total, _place) = (selection.count(&app.client).await?, place_to_wait(&app)?);
    if order.dry_run {
        return Ok(Json(BulkAnswer::Rehearsal(Rehearsal { total })).into_response());
    }
    let job = app.jobs.begin(&app, action, selection, rate, total)?;
    let progress = job.progress_after(parameters::wait(&query)?).await;
    let status = if progress.is_running() { StatusCode::ACCEPTED } else { StatusCode::OK };
    let location = [(header::LOCATION, format!("{base}{PREFIX}/bulk/{}", progress.id))];
    Ok((status, location, Json(BulkAnswer::Progress(progress))).into_response())
}

fn selection(app: &App, ids: Option<Vec<String>>, query: &Query, group: Option<StuckAt>) -> Result<Selection> {
    let filters = query.filters()?;
    match (ids, filters.is_empty()) {
        (None, true) => Err(Problem::invalid("ids", "name the instances: give their ids, or filters in the query")),
        (None, false) => Ok(Selection::Filter(filters.resolve(app.client.store().clock().now()).into(), group)),
        (Some(ids), true) if group.is_none() => {
            ids.iter().enumerate().try_for_each(|(index, id)| check_name(app, &format!("ids[{index}]"), id))?;
            Ok(Selection::of(ids.into_iter().map(Into::into).collect()))
        }
        (Some(_), _) => Err(Problem::invalid("ids", "give either ids or filters, not both")),
    }
}

/// List this service's latest bulk commands, newest first.
#[utoipa::path(get, path = "/bulk", tag = "commands", operation_id = "list_bulk_commands",
    responses((status = 200, description = "All of them", body = Page<Progress>)))]
pub(super) async fn list(State(app): State<App>) -> Json<Page<Progress>> {
    Json(Page::whole(app.jobs.all()))
}

/// Show a bulk command's progress.
#[utoipa::path(get, path = "/bulk/{job}", tag = "commands", operation_id = "get_bulk_command",
    params(("job" = String, Path, description = "The bulk command's id"), Waiting),
    responses((status = 200, description = "Its progress", body = Progress)))]
pub(super) async fn show(State(app): State<App>, Named(id): Named, query: Query) -> Result<Json<Progress>> {
    let _place = place_to_wait(&app)?;
    Ok(Json(app.jobs.find(&id)?.progress_after(parameters::wait(&query)?).await))
}

/// Stop a bulk command. What is under way is finished, and nothing is undone.
#[utoipa::path(delete, path = "/bulk/{job}", tag = "commands", operation_id = "stop_bulk_command",
    params(("job" = String, Path, description = "The bulk command's id")),
    responses((status = 200, description = "Its progress", body = Progress)))]
pub(super) async fn stop(State(app): State<App>, Named(id): Named) -> Result<Json<Progress>> {
    let job = app.jobs.find(&id)?;
    job.stop.cancel();
    Ok(Json(job.progress_after(Some(dormouse::secs(5))).await))
}
