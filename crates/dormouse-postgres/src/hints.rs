//! Hears other handles' hints, through `LISTEN`.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use dormouse_store::Result;
use tokio::sync::Notify;
use tokio::task::AbortHandle;
use tokio::time::{Instant, timeout_at};

use crate::connection::Connection;
use crate::location::Location;
use crate::parameters::Statement;
use crate::primary::PrimaryTracker;

/// How often the connection is checked to be alive and to reach the primary.
const CHECK_INTERVAL: Duration = Duration::from_secs(30);
const RETRY: Duration = Duration::from_secs(1);

pub(crate) struct Hints {
    ear: Arc<Ear>,
    /// Started by the first wait. It then reads on whether or not anyone waits, because the server keeps every
    /// notification until each listener has had it, and refuses commits that send one once it has no more room.
    task: OnceLock<AbortHandle>,
}

struct Ear {
    location: Arc<Location>,
    primary: Arc<PrimaryTracker>,
    own_sender: String,
    heard: Notify,
}

impl Hints {
    pub(crate) fn new(location: Arc<Location>, primary: Arc<PrimaryTracker>, own_sender: String) -> Self {
        Self { ear: Arc::new(Ear { location, primary, own_sender, heard: Notify::new() }), task: OnceLock::new() }
    }

    pub(crate) async fn next(&self) {
        self.task.get_or_init(|| tokio::spawn(self.ear.clone().run()).abort_handle());
        self.ear.heard.notified().await;
    }

    pub(crate) fn close(&self) {
        self.task.get().into_iter().for_each(AbortHandle::abort);
    }
}

impl Drop for Hints {
    fn drop(&mut self) {
        self.close();
    }
}

impl Ear {
    async fn run(self: Arc<Self>) {
        while let Err(error) = self.listen().await {
            tracing::debug!(%error, "cannot listen for hints; trying again");
            tokio::time::sleep(RETRY).await;
        }
        tracing::debug!("no hints can pass through the connection pooler, so work is found by polling alone");
    }

    /// Ends without an error only behind a pooler. There, `LISTEN` would stay on a connection that others then use.
    async fn listen(&self) -> Result<()> {
        let Location { schema, reply_timeout, .. } = &*self.location;
        let mut connection = Connection::open(&self.location).await?;
        if !connection.check_direct(*reply_timeout).await? {
            connection.close().await;
            return Ok(());
        }
        self.check_server(&mut connection).await?;
        // If this process is frozen, the server drops it rather than keep notifications for it.
        connection.execute(Statement::new_command("SET tcp_user_timeout = '1min'"), *reply_timeout).await?;
        connection.execute(Statement::new_command(format!("LISTEN \"{}\"", schema.channel())), *reply_timeout).await?;
        loop {
            // Whatever was sent before or during the last exchange has been missed.
            self.heard.notify_one();
            let next_check = Instant::now() + CHECK_INTERVAL;
            while let Ok(hint) = timeout_at(next_check, connection.receive_notification()).await {
                if hint?.payload() != self.own_sender {
                    self.heard.notify_one();
                }
            }
            self.check_server(&mut connection).await?;
        }
    }

    async fn check_server(&self, connection: &mut Connection) -> Result<()> {
        let reply = connection.execute(PrimaryTracker::build_status_query(), self.location.reply_timeout).await?;
        self.primary.check_status(&reply)
    }
}
