//! Opens every connection to PostgreSQL, with the meaning that libpq gives to each setting.
//!
//! Neither driver implements all of libpq's settings, so neither of them connects to the server. [`session`] selects a
//! host, negotiates TLS and authenticates. It then hands the stream to `tokio-postgres` through [`client`], or to sqlx
//! through [`relay`].

mod authentication;
mod client;
mod error;
mod relay;
mod session;
mod settings;
mod socket;
mod tls;
mod verifier;
mod wire;

pub(crate) use client::{Connection, open_client};
pub(crate) use relay::RelayedPool;
pub(crate) use session::ProcessId;
pub(crate) use settings::{Parameters, Settings, SettingsSource};
pub(crate) use tls::check_tls_files;
