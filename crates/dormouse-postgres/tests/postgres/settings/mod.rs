//! Connection settings, compared with `psql` on private servers.

mod authentication;
mod environment;
mod fixture;
mod hosts;
mod pools;
mod tls;
