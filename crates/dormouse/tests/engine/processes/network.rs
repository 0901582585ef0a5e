//! Trouble between hosts and PostgreSQL.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

use tempfile::TempDir;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use url::Url;

use super::*;

cases![
    nothing_is_lost_when_a_host_is_killed_and_then_the_server_stops_abruptly,
    nothing_is_applied_twice_when_replies_to_commits_are_cut_off,
];
cases![POOLED: starts_signals_and_commands_take_effect_with_no_notifications];

/// A server that only one test uses.
struct Server(TempDir);

impl Server {
    fn script(&self, action: &str) -> Verdict<String> {
        let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../scripts/postgres");
        let output = Command::new(script).arg(action).arg(self.0.path()).output()?;
        ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        Ok(String::from_utf8(output.stdout)?)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if let Err(error) = self.script("stop") {
            eprintln!("a server may still be running: {error}");
        }
    }
}

async fn nothing_is_lost_when_a_host_is_killed_and_then_the_server_stops_abruptly(bed: &Bed) -> Verdict {
    let server = Server(TempDir::new()?);
    let variables = server.script("start")?;
    let url = variables.lines().find_map(|line| line.strip_prefix(Kind::Postgres.variable()?)?.strip_prefix('='));
    let yard = Yard::at(bed, url.context("the script prints the server's URL")?).await?;
    yard.start(0..200, Job { steps: 8, effort: millis(200), naps: false }).await?;
    let first = yard.host(secs(3), 200)?;
    yard.runs_reach(300).await?;
    drop(first);

    let (begun, _second) = (yard.runs()?.len(), yard.host(secs(3), 50)?);
    yard.runs_reach(begun + 10).await?;
    server.script("crash")?;
    ensure!(yard.runs()?.len() < 200 * 8, "the work was over before the crash");
    server.script("restart")?;
    yard.assert_all_done_once(200).await
}

/// A proxy on loopback that lets the server commit, and every so often closes the connection in place of the reply.
#[derive(Default)]
struct Proxy {
    writes: AtomicUsize,
    cuts: AtomicUsize,
}

impl Proxy {
    /// Gives the URL that leads through it.
    async fn serve(self: Arc<Self>, url: &str) -> Verdict<String> {
        let (mut url, listener) = (Url::parse(url)?, TcpListener::bind("127.0.0.1:0").await?);
        let server = (url.host_str().context("the URL names a host")?.to_owned(), url.port().unwrap_or(5432));
        url.set_host(Some("127.0.0.1"))?;
        url.set_port(Some(listener.local_addr()?.port())).ok().context("the URL can have a port")?;
        url.query_pairs_mut().append_pair("sslmode", "disable");
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(self.clone().relay(client, server.clone()));
            }
        });
        Ok(url.into())
    }

    async fn relay(self: Arc<Self>, mut client: TcpStream, server: (String, u16)) -> std::io::Result<()> {
        let mut server = TcpStream::connect(server).await?;
        client.set_nodelay(true)?;
        server.set_nodelay(true)?;
        let ((mut from_client, mut to_client), (mut from_server, mut to_server)) = (client.split(), server.split());
        let is_doomed = AtomicBool::new(false);
        let requests = async {
            let mut buffer = vec![0; 1 << 16];
            while let length @ 1.. = from_client.read(&mut buffer).await? {
                let is_write = buffer[..length].windows(6).any(|text| text == b"write(");
                is_doomed.fetch_or(is_write && self.writes.fetch_add(1, SeqCst) % 13 == 12, SeqCst);
                to_server.write_all(&buffer[..length]).await?;
            }
            Ok(())
        };
        let replies = async {
            let mut buffer = vec![0; 1 << 16];
            // The server sends its short reply to a write only once it has committed.
            while let length @ 1.. = from_server.read(&mut buffer).await? {
                if is_doomed.load(SeqCst) {
                    self.cuts.fetch_add(1, SeqCst);
                    break;
                }
                to_client.write_all(&buffer[..length]).await?;
            }
            Ok(())
        };
        tokio::select! {
            ended = requests => ended,
            ended = replies => ended,
        }
    }
}

async fn nothing_is_applied_twice_when_replies_to_commits_are_cut_off(bed: &Bed) -> Verdict {
    let proxy = Arc::<Proxy>::default();
    let yard = Yard::at(bed, &proxy.clone().serve(&bed.place.url).await?).await?;
    let _host = yard.host(secs(10), 10)?;
    // A host fails to start if the reply to its registration is lost, so that must be among the first writes.
    eventually(async || Ok(!yard.client.hosts().await?.is_empty())).await?;
    for number in 0..40 {
        yard.start(number..number + 1, Job { steps: 4, effort: millis(1), naps: true }).await?;
    }
    yard.assert_all_done_once(40).await?;
    ensure!(proxy.cuts.load(SeqCst) >= 3, "too few replies were cut off");
    Ok(())
}

/// The clock moves by one detection period for each, so that is all that they may take.
async fn starts_signals_and_commands_take_effect_with_no_notifications(bed: &Bed) -> Verdict {
    let code = async |ctx: Ctx| {
        ctx.signal(GO).await?;
        gated(&ctx, ctx.id()).await
    };
    let (_host, client) = (bed.host(code).await?, Client::new(&bed.open(|_| {}).await?.0));
    let a_period_later = || bed.clock.advance(bed.store.instances().options().detection_period);
    for id in ["cancelled", "terminated"] {
        client.start(flow::<u64>(), id, ()).await?;
        a_period_later();
        bed.rests_at(id, "go").await?;
        client.signal(id, GO, 1).await?;
        a_period_later();
        bed.probe.sees(id).await;
    }
    let commands = [
        ("cancelled", client.suspend("cancelled"), "it is suspended"),
        ("cancelled", client.resume("cancelled"), "it waits for step"),
        ("cancelled", client.cancel("cancelled"), "being cancelled"),
        ("terminated", client.terminate("terminated"), "was terminated"),
    ];
    for (id, command, effect) in commands {
        command.queue().await?;
        a_period_later();
        bed.until(id, |it| it.why.contains(effect)).await?;
    }
    bed.probe.open("cancelled");
    bed.probe.sees("terminated stopped").await;
    bed.reaches("cancelled", Status::Cancelled).await?;
    client.delete("cancelled").await?;
    assert!(refusal(bed.client.describe("cancelled").await).is_not_found());
    Ok(())
}
