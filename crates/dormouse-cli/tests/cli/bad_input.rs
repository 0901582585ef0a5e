//! What is refused, with which words and which exit code.

use dormouse::Filter;
use tokio::io::AsyncWriteExt;

use crate::run::{Printed, assert_has, dormouse};
use crate::shop::Shop;

#[tokio::test]
async fn no_command_creates_a_store() {
    let folder = tempfile::tempdir().unwrap();
    let commands = "start w,signal i s,wait i,list,count,show i,history i,suspend i,resume i,cancel i,terminate i,\
        delete i,queue,errors,hosts,retention,retention 1d,resolve i --result 1,fork i --from s,backup b.db,copy c.db,unseal";
    for words in commands.split(',') {
        let mut run = dormouse(words);
        run.command.current_dir(&folder);
        run.fails(1, "dormouse.db: there is no such file").await;
    }
    dormouse("list").store(folder.path().join("gone/a.db")).fails(1, "does not exist").await;
    assert_eq!(folder.path().read_dir().unwrap().count(), 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_file_that_is_no_store_is_left_as_it_is() {
    let shop = Shop::closed().await;
    for text in ["", "id,total\n1,2\n"] {
        let path = shop.file("orders.csv", text);
        // The option wins over the variable.
        shop.run("start order --store").arg(&path).fails(1, "cannot open the store").await;
        assert_eq!(std::fs::read_to_string(path).unwrap(), text);
    }
    dormouse("list --store mysql://localhost").fails(1, "no backend is registered").await;
    dormouse("list --store").arg(" sqlite:///no/such/store.db").fails(1, "/no/such does not exist").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn an_unknown_instance_exits_1() {
    let shop = Shop::closed().await;
    for words in ["show x", "history x", "wait x", "wait x --timeout 0s", "signal x s", "resume x", "delete x"] {
        shop.run(words).fails(1, "no instance has the id `x`").await;
    }
    shop.run("start refund").fails(1, "echo, order").await;
}

#[tokio::test]
async fn a_malformed_argument_says_what_is_allowed() {
    for (words, allowed) in [
        ("list --status stuck", "cancelled, terminated, completed"),
        ("list --attr total", "one of = != < <= > >="),
        ("list --created-after 01/02/2027", "ambiguous"),
        ("list --updated-before 2027-02-30", "such as 2027-01-31"),
        ("count --group-by colour", "status, workflow, version"),
        ("wait x --timeout 90", "such as 90s"),
        ("retention 1month", "write it in days"),
        ("resume x --rate 0/s", "such as 50/s"),
        ("start order --attr total>1", "such as customer=hatter"),
        ("start order --attr a=1 --attr a=2", "given twice"),
        ("start order --input {total:1}", "line 1 column 2"),
        ("start order --input NaN", "not JSON"),
        ("start order --input 1 --input-file x", "cannot be used with"),
        ("signal x s --data Approve", "double quotes"),
        ("", "Usage:"),
    ] {
        dormouse(words).store("memory://").fails(2, allowed).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_bad_input_starts_nothing() {
    let shop = Shop::closed().await;
    let deep = "[".repeat(101) + &"]".repeat(101);
    for (bytes, cause) in [
        (&b"{\n  \"a\": 1,\n}"[..], "line 3 column 1"),
        (b"// order\n{\"a\": 1}", "line 1 column 1; JSON has no comments"),
        (b"", "EOF"),
        (b"1\n2\n", "trailing characters"),
        (b"\"caf\xe9\"", "save it as UTF-8"),
        (deep.as_bytes(), "100 levels"),
    ] {
        shop.run("start echo --input-file").arg(shop.file("input.json", bytes)).fails(2, cause).await;
    }
    shop.run("start echo --input-file no-such.json").fails(2, "no-such.json").await;
    shop.run("start echo --id").arg("x".repeat(257)).fails(2, "256 bytes").await;
    shop.run("start echo --id").arg("a\nb").fails(2, "control character").await;
    shop.run("start echo --id").arg("").fails(2, "is empty").await;
    assert_eq!(shop.client.count(&Filter::default()).await.unwrap(), 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_input_with_no_end_is_refused_at_the_limit() {
    let mut child = dormouse("start echo --input-file - --store memory://").spawn();
    let mut stdin = child.stdin.take().unwrap();
    let mut mebibytes = 0;
    while stdin.write_all(&vec![b'7'; 1 << 20]).await.is_ok() {
        mebibytes += 1;
        assert!(mebibytes < 20, "it is still reading");
    }
    assert_has(&Printed::by(child, 2).await.stderr, "over the limit of 16 MiB");
}

#[tokio::test]
async fn a_password_is_never_printed() {
    // No server is asked: each is refused for its form or its place.
    let url = "postgres://ann:s3cret@localhost:port/shop";
    for (run, code) in [
        (dormouse("--help").store(url), 0),
        (dormouse("list --help").store(url), 0),
        (dormouse("list").store(url), 1),
        (dormouse("list").arg(url), 2),
        (dormouse("list --limit").arg(url), 2),
        (dormouse(url), 2),
        (dormouse("show --store memory://").arg(url), 1),
        (dormouse("list --store postgre://ann:s3cret@localhost/shop"), 1),
        (dormouse("list --store postgres:/ann:s3cret@localhost/shop"), 1),
        (dormouse("list --store ann:s3cret@localhost/shop"), 1),
        (dormouse("list").store("host=localhost password=s3cret"), 1),
        (dormouse("list").store("Host=localhost;Password=s3cret"), 1),
        (dormouse("list postgres:/ann:s3cret@localhost/shop"), 2),
        (dormouse("list postgres://localhost/shop?sslpassword=other&password=s3cret"), 2),
        (dormouse("copy postgres:/ann:s3cret@localhost/shop --store memory://"), 1),
        (dormouse("copy postgres//ann:s3cret@localhost/shop --store memory://"), 1),
    ] {
        let Printed { stdout, stderr } = run.exits(code).await;
        assert!(!(stdout.clone() + &stderr).contains("s3cret"), "{stdout}{stderr}");
    }
}
