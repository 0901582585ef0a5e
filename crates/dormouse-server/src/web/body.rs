//! Request bodies: bounded in size and time, one by one and all together.

use axum::body::BodyDataStream;
use axum::extract::{FromRequest, Request};
use axum::http::{HeaderMap, StatusCode, header};
use dormouse::secs;
use dormouse::store::Limits;
use futures::StreamExt;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer};
use tokio::sync::OwnedSemaphorePermit;

use super::App;
use super::problem::{InField, Problem, Result};
use super::request::header_text;

/// Room for what surrounds a payload: ids, names and attributes.
const ENVELOPE_BYTES: usize = 256 << 10;

fn most_bytes(limits: &Limits) -> usize {
    limits.payload_bytes.saturating_add(ENVELOPE_BYTES).min(u32::MAX as usize)
}

/// The bytes of all the bodies that may be held at once.
pub(super) fn budget(limits: &Limits) -> usize {
    most_bytes(limits).saturating_mul(16).min(tokio::sync::Semaphore::MAX_PERMITS)
}

/// A JSON object, and its share of the budget. No body is read as `{}`.
pub(super) struct Body<T>(pub(super) T, pub(super) OwnedSemaphorePermit);

impl<T: DeserializeOwned> FromRequest<App> for Body<T> {
    type Rejection = Problem;

    async fn from_request(request: Request, app: &App) -> Result<Self> {
        let (bytes, share) = read(request, app, most_bytes(app.client.store().limits())).await?;
        Ok(Self(parse(&bytes)?, share))
    }
}

pub(super) async fn read(request: Request, app: &App, most: usize) -> Result<(Vec<u8>, OwnedSemaphorePermit)> {
    let (parts, body) = request.into_parts();
    let too_large = || {
        let cause = app.client.store().limits().payload_too_large();
        Problem::new(StatusCode::PAYLOAD_TOO_LARGE, "too_large", format!("it is over {most} bytes: {cause}"))
            .in_field("body")
    };
    let length = header_text(&parts.headers, header::CONTENT_LENGTH).and_then(|length| length.parse::<u64>().ok());
    if length.is_some_and(|length| length > most as u64) {
        discard(&parts.headers, body);
        return Err(too_large());
    }
    if parts.headers.get(header::CONTENT_ENCODING).is_some_and(|encoding| encoding != "identity") {
        discard(&parts.headers, body);
        let problem = Problem::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, "invalid", "send the body uncompressed");
        return Err(problem.in_field("Content-Encoding"));
    }

    let mut chunks = body.into_data_stream();
    let take = |bytes: usize| {
        let share = app.body_bytes.clone().try_acquire_many_owned(bytes as u32);
        share.map_err(|_| Problem::busy("too many large requests are under way"))
    };
    let all = async {
        let (mut bytes, mut share) = (Vec::new(), take(0)?);
        while let Some(chunk) = chunks.next().await.transpose().in_field("body")? {
            if bytes.len() + chunk.len() > most {
                return Err(too_large());
            }
            share.merge(take(chunk.len())?);
            bytes.extend_from_slice(&chunk);
        }
        Ok((bytes, share))
    };
    let too_slow =
        |_| Err(Problem::new(StatusCode::REQUEST_TIMEOUT, "too_slow", "it did not arrive in 45 s").in_field("body"));
    tokio::time::timeout(secs(45), all).await.unwrap_or_else(too_slow).inspect_err(|_| drain(chunks))
}

/// Throws away the body of a refused request. Many clients read no answer until they have sent it all, and closing the
/// connection on them would show a broken pipe in place of the reason.
pub(super) fn discard(headers: &HeaderMap, body: axum::body::Body) {
    // Such a client has sent nothing yet, and reading would tell it to go ahead.
    if !headers.contains_key(header::EXPECT) {
        drain(body.into_data_stream());
    }
}

fn drain(mut chunks: BodyDataStream) {
    tokio::spawn(tokio::time::timeout(secs(10), async move {
        while let Ok(Some(Ok(_))) = tokio::time::timeout(secs(2), chunks.next()).await {}
    }));
}

/// For a field in which `null` is a value, and not the same as leaving it out.
pub(super) fn present<'de, T: Deserialize<'de>, D: Deserializer<'de>>(field: D) -> Result<Option<T>, D::Error> {
    T::deserialize(field).map(Some)
}

fn parse<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    let text = str::from_utf8(bytes).map_err(|error| format!("{error}; send UTF-8")).in_field("body")?;
    let text = match text.trim_start_matches('\u{feff}') {
        blank if blank.trim_ascii().is_empty() => "{}",
        text if text.trim_ascii_start().starts_with('{') => text,
        _ => return Err(Problem::invalid("body", "it must be a JSON object")),
    };
    let mut reader = serde_json::Deserializer::from_str(text);
    let value = serde_path_to_error::deserialize(&mut reader).map_err(|error| {
        let (path, cause) = (error.path().to_string(), error.inner().to_string());
        // A field that is missing or repeated is blamed on the object around it, and named only in the message.
        let named = ["missing field `", "duplicate field `"]
            .iter()
            .find_map(|words| cause.strip_prefix(words)?.split('`').next());
        match (path.as_str(), named) {
            (".", Some(field)) => Problem::invalid(field, &cause),
            (path, Some(field)) => Problem::invalid(&format!("{path}.{field}"), &cause),
            (path, None) if path == "." || path.ends_with('?') => Problem::invalid("body", &cause),
            (path, None) => Problem::invalid(path, &cause),
        }
    })?;
    reader.end().in_field("body")?;
    Ok(value)
}
