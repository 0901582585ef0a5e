//! `call: http`, and the requests that other effects make.

use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use dormouse::secs;
use dormouse::store::excerpt;
use jaq_json::Val;
use reqwest::header::{self, HeaderMap, HeaderName, HeaderValue};
use reqwest::{Method, StatusCode, Url};

use super::clients::describe_error;
use super::request::{Request, parse_method, shown};
use super::response::Response;
use super::secrets::MASK;
use super::{Call, Effect, Setback};
use crate::fault::{Result, Standard};
use crate::json::{self, Inspect};
use crate::model::{HttpCall, Reply, ReplyForm, Template};

/// For a task that sets no timeout of its own.
const TIMEOUT: Duration = secs(60);
const REDIRECTS: usize = 10;
const SHOWN_BYTES: usize = 1024;
const IDEMPOTENCY_KEY: HeaderName = HeaderName::from_static("idempotency-key");
/// The only headers that follow a redirect to another origin. Any other may be a credential.
const HARMLESS: [HeaderName; 3] = [header::ACCEPT, header::CONTENT_TYPE, IDEMPOTENCY_KEY];
const CREDENTIALS: [HeaderName; 3] = [header::AUTHORIZATION, header::PROXY_AUTHORIZATION, header::COOKIE];

impl Effect for HttpCall {
    async fn perform(&self, call: &mut Call) -> Result<Val, Setback> {
        let method = parse_method(call.evaluate(&self.method)?.str().unwrap_or_default())?;
        let mut request = Request::new(call.url(&self.endpoint.uri, &method)?, method, call.get_semantics())?;
        let query = call.evaluate(&self.query)?;
        if matches!(self.query, Template::Expression(_)) {
            request.check_query_value("`query`", &query)?;
        }
        check_map("query", &query)?;
        for (name, value) in query.fields() {
            request.add_query(name, value)?;
        }
        call.authenticate(&mut request, self.endpoint.authentication.as_deref())?;
        for (name, value) in entries("headers", &call.evaluate(&self.headers)?)? {
            request.set_header(name, value)?;
        }
        if let Some(body) = &self.body {
            request.set_body(&call.evaluate(body)?, call.runtime().limits.payload_bytes)?;
        }
        call.exchange(request, self.reply).await
    }
}

fn check_map(what: &str, map: &Val) -> Result<()> {
    match map {
        Val::Obj(_) | Val::Null => Ok(()),
        _ => Err(Standard::Expression.fault(format_args!("`{what}` must give a map, but gave {}", map.kind()))),
    }
}

/// The entries that are not null.
pub(super) fn entries<'a>(what: &str, map: &'a Val) -> Result<impl Iterator<Item = (&'a str, &'a Val)>> {
    check_map(what, map).map(|()| map.fields().filter(|(_, value)| !matches!(value, Val::Null)))
}

impl Call {
    /// Makes a request, and gives the task's output.
    pub(super) async fn exchange(&self, mut request: Request, reply: Reply) -> Result<Val, Setback> {
        if !request.method.is_safe() && !request.headers.contains_key(IDEMPOTENCY_KEY) {
            let key = self
                .get_idempotency_key(|| vec![request.url.as_str().into(), request.body.clone().unwrap_or_default()]);
            request.set_header(IDEMPOTENCY_KEY.as_str(), &json::text(key))?;
        }
        let response = self.send(request, reply.redirects).await?;
        match reply.form {
            ReplyForm::Content => self.content(&response),
            ReplyForm::Raw => self.encode_base64(&response.body),
            ReplyForm::Response => {
                let Request { method, url, headers: sent, .. } = &response.request;
                let request = [
                    ("method", json::text(method.as_str())),
                    ("uri", json::text(shown(url, true))),
                    ("headers", convert_headers(sent, |value| self.secrets.has_sent_secret(value))),
                ];
                Ok(json::object([
                    ("request", json::object(request)),
                    ("statusCode", usize::from(response.status.as_u16()).into()),
                    ("headers", convert_headers(&response.headers, |_| false)),
                    ("content", self.content(&response)?),
                ]))
            }
        }
    }

