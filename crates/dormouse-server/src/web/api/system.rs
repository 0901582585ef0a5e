//! The store as a whole: workflows, hosts, the command queue, retention and the seal.

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use dormouse::store::{self, Uid};
use dormouse_forms::input;
use dormouse_forms::retention::RetentionChange;
use dormouse_forms::view::{ActivationProblem, CommandError, Host, Offer, QueuedCommand, Retention};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::parameters::{self, Page, Paged};
use crate::web::App;
use crate::web::body::Body;
use crate::web::problem::{InField, Problem, Result};
use crate::web::request::Query;

/// List the workflows that can be started.
#[utoipa::path(get, path = "/workflows", tag = "system", operation_id = "list_workflows",
    responses((status = 200, description = "All of them", body = Page<Offer>)))]
pub(super) async fn workflows(State(app): State<App>) -> Result<Json<Page<Offer>>> {
    Ok(Json(Page::whole(app.client.store().query().catalogue().await?)))
}

/// List the live hosts.
#[utoipa::path(get, path = "/hosts", tag = "system", operation_id = "list_hosts",
    responses((status = 200, description = "All of them", body = Page<Host>)))]
pub(super) async fn hosts(State(app): State<App>) -> Result<Json<Page<Host>>> {
    Ok(Json(Page::whole(app.client.hosts().await?)))
}

/// List the applications whose hosts fail to start.
#[utoipa::path(get, path = "/hosts/problems", tag = "system", operation_id = "list_host_problems",
    responses((status = 200, description = "All of them", body = Page<ActivationProblem>)))]
pub(super) async fn problems(State(app): State<App>) -> Result<Json<Page<ActivationProblem>>> {
    Ok(Json(Page::whole(app.client.store().query().activation_problems().await?)))
}

/// List the commands that wait to be carried out, oldest first.
#[utoipa::path(get, path = "/queue", tag = "commands", operation_id = "list_queued_commands", params(Paged),
    responses((status = 200, description = "A page", body = Page<QueuedCommand>)))]
pub(super) async fn queue(State(app): State<App>, query: Query) -> Result<Json<Page<QueuedCommand>>> {
    let (store, limit) = (app.client.store(), parameters::limit(&query)?);
    let (read, now) = (store.control().queue(parameters::cursor(&query)?, limit + 1).await?, store.clock().now());
    Ok(Json(Page::cut(read, limit, |last| last.number.to_string(), |queued| QueuedCommand::new(queued, now))))
}

/// List the commands that failed every attempt.
#[utoipa::path(get, path = "/errors", tag = "commands", operation_id = "list_command_errors", params(Paged),
    responses((status = 200, description = "A page", body = Page<CommandError>)))]
pub(super) async fn errors(State(app): State<App>, query: Query) -> Result<Json<Page<CommandError>>> {
    let limit = parameters::limit(&query)?;
    let after = parameters::cursor(&query)?.map(|number: u128| Uid::from_bytes(number.to_be_bytes()));
    let read = app.client.store().control().errors(after, limit + 1).await?;
    let cursor = |last: &store::CommandError| u128::from_be_bytes(last.uid.to_bytes()).to_string();
    Ok(Json(Page::cut(read, limit, cursor, CommandError::from)))
}

/// Show how long completed instances are kept.
#[utoipa::path(get, path = "/retention", tag = "system", operation_id = "get_retention",
    responses((status = 200, description = "The period", body = Retention)))]
pub(super) async fn retention(State(app): State<App>) -> Result<Json<Retention>> {
    Ok(Json(app.client.store().instances().retention().await?.into()))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct NewRetention {
    /// A duration such as `30d`, or `off` to keep them for ever.
    period: String,
    /// Set the period even if that deletes instances now.
    #[serde(default)]
    confirm: bool,
    /// Count the instances that it would delete now, and change nothing.
    #[serde(default)]
    dry_run: bool,
}

/// Set how long completed instances are kept. Those that ended longer ago are then deleted.
///
/// A shorter period that would delete any instance now needs `confirm`.
#[utoipa::path(put, path = "/retention", tag = "system", operation_id = "set_retention", request_body = NewRetention,
    responses((status = 200, description = "The period", body = Retention)))]
pub(super) async fn set_retention(
    State(app): State<App>,
    Body(new, _share): Body<NewRetention>,
) -> Result<Json<Retention>> {
    let period = input::retention(&new.period).in_field("period")?;
    let change = RetentionChange::preview_period(&app.client, period).await?;
    if !new.dry_run {
        if change.needs_confirmation() && !new.confirm {
            let expired_instances = change.describe_expired_instances().unwrap_or_default();
            let detail = format!("this period would delete {expired_instances}; send `\"confirm\": true` to set it");
            return Err(Problem::new(StatusCode::CONFLICT, "confirmation_required", detail).in_field("period"));
        }
        app.client.store().instances().set_retention(period).await?;
    }
    Ok(Json(change.to_view()))
}

#[derive(Serialize, ToSchema)]
pub(super) struct Seal {
    /// Why the store takes no hosts and no writes. With none, it is not sealed.
    notice: Option<String>,
}

/// Show whether a copy has sealed the store.
#[utoipa::path(get, path = "/seal", tag = "system", operation_id = "get_seal",
    responses((status = 200, description = "The seal", body = Seal)))]
pub(super) async fn seal(State(app): State<App>) -> Result<Json<Seal>> {
    Ok(Json(Seal { notice: app.client.store().seal_notice().await? }))
}

#[derive(Serialize, ToSchema)]
pub(super) struct Unsealed {
    was_sealed: bool,
}

/// Let a store that was copied take hosts and writes again. Whatever has run in the copy will run again here.
#[utoipa::path(delete, path = "/seal", tag = "system", operation_id = "unseal",
    responses((status = 200, description = "It is not sealed now", body = Unsealed)))]
pub(super) async fn unseal(State(app): State<App>) -> Result<Json<Unsealed>> {
    Ok(Json(Unsealed { was_sealed: app.client.store().unseal().await? }))
}
