//! What every page knows: where it is, who is looking, and how to write links, times and numbers.

use std::borrow::Borrow;
use std::convert::Infallible;
use std::time::Duration;

use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use dormouse::Timestamp;
use dormouse_forms::words;

use super::assets;
use crate::web::api::PREFIX;
use crate::web::request::{Base, Query};
use crate::web::{App, Caller};

const SECTIONS: [(&str, &str); 6] = [
    ("/", "Overview"),
    ("/instances", "Instances"),
    ("/schedules", "Schedules"),
    ("/step-queues", "Step queues"),
    ("/hosts", "Hosts"),
    ("/commands", "Commands"),
];

pub(super) struct Frame {
    pub(super) base: Base,
    path: String,
    /// Without the parameters that a form has sent empty.
    pub(super) query: Query,
    pub(super) now: Timestamp,
    pub(super) may_write: bool,
    pub(super) has_login: bool,
}

impl Frame {
    pub(super) fn of(app: &App, parts: &Parts) -> Self {
        let mut query = Query::of(parts);
        query.0.retain(|(_, value)| !value.is_empty());
        Self {
            base: Base::of(parts),
            path: parts.uri.path().into(),
            query,
            now: app.client.store().clock().now(),
            may_write: parts.extensions.get::<Caller>().is_some_and(|caller| caller.may_write),
            has_login: app.access.has_tokens(),
        }
    }

    /// Each section's URL and name, and whether this page is in it.
    pub(super) fn sections(&self) -> [(String, &'static str, bool); SECTIONS.len()] {
        SECTIONS.map(|(path, name)| (self.url(path), name, self.path.split('/').nth(1) == Some(&path[1..])))
    }

    pub(super) fn url(&self, path: &str) -> String {
        match (self.base.0.as_str(), path) {
            ("", path) | (path, "/") => path.into(),
            (base, path) => format!("{base}{path}"),
        }
    }

    pub(super) fn asset(&self, name: &str) -> String {
        self.url(&format!("/assets/{name}?v={:x}", *assets::VERSION))
    }

    pub(super) fn api(&self, path: &str) -> String {
        self.url(&format!("{PREFIX}{path}"))
    }

    /// The API's URL for one of a `collection`.
    pub(super) fn api_of(&self, collection: &str, name: &str, rest: &str) -> String {
        self.base.named(&format!("{PREFIX}{collection}"), name, rest)
    }

    pub(super) fn instance(&self, id: &str) -> String {
        self.base.named("/instances", id, "")
    }

    /// The list of instances, with these filters. An empty one is left out.
    pub(super) fn list(&self, filters: &[(&str, &str)]) -> String {
        let given = filters.iter().filter(|(_, value)| !value.is_empty());
        self.url("/instances") + &Query(given.map(|(name, value)| ((*name).into(), (*value).into())).collect()).encode()
    }

    pub(super) fn list_by(&self, name: &str, value: &str) -> String {
        self.list(&[(name, value)])
    }

    /// This page, with another query.
    pub(super) fn here(&self, query: &Query) -> String {
        self.url(&self.path) + &query.encode()
    }

    /// This page from its start, with one parameter changed, or taken out if `value` is empty.
    pub(super) fn with(&self, name: &str, value: &str) -> String {
        self.here(&self.query.with("cursor", None).with(name, Some(value).filter(|value| !value.is_empty())))
    }

    pub(super) fn parameter(&self, name: &str) -> &str {
        self.query.text(name).unwrap_or_default()
    }

    /// Such as `3m ago`, or `in 2h`.
    pub(super) fn relative(&self, time: impl Borrow<Timestamp>) -> String {
        match time.borrow().since(self.now) {
            ahead if ahead.as_secs() > 0 => format!("in {}", brief(ahead)),
            _ => words::ago(*time.borrow(), self.now),
        }
    }

    pub(super) fn exact(&self, time: impl Borrow<Timestamp>) -> String {
        format!("{:.3}", time.borrow()).replace('T', " ").replace('Z', " UTC")
    }

    /// With commas between its thousands.
    pub(super) fn number(&self, number: impl ToString) -> String {
        let digits = number.to_string();
        let commas =
            digits.char_indices().map(|(index, digit)| (index > 0 && (digits.len() - index).is_multiple_of(3), digit));
        commas.flat_map(|(has_comma, digit)| has_comma.then_some(',').into_iter().chain([digit])).collect()
    }

    /// The parts of a message, each with whether it stood between backticks.
    pub(super) fn prose<'a>(&self, message: &'a str) -> Vec<(&'a str, bool)> {
        match message.matches('`').count().is_multiple_of(2) {
            true => message.split('`').zip([false, true].into_iter().cycle()).collect(),
            false => vec![(message, false)],
        }
    }
}

impl FromRequestParts<App> for Frame {
    type Rejection = Infallible;

    async fn from_request_parts(parts: &mut Parts, app: &App) -> Result<Self, Infallible> {
        Ok(Self::of(app, parts))
    }
}

/// A duration to about three figures.
pub(super) fn brief(duration: Duration) -> String {
    match duration.as_secs_f64() {
        ..0.01 => format!("{:.1}ms", duration.as_secs_f64() * 1e3),
        ..1.0 => format!("{}ms", duration.as_millis()),
        seconds @ ..10.0 => format!("{seconds:.1}s"),
        _ => Vec::from_iter(words::duration(Duration::from_secs(duration.as_secs())).split(' ').take(2)).join(" "),
    }
}
