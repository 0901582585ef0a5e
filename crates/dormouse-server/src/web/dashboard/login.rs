//! Trading a token for a cookie.

use askama::Template;
use axum::extract::{Request, State};
use axum::http::request::Parts;
use axum::http::{StatusCode, header};
use axum::response::{Html, IntoResponse, Redirect, Response};

use super::{Frame, render};
use crate::web::access::SESSION;
use crate::web::problem::Result;
use crate::web::request::{Query, header_text};
use crate::web::{App, body, guard};

const FORM_BYTES: usize = 32 << 10;

#[derive(Template)]
#[template(path = "login.html")]
struct Login {
    frame: Frame,
    /// The page to go on to.
    next: String,
    is_wrong: bool,
}

pub(super) fn form(frame: Frame, next: String, is_wrong: bool) -> Result<Html<String>> {
    render(&Login { frame, next, is_wrong })
}

/// The link that the terminal shows. The redirect takes the token out of the address bar.
pub(super) async fn by_link(State(app): State<App>, parts: Parts) -> Response {
    log_in(&app, &parts, &Query::of(&parts))
}

pub(super) async fn by_form(State(app): State<App>, parts: Parts, request: Request) -> Result<Response> {
    let (form, _share) = body::read(request, &app, FORM_BYTES).await?;
    Ok(log_in(&app, &parts, &Query::parse(&form)))
}

fn log_in(app: &App, parts: &Parts, given: &Query) -> Response {
    let frame = Frame::of(app, parts);
    let next = given.text("next").filter(|next| is_ours(next)).unwrap_or("/");
    match given.text("token").map(|secret| app.access.by_secret(secret)) {
        Some(Some((token, _))) => {
            let cookie = cookie(parts, &frame, &token.open_session(), SESSION.as_secs());
            (cookie, Redirect::to(&frame.url(next))).into_response()
        }
        _ if !frame.has_login => Redirect::to(&frame.url("/")).into_response(),
        Some(None) => {
            let challenge = [(header::WWW_AUTHENTICATE, "Bearer")];
            (StatusCode::UNAUTHORIZED, challenge, form(frame, next.into(), true)).into_response()
        }
        None => form(frame, next.into(), false).into_response(),
    }
}

/// A browser reads `//name` and `/\name` as another site, and first drops tabs and line breaks.
fn is_ours(path: &str) -> bool {
    path.starts_with('/') && !path[1..].starts_with(['/', '\\']) && path.bytes().all(|byte| byte.is_ascii_graphic())
}

pub(super) async fn log_out(frame: Frame, parts: Parts) -> impl IntoResponse {
    (cookie(&parts, &frame, "", 0), Redirect::to(&frame.url("/login")))
}

fn cookie(parts: &Parts, frame: &Frame, value: &str, seconds: u64) -> [(header::HeaderName, String); 1] {
    let says_https = |name| header_text(&parts.headers, name).is_some_and(|value| value.starts_with("https"));
    let secure = if says_https("origin") || says_https("x-forwarded-proto") { "; Secure" } else { "" };
    let (name, path) = (guard::cookie_name(parts), frame.url("/"));
    // Lax, so that a link from a chat or an alert opens the page. No page changes anything.
    [(header::SET_COOKIE, format!("{name}={value}; Path={path}; Max-Age={seconds}; HttpOnly; SameSite=Lax{secure}"))]
}
