//! HTTP and OpenAPI calls, and secrets.

use serde_json::json;

use super::stand_in::StandIn;
use super::*;

pub(super) fn call(with: &str) -> String {
    format!("do: [c: {{call: http, with: {{{with}}}}}]")
}

#[tokio::test]
async fn data_stays_data_in_a_uri_a_query_a_header_and_a_body() {
    let (desk, StandIn { url, .. }) = (Desk::new(), StandIn::start().await);
    let post = call(&format!(
        "method: post, endpoint: '{url}/pets/{{name}}?a={{name}}', query: {{b: ['${{ .name }}', 2]}}, \
         headers: {{X-Name: '${{ .name }}'}}, body: '${{ . }}'"
    ));
    let echo = desk.outcome(&post, json!({"name": "../a b&c#"})).await.unwrap();
    let encoded = "..%2Fa%20b%26c%23";
    assert_eq!(echo["uri"], format!("/pets/{encoded}?a={encoded}&b={encoded}&b=2"));
    assert_eq!((&echo["headers"]["x-name"], &echo["body"]), (&json!("../a b&c#"), &json!(r#"{"name":"../a b&c#"}"#)));
    for (name, cause) in
        [(json!(".."), "URI's path"), (json!([1]), "is a list"), (json!("a\r\nX-Evil: 1"), "line break")]
    {
        assert_fault(desk.outcome(&post, json!({"name": name})).await, "expression", 400, cause);
    }
    let form = format!(
        "method: put, endpoint: '{url}', headers: {{Content-Type: application/x-www-form-urlencoded}}, body: {{a: b&c}}"
    );
    assert_eq!(desk.outcome(&call(&form), json!(null)).await.unwrap()["body"], "a=b%26c");
}

#[tokio::test]
async fn a_response_is_read_by_its_type_and_within_bounds() {
    let (desk, StandIn { url, .. }) = (Desk::new(), StandIn::start().await);
    let get = async |path, more| {
        desk.outcome(&call(&format!("method: get, endpoint: '{url}/{path}', {more}")), json!(null)).await
    };
    assert_eq!(get("plain", "").await, Ok(json!("just text")));
    assert_eq!(get("plain", "output: raw").await, Ok(json!("anVzdCB0ZXh0")));
    assert_eq!([get("latin", "").await, get("marked", "").await], [Ok(json!("Müller")), Ok(json!("name"))]);
    assert_eq!(get("binary", "").await, Ok(json!("AP8=")));
    let whole = get("empty", "output: response").await.unwrap();
    assert_eq!(
        [&whole["statusCode"], &whole["content"], &whole["request"]["method"]],
        [&json!(204), &json!(null), &json!("GET")]
    );
    assert_fault(get("refuse", "").await, "communication", 403, "/refuse answered 403 Forbidden");
    assert_fault(get("endless", "").await, "communication", 500, "larger than the limit");
    assert_fault(get("redirect", "redirect: true").await, "communication", 500, "redirected more than 10 times");
    let late = format!(
        "do: [c: {{call: http, with: {{method: get, endpoint: '{url}/hang-once'}}, timeout: {{after: PT0.2S}}}}]"
    );
    assert_fault(desk.outcome(&late, json!(null)).await, "timeout", 408, "200ms");
    // The stand-in speaks no TLS.
    let secure = call(&format!("method: get, endpoint: '{}'", url.replace("http", "https")));
    assert_fault(desk.outcome(&secure, json!(null)).await, "communication", 500, "failed");
}

#[tokio::test]
async fn an_unsafe_request_has_one_key_for_all_its_retries_and_one_connection_serves_all() {
    let (desk, service) = (Desk::new(), StandIn::start().await);
    let body = format!(
        "do:
  - twice:
      for: {{in: [1, 2]}}
      do:
        - t:
            try:
              - inner: {{for: {{in: [1]}}, do: [post: {{call: http, with: {{method: post, endpoint: '{0}/reports'}}}}]}}
            catch: {{retry: {{delay: PT0S}}}}
  - get: {{call: http, with: {{method: get, endpoint: '{0}'}}}}
  - own: {{call: http, with: {{method: delete, endpoint: '{0}', headers: {{idempotency-key: mine}}}}}}",
        service.url
    );
    desk.outcome(&body, json!(null)).await.unwrap();
    let [first, second, third, next, get, own] = &service.seen("/headers/idempotency-key")[..] else { panic!() };
    assert!(first.is_string() && first == second && first == third && next.is_string() && first != next);
    assert_eq!(service.seen("/headers/content-length")[3..5], [json!("0"), json!(null)]);
    assert_eq!((get, own), (&json!(null), &json!("mine")));
    assert!(service.seen("/port").windows(2).all(|pair| pair[0] == pair[1]));
}

#[tokio::test]
async fn a_redirect_is_followed_only_when_asked_and_takes_no_credentials_elsewhere() {
    let (desk, here, there) = (Desk::new(), StandIn::start().await, StandIn::start().await);
    let get = async |target: &str, redirects| {
        let endpoint = format!(
            "{{uri: '{}/redirect?{target}', authentication: {{basic: {{username: a, password: b}}}}}}",
            here.url
        );
        desk.outcome(
            &call(&format!("method: get, endpoint: {endpoint}, headers: {{X-Key: k}}, redirect: {redirects}")),
            json!(null),
        )
        .await
    };
    assert_fault(get(&there.url, false).await, "communication", 307, "redirect: true");
    assert_eq!(there.seen("").len(), 0);
    let credentials = |echo: Value| json!([echo["headers"]["authorization"], echo["headers"]["x-key"]]);
    assert_eq!(get("/same", true).await.map(credentials), Ok(json!(["Basic YTpi", "k"])));
    assert_eq!(get(&there.url, true).await.map(credentials), Ok(json!([null, null])));
}

#[tokio::test]
async fn a_secret_is_sent_but_never_stored_or_shown() {
    const VARIABLES: [(&str, &str); 4] = [
        ("DORMOUSE_SECRET_API_KEY", "s3cr3t/token-of-22-len"),
        (
            "DORMOUSE_SECRET_LOGIN",
            r#"{"username": "ann", "password": "s3cr3t-word-of-21-len", "pin": 1357901357901357, "port": 12}"#,
        ),
        ("DORMOUSE_SECRET_PAIR", "bo:s3cr3t-pair-of-21-len\r\n"),
        ("DORMOUSE_SECRET_UNDECLARED", "s3cr3t-other"),
    ];
    let (desk, service) = (Desk::new(), StandIn::start().await);
    let run = async |task: &str| {
        let body = format!("use: {{secrets: [api-key, login, pair, unset]}}\ndo: [t: {{{task}}}]")
            .replace("URL", &service.url);
        desk.outcome_with(&body, json!(null), &VARIABLES).await
    };
    let get = |path, authentication| {
        format!(
            "call: http, with: {{method: get, output: response, endpoint: {{uri: 'URL/{path}', authentication: {authentication}}}}}"
        )
    };
    let echo = run(&get("", "{bearer: {use: api-key}}")).await.unwrap();
    assert_eq!(
        [&echo["content"]["headers"]["authorization"], &echo["request"]["headers"]["authorization"]],
        ["Bearer ***", "***"]
    );
    assert_fault(run(&get("refuse", "{basic: {use: login}}")).await, "communication", 403, "Basic ***");
    assert_eq!(
        service.seen("/headers/authorization"),
        ["Bearer s3cr3t/token-of-22-len", "Basic YW5uOnMzY3IzdC13b3JkLW9mLTIxLWxlbg=="]
    );
    assert_fault(run(&get("escape", "{bearer: {use: api-key}}")).await, "communication", 403, "Bearer ***");
    run(&get("", "{basic: {use: pair}}")).await.unwrap();
    assert_eq!(service.seen("/headers/authorization")[3], "Basic Ym86czNjcjN0LXBhaXItb2YtMjEtbGVu");
    assert_fault(
        run(&get("", "{bearer: {token: '${ $secrets.unset }'}}")).await,
        "authorization",
        403,
        "DORMOUSE_SECRET_UNSET",
    );

    let shell = |command| {
        format!(
            "run: {{shell: {{command: '{command}', stdin: $secrets.login.password, environment: {{KEY: '${{ $secrets[\"api-key\"] }}'}}}}}}"
        )
    };
    assert_eq!(
        run(&shell("cat; echo \" $KEY ${#KEY} $DORMOUSE_SECRET_UNDECLARED\"")).await,
        Ok(json!("*** *** 22 \n"))
    );
    assert_eq!(run(&shell(r#"printf %s "$KEY" 1357901357901357 | sed "s,/,\\\\/,""#)).await, Ok(json!("******")));
    assert_fault(run(&shell("echo $KEY >&2; exit 1")).await, "runtime", 500, "code 1: ***");
    let broken = "run: {shell: {command: cat, stdin: '${ $secrets.login.password[1:] | error }'}}";
    assert_fault(run(broken).await, "expression", 400, "left out");
    for name in ["log", "store.db", "store.db-wal"] {
        let bytes = std::fs::read(desk.path(name)).unwrap_or_default();
        assert!(!String::from_utf8_lossy(&bytes).contains("3cr3t"), "a secret is in {name}");
    }
}

#[tokio::test]
async fn an_openapi_operation_puts_each_parameter_in_its_place() {
    let (desk, service) = (Desk::new(), StandIn::start().await);
    let document = "
openapi: 3.0.0
servers: [{url: 'URL/{base}', variables: {base: {default: v1}}}]
components: {parameters: {id: {name: id, in: path, required: true}}}
paths:
  /pets/{id}:
    parameters: [$ref: '#/components/parameters/id']
    put:
      operationId: rename
      parameters: [{name: tag, in: query}, {name: X-Why, in: header}]
      requestBody: {content: {application/json: {}}}";
    desk.write("pets.yaml", &document.replace("URL", &service.url));
    let call = async |document: &str, operation, parameters| {
        let with =
            format!("document: {{endpoint: '{document}'}}, operationId: {operation}, parameters: {{{parameters}}}");
        desk.outcome(&format!("do: [c: {{call: openapi, with: {{{with}}}}}]"), json!("a/b")).await
    };
    let echo = call("../pets.yaml", "rename", "id: '${ . }', tag: [x, y], X-Why: fun, name: Pip").await.unwrap();
    let parts = [&echo["method"], &echo["uri"], &echo["headers"]["x-why"], &echo["body"]];
    assert_eq!(parts, ["PUT", "/v1/pets/a%2Fb?tag=x&tag=y", "fun", r#"{"name":"Pip"}"#]);
    assert_fault(call("../pets.yaml", "rename", "").await, "validation", 400, "needs the parameter `id`");
    assert_fault(call("../pets.yaml", "renme", "").await, "configuration", 400, "did you mean `rename`?");
    let swagger = format!("{}/swagger.json", service.url);
    assert_eq!(call(&swagger, "find", "tag: [x, y]").await.unwrap()["uri"], "/v2/pets?tag=x%2Cy");
    assert_fault(call(&swagger, "find", "tags: x").await, "validation", 400, "no parameter `tags`");
}

#[tokio::test]
async fn a_schema_can_be_a_document_of_its_own() {
    let desk = Desk::new();
    desk.write("count.json", r#"{"type": "integer"}"#);
    let body = "input: {schema: {resource: {endpoint: ../count.json}}}\ndo: []";
    assert_eq!(desk.outcome(body, json!(1)).await, Ok(json!(1)));
    assert_fault(desk.outcome(body, json!("one")).await, "validation", 400, "integer");
}
