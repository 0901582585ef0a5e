//! What an HTTP call sends.

use serde_json::json;

use super::calls::call;
use super::stand_in::StandIn;
use super::*;

#[tokio::test]
async fn an_unsafe_request_with_a_missing_value_is_not_sent() {
    let (directory, server) = (Desk::new(), StandIn::start().await);
    let users = format!("{}/users", server.url);
    for (target, input, expected) in [
        (format!("'{users}/{{id}}'"), json!({}), "`{id}` is missing or null"),
        (format!("'{users}/{{id}}'"), json!({"id": ""}), "`{id}` is empty"),
        (format!("'{users}?id={{id}}'"), json!({"id": null}), "`{id}` is missing or null"),
        (format!("'{users}', query: {{id: '${{ .id }}'}}"), json!({}), "parameter `id` is null"),
        (format!("'{users}', query: {{id: '${{ .id }}'}}"), json!({"id": []}), "`id` is an empty list"),
        (format!("'{users}', query: {{id: '${{ .id }}'}}"), json!({"id": [1, null]}), "a list with a null"),
        (format!("'{users}', query: '${{ .filter }}'"), json!({}), "`query` is null"),
    ] {
        let outcome = directory.outcome(&call(&format!("method: delete, endpoint: {target}")), input.clone()).await;
        assert_fault(outcome, "expression", 400, expected);
        directory.outcome(&call(&format!("method: get, endpoint: {target}")), input).await.unwrap();
    }

    let parameters = "parameters: [{name: id, in: path}, {name: tag, in: query}]";
    let paths = format!("{{'/users/{{id}}': {{delete: {{operationId: remove, {parameters}}}}}}}");
    directory.write("api.yaml", &format!("openapi: 3.0.0\nservers: [url: '{}']\npaths: {paths}", server.url));
    let with = "{document: {endpoint: ../api.yaml}, operationId: remove, parameters: '${ . }'}";
    for (input, expected) in [(json!({"id": ""}), "`{id}` is empty"), (json!({"id": 1, "tag": null}), "`tag` is null")]
    {
        let outcome = directory.outcome(&format!("do: [c: {{call: openapi, with: {with}}}]"), input).await;
        assert_fault(outcome, "expression", 400, expected);
    }
    assert_eq!(server.seen("/method"), ["GET"; 7]);
}

#[tokio::test]
async fn a_body_is_sent_in_its_declared_type_and_charset() {
    let (directory, server) = (Desk::new(), StandIn::start().await);
    let post = async |content_type: &str, body: Value| {
        let with = format!("method: post, endpoint: '{}', headers: {{Content-Type: '{content_type}'}}", server.url);
        directory
            .outcome(&call(&format!("{with}, body: '${{ . }}'")), body)
            .await
            .map(|echo| echo["body_bytes"].clone())
    };
    for (content_type, body, expected) in [
        ("text/plain; charset=ISO-8859-1", json!("Müller"), &b"M\xfcller"[..]),
        ("application/json;charset=iso-8859-15", json!(["€"]), b"[\"\xa4\"]"),
        ("application/x-www-form-urlencoded; charset=latin1", json!({"a": "ü"}), b"a=%FC"),
        ("application/x-amz-json-1.1", json!({"a": 1}), br#"{"a":1}"#),
        ("application/x-amz-json-1.1", json!(r#"{"a": 1}"#), br#"{"a": 1}"#),
    ] {
        assert_eq!(post(content_type, body).await, Ok(json!(expected)), "{content_type}");
    }
    for (charset, text) in [("iso-8859-1", "€"), ("us-ascii", "ü"), ("shift_jis", "ü")] {
        assert_fault(post(&format!("text/plain; charset={charset}"), json!(text)).await, "expression", 400, "lacks");
    }
    assert_fault(post("text/plain; charset=utf-16", json!("a")).await, "configuration", 400, "`utf-16`");
}

#[tokio::test]
async fn a_loopback_call_does_not_go_to_the_proxy() {
    let (directory, server, proxy) = (Desk::new(), StandIn::start().await, StandIn::start().await);
    let variables = [("HTTP_PROXY", &*proxy.url), ("http_proxy", &proxy.url), ("NO_PROXY", ""), ("no_proxy", "")];
    let urls = [server.url.clone(), server.url.replace("127.0.0.1", "localhost"), "http://shop.invalid".into()];
    for url in urls {
        let body = call(&format!("method: get, endpoint: '{url}'"));
        directory.outcome_with(&body, json!(null), &variables).await.unwrap();
    }
    assert_eq!((server.seen("").len(), proxy.seen("/uri")), (2, vec![json!("http://shop.invalid/")]));
}
