//! `suspend`, `resume`, `cancel`, `terminate` and `delete`.

use std::time::Instant;

use dormouse::client::{Action, Effect};
use dormouse::store::CommandKind;
use dormouse::{Filter, Status, StoreOptions, millis};
use dormouse_forms::bulk::Selection;
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};

use crate::run::{Printed, assert_has};
use crate::shop::{PARENT, REVIEW, Shop};

#[tokio::test(flavor = "multi_thread")]
async fn a_command_needs_no_host_and_is_in_the_history_with_its_sender() {
    let shop = Shop::closed().await;
    shop.take_orders(1).await;
    let report = shop.run("suspend order-1 --reason audit").json().await;
    assert_eq!(
        report,
        json!({"command": "suspend", "done": 1, "unchanged": 0, "skipped": 0, "queued": 0, "refused": 0, "causes": {}})
    );

    let shown = shop.run("show order-1").json().await;
    assert_eq!((&shown["status"], &shown["reason"]), (&json!("suspended"), &json!("audit")));
    let history = shop.run("history order-1").json_lines().await;
    let command = history.iter().find(|entry| entry["kind"] == "command").unwrap();
    let sender = format!("{}@{}", whoami::username().unwrap(), StoreOptions::default().machine);
    assert_eq!((&command["name"], &command["detail"]), (&json!("suspend"), &json!(format!("by {sender}: audit"))));
}

