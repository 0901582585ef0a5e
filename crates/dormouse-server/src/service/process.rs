//! Hosts' processes: starting one, connecting to it, and ending it.

use std::io;
use std::os::unix::fs::PermissionsExt;
use std::process::Stdio;
use std::time::Duration;

use dormouse::managed::{SOCKET_VARIABLE, Socket};
use dormouse::millis;
use dormouse::store::async_trait;
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions};
use tempfile::TempDir;
use tokio::net::{UnixListener, UnixStream};
use tokio::process::{Child, Command};
use tokio::time::timeout;

use super::output;
use crate::Application;

/// Starts applications, for [`Service::start_with`](crate::Service::start_with).
pub trait Launcher: Send + Sync + 'static {
    /// Starts one run of an application. The error is shown to operators, as the reason why it does not start.
    fn launch(&self, application: &Application) -> Result<Box<dyn Process>, String>;
}

/// One run of an application.
#[async_trait]
pub trait Process: Send {
    /// Waits for its host's end of the link, or says why that will never come. It is called once.
    async fn connect(&mut self) -> Result<Box<dyn Socket>, String>;

    /// Gives it `limit` to exit, and then kills it. Says how it ended, once nothing of it runs any more.
    async fn end(self: Box<Self>, limit: Duration) -> String;
}

/// Runs each application's command as a child process.
pub(super) struct Children {
    /// What hosts find in `DORMOUSE_STORE`.
    pub(super) url: String,
}

struct ChildProcess {
    child: Child,
    /// Until the host has connected.
    door: Option<(UnixListener, TempDir)>,
    /// The host ends itself if this closes.
    _lifeline: Option<UnixStream>,
}

impl Launcher for Children {
    fn launch(&self, application: &Application) -> Result<Box<dyn Process>, String> {
        if !application.folder.is_dir() {
            return Err(format!("its folder, {}, does not exist", application.folder.display()));
        }
        let refusal = |error| format!("cannot run {}: {error}", application.command.display());
        let process = self.spawn(application).map_err(refusal)?;
        tracing::info!(application = %application.name, pid = process.child.id(), "started a host");
        Ok(Box::new(process))
    }
}

impl Children {
    fn spawn(&self, application: &Application) -> io::Result<ChildProcess> {
        // Only this user can enter the folder, and it goes as soon as the host has connected.
        let folder =
            tempfile::Builder::new().prefix("dormouse-").permissions(PermissionsExt::from_mode(0o700)).tempdir()?;
        let socket = folder.path().join("control");
        let listener = UnixListener::bind(&socket)?;
        let (output, log) = output::capture(folder.path(), application.name.clone())?;
        let child = Command::new(&application.command)
            .args(&application.arguments)
            .current_dir(&application.folder)
            .env_remove("DORMOUSE_TOKEN")
            .env_remove("DORMOUSE_READ_TOKEN")
            .env("DORMOUSE_STORE", &self.url)
            .envs(&application.environment)
            .env(SOCKET_VARIABLE, socket)
            .stdin(Stdio::null())
            .stdout(output.try_clone()?)
            .stderr(output)
            // A group of its own keeps the terminal's Ctrl-C from it, and lets a kill reach what it has started.
            .process_group(0)
            .spawn()?;
        // A process that the host leaves behind may keep the pipe open for ever, so nobody waits for this.
        tokio::spawn(log);
        Ok(ChildProcess { child, door: Some((listener, folder)), _lifeline: None })
    }
}

#[async_trait]
impl Process for ChildProcess {
    async fn connect(&mut self) -> Result<Box<dyn Socket>, String> {
        let (listener, _folder) = self.door.take().ok_or("it has connected already")?;
        let accept = async { io::Result::Ok((listener.accept().await?.0, listener.accept().await?.0)) };
        let (lifeline, socket) = tokio::select! {
            biased;
            accepted = accept => accepted.map_err(|error| format!("cannot accept its connection: {error}"))?,
            () = exited(&self.child) => return Err("it ended before it started a host".into()),
        };
        self._lifeline = Some(lifeline);
        Ok(Box::new(socket))
    }

    /// The whole group is killed, so that nothing a step began runs beside that step's next attempt.
    async fn end(mut self: Box<Self>, limit: Duration) -> String {
        let _ = timeout(limit, exited(&self.child)).await;
        if let Some(group) = pid(&self.child) {
            // There may be nothing left.
            let _ = rustix::process::kill_process_group(group, Signal::KILL);
        }
        self.child.wait().await.map_or_else(|error| format!("an unknown status ({error})"), |status| status.to_string())
    }
}

/// Waits for a process to exit, and leaves it uncollected. That keeps its number from going to a stranger.
async fn exited(child: &Child) {
    let options = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
    let mut pause = millis(1);
    while pid(child).is_some_and(|pid| matches!(rustix::process::waitid(WaitId::Pid(pid), options), Ok(None))) {
        tokio::time::sleep(pause).await;
        pause = (pause * 2).min(millis(50));
    }
}

fn pid(child: &Child) -> Option<Pid> {
    Pid::from_raw(child.id()?.try_into().ok()?)
}
