//! Each limit, at its default: what is at it works, and what is past it is refused by name, quickly and in little memory.

use std::fs::{self, File};
use std::process::Command;

use serde_json::Value;

use crate::rig::*;

cases![
    a_payload_may_have_16_mib,
    json_may_be_nested_100_deep,
    an_id_or_a_name_may_have_256_bytes,
    an_instance_may_have_64_attributes,
    an_instance_may_have_100_000_unread_signals,
];
cases![WITH_NO_STORE: a_workflow_file_may_have_1_mib];

const ECHO: Workflow<Value, Value> = Workflow::new("echo");
const DEAF: Workflow<(), u32> = Workflow::new("deaf");
const NUMBER: Signal<u32> = Signal::new("number");

async fn host(site: &Site) -> Verdict<Host> {
    let echo = |ctx: Ctx<()>, input: Value| ctx.step("echo", move |_| std::future::ready(Ok(input.clone())));
    let host = Host::builder(&site.open().await?, ()).lease(days(1)).register(ECHO, echo);
    Ok(host.register(DEAF, |ctx, ()| ctx.signal(Signal::new("never"))).start().await?)
}

/// The command, with far less memory than the inputs that it must refuse, and a few seconds. Of its memory,
/// 256 MiB are for the stack that reading a workflow file reserves, and hardly touches.
fn dormouse(site: &Site, words: &str) -> Command {
    let mut command = capped(if words.starts_with("validate") { 512 } else { 256 }, 20);
    command.arg(BINARY).args(words.split(' '));
    site.here(command)
}

/// Checks that the command refuses in these words, and makes nothing.
async fn refuses(site: &Site, words: &str, says: &[&str]) -> Verdict {
    let before = exits(0, site.dormouse("count")).await?;
    let refusal = exits(2, dormouse(site, words)).await.with_context(|| format!("{words:.80}"))?;
    assert_says(&refusal, says);
    ensure!(refusal.len() < 1000, "the refusal has {} bytes: {refusal:.300}", refusal.len());
    assert_eq!(exits(0, site.dormouse("count")).await?, before);
    Ok(())
}

async fn comes_back(site: &Site, json: &str) -> Verdict {
    fs::write(site.path("input"), json)?;
    exits(0, dormouse(site, "start echo --id fits --input-file input")).await?;
    ensure!(exits(0, dormouse(site, "wait fits --json")).await?.trim_end() == json, "it came back changed");
    Ok(())
}

async fn a_payload_may_have_16_mib(site: &Site) -> Verdict {
    let _host = host(site).await?;
    // Noise, since what compresses well would be small everywhere but at the ends.
    let mut rng = fastrand::Rng::with_seed(0);
    let noise = String::from_iter(std::iter::repeat_with(|| rng.alphanumeric()).take(1 << 20)).repeat(16);
    comes_back(site, &format!("\"{}\"", &noise[2..])).await?;

    fs::write(site.path("over"), format!("\"{}\"", &noise[1..]))?;
    File::create(site.path("far-over"))?.set_len(64 << 30)?;
    for file in ["over", "far-over"] {
        refuses(site, &format!("start echo --input-file {file}"), &["16 MiB", "payload_bytes"]).await?;
    }
    Ok(())
}

async fn json_may_be_nested_100_deep(site: &Site) -> Verdict {
    let _host = host(site).await?;
    let nested = |depth| "[".repeat(depth) + &"]".repeat(depth);
    comes_back(site, &nested(100)).await?;
    for depth in [101, 4_000_000] {
        fs::write(site.path("deep"), nested(depth))?;
        refuses(site, "start echo --input-file deep", &["100 levels", "json_depth"]).await?;
    }
    refuses(site, &format!("signal fits go --data {}", nested(50_000)), &["100 levels"]).await?;
    refuses(site, &format!("publish news --key k --data {}", nested(50_000)), &["100 levels"]).await
}

async fn an_id_or_a_name_may_have_256_bytes(site: &Site) -> Verdict {
    let _host = host(site).await?;
    exits(0, site.dormouse("start deaf --id it")).await?;
    let commands = [
        "start deaf --id @",
        "show @",
        "start deaf --attr @=1",
        "start deaf --attr note=@",
        "signal it @",
        "signal it go --key @",
        "publish @ --key k",
        "publish news --key @",
        "steps set @ --concurrency 1",
    ];
    for words in commands {
        exits(0, dormouse(site, &words.replace('@', &"é".repeat(128)))).await.context(words)?;
        for name in ["é".repeat(128) + "x", "x".repeat(100_000)] {
            refuses(site, &words.replace('@', &name), &["256 bytes", "name_bytes"]).await?;
        }
    }
    refuses(site, &format!("start {}", "x".repeat(100_000)), &["256 bytes"]).await?;
    refuses(site, "start deaf --id a\u{1b}b", &["control character"]).await
}

async fn an_instance_may_have_64_attributes(site: &Site) -> Verdict {
    let _host = host(site).await?;
    let start = |count| (0..count).fold("start deaf".to_owned(), |words, n| words + &format!(" --attr=a{n}={n}"));
    exits(0, dormouse(site, &start(64))).await?;
    assert_eq!(exits(0, site.dormouse("count --attr a0=0 --attr a63=63")).await?, "1\n");
    for count in [65, 10_000] {
        refuses(site, &start(count), &["64 an instance", "limits.attributes"]).await?;
    }
    Ok(())
}

async fn an_instance_may_have_100_000_unread_signals(site: &Site) -> Verdict {
    let host = host(site).await?;
    let client = host.client();
    host.shutdown(secs(1)).await;
    client.start(DEAF, "it", ()).await?;
    let sent = stream::iter(0..120_000).map(|number| client.signal("it", NUMBER, number).into_future());
    let refusals = sent.buffer_unordered(1024).filter_map(async |sent| sent.err());
    assert_eq!(refusals.inspect(|refusal| assert_says(refusal, &["unread_signals"])).count().await, 20_000);
    assert_eq!(client.describe("it").await?.unread_signals, 100_000);
    assert_says(exits(1, dormouse(site, "signal it go")).await?, &["100000", "unread_signals"]);
    exits(0, dormouse(site, "delete it")).await.map(drop)
}

async fn a_workflow_file_may_have_1_mib(site: &Site) -> Verdict {
    let head = "document: {dsl: '1.0.0', namespace: tests, name: large, version: '1.0.0'}\ndo:\n  - note:\n      set:\n        text: ";
    fs::write(site.path("fits.yaml"), head.to_owned() + &"x".repeat((1 << 20) - head.len()))?;
    exits(0, dormouse(site, "validate fits.yaml")).await?;

    fs::write(site.path("over.yaml"), head.to_owned() + &"x".repeat((1 << 20) + 1 - head.len()))?;
    File::create(site.path("far-over.yaml"))?.set_len(64 << 30)?;
    fs::write(site.path("deep.yaml"), format!("{head}{}{}", "[".repeat(400_000), "]".repeat(400_000)))?;
    // Each line doubles the last, which comes to a terabyte.
    let doublings = (0..40).map(|line| format!("        a{0}: &a{0} [*a{line}, *a{line}]\n", line + 1));
    fs::write(site.path("aliases.yaml"), format!("{head}&a0 x\n{}", String::from_iter(doublings)))?;
    for (file, says) in [("over", "1 MiB"), ("far-over", "1 MiB"), ("deep", "100 levels"), ("aliases", "alias")] {
        assert_says(exits(2, dormouse(site, &format!("validate {file}.yaml"))).await?, &[file, says]);
    }
    Ok(())
}
