//! Creating and migrating a store's schema.

use std::time::Duration;

use dormouse_store::backend::Scan;
use dormouse_store::backend::migration::{check_no_live_lease, get_lease_key_range};
use dormouse_store::{Result, StoreError, Timestamp};

use crate::decode::{self, get, only};
use crate::error::get_sqlstate;
use crate::location::Location;
use crate::parameters::Statement;
use crate::readers::Readers;
use crate::schema::{PLANNER_SETTINGS, Schema};
use crate::statements::Statements;

/// Each writes its own number to the version table. Older code may still be calling the functions, so a later
/// migration adds new ones beside them. One that raises `oldest_code` first locks the tables against writes.
const MIGRATIONS: [&[&str]; 2] = [
    &[
        include_str!("../sql/migrations/0001_tables.sql"),
        include_str!("../sql/migrations/0001_reads.sql"),
        include_str!("../sql/migrations/0001_writes.sql"),
        include_str!("../sql/migrations/0001_applications.sql"),
        include_str!("../sql/migrations/0001_seal.sql"),
    ],
    &[
        include_str!("../sql/migrations/0002_leases.sql"),
        include_str!("../sql/migrations/0002_tables.sql"),
        include_str!("../sql/migrations/0002_seal.sql"),
        include_str!("../sql/migrations/0002_intake.sql"),
        include_str!("../sql/migrations/0002_locks.sql"),
        include_str!("../sql/migrations/0002_writes.sql"),
        include_str!("../sql/migrations/0002_primary.sql"),
        include_str!("../sql/migrations/0002_grants.sql"),
    ],
];

/// The schema version that this build writes.
pub(crate) const SCHEMA_VERSION: u32 = MIGRATIONS.len() as u32;

const OLDEST_SERVER: i32 = 13;
/// A migration may wait for another process's, or build an index.
const MIGRATION_TIMEOUT: Duration = Duration::from_secs(600);

/// One statement that applies the migrations that a schema lacks.
pub(crate) fn script(schema: &Schema) -> String {
    let mut migrations = String::new();
    for (version, files) in (1..).zip(MIGRATIONS) {
        migrations += &format!("IF stored_version < {version} THEN\n\n{}\nEND IF;\n", files.join("\n"));
    }
    let plan_settings = PLANNER_SETTINGS.iter().chain(&["plan_cache_mode = force_generic_plan"]);
    let plan_settings = String::from_iter(plan_settings.flat_map(|setting| ["\nSET ", setting]));
    let script = include_str!("../sql/migrate.sql")
        .replace("{migrations}", &migrations)
        .replace(" {settings}", " {plan_settings}\nSET lock_timeout = '4s'")
        .replace(" {plan_settings}", &plan_settings);
    schema.sql(&script)
}

/// What opening a store may do to its schema.
#[derive(Clone, Copy)]
pub(crate) struct OpenMode {
    /// A database that has no store gets one, and the role must be able to write to it.
    pub(crate) create: bool,
    /// An older schema is migrated.
    pub(crate) migrate: bool,
}

/// Checks the server, and creates or migrates the schema as far as `mode` allows.
pub(crate) async fn prepare(
    readers: &Readers,
    statements: &Statements,
    location: &Location,
    mode: OpenMode,
) -> Result<Survey> {
    let schema = &location.schema;
    let mut found = survey(readers, schema).await?;
    if found.version == 0 && !mode.create {
        return Err(StoreError::storage(
            "that schema holds no Dormouse store; check the URL, or run a host to create the store",
        ));
    }
    if found.version == 0 || (found.version < SCHEMA_VERSION && mode.migrate) {
        if found.version == 1 {
            // The script makes the binding check. This one can name the hosts.
            let leases = readers.read(statements.scan(&Scan::page(get_lease_key_range(), usize::MAX))).await?;
            check_no_live_lease(&leases.iter().map(decode::entry).collect::<Result<Vec<_>>>()?, found.now, |_| false)?;
        }
        migrate(readers, schema).await?;
        found = survey(readers, schema).await?;
    }
    if mode.create {
        check_privileges(readers, schema).await?;
    }
    Ok(found)
}

/// Explains the error of a write by a handle that found `opened_version`. An older schema lacks this build's functions,
/// until some other process migrates it.
pub(crate) fn explain_write_error(error: StoreError, opened_version: u32) -> StoreError {
    if opened_version < SCHEMA_VERSION && get_sqlstate(&error) == Some("42883") {
        return StoreError::SchemaTooOld { found: opened_version, known: SCHEMA_VERSION };
    }
    error
}

pub(crate) struct Survey {
    pub(crate) now: Timestamp,
    /// 0 if there is no store.
    pub(crate) version: u32,
}

async fn survey(readers: &Readers, schema: &Schema) -> Result<Survey> {
    let reply = readers.read(Statement::new_query(schema.sql(include_str!("../sql/survey.sql")))).await?;
    let server = only(&reply)?;
    let (now, release) = (Timestamp::from_micros(get(server, 0)?), get::<i32>(server, 1)? / 10_000);
    if release < OLDEST_SERVER {
        let cause = format!("the server is PostgreSQL {release}; upgrade it to {OLDEST_SERVER} or later");
        return Err(StoreError::storage(cause));
    }
    // In another encoding, one id that it cannot hold would fail a whole batch.
    let encoding: &str = get(server, 2)?;
    if !matches!(encoding, "UTF8" | "SQL_ASCII") {
        return Err(StoreError::storage(format!("the database's encoding is {encoding}; use one created with UTF8")));
    }
    if !get::<bool>(server, 3)? {
        return Ok(Survey { now, version: 0 });
    }
    let reply = readers.read(Statement::new_query(schema.sql(include_str!("../sql/version.sql")))).await?;
    let number = |index| get(only(&reply)?, index).map(i32::unsigned_abs);
    let (found, needs, known) = (number(0)?, number(1)?, SCHEMA_VERSION);
    if needs > known {
        return Err(StoreError::SchemaTooNew { found, needs, known });
    }
    Ok(Survey { now, version: found })
}

async fn migrate(readers: &Readers, schema: &Schema) -> Result<()> {
    match readers.run_once(vec![Statement::new_command(script(schema))], MIGRATION_TIMEOUT).await {
        Err(StoreError::Storage(cause)) => Err(StoreError::storage(format!(
            "cannot migrate the schema: {cause} (an administrator can also apply the migration SQL apart)"
        ))),
        done => done,
    }
}

async fn check_privileges(readers: &Readers, schema: &Schema) -> Result<()> {
    let reply = readers.read(Statement::new_query(schema.sql(include_str!("../sql/missing_privileges.sql")))).await?;
    let missing = reply.iter().map(|row| get(row, 0)).collect::<Result<Vec<&str>>>()?;
    if missing.is_empty() {
        return Ok(());
    }
    Err(StoreError::storage(format!("permission denied; grant the role {}", missing.join(", "))))
}
