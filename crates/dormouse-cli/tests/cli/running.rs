//! `start`, `signal`, `wait`, `show` and `history`.

use dormouse::postgres::sqlx::{self, AssertSqlSafe, Connection, PgConnection};
use dormouse::{Status, Timestamp};
use serde_json::{Value, json};

use crate::run::assert_has;
use crate::shop::{ORDER, Shop};

#[tokio::test(flavor = "multi_thread")]
async fn json_keeps_every_digit_and_comes_back_on_one_line() {
    let shop = Shop::open().await;
    let spaced = "{\r\n\t\"big\": 123456789012345678901234567890,\n  \"cents\": 1.10, \"nul\": \"a\\u0000 b\"\n}";
    let exact = r#"{"big":123456789012345678901234567890,"cents":1.10,"nul":"a\u0000 b"}"#;
    let id = shop.run("start echo --input").arg(spaced).lines().await.remove(0);

    assert_eq!(shop.run("wait").arg(&id).lines().await, [exact]);
    let shown = shop.run("show --json").arg(&id).lines().await;
    assert_eq!(shown.len(), 1);
    assert_has(&shown[0], &format!(r#""input":{exact},"output":{exact}"#));

    shop.run("start review --id r").ok().await;
    shop.run("signal r approval --data-file -").stdin(spaced).ok().await;
    shop.run("wait r").ok().await;
    assert_has(&shop.run("history r --json").ok().await, &format!("\"data\":{exact}}}\n"));
}

#[tokio::test(flavor = "multi_thread")]
async fn an_input_file_may_come_from_windows() {
    let shop = Shop::open().await;
    let text = "\u{feff}\r\n{\r\n  \"name\": \"Zoë\"\r\n}\r\n\r\n";
    let utf16 = Vec::from_iter(text.encode_utf16().flat_map(u16::to_le_bytes));
    for (id, bytes) in [("utf8", text.as_bytes()), ("utf16", &utf16)] {
        shop.run("start echo --id").arg(id).arg("--input-file").arg(shop.file(id, bytes)).ok().await;
        assert_eq!(shop.run("wait").arg(id).json().await, json!({"name": "Zoë"}));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn an_instance_starts_with_no_host_and_says_that_it_needs_one() {
    let shop = Shop::closed().await;
    let start = shop.run("start order --id o --input -1 --attr zip=01234 --attr total=9.5 --attr vip=true");
    assert_eq!(start.arg("--attr=due=2027-01-02").arg("--attr=code=\"7\"").json().await, json!({"id": "o"}));

    let shown = shop.run("show o").json().await;
    let attributes =
        json!({"zip": "01234", "total": 9.5, "vip": true, "due": "2027-01-02T00:00:00.000000Z", "code": "7"});
    let expected = json!({"id": "o", "workflow": "order", "version": 1, "status": "executing", "input": -1,
        "attributes": attributes, "output": null, "error": null, "reason": null, "holder": null});
    for (key, value) in expected.as_object().unwrap() {
        assert_eq!(shown.get(key), Some(value), "{key}");
    }
    for key in ["created_at", "updated_at"] {
        let time = shown[key].as_str().unwrap();
        assert!(time.parse::<Timestamp>().is_ok() && time.contains('.'), "{time}");
    }
    assert_has(shown["why"].as_str().unwrap(), "no running host offers workflow `order`");
    shop.run("wait o --timeout 50ms").fails(3, "no running host offers workflow `order`").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn an_id_that_exists_is_refused_and_keeps_its_input() {
    let shop = Shop::closed().await;
    shop.run("start echo --id e --input 1").ok().await;
    shop.run("start echo --id e --input 2").fails(1, "already exists").await;
    assert_eq!(shop.run("show e").json().await["input"], 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_signal_with_a_key_is_delivered_once() {
    let shop = Shop::closed().await;
    shop.run("start review --id r").ok().await;
    for key in ["a", "a", "b"] {
        assert_eq!(shop.run("signal r approval --key").arg(key).json().await, json!({"id": "r", "signal": "approval"}));
    }
    assert_eq!(shop.run("show r").json().await["unread_signals"], 2);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_failure_is_told_by_wait_show_and_history() {
    let shop = Shop::open().await;
    shop.run("start refuse --id f --input \"sold-out\"").ok().await;
    shop.run("wait f").fails(1, "instance `f` failed: sold-out").await;
    shop.run("signal f approval").fails(1, "has already ended").await;

    assert_eq!(
        shop.run("show f").json().await["error"],
        json!({"message": "sold-out", "step": null, "data": "sold-out"})
    );
    let history = shop.run("history f").json_lines().await;
    let told = |entry: &Value| ["kind", "name", "event"].map(|key| entry[key].as_str().unwrap()).join(" ");
    assert_eq!(Vec::from_iter(history.iter().map(told)), ["workflow refuse started", "workflow refuse failed"]);
    assert!(history[0]["at"].as_str() <= history[1]["at"].as_str());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_timeout_of_zero_still_gives_the_output_of_an_instance_that_has_ended() {
    let shop = Shop::open().await;
    shop.run("start echo --id e --input 7").ok().await;
    shop.until(1, Status::Succeeded).await;
    assert_eq!(shop.run("wait e --timeout 0s").ok().await, "7\n");
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL; run scripts/test"]
async fn a_wait_gives_up_on_a_store_that_does_not_answer() {
    let database = std::env::var("DORMOUSE_TEST_POSTGRES_URL").expect("DORMOUSE_TEST_POSTGRES_URL is set");
    let schema = format!("test_{}", uuid::Uuid::now_v7().simple());
    let url = format!("{database}{}schema={schema}", if database.contains('?') { '&' } else { '?' });
    let mut shop = Shop::open_at(Some(url)).await;
    shop.stop_host().await;
    shop.take_orders(1).await;
    shop.store.close().await;
    let mut connection = PgConnection::connect(&database).await.unwrap();
    let mut execute = async |sql: String| sqlx::raw_sql(AssertSqlSafe(sql)).execute(&mut connection).await.unwrap();
    execute(format!("BEGIN; LOCK TABLE {schema}.instances")).await;
    shop.run("wait order-1 --timeout 50ms").fails(3, "after 50ms: the store does not answer").await;
    execute(format!("DROP SCHEMA {schema} CASCADE; COMMIT")).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn input_of_the_wrong_type_is_named_and_kept() {
    let shop = Shop::open().await;
    shop.run("start order --id o --input \"ten\"").ok().await;
    shop.run("wait o").fails(1, "the input is not the `u32` that workflow `order` takes").await;
    assert_eq!(shop.run("show o").json().await["input"], "ten");
}

#[tokio::test(flavor = "multi_thread")]
async fn nothing_in_a_history_is_older_than_the_start() {
    let shop = Shop::open().await;
    shop.mend_gateway();
    shop.host.as_ref().unwrap().client().start(ORDER, "o", 1).await.unwrap().result().await.unwrap();
    let history = shop.run("history o").json_lines().await;
    assert_eq!(history.len(), 6);
    assert!(history.is_sorted_by_key(|entry| entry["at"].as_str()), "{history:#?}");
}
