//! The management service of Dormouse. It watches a store, starts an application when one of its instances can run,
//! carries commands to it, and lets it stop when it is idle.
//!
//! [`Web`] is the HTTP API and the dashboard, which an application can also mount in its own server.
//!
//! `dormouse serve` is both, with a `dormouse.toml`. It needs a Unix-like system.
//!
//! ```
//! use dormouse_server::{Config, Service};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let text = r#"
//!     [[application]]
//!     name = "shop"
//!     command = "./shop"
//!     workflows = ["order", "refund"]
//! "#;
//! let config = Config::parse(text, "dormouse.toml".as_ref())?;
//! let store = dormouse::open("memory://").await?;
//! let service = Service::start(&store, "memory://", config.applications).await?;
//! service.shutdown().await;
//! # Ok(())
//! # }
//! ```

mod application;
mod config;
mod service;
mod web;

pub use application::Application;
pub use config::{Config, ConfigError};
pub use service::{Launcher, Process, Service};
pub use web::{Access, Caller, Metrics, MetricsError, Token, TokenError, Web};

#[cfg(doctest)]
#[doc = include_str!("../../../docs/http-api.md")]
struct HttpApiPage;
