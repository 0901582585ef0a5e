//! Other processes: this binary, started again to play a role.

use std::io::{self, BufRead, BufReader, Lines};
use std::path::Path;
use std::process::{Child, ChildStdout, Command, ExitCode, Stdio};

use dormouse_store::{NewSignal, Outcome, Payload, RequestId, Result, Save, SendSignal, StoreError, Update};

use crate::file::{begin, open, register, start};
use crate::system_sqlite::SystemConnection;

const ROLE: &str = "DORMOUSE_TEST_ROLE";
/// How many orders each `writer` finishes.
pub(crate) const ORDERS: usize = 25;

/// A running role. It is killed when this is dropped.
pub(crate) struct Player {
    child: Child,
    lines: Lines<BufReader<ChildStdout>>,
}

impl Player {
    pub(crate) fn start(role: &str, url: &str) -> io::Result<Self> {
        Self::start_with(&std::env::current_exe()?, role, url, |_| {})
    }

    pub(crate) fn start_with(
        program: &Path,
        role: &str,
        url: &str,
        set: impl FnOnce(&mut Command),
    ) -> io::Result<Self> {
        let mut command = Command::new(program);
        set(command.env(ROLE, role).arg(url).stdin(Stdio::piped()).stdout(Stdio::piped()));
        let mut child = command.spawn()?;
        Ok(Self { lines: BufReader::new(child.stdout.take().expect("it is piped")).lines(), child })
    }

    pub(crate) fn line(&mut self) -> io::Result<String> {
        self.lines.next().unwrap_or_else(|| Err(io::Error::other("the process ended without a word")))
    }

    /// Lets it go on from where it waits.
    pub(crate) fn cue(&mut self) {
        self.child.stdin.take();
    }

    pub(crate) fn has_ended(&mut self) -> io::Result<bool> {
        Ok(self.child.try_wait()?.is_some())
    }

    /// Kills it with no chance to tidy up, and returns the lines that it had yet to be asked for.
    pub(crate) fn kill(&mut self) -> io::Result<Vec<String>> {
        self.child.kill()?;
        self.child.wait()?;
        self.lines.by_ref().collect()
    }
}

impl Drop for Player {
    fn drop(&mut self) {
        let _ = self.kill();
    }
}

/// Plays the role that this process was given, if any. Its last line is `done`, or an error.
pub(crate) fn play() -> Option<ExitCode> {
    let (role, url) = (std::env::var(ROLE).ok()?, std::env::args().nth(1)?);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().expect("a runtime starts");
    match runtime.block_on(act(&role, &url)) {
        Ok(()) => println!("done"),
        Err(error) => println!("{error}"),
    }
    Some(ExitCode::SUCCESS)
}

/// The cue also comes if the test dies, so no process is left behind.
fn wait_for_the_cue() {
    println!("ready");
    let _ = io::stdin().read_line(&mut String::new());
}

async fn act(role: &str, url: &str) -> Result<()> {
    match role {
        "starter" => start(&open(url).await?, "new").await,
        "outside query" => {
            let query = || SystemConnection::open(url)?.query_value("SELECT count(*) FROM dormouse_instances");
            query().map(drop).map_err(StoreError::storage)
        }
        #[cfg(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64")))]
        "forking writer" => {
            let backend = dormouse_sqlite::SqliteBackend::open(url, true)?;
            let _transaction = dormouse_store::backend::Backend::begin(&backend).await?;
            crate::locks::fork_idle_child();
            wait_for_the_cue();
            Ok(())
        }
        "holder" => {
            let store = open(url).await?;
            let owner = register(&store).await?;
            begin(&store, &owner, "held", Update::default()).await?;
            wait_for_the_cue();
            Ok(())
        }
        "endless starter" => {
            let store = open(url).await?;
            loop {
                let id = fastrand::u64(..).to_string();
                start(&store, &id).await?;
                println!("{id}");
            }
        }
        "writer" => {
            wait_for_the_cue();
            write(url).await
        }
        _ => panic!("there is no role `{role}`"),
    }
}

/// Takes orders from start to end, and signals the instance `tally` after each.
async fn write(url: &str) -> Result<()> {
    let store = open(url).await?;
    let (owner, instances) = (register(&store).await?, store.instances());
    for n in 0..ORDERS {
        let id = format!("{}-{n}", std::process::id());
        start(&store, &id).await?;
        let mut update = Update::default();
        update.outcome = Some(Outcome::Succeeded(Payload::null()));
        instances.save(Save::new(instances.load(owner.id(), &id.into()).await?.lock, update)).await?;
        let signal = NewSignal::new("tally", "one more", Payload::null());
        instances.signal(SendSignal::new(RequestId::new(store.clock().now()), signal)).await?;
    }
    store.close().await;
    Ok(())
}
