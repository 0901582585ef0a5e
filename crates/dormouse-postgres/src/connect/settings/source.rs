//! Where each new connection gets its settings from.

use std::sync::Arc;

use sqlx::PgPool;

use super::{Settings, pool};

#[derive(Clone)]
pub(crate) enum SettingsSource {
    Url(Arc<Settings>),
    /// Its options are read for each connection, since an application may give its pool a new password at any time.
    ApplicationPool(PgPool),
}

impl SettingsSource {
    pub(crate) fn read_settings(&self) -> Result<Arc<Settings>, String> {
        match self {
            Self::Url(settings) => Ok(settings.clone()),
            Self::ApplicationPool(pool) => pool::derive_settings(&pool.connect_options()).map(Arc::new),
        }
    }
}
