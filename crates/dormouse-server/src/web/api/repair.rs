//! Answering a step by hand, and starting again from one.

use axum::Extension;
use axum::extract::State;
use axum::http::HeaderMap;
use axum::response::IntoResponse;
use dormouse::store::Name;
use dormouse_forms::view::{self, Json};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::parameters::{self, Id, Repeatable, check_name};
use super::running::{Started, new_id};
use crate::web::body::{Body, present};
use crate::web::problem::{Problem, Result};
use crate::web::request::{Base, Named};
use crate::web::{App, Caller};

/// Give either `result` or `fail`.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Resolution {
    /// What the step should have returned. `null` is a result too.
    #[serde(default, deserialize_with = "present")]
    #[schema(value_type = Option<Value>)]
    result: Option<Json>,
    /// Gives the workflow a permanent error with this message.
    fail: Option<String>,
    /// By default, the step that suspended the instance, or the only unfinished one.
    step: Option<String>,
    /// Why, for the history.
    reason: Option<String>,
}

#[derive(Serialize, ToSchema)]
pub(super) struct Resolved {
    id: String,
    #[schema(value_type = String)]
    step: Name,
}

/// Answer the step at which an instance is suspended, and let it go on.
#[utoipa::path(post, path = "/instances/{id}/resolve", tag = "commands", operation_id = "resolve_step", params(Id),
    request_body = Resolution, responses((status = 200, description = "The answer is recorded", body = Resolved)))]
pub(super) async fn resolve(
    State(app): State<App>,
    Named(id): Named,
    Extension(caller): Extension<Caller>,
    Body(Resolution { result, fail, step, reason }, _share): Body<Resolution>,
) -> Result<axum::Json<Resolved>> {
    let answer = match (result, fail) {
        (Some(result), None) => Ok(view::into_compact(result)),
        (None, Some(message)) => Err(dormouse::Error::permanent(message)),
        _ => return Err(Problem::invalid("result", "give either this or `fail`")),
    };
    let _permit = app.read_limiter.acquire_write_permit().await?;
    let resolve = app.client.resolve(&id, answer).sender(caller.name);
    let resolve = step.into_iter().fold(resolve, |resolve, step| resolve.step(step));
    let resolve = reason.into_iter().fold(resolve, |resolve, reason| resolve.reason(reason));
    let step = resolve.await.map_err(|error| Problem::with_payload(error, "result"))?;
    Ok(axum::Json(Resolved { id, step }))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct NewFork {
    /// The first step to run again. Of several with this name, the last.
    from: String,
    /// The new instance's id. One that exists is refused. By default, a UUID.
    id: Option<String>,
    /// Why, for the history.
    reason: Option<String>,
}

/// Start a new instance from the records of one that failed, or was cancelled or terminated.
///
/// A repeat with the same `Idempotency-Key` asks for the same id, and so is refused.
#[utoipa::path(post, path = "/instances/{id}/fork", tag = "commands", operation_id = "fork_instance",
    params(Id, Repeatable), request_body = NewFork,
    responses((status = 201, description = "The new instance", body = Started)))]
pub(super) async fn fork(
    State(app): State<App>,
    Named(source): Named,
    base: Base,
    headers: HeaderMap,
    Extension(caller): Extension<Caller>,
    Body(NewFork { from, id, reason }, _share): Body<NewFork>,
) -> Result<impl IntoResponse> {
    let key = parameters::idempotency_key(&app, &headers)?;
    let id = id.unwrap_or_else(|| new_id(key));
    check_name(&app, "from", &from)?;
    check_name(&app, "id", &id)?;
    let _permit = app.read_limiter.acquire_write_permit().await?;
    let fork = app.client.fork(source, from, &id).sender(caller.name);
    reason.into_iter().fold(fork, |fork, reason| fork.reason(reason)).await?;
    Ok(Started::answer(&base, id))
}
