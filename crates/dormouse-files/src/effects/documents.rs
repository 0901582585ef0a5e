//! The documents that a file refers to: OpenAPI descriptions and schemas.

use std::collections::VecDeque;
use std::path::PathBuf;
use std::time::Duration;

use dormouse::minutes;
use jaq_json::Val;
use parking_lot::Mutex;
use reqwest::header::{AUTHORIZATION, HeaderValue};
use reqwest::{Method, Url};
use tokio::io::AsyncReadExt;
use tokio::time::Instant;

use super::request::{Request, shown};
use super::{Call, Effect, Setback};
use crate::fault::{Result, Standard};
use crate::json::{self, Inspect};
use crate::model::{Endpoint, Template};
use crate::yaml;

const FRESH_FOR: Duration = minutes(5);
const CACHED_DOCUMENTS: usize = 64;
const CACHED_BYTES: usize = 32 << 20;

/// The documents that were fetched lately.
#[derive(Default)]
pub(crate) struct Documents(Mutex<VecDeque<Cached>>);

struct Cached {
    /// Other credentials may get another document, or none.
    key: (Url, Option<HeaderValue>),
    at: Instant,
    bytes: usize,
    document: Val,
}

impl Effect for Endpoint {
    async fn perform(&self, call: &mut Call) -> Result<Val, Setback> {
        Ok(call.document(self).await?.0)
    }
}

impl Call {
    /// The document, and its URL unless it is a file.
    pub(super) async fn document(&mut self, endpoint: &Endpoint) -> Result<(Val, Option<Url>)> {
        // Only the workflow's author can name a file, and never its data.
        if let Template::Literal(uri) = &endpoint.uri
            && let Some(uri) = uri.str().filter(|uri| uri.starts_with("file:") || !uri.contains("://"))
        {
            return Ok((self.file(uri).await?, None));
        }
        let mut request = Request::new(self.url(&endpoint.uri, &Method::GET)?, Method::GET, self.get_semantics())?;
        self.authenticate(&mut request, endpoint.authentication.as_deref())?;
        let (key, cache) =
            ((request.url.clone(), request.headers.get(AUTHORIZATION).cloned()), &self.runtime().documents.0);
        let is_usable = |cached: &&Cached| cached.key == key && cached.at.elapsed() < FRESH_FOR;
        if let Some(cached) = cache.lock().iter().find(is_usable) {
            return Ok((cached.document.clone(), Some(key.0.clone())));
        }
        let body = self.send(request, true).await?.body;
        let document = parse(&shown(&key.0, false), &body)?;
        let (url, mut cache) = (key.0.clone(), cache.lock());
        cache.retain(|cached| cached.key != key);
        cache.push_back(Cached { key, at: Instant::now(), bytes: body.len(), document: document.clone() });
        while cache.len() > CACHED_DOCUMENTS || cache.iter().map(|cached| cached.bytes).sum::<usize>() > CACHED_BYTES {
            cache.pop_front();
        }
        Ok((document, Some(url)))
    }

    async fn file(&self, uri: &str) -> Result<Val> {
        let path = Url::parse(uri).ok().and_then(|url| url.to_file_path().ok());
        let path = self.runtime().folder.join(path.unwrap_or_else(|| PathBuf::from(uri.trim_start_matches("file://"))));
        let (limit, mut bytes) = (self.runtime().limits.payload_bytes, Vec::new());
        let read = async { tokio::fs::File::open(&path).await?.take(limit as u64 + 1).read_to_end(&mut bytes).await };
        let unreadable = |cause| Standard::Configuration.fault(format_args!("cannot read {}: {cause}", path.display()));
        if read.await.map_err(|error| unreadable(error.to_string()))? > limit {
            return Err(unreadable(format!("it is larger than the limit of {limit} bytes")));
        }
        parse(&path.display().to_string(), &bytes)
    }
}

fn parse(name: &str, bytes: &[u8]) -> Result<Val> {
    let parse = |text: String| {
        json::parse(&text).or_else(|_| {
            let json = yaml::yaml_to_json(name.as_ref(), &text).map_err(|invalid| invalid.problems[0].to_string())?;
            json::parse(json.get())
        })
    };
    let unreadable = |cause| Standard::Configuration.fault(format_args!("{name} is neither JSON nor YAML: {cause}"));
    yaml::decode(bytes).and_then(parse).map_err(unreadable)
}
