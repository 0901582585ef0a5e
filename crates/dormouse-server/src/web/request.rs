//! Reading the parts of a request: where the router is mounted, the query, and the names in the path.

use std::convert::Infallible;
use std::fmt::Display;
use std::str::FromStr;

use axum::extract::{FromRequestParts, OriginalUri, RawPathParams, Request};
use axum::http::HeaderMap;
use axum::http::header::AsHeaderName;
use axum::http::request::Parts;
use dormouse_forms::input::Filters;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::problem::{InField, Problem, Result};

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');

pub(super) fn header_text(headers: &HeaderMap, name: impl AsHeaderName) -> Option<&str> {
    headers.get(name)?.to_str().ok()
}

/// The path under which the router is nested, with no `/` at its end.
#[derive(Clone)]
pub(super) struct Base(pub(super) String);

impl Base {
    /// Works it out, before our own nesting takes more off the path.
    pub(super) async fn note(OriginalUri(whole): OriginalUri, mut request: Request) -> Request {
        let base = whole.path().strip_suffix(request.uri().path()).unwrap_or(whole.path()).to_owned();
        request.extensions_mut().insert(Self(base));
        request
    }

    pub(super) fn of(parts: &Parts) -> Self {
        parts.extensions.get().cloned().expect("every route has the layer that notes it")
    }

    /// The URL of one of a `collection`, with `rest` after its name. [`Named`] reads it.
    pub(super) fn named(&self, collection: &str, name: &str, rest: &str) -> String {
        let (path, query) = rest.split_once('?').unwrap_or((rest, ""));
        // Clients resolve a segment of dots before they send it, even an encoded one.
        let (segment, id) =
            if matches!(name, "." | "..") { ("-", format!("id={name}")) } else { (name, String::new()) };
        let query = Vec::from_iter([query, &id].into_iter().filter(|part| !part.is_empty())).join("&");
        let mark = if query.is_empty() { "" } else { "?" };
        format!("{}{collection}/{}{path}{mark}{query}", self.0, utf8_percent_encode(segment, RESERVED))
    }
}

impl<S: Sync> FromRequestParts<S> for Base {
    type Rejection = Infallible;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Infallible> {
        Ok(Self::of(parts))
    }
}

/// The id or name that the path ends with or leads through.
pub(super) struct Named(pub(super) String);

impl<S: Send + Sync> FromRequestParts<S> for Named {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self> {
        let parameters = RawPathParams::from_request_parts(parts, state).await.in_field("path")?;
        // Any before it are those of the application's own path.
        let (_, segment) = parameters.iter().last().unwrap_or_default();
        match (segment, Query::of(parts).text("id")) {
            ("-", Some(name)) | (name, None) => Ok(Self(name.into())),
            (_, Some(_)) => Err(Problem::invalid("id", "it is given in the path too; write `-` there")),
        }
    }
}

/// The parameters of a query or a form, in order.
#[derive(Clone, Default)]
pub(super) struct Query(pub(super) Vec<(String, String)>);

impl Query {
    pub(super) fn parse(encoded: &[u8]) -> Self {
        Self(form_urlencoded::parse(encoded).into_owned().collect())
    }

    pub(super) fn of(parts: &Parts) -> Self {
        Self::parse(parts.uri.query().unwrap_or_default().as_bytes())
    }

    pub(super) fn all<'a>(&'a self, name: &str) -> impl Iterator<Item = &'a str> {
        self.0.iter().filter(move |(given, _)| given == name).map(|(_, value)| value.as_str())
    }

    pub(super) fn text(&self, name: &str) -> Option<&str> {
        self.all(name).next()
    }

    pub(super) fn get<T: FromStr<Err: Display>>(&self, name: &str) -> Result<Option<T>> {
        self.text(name).map(str::parse).transpose().in_field(name)
    }

    pub(super) fn filters(&self) -> Result<Filters> {
        let mut filters = Filters::default();
        for name in Filters::CRITERIA.map(|criterion| criterion.name) {
            self.all(name).try_for_each(|typed| filters.set(name, typed)).in_field(name)?;
        }
        Ok(filters)
    }

    /// The same with `name` set to `value`, or taken out.
    pub(super) fn with(&self, name: &str, value: Option<&str>) -> Self {
        let others = self.0.iter().filter(|(given, _)| given != name).cloned();
        Self(others.chain(value.map(|value| (name.into(), value.into()))).collect())
    }

    /// With its `?`, unless it is empty.
    pub(super) fn encode(&self) -> String {
        let encoded = form_urlencoded::Serializer::new(String::new()).extend_pairs(&self.0).finish();
        if encoded.is_empty() { encoded } else { format!("?{encoded}") }
    }
}

impl<S: Sync> FromRequestParts<S> for Query {
    type Rejection = Infallible;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Infallible> {
        Ok(Self::of(parts))
    }
}
