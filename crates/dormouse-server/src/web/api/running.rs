//! Starting instances, and waiting for their results.

use std::collections::BTreeMap;
use std::time::Duration;

use axum::Extension;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use dormouse::store::{Target, TraceContext};
use dormouse::{ClientError, Filter, Handle, Status, Workflow};
use dormouse_forms::input::attributes;
use dormouse_forms::view::{self, Failure, Json};
use serde::{Deserialize, Serialize};
use tokio::sync::OwnedSemaphorePermit;
use utoipa::ToSchema;
use uuid::Uuid;

use super::PREFIX;
use super::parameters::{self, IDEMPOTENCY_KEY, Id, Repeatable, Waiting, check_name};
use crate::web::body::Body;
use crate::web::problem::{Problem, Result};
use crate::web::read_limiter::{LoadedBytes, limit_read};
use crate::web::request::{Base, Named, Query, header_text};
use crate::web::{App, WAITS};

/// The pause before a wait reads an unavailable store again.
const RETRY_DELAY: Duration = dormouse::millis(500);

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct NewInstance {
    /// A workflow that some host has offered, though none need be running.
    workflow: String,
    /// One that exists is refused. By default, a UUID.
    id: Option<String>,
    /// By default, the highest that has been offered.
    version: Option<u32>,
    /// Any JSON. By default, `null`.
    #[schema(value_type = Option<Value>)]
    input: Option<Json>,
    /// What to find it by: text, numbers, booleans, and times written as `{"time": "2027-01-02T15:04:05Z"}`.
    #[schema(value_type = Option<BTreeMap<String, Value>>)]
    attributes: Option<BTreeMap<String, serde_json::Value>>,
}

/// Where an instance stands. A start that does not wait gives only the id.
#[derive(Serialize, ToSchema)]
pub(super) struct Outcome {
    id: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>)]
    status: Option<Status>,
    /// What it returned, if it succeeded.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Value>)]
    output: Option<Json>,
    /// The error that failed or suspended it.
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<Failure>,
    /// Unless it succeeded: what became of it, or what it waits for.
    #[serde(skip_serializing_if = "Option::is_none")]
    why: Option<String>,
}

impl Outcome {
    fn of(id: &str) -> Self {
        Self { id: id.into(), status: None, output: None, error: None, why: None }
    }

    /// `ended`, unless the wait was over first.
    fn answer(self, ended: StatusCode) -> (StatusCode, axum::Json<Self>) {
        let is_under_way = matches!(self.status, Some(Status::Executing | Status::Idle));
        (if is_under_way { StatusCode::ACCEPTED } else { ended }, axum::Json(self))
    }
}

/// Start an instance.
///
/// With `wait`, the answer comes when it has ended or is suspended. Look at `status`: a failed workflow is not a failed
/// request. A repeat with the same `Idempotency-Key` and body gets the same instance, for as long as that exists.
/// A `traceparent` header has the instance continue that trace.
#[utoipa::path(post, path = "/instances", tag = "instances", operation_id = "start_instance",
    params(Waiting, Repeatable), request_body = NewInstance, responses(
    (status = 201, description = "It was started, and with `wait` it has ended or is suspended", body = Outcome),
    (status = 202, description = "It was started, and is still under way after `wait`, or the service is too busy to send its outcome", body = Outcome)))]
pub(super) async fn start(
    State(app): State<App>,
    base: Base,
    query: Query,
    headers: HeaderMap,
    Body(new, share): Body<NewInstance>,
) -> Result<impl IntoResponse> {
    // Before the start, so that a refusal has created nothing.
    let wait = parameters::wait(&query)?.map(|wait| place_to_wait(&app).map(|place| (wait, place))).transpose()?;
    let handle = create(&app, new, &headers).await?;
    drop(share);
    let create_response = |status| (status, axum::Json(Outcome::of(handle.id()))).into_response();
    let response = match wait {
        Some((wait, _place)) => {
            let result = wait_with_timeout(&app, wait, handle.result()).await;
            match respond_with_outcome(&app, &handle, result, StatusCode::CREATED).await {
                // The instance exists, so the client must not be told to repeat the start.
                Err(problem) if problem.is_busy() => create_response(StatusCode::ACCEPTED),
                response => response?,
            }
        }
        None => create_response(StatusCode::CREATED),
    };
    Ok((location(&base, handle.id()), response))
}

async fn create(app: &App, new: NewInstance, headers: &HeaderMap) -> Result<Handle<Json>> {
    let key = parameters::idempotency_key(app, headers)?;
    let is_named_by_key = new.id.is_none() && key.is_some();
    let id = new.id.unwrap_or_else(|| new_id(key));
    check_name(app, "workflow", &new.workflow)?;
    check_name(app, "id", &id)?;
    let input = new.input.map(view::into_compact);
    let mut start = app.client.start(Workflow::named(new.workflow, new.version), id, input);
    for (name, value) in attributes(new.attributes.unwrap_or_default(), app.client.store().limits())? {
        start = start.attribute(name, value);
    }
    // The standard says to ignore one that is malformed.
    if let Some(trace) = header_text(headers, "traceparent").and_then(TraceContext::parse) {
        start = start.trace(trace.with_state(header_text(headers, "tracestate").unwrap_or_default()));
    }
    if let Some(key) = key {
        start = start.idempotency_key(key);
    }
    start.await.map_err(|error| match is_named_by_key && error.is_already_exists() {
        true => {
            let detail = "it has been used with a different body; give each request a key of its own";
            Problem::new(StatusCode::UNPROCESSABLE_ENTITY, "key_reused", detail).in_field(IDEMPOTENCY_KEY)
        }
        false => Problem::with_payload(error, "input"),
    })
}

