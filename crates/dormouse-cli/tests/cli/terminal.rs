//! What a person sees, through a real pseudo-terminal.

use console::{measure_text_width, strip_ansi_codes};
use dormouse::Status;
use pty_process::{Command, Pty, Size};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::Child;

use crate::run::{BINARY, DEADLINE, assert_has};
use crate::shop::{REFUSE, Shop};

struct Terminal {
    pty: Pty,
    child: Child,
}

impl Terminal {
    fn run(shop: &Shop, columns: u16, variables: &[(&str, &str)], words: &str) -> Self {
        let (pty, pts) = pty_process::open().unwrap();
        pty.resize(Size::new(24, columns)).unwrap();
        let command = Command::new(BINARY).args(words.split_whitespace()).kill_on_drop(true).env_clear();
        let command = command.env("DORMOUSE_STORE", &shop.url).env("TERM", "xterm").envs(variables.iter().copied());
        Self { child: command.spawn(pts).unwrap(), pty }
    }

    async fn exits(mut self, code: i32) -> String {
        let mut bytes = Vec::new();
        // On Linux the end of a pseudo-terminal is an error.
        let _ = tokio::time::timeout(DEADLINE, self.pty.read_to_end(&mut bytes)).await.unwrap();
        let screen = String::from_utf8(bytes).unwrap();
        assert_eq!(self.child.wait().await.unwrap().code(), Some(code), "{screen}");
        screen
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_terminal_gets_fifty_rows_with_ages_and_colour() {
    let shop = Shop::closed().await;
    shop.take_orders(60).await;

    let coloured = Terminal::run(&shop, 80, &[], "list").exits(0).await;
    assert_has(&coloured, "\x1b[");
    let plain = Terminal::run(&shop, 80, &[("NO_COLOR", "1")], "list").exits(0).await;
    assert!(!plain.contains('\x1b'), "{plain}");
    let lines = Vec::from_iter(plain.lines());
    assert_eq!(lines.len(), 52, "{plain}");
    assert!(lines[1].ends_with(" ago") || lines[1].ends_with("just now"), "{plain}");
    assert_has(lines[51], "and 10 more");

    for words in ["list --ids", "list --json"] {
        assert_eq!(Terminal::run(&shop, 80, &[], words).exits(0).await.lines().count(), 60);
    }
    assert_has(&Terminal::run(&shop, 80, &[], "list --status idle").exits(0).await, "no instance matches");
}

#[tokio::test(flavor = "multi_thread")]
async fn tables_fit_the_terminal_and_keep_the_id_whole() {
    let shop = Shop::open().await;
    let id = "0198c1de-7f3a-7c11-9d2e-5b7a0c4e8f21";
    shop.client.start(REFUSE, id, "the 決済 gateway said no, ".repeat(20)).await.unwrap();
    shop.until(1, Status::Failed).await;

    for columns in [40, 80, 132] {
        for words in ["list", "count --group-by status,error", &format!("show {id}"), &format!("history {id}"), "hosts"]
        {
            let screen = Terminal::run(&shop, columns, &[], words).exits(0).await;
            assert!(screen.lines().all(|line| measure_text_width(line) <= columns.into()), "{columns}:\n{screen}");
        }
    }
    let list = Terminal::run(&shop, 80, &[], "list").exits(0).await;
    assert_eq!(list.lines().count(), 2, "{list}");
    assert_has(&strip_ansi_codes(&list), &format!("{id}  refuse    failed"));
}

#[tokio::test(flavor = "multi_thread")]
async fn bulk_work_has_a_progress_bar() {
    let shop = Shop::closed().await;
    shop.take_orders(20).await;
    let screen = Terminal::run(&shop, 80, &[], "suspend --workflow order --yes").exits(0).await;
    assert_has(&screen, "/20, ");
    assert!(screen.ends_with("suspended 20 instances\r\n"), "{screen:?}");
}

#[tokio::test(flavor = "multi_thread")]
async fn an_interrupted_bulk_command_says_how_far_it_got_and_leaves_nothing_queued() {
    let shop = Shop::closed().await;
    shop.take_orders(20).await;
    let mut terminal = Terminal::run(&shop, 80, &[], "suspend --workflow order --yes --rate 1/h");
    shop.until(1, Status::Suspended).await;
    terminal.pty.write_all(b"\x03").await.unwrap();

    let screen = terminal.exits(1).await;
    assert_has(&screen, "suspended 1 instance\r\n");
    assert_has(&screen, "interrupted before the end");
    assert_eq!(shop.run("queue").ok().await, "");
}
