//! A folder with a store and a `dormouse.toml`, and the processes that a test runs in it.

use std::path::{Path, PathBuf};
use std::process::{Output, Stdio};
use std::time::Instant;

use dormouse::postgres::sqlx::{self, AssertSqlSafe, Connection};
use dormouse::store::conformance::Verdict;
use dormouse::{Client, Status, millis, secs};
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;
use tokio::process::{Child, Command};

use crate::{flat_file, host};

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Backend {
    Sqlite,
    Postgres,
    FlatFile,
}

pub(crate) struct Site {
    backend: Backend,
    folder: TempDir,
    schema: String,
    pub(crate) url: String,
    pub(crate) client: Client,
}

fn server() -> String {
    std::env::var("DORMOUSE_TEST_POSTGRES_URL").expect("DORMOUSE_TEST_POSTGRES_URL is not set; run scripts/test")
}

pub(crate) fn this_program() -> PathBuf {
    std::env::current_exe().expect("the test knows its own path")
}

/// The table of an application that is this program in the role of a host.
pub(crate) fn application(name: &str, quirk: &str, settings: &str) -> String {
    let workflows = if name == "mail" { "'letter'" } else { "'nap', 'wait', 'slow', 'broken', 'hang', 'parent'" };
    let (program, role) = (this_program(), host::ROLE);
    format!(
        "[[application]]\nname = '{name}'\ncommand = {program:?}\narguments = ['{role}', '{name}', '{quirk}']\n\
         workflows = [{workflows}]\n{settings}\n"
    )
}

/// Waits for something that must happen.
pub(crate) async fn until(what: &str, has_happened: impl AsyncFn() -> Verdict<bool>) -> Verdict {
    let began = Instant::now();
    while !has_happened().await? {
        assert!(began.elapsed() < secs(60), "it never came about that {what}");
        tokio::time::sleep(millis(10)).await;
    }
    Ok(())
}

pub(crate) fn send(pid: u32, signal: Signal) -> Verdict {
    Ok(kill_process(Pid::from_raw(pid.try_into()?).expect("a process has an id"), signal)?)
}

/// An orphan may stay in the process table, since nobody is there to wait for it.
pub(crate) async fn is_running(pid: u32) -> Verdict<bool> {
    let state = Command::new("ps").args(["-o", "stat=", "-p", &pid.to_string()]).output().await?.stdout;
    Ok(state.trim_ascii().first().is_some_and(|state| *state != b'Z'))
}

impl Site {
    pub(crate) async fn new(backend: Backend) -> Verdict<Self> {
        let (folder, schema) = (tempfile::tempdir()?, format!("test_{}", uuid::Uuid::new_v4().simple()));
        let url = match backend {
            Backend::Sqlite => folder.path().join("store.db").display().to_string(),
            Backend::FlatFile => format!("flat://{}", folder.path().join("store").display()),
            Backend::Postgres => {
                format!("{}{}schema={schema}", server(), if server().contains('?') { '&' } else { '?' })
            }
        };
        let client = Client::new(&flat_file::registry().open(&url, Default::default()).await?);
        let site = Self { backend, folder, schema, url, client };
        site.configure(&(application("shop", "", "") + &application("mail", "", "")))?;
        Ok(site)
    }

    pub(crate) async fn clear(self) -> Verdict {
        // Hosts outlive their service by a moment, and longer if their steps are not let go.
        self.release()?;
        until("every host has ended", async || Ok(self.running_hosts().await? == 0)).await?;
        self.client.store().close().await;
        if self.backend == Backend::Postgres {
            let drop = AssertSqlSafe(format!("DROP SCHEMA {} CASCADE", self.schema));
            sqlx::raw_sql(drop).execute(&mut sqlx::PgConnection::connect(&server()).await?).await?;
        }
        Ok(())
    }

