//! Steering one instance.

use axum::extract::State;
use axum::http::StatusCode;
use axum::{Extension, Json};
use dormouse::client::{Effect, Steer};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::parameters::Id;
use crate::web::body::Body;
use crate::web::problem::Result;
use crate::web::request::Named;
use crate::web::{App, Caller};

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Order {
    /// Why, for the instance's history.
    reason: Option<String>,
    /// Only queue the command, for a host to carry out.
    #[serde(default)]
    no_wait: bool,
}

/// What became of a command.
#[derive(Serialize, ToSchema)]
pub(super) struct Receipt {
    id: String,
    command: &'static str,
    /// `done`, `queued`, or `unchanged` for a resume of an instance that is not suspended.
    outcome: &'static str,
}

async fn steer(
    steer: Steer,
    id: String,
    command: &'static str,
    caller: Caller,
    order: Order,
) -> Result<(StatusCode, Json<Receipt>)> {
    let steer = order.reason.into_iter().fold(steer.sender(caller.name), Steer::reason);
    let (status, outcome) = match order.no_wait {
        true => steer.queue().await.map(|()| (StatusCode::ACCEPTED, "queued"))?,
        false => (StatusCode::OK, if steer.await? == Effect::NothingToDo { "unchanged" } else { "done" }),
    };
    Ok((status, Json(Receipt { id, command, outcome })))
}

#[rustfmt::skip] // It would indent the attribute further at each run.
macro_rules! command {
    ($name:ident, $path:literal, $id:literal, $summary:literal) => {
        #[utoipa::path(post, path = $path, tag = "commands", operation_id = $id, summary = $summary, params(Id),
            request_body = Option<Order>, responses(
            (status = 200, description = "It has taken effect", body = Receipt),
            (status = 202, description = "It is queued", body = Receipt)))]
        pub(super) async fn $name(
            State(app): State<App>,
            Named(id): Named,
            Extension(caller): Extension<Caller>,
            Body(order, _share): Body<Order>,
        ) -> Result<(StatusCode, Json<Receipt>)> {
            steer(app.client.$name(&id), id, stringify!($name), caller, order).await
        }
    };
}

command!(suspend, "/instances/{id}/suspend", "suspend_instance", "Stop an instance until it is resumed.");
command!(resume, "/instances/{id}/resume", "resume_instance", "Let a suspended instance go on.");
command!(
    cancel,
    "/instances/{id}/cancel",
    "cancel_instance",
    "Tell an instance and its children to stop, and compensate."
);
command!(terminate, "/instances/{id}/terminate", "terminate_instance", "End an instance and its children at once.");

/// Delete an instance at once, with its history. Its children go on.
#[utoipa::path(delete, path = "/instances/{id}", tag = "commands", operation_id = "delete_instance", params(Id),
    responses((status = 200, description = "It is gone", body = Receipt)))]
pub(super) async fn delete(State(app): State<App>, Named(id): Named) -> Result<Json<Receipt>> {
    app.client.delete(&id).await?;
    Ok(Json(Receipt { id, command: "delete", outcome: "done" }))
}
