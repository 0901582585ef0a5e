//! A web service on loopback.

use std::net::SocketAddr;
use std::sync::{Arc, Mutex};

use axum::body::{Body, Bytes};
use axum::extract::{ConnectInfo, State};
use axum::http::{HeaderMap, Method, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use axum::{Json, Router};
use futures::StreamExt;
use serde_json::{Map, Value, json};

type Seen = Arc<Mutex<Vec<Value>>>;

pub(super) struct StandIn {
    pub(super) url: String,
    seen: Seen,
}

impl StandIn {
    pub(super) async fn start() -> Self {
        let (listener, seen) = (tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap(), Seen::default());
        let url = format!("http://{}", listener.local_addr().unwrap());
        let service =
            Router::new().fallback(answer).with_state(seen.clone()).into_make_service_with_connect_info::<SocketAddr>();
        tokio::spawn(async { axum::serve(listener, service).await });
        Self { url, seen }
    }

    /// Returns a URL whose response has this body and these headers, of which `status` is the status.
    pub(super) fn format_reply_url(&self, headers: &[(&str, &str)], body: &[u8]) -> String {
        let encode = |bytes| percent_encoding::percent_encode(bytes, percent_encoding::NON_ALPHANUMERIC);
        let headers = headers.iter().map(|(name, value)| format!("&{name}={}", encode(value.as_bytes())));
        format!("{}/reply?body={}{}", self.url, encode(body), String::from_iter(headers))
    }

    /// One part of each request so far, by JSON pointer.
    pub(super) fn seen(&self, pointer: &str) -> Vec<Value> {
        self.seen.lock().unwrap().iter().map(|request| request.pointer(pointer).cloned().unwrap_or_default()).collect()
    }
}

/// Any path that is not named here gives the request back.
async fn answer(
    State(seen): State<Seen>,
    ConnectInfo(peer): ConnectInfo<SocketAddr>,
    (method, uri, headers): (Method, Uri, HeaderMap),
    body: Bytes,
) -> Response {
    let headers =
        Map::from_iter(headers.iter().map(|(name, value)| (name.to_string(), json!(value.to_str().unwrap()))));
    let (path, body_bytes, body) = (uri.path(), &body[..], String::from_utf8_lossy(&body));
    let request = json!({"method": method.as_str(), "uri": uri.to_string(), "headers": headers, "body": body, "body_bytes": body_bytes, "port": peer.port()});
    let earlier = {
        let mut seen = seen.lock().unwrap();
        seen.push(request.clone());
        seen.iter().filter(|other| other["uri"] == request["uri"]).count() - 1
    };
    match path {
        "/hang-once" if earlier == 0 => std::future::pending().await,
        "/orders" | "/reports" if earlier < 2 => StatusCode::SERVICE_UNAVAILABLE.into_response(),
        "/orders" => Json(json!([{"cents": 40}, {"cents": 2}])).into_response(),
        "/text" if body.contains("hatter") => (StatusCode::NOT_FOUND, "no such number").into_response(),
        "/refuse" => (StatusCode::FORBIDDEN, request.to_string()).into_response(),
        "/redirect" => {
            (StatusCode::TEMPORARY_REDIRECT, [("location", uri.query().unwrap_or("/redirect"))]).into_response()
        }
        "/endless" => {
            Body::from_stream(futures::stream::repeat(Bytes::from(vec![b'x'; 1 << 16])).map(Ok::<_, std::io::Error>))
                .into_response()
        }
        "/reply" => build_reply(uri.query().unwrap_or_default()),
        "/plain" => "just text".into_response(),
        "/latin" => ([("content-type", "text/csv; charset=\"ISO-8859-1\"")], &b"M\xfcller"[..]).into_response(),
        "/marked" => "\u{feff}name".into_response(),
        "/escape" => (StatusCode::FORBIDDEN, request.to_string().replace('/', "\\u002F")).into_response(),
        "/binary" => vec![0u8, 255].into_response(),
        "/empty" => StatusCode::NO_CONTENT.into_response(),
        "/swagger.json" => Json(json!({"swagger": "2.0", "basePath": "/v2", "paths": {"/pets": {"get": {
            "operationId": "find", "parameters": [{"name": "tag", "in": "query", "type": "array"}],
        }}}}))
        .into_response(),
        _ => Json(request).into_response(),
    }
}

/// The query has the response's `status`, its percent-encoded `body`, and its headers.
fn build_reply(query: &str) -> Response {
    let (mut response, mut body) = (Response::builder(), Vec::new());
    for (name, value) in query.split('&').filter_map(|pair| pair.split_once('=')) {
        let value = Vec::from_iter(percent_encoding::percent_decode_str(value));
        match name {
            "body" => body = value,
            "status" => response = response.status(&value[..]),
            _ => response = response.header(name, value),
        }
    }
    response.body(body.into()).unwrap()
}
