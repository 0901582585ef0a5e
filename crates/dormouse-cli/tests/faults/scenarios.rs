//! Mishaps that take real processes, users or files to stage.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};

use dormouse::store::ManualClock;
use serde_json::{Value, json};

use crate::rig::*;
use crate::soak::shop::NAP;

cases![a_sleep_whose_host_was_killed_does_not_begin_afresh, nul_comes_back_exact_and_harms_no_neighbour];
cases![IN_A_FILE: a_store_that_may_only_be_read_can_be_read];
cases![ON_A_SERVER: the_password_file_is_used_and_none_of_it_is_logged];

async fn a_sleep_whose_host_was_killed_does_not_begin_afresh(site: &Site) -> Verdict {
    let (client, doomed) = (Client::new(&site.open().await?), crate::soak::play(site, "front")?);
    until("it was started", async || Ok(client.start(NAP, "it", ()).await.is_ok())).await?;
    until("it slept", async || Ok(client.describe("it").await?.summary.status != Status::Executing)).await?;
    drop(doomed);

    // This clock stands still, so a sleep that began afresh would never end.
    let later = site.open_on(&ManualClock::new(client.store().clock().now() + secs(6))).await?;
    let _host = Host::builder(&later, ()).register(NAP, |ctx, ()| ctx.sleep(secs(3))).start().await?;
    until("it woke", async || Ok(client.describe("it").await?.summary.status == Status::Succeeded)).await
}

async fn nul_comes_back_exact_and_harms_no_neighbour(site: &Site) -> Verdict {
    const CHECK: Workflow<String, String> = Workflow::new("check");
    let check =
        async |_: Ctx<()>, text: String| if text.contains('\0') { Err(Error::permanent(text)) } else { Ok(text) };
    let host = Host::builder(&site.open().await?, ()).register(CHECK, check).start().await?;
    let input = |number| if number == 25 { "bad\0byte".to_owned() } else { format!("plain {number}") };
    let run = async |number| host.client().start(CHECK, format!("n{number}"), input(number)).await?.result().await;
    for (number, result) in futures::future::join_all((0..50).map(run)).await.into_iter().enumerate() {
        assert_eq!(result.ok(), (number != 25).then(|| input(number)));
    }
    let shown: Value = serde_json::from_str(&exits(0, site.dormouse("show n25 --json")).await?)?;
    assert_eq!([&shown["input"], &shown["error"]["message"]], [&json!("bad\0byte"); 2]);
    for part in ["bad", "byte"] {
        assert_eq!(exits(0, site.dormouse(&format!("list --ids --error {part}"))).await?, "n25\n");
    }
    Ok(())
}

async fn a_store_that_may_only_be_read_can_be_read(site: &Site) -> Verdict {
    const ECHO: Workflow<u32, u32> = Workflow::new("echo");
    const NOBODY: u32 = 65_534;
    let set_mode = |path: &Path, mode| fs::set_permissions(path, Permissions::from_mode(mode));
    let (file, folder) = (Path::new(&site.url), site.disk.path());
    // Permissions do not bind root, so root has another user run a copy of the command.
    let is_root = folder.metadata()?.uid() == 0;
    let program = if is_root { site.path("dormouse") } else { BINARY.into() };
    if is_root {
        ensure!(Command::new("cp").arg(BINARY).arg(&program).status()?.success());
        set_mode(&site.path(""), 0o755)?;
    }
    let reader = |words: &str| {
        let mut command = site.here(Command::new(&program));
        if is_root {
            command.uid(NOBODY).gid(NOBODY);
        }
        command.args(words.split(' '));
        command
    };
    let run = async |id| {
        let host = Host::builder(&site.open().await?, ()).register(ECHO, async |_, n| Ok(n)).start().await?;
        host.client().start(ECHO, id, 7).await?.result().await?;
        anyhow::Ok(host)
    };
    run("first").await?.shutdown(secs(1)).await;
    site.close().await;

    for (file_mode, folder_mode) in [(0o444, 0o555), (0o444, 0o777), (0o666, 0o555)] {
        let names = || anyhow::Ok(fs::read_dir(folder)?.count());
        let before = names()?;
        set_mode(file, file_mode).and_then(|()| set_mode(folder, folder_mode))?;
        assert_eq!(exits(0, reader("list --ids")).await?, "first\n");
        assert_eq!(exits(0, reader("wait first")).await?, "7\n");
        for words in ["count", "show first", "history first", "hosts", "queue", "errors", "schedule list"] {
            exits(0, reader(words)).await.context(words)?;
        }
        assert_says(exits(1, reader("start echo --input 1")).await?, &["read-only", "write access"]);
        assert_eq!(names()?, before, "a reader left a file behind");
    }
    // While a host has it open, what is newest is only in the log.
    set_mode(file, 0o644).and_then(|()| set_mode(folder, 0o755))?;
    let _host = run("second").await?;
    set_mode(file, 0o444)?;
    assert_eq!(exits(0, reader("list --ids")).await?, "second\nfirst\n");
    Ok(())
}

async fn the_password_file_is_used_and_none_of_it_is_logged(site: &Site) -> Verdict {
    let mut url = url::Url::parse(&site.url)?;
    let password = url.password().context("the server has a password")?.to_owned();
    url.set_password(None).ok().context("the URL has a host")?;
    let (file, log) = (site.path("pgpass"), site.path("log"));
    fs::write(&file, format!("s3cret\n*:*:s3cret\n*:*:*:{}:{password}\r\n", url.username()))?;
    fs::set_permissions(&file, Permissions::from_mode(0o600))?;
    let mut serve = site.dormouse("serve --listen 0");
    serve.env("DORMOUSE_STORE", url.as_str()).env("PGPASSFILE", &file).env("DORMOUSE_LOG", "trace");
    let mut service =
        Process(serve.env_remove("PGPASSWORD").stdout(Stdio::null()).stderr(fs::File::create(&log)?).spawn()?);
    until("it served", async || Ok(fs::read_to_string(&log)?.contains("serving") || service.0.try_wait()?.is_some()))
        .await?;
    let log = fs::read_to_string(&log)?;
    ensure!(log.contains("serving") && !log.contains("s3cret") && !log.contains(&password), "{log}");
    Ok(())
}
