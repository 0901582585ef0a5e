//! A bad request gets a 4xx that names the field, and changes nothing.

use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;

use super::server::{Ask, Server, TOKEN};
use crate::run::{DEADLINE, assert_has};
use crate::shop::Shop;

#[tokio::test(flavor = "multi_thread")]
async fn each_mistake_refuses_with_its_field_and_cause() {
    let shop = Shop::closed().await;
    shop.take_orders(1).await;
    let server = Server::start(&shop).await;
    let before = server.get("/instances").await;
    let echo = |more: &str| format!(r#"{{"workflow":"echo",{more}}}"#);
    let (long, deep) =
        (format!(r#""id":"{}""#, "x".repeat(257)), format!(r#""input":{}{}"#, "[".repeat(99_999), "]".repeat(99_999)));
    let bodies = [
        ("POST /instances", "".into(), "workflow", "missing"),
        ("POST /instances", "[\"echo\"]".into(), "body", "JSON object"),
        ("POST /instances", "workflow=echo".into(), "body", "JSON object"),
        ("POST /instances", "{\"workflow\":\"echo\"".into(), "body", "EOF"),
        ("POST /instances", echo(r#""id":"a"}{"#), "body", "trailing"),
        ("POST /instances", echo(r#""inptu":1"#), "inptu", "unknown field"),
        ("POST /instances", echo(r#""workflow":"order""#), "workflow", "duplicate"),
        ("POST /instances", echo(r#""id":17"#), "id", "expected a string"),
        ("POST /instances", echo(r#""id":"""#), "id", "empty"),
        ("POST /instances", echo(r#""id":"a\nb""#), "id", "control character"),
        ("POST /instances", echo(&long), "id", "256 bytes"),
        ("POST /instances", echo(r#""version":-1"#), "version", "-1"),
        ("POST /instances", echo(r#""input":NaN"#), "input", "expected value"),
        ("POST /instances", echo(&deep), "input", "100 levels"),
        ("POST /instances", echo(r#""attributes":{"a":[1]}"#), "attributes.a", "is not text"),
        ("POST /instances", echo(r#""attributes":{"a":18446744073709551615}"#), "attributes.a", "give it as text"),
        ("POST /instances?wait=30", echo(r#""id":"a""#), "wait", "its unit"),
        ("POST /instances?wait=1h", echo(r#""id":"a""#), "wait", "at most 10m"),
        ("POST /instances/order-1/signals", r#"{"name":""}"#.into(), "name", "empty"),
        ("POST /instances/order-1/terminate", r#"{"reason":1}"#.into(), "reason", "expected a string"),
        ("POST /bulk", r#"{"command":"delete"}"#.into(), "ids", "name the instances"),
        ("POST /bulk?workflow=", r#"{"command":"delete"}"#.into(), "workflow", "required"),
        (
            "POST /bulk?workflow=order&stauts=failed",
            r#"{"command":"delete"}"#.into(),
            "stauts",
            "did you mean `status`",
        ),
        ("POST /bulk?workflow=order", r#"{"command":"delete","ids":["a"]}"#.into(), "ids", "not both"),
        (
            "POST /bulk?workflow=order",
            format!(r#"{{"command":"suspend","reason":"{}"}}"#, "x".repeat(4097)),
            "reason",
            "4096 bytes",
        ),
        ("POST /bulk?workflow=order", r#"{"command":"delte"}"#.into(), "command", "did you mean `delete`"),
        ("POST /bulk?workflow=order", r#"{"command":"delete","rate":"0/s"}"#.into(), "rate", "above zero"),
        ("POST /instances/order-1/resolve", r#"{"result":null,"fail":"no"}"#.into(), "result", "either"),
        ("POST /instances/order-1/fork", "{}".into(), "from", "missing"),
        ("POST /events", r#"{"name":"paid","key":"k","keep":"soon"}"#.into(), "keep", "not a duration"),
        ("PUT /schedules/echo", r#"{"every":"1h","after":"1h"}"#.into(), "body", "exactly one"),
        ("PUT /schedules/echo", r#"{"cron":"often"}"#.into(), "cron", "often"),
        ("PUT /schedules/echo", r#"{"cron":"0 3 * * *","zone":"Nowhere"}"#.into(), "zone", "Nowhere"),
        ("PUT /schedules/echo", r#"{"every":"1h","zone":"UTC"}"#.into(), "zone", "no effect"),
        ("PUT /schedules/echo", r#"{"every":"1h","overlap":"never"}"#.into(), "overlap", "queue-one"),
        ("PATCH /step-queues/psp", r#"{"concurrency":-1}"#.into(), "concurrency", "`off`"),
        ("POST /bulk", r#"{"command":"delete","ids":["order-1",""]}"#.into(), "ids[1]", "empty"),
        ("PUT /retention", r#"{"period":"0s"}"#.into(), "period", "write `off`"),
    ];
    let queries = [
        ("DELETE /instances/order-1?dry_run=true", "dry_run", "no parameters"),
        ("DELETE /instances/order-1?id=other", "id", "in the path too"),
        ("GET /instances?status=stuck", "status", "terminated, completed"),
        ("GET /instances?workflow=a&workflow=b", "workflow", "twice"),
        ("GET /instances?attr=total", "attr", "total>=100"),
        ("GET /instances?created_after=01/02/2027", "created_after", "ambiguous"),
        ("GET /instances?limit=0", "limit", "1 to 1000"),
        ("GET /instances?limit=99999999999999999999", "limit", "1 to 1000"),
        ("GET /instances?cursor=here", "cursor", "the last page"),
        ("GET /errors?cursor=-1", "cursor", "the last page"),
        ("GET /count?group_by=colour", "group_by", "use one of"),
        ("GET /instances/%FF", "path", "UTF-8"),
    ];
    for (line, body, field, words) in
        bodies.into_iter().chain(queries.map(|(line, field, words)| (line, "".into(), field, words)))
    {
        assert_eq!(server.api(line).body(body).refuses(400, words).await["field"], field, "{line}");
    }
    server.api("POST /instances").body(b"{\"workflow\":\"\xff\"}".to_vec()).refuses(400, "UTF-8").await;
    server.api("POST /instances").header("content-encoding", "gzip").body("x").refuses(415, "uncompressed").await;
    server.api("POST /instances").body(r#"{"workflow":"ordr"}"#).refuses(422, "did you mean `order`").await;
    for line in [
        "GET /instances/x",
        "GET /instances/x/history",
        "GET /instances/x/events",
        "GET /instances/x/result",
        "POST /instances/x/resume",
    ] {
        server.api(line).refuses(404, "no instance has the id").await;
    }
    let tests = |count| format!("GET /instances?{}", "attr=total>0&".repeat(count));
    server.api(&tests(128)).gives(200).await;
    server.api(&tests(2000)).refuses(400, "at most 128").await;
    server.api("GET /nothing").refuses(404, "openapi.json").await;
    assert_has(server.api("PUT /instances").gives(405).await.header("allow"), "POST");
    server.api("PUT /instances").refuses(405, "does not take PUT").await;
    assert_eq!(server.get("/instances").await, before);

    server.api("POST /instances").body("\u{feff}{\r\n\"workflow\": \"echo\"\r\n}\r\n").gives(201).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_body_that_is_too_large_refuses_before_it_has_ended() {
    let shop = Shop::closed().await;
    let server = Server::start(&shop).await;
    let chunk = format!("{:x}\r\n{}\r\n", 17 << 20, " ".repeat(17 << 20));
    for (framing, sent) in [("Content-Length: 99999999999", ""), ("Transfer-Encoding: chunked", &chunk)] {
        let mut stream = TcpStream::connect(server.url.trim_start_matches("http://")).await.unwrap();
        let head =
            format!("POST /api/v1/instances HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {TOKEN}\r\n{framing}");
        stream.write_all(format!("{head}\r\n\r\n{sent}").as_bytes()).await.unwrap();
        let line = tokio::time::timeout(DEADLINE, BufReader::new(stream).lines().next_line()).await;
        assert_has(&line.unwrap().unwrap().unwrap(), " 413 ");
    }
}
