//! Signals, which are for one instance, and events, which are for whoever waits for them.

use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use dormouse::{ClientError, Event, Signal, StoreError, parse_duration};
use dormouse_forms::view::{self, Json};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::parameters::{self, IDEMPOTENCY_KEY, Id, Repeatable, check_name};
use crate::web::App;
use crate::web::body::Body;
use crate::web::problem::{InField, Problem, Result};
use crate::web::request::Named;

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct NewSignal {
    /// The signal's name.
    name: String,
    /// Any JSON. By default, `null`.
    #[schema(value_type = Option<Value>)]
    data: Option<Json>,
    /// Of an instance's signals with one name and key, only the first is delivered. By default, the `Idempotency-Key`.
    key: Option<String>,
    /// Where it comes from.
    source: Option<String>,
}

#[derive(Serialize, ToSchema)]
pub(super) struct Sent {
    id: String,
    signal: String,
}

/// Send a signal, which is kept until the instance takes it.
///
/// With an `Idempotency-Key`, an exact repeat is dropped, and one with other `data` or another `source` is rejected.
#[utoipa::path(post, path = "/instances/{id}/signals", tag = "instances", operation_id = "send_signal",
    params(Id, Repeatable), request_body = NewSignal,
    responses((status = 200, description = "It is in the instance's inbox", body = Sent)))]
pub(super) async fn signal(
    State(app): State<App>,
    Named(id): Named,
    headers: HeaderMap,
    Body(NewSignal { name, data, key, source }, _share): Body<NewSignal>,
) -> Result<axum::Json<Sent>> {
    check_name(&app, "id", &id)?;
    check_name(&app, "name", &name)?;
    let mut signal = app.client.signal(&id, Signal::named(&name), data.map(|data| view::compact(&data)));
    let idempotency_key = parameters::idempotency_key(&app, &headers)?;
    if let Some(key) = key.filter(|key| Some(key.as_str()) != idempotency_key) {
        check_name(&app, "key", &key)?;
        signal = signal.key(key);
    } else if let Some(idempotency_key) = idempotency_key {
        signal = signal.idempotency_key(idempotency_key);
    }
    if let Some(source) = source {
        check_name(&app, "source", &source)?;
        signal = signal.source(source);
    }
    signal.await.map_err(describe_error)?;
    Ok(axum::Json(Sent { id, signal: name }))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct NewEvent {
    /// The event's name.
    name: String,
    /// The correlation key, such as a payment's reference.
    key: String,
    /// Any JSON. By default, `null`.
    #[schema(value_type = Option<Value>)]
    data: Option<Json>,
    /// Where it comes from.
    source: Option<String>,
    /// While an event with this name, key and id is kept, another is dropped. By default, the `Idempotency-Key`.
    id: Option<String>,
    /// How long it is kept for instances that have yet to ask. By default, `1d`.
    keep: Option<String>,
}

#[derive(Serialize, ToSchema)]
pub(super) struct Published {
    event: String,
    key: String,
}

/// Publish an event to whoever waits for its name and key, and keep it for those who have yet to ask.
///
/// With an `Idempotency-Key`, an exact repeat is dropped, and one with other `data` or another `source` is rejected.
#[utoipa::path(post, path = "/events", tag = "instances", operation_id = "publish_event", params(Repeatable),
    request_body = NewEvent, responses((status = 200, description = "It is stored", body = Published)))]
pub(super) async fn publish(
    State(app): State<App>,
    headers: HeaderMap,
    Body(NewEvent { name, key, data, source, id, keep }, _share): Body<NewEvent>,
) -> Result<axum::Json<Published>> {
    check_name(&app, "name", &name)?;
    check_name(&app, "key", &key)?;
    let mut event = app.client.publish(Event::named(&name), &key, data.map(|data| view::compact(&data)));
    let idempotency_key = parameters::idempotency_key(&app, &headers)?;
    if let Some(id) = id.filter(|id| Some(id.as_str()) != idempotency_key) {
        check_name(&app, "id", &id)?;
        event = event.id(id);
    } else if let Some(idempotency_key) = idempotency_key {
        event = event.idempotency_key(idempotency_key);
    }
    if let Some(source) = source {
        check_name(&app, "source", &source)?;
        event = event.source(source);
    }
    if let Some(keep) = keep {
        event = event.keep(parse_duration(&keep).in_field("keep")?);
    }
    event.await.map_err(describe_error)?;
    Ok(axum::Json(Published { event: name, key }))
}

fn describe_error(error: ClientError) -> Problem {
    match error {
        ClientError::Store(StoreError::KeyReused(_)) => {
            Problem::new(StatusCode::UNPROCESSABLE_ENTITY, "key_reused", error).in_field(IDEMPOTENCY_KEY)
        }
        _ => Problem::with_payload(error, "data"),
    }
}
