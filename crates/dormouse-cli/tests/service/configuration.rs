//! `dormouse.toml`: its mistakes, and its reloading.

use dormouse::store::conformance::Verdict;
use rustix::process::Signal;

use crate::host::{GO, LETTER, NAP, SLOW, WAIT};
use crate::site::{Site, application, send};

pub(crate) async fn each_mistake_is_refused_with_its_line_and_column(site: &Site) -> Verdict {
    let shop = "[[application]]\nname = 'shop'\ncommand = 'shop'\n";
    for (text, complaint) in [
        ("store = \"postgres://me:hunter2@localhost\n".to_owned(), "dormouse.toml:1:41: "),
        ("[[application]]\nname = 'shop'\n".to_owned(), "dormouse.toml:1:1: missing field `command`"),
        (format!("{shop}idel = '5m'"), "dormouse.toml:4:1: unknown field `idel`"),
        (format!("{shop}idle = 'soon'"), "dormouse.toml:4:8: `soon` is not a duration"),
        (format!("{shop}idle = '0s'"), "dormouse.toml:4:8: this must be longer than zero"),
        (
            format!("{shop}arguments = '--password hunter2'"),
            "dormouse.toml:4:13: invalid type: text, expected a sequence",
        ),
        (format!("{shop}workflows = [2]"), "dormouse.toml:4:13: a workflow is a name"),
        (format!("{shop}workflows = ['a', '']"), "dormouse.toml:4:19: a workflow's name is empty"),
        (format!("{shop}workflows = ['a', 'a']"), "dormouse.toml:4:19: workflow `a` is already offered"),
        (format!("{shop}environment = {{ A = 1.10 }}"), "dormouse.toml:4:21: put this variable's value in quotes"),
        (format!("{shop}{shop}"), "dormouse.toml:5:8: site `default` already has an application `shop`"),
    ] {
        std::fs::write(site.path("dormouse.toml"), text)?;
        let output = site.command(&["serve"]).output().await?;
        let said = String::from_utf8(output.stderr)?;
        assert!(
            output.status.code() == Some(2) && said.contains(complaint) && !said.contains("hunter2"),
            "{complaint}: {said}"
        );
    }
    assert_eq!(site.command(&["serve", "--config", "missing.toml"]).output().await?.status.code(), Some(2));
    std::fs::write(site.path("dormouse.toml"), "store = 'host=localhost user=me password=hunter2'")?;
    let said = String::from_utf8(site.command(&["serve"]).output().await?.stderr)?;
    assert!(said.contains("write it as postgres://") && !said.contains("hunter2"), "{said}");
    assert!(!site.path("dormouse.db").exists());
    Ok(())
}

pub(crate) async fn a_file_from_windows_and_in_another_folder_works(site: &Site) -> Verdict {
    std::fs::create_dir(site.path("etc"))?;
    let text = format!("\u{feff}store = '../store.db'\n\n{}", application("mail", "", "folder = '..'\nidle = '20 MS'"));
    std::fs::write(site.path("etc/service.toml"), text.replace('\n', "\r\n"))?;
    let _service = site.serve_with(&["serve", "--config", "etc/service.toml"]).await?;
    site.client.start(LETTER, "a", ()).await?.result().await?;
    site.traces("exit mail", 1).await
}

pub(crate) async fn sighup_applies_a_change_without_disturbing_a_busy_host(site: &Site) -> Verdict {
    site.configure(&application("shop", "", "idle = '1h'"))?;
    let service = site.serve().await?;
    let slow = site.client.start(SLOW, "a", ()).await?;
    site.traces("begin", 1).await?;

    site.configure("[[application]")?;
    service.signal(Signal::HUP)?;
    service.logs("the configuration stays as it was: dormouse.toml:2:").await?;
    site.configure(&(application("shop", "", "environment = { GREETING = 'anew' }") + &application("mail", "", "")))?;
    service.signal(Signal::HUP)?;
    service.logs("reloaded").await?;
    site.client.start(LETTER, "b", ()).await?.result().await?;

    site.release()?;
    slow.result().await?;
    assert_eq!((site.launches(), site.traced("begin").len()), (vec!["shop".to_owned(), "mail".to_owned()], 1));
    // The old host does not stay for its hour.
    site.traces("exit shop", 1).await?;
    site.client.start(NAP, "c", 0).await?.result().await?;
    service.logs("[shop] greeting: anew").await
}

pub(crate) async fn an_application_that_is_always_on_runs_with_no_work(site: &Site) -> Verdict {
    site.configure(&(application("shop", "", "") + &application("mail", "", "always_on = true")))?;
    let _service = site.serve().await?;
    site.traces("launch", 1).await?;
    // Another host idles out twice meanwhile.
    site.client.start(NAP, "a", 1000).await?.result().await?;
    assert!(site.traced("exit mail").is_empty());
    send(site.pids()[0], Signal::KILL)?;
    site.traces("launch mail", 2).await
}

pub(crate) async fn a_renamed_application_keeps_its_sleepers(site: &Site) -> Verdict {
    let service = site.serve().await?;
    let waiting = site.client.start(WAIT, "a", ()).await?;
    site.rests("a", dormouse::Status::Idle).await?;
    site.configure(&application("market", "", ""))?;
    service.signal(Signal::HUP)?;
    service.logs("reloaded").await?;
    waiting.signal(GO, ()).await?;
    waiting.result().await?;
    assert_eq!(waiting.describe().await?.summary.address.application, "market");
    Ok(())
}
