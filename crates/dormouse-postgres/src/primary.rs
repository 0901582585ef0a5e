//! Tells the current primary from a standby or a former primary, whose data may be stale.
//!
//! The check is part of each transaction, since behind a pooler any two transactions may reach different servers.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use dormouse_store::{Result, StoreError};
use parking_lot::Mutex;

use crate::decode::{ReplyRow, get, only};
use crate::parameters::Statement;
use crate::schema::NOW;

/// The SQL for a [`ServerId`].
pub(crate) const SERVER_ID: &str = "(extract(epoch FROM pg_postmaster_start_time()) * 1000000)::bigint";

/// A server's start time. A former primary must restart to rejoin its cluster, and so gets a new id.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct ServerId(pub(crate) i64);

/// What one handle knows of the servers that it has reached.
pub(crate) struct PrimaryTracker {
    allows_replica: AtomicBool,
    servers: Mutex<Servers>,
}

#[derive(Default)]
struct Servers {
    /// The server of the last commit. Before any, the first writable server that was seen.
    current: Option<ServerId>,
    /// Those that lack a commit of this handle.
    superseded: Vec<ServerId>,
}

impl PrimaryTracker {
    /// With `allows_replica`, a read-only server is accepted until a writable one has been seen or a write begins.
    pub(crate) fn new(allows_replica: bool) -> Self {
        Self { allows_replica: allows_replica.into(), servers: Mutex::default() }
    }

    pub(crate) fn require_primary(&self) {
        self.allows_replica.store(false, Relaxed);
    }

    pub(crate) fn allows_replica(&self) -> bool {
        self.allows_replica.load(Relaxed)
    }

    /// The query whose reply [`Self::check_status`] takes. Its third column is the server's time.
    pub(crate) fn build_status_query() -> Statement<'static> {
        let is_read_only = "pg_is_in_recovery() OR current_setting('default_transaction_read_only')::boolean";
        Statement::new_query(format!("SELECT {SERVER_ID}, {is_read_only}, {NOW}"))
    }

    /// Fails with `Unavailable` unless this handle may use the server that sent `reply`.
    pub(crate) fn check_status(&self, reply: &[impl ReplyRow]) -> Result<()> {
        let row = only(reply)?;
        let (server, is_read_only) = (ServerId(get(row, 0)?), get(row, 1)?);
        match (is_read_only, self.allows_replica()) {
            (true, true) => Ok(()),
            (true, false) => Err(StoreError::unavailable(
                "the server is a standby or is read-only, so its data may be stale; connect to the primary",
            )),
            (false, _) => {
                self.require_primary();
                self.check_server(server)
            }
        }
    }

    /// Fails with `Unavailable` if `server`, which is writable, has been superseded.
    fn check_server(&self, server: ServerId) -> Result<()> {
        let mut servers = self.servers.lock();
        servers.current.get_or_insert(server);
        servers.check_not_superseded(server)
    }

    pub(crate) fn list_superseded(&self) -> Vec<ServerId> {
        self.servers.lock().superseded.clone()
    }

    /// Records a commit on `server`. One on a superseded server must not be acknowledged.
    pub(crate) fn record_commit(&self, server: ServerId) -> Result<()> {
        let mut servers = self.servers.lock();
        servers.check_not_superseded(server)?;
        let previous = servers.current.replace(server).filter(|previous| *previous != server);
        servers.superseded.extend(previous);
        Ok(())
    }
}

impl Servers {
    fn check_not_superseded(&self, server: ServerId) -> Result<()> {
        if self.superseded.contains(&server) {
            return Err(StoreError::unavailable(
                "the server is a former primary: this process has since committed on another server; stop the former \
                 primary, or if it is the right server restart this process",
            ));
        }
        Ok(())
    }
}