    pub(crate) fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.folder.path().join(name)
    }

    pub(crate) fn configure(&self, applications: &str) -> Verdict {
        Ok(std::fs::write(self.path("dormouse.toml"), format!("store = {:?}\n{applications}", self.url))?)
    }

    /// Lets slow steps end, and broken ones succeed.
    pub(crate) fn release(&self) -> Verdict {
        Ok(std::fs::write(self.path("release"), "")?)
    }

    pub(crate) fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_dormouse"));
        if self.backend == Backend::FlatFile {
            command = Command::new(this_program());
            command.env(flat_file::ROLE, "yes");
        }
        command
            .args(arguments)
            .current_dir(self.folder.path())
            .env_remove("DORMOUSE_STORE")
            .stdin(Stdio::null())
            .kill_on_drop(true);
        command
    }

    /// Runs the command on this store, and returns what it prints.
    pub(crate) async fn dormouse(&self, arguments: &[&str]) -> Verdict<String> {
        let Output { status, stdout, stderr } =
            self.command(arguments).env("DORMOUSE_STORE", &self.url).output().await?;
        assert!(status.success(), "{arguments:?}: {}", String::from_utf8_lossy(&stderr));
        Ok(String::from_utf8(stdout)?)
    }

    /// Starts a service whose hosts stop as soon as they are idle.
    pub(crate) async fn serve(&self) -> Verdict<Service> {
        self.serve_with(&["serve", "--idle-exit", "20ms"]).await
    }

    pub(crate) async fn serve_with(&self, arguments: &[&str]) -> Verdict<Service> {
        let log = self.path(format!("log-{}", uuid::Uuid::new_v4()));
        let service = Service { process: self.command(arguments).stderr(std::fs::File::create(&log)?).spawn()?, log };
        service.logs("serving").await?;
        Ok(service)
    }

    /// The rest of each line that hosts have traced with this first word.
    pub(crate) fn traced(&self, word: &str) -> Vec<String> {
        let trace = std::fs::read_to_string(self.path("trace")).unwrap_or_default();
        trace.lines().filter_map(|line| Some(line.strip_prefix(word)?.trim().to_owned())).collect()
    }

    pub(crate) async fn traces(&self, word: &str, times: usize) -> Verdict {
        until(&format!("`{word}` was traced {times} times"), async || Ok(self.traced(word).len() >= times)).await
    }

    /// The applications that have been started, in order.
    pub(crate) fn launches(&self) -> Vec<String> {
        self.traced("launch").iter().filter_map(|launch| Some(launch.split_once(' ')?.0.to_owned())).collect()
    }

    pub(crate) fn pids(&self) -> Vec<u32> {
        self.traced("launch").iter().filter_map(|launch| launch.split_once(' ')?.1.parse().ok()).collect()
    }

    pub(crate) async fn running_hosts(&self) -> Verdict<usize> {
        let mut running = 0;
        for pid in self.pids() {
            running += usize::from(is_running(pid).await?);
        }
        Ok(running)
    }

    /// Waits until the instance has this status and no host runs.
    pub(crate) async fn rests(&self, id: &str, status: Status) -> Verdict {
        until(&format!("{id} is {status} with no host running"), async || {
            Ok(self.client.describe(id).await?.summary.status == status && self.running_hosts().await? == 0)
        })
        .await
    }

    pub(crate) async fn explains(&self, id: &str, words: &str) -> Verdict {
        until(&format!("{id} says {words:?}"), async || Ok(self.client.describe(id).await?.why.contains(words))).await
    }
}

/// It is killed when it is dropped.
pub(crate) struct Service {
    pub(crate) process: Child,
    log: PathBuf,
}

impl Service {
    pub(crate) fn log(&self) -> String {
        std::fs::read_to_string(&self.log).unwrap_or_default()
    }

    pub(crate) async fn logs(&self, words: &str) -> Verdict {
        until(&format!("the service logs {words:?}"), async || Ok(self.log().contains(words))).await
    }

    pub(crate) fn signal(&self, signal: Signal) -> Verdict {
        send(self.process.id().expect("the service is running"), signal)
    }
}
