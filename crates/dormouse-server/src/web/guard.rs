//! What every request must pass, and the headers that every response gets.

use std::net::SocketAddr;

use axum::extract::{ConnectInfo, Request, State};
use axum::http::request::Parts;
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderValue, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};

use super::problem::Problem;
use super::request::header_text;
use super::{Access, App, Caller, body};

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
                      form-action 'self'; base-uri 'none'; frame-ancestors 'none'";

pub(super) async fn protect_response(request: Request, next: Next) -> Response {
    let mut response = next.run(request).await;
    for (name, value) in [
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::X_FRAME_OPTIONS, "DENY"),
        // With `no-referrer`, a browser would also blank the `Origin` of the login form.
        (header::REFERRER_POLICY, "same-origin"),
        (header::CACHE_CONTROL, "no-store"),
    ] {
        response.headers_mut().entry(name).or_insert(HeaderValue::from_static(value));
    }
    response
}

/// Refuses a request for a host name that is not ours, and a write that another site's page has made.
pub(super) async fn refuse_foreign(State(app): State<App>, request: Request, next: Next) -> Response {
    let (parts, body) = request.into_parts();
    let problem = match host(&parts) {
        None => Problem::invalid("Host", "the header is missing or malformed"),
        Some(host) if !app.access.answers_to(&host) => {
            let name = host.host();
            let advice = format!("if that name is its own, start it with `--allow-host {name}`, or use `Access::host`");
            Problem::new(StatusCode::FORBIDDEN, "foreign_host", format!("this server is not `{name}`; {advice}"))
        }
        Some(_) if !parts.method.is_safe() && is_same_origin(&parts) == Some(false) => cross_site(),
        Some(_) => return next.run(Request::from_parts(parts, body)).await,
    };
    body::discard(&parts.headers, body);
    problem.into_response()
}

pub(super) async fn require_access(State(app): State<App>, request: Request, next: Next) -> Response {
    let (mut parts, body) = request.into_parts();
    let problem = match identify(&app.access, &parts) {
        Ok(caller) if caller.may_write || parts.method.is_safe() => {
            parts.extensions.insert(caller);
            return next.run(Request::from_parts(parts, body)).await;
        }
        Ok(_) => Problem::new(StatusCode::FORBIDDEN, "read_only", "this access is read-only, and changes nothing"),
        Err(problem) => problem,
    };
    body::discard(&parts.headers, body);
    problem.into_response()
}

fn identify(access: &Access, parts: &Parts) -> Result<Caller, Problem> {
    if let Some(caller) = access.decide.as_ref().and_then(|decide| decide(parts)) {
        return Ok(caller);
    }
    if !access.has_tokens() {
        return Err(Problem::new(StatusCode::FORBIDDEN, "forbidden", "the application has not let you in"));
    }
    let unknown = |detail| Problem::new(StatusCode::UNAUTHORIZED, "unauthorized", detail);
    let credentials = header_text(&parts.headers, header::AUTHORIZATION).and_then(|value| value.split_once(' '));
    let (way, (_, may_write)) = match credentials.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")) {
        Some((_, secret)) => {
            ("api", access.by_secret(secret).ok_or_else(|| unknown("that is not this server's token"))?)
        }
        None => {
            let name = cookie_name(parts);
            let known = cookies(&parts.headers, &name).find_map(|session| access.by_session(session));
            let known = known.ok_or_else(|| unknown("send the token as `Authorization: Bearer …`, or log in"))?;
            // A browser adds a cookie by itself, so a write must show where it comes from.
            if !parts.method.is_safe() && is_same_origin(parts) != Some(true) {
                return Err(cross_site());
            }
            ("dashboard", known)
        }
    };
    let peer = parts.extensions.get::<ConnectInfo<SocketAddr>>();
    let name = peer.map_or_else(|| way.into(), |peer| format!("{way}@{}", peer.ip()));
    Ok(Caller { name, may_write: *may_write })
}

fn cross_site() -> Problem {
    let detail =
        "a browser may change things only from the dashboard's own pages; a program sends the token, and no `Origin`";
    Problem::new(StatusCode::FORBIDDEN, "cross_site", detail)
}

fn host(parts: &Parts) -> Option<Authority> {
    parts.uri.authority().cloned().or_else(|| header_text(&parts.headers, header::HOST)?.parse().ok())
}

/// `None` if the request does not say, which a browser's write always does.
fn is_same_origin(parts: &Parts) -> Option<bool> {
    // A proxy may have rewritten `Host`, so the browser's own verdict comes first. Over plain HTTP it gives none.
    if let Some(site) = parts.headers.get("sec-fetch-site") {
        return Some(site == "same-origin" || site == "none");
    }
    let origin = parts.headers.get(header::ORIGIN)?.to_str().ok().and_then(|origin| origin.split_once("://"));
    Some(origin.zip(host(parts)).is_some_and(|((_, origin), host)| host == origin))
}

/// It has the port in it, or services on one machine would overwrite each other's.
pub(super) fn cookie_name(parts: &Parts) -> String {
    host(parts).and_then(|host| host.port_u16()).map_or_else(|| "dormouse".into(), |port| format!("dormouse_{port}"))
}

fn cookies<'a>(headers: &'a HeaderMap, name: &'a str) -> impl Iterator<Item = &'a str> {
    // Other programs' cookies on this host may hold any bytes.
    let pairs = headers.get_all(header::COOKIE).iter().flat_map(|line| line.as_bytes().split(|byte| *byte == b';'));
    pairs.filter_map(move |pair| str::from_utf8(pair).ok()?.trim().strip_prefix(name)?.strip_prefix('='))
}
