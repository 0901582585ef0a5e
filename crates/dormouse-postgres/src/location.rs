//! Where a store is, and how to connect to it. `Display` omits the password.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use dormouse_store::{Result, StoreError};
use sqlx::PgPool;

use crate::connect::{self, Parameters, RelayedPool, Settings, SettingsSource};
use crate::schema::{DEFAULT_SCHEMA, Schema};

/// Half of the default lease, so that a renewal that meets a dead connection has time for a second try.
const REPLY_TIMEOUT: Duration = Duration::from_secs(5);

pub(crate) struct Location {
    /// The settings when the store was opened, for `Display`.
    initial_settings: Arc<Settings>,
    source: SettingsSource,
    pub(crate) schema: Schema,
    pub(crate) reply_timeout: Duration,
}

impl Location {
    pub(crate) fn of_pool(pool: &PgPool, schema: &str) -> Result<Self> {
        Self::new(SettingsSource::ApplicationPool(pool.clone()), schema, REPLY_TIMEOUT)
    }

    pub(crate) fn parse(url: &str) -> Result<Self> {
        let mut parameters = Parameters::from_url(url).map_err(reject_settings)?;
        parameters.add_defaults().map_err(reject_settings)?;
        let is_valid = |seconds: &f64| (0.001..=3600.0).contains(seconds);
        let seconds = parameters.get_number("reply_timeout", "a number of seconds, above 0 and up to 3600", is_valid);
        let reply_timeout = seconds.map_err(reject_settings)?.map_or(REPLY_TIMEOUT, Duration::from_secs_f64);
        let source = SettingsSource::Url(Settings::new(&parameters).map_err(reject_settings)?.into());
        Self::new(source, parameters.get_raw("schema").unwrap_or(DEFAULT_SCHEMA), reply_timeout)
    }

    fn new(source: SettingsSource, schema: &str, reply_timeout: Duration) -> Result<Self> {
        let initial_settings = source.read_settings().map_err(reject_settings)?;
        connect::check_tls_files(&initial_settings).map_err(reject_settings)?;
        Ok(Self { initial_settings, source, schema: Schema::new(schema)?, reply_timeout })
    }

    /// Opens one of the store's own connections. The caller polls the `Connection`, which does the I/O.
    pub(crate) async fn connect(&self) -> Result<(tokio_postgres::Client, connect::Connection, connect::ProcessId)> {
        let settings = self.source.read_settings().map_err(StoreError::storage)?;
        connect::open_client(&settings).await.map_err(|error| {
            if error.is_transient() {
                let (schema, advice) = (self.schema.name(), "check that the server is running and reachable");
                StoreError::unavailable(format!("cannot connect to {settings}?schema={schema}: {error}; {advice}"))
            } else {
                StoreError::storage(error)
            }
        })
    }

    /// Creates the pool for applications' transactions.
    pub(crate) fn create_pool(&self) -> Result<RelayedPool> {
        RelayedPool::new(self.source.clone()).map_err(StoreError::unavailable)
    }

    /// Says that a failure while opening will not pass, unless it may.
    pub(crate) fn refusal(&self, error: StoreError) -> StoreError {
        match error {
            StoreError::Storage(cause) => StoreError::open(self, cause),
            other => other,
        }
    }
}

/// The URL is not printed, because a password that was not escaped can end up in any part of it.
fn reject_settings(cause: String) -> StoreError {
    StoreError::open("postgres://…", cause)
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}?schema={}", self.initial_settings, self.schema.name())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn get_error(query: &str) -> String {
        Location::parse(&format!("postgres://localhost/shop?{query}")).err().expect("the URL is rejected").to_string()
    }

    #[test]
    fn a_location_prints_without_its_password() {
        for url in ["postgres://ann:s3cret@localhost:6/shop", "postgresql://ann@localhost:6/shop?password=s3cret"] {
            assert_eq!(Location::parse(url).unwrap().to_string(), "postgres://ann@localhost:6/shop?schema=dormouse");
        }
    }

    #[test]
    fn the_stores_own_parameters_are_read() {
        let location = Location::parse("postgres://localhost/shop?schema=orders&reply_timeout=0.5").unwrap();
        assert_eq!((location.schema.name(), location.reply_timeout.as_millis()), ("orders", 500));
    }

    #[test]
    fn a_bad_parameter_is_named() {
        assert!(get_error("schema=Orders").contains("cannot name a schema"));
        assert!(get_error("schema=").contains("cannot name a schema"));
        assert!(get_error("sslrootcert=missing.crt").contains("`sslrootcert` in the URL (missing.crt) cannot be read"));
        for value in ["0", "-1", "soon", "NaN", "1e30"] {
            assert!(get_error(&format!("reply_timeout={value}")).contains("`reply_timeout`"));
        }
    }
}
