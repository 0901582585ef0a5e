//! Sorts the drivers' errors by what a caller can do about them.

use std::error::Error;
use std::io::{self, ErrorKind};
use std::time::Duration;

use dormouse_store::StoreError;
use sqlx::postgres::PgDatabaseError;

use crate::migration::SCHEMA_VERSION;

/// An error of either driver, in the server's own words where it has any.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub(crate) struct DriverError {
    /// The SQLSTATE, or empty if the error is not the server's.
    pub(crate) code: String,
    pub(crate) message: String,
    detail: String,
    is_connection_lost: bool,
    source: Box<dyn Error + Send + Sync>,
}

impl From<sqlx::Error> for DriverError {
    fn from(error: sqlx::Error) -> Self {
        let server_error = error.as_database_error().and_then(|error| error.try_downcast_ref::<PgDatabaseError>());
        let message = match &error {
            sqlx::Error::Database(error) => error.message().to_owned(),
            sqlx::Error::Io(error) => error.to_string(),
            other => other.to_string(),
        };
        Self {
            code: server_error.map_or("", PgDatabaseError::code).to_owned(),
            message,
            detail: server_error.and_then(PgDatabaseError::detail).unwrap_or_default().to_owned(),
            is_connection_lost: matches!(error, sqlx::Error::Io(_) | sqlx::Error::Protocol(_)),
            source: error.into(),
        }
    }
}

impl From<tokio_postgres::Error> for DriverError {
    fn from(error: tokio_postgres::Error) -> Self {
        let server_error = error.as_db_error();
        let message = match (server_error, error.source()) {
            (Some(server_error), _) => server_error.message().to_owned(),
            (None, Some(cause)) => format!("{error}: {cause}"),
            (None, None) => error.to_string(),
        };
        Self {
            code: server_error.map_or("", |error| error.code().code()).to_owned(),
            message,
            detail: server_error.and_then(|error| error.detail()).unwrap_or_default().to_owned(),
            // The driver's own errors without a cause are a closed connection and an unexpected message.
            is_connection_lost: error.source().is_none_or(|cause| cause.is::<io::Error>()),
            source: error.into(),
        }
    }
}

impl DriverError {
    /// Whether another connection, or this one a little later, may do better.
    pub(crate) fn is_transient(&self) -> bool {
        self.is_connection_lost
            // A lost connection; a shutdown or a cancelled statement.
            || self.code.starts_with("08")
            || self.code.starts_with("57")
            // Too many connections; a lock's timeout; an idle transaction's; a primary that has become a standby.
            || ["53300", "55P03", "25P03", "25006"].contains(&self.code.as_str())
    }
}

/// An exchange that got no reply in time.
pub(crate) fn timed_out(limit: Duration) -> io::Error {
    io::Error::new(ErrorKind::TimedOut, format!("no answer within {limit:.1?}"))
}

/// The failure of a statement.
pub(crate) fn translate(error: impl Into<DriverError>) -> StoreError {
    let mut error = error.into();
    let advice = match error.code.as_str() {
        // A unique violation, a serialization failure, a deadlock.
        "23505" | "40001" | "40P01" => return StoreError::Conflict,
        "55P03" => return StoreError::LockTimeout,
        // The codes that the schema's own SQL raises.
        "DM001" => return StoreError::Sealed(error.message),
        "DM002" => return StoreError::MigrationBlocked { hosts: error.detail },
        "DM003" => match parse_versions(&error.detail) {
            Some((found, needs)) => return StoreError::SchemaTooNew { found, needs, known: SCHEMA_VERSION },
            None => "",
        },
        "42501" => "; grant the role that privilege",
        "53100" => "; the server's disk is full, so free some space, and work will go on",
        _ => "",
    };
    error.message += advice;
    if error.is_transient() { StoreError::unavailable(error) } else { StoreError::storage(error) }
}

fn parse_versions(detail: &str) -> Option<(u32, u32)> {
    let (version, oldest_code) = detail.strip_prefix("version=")?.split_once(" oldest_code=")?;
    Some((version.parse().ok()?, oldest_code.parse().ok()?))
}

/// Returns the SQLSTATE of what [`translate`] made a `Storage` or `Unavailable` error.
pub(crate) fn get_sqlstate(error: &StoreError) -> Option<&str> {
    let (StoreError::Storage(cause) | StoreError::Unavailable(cause)) = error else { return None };
    cause.downcast_ref::<DriverError>().map(|error| error.code.as_str())
}
