//! Creating and migrating a store's tables.

use dormouse_store::backend::Seal;
use dormouse_store::backend::migration::{check_no_live_lease, get_lease_key_range};
use dormouse_store::{Clock, Result, StoreError, StoreOptions};
use rusqlite::{Connection, ErrorCode, MAIN_DB, TransactionBehavior};

use crate::connection::{nap, translate};
use crate::liveness::Liveness;
use crate::location::Location;
use crate::queries::{Queries, read_entry};
use crate::stall::Stalls;

/// Each writes its own number to the schema table.
const MIGRATIONS: [&str; 2] =
    [include_str!("../sql/migrations/0001_store.sql"), include_str!("../sql/migrations/0002_format_2.sql")];
const CURRENT_VERSION: u32 = MIGRATIONS.len() as u32;

/// The one row of the schema table.
pub(crate) struct SchemaState {
    version: u32,
    oldest_code: u32,
    pub(crate) seal: Option<Seal>,
}

impl SchemaState {
    pub(crate) fn read(connection: &Connection, queries: &Queries) -> rusqlite::Result<Self> {
        connection.prepare_cached(&queries.schema_state)?.query_row([], |row| {
            let mark: Option<String> = row.get(2)?;
            let seal = mark.map(|mark| row.get(3).map(|notice| Seal { mark, notice })).transpose()?;
            Ok(Self { version: row.get(0)?, oldest_code: row.get(1)?, seal })
        })
    }

    fn check_readable(&self) -> Result<()> {
        if self.oldest_code > CURRENT_VERSION {
            return Err(StoreError::SchemaTooNew {
                found: self.version,
                needs: self.oldest_code,
                known: CURRENT_VERSION,
            });
        }
        Ok(())
    }

    /// Fails if this build must not write a schema of this version. The caller checks the seal.
    pub(crate) fn check_writable(&self) -> Result<()> {
        if self.version < CURRENT_VERSION {
            return Err(StoreError::SchemaTooOld { found: self.version, known: CURRENT_VERSION });
        }
        self.check_readable()
    }
}

/// Creates the store, beside whatever else the file holds, or migrates it, as far as `options` allow.
pub(crate) fn prepare(connection: &mut Connection, location: &Location, options: &StoreOptions) -> Result<()> {
    let queries = Queries::new(location);
    let found = version(connection, location, &queries)?;
    if found == 0 && !options.create {
        return Err(
            location.refusal("the file is not a Dormouse store; check the path, or run a host to create the store")
        );
    }
    if found > 0 && (!options.migrate || connection.is_readonly(MAIN_DB).map_err(translate)?) {
        return Ok(());
    }
    if found >= CURRENT_VERSION {
        // Setting the mode is a write, which a reader must not make.
        return if options.create { use_wal(connection) } else { Ok(()) };
    }
    use_wal(connection)?;
    let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate).map_err(translate)?;
    // Another process may have migrated while this one waited for the lock.
    let found = version(&transaction, location, &queries)?;
    if found == 1 {
        check_no_live_host(&transaction, location, &queries)?;
    }
    for migration in MIGRATIONS.iter().skip(found as usize) {
        transaction.execute_batch(&location.sql(migration)).map_err(translate)?;
    }
    transaction.commit().map_err(translate)
}

fn check_no_live_host(connection: &Connection, location: &Location, queries: &Queries) -> Result<()> {
    let range = get_lease_key_range();
    let mut select = connection.prepare(&queries.scan_entries).map_err(translate)?;
    let leases = select.query_map([&range.start[..], &range.end[..]], read_entry).and_then(Iterator::collect);
    let leases: Vec<_> = leases.map_err(translate)?;
    let liveness = Liveness::beside(&location.path).map_err(StoreError::storage)?;
    // No host can renew its lease during a long transaction step, so that time does not count.
    let now = Clock::system().now() - Stalls::at(liveness.file("stall")).current();
    check_no_live_lease(&leases, now, |owner| liveness.is_dead(owner))
}

/// The schema's version, or 0 if there is none.
fn version(connection: &Connection, location: &Location, queries: &Queries) -> Result<u32> {
    // `table_exists` would answer from this connection's copy of the schema, which another's migration leaves stale.
    let exists = location.sql("SELECT count(*) > 0 FROM sqlite_schema WHERE name = 'dormouse_schema'");
    if !connection.query_row(&exists, [], |row| row.get::<_, bool>(0)).map_err(translate)? {
        return Ok(0);
    }
    let state = SchemaState::read(connection, queries).map_err(translate)?;
    state.check_readable().map(|()| state.version)
}

fn use_wal(connection: &Connection) -> Result<()> {
    // Changing the mode upgrades a read lock, and SQLite does not call the busy handler for that.
    let mut naps = 0;
    loop {
        match connection.query_row("PRAGMA journal_mode = WAL", [], |row| row.get::<_, String>(0)) {
            Ok(mode) if mode == "wal" => return Ok(()),
            Ok(_) => {
                return Err(StoreError::storage("its file system cannot hold a write-ahead log; use a local disk"));
            }
            Err(error) if error.sqlite_error_code() == Some(ErrorCode::DatabaseBusy) && nap(naps) => naps += 1,
            Err(error) => return Err(translate(error)),
        }
    }
}