/// A new instance.
#[derive(Serialize, ToSchema)]
pub(super) struct Started {
    id: String,
}

impl Started {
    pub(super) fn answer(base: &Base, id: String) -> impl IntoResponse + use<> {
        (StatusCode::CREATED, location(base, &id), axum::Json(Self { id }))
    }
}

fn location(base: &Base, id: &str) -> [(header::HeaderName, String); 1] {
    [(header::LOCATION, base.named(&format!("{PREFIX}/instances"), id, ""))]
}

/// The same key always gives the same id.
pub(super) fn new_id(key: Option<&str>) -> String {
    key.map_or_else(Uuid::now_v7, |key| Uuid::new_v5(&Uuid::NAMESPACE_OID, key.as_bytes())).to_string()
}

pub(super) fn place_to_wait(app: &App) -> Result<OwnedSemaphorePermit> {
    app.waits.clone().try_acquire_owned().map_err(|_| Problem::busy(format!("{WAITS} requests are waiting already")))
}

/// Returns `None` if `timeout` passes, or the service stops, before `future` ends.
async fn wait_with_timeout<T>(app: &App, timeout: Duration, future: impl Future<Output = T>) -> Option<T> {
    app.stop.run_until_cancelled(tokio::time::timeout(timeout, future)).await?.ok()
}

/// Waits until the instance is completed, suspended or deleted. Returns its result only if this request has loaded it.
async fn wait_for_result(app: &App, instance: &Handle<Json>) -> Option<Result<Json, ClientError>> {
    let filter = Filter::default().ids([instance.id()]);
    loop {
        // A listing loads no payload.
        let uid = match app.client.store().query().list(&filter, None, 1).await {
            Ok(page) => page.instances.first().filter(|it| matches!(it.status, Status::Executing | Status::Idle))?.uid,
            Err(error) if error.is_transient() => {
                tokio::time::sleep(RETRY_DELAY).await;
                continue;
            }
            Err(error) => return Some(Err(error.into())),
        };
        if let Some(result) = app.shared_waits.join_wait(uid, instance.result()).await {
            return Some(result);
        }
    }
}

/// Responds with the output in `result` if there is one and the response budget allows, and otherwise from the store.
async fn respond_with_outcome(
    app: &App,
    instance: &Handle<Json>,
    result: Option<Result<Json, ClientError>>,
    ended_status: StatusCode,
) -> Result<Response> {
    let output = match result {
        Some(Err(ClientError::Store(error))) => return Err(error.into()),
        result => result.and_then(Result::ok),
    };
    if let Some(output) = output {
        let outcome = Outcome { status: Some(Status::Succeeded), output: Some(output), ..Outcome::of(instance.id()) };
        let response = outcome.answer(ended_status).into_response();
        if let Some(response) = app.response_budget.try_admit_response(response).await? {
            return Ok(response);
        }
    }
    let read_outcome = || {
        let (client, target) = (app.client.clone(), Target::from(instance));
        async move {
            let details = client.describe(target).await?;
            let output = details.output.map(|output| output.to_json().map(view::into_compact)).transpose()?;
            let outcome = Outcome {
                status: Some(details.summary.status),
                error: details.failure.map(Failure::try_from).transpose()?,
                why: output.is_none().then_some(details.why),
                output,
                ..Outcome::of(&details.summary.id)
            };
            Ok((Extension(LoadedBytes(details.input.stored_len())), outcome.answer(ended_status)).into_response())
        }
    };
    limit_read(app, ("outcome", instance.id().as_str()), read_outcome).await
}

/// Get an instance's result, or wait for it.
#[utoipa::path(get, path = "/instances/{id}/result", tag = "instances", operation_id = "get_result", params(Id, Waiting),
    responses(
    (status = 200, description = "It has ended, or is suspended", body = Outcome),
    (status = 202, description = "It is still under way", body = Outcome)))]
pub(super) async fn result(State(app): State<App>, Named(id): Named, query: Query) -> Result<impl IntoResponse> {
    let (wait, _place) = (parameters::wait(&query)?.unwrap_or_default(), place_to_wait(&app)?);
    let handle = app.client.handle(Workflow::<Json, Json>::named("", None), id);
    let result = match wait.is_zero() {
        true => None,
        false => wait_with_timeout(&app, wait, wait_for_result(&app, &handle)).await.flatten(),
    };
    respond_with_outcome(&app, &handle, result, StatusCode::OK).await
}
