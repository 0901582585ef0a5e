//! The application that the service starts. It leaves a line in the file `trace` for all that it does.

use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::ExitCode;

use dormouse::{Ctx, Error, Host, Result, Retry, Signal, Workflow, millis, secs};

pub(crate) const ROLE: &str = "be-a-host";

/// Sleeps for that many milliseconds.
pub(crate) const NAP: Workflow<u64, ()> = Workflow::new("nap");
/// Waits for [`GO`].
pub(crate) const WAIT: Workflow<(), ()> = Workflow::new("wait");
/// Has one step, which runs until there is a file `release`.
pub(crate) const SLOW: Workflow<(), ()> = Workflow::new("slow");
/// Is suspended until there is a file `release`.
pub(crate) const BROKEN: Workflow<(), ()> = Workflow::new("broken");
/// Blocks the host's only thread.
pub(crate) const HANG: Workflow<(), ()> = Workflow::new("hang");
/// Has a [`LETTER`] as its child.
pub(crate) const PARENT: Workflow<(), ()> = Workflow::new("parent");
/// The one workflow of the application `mail`.
pub(crate) const LETTER: Workflow<(), ()> = Workflow::new("letter");
pub(crate) const GO: Signal<()> = Signal::new("go");

fn trace(line: &str) -> std::io::Result<()> {
    std::fs::File::options().create(true).append(true).open("trace")?.write_all(format!("{line}\n").as_bytes())
}

async fn finish(ctx: Ctx<()>, (): ()) -> Result<()> {
    ctx.step("finish", |step| async move { Ok(trace(&format!("finish {}", step.instance()))?) }).await
}

async fn slow(ctx: Ctx<()>, (): ()) -> Result<()> {
    let body = |step: dormouse::Step<()>| async move {
        trace(&format!("begin {}", step.instance()))?;
        while !Path::new("release").exists() && !step.is_cancelled() {
            tokio::time::sleep(millis(10)).await;
        }
        println!("released");
        Ok(())
    };
    ctx.step("slow", body).await?;
    finish(ctx, ()).await
}

async fn broken(ctx: Ctx<()>, (): ()) -> Result<()> {
    let body = |_| async { if Path::new("release").exists() { Ok(()) } else { Err(Error::new("not yet")) } };
    ctx.step("try", body).retry(Retry::attempts(1)).await
}

async fn hang(ctx: Ctx<()>, (): ()) -> Result<()> {
    let body = |_| async {
        trace("hanging")?;
        std::thread::sleep(secs(600));
        Ok(())
    };
    ctx.step("hang", body).await
}

#[tokio::main(flavor = "current_thread")]
async fn run(application: &str, quirk: Option<&str>) -> Result<(), Box<dyn std::error::Error>> {
    trace(&format!("launch {application} {}", std::process::id()))?;
    println!("hello \x1b[2Jfrom {application}");
    eprintln!("greeting: {}", std::env::var("GREETING").unwrap_or_default());
    if let Some(socket) = std::env::var_os(dormouse::managed::SOCKET_VARIABLE) {
        let folder = Path::new(&socket).parent().ok_or("the socket is in no folder")?;
        trace(&format!("mode {:o}", folder.metadata()?.permissions().mode() & 0o777))?;
    }
    let url = match quirk {
        Some("crash") => return Err("it is broken".into()),
        Some("stall") => std::future::pending().await,
        Some("spawn") => {
            trace(&format!(
                "spawned {}",
                tokio::process::Command::new("sleep").arg("120").spawn()?.id().ok_or("it has ended")?
            ))?;
            std::env::var("DORMOUSE_STORE")?
        }
        Some("astray") => "elsewhere.db".to_owned(),
        _ => std::env::var("DORMOUSE_STORE")?,
    };
    let store = crate::flat_file::registry().open(&url, Default::default()).await?;
    // With a lease this long, only the service can free a dead host's locks in time.
    let host = Host::builder(&store, ()).application(application).lease(secs(if quirk == Some("short-lease") {
        2
    } else {
        600
    }));
    let host = match application {
        "mail" => host.register(LETTER, finish),
        _ => host
            .register(NAP, async |ctx, span| {
                ctx.sleep(millis(span)).await?;
                finish(ctx, ()).await
            })
            .register(WAIT, async |ctx, ()| {
                ctx.signal(GO).await?;
                finish(ctx, ()).await
            })
            .register(PARENT, async |ctx, ()| ctx.child(LETTER, ()).await)
            .register(SLOW, slow)
            .register(BROKEN, broken)
            .register(HANG, hang),
    };
    let host = host.start().await?;
    match quirk {
        Some("quit") => host.shutdown(secs(60)).await,
        Some("deaf") => std::future::pending().await,
        _ => host.run(secs(60)).await,
    }
    Ok(trace(&format!("exit {application}"))?)
}

pub(crate) fn main() -> ExitCode {
    let arguments: Vec<_> = std::env::args().collect();
    run(&arguments[2], arguments.get(3).map(String::as_str)).map_or_else(
        |error| {
            eprintln!("{error}");
            ExitCode::from(3)
        },
        |()| ExitCode::SUCCESS,
    )
}
