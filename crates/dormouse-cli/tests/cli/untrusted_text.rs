//! Stored text cannot drive the reader's terminal.

use dormouse::Status;
use serde_json::value::to_raw_value;

use crate::run::{Printed, assert_has};
use crate::shop::{ECHO, REFUSE, REVIEW, Shop};

const TEXT: &str = "red\x1b[31m title\x1b]0;x\x07 csi\u{9b}2J del\x7f back\rspace\x08 rtl\u{202e} isolate\u{2066} end";
const ID: &str = "id\u{202e}";

#[tokio::test(flavor = "multi_thread")]
async fn control_and_bidi_characters_are_spelt_out_everywhere() {
    let mut shop = Shop::open().await;
    shop.client.start(REFUSE, ID, TEXT.into()).attribute("note", TEXT).await.unwrap();
    shop.client.start(ECHO, "echo", to_raw_value(TEXT).unwrap()).await.unwrap().result().await.unwrap();
    shop.until(1, Status::Failed).await;
    shop.stop_host().await;
    shop.client.start(REVIEW, "queued", ()).await.unwrap();
    shop.client.suspend("queued").reason(TEXT).sender(TEXT).queue().await.unwrap();
    shop.store.instances().report_activation("default".into(), "shop".into(), Some(TEXT.into())).await.unwrap();

    for (words, code) in [
        // First, since a steering command carries out whatever is queued.
        ("queue", 0),
        ("list", 0),
        ("count --group-by error", 0),
        ("show ID", 0),
        ("show queued", 0),
        ("history ID", 0),
        ("wait ID", 1),
        ("wait echo", 0),
        ("resume --status failed --yes", 1),
        ("delete --status failed --dry-run", 0),
        ("hosts", 0),
        ("hosts --problems", 0),
    ] {
        for format in ["", "--json"] {
            let Printed { stdout, stderr } =
                shop.run(&format!("{} {format}", words.replace("ID", ID))).exits(code).await;
            let printed = stdout + &stderr;
            assert_has(&printed, "202e");
            assert!(printed.chars().all(|shown| matches!(shown, '\n' | ' '..='~')), "{words} {format}: {printed:?}");
        }
    }
    assert_eq!(shop.run("list --status failed --ids").ok().await, "\"id\\u202e\"\n");

    let shown = shop.run("show").arg(ID).json().await;
    assert_eq!([&shown["input"], &shown["error"]["message"], &shown["attributes"]["note"]], [TEXT; 3]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_line_break_cannot_forge_a_row() {
    let shop = Shop::open().await;
    shop.client.start(REFUSE, "f", "one\norder-9  order  succeeded".into()).await.unwrap();
    shop.until(1, Status::Failed).await;
    assert_eq!(shop.run("list").lines().await.len(), 2);
    assert!(!shop.run("show f").lines().await.iter().any(|line| line.starts_with("order-9")));
}
