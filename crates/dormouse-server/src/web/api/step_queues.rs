//! Step queues.

use std::fmt::Display;
use std::str::FromStr;

use axum::Json;
use axum::extract::State;
use dormouse::store::QueueChange;
use dormouse_forms::input::OrOff;
use dormouse_forms::view::StepQueue;
use futures::{StreamExt, TryStreamExt};
use serde::Deserialize;
use serde_json::Value;
use utoipa::ToSchema;

use super::parameters::{self, Its, Page, Paged, check_name};
use crate::web::App;
use crate::web::body::{Body, present};
use crate::web::problem::{InField, Problem, Result};
use crate::web::request::{Named, Query};

/// List the step queues, with how many steps run and wait in each.
#[utoipa::path(get, path = "/step-queues", tag = "step queues", operation_id = "list_step_queues", params(Paged),
    responses((status = 200, description = "A page", body = Page<StepQueue>)))]
pub(in crate::web) async fn list(State(app): State<App>, query: Query) -> Result<Json<Page<StepQueue>>> {
    let (limit, after) = (parameters::limit(&query)?, query.text("cursor").map(Into::into));
    let read = app.client.step_queues().list_after(after).take(limit + 1).try_collect().await?;
    Ok(Json(Page::cut(read, limit, |last| last.name.to_string(), StepQueue::from)))
}

/// A limit that is left out stays as it is. `null` or `"off"` lifts it.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct NewLimits {
    /// How many attempts may run at once.
    #[serde(default, deserialize_with = "present")]
    #[schema(value_type = Option<u32>)]
    concurrency: Option<Value>,
    /// How often one may begin, such as `20/s`, `600/m` or `100/15m`.
    #[serde(default, deserialize_with = "present")]
    #[schema(value_type = Option<String>)]
    rate: Option<Value>,
}

fn limit<T: FromStr<Err: Display>>(field: &str, given: Option<Value>) -> Result<Option<Option<T>>> {
    let read = |given| match given {
        Value::Null => Ok(OrOff(None)),
        Value::String(text) => text.parse(),
        other => other.to_string().parse(),
    };
    Ok(given.map(read).transpose().in_field(field)?.map(|OrOff(limit)| limit))
}

/// Set a queue's limits across all hosts, in place of those in the code.
#[utoipa::path(patch, path = "/step-queues/{name}", tag = "step queues", operation_id = "set_step_queue", params(Its),
    request_body = NewLimits, responses((status = 200, description = "The queue", body = StepQueue)))]
pub(super) async fn set(
    State(app): State<App>,
    Named(name): Named,
    Body(new, _share): Body<NewLimits>,
) -> Result<Json<StepQueue>> {
    check_name(&app, "name", &name)?;
    let change = match (limit("concurrency", new.concurrency)?, limit("rate", new.rate)?) {
        (None, None) => return Err(Problem::invalid("body", "give `concurrency`, `rate` or both")),
        (concurrency, rate) => QueueChange::Set { concurrency, rate },
    };
    Ok(Json(app.client.step_queues().change(name, change).await?.into()))
}

#[rustfmt::skip] // It would indent the attribute further at each run.
macro_rules! change {
    ($name:ident, $change:ident, $path:literal, $id:literal, $summary:literal) => {
        #[utoipa::path(post, path = $path, tag = "step queues", operation_id = $id, summary = $summary, params(Its),
            responses((status = 200, description = "The queue", body = StepQueue)))]
        pub(super) async fn $name(State(app): State<App>, Named(name): Named) -> Result<Json<StepQueue>> {
            Ok(Json(app.client.step_queues().change(name, QueueChange::$change).await?.into()))
        }
    };
}

change!(reset, Reset, "/step-queues/{name}/reset", "reset_step_queue", "Go back to the limits in the code.");
change!(pause, Pause, "/step-queues/{name}/pause", "pause_step_queue", "Let no attempt begin.");
change!(resume, Resume, "/step-queues/{name}/resume", "resume_step_queue", "Let attempts begin again.");
