//! What an HTTP call makes of its response.

use serde_json::json;

use super::calls::call;
use super::stand_in::StandIn;
use super::*;

const JSON: (&str, &str) = ("content-type", "application/json");

async fn fetch_reply(headers: &[(&str, &str)], body: &[u8]) -> Result<Value, Value> {
    let server = StandIn::start().await;
    let with = format!("method: get, endpoint: '{}'", server.format_reply_url(headers, body));
    Desk::new().outcome(&call(&with), json!(null)).await
}

#[tokio::test]
async fn a_compressed_response_is_decompressed_or_rejected_by_name() {
    let gzip = &b"\x1f\x8b\x08\x00\x00\x00\x00\x00\x02\x03\x8b\x36\x8e\x05\x00\x3a\x50\x19\x7e\x03\x00\x00\x00"[..];
    for (encoding, body) in [
        ("gzip", gzip),
        ("deflate", b"\x78\x9c\x8b\x36\x8e\x05\x00\x01\xd7\x00\xec"),
        ("br", b"\x0b\x01\x80[3]\x03"),
        ("identity", b"[3]"),
    ] {
        assert_eq!(fetch_reply(&[JSON, ("content-encoding", encoding)], body).await, Ok(json!([3])), "{encoding}");
    }
    assert_eq!(fetch_reply(&[JSON, ("content-encoding", "gzip")], b"").await, Ok(json!(null)));
    assert_fault(fetch_reply(&[JSON, ("content-encoding", "gzip")], &gzip[..14]).await, "communication", 500, "decod");
    let unsupported = fetch_reply(&[("content-encoding", "compress")], b"x").await;
    assert_fault(unsupported, "communication", 500, r#"`Content-Encoding` "compress""#);
}

#[tokio::test]
async fn a_response_is_decoded_by_its_declared_type_and_charset() {
    for (content_type, body, expected) in [
        ("application/json;charset=ISO-8859-15", &b"[\"\xa4\"]"[..], json!(["€"])),
        ("application/json", b"\xff\xfe[\x003\x00]\0", json!([3])),
        ("application/x-amz-json-1.1", b"[3]", json!([3])),
        ("text/x-json", b"[3]", json!([3])),
        ("application/x-ndjson", b"1\n2\n", json!("1\n2\n")),
        ("application/javascript", b"f()", json!("f()")),
    ] {
        assert_eq!(fetch_reply(&[("content-type", content_type)], body).await, Ok(expected), "{content_type}");
    }
    for (content_type, expected) in [("text/plain", "not valid UTF-8"), ("text/plain; charset=cp500", "\"cp500\"")] {
        assert_fault(fetch_reply(&[("content-type", content_type)], b"\xfc").await, "communication", 500, expected);
    }
}

#[tokio::test]
async fn a_retry_waits_for_as_long_as_retry_after_asks() {
    let (directory, server) = (Desk::new(), StandIn::start().await);
    let format_flow = |headers: &[(&str, &str)], limit: &str| {
        let url = server.format_reply_url(&[&[("status", "429")], headers].concat(), b"");
        let task = format!("call: http, with: {{method: get, endpoint: '{url}'}}");
        format!("do: [a: {{try: [t: {{{task}}}], catch: {{retry: {{delay: PT0S, limit: {{{limit}}}}}}}}}]")
    };
    let dates = [("date", "Sun, 06 Nov 1994 08:00:00 GMT"), ("retry-after", "Sun, 06 Nov 1994 10:00:00 GMT")];
    for (id, headers) in [("seconds", &[("retry-after", "7200")][..]), ("date", &dates)] {
        directory.flow("flow", &format_flow(headers, ""));
        directory.write("log", "");
        let _run = directory.background(&format!("run flows/flow.yaml --id {id}"));
        directory.logs("tries again in 2h").await;
    }
    let error = directory.outcome(&format_flow(&dates, "duration: PT1H"), json!(null)).await.unwrap_err();
    assert_eq!((&error["status"], &error["retryAfter"], server.seen("").len()), (&json!(429), &json!(7200), 3));
    let unix_time = directory.outcome(&format_flow(&[("retry-after", "1800000000")], ""), json!(null)).await;
    assert_fault(unix_time, "communication", 429, "429");
}
