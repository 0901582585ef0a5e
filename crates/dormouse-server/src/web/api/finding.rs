//! Listing, counting and explaining instances.

use axum::Json;
use axum::extract::State;
use dormouse::store::Target;
use dormouse::{Client, ClientError, Field};
use dormouse_forms::view::{Count, Details, HistoryEntry, Instance};
use futures::TryStreamExt;

use super::parameters::{self, Filtered, Id, PAGE_BYTES, Page, Paged};
use crate::web::App;
use crate::web::problem::{InField, Result};
use crate::web::request::{Named, Query};

/// Roughly the JSON of a history entry without its `data` and `detail`.
const ENTRY_OVERHEAD_BYTES: usize = 256;

/// List instances, newest first.
///
/// While instances come and go, each lasting one is on exactly one page.
#[utoipa::path(get, path = "/instances", tag = "instances", operation_id = "list_instances", params(Filtered, Paged),
    responses((status = 200, description = "A page", body = Page<Instance>)))]
pub(super) async fn list(State(app): State<App>, query: Query) -> Result<Json<Page<Instance>>> {
    let store = app.client.store();
    let filter = query.filters()?.resolve(store.clock().now());
    let page = store.query().list(&filter, query.get("cursor")?, parameters::limit(&query)?).await?;
    Ok(Json(Page { next_cursor: page.next.map(|next| next.to_string()), ..Page::whole(page.instances) }))
}

/// Count instances, in all or in groups.
#[utoipa::path(get, path = "/count", tag = "instances", operation_id = "count_instances",
    params(Filtered, ("group_by" = Option<Vec<String>>, Query,
        description = "Any of status, workflow, version, site, application, machine, parent, step and error")),
    responses((status = 200, description = "The counts", body = Count)))]
pub(super) async fn count(State(app): State<App>, query: Query) -> Result<Json<Count>> {
    let names = query.all("group_by").flat_map(|names| names.split(','));
    let fields = names.map(str::parse).collect::<Result<Vec<Field>, _>>().in_field("group_by")?;
    let filter = query.filters()?.resolve(app.client.store().clock().now());
    Ok(Json(Count::take(&app.client, &filter, &fields).await?))
}

/// Show one instance, with why it is not moving.
#[utoipa::path(get, path = "/instances/{id}", tag = "instances", operation_id = "get_instance", params(Id),
    responses((status = 200, description = "The instance", body = Details)))]
pub(super) async fn show(State(app): State<App>, Named(id): Named) -> Result<Json<Details>> {
    Ok(Json(app.client.describe(id).await?.try_into()?))
}

/// List what has happened to an instance, oldest first.
#[utoipa::path(get, path = "/instances/{id}/history", tag = "instances", operation_id = "get_history", params(Id, Paged),
    responses((status = 200, description = "A page", body = Page<HistoryEntry>)))]
pub(super) async fn history(
    State(app): State<App>,
    Named(id): Named,
    query: Query,
) -> Result<Json<Page<HistoryEntry>>> {
    let (limit, from) = (parameters::limit(&query)?, parameters::cursor(&query)?.unwrap_or(0));
    let (entries, next_position) = read_history_page(&app.client, id.into(), from, limit).await?;
    let items = entries.into_iter().map(|(_, entry)| entry).collect();
    Ok(Json(Page { items, next_cursor: next_position.map(|position| position.to_string()) }))
}

/// Returns up to `limit` entries from position `from`, each with its position, and the position of the next page.
pub(super) async fn read_history_page(
    client: &Client,
    target: Target,
    from: u64,
    limit: usize,
) -> Result<(Vec<(u64, HistoryEntry)>, Option<u64>), ClientError> {
    let (mut entries, mut page, mut byte_count) = (client.history_from(target, from), Vec::new(), 0);
    while let Some(entry) = entries.try_next().await? {
        if page.len() == limit || byte_count >= PAGE_BYTES {
            return Ok((page, Some(entry.position)));
        }
        let (position, entry) = (entry.position, HistoryEntry::try_from(entry)?);
        byte_count += ENTRY_OVERHEAD_BYTES + entry.data.as_ref().map_or(0, |data| data.get().len());
        byte_count += entry.detail.as_ref().map_or(0, String::len);
        page.push((position, entry));
    }
    Ok((page, None))
}
