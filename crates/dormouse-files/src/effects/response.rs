//! Reading a response's body and headers.

use std::borrow::Cow;
use std::time::SystemTime;

use encoding_rs::{Encoding, UTF_8};
use jaq_json::Val;
use reqwest::StatusCode;
use reqwest::header::{self, HeaderMap};

use super::body::{get_charset, get_media_type, is_json};
use super::request::Request;
use crate::json;

const TEXT_SUFFIXES: [&str; 8] = ["xml", "yaml", "urlencoded", "ndjson", "jsonl", "javascript", "graphql", "sql"];

pub(super) struct Response {
    pub(super) request: Request,
    pub(super) status: StatusCode,
    pub(super) headers: HeaderMap,
    /// Decompressed, unless `headers` still has a `Content-Encoding`.
    pub(super) body: Vec<u8>,
}

impl Response {
    /// Returns the body as a value, or `None` if it is binary. The error completes "the response …".
    pub(super) fn read_content(&self) -> Result<Option<Val>, String> {
        let (media_type, charset) = (get_media_type(&self.headers), get_charset(&self.headers));
        let is_text = media_type.starts_with("text/") || TEXT_SUFFIXES.iter().any(|end| media_type.ends_with(end));
        // Some servers name a charset there, which says nothing about compression.
        let compression =
            self.headers.get(header::CONTENT_ENCODING).and_then(|value| value.to_str().ok()).filter(|name| {
                !["", "identity", "none"].contains(name) && Encoding::for_label(name.as_bytes()).is_none()
            });
        match compression {
            _ if self.body.is_empty() => Ok(Some(Val::Null)),
            Some(name) => Err(format!("has the `Content-Encoding` {name:?}, which is not supported")),
            None if is_json(&media_type) => json::parse(&self.decode_text(charset.as_deref())?)
                .map(Some)
                .map_err(|cause| format!("is not the JSON that it claims to be: {cause}")),
            None if media_type.is_empty() => {
                Ok(self.decode_text(None).ok().map(|text| json::parse(&text).unwrap_or_else(|_| json::text(text))))
            }
            None if is_text => Ok(Some(json::text(self.decode_text(charset.as_deref())?))),
            None => Ok(None),
        }
    }

    /// By its byte-order mark or `charset`, or else as UTF-8.
    fn decode_text(&self, charset: Option<&str>) -> Result<Cow<'_, str>, String> {
        let charset = charset.unwrap_or(UTF_8.name());
        let encoding = Encoding::for_label(charset.as_bytes());
        match encoding.ok_or_else(|| format!("has the charset {charset:?}, which is not supported"))?.decode(&self.body)
        {
            (text, _, false) => Ok(text),
            (_, encoding, true) => Err(format!("is not valid {} text", encoding.name())),
        }
    }

    /// For an error's text.
    pub(super) fn decode_text_lossy(&self) -> Cow<'_, str> {
        let encoding = get_charset(&self.headers).and_then(|charset| Encoding::for_label(charset.as_bytes()));
        encoding.unwrap_or(UTF_8).decode(&self.body).0
    }

    /// The seconds that `Retry-After` asks for. A date counts from the server's `Date`, since its clock may differ.
    pub(super) fn get_retry_after(&self) -> Option<u64> {
        let get_text = |name| Some(self.headers.get(name)?.to_str().ok()?.trim());
        let get_date = |name| httpdate::parse_http_date(get_text(name)?).ok();
        get_text(header::RETRY_AFTER)?.parse().ok().or_else(|| {
            let now = get_date(header::DATE).unwrap_or_else(SystemTime::now);
            Some(get_date(header::RETRY_AFTER)?.duration_since(now).unwrap_or_default().as_secs_f64().ceil() as u64)
        })
    }
}