    /// Any status but a success, or a redirect where those are allowed, is an error.
    pub(super) async fn send(&self, request: Request, redirects: bool) -> Result<Response> {
        let what = format!("{} {}", request.method, shown(&request.url, false));
        let limit = if self.frame.has_timeout() { Duration::MAX } else { TIMEOUT };
        let late = |_| {
            let advice = "give the task a `timeout` to wait longer";
            Standard::Timeout.fault(format_args!("{what} did not answer within {}s; {advice}", TIMEOUT.as_secs()))
        };
        let response = tokio::time::timeout(limit, self.follow(request, redirects, &what)).await.map_err(late)??;
        let status = response.status;
        if status.is_success() || redirects && status.is_redirection() {
            return Ok(response);
        }
        // Written anew, since JSON has many ways to escape a secret.
        let text = response.decode_text_lossy();
        let rewritten = json::parse(&text).ok().and_then(|value| json::write(&value, usize::MAX).ok());
        let said = match self.secrets.mask(rewritten.as_deref().unwrap_or(&text).trim()) {
            _ if status.is_redirection() => "; set `redirect: true` to follow it".into(),
            body if body.is_empty() => body,
            body => format!(": {}", excerpt(&body, SHOWN_BYTES)),
        };
        let mut fault = Standard::Communication.fault(format_args!("{what} answered {status}{said}"));
        fault.0.retry_after = response.get_retry_after();
        Err(fault.with_status(status.as_u16()))
    }

    async fn follow(&self, mut request: Request, redirects: bool, what: &str) -> Result<Response> {
        let failure = |cause: String| Standard::Communication.fault(format_args!("{what} failed: {cause}"));
        for _ in 0..=REDIRECTS {
            let mut outgoing = reqwest::Request::new(request.method.clone(), request.url.clone());
            (*outgoing.headers_mut(), *outgoing.body_mut()) =
                (request.headers.clone(), request.body.clone().map(Into::into));
            // Many servers refuse these without a length, and the client gives none for an empty body.
            if matches!(request.method, Method::POST | Method::PUT | Method::PATCH) {
                let length = request.body.as_ref().map_or(0, Vec::len);
                outgoing.headers_mut().insert(header::CONTENT_LENGTH, length.into());
            }
            let client = self.runtime().clients.get_client(&request.url)?;
            let mut response = client.execute(outgoing).await.map_err(describe_error).map_err(failure)?;
            let (status, headers) = (response.status(), std::mem::take(response.headers_mut()));
            let target =
                headers.get(header::LOCATION).and_then(|location| request.url.join(location.to_str().ok()?).ok());
            if let Some(target) = target.filter(|_| redirects && matches!(status.as_u16(), 301..=303 | 307 | 308)) {
                redirect(&mut request, status, target);
                continue;
            }
            let (limit, mut body) = (self.runtime().limits.payload_bytes, Vec::new());
            while let Some(chunk) = response.chunk().await.map_err(describe_error).map_err(failure)? {
                body.extend_from_slice(&chunk);
                if body.len() > limit {
                    return Err(failure(format!("the response is larger than the limit of {limit} bytes")));
                }
            }
            return Ok(Response { request, status, headers, body });
        }
        Err(failure(format!("it was redirected more than {REDIRECTS} times")))
    }

    fn content(&self, response: &Response) -> Result<Val, Setback> {
        let content = response.read_content().map_err(|cause| {
            let url = shown(&response.request.url, false);
            Standard::Communication
                .fault(format_args!("the response of {url} {cause}; set `output: raw` to get its bytes as Base64"))
        })?;
        content.map_or_else(|| self.encode_base64(&response.body), Ok)
    }

    fn encode_base64(&self, body: &[u8]) -> Result<Val, Setback> {
        Ok(json::text(BASE64_STANDARD.encode(self.secrets.redact_bytes(body)?)))
    }
}

fn redirect(request: &mut Request, status: StatusCode, target: Url) {
    if target.origin() != request.url.origin() {
        let kept = request.headers.iter().filter(|(name, _)| HARMLESS.contains(name));
        request.headers = kept.map(|(name, value)| (name.clone(), value.clone())).collect();
    }
    // As browsers do.
    let becomes_get = match status.as_u16() {
        303 => request.method != Method::HEAD,
        status => status < 303 && request.method == Method::POST,
    };
    if becomes_get {
        (request.method, request.body) = (Method::GET, None);
        for name in [header::CONTENT_TYPE, header::CONTENT_LENGTH, IDEMPOTENCY_KEY] {
            request.headers.remove(name);
        }
    }
    request.url = target;
}

fn convert_headers(headers: &HeaderMap, has_secret: impl Fn(&str) -> bool) -> Val {
    let text = |value: &HeaderValue| String::from_utf8_lossy(value.as_bytes()).into_owned();
    json::object(headers.keys().map(|name| {
        let values = Vec::from_iter(headers.get_all(name).iter().map(text)).join(", ");
        (name.as_str(), json::text(if CREDENTIALS.contains(name) || has_secret(&values) { MASK } else { &values }))
    }))
}
