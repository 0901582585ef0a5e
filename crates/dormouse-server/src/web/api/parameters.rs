//! The parameters that several operations share: how each is described, and how it is read.

use std::time::Duration;

use axum::http::HeaderMap;
use dormouse::{minutes, parse_duration};
use dormouse_forms::input::Filters;
use dormouse_forms::words;
use serde::Serialize;
use utoipa::openapi::path::{Parameter, ParameterBuilder, ParameterIn};
use utoipa::openapi::{RefOr, Required, Schema};
use utoipa::{IntoParams, PartialSchema, ToSchema};

use crate::web::App;
use crate::web::problem::{InField, Problem, Result};
use crate::web::request::Query;

const LONGEST_WAIT: Duration = minutes(10);
const PAGE: usize = 100;
const LONGEST_PAGE: usize = 1000;
/// A page of history or of schedules ends early once its payloads reach this size.
pub(super) const PAGE_BYTES: usize = 4 << 20;
pub(super) const IDEMPOTENCY_KEY: &str = "Idempotency-Key";

fn parameter(place: ParameterIn, name: &str, schema: RefOr<Schema>, help: &str) -> Parameter {
    let required = if place == ParameterIn::Path { Required::True } else { Required::False };
    let builder = ParameterBuilder::new().name(name).parameter_in(place).required(required);
    builder.schema(Some(schema)).description(Some(help)).build()
}

/// Names a list of parameters, for the `params` of an operation.
macro_rules! described {
    ($($name:ident = $parameters:expr;)*) => {$(
        pub(super) struct $name;

        impl IntoParams for $name {
            fn into_params(_: impl Fn() -> Option<ParameterIn>) -> Vec<Parameter> {
                $parameters.into()
            }
        }
    )*};
}

described! {
    Id = [parameter(ParameterIn::Path, "id", String::schema(), "The instance's id")];
    Its = [parameter(ParameterIn::Path, "name", String::schema(), "Its name")];
    Filtered = Filters::CRITERIA.map(|criterion| {
        let schema = if criterion.repeats { Vec::<String>::schema() } else { String::schema() };
        parameter(ParameterIn::Query, criterion.name, schema, criterion.help)
    });
    Paged = [
        parameter(ParameterIn::Query, "limit", u32::schema(), "The most items to return, from 1 to 1000; by default 100"),
        parameter(ParameterIn::Query, "cursor", String::schema(), "The `next_cursor` of the page before"),
    ];
    Waiting = [parameter(ParameterIn::Query, "wait", String::schema(), "How long to wait for the end, such as `30s`; at most `10m`")];
    Repeatable = [parameter(ParameterIn::Header, IDEMPOTENCY_KEY, String::schema(), "Makes it safe to send the request again")];
}

pub(super) fn wait(query: &Query) -> Result<Option<Duration>> {
    match query.text("wait").map(parse_duration).transpose().in_field("wait")? {
        Some(wait) if wait > LONGEST_WAIT => Err(Problem::invalid(
            "wait",
            format!("it can be at most {}; ask again after that", words::duration(LONGEST_WAIT)),
        )),
        wait => Ok(wait),
    }
}

pub(super) fn limit(query: &Query) -> Result<usize> {
    let limit =
        query.text("limit").map_or(Ok(PAGE), str::parse).ok().filter(|limit| (1..=LONGEST_PAGE).contains(limit));
    limit.ok_or_else(|| format!("write a number from 1 to {LONGEST_PAGE}")).in_field("limit")
}

/// A cursor that is a number.
pub(super) fn cursor<T: std::str::FromStr>(query: &Query) -> Result<Option<T>> {
    query
        .text("cursor")
        .map(|cursor| cursor.parse().map_err(|_| "pass the one that the last page gave"))
        .transpose()
        .in_field("cursor")
}

/// The standard writes it in double quotes, and most clients do not.
pub(super) fn idempotency_key<'a>(app: &App, headers: &'a HeaderMap) -> Result<Option<&'a str>> {
    let Some(key) = headers.get(IDEMPOTENCY_KEY) else { return Ok(None) };
    let key = str::from_utf8(key.as_bytes()).in_field(IDEMPOTENCY_KEY)?;
    let key = key.strip_prefix('"').and_then(|key| key.strip_suffix('"')).unwrap_or(key);
    check_name(app, IDEMPOTENCY_KEY, key)?;
    Ok(Some(key))
}

/// The store would refuse it too, but could not say which field it came from.
pub(super) fn check_name(app: &App, field: &str, name: &str) -> Result<()> {
    app.client.store().limits().check_name("the value", name).in_field(field)
}

/// Some items, and the way to the rest.
#[derive(Serialize, ToSchema)]
pub(in crate::web) struct Page<T> {
    pub(in crate::web) items: Vec<T>,
    /// Pass it as `cursor` for the next page. The last page has none.
    pub(in crate::web) next_cursor: Option<String>,
}

impl<T> Page<T> {
    /// The only page.
    pub(super) fn whole(items: impl IntoIterator<Item: Into<T>>) -> Self {
        Self { items: items.into_iter().map(Into::into).collect(), next_cursor: None }
    }

    /// From a read of one more than `limit`, which shows whether there is another page.
    pub(super) fn cut<S>(mut read: Vec<S>, limit: usize, cursor: impl Fn(&S) -> String, view: impl Fn(S) -> T) -> Self {
        let next_cursor = (read.len() > limit).then(|| cursor(&read[limit - 1]));
        read.truncate(limit);
        Self { items: read.into_iter().map(view).collect(), next_cursor }
    }
}
