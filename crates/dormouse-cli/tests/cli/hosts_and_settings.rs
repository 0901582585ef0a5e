//! `hosts`, `errors`, `retention`, `completions` and the help.

use dormouse::store::{AttemptError, CommandKind, Registration};
use dormouse::{StoreOptions, secs};
use serde_json::json;

use crate::run::{Printed, assert_has, dormouse};
use crate::shop::Shop;

#[tokio::test(flavor = "multi_thread")]
async fn hosts_lists_the_live_ones_and_warns_of_those_that_fail_to_start() {
    let mut shop = Shop::open().await;
    let host = shop.run("hosts").json().await;
    let told = json!(["machine", "pid", "workflows", "generic"].map(|key| &host[key]));
    let workflows = ["echo", "order", "parent", "refuse", "review"];
    assert_eq!(told, json!([StoreOptions::default().machine, std::process::id(), workflows, false]));
    assert_has(&shop.run("hosts").ok().await, "echo, order, parent v2, refuse, review");

    shop.stop_host().await;
    let mut generic = Registration::new(Vec::new(), |_| {});
    generic.activation = Some("process".into());
    let _owner = shop.store.instances().register(generic).await.unwrap();
    let problem = Some("no such file".into());
    shop.store.instances().report_activation("default".into(), "shop".into(), problem).await.unwrap();

    let Printed { stdout, stderr } = shop.run("hosts --json").exits(0).await;
    assert_eq!(stdout.parse::<serde_json::Value>().unwrap()["generic"], true);
    assert_has(&stderr, "application `default/shop` fails to start");
    assert_eq!(shop.run("hosts --problems").json().await["message"], "no such file");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_locked_command_shows_in_the_queue_and_a_failed_one_in_the_error_log() {
    let shop = Shop::closed().await;
    shop.take_orders(1).await;
    shop.run("suspend order-1 --no-wait").ok().await;
    let mut options = StoreOptions::default();
    options.command_attempts = 1;
    let dispatcher = dormouse::open_with(&shop.url, options).await.unwrap();
    let fetched = dispatcher.control().fetch(&[]).await.unwrap().remove(0);
    assert_eq!(fetched.command.kind, CommandKind::Suspend);
    assert_eq!(shop.run("queue").json().await["locked"], true);
    shop.run("terminate order-1").fails(1, "is still being carried out").await;

    dispatcher.control().report(fetched.lock, Err(AttemptError::new("timeout", "no answer"))).await.unwrap();
    let mut entry = shop.run("errors").json().await;
    assert!(entry["last_attempt_at"].take().is_string());
    let expected = json!({"instance": "order-1", "command": "suspend", "code": "timeout", "message": "no answer",
        "last_attempt_at": null, "machine": StoreOptions::default().machine, "attempts": 1});
    assert_eq!(entry, expected);
    assert_has(&shop.run("errors").ok().await, "no answer");
}

#[tokio::test(flavor = "multi_thread")]
async fn retention_is_set_on_the_store() {
    let shop = Shop::closed().await;
    assert_eq!(shop.run("retention").ok().await, "completed instances are kept for ever\n");
    assert_eq!(
        shop.run("retention 36h").ok().await,
        "completed instances are kept for 1d 12h; that deletes 0 instances now\n"
    );
    shop.run("retention 0s").fails(2, "write `off`").await;
    assert_eq!(shop.store.instances().retention().await.unwrap(), Some(secs(36 * 3600)));
    assert_eq!(shop.run("retention OFF").json().await, json!({"seconds": null}));
    assert_eq!(shop.store.instances().retention().await.unwrap(), None);
}

#[tokio::test]
async fn completions_need_no_store_and_know_the_statuses() {
    for shell in ["bash", "zsh", "fish"] {
        assert_has(&dormouse("completions").arg(shell).ok().await, "completed");
    }
}

#[tokio::test]
async fn every_command_has_examples_and_a_place_in_the_manual() {
    let manual = std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/cli.md")).unwrap();
    let help = dormouse("--help").lines().await;
    let listed = help.iter().skip_while(|line| *line != "Commands:").skip(1).take_while(|line| !line.is_empty());
    let names = listed.filter(|line| !line.starts_with("   ")).filter_map(|line| line.split_whitespace().next());
    let names = Vec::from_iter(names.filter(|name| *name != "help"));
    assert!(names.contains(&"resume"), "{names:?}");
    for name in names {
        let help = dormouse(name).arg("--help").ok().await;
        assert_has(help.split_once("Examples:").unwrap().1, &format!("dormouse {name}"));
        assert_has(&manual, &format!("`{name}"));
        let options = help.split_whitespace().filter(|word| word.starts_with("--"));
        options.for_each(|option| assert_has(&manual, option.trim_end_matches(|end: char| !end.is_alphabetic())));
    }
}