#[tokio::test(flavor = "multi_thread")]
async fn terminate_reaches_children_with_no_host() {
    let mut shop = Shop::open().await;
    shop.client.start(PARENT, "parent", ()).await.unwrap();
    shop.until(2, Status::Idle).await;
    shop.stop_host().await;
    assert_eq!(shop.run("terminate parent").ok().await, "terminated parent\n");
    assert_eq!(shop.count(Status::Terminated).await, 2);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_bulk_command_goes_on_past_refusals_and_sums_them_up() {
    let shop = Shop::closed().await;
    shop.take_orders(4).await;
    shop.client.terminate("order-2").await.unwrap();

    let Printed { stdout, stderr } = shop.run("suspend order-1 order-2 nobody order-3 order-1").exits(1).await;
    assert_eq!(stdout, "suspended 2 instances\n");
    assert_has(&stderr, "`order-2` has already ended: it is terminated, and can only be read or deleted");
    assert_has(&stderr, "no instance has the id `nobody`");
    assert_has(&stderr, "2 of 4 instances refused: 1 not found, 1 already ended");
    assert_eq!(shop.count(Status::Suspended).await, 2);

    let report: Value = shop.run("resume --workflow order --yes --json").exits(1).await.stdout.parse().unwrap();
    assert_eq!(
        report,
        json!({"command": "resume", "done": 2, "unchanged": 1, "skipped": 0, "queued": 0, "refused": 1, "causes": {"completed": 1}})
    );
    shop.run("cancel order-2").fails(1, "has already ended").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn nothing_changes_without_yes_or_in_a_dry_run() {
    let shop = Shop::closed().await;
    shop.take_orders(3).await;
    shop.client.terminate("order-2").await.unwrap();
    let before = shop.run("list").json_lines().await;

    shop.run("delete --workflow order").fails(2, "the filters match 3 instances; add --yes").await;
    shop.run("delete --yes").fails(2, "name the instances").await;
    shop.run("delete order-1 --status idle --yes").fails(2, "not both").await;
    shop.run("delete --yes --error").arg("").fails(2, "--error").await;
    let Printed { stdout, stderr } = shop.run("delete --attr total=2 --dry-run --yes").exits(0).await;
    assert_eq!((stdout.as_str(), stderr.as_str()), ("order-2\n", "would delete 1 instance; nothing was changed\n"));
    let Printed { stdout, stderr } = shop.run("cancel nobody order-2 order-3 --dry-run").exits(1).await;
    assert_eq!(stdout, "order-3\n");
    assert_has(&stderr, "1 not found, 1 already ended");

    assert_eq!(shop.run("list").json_lines().await, before);
    assert_eq!(shop.run("queue").ok().await, "");
}

#[tokio::test(flavor = "multi_thread")]
async fn ids_on_stdin_may_come_from_windows() {
    let shop = Shop::closed().await;
    shop.take_orders(4).await;
    let text = "\u{feff}order-1\r\n\r\n  order-2 \t\r\n\"order-3\"\rorder-1\n\u{feff}order-4";
    assert_eq!(shop.run("suspend -").stdin(text).ok().await, "suspended 4 instances\n");
    let utf16 = Vec::from_iter(text.encode_utf16().flat_map(u16::to_le_bytes));
    assert_eq!(shop.run("delete -").stdin(utf16).ok().await, "deleted 4 instances\n");
    assert_eq!(shop.run("delete -").ok().await, "deleted 0 instances\n");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_bad_line_on_stdin_is_named_and_nothing_is_done() {
    let shop = Shop::closed().await;
    shop.take_orders(1).await;
    for bad in [&b"caf\xe9"[..], b"a\tb", b"\"open", &[b'x'; 257], &[b'x'; 1 << 20]] {
        shop.run("delete -").stdin([b"order-1\r\n\r\n", bad].concat()).fails(2, "line 3 of stdin").await;
    }
    assert_eq!(shop.count(Status::Executing).await, 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn any_id_survives_the_pipe_from_list() {
    let shop = Shop::closed().await;
    for id in ["-", " padded ", "\"quoted\"", "two words", "back\\slash", "rtl\u{202e}", "\u{feff}marked"] {
        shop.client.start(REVIEW, id, ()).await.unwrap();
    }
    assert_eq!(shop.run("delete -").stdin(shop.run("list --ids").ok().await).ok().await, "deleted 7 instances\n");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_command_that_is_only_queued_waits_for_a_host() {
    let mut shop = Shop::closed().await;
    for id in ["first", "second"] {
        shop.client.start(REVIEW, id, ()).await.unwrap();
        assert_eq!(shop.run("suspend --no-wait").arg(id).ok().await, format!("queued suspend for {id}\n"));
    }
    let queue = shop.run("queue").json_lines().await;
    let told = |queued: &Value| json!(["instance", "command", "attempts", "locked"].map(|key| &queued[key]));
    let expected = [json!(["first", "suspend", 0, false]), json!(["second", "suspend", 0, false])];
    assert_eq!(Vec::from_iter(queue.iter().map(told)), expected);

    shop.start_host().await;
    shop.until(2, Status::Suspended).await;
    assert_eq!(shop.run("queue").ok().await, "");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_rate_spaces_the_commands_out() {
    let shop = Shop::closed().await;
    shop.take_orders(6).await;
    let began = Instant::now();
    assert_eq!(shop.run("suspend --workflow order --yes --rate 5/s").ok().await, "suspended 6 instances\n");
    assert!(began.elapsed() >= millis(1000));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_bulk_command_skips_instances_that_changed_after_they_were_listed() {
    let terminate = Action::Command(CommandKind::Terminate.into());
    for (action, rate) in [(Action::Delete, None), (terminate.clone(), None), (terminate, "1000/s".parse().ok())] {
        let shop = Shop::closed().await;
        for id in ["unchanged", "resumed", "deleted", "replaced"] {
            shop.client.start(REVIEW, id, ()).await.unwrap();
        }
        shop.run("suspend --workflow review --yes").ok().await;
        let selection = Selection::Filter(Filter::default().status([Status::Suspended]).into(), None);
        let targets: Vec<_> = selection.targets(&shop.client, rate).try_collect().await.unwrap();

        shop.client.resume("resumed").await.unwrap();
        shop.client.delete("deleted").await.unwrap();
        shop.client.delete("replaced").await.unwrap();
        shop.client.start(REVIEW, "replaced", ()).await.unwrap();
        shop.client.suspend("replaced").await.unwrap();
        let (targets, mut effects) = (stream::iter(targets).map(Ok), Vec::new());
        selection.apply_action(&shop.client, &action, targets, |result| effects.push(result.unwrap())).await.unwrap();
        effects.sort_by_key(Option::is_some);
        assert_eq!(effects, [None, None, None, Some(Effect::Done)]);
        assert_eq!(shop.run("list --status executing,suspended --ids").lines().await, ["replaced", "resumed"]);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_queued_bulk_command_skips_an_instance_that_no_longer_matches_when_a_host_applies_it() {
    let mut shop = Shop::open().await;
    for id in ["unchanged", "signalled"] {
        shop.client.start(REVIEW, id, ()).await.unwrap();
    }
    shop.until(2, Status::Idle).await;
    shop.stop_host().await;
    shop.run("terminate --status idle --updated-before 0s --yes --no-wait").ok().await;
    shop.run("signal signalled approval --data true").ok().await;

    shop.start_host().await;
    shop.run("wait unchanged").fails(1, "terminated").await;
    assert_eq!(shop.run("wait signalled").ok().await, "true\n");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_bulk_command_takes_effect_on_a_matching_instance_that_a_host_holds() {
    let shop = Shop::open().await;
    shop.client.start(REVIEW, "held", ()).await.unwrap();
    shop.until(1, Status::Idle).await;
    assert!(shop.client.describe("held").await.unwrap().holder.is_some());
    let stdout = shop.run("suspend --status idle --step approval --updated-before 0s --yes").ok().await;
    assert_eq!(stdout, "suspended 1 instance\n");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_fault_of_the_command_itself_is_told_once() {
    let shop = Shop::closed().await;
    shop.take_orders(3).await;
    let Printed { stderr, .. } =
        shop.run("suspend --workflow order --yes --reason").arg("x".repeat(5000)).exits(2).await;
    assert_eq!(stderr, "error: a command's reason can be at most 4096 bytes; shorten it\n");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_resume_says_when_there_was_nothing_to_do() {
    let shop = Shop::closed().await;
    shop.take_orders(3).await;
    assert_eq!(shop.run("resume order-1").ok().await, "nothing to do: order-1 is not suspended\n");
    shop.client.suspend("order-2").await.unwrap();
    assert_eq!(shop.run("resume --workflow order --dry-run").exits(0).await.stdout, "order-2\n");
    let printed = shop.run("resume --workflow order --yes").ok().await;
    assert_eq!(printed, "resumed 1 instance; nothing to do for 2 not suspended\n");
}
